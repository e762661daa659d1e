//! The timer log and `config/timercheck`, in Java's layout.
//!
//! ```text
//! unit:  52: u32 | the slot's previous unit, or -1: i64 | flags: u32 | write time: i64
//!        | slot time minus write time: i32 | log offset: u64 | size: u32
//!        | hash of the real topic: i32 | due time: i64 (0 from Java, which reserves it)
//! blank: bytes remaining: u32 | 0: i64 | 0xCBD43194
//!
//! timercheck: first slot not yet fired: i64 | 0: i64 | next record to file: u64, twice
//!             | data version: 3 i64 | ours: end of the timer log: u64 | moved below: u64
//!             | CRC of all that: u32
//! ```
//!
//! The second field is where Java would resume rebuilding its wheel file. We keep no such file,
//! and 0 makes Java build one from the whole log.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::board::TimerMark;
use crate::clock::{EpochMillis, now_ms};
use crate::disk::{Disk, Span};
use crate::message::{LogOffset, QueueOffset, masked_crc};
use crate::protocol::metadata::DataVersion;
use crate::store::{OpenError, OpenFiles, Reach, ReadError, Segments};

const UNIT_BYTES: u64 = 52;
const BLANK_BYTES: u64 = 16;
const BLANK_MAGIC: u32 = 0xCBD4_3194;
const FLAG_ALWAYS: u32 = 1;
const FLAG_ROLL: u32 = 2;
const FLAG_RECALL: u32 = 4;

/// A place in the timer log.
pub type Position = u64;

#[derive(Debug, Clone, Copy)]
pub struct Unit {
    pub previous: Option<Position>,
    pub slot: EpochMillis,
    pub due: Option<EpochMillis>,
    /// The record is not due in this slot, but is to be stored and filed again.
    pub rolls: bool,
    pub is_recall: bool,
    pub record: Span,
    pub topic_hash: i32,
}

impl Unit {
    fn encode(&self, written_ms: EpochMillis, out: &mut Vec<u8>) {
        let delay = (self.slot - written_ms).clamp(0, i32::MAX.into());
        out.put_u32(UNIT_BYTES as u32);
        out.put_i64(self.previous.map_or(-1, u64::cast_signed));
        out.put_u32(
            FLAG_ALWAYS
                | if self.rolls { FLAG_ROLL } else { 0 }
                | if self.is_recall { FLAG_RECALL } else { 0 },
        );
        out.put_i64(self.slot - delay);
        out.put_i32(delay as i32);
        out.put_u64(self.record.at);
        out.put_u32(self.record.len as u32);
        out.put_i32(self.topic_hash);
        out.put_i64(self.due.unwrap_or(0));
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        if bytes.len() < UNIT_BYTES as usize {
            return None;
        }
        let (size, previous, flags) = (bytes.get_u32(), bytes.get_i64(), bytes.get_u32());
        (size == UNIT_BYTES as u32 && flags & !(FLAG_ROLL | FLAG_RECALL) == FLAG_ALWAYS).then(
            || Self {
                previous: previous.try_into().ok(),
                slot: bytes.get_i64().saturating_add(bytes.get_i32().into()),
                rolls: flags & FLAG_ROLL != 0,
                is_recall: flags & FLAG_RECALL != 0,
                record: Span { at: bytes.get_u64(), len: bytes.get_u32() as usize },
                topic_hash: bytes.get_i32(),
                due: Some(bytes.get_i64()).filter(|due| *due > 0),
            },
        )
    }
}

/// A moment at which every record below `next_record` had its unit below `log_end`, and every
/// slot before `first_unfired` had been delivered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub first_unfired: EpochMillis,
    pub next_record: QueueOffset,
    /// `None` if Java saved last.
    pub log_end: Option<Position>,
    /// The records below this offset of the commit log have been stored again, so their units are void.
    pub moved_below: LogOffset,
}

#[derive(Debug)]
pub struct TimerLog {
    pub files: Segments,
    disk: Arc<dyn Disk>,
    root: PathBuf,
}

impl TimerLog {
    pub fn new(disk: Arc<dyn Disk>, root: &Path, file_bytes: u64) -> Self {
        Self {
            files: Segments::new(
                OpenFiles::new(Arc::clone(&disk), 64),
                root.join("timerlog"),
                file_bytes,
            ),
            disk,
            root: root.to_owned(),
        }
    }

    /// Adds `unit` to `pending`, which is to be written at `end`. Returns the unit's position.
    pub fn encode(
        &self,
        unit: &Unit,
        written_ms: EpochMillis,
        end: Position,
        pending: &mut Vec<u8>,
    ) -> Position {
        let position = end + pending.len() as u64;
        let remaining = self.files.file_around(position).end - position;
        if remaining < UNIT_BYTES + BLANK_BYTES {
            pending.put_u32(remaining as u32);
            pending.put_i64(0);
            pending.put_u32(BLANK_MAGIC);
            pending.put_bytes(0, (remaining - BLANK_BYTES) as usize);
        }
        unit.encode(written_ms, pending);
        end + pending.len() as u64 - UNIT_BYTES
    }

