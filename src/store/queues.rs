//! All consume queues, by topic and id. A queue has no files until it has entries.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;

use super::error::TooManyQueues;
use super::queue::Queue;
use super::queue_files::{Layout, QueueFiles};
use super::segments::{OpenFiles, Segments};
use crate::config::StoreConfig;
use crate::disk::{Disk, raise_descriptor_limit};
use crate::message::{LogOffset, QueueId, names};

/// Where Java's ConsumeQueueExt keeps what it has moved out of the entries. We never read it.
pub const EXTENSION_DIRECTORY: &str = "consumequeue_ext";
const MAX_OPEN_FILES: u64 = 16_384;
const MAX_QUEUES: usize = 1_000_000;
/// Past this many queues to sync, one sync of the file system is cheaper.
const MAX_SEPARATE_SYNCS: usize = 64;

#[derive(Debug)]
pub struct Queues {
    open_files: Arc<OpenFiles>,
    root: PathBuf,
    file_bytes: u64,
    batch_file_bytes: u64,
    table: RwLock<Table>,
}

#[derive(Debug, Default)]
struct Table {
    topics: HashMap<Arc<str>, HashMap<QueueId, Arc<Queue>>>,
    batch_topics: HashSet<String>,
    len: usize,
}

impl Queues {
    pub fn new(config: &StoreConfig, disk: Arc<dyn Disk>, batch_topics: HashSet<String>) -> Self {
        Self {
            open_files: OpenFiles::new(
                disk,
                (raise_descriptor_limit() / 4).min(MAX_OPEN_FILES) as usize,
            ),
            root: config.root.clone(),
            file_bytes: config.queue_file_bytes,
            batch_file_bytes: config.batch_queue_file_bytes,
            table: RwLock::new(Table { batch_topics, ..Table::default() }),
        }
    }

    /// Makes the queues of a topic batch queues. False if it already has messages in others.
    pub fn use_batch_layout(&self, topic: &str) -> bool {
        let table = &mut *self.table.write();
        let mut queues = table.topics.get(topic).into_iter().flat_map(HashMap::values);
        if table.batch_topics.contains(topic) || queues.any(|queue| queue.next_offset() > 0) {
            return table.batch_topics.contains(topic);
        }
        table.forget(topic);
        table.batch_topics.insert(topic.to_owned())
    }

    pub fn get(&self, topic: &str, id: QueueId) -> Option<Arc<Queue>> {
        self.table.read().topics.get(topic)?.get(&id).cloned()
    }

    /// `topic` must be a checked name, because it becomes part of a path.
    pub fn get_or_create(&self, topic: &str, id: QueueId) -> Result<Arc<Queue>, TooManyQueues> {
        if let Some(queue) = self.get(topic, id) {
            return Ok(queue);
        }
        let Table { topics, batch_topics, len } = &mut *self.table.write();
        if *len >= MAX_QUEUES {
            return Err(TooManyQueues(MAX_QUEUES));
        }
        let entry = topics.entry(topic.into());
        let name = Arc::clone(entry.key());
        let queue = entry.or_default().entry(id).or_insert_with(|| {
            *len += 1;
            let (layout, file_bytes) = match batch_topics.contains(topic) {
                true => (Layout::Batch, self.batch_file_bytes),
                false => (Layout::Plain, self.file_bytes),
            };
            let directory = self.root.join(layout.directory()).join(topic).join(id.to_string());
            let segments = Segments::new(Arc::clone(&self.open_files), directory, file_bytes);
            Arc::new(Queue::new(name, id, QueueFiles { segments, layout }))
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
        let Table { topics, len, .. } = &mut *self.table.write();
        topics.values_mut().for_each(|queues| {
            queues.retain(|_, queue| queue.end() > 0 || Arc::strong_count(queue) > 1)
        });
        topics.retain(|_, queues| !queues.is_empty());
        *len = topics.values().map(HashMap::len).sum();
    }

    /// Each queue that has a directory, still without its entries.
    pub fn discover(&self) -> io::Result<Vec<Arc<Queue>>> {
        let (disk, mut found) = (&self.open_files.disk, Vec::new());
        for directory in Layout::ALL.map(|layout| self.root.join(layout.directory())) {
            for topic in disk.list(&directory)? {
                let ids = match disk.list(&directory.join(&topic)) {
                    Err(error) if error.kind() == io::ErrorKind::NotADirectory => continue,
                    ids => ids?,
                };
                for id in ids.iter().filter_map(|id| id.parse().ok()) {
                    found.push(self.get_or_create(&topic, id).map_err(io::Error::other)?);
                }
            }
        }
        Ok(found)
    }

    /// Takes a topic's queues out of use, and says whether it had any. Their files stay until
    /// [`Queues::remove_files`].
    pub fn forget(&self, topic: &str) -> bool {
        self.table.write().forget(topic)
    }

    pub fn remove_files(&self, topic: &str) -> io::Result<()> {
        let mut directories =
            Layout::ALL.map(Layout::directory).into_iter().chain([EXTENSION_DIRECTORY]);
        directories.try_for_each(|name| {
            self.open_files.disk.remove_durably(&self.root.join(name).join(topic))
        })
    }

    /// Before a rebuild.
    pub fn clear(&self) -> io::Result<()> {
        let table = &mut *self.table.write();
        (table.topics, table.len) = Default::default();
        self.open_files.close_all();
        for directory in Layout::ALL.map(|layout| self.root.join(layout.directory())) {
            // The directory itself stays: it may be a link or a mount.
            for topic in self.open_files.disk.list(&directory)? {
                self.open_files.disk.remove(&directory.join(topic))?;
            }
        }
        self.open_files.disk.remove(&self.root.join(EXTENSION_DIRECTORY))?;
        self.sync_file_systems()
    }

    pub fn sync_file_systems(&self) -> io::Result<()> {
        for directory in Layout::ALL.map(|layout| self.root.join(layout.directory())) {
            if self.open_files.disk.exists(&directory)? {
                self.open_files.disk.sync_file_system(&directory)?;
            }
        }
        Ok(())
    }

    /// See [`Queue::spill`]. Delayed messages never wait for others: Java 4.9 replays the log before
    /// it knows its delay levels, and so takes those without an entry for due.
    pub fn spill(&self, durable: LogOffset, at_least: usize) -> io::Result<usize> {
        let spill = |queue: &Arc<Queue>| {
            let is_delayed = &**queue.topic() == names::SCHEDULE_TOPIC;
            queue.spill(durable, if is_delayed { 1 } else { at_least })
        };
        self.all().iter().map(spill).sum()
    }

    pub fn sync(&self) -> io::Result<()> {
        let disk = &*self.open_files.disk;
        let mut unsynced = self.all();
        unsynced.retain(|queue| queue.has_unsynced_entries());
        if unsynced.len() <= MAX_SEPARATE_SYNCS {
            return unsynced.iter().try_for_each(|queue| queue.sync(disk));
        }
        self.sync_file_systems()?;
        unsynced.iter().for_each(|queue| queue.mark_synced());
        Ok(())
    }
}

impl Table {
    fn forget(&mut self, topic: &str) -> bool {
        let queues = self.topics.remove(topic).unwrap_or_default();
        self.len -= queues.len();
        self.batch_topics.remove(topic);
        queues.values().for_each(|queue| queue.mark_deleted());
        !queues.is_empty()
    }
}
