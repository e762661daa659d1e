//! The files of one consume queue, in either of Java's layouts. Both are runs of equal *units*.
//!
//! ```text
//! plain: log offset: u64 | size: u32 | tag code: i64
//! batch: the same | store time: i64 | first queue offset: u64 | messages: u16 | -1: i32 | 0: i32
//! ```
//!
//! A plain unit's position is its queue offset. A batch unit may stand for many offsets.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::error::{OpenError, ReadError};
use super::segments::{Reach, Segments};
use crate::clock::EpochMillis;
use crate::disk::Span;
use crate::message::{LogOffset, QueueOffset};

/// What Java puts in front of a first entry that is not at the start of its file.
const PADDING: Entry = Entry { log_offset: 0, size: i32::MAX as u32, tag_code: 0 };

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Entry {
    pub log_offset: LogOffset,
    pub size: u32,
    /// The tag's hash; in the schedule topic, the due time.
    pub tag_code: i64,
}

impl Entry {
    /// Like the addresses that Java's ConsumeQueueExt keeps in place of a tag code.
    pub(super) const UNKNOWN_TAG: i64 = i64::MIN;

    pub(super) fn span(self) -> Span {
        Span { at: self.log_offset, len: self.size as usize }
    }

    pub(super) fn has_tag(self) -> bool {
        self.tag_code >= i32::MIN.into()
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_u64(self.log_offset);
        out.put_u32(self.size);
        out.put_i64(self.tag_code);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Plain,
    Batch,
}

impl Layout {
    pub const ALL: [Self; 2] = [Self::Plain, Self::Batch];

    pub fn directory(self) -> &'static str {
        match self {
            Self::Plain => "consumequeue",
            Self::Batch => "batchconsumequeue",
        }
    }

    fn unit_bytes(self) -> u64 {
        match self {
            Self::Plain => 20,
            Self::Batch => 46,
        }
    }

    fn size_setting(self) -> &'static str {
        match self {
            Self::Plain => "mappedFileSizeConsumeQueue",
            Self::Batch => "mapperFileSizeBatchConsumeQueue",
        }
    }
}

/// What the files hold.
#[derive(Debug, Clone, Default)]
pub struct Filed {
    pub offsets: Range<QueueOffset>,
    pub units: Range<u64>,
}

impl Filed {
    pub fn plain(offsets: Range<QueueOffset>) -> Self {
        Self { units: offsets.clone(), offsets }
    }
}

#[derive(Debug)]
pub struct QueueFiles {
    pub segments: Segments,
    pub layout: Layout,
}

impl QueueFiles {
    pub fn bytes_of(&self, units: Range<u64>) -> Range<u64> {
        units.start * self.layout.unit_bytes()..units.end * self.layout.unit_bytes()
    }

    /// As many of `units` as lie in the file of the first, each with its queue offsets.
    fn read_units(
        &self,
        units: Range<u64>,
        reach: Reach,
    ) -> Result<Vec<(Entry, Range<QueueOffset>)>, ReadError> {
        let (wanted, mut bytes) = (self.bytes_of(units.clone()), Vec::new());
        let end = wanted.end.min(self.segments.file_around(wanted.start).end);
        self.segments.read(
            &[Span { at: wanted.start, len: (end - wanted.start) as usize }],
            reach,
            &mut bytes,
        )?;
        let decode = |(mut unit, position): (&[u8], u64)| {
            let entry = Entry {
                log_offset: unit.get_u64(),
                size: unit.get_u32(),
                tag_code: unit.get_i64(),
            };
            if self.layout == Layout::Plain {
                return (entry, position..position + 1);
            }
            unit.advance(8);
            let first = unit.get_i64().max(0).cast_unsigned();
            (entry, first..first + u64::from(unit.get_u16()))
        };
        Ok(bytes.chunks_exact(self.layout.unit_bytes() as usize).zip(units).map(decode).collect())
    }

    fn unit(&self, position: u64, reach: Reach) -> Result<(Entry, Range<QueueOffset>), ReadError> {
        Ok(self.read_units(position..position + 1, reach)?.pop().unwrap_or_default())
    }

    /// The position of the unit that stands for `offset`.
    pub fn position(
        &self,
        filed: &Filed,
        offset: QueueOffset,
        reach: Reach,
    ) -> Result<u64, ReadError> {
        if self.layout == Layout::Plain {
            return Ok(offset);
        }
        // No unit stands for less than one offset, and those that we write stand for no more.
        let earliest = filed
            .units
            .end
            .saturating_sub(filed.offsets.end.saturating_sub(offset))
            .max(filed.units.start);
        let is_before = |position| Ok(self.unit(position, reach)?.1.end <= offset);
        if earliest == filed.units.end || !is_before(earliest)? {
            return Ok(earliest);
        }
        partition_point(earliest..filed.units.end, is_before)
    }

