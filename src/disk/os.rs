//! The real disk, on Linux.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fs, slice};

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::RwLock;
use rustix::fs::FallocateFlags;
use rustix::io::{Errno, ReadWriteFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Disk, File, Space, Span};
use crate::clock::EpochMillis;

/// Below this many spans, a system call for each is cheaper than asking what is resident.
const MIN_MAPPED_SPANS: usize = 4;
/// Asking costs time for each page between the spans too, so they must lie this close on average.
const MAX_PAGES_PER_MAPPED_SPAN: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct OsDisk;

trait Context<T> {
    fn context(self, action: &str, path: &Path) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &str, path: &Path) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let kind = match error.raw_os_error() {
                Some(libc::EDQUOT) => ErrorKind::StorageFull,
                Some(libc::EMFILE | libc::ENFILE) => ErrorKind::ResourceBusy,
                _ => error.kind(),
            };
            io::Error::new(kind, format!("cannot {action} {}: {error}", path.display()))
        })
    }
}

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile::open(path, fs::File::options().read(true).write(true))?))
    }

    fn create(&self, path: &Path, len: u64) -> io::Result<Arc<dyn File>> {
        let file = OsFile::open(path, fs::File::options().read(true).write(true).create(true))?;
        if file.size()? < len {
            file.file.set_len(len).context("extend", path)?;
        }
        Ok(Arc::new(file))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path).context("look for", path)
    }

    fn modified(&self, path: &Path) -> io::Result<EpochMillis> {
        let metadata = fs::metadata(path).context("look at", path)?;
        Ok(metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000))
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(directory).context("measure", directory)?;
        Ok(Space {
            used: stats.f_blocks.saturating_sub(stats.f_bfree) * stats.f_frsize,
            available: stats.f_bavail * stats.f_frsize,
        })
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.context("list", directory)?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>().context("list", directory)?;
        names.sort_unstable();
        Ok(names)
    }

    fn create_directories(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir_all(directory).context("create", directory)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
            result => result,
        }
        .context("remove", path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).context("rename", from)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let handle = fs::File::open(directory).context("open", directory)?;
        handle.sync_all().map_err(io::Error::other).context("sync", directory)
    }

    fn sync_file_system(&self, directory: &Path) -> io::Result<()> {
        let handle = fs::File::open(directory).context("open", directory)?;
        rustix::fs::syncfs(handle)
            .map_err(io::Error::other)
            .context("sync the file system of", directory)
    }
}

#[derive(Debug)]
pub(super) struct OsFile {
    file: fs::File,
    path: PathBuf,
    /// Made at the first read of many spans, which it serves four times faster than `pread`.
    map: OnceLock<Option<MmapRaw>>,
    /// Erasing may shrink the file for a moment, which would fault a read of the mapping.
    erasing: RwLock<()>,
    has_lock: AtomicBool,
}

/// Java takes a record lock on the first byte, which `flock` would not see.
fn first_byte() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
    }
}

impl OsFile {
    pub(super) fn open(path: &Path, options: &fs::OpenOptions) -> io::Result<Self> {
        Ok(Self {
            file: options.open(path).context("open", path)?,
            path: path.to_owned(),
            map: OnceLock::new(),
            erasing: RwLock::new(()),
            has_lock: AtomicBool::new(false),
        })
    }

    pub(super) fn is_locked(&self) -> io::Result<bool> {
        let mut lock = first_byte();
        nix::fcntl::fcntl(&self.file, nix::fcntl::F_OFD_GETLK(&mut lock))
            .context("ask about the lock on", &self.path)?;
        Ok(i32::from(lock.l_type) != libc::F_UNLCK)
    }

    /// Copies `spans` out of the mapping if that pays and all their pages are in memory.
    fn copy_mapped(&self, spans: &[Span], out: &mut Vec<u8>) -> Option<()> {
        let page = rustix::param::page_size();
        let start = spans.first()?.at as usize / page * page;
        let end = spans.last()?.end() as usize;
        let pages = end.checked_sub(start)?.div_ceil(page);
        if spans.len() < MIN_MAPPED_SPANS || pages > spans.len() * MAX_PAGES_PER_MAPPED_SPAN {
            return None;
        }
        let _whole = self.erasing.try_read()?;
        let map = self.map.get_or_init(|| MmapOptions::new().map_raw_read_only(&self.file).ok());
        let map = map.as_ref().filter(|map| end <= map.len())?;
        let mut resident = vec![0_u8; pages];
        // SAFETY: `start..end` is page-aligned at its start and lies within the mapping, and
        // `resident` has a byte for each of its pages.
        let failed = unsafe {
            libc::mincore(map.as_mut_ptr().add(start).cast(), end - start, resident.as_mut_ptr())
        };
        let is_resident = |span: &Span| {
            let first = (span.at as usize).checked_sub(start)? / page;
            let last = (span.end() as usize - start).div_ceil(page);
            Some(
                span.end() as usize <= end
                    && resident.get(first..last)?.iter().all(|state| state & 1 == 1),
            )
        };
        if failed != 0 || !spans.iter().all(|span| is_resident(span) == Some(true)) {
            return None;
        }
        for span in spans {
            // SAFETY: the span lies within the mapping, as checked above. The file is not being
            // erased, callers read only bytes whose writing has finished, and the store's lock
            // keeps other brokers out.
            out.extend_from_slice(unsafe {
                slice::from_raw_parts(map.as_ptr().add(span.at as usize), span.len)
            });
        }
        Some(())
    }
}

