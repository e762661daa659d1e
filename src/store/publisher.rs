//! Showing written records to readers: their queue entries and keys.
//!
//! Invariant: while a limit is in force, a record is shown only once it is *confirmed*, that is,
//! on every replica that could take over. What is shown in spite of that puts the store *in doubt*.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::checkpoint::Mark;
use super::index_file::Key;
use super::parts::Parts;
use super::queue::Queue;
use super::queue_files::Entry;
use crate::clock::EpochMillis;
use crate::message::LogOffset;

/// What a stretch of the log that ends at `mark` adds to queues and index.
#[derive(Debug, Default)]
pub struct Additions {
    pub entries: Vec<(Arc<Queue>, Entry, EpochMillis)>,
    pub keys: Vec<Key>,
    pub mark: Mark,
}

#[derive(Debug)]
pub struct Publisher {
    parts: Arc<Parts>,
    readable: AtomicU64,
    committed: AtomicU64,
    is_in_doubt: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    mark: Mark,
    limit: LogOffset,
    waiting: VecDeque<Additions>,
}

impl Publisher {
    pub fn new(parts: Arc<Parts>, mark: Mark) -> Self {
        Self {
            parts,
            readable: mark.end.into(),
            committed: mark.end.into(),
            is_in_doubt: false.into(),
            state: Mutex::new(State { mark, limit: LogOffset::MAX, waiting: VecDeque::new() }),
        }
    }

    /// An entry that a reader finds names a record below this.
    pub fn readable(&self) -> LogOffset {
        self.readable.load(Acquire)
    }

    /// Every record below this has its entries and keys.
    pub fn committed(&self) -> LogOffset {
        self.committed.load(Acquire)
    }

    pub fn mark(&self) -> Mark {
        self.state.lock().mark
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Acquire)
    }

    /// Takes stretches in log order. Says whether any was published.
    pub fn offer(&self, stretches: impl Iterator<Item = Additions>) -> bool {
        let state = &mut *self.state.lock();
        state.waiting.extend(stretches);
        self.publish(state)
    }

    /// A lower limit than before takes nothing back. Says whether anything was published.
    pub fn confirm(&self, limit: LogOffset) -> bool {
        let state = &mut *self.state.lock();
        state.limit = limit;
        if limit >= state.mark.end {
            self.is_in_doubt.store(false, Release);
        }
        self.publish(state)
    }

    /// Nothing counts as confirmed until [`Publisher::confirm`] says so.
    pub fn doubt(&self) {
        let state = &mut *self.state.lock();
        state.limit = 0;
        self.is_in_doubt.store(true, Release);
    }

    fn publish(&self, state: &mut State) -> bool {
        let count = state.waiting.partition_point(|stretch| stretch.mark.end <= state.limit);
        let Some(last) = count.checked_sub(1) else { return false };
        state.mark = state.waiting[last].mark;
        self.readable.store(state.mark.end, Release);
        for Additions { entries, keys, .. } in state.waiting.range(..count) {
            entries.iter().for_each(|(queue, entry, store_ms)| queue.push(*entry, *store_ms));
            self.parts.index.add(keys.iter().copied());
        }
        self.committed.store(state.mark.end, Release);
        let published = state.waiting.drain(..count).flat_map(|stretch| stretch.entries);
        published.for_each(|(queue, ..)| queue.announce());
        true
    }

    /// Drops the entries that wait for a queue which is about to start anew.
    pub fn forget(&self, queue: &Arc<Queue>) {
        for stretch in &mut self.state.lock().waiting {
            stretch.entries.retain(|(own, ..)| !Arc::ptr_eq(own, queue));
        }
    }

    /// Makes `mark` the end of all that is shown or waits. Says whether anything shown lay past it.
    pub fn rewind(&self, mark: Mark) -> bool {
        let state = &mut *self.state.lock();
        let is_cut = |offset| offset >= mark.end;
        for stretch in state.waiting.iter_mut().filter(|stretch| stretch.mark.end > mark.end) {
            let entries = stretch.entries.extract_if(.., |(_, entry, _)| is_cut(entry.log_offset));
            entries.for_each(|(queue, ..)| queue.give_back_offset());
            stretch.keys.retain(|key| !is_cut(key.log_offset));
            stretch.mark = mark;
        }
        let was_shown = state.mark.end > mark.end;
        if was_shown {
            state.waiting.clear();
            self.move_to(state, mark);
        }
        was_shown
    }

    /// For a log that is empty.
    pub fn begin_at(&self, mark: Mark) {
        self.move_to(&mut self.state.lock(), mark);
    }

    fn move_to(&self, state: &mut State, mark: Mark) {
        state.mark = mark;
        self.committed.store(mark.end, Release);
        self.readable.store(mark.end, Release);
    }
}
