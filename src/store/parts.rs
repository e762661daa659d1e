//! The three things that a store is made of, and the one way to make all of them durable.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, Mark, save_for_java};
use super::commit_log::CommitLog;
use super::index::KeyIndex;
use super::queues::Queues;
use crate::config::StoreConfig;
use crate::disk::Disk;

#[derive(Debug)]
pub struct Parts {
    pub config: StoreConfig,
    pub disk: Arc<dyn Disk>,
    pub log: CommitLog,
    pub queues: Queues,
    pub index: KeyIndex,
    /// The last one saved. Whoever writes queue or index files holds this.
    pub checkpoint: Mutex<Checkpoint>,
}

impl Parts {
    /// Saves queues and index up to `mark`, which the log must already hold durably.
    pub fn save_checkpoint(&self, checkpoint: &mut Checkpoint, mark: Mark) -> io::Result<()> {
        self.queues.spill(mark.end, 1)?;
        self.queues.sync()?;
        self.index.spill(mark.end)?;
        self.index.commit()?;
        let last_indexed = self.index.last_filed();
        save_for_java(
            &*self.disk,
            &self.config.root,
            mark,
            last_indexed.map_or(0, |(_, time)| time),
        )?;

        checkpoint.mark = mark;
        checkpoint.sealed.clone_from(&self.log.sealed);
        checkpoint.last_indexed = last_indexed.map(|(offset, _)| offset);
        checkpoint.queue_file_bytes = self.config.queue_file_bytes;
        checkpoint.deleted_topics.retain(|_, offset| *offset > self.log.start);
        checkpoint.queues.clear();
        for queue in self.queues.all() {
            let filed = queue.filed();
            if filed.end > 0 {
                checkpoint
                    .queues
                    .entry(Arc::clone(queue.topic()))
                    .or_default()
                    .insert(queue.id(), (filed.start, filed.end));
            }
        }
        checkpoint.save(&self.disk, &self.config.root)
    }
}
