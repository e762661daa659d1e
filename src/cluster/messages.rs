//! Sending and reading messages as a client.

use std::ops::Range;
use std::time::Duration;

use super::{CALL_LIMIT, Cluster, ClusterError, Signed};
use crate::clock::now_ms;
use crate::message::properties::{KEYS, TAGS, UNIQUE_KEY, WAIT};
use crate::message::{PropertyList, QueueId, QueueOffset, UniqueKeys, names};
use crate::protocol::messaging::{
    OffsetReply, PullMessage, PullReply, QueueQuery, SendMessage, SendReply, pull_flag,
};
use crate::protocol::metadata::permission;
use crate::protocol::{Frame, request, response};
use crate::remoting::CallError;

/// What the Java client asks for when it has a topic created.
const NEW_TOPIC_QUEUES: u32 = 4;
pub(super) const PULL_MESSAGES: u64 = 32;
const HOLD: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, Default)]
pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub tag: &'a str,
    pub keys: &'a str,
    pub body: &'a [u8],
}

#[derive(Debug)]
pub struct Sent {
    pub broker_name: String,
    pub queue_id: QueueId,
    pub queue_offset: QueueOffset,
    pub unique_key: String,
}

impl Cluster {
    /// Sends to a queue picked at random, and has the topic created if the broker allows that.
    pub async fn send(&self, message: Outgoing<'_>) -> Result<Sent, ClusterError> {
        let mut placements = self.placements(message.topic).await?;
        if placements.is_empty() {
            placements = self.placements(names::AUTO_CREATE_TOPIC).await?;
            for placement in &mut placements {
                placement.queues.write_queue_nums =
                    placement.queues.write_queue_nums.min(NEW_TOPIC_QUEUES);
            }
        }
        placements.retain(|placement| {
            placement.queues.perm & permission::WRITE != 0 && placement.queues.write_queue_nums > 0
        });
        let placement = fastrand::choice(placements)
            .ok_or_else(|| ClusterError::NotWritable(message.topic.to_owned()))?;

        let (mut properties, unique_key) =
            (PropertyList::default(), UniqueKeys::default().next_key());
        for (name, value) in [
            (UNIQUE_KEY, unique_key.as_str()),
            (WAIT, "true"),
            (TAGS, message.tag),
            (KEYS, message.keys),
        ] {
            properties.push(name, value);
        }
        let header = SendMessage {
            producer_group: "boostermq",
            topic: message.topic,
            default_topic: names::AUTO_CREATE_TOPIC,
            default_queues: NEW_TOPIC_QUEUES.cast_signed(),
            queue_id: fastrand::u32(..placement.queues.write_queue_nums).cast_signed(),
            born_ms: now_ms(),
            properties: &String::from_utf8_lossy(properties.view().0),
            ..SendMessage::default()
        };
        let request = Frame::new(request::SEND_MESSAGE_V2)
            .with_header(&header)
            .with_body(message.body.to_vec());
        let reply = self.connect(&placement.address).await?.ask(request, CALL_LIMIT).await?;
        let SendReply { queue_id, queue_offset, .. } = reply.header().map_err(CallError::from)?;
        Ok(Sent { broker_name: placement.queues.broker_name, queue_id, queue_offset, unique_key })
    }

    pub async fn bounds(
        &self,
        address: &str,
        topic: &str,
        queue_id: QueueId,
    ) -> Result<Range<QueueOffset>, CallError> {
        let (peer, query) = (
            self.connect(address).await?,
            QueueQuery { topic, queue_id: queue_id.cast_signed(), ..QueueQuery::default() },
        );
        let ask = async |code| {
            let reply = peer.ask(Frame::new(code).with_header(&query), CALL_LIMIT).await?;
            Ok::<_, CallError>(reply.header::<OffsetReply>()?.offset.max(0).cast_unsigned())
        };
        let (start, end) =
            tokio::try_join!(ask(request::GET_MIN_OFFSET), ask(request::GET_MAX_OFFSET))?;
        Ok(start..end)
    }
}

#[derive(Debug)]
pub struct Pulled {
    /// Records, back to back; perhaps none.
    pub records: Vec<u8>,
    pub next: QueueOffset,
}

/// Reads up to 32 messages, waiting for some if there are none. It moves no group's offset.
///
/// `filter` is an expression type and an expression.
pub async fn pull(
    peer: &Signed,
    topic: &str,
    queue_id: QueueId,
    offset: QueueOffset,
    filter: (&str, &str),
) -> Result<Pulled, CallError> {
    pull_within(peer, topic, queue_id, offset, filter, (PULL_MESSAGES, HOLD)).await
}

/// `limits` are the most messages, and how long to wait for the first.
pub(super) async fn pull_within(
    peer: &Signed,
    topic: &str,
    queue_id: QueueId,
    offset: QueueOffset,
    filter: (&str, &str),
    limits: (u64, Duration),
) -> Result<Pulled, CallError> {
    let (count, hold) = limits;
    let header = PullMessage {
        group: names::TOOLS_GROUP,
        topic,
        queue_id: queue_id.cast_signed(),
        offset: offset.cast_signed(),
        max_messages: count.min(PULL_MESSAGES) as i32,
        sys_flag: pull_flag::SUBSCRIPTION | if hold.is_zero() { 0 } else { pull_flag::SUSPEND },
        hold_millis: hold.as_millis() as i64,
        expression_type: filter.0,
        expression: filter.1,
        ..PullMessage::default()
    };
    let mut reply = peer
        .call(Frame::new(request::PULL_MESSAGE).with_header(&header), hold + CALL_LIMIT)
        .await?;
    if !(response::PULL_NOT_FOUND..=response::PULL_OFFSET_MOVED).contains(&reply.code) {
        reply = reply.accepted()?;
    }
    Ok(Pulled { next: reply.header::<PullReply>()?.next_offset, records: reply.body.into_owned() })
}
