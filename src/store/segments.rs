//! One long run of bytes, kept as files of equal length, each named by its first offset.
//!
//! Invariant: every file has its full length from its creation on, and reads as zeros where it
//! is unwritten. Java refuses to start on anything else.

use std::collections::VecDeque;
use std::io;
use std::ops::{Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::error::{OpenError, ReadError};
use crate::clock::EpochMillis;
use crate::disk::{Disk, File, Span};

/// How far a read may go for its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Never waits for the device, so an async worker may call it.
    Memory,
    Disk,
}

impl Reach {
    /// For a lock that others hold while they wait for the device.
    pub(super) fn lock<T>(self, mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        if self == Self::Memory { mutex.try_lock() } else { Some(mutex.lock()) }
    }
}

/// Bounds the descriptors and mappings of many [`Segments`]: the file opened first is closed first.
#[derive(Debug)]
pub struct OpenFiles {
    pub disk: Arc<dyn Disk>,
    capacity: usize,
    files: Mutex<VecDeque<Arc<dyn File>>>,
}

impl OpenFiles {
    pub fn new(disk: Arc<dyn Disk>, capacity: usize) -> Arc<Self> {
        Arc::new(Self { disk, capacity, files: Mutex::default() })
    }

    pub fn close_all(&self) {
        self.files.lock().clear();
    }

    fn keep(&self, file: Arc<dyn File>) {
        let mut files = self.files.lock();
        files.push_back(file);
        let evicted = if files.len() > self.capacity { files.pop_front() } else { None };
        // Unmapping a file is slow, so it happens outside the lock.
        drop(files);
        drop(evicted);
    }
}

#[derive(Debug)]
pub struct Segments {
    open_files: Arc<OpenFiles>,
    /// New files go to the first `writable` of these.
    directories: Vec<PathBuf>,
    writable: usize,
    file_bytes: u64,
    handles: Mutex<Vec<(u64, Weak<dyn File>)>>,
}

impl Segments {
    pub fn new(open_files: Arc<OpenFiles>, directory: PathBuf, file_bytes: u64) -> Self {
        Self::spread(open_files, &[directory], &[], file_bytes)
    }

    /// Files in several directories, of which `writable` must name at least one.
    pub fn spread(
        open_files: Arc<OpenFiles>,
        writable: &[PathBuf],
        old: &[PathBuf],
        file_bytes: u64,
    ) -> Self {
        let directories = [writable, old].concat();
        Self {
            open_files,
            directories,
            writable: writable.len(),
            file_bytes,
            handles: Mutex::default(),
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directories[0]
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    /// The offsets that the file holding `offset` covers.
    pub fn file_around(&self, offset: u64) -> Range<u64> {
        let base = offset - offset % self.file_bytes;
        base..base + self.file_bytes
    }

    /// Where the file at `base` is, or else should be made.
    fn path(&self, base: u64) -> io::Result<PathBuf> {
        let (disk, name) = (&self.open_files.disk, format!("{base:020}"));
        if let [only] = &self.directories[..] {
            return Ok(only.join(name));
        }
        for directory in &self.directories {
            if disk.exists(&directory.join(&name))? {
                return Ok(directory.join(name));
            }
        }
        // The emptiest takes it; among those that are about as empty, they take turns.
        let turn = (base / self.file_bytes) as usize;
        let mut chosen = (u32::MAX, &self.directories[0]);
        for step in 0..self.writable {
            let directory = &self.directories[(turn + step) % self.writable];
            let percent = (disk.space(directory)?.used_ratio() * 100.0) as u32;
            if percent < chosen.0 {
                chosen = (percent, directory);
            }
        }
        Ok(chosen.1.join(name))
    }

    /// The first offset of each file, ascending.
    pub fn list(&self) -> io::Result<Vec<u64>> {
        let mut bases = Vec::new();
        for directory in &self.directories {
            let names = self.open_files.disk.list(directory)?;
            let names = names.iter().filter(|name| name.len() == 20);
            bases.extend(names.filter_map(|name| name.parse::<u64>().ok()));
        }
        bases.sort_unstable();
        // One directory may have two names.
        bases.dedup();
        Ok(bases)
    }

    /// Like [`Segments::list`], but makes sure that the files fit `setting`. It leaves out empty
    /// files at the end, which a crash kept from getting their length.
    pub fn list_checked(&self, setting: &'static str) -> Result<Vec<u64>, OpenError> {
        let mut bases = self.list()?;
        for index in (0..bases.len()).rev() {
            let (path, expected) = (self.path(bases[index])?, self.file_bytes);
            match self.open_files.disk.open(&path)?.size()? {
                0 if index + 1 == bases.len() => drop(bases.pop()),
                found if found != expected => {
                    return Err(OpenError::FileSize { path, found, expected, setting });
                }
                _ if !bases[index].is_multiple_of(expected)
                    || bases[index] > i64::MAX as u64 / 2 =>
                {
                    let message = format!(
                        "{} is not named by an offset that {setting} allows",
                        path.display()
                    );
                    return Err(io::Error::other(message).into());
                }
                _ => {}
            }
        }
        Ok(bases)
    }

    pub fn modified(&self, base: u64) -> io::Result<EpochMillis> {
        self.open_files.disk.modified(&self.path(base)?)
    }

    fn handle(&self, base: u64) -> Option<Arc<dyn File>> {
        self.handles.lock().iter().rfind(|(known, _)| *known == base)?.1.upgrade()
    }

    fn handle_or(
        &self,
        offset: u64,
        open: impl FnOnce(&Path) -> io::Result<Arc<dyn File>>,
    ) -> io::Result<Arc<dyn File>> {
        let base = self.file_around(offset).start;
        if let Some(file) = self.handle(base) {
            return Ok(file);
        }
        let file = open(&self.path(base)?)?;
        let mut handles = self.handles.lock();
        handles.retain(|(_, handle)| handle.strong_count() > 0);
        handles.push((base, Arc::downgrade(&file)));
        drop(handles);
        self.open_files.keep(Arc::clone(&file));
        Ok(file)
    }

    pub fn open(&self, offset: u64) -> io::Result<Arc<dyn File>> {
        self.handle_or(offset, |path| self.open_files.disk.open(path))
    }

    pub fn open_or_create(&self, offset: u64) -> io::Result<Arc<dyn File>> {
        self.handle_or(offset, |path| {
            self.open_files.disk.create_directories(self.directory())?;
            self.open_files.disk.create(path, self.file_bytes)
        })
    }

    pub fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let file = self.file_around(offset);
            let (here, rest) = bytes.split_at(bytes.len().min((file.end - offset) as usize));
            self.open_or_create(offset)?.write(offset - file.start, here)?;
            (offset, bytes) = (file.end, rest);
        }
        Ok(())
    }

