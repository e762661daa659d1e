//! Finding stored messages by key, id or time.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use super::links::{Link, is_denial, pipelined, question};
use super::messages::pull_within;
use super::stored::{WAITING_ROOMS, unreadable};
use super::{Body, Cluster, ClusterError, Node, Partial, Position, Stored, TopicQueue};
use crate::clock::EpochMillis;
use crate::message::{LogOffset, OffsetId, QueueId, QueueOffset, Record, names};
use crate::protocol::messaging::{QueryMessage, ViewMessage};
use crate::protocol::{request, response};
use crate::remoting::CallError;

pub const MAX_FOUND: usize = 1000;
/// The most that a broker gives for one key.
const KEY_MESSAGES: i32 = 64;
const QUEUES_AT_ONCE: usize = 16;

/// With neither key nor id, it finds the newest messages within the times.
#[derive(Debug, Clone, Default)]
pub struct Search<'a> {
    pub topic: &'a str,
    pub key: Option<&'a str>,
    /// The id that applications see, or an offset id.
    pub id: Option<&'a str>,
    pub since: Option<EpochMillis>,
    pub until: Option<EpochMillis>,
    pub limit: usize,
}

impl Search<'_> {
    fn admits(&self, message: &Stored) -> bool {
        message.topic == self.topic
            && (self.since.unwrap_or(0)..=self.until.unwrap_or(i64::MAX)).contains(&message.store_ms)
            // An index compares only hashes.
            && self.key.is_none_or(|key| message.keys.split(' ').any(|own| own == key))
            && self.id.is_none_or(|id| id == message.id || id == message.offset_id)
    }
}

/// Whether the id holds this broker's port. A broker that is asked for an offset at which no
/// record begins may answer with any amount of its log, so we ask only those that may own it.
fn may_own(node: &Node, offset_id: &str) -> bool {
    let port = offset_id.len().checked_sub(24).and_then(|at| offset_id.get(at..at + 8));
    let port = port.and_then(|hex| u16::from_str_radix(hex, 16).ok());
    port.is_some_and(|port| node.address.ends_with(&format!(":{port}")))
}

fn keep_newest(messages: &mut Vec<Stored>, limit: usize) {
    messages.sort_by_key(|message| Reverse((message.store_ms, message.log_offset)));
    messages.truncate(limit);
}

impl Link {
    /// The messages of a queue within `offsets`, in order.
    pub async fn read(
        &self,
        topic: &str,
        queue_id: QueueId,
        mut offsets: Range<QueueOffset>,
    ) -> Result<Vec<Stored>, CallError> {
        let mut messages = Vec::new();
        while !offsets.is_empty() {
            let limits = (offsets.end - offsets.start, Duration::ZERO);
            let pulled =
                pull_within(&self.peer, topic, queue_id, offsets.start, ("TAG", "*"), limits)
                    .await?;
            messages.extend(Stored::all(&self.node.name, &pulled.records)?);
            if pulled.next <= offsets.start {
                break;
            }
            offsets.start = pulled.next;
        }
        Ok(messages)
    }

    /// What the index of `topic` has under a key or an id.
    pub async fn records_under(
        &self,
        topic: &str,
        key: &str,
        times: &Search<'_>,
    ) -> Result<Vec<u8>, CallError> {
        let query = QueryMessage {
            topic,
            key,
            max_messages: KEY_MESSAGES,
            // An index keeps whole seconds.
            begin_ms: times.since.map_or(0, |since| (since - 1000).max(0)),
            end_ms: times.until.map_or(i64::MAX, |until| until.saturating_add(1000)),
            ..QueryMessage::default()
        };
        let request = question(request::QUERY_MESSAGE, &query);
        let reply = self.ask_unless(response::QUERY_NOT_FOUND, request).await?;
        Ok(reply.unwrap_or_default().body.into_owned())
    }

    async fn indexed(
        &self,
        topic: &str,
        key: &str,
        times: &Search<'_>,
    ) -> Result<Vec<Stored>, CallError> {
        Ok(Stored::all(&self.node.name, &self.records_under(topic, key, times).await?)?)
    }

    /// The records of a message that are in `topics`, or held in them, in the order of the log.
    pub async fn copies(&self, id: &str, topics: &[&str]) -> Result<Vec<Stored>, CallError> {
        let always = Search::default();
        let calls = topics.iter().map(|topic| self.indexed(topic, id, &always));
        let mut copies = pipelined(calls.collect()).await?.concat();
        copies.retain(|copy| copy.id == id);
        copies.sort_by_key(|copy| copy.log_offset);
        Ok(copies)
    }

    async fn by_key(&self, key: &str, search: &Search<'_>) -> Result<Vec<Stored>, CallError> {
        let mut found = self.indexed(search.topic, key, search).await?;
        for room in WAITING_ROOMS {
            match self.indexed(room, key, search).await {
                Ok(held) => found.extend(held),
                // An account may be limited to its own topics.
                Err(CallError::Refused(refusal)) if is_denial(&refusal) => {}
                Err(error) => return Err(error),
            }
        }
        found.retain(|message| search.admits(message));
        // A held record is of interest only until its message has arrived.
        let mut seen = HashSet::new();
        found.retain(|message| seen.insert(message.id.clone()) || message.held_as.is_none());
        Ok(found)
    }

