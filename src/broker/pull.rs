//! Pulls: who may read what, and how an outcome is told to the client.
//!
//! A pull whose records are in memory is answered on the spot, with no future or task.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::calls;
use super::clients::Clients;
use super::cold_reads::ColdReads;
use super::fetch::{Fetch, Fetched, Outcome};
use super::offsets::Offsets;
use super::timings::Timings;
use crate::config::PullConfig;
use crate::filter::{Filter, FilterError};
use crate::message::QueueId;
use crate::protocol::client::MessageModel;
use crate::protocol::messaging::{PullMessage, PullReply, pull_flag};
use crate::protocol::metadata::MASTER_ID;
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::{Found, Limits, Reach, ReadError, Store};

pub const MAX_HELD: usize = 400_000;
const MAX_HELD_PER_CONNECTION: usize = 100_000;
/// Each holds its records until the connection takes them, so this bounds memory.
const MAX_DISK_READS_PER_CONNECTION: usize = 8;
const MAX_HOLD: Duration = Duration::from_secs(3600);
/// A filter that matches nothing in this many entries gives the client a chance to commit.
const MAX_ENTRIES_EXAMINED: usize = 8_000;

pub struct Puller {
    pub store: Arc<Store>,
    pub access: Access,
    pub clients: Arc<Clients>,
    pub offsets: Arc<Offsets>,
    pub cold_reads: Arc<ColdReads>,
    pub timings: Arc<Timings>,
    pub held: Semaphore,
    pub config: PullConfig,
}

/// One connection's pulls.
pub struct Pulls {
    puller: Arc<Puller>,
    held: Semaphore,
    disk_reads: Semaphore,
    stopping: CancellationToken,
}

/// Who reads what.
struct Reading<S> {
    group: S,
    topic: S,
    queue_id: i32,
    /// The filter that came with the request; otherwise the group's is used.
    own_filter: Option<Result<Arc<Filter>, FilterError>>,
    subscription_version: i64,
}

struct Permit {
    queue_id: QueueId,
    filter: Arc<Filter>,
    topic_sys_flag: i32,
    group_sys_flag: i32,
    /// Where the group is to read: while it keeps up, and when it is far behind.
    broker_ids: [u64; 2],
}

impl Pulls {
    pub fn new(puller: Arc<Puller>, stopping: CancellationToken) -> Arc<Self> {
        let (held, disk_reads) = (
            Semaphore::new(MAX_HELD_PER_CONNECTION),
            Semaphore::new(MAX_DISK_READS_PER_CONNECTION),
        );
        Arc::new(Self { puller, held, disk_reads, stopping })
    }

    pub fn pull(self: &Arc<Self>, pull: PullMessage<'_>) -> Result<Answer, Refusal> {
        let puller = &self.puller;
        if pull.lite_topic.is_some() {
            return Err(Refusal::unsupported("lite topics are"));
        }
        let has = |flag: i32| pull.sys_flag & flag != 0;
        let reading = Reading {
            group: pull.group,
            topic: pull.topic,
            queue_id: pull.queue_id,
            own_filter: has(pull_flag::SUBSCRIPTION)
                .then(|| Filter::parse(pull.expression_type, pull.expression).map(Arc::new)),
            subscription_version: pull.subscription_version,
        };
        let permit = puller.check(&reading)?;
        if has(pull_flag::COMMIT_OFFSET)
            && let Ok(offset) = pull.commit_offset.try_into()
        {
            puller.offsets.commit_unless_reset(pull.topic, pull.group, permit.queue_id, offset)?;
        }
        let tuning = puller.access.live.load();
        let fetch = Fetch {
            queue: puller.store.queue_or_create(pull.topic, permit.queue_id)?,
            offset: pull.offset,
            filter: Arc::clone(&permit.filter),
            limits: Limits {
                messages: usize::try_from(pull.max_messages)
                    .unwrap_or(0)
                    .clamp(1, tuning.max_pull_messages),
                bytes: tuning.max_pull_bytes,
                entries: MAX_ENTRIES_EXAMINED.max(tuning.max_pull_messages),
            },
        };
        let hold = match fetch.run(puller.store.reader(Reach::Memory)) {
            Err(ReadError::Cold) => None,
            Ok(Fetched { outcome: Outcome::AtEnd, .. })
                if has(pull_flag::SUSPEND)
                    && !puller.offsets.has_reset(pull.topic, pull.group, permit.queue_id) =>
            {
                let asked = Duration::from_millis(pull.hold_millis.try_into().unwrap_or(0));
                Some(Instant::now() + tuning.short_poll.unwrap_or(asked).min(MAX_HOLD))
            }
            fetched => return Ok(puller.reply(&reading, &permit, pull.offset, fetched?).into()),
        };

        let Reading { queue_id, own_filter, subscription_version, .. } = reading;
        let reading = Reading {
            group: pull.group.to_owned(),
            topic: pull.topic.to_owned(),
            queue_id,
            own_filter,
            subscription_version,
        };
        let this = Arc::clone(self);
        Ok(Answer::later_holding(permit.filter.weight(), async move {
            let offset = fetch.offset;
            let fetched = match hold {
                Some(deadline) => this.hold(&reading, fetch, deadline).await?,
                None => this.read_disk(&reading.group, fetch).await?,
            };
            Ok(this.puller.reply(&reading, &permit, offset, fetched))
        }))
    }

