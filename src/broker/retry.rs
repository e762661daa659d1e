//! Failed deliveries. A message that a consumer hands back goes to `%RETRY%group` after a growing
//! delay, and to `%DLQ%group` once its retries are used up.

use std::sync::Arc;
use std::time::Instant;

use super::append::Appender;
use super::delay;
use super::groups::Groups;
use super::offsets::{self, Offsets};
use super::queue_locks::QueueLocks;
use super::topics::{TopicError, Topics};
use crate::acl::{Actions, Caller};
use crate::config::{DelayLevels, Live};
use crate::message::properties::{DELAY_LEVEL, ORIGIN_MESSAGE_ID, RETRY_TOPIC, WAIT};
use crate::message::{Message, PropertyList, Record, names};
use crate::metrics::Family;
use crate::protocol::messaging::SendBack;
use crate::protocol::metadata::{GroupConfig, TopicConfig, permission, topic_flag};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::{Batch, Store};

/// The first retry waits at this level, and each further one a level longer.
const FIRST_RETRY_LEVEL: u32 = 3;

pub struct Retries {
    pub store: Arc<Store>,
    pub appender: Appender,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub locks: Arc<QueueLocks>,
    pub levels: DelayLevels,
    pub offsets: Arc<Offsets>,
    pub live: Live,
    /// By the key of topic and group.
    pub dead_letters: Arc<Family<u64>>,
}

pub fn retry_topic(
    topics: &Topics,
    group: &GroupConfig,
    unit_mode: bool,
) -> Result<Arc<TopicConfig>, TopicError> {
    topics.get_or_insert(TopicConfig {
        topic_sys_flag: if unit_mode { topic_flag::HAS_UNIT_SUBSCRIBER } else { 0 },
        ..TopicConfig::new(
            &names::retry_topic(&group.group_name),
            group.retry_queue_nums.max(0).unsigned_abs(),
        )
    })
}

impl Retries {
    fn dead_letter_topic(&self, group: &str) -> Result<Arc<TopicConfig>, Refusal> {
        Ok(self.topics.get_or_insert(TopicConfig::new(&names::dead_letter_topic(group), 1))?)
    }

    fn note_dead_letter(&self, topic: &str, group: &str) {
        self.dead_letters.update(&offsets::key(topic, group), |count| *count += 1);
    }

    /// For a message that a client sends to a retry topic itself: the dead-letter topic, if it
    /// belongs there instead.
    pub fn redirect(
        &self,
        group: &str,
        reconsume_times: i32,
        limit: Option<i32>,
    ) -> Result<Option<Arc<TopicConfig>>, Refusal> {
        let limit = limit.unwrap_or(self.groups.get_or_create(group)?.retry_max_times);
        // An orderly consumer retries in place, and sends a message here only to be rid of it.
        let is_dead = reconsume_times > limit || self.locks.holds_any(group, Instant::now());
        let topic = is_dead.then(|| self.dead_letter_topic(group)).transpose()?;
        Ok(topic.inspect(|_| self.note_dead_letter(&names::retry_topic(group), group)))
    }

    pub fn send_back(
        self: &Arc<Self>,
        request: SendBack<'_>,
        caller: &Caller,
    ) -> Result<Answer, Refusal> {
        let group = self.groups.get_or_create(request.group)?;
        if self.live.load().permission & permission::WRITE == 0 {
            return Err(Refusal::new(
                response::NO_PERMISSION,
                "the broker takes no messages (brokerPermission)",
            ));
        }
        if group.retry_queue_nums <= 0 {
            // The operator has turned retries off for this group.
            return Ok(Frame::success().into());
        }
        let retry_topic = retry_topic(&self.topics, &group, request.unit_mode)?;
        if retry_topic.perm & permission::WRITE == 0 {
            return Err(Refusal::new(
                response::NO_PERMISSION,
                format!("topic {} is not writable", retry_topic.topic_name),
            ));
        }
        let offset =
            request.log_offset.ok_or_else(|| Refusal::system("the request names no offset"))?;
        let (this, caller, level) = (Arc::clone(self), caller.clone(), request.delay_level);
        let limit = request.max_reconsume_times.unwrap_or(group.retry_max_times);
        Ok(Answer::later(async move {
            let found = this.store.read(move |reader| reader.record_at(offset)).await?;
            let mut batch = Batch::default();
            let is_dead = |record: &Record<'_>| record.reconsume_times >= limit || level < 0;
            for record in found.records() {
                caller.may_on_record(Actions::SUB, &record)?;
                let is_dead = is_dead(&record);
                let topic = if is_dead {
                    &this.dead_letter_topic(&group.group_name)?
                } else {
                    &retry_topic
                };
                this.stage_copy(
                    &mut batch,
                    &record,
                    topic,
                    (!is_dead).then_some(level.unsigned_abs()),
                )?;
            }
            this.appender.settle_or_refuse(this.appender.submit(batch)?.end).await?;
            for record in found.records() {
                let topic = record.properties.get(RETRY_TOPIC).unwrap_or(record.topic);
                this.offsets.deliveries.note_sent_back(topic, &group.group_name);
                if is_dead(&record) {
                    this.note_dead_letter(topic, &group.group_name);
                }
            }
            this.topics.settled().await.map(|()| Frame::success())
        }))
    }

    /// `level` is `None` for no delay, and 0 for one that grows with the count of retries.
    fn stage_copy(
        &self,
        batch: &mut Batch,
        record: &Record<'_>,
        topic: &TopicConfig,
        level: Option<u32>,
    ) -> Result<(), Refusal> {
        let mut properties = PropertyList::copy_of(record.properties, &[WAIT, DELAY_LEVEL]);
        properties.push(WAIT, "false");
        let [first_topic, first_id] = record.properties.pick([RETRY_TOPIC, ORIGIN_MESSAGE_ID]);
        if first_topic.is_none() {
            properties.push(RETRY_TOPIC, record.topic);
        }
        if first_id.is_none() {
            properties.push(ORIGIN_MESSAGE_ID, record.id().to_string());
        }
        let queue_id = fastrand::u32(..topic.write_queue_nums.min(topic.read_queue_nums).max(1));
        let (topic, queue_id) = match level {
            None => {
                properties.push(DELAY_LEVEL, "0");
                (topic.topic_name.as_str(), queue_id)
            }
            Some(level) => {
                let grown = FIRST_RETRY_LEVEL.saturating_add_signed(record.reconsume_times);
                delay::park(
                    &self.levels,
                    if level == 0 { grown } else { level },
                    &topic.topic_name,
                    queue_id,
                    &mut properties,
                )
            }
        };
        let reconsume_times = record.reconsume_times.saturating_add(1);
        Ok(self.appender.stage(
            batch,
            &Message { reconsume_times, ..record.copy_to(topic, queue_id, &properties) },
        )?)
    }
}
