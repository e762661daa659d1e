//! The task for the store's slow chores, apart from all that a send waits for.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Store;
use super::error::OpenError;
use super::retention::Retention;
use crate::message::LogOffset;

/// How soon retention looks again while it waits for kept messages to be stored anew.
const WAITING_PAUSE: Duration = Duration::from_millis(200);
const WAITING_WARNING: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
struct Progress {
    /// Where the log is to start, and below where its files are gone.
    goal: LogOffset,
    removed: LogOffset,
    next_look: Instant,
    warn_at: Option<Instant>,
}

impl Store {
    /// Deletes expired files and mends queues until `stop`. Start it only once every queue has
    /// been told what to keep.
    pub async fn run_upkeep(self: Arc<Self>, stop: CancellationToken) -> io::Result<()> {
        // A thread cannot be cancelled, so it must be told if this future is dropped.
        let _guard = stop.clone().drop_guard();
        let (start, interval) = (self.log_start(), self.retention().interval);
        let mut progress = Progress {
            goal: start,
            removed: start,
            next_look: Instant::now() + interval,
            warn_at: None,
        };
        let mut was_failing = false;
        loop {
            let is_waiting = progress.goal > progress.removed && !was_failing;
            let wake_at = if is_waiting {
                progress.next_look.min(Instant::now() + WAITING_PAUSE)
            } else {
                progress.next_look
            };
            tokio::select! {
                () = stop.cancelled() => return Ok(()),
                () = self.suspects.named.notified() => {}
                () = sleep_until(wake_at) => {}
            }
            let (store, stop) = (Arc::clone(&self), stop.clone());
            let outcome;
            (outcome, progress) = spawn_blocking(move || {
                store.suspects.look_into(&store.parts, &stop);
                (store.expire(&mut progress), progress)
            })
            .await?;
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::error!(%error, "cannot delete expired files; trying again until it works");
            }
            was_failing = outcome.is_err();
        }
    }

    /// Has the expired log files deleted now, whatever the hour.
    pub fn expire_now(&self) {
        self.expiry_wanted.store(true, Relaxed);
        self.suspects.named.notify_one();
    }

    fn expire(&self, progress: &mut Progress) -> Result<(), OpenError> {
        let retention = Retention { parts: &self.parts, writer: &self.writer };
        let is_wanted = self.expiry_wanted.swap(false, Relaxed);
        if is_wanted || Instant::now() >= progress.next_look {
            progress.next_look = Instant::now() + self.retention().interval;
            progress.goal = progress.goal.max(retention.goal(is_wanted)?);
        }
        if self.writer.check_health().is_err() {
            progress.goal = progress.removed;
        }
        if progress.goal <= progress.removed {
            return Ok(());
        }
        retention.approach(progress.goal)?;
        if self.log_start() > progress.removed {
            let removed = retention.remove_files();
            self.keeper.hurry();
            removed?;
            tracing::info!(log_start = self.log_start(), "deleted the oldest commit log files");
            (progress.removed, progress.warn_at) = (self.log_start(), None);
        } else if Instant::now()
            >= *progress.warn_at.get_or_insert(Instant::now() + WAITING_WARNING)
        {
            tracing::warn!(
                "an expired log file stays, because its parked messages cannot be stored again"
            );
            progress.warn_at = Some(Instant::now() + 60 * WAITING_WARNING);
        }
        Ok(())
    }
}
