//! A slave's way in: its master's log, byte for byte at the same offsets.
//!
//! Invariant: only whole records that have passed their check are written, so the log never ends
//! within a record, and a slave can become master at any moment.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;

use super::Store;
use super::checkpoint::Mark;
use super::commit_log::{BLANK_LEN, BLANK_MAGIC};
use super::dispatch::Dispatch;
use super::error::{AppendError, CopyError};
use super::publisher::Additions;
use super::queue::Queue;
use super::queue_files::Entry;
use super::replay::{RecentQueues, is_filler};
use super::scan::MAX_RECORD_BYTES;
use super::writer::MAX_UNSYNCED_BYTES;
use crate::message::record::{self, Damage, MIN_LEN};
use crate::message::{LogOffset, QueueOffset, Record};

/// For a store that follows, and for one thread at a time. All of it blocks.
pub struct Copier<'a> {
    store: &'a Store,
    /// Where the next record or blank starts. After a blank that is past the log's end.
    position: LogOffset,
    /// Of the records that are in the files and not yet flushed.
    additions: Additions,
    recent_queues: RecentQueues,
}

impl<'a> Copier<'a> {
    /// `position` is the log's end. An empty log may begin at the start of any file.
    pub fn new(store: &'a Store, position: LogOffset) -> Result<Self, CopyError> {
        if position != store.writer.written() {
            store.begin_at(position)?;
        }
        let additions = Additions { mark: store.writer.written_mark(), ..Additions::default() };
        Ok(Self { store, position, additions, recent_queues: RecentQueues::default() })
    }

    pub fn position(&self) -> LogOffset {
        self.position
    }

    /// Takes all that is whole at the start of `bytes`, which lie at [`Copier::position`].
    pub fn take(&mut self, mut bytes: &[u8]) -> Result<(), CopyError> {
        self.store.writer.check_health()?;
        loop {
            let (start, log) = (self.position, &self.store.parts.log);
            let (is_sealed, mut records, mut rest) = (log.is_sealed(start), Vec::new(), bytes);
            let next = loop {
                match self.check(start + (bytes.len() - rest.len()) as u64, rest, is_sealed) {
                    Ok(Next::Record(record)) => {
                        rest = &rest[record.bytes.len()..];
                        records.push(record);
                    }
                    other => break other,
                }
            };
            self.write(&bytes[..bytes.len() - rest.len()], &records)?;
            match next? {
                Next::Blank => self.position = log.files.file_around(self.position).end,
                Next::OtherAuthor => self.store.seal_from(self.position, !is_sealed)?,
                _ => return Ok(()),
            }
            bytes = bytes.get((self.position - start) as usize..).unwrap_or_default();
        }
    }

