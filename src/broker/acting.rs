//! `enableSlaveActingMaster`: while a group has no master, its lowest slave does the master's
//! duties, and the master takes that progress back when it returns.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::mirror::Mirror;
use super::registration::Nameservers;
use super::role::{Post, Role};
use crate::config::ActingConfig;
use crate::protocol::metadata::MASTER_ID;

pub struct Acting {
    pub config: ActingConfig,
    pub broker_name: String,
    pub role: Arc<Role>,
    pub mirror: Arc<Mirror>,
    pub nameservers: Arc<Nameservers>,
    pub posts: watch::Sender<Post>,
}

impl Acting {
    /// `id` is that in the settings.
    pub async fn run(self, id: u64, stop: CancellationToken) -> io::Result<()> {
        if id == MASTER_ID {
            stop.run_until_cancelled(self.come_back()).await;
            stop.cancelled().await;
        } else {
            stop.run_until_cancelled(self.watch_group(id)).await;
        }
        Ok(())
    }

    async fn come_back(&self) {
        if self.config.takes_progress_back {
            while !self.nameservers.can_be_asked() {
                sleep(Duration::from_millis(20)).await;
            }
            for slave in self.nameservers.members(&self.broker_name).await.split_off(&1).values() {
                if let Err(error) = self.mirror.take_back(slave).await {
                    tracing::warn!(?slave, %error, "going on without a slave's progress; some messages may repeat");
                }
            }
        }
        self.posts.send_replace(Post::Master(None));
    }

    async fn watch_group(&self, id: u64) {
        loop {
            let members = self.nameservers.members(&self.broker_name).await;
            // Without a nameserver nothing is known, and nothing changes.
            if let Some(lowest) = members.keys().next() {
                let post = Post::Slave { id, elected: None, acts: *lowest == id };
                if *self.posts.borrow() != post {
                    tracing::info!(
                        acts = *lowest == id,
                        lowest,
                        "the lowest id in the group has changed"
                    );
                    self.posts.send_replace(post);
                }
            }
            let _ = timeout(self.config.poll_interval, self.role.rumour.notified()).await;
        }
    }
}
