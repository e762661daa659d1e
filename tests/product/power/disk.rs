//! The simulated disk: a [`Medium`] behind the seam, with a fuse that ends a process's use of it.

use std::fmt::{self, Debug};
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use boostermq::clock::{EpochMillis, now_ms};
use boostermq::disk::{Disk, File, Space, Span};
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::medium::{Medium, NodeId, SECTOR_BYTES, pieces};

const CAPACITY_BYTES: u64 = 1 << 40;
const YEAR_MS: i64 = 365 * 86_400_000;

/// Picks, by path, the syncs that report success and do nothing.
pub type IgnoredSyncs = fn(&Path) -> bool;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Plenty,
    Full,
    /// Full, though `statvfs` does not say so.
    OverQuota,
}

struct Machine {
    medium: Medium,
    rng: Rng,
    ignored_syncs: IgnoredSyncs,
    /// The one process that may use the disk. Threads that an earlier one left behind get errors.
    process: u32,
    /// Those that change or sync something, by this process.
    operations: u64,
    fuse: u64,
    room: Room,
    has_been_full: bool,
    history: Vec<String>,
}

/// One process's view of the disk.
#[derive(Clone)]
pub struct SimulatedDisk {
    machine: Arc<Mutex<Machine>>,
    process: u32,
}

impl Debug for SimulatedDisk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the simulated disk of process {}", self.process)
    }
}

impl SimulatedDisk {
    pub fn new(rng: Rng, ignored_syncs: IgnoredSyncs) -> Self {
        let machine = Machine {
            medium: Medium::empty(),
            rng,
            ignored_syncs,
            process: 0,
            operations: 0,
            fuse: u64::MAX,
            room: Room::Plenty,
            has_been_full: false,
            history: Vec::new(),
        };
        Self { machine: Arc::new(Mutex::new(machine)), process: 0 }
    }

    /// Ends this process and gives the next one's view. What is unsynced stays so.
    pub fn for_next_process(&self) -> Self {
        let mut machine = self.machine.lock();
        machine.process += 1;
        (machine.operations, machine.fuse) = (0, u64::MAX);
        (machine.room, machine.has_been_full) = (Room::Plenty, false);
        Self { machine: Arc::clone(&self.machine), process: machine.process }
    }

    /// Lets the process do this many more operations. All later ones fail and have no effect.
    pub fn light_fuse(&self, operations: u64) {
        let mut machine = self.machine.lock();
        machine.fuse = machine.operations + operations;
    }

    pub fn kill(&self) {
        self.machine.lock().process += 1;
    }

    pub fn operations(&self) -> u64 {
        self.machine.lock().operations
    }

    pub fn is_alive(&self) -> bool {
        self.lock().is_ok()
    }

    /// Returns how many unsynced changes are lost.
    pub fn cut_power(&self) -> usize {
        let Machine { medium, rng, history, process, .. } = &mut *self.machine.lock();
        *process += 1;
        let losses = medium.cut(rng);
        history.push("THE POWER GOES".into());
        history.extend_from_slice(&losses);
        losses.len()
    }

    pub fn set_room(&self, room: Room) {
        let mut machine = self.machine.lock();
        machine.room = room;
        machine.has_been_full |= room != Room::Plenty;
        machine.history.push(format!("ROOM: {room:?}"));
    }

    pub fn has_been_full(&self) -> bool {
        self.machine.lock().has_been_full
    }

    /// Makes each file in `directory` a year old that is named by an offset and ends by `offset`.
    pub fn age_files_below(&self, directory: &Path, offset: u64) {
        let Machine { medium, history, .. } = &mut *self.machine.lock();
        history.push(format!("AGED below {offset}"));
        for (name, file) in medium.entries(medium.find(directory).unwrap()).unwrap().clone() {
            let (base, file) = (name.to_string_lossy().parse::<u64>(), &mut medium.nodes[file]);
            if file.seen.len > 0 && base.is_ok_and(|base| base + file.seen.len <= offset) {
                file.modified = now_ms() - YEAR_MS;
            }
        }
    }

    pub fn note(&self, event: String) {
        self.machine.lock().history.push(event);
    }

    /// Every operation and every loss, a line each.
    pub fn history(&self) -> String {
        self.machine.lock().history.join("\n")
    }

    fn lock(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        let is_alive = machine.process == self.process && machine.operations <= machine.fuse;
        is_alive.then_some(machine).ok_or_else(|| io::Error::other("the disk is gone"))
    }

    fn look<T>(&self, path: &Path, look: impl FnOnce(&Medium) -> io::Result<T>) -> io::Result<T> {
        look(&self.lock()?.medium).map_err(|error| naming(path, &error))
    }

    fn operate<T>(
        &self,
        action: fmt::Arguments<'_>,
        path: &Path,
        operation: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        self.lock()?.operations += 1;
        let mut machine = self.lock()?;
        let outcome = operation(&mut machine);
        let failure = outcome.as_ref().err().map(|error| format!(": {error}")).unwrap_or_default();
        machine.history.push(format!("{action} {}{failure}", path.display()));
        outcome.map_err(|error| naming(path, &error))
    }

