//! Reading the commit log from front to back, telling its end from damage, and going on after that.

use std::ops::Range;

use bytes::Buf;

use super::commit_log::{BLANK_LEN, BLANK_MAGIC, CommitLog};
use super::error::{OpenError, ReadError};
use crate::message::record::{self, Damage, MAGIC_V1, MAGIC_V2, MIN_LEN};
use crate::message::{LogOffset, Record};

const FIRST_READ_BYTES: usize = 16 << 10;
/// Small enough to leave room for the queues in the processor's cache.
const READ_BYTES: usize = 128 << 10;
/// The unit in which a device writes or does not write.
const SECTOR_BYTES: u64 = 512;
/// Longer than any record that a frame can bring.
pub const MAX_RECORD_BYTES: u64 = 17 << 20;

pub enum Item<'a> {
    Record(Record<'a>),
    /// With the record that it was, where that is known. Its content must not be served.
    Hole(Hole, Option<Record<'a>>),
}

/// A stretch of one file, between intact records, that is not a record.
#[derive(Debug, Clone)]
pub struct Hole {
    pub range: Range<LogOffset>,
    pub damage: Damage,
    /// If not, only the blank that closes the file is damaged.
    pub held_records: bool,
}

/// A window onto the log that moves forward.
struct Window<'a> {
    log: &'a CommitLog,
    at: LogOffset,
    bytes: Vec<u8>,
}

/// Shows `visit` all that starts in `range`, and returns where it stopped: at the log's end, or
/// past the range. Files exist for all of it, and the log below `durable` is known to be synced.
pub fn scan(
    log: &CommitLog,
    range: Range<LogOffset>,
    durable: LogOffset,
    mut visit: impl FnMut(Item<'_>) -> Result<(), OpenError>,
) -> Result<LogOffset, OpenError> {
    let mut window = Window { log, at: range.start, bytes: Vec::new() };
    let mut offset = range.start;
    while offset < range.end {
        let (size, magic) = window.head(offset)?;
        if window.is_blank(offset, size, magic) {
            offset += size;
            continue;
        }
        let damage = match window.record(offset, size, magic)? {
            Ok(record) => {
                visit(Item::Record(record))?;
                offset += size;
                continue;
            }
            Err(damage) => damage,
        };
        // Java writes through a mapping, which can stop at any byte, and erases nothing when it cuts.
        if offset >= durable && (!log.is_sealed(offset) || (size, magic) == (0, 0)) {
            break;
        }
        let (hole, bytes) = window.hole(offset, damage, durable, range.end)?;
        let mended = record::mended(&bytes).filter(|_| log.is_sealed(offset));
        let mended = mended.as_deref().and_then(|bytes| log.check(offset, bytes).ok());
        // A lost sector looks like one flipped bit if the record had no more than that in it.
        let flipped = mended
            .as_ref()
            .and_then(|record| record.bytes.iter().zip(&bytes).position(|(was, is)| was != is));
        let could_be_torn = match flipped {
            Some(index) => window.is_unwritten(offset, offset + index as u64)?,
            None => window.could_be_torn(offset, size, damage)?,
        };
        if offset >= durable && could_be_torn {
            break;
        }
        // Damage that has hit the body has most likely spared the rest.
        let is_spared = |record: &Record<'_>| {
            (record.log_offset, record.bytes.len()) == (offset, bytes.len())
                && record.verify_body().is_err()
        };
        let known = mended.or_else(|| Record::parse(&bytes).ok().filter(is_spared));
        let end = hole.range.end;
        visit(Item::Hole(hole, known))?;
        offset = end;
    }
    Ok(offset)
}

