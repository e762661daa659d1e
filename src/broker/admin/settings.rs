//! Showing the settings, and putting a change to them into effect.

use std::sync::Arc;

use crate::broker::registration::Nameservers;
use crate::broker::topics::Topics;
use crate::config::{Live, Tuning};
use crate::protocol::Refusal;
use crate::remoting::Answer;
use crate::run_time_settings::RunTimeSettings;
use crate::store::Store;

pub struct SettingsAdmin {
    pub settings: Arc<RunTimeSettings<Tuning>>,
    pub live: Live,
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub nameservers: Arc<Nameservers>,
}

impl SettingsAdmin {
    pub fn change(self: &Arc<Self>, properties: &[u8]) -> Result<Answer, Refusal> {
        let (this, topics) = (Arc::clone(self), Arc::clone(&self.topics));
        let changed = self.settings.change(properties, move |tuning| this.enact(tuning))?;
        Ok(Answer::later(async move {
            let reply = changed.await?;
            topics.settled().await.map(|()| reply)
        }))
    }

    fn enact(&self, tuning: &Tuning) {
        let before = self.live.swap(Arc::new(tuning.clone()));
        self.store.set_retention(tuning.retention);
        self.nameservers.set_given(&tuning.nameservers);
        self.topics.follow_auto_create();
        if before.permission != tuning.permission {
            self.topics.touch_all();
        }
    }
}
