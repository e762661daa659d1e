//! From the properties that ask for a timer to the record that waits for it.

use crate::broker::append::Appender;
use crate::broker::parked::note_destination;
use crate::clock::EpochMillis;
use crate::config::TimerConfig;
use crate::message::names::TIMER_TOPIC;
use crate::message::properties::{
    DELAY_LEVEL, TIMER_DELAY_MS, TIMER_DELAY_SEC, TIMER_DELIVER_MS, TIMER_DUE_MS, TIMER_SLOT_MS,
};
use crate::message::{Message, Properties, PropertyList, QueueId};
use crate::protocol::{Refusal, response};
use crate::store::Batch;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimerError {
    #[error("{0} is not a time that can be reckoned with")]
    Unreadable(&'static str),
    #[error("the time is more than timerMaxDelaySec ({0}) ahead")]
    TooFar(i64),
    #[error("timers are turned off (timerWheelEnable)")]
    Disabled,
}

impl From<TimerError> for Refusal {
    fn from(error: TimerError) -> Self {
        let code = match error {
            TimerError::Unreadable(_) | TimerError::TooFar(_) => response::MESSAGE_ILLEGAL,
            TimerError::Disabled => response::SYSTEM_ERROR,
        };
        Refusal::new(code, error)
    }
}

/// When a timer fires, and the slot that Java files it under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Due {
    pub at: EpochMillis,
    pub slot: EpochMillis,
}

impl Due {
    /// A slot ends at its last due time, so an exact multiple belongs to the slot before.
    pub fn at(at: EpochMillis, config: &TimerConfig) -> Self {
        Self { at, slot: config.slot_around(at - 1) }
    }

    /// `None` if the message is due already, or has been through a timer before.
    pub fn asked_by(
        properties: Properties<'_>,
        config: &TimerConfig,
        now: EpochMillis,
    ) -> Result<Option<Self>, TimerError> {
        let (name, text, unit_ms, from) = match properties.pick([
            TIMER_SLOT_MS,
            TIMER_DELAY_SEC,
            TIMER_DELAY_MS,
            TIMER_DELIVER_MS,
        ]) {
            [None, Some(text), ..] => (TIMER_DELAY_SEC, text, 1000, now),
            [None, None, Some(text), _] => (TIMER_DELAY_MS, text, 1, now),
            [None, None, None, Some(text)] => (TIMER_DELIVER_MS, text, 1, 0),
            _ => return Ok(None),
        };
        if !config.enabled {
            return Err(TimerError::Disabled);
        }
        let count = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
        let at = count
            .and_then(|count| count.checked_mul(unit_ms)?.checked_add(from))
            .ok_or(TimerError::Unreadable(name))?;
        if at <= now {
            return Ok(None);
        }
        if at - now > config.max_delay_ms {
            return Err(TimerError::TooFar(config.max_delay_ms / 1000));
        }
        // `now` is rounded down, so a delay has surely passed only a millisecond later.
        Ok(Some(Self::at(at + i64::from(from != 0), config)))
    }

    /// Of a waiting record. One from Java has only its slot, whose end is never early.
    pub(super) fn of_parked(properties: Properties<'_>, config: &TimerConfig) -> Option<Self> {
        let slot: EpochMillis = properties.parse(TIMER_SLOT_MS)?;
        Some(Self {
            at: properties.parse(TIMER_DUE_MS).unwrap_or(slot.saturating_add(config.precision_ms)),
            slot,
        })
    }
}

/// Where a message for `topic` and `queue_id` waits until `due`. Notes its way back.
pub fn park(
    due: Due,
    topic: &str,
    queue_id: QueueId,
    properties: &mut PropertyList,
) -> (&'static str, QueueId) {
    properties.push(TIMER_SLOT_MS, itoa::Buffer::new().format(due.slot));
    properties.set(TIMER_DUE_MS, itoa::Buffer::new().format(due.at));
    note_destination(properties, topic, queue_id);
    (TIMER_TOPIC, 0)
}

/// Stages a timer for a message that must wait until `due`, and cannot stay where it is. False if
/// its properties leave no room for that.
pub fn stage_until(
    due: Due,
    message: &Message<'_>,
    appender: &Appender,
    batch: &mut Batch,
) -> bool {
    // With a delay level, Java would make it wait once more.
    let mut properties =
        PropertyList::copy_of(message.properties.view(), &[TIMER_SLOT_MS, DELAY_LEVEL]);
    let (topic, queue_id) = park(due, message.topic, message.queue_id, &mut properties);
    appender.stage(batch, &Message { topic, queue_id, properties: &properties, ..*message }).is_ok()
}