    /// A sync takes time, and covers only what was there when it began. `None` syncs everything.
    fn sync(&self, path: &Path, node: Option<NodeId>) -> io::Result<()> {
        let (until, micros) = {
            let mut machine = self.lock()?;
            (machine.medium.next_stamp, [0, 0, 0, 0, 0, 100, 300, 3000][machine.rng.usize(..8)])
        };
        std::thread::sleep(Duration::from_micros(micros));
        self.operate(format_args!("sync"), path, |machine| {
            let nodes = &mut machine.medium.nodes;
            let covered = node.map_or(0..nodes.len(), |node| node..node + 1);
            for node in &mut nodes[covered] {
                if !(machine.ignored_syncs)(&node.path) {
                    node.sync(until);
                }
            }
            Ok(())
        })
    }

    fn file(&self, path: &Path, node: NodeId) -> Arc<dyn File> {
        Arc::new(SimulatedFile { disk: self.clone(), path: path.into(), node })
    }
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Machine {
    /// Even a full disk may have room for a name or a length.
    fn take_room_for_metadata(&mut self) -> io::Result<()> {
        let has_room = self.room == Room::Plenty || self.rng.bool();
        has_room.then_some(()).ok_or(ErrorKind::StorageFull.into())
    }

    fn find_or_make(&mut self, path: &Path, is_directory: bool) -> io::Result<NodeId> {
        self.medium.find(path).or_else(|_| {
            self.take_room_for_metadata()?;
            self.medium.make(path, is_directory)
        })
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.look(path, |medium| Ok(self.file(path, medium.find(path)?)))
    }

    fn create(&self, path: &Path, len: u64) -> io::Result<Arc<dyn File>> {
        let node = self
            .operate(format_args!("create"), path, |machine| machine.find_or_make(path, false))?;
        let file = self.file(path, node);
        if file.size()? < len {
            self.operate(format_args!("extend"), path, |machine| {
                machine.take_room_for_metadata().map(|()| machine.medium.grow(node, len))
            })?;
        }
        Ok(file)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.look(path, |medium| Ok(medium.find(path).is_ok()))
    }

    fn modified(&self, path: &Path) -> io::Result<EpochMillis> {
        self.look(path, |medium| Ok(medium.nodes[medium.find(path)?].modified))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let available = if self.lock()?.room == Room::Full { 0 } else { CAPACITY_BYTES / 10 * 9 };
        Ok(Space { used: CAPACITY_BYTES - available, available })
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.look(directory, |medium| {
            let Ok(node) = medium.find(directory) else { return Ok(Vec::new()) };
            Ok(medium.entries(node)?.keys().map(|name| name.to_string_lossy().into()).collect())
        })
    }

    fn create_directories(&self, directory: &Path) -> io::Result<()> {
        if let (Some(parent), false) = (directory.parent(), self.exists(directory)?) {
            self.create_directories(parent)?;
            self.operate(format_args!("create"), directory, |machine| {
                machine.find_or_make(directory, true)
            })?;
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if !self.exists(path)? {
            return Ok(());
        }
        self.operate(format_args!("remove"), path, |machine| machine.medium.remove(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate(format_args!("rename to"), to, |machine| machine.medium.rename(from, to))
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.sync(directory, Some(self.look(directory, |medium| medium.find(directory))?))
    }

    fn sync_file_system(&self, directory: &Path) -> io::Result<()> {
        self.sync(&directory.join("(whole file system)"), None)
    }
}

#[derive(Debug)]
struct SimulatedFile {
    disk: SimulatedDisk,
    path: Box<Path>,
    node: NodeId,
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        self.disk.look(&self.path, |medium| Ok(medium.nodes[self.node].seen.len))
    }

    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.disk.look(&self.path, |medium| medium.nodes[self.node].seen.read(at, out))
    }

    fn read_cached(&self, spans: &[Span], out: &mut Vec<u8>) -> io::Result<bool> {
        Ok(spans.iter().all(|span| {
            let start = out.len();
            out.resize(start + span.len, 0);
            self.read(span.at, &mut out[start..]).is_ok()
        }))
    }

    fn write_vectored(&self, at: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let action = format_args!("write {at}..{} of", at + bytes.len() as u64);
        self.disk.operate(action, &self.path, |Machine { medium, room, .. }| {
            let file = &medium.nodes[self.node];
            let first_without_room = pieces(at, bytes.len()).find(|(number, ..)| {
                *room != Room::Plenty
                    && !file.seen.sectors.contains_key(number)
                    && !file.reserved.contains(number)
            });
            let written = first_without_room.map_or(bytes.len(), |(.., in_span)| in_span.start);
            if written > 0 {
                medium.write(self.node, at, &bytes[..written]);
            }
            (written == bytes.len()).then_some(()).ok_or(ErrorKind::StorageFull.into())
        })
    }

    fn reserve(&self, span: Span) -> io::Result<()> {
        self.disk.operate(format_args!("reserve in"), &self.path, |machine| {
            (machine.room == Room::Plenty).then_some(()).ok_or(ErrorKind::StorageFull)?;
            machine.medium.nodes[self.node].reserved =
                span.at / SECTOR_BYTES..span.end().div_ceil(SECTOR_BYTES);
            Ok(())
        })
    }

    fn erase_from(&self, at: u64) -> io::Result<()> {
        self.disk.operate(format_args!("erase from {at} of"), &self.path, |machine| {
            machine.medium.erase_from(self.node, at);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync(&self.path, Some(self.node))
    }

    fn try_lock(&self) -> io::Result<bool> {
        // Only the newest process can reach the disk.
        self.disk.lock().map(|_| true)
    }
}
