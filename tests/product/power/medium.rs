//! Files and directories in memory, each in two states: as programs see it, and as the device has it.
//!
//! What lies between the two is a list of changes. A sync applies those of one file or directory,
//! and a power cut applies any subset, which drops, tears and reorders them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use boostermq::clock::{EpochMillis, now_ms};
use fastrand::Rng;

pub const SECTOR_BYTES: u64 = 512;
const ROOT: NodeId = 0;

pub type NodeId = usize;
/// Changes are numbered in the order in which they were made.
pub type Stamp = u64;
type Sector = Arc<[u8; SECTOR_BYTES as usize]>;

/// The most that reaches the device wholly or not at all.
pub enum Change {
    Sector(u64, Option<Sector>),
    Length(u64),
    Entry(OsString, Option<NodeId>),
    Rename(OsString, OsString, NodeId),
}

#[derive(Clone, Default)]
pub struct Content {
    pub len: u64,
    pub sectors: BTreeMap<u64, Sector>,
    pub entries: BTreeMap<OsString, NodeId>,
}

impl Content {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Sector(number, Some(bytes)) => {
                drop(self.sectors.insert(*number, Arc::clone(bytes)))
            }
            Change::Sector(number, None) => drop(self.sectors.remove(number)),
            Change::Length(len) => self.len = *len,
            Change::Entry(name, Some(node)) => drop(self.entries.insert(name.clone(), *node)),
            Change::Entry(name, None) => drop(self.entries.remove(name)),
            Change::Rename(from, to, node) => {
                self.entries.remove(from);
                self.entries.insert(to.clone(), *node);
            }
        }
    }

    pub fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        if at + out.len() as u64 > self.len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        for (number, in_sector, in_span) in pieces(at, out.len()) {
            match self.sectors.get(&number) {
                Some(sector) => out[in_span].copy_from_slice(&sector[in_sector]),
                None => out[in_span].fill(0),
            }
        }
        Ok(())
    }
}

/// Splits a span by sector: each one's number, and the shared bytes' place in it and in the span.
pub fn pieces(at: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = at + len as u64;
    (at / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES)).map(move |number| {
        let base = number * SECTOR_BYTES;
        let (first, last) = (at.max(base), end.min(base + SECTOR_BYTES));
        let from = |origin: u64| (first - origin) as usize..(last - origin) as usize;
        (number, from(base), from(at))
    })
}

#[derive(Default)]
pub struct Node {
    /// Where it was made.
    pub path: PathBuf,
    pub is_directory: bool,
    pub modified: EpochMillis,
    /// Sectors that can be written even when the disk is full.
    pub reserved: Range<u64>,
    pub seen: Content,
    durable: Content,
    unsynced: Vec<(Stamp, Change)>,
}

impl Node {
    pub fn sync(&mut self, until: Stamp) {
        let count = self.unsynced.partition_point(|(stamp, _)| *stamp < until);
        self.unsynced.drain(..count).for_each(|(_, change)| self.durable.apply(&change));
    }
}

pub struct Medium {
    pub nodes: Vec<Node>,
    pub next_stamp: Stamp,
}

impl Medium {
    pub fn empty() -> Self {
        let root = Node { path: "/".into(), is_directory: true, ..Node::default() };
        Self { nodes: vec![root], next_stamp: 0 }
    }

    pub fn find(&self, path: &Path) -> io::Result<NodeId> {
        path.iter().skip(1).try_fold(ROOT, |parent, name| {
            self.entries(parent)?.get(name).copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    pub fn entries(&self, directory: NodeId) -> io::Result<&BTreeMap<OsString, NodeId>> {
        let node = &self.nodes[directory];
        node.is_directory.then_some(&node.seen.entries).ok_or(ErrorKind::NotADirectory.into())
    }

    /// The directory that holds `path`, and its name there.
    fn locate(&self, path: &Path) -> io::Result<(NodeId, OsString)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.find(parent)?, name.to_owned()))
    }

