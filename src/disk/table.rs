//! A table that lives in memory and is saved to its JSON file behind the changes.
//!
//! One save covers every change before it, so many waiting requests share one write.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::JsonFile;

const SAVE_WAIT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Table<T> {
    file: JsonFile,
    state: RwLock<T>,
    revision: AtomicU64,
    saving: Mutex<()>,
    save_wanted: Notify,
    last_save: watch::Sender<Save>,
}

#[derive(Debug, Default)]
struct Save {
    revision: u64,
    failure: Option<String>,
}

impl<T: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static> Table<T> {
    pub fn load(file: JsonFile) -> io::Result<Arc<Self>> {
        let state = RwLock::new(file.load()?.unwrap_or_default());
        let (revision, saving, save_wanted, last_save) = Default::default();
        Ok(Arc::new(Self { file, state, revision, saving, save_wanted, last_save }))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.state.read()
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut state = self.state.write();
        self.revision.fetch_add(1, Ordering::Relaxed);
        change(&mut state)
    }

    /// Ready once every change made before the first poll is durable. Cancel safe.
    pub async fn saved(&self) -> io::Result<()> {
        let wanted = self.revision.load(Ordering::Relaxed);
        let mut saves = self.last_save.subscribe();
        if saves.borrow_and_update().covers(wanted) {
            return Ok(());
        }
        self.save_wanted.notify_one();
        let failure = async {
            // The last save may have failed for a cause that has passed.
            saves.changed().await?;
            saves.wait_for(|save| save.revision >= wanted).await.map(|save| save.failure.clone())
        };
        let failure = timeout(SAVE_WAIT_LIMIT, failure).await?.map_err(io::Error::other)?;
        failure.map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }

    /// Saves changes when asked, at least once an `interval`, and a last time on `stop`.
    ///
    /// `prepare` runs between taking a copy and writing it, to make durable what it refers to.
    pub async fn keep_saved(
        self: Arc<Self>,
        interval: Duration,
        prepare: impl Fn() -> io::Result<()> + Clone + Send + 'static,
        stop: CancellationToken,
    ) -> io::Result<()> {
        loop {
            let stopping = tokio::select! {
                () = stop.cancelled() => true,
                () = self.save_wanted.notified() => false,
                () = sleep(interval) => false,
            };
            let mut outcome = Ok(());
            if !self.last_save.borrow().covers(self.revision.load(Ordering::Relaxed)) {
                let (table, prepare) = (Arc::clone(&self), prepare.clone());
                outcome = tokio::task::spawn_blocking(move || table.save(prepare)).await?;
            }
            if stopping {
                return outcome;
            }
        }
    }

    /// Blocks.
    pub fn save(&self, prepare: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let _one_at_a_time = self.saving.lock();
        let (copy, revision) = {
            let state = self.state.read();
            (state.clone(), self.revision.load(Ordering::Relaxed))
        };
        let outcome = prepare().and_then(|()| self.file.save(&copy));
        let before = self.last_save.send_replace(Save {
            revision,
            failure: outcome.as_ref().err().map(io::Error::to_string),
        });
        if let (Err(error), None) = (&outcome, before.failure) {
            tracing::error!(%error, "cannot save a table; trying again until it works");
        }
        outcome
    }
}

impl Save {
    fn covers(&self, revision: u64) -> bool {
        self.revision >= revision && self.failure.is_none()
    }
}
