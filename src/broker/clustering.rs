//! Builds the parts that tie a broker to its group, and starts whichever decides its post.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;

use super::acting::Acting;
use super::admin::Replicas;
use super::append::Appender;
use super::duties::Duties;
use super::escape::Escape;
use super::failover::Failover;
use super::ha_port::HaPort;
use super::mirror::Mirror;
use super::peers::Peers;
use super::pop::ModeTable;
use super::registration::Nameservers;
use super::role::{Post, Role};
use super::tenure::Tenure;
use crate::acl::Signer;
use crate::config::{AclMode, BrokerConfig, ReplicationMode, TlsMode};
use crate::disk::Table;
use crate::protocol::metadata::MASTER_ID;
use crate::remoting::Listener;
use crate::replication::{EpochFile, IdentityFile, Replica, Slaves};
use crate::store::Store;
use crate::tasks::Tasks;

pub struct Clustering {
    pub appender: Appender,
    pub peers: Arc<Peers>,
    pub port: Arc<HaPort>,
    pub nameservers: Arc<Nameservers>,
}

impl Clustering {
    /// Until it has a post, the store takes no appends.
    pub async fn new(
        config: &BrokerConfig,
        store: &Arc<Store>,
        listener: Option<Listener>,
    ) -> Self {
        let (replication, broker_name) = (&config.replication, config.identity.name.clone());
        let is_controlled = replication.failover().is_some();
        store.follow().await;
        if is_controlled {
            store.doubt();
        }
        let nameservers = Arc::new(Nameservers::default());
        nameservers.set_given(&config.tuning.nameservers);
        let peers = Arc::new(Peers::new(Signer::new(config.acl.inner.as_ref())));
        let slaves = Slaves::new(Arc::clone(store), replication);
        let is_guarded = !matches!(config.acl.mode, AclMode::Off)
            || config.listen.tls.mode == TlsMode::Enforcing;
        let port = replication.port.unwrap_or(store.host().port().wrapping_add(1));
        let port = Arc::new(HaPort {
            listener,
            address: format!("{}:{port}", config.identity.ha_host),
            slaves: Arc::clone(&slaves),
            nameservers: Arc::clone(&nameservers),
            broker_name: broker_name.clone(),
            allowed: is_guarded.then(|| replication.allowed_peers.clone()),
            introduced: Default::default(),
        });
        let escape = Arc::new(Escape {
            is_allowed: replication.acting.is_some_and(|acting| acting.escapes),
            nameservers: Arc::clone(&nameservers),
            peers: Arc::clone(&peers),
            broker_name,
        });
        let replica = Replica::new(Arc::clone(store), replication.link);
        let role =
            Role::new(Arc::clone(store), replica, is_controlled || replication.acting.is_some());
        let (store, flush_timeout) = (Arc::clone(store), config.send.flush_timeout);
        Self {
            appender: Appender { store, slaves, role, escape, flush_timeout },
            peers,
            port,
            nameservers,
        }
    }

    /// `holding` runs the post, and `deciding` what chooses it. Also says whether that is the
    /// master's from the start.
    pub fn start(
        &self,
        duties: Arc<Duties>,
        modes: Arc<Table<ModeTable>>,
        holding: &mut Tasks,
        deciding: &mut Tasks,
    ) -> io::Result<(Replicas, bool)> {
        let Appender { store, slaves, role, .. } = self.appender.clone();
        let Duties { config, disk, .. } = &*duties;
        let (replication, address) =
            (&config.replication, config.identity.address(store.host().port()));
        let mirror = Arc::new(Mirror::new(duties.clone(), modes, self.peers.clone()));
        let (id, first) = match replication.mode {
            ReplicationMode::Slave { id, .. } => {
                (id, Post::Slave { id, elected: None, acts: false })
            }
            ReplicationMode::Master if replication.acting.is_none() => {
                (MASTER_ID, Post::Master(None))
            }
            _ => (MASTER_ID, Post::Waiting),
        };
        let is_master = first == Post::Master(None);
        let ((posts, wanted), mut epochs) = (watch::channel(first), None);
        if let Some(failover) = replication.failover() {
            let file = Arc::new(EpochFile::load(disk.clone(), failover.epoch_file.clone())?);
            let identity = IdentityFile {
                disk: disk.clone(),
                path: failover.identity_file.clone(),
                cluster: config.identity.cluster.clone(),
                name: config.identity.name.clone(),
            };
            let known = identity.load()?;
            let failover = Failover {
                config: failover.clone(),
                identity,
                address: address.clone(),
                store: store.clone(),
                role: role.clone(),
                slaves: slaves.clone(),
                epochs: epochs.insert(file).clone(),
                posts,
                connections: Peers::new(Signer::default()),
                leader: 0.into(),
            };
            deciding.spawn(|stop| failover.run(known, stop));
        } else if let Some(acting) = replication.acting {
            let acting = Acting {
                config: acting,
                broker_name: config.identity.name.clone(),
                role: role.clone(),
                mirror: mirror.clone(),
                nameservers: self.nameservers.clone(),
                posts,
            };
            deciding.spawn(|stop| acting.run(id, stop));
        }
        let tenure = Tenure {
            config: replication.clone(),
            store: store.clone(),
            role: role.clone(),
            slaves: slaves.clone(),
            port: self.port.clone(),
            peers: self.peers.clone(),
            mirror,
            duties: duties.clone(),
            epochs: epochs.clone(),
        };
        holding.spawn(|stop| tenure.run(wanted, stop));
        let port = self.port.clone();
        Ok((Replicas { store, role, slaves, port, duties, epochs, address }, is_master))
    }
}
