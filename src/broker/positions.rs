//! Requests about positions in a queue: its bounds, the offset at a time, and a group's offset.

use std::sync::Arc;

use super::fetch::is_young;
use super::groups::Groups;
use super::offsets::Offsets;
use super::topics::Topics;
use crate::message::{QueueId, QueueOffset};
use crate::protocol::messaging::{ConsumerOffset, OffsetReply, QueueQuery, TimeReply};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::{Queue, ReadError, Reader, Store};

pub struct Positions {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub recent_log_bytes: u64,
}

fn offset_reply(offset: QueueOffset) -> Frame<'static> {
    Frame::success().with_header(&OffsetReply { offset: offset.cast_signed() })
}

impl Positions {
    pub fn min_offset(&self, query: QueueQuery<'_>) -> Answer {
        offset_reply(self.store.bounds(query.topic, query.queue_id.cast_unsigned()).start).into()
    }

    pub fn max_offset(&self, query: QueueQuery<'_>) -> Answer {
        offset_reply(self.store.bounds(query.topic, query.queue_id.cast_unsigned()).end).into()
    }

    /// Answers from a queue, or with `absent` if there is none.
    fn read(
        &self,
        topic: &str,
        queue_id: i32,
        absent: Frame<'static>,
        read: impl Fn(Reader<'_>, &Queue) -> Result<Option<Frame<'static>>, ReadError> + Send + 'static,
    ) -> Answer {
        let Some(queue) = self.store.queue(topic, queue_id.cast_unsigned()) else {
            return absent.into();
        };
        let store = Arc::clone(&self.store);
        Answer::later(async move {
            Ok(store.read(move |reader| read(reader, &queue)).await?.unwrap_or(absent))
        })
    }

    pub fn offset_at_time(&self, query: QueueQuery<'_>) -> Result<Answer, Refusal> {
        let time = query.time.ok_or_else(|| Refusal::invalid("the request names no timestamp"))?;
        let wants_last_before = query.wants_last_before();
        Ok(self.read(query.topic, query.queue_id, offset_reply(0), move |reader, queue| {
            let offset = match wants_last_before {
                true => reader
                    .offset_at_time(queue, time.saturating_add(1))?
                    .saturating_sub(1)
                    .max(queue.bounds().start),
                false => reader.offset_at_time(queue, time)?,
            };
            Ok(Some(offset_reply(offset)))
        }))
    }

    pub fn first_store_time(&self, query: QueueQuery<'_>) -> Answer {
        let reply = |time| Frame::success().with_header(&TimeReply { time });
        self.read(query.topic, query.queue_id, reply(-1), move |reader, queue| {
            Ok(reader.store_time(queue, queue.bounds().start)?.map(reply))
        })
    }

    /// Old clients take any error for "no offset" and jump to the end, so this never says "busy".
    pub fn consumer_offset(&self, query: ConsumerOffset<'_>) -> Answer {
        let queue_id = query.queue_id.unwrap_or(-1);
        if let Some(offset) = self.offsets.get(query.topic, query.group, queue_id.cast_unsigned()) {
            return offset_reply(offset).into();
        }
        let none =
            Refusal::new(response::QUERY_NOT_FOUND, "the group has no offset in this queue").into();
        let (may_start_at_zero, oldest_recent) = (
            query.zero_if_not_found != Some(false),
            self.store.log_end().saturating_sub(self.recent_log_bytes),
        );
        self.read(query.topic, queue_id, none, move |reader, queue| {
            Ok((may_start_at_zero && is_young(reader, queue, oldest_recent)?)
                .then(|| offset_reply(0)))
        })
    }

    pub fn commit(&self, update: ConsumerOffset<'_>) -> Result<Answer, Refusal> {
        self.groups.get(update.group)?;
        let topic = self.topics.get(update.topic)?;
        // A topic may have had more queues once, and consumers may still be draining them.
        let exists =
            |id: &QueueId| *id < topic.queues() || self.store.queue(update.topic, *id).is_some();
        let queue_id = update
            .queue_id
            .map(i32::cast_unsigned)
            .filter(exists)
            .ok_or_else(|| Refusal::invalid("the request names no queue of the topic"))?;
        let offset = update
            .commit_offset
            .and_then(|offset| offset.try_into().ok())
            .ok_or_else(|| Refusal::invalid("the request needs an offset of 0 or more"))?;
        self.offsets.commit_unless_reset(update.topic, update.group, queue_id, offset)?;
        Ok(Frame::success().into())
    }
}
