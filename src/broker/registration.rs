//! Telling the nameservers that this broker is alive, and which topics it has.
//!
//! Each nameserver has a future of its own, so a dead one delays no other. A new connection starts
//! with all topics; after that a change sends only what changed, which leaves a write permission
//! that an operator has wiped on the other topics alone.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::discovery;
use super::failure::Failure;
use super::role::{MasterAddresses, Role};
use super::topics::{Revision, Topics};
use crate::config::{ActingConfig, BrokerConfig, Identity, RegistrationConfig};
use crate::message::{masked_crc, names};
use crate::protocol::metadata::{DataVersion, TopicTable};
use crate::protocol::routing::{BrokerHeader, GetRoute, RegisterReply, Registration, TopicRoute};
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
pub struct Nameservers {
    peers: Mutex<BTreeMap<String, Peer>>,
    /// The setting `namesrvAddr`.
    given: watch::Sender<Vec<String>>,
}

impl Nameservers {
    pub fn set_given(&self, addresses: &[String]) {
        self.given.send_replace(addresses.to_vec());
    }

    /// Whether one is connected, or none is set.
    pub fn can_be_asked(&self) -> bool {
        !self.peers.lock().is_empty() || self.given.borrow().is_empty()
    }

    /// The addresses of a group's brokers by id, which every release of the nameserver tells this way.
    pub async fn members(&self, broker_name: &str) -> BTreeMap<u64, String> {
        let route = self.route(&names::member_topic(broker_name)).await.unwrap_or_default();
        let group = route.broker_datas.into_iter().find(|group| group.broker_name == broker_name);
        group.map(|group| group.broker_addrs).unwrap_or_default()
    }

    /// From the first nameserver that has one.
    pub async fn route(&self, topic: &str) -> Option<TopicRoute> {
        let peers: Vec<_> = self.peers.lock().values().cloned().collect();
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
    role: Arc<Role>,
    identity: Identity,
    config: RegistrationConfig,
    acting: Option<ActingConfig>,
    address: String,
    ha_address: String,
    /// By nameserver. `None` until they have been looked for.
    progress: watch::Sender<Option<BTreeMap<String, Progress>>>,
}

impl Registrar {
    pub fn new(
        nameservers: Arc<Nameservers>,
        topics: Arc<Topics>,
        role: Arc<Role>,
        config: &BrokerConfig,
        [address, ha_address]: [String; 2],
    ) -> Self {
        Self {
            nameservers,
            topics,
            role,
            identity: config.identity.clone(),
            config: config.registration.clone(),
            acting: config.replication.acting,
            address,
            ha_address,
            progress: watch::Sender::new(None),
        }
    }

    /// Tells whether a nameserver has this broker's registration, or none is set.
    pub fn presence(&self) -> impl Fn() -> bool + use<> {
        let (progress, given) = (self.progress.subscribe(), self.nameservers.given.subscribe());
        let has_address_server = self.config.address_server.is_some();
        move || {
            let is_alone = given.borrow().is_empty() && !has_address_server;
            is_alone || progress.borrow().iter().flatten().any(|(_, one)| one.revision > 0)
        }
    }

    /// `leaving` unregisters when it stops; `settling` must run for as long as requests are served.
    pub fn start(self, leaving: &mut Tasks, settling: &mut Tasks) {
        let this = Arc::new(self);
        leaving.spawn(|stop| Arc::clone(&this).follow_nameservers(stop));
        settling.spawn(|stop| async move {
            stop.run_until_cancelled(this.settle_changes()).await;
            Ok(())
        });
    }

    /// A failed lookup leaves the last list in force.
    async fn keep_looking(&self, found: watch::Sender<BTreeSet<String>>) {
        let (mut given, mut failure) =
            (self.nameservers.given.subscribe(), Failure::of("finding nameservers"));
        loop {
            let addresses = given.borrow_and_update().clone();
            match failure.note(discovery::find(&addresses, &self.config).await) {
                Some(list) => drop(found.send_replace(list)),
                None => found.send_modify(|_| {}),
            }
            let _ = timeout(self.config.lookup_interval, given.changed()).await;
        }
    }

    /// Stays registered with each nameserver for as long as it is listed.
    async fn follow_nameservers(self: Arc<Self>, stop: CancellationToken) -> io::Result<()> {
        let (found, mut listed) = watch::channel(BTreeSet::<String>::new());
        let follow = async {
            let (mut stays, mut ends) = (FuturesUnordered::new(), BTreeMap::new());
            loop {
                tokio::select! {
                    Ok(()) = listed.changed() => {}
                    Some(left) = stays.next() => drop(ends.remove(&left)),
                    else => return,
                }
                let wanted =
                    if stop.is_cancelled() { BTreeSet::new() } else { listed.borrow().clone() };
                for nameserver in &wanted {
                    ends.entry(nameserver.clone()).or_insert_with(|| {
                        let end = stop.child_token();
                        stays.push(self.stay_registered(nameserver.clone(), end.clone()));
                        end
                    });
                }
                ends.iter()
                    .filter(|(name, _)| !wanted.contains(*name))
                    .for_each(|(_, end)| end.cancel());
                self.progress.send_modify(|all| {
                    let mut known = all.take().unwrap_or_default();
                    let kept = |name: String| {
                        let progress = known.remove(&name).unwrap_or_default();
                        (name, progress)
                    };
                    *all = Some(wanted.into_iter().map(kept).collect());
                });
            }
        };
        tokio::join!(stop.run_until_cancelled(self.keep_looking(found)), follow);
        Ok(())
    }

    /// Returns the progress before.
    fn note(&self, nameserver: &str, mut progress: Progress) -> Progress {
        self.progress.send_modify(|all| {
            if let Some(known) = all.as_mut().and_then(|all| all.get_mut(nameserver)) {
                std::mem::swap(known, &mut progress);
            }
        });
        progress
    }

