//! Who has the store: the `lock` and `abort` files, which we share with Java.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::OpenError;
use crate::disk::{Disk, File};

/// Java writes `lock` over the start of this whenever it starts, which tells us that it has run.
const OUR_SIGNATURE: &[u8] = b"boostermq";

/// Holds the store's lock until it is dropped.
#[derive(Debug)]
pub struct Ownership {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    lock: Arc<dyn File>,
}

/// No Java broker has run on the store since we last did.
pub fn is_signed(disk: &Arc<dyn Disk>, root: &Path) -> io::Result<bool> {
    Ok(disk.read_file(&root.join("lock"))?.is_some_and(|text| text.starts_with(OUR_SIGNATURE)))
}

pub fn stopped_cleanly(disk: &Arc<dyn Disk>, root: &Path) -> io::Result<bool> {
    Ok(!disk.exists(&root.join("abort"))?)
}

impl Ownership {
    pub fn take(disk: &Arc<dyn Disk>, root: &Path) -> Result<Self, OpenError> {
        disk.create_directories_durably(root)?;
        let lock = disk.create(&root.join("lock"), 0)?;
        if !lock.try_lock()? {
            return Err(OpenError::Locked(root.to_owned()));
        }
        Ok(Self { disk: Arc::clone(disk), root: root.to_owned(), lock })
    }

    /// From here until [`Ownership::mark_stopped`], whoever starts next must recover.
    pub fn mark_running(&self) -> io::Result<()> {
        let abort = self.disk.create(&self.root.join("abort"), 0)?;
        // Only its existence matters, and a full disk must not keep the broker from starting.
        let _ = abort.write(0, std::process::id().to_string().as_bytes());
        self.disk.sync_directory(&self.root)
    }

    /// Says that our checkpoint describes the store.
    pub fn sign(&self) -> io::Result<()> {
        self.lock.write(0, OUR_SIGNATURE)?;
        self.lock.sync()
    }

    pub fn mark_stopped(&self) -> io::Result<()> {
        self.disk.remove(&self.root.join("abort"))?;
        self.disk.sync_directory(&self.root)
    }
}
