//! The key index: from a hash of topic and key to log offsets. It trails the log.
//!
//! Keys wait in memory, where searches already see them, until their records are durable.

use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::checkpoint::save_index_time_for_java;
use super::error::OpenError;
use super::index_file::{Geometry, GrowingFile, Header, IndexFile, Key};
use super::segments::Reach;
use crate::clock::EpochMillis;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::message::LogOffset;

const KEYS_PER_WRITE: usize = 8192;
const MAX_OPEN_FULL_FILES: usize = 32;
/// An async worker leaves a search through more waiting keys to another thread.
const MAX_QUICK_KEYS: usize = 1 << 16;

#[derive(Debug)]
pub struct KeyIndex {
    directory: IndexDirectory,
    waiting: Mutex<Vec<Key>>,
    files: Mutex<Files>,
}

#[derive(Debug, Default)]
struct Files {
    /// Oldest first. The last is the growing one.
    names: Vec<String>,
    growing: Option<GrowingFile>,
    /// Those just before the growing one, kept open for searches.
    full: Vec<IndexFile>,
    /// The header of the newest file that has keys.
    latest: Header,
    /// Trades places with `waiting`, so that neither buffer has to grow anew.
    spare: Vec<Key>,
}

/// The files of an index that is not open.
#[derive(Debug)]
pub struct IndexDirectory {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    path: PathBuf,
    geometry: Geometry,
}

impl IndexDirectory {
    pub fn new(config: &StoreConfig, disk: Arc<dyn Disk>) -> Self {
        let geometry = Geometry { slots: config.index_slots, entries: config.index_entries };
        Self { disk, root: config.root.clone(), path: config.root.join("index"), geometry }
    }

    /// Oldest first.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut names = self.disk.list(&self.path)?;
        names.retain(|name| name.len() == 17 && name.parse::<u64>().is_ok());
        Ok(names)
    }

    /// `None` for a file that a crash kept from getting its length.
    pub fn open(&self, name: &str) -> Result<Option<IndexFile>, OpenError> {
        let (path, expected) = (self.path.join(name), self.geometry.file_bytes());
        let file = self.disk.open(&path)?;
        match file.size()? {
            0 => Ok(None),
            found if found == expected => Ok(Some(IndexFile::open(file, self.geometry)?)),
            found => Err(OpenError::FileSize {
                path,
                found,
                expected,
                setting: "maxHashSlotNum with maxIndexNum",
            }),
        }
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove_durably(&self.path.join(name))
    }

    /// The newest go first, so that what a crash leaves has no gap.
    pub fn clear(&self) -> io::Result<()> {
        self.names()?.iter().rev().try_for_each(|name| self.remove(name))
    }
}

impl Files {
    fn open(directory: &IndexDirectory, names: Vec<String>) -> Result<Self, OpenError> {
        let (mut files, mut last) = (Files::default(), None);
        for name in names {
            let Some(index) = directory.open(&name)? else {
                directory.remove(&name)?;
                continue;
            };
            if !index.header.is_empty() {
                files.latest = index.header;
            }
            files.names.push(name);
            files.keep_open(last.replace(index));
        }
        files.growing = last.map(GrowingFile::resume).transpose()?;
        Ok(files)
    }

    /// Also closes those that have lost their names.
    fn keep_open(&mut self, newest_full: Option<IndexFile>) {
        self.full.extend(newest_full);
        let kept = MAX_OPEN_FULL_FILES.min(self.names.len().saturating_sub(1));
        self.full.drain(..self.full.len().saturating_sub(kept));
    }
}

impl KeyIndex {
    pub fn open(directory: IndexDirectory) -> Result<Self, OpenError> {
        let files = Mutex::new(Files::open(&directory, directory.names()?)?);
        Ok(Self { directory, waiting: Mutex::default(), files })
    }

    /// Durably drops the keys of the records from `offset` on.
    pub fn cut(
        &self,
        offset: LogOffset,
        store_time: impl Fn(LogOffset) -> Option<EpochMillis>,
    ) -> Result<(), OpenError> {
        let files = &mut *self.files.lock();
        self.waiting.lock().retain(|key| key.log_offset < offset);
        if files.latest.is_empty() || files.latest.last_offset < offset {
            return Ok(());
        }
        self.commit_growing(files)?;
        let mut names = files.names.clone();
        while let Some(name) = names.last() {
            let index = self.directory.open(name)?;
            if index.map_or(Ok(false), |index| index.cut(offset, &store_time))? {
                break;
            }
            self.directory.remove(name)?;
            names.pop();
        }
        *files = Files::open(&self.directory, names)?;
        Ok(())
    }

    pub fn names(&self) -> Vec<String> {
        self.files.lock().names.clone()
    }

