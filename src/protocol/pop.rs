//! POP: taking messages for a while, acknowledging them, and the server-side assignment of queues.

use std::fmt::{self, Write};
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::Refusal;
use super::client::{MessageModel, MessageQueue};
use super::fields::headers;
use crate::clock::EpochMillis;
use crate::fastjson::coerced;
use crate::message::names::PopSource;
use crate::message::{QueueId, QueueOffset};

/// In place of a revive queue, this marks a handle from an orderly pop.
pub const ORDERLY: u32 = 999;
/// The `initMode` that starts a new group at a queue's first message.
pub const FROM_START: i32 = 0;

headers! {
    /// Also serves peek, notification and polling info, which send some of these.
    PopMessage<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// Negative for all queues.
        queue_id: i32 = "queueId",
        max_messages: i32 = "maxMsgNums",
        invisible_ms: i64 = "invisibleTime",
        poll_ms: i64 = "pollTime",
        born_ms: EpochMillis = "bornTime",
        init_mode: i32 = "initMode",
        expression_type: &'a str = "expType",
        expression: &'a str = "exp",
        orderly: bool = "order",
        attempt_id: Option<&'a str> = "attemptId",
        is_lite: bool = "isLiteConsumer",
    }

    /// Also the reply to a change of invisible time, which has the first three.
    PopReply<'a> {
        pop_ms: EpochMillis = "popTime",
        invisible_ms: i64 = "invisibleTime",
        revive_queue: u32 = "reviveQid",
        remaining: u64 = "restNum",
        start_offsets: Option<&'a str> = "startOffsetInfo",
        offsets: Option<&'a str> = "msgOffsetInfo",
        delivery_counts: Option<&'a str> = "orderCountInfo",
    }

    /// Also a change of invisible time, which adds the last two.
    AckMessage<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        handle: &'a str = "extraInfo",
        offset: i64 = "offset",
        lite_topic: Option<&'a str> = "liteTopic",
        invisible_ms: Option<i64> = "invisibleTime",
        /// The next delivery does not count as a retry.
        suspend: Option<bool> = "suspend",
    }

    NotificationReply {
        has_message: bool = "hasMsg",
        polling_full: bool = "pollingFull",
    }

    PollingInfoReply {
        waiting: u64 = "pollingNum",
    }
}

/// What a handle says of the pop that it came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    pub start_offset: QueueOffset,
    pub pop_ms: EpochMillis,
    pub invisible_ms: i64,
    pub revive_queue: u32,
}

impl Receipt {
    pub fn visible_at(self) -> EpochMillis {
        self.pop_ms.saturating_add(self.invisible_ms)
    }

    /// The whole handle, as `POP_CK` holds it.
    pub fn handle(
        self,
        source: PopSource,
        broker_name: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> String {
        let Self { start_offset, pop_ms, invisible_ms, revive_queue } = self;
        format!(
            "{start_offset} {pop_ms} {invisible_ms} {revive_queue} {} {broker_name} {queue_id} {offset}",
            source as u8
        )
    }
}

impl FromStr for Receipt {
    type Err = Refusal;

    fn from_str(handle: &str) -> Result<Self, Refusal> {
        let mut numbers = handle.split(' ').map_while(|word| word.parse::<i64>().ok());
        let mut read = || {
            Some(Self {
                start_offset: numbers.next()?.try_into().ok()?,
                pop_ms: numbers.next()?,
                invisible_ms: numbers.next()?,
                revive_queue: numbers.next()?.try_into().ok()?,
            })
        };
        read().ok_or_else(|| Refusal::system(format!("{handle:?} is not a handle")))
    }
}

/// One of a reply's lists: `source queue value` for each queue, with semicolons between.
#[derive(Debug, Default)]
pub struct QueueList(pub String);

impl QueueList {
    pub fn push(&mut self, source: PopSource, queue: impl fmt::Display, values: &[u64]) {
        let _ =
            write!(self.0, "{}{} {queue}", if self.0.is_empty() { "" } else { ";" }, source as u8);
        for (index, value) in values.iter().enumerate() {
            self.0.push(if index == 0 { ' ' } else { ',' });
            self.0.push_str(itoa::Buffer::new().format(*value));
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct BatchAcks {
    pub acks: Vec<BatchAck>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct BatchAck {
    #[serde(rename = "c", alias = "consumerGroup")]
    pub group: String,
    #[serde(rename = "t", alias = "topic")]
    pub topic: String,
    #[serde(rename = "r", alias = "retry", deserialize_with = "coerced")]
    source: u8,
    #[serde(rename = "q", alias = "queueId")]
    pub queue_id: i32,
    #[serde(alias = "startOffset")]
    so: QueueOffset,
    #[serde(alias = "popTime")]
    pt: EpochMillis,
    #[serde(alias = "invisibleTime")]
    it: i64,
    #[serde(alias = "reviveQueueId")]
    rq: u32,
    /// Base64 of a Java `BitSet` of offsets from the start offset.
    #[serde(alias = "bitSet")]
    b: String,
}

impl BatchAck {
    pub fn source(&self) -> PopSource {
        [PopSource::RetryV1, PopSource::RetryV2]
            .into_iter()
            .find(|source| *source as u8 == self.source)
            .unwrap_or(PopSource::Topic)
    }

    pub fn receipt(&self) -> Receipt {
        Receipt {
            start_offset: self.so,
            pop_ms: self.pt,
            invisible_ms: self.it,
            revive_queue: self.rq,
        }
    }

    pub fn offsets(&self) -> Result<impl Iterator<Item = QueueOffset>, Refusal> {
        let bytes = BASE64_STANDARD
            .decode(&self.b)
            .map_err(|error| Refusal::invalid(format!("bad bit set in a batch ack: {error}")))?;
        let start = self.so;
        Ok((0..bytes.len() * 8)
            .filter(move |bit| bytes[bit / 8] >> (bit % 8) & 1 == 1)
            .map(move |bit| start.saturating_add(bit as u64)))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestMode {
    #[default]
    Pull,
    Pop,
}

/// The body of 401, and an entry of `messageRequestMode.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModeSetting {
    pub consumer_group: String,
    pub mode: RequestMode,
    /// With how many of the next clients each shares its queues; 0 or less for all.
    pub pop_share_queue_num: i32,
    pub topic: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueryAssignment {
    pub topic: String,
    pub consumer_group: String,
    pub client_id: String,
    pub strategy_name: String,
    #[serde(deserialize_with = "coerced")]
    pub message_model: MessageModel,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignments {
    /// Absent leaves the client its queues; empty takes them all away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_queue_assignments: Option<Vec<Assignment>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub message_queue: MessageQueue,
    pub mode: RequestMode,
}
