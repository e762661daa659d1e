//! Sends. All that one read brought become one batch, wait together, and are answered together.
//!
//! Invariant: the sends of a connection reach the log in arrival order, and a refused send
//! leaves nothing behind.

mod error;
mod steering;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::Cache;

use self::error::SendError;
use self::steering::{Steering, Way};
use super::append::Appender;
use super::arrivals::{Arrivals, Arriving};
use super::calls::{Call, Calls};
use super::mappings;
use super::retry::Retries;
use super::timings::Timings;
use super::topics::Topics;
use super::{delay, timer, transaction};
use crate::config::{DelayLevels, Identity, Live, SendConfig, TimerConfig, Tuning};
use crate::message::record::sys_flag;
use crate::message::{
    Message, OffsetId, Properties, PropertyList, QueueId, UniqueKeys, batch_entries, names,
    properties,
};
use crate::protocol::mapping::Mapping;
use crate::protocol::messaging::{SendMessage, SendReply};
use crate::protocol::metadata::{TopicConfig, TopicFilterType, permission, topic_flag};
use crate::protocol::{Envelope, Frame, Refusal, encode_head, response};
use crate::store::{Batch, Place};

/// The ids of a batch must fit in the reply.
const MAX_BATCH_MESSAGES: usize = 200_000;

pub struct Sender {
    pub appender: Appender,
    pub topics: Arc<Topics>,
    pub retries: Arc<Retries>,
    pub config: SendConfig,
    pub identity: Identity,
    pub levels: DelayLevels,
    pub timers: TimerConfig,
    pub live: Live,
    pub timings: Arc<Timings>,
    pub calls: Arc<Calls>,
    pub arrivals: Arc<Arrivals>,
    pub store_host: SocketAddr,
}

/// One connection's sends.
pub struct Sends {
    sender: Arc<Sender>,
    tuning: Cache<Live, Arc<Tuning>>,
    born_host: SocketAddr,
    unique_keys: UniqueKeys,
    /// Of the message in hand; kept only for its buffer.
    properties: PropertyList,
    staged: Staged,
    /// The bytes and requests of the last batch, which the next is likely to have too.
    last_size: (usize, usize),
}

/// The sends of one read.
#[derive(Default)]
struct Staged {
    batch: Batch,
    requests: Vec<Request>,
    /// The unique keys and recall handles for the replies, back to back.
    text: String,
    /// Most reads bring sends for one topic.
    topic: Option<Arc<TopicConfig>>,
    /// Of `topic`, if that is a static one.
    mapping: Option<Arc<Mapping>>,
    awaits_topics: bool,
    awaits_slaves: bool,
    arriving: Arriving,
}

struct Request {
    code: i32,
    envelope: Envelope,
    records: Range<usize>,
    queue_id: QueueId,
    /// What turns the stored offset into a static topic's logical one. `None` until that is decided.
    offset_shift: Option<i64>,
    unique_key: Range<usize>,
    recall_handle: Range<usize>,
}

impl Sends {
    pub fn new(sender: Arc<Sender>, born_host: SocketAddr) -> Self {
        let (unique_keys, properties, staged, last_size) = Default::default();
        let tuning = Cache::new(Arc::clone(&sender.live));
        Self { sender, tuning, born_host, unique_keys, properties, staged, last_size }
    }

    /// Checks and encodes a send. It is stored and answered by [`Sends::submit`].
    pub fn stage(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let first = self.staged.batch.len();
        if first == 0 {
            self.sender.appender.role.check_sends()?;
            let (bytes, requests) = self.last_size;
            self.staged.batch = Batch::with_capacity(bytes);
            self.staged.batch.reserve(requests);
            self.staged.requests.reserve(requests);
            self.staged.text.reserve(32 * requests);
        }
        let request = self.stage_records(frame, &frame.header()?);
        let request = request.inspect_err(|_| self.staged.batch.truncate(first))?;
        self.staged.requests.push(Request { records: first..self.staged.batch.len(), ..request });
        Ok(())
    }

