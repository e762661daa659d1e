//! Reading the commit log from front to back, and telling its end from damage.

use bytes::Buf;

use super::commit_log::{BLANK_LEN, BLANK_MAGIC, CommitLog};
use super::error::{OpenError, ReadError};
use super::segments::Reach;
use crate::disk::Span;
use crate::message::record::{Damage, MAGIC_V1, MAGIC_V2};
use crate::message::{LogOffset, Record};

const FIRST_READ_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 1 << 20;
/// The unit in which a device writes or does not write.
const SECTOR_BYTES: u64 = 512;

/// A window onto the log that moves forward.
struct Window<'a> {
    log: &'a CommitLog,
    at: LogOffset,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// At least `len` bytes from `offset`, unless its file ends sooner.
    fn show(&mut self, offset: LogOffset, len: usize) -> Result<&[u8], ReadError> {
        let in_file = (self.log.files.file_around(offset).end - offset) as usize;
        if offset < self.at || offset + len.min(in_file) as u64 > self.at + self.bytes.len() as u64
        {
            let ahead = (2 * self.bytes.len()).clamp(FIRST_READ_BYTES, READ_BYTES);
            self.bytes.clear();
            self.at = offset;
            let span = Span { at: offset, len: len.max(ahead).min(in_file) };
            self.log.files.read(&[span], Reach::Disk, &mut self.bytes)?;
        }
        Ok(&self.bytes[(offset - self.at) as usize..])
    }
}

/// Shows `visit` each record from `from` on, and returns where the log ends.
///
/// Files exist up to `files_end`, and all below `durable` is known to have been synced.
pub fn scan(
    log: &CommitLog,
    from: LogOffset,
    files_end: LogOffset,
    durable: LogOffset,
    mut visit: impl FnMut(&Record<'_>) -> Result<(), OpenError>,
) -> Result<LogOffset, OpenError> {
    let mut window = Window { log, at: from, bytes: Vec::new() };
    let mut offset = from;
    while offset < files_end {
        let file_end = log.files.file_around(offset).end;
        let mut head = window.show(offset, BLANK_LEN as usize)?;
        let (size, magic) = (head.try_get_u32().unwrap_or(0), head.try_get_u32().unwrap_or(0));
        if magic == BLANK_MAGIC && u64::from(size) == file_end - offset {
            offset = file_end;
            continue;
        }
        let is_record = matches!(magic, MAGIC_V1 | MAGIC_V2);
        let bytes = window.show(offset, if is_record { size as usize } else { 0 })?;
        match log.check(offset, bytes) {
            Ok(record) => {
                visit(&record)?;
                offset += u64::from(size);
            }
            Err(damage) => {
                if offset >= durable && could_be_torn(&mut window, offset, size, magic, damage)? {
                    break;
                }
                return Err(OpenError::Damaged { offset, damage });
            }
        }
    }
    Ok(offset)
}

/// A write that did not finish leaves zeros to the end of a sector, since the log is written only
/// over zeros. Anything else that spoils one of our records came later, and cutting the log there
/// would lose what was acknowledged.
fn could_be_torn(
    window: &mut Window<'_>,
    offset: LogOffset,
    size: u32,
    magic: u32,
    damage: Damage,
) -> Result<bool, ReadError> {
    // Java writes through a mapping, which can stop at any byte, and erases nothing when it cuts.
    if !window.log.is_sealed(offset) || (size, magic) == (0, 0) {
        return Ok(true);
    }
    let len = if damage == Damage::Magic { BLANK_LEN } else { u64::from(size) };
    let base = window.log.files.file_around(offset).start;
    let bytes = window.show(offset, (len + SECTOR_BYTES) as usize)?;
    let first_len = (SECTOR_BYTES - (offset - base) % SECTOR_BYTES) as usize;
    let (first, rest) = bytes.split_at(first_len.min(bytes.len()));
    let touched = (len as usize).saturating_sub(first_len).div_ceil(SECTOR_BYTES as usize);
    let mut sectors = [first].into_iter().chain(rest.chunks(SECTOR_BYTES as usize).take(touched));
    Ok(sectors.any(|sector| sector.iter().all(|&byte| byte == 0)))
}
