//! The one way out: read a queue from an offset, filter, and hold until something matches.
//!
//! A held read is a future that watches its queue and has its own deadline. Nothing sweeps.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::filter::Filter;
use crate::message::QueueOffset;
use crate::protocol::Refusal;
use crate::store::{Found, Limits, Queue, ReadError, Reader, Store};

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        if matches!(error, ReadError::Damaged { .. } | ReadError::Io(_)) {
            tracing::error!(%error, "cannot read from the store");
        }
        Refusal::system(error)
    }
}

/// Where an offset lies in its queue, and what came of reading there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Found,
    NoneMatched,
    AtEnd,
    BeforeStart,
    PastEnd,
}

#[derive(Debug)]
pub struct Fetched {
    pub outcome: Outcome,
    pub bounds: Range<QueueOffset>,
    /// Its `next` is where to go on, whatever the outcome.
    pub found: Found,
}

#[derive(Debug, Clone)]
pub struct Fetch {
    pub queue: Arc<Queue>,
    pub offset: i64,
    pub filter: Arc<Filter>,
    pub limits: Limits,
}

impl Fetch {
    pub fn run(&self, reader: Reader<'_>) -> Result<Fetched, ReadError> {
        let bounds = self.queue.bounds();
        let nothing = |next| Found { next, ..Found::default() };
        let (outcome, found) = match QueueOffset::try_from(self.offset) {
            Ok(offset) if offset == bounds.end => (Outcome::AtEnd, nothing(offset)),
            Ok(offset) if offset > bounds.end => (Outcome::PastEnd, nothing(bounds.end)),
            Ok(offset) if offset >= bounds.start => {
                let found = reader.read(&self.queue, offset, &self.filter, self.limits)?;
                (if found.count > 0 { Outcome::Found } else { Outcome::NoneMatched }, found)
            }
            _ => (Outcome::BeforeStart, nothing(bounds.start)),
        };
        Ok(Fetched { outcome, bounds: bounds.start..bounds.end.max(found.next), found })
    }

    /// Cancel safe.
    pub async fn anywhere(&self, store: &Arc<Store>) -> Result<Fetched, ReadError> {
        let fetch = self.clone();
        store.read(move |reader| fetch.run(reader)).await
    }

    /// Waits at the queue's end for a record that matches, until `deadline` or `stop`. Cancel safe.
    ///
    /// `recheck` runs at each wake-up, and gives the filter that is in force by then, or `None` to
    /// end the wait.
    pub async fn hold(
        mut self,
        store: &Arc<Store>,
        deadline: Instant,
        stop: &CancellationToken,
        recheck: impl Fn() -> Result<Option<Arc<Filter>>, Refusal>,
    ) -> Result<Fetched, Refusal> {
        let (queue, first_offset) = (Arc::clone(&self.queue), self.offset);
        let mut over = pin!(stop.run_until_cancelled(sleep_until(deadline)));
        let mut is_over = false;
        loop {
            let changed = queue.changed();
            let mut fetched = self.anywhere(store).await?;
            match fetched.outcome {
                Outcome::NoneMatched if !is_over && Instant::now() < deadline => {
                    self.offset = fetched.found.next.cast_signed();
                    tokio::task::consume_budget().await;
                    continue;
                }
                Outcome::AtEnd if !is_over && !queue.is_deleted() => {}
                Outcome::AtEnd if self.offset != first_offset => {
                    fetched.outcome = Outcome::NoneMatched;
                    return Ok(fetched);
                }
                _ => return Ok(fetched),
            }
            is_over = tokio::select! {
                biased;
                () = changed => false,
                _ = &mut over => true,
            };
            let Some(filter) = recheck()? else { return Ok(fetched) };
            if filter != self.filter {
                // The new filter may want what the old one passed over.
                (self.filter, self.offset) = (filter, first_offset);
            }
        }
    }
}

/// Whether a queue still has its very first message, near the log's end. A new group then starts
/// there, so that what was sent just before it came online is not missed.
pub fn is_young(reader: Reader<'_>, queue: &Queue, oldest_recent: u64) -> Result<bool, ReadError> {
    Ok(queue.bounds().contains(&0)
        && reader.entries(queue, 0, 1)?.iter().any(|first| first.log_offset >= oldest_recent))
}
