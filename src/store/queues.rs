//! All consume queues, by topic and id. A queue has no files until it has entries.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::error::TooManyQueues;
use super::queue::Queue;
use super::segments::{OpenFiles, Segments};
use crate::message::{LogOffset, QueueId};

const MAX_QUEUES: usize = 1_000_000;
/// Past this many queues to sync, one sync of the file system is cheaper.
const MAX_SEPARATE_SYNCS: usize = 64;

#[derive(Debug)]
pub struct Queues {
    open_files: Arc<OpenFiles>,
    directory: PathBuf,
    file_bytes: u64,
    table: RwLock<Table>,
}

#[derive(Debug, Default)]
struct Table {
    topics: HashMap<Arc<str>, HashMap<QueueId, Arc<Queue>>>,
    len: usize,
}

impl Queues {
    pub fn new(open_files: Arc<OpenFiles>, directory: PathBuf, file_bytes: u64) -> Self {
        Self { open_files, directory, file_bytes, table: RwLock::default() }
    }

    pub fn get(&self, topic: &str, id: QueueId) -> Option<Arc<Queue>> {
        self.table.read().topics.get(topic)?.get(&id).cloned()
    }

    /// `topic` must be a checked name, because it becomes part of a path.
    pub fn get_or_create(&self, topic: &str, id: QueueId) -> Result<Arc<Queue>, TooManyQueues> {
        if let Some(queue) = self.get(topic, id) {
            return Ok(queue);
        }
        let Table { topics, len } = &mut *self.table.write();
        if *len >= MAX_QUEUES {
            return Err(TooManyQueues(MAX_QUEUES));
        }
        let entry = topics.entry(topic.into());
        let name = Arc::clone(entry.key());
        let queue = entry.or_default().entry(id).or_insert_with(|| {
            *len += 1;
            let directory = self.directory.join(topic).join(id.to_string());
            Arc::new(Queue::new(
                name,
                id,
                Segments::new(Arc::clone(&self.open_files), directory, self.file_bytes),
            ))
        });
        Ok(Arc::clone(queue))
    }

    pub fn get_or_create_many(
        &self,
        topic: &str,
        ids: Range<QueueId>,
    ) -> Result<Vec<Arc<Queue>>, TooManyQueues> {
        let known = |table: &Table| {
            let queues = table.topics.get(topic)?;
            ids.clone().map(|id| queues.get(&id).cloned()).collect()
        };
        let known: Option<Vec<_>> = known(&self.table.read());
        known.map_or_else(|| ids.map(|id| self.get_or_create(topic, id)).collect(), Ok)
    }
    pub fn all(&self) -> Vec<Arc<Queue>> {
        self.table.read().topics.values().flat_map(|queues| queues.values().cloned()).collect()
    }

    pub fn of_topic(&self, topic: &str) -> Vec<Arc<Queue>> {
        self.table
            .read()
            .topics
            .get(topic)
            .map(|queues| queues.values().cloned().collect())
            .unwrap_or_default()
    }

    /// Forgets the queues that readers made to wait on, and left before any message came.
    pub fn forget_unused(&self) {
        let Table { topics, len } = &mut *self.table.write();
        topics.values_mut().for_each(|queues| {
            queues.retain(|_, queue| queue.end() > 0 || Arc::strong_count(queue) > 1)
        });
        topics.retain(|_, queues| !queues.is_empty());
        *len = topics.values().map(HashMap::len).sum();
    }
    /// The topic and id of each queue that has a directory.
    pub fn list_directories(&self) -> io::Result<Vec<(String, QueueId)>> {
        let mut found = Vec::new();
        for topic in self.open_files.disk.list(&self.directory)? {
            match self.open_files.disk.list(&self.directory.join(&topic)) {
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
                ids => found
                    .extend(ids?.iter().filter_map(|id| Some((topic.clone(), id.parse().ok()?)))),
            }
        }
        Ok(found)
    }

    /// Takes a topic's queues out of use, and says whether it had any. Their files stay until
    /// [`Queues::remove_files`].
    pub fn forget(&self, topic: &str) -> bool {
        let mut table = self.table.write();
        let queues = table.topics.remove(topic).unwrap_or_default();
        table.len -= queues.len();
        drop(table);
        queues.values().for_each(|queue| queue.mark_deleted());
        !queues.is_empty()
    }

    pub fn remove_files(&self, topic: &str) -> io::Result<()> {
        let (disk, directory) = (&self.open_files.disk, self.directory.join(topic));
        if !disk.exists(&directory)? {
            return Ok(());
        }
        disk.remove(&directory)?;
        disk.sync_directory(&self.directory)
    }

    /// See [`Queue::spill`].
    pub fn spill(&self, durable: LogOffset, at_least: usize) -> io::Result<usize> {
        self.all().iter().map(|queue| queue.spill(durable, at_least)).sum()
    }

    pub fn sync(&self) -> io::Result<()> {
        let disk = &*self.open_files.disk;
        let mut unsynced = self.all();
        unsynced.retain(|queue| queue.has_unsynced_entries());
        if unsynced.len() <= MAX_SEPARATE_SYNCS {
            return unsynced.iter().try_for_each(|queue| queue.sync(disk));
        }
        disk.sync_file_system(&self.directory)?;
        unsynced.iter().for_each(|queue| queue.mark_synced());
        Ok(())
    }
}