    /// Takes the full files that name only records below `log_start` out of use.
    pub fn forget_below(&self, log_start: LogOffset) -> Result<(), OpenError> {
        let files = &mut *self.files.lock();
        while files.names.len() > 1
            && self
                .directory
                .open(&files.names[0])?
                .is_none_or(|index| index.header.last_offset < log_start)
        {
            files.names.remove(0);
            files.keep_open(None);
        }
        Ok(())
    }

    pub fn remove_forgotten(&self) -> io::Result<()> {
        let (first, stored) = (self.names().into_iter().next(), self.directory.names()?);
        let mut forgotten = stored.iter().filter(|name| Some(*name) < first.as_ref());
        forgotten.try_for_each(|name| self.directory.remove(name))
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
        if let Err(error) = self.file(files, &mut keys) {
            self.waiting.lock().splice(..0, keys.iter().copied());
            return Err(error);
        }
        ready.clear();
        ready.shrink_to(2 * count);
        files.spare = ready;
        Ok(())
    }

    /// Leaves in `keys` those that an error kept out.
    fn file(&self, files: &mut Files, keys: &mut &[Key]) -> io::Result<()> {
        while !keys.is_empty() {
            if let Some(growing) = &mut files.growing {
                for chunk in keys[..fitting(keys, growing)].chunks(KEYS_PER_WRITE) {
                    growing.add(chunk)?;
                    (files.latest, *keys) = (growing.index.header, &keys[chunk.len()..]);
                }
            }
            if !keys.is_empty() {
                self.start_file(files)?;
            }
        }
        Ok(())
    }

    fn start_file(&self, files: &mut Files) -> io::Result<()> {
        let IndexDirectory { disk, path, geometry, .. } = &self.directory;
        self.commit_growing(files)?;
        // Java loads files in name order, so a name must rise even when the clock does not.
        let stamp = jiff::ZonedDateTime::now().strftime("%Y%m%d%H%M%S%3f").to_string();
        let number = |name: &String| name.parse::<u64>().unwrap_or(0);
        let name = format!("{:017}", number(&stamp).max(files.names.last().map_or(0, number) + 1));
        disk.create_directories_durably(path)?;
        let file = disk.create(&path.join(&name), geometry.file_bytes())?;
        file.sync()?;
        disk.sync_directory(path)?;
        let full = files.growing.replace(GrowingFile::empty(IndexFile::open(file, *geometry)?));
        files.names.push(name);
        files.keep_open(full.map(|full| full.index));
        Ok(())
    }

    pub fn commit(&self) -> io::Result<()> {
        self.commit_growing(&mut self.files.lock())
    }

    fn commit_growing(&self, files: &mut Files) -> io::Result<()> {
        let Some(growing) = files.growing.as_mut().filter(|growing| growing.has_changed()) else {
            return Ok(());
        };
        let IndexDirectory { disk, root, .. } = &self.directory;
        save_index_time_for_java(&**disk, root, growing.index.header.last_ms)?;
        growing.commit()
    }

    /// Shows `visit`, newest first, the records that may have a key with `hash` within `times`.
    /// Fails with `WouldBlock` if that goes beyond `reach`.
    pub fn search<B>(
        &self,
        hash: u32,
        times: &RangeInclusive<EpochMillis>,
        reach: Reach,
        mut visit: impl FnMut(LogOffset) -> ControlFlow<B>,
    ) -> io::Result<Option<B>> {
        let files = reach.lock(&self.files).ok_or(io::ErrorKind::WouldBlock)?;
        let keys = self.waiting.lock();
        let closed = &files.names[..files.names.len().saturating_sub(files.full.len() + 1)];
        if reach == Reach::Memory && (keys.len() > MAX_QUICK_KEYS || !closed.is_empty()) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let wanted = |key: &&Key| key.hash == hash && times.contains(&key.store_ms);
        let waiting: Vec<_> = keys.iter().rev().filter(wanted).map(|key| key.log_offset).collect();
        drop(keys);
        let growing = files.growing.iter().map(|file| (file.index.clone(), Some(file.head(hash))));
        let full = files.full.iter().rev().map(|index| (index.clone(), None));
        let (open, closed) = (growing.chain(full).collect::<Vec<_>>(), closed.to_vec());
        drop(files);

        if let ControlFlow::Break(value) = waiting.into_iter().try_for_each(&mut visit) {
            return Ok(Some(value));
        }
        let reopen = |name: &String| -> io::Result<_> {
            let IndexDirectory { disk, path, geometry, .. } = &self.directory;
            Ok((IndexFile::open(disk.open(&path.join(name))?, *geometry)?, None))
        };
        for file in open.into_iter().map(Ok).chain(closed.iter().rev().map(reopen)) {
            let (index, head) = match file {
                // It has just expired, and so have the older ones.
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                file => file?,
            };
            if let ControlFlow::Break(value) = index.search(head, hash, times, reach, &mut visit)? {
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
