//! The message store, in RocketMQ's own file formats: commit log, consume queues and key index.
//!
//! The log is the truth; queues and index are derived from it and trail it on disk. The store
//! knows no request and calls nobody: readers watch a [`Queue`] for its end to move.
//!
//! A module imports only those listed above it.

mod error;

mod segments;

mod commit_log;

mod scan;

mod keys;

mod queue_files;

mod queue;

mod queues;

mod checkpoint;

mod index_file;

mod index;

mod dispatch;

mod ownership;

mod parts;

mod foreign;

mod survey;

mod replay;

mod recovery;

mod repair;

mod check;

mod room;

mod publisher;

mod batch;

mod writer;

mod keeper;

mod retention;

mod heal;

mod sifting;

mod reader;

mod unclaimed;

mod upkeep;

mod following;

mod copier;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use batch::{Appended, Batch, Milestone, Place};
pub use check::{Checked, check, dump};
pub use copier::Copier;
pub use error::{AppendError, CopyError, OpenError, ReadError, TooManyQueues};
pub use keys::KeyKind;
pub use queue::Queue;
pub use queue_files::Entry;
pub use reader::{Found, Limits, Reader};
pub use repair::{Repaired, SetAside, repair};
pub use room::Spaces;
pub use segments::{OpenFiles, Reach, Segments};
use tokio::task::spawn_blocking;
pub use writer::{Author, SYNC_TIMES};

use self::batch::{LightQueues, Staged};
use self::commit_log::BLANK_LEN;
use self::dispatch::{Labels, light_queue_names};
use self::heal::Suspects;
use self::keeper::Keeper;
use self::ownership::Ownership;
use self::parts::Parts;
use self::survey::Survey;
use self::unclaimed::Unclaimed;
use self::writer::Writer;
use crate::config::{FlushMode, RetentionConfig, StoreConfig};
use crate::disk::{Disk, is_shortage};
use crate::filter::Filter;
use crate::message::properties::{self, LIGHT_OFFSETS};
use crate::message::record::Unencodable;
use crate::message::{LogOffset, Message, PropertyList, QueueId, QueueOffset, Record, names};
use crate::metrics::Histogram;

#[derive(Debug)]
pub struct Store {
    host: SocketAddr,
    parts: Arc<Parts>,
    writer: Arc<Writer>,
    keeper: Keeper,
    ownership: Ownership,
    suspects: Suspects,
    unclaimed: Unclaimed,
    expiry_wanted: AtomicBool,
}

impl Store {
    /// Locks and recovers the store. `host` goes into each new record. Blocks.
    pub fn open(
        config: StoreConfig,
        disk: Arc<dyn Disk>,
        host: SocketAddr,
    ) -> Result<Arc<Self>, OpenError> {
        let topics = foreign::inspect(&config, &disk)?;
        let ownership = Ownership::take(&disk, &config.root)?;
        let survey = Survey::take(&config, &disk, &topics)?;
        let (parts, mark) = recovery::recover(config, disk, &ownership, survey)?;
        let parts = Arc::new(parts);
        let writer = Arc::new(Writer::new(Arc::clone(&parts), mark));
        let keeper = Keeper::new(Arc::clone(&parts), Arc::clone(&writer));
        writer.measure_room()?;
        // Or the first send would wait for it. On a full disk that send is refused anyway.
        parts
            .log
            .prepare(mark.end)
            .or_else(|error| if is_shortage(&error) { Ok(()) } else { Err(error) })?;
        let (suspects, expiry_wanted) = Default::default();
        let unclaimed = Unclaimed::default();
        Ok(Arc::new(Self {
            host,
            parts,
            writer,
            keeper,
            ownership,
            suspects,
            unclaimed,
            expiry_wanted,
        }))
    }

    /// Writes what is appended until [`Store::close`], then leaves the store cleanly stopped.
    pub async fn run(self: Arc<Self>) -> io::Result<()> {
        // Threads cannot be cancelled, so they must be told if this future is dropped.
        let _guard = StopThreads(&self);
        let store = Arc::clone(&self);
        let keeper = spawn_blocking(move || store.keeper.run());
        let writer = async {
            let store = Arc::clone(&self);
            match self.parts.config.flush {
                FlushMode::Sync => tokio::select! {
                    ended = spawn_blocking(move || store.writer.run_thread(|end| store.keeper.log_grew_to(end))) => ended?,
                    () = self.writer.wake_thread() => {}
                },
                FlushMode::Async => {
                    store.writer.run_task(|end| store.keeper.log_grew_to(end)).await
                }
            }
            self.keeper.stop();
            Ok(())
        };
        tokio::try_join!(writer, keeper)?;
        self.writer.check_health().map_err(io::Error::other)?;
        self.ownership.mark_stopped()
    }

