//! Running totals of messages and bytes, and their rates over the last minute, hour and day.
//!
//! What topics gain is read off their queues, so it costs a send nothing, and includes what the
//! rooms release.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::deliveries::{Delivered, Tally, split};
use super::offsets::Offsets;
use super::timings::{Buckets, Timings};
use super::topics::Topics;
use crate::message::names;
use crate::store::{Queue, Store};

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

/// The counts of the whole broker. They keep what deleted topics and groups once added.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sums {
    pub stored: Tally,
    pub sent: Tally,
    /// Messages, without those of system topics.
    pub stored_for_users: u64,
    pub sent_for_users: u64,
    pub empty_pulls: u64,
    pub timers_stored: u64,
    pub timers_fired: u64,
    pub send_times: Buckets,
}

/// Everything since the start, at one moment.
#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub sums: Sums,
    /// By topic. Light queues are left out: their records count in their own topics.
    pub stored: HashMap<Arc<str>, Tally>,
    /// By [`super::deliveries::key`]. Pairs that have had only empty pulls are left out.
    pub delivered: HashMap<Arc<str>, Delivered>,
}

/// The two ends of a stretch of time.
#[derive(Debug)]
pub struct Span<T> {
    pub first: T,
    pub last: T,
    length: Duration,
}

impl<T> Span<T> {
    pub fn per_second(&self, count: u64) -> f64 {
        if self.length.is_zero() { 0.0 } else { count as f64 / self.length.as_secs_f64() }
    }

    pub fn rate_of(&self, total: impl Fn(&T) -> u64) -> f64 {
        self.per_second(total(&self.last).saturating_sub(total(&self.first)))
    }
}

/// The last `steps` steps, each `stride` samples long.
#[derive(Debug)]
struct Window<T> {
    stride: u64,
    steps: usize,
    seen: u64,
    samples: VecDeque<(Instant, T)>,
    newest: (Instant, T),
}

impl<T: Clone + Default> Window<T> {
    fn new(stride: u64, steps: usize, start: Instant) -> Self {
        let newest = (start, T::default());
        Self { stride, steps, seen: 0, samples: [newest.clone()].into(), newest }
    }

    fn push(&mut self, now: Instant, sample: T) {
        (self.seen, self.newest) = (self.seen + 1, (now, sample));
        if self.seen.is_multiple_of(self.stride) {
            self.samples.push_back(self.newest.clone());
            self.samples.drain(..self.samples.len().saturating_sub(self.steps + 1));
        }
    }

