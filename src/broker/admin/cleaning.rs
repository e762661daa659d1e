//! Giving disk space back on request.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::TopicAdmin;
use crate::message::names;
use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;
use crate::store::Store;

pub struct Cleaning {
    pub store: Arc<Store>,
    pub topic_admin: TopicAdmin,
}

impl Cleaning {
    /// Deletes the log files that have expired, without waiting for the hours of `deleteWhen`.
    pub fn expired_log(&self) -> Answer {
        self.store.expire_now();
        Frame::success().into()
    }

    /// Queue files go with the log files that they point into, so none is ever left to delete.
    /// Java would also start an emptied queue again at offset 0, behind its consumers.
    pub fn expired_queues(&self) -> Answer {
        Frame::success().with_remark("expired queue files go with their log files").into()
    }

    /// Deletes the queues of topics that no longer exist.
    pub fn unused_topics(&self) -> Result<Answer, Refusal> {
        let topics = &self.topic_admin.topics;
        let stored: BTreeSet<_> =
            self.store.queues().iter().map(|queue| Arc::clone(queue.topic())).collect();
        let unused = stored.iter().filter(|name| {
            topics.find(name).is_none()
                && !topics.is_system(name)
                && !name.starts_with(names::LIGHT_PREFIX)
        });
        Ok(self.topic_admin.delete_all(unused.map(|name| name.to_string()).collect()))
    }
}
