//! What becomes of a timer record when its slot fires.

use super::park::Due;
use super::wheel::Slot;
use crate::broker::append::Appender;
use crate::broker::parked::destination;
use crate::clock::EpochMillis;
use crate::config::TimerConfig;
use crate::message::names::TIMER_TOPIC;
use crate::message::properties::{
    TIMER_DEQUEUE_MS, TIMER_DUE_MS, TIMER_ENQUEUE_MS, TIMER_ROLLS, UNIQUE_KEY,
};
use crate::message::{PropertyList, Record};
use crate::protocol::Refusal;
use crate::store::Batch;

/// Stages a copy that waits on in the timer topic, further from retention.
pub fn stage_roll(
    appender: &Appender,
    batch: &mut Batch,
    record: &Record<'_>,
) -> Result<(), Refusal> {
    let mut properties = PropertyList::copy_of(record.properties, &[TIMER_ROLLS]);
    let rolls = record.properties.parse(TIMER_ROLLS).unwrap_or(0_u32).saturating_add(1);
    properties.push_if_room(TIMER_ROLLS, rolls.to_string());
    Ok(appender.stage(batch, &record.copy_to(TIMER_TOPIC, 0, &properties))?)
}

/// Stages the copy that goes to the real topic, or back to the timer topic if it is not due yet.
pub fn stage_release(
    appender: &Appender,
    batch: &mut Batch,
    record: &Record<'_>,
    slot: &Slot,
    config: &TimerConfig,
    now: EpochMillis,
) -> Result<(), Refusal> {
    let Some((topic, queue_id)) = destination(record) else {
        tracing::warn!(
            offset = record.log_offset,
            "passed over a timer record that names no destination"
        );
        return Ok(());
    };
    if Due::of_parked(record.properties, config).is_some_and(|due| due.slot > slot.time) {
        return stage_roll(appender, batch, record);
    }
    // Some Java releases put the topic in front of the key.
    let is_recalled = |key: &str| {
        slot.recalled.contains(key.as_bytes())
            || slot.recalled.contains(format!("{topic}+{key}").as_bytes())
    };
    if !slot.recalled.is_empty() && record.properties.get(UNIQUE_KEY).is_some_and(is_recalled) {
        return Ok(());
    }
    let mut properties = PropertyList::copy_of(
        record.properties,
        &[TIMER_DUE_MS, TIMER_ENQUEUE_MS, TIMER_DEQUEUE_MS],
    );
    properties.push_if_room(TIMER_ENQUEUE_MS, itoa::Buffer::new().format(record.store_ms));
    properties.push_if_room(TIMER_DEQUEUE_MS, itoa::Buffer::new().format(now));
    Ok(appender.stage(batch, &record.copy_to(topic, queue_id, &properties))?)
}
