//! The way out of the store: by queue offset, log offset, time or key.
//!
//! Invariant: a damaged record is never returned and never passed over. A queue stops at it.

use std::ops::{ControlFlow, RangeInclusive};

use super::dispatch::{KeyHasher, KeyKind, Labels};
use super::error::ReadError;
use super::parts::Parts;
use super::queue::{Entry, Queue, partition_point};
use super::segments::Reach;
use super::writer::Writer;
use crate::clock::EpochMillis;
use crate::disk::Span;
use crate::filter::Filter;
use crate::message::record::Damage;
use crate::message::{LogOffset, QueueOffset, Record, names};

/// One read gives up its worker after looking into this much for a filter.
const MAX_EXAMINED_BYTES: usize = 2 << 20;

/// The first record is always taken, whatever its size.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub messages: usize,
    pub bytes: usize,
    /// How many entries may be looked at, matching or not.
    pub entries: usize,
}

impl Limits {
    pub const ONE: Self = Self { messages: 1, bytes: 0, entries: 1 };
}

#[derive(Debug, Default)]
pub struct Found {
    /// Checked records, back to back.
    pub bytes: Vec<u8>,
    pub count: usize,
    /// Of each record, when they were read from a queue. In a light queue the record states another.
    pub offsets: Vec<QueueOffset>,
    /// The offset after the last entry that was looked at.
    pub next: QueueOffset,
}

impl Found {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Record::all(&self.bytes).flatten()
    }
}

/// A view of the store that either may or may not wait for the disk.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a> {
    pub(super) parts: &'a Parts,
    pub(super) writer: &'a Writer,
    pub(super) reach: Reach,
}

