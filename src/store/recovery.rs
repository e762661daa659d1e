//! Opening a store: find how far queues and index can be trusted, and replay the log from there.
//!
//! Invariant: afterwards the log is durable and followed by zeros, every record in it has its
//! queue entry and keys, and no entry names a record past its end.

use std::io;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Mark, load_java_time};
use super::commit_log::CommitLog;
use super::dispatch::{Labels, light_queue_names};
use super::error::OpenError;
use super::index::KeyIndex;
use super::index_file::{Geometry, Key};
use super::ownership::Ownership;
use super::parts::Parts;
use super::queue::{Entry, Queue};
use super::queues::Queues;
use super::scan::scan;
use super::segments::{OpenFiles, Reach, Segments};
use crate::clock::EpochMillis;
use crate::config::StoreConfig;
use crate::disk::{Disk, raise_descriptor_limit};
use crate::message::properties::LIGHT_OFFSETS;
use crate::message::record::sys_flag;
use crate::message::{LogOffset, QueueId, QueueOffset, Record, names};

const MAX_OPEN_LOG_FILES: usize = 64;
const MAX_OPEN_QUEUE_FILES: u64 = 16_384;
/// Replay moves entries and keys to their files after this many records.
const SPILL_RECORDS: u64 = 250_000;
/// Java's queue time can run this far ahead of what its queues have on disk.
const JAVA_CHECKPOINT_SLACK_MS: i64 = 3000;

pub fn recover(
    config: StoreConfig,
    disk: Arc<dyn Disk>,
) -> Result<(Ownership, Parts, Mark), OpenError> {
    refuse_other_layouts(&config, &*disk)?;
    let ownership = Ownership::take(&disk, &config.root)?;
    let saved = Checkpoint::load(&disk, &config.root)?;
    let is_ours = ownership.was_ours && saved.is_some();
    let mut checkpoint = saved.unwrap_or_default();
    let (mut parts, files_end) = open_parts(config, disk, &checkpoint)?;
    if files_end == 0 {
        // The log was removed, and with it all that the checkpoint describes.
        (checkpoint, parts.log.sealed) = Default::default();
    } else if !is_ours {
        end_our_range(&mut parts.log, checkpoint.mark, files_end);
    } else if checkpoint.mark.end > files_end {
        return Err(OpenError::MissingLogFile(files_end));
    }

    let resumed = is_ours && resume_queues(&parts, &checkpoint)?;
    let durable = if is_ours {
        checkpoint.mark.end
    } else {
        javas_durable_file(&parts, ownership.stopped_cleanly, files_end)?
    };
    let queued_until = match resumed {
        true => durable,
        false if is_ours => parts.log.start,
        false => find_javas_queues(&parts, ownership.stopped_cleanly, durable, files_end)?,
    };
    let mut replay = Replay { parts: &parts, checkpoint: &checkpoint, files_end, durable, resumed };
    let mut outcome = replay.run(queued_until)?;
    if outcome.found_gap && queued_until > parts.log.start {
        replay.resumed = false;
        outcome = replay.run(parts.log.start)?;
    }
    let (mark, resumed) = (outcome.mark, replay.resumed);
    // Only now, so that a start that is refused does not make the last stop look unclean.
    ownership.mark_running()?;

    if !(resumed && ownership.stopped_cleanly) {
        parts.log.files.cut(mark.end)?;
        parts.log.files.sync(durable.max(queued_until).min(mark.end)..mark.end)?;
    }
    let deleted_past_end = checkpoint.deleted_topics.values().any(|offset| *offset > mark.end);
    checkpoint.deleted_topics.values_mut().for_each(|offset| *offset = mark.end.min(*offset));
    if !parts.log.is_sealed(mark.end) {
        parts.log.sealed.push(mark.end..LogOffset::MAX);
    }
    if !resumed || deleted_past_end || outcome.reindexed {
        parts.queues.spill(mark.end, 1)?;
        parts.queues.all().iter().try_for_each(|queue| queue.cut_files())?;
        if !is_ours && !ownership.stopped_cleanly {
            // What a killed Java broker left may be in the page cache alone.
            parts.disk.sync_file_system(&parts.config.log_directory)?;
            parts.disk.sync_file_system(&parts.config.root)?;
        }
        parts.save_checkpoint(&mut checkpoint, mark)?;
        ownership.sign()?;
    }
    *parts.checkpoint.get_mut() = checkpoint;
    Ok((ownership, parts, mark))
}

fn refuse_other_layouts(config: &StoreConfig, disk: &dyn Disk) -> Result<(), OpenError> {
    let refuse = |name: &str, what| Err(OpenError::Unsupported(config.root.join(name), what));
    for name in disk.list(&config.root)? {
        match name.as_str() {
            "consumequeue" if disk.exists(&config.root.join("consumequeue/CURRENT"))? => {
                return refuse(&name, "queues in RocksDB");
            }
            "batchconsumequeue" if !disk.list(&config.root.join(&name))?.is_empty() => {
                return refuse(&name, "batch queues");
            }
            _ if name.starts_with("dledger-") => return refuse(&name, "a DLedger log"),
            _ => {}
        }
    }
    Ok(())
}