    fn stage_records(
        &mut self,
        frame: &Frame<'_>,
        send: &SendMessage<'_>,
    ) -> Result<Request, Refusal> {
        let (code, envelope, body) = (frame.code, frame.envelope, &*frame.body);
        let Self { sender, staged, properties, .. } = self;
        let tuning = self.tuning.load();
        let (topic, mapping) = staged.topic(sender, send)?;
        let logical =
            mapping.map(|mapping| mappings::leg_to_write(mapping, send.queue_id)).transpose()?;
        let mut queue_id =
            pick_queue(topic, logical.map_or(send.queue_id, |(_, leg)| leg.queue_id))?;
        let (logical_id, offset_shift) =
            logical.map_or((None, Some(0)), |(id, leg)| (Some(id), leg.shift()));
        let write_queues = topic.write_queue_nums;
        let multi_tags = if topic.topic_filter_type == TopicFilterType::MultiTag {
            sys_flag::MULTI_TAGS
        } else {
            0
        };
        let max = tuning.max_body_bytes;
        match body.len() {
            0 => return Err(SendError::EmptyBody.into()),
            len if len > max => return Err(SendError::BodyTooLarge { len, max }.into()),
            _ => {}
        }
        let steering = Steering::copy(Properties(send.properties.as_bytes()), properties)?;
        staged.awaits_slaves |= !steering.waives_slaves;
        properties.push(properties::CLUSTER, &sender.identity.cluster);
        properties.push(properties::REGION, &sender.config.region);
        properties.push(properties::TRACE_ON, if tuning.trace_on { "true" } else { "false" });
        let key_start = staged.text.len();
        match steering.unique_key {
            // It is cut from text at ASCII bytes.
            Some(key) => staged.text.push_str(str::from_utf8(key).unwrap_or_default()),
            None if send.batch => {}
            None => {
                staged.text.push_str(&self.unique_keys.next_key());
                properties.push(properties::UNIQUE_KEY, &staged.text[key_start..]);
            }
        }
        let unique_key = key_start..staged.text.len();
        let message = Message {
            topic: send.topic,
            queue_id,
            flag: send.flag,
            // The other bits are the broker's to set. A record marked prepared would get no queue entry.
            sys_flag: send.sys_flag & !(sys_flag::TRANSACTION | sys_flag::INNER_BATCH) | multi_tags,
            born_ms: send.born_ms,
            born_host: self.born_host,
            reconsume_times: send.reconsume_times,
            prepared_offset: 0,
            body,
            properties: &PropertyList::default(),
        };

        let way = steering.way(sender, send, properties)?;
        let (topic, stored_queue_id) = match &way {
            Way::Batch | Way::Direct => (send.topic, queue_id),
            // The other queues of a static topic may be led elsewhere.
            Way::Priority(_) if logical_id.is_some() => (send.topic, queue_id),
            Way::Priority(priority) => {
                queue_id = write_queues.saturating_sub(1).min(*priority);
                (send.topic, queue_id)
            }
            Way::DeadLetter(topic) => {
                properties.set(properties::DELAY_LEVEL, "-1");
                staged.awaits_topics |= !sender.topics.is_settled(&topic.topic_name);
                queue_id = 0;
                (topic.topic_name.as_str(), queue_id)
            }
            Way::Delay(level) => {
                delay::park(&sender.levels, *level, send.topic, queue_id, properties)
            }
            Way::Half => transaction::park(
                send.topic,
                queue_id,
                &staged.text[unique_key.clone()],
                properties,
            ),
            Way::Timer(due) => {
                if !send.topic.starts_with(names::RETRY_PREFIX) {
                    let key = staged.text[unique_key.clone()].to_owned();
                    timer::recall_handle(
                        send.topic,
                        &sender.identity.name,
                        *due,
                        &key,
                        &mut staged.text,
                    );
                }
                timer::park(*due, send.topic, queue_id, properties)
            }
        };
        let (batch, message) = (
            &mut staged.batch,
            &Message { topic, queue_id: stored_queue_id, properties, ..message },
        );
        let before = (batch.len(), batch.byte_len());
        match way {
            Way::Batch => sender.stage_batch(batch, message)?,
            _ => sender.appender.stage(batch, message)?,
        }
        if sender.arrivals.is_on() {
            let (messages, bytes) = (batch.len() - before.0, batch.byte_len() - before.1);
            staged.arriving.note(topic, steering.message_type(), messages, bytes);
        }
        Ok(Request {
            code,
            envelope,
            records: 0..0,
            queue_id: logical_id.unwrap_or(queue_id),
            offset_shift,
            recall_handle: unique_key.end..staged.text.len(),
            unique_key,
        })
    }