    /// Call it first when stopping: it ends the waits for a disk that is full.
    pub fn begin_stopping(&self) {
        self.writer.give_up_on_shortages();
    }

    pub fn close(&self) {
        self.writer.close();
    }

    pub fn host(&self) -> SocketAddr {
        self.host
    }

    /// Encodes `message` at the end of `batch`. Its topic must be a checked name.
    pub fn stage(&self, batch: &mut Batch, message: &Message<'_>) -> Result<(), AppendError> {
        let mut listed = self
            .parts
            .config
            .light_queues
            .then(|| light_queue_names(message.topic, message.properties.view()))
            .into_iter()
            .flatten()
            .peekable();
        if listed.peek().is_none() {
            return self.stage_record(batch, message, 0);
        }
        let (mut queues, mut seen) = (Vec::new(), HashSet::from([message.topic]));
        for (name, is_light) in listed {
            if is_light && !names::is_light_name(name) {
                return Err(AppendError::LightQueueName(name.to_owned()));
            }
            queues.push(
                (is_light && seen.insert(name))
                    .then(|| self.parts.queues.get_or_create(name, 0))
                    .transpose()?,
            );
        }
        // The offsets are added in the serial step. Those still in flight may add a digit to each.
        let digits = |queue: &Option<Arc<Queue>>| {
            queue.as_ref().map_or(0, |queue| (queue.end() + 1_000_000).ilog10() as usize + 2)
        };
        let growth =
            LIGHT_OFFSETS.len() + 1 + queues.iter().map(|queue| digits(queue) + 1).sum::<usize>();
        let properties = &PropertyList::copy_of(message.properties.view(), &[LIGHT_OFFSETS]);
        let properties_len = properties.view().0.len();
        if properties_len + growth > properties::MAX_LEN {
            return Err(Unencodable::Properties(properties_len + growth).into());
        }
        self.stage_record(batch, &Message { properties, ..*message }, growth)?;
        batch.light.push(LightQueues { record: batch.len() - 1, properties_len, queues });
        Ok(())
    }

    /// The record may yet grow by `growth` bytes.
    fn stage_record(
        &self,
        batch: &mut Batch,
        message: &Message<'_>,
        growth: usize,
    ) -> Result<(), AppendError> {
        let config = &self.parts.config;
        let queue = match batch.records.last().map(|last| &last.queue) {
            Some(last) if (last.id(), &**last.topic()) == (message.queue_id, message.topic) => {
                Arc::clone(last)
            }
            _ => self.parts.queues.get_or_create(message.topic, message.queue_id)?,
        };
        let start = batch.bytes.len();
        message.encode(self.host, &mut batch.bytes)?;
        let len = batch.bytes.len() - start;
        if (len + growth) as u64 + BLANK_LEN > config.log_file_bytes {
            batch.bytes.truncate(start);
            return Err(AppendError::LargerThanFile { len, file_bytes: config.log_file_bytes });
        }
        let labels = Labels::of(message.properties.view());
        if config.index_enabled {
            let record = batch.len() as u32;
            labels.key_hashes(queue.key_hasher).for_each(|hash| batch.keys.push((hash, record)));
        }
        let tag_code = labels.tag_code(message.topic, message.queue_id, &config.delay_levels);
        batch.records.push(Staged { queue, len, tag_code, log_offset: 0 });
        Ok(())
    }

    /// Gives the records their places, in order. After an error none of them is stored.
    pub fn append(&self, batch: Batch, author: Author) -> Result<Appended, AppendError> {
        self.writer.append(batch, author)
    }

    /// Ready once the log up to `end` is as safe as the flush mode asks, and readers see it.
    /// Cancel safe.
    pub async fn committed(&self, end: Milestone) -> Result<(), AppendError> {
        self.writer.wait_committed(end).await
    }

    /// For a client, who must not wait for a full disk. The records may be stored after all.
    pub async fn committed_or_refused(&self, end: Milestone) -> Result<(), AppendError> {
        self.writer.wait_committed_or_short(end).await
    }

    /// Makes all that readers can see durable, for state that is about to refer to it. Blocks.
    pub fn sync(&self) -> io::Result<()> {
        self.writer.sync()
    }

    /// In [`SYNC_TIMES`].
    pub fn sync_times(&self) -> Histogram<10> {
        *self.writer.sync_times.lock()
    }

    pub fn space(&self) -> io::Result<Spaces> {
        Spaces::measure(&self.parts.config, &*self.parts.disk)
    }

    /// Whether producers' messages are being stored, and if not, why.
    pub fn takes_sends(&self) -> Result<(), AppendError> {
        self.writer.check_health()?;
        let room = &self.writer.room;
        if room.end() > self.log_end() { Ok(()) } else { Err(AppendError::NoRoom(room.refusal())) }
    }

