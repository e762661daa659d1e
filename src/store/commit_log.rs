//! The commit log: every record of every topic, in arrival order.
//!
//! A record goes into a file only if 8 bytes remain after it. Otherwise a blank closes the file:
//! `bytes remaining: u32 | 0xCBD43194`.
//!
//! Invariant: no record leaves this module unchecked. In the ranges that we wrote the check
//! covers every byte; elsewhere it covers lengths, position and body.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arc_swap::ArcSwap;
use bytes::Buf;

use super::error::ReadError;
use super::segments::{Reach, Segments};
use crate::clock::EpochMillis;
use crate::disk::Span;
use crate::message::record::{Damage, MIN_LEN};
use crate::message::{LogOffset, Record};

pub const BLANK_MAGIC: u32 = 0xCBD4_3194;
pub const BLANK_LEN: u64 = 8;
const RESERVE_STEP_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub struct CommitLog {
    pub files: Segments,
    /// Where records end in a checksum of ours. On a master the last range has no end.
    pub sealed: ArcSwap<Vec<Range<LogOffset>>>,
    /// Where a repair took damaged records out.
    pub set_aside: ArcSwap<Vec<Range<LogOffset>>>,
    start: AtomicU64,
    /// Up to here the files exist durably.
    prepared: AtomicU64,
    reserved: AtomicU64,
}

impl CommitLog {
    pub fn new(files: Segments, start: LogOffset) -> Self {
        let (sealed, set_aside, prepared, reserved) = Default::default();
        Self { files, sealed, set_aside, start: start.into(), prepared, reserved }
    }

    pub fn start(&self) -> LogOffset {
        self.start.load(Acquire)
    }

    pub fn start_at(&self, start: LogOffset) {
        self.start.fetch_max(start, Release);
    }

    /// Up to where the log has taken its blocks, unless its end is past that.
    pub fn reserved(&self) -> LogOffset {
        self.reserved.load(Relaxed)
    }

    /// Makes the file for `offset` durably, so that no power cut leaves a gap before the next.
    pub fn prepare(&self, offset: LogOffset) -> io::Result<()> {
        if offset >= self.prepared.load(Acquire) {
            self.files.open_or_create(offset)?.sync()?;
            self.files.sync_names()?;
            self.prepared.fetch_max(self.files.file_around(offset).end, Release);
        }
        Ok(())
    }

    /// Where a record of `len` bytes goes when the log ends at `end`.
    pub fn place(&self, end: LogOffset, len: usize) -> LogOffset {
        let file_end = self.files.file_around(end).end;
        if end + len as u64 + BLANK_LEN <= file_end { end } else { file_end }
    }

