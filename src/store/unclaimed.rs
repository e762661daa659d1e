//! What was read from the disk, until its reader comes for it.
//!
//! A reader whose client has stalled may never come. Only so many results wait; the reader of an
//! older one finds it gone and reads again, most likely from memory by then.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const MAX_UNCLAIMED: usize = 32;

trait Discard: Send + Sync {
    fn discard(&self);
}

impl<T: Send> Discard for Mutex<Option<T>> {
    fn discard(&self) {
        self.lock().take();
    }
}

#[derive(Debug, Default)]
pub struct Unclaimed(Mutex<VecDeque<Weak<dyn Discard>>>);

impl Unclaimed {
    pub fn keep<T: Send + 'static>(&self, result: T) -> Arc<Mutex<Option<T>>> {
        let kept = Arc::new(Mutex::new(Some(result)));
        let mut waiting = self.0.lock();
        waiting.retain(|one| one.strong_count() > 0);
        if waiting.len() == MAX_UNCLAIMED {
            waiting
                .pop_front()
                .and_then(|oldest| oldest.upgrade())
                .inspect(|oldest| oldest.discard());
        }
        waiting.push_back(Arc::downgrade(&kept) as _);
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_results_that_still_wait_push_out_the_oldest() {
        let unclaimed = Unclaimed::default();
        let first = unclaimed.keep(0);
        (0..100).for_each(|claimed| drop(unclaimed.keep(claimed)));
        let others: Vec<_> = (1..MAX_UNCLAIMED).map(|number| unclaimed.keep(number)).collect();
        assert!(first.lock().is_some());
        unclaimed.keep(0);
        assert!(first.lock().is_none() && others.iter().all(|other| other.lock().is_some()));
    }
}