    pub fn retention(&self) -> RetentionConfig {
        *self.parts.retention.lock()
    }

    pub fn set_retention(&self, retention: RetentionConfig) {
        *self.parts.retention.lock() = retention;
        self.keeper.hurry();
    }

    /// Gives a new topic batch queues. False if it already has messages in plain ones.
    pub fn use_batch_queues(&self, topic: &str) -> bool {
        self.parts.queues.use_batch_layout(topic)
    }

    pub fn log_start(&self) -> LogOffset {
        self.parts.log.start()
    }

    /// The log is on the disk up to here.
    pub fn durable(&self) -> LogOffset {
        self.writer.durable()
    }

    pub fn log_end(&self) -> LogOffset {
        self.writer.publisher.readable()
    }

    pub fn queue(&self, topic: &str, id: QueueId) -> Option<Arc<Queue>> {
        self.parts.queues.get(topic, id)
    }

    /// For a reader that wants to wait on a queue. `topic` must be a checked name.
    pub fn queue_or_create(&self, topic: &str, id: QueueId) -> Result<Arc<Queue>, TooManyQueues> {
        self.parts.queues.get_or_create(topic, id)
    }

    pub fn queues_or_create(
        &self,
        topic: &str,
        ids: Range<QueueId>,
    ) -> Result<Vec<Arc<Queue>>, TooManyQueues> {
        self.parts.queues.get_or_create_many(topic, ids)
    }
    pub fn queues(&self) -> Vec<Arc<Queue>> {
        self.parts.queues.all()
    }

    pub fn queues_of(&self, topic: &str) -> Vec<Arc<Queue>> {
        self.parts.queues.of_topic(topic)
    }

    /// Clients ask before the first send, so an unknown queue is empty, not an error.
    pub fn bounds(&self, topic: &str, id: QueueId) -> Range<QueueOffset> {
        self.queue(topic, id).map_or(0..0, |queue| queue.bounds())
    }

    pub fn reader(&self, reach: Reach) -> Reader<'_> {
        Reader { parts: &self.parts, writer: &self.writer, suspects: &self.suspects, reach }
    }

    /// Runs `read` here if its data is in memory, and otherwise again on a thread that may wait.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        mut read: impl Fn(Reader<'_>) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, ReadError> {
        loop {
            match read(self.reader(Reach::Memory)) {
                Err(ReadError::Cold) => {}
                result => return result,
            }
            let store = Arc::clone(self);
            let reading = spawn_blocking(move || {
                (store.unclaimed.keep(read(store.reader(Reach::Disk))), read)
            });
            let kept;
            (kept, read) = reading.await.map_err(io::Error::from)?;
            if let Some(result) = kept.lock().take() {
                return result;
            }
        }
    }

    /// For a thread that may wait. It still tries memory first, which serves many records faster.
    pub fn read_blocking<T>(
        &self,
        read: impl Fn(Reader<'_>) -> Result<T, ReadError>,
    ) -> Result<T, ReadError> {
        match read(self.reader(Reach::Memory)) {
            Err(ReadError::Cold) => read(self.reader(Reach::Disk)),
            result => result,
        }
    }

    /// Shows `visit` every record of `queue` from `from` on. Blocks.
    pub fn visit_blocking(
        &self,
        queue: &Queue,
        from: QueueOffset,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<(), ReadError> {
        let (mut next, limits) = (
            from.max(queue.bounds().start),
            Limits { messages: 1024, bytes: 1 << 20, entries: 1024 },
        );
        while next < queue.end() {
            let found =
                self.read_blocking(|reader| reader.read(queue, next, &Filter::All, limits))?;
            found.records().for_each(|record| visit(&record));
            next = found.next;
        }
        Ok(())
    }
    /// Drops a topic's queues for good; its name starts again at offset 0. Blocks.
    pub fn delete_topic(&self, topic: &str) -> io::Result<()> {
        let queues = &self.parts.queues;
        let checkpoint = &mut *self.parts.checkpoint.lock();
        let (was_stored, end) = self.writer.at_end(|end| (queues.forget(topic), end));
        if was_stored {
            checkpoint.queues.remove(topic);
            checkpoint.deleted_topics.insert(topic.to_owned(), end);
            checkpoint.doomed.push(topic.to_owned());
        }
        // Even if it was not: an earlier try may have met a full disk.
        self.parts
            .finish_deletions(checkpoint)
            .inspect_err(|error| self.writer.fail_unless_short(error))
    }
}

struct StopThreads<'a>(&'a Store);

impl Drop for StopThreads<'_> {
    fn drop(&mut self) {
        self.0.writer.close();
        self.0.keeper.stop();
    }
}
