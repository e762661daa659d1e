//! What each group has been sent from each topic since the start. Counted once a pull.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::message::{QueueId, QueueOffset};
use crate::store::Found;

const MAX_BYTES: usize = 40 << 20;
/// About what a table needs for a pair of topic and group beside its key, and for each queue.
pub const PAIR_OVERHEAD_BYTES: usize = 256;
pub const QUEUE_BYTES: usize = 32;

/// Java's name for a pair of topic and group.
pub fn key(topic: &str, group: &str) -> String {
    [topic, group].join("@")
}

pub fn split(key: &str) -> (&str, &str) {
    key.split_once('@').unwrap_or((key, ""))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    /// Of whole records, as stored.
    pub bytes: u64,
    /// The pulls that carried them. Elsewhere each message counts as one.
    pub times: u64,
}

impl Tally {
    pub fn singles(messages: u64, bytes: u64) -> Self {
        Self { messages, bytes, times: messages }
    }

    /// What was added after `earlier`. A count that has gone down has started over.
    pub fn since(self, earlier: Self) -> Self {
        let difference = || {
            Some(Self {
                messages: self.messages.checked_sub(earlier.messages)?,
                bytes: self.bytes.checked_sub(earlier.bytes)?,
                times: self.times.checked_sub(earlier.times)?,
            })
        };
        difference().unwrap_or(self)
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
        self.times += more.times;
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Delivered {
    pub sent: Tally,
    /// Part of `sent`.
    pub popped: Tally,
    pub empty_pulls: u64,
    pub sent_back: u64,
}

#[derive(Debug, Default)]
struct Subscriber {
    next: BTreeMap<QueueId, QueueOffset>,
    totals: Delivered,
    asked_at: Option<Instant>,
    /// Its last request was a pop.
    pops: bool,
}

impl Subscriber {
    /// Returns what was sent.
    fn note(&mut self, queue_id: QueueId, found: &Found) -> Tally {
        self.next.insert(queue_id, found.next);
        let (messages, bytes) = (found.count as u64, found.bytes.len() as u64);
        let sent = Tally { messages, bytes, times: messages.min(1) };
        self.totals.sent += sent;
        self.totals.empty_pulls += u64::from(messages == 0);
        sent
    }
}

#[derive(Debug, Default)]
struct Table {
    subscribers: HashMap<Arc<str>, Subscriber>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub struct Deliveries(Mutex<Table>);

impl Deliveries {
    fn update(&self, topic: &str, group: &str, change: impl FnOnce(&mut Subscriber)) {
        let key = key(topic, group);
        let table = &mut *self.0.lock();
        if table.bytes > MAX_BYTES {
            // These are statistics, so they may start over.
            *table = Table::default();
        }
        let subscriber = match table.subscribers.get_mut(key.as_str()) {
            Some(subscriber) => subscriber,
            None => {
                table.bytes += PAIR_OVERHEAD_BYTES + key.len();
                table.subscribers.entry(key.into()).or_default()
            }
        };
        let queues = subscriber.next.len();
        change(subscriber);
        table.bytes += QUEUE_BYTES * (subscriber.next.len() - queues);
    }

    pub fn note_pull(&self, topic: &str, group: &str, queue_id: QueueId, found: &Found) {
        let now = Instant::now();
        self.update(topic, group, |subscriber| {
            subscriber.note(queue_id, found);
            (subscriber.asked_at, subscriber.pops) = (Some(now), false);
        });
    }

    /// Once for each pop, whatever it finds.
    pub fn note_pop(&self, topic: &str, group: &str) {
        let now = Instant::now();
        self.update(topic, group, |reader| (reader.asked_at, reader.pops) = (Some(now), true));
    }

    /// For each queue that a pop takes from.
    pub fn note_popped(&self, topic: &str, group: &str, queue_id: QueueId, found: &Found) {
        self.update(topic, group, |subscriber| {
            let sent = subscriber.note(queue_id, found);
            subscriber.totals.popped += sent;
        });
    }

    /// The [`key`] of each pair that has asked for messages so lately, and whether it pops.
    pub fn readers_within(&self, time: Duration) -> Vec<(Arc<str>, bool)> {
        let (now, table) = (Instant::now(), self.0.lock());
        let recent = table.subscribers.iter();
        let recent = recent.filter(|(_, one)| one.asked_at.is_some_and(|at| now - at < time));
        recent.map(|(key, one)| (Arc::clone(key), one.pops)).collect()
    }

    pub fn note_sent_back(&self, topic: &str, group: &str) {
        self.update(topic, group, |subscriber| subscriber.totals.sent_back += 1);
    }

    pub fn pulled_until(&self, topic: &str, group: &str, queue_id: QueueId) -> Option<QueueOffset> {
        self.0.lock().subscribers.get(key(topic, group).as_str())?.next.get(&queue_id).copied()
    }

    /// By [`key`].
    pub fn totals(&self) -> HashMap<Arc<str>, Delivered> {
        self.0
            .lock()
            .subscribers
            .iter()
            .map(|(key, subscriber)| (key.clone(), subscriber.totals))
            .collect()
    }

    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        let Table { subscribers, bytes } = &mut *self.0.lock();
        for (key, gone) in subscribers.extract_if(|key, _| !keep(key)) {
            *bytes -= PAIR_OVERHEAD_BYTES + key.len() + QUEUE_BYTES * gone.next.len();
        }
    }
}
