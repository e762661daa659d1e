//! Requests to the broker, each of which tells the model what was asked and what was answered.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use boostermq::clock::now_ms;
use boostermq::message::{LogOffset, OffsetId, QueueOffset, Record};
use boostermq::protocol::admin::CreateTopic;
use boostermq::protocol::messaging::{
    ConsumerOffset, EndTransaction, OffsetReply, PullReply, QueryMessage, SendMessage, SendReply,
};
use boostermq::protocol::pop::{AckMessage, PopMessage, PopReply};
use boostermq::protocol::routing::TopicScope;
use boostermq::protocol::{Frame, request, response};
use boostermq::remoting::Peer;
use bytes::BufMut;
use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::model::{
    Answer, Id, Kind, MAIN, Model, Place, Presence, QueueName, Reading, TOPICS, body,
};
use crate::support::{PATIENCE, pull};

pub const PRODUCERS: &str = "producers";
const POPPERS: &str = "poppers";
/// As in [`pull`].
const PULLERS: &str = "g";
/// Of a topic that a send makes.
const DEFAULT_QUEUES: usize = 4;

/// A request failed, as it may while the disk is gone or full.
#[derive(Debug, thiserror::Error)]
#[error("excused: {0}")]
pub struct Excused(String);

/// Whether `outcome` succeeded. A failure that has no excuse is passed on.
pub fn succeeded(outcome: Result<()>) -> Result<bool> {
    outcome.map(|()| true).or_else(|error| error.downcast::<Excused>().map(|_| false))
}

pub struct Client<'a> {
    pub peer: Peer,
    pub disk: &'a SimulatedDisk,
    pub model: &'a RefCell<Model>,
}