    /// Until there are that many steps, all since the start.
    fn span(&self, steps: usize) -> Span<T> {
        let last = self.samples.len() - 1;
        let (first, last) = match last.checked_sub(steps) {
            Some(first) => (&self.samples[first], &self.samples[last]),
            None => (&self.samples[0], &self.newest),
        };
        Span { first: first.1.clone(), last: last.1.clone(), length: last.0 - first.0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Period {
    Minute,
    Hour,
    Day,
}

#[derive(Debug)]
struct History {
    /// By [`Period`].
    totals: [Window<Arc<Totals>>; 3],
    sums: Window<Sums>,
    day: jiff::civil::Date,
    /// When yesterday began, and when today did.
    mornings: [Sums; 2],
}

#[derive(Debug, Default)]
struct Counter {
    totals: Arc<Totals>,
    delivered: HashMap<Arc<str>, Delivered>,
    /// What each queue held when last seen, by its address. The `Weak` keeps that from being reused.
    queues: HashMap<usize, (Weak<Queue>, Tally)>,
}

pub struct Rates {
    store: Arc<Store>,
    topics: Arc<Topics>,
    offsets: Arc<Offsets>,
    pub timings: Arc<Timings>,
    counter: Mutex<Counter>,
    history: Mutex<History>,
}

impl Rates {
    pub fn new(store: Arc<Store>, topics: Arc<Topics>, offsets: Arc<Offsets>) -> Arc<Self> {
        let now = Instant::now();
        let history = Mutex::new(History {
            totals: [(1, 6), (60, 6), (360, 24)]
                .map(|(stride, steps)| Window::new(stride, steps, now)),
            sums: Window::new(1, 60, now),
            day: jiff::ZonedDateTime::now().date(),
            mornings: Default::default(),
        });
        let (timings, counter) = Default::default();
        let this = Self { store, topics, offsets, timings, counter, history };
        // What the queues hold by now is not ours to count.
        this.totals();
        this.counter.lock().totals = Arc::default();
        Arc::new(this)
    }

    /// As of now. It visits every queue, so keep it off the workers.
    pub fn totals(&self) -> Arc<Totals> {
        let mut counter = self.counter.lock();
        let (before, seen) = (Arc::clone(&counter.totals), std::mem::take(&mut counter.queues));
        let (mut sums, mut stored) = (before.sums, HashMap::default());
        for queue in self.store.queues() {
            let topic = queue.topic();
            if topic.starts_with(names::LIGHT_PREFIX) {
                continue;
            }
            let (address, held) =
                (Arc::as_ptr(&queue).addr(), Tally::singles(queue.end(), queue.pushed_bytes()));
            counter.queues.insert(address, (Arc::downgrade(&queue), held));
            let gained = held.since(seen.get(&address).map(|(_, held)| *held).unwrap_or_default());
            let so_far = || before.stored.get(topic).copied().unwrap_or_default();
            *stored.entry(Arc::clone(topic)).or_insert_with(so_far) += gained;
            sums.stored += gained;
            sums.stored_for_users += if self.topics.is_system(topic) { 0 } else { gained.messages };
            sums.timers_stored += if &**topic == names::TIMER_TOPIC { gained.messages } else { 0 };
        }
        stored.retain(|_, tally: &mut Tally| tally.messages > 0);

        let all = self.offsets.deliveries.totals();
        for (key, now) in &all {
            let then = counter.delivered.get(key).copied().unwrap_or_default();
            let sent = now.sent.since(then.sent);
            sums.sent += sent;
            sums.sent_for_users +=
                if self.topics.is_system(split(key).0) { 0 } else { sent.messages };
            sums.empty_pulls += now.empty_pulls.saturating_sub(then.empty_pulls);
        }
        let active = all.iter().filter(|(_, pair)| pair.sent.messages + pair.sent_back > 0);
        let delivered = active.map(|(key, pair)| (Arc::clone(key), *pair)).collect();
        counter.delivered = all;
        sums.send_times = self.timings.sends();
        counter.totals = Arc::new(Totals { sums, stored, delivered });
        Arc::clone(&counter.totals)
    }

    /// To be called once a [`SAMPLE_INTERVAL`], off the workers.
    pub fn sample(&self, timers_fired: u64) {
        let (totals, now, day) = (self.totals(), Instant::now(), jiff::ZonedDateTime::now().date());
        let mut history = self.history.lock();
        history.totals.iter_mut().for_each(|window| window.push(now, Arc::clone(&totals)));
        history.sums.push(now, Sums { timers_fired, ..totals.sums });
        if history.day != day {
            (history.day, history.mornings) = (day, [history.mornings[1], totals.sums]);
        }
    }

    pub fn over(&self, period: Period) -> Span<Arc<Totals>> {
        let window = &self.history.lock().totals[period as usize];
        window.span(window.steps)
    }

    /// Over up to ten minutes.
    pub fn sums_over(&self, seconds: u64) -> Span<Sums> {
        self.history.lock().sums.span((seconds / SAMPLE_INTERVAL.as_secs()) as usize)
    }

    /// The sums when yesterday began, and when today did, by the local clock.
    pub fn mornings(&self) -> [Sums; 2] {
        self.history.lock().mornings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates_after_a_burst(stride: u64, steps: usize, samples: u32) -> Vec<f64> {
        let start = Instant::now();
        let mut window = Window::new(stride, steps, start);
        let rate_at = |step| {
            window.push(start + SAMPLE_INTERVAL * step, 600_u64);
            window.span(steps).rate_of(|total| *total)
        };
        (1..=samples).map(rate_at).collect()
    }

    #[test]
    fn a_burst_counts_until_its_step_leaves_the_window() {
        assert_eq!(rates_after_a_burst(1, 6, 7), [60.0, 30.0, 20.0, 15.0, 12.0, 10.0, 0.0]);
        assert_eq!(rates_after_a_burst(2, 2, 6), [60.0, 30.0, 20.0, 15.0, 15.0, 0.0]);
    }
}
