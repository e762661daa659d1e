//! The consume queue: per topic and queue, an index into the commit log.
//!
//! New entries gather in memory and go to the files in bulk, so that a send costs no file work
//! here, however many queues there are. After a crash they come back from the log.
//!
//! Invariant: readers see only entries whose records are committed, and the files hold only
//! entries whose records are durable.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::error::ReadError;
use super::keys::KeyHasher;
use super::queue_files::{Entry, Filed, Layout, QueueFiles, partition_point};
use super::segments::Reach;
use crate::clock::EpochMillis;
use crate::disk::Disk;
use crate::message::{LogOffset, QueueId, QueueOffset};

#[derive(Debug)]
pub struct Queue {
    topic: Arc<str>,
    id: QueueId,
    pub(super) files: QueueFiles,
    pub(super) key_hasher: KeyHasher,
    start: AtomicU64,
    end: AtomicU64,
    /// The offset that the next record gets. It moves only in the log's serial step.
    next: AtomicU64,
    announced_end: AtomicU64,
    kept_from: AtomicU64,
    expiring_until: AtomicU64,
    deleted: AtomicBool,
    changed: Notify,
    entries: Mutex<Entries>,
}

#[derive(Debug, Default)]
struct Entries {
    filed: Filed,
    /// The units below this are durable. `None` while even the directories may not be.
    synced: Option<u64>,
    /// Those after the filed ones.
    recent: VecDeque<Entry>,
    /// Of each recent entry, in a batch queue.
    times: Vec<EpochMillis>,
    pushed_bytes: u64,
}

impl Queue {
    pub(super) fn new(topic: Arc<str>, id: QueueId, files: QueueFiles) -> Self {
        let (start, end, next, announced_end, expiring_until, deleted, changed, entries) =
            Default::default();
        let kept_from = QueueOffset::MAX.into();
        Self {
            key_hasher: KeyHasher::new(&topic),
            topic,
            id,
            files,
            start,
            end,
            next,
            announced_end,
            kept_from,
            expiring_until,
            deleted,
            changed,
            entries,
        }
    }

    pub fn topic(&self) -> &Arc<str> {
        &self.topic
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    /// From the first message that is still stored to the next that will be.
    pub fn bounds(&self) -> Range<QueueOffset> {
        self.start.load(Acquire)..self.end()
    }

    pub fn end(&self) -> QueueOffset {
        self.end.load(Acquire)
    }

    /// The size of all records that the queue has gained since the store was opened.
    pub fn pushed_bytes(&self) -> u64 {
        self.entries.lock().pushed_bytes
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Acquire)
    }

    /// Ready once the queue grows or is deleted after this call. Call it before reading, so that
    /// no wake-up is lost.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Makes the readers that wait look again, though the queue has not changed.
    pub fn wake_readers(&self) {
        self.changed.notify_waiters();
    }

    /// Keeps retention from the messages from `offset` on. Whoever asks for that must watch
    /// [`Queue::expiring_until`], store those messages again, and then keep less.
    pub fn keep_from(&self, offset: QueueOffset) {
        self.kept_from.store(offset, Release);
    }

    pub fn kept_from(&self) -> QueueOffset {
        self.kept_from.load(Acquire)
    }

    /// Retention is waiting for the kept messages below this.
    pub fn expiring_until(&self) -> QueueOffset {
        self.expiring_until.load(Acquire)
    }

    pub(super) fn ask_back(&self, until: QueueOffset) {
        if self.expiring_until.fetch_max(until, Release) < until {
            self.wake_readers();
        }
    }

    /// Up to `max` entries from `from` on; at least one if `from` is within the bounds.
    pub fn entries(
        &self,
        from: QueueOffset,
        max: usize,
        reach: Reach,
    ) -> Result<Vec<Entry>, ReadError> {
        let entries = self.entries.lock();
        let filed = entries.filed.clone();
        if let Some(skipped) = from.checked_sub(filed.offsets.end) {
            return Ok(entries.recent.iter().skip(skipped as usize).take(max).copied().collect());
        }
        drop(entries);
        self.files.read(
            &filed,
            from..filed.offsets.end.min(from.saturating_add(max.max(1) as u64)),
            reach,
        )
    }

    pub(super) fn entry(
        &self,
        offset: QueueOffset,
        reach: Reach,
    ) -> Result<Option<Entry>, ReadError> {
        if !self.bounds().contains(&offset) {
            return Ok(None);
        }
        Ok(self.entries(offset, 1, reach)?.pop())
    }

    /// The first message that lies at or after `log_offset`, or the queue's end.
    pub(super) fn first_from(
        &self,
        log_offset: LogOffset,
        reach: Reach,
    ) -> Result<QueueOffset, ReadError> {
        let bounds = self.bounds();
        let is_before =
            |at| Ok(self.entry(at, reach)?.is_none_or(|entry| entry.log_offset < log_offset));
        if bounds.is_empty() || !is_before(bounds.start)? {
            return Ok(bounds.start);
        }
        partition_point(bounds, is_before)
    }

    pub(super) fn next_offset(&self) -> QueueOffset {
        self.next.load(Relaxed)
    }

    /// For a record that was cut before it had its entry.
    pub(super) fn give_back_offset(&self) {
        self.next.fetch_sub(1, Relaxed);
    }

    pub(super) fn take_offset(&self) -> QueueOffset {
        let offset = self.next.load(Relaxed);
        self.next.store(offset + 1, Relaxed);
        offset
    }