/// Also returns where the log's files end.
fn open_parts(
    config: StoreConfig,
    disk: Arc<dyn Disk>,
    checkpoint: &Checkpoint,
) -> Result<(Parts, LogOffset), OpenError> {
    let log_files = OpenFiles::new(Arc::clone(&disk), MAX_OPEN_LOG_FILES);
    let files = Segments::new(log_files, config.log_directory.clone(), config.log_file_bytes);
    let bases = files.list_checked("mappedFileSizeCommitLog")?;
    let start = bases.first().copied().unwrap_or(0);
    let mut files_end = start;
    for base in bases {
        if base != files_end {
            return Err(OpenError::MissingLogFile(files_end));
        }
        files_end += config.log_file_bytes;
    }
    let queue_directory = config.root.join("consumequeue");
    disk.create_directories_durably(&config.log_directory)?;
    disk.create_directories_durably(&queue_directory)?;
    let queue_files = (raise_descriptor_limit() / 4).min(MAX_OPEN_QUEUE_FILES);
    let queue_files = OpenFiles::new(Arc::clone(&disk), queue_files as usize);
    let geometry = Geometry { slots: config.index_slots, entries: config.index_entries };
    let parts = Parts {
        log: CommitLog::new(files, start, checkpoint.sealed.clone()),
        queues: Queues::new(queue_files, queue_directory, config.queue_file_bytes),
        index: KeyIndex::open(Arc::clone(&disk), config.root.join("index"), geometry)?,
        checkpoint: Default::default(),
        config,
        disk,
    };
    Ok((parts, files_end))
}

/// Java has run since our last checkpoint, so only the log up to there is known to be ours, and
/// only if Java did not cut into it.
fn end_our_range(log: &mut CommitLog, mark: Mark, files_end: LogOffset) {
    let intact = store_time(log, mark.last_record, files_end) == Some(mark.last_ms);
    log.sealed.iter_mut().for_each(|range| range.end = range.end.min(mark.end));
    log.sealed.retain(|range| intact && !range.is_empty());
}

fn queue(parts: &Parts, topic: &str, id: QueueId) -> io::Result<Arc<Queue>> {
    parts.queues.get_or_create(topic, id).map_err(io::Error::other)
}

/// Takes the queues' bounds from our checkpoint. False if the files do not bear it out.
fn resume_queues(parts: &Parts, checkpoint: &Checkpoint) -> Result<bool, OpenError> {
    if checkpoint.queue_file_bytes != parts.config.queue_file_bytes
        || checkpoint.mark.end < parts.log.start
    {
        return Ok(false);
    }
    for topic in checkpoint.deleted_topics.keys() {
        if !checkpoint.queues.contains_key(topic.as_str()) {
            parts.queues.remove_files(topic)?;
        }
    }
    for (topic, queues) in &checkpoint.queues {
        for (&id, &(start, end)) in queues {
            let queue = queue(parts, topic, id)?;
            queue.restore(start..end);
            if !queue.has_its_files()? {
                return Ok(false);
            }
            if parts.log.start > 0 {
                // Somebody may have removed the oldest log files by hand.
                let first = queue.entries(start, 1, Reach::Disk)?;
                if first.first().is_some_and(|entry| entry.log_offset < parts.log.start) {
                    queue.restore_from_files(parts.log.start..checkpoint.mark.end)?;
                }
            }
        }
    }
    Ok(true)
}

fn store_time(log: &CommitLog, offset: LogOffset, files_end: LogOffset) -> Option<EpochMillis> {
    let bytes = log.record_at(offset, files_end, Reach::Disk).ok()?;
    Record::parse(&bytes).ok().map(|record| record.store_ms)
}

/// The start of the last log file that a Java broker is known to have begun syncing. A bad record
/// before it is damage, and not the log's end.
fn javas_durable_file(
    parts: &Parts,
    stopped_cleanly: bool,
    files_end: LogOffset,
) -> io::Result<LogOffset> {
    let log = &parts.log;
    let safe_ms = match stopped_cleanly {
        true => EpochMillis::MAX,
        false => load_java_time(&*parts.disk, &parts.config.root)?
            .saturating_sub(JAVA_CHECKPOINT_SLACK_MS),
    };
    let bases: Vec<_> = (log.start..files_end).step_by(log.files.file_bytes() as usize).collect();
    Ok(bases
        .into_iter()
        .rfind(|&base| store_time(log, base, files_end).is_some_and(|time| time <= safe_ms))
        .unwrap_or(log.start))
}

/// How far the queues that a Java broker left are complete.
fn find_javas_queues(
    parts: &Parts,
    stopped_cleanly: bool,
    durable: LogOffset,
    files_end: LogOffset,
) -> Result<LogOffset, OpenError> {
    let (log, mut last_queued) = (&parts.log, None);
    for (topic, id) in parts.queues.list_directories()? {
        let last = queue(parts, &topic, id)?.restore_from_files(log.start..LogOffset::MAX)?;
        last_queued = last_queued.max(last.map(|entry| entry.log_offset));
    }
    Ok(match last_queued {
        None => log.start,
        Some(last) if stopped_cleanly && store_time(log, last, files_end).is_some() => last,
        Some(last) => durable.min(log.files.file_around(last).start),
    })
}

