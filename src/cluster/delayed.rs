//! Messages that wait for their time: by delay level, which includes retries, or by timer.

use std::collections::HashSet;

use serde::Serialize;

use super::links::{Link, pipelined};
use super::messages::PULL_MESSAGES;
use super::{Cluster, ClusterError, Partial, Stored};
use crate::clock::{EpochMillis, now_ms};
use crate::config::DelayLevels;
use crate::message::names::{SCHEDULE_TOPIC, SYSTEM_PREFIX, TIMER_TOPIC};
use crate::message::properties::{TIMER_DELIVER_MS, TIMER_DUE_MS, TIMER_RECALLS, TIMER_SLOT_MS};
use crate::protocol::inspection::OffsetsBy;
use crate::protocol::{Frame, request};
use crate::remoting::CallError;

/// No request lists timers by their time, so we read back through the newest, this far at most.
const MAX_TIMER_RECORDS: u64 = 2048;
const MAX_TIMER_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Serialize)]
pub struct DelayedMessage {
    #[serde(flatten)]
    pub message: Stored,
    pub due_ms: EpochMillis,
    /// `None` for a timer.
    pub level: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Delayed {
    /// Soonest first.
    pub messages: Vec<DelayedMessage>,
    /// All that wait at a level, listed or not.
    pub by_level: u64,
    /// The brokers' own count, which includes recalls and the timers of popped messages.
    pub by_timer: u64,
    /// Whether there are older timer records than those that were read.
    pub has_unread_timers: bool,
}

impl Link {
    async fn waiting_at_levels(&self, limit: u64) -> Result<Delayed, CallError> {
        let (cursors, queues, levels) = tokio::try_join!(
            self.json::<OffsetsBy<u32, u64>>(Frame::new(request::GET_ALL_DELAY_OFFSET)),
            self.queues(SCHEDULE_TOPIC),
            self.setting::<DelayLevels>("messageDelayLevel"),
        )?;
        let levels = levels.unwrap_or_default();
        let (mut delayed, mut reads) = (Delayed::default(), Vec::new());
        for queue in queues {
            let cursor = cursors.offset_table.get(&queue.queue_id.saturating_add(1));
            let start = cursor.copied().unwrap_or(0).max(queue.start);
            delayed.by_level = delayed.by_level.saturating_add(queue.end.saturating_sub(start));
            let offsets = start..queue.end.min(start.saturating_add(limit));
            reads.push(self.read(SCHEDULE_TOPIC, queue.queue_id, offsets));
        }
        for message in pipelined(reads).await?.concat() {
            let delay = levels.of_queue(message.queue_id).as_millis() as i64;
            let (due_ms, level) =
                (message.store_ms.saturating_add(delay), Some(message.queue_id.saturating_add(1)));
            delayed.messages.push(DelayedMessage { message, due_ms, level });
        }
        Ok(delayed)
    }

    async fn waiting_for_timers(&self) -> Result<Delayed, CallError> {
        let (figures, queues) = tokio::try_join!(self.figures(), self.queues(TIMER_TOPIC))?;
        let mut delayed = Delayed { by_timer: figures.waiting_timers, ..Delayed::default() };
        let Some(queue) = queues.first() else { return Ok(delayed) };
        let first = queue.start.max(queue.end.saturating_sub(MAX_TIMER_RECORDS));
        let (mut end, mut bytes, mut settled) = (queue.end, 0, HashSet::new());
        while end > first && bytes < MAX_TIMER_BYTES {
            let start = first.max(end.saturating_sub(PULL_MESSAGES));
            for message in self.read(TIMER_TOPIC, 0, start..end).await?.into_iter().rev() {
                bytes += message.stored_body_bytes;
                let time = |name: &str| message.properties.get(name)?.parse::<EpochMillis>().ok();
                let due_ms =
                    [TIMER_DUE_MS, TIMER_DELIVER_MS, TIMER_SLOT_MS].into_iter().find_map(time);
                // Going backwards, a recall or a rolled copy comes before the record that it ends.
                if let Some(recalled) = message.properties.get(TIMER_RECALLS) {
                    settled.extend(recalled.rsplit('+').next().map(str::to_owned));
                } else if let Some(due_ms) = due_ms.filter(|due_ms| *due_ms > now_ms())
                    && !message.topic.starts_with(SYSTEM_PREFIX)
                    && settled.insert(message.id.clone())
                {
                    delayed.messages.push(DelayedMessage { message, due_ms, level: None });
                }
            }
            end = start;
        }
        delayed.has_unread_timers = end > queue.start;
        Ok(delayed)
    }
}

impl Cluster {
    pub async fn delayed(&self, limit: usize) -> Result<Partial<Delayed>, ClusterError> {
        let ask = |link: Link| async move {
            let most = limit.min(super::MAX_FOUND) as u64;
            let parts = tokio::try_join!(link.waiting_at_levels(most), link.waiting_for_timers())?;
            Ok(vec![parts.0, parts.1])
        };
        Ok(self.on_masters(ask).await?.flatten().map(|parts| {
            let mut all = Delayed::default();
            for part in parts {
                all.messages.extend(part.messages);
                all.by_level = all.by_level.saturating_add(part.by_level);
                all.by_timer = all.by_timer.saturating_add(part.by_timer);
                all.has_unread_timers |= part.has_unread_timers;
            }
            all.messages.sort_by_key(|waiting| waiting.due_ms);
            all.messages.truncate(limit);
            all
        }))
    }
}
