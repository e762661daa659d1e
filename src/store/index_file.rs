//! One file of the key index: a hash table whose chains run from newer entries to older.
//!
//! ```text
//! header: first time: i64 | last time: i64 | first offset: u64 | last offset: u64
//!         | slots in use: u32 | next entry: u32
//! slots:  newest entry: u32, each
//! entry:  hash: u32 | log offset: u64 | seconds after the first time: i32 | older entry: u32
//! ```
//!
//! Entry 0 means "none". Invariant: entries are durable before the slots that name them, and
//! slots before the header. So the header says what a crash left, and slots ahead of it can be
//! walked back.

use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::queue_files::partition_point;
use super::segments::Reach;
use crate::clock::EpochMillis;
use crate::disk::{File, Span};
use crate::message::LogOffset;

const HEADER_BYTES: u64 = 40;
const ENTRY_BYTES: u64 = 20;
/// Slots are written back in groups of this many.
const GROUP_SLOTS: usize = 1024;
const GROUPS_PER_WRITE: usize = 256;
/// An async worker leaves a longer walk to another thread.
const MAX_QUICK_STEPS: usize = 128;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub slots: u32,
    pub entries: u32,
}

impl Geometry {
    pub fn file_bytes(self) -> u64 {
        self.entry_at(self.entries)
    }

    fn entry_at(self, number: u32) -> u64 {
        slot_at(self.slots as usize) + u64::from(number) * ENTRY_BYTES
    }

    fn slot_of(self, hash: u32) -> usize {
        (hash % self.slots) as usize
    }
}

fn slot_at(slot: usize) -> u64 {
    HEADER_BYTES + slot as u64 * 4
}

#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub hash: u32,
    pub log_offset: LogOffset,
    pub store_ms: EpochMillis,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Header {
    first_ms: EpochMillis,
    pub last_ms: EpochMillis,
    first_offset: LogOffset,
    pub last_offset: LogOffset,
    used_slots: u32,
    next_entry: u32,
}

impl Header {
    pub fn is_empty(&self) -> bool {
        self.next_entry <= 1
    }

    fn save(&self, file: &dyn File) -> io::Result<()> {
        let mut bytes = Vec::new();
        bytes.put_i64(self.first_ms);
        bytes.put_i64(self.last_ms);
        bytes.put_u64(self.first_offset);
        bytes.put_u64(self.last_offset);
        bytes.put_u32(self.used_slots);
        bytes.put_u32(self.next_entry);
        file.write(0, &bytes)?;
        file.sync()
    }
}

/// A file to search.
#[derive(Debug, Clone)]
pub struct IndexFile {
    file: Arc<dyn File>,
    geometry: Geometry,
    pub header: Header,
}

impl IndexFile {
    pub fn open(file: Arc<dyn File>, geometry: Geometry) -> io::Result<Self> {
        let mut bytes = [0; HEADER_BYTES as usize];
        file.read(0, &mut bytes)?;
        let mut bytes = &bytes[..];
        let header = Header {
            first_ms: bytes.get_i64(),
            last_ms: bytes.get_i64(),
            first_offset: bytes.get_u64(),
            last_offset: bytes.get_u64(),
            used_slots: bytes.get_u32(),
            next_entry: bytes.get_u32().clamp(1, geometry.entries),
        };
        Ok(Self { file, geometry, header })
    }

    /// Fails with `WouldBlock` if the bytes are out of `reach`.
    fn read<const N: usize>(&self, at: u64, reach: Reach) -> io::Result<[u8; N]> {
        let (mut bytes, mut cached) = ([0; N], Vec::new());
        if reach == Reach::Disk {
            return self.file.read(at, &mut bytes).map(|()| bytes);
        }
        let is_cached = self.file.read_cached(&[Span { at, len: N }], &mut cached)?;
        cached.try_into().ok().filter(|_| is_cached).ok_or(io::ErrorKind::WouldBlock.into())
    }

    /// An entry, with its time rounded down by up to a second, and the next in its chain.
    fn entry(&self, number: u32, reach: Reach) -> io::Result<(Key, u32)> {
        let mut bytes = [0; ENTRY_BYTES as usize];
        if number < self.geometry.entries {
            bytes = self.read(self.geometry.entry_at(number), reach)?;
        }
        let (key, older) = self.decode(&bytes);
        // A link that does not lead back could make a circle.
        Ok((key, if older < number { older } else { 0 }))
    }

