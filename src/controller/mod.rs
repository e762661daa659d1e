//! The controller: it gives brokers their ids, and each group one master.
//!
//! Every controller hears every broker's heartbeats and keeps that to itself. What the leader
//! concludes from them goes through Raft into the registry, which all of them share.

mod registry;

mod liveness;

mod election;

mod transport;

mod operator;

mod raft;

mod decider;

mod handlers;

mod swap;

#[cfg(test)]
mod simulation;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

pub use operator::{Operation, Operator, Status};
pub use registry::Group;
pub use swap::{Export, SwapError};

use self::decider::Decider;
use self::handlers::{ControllerSession, Handlers};
use self::raft::{Quorum, Store};
use self::transport::{Sockets, Transport};
use crate::config::{ControllerConfig, ElectionRules, Settings};
use crate::disk::Disk;
use crate::remoting::{Listener, Server};
use crate::run_time_settings::RunTimeSettings;
use crate::tasks::Tasks;

/// A running controller.
pub struct Controller {
    address: SocketAddr,
    server: Server,
    tasks: Tasks,
    handlers: Arc<Handlers>,
}

impl Controller {
    /// `settings` is what `config` was read from.
    pub async fn start(
        config: ControllerConfig,
        settings: Settings,
        disk: Arc<dyn Disk>,
    ) -> io::Result<Self> {
        let (listener, server) =
            (Listener::bind(config.listen.address)?, Server::new(&config.listen)?);
        let store = Store::open(&*disk, &config.store_path, &config.quorum.own.name)?;
        let transport: Arc<dyn Transport> = Arc::new(Sockets::default());
        let settings = RunTimeSettings::new(settings, config.rules, ElectionRules::read, disk);
        let quorum = Quorum::start(config.quorum, store, Arc::clone(&transport)).await?;
        let handlers =
            Handlers::new(Decider::new(quorum, settings, transport), config.awaits_import);

        let (mut tasks, running) = (Tasks::default(), Arc::clone(&handlers));
        tasks.spawn(|stop| async move {
            tokio::select! {
                error = running.decider.quorum.failed() => Err(error),
                _ = stop.run_until_cancelled(running.decider.run()) => Ok(()),
            }
        });
        let (address, serving) = (listener.address(), Arc::clone(&handlers));
        server.serve(listener, move |peer| ControllerSession {
            handlers: Arc::clone(&serving),
            connection: peer.id(),
            has_heartbeats: false,
        });
        Ok(Self { address, server, tasks, handlers })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ready if the controller can no longer do its job. Cancel safe.
    pub async fn died(&mut self) -> io::Error {
        self.tasks.died().await
    }

    pub async fn stop(self) -> io::Result<()> {
        // The port closes last, or we would take that for the death of every broker.
        let (decided, quorum) = (self.tasks.stop().await, &self.handlers.decider.quorum);
        quorum.hand_over().await;
        let agreed = quorum.stop().await;
        self.server.stop().await;
        decided.and(agreed)
    }
}
