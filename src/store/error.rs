//! What can go wrong in the store, by operation.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::message::LogOffset;
use crate::message::record::{Damage, Unencodable};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another broker is running on the store at {0}")]
    Locked(PathBuf),
    #[error("{path} has {found} bytes, but {setting} makes it {expected}")]
    FileSize { path: PathBuf, found: u64, expected: u64, setting: &'static str },
    #[error(
        "the commit log has no file for offset {0}; check storePathCommitLog, put the file back from a backup, or go on without it by `boostermq store repair`"
    )]
    MissingLogFile(LogOffset),
    #[error(
        "the store was made with {setting}={was}; set that again, or rebuild for the new value with `boostermq store repair`"
    )]
    Resized { setting: String, was: u64 },
    #[error("there is no commit log in {0}; check storePathCommitLog and storePathRootDir")]
    NoLog(PathBuf),
    #[error(
        "the commit log is damaged at offset {offset} ({damage}), and it is not known which queue that costs a message; nothing was cut; run `boostermq store repair`"
    )]
    Damaged { offset: LogOffset, damage: Damage },
    #[error("{path} holds {what}, which is not supported; {way_out}")]
    Unsupported { path: PathBuf, what: String, way_out: &'static str },
    #[error("the store is in format {0}, from a later release of BoosterMQ")]
    LaterFormat(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Unencodable(#[from] Unencodable),
    #[error(
        "a record of {len} bytes does not fit in a log file of {file_bytes} (mappedFileSizeCommitLog)"
    )]
    LargerThanFile { len: usize, file_bytes: u64 },
    #[error(transparent)]
    TooManyQueues(#[from] TooManyQueues),
    #[error("{0:?} cannot name a light queue")]
    LightQueueName(String),
    #[error("the disk or a slave is not keeping up: {0} MiB are waiting")]
    Busy(u64),
    /// It passes by itself.
    #[error("{0}")]
    NoRoom(Arc<str>),
    #[error("this broker is not the master of its group")]
    NotMaster,
    #[error("the broker is stopping")]
    Closing,
    #[error("the store takes no more writes: {0}")]
    Failed(Arc<str>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the store already has its limit of {0} queues")]
pub struct TooManyQueues(pub usize);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Only under [`Reach::Memory`](super::Reach::Memory).
    #[error("the data is not in memory")]
    Cold,
    #[error("no record starts at commit log offset {0}")]
    NoRecord(LogOffset),
    #[error(
        "the record at commit log offset {offset} is damaged: {damage}; if this lasts, run `boostermq store repair`"
    )]
    Damaged { offset: LogOffset, damage: Damage },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the master's record at commit log offset {offset} is damaged: {damage}")]
    Damaged { offset: LogOffset, damage: Damage },
    #[error(
        "the master's log has another file size at offset {0}; mappedFileSizeCommitLog must be the same"
    )]
    FileSize(LogOffset),
    #[error("the log cannot be cut at offset {0}, because no record of it ends there")]
    NoBoundary(LogOffset),
    #[error(transparent)]
    Refused(#[from] AppendError),
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ReadError> for OpenError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => Self::Io(error),
            other => Self::Io(io::Error::other(other)),
        }
    }
}
