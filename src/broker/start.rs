//! Starts the broker's stages in order, and stops them in reverse.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::assemble::Assembly;
use super::clustering::Clustering;
use super::metrics::Monitor;
use super::registration::Registrar;
use super::routes::BrokerSession;
use crate::acl::AccessControl;
use crate::config::{BrokerConfig, ReplicationMode, Settings};
use crate::disk::Disk;
use crate::metrics::Port;
use crate::remoting::{Listener, Server};
use crate::store::{OpenError, Store};
use crate::tasks::Tasks;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A running broker. Its fields are in the order in which they stop.
pub struct Broker {
    address: String,
    registration: Tasks,
    server: Server,
    rooms: Tasks,
    deciding: Tasks,
    tables: Tasks,
    store: Arc<Store>,
    store_task: Tasks,
    http_port: Option<Arc<Port>>,
    http: Tasks,
}

impl Broker {
    /// `settings` is what `config` was read from. Blocks its worker while the store recovers.
    pub async fn start(
        config: BrokerConfig,
        settings: &Settings,
        disk: Arc<dyn Disk>,
    ) -> Result<Self, StartError> {
        // Ports first: a second broker on the same settings must not get as far as the store.
        let (listeners, ha_listener) = bind(&config)?;
        let server = Server::new(&config.listen)?;
        let port = listeners[0].address().port();
        // Before the store, so that a long recovery does not pass for a dead process.
        let mut http = Tasks::default();
        let http_port = match config.metrics.address {
            Some(address) => Some(Port::open(address, &mut http).await?),
            None => None,
        };
        let control =
            AccessControl::load(&config.acl.mode, &config.identity.cluster, &config.store.root)?;
        let store = Store::open(
            config.store.clone(),
            Arc::clone(&disk),
            SocketAddr::new(config.identity.ip, config.identity.port(port)),
        )?;
        let [mut registration, mut rooms, mut deciding, mut tables, mut store_task]: [Tasks; 5] =
            Default::default();
        store_task.spawn(|_| Arc::clone(&store).run());

        let clustering = Clustering::new(&config, &store, ha_listener).await;
        let assembly = Assembly {
            config: &config,
            disk,
            store: &store,
            clustering: &clustering,
            tables: &mut tables,
            rooms: &mut rooms,
            deciding: &mut deciding,
        };
        let (handlers, metrics) = assembly.build(settings, control).await?;
        let handlers = Arc::new(handlers);
        let topics = Arc::clone(&handlers.topic_admin.topics);
        for listener in listeners {
            let (handlers, stopping) = (Arc::clone(&handlers), server.stopping());
            server.serve(listener, move |peer| {
                BrokerSession::new(Arc::clone(&handlers), peer, stopping.child_token())
            });
        }

        let (address, Clustering { nameservers, appender, port: ha_port, .. }) =
            (config.identity.address(port), clustering);
        let addresses = [address.clone(), ha_port.address.clone()];
        let registrar =
            Registrar::new(nameservers, Arc::clone(&topics), appender.role, &config, addresses);
        let monitor = Monitor::new(metrics, registrar.presence(), &config);
        registrar.start(&mut registration, &mut rooms);
        // A table that cannot be saved is logged, and no reason to keep consumers from their messages.
        let _ = topics.settled().await;
        if let Some(port) = &http_port {
            port.show(Some(Arc::new(monitor)));
        }
        Ok(Self {
            address,
            registration,
            server,
            rooms,
            deciding,
            tables,
            store,
            store_task,
            http_port,
            http,
        })
    }

    /// As routes give it to clients.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Where `/metrics`, `/health` and `/ready` are, if they are on.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_port.as_ref().map(|port| port.address())
    }

    /// Ready if the broker can no longer do its job. Cancel safe.
    pub async fn died(&mut self) -> io::Error {
        tokio::select! {
            error = self.registration.died() => error,
            error = self.rooms.died() => error,
            error = self.deciding.died() => error,
            error = self.tables.died() => error,
            error = self.store_task.died() => error,
            error = self.http.died() => error,
        }
    }

    /// Leaves the routes, answers what is in flight, and saves everything.
    pub async fn stop(self) -> io::Result<()> {
        self.http_port.inspect(|port| port.show(None));
        self.store.begin_stopping();
        let unregistered = self.registration.stop().await;
        self.server.stop().await;
        let rooms = self.rooms.stop().await.and(self.deciding.stop().await);
        let tables = self.tables.stop().await;
        self.store.close();
        let store = self.store_task.stop().await;
        store.and(tables).and(rooms).and(unregistered).and(self.http.stop().await)
    }
}

/// The main port, the one 2 below that Java clients call the VIP channel, and the one for slaves.
fn bind(config: &BrokerConfig) -> io::Result<([Listener; 2], Option<Listener>)> {
    let (address, replication) = (config.listen.address, &config.replication);
    let at = |port| Listener::bind(SocketAddr::new(address.ip(), port));
    let needs_slaves = replication.port.is_some()
        || replication.copies.awaited > 1
        || replication.failover().is_some()
        || address.port() == 0;
    let bind = || {
        let main = Listener::bind(address)?;
        let port = main.address().port();
        let second = at(port - 2)?;
        if matches!(replication.mode, ReplicationMode::Slave { .. }) {
            return Ok(([main, second], None));
        }
        match at(replication.port.unwrap_or(port.saturating_add(1))) {
            Err(error) if needs_slaves => Err(error),
            ha => {
                let warn = |error: &io::Error| tracing::warn!(%error, "no slave can connect; set haListenPort");
                Ok(([main, second], ha.inspect_err(warn).ok()))
            }
        }
    };
    // With port 0 the kernel picks the main port, and may pick one whose partners are taken.
    let retries = if address.port() == 0 { 64 } else { 0 };
    (0..retries).find_map(|_| bind().ok()).map_or_else(bind, Ok)
}
