//! What producers have stored, by topic and type of message. A batch adds up its own first.

use std::ops::{AddAssign, Range};

use crate::message::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use crate::metrics::{Buckets, Family, Histogram};

/// Java's, in bytes.
pub const SIZES: Buckets<6> =
    Buckets { bounds: [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20], per_unit: 1 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

/// By [`MessageType`].
pub const TYPE_NAMES: [&str; 4] = ["normal", "fifo", "delay", "transaction"];

#[derive(Debug, Clone, Copy, Default)]
pub struct Inflow {
    pub messages: u64,
    pub bytes: u64,
    /// A producer's batch counts once, with its mean.
    pub sizes: Histogram<6>,
}

impl AddAssign for Inflow {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
        self.sizes += more.sizes;
    }
}

pub type Arrivals = Family<[Inflow; TYPE_NAMES.len()]>;

/// What a batch will add once it is stored.
#[derive(Debug, Default)]
pub struct Arriving {
    /// The topics of the runs, back to back.
    topics: String,
    runs: Vec<(Range<usize>, MessageType, Inflow)>,
}

impl Arriving {
    pub fn note(&mut self, topic: &str, kind: MessageType, messages: usize, bytes: usize) {
        let (_, _, inflow) = match self.runs.last_mut() {
            Some(run) if run.1 == kind && self.topics[run.0.clone()] == *topic => run,
            _ => {
                let start = self.topics.len();
                self.topics.push_str(topic);
                self.runs.push_mut((start..self.topics.len(), kind, Inflow::default()))
            }
        };
        inflow.messages += messages as u64;
        inflow.bytes += bytes as u64;
        let size = if messages > 1 { bytes / messages } else { bytes };
        inflow.sizes.record(&SIZES, size as u64, 1);
    }

    pub fn add_to(self, arrivals: &Arrivals) {
        for (topic, kind, inflow) in self.runs {
            let topic = &self.topics[topic];
            if !is_second_hand(topic) {
                arrivals.update(topic, |by_type| by_type[kind as usize] += inflow);
            }
        }
    }
}

/// Java leaves these topics out of the traffic in and out.
pub fn is_second_hand(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX)
}
