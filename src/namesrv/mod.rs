//! The nameserver: which brokers are alive, and which topics they have.
//!
//! Nameservers never talk to each other. Every broker registers with each, so routes live in
//! memory only; just the key-value settings are saved.

mod routes;

mod key_values;

mod handlers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use self::handlers::{Handlers, NamesrvSession};
use self::key_values::KeyValueStore;
use self::routes::Routes;
use crate::config::{NamesrvConfig, RoutingRules, Settings};
use crate::disk::{Disk, JsonFile, Table};
use crate::remoting::{Listener, Server};
use crate::run_time_settings::RunTimeSettings;
use crate::tasks::Tasks;

/// A running nameserver.
pub struct Namesrv {
    address: SocketAddr,
    server: Server,
    tasks: Tasks,
}

impl Namesrv {
    /// `settings` is what `config` was read from.
    pub fn start(
        config: NamesrvConfig,
        settings: Settings,
        disk: Arc<dyn Disk>,
    ) -> io::Result<Self> {
        let listener = Listener::bind(config.listen.address)?;
        let key_values = Table::load(JsonFile::new(Arc::clone(&disk), config.kv_path))?;
        let (server, mut tasks) = (Server::new(&config.listen)?, Tasks::default());
        tasks.spawn(|stop| {
            Arc::clone(&key_values).keep_saved(Duration::from_secs(5), || Ok(()), stop)
        });

        let settings = RunTimeSettings::new(settings, config.rules, RoutingRules::read, disk);
        let routes = Routes::new(config.listen.memory_bytes / 3);
        let handlers = Arc::new(Handlers::new(
            routes,
            KeyValueStore::new(key_values),
            settings,
            config.warm_up,
        ));
        let scanner = Arc::clone(&handlers);
        tasks.repeat(config.scan_interval, move || scanner.expire_brokers());
        let address = listener.address();
        server.serve(listener, move |peer| NamesrvSession::new(Arc::clone(&handlers), peer));
        Ok(Self { address, server, tasks })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ready if the nameserver can no longer do its job. Cancel safe.
    pub async fn died(&mut self) -> io::Error {
        self.tasks.died().await
    }

    pub async fn stop(self) -> io::Result<()> {
        self.server.stop().await;
        self.tasks.stop().await
    }
}