    /// Fills `out` from one file. Blocks.
    pub fn read_into(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.open(offset)?.read(offset % self.file_bytes, out)
    }

    /// Appends `spans` to `out`. None of them may cross from one file into the next.
    pub fn read(
        &self,
        mut spans: &[Span],
        reach: Reach,
        out: &mut Vec<u8>,
    ) -> Result<(), ReadError> {
        out.reserve(spans.iter().map(|span| span.len).sum());
        while let Some(first) = spans.first() {
            let covered = self.file_around(first.at);
            let inside = spans.iter().take_while(|span| covered.contains(&span.at));
            let local: Vec<_> =
                inside.map(|span| Span { at: span.at - covered.start, ..*span }).collect();
            spans = &spans[local.len()..];
            if reach == Reach::Memory {
                let file = self.handle(covered.start).ok_or(ReadError::Cold)?;
                if !file.read_cached(&local, out)? {
                    return Err(ReadError::Cold);
                }
                continue;
            }
            let file = self.open(covered.start)?;
            for span in local {
                let start = out.len();
                out.resize(start + span.len, 0);
                file.read(span.at, &mut out[start..])?;
            }
        }
        Ok(())
    }

    /// Syncs the files that hold `range`, and their names if one of them starts in it.
    pub fn sync(&self, range: Range<u64>) -> io::Result<()> {
        self.sync_content(range.clone())?;
        if range.start.next_multiple_of(self.file_bytes) < range.end {
            self.sync_names()?;
        }
        Ok(())
    }

    pub fn sync_content(&self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let bases =
            (self.file_around(range.start).start..range.end).step_by(self.file_bytes as usize);
        bases.into_iter().try_for_each(|base| self.open(base)?.sync())
    }

    pub fn sync_names(&self) -> io::Result<()> {
        let writable = &self.directories[..self.writable];
        writable.iter().try_for_each(|directory| self.open_files.disk.sync_directory(directory))
    }

    /// Durably removes all from `offset` on, so that none of it can pass for data later.
    pub fn cut(&self, offset: u64) -> io::Result<()> {
        let bases = self.list()?;
        for &base in bases.iter().rev().take_while(|&&base| base + self.file_bytes > offset) {
            if base > offset {
                self.remove(base)?;
            } else {
                let file = self.open_or_create(base)?;
                file.erase_from(offset - base)?;
                file.sync()?;
                self.sync_names()?;
            }
        }
        Ok(())
    }

    /// Removes the files that lie wholly below `offset`, oldest first.
    pub fn remove_below(&self, offset: u64) -> io::Result<()> {
        let bases = self.list()?.into_iter();
        bases
            .take_while(|base| base + self.file_bytes <= offset)
            .try_for_each(|base| self.remove(base))
    }

    /// Each removal is durable before the next, or a power cut could leave a gap.
    fn remove(&self, base: u64) -> io::Result<()> {
        let (disk, path) = (&self.open_files.disk, self.path(base)?);
        // Closed first, so that it is this thread which waits for the blocks to be freed.
        self.close_files(base..=base);
        disk.remove(&path)?;
        disk.sync_directory(path.parent().unwrap_or(&path))
    }

    pub fn remove_all(&self) -> io::Result<()> {
        self.close_files(..);
        self.open_files.disk.remove(self.directory())
    }

    /// A removed file keeps its space for as long as it is open.
    pub fn close_files(&self, bases: impl RangeBounds<u64>) {
        let handles: Vec<_> =
            self.handles.lock().extract_if(.., |(base, _)| bases.contains(base)).collect();
        // Held here, so that they are not closed under the lock.
        let files: Vec<_> = handles.iter().filter_map(|(_, handle)| handle.upgrade()).collect();
        if !files.is_empty() {
            let mut open = self.open_files.files.lock();
            open.retain(|file| !files.iter().any(|ours| Arc::ptr_eq(ours, file)));
        }
    }
}
