//! Finding stored messages by key or by offset id.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::turns::Turns;
use crate::acl::{Actions, Caller};
use crate::clock::now_ms;
use crate::message::properties::{LIGHT_QUEUES, REAL_TOPIC};
use crate::message::{Record, names};
use crate::protocol::messaging::{QueryMessage, QueryReply, ViewMessage};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::{Found, KeyKind, Limits, Reach, ReadError, Reader, Store};

const MAX_MESSAGES: usize = 64;
const UNIQUE_KEY_MESSAGES: usize = 32;
const MAX_BYTES: usize = 12 << 20;
/// A search can walk a long chain, and must leave the waiting threads to pulls.
const MAX_SEARCHES: usize = 4;

pub struct Lookups {
    store: Arc<Store>,
    searches: Semaphore,
}

impl Lookups {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, searches: Semaphore::new(MAX_SEARCHES) })
    }

    pub fn by_key(
        self: &Arc<Self>,
        query: QueryMessage<'_>,
        turns: &Turns,
    ) -> Result<Answer, Refusal> {
        let kind = if query.index_type == Some("T") { KeyKind::Tag } else { KeyKind::Key };
        let messages = if query.by_unique_key {
            UNIQUE_KEY_MESSAGES
        } else {
            query.max_messages.try_into().unwrap_or(0)
        };
        let limits = Limits {
            messages: messages.clamp(1, MAX_MESSAGES),
            bytes: MAX_BYTES,
            entries: usize::MAX,
        };
        // Searches see keys as soon as their messages are committed.
        let header = QueryReply { indexed_ms: now_ms(), indexed_offset: self.store.log_end() };
        let (reader, times) = (self.store.reader(Reach::Memory), query.begin_ms..=query.end_ms);
        match reader.find(query.topic, kind, query.key, times.clone(), limits) {
            Err(ReadError::Cold) => {}
            found => return Ok(reply(found?, header).into()),
        }
        let (this, topic, key) = (Arc::clone(self), query.topic.to_owned(), query.key.to_owned());
        Ok(turns.answer(async move {
            let _turn = this.searches.acquire().await;
            let find =
                move |reader: Reader<'_>| reader.find(&topic, kind, &key, times.clone(), limits);
            Ok(reply(this.store.read(find).await?, header))
        }))
    }

    pub fn by_offset(&self, view: ViewMessage<'_>, caller: &Caller) -> Result<Answer, Refusal> {
        let offset =
            view.log_offset.ok_or_else(|| Refusal::system("the request names no offset"))?;
        let (store, caller, topic) =
            (Arc::clone(&self.store), caller.clone(), view.topic.map(str::to_owned));
        Ok(Answer::later(async move {
            let found = store.read(move |reader| reader.record_at(offset)).await?;
            found.records().try_for_each(|record| {
                caller.may_on_record(Actions::SUB | Actions::GET, &record)
            })?;
            if let Some(topic) = topic
                && !found.records().all(|record| belongs_to(&record, &topic))
            {
                return Err(Refusal::new(
                    response::NO_PERMISSION,
                    format!("the message at offset {offset} is not of topic {topic}"),
                ));
            }
            Ok(Frame::success().with_body(found.bytes))
        }))
    }
}

fn reply(found: Found, header: QueryReply) -> Frame<'static> {
    let reply = match found.count {
        0 => Refusal::new(response::QUERY_NOT_FOUND, "no message has this key within this time")
            .into(),
        _ => Frame::success().with_body(found.bytes),
    };
    reply.with_header(&header)
}

fn belongs_to(record: &Record<'_>, topic: &str) -> bool {
    let is_parked =
        [names::SCHEDULE_TOPIC, names::TIMER_TOPIC, names::HALF_TOPIC].contains(&record.topic);
    let is_listed = || {
        record
            .properties
            .get(LIGHT_QUEUES)
            .is_some_and(|list| list.split(',').any(|name| name == topic))
    };
    record.topic == topic
        || (topic.starts_with(names::LIGHT_PREFIX) && is_listed())
        || (is_parked && record.properties.get(REAL_TOPIC) == Some(topic))
}
