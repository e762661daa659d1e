//! The way out of the store: by queue offset, log offset, time or key.
//!
//! Invariant: a damaged record is never returned, and is passed over only once a repair has set
//! it aside. Until then its queue stops at it.

use std::io::ErrorKind;
use std::ops::{ControlFlow, RangeInclusive};

use super::commit_log::check;
use super::dispatch::{Dispatch, Labels, is_wrapped};
use super::error::ReadError;
use super::heal::Suspects;
use super::keys::{KeyHasher, KeyKind};
use super::parts::Parts;
use super::queue::Queue;
use super::queue_files::{Entry, Layout, partition_point};
use super::segments::Reach;
use super::sifting::sift;
use super::writer::Writer;
use crate::clock::EpochMillis;
use crate::disk::Span;
use crate::filter::Filter;
use crate::message::record::{Damage, sys_flag};
use crate::message::{Ends, LogOffset, PropertyList, QueueOffset, Record, batch_entries, names};

/// One read gives up its worker after looking into this much for a filter or a key.
const MAX_EXAMINED_BYTES: usize = 1 << 20;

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
    pub(super) suspects: &'a Suspects,
    pub(super) reach: Reach,
}

impl Reader<'_> {
    pub fn entries(
        &self,
        queue: &Queue,
        from: QueueOffset,
        max: usize,
    ) -> Result<Vec<Entry>, ReadError> {
        self.unless_expired(queue, from, queue.entries(from, max, self.reach))
            .map(Option::unwrap_or_default)
    }

    /// When the delayed messages from `from` on are due; up to `max` of them.
    pub fn due_times(
        &self,
        queue: &Queue,
        from: QueueOffset,
        max: usize,
    ) -> Result<Vec<EpochMillis>, ReadError> {
        let entries = self.entries(queue, from, max)?;
        match entries.first() {
            Some(first) if !first.has_tag() => {
                let found = self.read(queue, from, &Filter::All, Limits::ONE)?;
                let due = found
                    .records()
                    .next()
                    .map(|record| Dispatch::of(&record).entry(&self.parts.config).tag_code);
                Ok(vec![due.unwrap_or(0)])
            }
            _ => Ok(entries
                .iter()
                .take_while(|entry| entry.has_tag())
                .map(|entry| entry.tag_code)
                .collect()),
        }
    }

    /// `None` if a read at `from` has failed because retention overtook it.
    fn unless_expired<T>(
        &self,
        queue: &Queue,
        from: QueueOffset,
        read: Result<T, ReadError>,
    ) -> Result<Option<T>, ReadError> {
        match read {
            Err(_) if from < queue.bounds().start => Ok(None),
            Err(ReadError::Cold) => Err(ReadError::Cold),
            read => read.map(Some).inspect_err(|_| self.suspects.name(queue, from)),
        }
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
            return self.read_by_entries(queue, from, filter, limits, false);
        }
        let (mut found, mut examined_bytes) = (Found { next: from, ..Found::default() }, 0);
        let end = queue.end().min(from.saturating_add(limits.entries as u64));
        while found.next < end && examined_bytes < MAX_EXAMINED_BYTES {
            // Steps double, so that a filter which matches much reads little more than it returns.
            let step = limits
                .messages
                .max(((found.next - from) as usize).min(256))
                .min((end - found.next) as usize);
            let (step, sifts) = (
                Limits { messages: step, bytes: 256 << 10, entries: step },
                found.next - from > 2 * found.count as u64,
            );
            let candidates = match self.read_by_entries(queue, found.next, filter, step, sifts) {
                Err(ReadError::Damaged { .. }) if found.next > from => break,
                candidates => candidates?,
            };
            let examined = candidates.next.saturating_sub(found.next) as usize;
            examined_bytes += candidates.bytes.len().max(examined.saturating_mul(Ends::BYTES));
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
            found.next = candidates.next;
        }
        Ok(found)
    }

    fn read_by_entries(
        &self,
        queue: &Queue,
        from: QueueOffset,
        filter: &Filter,
        limits: Limits,
        sifts: bool,
    ) -> Result<Found, ReadError> {
        let (mut chosen, next) = self.choose(queue, from, filter, limits)?;
        let first = chosen.first().map_or(from, |(offset, _)| *offset);
        let log = (&self.parts.log, self.writer.publisher.readable());
        let sifted = if sifts { sift(log, self.reach, queue, filter, &mut chosen) } else { Ok(()) };
        let first = chosen.first().filter(|_| sifted.is_ok()).map_or(first, |(offset, _)| *offset);
        let read = sifted.and_then(|()| self.read_chosen(queue, chosen, next, limits));
        let found = self.unless_expired(queue, first, read)?;
        Ok(found.unwrap_or_else(|| Found { next: queue.bounds().start, ..Found::default() }))
    }

    fn read_chosen(
        &self,
        queue: &Queue,
        chosen: Vec<(QueueOffset, Entry)>,
        next: QueueOffset,
        limits: Limits,
    ) -> Result<Found, ReadError> {
        let (log, log_end) = (&self.parts.log, self.writer.publisher.readable());
        let spans = chosen.iter().map(|(_, entry)| entry.span());
        let spans: Vec<_> = spans.take_while(|span| log.could_hold(*span, log_end)).collect();
        let mut found =
            Found { next, offsets: Vec::with_capacity(chosen.len()), ..Found::default() };
        let is_light = queue.topic().starts_with(names::LIGHT_PREFIX);
        log.files.read(&spans, self.reach, &mut found.bytes)?;

        let (mut start, sealed) = (0, log.sealed());
        for (queue_offset, entry) in chosen {
            let (offset, end) = (entry.log_offset, start + entry.size as usize);
            let bytes = found.bytes.get(start..end).filter(|_| found.count < spans.len());
            let checked = bytes
                .ok_or(Damage::Position)
                .and_then(|bytes| check(offset, bytes, sealed(offset)))
                .and_then(|record| {
                    // In Java's stretches of the log, a record may sit at another offset than it states.
                    let is_placed = (record.queue_id, record.topic)
                        == (queue.id(), &**queue.topic())
                        && (record.queue_offset == queue_offset || !sealed(offset));
                    let fits = record.bytes.len() == entry.size as usize && (is_placed || is_light);
                    fits.then_some(record).ok_or(Damage::Position)
                });
            match checked {
                Ok(record) if !is_wrapped(&record) => {
                    (start, found.count) = (end, found.count + 1);
                    found.offsets.push(queue_offset);
                }
                checked if found.count == 0 => {
                    let unwrapped =
                        checked.and_then(|record| unwrap(&record, queue_offset, limits));
                    return unwrapped.map_err(|damage| ReadError::Damaged { offset, damage });
                }
                _ => {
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
        let (is_batch, set_aside) =
            (queue.files.layout == Layout::Batch, self.parts.log.set_aside());
        while next < end && chosen.len() < limits.messages {
            let wanted = if *filter == Filter::All { limits.messages - chosen.len() } else { 1024 };
            let entries = self.entries(queue, next, wanted.min((end - next) as usize))?;
            if entries.is_empty() {
                return Ok((chosen, next.max(queue.bounds().start)));
            }
            for entry in entries {
                // An entry that was wiped has no tag to judge by, so it must not be passed over.
                // A wrapped batch has none either, and has all its offsets read at once.
                let is_wrapped = is_batch && entry.tag_code == 0;
                if is_wrapped && chosen.last().is_some_and(|(_, last)| *last == entry) {
                    return Ok((chosen, next));
                }
                let is_wanted = filter.admits_tag(entry.tag_code) || entry.size == 0 || is_wrapped;
                if is_wanted && !(entry.size > 0 && set_aside(entry.log_offset)) {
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
        let bytes =
            self.parts.log.record_at(offset, self.writer.publisher.readable(), self.reach)?;
        Ok(Found { bytes, count: 1, ..Found::default() })
    }

    /// The records at `spans`, in that order, less any that have expired or been set aside.
    pub fn records_at(&self, spans: &[Span]) -> Result<Found, ReadError> {
        let (log, log_end) = (&self.parts.log, self.writer.publisher.readable());
        let spans: Vec<_> = spans
            .iter()
            .copied()
            .filter(|span| span.at >= log.start() && !log.is_set_aside(span.at))
            .collect();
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

    /// The first message of `queue` that lies in the log at or after `offset`.
    pub fn first_from(&self, queue: &Queue, offset: LogOffset) -> Result<QueueOffset, ReadError> {
        queue.first_from(offset, self.reach)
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
        // A message that was set aside has the time of the next.
        let found =
            self.read(queue, offset, &Filter::All, Limits { entries: usize::MAX, ..Limits::ONE })?;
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
        let checkpoint = self.reach.lock(&self.parts.checkpoint).ok_or(ReadError::Cold)?;
        let deleted_at = checkpoint.deleted_topics.get(topic).copied();
        drop(checkpoint);
        let first_offset = deleted_at.unwrap_or(0).max(self.parts.log.start());
        let (mut found, mut previous, mut examined_bytes) = (Found::default(), None, 0);
        let hash = KeyHasher::new(topic).hash(kind, key.as_bytes());
        let outcome = self.parts.index.search(hash, &times, self.reach, |offset| {
            if offset < first_offset {
                return ControlFlow::Break(Ok(()));
            }
            let candidate = match self.record_at(offset) {
                // A message may name one key twice.
                Ok(candidate) if previous.replace(offset) != Some(offset) => candidate,
                Ok(_) | Err(ReadError::NoRecord(_)) => return ControlFlow::Continue(()),
                Err(_) if offset < self.parts.log.start() => return ControlFlow::Break(Ok(())),
                Err(error) => return ControlFlow::Break(Err(error)),
            };
            examined_bytes += candidate.bytes.len();
            if self.reach == Reach::Memory && examined_bytes > MAX_EXAMINED_BYTES {
                return ControlFlow::Break(Err(ReadError::Cold));
            }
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
        });
        match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(ReadError::Cold),
            outcome => outcome?.transpose()?,
        };
        Ok(found)
    }
}

/// The messages from `from` on of a batch that Java stored as one record, as records of their own.
fn unwrap(batch: &Record<'_>, from: QueueOffset, limits: Limits) -> Result<Found, Damage> {
    let mut found = Found { next: from, ..Found::default() };
    let skipped = from.checked_sub(batch.queue_offset).ok_or(Damage::Position)?;
    for entry in
        batch_entries(batch.body).skip(skipped as usize).take(limits.messages.min(limits.entries))
    {
        let entry = entry.map_err(|_| Damage::Lengths)?;
        if found.count > 0 && found.bytes.len() + entry.body.len() > limits.bytes {
            break;
        }
        let mut message = *batch;
        (message.flag, message.body, message.queue_offset) = (entry.flag, entry.body, found.next);
        message.sys_flag &= !sys_flag::INNER_BATCH;
        let properties = PropertyList::copy_of(entry.properties, &[]);
        message
            .encode_as(batch.topic, batch.queue_id, &properties, &mut found.bytes)
            .map_err(|_| Damage::Lengths)?;
        found.offsets.push(found.next);
        (found.count, found.next) = (found.count + 1, found.next + 1);
    }
    if found.count == 0 { Err(Damage::Position) } else { Ok(found) }
}
