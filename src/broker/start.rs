//! Builds the parts in order, and stops them in reverse.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::admin::{GroupAdmin, Progress, TopicAdmin};
use super::append::Appender;
use super::clients::Clients;
use super::delay;
use super::groups::Groups;
use super::lookup::Lookups;
use super::membership::Membership;
use super::offsets::Offsets;
use super::positions::Positions;
use super::pull::{self, Puller};
use super::queue_locks::QueueLocks;
use super::rates::{self, Rates};
use super::registration::Registrar;
use super::retry::Retries;
use super::routes::{BrokerSession, Handlers};
use super::send::Sender;
use super::topics::Topics;
use crate::config::{BrokerConfig, Settings};
use crate::disk::{Disk, JsonFile, Table};
use crate::remoting::{Listener, Server};
use crate::store::{OpenError, Store};
use crate::tasks::Tasks;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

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
    tables: Tasks,
    store: Arc<Store>,
    store_task: Tasks,
}

impl Broker {
    /// `settings` is what `config` was read from. Blocks its worker while the store recovers.
    pub async fn start(
        config: BrokerConfig,
        settings: &Settings,
        disk: Arc<dyn Disk>,
    ) -> Result<Self, StartError> {
        // Ports first: a second broker on the same settings must not get as far as the store.
        let listeners = bind_both(config.listen.address)?;
        let port = listeners[0].address().port();
        let store = Store::open(
            config.store.clone(),
            Arc::clone(&disk),
            SocketAddr::new(config.identity.ip, port),
        )?;
        let [mut registration, mut rooms, tables, mut store_task]: [Tasks; 4] = Default::default();
        store_task.spawn(|_| Arc::clone(&store).run());

        let mut files = TableFiles { disk, config: &config, store: &store, tasks: tables };
        let server = Server::default();
        let handlers = Arc::new(build_handlers(&config, settings, &store, &mut files, &mut rooms)?);
        let (tables, topics) = (files.tasks, Arc::clone(&handlers.topic_admin.topics));
        for listener in listeners {
            let (handlers, stopping) = (Arc::clone(&handlers), server.stopping());
            server.serve(listener, config.listen.idle_limit, move |peer| {
                BrokerSession::new(Arc::clone(&handlers), peer, stopping.child_token())
            });
        }

        let registrar =
            Registrar::new(Arc::clone(&topics), config.identity, config.registration, port);
        let address = registrar.address().to_owned();
        registrar.start(&mut registration, &mut rooms);
        // A table that cannot be saved is logged, and no reason to keep consumers from their messages.
        let _ = topics.settled().await;
        Ok(Self { address, registration, server, rooms, tables, store, store_task })
    }

    /// As routes give it to clients.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Ready if the broker can no longer do its job. Cancel safe.
    pub async fn died(&mut self) -> io::Error {
        tokio::select! {
            error = self.registration.died() => error,
            error = self.rooms.died() => error,
            error = self.tables.died() => error,
            error = self.store_task.died() => error,
        }
    }

    /// Leaves the routes, answers what is in flight, and saves everything.
    pub async fn stop(self) -> io::Result<()> {
        let unregistered = self.registration.stop().await;
        self.server.stop().await;
        let (rooms, tables) = (self.rooms.stop().await, self.tables.stop().await);
        self.store.close();
        self.store_task.stop().await.and(tables).and(rooms).and(unregistered)
    }
}

/// The main port, and the one 2 below that Java clients call the VIP channel.
fn bind_both(address: SocketAddr) -> io::Result<[Listener; 2]> {
    let bind = || {
        let main = Listener::bind(address)?;
        let second = Listener::bind(SocketAddr::new(address.ip(), main.address().port() - 2))?;
        Ok([main, second])
    };
    // With port 0 the kernel picks the main port, and may pick one whose partner is taken.
    let retries = if address.port() == 0 { 64 } else { 0 };
    (0..retries).find_map(|_| bind().ok()).map_or_else(bind, Ok)
}

