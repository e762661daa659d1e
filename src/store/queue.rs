//! The consume queue: per topic and queue, an index into the commit log.
//!
//! An entry is 20 bytes, big-endian: `log offset: u64 | size: u32 | tag code: i64`.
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

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::error::{OpenError, ReadError};
use super::segments::{Reach, Segments};
use crate::disk::Span;
use crate::message::{LogOffset, QueueId, QueueOffset};

const ENTRY_BYTES: u64 = 20;
/// What Java puts in front of a first entry that is not at the start of its file.
const PADDING: Entry = Entry { log_offset: 0, size: i32::MAX as u32, tag_code: 0 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub log_offset: LogOffset,
    pub size: u32,
    /// The tag's hash; in the schedule topic, the due time.
    pub tag_code: i64,
}

impl Entry {
    pub(super) fn span(self) -> Span {
        Span { at: self.log_offset, len: self.size as usize }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_u64(self.log_offset);
        out.put_u32(self.size);
        out.put_i64(self.tag_code);
    }

    fn decode(mut bytes: &[u8]) -> Self {
        Self { log_offset: bytes.get_u64(), size: bytes.get_u32(), tag_code: bytes.get_i64() }
    }
}

#[derive(Debug)]
pub struct Queue {
    topic: Arc<str>,
    id: QueueId,
    files: Segments,
    start: AtomicU64,
    end: AtomicU64,
    /// The offset that the next record gets. It moves only in the log's serial step.
    next: AtomicU64,
    announced_end: AtomicU64,
    deleted: AtomicBool,
    changed: Notify,
    entries: Mutex<Entries>,
}

#[derive(Debug, Default)]
struct Entries {
    /// The files hold the entries below this, and `recent` the rest.
    filed: QueueOffset,
    synced: QueueOffset,
    recent: VecDeque<Entry>,
}

impl Queue {
    pub(super) fn new(topic: Arc<str>, id: QueueId, files: Segments) -> Self {
        let (start, end, next, announced_end, deleted, changed, entries) = Default::default();
        Self { topic, id, files, start, end, next, announced_end, deleted, changed, entries }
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
    /// Up to `max` entries from `from` on; at least one if `from` is within the bounds.
    pub fn entries(
        &self,
        from: QueueOffset,
        max: usize,
        reach: Reach,
    ) -> Result<Vec<Entry>, ReadError> {
        let entries = self.entries.lock();
        let filed = entries.filed;
        if let Some(skipped) = from.checked_sub(filed) {
            return Ok(entries.recent.iter().skip(skipped as usize).take(max).copied().collect());
        }
        drop(entries);
        self.read_filed(from..filed.min(from.saturating_add(max as u64)), reach)
    }

    fn read_filed(
        &self,
        wanted: Range<QueueOffset>,
        reach: Reach,
    ) -> Result<Vec<Entry>, ReadError> {
        let at = wanted.start * ENTRY_BYTES;
        let end = (wanted.end * ENTRY_BYTES).min(self.files.file_around(at).end);
        let mut bytes = Vec::new();
        self.files.read(&[Span { at, len: (end - at) as usize }], reach, &mut bytes)?;
        Ok(bytes.chunks_exact(ENTRY_BYTES as usize).map(Entry::decode).collect())
    }

    pub(super) fn take_offset(&self) -> QueueOffset {
        let offset = self.next.load(Relaxed);
        self.next.store(offset + 1, Relaxed);
        offset
    }

    pub(super) fn push(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        entries.recent.push_back(entry);
        self.end.store(entries.filed + entries.recent.len() as u64, Release);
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
        self.files.close_files();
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
        let (filed, mut bytes) = (entries.filed, Vec::with_capacity(count * ENTRY_BYTES as usize));
        entries.recent.range(..count).for_each(|entry| entry.encode(&mut bytes));
        drop(entries);
        self.files.write(filed * ENTRY_BYTES, &bytes)?;
        let mut entries = self.entries.lock();
        entries.filed += count as u64;
        entries.recent.drain(..count);
        let keep = if entries.recent.is_empty() { 0 } else { entries.recent.len() + count };
        entries.recent.shrink_to(keep);
        Ok(entries.recent.len())
    }

    /// The entries that are in the files.
    pub(super) fn filed(&self) -> Range<QueueOffset> {
        self.start.load(Acquire)..self.entries.lock().filed
    }

    pub(super) fn has_unsynced_entries(&self) -> bool {
        let entries = self.entries.lock();
        entries.synced < entries.filed
    }

    pub(super) fn sync(&self, disk: &dyn crate::disk::Disk) -> io::Result<()> {
        let (synced, filed) = {
            let entries = self.entries.lock();
            (entries.synced, entries.filed)
        };
        self.files.sync(synced * ENTRY_BYTES..filed * ENTRY_BYTES)?;
        if synced <= self.start.load(Acquire) {
            // The directories of the queue and of its topic may be new too.
            self.files
                .directory()
                .ancestors()
                .take(3)
                .try_for_each(|directory| disk.sync_directory(directory))?;
        }
        self.mark_synced();
        Ok(())
    }

    pub(super) fn mark_synced(&self) {
        let mut entries = self.entries.lock();
        entries.synced = entries.filed;
    }
}

/// What only recovery does, before the queue has readers or writers.
impl Queue {
    pub(super) fn restore(&self, bounds: Range<QueueOffset>) {
        self.start.store(bounds.start, Release);
        self.end.store(bounds.end, Release);
        self.next.store(bounds.end, Relaxed);
        self.announced_end.store(bounds.end, Relaxed);
        *self.entries.lock() =
            Entries { filed: bounds.end, synced: bounds.end, recent: VecDeque::new() };
    }

