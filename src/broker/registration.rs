//! Telling the nameservers that this broker is alive, and which topics it has.
//!
//! Each nameserver has a task of its own, so a dead one delays no other. A new connection starts
//! with all topics; after that a change sends only what changed, which leaves a write permission
//! that an operator has wiped on the other topics alone.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::topics::{Revision, Topics};
use crate::config::{Identity, RegistrationConfig};
use crate::message::masked_crc;
use crate::protocol::metadata::{MASTER_ID, TopicConfig, TopicTable, permission};
use crate::protocol::routing::{BrokerHeader, GetRoute, Registration, TopicRoute};
use crate::protocol::{Frame, request};
use crate::remoting::{CallError, Peer, connect};
use crate::tasks::Tasks;

/// How long a change to a topic waits for a nameserver. Producers give a send 3 s in all.
const ANNOUNCE_LIMIT: Duration = Duration::from_secs(1);
const CALL_LIMIT: Duration = Duration::from_secs(24);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// How far one nameserver has been told.
#[derive(Debug, Clone, Copy, Default)]
struct Progress {
    revision: Revision,
    unreachable: bool,
}

/// The connections on which this broker is registered, for questions about the rest of the cluster.
#[derive(Debug, Default)]
pub struct Nameservers(Mutex<BTreeMap<String, Peer>>);

impl Nameservers {
    /// From the first nameserver that has one.
    pub async fn route(&self, topic: &str) -> Option<TopicRoute> {
        let peers: Vec<_> = self.0.lock().values().cloned().collect();
        for peer in peers {
            let request = Frame::new(request::GET_ROUTEINFO_BY_TOPIC)
                .with_header(&GetRoute { topic, ..GetRoute::default() });
            if let Ok(reply) = peer.ask(request, ANNOUNCE_LIMIT).await {
                return reply.json().ok();
            }
        }
        None
    }
}
#[derive(Debug)]
pub struct Registrar {
    nameservers: Arc<Nameservers>,
    topics: Arc<Topics>,
    identity: Identity,
    config: RegistrationConfig,
    address: String,
    ha_address: String,
}

impl Registrar {
    pub fn new(
        nameservers: Arc<Nameservers>,
        topics: Arc<Topics>,
        identity: Identity,
        config: RegistrationConfig,
        port: u16,
    ) -> Self {
        let address = format!("{}:{port}", identity.host);
        let ha_address = format!("{}:{}", identity.ha_host, port.wrapping_add(1));
        Self { nameservers, topics, identity, config, address, ha_address }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// `leaving` unregisters when it stops; `settling` must run for as long as requests are served.
    pub fn start(self, leaving: &mut Tasks, settling: &mut Tasks) {
        let this = Arc::new(self);
        let mut progresses = Vec::new();
        for nameserver in this.config.nameservers.clone() {
            let (sender, progress) = watch::channel(Progress::default());
            leaving.spawn(|stop| Arc::clone(&this).stay_registered(nameserver, sender, stop));
            progresses.push(progress);
        }
        settling.spawn(|stop| async move {
            stop.run_until_cancelled(this.settle_changes(progresses)).await;
            Ok(())
        });
    }

    async fn settle_changes(&self, mut progresses: Vec<watch::Receiver<Progress>>) {
        let mut revisions = self.topics.watch();
        loop {
            let revision = *revisions.borrow_and_update();
            let told = join_all(progresses.iter_mut().map(|progress| async move {
                let _ = progress
                    .wait_for(|progress| progress.revision >= revision || progress.unreachable)
                    .await;
            }));
            if !self
                .topics
                .settle(revision, async { drop(timeout(ANNOUNCE_LIMIT, told).await) })
                .await
            {
                sleep(RETRY_PAUSE).await;
            } else if revisions.changed().await.is_err() {
                return;
            }
        }
    }

    async fn stay_registered(
        self: Arc<Self>,
        nameserver: String,
        progress: watch::Sender<Progress>,
        stop: CancellationToken,
    ) -> io::Result<()> {
        let attempt = async || {
            let peer = connect(&nameserver).await?;
            self.nameservers.0.lock().insert(nameserver.clone(), peer.clone());
            self.keep_telling(&peer, &progress).await
        };
        let stay = async {
            loop {
                let Err(error) = attempt().await;
                self.nameservers.0.lock().remove(&nameserver);
                if !progress.send_replace(Progress { revision: 0, unreachable: true }).unreachable {
                    tracing::warn!(%nameserver, error = ?error.to_string(), "cannot register; trying again until it works");
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        stop.run_until_cancelled(stay).await;
        let connection = self.nameservers.0.lock().remove(&nameserver);
        if let Some(peer) = connection {
            // If this fails, the closing connection says the same.
            let _ = peer
                .call(
                    Frame::new(request::UNREGISTER_BROKER).with_header(&self.header()),
                    ANNOUNCE_LIMIT,
                )
                .await;
        }
        Ok(())
    }

    async fn keep_telling(
        &self,
        peer: &Peer,
        progress: &watch::Sender<Progress>,
    ) -> Result<std::convert::Infallible, CallError> {
        let mut revisions = self.topics.watch();
        let (mut told, mut whole_due) = (0, Instant::now());
        loop {
            revisions.mark_unchanged();
            let table = if self.config.always_whole || Instant::now() >= whole_due {
                whole_due = Instant::now() + self.config.period;
                self.topics.all()
            } else {
                self.topics.changed_since(told)
            };
            told = table.data_version.counter;
            if !table.topic_config_table.is_empty() {
                peer.ask(self.registration(table)?, CALL_LIMIT).await?;
            }
            if progress.send_replace(Progress { revision: told, unreachable: false }).unreachable {
                tracing::info!(nameserver = %peer.address(), "registered again");
            }
            tokio::select! {
                _ = revisions.changed() => {}
                () = sleep_until(whole_due) => {}
                () = peer.closed() => return Err(CallError::Closed(peer.address())),
            }
        }
    }

    fn header(&self) -> BrokerHeader<'_> {
        BrokerHeader {
            cluster: &self.identity.cluster,
            name: &self.identity.name,
            address: &self.address,
            id: MASTER_ID,
            ha_address: &self.ha_address,
            acting_master: Some(false),
            ..BrokerHeader::default()
        }
    }

    fn registration(&self, mut topics: TopicTable) -> Result<Frame<'static>, CallError> {
        let allowed = self.identity.permission;
        if allowed & permission::READ_WRITE != permission::READ_WRITE {
            for topic in topics.topic_config_table.values_mut() {
                *topic = Arc::new(TopicConfig {
                    perm: topic.perm & allowed,
                    ..TopicConfig::clone(topic)
                });
            }
        }
        let frame = Frame::new(request::REGISTER_BROKER)
            .with_json(&Registration { filter_server_list: Vec::new(), topics })?;
        let header = BrokerHeader { body_crc: masked_crc(&frame.body), ..self.header() };
        Ok(frame.with_header(&header))
    }
}