struct Replay<'a> {
    parts: &'a Parts,
    checkpoint: &'a Checkpoint,
    files_end: LogOffset,
    durable: LogOffset,
    /// The queues already have their bounds, from our checkpoint.
    resumed: bool,
}

struct Outcome {
    mark: Mark,
    /// A queue lacks entries from before the replayed stretch.
    found_gap: bool,
    reindexed: bool,
}

impl Replay<'_> {
    fn run(&self, queued_until: LogOffset) -> Result<Outcome, OpenError> {
        let Parts { log, queues, index, config, .. } = self.parts;
        if !self.resumed {
            self.rewind_queues(queued_until)?;
        }
        index.spill(LogOffset::MAX)?;
        let last_indexed = index.last_filed().map(|(offset, _)| offset);
        let index_is_current =
            !config.index_enabled || (self.resumed && last_indexed >= self.checkpoint.last_indexed);
        let from = if index_is_current {
            queued_until
        } else {
            queued_until.min(last_indexed.unwrap_or(0).max(log.start))
        };
        if from == log.start && from < self.durable && self.checkpoint.mark.end > 0 {
            tracing::warn!("queue or index files are missing; rebuilding them from the whole log");
        }

        let mut outcome = Outcome {
            mark: if self.resumed { self.checkpoint.mark } else { Mark::default() },
            found_gap: false,
            reindexed: from < queued_until,
        };
        let (mut count, mut synced) = (0_u64, from.max(self.durable));
        let end = scan(log, from, self.files_end, self.durable.max(queued_until), |record| {
            let (log_offset, store_ms) = (record.log_offset, record.store_ms);
            let labels = Labels::of(record.properties);
            if log_offset >= queued_until {
                outcome.found_gap |= self.enqueue(record, labels)?;
            }
            if config.index_enabled && Some(log_offset) > last_indexed {
                index.add(labels.key_hashes(record.topic).map(|hash| Key {
                    hash,
                    log_offset,
                    store_ms,
                }));
            }
            (outcome.mark.last_record, outcome.mark.last_ms) = (log_offset, store_ms);
            count += 1;
            if count.is_multiple_of(SPILL_RECORDS) {
                log.files.sync(synced..log_offset)?;
                synced = synced.max(log_offset);
                queues.spill(log_offset, 1)?;
                index.spill(log_offset)?;
            }
            Ok(())
        })?;
        outcome.mark.end = end;
        Ok(outcome)
    }

    /// Leaves each queue with its entries for the log below `offset`.
    fn rewind_queues(&self, offset: LogOffset) -> Result<(), OpenError> {
        for queue in self.parts.queues.all() {
            queue.restore(0..0);
        }
        for (topic, id) in self.parts.queues.list_directories()? {
            // Even a whole rebuild keeps the end of a queue whose messages have all expired.
            queue(self.parts, &topic, id)?.restore_from_files(self.parts.log.start..offset)?;
        }
        Ok(())
    }

    /// True if entries are missing before this record's.
    fn enqueue(&self, record: &Record<'_>, labels: Labels<'_>) -> Result<bool, OpenError> {
        if matches!(
            record.sys_flag & sys_flag::TRANSACTION,
            sys_flag::PREPARED | sys_flag::ROLLBACK
        ) {
            return Ok(false);
        }
        let config = &self.parts.config;
        let tag_code = labels
            .tag_code(record.topic, record.queue_id, &config.delay_levels)
            .at(record.store_ms);
        let entry =
            Entry { log_offset: record.log_offset, size: record.bytes.len() as u32, tag_code };
        let mut found_gap = self.push(record.topic, record.queue_id, record.queue_offset, entry)?;
        if config.light_queues
            && let Some(offsets) = record.properties.get(LIGHT_OFFSETS)
        {
            for ((name, is_light), offset) in
                light_queue_names(record.topic, record.properties).zip(offsets.split(','))
            {
                if is_light && let Ok(offset) = offset.parse() {
                    found_gap |= self.push(name, 0, offset, entry)?;
                }
            }
        }
        Ok(found_gap)
    }

    fn push(
        &self,
        topic: &str,
        id: QueueId,
        offset: QueueOffset,
        entry: Entry,
    ) -> Result<bool, OpenError> {
        let deleted = self
            .checkpoint
            .deleted_topics
            .get(topic)
            .is_some_and(|deleted_at| entry.log_offset < *deleted_at);
        if deleted || !names::is_directory_name(topic) {
            return Ok(false);
        }
        let queue = queue(self.parts, topic, id)?;
        let bounds = queue.bounds();
        let found_gap = offset > bounds.end;
        // Offset 0 once more means that the topic was deleted and made anew.
        if (offset == 0 && bounds.end > 0) || (found_gap && bounds.is_empty()) {
            queue.restart_at(offset)?;
        }
        queue.take_offset();
        queue.push(entry);
        Ok(found_gap)
    }
}
