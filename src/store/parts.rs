//! The three things that a store is made of, and the one way to make all of them durable.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, Mark, save_for_java, sizes};
use super::commit_log::CommitLog;
use super::index::KeyIndex;
use super::queues::Queues;
use crate::config::{RetentionConfig, StoreConfig};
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
    /// In place of that in `config`, because an operator may change it.
    pub retention: Mutex<RetentionConfig>,
}

/// Each of these may be tried again after a shortage.
impl Parts {
    /// Removes the files of deleted topics, which must go before a new topic's take their place.
    pub fn finish_deletions(&self, checkpoint: &mut Checkpoint) -> io::Result<()> {
        if !checkpoint.doomed.is_empty() {
            checkpoint.save(&self.disk, &self.config.root)?;
            checkpoint.doomed.iter().try_for_each(|topic| self.queues.remove_files(topic))?;
            checkpoint.doomed.clear();
        }
        Ok(())
    }

    /// Writes the keys up to the durable `mark`, and the entries of queues that have `at_least`
    /// many. Returns how many entries stay in memory.
    pub fn spill(
        &self,
        checkpoint: &mut Checkpoint,
        mark: Mark,
        at_least: usize,
    ) -> io::Result<usize> {
        self.finish_deletions(checkpoint)?;
        if mark.end >= checkpoint.spilled.end {
            checkpoint.spilled = mark;
        }
        self.index.spill(checkpoint.spilled.end)?;
        self.queues.spill(checkpoint.spilled.end, at_least)
    }

    /// Saves queues and index up to `mark`, which the log must already hold durably.
    pub fn save_checkpoint(&self, checkpoint: &mut Checkpoint, mark: Mark) -> io::Result<()> {
        self.spill(checkpoint, mark, 1)?;
        self.queues.sync()?;
        self.index.commit()?;
        let (mark, last_indexed, log_start) =
            (checkpoint.spilled, self.index.last_filed(), self.log.start());
        save_for_java(
            &*self.disk,
            &self.config.root,
            mark,
            last_indexed.map_or(0, |(_, time)| time),
        )?;

        // The files below the log's start may still be there.
        let (mut next, first_file) =
            (checkpoint.clone(), self.log.files.list()?.first().copied().unwrap_or(0));
        (next.mark, next.log_start, next.is_rebuilding) = (mark, log_start, false);
        (next.sealed, next.set_aside) =
            (self.log.sealed.load().to_vec(), self.log.set_aside.load().to_vec());
        next.last_indexed = last_indexed.map(|(offset, _)| offset);
        next.index_files = self.index.names();
        next.sizes = sizes(&self.config);
        next.queues.clear();
        next.deleted_topics.retain(|_, deleted_at| *deleted_at > first_file);
        next.set_aside.retain(|range| range.end > first_file);
        for queue in self.queues.all() {
            let filed = queue.filed().offsets;
            if filed.end > 0 {
                next.queues
                    .entry(Arc::clone(queue.topic()))
                    .or_default()
                    .insert(queue.id(), (filed.start, filed.end));
            }
        }
        next.save(&self.disk, &self.config.root)?;
        *checkpoint = next;
        Ok(())
    }
}
