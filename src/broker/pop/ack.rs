//! Acknowledging a popped message, and changing how long it stays invisible.
//!
//! Success means that the request took effect. Java says the same of a stale handle, and does nothing.

use std::sync::Arc;

use super::flights::{Flights, Lane, NotInFlight};
use super::lines::Lines;
use super::orderly::Orders;
use super::take::MAX_INVISIBLE_MS;
use crate::broker::topics::Topics;
use crate::clock::now_ms;
use crate::message::{QueueId, QueueOffset};
use crate::protocol::pop::{AckMessage, BatchAck, BatchAcks, ORDERLY, PopReply, Receipt};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::Store;

/// A pop examines no more entries than this, so no honest bit set is longer.
const MAX_ACKS_IN_A_SET: usize = 16_000;

impl From<NotInFlight> for Refusal {
    fn from(error: NotInFlight) -> Self {
        Refusal::new(response::NO_MESSAGE, error)
    }
}

pub struct Acks {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub flights: Arc<Flights>,
    pub orders: Arc<Orders>,
    pub lines: Arc<Lines>,
}

impl Acks {
    fn lane(&self, topic: &str, group: &str, queue_id: i32) -> Result<Lane, Refusal> {
        if let Some(queue) = self.store.queue(topic, queue_id.cast_unsigned()) {
            return Ok(Lane { queue, group: group.into() });
        }
        let count = self.topics.get(topic)?.read_queue_nums;
        Err(match QueueId::try_from(queue_id).is_ok_and(|id| id < count) {
            true => NotInFlight.into(),
            false => Refusal::new(
                response::MESSAGE_ILLEGAL,
                format!("queue {queue_id} is not among the {count} queues of the topic"),
            ),
        })
    }

    fn target(&self, request: &AckMessage<'_>) -> Result<(Lane, QueueOffset, Receipt), Refusal> {
        if request.lite_topic.is_some() {
            return Err(Refusal::unsupported("lite topics are"));
        }
        let lane = self.lane(request.topic, request.group, request.queue_id)?;
        let offset = request.offset.try_into().ok().filter(|offset| *offset < lane.queue.end());
        Ok((
            lane,
            offset.ok_or_else(|| {
                Refusal::new(response::NO_MESSAGE, "the queue has no message at this offset")
            })?,
            request.handle.parse()?,
        ))
    }

    fn acknowledge(
        &self,
        lane: &Lane,
        offset: QueueOffset,
        handle: Receipt,
    ) -> Result<(), Refusal> {
        if handle.revive_queue != ORDERLY {
            return Ok(self.flights.ack(lane, offset, handle, now_ms())?);
        }
        self.orders.ack(lane, offset, handle).map(|()| self.unblock(lane))
    }

    fn unblock(&self, lane: &Lane) {
        self.lines.unblock(lane.queue.topic(), &lane.group, lane.queue.id().cast_signed());
    }

    pub fn ack(&self, request: AckMessage<'_>) -> Result<Answer, Refusal> {
        let (lane, offset, handle) = self.target(&request)?;
        self.acknowledge(&lane, offset, handle).map(|()| Frame::success().into())
    }

    /// Every ack that can take effect does; the first that cannot is the answer.
    pub fn ack_batch(&self, batch: BatchAcks) -> Result<Answer, Refusal> {
        if batch.acks.is_empty() {
            return Err(Refusal::new(response::NO_MESSAGE, "the batch has no ack"));
        }
        let ack_set = |set: &BatchAck| {
            let lane =
                self.lane(&set.source().topic(&set.topic, &set.group), &set.group, set.queue_id)?;
            let outcomes =
                set.offsets()?.enumerate().map(|(index, offset)| match index < MAX_ACKS_IN_A_SET {
                    true => self.acknowledge(&lane, offset, set.receipt()),
                    false => Err(NotInFlight.into()),
                });
            outcomes.take(MAX_ACKS_IN_A_SET + 1).fold(Ok(()), Result::and)
        };
        batch.acks.iter().map(ack_set).fold(Ok(()), Result::and).map(|()| Frame::success().into())
    }

    pub fn change_invisible_time(&self, request: AckMessage<'_>) -> Result<Answer, Refusal> {
        let (lane, offset, handle) = self.target(&request)?;
        let invisible_ms =
            request.invisible_ms.filter(|time| (0..=MAX_INVISIBLE_MS).contains(time));
        let (invisible_ms, now) = (
            invisible_ms
                .ok_or_else(|| Refusal::invalid("invisibleTime must be from 0 to a year"))?,
            now_ms(),
        );
        let receipt = if handle.revive_queue == ORDERLY {
            self.orders.change(&lane, offset, handle, now + invisible_ms)?;
            self.unblock(&lane);
            Receipt { invisible_ms: (now + invisible_ms).saturating_sub(handle.pop_ms), ..handle }
        } else {
            self.flights.change(&lane, offset, now, invisible_ms, request.suspend == Some(true))?
        };
        let Receipt { pop_ms, invisible_ms, revive_queue, .. } = receipt;
        Ok(Frame::success()
            .with_header(&PopReply { pop_ms, invisible_ms, revive_queue, ..PopReply::default() })
            .into())
    }
}
