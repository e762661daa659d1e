//! The one seam under every stored file, so that tests can stall, fail and tear writes.
//!
//! Nothing is written through a mapping: there a full disk would be a SIGBUS, not an error.

mod json_file;
mod os;
mod read_only;
mod table;

use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

pub use json_file::JsonFile;
pub use os::{OsDisk, raise_descriptor_limit, replace_secret_file};
pub use read_only::ReadOnlyDisk;
pub use table::Table;

use crate::clock::EpochMillis;

/// Whether an operation failed only for want of space or descriptors, and may be tried again.
/// A failed sync never did: the kernel may have dropped the data, and would then report success.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::ResourceBusy)
}

/// Every error names its path. Nothing is durable until the file or directory is synced.
pub trait Disk: Debug + Send + Sync {
    /// Opens an existing file to read and write.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file, making it if needed. A shorter one grows to `len` with zeros.
    fn create(&self, path: &Path, len: u64) -> io::Result<Arc<dyn File>>;
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// When a file was last written to.
    fn modified(&self, path: &Path) -> io::Result<EpochMillis>;
    /// Of the file system that holds `directory`.
    fn space(&self, directory: &Path) -> io::Result<Space>;
    /// The names in a directory, sorted. A missing directory is empty.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    fn create_directories(&self, directory: &Path) -> io::Result<()>;
    /// Removes a file or a whole directory, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;
    /// Syncs all that shares a file system with `directory`: one flush in place of thousands.
    fn sync_file_system(&self, directory: &Path) -> io::Result<()>;
}

/// Bytes, counted as `df` does: what only root may use is neither used nor available.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    pub used: u64,
    pub available: u64,
}

impl Space {
    /// From 0 to 1.
    pub fn used_ratio(self) -> f64 {
        self.used as f64 / (self.used + self.available).max(1) as f64
    }

    /// How many more bytes bring the use to `percent`; negative once it is past that.
    pub fn bytes_until(self, percent: u32) -> i64 {
        ((self.used + self.available) / 100 * u64::from(percent)).cast_signed()
            - self.used.cast_signed()
    }
}

/// A stretch of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub at: u64,
    pub len: usize,
}

impl Span {
    pub fn end(self) -> u64 {
        self.at + self.len as u64
    }
}

pub trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()>;
    /// Appends the ascending `spans` to `out` if that needs no wait for the device. After
    /// `false`, what `out` has gained is meaningless.
    fn read_cached(&self, spans: &[Span], out: &mut Vec<u8>) -> io::Result<bool>;
    fn write_vectored(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    /// Takes blocks ahead of the writes, which makes those cheaper.
    fn reserve(&self, span: Span) -> io::Result<()>;
    /// Makes everything from `at` on read as zeros.
    fn erase_from(&self, at: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Takes the lock that Java's `FileChannel.tryLock` takes, until this handle is dropped.
    fn try_lock(&self) -> io::Result<bool>;

    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_vectored(at, &mut [IoSlice::new(bytes)])
    }
}

impl dyn Disk {
    /// The whole of a small file, or `None` if there is none.
    pub fn read_file(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        if !self.exists(path)? {
            return Ok(None);
        }
        let file = self.open(path)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read(0, &mut bytes)?;
        Ok(Some(bytes))
    }

    /// Makes a directory and its missing parents, so that they outlast a power cut.
    pub fn create_directories_durably(&self, directory: &Path) -> io::Result<()> {
        let Some(parent) = directory.parent() else { return Ok(()) };
        if !self.exists(directory)? {
            self.create_directories_durably(parent)?;
            self.create_directories(directory)?;
            self.sync_directory(parent)?;
        }
        Ok(())
    }

    /// Removes a file or a whole directory, if it is there, so that no power cut brings it back.
    pub fn remove_durably(&self, path: &Path) -> io::Result<()> {
        if !self.exists(path)? {
            return Ok(());
        }
        self.remove(path)?;
        self.sync_directory(path.parent().unwrap_or(path))
    }

    /// Gives the file at the absolute `path` new content, durably, and wholly or not at all.
    pub fn replace_file(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let directory = path.parent().unwrap_or(path);
        self.create_directories_durably(directory)?;
        let draft = path.with_added_extension("tmp");
        self.remove(&draft)?;
        let file = self.create(&draft, 0)?;
        file.write(0, bytes)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_directory(directory)
    }
}
