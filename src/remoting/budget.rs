//! A bound in bytes, for a table whose entries are as large as peers make them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Default)]
pub struct Budget<const LIMIT_BYTES: usize>(Arc<AtomicUsize>);

/// Kept with the entry that it pays for, and refunded when that is dropped.
#[derive(Debug)]
pub struct Charge {
    spent: Arc<AtomicUsize>,
    bytes: usize,
}

impl<const LIMIT_BYTES: usize> Budget<LIMIT_BYTES> {
    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        let add = |spent: usize| Some(spent + bytes).filter(|sum| *sum <= LIMIT_BYTES);
        self.0.try_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { spent: Arc::clone(&self.0), bytes })
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.spent.fetch_sub(self.bytes, Relaxed);
    }
}