    /// Makes the directory, and drops the files past `saved_end`, which may lack their length.
    pub fn prepare(&self, saved_end: Option<Position>) -> io::Result<()> {
        self.disk.create_directories_durably(self.files.directory())?;
        saved_end.map_or(Ok(()), |end| self.files.cut(end))
    }

    /// The positions that the files cover.
    pub fn extent(&self) -> Result<Range<Position>, OpenError> {
        let bases = self.files.list_checked("mappedFileSizeTimerLog")?;
        let end = bases.last().map_or(0, |last| last + self.files.file_bytes());
        Ok(bases.first().copied().unwrap_or(0)..end)
    }

    /// Shows `visit` each unit in `range` until it returns false, and returns where it stopped.
    pub fn scan(
        &self,
        range: Range<Position>,
        mut visit: impl FnMut(Position, Unit) -> bool,
    ) -> Result<Position, ReadError> {
        let (mut position, mut bytes) = (range.start, Vec::new());
        while position < range.end {
            let file_end = self.files.file_around(position).end;
            let fitting = (file_end - position).saturating_sub(BLANK_BYTES) / UNIT_BYTES;
            if fitting == 0 && file_end >= range.end {
                break;
            }
            let units = fitting.min((range.end - position).div_ceil(UNIT_BYTES)).min(4096);
            bytes.resize((units * UNIT_BYTES) as usize, 0);
            self.files.read_into(position, &mut bytes)?;
            for chunk in bytes.chunks(UNIT_BYTES as usize) {
                if !Unit::decode(chunk).is_some_and(|unit| visit(position, unit)) {
                    return Ok(position);
                }
                position += UNIT_BYTES;
            }
            if fitting == 0 {
                position = file_end;
            }
        }
        Ok(position)
    }

    /// Shows `visit` up to `max` units of the chain from `head` down to `first`, and returns where
    /// it goes on.
    pub fn walk(
        &self,
        (first, head): (Position, Position),
        max: usize,
        mut visit: impl FnMut(Unit) -> Result<(), ReadError>,
    ) -> Result<Option<Position>, ReadError> {
        let (mut position, mut block, mut bytes) = (head, Span { at: 0, len: 0 }, Vec::new());
        for _ in 0..max {
            if !(block.at..block.end()).contains(&position) {
                // The units of a slot often lie close together, and chains run backwards.
                let at = position
                    .saturating_sub(64 * UNIT_BYTES)
                    .max(self.files.file_around(position).start);
                block = Span { at, len: (position + UNIT_BYTES - at) as usize };
                bytes.clear();
                self.files.read(&[block], Reach::Disk, &mut bytes)?;
            }
            let unit = Unit::decode(&bytes[(position - block.at) as usize..]);
            let unit = unit.ok_or_else(|| {
                io::Error::other(format!("the timer log is damaged at {position}"))
            })?;
            visit(unit)?;
            let Some(previous) =
                unit.previous.filter(|previous| (first..position).contains(previous))
            else {
                return Ok(None);
            };
            position = previous;
        }
        Ok(Some(position))
    }

    pub fn load_progress(&self) -> io::Result<Progress> {
        let mut bytes =
            self.disk.read_file(&self.root.join("config/timercheck"))?.unwrap_or_default();
        bytes.resize(76, 0);
        let is_ours = (&bytes[72..]).get_u32() == masked_crc(&bytes[..72]);
        Ok(Progress {
            first_unfired: (&bytes[..]).get_i64(),
            next_record: (&bytes[24..]).get_i64().max(0).cast_unsigned(),
            log_end: is_ours.then(|| (&bytes[56..]).get_u64()),
            moved_below: if is_ours { (&bytes[64..]).get_u64() } else { 0 },
        })
    }

    /// The log must be durable up to the end that `progress` names.
    pub fn save_progress(&self, progress: Progress) -> io::Result<()> {
        let (Progress { first_unfired, next_record, .. }, now) = (progress, now_ms());
        let version = DataVersion { counter: now, state_version: 0, timestamp: now };
        let mut bytes = TimerMark { first_unfired, next_record, version }.encode();
        bytes.put_u64(progress.log_end.unwrap_or(0));
        bytes.put_u64(progress.moved_below);
        bytes.put_u32(masked_crc(&bytes));
        bytes.resize(4096, 0);
        self.disk.replace_file(&self.root.join("config/timercheck"), &bytes)
    }

    /// Left alone, Java's wheel would go stale, and Java would trust it on its return.
    pub fn remove_javas_wheel(&self) -> io::Result<()> {
        let wheels =
            self.disk.list(&self.root)?.into_iter().filter(|name| name.starts_with("timerwheel"));
        wheels.into_iter().try_for_each(|name| self.disk.remove_durably(&self.root.join(name)))
    }
}
