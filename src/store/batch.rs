//! Records on their way in. They are encoded by whoever received them, off the serial path.

use std::sync::Arc;

use super::dispatch::TagCode;
use super::queue::Queue;
use crate::clock::EpochMillis;
use crate::message::{LogOffset, QueueOffset};

#[derive(Debug, Default)]
pub struct Batch {
    /// The records, back to back.
    pub(super) bytes: Vec<u8>,
    pub(super) records: Vec<Staged>,
    /// The hash of each key, with the index of its record.
    pub(super) keys: Vec<(u32, u32)>,
    pub(super) store_ms: EpochMillis,
}

#[derive(Debug)]
pub(super) struct Staged {
    pub queue: Arc<Queue>,
    pub len: usize,
    pub tag_code: TagCode,
    /// Given in the serial step.
    pub log_offset: LogOffset,
}

impl Batch {
    /// A batch with room for about `bytes` of records.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Keeps only the first `len` records.
    pub fn truncate(&mut self, len: usize) {
        let dropped_bytes: usize = self.records.drain(len..).map(|record| record.len).sum();
        self.bytes.truncate(self.bytes.len() - dropped_bytes);
        self.keys.truncate(self.keys.partition_point(|(_, record)| (*record as usize) < len));
    }
}

/// Where a record went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
}

/// A batch that has its places, and is safe once the log is committed up to `end`.
#[derive(Debug)]
pub struct Appended {
    pub places: Vec<Place>,
    pub end: LogOffset,
}
