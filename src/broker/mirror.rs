//! What a slave copies beside the log: its master's tables, and how far groups and rooms have come.
//!
//! Invariant: progress is taken over only once the log here is as long as the master's was when
//! that progress was read. Otherwise a promoted slave would hold for delivered what it never got.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::attributes;
use super::delay::Cursors;
use super::duties::Duties;
use super::failure::Failure;
use super::offsets::OffsetTable;
use super::peers::Peers;
use super::pop::ModeTable;
use super::timer::TimerMark;
use crate::disk::Table;
use crate::fastjson;
use crate::message::{LogOffset, QueueId, names};
use crate::protocol::mapping::{MappedTopics, MappingTable};
use crate::protocol::metadata::{DataVersion, GroupTable, TopicConfig};
use crate::protocol::routing::KeyValues;
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::CallError;
use crate::store::Store;

const CALL_LIMIT: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Large tables are copied less often, so that it takes no more than this share of the time.
const PAUSE_PER_WORK: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// What a stock producer asks for when it makes a topic.
const USUAL_QUEUES: QueueId = 4;

pub struct Mirror {
    store: Arc<Store>,
    duties: Arc<Duties>,
    modes: Arc<Table<ModeTable>>,
    peers: Arc<Peers>,
    /// The topics of the records below this are in the table, or were deleted.
    topics_known_until: AtomicU64,
}

struct Progress {
    offsets: OffsetTable,
    cursors: Cursors,
    /// Java has none before 5.0.
    timers: Option<TimerMark>,
}

impl Mirror {
    pub fn new(duties: Arc<Duties>, modes: Arc<Table<ModeTable>>, peers: Arc<Peers>) -> Self {
        let store = Arc::clone(&duties.appender.store);
        Self { topics_known_until: store.written().into(), store, duties, modes, peers }
    }

    /// Cancel safe.
    pub async fn keep_copying(&self, master: &str) -> ! {
        let (mut failure, mut versions) = (Failure::of("copying the master's tables"), [None; 2]);
        let mut waiting: Option<(Progress, LogOffset)> = None;
        loop {
            let began = Instant::now();
            // Until then its history may be another.
            if !self.duties.appender.role.replica.is_up() {
                sleep(Duration::from_millis(10)).await;
                continue;
            }
            let round = async {
                self.copy_tables(master, &mut versions).await?;
                if waiting.is_none() {
                    waiting =
                        Some((self.progress_of(master).await?, self.log_end_of(master).await?));
                }
                Ok::<_, CallError>(())
            };
            failure.note(round.await);
            let due =
                Instant::now() + (began.elapsed() * PAUSE_PER_WORK).clamp(MIN_PAUSE, MAX_PAUSE);
            while Instant::now() < due {
                if let Some((progress, _)) =
                    waiting.take_if(|(_, end)| *end <= self.store.log_end())
                {
                    self.take(progress);
                }
                let left = due.saturating_duration_since(Instant::now());
                sleep(if waiting.is_some() { left.min(Duration::from_millis(20)) } else { left })
                    .await;
            }
        }
    }

