//! Counts of timers for metrics. Recalls are not timers, and a recalled timer leaves at its time.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use parking_lot::Mutex;

use super::log::Unit;
use crate::broker::topics::Topics;
use crate::clock::{EpochMillis, now_ms};
use crate::message::properties::{REAL_TOPIC, TIMER_RECALLS};
use crate::message::{JavaHash, Record};
use crate::metrics::{Buckets, Family, Histogram};

/// Java's, in seconds.
pub const DELAYS: Buckets<6> =
    Buckets { bounds: [60, 600, 3600, 43_200, 86_400, 259_200], per_unit: 1 };
/// In milliseconds.
pub const LATENESS: Buckets<9> =
    Buckets { bounds: [1, 2, 5, 10, 50, 100, 1000, 10_000, 60_000], per_unit: 1 };

/// All that the timer log knows of a topic.
pub fn topic_hash(topic: &[u8]) -> i32 {
    JavaHash::default().then(topic).value()
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TopicTimers {
    /// Of each timer that was filed.
    pub delays: Histogram<6>,
    pub fired: u64,
}

#[derive(Debug, Default)]
struct Waiting {
    by_topic_hash: BTreeMap<i32, u64>,
    by_slot: BTreeMap<EpochMillis, u64>,
}

#[derive(Debug)]
pub struct Census {
    pub topics: Family<TopicTimers>,
    pub lateness: Mutex<Histogram<9>>,
    waiting: Mutex<Waiting>,
}

fn take_one<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K) {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(&key)),
    }
}

impl Census {
    pub(super) fn new(max_topics: usize) -> Self {
        let (lateness, waiting) = Default::default();
        Self { topics: Family::new(max_topics), lateness, waiting }
    }

    pub(super) fn note_waiting(&self, unit: &Unit) {
        if !unit.is_recall {
            let mut waiting = self.waiting.lock();
            *waiting.by_topic_hash.entry(unit.topic_hash).or_default() += 1;
            *waiting.by_slot.entry(unit.slot).or_default() += 1;
        }
    }

    pub(super) fn note_filed(&self, record: &Record<'_>, unit: &Unit, due_ms: EpochMillis) {
        self.note_waiting(unit);
        if self.topics.is_on() && !unit.is_recall {
            let seconds = due_ms.saturating_sub(record.born_ms).max(0).unsigned_abs() / 1000;
            let topic = record.properties.get(REAL_TOPIC).unwrap_or_default();
            self.topics.update(topic, |timers| timers.delays.record(&DELAYS, seconds, 1));
        }
    }

    /// For a record that has left its slot, to be delivered or to wait on in another.
    pub(super) fn note_left(&self, record: &Record<'_>, slot: EpochMillis) {
        if let [None, Some(topic)] = record.properties.pick([TIMER_RECALLS, REAL_TOPIC]) {
            self.topics.update(&String::from_utf8_lossy(topic), |timers| timers.fired += 1);
            let mut waiting = self.waiting.lock();
            take_one(&mut waiting.by_topic_hash, topic_hash(topic));
            take_one(&mut waiting.by_slot, slot);
        }
    }

    pub(super) fn note_delivered(&self, due_times: impl Iterator<Item = EpochMillis>) {
        if self.topics.is_on() {
            let (now, mut lateness) = (now_ms(), self.lateness.lock());
            due_times.for_each(|due| lateness.record(&LATENESS, (now - due).max(0) as u64, 1));
        }
    }

    /// Clears what never left: units that Java filed twice, and records that a repair set aside.
    pub(super) fn note_none_waiting(&self) {
        *self.waiting.lock() = Waiting::default();
    }

    /// A topic that has been deleted has no name.
    pub fn waiting_by_topic(&self, topics: &Topics) -> Vec<(Option<String>, u64)> {
        let (mut by_hash, mut named) = (self.waiting.lock().by_topic_hash.clone(), Vec::new());
        if !by_hash.is_empty() {
            for topic in topics.all().topic_config_table.into_keys() {
                let count = by_hash.remove(&topic_hash(topic.as_bytes()));
                named.extend(count.map(|count| (Some(topic), count)));
            }
        }
        named.extend(by_hash.into_values().map(|count| (None, count)));
        named
    }

    pub fn waiting_within(&self, slots: impl RangeBounds<EpochMillis>) -> u64 {
        self.waiting.lock().by_slot.range(slots).map(|(_, count)| count).sum()
    }
}
