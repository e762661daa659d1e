//! Records on their way in. They are encoded by whoever received them, off the serial path.

use std::sync::Arc;

use super::checkpoint::Mark;
use super::dispatch::TagCode;
use super::index_file::Key;
use super::publisher::Additions;
use super::queue::Queue;
use super::queue_files::Entry;
use crate::clock::EpochMillis;
use crate::message::properties::LIGHT_OFFSETS;
use crate::message::{LogOffset, QueueOffset, Record, record};

#[derive(Debug, Default)]
pub struct Batch {
    /// The records, back to back.
    pub(super) bytes: Vec<u8>,
    pub(super) records: Vec<Staged>,
    /// The hash of each key, with the index of its record.
    pub(super) keys: Vec<(u32, u32)>,
    /// The light queues of the records that name any.
    pub(super) light: Vec<LightQueues>,
    pub(super) store_ms: EpochMillis,
}

#[derive(Debug)]
pub(super) struct LightQueues {
    pub record: usize,
    pub properties_len: usize,
    /// `None` for a name in the list that is no light queue.
    pub queues: Vec<Option<Arc<Queue>>>,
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

    /// Makes room for `records` more, beside that for their bytes.
    pub fn reserve(&mut self, records: usize) {
        self.records.reserve(records);
        self.keys.reserve(2 * records);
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

    /// Takes each record's offsets in its light queues, and writes them into it, where Java's
    /// recovery and its clients look for them. Part of the serial step.
    pub(super) fn place_in_light_queues(&mut self) {
        let (mut rest, mut bytes) =
            (&self.bytes[..], Vec::with_capacity(self.bytes.len() + 64 * self.light.len()));
        let mut lists = self.light.iter().peekable();
        for (index, staged) in self.records.iter_mut().enumerate() {
            let (start, unchanged);
            (start, (unchanged, rest)) = (bytes.len(), rest.split_at(staged.len));
            match lists.next_if(|light| light.record == index) {
                None => bytes.extend_from_slice(unchanged),
                Some(light) => {
                    let offset = |queue: &Option<Arc<Queue>>| {
                        queue
                            .as_ref()
                            .map(|queue| queue.take_offset().to_string())
                            .unwrap_or_default()
                    };
                    let offsets = light.queues.iter().map(offset).collect::<Vec<_>>().join(",");
                    record::with_property(
                        unchanged,
                        light.properties_len,
                        LIGHT_OFFSETS,
                        &offsets,
                        &mut bytes,
                    );
                }
            }
            staged.len = bytes.len() - start;
        }
        self.bytes = bytes;
    }

    /// The records as they were staged: without their places, times and checksums.
    pub fn staged(&self) -> impl Iterator<Item = Record<'_>> {
        let without_checksum =
            |record: Record<'_>| record.properties.0.len() - record::CHECKSUM_LEN;
        Record::all(&self.bytes).flatten().map(move |mut record| {
            record.properties.0 = &record.properties.0[..without_checksum(record)];
            record
        })
    }

    /// Where the log ends after a batch that has its places.
    pub(super) fn mark(&self) -> Option<Mark> {
        let Staged { log_offset, len, .. } = *self.records.last()?;
        let end = log_offset + len as u64;
        Some(Mark { end, last_record: log_offset, last_ms: self.store_ms })
    }

    pub(super) fn into_additions(self) -> Option<Additions> {
        let (mark, Self { records, keys, light, store_ms, .. }) = (self.mark()?, self);
        let entry = |record: &Staged| Entry {
            log_offset: record.log_offset,
            size: record.len as u32,
            tag_code: record.tag_code.at(store_ms),
        };
        let key = |(hash, record): (u32, u32)| Key {
            hash,
            log_offset: records[record as usize].log_offset,
            store_ms,
        };
        let (keys, mut in_light) = (keys.into_iter().map(key).collect(), Vec::new());
        for LightQueues { record, queues, .. } in light {
            let entry = entry(&records[record]);
            in_light.extend(queues.into_iter().flatten().map(|queue| (queue, entry, store_ms)));
        }
        let in_own = |record: Staged| {
            let entry = entry(&record);
            (record.queue, entry, store_ms)
        };
        let mut entries: Vec<_> = records.into_iter().map(in_own).collect();
        entries.append(&mut in_light);
        Some(Additions { entries, keys, mark })
    }

    /// Keeps only the first `len` records.
    pub fn truncate(&mut self, len: usize) {
        let dropped_bytes: usize = self.records.drain(len..).map(|record| record.len).sum();
        self.bytes.truncate(self.bytes.len() - dropped_bytes);
        self.light.retain(|light| light.record < len);
        self.keys.truncate(self.keys.partition_point(|(_, record)| (*record as usize) < len));
    }
}

/// Where a record went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
}

/// An offset in the log as a master wrote it in one *term*. After that term the log may have been
/// cut, and the same offset mean other records.
#[derive(Debug, Clone, Copy)]
pub struct Milestone {
    pub offset: LogOffset,
    pub(super) term: u64,
}

/// A batch that has its places, and is safe once the log is committed up to `end`.
#[derive(Debug)]
pub struct Appended {
    pub places: Vec<Place>,
    pub end: Milestone,
}
