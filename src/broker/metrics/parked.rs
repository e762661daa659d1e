//! Messages that wait: halves of transactions, and timers.

use std::fmt;
use std::sync::Arc;

use super::{age_ms, in_store, millis_since, topic_exists};
use crate::broker::timer::{self, DELAYS, LATENESS};
use crate::broker::topics::Topics;
use crate::broker::transaction::{COMMIT_TIMES, Transactions};
use crate::clock::now_ms;
use crate::message::names::TIMER_TOPIC;
use crate::metrics::{Labels, OVERFLOW, Page, labels};
use crate::store::Store;

/// Java's, in seconds from now.
const SNAPSHOT_BOUNDS: [i64; 9] = [0, 5, 60, 300, 900, 3600, 14_400, 28_800, 86_400];

pub struct ParkedMetrics {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub transactions: Arc<Transactions>,
    pub timers: Arc<timer::Board>,
}

fn of_topic(topic: &str) -> Labels {
    labels([("topic", &topic)])
}

impl ParkedMetrics {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        self.of_transactions(page)?;
        self.of_timers_by_topic(page)?;
        self.of_all_timers(page)
    }

    fn of_transactions(&self, page: &mut Page<'_>) -> fmt::Result {
        let decisions = &self.transactions.census.decisions;
        let decisions = decisions.read(|topic| topic_exists(&self.topics, topic));
        let decided = decisions.iter().map(|(topic, decisions)| (of_topic(topic), decisions));
        let open = self.transactions.open_by_topic().into_iter();
        page.gauge(
            "rocketmq_half_messages",
            "Transactions that are not decided",
            (open.map(|(topic, count)| (of_topic(&topic), count)))
                .chain(decided.clone().map(|(labels, _)| (labels, 0))),
        )?;
        page.counter(
            "rocketmq_commit_messages",
            "Transactions committed",
            decided.clone().map(|(labels, decisions)| (labels, decisions.commit_times.count())),
        )?;
        page.counter(
            "rocketmq_rollback_messages",
            "Transactions rolled back",
            decided.clone().map(|(labels, decisions)| (labels, decisions.rollbacks)),
        )?;
        page.histogram(
            "rocketmq_finish_message_latency_milliseconds",
            "Seconds, despite Java's name, from the birth of a half message to its commit",
            &COMMIT_TIMES,
            decided.map(|(labels, decisions)| (labels, decisions.commit_times)),
        )
    }

    fn of_timers_by_topic(&self, page: &mut Page<'_>) -> fmt::Result {
        let counts = self.timers.census.topics.read(|topic| topic_exists(&self.topics, topic));
        let counts = counts.iter().map(|(topic, timers)| (in_store(of_topic(topic)), timers));
        page.gauge(
            "rocketmq_timing_messages",
            "Timers that wait",
            self.waiting_timers().into_iter().chain(counts.clone().map(|(labels, _)| (labels, 0))),
        )?;
        page.counter(
            "rocketmq_timer_enqueue",
            "Timers filed",
            counts.clone().map(|(labels, timers)| (labels, timers.delays.count())),
        )?;
        page.counter(
            "rocketmq_timer_dequeue",
            "Timers fired",
            counts.clone().map(|(labels, timers)| (labels, timers.fired)),
        )?;
        page.histogram(
            "rocketmq_delay_message_latency_seconds",
            "Delay that each timer asked for",
            &DELAYS,
            counts.map(|(labels, timers)| (labels, timers.delays)),
        )
    }

    fn waiting_timers(&self) -> Vec<(Labels, u64)> {
        let labelled = |(topic, count): (Option<String>, u64)| {
            (topic.map_or_else(|| of_topic(OVERFLOW), |topic| in_store(of_topic(&topic))), count)
        };
        self.timers.census.waiting_by_topic(&self.topics).into_iter().map(labelled).collect()
    }

    fn of_all_timers(&self, page: &mut Page<'_>) -> fmt::Result {
        let (status, waiting) = (self.timers.status(), self.timers.census.waiting_within(..));
        let queue = self.store.queue(TIMER_TOPIC, 0);
        let mut gauge =
            |name, help, value| page.gauge(name, help, [(in_store(Labels::new()), value)]);
        gauge(
            "rocketmq_timer_enqueue_lag",
            "Timers that are stored and not yet filed",
            queue.as_ref().map_or(0, |queue| queue.end().saturating_sub(status.next_record)),
        )?;
        gauge(
            "rocketmq_timer_enqueue_latency_milliseconds",
            "Age of the oldest timer that is not yet filed",
            queue.map_or(0, |queue| age_ms(&self.store, &queue, status.next_record)),
        )?;
        gauge("rocketmq_timer_dequeue_lag", "Timers that wait, due or not", waiting)?;
        gauge(
            "rocketmq_timer_dequeue_latency_milliseconds",
            "Time since the start of the first slot that has not finished firing",
            if waiting == 0 { 0 } else { millis_since(status.first_unfired) },
        )?;
        let now = now_ms();
        let snapshot = SNAPSHOT_BOUNDS.array_windows().map(|&[from, to]| {
            // The slot that is firing began before now.
            let start = if from == 0 { i64::MIN } else { now + 1000 * from };
            let count = self.timers.census.waiting_within(start..now + 1000 * to);
            (in_store(labels([("timer_bound_s", &to)])), count)
        });
        page.gauge(
            "rocketmq_timer_message_snapshot",
            "Timers that are due within this many seconds, and not within the bound before",
            snapshot,
        )?;
        let lateness = *self.timers.census.lateness.lock();
        page.histogram(
            "boostermq_timer_lateness_milliseconds",
            "Time from when a timer is due until consumers can read it",
            &LATENESS,
            [(Labels::new(), lateness)],
        )
    }
}