    /// Whether there is a file for every entry.
    pub(super) fn has_its_files(&self) -> io::Result<bool> {
        let (bounds, bases) = (self.bounds(), self.files.list()?);
        let first = self.files.file_around(bounds.start * ENTRY_BYTES).start;
        let mut needed =
            (first..bounds.end * ENTRY_BYTES).step_by(self.files.file_bytes() as usize);
        Ok(needed.all(|base| bases.binary_search(&base).is_ok()))
    }

    /// Finds the bounds in the files: the entries of the records within `log`. Returns the last.
    pub(super) fn restore_from_files(
        &self,
        log: Range<LogOffset>,
    ) -> Result<Option<Entry>, OpenError> {
        let bases = self.files.list_checked("mappedFileSizeConsumeQueue")?;
        let (Some(first), Some(last)) = (bases.first(), bases.last()) else { return Ok(None) };
        let all = first / ENTRY_BYTES..(last + self.files.file_bytes()) / ENTRY_BYTES;
        let entry = |offset: QueueOffset| {
            self.read_filed(offset..offset + 1, Reach::Disk).map(|entries| entries[0])
        };
        let end = partition_point(all.clone(), |offset| {
            entry(offset)
                .map(|entry| entry == PADDING || (entry.size > 0 && entry.log_offset < log.end))
        })?;
        let start = partition_point(all.start..end, |offset| {
            entry(offset).map(|entry| entry == PADDING || entry.log_offset < log.start)
        })?;
        self.restore(start..end);
        Ok((start < end).then(|| entry(end - 1)).transpose()?)
    }

    /// Drops every entry, and makes `first` the offset of the next.
    pub(super) fn restart_at(&self, first: QueueOffset) -> io::Result<()> {
        self.files.remove_all()?;
        let base = self.files.file_around(first * ENTRY_BYTES).start;
        let mut padding = Vec::new();
        (base / ENTRY_BYTES..first).for_each(|_| PADDING.encode(&mut padding));
        self.files.write(base, &padding)?;
        self.restore(first..first);
        Ok(())
    }

    /// Erases whatever the files hold past the last entry.
    pub(super) fn cut_files(&self) -> io::Result<()> {
        let filed = self.filed().end;
        let past_end = self.read_filed(filed..filed + 256, Reach::Disk).unwrap_or_default();
        let is_blank = |entry: &Entry| (entry.log_offset, entry.size) == (0, 0);
        if past_end.iter().all(is_blank) { Ok(()) } else { self.files.cut(filed * ENTRY_BYTES) }
    }
}

/// The first offset in `range` for which `is_before` is false, given that it never turns true again.
pub(super) fn partition_point<E>(
    mut range: Range<u64>,
    mut is_before: impl FnMut(u64) -> Result<bool, E>,
) -> Result<u64, E> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle)? { middle + 1..range.end } else { range.start..middle };
    }
    Ok(range.start)
}
