//! Transactions. A *half* message waits in `RMQ_SYS_TRANS_HALF_TOPIC`. A decision appends an *op*
//! record that names the half, and for a commit a copy in the real topic just before it.
//!
//! Invariant: the first decision is final. A half is known by its queue offset for as long as it
//! lives, and that is marked decided under the lock under which its records enter the log.

mod census;
mod checker;
mod decided;

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

pub use self::census::COMMIT_TIMES;
use self::census::Census;
use self::decided::Decided;
use super::append::Appender;
use super::clients::Clients;
use super::offsets::Offsets;
use super::parked::{destination, note_destination};
use super::topics::Topics;
use crate::acl::{Actions, Caller};
use crate::clock::{EpochMillis, now_ms};
use crate::config::{BrokerConfig, TransactionConfig};
use crate::message::names::{HALF_TOPIC, OP_TOPIC};
use crate::message::properties::{
    CHECK_IMMUNITY_SEC, PRODUCER_GROUP, REAL_QUEUE_ID, REAL_TOPIC, TAGS, TRANSACTION_CHECKS,
    TRANSACTION_ID, UNIQUE_KEY,
};
use crate::message::record::sys_flag;
use crate::message::{LogOffset, Message, PropertyList, QueueId, QueueOffset, Record};
use crate::protocol::messaging::EndTransaction;
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::{Batch, Found, Milestone, OpenError, Queue, Reach, ReadError, Store};

/// Its offsets in the half and op queues say where recovery starts.
const PROGRESS_GROUP: &str = "CID_RMQ_SYS_TRANS";
const OP_TAG: &str = "d";

/// Where a message for `topic` and `queue_id` waits for its decision. Notes its way back.
pub fn park(
    topic: &str,
    queue_id: QueueId,
    unique_key: &str,
    properties: &mut PropertyList,
) -> (&'static str, QueueId) {
    properties.set(TRANSACTION_ID, unique_key);
    note_destination(properties, topic, queue_id);
    (HALF_TOPIC, 0)
}

pub struct Transactions {
    store: Arc<Store>,
    appender: Appender,
    topics: Arc<Topics>,
    offsets: Arc<Offsets>,
    clients: Arc<Clients>,
    config: TransactionConfig,
    broker_name: String,
    halves: Arc<Queue>,
    ops: Arc<Queue>,
    state: Mutex<State>,
    pub census: Census,
}

struct State {
    decided: Decided,
    /// How often each open half has been asked about.
    checks: HashMap<QueueOffset, u32>,
    /// The end of the newest decision's records.
    log_end: Option<Milestone>,
}

impl Transactions {
    pub fn new(
        store: Arc<Store>,
        appender: Appender,
        topics: Arc<Topics>,
        offsets: Arc<Offsets>,
        clients: Arc<Clients>,
        config: &BrokerConfig,
    ) -> Result<Arc<Self>, OpenError> {
        let queue = |topic| store.queue_or_create(topic, 0).map_err(io::Error::other);
        let (halves, ops) = (queue(HALF_TOPIC)?, queue(OP_TOPIC)?);
        let state = State { decided: Decided::below(0), checks: HashMap::default(), log_end: None };
        let state = Mutex::new(state);
        let census = Census::new(config.metrics.max_series);
        let (config, broker_name) = (config.transactions, config.identity.name.clone());
        Ok(Arc::new(Self {
            store,
            appender,
            topics,
            offsets,
            clients,
            config,
            broker_name,
            halves,
            ops,
            state,
            census,
        }))
    }

    fn progress(&self, queue: &Queue) -> QueueOffset {
        self.offsets.get(queue.topic(), PROGRESS_GROUP, 0).unwrap_or(0).max(queue.bounds().start)
    }

    /// On a slave, which knows only how far its master had come.
    pub fn follow(&self) {
        let floor = self.progress(&self.halves);
        self.halves.keep_from(floor);
        self.state.lock().decided = Decided::below(floor);
    }

