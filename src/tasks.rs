//! Background tasks that stop together, and whose death does not go unnoticed.

use std::io;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Dropping this aborts the tasks; [`Tasks::stop`] lets them finish.
#[derive(Debug, Default)]
pub struct Tasks {
    stop: CancellationToken,
    running: JoinSet<io::Result<()>>,
}

impl Tasks {
    /// The task must run until its token is cancelled.
    pub fn spawn<F: Future<Output = io::Result<()>> + Send + 'static>(
        &mut self,
        task: impl FnOnce(CancellationToken) -> F,
    ) {
        self.running.spawn(task(self.stop.child_token()));
    }

    pub fn repeat(&mut self, pause: Duration, mut action: impl FnMut() + Send + 'static) {
        self.spawn(|stop| async move {
            while stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
                action();
            }
            Ok(())
        });
    }

    /// Ready when a task ends without being told to. Cancel safe.
    pub async fn died(&mut self) -> io::Error {
        match self.running.join_next().await {
            Some(Ok(Ok(()))) => io::Error::other("a background task ended by itself"),
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            None => std::future::pending().await,
        }
    }

    /// Tells the tasks to stop, and does not wait.
    pub fn cancel(&self) {
        self.stop.cancel();
    }

    /// Waits for every task, and gives the first error.
    pub async fn stop(mut self) -> io::Result<()> {
        self.stop.cancel();
        let mut outcome = Ok(());
        while let Some(ended) = self.running.join_next().await {
            outcome = outcome.and(ended.unwrap_or_else(|panic| Err(panic.into())));
        }
        outcome
    }
}
