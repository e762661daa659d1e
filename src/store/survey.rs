//! What a store looks like before anything is changed: who had it, and how far it can be trusted.

use std::io;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, load_java_time};
use super::commit_log::CommitLog;
use super::error::OpenError;
use super::foreign::StoredTopics;
use super::ownership::{is_signed, stopped_cleanly};
use super::queues::Queues;
use super::segments::{OpenFiles, Segments};
use crate::clock::EpochMillis;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::message::LogOffset;

const MAX_OPEN_LOG_FILES: usize = 64;
/// Java's queue time can run this far ahead of what its queues have on disk.
const JAVA_CHECKPOINT_SLACK_MS: i64 = 3000;

#[derive(Debug)]
pub struct Survey {
    pub log: CommitLog,
    pub files_end: LogOffset,
    /// A bad record below this is damage, and never the log's end.
    pub durable: LogOffset,
    /// Still without their entries.
    pub queues: Queues,
    pub checkpoint: Checkpoint,
    /// The checkpoint describes the store: no Java broker has run since it was saved.
    pub is_ours: bool,
    pub stopped_cleanly: bool,
}

pub fn log_files(config: &StoreConfig, disk: &Arc<dyn Disk>) -> Segments {
    let open_files = OpenFiles::new(Arc::clone(disk), MAX_OPEN_LOG_FILES);
    Segments::spread(
        open_files,
        &config.log_directories,
        &config.old_log_directories,
        config.log_file_bytes,
    )
}

impl Survey {
    pub fn take(
        config: &StoreConfig,
        disk: &Arc<dyn Disk>,
        topics: &StoredTopics,
    ) -> Result<Self, OpenError> {
        let saved = Checkpoint::load(disk, &config.root)?;
        let is_ours = saved.is_some() && is_signed(disk, &config.root)?;
        let (checkpoint, files) = (saved.unwrap_or_default(), log_files(config, disk));
        let bases = files.list_checked("mappedFileSizeCommitLog")?;
        let start = bases.first().copied().unwrap_or(0);
        let mut files_end = start;
        for base in bases {
            if base != files_end {
                return Err(OpenError::MissingLogFile(files_end));
            }
            files_end += config.log_file_bytes;
        }
        let queues = Queues::new(config, Arc::clone(disk), topics.with_batch_queues.clone());
        // A wrong path must not pass for an empty log, which would cost every queue its offsets.
        if files_end == 0 && !queues.discover()?.is_empty() {
            return Err(OpenError::NoLog(config.log_directories[0].clone()));
        }
        let mut survey = Self {
            log: CommitLog::new(files, start),
            files_end,
            durable: start,
            queues,
            is_ours: is_ours && (files_end > 0 || checkpoint.mark.end == 0),
            stopped_cleanly: stopped_cleanly(disk, &config.root)?,
            checkpoint,
        };
        if survey.is_ours {
            survey.trust_the_checkpoint()?;
        } else {
            survey.trust_javas_files(config, disk)?;
        }
        Ok(survey)
    }

    fn trust_the_checkpoint(&mut self) -> Result<(), OpenError> {
        if self.checkpoint.mark.end > self.files_end {
            return Err(OpenError::MissingLogFile(self.files_end));
        }
        self.durable = self.durable.max(self.checkpoint.mark.end);
        self.log.sealed.store(self.checkpoint.sealed.clone().into());
        self.log.set_aside.store(self.checkpoint.set_aside.clone().into());
        Ok(())
    }

    fn trust_javas_files(&mut self, config: &StoreConfig, disk: &Arc<dyn Disk>) -> io::Result<()> {
        let Self { log, checkpoint, files_end, .. } = self;
        // The log up to our last checkpoint is still ours, unless Java has cut into it.
        let mark = checkpoint.mark;
        if log.store_time(mark.last_record, *files_end) == Some(mark.last_ms) {
            log.sealed.store(checkpoint.sealed.clone().into());
            log.seal_from(mark.end, false);
            log.set_aside.store(checkpoint.set_aside.clone().into());
            self.durable = self.durable.max(mark.end);
        } else if mark.end > 0 {
            checkpoint.deleted_topics.clear();
        }
        // Java is known to have synced the log up to the last file that it had begun by then.
        let safe_ms = match self.stopped_cleanly {
            true => EpochMillis::MAX,
            false => {
                load_java_time(&**disk, &config.root)?.saturating_sub(JAVA_CHECKPOINT_SLACK_MS)
            }
        };
        let bases: Vec<_> =
            (log.start()..*files_end).step_by(config.log_file_bytes as usize).collect();
        let begun = bases
            .into_iter()
            .rfind(|&base| log.store_time(base, *files_end).is_some_and(|time| time <= safe_ms));
        self.durable = self.durable.max(begun.unwrap_or(0));
        Ok(())
    }
}
