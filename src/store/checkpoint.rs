//! Checkpoints: how far queues and index are durable, so that recovery replays only the rest.
//!
//! Ours is `boostermq/checkpoint.json`, which Java ignores. Java's is `checkpoint`, kept current
//! so that a Java broker can start on the store even after our crash:
//!
//! ```text
//! log time: i64 | queue time: i64 | index time: i64 | two of replication: i64 | last record: u64
//! ```

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::error::OpenError;
use crate::clock::EpochMillis;
use crate::config::StoreConfig;
use crate::disk::{Disk, JsonFile};
use crate::message::{LogOffset, QueueId, QueueOffset};

const FORMAT: u32 = 1;
const JAVA_FILE_BYTES: u64 = 4096;
const JAVA_INDEX_TIME_AT: u64 = 16;

/// A point in the log between two records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub end: LogOffset,
    pub last_record: LogOffset,
    pub last_ms: EpochMillis,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    format: u32,
    pub mark: Mark,
    pub log_start: LogOffset,
    pub sealed: Vec<Range<LogOffset>>,
    pub set_aside: Vec<Range<LogOffset>>,
    pub last_indexed: Option<LogOffset>,
    pub index_files: Vec<String>,
    /// The settings that shaped the files of queues and index.
    pub sizes: BTreeMap<String, u64>,
    pub queues: BTreeMap<Arc<str>, BTreeMap<QueueId, (QueueOffset, QueueOffset)>>,
    /// The queues' files are being made anew, and `queues` says only where each of them ended.
    pub is_rebuilding: bool,
    /// Records of these topics below these offsets belong to no queue any more.
    pub deleted_topics: BTreeMap<String, LogOffset>,
    /// Deleted topics whose files are still there.
    #[serde(skip)]
    pub doomed: Vec<String>,
    /// The files of queues and index may hold entries up to here, so no checkpoint may be earlier.
    #[serde(skip)]
    pub spilled: Mark,
}

impl Checkpoint {
    pub fn path(root: &Path) -> PathBuf {
        root.join("boostermq/checkpoint.json")
    }

    fn file(disk: &Arc<dyn Disk>, root: &Path) -> JsonFile {
        JsonFile::new(Arc::clone(disk), Self::path(root))
    }

    pub fn is_deleted(&self, topic: &str, log_offset: LogOffset) -> bool {
        self.deleted_topics.get(topic).is_some_and(|deleted_at| log_offset < *deleted_at)
    }

    pub fn load(disk: &Arc<dyn Disk>, root: &Path) -> Result<Option<Self>, OpenError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let file = Self::file(disk, root);
        match file.load()? {
            Some(Versioned { format }) if format > FORMAT => Err(OpenError::LaterFormat(format)),
            _ => Ok(file.load()?),
        }
    }

    pub fn save(&mut self, disk: &Arc<dyn Disk>, root: &Path) -> io::Result<()> {
        self.format = FORMAT;
        Self::file(disk, root).save(self)
    }
}

pub fn sizes(config: &StoreConfig) -> BTreeMap<String, u64> {
    let sizes = [
        ("mappedFileSizeConsumeQueue", config.queue_file_bytes),
        ("mapperFileSizeBatchConsumeQueue", config.batch_queue_file_bytes),
        ("maxHashSlotNum", config.index_slots.into()),
        ("maxIndexNum", config.index_entries.into()),
    ];
    sizes.into_iter().map(|(setting, size)| (setting.to_owned(), size)).collect()
}

pub fn save_for_java(
    disk: &dyn Disk,
    root: &Path,
    mark: Mark,
    index_ms: EpochMillis,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for time in [mark.last_ms, mark.last_ms, index_ms, 0] {
        bytes.put_i64(time);
    }
    bytes.put_u64(mark.end);
    bytes.put_u64(mark.last_record);
    write_for_java(disk, root, 0, &bytes)
}

/// After a crash Java deletes each index file that ends later than this time, so it must be saved
/// before the header of such a file is.
pub fn save_index_time_for_java(
    disk: &dyn Disk,
    root: &Path,
    index_ms: EpochMillis,
) -> io::Result<()> {
    write_for_java(disk, root, JAVA_INDEX_TIME_AT, &index_ms.to_be_bytes())
}

fn write_for_java(disk: &dyn Disk, root: &Path, at: u64, bytes: &[u8]) -> io::Result<()> {
    let file = disk.create(&root.join("checkpoint"), JAVA_FILE_BYTES)?;
    file.write(at, bytes)?;
    file.sync()
}

/// The store time up to which a Java broker had both its log and its queues on disk.
pub fn load_java_time(disk: &(dyn Disk + 'static), root: &Path) -> io::Result<EpochMillis> {
    let bytes = disk.read_file(&root.join("checkpoint"))?.unwrap_or_default();
    let mut bytes = &bytes[..];
    Ok(bytes.try_get_i64().unwrap_or(0).min(bytes.try_get_i64().unwrap_or(0)))
}
