//! The key index: from a hash of topic and key to log offsets. It trails the log.
//!
//! Keys wait in memory, where searches already see them, until their records are durable.

use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::OpenError;
use super::index_file::{Geometry, GrowingFile, Header, IndexFile, Key};
use crate::clock::EpochMillis;
use crate::disk::Disk;
use crate::message::LogOffset;

#[derive(Debug)]
pub struct KeyIndex {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    geometry: Geometry,
    waiting: Mutex<Vec<Key>>,
    files: Mutex<Files>,
}

#[derive(Debug, Default)]
struct Files {
    /// Oldest first. The last is the growing one.
    names: Vec<String>,
    growing: Option<GrowingFile>,
    /// The header of the newest file that has keys.
    latest: Header,
    /// Trades places with `waiting`, so that neither buffer has to grow anew.
    spare: Vec<Key>,
}

impl KeyIndex {
    pub fn open(
        disk: Arc<dyn Disk>,
        directory: PathBuf,
        geometry: Geometry,
    ) -> Result<Self, OpenError> {
        let mut files = Files { names: disk.list(&directory)?, ..Files::default() };
        files.names.retain(|name| name.len() == 17 && name.parse::<u64>().is_ok());
        for (position, name) in files.names.iter().enumerate() {
            let (path, expected) = (directory.join(name), geometry.file_bytes());
            let found = disk.open(&path)?.size()?;
            if found != expected && found != 0 {
                return Err(OpenError::FileSize {
                    path,
                    found,
                    expected,
                    setting: "maxHashSlotNum with maxIndexNum",
                });
            }
            let index = IndexFile::open(disk.create(&path, expected)?, geometry)?;
            if !index.header.is_empty() {
                files.latest = index.header;
            }
            if position + 1 == files.names.len() {
                files.growing = Some(GrowingFile::resume(index)?);
            }
        }
        Ok(Self { disk, directory, geometry, waiting: Mutex::default(), files: Mutex::new(files) })
    }

    /// The offset and time of the last record whose keys are in the files.
    pub fn last_filed(&self) -> Option<(LogOffset, EpochMillis)> {
        let latest = self.files.lock().latest;
        (!latest.is_empty()).then_some((latest.last_offset, latest.last_ms))
    }

    /// Takes keys in log order.
    pub fn add(&self, keys: impl Iterator<Item = Key>) {
        self.waiting.lock().extend(keys);
    }

    /// Moves the keys of records below `durable` to the files.
    pub fn spill(&self, durable: LogOffset) -> io::Result<()> {
        let files = &mut *self.files.lock();
        let mut waiting = self.waiting.lock();
        let count = waiting.partition_point(|key| key.log_offset < durable);
        files.spare.extend(waiting.drain(count..));
        let mut ready = std::mem::replace(&mut *waiting, std::mem::take(&mut files.spare));
        drop(waiting);

        let mut keys = &ready[..];
        while !keys.is_empty() {
            let taken = match &mut files.growing {
                Some(growing) => {
                    let taken = fitting(keys, growing);
                    growing.add(&keys[..taken])?;
                    files.latest =
                        Some(growing.index.header).filter(|_| taken > 0).unwrap_or(files.latest);
                    taken
                }
                None => 0,
            };
            keys = &keys[taken..];
            if !keys.is_empty() {
                self.start_file(files)?;
            }
        }
        ready.clear();
        ready.shrink_to(2 * count);
        files.spare = ready;
        Ok(())
    }

    fn start_file(&self, files: &mut Files) -> io::Result<()> {
        if let Some(mut full) = files.growing.take() {
            full.commit()?;
        }
        // Java loads files in name order, so a name must rise even when the clock does not.
        let stamp = jiff::ZonedDateTime::now().strftime("%Y%m%d%H%M%S%3f").to_string();
        let number = |name: &String| name.parse::<u64>().unwrap_or(0);
        let name = format!("{:017}", number(&stamp).max(files.names.last().map_or(0, number) + 1));
        self.disk.create_directories_durably(&self.directory)?;
        let file = self.disk.create(&self.directory.join(&name), self.geometry.file_bytes())?;
        self.disk.sync_directory(&self.directory)?;
        files.growing = Some(GrowingFile::empty(IndexFile::open(file, self.geometry)?));
        files.names.push(name);
        Ok(())
    }

    pub fn commit(&self) -> io::Result<()> {
        self.files.lock().growing.as_mut().map_or(Ok(()), GrowingFile::commit)
    }

    /// Shows `visit`, newest first, the records that may have a key with `hash` within `times`.
    pub fn search<B>(
        &self,
        hash: u32,
        times: &RangeInclusive<EpochMillis>,
        mut visit: impl FnMut(LogOffset) -> ControlFlow<B>,
    ) -> io::Result<Option<B>> {
        let files = self.files.lock();
        let wanted = |key: &&Key| key.hash == hash && times.contains(&key.store_ms);
        let waiting: Vec<_> =
            self.waiting.lock().iter().rev().filter(wanted).map(|key| key.log_offset).collect();
        let growing =
            files.growing.as_ref().map(|growing| (growing.index.clone(), growing.head(hash)));
        let full = files.names[..files.names.len() - usize::from(growing.is_some())].to_vec();
        drop(files);

        if let ControlFlow::Break(value) = waiting.into_iter().try_for_each(&mut visit) {
            return Ok(Some(value));
        }
        let open_full = |name: &String| {
            let index =
                IndexFile::open(self.disk.open(&self.directory.join(name))?, self.geometry)?;
            index.stored_head(hash).map(|head| (index, head))
        };
        for file in growing.map(Ok).into_iter().chain(full.iter().rev().map(open_full)) {
            let (index, head) = file?;
            if let ControlFlow::Break(value) = index.search(head, hash, times, &mut visit)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

/// How many of `keys` go into `file`. A record's keys stay together where they can, because
/// recovery takes the last record in a file for wholly indexed.
fn fitting(keys: &[Key], file: &GrowingFile) -> usize {
    let Some(first_left_out) = keys.get(file.room()) else { return keys.len() };
    match keys.partition_point(|key| key.log_offset < first_left_out.log_offset) {
        0 if file.index.header.is_empty() => file.room(),
        whole_records => whole_records,
    }
}