impl Client<'_> {
    /// Gives the reply if it has one of the `expected` codes.
    pub async fn call(&self, request: Frame<'static>, expected: &[i32]) -> Result<Frame<'static>> {
        let code = request.code;
        let reply = self.peer.call(request, PATIENCE).await;
        let reply = reply.with_context(|| format!("request {code} has no reply"))?;
        if expected.contains(&reply.code) {
            return Ok(reply);
        }
        let failure = format!("request {code} is answered with {}: {}", reply.code, reply.remark);
        let only_reads = [request::PULL_MESSAGE, request::QUERY_MESSAGE].contains(&code);
        if !self.disk.is_alive() || (self.disk.has_been_full() && !only_reads) {
            bail!(Excused(failure));
        }
        bail!(failure)
    }

    /// Sends one message, with `steering` among its properties.
    pub async fn send(&self, queue: QueueName, kind: Kind, steering: &str) -> Result<Id> {
        let id = self.model.borrow_mut().add_message(queue, kind);
        let header = SendMessage { properties: &(keys(id) + steering), ..send_to(queue) };
        let request = Frame::new(request::SEND_MESSAGE_V2).with_header(&header).with_body(body(id));
        self.store(request, &[id]).await.map(|()| id)
    }

    pub async fn send_batch(&self, queue: QueueName, count: usize) -> Result<()> {
        let (mut ids, mut entries) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let id = self.model.borrow_mut().add_message(queue, Kind::Plain);
            let (body, keys) = (body(id), keys(id));
            entries.put_bytes(0, 16);
            entries.put_u32(body.len() as u32);
            entries.put_slice(&body);
            entries.put_u16(keys.len() as u16);
            entries.put_slice(keys.as_bytes());
            ids.push(id);
        }
        let header = SendMessage { batch: true, ..send_to(queue) };
        let request = Frame::new(request::SEND_BATCH_MESSAGE).with_header(&header);
        self.store(request.with_body(entries), &ids).await
    }

    async fn store(&self, request: Frame<'static>, ids: &[Id]) -> Result<()> {
        let reply = self.call(request, &[0]).await?;
        let model = &mut *self.model.borrow_mut();
        let reply: SendReply = reply.header()?;
        ensure!(reply.ids.split(',').count() == ids.len(), "a send is answered in part");
        for ((id, offset_id), offset) in
            ids.iter().zip(reply.ids.split(',')).zip(reply.queue_offset..)
        {
            let log_offset = OffsetId::log_offset_in(offset_id).context("not an offset id")?;
            model.answered(*id, Answer::Stored { offset, log_offset })?;
        }
        Ok(())
    }

    /// Says whether the decision was accepted.
    pub async fn end_transaction(
        &self,
        (half_offset, log_offset): (QueueOffset, LogOffset),
        commits: bool,
    ) -> Result<bool> {
        let header = EndTransaction {
            producer_group: PRODUCERS,
            half_offset,
            log_offset,
            decision: if commits { 8 } else { 12 },
            answers_check: true,
        };
        // It may be decided already, or have moved out of an expired file.
        let expected = [0, response::ILLEGAL_OPERATION, response::SYSTEM_ERROR];
        let request = Frame::new(request::END_TRANSACTION).with_header(&header);
        Ok(self.call(request, &expected).await?.code == 0)
    }

    /// Reads from `offset` to the queue's end.
    pub async fn read(&self, queue: QueueName, mut offset: QueueOffset) -> Result<Reading> {
        let mut places = BTreeMap::new();
        loop {
            let request = pull(TOPICS[queue.topic], queue.id as i32, offset, Default::default());
            // The last two are for messages that have expired.
            let expected = [
                0,
                response::PULL_NOT_FOUND,
                response::PULL_OFFSET_MOVED,
                response::PULL_RETRY_IMMEDIATELY,
            ];
            let reply = self.call(request, &expected).await?;
            let PullReply { next_offset, min_offset, max_offset, .. } = reply.header()?;
            ensure!(offset <= max_offset, "lost: {queue:?} ends at {max_offset}, before {offset}");
            let model = self.model.borrow();
            for (record, offset) in Record::all(&reply.body).zip(offset..) {
                let record = record?;
                let place = Place { id: model.identify(&record)?, log_offset: record.log_offset };
                ensure!(record.queue_offset == offset, "{place:?} is served at the wrong offset");
                if let Kind::Delayed { due_ms } | Kind::Timer { due_ms } =
                    model.messages[place.id].kind
                {
                    ensure!(record.store_ms >= due_ms, "{place:?} is delivered early");
                }
                places.insert(offset, (place, record.store_ms));
            }
            // The reply's bounds may be from just before messages expired.
            let has_expired = reply.code == response::PULL_RETRY_IMMEDIATELY;
            let start = if has_expired { next_offset } else { min_offset };
            offset = next_offset;
            if offset >= max_offset {
                return Ok(Reading { queue, bounds: start..max_offset, places });
            }
        }
    }

    /// Reads what is new in a queue, and returns its end.
    pub async fn catch_up(&self, queue: QueueName) -> Result<QueueOffset> {
        let from = self.model.borrow_mut().queue(queue).consumed;
        let Reading { bounds, places, .. } = self.read(queue, from).await?;
        let model = &mut *self.model.borrow_mut();
        places
            .into_iter()
            .try_for_each(|(offset, (place, _))| model.place(queue, offset, place))?;
        let consumed = &mut model.queue(queue).consumed;
        *consumed = bounds.end.max(*consumed);
        Ok(bounds.end)
    }

    pub async fn catch_up_with_main(&self) -> Result<()> {
        let queues = self.model.borrow().queues_of(MAIN);
        for queue in queues {
            self.catch_up(queue).await?;
        }
        Ok(())
    }

    /// Reads what is new in a queue, and commits the offset after it.
    pub async fn consume(&self, queue: QueueName) -> Result<()> {
        let end = self.catch_up(queue).await?;
        let header = ConsumerOffset { commit_offset: Some(end as i64), ..offset_of(queue) };
        self.call(Frame::new(request::UPDATE_CONSUMER_OFFSET).with_header(&header), &[0]).await?;
        let mut model = self.model.borrow_mut();
        let queue = model.queue(queue);
        (queue.committed, queue.commit_is_saved) = (end, false);
        Ok(())
    }

    pub async fn stored_offset(&self, queue: QueueName) -> Result<QueueOffset> {
        let request = Frame::new(request::QUERY_CONSUMER_OFFSET).with_header(&offset_of(queue));
        let reply = self.call(request, &[0, response::QUERY_NOT_FOUND]).await?;
        Ok(if reply.code == 0 { reply.header::<OffsetReply>()?.offset.try_into()? } else { 0 })
    }

    /// Pops some messages, and acknowledges about `ack_percent` of them. Of the rest, some get
    /// another invisible time. Says whether there were any.
    pub async fn pop(&self, rng: &mut Rng, ack_percent: u8) -> Result<bool> {
        // A pop is journaled only if it is open for a second.
        let invisible_ms = |rng: &mut Rng| [30, 200, 1500][rng.usize(..3)];
        let header = PopMessage {
            group: POPPERS,
            topic: TOPICS[MAIN],
            queue_id: -1,
            max_messages: 16,
            invisible_ms: invisible_ms(rng),
            ..PopMessage::default()
        };
        let request = Frame::new(request::POP_MESSAGE).with_header(&header);
        let reply = self.call(request, &[0, response::POLLING_TIMEOUT]).await?;
        for record in Record::all(&reply.body) {
            let (record, pop) = (record?, reply.header::<PopReply>()?);
            let id = self.model.borrow().identify(&record)?;
            let (topic, handle) = match record.properties.get("POP_CK") {
                Some(handle) => (format!("%RETRY%{POPPERS}_{}", record.topic), handle.to_owned()),
                None => (
                    record.topic.to_owned(),
                    format!("0 {} {} {}", pop.pop_ms, pop.invisible_ms, pop.revive_queue),
                ),
            };
            let code = if rng.u8(..100) < ack_percent {
                self.model.borrow_mut().messages[id].is_acked = true;
                request::ACK_MESSAGE
            } else if rng.bool() {
                request::CHANGE_MESSAGE_INVISIBLETIME
            } else {
                let place = Place { id, log_offset: record.log_offset };
                self.model.borrow_mut().flights.push((place, pop.pop_ms + pop.invisible_ms));
                continue;
            };
            let request = Frame::new(code).with_header(&AckMessage {
                group: POPPERS,
                topic: &topic,
                queue_id: record.queue_id as i32,
                handle: &handle,
                offset: record.queue_offset as i64,
                invisible_ms: Some(invisible_ms(rng)),
                ..AckMessage::default()
            });
            self.call(request, &[0, response::NO_MESSAGE]).await?;
        }
        Ok(reply.code == 0)
    }

    pub async fn find_by_key(&self, id: Id) -> Result<()> {
        let topic = TOPICS[self.model.borrow().messages[id].queue.topic];
        let request = Frame::new(request::QUERY_MESSAGE).with_header(&QueryMessage {
            topic,
            key: &format!("{}{id}", ["a", "b"][id % 2]),
            max_messages: 32,
            end_ms: i64::MAX,
            ..QueryMessage::default()
        });
        let reply = self.call(request, &[0, response::QUERY_NOT_FOUND]).await?;
        ensure!(reply.code == 0, "the key of message {id} is not found");
        for record in Record::all(&reply.body) {
            let found = self.model.borrow().identify(&record?)?;
            ensure!(found == id, "the key of message {id} finds message {found}");
        }
        Ok(())
    }

    /// With `None`, it is made by a first send.
    pub async fn create_topic(&self, topic: usize, queues: Option<u32>) -> Result<()> {
        let count = queues.map_or(DEFAULT_QUEUES, |queues| queues as usize);
        self.model.borrow_mut().topics[topic].start_anew(count);
        let creation = async {
            let Some(queues) = queues else {
                return self.send(QueueName { topic, id: 0 }, Kind::Plain, "").await.map(drop);
            };
            let request = Frame::new(request::UPDATE_AND_CREATE_TOPIC).with_header(&CreateTopic {
                topic: TOPICS[topic],
                read_queues: queues,
                write_queues: queues,
                perm: 6,
                ..CreateTopic::default()
            });
            self.call(request, &[0]).await.map(drop)
        };
        self.change_topic(topic, Presence::Present, creation).await
    }

    pub async fn delete_topic(&self, topic: usize) -> Result<()> {
        let request = about_topic(request::DELETE_TOPIC_IN_BROKER, topic);
        let deletion = async { self.call(request, &[0]).await.map(drop) };
        self.change_topic(topic, Presence::Absent, deletion).await
    }

    async fn change_topic(
        &self,
        topic: usize,
        presence: Presence,
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.disk.note(format!("TOPIC {} is to be {presence:?}", TOPICS[topic]));
        self.model.borrow_mut().topics[topic].presence = Presence::InDoubt;
        change.await?;
        self.model.borrow_mut().topics[topic].presence = presence;
        Ok(())
    }
}

pub fn about_topic(code: i32, topic: usize) -> Frame<'static> {
    Frame::new(code).with_header(&TopicScope { topic: TOPICS[topic], ..TopicScope::default() })
}

fn send_to(queue: QueueName) -> SendMessage<'static> {
    SendMessage {
        topic: TOPICS[queue.topic],
        default_topic: "TBW102",
        default_queues: DEFAULT_QUEUES as i32,
        queue_id: queue.id as i32,
        born_ms: now_ms(),
        ..SendMessage::default()
    }
}

fn keys(id: Id) -> String {
    format!("KEYS\u{1}a{id} b{id}\u{2}")
}

fn offset_of(queue: QueueName) -> ConsumerOffset<'static> {
    ConsumerOffset {
        group: PULLERS,
        topic: TOPICS[queue.topic],
        queue_id: Some(queue.id as i32),
        commit_offset: None,
        zero_if_not_found: Some(false),
    }
}