    /// Hands the staged sends to the log. The future gives their answers, encoded.
    pub fn submit(&mut self) -> Option<impl Future<Output = Vec<u8>> + use<>> {
        // The buffer is as large as the peer made it, and the connection may now fall idle.
        self.properties = PropertyList::default();
        if self.staged.requests.is_empty() {
            self.staged = Staged::default();
            return None;
        }
        let Staged { batch, requests, text, awaits_topics, awaits_slaves, arriving, .. } =
            std::mem::take(&mut self.staged);
        self.last_size = (batch.byte_len().min(1 << 20) + 256, requests.len());
        let began = Instant::now();
        let appended = self.sender.appender.admit(batch);
        if appended.is_ok() {
            arriving.add_to(&self.sender.arrivals);
            if requests.iter().all(|request| request.envelope.reply().is_none()) {
                self.sender.note_calls(&requests, response::SUCCESS, began.elapsed());
                return None;
            }
        }
        let sender = Arc::clone(&self.sender);
        Some(async move {
            let settled = async {
                let appended = appended?;
                let safety = sender.appender.settle(appended.end, awaits_slaves).await?;
                if awaits_topics {
                    sender.topics.settled().await?;
                }
                Ok((appended.places, safety))
            };
            let settled: Result<_, Refusal> = settled.await;
            let took = began.elapsed();
            match settled {
                Ok((places, safety)) => {
                    let code = safety.code();
                    sender.note_calls(&requests, code, took);
                    sender.timings.note_sends(requests.len(), took);
                    sender.encode_replies(&requests, &text, &places, code)
                }
                Err(refusal) => {
                    sender.note_calls(&requests, refusal.code, took);
                    sender.timings.note_failed_sends(requests.len());
                    encode_refusals(&requests, refusal)
                }
            }
        })
    }
}

impl Staged {
    fn topic(
        &mut self,
        sender: &Sender,
        send: &SendMessage<'_>,
    ) -> Result<(&TopicConfig, Option<&Mapping>), Refusal> {
        let topic = match self.topic.take().filter(|topic| topic.topic_name == send.topic) {
            Some(topic) => topic,
            None => {
                let topic = sender.writable_topic(send)?;
                self.awaits_topics |= !sender.topics.is_settled(send.topic);
                self.mapping = sender.topics.mappings.get(send.topic);
                topic
            }
        };
        Ok((self.topic.insert(topic), self.mapping.as_deref()))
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
        // The proxy sends to POP retry topics, whose names only the broker may make up.
        if let Err(error) = names::check_topic(send.topic)
            && self.topics.find(send.topic).is_none()
        {
            return Err(SendError::from(error).into());
        }
        let has_escaped = self.appender.escape.is_allowed && names::takes_escapes(send.topic);
        if names::is_closed_to_producers(send.topic) && !has_escaped {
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
        if topic.order && self.live.load().permission & permission::WRITE == 0 {
            return Err(SendError::ReadOnly.into());
        }
        Ok(topic)
    }

    /// Each entry becomes a record with only its own properties.
    fn stage_batch(&self, batch: &mut Batch, whole: &Message<'_>) -> Result<(), Refusal> {
        let properties = &mut PropertyList::default();
        for (index, entry) in batch_entries(whole.body).enumerate() {
            let entry = entry.map_err(SendError::from)?;
            if index == MAX_BATCH_MESSAGES {
                return Err(SendError::BatchCannot("hold more than 200,000 messages").into());
            }
            properties.fill(entry.properties, &[]);
            self.appender.stage(
                batch,
                &Message { flag: entry.flag, body: entry.body, properties, ..*whole },
            )?;
        }
        Ok(())
    }

    fn note_calls(&self, requests: &[Request], response: i32, took: Duration) {
        let call = |request: &Request| Call::new(request.code, request.envelope, response);
        self.calls.note(requests.iter().map(call), took);
    }

    fn encode_replies(
        &self,
        requests: &[Request],
        text: &str,
        places: &[Place],
        code: i32,
    ) -> Vec<u8> {
        let (mut out, mut ids) = (Vec::with_capacity(requests.len() * 320), Vec::with_capacity(64));
        let trace_on = self.live.load().trace_on;
        let present = |range: &Range<usize>| (!range.is_empty()).then(|| &text[range.clone()]);
        for request in requests {
            let Some(envelope) = request.envelope.reply() else { continue };
            let places = &places[request.records.clone()];
            ids.clear();
            OffsetId::write_list(self.store_host, places.iter().map(|at| at.log_offset), &mut ids);
            let reply = SendReply {
                ids: str::from_utf8(&ids).unwrap_or_default(),
                queue_id: request.queue_id,
                queue_offset: places[0]
                    .queue_offset
                    .saturating_add_signed(request.offset_shift.unwrap_or(0)),
                unique_key: present(&request.unique_key),
                recall_handle: present(&request.recall_handle),
                region: &self.config.region,
                trace_on,
            };
            if request.offset_shift.is_some() {
                encode_head(&mut out, envelope, code, "", &reply, 0);
            } else {
                let mut frame = Frame::new(code).with_header(&reply);
                frame.fields.set("queueOffset", "-1");
                frame.encode(envelope, &mut out);
            }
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