    pub fn change(&mut self, node: NodeId, change: Change) {
        let node = &mut self.nodes[node];
        node.seen.apply(&change);
        node.modified = now_ms();
        node.unsynced.push((self.next_stamp, change));
        self.next_stamp += 1;
    }

    pub fn make(&mut self, path: &Path, is_directory: bool) -> io::Result<NodeId> {
        let ((parent, name), node) = (self.locate(path)?, self.nodes.len());
        let (path, modified) = (path.to_owned(), now_ms());
        self.nodes.push(Node { path, is_directory, modified, ..Node::default() });
        self.change(parent, Change::Entry(name, Some(node)));
        Ok(node)
    }

    pub fn grow(&mut self, file: NodeId, len: u64) {
        if self.nodes[file].seen.len < len {
            self.change(file, Change::Length(len));
        }
    }

    pub fn write(&mut self, file: NodeId, at: u64, bytes: &[u8]) {
        for (number, in_sector, in_span) in pieces(at, bytes.len()) {
            let old = self.nodes[file].seen.sectors.get(&number);
            let mut sector = old.map_or([0; _], |sector| **sector);
            sector[in_sector].copy_from_slice(&bytes[in_span.clone()]);
            self.change(file, Change::Sector(number, Some(Arc::new(sector))));
            self.grow(file, at + in_span.end as u64);
        }
    }

    pub fn erase_from(&mut self, file: NodeId, at: u64) {
        let (first_whole, seen) = (at.div_ceil(SECTOR_BYTES), &self.nodes[file].seen);
        let holes: Vec<_> = seen.sectors.range(first_whole..).map(|(number, _)| *number).collect();
        let in_first = (first_whole * SECTOR_BYTES).min(seen.len).saturating_sub(at);
        self.write(file, at, &vec![0; in_first as usize]);
        holes.into_iter().for_each(|number| self.change(file, Change::Sector(number, None)));
        let node = &mut self.nodes[file];
        (node.reserved, node.modified) = (0..0, now_ms());
    }

    /// A directory goes entry by entry, as it does for `remove_dir_all`.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let Ok(node) = self.find(path) else { return Ok(()) };
        for name in self.nodes[node].seen.entries.clone().into_keys() {
            self.remove(&path.join(name))?;
        }
        let (parent, name) = self.locate(path)?;
        self.change(parent, Change::Entry(name, None));
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (node, (source, from), (target, to)) =
            (self.find(from)?, self.locate(from)?, self.locate(to)?);
        if source == target {
            self.change(source, Change::Rename(from, to, node));
        } else {
            self.change(target, Change::Entry(to, Some(node)));
            self.change(source, Change::Entry(from, None));
        }
        Ok(())
    }

    /// Leaves what the device had, and some of what it had been given. Describes each loss.
    pub fn cut(&mut self, rng: &mut Rng) -> Vec<String> {
        let (loses_all, mut losses) = (rng.u8(..6) == 0, Vec::new());
        for node in self.nodes.iter_mut().filter(|node| !node.unsynced.is_empty()) {
            let kept_percent = if loses_all { 0 } else { [0, 50, 85, 100][rng.usize(..4)] };
            for (_, change) in node.unsynced.drain(..) {
                if rng.u8(..100) < kept_percent {
                    node.durable.apply(&change);
                    continue;
                }
                let what = match change {
                    Change::Sector(number, _) => format!("a write to sector {number}"),
                    Change::Length(len) => format!("the length {len}"),
                    Change::Entry(name, Some(_)) => format!("the making of {name:?}"),
                    Change::Entry(name, None) => format!("the removal of {name:?}"),
                    Change::Rename(_, to, _) => format!("the renaming to {to:?}"),
                };
                losses.push(format!("lost {what} of {}", node.path.display()));
            }
            // What lies past a file's end does not come back when the file grows.
            node.durable.sectors.split_off(&node.durable.len.div_ceil(SECTOR_BYTES));
            (node.seen, node.reserved) = (node.durable.clone(), 0..0);
        }
        losses
    }
}