    /// `None` if the broker is too old to know the request.
    async fn fetch(&self, broker: &str, code: i32) -> Result<Option<Frame<'static>>, CallError> {
        let reply = self.peers.call(broker, Frame::new(code), CALL_LIMIT).await?;
        let is_known = reply.code != response::REQUEST_CODE_NOT_SUPPORTED;
        Ok(is_known.then(|| reply.accepted()).transpose()?)
    }

    async fn table<T>(&self, broker: &str, code: i32) -> Result<T, CallError>
    where
        T: DeserializeOwned + Default + Send + 'static,
    {
        let Some(reply) = self.fetch(broker, code).await? else { return Ok(T::default()) };
        let parsed = spawn_blocking(move || fastjson::from_slice(&reply.body)).await;
        Ok(parsed.map_err(Refusal::system)?.map_err(Refusal::system)?)
    }

    async fn copy_tables(
        &self,
        master: &str,
        [topics_version, groups_version]: &mut [Option<DataVersion>; 2],
    ) -> Result<(), CallError> {
        let (Duties { topics, groups, .. }, known_until) = (&*self.duties, self.store.written());
        let theirs: MappedTopics = self.table(master, request::GET_ALL_TOPIC_CONFIG).await?;
        if topics_version.replace(theirs.topics.data_version) != Some(theirs.topics.data_version) {
            for (name, topic) in &theirs.topics.topic_config_table {
                if attributes::asks_for_batch_queues(&topic.attributes) {
                    // Plain queues serve such messages too, if they came first.
                    self.store.use_batch_queues(name);
                }
            }
            topics.copy(theirs.topics.topic_config_table);
        }
        topics.mappings.copy(MappingTable {
            data_version: theirs.mapping_data_version,
            topics: theirs.topic_queue_mapping_detail_map,
        });
        self.topics_known_until.store(known_until, Relaxed);

        let theirs: GroupTable =
            self.table(master, request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG).await?;
        if groups_version.replace(theirs.data_version) != Some(theirs.data_version) {
            groups.copy(theirs);
        }
        let theirs: ModeTable = self.table(master, request::GET_ALL_MESSAGE_REQUEST_MODE).await?;
        if *self.modes.read() != theirs {
            self.modes.update(|modes| *modes = theirs);
        }
        Ok(())
    }

    async fn progress_of(&self, broker: &str) -> Result<Progress, CallError> {
        let timers = match self.fetch(broker, request::GET_TIMER_CHECK_POINT).await {
            // Its timers are turned off, or have only just begun.
            Err(CallError::Refused(_)) => None,
            reply => reply?.and_then(|reply| TimerMark::decode(&reply.body)),
        };
        let offsets = self.table(broker, request::GET_ALL_CONSUMER_OFFSET).await?;
        Ok(Progress {
            offsets,
            timers,
            cursors: self.table(broker, request::GET_ALL_DELAY_OFFSET).await?,
        })
    }

    async fn log_end_of(&self, broker: &str) -> Result<LogOffset, CallError> {
        let figures: KeyValues = self.table(broker, request::GET_BROKER_RUNTIME_INFO).await?;
        let end = figures.table.get("commitLogMaxOffset").and_then(|end| end.parse().ok());
        Ok(end.ok_or_else(|| Refusal::system("the master does not tell where its log ends"))?)
    }

    fn take(&self, Progress { offsets, mut cursors, timers }: Progress) {
        let duties = &self.duties;
        duties.offsets.copy(offsets);
        duties.transactions.follow();
        cursors.fit(&self.store);
        if *duties.cursors.read() != cursors {
            duties.cursors.update(|own| *own = cursors);
        }
        if timers.is_some() {
            duties.timers.mark.send_replace(timers);
        }
    }

    /// For a master that returns, before its shift: takes what a slave has done meanwhile.
    pub async fn take_back(&self, slave: &str) -> Result<(), CallError> {
        let (Progress { offsets, cursors, timers }, duties) =
            (self.progress_of(slave).await?, &self.duties);
        duties.offsets.take_back(offsets);
        duties.cursors.update(|own| {
            for (level, cursor) in cursors.offset_table {
                let own = own.offset_table.entry(level).or_default();
                *own = cursor.max(*own);
            }
        });
        let reach = |mark: &Option<TimerMark>| mark.map(|mark| mark.first_unfired);
        duties.timers.mark.send_modify(|own| *own = std::cmp::max_by_key(*own, timers, reach));
        Ok(())
    }

    /// For a slave that is promoted: makes the topics whose first messages came too late for the
    /// last copy of the table, since nobody could read those otherwise. Blocks.
    pub fn make_missing_topics(&self) -> Result<(), Refusal> {
        let (topics, from) = (&self.duties.topics, self.topics_known_until.load(Relaxed));
        if from == self.store.written() {
            return Ok(());
        }
        for queue in self.store.queues() {
            let name = queue.topic();
            if topics.find(name).is_some() || names::is_light_name(name) {
                continue;
            }
            if self.store.read_blocking(|reader| reader.first_from(&queue, from))? < queue.end() {
                let least = if name.starts_with('%') { 1 } else { USUAL_QUEUES };
                let used = self.store.queues_of(name).into_iter().map(|queue| queue.id() + 1);
                topics
                    .ensure_retry_topic(TopicConfig::new(name, used.fold(least, QueueId::max)))?;
                tracing::warn!(topic = ?name, "made a topic whose settings the old master had not handed on");
            }
        }
        Ok(())
    }
}
