//! Background work that fails is tried again for as long as it takes, and logged only once.

use std::fmt::Display;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

#[derive(Debug)]
pub struct Failure {
    work: &'static str,
    is_ongoing: bool,
    stop: CancellationToken,
}

impl Failure {
    /// How long to wait before the next try.
    pub const PAUSE: Duration = Duration::from_secs(1);

    pub fn of(work: &'static str) -> Self {
        Self::until(&CancellationToken::new(), work)
    }

    /// For a room, whose last writes are bound to fail when its broker is deposed.
    pub fn until(stop: &CancellationToken, work: &'static str) -> Self {
        Self { work, is_ongoing: false, stop: stop.clone() }
    }

    pub fn note<T>(&mut self, outcome: Result<T, impl Display>) -> Option<T> {
        match (&outcome, std::mem::replace(&mut self.is_ongoing, outcome.is_err())) {
            (Err(cause), false) if !self.stop.is_cancelled() => {
                tracing::error!(work = self.work, %cause, "stalled; trying again until it works")
            }
            (Ok(_), true) => tracing::info!(work = self.work, "working again"),
            _ => {}
        }
        outcome.ok()
    }

    pub fn is_ongoing(&self) -> bool {
        self.is_ongoing
    }
}