    /// Learns from the log which halves are decided. `last_record` is where it ended before this
    /// broker came to write. Blocks.
    pub fn recover(&self, last_record: LogOffset) -> Result<(), OpenError> {
        let mut decided = Decided::below(self.progress(&self.halves));
        self.store.visit_blocking(&self.ops, self.progress(&self.ops), |op| {
            // Java 5 lists several halves in one op.
            let named = str::from_utf8(op.body)
                .unwrap_or_default()
                .split(',')
                .filter_map(|offset| offset.parse().ok());
            let known = named.filter(|offset| *offset < self.halves.end());
            known.for_each(|offset| decided.insert(offset));
        })?;
        self.halves.keep_from(decided.first_open(0));
        *self.state.lock() = State { decided, checks: HashMap::default(), log_end: None };

        // A crash can part a half's copy from its op only by making it the last record of the log.
        let read = |offset| self.store.reader(Reach::Disk).record_at(offset).unwrap_or_default();
        let last = read(last_record);
        for copy in last.records().filter(|record| {
            (record.sys_flag & sys_flag::TRANSACTION == sys_flag::COMMIT
                || record.topic == HALF_TOPIC)
                && record.prepared_offset < record.log_offset
        }) {
            let identity = |record: &Record<'_>| {
                (record.born_ms, record.properties.get(UNIQUE_KEY).map(str::to_owned))
            };
            for half in read(copy.prepared_offset)
                .records()
                .filter(|half| half.topic == HALF_TOPIC && identity(half) == identity(&copy))
            {
                if self.appender.role.is_acting() {
                    self.state.lock().decided.insert(half.queue_offset);
                } else {
                    self.decide(&half, Batch::default()).map_err(io::Error::other)?;
                }
            }
        }
        Ok(())
    }

    /// Producers send this one way and may hang up at once, so it does not wait in their connection.
    pub fn end(
        self: &Arc<Self>,
        request: EndTransaction<'_>,
        wants_reply: bool,
        caller: &Caller,
    ) -> Result<Answer, Refusal> {
        if ![sys_flag::COMMIT, sys_flag::ROLLBACK].contains(&request.decision) {
            // The producer does not know yet, and will be asked.
            return Ok(Frame::success().into());
        }
        let this = Arc::clone(self);
        match self.store.reader(Reach::Memory).record_at(request.log_offset) {
            Err(ReadError::Cold) => {}
            found => {
                let end = self.end_half(&found?, request, caller)?;
                let settled = async move {
                    this.appender.settle_or_refuse(end).await.map(|()| Frame::success())
                };
                return Ok(if wants_reply {
                    Answer::later(settled)
                } else {
                    Frame::success().into()
                });
            }
        }
        let (group, request) =
            (request.producer_group.to_owned(), EndTransaction { producer_group: "", ..request });
        let caller = caller.clone();
        let ended = tokio::spawn(async move {
            let found = this.store.read(move |reader| reader.record_at(request.log_offset)).await?;
            let end = this.end_half(
                &found,
                EndTransaction { producer_group: &group, ..request },
                &caller,
            )?;
            this.appender.settle_or_refuse(end).await.map(|()| Frame::success())
        });
        Ok(Answer::later(async move { ended.await.map_err(Refusal::system)? }))
    }

    fn end_half(
        &self,
        found: &Found,
        request: EndTransaction<'_>,
        caller: &Caller,
    ) -> Result<Milestone, Refusal> {
        let is_named = |half: &Record<'_>| {
            (half.topic, half.queue_offset, half.properties.get(PRODUCER_GROUP))
                == (HALF_TOPIC, request.half_offset, Some(request.producer_group))
        };
        let half = found.records().find(is_named).ok_or_else(|| {
            Refusal::system("these offsets and this producer group name no half message")
        })?;
        caller.may_on_record(Actions::PUB, &half)?;
        if !request.answers_check
            && half.properties.get(CHECK_IMMUNITY_SEC).is_some()
            && now_ms() > self.immune_until(&half)
        {
            return Err(Refusal::new(
                response::ILLEGAL_OPERATION,
                "the immunity time is over, so only the answer to a check can decide",
            ));
        }
        let mut batch = Batch::with_capacity(half.bytes.len() + 256);
        if request.decision == sys_flag::COMMIT {
            let (topic, queue_id) = destination(&half)
                .ok_or_else(|| Refusal::system("the half message names no destination"))?;
            let properties = self.properties_with_checks(&half, &[REAL_TOPIC, REAL_QUEUE_ID], 0);
            let (sys_flag, prepared_offset) = (half.sys_flag | sys_flag::COMMIT, half.log_offset);
            self.appender.stage(
                &mut batch,
                &Message {
                    sys_flag,
                    prepared_offset,
                    ..half.copy_to(topic, queue_id, &properties)
                },
            )?;
        }
        let end = self.decide(&half, batch)?.ok_or_else(|| {
            Refusal::new(response::ILLEGAL_OPERATION, "the transaction has been decided already")
        })?;
        self.census.note_decision(&half, request.decision == sys_flag::COMMIT);
        Ok(end)
    }

    /// Appends `batch` and the op, and gives their end, unless `half` is decided already.
    fn decide(&self, half: &Record<'_>, mut batch: Batch) -> Result<Option<Milestone>, Refusal> {
        let mut properties = PropertyList::default();
        properties.push(TAGS, OP_TAG);
        // One number without a comma is the form that every Java release reads.
        self.appender.stage_own(
            &mut batch,
            OP_TOPIC,
            0,
            &properties,
            itoa::Buffer::new().format(half.queue_offset).as_bytes(),
        )?;
        let mut state = self.state.lock();
        if state.decided.contains(half.queue_offset) {
            return Ok(None);
        }
        state.log_end = Some(self.appender.submit(batch)?.end);
        state.decided.insert(half.queue_offset);
        state.checks.remove(&half.queue_offset);
        Ok(state.log_end)
    }

    /// Those by a Java broker are in the record, ours in memory.
    fn checks_of(&self, half: &Record<'_>) -> u32 {
        let ours = self.state.lock().checks.get(&half.queue_offset).copied().unwrap_or(0);
        half.properties.parse(TRANSACTION_CHECKS).unwrap_or(0_u32).saturating_add(ours)
    }

    fn properties_with_checks(
        &self,
        half: &Record<'_>,
        without: &[&str],
        more_checks: u32,
    ) -> PropertyList {
        let (mut properties, checks) =
            (PropertyList::copy_of(half.properties, without), self.checks_of(half) + more_checks);
        if checks > 0 {
            properties.remove(TRANSACTION_CHECKS);
            properties.push_if_room(TRANSACTION_CHECKS, checks.to_string());
        }
        properties
    }

    /// Until when the producer is left to decide without being asked.
    fn immune_until(&self, half: &Record<'_>) -> EpochMillis {
        let asked_ms =
            half.properties.parse::<i64>(CHECK_IMMUNITY_SEC).unwrap_or(0).saturating_mul(1000);
        // A producer whose clock is ahead must not put the check off.
        half.born_ms
            .min(half.store_ms)
            .saturating_add(asked_ms.max(self.config.timeout.as_millis() as i64))
    }
}
