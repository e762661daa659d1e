//! Counts by a name that users choose, such as a topic's.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

/// Stands for all the names that a table had no room for.
pub const OVERFLOW: &str = "\0";
/// A topic and a group together.
const MAX_NAME_BYTES: usize = 512;

#[derive(Debug)]
pub struct Family<T> {
    max_names: usize,
    counts: Mutex<HashMap<Arc<str>, T>>,
}

impl<T: Clone + Default> Family<T> {
    /// With room for no names, it counts nothing.
    pub fn new(max_names: usize) -> Self {
        Self { max_names, counts: Mutex::default() }
    }

    pub fn is_on(&self) -> bool {
        self.max_names > 0
    }

    pub fn update(&self, name: &str, change: impl FnOnce(&mut T)) {
        if !self.is_on() {
            return;
        }
        let mut counts = self.counts.lock();
        if let Some(known) = counts.get_mut(name) {
            return change(known);
        }
        let has_room = counts.len() < self.max_names && name.len() <= MAX_NAME_BYTES;
        change(counts.entry(if has_room { name } else { OVERFLOW }.into()).or_default());
    }

    /// Also forgets the names that no longer `exist`, which makes room for others.
    pub fn read(&self, exists: impl Fn(&str) -> bool) -> Vec<(Arc<str>, T)> {
        // A copy, because senders wait for this lock.
        let copy = self.counts.lock().clone();
        let (kept, gone): (Vec<_>, Vec<_>) =
            copy.into_iter().partition(|(name, _)| &**name == OVERFLOW || exists(name));
        for (name, _) in gone {
            self.counts.lock().remove(&name);
        }
        kept
    }
}
