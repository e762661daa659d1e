//! The polls that wait on one topic, group and queue stand in a line. Only the first watches the
//! queues, so that a message wakes one poll and not a thousand.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::broker::offsets;

const MAX_WAITING_IN_A_LINE: usize = 1024;
const MAX_WAITING: usize = 100_000;

/// `topic@group`, and the queue id or -1 for all.
type Key = (String, i32);

fn key(topic: &str, group: &str, queue_id: i32) -> Key {
    (offsets::key(topic, group), queue_id.max(-1))
}

#[derive(Debug)]
pub struct Line {
    pub front: Semaphore,
    /// An orderly queue may have come free.
    pub unblocked: Notify,
}

#[derive(Debug, Default)]
pub struct Lines(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// Each with its length.
    lines: HashMap<Key, (Arc<Line>, usize)>,
    waiting: usize,
}

/// Leaves the line when dropped.
pub struct Place<'a> {
    lines: &'a Lines,
    key: Key,
    pub line: Arc<Line>,
}

impl Lines {
    /// `None` if the line, or all lines together, are full.
    pub fn join(&self, topic: &str, group: &str, queue_id: i32) -> Option<Place<'_>> {
        let (key, State { lines, waiting }) = (key(topic, group, queue_id), &mut *self.0.lock());
        if *waiting >= MAX_WAITING
            || lines.get(&key).is_some_and(|(_, len)| *len >= MAX_WAITING_IN_A_LINE)
        {
            return None;
        }
        let new_line =
            || (Arc::new(Line { front: Semaphore::new(1), unblocked: Notify::new() }), 0);
        let (line, len) = lines.entry(key.clone()).or_insert_with(new_line);
        (*len, *waiting) = (*len + 1, *waiting + 1);
        Some(Place { lines: self, key, line: Arc::clone(line) })
    }

    pub fn waiting(&self, topic: &str, group: &str, queue_id: i32) -> usize {
        self.0.lock().lines.get(&key(topic, group, queue_id)).map_or(0, |(_, len)| *len)
    }

    pub fn unblock(&self, topic: &str, group: &str, queue_id: i32) {
        let state = self.0.lock();
        for (line, _) in
            [queue_id, -1].iter().filter_map(|id| state.lines.get(&key(topic, group, *id)))
        {
            line.unblocked.notify_waiters();
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let State { lines, waiting } = &mut *self.lines.0.lock();
        *waiting -= 1;
        match lines.get_mut(&self.key) {
            Some((_, len @ 2..)) => *len -= 1,
            _ => drop(lines.remove(&self.key)),
        }
    }
}