    pub(super) fn push(&self, entry: Entry, store_ms: EpochMillis) {
        let mut entries = self.entries.lock();
        entries.recent.push_back(entry);
        entries.pushed_bytes += u64::from(entry.size);
        if self.files.layout == Layout::Batch {
            entries.times.push(store_ms);
        }
        self.end.store(entries.filed.offsets.end + entries.recent.len() as u64, Release);
    }

    /// Wakes the waiting readers, once for however many entries were pushed.
    pub(super) fn announce(&self) {
        let end = self.end.load(Relaxed);
        if self.announced_end.load(Relaxed) != end {
            self.announced_end.store(end, Relaxed);
            self.changed.notify_waiters();
        }
    }

    pub(super) fn mark_deleted(&self) {
        self.deleted.store(true, Release);
        self.files.segments.close_files(..);
        self.changed.notify_waiters();
    }

    /// Moves the entries of records below `durable` to the files, if there are `at_least` many.
    /// For one caller at a time. Returns how many entries stay in memory.
    pub(super) fn spill(&self, durable: LogOffset, at_least: usize) -> io::Result<usize> {
        let entries = self.entries.lock();
        let count = entries.recent.partition_point(|entry| entry.log_offset < durable);
        if count < at_least.max(1) {
            return Ok(entries.recent.len());
        }
        let ready: Vec<_> = entries.recent.range(..count).copied().collect();
        let (filed, times) = (entries.filed.clone(), entries.times.clone());
        drop(entries);
        let units_end = self.files.write(&filed, &ready, &times)?;
        let mut entries = self.entries.lock();
        entries.filed.offsets.end += count as u64;
        entries.filed.units.end = units_end;
        entries.recent.drain(..count);
        entries.times.drain(..count.min(times.len()));
        let keep = if entries.recent.is_empty() { 0 } else { entries.recent.len() + count };
        entries.recent.shrink_to(keep);
        entries.times.shrink_to(keep);
        Ok(entries.recent.len())
    }

    pub(super) fn filed(&self) -> Filed {
        self.entries.lock().filed.clone()
    }

    pub(super) fn has_unsynced_entries(&self) -> bool {
        let entries = self.entries.lock();
        entries.synced.unwrap_or(0) < entries.filed.units.end
    }

    pub(super) fn sync(&self, disk: &dyn Disk) -> io::Result<()> {
        let (synced, units) = {
            let entries = self.entries.lock();
            (entries.synced, entries.filed.units.clone())
        };
        // The unit before the first is the padding of a queue that does not begin at 0.
        let from = synced.unwrap_or(0).max(units.start.saturating_sub(1));
        self.files.segments.sync(self.files.bytes_of(from..units.end))?;
        if synced.is_none() {
            let mut directories = self.files.segments.directory().ancestors().take(4);
            directories.try_for_each(|directory| disk.sync_directory(directory))?;
        }
        self.mark_synced();
        Ok(())
    }

    pub(super) fn mark_synced(&self) {
        let mut entries = self.entries.lock();
        entries.synced = Some(entries.filed.units.end);
    }

    /// Drops the messages that lie below `log_offset`, all of which must be filed.
    pub(super) fn expire_below(&self, log_offset: LogOffset) -> Result<(), ReadError> {
        let (first, filed) = (self.first_from(log_offset, Reach::Disk)?, self.filed());
        let first = first.min(filed.offsets.end);
        let position = self.files.position(&filed, first, Reach::Disk)?;
        let filed = &mut self.entries.lock().filed;
        (filed.offsets.start, filed.units.start) = (first, position);
        self.start.store(first, Release);
        Ok(())
    }

    /// The last unit stays, because only it tells Java the next offset.
    pub(super) fn remove_expired_files(&self) -> io::Result<()> {
        let units = self.filed().units;
        let needed = self.files.bytes_of(0..units.start.min(units.end.saturating_sub(1))).end;
        if needed < self.files.segments.file_bytes() {
            Ok(())
        } else {
            self.files.segments.remove_below(needed)
        }
    }
}

/// What recovery does, and a replica that holds the checkpoint. The queue has no other writer.
impl Queue {
    /// Drops the entries from `end` on, but leaves them in the files.
    pub(super) fn truncate(&self, end: QueueOffset) -> Result<(), ReadError> {
        let filed = self.filed();
        let units_end = match end < filed.offsets.end {
            true => self.files.position(&filed, end, Reach::Disk)?,
            false => filed.units.end,
        };
        let entries = &mut *self.entries.lock();
        let recent = end.saturating_sub(filed.offsets.end) as usize;
        entries.recent.truncate(recent);
        entries.times.truncate(recent);
        (entries.filed.offsets.end, entries.filed.units.end) =
            (end.min(filed.offsets.end), units_end);
        entries.synced = entries.synced.min(Some(units_end));
        self.move_end(end);
        self.expiring_until.fetch_min(end, Release);
        Ok(())
    }

    fn move_end(&self, end: QueueOffset) {
        self.end.store(end, Release);
        self.next.store(end, Relaxed);
        self.announced_end.store(end, Relaxed);
    }

    pub(super) fn restore(&self, filed: Filed) {
        self.start.store(filed.offsets.start, Release);
        self.move_end(filed.offsets.end);
        let synced = Some(filed.units.end).filter(|end| *end > 0);
        let entries = &mut *self.entries.lock();
        *entries =
            Entries { filed, synced, pushed_bytes: entries.pushed_bytes, ..Entries::default() };
    }

    /// Drops every entry, and makes `first` the offset of the next.
    pub(super) fn restart_at(&self, first: QueueOffset) -> io::Result<()> {
        self.restore(self.files.restart_at(first)?);
        self.entries.lock().synced = None;
        Ok(())
    }
}