/// Opens the tables under `config/`, and keeps them saved.
struct TableFiles<'a> {
    disk: Arc<dyn Disk>,
    config: &'a BrokerConfig,
    store: &'a Arc<Store>,
    tasks: Tasks,
}

impl TableFiles<'_> {
    /// A table of positions `in_log` is saved only after the log that it describes is durable.
    fn open<T>(&mut self, name: &str, interval: Duration, in_log: bool) -> io::Result<Arc<Table<T>>>
    where
        T: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let table = Table::load(JsonFile::new(
            Arc::clone(&self.disk),
            self.config.store.root.join("config").join(name),
        ))?;
        let store = Arc::clone(self.store);
        let prepare = move || if in_log { store.sync() } else { Ok(()) };
        self.tasks.spawn(|stop| Arc::clone(&table).keep_saved(interval, prepare, stop));
        Ok(table)
    }
}

fn build_handlers(
    config: &BrokerConfig,
    settings: &Settings,
    store: &Arc<Store>,
    files: &mut TableFiles<'_>,
    rooms: &mut Tasks,
) -> io::Result<Handlers> {
    let (levels, broker_permission) = (&config.store.delay_levels, config.identity.permission);
    let topics = &Topics::new(
        files.open("topics.json", SAVE_INTERVAL, false)?,
        config.topics.clone(),
        &config.identity,
        levels.count(),
    );
    let groups = &Groups::new(
        files.open("subscriptionGroup.json", SAVE_INTERVAL, false)?,
        config.auto_create_groups,
    );
    let offsets = &Offsets::recover(
        files.open("consumerOffset.json", config.offset_save_interval, true)?,
        store.clone(),
    )?;
    let (clients, locks) = (&Arc::new(Clients::default()), &Arc::new(QueueLocks::default()));
    let appender = Appender::new(store.clone(), config.send.flush_timeout);

    delay::start(
        store,
        &appender,
        levels,
        &files.open("delayOffset.json", SAVE_INTERVAL, true)?,
        rooms,
    )?;
    let retries = Arc::new(Retries {
        store: store.clone(),
        appender: appender.clone(),
        topics: topics.clone(),
        groups: groups.clone(),
        locks: locks.clone(),
        levels: levels.clone(),
        broker_permission,
    });
    let progress = Arc::new(Progress {
        store: store.clone(),
        topics: topics.clone(),
        offsets: offsets.clone(),
        rates: Rates::default(),
        broker_name: config.identity.name.clone(),
    });
    progress.sample_rates();
    let (sampled, silent, expired) = (progress.clone(), clients.clone(), locks.clone());
    rooms.repeat(rates::SAMPLE_INTERVAL, move || sampled.sample_rates());
    rooms.repeat(Duration::from_secs(10), move || {
        silent.expire(Instant::now());
        expired.forget_expired(Instant::now());
    });

    Ok(Handlers {
        sender: Arc::new(Sender {
            appender,
            topics: topics.clone(),
            retries: retries.clone(),
            config: config.send.clone(),
            identity: config.identity.clone(),
            levels: levels.clone(),
            store_host: store.host(),
        }),
        puller: Arc::new(Puller {
            store: store.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            clients: clients.clone(),
            offsets: offsets.clone(),
            config: config.pull,
            broker_permission,
            held: Semaphore::new(pull::MAX_HELD),
        }),
        retries,
        membership: Membership {
            clients: clients.clone(),
            groups: groups.clone(),
            topics: topics.clone(),
            locks: locks.clone(),
            notify_changes: config.notify_member_changes,
        },
        positions: Positions {
            store: store.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            offsets: offsets.clone(),
            recent_log_bytes: config.pull.recent_log_bytes,
        },
        lookups: Lookups::new(store.clone()),
        topic_admin: TopicAdmin {
            topics: topics.clone(),
            offsets: offsets.clone(),
            store: store.clone(),
        },
        group_admin: GroupAdmin {
            groups: groups.clone(),
            offsets: offsets.clone(),
            clients: clients.clone(),
        },
        progress,
        effective_settings: settings.effective_text(),
    })
}