    async fn settle_changes(&self) {
        let (mut revisions, mut progress) = (self.topics.watch(), self.progress.subscribe());
        loop {
            let revision = *revisions.borrow_and_update();
            let is_told = |one: &Progress| one.revision >= revision || one.unreachable;
            let told = async {
                let _ = progress
                    .wait_for(|all| all.as_ref().is_some_and(|all| all.values().all(is_told)))
                    .await;
            };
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

    /// Returns `nameserver` once the broker has left it.
    async fn stay_registered(&self, nameserver: String, stop: CancellationToken) -> String {
        let attempt = async || {
            let peer = connect(&nameserver).await?;
            self.nameservers.peers.lock().insert(nameserver.clone(), peer.clone());
            self.keep_telling(&peer, &nameserver).await
        };
        let stay = async {
            loop {
                let Err(error) = attempt().await;
                self.nameservers.peers.lock().remove(&nameserver);
                if !self.note(&nameserver, Progress { revision: 0, unreachable: true }).unreachable
                {
                    tracing::warn!(%nameserver, error = ?error.to_string(), "cannot register; trying again until it works");
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        stop.run_until_cancelled(stay).await;
        let connection = self.nameservers.peers.lock().remove(&nameserver);
        if let (Some(peer), Some(id)) = (connection, self.role.id()) {
            // If this fails, the closing connection says the same.
            let _ = peer
                .call(
                    Frame::new(request::UNREGISTER_BROKER).with_header(&self.header(id)),
                    ANNOUNCE_LIMIT,
                )
                .await;
        }
        nameserver
    }

    async fn keep_telling(&self, peer: &Peer, nameserver: &str) -> Result<!, CallError> {
        let (mut revisions, mut posts) = (self.topics.watch(), self.role.watch());
        let (mut told, mut whole_due, mut beat_due) = (0, Instant::now(), Instant::now());
        loop {
            let standing = posts.borrow_and_update().registration();
            revisions.mark_unchanged();
            if let Some((id, epoch)) = standing {
                let whole = self.config.always_whole || Instant::now() >= whole_due;
                let mut table = self.topics.to_register((!whole).then_some(told));
                told = table.data_version.counter;
                // With the id of its own epoch, or a nameserver could prefer a deposed master.
                table.data_version.state_version =
                    epoch.map_or(table.data_version.state_version, i64::from);
                let version = table.data_version;
                if table.topic_config_table.is_empty() && self.role.seeks_master() {
                    let any = self.topics.find(&names::member_topic(&self.identity.name));
                    table.topic_config_table.extend(any.map(|any| (any.topic_name.clone(), any)));
                }
                if !table.topic_config_table.is_empty() {
                    self.note_master(&peer.ask(self.registration(id, table)?, CALL_LIMIT).await?)?;
                }
                whole_due = if whole { Instant::now() + self.config.period } else { whole_due };
                if let Some(acting) = self.acting.filter(|_| Instant::now() >= beat_due) {
                    beat_due = Instant::now() + acting.heartbeat_interval;
                    whole_due =
                        if self.beat(peer, id, version).await? { whole_due } else { beat_due };
                }
                if self
                    .note(nameserver, Progress { revision: told, unreachable: false })
                    .unreachable
                {
                    tracing::info!(nameserver = %peer.address(), "registered");
                }
            } else {
                self.note(nameserver, Progress { revision: 0, unreachable: true });
            }
            tokio::select! {
                _ = revisions.changed() => {}
                _ = posts.changed() => whole_due = Instant::now(),
                () = sleep_until(whole_due), if standing.is_some() => {}
                () = sleep_until(beat_due), if standing.is_some() && self.acting.is_some() => {}
                () = sleep(RETRY_PAUSE), if standing.is_some_and(|(id, epoch)| id > 0 && epoch.is_none()) => {}
                () = peer.closed() => return Err(CallError::Closed(peer.address())),
            }
        }
    }

    fn note_master(&self, reply: &Frame<'_>) -> Result<(), CallError> {
        let RegisterReply { master_address, master_ha_address } = reply.header()?;
        if let (Some(address), Some(ha_address)) = (master_address, master_ha_address) {
            let named = MasterAddresses {
                address: Some(address.into()),
                ha_address: Some(ha_address.into()),
            };
            self.role.master.send_if_modified(|known| std::mem::replace(known, named) != *known);
        }
        Ok(())
    }

    /// Renews the lease. False if the nameserver has dropped this broker.
    async fn beat(&self, peer: &Peer, id: u64, version: DataVersion) -> Result<bool, CallError> {
        let request = Frame::new(request::QUERY_DATA_VERSION).with_header(&self.header(id));
        Ok(!peer.ask(request.with_json(&version)?, CALL_LIMIT).await?.body.is_empty())
    }

    fn header(&self, id: u64) -> BrokerHeader<'_> {
        BrokerHeader {
            cluster: &self.identity.cluster,
            name: &self.identity.name,
            address: &self.address,
            id,
            ha_address: &self.ha_address,
            lease_millis: self.acting.map(|acting| acting.lease.as_millis() as u64),
            acting_master: Some(self.acting.is_some()),
            ..BrokerHeader::default()
        }
    }

    fn registration(&self, id: u64, topics: TopicTable) -> Result<Frame<'static>, CallError> {
        let frame = Frame::new(request::REGISTER_BROKER)
            .with_json(&Registration { filter_server_list: Vec::new(), topics })?;
        let header = BrokerHeader { body_crc: masked_crc(&frame.body), ..self.header(id) };
        Ok(frame.with_header(&header))
    }
}