    /// An entry for each of the first of `wanted`, and for at least one.
    pub fn read(
        &self,
        filed: &Filed,
        wanted: Range<QueueOffset>,
        reach: Reach,
    ) -> Result<Vec<Entry>, ReadError> {
        let first = self.position(filed, wanted.start, reach)?;
        let units = first..filed.units.end.min(first + (wanted.end - wanted.start)).max(first + 1);
        let mut entries = Vec::with_capacity((wanted.end - wanted.start) as usize);
        for (entry, offsets) in self.read_units(units, reach)? {
            let next = wanted.start + entries.len() as u64;
            if !offsets.contains(&next) {
                break;
            }
            entries.extend((next..offsets.end.min(wanted.end)).map(|_| entry));
        }
        if entries.is_empty() {
            // It reads as damaged.
            entries.push(Entry::default());
        }
        Ok(entries)
    }

    /// Writes `entries` after `filed`, and returns the new end of the units. A batch queue needs
    /// the store time of each.
    pub fn write(
        &self,
        filed: &Filed,
        entries: &[Entry],
        times: &[EpochMillis],
    ) -> io::Result<u64> {
        let mut bytes = Vec::with_capacity(entries.len() * self.layout.unit_bytes() as usize);
        match self.layout {
            Layout::Plain => entries.iter().for_each(|entry| entry.encode(&mut bytes)),
            Layout::Batch => {
                let mut done = 0;
                for run in
                    entries.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(i16::MAX as usize))
                {
                    run[0].encode(&mut bytes);
                    bytes.put_i64(times[done]);
                    bytes.put_u64(filed.offsets.end + done as u64);
                    bytes.put_u16(run.len() as u16);
                    bytes.put_i32(-1);
                    bytes.put_i32(0);
                    done += run.len();
                }
            }
        }
        self.segments.write(self.bytes_of(filed.units.clone()).end, &bytes)?;
        Ok(filed.units.end + bytes.len() as u64 / self.layout.unit_bytes())
    }

    /// Whether each of `units` has a file of the right length.
    pub fn cover(&self, units: Range<u64>) -> io::Result<bool> {
        let bases = match self.segments.list_checked(self.layout.size_setting()) {
            Err(OpenError::Io(error)) => return Err(error),
            Err(_) => return Ok(false),
            Ok(bases) => bases,
        };
        let bytes = self.bytes_of(units);
        let mut needed = (self.segments.file_around(bytes.start).start..bytes.end)
            .step_by(self.segments.file_bytes() as usize);
        Ok(needed.all(|base| bases.binary_search(&base).is_ok()))
    }

    /// Finds the entries of the records within `log`. `None` if the queue has lost a file.
    pub fn survey(&self, log: Range<LogOffset>) -> Result<Option<Filed>, OpenError> {
        let bases = self.segments.list_checked(self.layout.size_setting())?;
        let (Some(first), Some(last)) = (bases.first(), bases.last()) else {
            return Ok(Some(Filed::default()));
        };
        let (file_bytes, unit_bytes) = (self.segments.file_bytes(), self.layout.unit_bytes());
        if last - first != (bases.len() as u64 - 1) * file_bytes {
            return Ok(None);
        }
        let all = first / unit_bytes..(last + file_bytes) / unit_bytes;
        let unit = |position| self.unit(position, Reach::Disk);
        let end = partition_point(all.clone(), |position| {
            unit(position).map(|(entry, _)| {
                entry == PADDING || (entry.size > 0 && entry.log_offset < log.end)
            })
        })?;
        let start = partition_point(all.start..end, |position| {
            unit(position).map(|(entry, _)| entry == PADDING || entry.log_offset < log.start)
        })?;
        let end_offset = if end > all.start { unit(end - 1)?.1.end } else { unit(end)?.1.start };
        let start_offset =
            if start < end { unit(start)?.1.start.min(end_offset) } else { end_offset };
        Ok(Some(Filed { offsets: start_offset..end_offset, units: start..end }))
    }

    /// Drops every entry, and leaves what tells Java that `first` is the offset of the next.
    pub fn restart_at(&self, first: QueueOffset) -> io::Result<Filed> {
        self.segments.remove_all()?;
        let Some(last) = first.checked_sub(1) else { return Ok(Filed::default()) };
        let padded = match self.layout {
            Layout::Plain => Filed::plain(0..self.segments.file_around(last * 20).start / 20),
            Layout::Batch => Filed { offsets: 0..last, units: 0..0 },
        };
        let end =
            self.write(&padded, &vec![PADDING; (first - padded.offsets.end) as usize], &[0])?;
        Ok(Filed { offsets: first..first, units: end..end })
    }

    /// Erases whatever the files hold from the unit at `end` on.
    pub fn cut(&self, end: u64) -> io::Result<()> {
        let (at, past_end) = (
            self.bytes_of(0..end).end,
            self.read_units(end..end + 256, Reach::Disk).unwrap_or_default(),
        );
        let is_blank = past_end.iter().all(|(entry, _)| (entry.log_offset, entry.size) == (0, 0));
        if is_blank && self.segments.list()?.last().is_none_or(|last| *last <= at) {
            Ok(())
        } else {
            self.segments.cut(at)
        }
    }
}

/// The first offset in `range` for which `is_before` is false, given that it never turns true again.
pub fn partition_point<E>(
    mut range: Range<u64>,
    mut is_before: impl FnMut(u64) -> Result<bool, E>,
) -> Result<u64, E> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle)? { middle + 1..range.end } else { range.start..middle };
    }
    Ok(range.start)
}
