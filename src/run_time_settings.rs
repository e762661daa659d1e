//! Reading and changing a server's settings over the wire.
//!
//! Invariant: a request changes only keys that `read` reads, and the file before the server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::config::{ConfigError, Settings};
use crate::disk::Disk;
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;

const MAX_CHANGE_BYTES: usize = 16 << 10;
/// Each takes a thread that may wait.
const MAX_PENDING_CHANGES: usize = 8;

type Read<T> = fn(&mut Settings) -> Result<T, ConfigError>;

#[derive(Debug)]
pub struct RunTimeSettings<T> {
    disk: Arc<dyn Disk>,
    read: Read<T>,
    current: Mutex<(Settings, T)>,
    /// Held while the file is rewritten, so that readers never wait for the disk.
    changing: Mutex<()>,
    pending: Arc<Semaphore>,
}

impl<T: Clone + Send + 'static> RunTimeSettings<T> {
    /// `value` is what `read` made of `settings`.
    pub fn new(settings: Settings, value: T, read: Read<T>, disk: Arc<dyn Disk>) -> Arc<Self> {
        let (current, changing) = (Mutex::new((settings, value)), Mutex::new(()));
        let pending = Arc::new(Semaphore::new(MAX_PENDING_CHANGES));
        Arc::new(Self { disk, read, current, changing, pending })
    }

    pub fn current(&self) -> T {
        self.current.lock().1.clone()
    }

    pub fn show(&self) -> Answer {
        Frame::success().with_body(self.current.lock().0.effective_text().into_bytes()).into()
    }

    /// Saves the change and calls `enact`, even if the future is dropped.
    pub fn change<F: FnOnce(&T) + Send + 'static>(
        self: &Arc<Self>,
        properties: &[u8],
        enact: F,
    ) -> Result<impl Future<Output = Result<Frame<'static>, Refusal>> + use<T, F>, Refusal> {
        if properties.len() > MAX_CHANGE_BYTES {
            return Err(Refusal::invalid("a change of settings has at most 16 KiB"));
        }
        let place = Arc::clone(&self.pending).try_acquire_owned().map_err(|_| {
            Refusal::new(response::SYSTEM_BUSY, "too many changes of settings are being saved")
        })?;
        let mut changes = Settings::parse("the request", properties).map_err(Refusal::system)?;
        (self.read)(&mut changes).map_err(Refusal::invalid)?;
        if let Some(key) = changes.ignored_keys().first() {
            return Err(Refusal::new(
                response::NO_PERMISSION,
                format!("{key:?} cannot be changed by a request"),
            ));
        }
        let this = Arc::clone(self);
        let applied = tokio::task::spawn_blocking(move || (this.apply(&changes, enact), place).0);
        Ok(async move { applied.await.map_err(Refusal::system)?.map(|()| Frame::success()) })
    }

    fn apply(&self, changes: &Settings, enact: impl FnOnce(&T)) -> Result<(), Refusal> {
        let _changing = self.changing.lock();
        let mut settings = self.current.lock().0.clone();
        changes.given().for_each(|(key, value)| settings.set(key, value));
        let value = (self.read)(&mut settings).map_err(Refusal::invalid)?;
        let keys: Vec<_> = changes.given().map(|(key, _)| key).collect();
        if let Some(path) = settings.file() {
            let original = self.disk.read_file(path).map_err(Refusal::system)?.unwrap_or_default();
            let text = settings.rewrite(&original, &keys).map_err(Refusal::system)?;
            self.disk.replace_file(path, &text).map_err(Refusal::system)?;
        }
        enact(&value);
        tracing::info!(?keys, "a request changed settings");
        *self.current.lock() = (settings, value);
        Ok(())
    }
}