    fn decode(&self, mut bytes: &[u8]) -> (Key, u32) {
        let (hash, log_offset) = (bytes.get_u32(), bytes.get_u64());
        let store_ms = self.header.first_ms.saturating_add(i64::from(bytes.get_i32()) * 1000);
        (Key { hash, log_offset, store_ms }, bytes.get_u32())
    }

    /// Makes the header end before the keys from `offset` on, unless that leaves none. The slots
    /// are walked back when the file is resumed.
    pub fn cut(
        mut self,
        offset: LogOffset,
        store_time: impl Fn(LogOffset) -> Option<EpochMillis>,
    ) -> io::Result<bool> {
        let is_kept =
            |number| self.entry(number as u32, Reach::Disk).map(|(key, _)| key.log_offset < offset);
        self.header.next_entry = partition_point(1..self.header.next_entry.into(), is_kept)? as u32;
        if self.header.is_empty() {
            return Ok(false);
        }
        let (last, _) = self.entry(self.header.next_entry - 1, Reach::Disk)?;
        self.header.last_offset = last.log_offset;
        self.header.last_ms = store_time(last.log_offset).unwrap_or(last.store_ms);
        self.header.save(&*self.file).map(|()| true)
    }

    /// Walks the chain from `head`, or else from the stored slot, showing `visit` each record that
    /// may have `hash` and `times`.
    pub fn search<B>(
        &self,
        head: Option<u32>,
        hash: u32,
        times: &RangeInclusive<EpochMillis>,
        reach: Reach,
        visit: &mut impl FnMut(LogOffset) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        if self.header.last_ms < *times.start() || self.header.first_ms > *times.end() {
            return Ok(ControlFlow::Continue(()));
        }
        let stored = || self.read(slot_at(self.geometry.slot_of(hash)), reach);
        let (mut head, mut steps) = (head.map_or_else(|| stored().map(u32::from_be_bytes), Ok)?, 0);
        while head != 0 {
            steps += 1;
            if reach == Reach::Memory && steps > MAX_QUICK_STEPS {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let (key, older) = self.entry(head, reach)?;
            if key.store_ms.saturating_add(1000) <= *times.start() {
                break;
            }
            if key.hash == hash
                && key.store_ms <= *times.end()
                && let ControlFlow::Break(value) = visit(key.log_offset)
            {
                return Ok(ControlFlow::Break(value));
            }
            head = older;
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Reads a file's keys in the order of the log, and follows its chains along the way.
#[derive(Debug)]
pub struct Audit {
    index: IndexFile,
    slots: Vec<u32>,
    next_entry: u32,
    broken_links: u64,
}

impl Audit {
    pub fn new(index: IndexFile) -> Self {
        Self {
            slots: vec![0; index.geometry.slots as usize],
            index,
            next_entry: 1,
            broken_links: 0,
        }
    }

    /// The next few keys, and none at the end.
    pub fn read(&mut self) -> io::Result<Vec<Key>> {
        let IndexFile { file, geometry, header } = &self.index;
        let mut bytes = vec![
            0;
            ((header.next_entry - self.next_entry).min(8192) as u64 * ENTRY_BYTES)
                as usize
        ];
        file.read(geometry.entry_at(self.next_entry), &mut bytes)?;
        let follow = |entry: &[u8; ENTRY_BYTES as usize]| {
            let (key, older) = self.index.decode(entry);
            let head =
                std::mem::replace(&mut self.slots[geometry.slot_of(key.hash)], self.next_entry);
            self.broken_links += u64::from(head != older);
            self.next_entry += 1;
            key
        };
        Ok(bytes.as_chunks().0.iter().map(follow).collect())
    }

    /// How many links and slots are wrong, once all keys are read.
    pub fn finish(self) -> io::Result<u64> {
        let mut bytes = vec![0; 4 * self.slots.len()];
        self.index.file.read(slot_at(0), &mut bytes)?;
        let stored = bytes.as_chunks().0.iter().map(|head| u32::from_be_bytes(*head));
        // A broker that is running, or has crashed, may have slots ahead of the header.
        let ahead = self.next_entry..self.index.geometry.entries;
        let wrong = stored
            .zip(&self.slots)
            .filter(|(stored, head)| stored != *head && !ahead.contains(stored));
        Ok(self.broken_links + wrong.count() as u64)
    }
}

/// The file that takes new keys. Its slots are in memory, since each key changes one at random.
#[derive(Debug)]
pub struct GrowingFile {
    pub index: IndexFile,
    slots: Vec<u32>,
    changed_groups: Vec<bool>,
}

impl GrowingFile {
    pub fn empty(index: IndexFile) -> Self {
        let slots = vec![0; index.geometry.slots as usize];
        Self { changed_groups: vec![false; slots.len().div_ceil(GROUP_SLOTS)], slots, index }
    }

    pub fn resume(index: IndexFile) -> io::Result<Self> {
        let mut growing = Self::empty(index);
        let (mut bytes, step) = (Vec::new(), GROUP_SLOTS * GROUPS_PER_WRITE);
        for first in (0..growing.slots.len()).step_by(step) {
            bytes.resize(step.min(growing.slots.len() - first) * 4, 0);
            growing.index.file.read(slot_at(first), &mut bytes)?;
            for (slot, stored) in (first..).zip(bytes.as_chunks().0) {
                let mut head = u32::from_be_bytes(*stored);
                while head >= growing.index.header.next_entry {
                    head = growing.index.entry(head, Reach::Disk)?.1;
                    growing.changed_groups[slot / GROUP_SLOTS] = true;
                }
                // Pages of slots that are all empty stay untouched, and cost no memory.
                if head != 0 {
                    growing.slots[slot] = head;
                }
            }
        }
        // The entries that were walked back through are about to be overwritten.
        growing.commit()?;
        Ok(growing)
    }

    pub fn head(&self, hash: u32) -> u32 {
        self.slots[self.index.geometry.slot_of(hash)]
    }

    /// How many more keys fit.
    pub fn room(&self) -> usize {
        (self.index.geometry.entries - self.index.header.next_entry) as usize
    }

    /// Adds keys that fit in [`GrowingFile::room`]: all of them, or after an error none.
    pub fn add(&mut self, keys: &[Key]) -> io::Result<()> {
        let IndexFile { file, geometry, header: saved } = &mut self.index;
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(()) };
        let mut header = *saved;
        if header.is_empty() {
            (header.first_ms, header.first_offset) = (first.store_ms, first.log_offset);
        }
        (header.last_ms, header.last_offset) = (last.store_ms, last.log_offset);
        // A loop of its own, short enough for the processor to overlap its cache misses.
        let swap_in = |(number, key): (u32, &Key)| {
            let slot = geometry.slot_of(key.hash);
            self.changed_groups[slot / GROUP_SLOTS] = true;
            std::mem::replace(&mut self.slots[slot], number)
        };
        let olders: Vec<_> = (header.next_entry..).zip(keys).map(swap_in).collect();
        let mut bytes = Vec::with_capacity(keys.len() * ENTRY_BYTES as usize);
        for (key, &older) in keys.iter().zip(&olders) {
            header.used_slots = header.used_slots.wrapping_add((older == 0).into());
            bytes.put_u32(key.hash);
            bytes.put_u64(key.log_offset);
            bytes.put_i32(
                (key.store_ms.saturating_sub(header.first_ms) / 1000).clamp(0, i32::MAX.into())
                    as i32,
            );
            bytes.put_u32(older);
        }
        if let Err(error) = file.write(geometry.entry_at(header.next_entry), &bytes) {
            for (key, older) in keys.iter().zip(olders).rev() {
                self.slots[geometry.slot_of(key.hash)] = older;
            }
            return Err(error);
        }
        header.next_entry += keys.len() as u32;
        *saved = header;
        Ok(())
    }

    pub fn has_changed(&self) -> bool {
        self.changed_groups.contains(&true)
    }

    pub fn commit(&mut self) -> io::Result<()> {
        if !self.has_changed() {
            return Ok(());
        }
        let IndexFile { file, header, .. } = &self.index;
        file.sync()?;
        let mut first = 0;
        for run in self
            .changed_groups
            .chunks(GROUPS_PER_WRITE)
            .flat_map(|groups| groups.chunk_by(|a, b| a == b))
        {
            let end = (first + run.len() * GROUP_SLOTS).min(self.slots.len());
            if run[0] {
                let slots: Vec<_> =
                    self.slots[first..end].iter().map(|head| head.to_be_bytes()).collect();
                file.write(slot_at(first), slots.as_flattened())?;
            }
            first = end;
        }
        file.sync()?;
        header.save(&**file)?;
        self.changed_groups.fill(false);
        Ok(())
    }
}