    async fn read_disk(&self, group: &str, fetch: Fetch) -> Result<Fetched, ReadError> {
        let Puller { cold_reads, timings, store, .. } = &*self.puller;
        self.stopping.run_until_cancelled(cold_reads.allowance(group)).await;
        let began = Instant::now();
        let _turn = self.disk_reads.acquire().await;
        let fetched = fetch.anywhere(store).await?;
        cold_reads.note(group, fetched.found.bytes.len());
        timings.note_disk_read(began.elapsed());
        Ok(fetched)
    }

    async fn hold(
        &self,
        reading: &Reading<String>,
        fetch: Fetch,
        deadline: Instant,
    ) -> Result<Fetched, Refusal> {
        let (Ok(_here), Ok(_in_all)) = (self.held.try_acquire(), self.puller.held.try_acquire())
        else {
            let limits = format!(
                "too many held pulls: the limit is {MAX_HELD_PER_CONNECTION} for a connection and {MAX_HELD} in all"
            );
            return Err(Refusal::new(response::SYSTEM_BUSY, limits));
        };
        calls::note_held();
        let recheck = || {
            let permit = self.puller.check(reading)?;
            Ok((!self.puller.offsets.has_reset(&reading.topic, &reading.group, permit.queue_id))
                .then_some(permit.filter))
        };
        fetch.hold(&self.puller.store, deadline, &self.stopping, recheck).await
    }
}

impl Puller {
    /// In Java's order, because a client acts on the first refusal.
    fn check(&self, reading: &Reading<impl AsRef<str>>) -> Result<Permit, Refusal> {
        let (group_name, topic_name) = (reading.group.as_ref(), reading.topic.as_ref());
        let (group, topic) = self.access.to_read(group_name, topic_name, Some(reading.queue_id))?;
        let filter = match &reading.own_filter {
            Some(filter) => self.access.allow(filter.clone())?,
            None => {
                let (model, subscription) =
                    self.clients.subscription(group_name, topic_name).unwrap_or_default();
                if model == MessageModel::Broadcasting && !group.consume_broadcast_enable {
                    return Err(Refusal::new(
                        response::NO_PERMISSION,
                        format!("broadcasting is turned off for group {group_name}"),
                    ));
                }
                let Some(subscription) = subscription else {
                    let cause = format!(
                        "the last heartbeat of group {group_name} has no subscription to {topic_name}"
                    );
                    return Err(Refusal::new(response::SUBSCRIPTION_NOT_EXIST, cause));
                };
                if subscription.data.sub_version < reading.subscription_version {
                    return Err(Refusal::new(
                        response::SUBSCRIPTION_NOT_LATEST,
                        "the heartbeat with this subscription has not arrived yet",
                    ));
                }
                self.access.allow(subscription.filter.clone())?
            }
        };
        Ok(Permit {
            queue_id: reading.queue_id.cast_unsigned(),
            filter,
            topic_sys_flag: topic.topic_sys_flag,
            group_sys_flag: group.group_sys_flag,
            broker_ids: [group.broker_id, group.which_broker_when_consume_slowly],
        })
    }

    fn suggested_broker(&self, permit: &Permit, found: &Found) -> u64 {
        if !self.access.live.load().slave_reads {
            return MASTER_ID;
        }
        let oldest_recent = self.store.log_end().saturating_sub(self.config.recent_log_bytes);
        let is_slow = found.records().last().is_some_and(|last| last.log_offset < oldest_recent);
        permit.broker_ids[usize::from(is_slow)]
    }

    fn reply(
        &self,
        reading: &Reading<impl AsRef<str>>,
        permit: &Permit,
        asked_offset: i64,
        fetched: Fetched,
    ) -> Frame<'static> {
        let Fetched { mut outcome, bounds, mut found } = fetched;
        // A slave may be behind, or lack old messages, and neither is a reason to move a consumer.
        let is_adrift = matches!(outcome, Outcome::BeforeStart | Outcome::PastEnd)
            && !(self.access.role.is_master() || self.config.corrects_offsets_on_slave);
        if is_adrift {
            (outcome, found.next) = (Outcome::NoneMatched, asked_offset.max(0).cast_unsigned());
        }
        let reset = self.offsets.take_reset(
            reading.topic.as_ref(),
            reading.group.as_ref(),
            permit.queue_id,
        );
        let found = reset.map_or(found, |next| Found { next, ..Found::default() });
        // The remarks are Java's status names, which tools match on.
        let (code, remark) = match outcome {
            _ if reset.is_some() => (response::PULL_OFFSET_MOVED, "OFFSET_RESET"),
            _ if bounds.end == 0 && asked_offset == 0 => {
                (response::PULL_NOT_FOUND, "NO_MESSAGE_IN_QUEUE")
            }
            _ if bounds.end == 0 && !is_adrift => {
                (response::PULL_OFFSET_MOVED, "NO_MESSAGE_IN_QUEUE")
            }
            Outcome::Found => (response::SUCCESS, "FOUND"),
            Outcome::NoneMatched => (response::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE"),
            Outcome::AtEnd => (response::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE"),
            Outcome::BeforeStart => (response::PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL"),
            Outcome::PastEnd => (response::PULL_OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY"),
        };
        self.offsets.deliveries.note_pull(
            reading.topic.as_ref(),
            reading.group.as_ref(),
            permit.queue_id,
            &found,
        );
        let header = PullReply {
            suggested_broker_id: self.suggested_broker(permit, &found),
            next_offset: found.next,
            min_offset: bounds.start,
            max_offset: bounds.end,
            topic_sys_flag: permit.topic_sys_flag,
            group_sys_flag: permit.group_sys_flag,
        };
        Frame::new(code).with_remark(remark).with_header(&header).with_body(found.bytes)
    }
}
