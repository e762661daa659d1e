//! The properties that decide a message's way: straight into its queue, or to a room first.

use std::sync::Arc;

use super::Sender;
use super::error::SendError;
use crate::broker::arrivals::MessageType;
use crate::broker::timer::Due;
use crate::clock::now_ms;
use crate::message::properties::{
    CLUSTER, DELAY_LEVEL, LITE_TOPIC, POP_HANDLE, PRIORITY, PRODUCER_GROUP, REGION, SHARDING_KEY,
    TIMER_DELAY_MS, TIMER_DELAY_SEC, TIMER_DELIVER_MS, TIMER_RECALLS, TRACE_ON, TRANSACTIONAL,
    UNIQUE_KEY, WAIT,
};
use crate::message::{Properties, PropertyList, names};
use crate::protocol::Refusal;
use crate::protocol::messaging::SendMessage;
use crate::protocol::metadata::TopicConfig;

const TIMER_PROPERTIES: [&str; 3] = [TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS];

pub enum Way {
    Direct,
    Batch,
    Priority(u32),
    DeadLetter(Arc<TopicConfig>),
    Delay(u32),
    Timer(Due),
    Half,
}

#[derive(Default)]
pub struct Steering<'a> {
    pub unique_key: Option<&'a [u8]>,
    pub waives_slaves: bool,
    delay_level: Option<i32>,
    priority: Option<u32>,
    has_timer: bool,
    is_transactional: bool,
    is_sharded: bool,
}

impl<'a> Steering<'a> {
    /// Fills `list` with the properties that are the client's to set, in one pass.
    pub fn copy(sent: Properties<'a>, list: &mut PropertyList) -> Result<Self, SendError> {
        let mut steering = Self::default();
        list.clear_for(sent);
        for (name, value) in sent.iter() {
            let is = |wanted: &str| name == wanted.as_bytes();
            if is(UNIQUE_KEY) {
                steering.unique_key = Some(value);
            } else if is(POP_HANDLE)
                || is(CLUSTER)
                || is(REGION)
                || is(TRACE_ON)
                || is(TIMER_RECALLS)
            {
                continue;
            } else if is(DELAY_LEVEL) {
                steering.delay_level = Some(
                    String::from_utf8_lossy(value)
                        .parse()
                        .map_err(|_| SendError::NotANumber(DELAY_LEVEL))?,
                );
            } else if is(TRANSACTIONAL) {
                steering.is_transactional = value.eq_ignore_ascii_case(b"true");
            } else if is(PRIORITY) {
                steering.priority = String::from_utf8_lossy(value)
                    .parse::<i32>()
                    .ok()
                    .and_then(|priority| priority.try_into().ok());
            } else if is(LITE_TOPIC) {
                return Err(SendError::LiteTopic);
            } else {
                steering.has_timer |= TIMER_PROPERTIES.into_iter().any(is);
                steering.waives_slaves |= is(WAIT) && value.eq_ignore_ascii_case(b"false");
                steering.is_sharded |= is(SHARDING_KEY);
            }
            list.push(name, value);
        }
        Ok(steering)
    }

    /// In Java's order.
    pub fn message_type(&self) -> MessageType {
        match () {
            () if self.is_transactional => MessageType::Transaction,
            () if self.is_sharded => MessageType::Fifo,
            () if self.delay_level.is_some() || self.has_timer => MessageType::Delay,
            () => MessageType::Normal,
        }
    }

    /// Also removes the properties that the chosen way overrules.
    pub fn way(
        &self,
        sender: &Sender,
        send: &SendMessage<'_>,
        properties: &mut PropertyList,
    ) -> Result<Way, Refusal> {
        let (level, retry_group) =
            (self.delay_level.filter(|level| *level > 0), names::group_of_retry_topic(send.topic));
        if send.batch {
            return match (retry_group, level.is_some() || self.has_timer) {
                (Some(_), _) => Err(SendError::BatchCannot("go to a retry topic").into()),
                (None, true) => Err(SendError::BatchCannot("be delayed").into()),
                (None, false) => Ok(Way::Batch),
            };
        }
        if let Some(group) = retry_group
            && let Some(topic) =
                sender.retries.redirect(group, send.reconsume_times, send.max_reconsume_times)?
        {
            return Ok(Way::DeadLetter(topic));
        }
        if let Some(priority) = self.priority {
            if !(self.is_transactional
                || self.delay_level.is_some()
                || self.has_timer
                || self.is_sharded)
            {
                return Ok(Way::Priority(priority));
            }
            properties.remove(PRIORITY);
        }
        let due = if self.has_timer && level.is_none() {
            Due::asked_by(properties.view(), &sender.timers, now_ms())?
        } else {
            None
        };
        // A committed message keeps the property, and must not become a half again when it is retried.
        let is_retry = retry_group.is_some()
            || (send.reconsume_times > 0 && level.is_some())
            || send.topic.starts_with(names::DEAD_LETTER_PREFIX);
        if self.is_transactional && !is_retry {
            return Err(match () {
                () if sender.live.load().rejects_transactions => SendError::TransactionsRejected,
                () if level.is_some() || due.is_some() => SendError::DelayedTransaction,
                () if properties.view().get(PRODUCER_GROUP).is_none() => SendError::NoProducerGroup,
                () => return Ok(Way::Half),
            }
            .into());
        }
        if let Some(level) = level {
            TIMER_PROPERTIES
                .into_iter()
                .filter(|_| self.has_timer)
                .for_each(|name| properties.remove(name));
            return Ok(Way::Delay(level.unsigned_abs()));
        }
        Ok(due.map_or(Way::Direct, Way::Timer))
    }
}
