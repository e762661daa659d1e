//! Sends. All that one read brought become one batch, wait together, and are answered together.
//!
//! Invariant: the sends of a connection reach the log in arrival order, and a refused send
//! leaves nothing behind.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use super::append::{Appender, Safety};
use super::delay;
use super::retry::Retries;
use super::topics::Topics;
use crate::config::{DelayLevels, Identity, SendConfig};
use crate::message::names::{self, NameError};
use crate::message::record::sys_flag;
use crate::message::{
    MalformedBatch, Message, OffsetId, Properties, PropertyList, QueueId, UniqueKeys,
    batch_entries, properties,
};
use crate::protocol::messaging::{SendMessage, SendReply};
use crate::protocol::metadata::{TopicConfig, TopicFilterType, permission, topic_flag};
use crate::protocol::{Envelope, Frame, Refusal, encode_head, response};
use crate::remoting::Replies;
use crate::store::{Batch, Place};

/// The ids of a batch must fit in the reply.
const MAX_BATCH_MESSAGES: usize = 200_000;

#[derive(Debug, thiserror::Error)]
enum SendError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("topic {0} belongs to the broker and takes no messages from clients")]
    Closed(String),
    #[error("the broker takes no messages for ordered topics (brokerPermission)")]
    ReadOnly,
    #[error("queue {id} is not among the {count} queues of the topic")]
    NoSuchQueue { id: i32, count: u32 },
    #[error("the message has no body")]
    EmptyBody,
    #[error("a body of {len} bytes exceeds maxMessageSize ({max})")]
    BodyTooLarge { len: usize, max: usize },
    #[error("the property {0} is not a whole number")]
    NotANumber(&'static str),
    #[error("a batch cannot {0}")]
    BatchCannot(&'static str),
    #[error(transparent)]
    MalformedBatch(#[from] MalformedBatch),
    #[error("{0} are not supported")]
    Unsupported(&'static str),
}

impl From<SendError> for Refusal {
    fn from(error: SendError) -> Self {
        // The code steers the producer's retry. No `_` arm: a new variant must choose.
        let code = match error {
            SendError::Name(_) | SendError::NoSuchQueue { .. } => response::INVALID_PARAMETER,
            SendError::Closed(_) | SendError::ReadOnly => response::NO_PERMISSION,
            SendError::EmptyBody => response::SYSTEM_ERROR,
            SendError::BodyTooLarge { .. }
            | SendError::NotANumber(_)
            | SendError::BatchCannot(_)
            | SendError::MalformedBatch(_) => response::MESSAGE_ILLEGAL,
            SendError::Unsupported(_) => response::REQUEST_CODE_NOT_SUPPORTED,
        };
        Refusal::new(code, error)
    }
}

pub struct Sender {
    pub appender: Appender,
    pub topics: Arc<Topics>,
    pub retries: Arc<Retries>,
    pub config: SendConfig,
    pub identity: Identity,
    pub levels: DelayLevels,
    pub store_host: SocketAddr,
}

/// One connection's sends.
pub struct Sends {
    sender: Arc<Sender>,
    born_host: SocketAddr,
    unique_keys: UniqueKeys,
    /// Of the message in hand; kept only for its buffer.
    properties: PropertyList,
    staged: Staged,
    /// The sizes of the last batch, which the next is likely to have too.
    last_bytes: usize,
}

/// The sends of one read.
#[derive(Default)]
struct Staged {
    batch: Batch,
    requests: Vec<Request>,
    /// The unique keys that the replies repeat, back to back.
    text: String,
    /// Most reads bring sends for one topic.
    topic: Option<Arc<TopicConfig>>,
    awaits_topics: bool,
}

struct Request {
    envelope: Envelope,
    records: Range<usize>,
    queue_id: QueueId,
    unique_key: Range<usize>,
}

/// The properties that decide a message's way.
#[derive(Default)]
struct Steering<'a> {
    unique_key: Option<&'a [u8]>,
    delay_level: i32,
    unsupported: Option<&'static str>,
}

impl Sends {
    pub fn new(sender: Arc<Sender>, born_host: SocketAddr) -> Self {
        let (unique_keys, properties, staged, last_bytes) = Default::default();
        Self { sender, born_host, unique_keys, properties, staged, last_bytes }
    }

    /// Checks and encodes a send. It is stored and answered by [`Sends::submit`].
    pub fn stage(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let first = self.staged.batch.len();
        if first == 0 {
            self.staged.batch = Batch::with_capacity(self.last_bytes);
        }
        let key_start = self.staged.text.len();
        let queue_id = self
            .stage_records(&frame.header()?, &frame.body)
            .inspect_err(|_| self.staged.batch.truncate(first))?;
        let Staged { batch, requests, text, .. } = &mut self.staged;
        requests.push(Request {
            envelope: frame.envelope,
            records: first..batch.len(),
            queue_id,
            unique_key: key_start..text.len(),
        });
        Ok(())
    }

    /// Returns the queue id for the reply.
    fn stage_records(&mut self, send: &SendMessage<'_>, body: &[u8]) -> Result<QueueId, Refusal> {
        let Self { sender, staged, properties, .. } = self;
        let topic = staged.topic(sender, send)?;
        let (mut queue_id, multi_tag) = (
            pick_queue(topic, send.queue_id)?,
            topic.topic_filter_type == TopicFilterType::MultiTag,
        );
        let max = sender.config.max_body_bytes;
        match body.len() {
            0 => return Err(SendError::EmptyBody.into()),
            len if len > max => return Err(SendError::BodyTooLarge { len, max }.into()),
            _ => {}
        }
        let steering =
            sender.copy_properties(Properties(send.properties.as_bytes()), properties)?;
        if let Some(feature) = steering.unsupported {
            return Err(SendError::Unsupported(feature).into());
        }
        match steering.unique_key {
            Some(key) => staged.text.push_str(&String::from_utf8_lossy(key)),
            None if send.batch => {}
            None => {
                let key = self.unique_keys.next_key();
                properties.push(properties::UNIQUE_KEY, &key);
                staged.text.push_str(&key);
            }
        }
        let message = Message {
            topic: send.topic,
            queue_id,
            flag: send.flag,
            // The other bits are the broker's to set. A record marked prepared would get no queue entry.
            sys_flag: send.sys_flag & !(sys_flag::TRANSACTION | sys_flag::INNER_BATCH)
                | if multi_tag { sys_flag::MULTI_TAGS } else { 0 },
            born_ms: send.born_ms,
            born_host: self.born_host,
            reconsume_times: send.reconsume_times,
            prepared_offset: 0,
            body,
            properties: &PropertyList::default(),
        };
        let retry_group = names::group_of_retry_topic(send.topic);
        if send.batch {
            return match (retry_group, steering.delay_level) {
                (Some(_), _) => Err(SendError::BatchCannot("go to a retry topic").into()),
                (None, 1..) => Err(SendError::BatchCannot("be delayed").into()),
                (None, _) => sender.stage_batch(&mut staged.batch, &message).map(|()| queue_id),
            };
        }

        let redirect =
            |group| sender.retries.redirect(group, send.reconsume_times, send.max_reconsume_times);
        let dead_letters = retry_group.map(redirect).transpose()?.flatten();
        let (topic, stored_queue_id) = if let Some(dead_letters) = &dead_letters {
            properties.set(properties::DELAY_LEVEL, "-1");
            staged.awaits_topics |= !sender.topics.is_settled(&dead_letters.topic_name);
            queue_id = 0;
            (dead_letters.topic_name.as_str(), queue_id)
        } else if steering.delay_level > 0 {
            delay::park(
                &sender.levels,
                steering.delay_level.unsigned_abs(),
                send.topic,
                queue_id,
                properties,
            )
        } else {
            (send.topic, queue_id)
        };
        sender.appender.stage(
            &mut staged.batch,
            &Message { topic, queue_id: stored_queue_id, properties, ..message },
        )?;
        Ok(queue_id)
    }

    /// Hands the staged sends to the log, and leaves their answers waiting for it.
    pub fn submit(&mut self, replies: &mut Replies) {
        let Staged { batch, requests, text, awaits_topics, .. } = std::mem::take(&mut self.staged);
        if requests.is_empty() {
            return;
        }
        self.last_bytes = batch.byte_len().min(1 << 20) + 256;
        let appended = self.sender.appender.submit(batch);
        if appended.is_ok() && requests.iter().all(|request| request.envelope.reply().is_none()) {
            return;
        }
        let sender = Arc::clone(&self.sender);
        replies.answer_together(async move {
            let settled = async {
                let appended = appended?;
                let safety = sender.appender.settle(appended.end).await?;
                if awaits_topics {
                    sender.topics.settled().await?;
                }
                Ok((appended.places, safety))
            };
            match settled.await {
                Ok((places, safety)) => sender.encode_replies(&requests, &text, &places, safety),
                Err(refusal) => encode_refusals(&requests, refusal),
            }
        });
    }
}

impl Staged {
    fn topic(&mut self, sender: &Sender, send: &SendMessage<'_>) -> Result<&TopicConfig, Refusal> {
        let topic = match self.topic.take().filter(|topic| topic.topic_name == send.topic) {
            Some(topic) => topic,
            None => {
                let topic = sender.writable_topic(send)?;
                self.awaits_topics |= !sender.topics.is_settled(send.topic);
                topic
            }
        };
        Ok(self.topic.insert(topic))
    }
}

fn pick_queue(topic: &TopicConfig, asked: i32) -> Result<QueueId, SendError> {
    match QueueId::try_from(asked) {
        Ok(id) if id < topic.queues() => Ok(id),
        Err(_) if topic.write_queue_nums > 0 => Ok(fastrand::u32(..topic.write_queue_nums)),
        _ => Err(SendError::NoSuchQueue { id: asked, count: topic.queues() }),
    }
}

impl Sender {
    /// Like Java, this leaves a topic's write permission to clients, which see it in the route.
    fn writable_topic(&self, send: &SendMessage<'_>) -> Result<Arc<TopicConfig>, Refusal> {
        names::check_topic(send.topic).map_err(SendError::from)?;
        if names::is_closed_to_producers(send.topic) {
            return Err(SendError::Closed(send.topic.to_owned()).into());
        }
        let topic = match (send.topic.starts_with(names::RETRY_PREFIX), send.unit_mode) {
            (true, unit) => {
                let topic_sys_flag = if unit { topic_flag::HAS_UNIT_SUBSCRIBER } else { 0 };
                self.topics.get_or_insert(TopicConfig {
                    topic_sys_flag,
                    ..TopicConfig::new(send.topic, 1)
                })?
            }
            (false, unit) => self.topics.get_or_inherit(
                send.topic,
                send.default_topic,
                send.default_queues,
                if unit { topic_flag::UNIT } else { 0 },
            )?,
        };
        if topic.order && self.identity.permission & permission::WRITE == 0 {
            return Err(SendError::ReadOnly.into());
        }
        Ok(topic)
    }

    /// Fills `list` with the client's properties and ours, in one pass that also finds the way.
    fn copy_properties<'a>(
        &self,
        sent: Properties<'a>,
        list: &mut PropertyList,
    ) -> Result<Steering<'a>, SendError> {
        use properties::*;
        let mut steering = Steering::default();
        list.clear();
        for (name, value) in sent.iter() {
            let is = |wanted: &str| name == wanted.as_bytes();
            if is(POP_HANDLE) || is(CLUSTER) || is(REGION) || is(TRACE_ON) {
                continue;
            } else if is(UNIQUE_KEY) {
                steering.unique_key = Some(value);
            } else if is(DELAY_LEVEL) {
                steering.delay_level = String::from_utf8_lossy(value)
                    .parse()
                    .map_err(|_| SendError::NotANumber(DELAY_LEVEL))?;
            } else if is(TRANSACTIONAL) && value.eq_ignore_ascii_case(b"true") {
                steering.unsupported = Some("transactions");
            } else if is(TIMER_DELAY_SEC) || is(TIMER_DELAY_MS) || is(TIMER_DELIVER_MS) {
                steering.unsupported = Some("timers");
            } else if is(PRIORITY) || is(LITE_TOPIC) {
                steering.unsupported = Some("priorities and lite topics");
            }
            list.push(name, value);
        }
        list.push(CLUSTER, &self.identity.cluster);
        list.push(REGION, &self.config.region);
        list.push(TRACE_ON, if self.config.trace_on { "true" } else { "false" });
        Ok(steering)
    }

    /// Each entry becomes a record with only its own properties.
    fn stage_batch(&self, batch: &mut Batch, whole: &Message<'_>) -> Result<(), Refusal> {
        for (index, entry) in batch_entries(whole.body).enumerate() {
            let entry = entry.map_err(SendError::from)?;
            if index == MAX_BATCH_MESSAGES {
                return Err(SendError::BatchCannot("hold more than 200,000 messages").into());
            }
            let properties = &PropertyList::copy_of(entry.properties, &[]);
            self.appender.stage(
                batch,
                &Message { flag: entry.flag, body: entry.body, properties, ..*whole },
            )?;
        }
        Ok(())
    }

    fn encode_replies(
        &self,
        requests: &[Request],
        text: &str,
        places: &[Place],
        safety: Safety,
    ) -> Vec<u8> {
        let code =
            if safety == Safety::Safe { response::SUCCESS } else { response::FLUSH_DISK_TIMEOUT };
        let (mut out, mut ids) =
            (Vec::with_capacity(requests.len() * 320), String::with_capacity(64));
        for request in requests {
            let Some(envelope) = request.envelope.reply() else { continue };
            let places = &places[request.records.clone()];
            ids.clear();
            for place in places {
                OffsetId { store_host: self.store_host, log_offset: place.log_offset }
                    .write_to(&mut ids);
                ids.push(',');
            }
            ids.pop();
            let reply = SendReply {
                ids: &ids,
                queue_id: request.queue_id,
                queue_offset: places[0].queue_offset,
                unique_key: Some(&text[request.unique_key.clone()]).filter(|key| !key.is_empty()),
                region: &self.config.region,
                trace_on: self.config.trace_on,
            };
            encode_head(&mut out, envelope, code, "", &reply, 0);
        }
        out
    }
}

fn encode_refusals(requests: &[Request], refusal: Refusal) -> Vec<u8> {
    let (frame, mut out) = (Frame::from(refusal), Vec::new());
    requests
        .iter()
        .filter_map(|request| request.envelope.reply())
        .for_each(|envelope| frame.encode(envelope, &mut out));
    out
}
