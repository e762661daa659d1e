//! Reading and changing the nameserver's settings over the wire.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::{RoutingRules, Settings};
use crate::disk::Disk;
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;

#[derive(Debug)]
pub struct RunTimeSettings {
    disk: Arc<dyn Disk>,
    current: Mutex<(Settings, RoutingRules)>,
    /// Held while the file is rewritten, so that readers of the rules never wait for the disk.
    changing: Mutex<()>,
}

impl RunTimeSettings {
    pub fn new(settings: Settings, rules: RoutingRules, disk: Arc<dyn Disk>) -> Arc<Self> {
        Arc::new(Self { disk, current: Mutex::new((settings, rules)), changing: Mutex::new(()) })
    }

    pub fn rules(&self) -> RoutingRules {
        self.current.lock().1
    }

    pub fn show(&self) -> Answer {
        Frame::success().with_body(self.current.lock().0.effective_text().into_bytes()).into()
    }

    pub fn change(self: &Arc<Self>, properties: &[u8]) -> Result<Answer, Refusal> {
        let mut changes = Settings::parse("the request", properties).map_err(Refusal::system)?;
        RoutingRules::read(&mut changes).map_err(Refusal::invalid)?;
        if let Some(key) = changes.ignored_keys().first() {
            return Err(Refusal::new(
                response::NO_PERMISSION,
                format!("{key:?} cannot be changed by a request"),
            ));
        }
        let this = Arc::clone(self);
        let applied = tokio::task::spawn_blocking(move || this.apply(&changes));
        Ok(Answer::later(async move {
            applied.await.map_err(Refusal::system)?.map(|()| Frame::success())
        }))
    }

    fn apply(&self, changes: &Settings) -> Result<(), Refusal> {
        let _changing = self.changing.lock();
        let mut settings = self.current.lock().0.clone();
        changes.given().for_each(|(key, value)| settings.set(key, value));
        let rules = RoutingRules::read(&mut settings).map_err(Refusal::invalid)?;
        if let Some(path) = settings.file() {
            let keys: Vec<_> = changes.given().map(|(key, _)| key).collect();
            let original = self.disk.read_file(path).map_err(Refusal::system)?.unwrap_or_default();
            let text = settings.rewrite(&original, &keys).map_err(Refusal::system)?;
            self.disk.replace_file(path, &text).map_err(Refusal::system)?;
        }
        *self.current.lock() = (settings, rules);
        Ok(())
    }
}