impl Drop for OsFile {
    /// Closing is not enough: a child that another thread has just forked shares the lock.
    fn drop(&mut self) {
        if *self.has_lock.get_mut() {
            let unlock = libc::flock { l_type: libc::F_UNLCK as _, ..first_byte() };
            let _ = nix::fcntl::fcntl(&self.file, nix::fcntl::F_OFD_SETLK(&unlock));
        }
    }
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata().context("measure", &self.path)?.len())
    }

    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, at).context("read", &self.path)
    }

    fn read_cached(&self, spans: &[Span], out: &mut Vec<u8>) -> io::Result<bool> {
        if self.copy_mapped(spans, out).is_some() {
            return Ok(true);
        }
        for span in spans {
            let start = out.len();
            out.resize(start + span.len, 0);
            let target = &mut [IoSliceMut::new(&mut out[start..])];
            match rustix::io::preadv2(&self.file, target, span.at, ReadWriteFlags::NOWAIT) {
                Ok(len) if len == span.len => {}
                // Some file systems cannot tell; there every read takes the slow way.
                Ok(_) | Err(Errno::AGAIN | Errno::INTR | Errno::OPNOTSUPP | Errno::NOSYS) => {
                    return Ok(false);
                }
                Err(error) => return Err(error).context("read", &self.path),
            }
        }
        Ok(true)
    }

    fn write_vectored(&self, mut at: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let len = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, parts, at))
                .context("write", &self.path)?;
            if len == 0 {
                return Err(ErrorKind::WriteZero).context("write", &self.path);
            }
            IoSlice::advance_slices(&mut parts, len);
            at += len as u64;
        }
        Ok(())
    }

    fn reserve(&self, span: Span) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, span.at, span.len as u64)
        {
            Err(Errno::OPNOTSUPP | Errno::INTR) => Ok(()),
            result => result.context("reserve space in", &self.path),
        }
    }

    fn erase_from(&self, at: u64) -> io::Result<()> {
        let (size, _unmapped) = (self.size()?, self.erasing.write());
        if at >= size {
            return Ok(());
        }
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match rustix::fs::fallocate(&self.file, punch, at, size - at) {
            Err(Errno::OPNOTSUPP) => self.file.set_len(at).and_then(|()| self.file.set_len(size)),
            result => result.map_err(io::Error::from),
        }
        .context("erase the end of", &self.path)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(io::Error::other).context("sync", &self.path)
    }

    fn try_lock(&self) -> io::Result<bool> {
        match nix::fcntl::fcntl(&self.file, nix::fcntl::F_OFD_SETLK(&first_byte())) {
            Ok(_) => {
                self.has_lock.store(true, Ordering::Relaxed);
                Ok(true)
            }
            Err(nix::Error::EAGAIN | nix::Error::EACCES) => Ok(false),
            Err(error) => Err(error).context("lock", &self.path),
        }
    }
}

/// Like `replace_file`, but a new file is for its owner alone, and an old one keeps its mode.
pub fn replace_secret_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path =
        &fs::canonicalize(path).or_else(|_| std::path::absolute(path)).context("find", path)?;
    let (disk, directory, draft): (&dyn Disk, _, _) =
        (&OsDisk, path.parent().unwrap_or(path), path.with_added_extension("tmp"));
    disk.create_directories_durably(directory)?;
    disk.remove(&draft)?;
    let mode = fs::metadata(path).map_or(0o600, |old| old.mode() & 0o777);
    let file = OsFile::open(&draft, fs::File::options().write(true).create_new(true).mode(mode))?;
    file.write(0, bytes)?;
    file.sync()?;
    disk.rename(&draft, path)?;
    disk.sync_directory(directory)
}

/// Lifts the limit on open files as far as allowed, as a JVM does, and returns it.
pub fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if raised.is_ok() { maximum } else { current }.unwrap_or(u64::MAX)
}
