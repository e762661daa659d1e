//! Which master wrote which stretch of the log: `epochFileCheckpoint`.
//!
//! ```text
//! count \n  masked CRC of the lines below \n  epoch-startOffset \n ...
//! ```
//!
//! Invariant: an epoch is durable here before any of its records is in the log. So two logs that
//! have the same epoch at the same start agree up to where that epoch ends in the shorter.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::Disk;
use crate::message::{LogOffset, masked_crc};

/// A Java master's handshake has room for no more.
const MAX_EPOCHS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    pub number: u32,
    pub start: LogOffset,
}

pub fn are_in_order(epochs: &[Epoch]) -> bool {
    epochs.is_sorted_by(|epoch, next| epoch.number < next.number && epoch.start <= next.start)
}

/// The newest epoch that two logs share, as far as both have it.
pub fn shared(
    (ours, our_end): (&[Epoch], LogOffset),
    (theirs, their_end): (&[Epoch], LogOffset),
) -> Option<Range<LogOffset>> {
    let end_of =
        |all: &[Epoch], index: usize, end| all.get(index + 1).map_or(end, |next| next.start);
    ours.iter().enumerate().rev().find_map(|(index, epoch)| {
        let their_index = theirs.iter().position(|their| their == epoch)?;
        Some(epoch.start..end_of(ours, index, our_end).min(end_of(theirs, their_index, their_end)))
    })
}

#[derive(Debug)]
pub struct EpochFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    epochs: Mutex<Vec<Epoch>>,
}

impl EpochFile {
    pub fn load(disk: Arc<dyn Disk>, path: PathBuf) -> io::Result<Self> {
        let mut is_damaged = false;
        for candidate in [path.clone(), path.with_added_extension("bak")] {
            let Some(bytes) = disk.read_file(&candidate)? else { continue };
            match parse(&bytes) {
                Some(epochs) => return Ok(Self { disk, path, epochs: epochs.into() }),
                None => is_damaged = true,
            }
        }
        if is_damaged {
            let message = format!(
                "{} is damaged; copy it from a replica that is in sync, or empty this store so that it is copied anew",
                path.display()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(Self { disk, path, epochs: Mutex::default() })
    }

    /// Oldest first. A crash can leave some that the log, which ends at `end`, never reached.
    pub fn until(&self, end: LogOffset) -> Vec<Epoch> {
        self.epochs.lock().iter().copied().filter(|epoch| epoch.start <= end).collect()
    }

    /// Blocks. For one caller at a time.
    pub fn replace(&self, epochs: &[Epoch]) -> io::Result<()> {
        let epochs = &epochs[epochs.len().saturating_sub(MAX_EPOCHS)..];
        if *self.epochs.lock() != epochs {
            let lines = epochs.iter().map(|Epoch { number, start }| format!("{number}-{start}\n"));
            let lines: String = lines.collect();
            let text = format!("{}\n{}\n{lines}", epochs.len(), masked_crc(lines.as_bytes()));
            self.disk.replace_file(&self.path, text.as_bytes())?;
            self.disk.remove(&self.path.with_added_extension("bak"))?;
            *self.epochs.lock() = epochs.to_vec();
        }
        Ok(())
    }

    /// Notes that this broker writes as master of epoch `number`, from `end` on unless it did so
    /// before a restart. Blocks.
    pub fn begin(&self, number: u32, end: LogOffset) -> io::Result<Epoch> {
        let mut epochs = self.until(end);
        let epoch = match epochs.pop_if(|last| last.number >= number) {
            Some(last) if last.number > number => {
                return Err(io::Error::other(format!(
                    "the controller offers epoch {number}, but the log has been through epoch {}; a new controller needs `boostermq controller import`",
                    last.number
                )));
            }
            resumed => resumed.unwrap_or(Epoch { number, start: end }),
        };
        epochs.push(epoch);
        self.replace(&epochs).map(|()| epoch)
    }
}

fn parse(bytes: &[u8]) -> Option<Vec<Epoch>> {
    let (count, rest) = str::from_utf8(bytes).ok()?.split_once('\n')?;
    let (crc, lines) = rest.split_once('\n')?;
    let entry = |line: &str| {
        let (number, start) = line.split_once('-')?;
        Some(Epoch { number: number.parse().ok()?, start: start.parse().ok()? })
    };
    let epochs: Vec<_> = lines.lines().map(entry).collect::<Option<_>>()?;
    // As in Java, 0 turns the check off, for a file that an operator has edited.
    let is_intact = [0, masked_crc(lines.as_bytes())].contains(&crc.trim().parse().ok()?);
    (is_intact && are_in_order(&epochs) && count.trim().parse() == Ok(epochs.len()))
        .then_some(epochs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(list: &[(u32, LogOffset)]) -> Vec<Epoch> {
        list.iter().map(|&(number, start)| Epoch { number, start }).collect()
    }

    #[test]
    fn logs_agree_as_far_as_both_have_their_newest_shared_epoch() {
        let agreed = |ours, our_end, theirs, their_end| {
            shared((&epochs(ours), our_end), (&epochs(theirs), their_end)).map(|span| span.end)
        };
        assert_eq!(agreed(&[(1, 0)], 900, &[(1, 0), (2, 700)], 1000), Some(700));
        assert_eq!(agreed(&[(1, 0)], 500, &[(1, 0), (2, 700)], 1000), Some(500));
        assert_eq!(agreed(&[(1, 0), (2, 600)], 900, &[(1, 0), (3, 700)], 1000), Some(600));
        assert_eq!(agreed(&[(1, 0)], 900, &[(1, 0), (2, 0)], 1000), Some(0));
        assert_eq!(agreed(&[(1, 0)], 900, &[(1, 100)], 1000), None);
    }

    #[test]
    fn a_changed_entry_fails_the_checksum_unless_that_is_off() {
        let crc = masked_crc(b"1-0\n3-512\n");
        let read = |text: String| parse(text.as_bytes());
        assert_eq!(read(format!("2\n{crc}\n1-0\n3-512\n")), Some(epochs(&[(1, 0), (3, 512)])));
        assert_eq!(read(format!("2\n{crc}\n1-0\n3-513\n")), None);
        assert_eq!(read("1\r\n0\r\n3-513\r\n".into()), Some(epochs(&[(3, 513)])));
    }
}
