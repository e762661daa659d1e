//! Counts of transactions for metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Transactions;
use crate::broker::parked::destination;
use crate::clock::now_ms;
use crate::filter::Filter;
use crate::message::{QueueOffset, Record};
use crate::metrics::{Buckets, Family, Histogram, OVERFLOW};
use crate::store::Limits;

/// Java's, in seconds.
pub const COMMIT_TIMES: Buckets<6> =
    Buckets { bounds: [5, 60, 600, 3600, 43_200, 86_400], per_unit: 1 };
/// Open halves beyond these are counted without their topic.
const MAX_HALVES_READ: usize = 100_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Decisions {
    /// From the birth of each half that was committed.
    pub commit_times: Histogram<6>,
    pub rollbacks: u64,
}

#[derive(Debug)]
pub struct Census {
    pub decisions: Family<Decisions>,
    /// The topics of the halves that were open at the last scrape, so that each is read once.
    open: Mutex<BTreeMap<QueueOffset, Arc<str>>>,
}

impl Census {
    pub(super) fn new(max_topics: usize) -> Self {
        Self { decisions: Family::new(max_topics), open: Mutex::default() }
    }

    pub(super) fn note_decision(&self, half: &Record<'_>, is_commit: bool) {
        if let Some((topic, _)) = self.decisions.is_on().then(|| destination(half)).flatten() {
            let seconds = now_ms().saturating_sub(half.born_ms).max(0).unsigned_abs() / 1000;
            self.decisions.update(topic, |decisions| match is_commit {
                true => decisions.commit_times.record(&COMMIT_TIMES, seconds, 1),
                false => decisions.rollbacks += 1,
            });
        }
    }
}

impl Transactions {
    /// How many halves are open, by the topic that they are meant for. Blocks.
    pub fn open_by_topic(&self) -> BTreeMap<Arc<str>, u64> {
        let (mut open, end) = (self.census.open.lock(), self.halves.end());
        let (mut known, mut counts) = (std::mem::take(&mut *open), BTreeMap::new());
        let first_open = |from| Some(self.state.lock().decided.first_open(from));
        let offsets = std::iter::successors(first_open(0), |last| first_open(last + 1));
        for offset in offsets.take_while(|offset| *offset < end) {
            let has_room = open.len() < MAX_HALVES_READ;
            let topic =
                known.remove(&offset).or_else(|| has_room.then(|| self.topic_of(offset))?);
            open.extend(topic.clone().filter(|_| has_room).map(|topic| (offset, topic)));
            *counts.entry(topic.unwrap_or_else(|| OVERFLOW.into())).or_default() += 1;
        }
        counts
    }

    fn topic_of(&self, half: QueueOffset) -> Option<Arc<str>> {
        let found = self
            .store
            .read_blocking(|reader| reader.read(&self.halves, half, &Filter::All, Limits::ONE))
            .ok()?;
        Some(destination(&found.records().next()?)?.0.into())
    }
}
