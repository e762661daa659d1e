//! Saves the clerk's progress beside it, so that no timer waits for these syncs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::log::{Position, Progress, TimerLog};
use crate::broker::failure::Failure;
use crate::store::Store;

pub const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Ends with the clerk.
pub async fn keep_saved(
    store: Arc<Store>,
    log: Arc<TimerLog>,
    mut progress: watch::Receiver<(Progress, Position)>,
    mut synced: Position,
    stop: CancellationToken,
) -> io::Result<()> {
    let (mut failure, mut outcome) = (Failure::of("saving the progress of timers"), Ok(()));
    while progress.changed().await.is_ok() {
        let ((saved, needed), store, log) =
            (*progress.borrow_and_update(), Arc::clone(&store), Arc::clone(&log));
        let end = saved.log_end.unwrap_or(0);
        outcome = spawn_blocking(move || {
            store.sync()?;
            log.files.sync(synced..end)?;
            log.save_progress(saved)?;
            // Java resumes from the last unit, so that one stays.
            log.files.remove_below(needed.min(end.saturating_sub(1)))
        })
        .await?;
        if failure.note(outcome.as_ref()).is_some() {
            synced = end;
        } else if !stop.is_cancelled() {
            progress.mark_changed();
        }
        stop.run_until_cancelled(sleep(SAVE_INTERVAL)).await;
    }
    outcome
}
