//! A table saved as JSON, in the form and place where Java keeps it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Disk;
use crate::fastjson;

#[derive(Debug, Clone)]
pub struct JsonFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl JsonFile {
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path }
    }

    /// `None` if the table was never saved. One that cannot be read is an error, never empty.
    pub fn load<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let mut first_error = None;
        // Java can be stopped with the file torn or absent and the last good one in `.bak`.
        for path in [self.path.clone(), self.path.with_added_extension("bak")] {
            match self.disk.read_file(&path)?.map(|json| fastjson::from_slice(&json)) {
                Some(Ok(table)) => {
                    if let Some(error) = first_error {
                        tracing::warn!(%error, used = %path.display(), "fell back to the backup");
                    }
                    return Ok(Some(table));
                }
                Some(Err(error)) => {
                    let message = format!("cannot read {}: {error}", path.display());
                    first_error.get_or_insert(io::Error::new(io::ErrorKind::InvalidData, message));
                }
                None => {}
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Makes `other` this file, if only that one exists.
    pub fn take_over_from(&self, other: &Self) -> io::Result<()> {
        let is_saved = self.disk.exists(&self.path)?
            || self.disk.exists(&self.path.with_added_extension("bak"))?;
        if is_saved || !self.disk.exists(&other.path)? {
            return Ok(());
        }
        self.disk.rename(&other.path, &self.path)?;
        self.disk.remove(&other.path.with_added_extension("bak"))
    }
    pub fn save<T: Serialize>(&self, table: &T) -> io::Result<()> {
        self.disk.replace_file(&self.path, &fastjson::to_vec(table)?)?;
        // Our saves are atomic, and a backup that Java left would only grow staler.
        self.disk.remove(&self.path.with_added_extension("bak"))
    }
}