impl Reader<'_> {
    pub fn entries(
        &self,
        queue: &Queue,
        from: QueueOffset,
        max: usize,
    ) -> Result<Vec<Entry>, ReadError> {
        queue.entries(from, max, self.reach)
    }

    /// The records from `from` on that `filter` admits. `from` must be within the queue's bounds.
    pub fn read(
        &self,
        queue: &Queue,
        from: QueueOffset,
        filter: &Filter,
        limits: Limits,
    ) -> Result<Found, ReadError> {
        if !filter.reads_properties() {
            return self.read_by_entries(queue, from, filter, limits);
        }
        let (mut found, mut examined_bytes) = (Found { next: from, ..Found::default() }, 0);
        let end = queue.end().min(from.saturating_add(limits.entries as u64));
        while found.next < end && examined_bytes < MAX_EXAMINED_BYTES {
            // Steps double, so that a filter which matches much reads little more than it returns.
            let step = limits
                .messages
                .max(((found.next - from) as usize).min(256))
                .min((end - found.next) as usize);
            let candidates = match self.read_by_entries(
                queue,
                found.next,
                filter,
                Limits { messages: step, bytes: 256 << 10, entries: step },
            ) {
                Err(ReadError::Damaged { .. }) if found.next > from => break,
                candidates => candidates?,
            };
            examined_bytes += candidates.bytes.len();
            for (record, offset) in candidates.records().zip(&candidates.offsets) {
                if filter.admits(record.properties) {
                    if found.count > 0 && found.bytes.len() + record.bytes.len() > limits.bytes {
                        return Ok(found);
                    }
                    found.bytes.extend_from_slice(record.bytes);
                    found.offsets.push(*offset);
                    found.count += 1;
                }
                found.next = offset + 1;
                if found.count == limits.messages {
                    return Ok(found);
                }
            }
        }
        Ok(found)
    }

    fn read_by_entries(
        &self,
        queue: &Queue,
        from: QueueOffset,
        filter: &Filter,
        limits: Limits,
    ) -> Result<Found, ReadError> {
        let (chosen, next) = self.choose(queue, from, filter, limits)?;
        let (log, log_end) = (&self.parts.log, self.writer.readable());
        let spans = chosen.iter().map(|(_, entry)| entry.span());
        let spans: Vec<_> = spans.take_while(|span| log.could_hold(*span, log_end)).collect();
        let mut found =
            Found { next, offsets: Vec::with_capacity(chosen.len()), ..Found::default() };
        let is_light = queue.topic().starts_with(names::LIGHT_PREFIX);
        log.files.read(&spans, self.reach, &mut found.bytes)?;

        let mut start = 0;
        for (queue_offset, entry) in chosen {
            let (offset, end) = (entry.log_offset, start + entry.size as usize);
            let bytes = found.bytes.get(start..end).filter(|_| found.count < spans.len());
            let checked = bytes
                .ok_or(Damage::Position)
                .and_then(|bytes| log.check(offset, bytes))
                .and_then(|record| {
                    // In Java's stretches of the log, a record may sit at another offset than it states.
                    let is_placed = (record.queue_offset, record.queue_id, record.topic)
                        == (queue_offset, queue.id(), &**queue.topic());
                    let fits = record.bytes.len() == entry.size as usize
                        && (is_placed || is_light || !log.is_sealed(offset));
                    fits.then_some(()).ok_or(Damage::Position)
                });
            match checked {
                Ok(()) => {
                    (start, found.count) = (end, found.count + 1);
                    found.offsets.push(queue_offset);
                }
                Err(damage) if found.count == 0 => {
                    return Err(ReadError::Damaged { offset, damage });
                }
                Err(_) => {
                    found.bytes.truncate(start);
                    found.next = queue_offset;
                    break;
                }
            }
        }
        Ok(found)
    }

    fn choose(
        &self,
        queue: &Queue,
        from: QueueOffset,
        filter: &Filter,
        limits: Limits,
    ) -> Result<(Vec<(QueueOffset, Entry)>, QueueOffset), ReadError> {
        let end = queue.end().min(from.saturating_add(limits.entries as u64));
        let (mut chosen, mut bytes, mut next) =
            (Vec::with_capacity(limits.messages.min(32)), 0, from);
        while next < end && chosen.len() < limits.messages {
            let wanted = if *filter == Filter::All { limits.messages - chosen.len() } else { 1024 };
            for entry in self.entries(queue, next, wanted.min((end - next) as usize))? {
                // An entry that was wiped has no tag to judge by, so it must not be passed over.
                if filter.admits_tag(entry.tag_code) || entry.size == 0 {
                    bytes += entry.size as usize;
                    if bytes > limits.bytes && !chosen.is_empty() {
                        return Ok((chosen, next));
                    }
                    chosen.push((next, entry));
                }
                next += 1;
                if chosen.len() == limits.messages {
                    break;
                }
            }
        }
        Ok((chosen, next))
    }

    /// The record at a log offset, which may be any number that a peer sent.
    pub fn record_at(&self, offset: LogOffset) -> Result<Found, ReadError> {
        let bytes = self.parts.log.record_at(offset, self.writer.readable(), self.reach)?;
        Ok(Found { bytes, count: 1, ..Found::default() })
    }

    /// The records at `spans`, in that order, less any whose log file has been removed.
    pub fn records_at(&self, spans: &[Span]) -> Result<Found, ReadError> {
        let (log, log_end) = (&self.parts.log, self.writer.readable());
        let spans: Vec<_> = spans.iter().copied().filter(|span| span.at >= log.start).collect();
        if let Some(stray) = spans.iter().find(|span| !log.could_hold(**span, log_end)) {
            return Err(ReadError::NoRecord(stray.at));
        }
        let mut found = Found { count: spans.len(), ..Found::default() };
        log.files.read(&spans, self.reach, &mut found.bytes)?;
        let mut rest = &found.bytes[..];
        for Span { at: offset, len } in spans {
            let whole = log.check(offset, &rest[..len]).and_then(|record| {
                (record.bytes.len() == len).then_some(()).ok_or(Damage::Lengths)
            });
            whole.map_err(|damage| ReadError::Damaged { offset, damage })?;
            rest = &rest[len..];
        }
        Ok(found)
    }

    /// The first message of `queue` that lies in the log after the record at `offset`.
    pub fn offset_after(
        &self,
        queue: &Queue,
        offset: Option<LogOffset>,
    ) -> Result<QueueOffset, ReadError> {
        partition_point(queue.bounds(), |at| {
            Ok(self.entries(queue, at, 1)?.first().map(|entry| entry.log_offset) <= offset)
        })
    }

    /// When the message at `offset` was stored, if there is one.
    pub fn store_time(
        &self,
        queue: &Queue,
        offset: QueueOffset,
    ) -> Result<Option<EpochMillis>, ReadError> {
        if !queue.bounds().contains(&offset) {
            return Ok(None);
        }
        let found = self.read(queue, offset, &Filter::All, Limits::ONE)?;
        Ok(found.records().next().map(|record| record.store_ms))
    }

    /// The first message stored at or after `time`, or the queue's end.
    pub fn offset_at_time(
        &self,
        queue: &Queue,
        time: EpochMillis,
    ) -> Result<QueueOffset, ReadError> {
        partition_point(queue.bounds(), |offset| Ok(self.store_time(queue, offset)? < Some(time)))
    }

    /// The newest records of `topic` that have `key` and were stored within `times`.
    pub fn find(
        &self,
        topic: &str,
        kind: KeyKind,
        key: &str,
        times: RangeInclusive<EpochMillis>,
        limits: Limits,
    ) -> Result<Found, ReadError> {
        if self.reach == Reach::Memory {
            return Err(ReadError::Cold);
        }
        let deleted_at = self.parts.checkpoint.lock().deleted_topics.get(topic).copied();
        let first_offset = deleted_at.unwrap_or(0).max(self.parts.log.start);
        let (mut found, mut previous) = (Found::default(), None);
        let hash = KeyHasher::new(topic).hash(kind, key.as_bytes());
        let outcome = self.parts.index.search(hash, &times, |offset| {
            if offset < first_offset {
                return ControlFlow::Break(Ok(()));
            }
            let candidate = match self.record_at(offset) {
                // A message may name one key twice.
                Ok(candidate) if previous.replace(offset) != Some(offset) => candidate,
                Ok(_) | Err(ReadError::NoRecord(_)) => return ControlFlow::Continue(()),
                Err(error) => return ControlFlow::Break(Err(error)),
            };
            let has_key = |record: &Record<'_>| {
                Labels::of(record.properties).keys().any(|own| own == (kind, key.as_bytes()))
            };
            if candidate.records().any(|record| {
                record.topic == topic && times.contains(&record.store_ms) && has_key(&record)
            }) {
                if found.count > 0 && found.bytes.len() + candidate.bytes.len() > limits.bytes {
                    return ControlFlow::Break(Ok(()));
                }
                found.bytes.extend_from_slice(&candidate.bytes);
                found.count += 1;
            }
            if found.count < limits.messages {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(Ok(()))
            }
        })?;
        outcome.transpose()?;
        Ok(found)
    }
}
