//! The real disk, with switches to stall or fail it.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use boostermq::disk::{Disk, File, OsDisk, Space, Span};

#[derive(Debug, Default)]
pub struct Switches {
    /// Nothing more reaches the files, as if the process had been killed.
    pub dead: AtomicBool,
    pub log_syncs_fail: AtomicBool,
    /// Every read has to wait for the device.
    pub cold: AtomicBool,
    pub log_syncs_begun: AtomicUsize,
    /// How full the disk claims to be.
    pub used_percent: AtomicUsize,
    pub space_checks: AtomicUsize,
    stalled: Mutex<bool>,
    resumed: Condvar,
}

impl Switches {
    pub fn stall_log_syncs(&self, stalled: bool) {
        *self.stalled.lock().unwrap() = stalled;
        self.resumed.notify_all();
    }

    fn alive(&self) -> io::Result<()> {
        if self.dead.load(SeqCst) { Err(io::Error::other("the disk is gone")) } else { Ok(()) }
    }
}

#[derive(Debug)]
struct TestDisk(Arc<Switches>);

pub fn test_disk() -> (Arc<dyn Disk>, Arc<Switches>) {
    let switches = Arc::<Switches>::default();
    (Arc::new(TestDisk(switches.clone())), switches)
}

impl TestDisk {
    fn wrap(&self, path: &Path, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(TestFile {
            file,
            is_log: path.parent().unwrap().ends_with("commitlog"),
            switches: self.0.clone(),
        })
    }
}

impl Disk for TestDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, OsDisk.open(path)?))
    }
    fn create(&self, path: &Path, len: u64) -> io::Result<Arc<dyn File>> {
        self.0.alive()?;
        Ok(self.wrap(path, OsDisk.create(path, len)?))
    }
    fn exists(&self, path: &Path) -> io::Result<bool> {
        OsDisk.exists(path)
    }
    fn modified(&self, path: &Path) -> io::Result<i64> {
        OsDisk.modified(path)
    }
    fn space(&self, _: &Path) -> io::Result<Space> {
        self.0.space_checks.fetch_add(1, SeqCst);
        let used = self.0.used_percent.load(SeqCst) as u64;
        Ok(Space { used: used << 30, available: (100 - used) << 30 })
    }
    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(directory)
    }
    fn create_directories(&self, directory: &Path) -> io::Result<()> {
        self.0.alive().and_then(|()| OsDisk.create_directories(directory))
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.alive().and_then(|()| OsDisk.remove(path))
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.alive().and_then(|()| OsDisk.rename(from, to))
    }
    // Syncs are not passed on: no test here cuts the power, and they are slow.
    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        self.0.alive()
    }
    fn sync_file_system(&self, _: &Path) -> io::Result<()> {
        self.0.alive()
    }
}

#[derive(Debug)]
struct TestFile {
    file: Arc<dyn File>,
    is_log: bool,
    switches: Arc<Switches>,
}

impl File for TestFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }
    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read(at, out)
    }
    fn read_cached(&self, spans: &[Span], out: &mut Vec<u8>) -> io::Result<bool> {
        Ok(!self.switches.cold.load(SeqCst) && self.file.read_cached(spans, out)?)
    }
    fn write_vectored(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.switches.alive().and_then(|()| self.file.write_vectored(at, parts))
    }
    fn reserve(&self, _: Span) -> io::Result<()> {
        self.switches.alive()
    }
    fn erase_from(&self, at: u64) -> io::Result<()> {
        self.switches.alive().and_then(|()| self.file.erase_from(at))
    }
    fn sync(&self) -> io::Result<()> {
        let switches = &self.switches;
        if self.is_log {
            switches.log_syncs_begun.fetch_add(1, SeqCst);
            let stalled = switches.stalled.lock().unwrap();
            drop(
                switches
                    .resumed
                    .wait_timeout_while(stalled, super::PATIENCE, |stalled| *stalled)
                    .unwrap(),
            );
            if switches.log_syncs_fail.load(SeqCst) {
                return Err(io::Error::other("the device reported an error"));
            }
        }
        switches.alive()
    }
    fn try_lock(&self) -> io::Result<bool> {
        self.file.try_lock()
    }
}
