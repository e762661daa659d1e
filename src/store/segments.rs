//! One long run of bytes, kept as files of equal length, each named by its first offset.
//!
//! Invariant: every file has its full length from its creation on, and reads as zeros where it
//! is unwritten. Java refuses to start on anything else.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::error::{OpenError, ReadError};
use crate::disk::{Disk, File, Span};

/// How far a read may go for its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Never waits for the device, so an async worker may call it.
    Memory,
    Disk,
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
    directory: PathBuf,
    file_bytes: u64,
    handles: Mutex<Vec<(u64, Weak<dyn File>)>>,
}

impl Segments {
    pub fn new(open_files: Arc<OpenFiles>, directory: PathBuf, file_bytes: u64) -> Self {
        Self { open_files, directory, file_bytes, handles: Mutex::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    /// The offsets that the file holding `offset` covers.
    pub fn file_around(&self, offset: u64) -> Range<u64> {
        let base = offset - offset % self.file_bytes;
        base..base + self.file_bytes
    }

    fn path(&self, base: u64) -> PathBuf {
        self.directory.join(format!("{base:020}"))
    }

    /// The first offset of each file, ascending.
    pub fn list(&self) -> io::Result<Vec<u64>> {
        let names = self.open_files.disk.list(&self.directory)?;
        Ok(names
            .iter()
            .filter(|name| name.len() == 20)
            .filter_map(|name| name.parse().ok())
            .collect())
    }

    /// Like [`Segments::list`], but first makes sure that the files fit `setting`.
    pub fn list_checked(&self, setting: &'static str) -> Result<Vec<u64>, OpenError> {
        let bases = self.list()?;
        for &base in &bases {
            let path = self.path(base);
            match self.open_files.disk.open(&path)?.size()? {
                // A crash came between making the file and giving it its length.
                0 if bases.last() == Some(&base) => {
                    self.open_files.disk.create(&path, self.file_bytes)?.sync()?
                }
                found if found == self.file_bytes => {}
                found => {
                    return Err(OpenError::FileSize {
                        path,
                        found,
                        expected: self.file_bytes,
                        setting,
                    });
                }
            }
        }
        Ok(bases)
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
        let file = open(&self.path(base))?;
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
            self.open_files.disk.create_directories(&self.directory)?;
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
        if range.is_empty() {
            return Ok(());
        }
        for base in
            (self.file_around(range.start).start..range.end).step_by(self.file_bytes as usize)
        {
            self.open(base)?.sync()?;
        }
        if range.start.next_multiple_of(self.file_bytes) < range.end {
            self.open_files.disk.sync_directory(&self.directory)?;
        }
        Ok(())
    }

    /// Durably removes all from `offset` on, so that none of it can pass for data later.
    pub fn cut(&self, offset: u64) -> io::Result<()> {
        let bases = self.list()?;
        for &base in bases.iter().rev().take_while(|&&base| base + self.file_bytes > offset) {
            if base > offset {
                self.close_files();
                self.open_files.disk.remove(&self.path(base))?;
            } else {
                let file = self.open(base)?;
                file.erase_from(offset - base)?;
                file.sync()?;
            }
        }
        if bases.is_empty() { Ok(()) } else { self.open_files.disk.sync_directory(&self.directory) }
    }

    /// Removes the files that lie wholly below `offset`, oldest first.
    pub fn remove_below(&self, offset: u64) -> io::Result<()> {
        for base in self.list()?.into_iter().take_while(|base| base + self.file_bytes <= offset) {
            self.close_files();
            self.open_files.disk.remove(&self.path(base))?;
        }
        Ok(())
    }
    pub fn remove_all(&self) -> io::Result<()> {
        self.close_files();
        self.open_files.disk.remove(&self.directory)
    }

    /// A removed file keeps its space for as long as it is open.
    pub fn close_files(&self) {
        let handles = std::mem::take(&mut *self.handles.lock());
        let is_ours = |file: &Arc<dyn File>| {
            handles.iter().any(|(_, handle)| std::ptr::addr_eq(handle.as_ptr(), Arc::as_ptr(file)))
        };
        if !handles.is_empty() {
            self.open_files.files.lock().retain(|file| !is_ours(file));
        }
    }
}