impl Window<'_> {
    fn file_end(&self, offset: LogOffset) -> LogOffset {
        self.log.files.file_around(offset).end
    }

    /// At least `len` bytes from `offset`, unless its file ends sooner.
    #[inline]
    fn show(&mut self, offset: LogOffset, len: usize) -> Result<&[u8], ReadError> {
        let shown_end = self.at + self.bytes.len() as u64;
        if offset < self.at || offset + len as u64 > shown_end {
            let in_file = (self.file_end(offset) - offset) as usize;
            let ahead = (2 * self.bytes.len()).clamp(FIRST_READ_BYTES, READ_BYTES);
            // Not cleared: a buffer that keeps its length need not be zeroed again.
            self.bytes.resize(len.max(ahead).min(in_file), 0);
            self.at = offset;
            self.log.files.read_into(offset, &mut self.bytes)?;
        }
        Ok(&self.bytes[(offset - self.at) as usize..])
    }

    /// The size and magic number at `offset`.
    fn head(&mut self, offset: LogOffset) -> Result<(u64, u32), ReadError> {
        let mut head = self.show(offset, BLANK_LEN as usize)?;
        Ok((head.try_get_u32().unwrap_or(0).into(), head.try_get_u32().unwrap_or(0)))
    }

    fn is_blank(&self, offset: LogOffset, size: u64, magic: u32) -> bool {
        magic == BLANK_MAGIC && size == self.file_end(offset) - offset
    }

    fn record(
        &mut self,
        offset: LogOffset,
        size: u64,
        magic: u32,
    ) -> Result<Result<Record<'_>, Damage>, ReadError> {
        if !matches!(magic, MAGIC_V1 | MAGIC_V2) {
            return Ok(Err(Damage::Magic));
        }
        if size > MAX_RECORD_BYTES && !self.adds_up(offset, size)? {
            return Ok(Err(Damage::Lengths));
        }
        let log = self.log;
        Ok(log.check(offset, self.show(offset, size as usize)?))
    }

    /// Whether the body's length bears out a size, which is asked before a great one is read.
    fn adds_up(&mut self, offset: LogOffset, size: u64) -> Result<bool, ReadError> {
        let head = self.show(offset, 2 * MIN_LEN)?;
        let body_len = |at: usize| head.get(at..)?.try_get_u32().ok().map(u64::from);
        // Each IPv6 host moves it by 12 bytes.
        Ok([84, 96, 108]
            .into_iter()
            .filter_map(body_len)
            .any(|len| (len..len + (64 << 10)).contains(&size)))
    }

    fn starts_something(&mut self, offset: LogOffset) -> Result<bool, ReadError> {
        let (size, magic) = self.head(offset)?;
        let states_its_place = self.show(offset, 36)?.get(28..36) == Some(&offset.to_be_bytes());
        Ok(self.is_blank(offset, size, magic)
            || (states_its_place && self.record(offset, size, magic)?.is_ok()))
    }

    /// Finds how far the damage at `offset` goes. Also gives its bytes, if one record could have them.
    fn hole(
        &mut self,
        offset: LogOffset,
        damage: Damage,
        durable: LogOffset,
        files_end: LogOffset,
    ) -> Result<(Hole, Vec<u8>), ReadError> {
        let (file_end, stated_end) = (self.file_end(offset), offset + self.head(offset)?.0);
        // Trying the stated size first keeps a record inside a message's body from being taken for one.
        let (next, written_end) = if (offset + 1..file_end).contains(&stated_end)
            && self.starts_something(stated_end)?
            && self.has_its_lengths(offset, stated_end)?
        {
            (Some(stated_end), stated_end)
        } else {
            self.search(offset, durable)?
        };
        // A flip may have turned the byte after the checksum's digits to zero.
        let lost_last = written_end > offset
            && stated_end == written_end + 1
            && self.show(written_end - 1, 1)?[0].is_ascii_digit();
        let written_end = next.unwrap_or(written_end + u64::from(lost_last)).min(file_end);
        let goes_on = file_end < files_end && self.starts_something(file_end)?;
        let end = match next {
            Some(next) => next,
            None if goes_on || durable >= file_end || written_end + BLANK_LEN > file_end => {
                file_end
            }
            None => written_end.max(durable),
        };
        let len = written_end - offset;
        let bytes = if len <= MAX_RECORD_BYTES {
            self.show(offset, len as usize)?[..len as usize].to_vec()
        } else {
            Vec::new()
        };
        let held_records = !(1..=BLANK_LEN).contains(&len) && end - offset >= MIN_LEN as u64;
        Ok((Hole { range: offset..end, damage, held_records }, bytes))
    }

    /// A damaged size can happen to lead to a later record, past intact ones.
    fn has_its_lengths(&mut self, offset: LogOffset, end: LogOffset) -> Result<bool, ReadError> {
        Ok(end - offset <= MAX_RECORD_BYTES
            && Record::parse(self.show(offset, (end - offset) as usize)?).is_ok())
    }

    /// The next record or blank in the file after `offset`, and else where its non-zero bytes end.
    fn search(
        &mut self,
        offset: LogOffset,
        durable: LogOffset,
    ) -> Result<(Option<LogOffset>, LogOffset), ReadError> {
        let (file_end, mut at, mut written_end) = (self.file_end(offset), offset, offset);
        while at < file_end && at < durable.max(written_end + MAX_RECORD_BYTES) {
            let bytes = self.show(at, FIRST_READ_BYTES)?;
            let (first_bytes, len) =
                ([MAGIC_V1, BLANK_MAGIC].map(|magic| (magic >> 24) as u8), bytes.len());
            let magics: Vec<_> =
                memchr::memchr2_iter(first_bytes[0], first_bytes[1], bytes).collect();
            if let Some(last) = bytes.iter().rposition(|byte| *byte != 0) {
                written_end = at + last as u64 + 1;
            }
            for start in magics.into_iter().map(|magic| (at + magic as u64).saturating_sub(4)) {
                if start > offset && self.starts_something(start)? {
                    return Ok((Some(start), start));
                }
            }
            at += len as u64;
        }
        Ok((None, written_end))
    }

    /// Whether the sector around `at` has only zeros from `offset` on.
    fn is_unwritten(&mut self, offset: LogOffset, at: LogOffset) -> Result<bool, ReadError> {
        let sector = at - (at - self.log.files.file_around(at).start) % SECTOR_BYTES;
        let (start, end) = (sector.max(offset), sector + SECTOR_BYTES);
        let len = (end - start) as usize;
        Ok(self.show(start, len)?.iter().take(len).all(|&byte| byte == 0))
    }

    /// A write that did not finish leaves zeros to the end of a sector, since the log is written
    /// only over zeros. Anything else that spoils one of our records came later, and cutting the
    /// log there would lose what was acknowledged.
    fn could_be_torn(
        &mut self,
        offset: LogOffset,
        size: u64,
        damage: Damage,
    ) -> Result<bool, ReadError> {
        let len = if damage == Damage::Magic {
            BLANK_LEN
        } else {
            size.clamp(BLANK_LEN, MAX_RECORD_BYTES)
        };
        let base = self.log.files.file_around(offset).start;
        let bytes = self.show(offset, (len + SECTOR_BYTES) as usize)?;
        let first_len = (SECTOR_BYTES - (offset - base) % SECTOR_BYTES) as usize;
        let (first, rest) = bytes.split_at(first_len.min(bytes.len()));
        let touched = (len as usize).saturating_sub(first_len).div_ceil(SECTOR_BYTES as usize);
        let mut sectors =
            [first].into_iter().chain(rest.chunks(SECTOR_BYTES as usize).take(touched));
        Ok(sectors.any(|sector| sector.iter().all(|&byte| byte == 0)))
    }
}
