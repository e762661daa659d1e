//! The real disk, for looking at a store that a broker may be using.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::os::OsFile;
use super::{Disk, File, OsDisk, Space};
use crate::clock::EpochMillis;

/// It opens files for reading alone, and refuses every change.
#[derive(Debug, Clone, Copy)]
pub struct ReadOnlyDisk;

impl ReadOnlyDisk {
    /// Whether somebody has the lock of [`File::try_lock`]. Asking does not take it.
    pub fn is_locked(path: &Path) -> io::Result<bool> {
        Ok(OsDisk.exists(path)?
            && OsFile::open(path, std::fs::File::options().read(true))?.is_locked()?)
    }
}

fn refuse<T>(path: &Path) -> io::Result<T> {
    Err(io::Error::new(
        io::ErrorKind::ReadOnlyFilesystem,
        format!("{} is only being looked at", path.display()),
    ))
}

impl Disk for ReadOnlyDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile::open(path, std::fs::File::options().read(true))?))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        OsDisk.exists(path)
    }

    fn modified(&self, path: &Path) -> io::Result<EpochMillis> {
        OsDisk.modified(path)
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        OsDisk.space(directory)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(directory)
    }

    fn create(&self, path: &Path, _: u64) -> io::Result<Arc<dyn File>> {
        refuse(path)
    }

    fn create_directories(&self, directory: &Path) -> io::Result<()> {
        refuse(directory)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        refuse(path)
    }

    fn rename(&self, from: &Path, _: &Path) -> io::Result<()> {
        refuse(from)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        refuse(directory)
    }

    fn sync_file_system(&self, directory: &Path) -> io::Result<()> {
        refuse(directory)
    }
}