    async fn by_time(&self, search: &Search<'_>) -> Result<Vec<Stored>, CallError> {
        let mut queues = self.queues(search.topic).await?;
        queues.retain(|queue| {
            queue.messages() > 0 && queue.last_message_ms >= search.since.unwrap_or(0)
        });
        queues.sort_by_key(|queue| Reverse(queue.last_message_ms));
        let mut found: Vec<Stored> = Vec::new();
        for queues in queues.chunks(QUEUES_AT_ONCE) {
            let oldest_kept = found.last().filter(|_| found.len() == search.limit);
            if oldest_kept.is_some_and(|oldest| oldest.store_ms > queues[0].last_message_ms) {
                break;
            }
            let calls = queues.iter().map(|queue| self.newest_in(queue, search));
            found.extend(pipelined(calls.collect()).await?.into_iter().flatten());
            keep_newest(&mut found, search.limit);
        }
        Ok(found)
    }

    async fn newest_in(
        &self,
        queue: &TopicQueue,
        search: &Search<'_>,
    ) -> Result<Vec<Stored>, CallError> {
        let (start, end) = tokio::try_join!(
            self.offset_at(
                search.topic,
                queue,
                search.since.map_or(Position::Earliest, Position::Time)
            ),
            self.offset_at(
                search.topic,
                queue,
                search
                    .until
                    .map_or(Position::Latest, |until| Position::Time(until.saturating_add(1)))
            ),
        )?;
        // One more at the end, for the brokers that name the nearest message.
        let offsets = start.max(end.saturating_sub(search.limit as u64))
            ..queue.end.min(end.saturating_add(1));
        let mut found = self.read(search.topic, queue.queue_id, offsets).await?;
        found.retain(|message| search.admits(message));
        Ok(found)
    }

    /// The bytes of a record, unless none begins there.
    pub async fn record_at(&self, log_offset: LogOffset) -> Result<Option<Vec<u8>>, CallError> {
        let header = ViewMessage { log_offset: Some(log_offset), topic: None };
        let request = question(request::VIEW_MESSAGE_BY_ID, &header);
        let reply = self.ask_unless(response::SYSTEM_ERROR, request).await?;
        Ok(reply.map(|reply| reply.body.into_owned()).filter(|bytes| {
            Record::parse(bytes).is_ok_and(|record| record.log_offset == log_offset)
        }))
    }

    async fn search(&self, search: &Search<'_>, owners: &[Node]) -> Result<Vec<Stored>, CallError> {
        if let Some(offset) = search.id.and_then(OffsetId::log_offset_in)
            && owners.iter().any(|owner| owner.name == self.node.name)
            && let Some(record) = self.record_at(offset).await?
        {
            let mut found = Stored::all(&self.node.name, &record)?;
            found.retain(|message| search.admits(message));
            return Ok(found);
        }
        match search.id.or(search.key) {
            Some(key) => self.by_key(key, search).await,
            None => self.by_time(search).await,
        }
    }
}

impl Cluster {
    /// Newest first. By key or id it also finds messages that are delayed or not committed.
    pub async fn find(&self, search: &Search<'_>) -> Result<Partial<Vec<Stored>>, ClusterError> {
        names::check_topic(search.topic)?;
        let search = &Search { limit: search.limit.min(MAX_FOUND), ..*search };
        let mut owners = Vec::new();
        if let Some(id) = search.id {
            owners = self.nodes().await?;
            owners.retain(|node| may_own(node, id));
        }
        let owners = &owners;
        let ask = |link: Link| async move { link.search(search, owners).await };
        let mut found = self.on_masters(ask).await?.flatten();
        keep_newest(&mut found.found, search.limit);
        if found.found.is_empty() {
            // To tell a mistyped topic from one that has no such message.
            self.topic(search.topic).await?;
        }
        Ok(found)
    }

    /// The newest message with this id.
    pub async fn locate(&self, topic: &str, id: &str) -> Result<Partial<Stored>, ClusterError> {
        let search = Search { topic, id: Some(id), limit: 1, ..Search::default() };
        let mut found = self.find(&search).await?;
        match found.found.pop() {
            Some(message) => Ok(found.map(|_| message)),
            None => Err(found.lacks(ClusterError::NoSuchMessage(format!("message {id}")))),
        }
    }

    pub async fn message_at(
        &self,
        broker: &str,
        log_offset: LogOffset,
    ) -> Result<(Stored, Body), ClusterError> {
        let record = self.on_master(broker, |link| async move { link.record_at(log_offset).await });
        let bytes = record.await?.ok_or_else(|| {
            ClusterError::NoSuchMessage(format!("the message at offset {log_offset} of {broker}"))
        })?;
        let broker = broker.to_owned();
        let read = tokio::task::spawn_blocking(move || {
            Record::parse(&bytes).map(|record| (Stored::new(&broker, &record), Body::of(&record)))
        });
        let read = read.await.map_err(unreadable).and_then(|read| read.map_err(unreadable));
        Ok(read.map_err(CallError::from)?)
    }
}
