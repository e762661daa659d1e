//! The master's log as it comes in, in pieces that end anywhere: first compared with what is
//! here already, and then handed to the store in whole records.

use std::io;

use crate::disk::Span;
use crate::message::LogOffset;
use crate::store::{Copier, CopyError, Reach, Store};

/// Why copying has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the log must be cut at offset {0}")]
    MustCut(LogOffset),
    #[error(
        "the master's log differs from ours at offset {0}, so nothing is copied; save what you need of this store, then empty it"
    )]
    Diverged(LogOffset),
    #[error("the master's log has no epoch in common with ours; empty this store to copy it anew")]
    NoSharedEpoch,
    #[error("the master sends offset {sent} where {expected} should follow")]
    OutOfStep { sent: LogOffset, expected: LogOffset },
    #[error(transparent)]
    Copy(#[from] CopyError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Intake<'a> {
    store: &'a Store,
    /// The offset of the next byte to come. `None` while an empty log waits for its start.
    next: Option<LogOffset>,
    /// Below this the bytes are only compared with ours.
    own_end: LogOffset,
    copier: Option<Copier<'a>>,
    /// The start of a record that is not whole yet.
    partial: Vec<u8>,
}

impl<'a> Intake<'a> {
    /// `from` is what the master was asked for.
    pub fn new(store: &'a Store, from: LogOffset) -> Self {
        let next = Some(from).filter(|from| *from > 0);
        Self { store, next, own_end: store.written(), copier: None, partial: Vec::new() }
    }

    pub fn unflushed_bytes(&self) -> u64 {
        self.copier.as_ref().map_or(0, Copier::unflushed_bytes)
    }

    /// Whether all of our own log will have been compared after `len` more bytes.
    pub fn is_verified_by(&self, len: usize) -> bool {
        self.next.unwrap_or(0) + len as u64 >= self.own_end
    }

    /// `before_writing` runs once the bytes are known to belong to our history.
    pub fn take(
        &mut self,
        offset: LogOffset,
        mut bytes: &[u8],
        before_writing: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Halt> {
        match self.next {
            Some(expected) if expected != offset => {
                return Err(Halt::OutOfStep { sent: offset, expected });
            }
            None if bytes.is_empty() && offset == 0 => return Ok(before_writing()?),
            None if bytes.is_empty() => return Ok(()),
            _ => {}
        }
        let end = offset.saturating_add(bytes.len() as u64);
        let known = (self.own_end.saturating_sub(offset) as usize).min(bytes.len());
        if let Some(known) = bytes.split_off(..known).filter(|known| !known.is_empty()) {
            let (span, mut own) = (Span { at: offset, len: known.len() }, Vec::new());
            let span = self.store.span_for_replicas(span);
            self.store.read_for_replicas(span, Reach::Disk, &mut own).map_err(io::Error::other)?;
            if own != known {
                return Err(Halt::Diverged(offset));
            }
        }
        before_writing()?;
        self.next = Some(end);
        if bytes.is_empty() {
            return Ok(());
        }
        let start = end - bytes.len() as u64;
        let copier = match &mut self.copier {
            Some(copier) => copier,
            none => none.insert(Copier::new(self.store, start)?),
        };
        // After a blank, the rest of its file is passed over.
        let skipped = (copier.position().saturating_sub(start) as usize).min(bytes.len());
        if self.partial.is_empty() {
            copier.take(&bytes[skipped..])?;
        } else {
            self.partial.extend_from_slice(bytes);
            copier.take(&self.partial)?;
        }
        let left = end.saturating_sub(copier.position()) as usize;
        if self.partial.is_empty() {
            self.partial.extend_from_slice(&bytes[bytes.len() - left..]);
        } else {
            self.partial.drain(..self.partial.len() - left);
        }
        Ok(())
    }

    /// Returns how far the log can be reported.
    pub fn flush(&mut self) -> Result<LogOffset, Halt> {
        let next = self.next.unwrap_or(0);
        let Some(copier) = &mut self.copier else { return Ok(next) };
        copier.flush()?;
        Ok(copier.position().min(next))
    }
}