    /// Writes records that lie back to back in one file, and takes blocks ahead of them, but not
    /// past `room_end`. For one writer at a time.
    pub fn write(
        &self,
        offset: LogOffset,
        parts: &mut [IoSlice<'_>],
        room_end: LogOffset,
    ) -> io::Result<()> {
        self.prepare(offset)?;
        let (file, covered) = (self.files.open(offset)?, self.files.file_around(offset));
        let end = offset + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if end > self.reserved() && end < room_end {
            let reserved = (end + RESERVE_STEP_BYTES).min(covered.end).min(room_end);
            match file
                .reserve(Span { at: offset - covered.start, len: (reserved - offset) as usize })
            {
                // The records themselves may still fit.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                result => result.map(|()| self.reserved.store(reserved, Relaxed))?,
            }
        }
        file.write_vectored(offset - covered.start, parts)
    }

    /// Closes the file whose last record ends at `end`.
    pub fn write_blank(&self, end: LogOffset) -> io::Result<()> {
        self.prepare(end)?;
        let remaining = (self.files.file_around(end).end - end) as u32;
        self.files.write(end, &[remaining.to_be_bytes(), BLANK_MAGIC.to_be_bytes()].concat())
    }

    pub fn is_sealed(&self, offset: LogOffset) -> bool {
        self.sealed()(offset)
    }

    /// [`CommitLog::is_sealed`] for many offsets.
    pub fn sealed(&self) -> impl Fn(LogOffset) -> bool {
        covers(&self.sealed)
    }

    /// Says of the log from `offset` on whether it is sealed. False if that was known.
    pub fn seal_from(&self, offset: LogOffset, is_sealed: bool) -> bool {
        let before = self.sealed.load_full();
        let mut ranges = ranges_below(&before, offset);
        if is_sealed {
            let start = ranges.pop_if(|last| last.end == offset).map_or(offset, |last| last.start);
            ranges.push(start..LogOffset::MAX);
        }
        let has_changed = ranges != *before;
        self.sealed.store(ranges.into());
        has_changed
    }

    pub fn note_set_aside(&self, range: Range<LogOffset>) {
        self.set_aside.store([&self.set_aside.load()[..], &[range]].concat().into());
    }

    /// Durably removes all from `offset` on.
    pub fn cut(&self, offset: LogOffset) -> io::Result<()> {
        self.set_aside.store(ranges_below(&self.set_aside.load(), offset).into());
        self.prepared.store(0, Release);
        self.reserved.store(0, Relaxed);
        self.files.cut(offset)
    }

    pub fn is_set_aside(&self, offset: LogOffset) -> bool {
        self.set_aside()(offset)
    }

    /// [`CommitLog::is_set_aside`] for many offsets.
    pub fn set_aside(&self) -> impl Fn(LogOffset) -> bool {
        covers(&self.set_aside)
    }

    /// Checks the record at the start of `bytes`, which were read at `offset`.
    #[inline]
    pub fn check<'a>(&self, offset: LogOffset, bytes: &'a [u8]) -> Result<Record<'a>, Damage> {
        check(offset, bytes, self.is_sealed(offset))
    }

    /// Whether a record could lie at `span` in a log that ends at `end`.
    pub fn could_hold(&self, span: Span, end: LogOffset) -> bool {
        (self.start()..end).contains(&span.at)
            && span.len >= MIN_LEN
            && span.end() <= end.min(self.files.file_around(span.at).end)
    }

    /// The bytes of the intact record at `offset`, which may be any number that a peer sent.
    pub fn record_at(
        &self,
        offset: LogOffset,
        end: LogOffset,
        reach: Reach,
    ) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        let head = Span { at: offset, len: MIN_LEN };
        if !self.could_hold(head, end) || self.is_set_aside(offset) {
            return Err(ReadError::NoRecord(offset));
        }
        self.files.read(&[head], reach, &mut bytes)?;
        let span = Span { at: offset, len: (&bytes[..]).get_u32() as usize };
        // A record states its own offset, so stray bytes cannot make us read what they claim.
        if (&bytes[28..]).get_u64() != offset || !self.could_hold(span, end) {
            return Err(ReadError::NoRecord(offset));
        }
        bytes.clear();
        self.files.read(&[span], reach, &mut bytes)?;
        self.check(offset, &bytes).map_err(|damage| ReadError::Damaged { offset, damage })?;
        Ok(bytes)
    }

    /// `None` unless an intact record starts at `offset`. Blocks.
    pub fn store_time(&self, offset: LogOffset, end: LogOffset) -> Option<EpochMillis> {
        let bytes = self.record_at(offset, end, Reach::Disk).ok()?;
        Record::parse(&bytes).ok().map(|record| record.store_ms)
    }
}

/// [`CommitLog::check`], for a caller that knows whether the log is sealed there.
#[inline(always)]
pub fn check(offset: LogOffset, bytes: &[u8], is_sealed: bool) -> Result<Record<'_>, Damage> {
    let record = Record::parse(bytes)?;
    if record.log_offset != offset {
        return Err(Damage::Position);
    }
    if is_sealed { record.verify_whole() } else { record.verify_body() }?;
    Ok(record)
}

fn covers(ranges: &ArcSwap<Vec<Range<LogOffset>>>) -> impl Fn(LogOffset) -> bool {
    let ranges = ranges.load();
    move |offset| ranges.iter().rev().any(|range| range.contains(&offset))
}

fn ranges_below(ranges: &[Range<LogOffset>], end: LogOffset) -> Vec<Range<LogOffset>> {
    let below = ranges.iter().map(|range| range.start..range.end.min(end));
    below.filter(|range| !range.is_empty()).collect()
}