    fn check<'b>(
        &self,
        offset: LogOffset,
        bytes: &'b [u8],
        is_sealed: bool,
    ) -> Result<Next<'b>, CopyError> {
        let mut head = bytes;
        let (Ok(size), Ok(magic)) = (head.try_get_u32(), head.try_get_u32()) else {
            return Ok(Next::Incomplete);
        };
        let room = self.store.parts.log.files.file_around(offset).end - offset;
        let (size, damaged) = (u64::from(size), |damage| CopyError::Damaged { offset, damage });
        if magic == BLANK_MAGIC {
            let is_sound = size == room && offset == self.end_before(offset);
            return if is_sound { Ok(Next::Blank) } else { Err(CopyError::FileSize(offset)) };
        }
        if !(MIN_LEN as u64..=MAX_RECORD_BYTES).contains(&size) {
            return Err(damaged(Damage::Lengths));
        }
        let Some(bytes) = bytes.get(..size as usize) else { return Ok(Next::Incomplete) };
        let record = Record::parse(bytes).map_err(damaged)?;
        if record.log_offset != offset {
            return Err(damaged(Damage::Position));
        }
        if size + BLANK_LEN > room {
            return Err(CopyError::FileSize(offset));
        }
        let is_whole = record.has_checksum() && record.verify_whole().is_ok();
        if !is_whole {
            record.verify_body().map_err(damaged)?;
            // A record from Java may carry the checksum of an earlier copy, but is not one bit off it.
            if is_sealed && record::mended(bytes).is_some() {
                return Err(damaged(Damage::RecordChecksum));
            }
        }
        Ok(if is_whole == is_sealed { Next::Record(record) } else { Next::OtherAuthor })
    }

    /// Where the last record before `offset` ends. No file is a blank alone.
    fn end_before(&self, offset: LogOffset) -> LogOffset {
        if offset == self.position { self.additions.mark.end } else { offset }
    }

    fn write(&mut self, bytes: &[u8], records: &[Record<'_>]) -> Result<(), CopyError> {
        let Some(last) = records.last() else { return Ok(()) };
        let Store { parts, writer, .. } = self.store;
        let end = self.position + bytes.len() as u64;
        if end > writer.room.end() {
            return Err(AppendError::NoRoom(writer.room.refusal()).into());
        }
        let mut write = || {
            if self.position != self.additions.mark.end {
                parts.log.write_blank(self.additions.mark.end)?;
            }
            parts.log.write(self.position, &mut [IoSlice::new(bytes)], writer.room.end())?;
            records.iter().try_for_each(|record| self.dispatch(record))
        };
        // Bytes past the log's end would be taken for records, and offsets have been given out.
        write().inspect_err(|error| writer.fail(&std::io::Error::other(error.to_string())))?;
        self.position = end;
        self.additions.mark = Mark { end, last_record: last.log_offset, last_ms: last.store_ms };
        Ok(())
    }

    fn dispatch(&mut self, record: &Record<'_>) -> Result<(), CopyError> {
        let (parts, dispatch) = (&self.store.parts, Dispatch::of(record));
        let entry = dispatch.entry(&parts.config);
        if is_filler(record) {
            parts.log.note_set_aside(entry.log_offset..entry.span().end());
            return Ok(());
        }
        for (topic, id, offsets) in dispatch.places(&parts.config) {
            let queue = self.recent_queues.get(&parts.queues, topic, id);
            let queue = Arc::clone(queue.map_err(AppendError::from)?);
            if offsets.start != queue.next_offset() {
                self.realign(&queue, offsets.start, record)?;
            }
            self.add(&queue, offsets, entry, record);
        }
        if parts.config.index_enabled {
            self.additions.keys.extend(dispatch.keys());
        }
        Ok(())
    }

    fn add(&mut self, queue: &Arc<Queue>, offsets: Range<u64>, entry: Entry, record: &Record<'_>) {
        for _ in offsets {
            queue.take_offset();
            self.additions.entries.push((Arc::clone(queue), entry, record.store_ms));
        }
    }

    /// For a record that is not the next of its queue: the first that this log has of it, that of
    /// a topic made anew, or one after messages that a repair set aside.
    fn realign(
        &mut self,
        queue: &Arc<Queue>,
        first: QueueOffset,
        record: &Record<'_>,
    ) -> Result<(), CopyError> {
        let (parts, next) = (&self.store.parts, queue.next_offset());
        if first == 0 || queue.bounds().start == next {
            let _only_writer = parts.checkpoint.lock();
            self.additions.entries.retain(|(own, ..)| !Arc::ptr_eq(own, queue));
            self.store.writer.publisher.forget(queue);
            queue.restart_at(first)?;
        } else if let Some(hole) = parts.log.set_aside.load().last()
            && first.saturating_sub(next) <= (record.log_offset - hole.start) / MIN_LEN as u64
        {
            let entry = Entry { log_offset: hole.start, size: MIN_LEN as u32, tag_code: 0 };
            self.add(queue, next..first, entry, record);
        }
        Ok(())
    }

    pub fn unflushed_bytes(&self) -> u64 {
        self.additions.mark.end - self.store.writer.written()
    }

    /// Makes what was taken as safe as the flush mode asks, and then shows it.
    pub fn flush(&mut self) -> Result<(), CopyError> {
        let (Store { writer, keeper, .. }, mark) = (self.store, self.additions.mark);
        if self.unflushed_bytes() == 0 {
            return Ok(());
        }
        writer.check_health()?;
        writer.flush(mark.end).inspect_err(|error| writer.fail(error))?;
        let next = Additions { mark, ..Additions::default() };
        writer.move_tail(mark);
        writer.hand_on(mark, [std::mem::replace(&mut self.additions, next)].into_iter());
        keeper.log_grew_to(mark.end);
        if mark.end.saturating_sub(writer.durable()) >= MAX_UNSYNCED_BYTES {
            writer.sync()?;
        }
        Ok(())
    }
}

impl Drop for Copier<'_> {
    fn drop(&mut self) {
        // A failure has stopped the store's writes, and was logged.
        let _ = self.flush();
    }
}

enum Next<'a> {
    Record(Record<'a>),
    Blank,
    /// A record of ours after those of Java, or the reverse.
    OtherAuthor,
    Incomplete,
}
