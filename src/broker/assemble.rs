//! Builds tables, rooms and handlers in order, and hands each the few parts that it uses.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::access::Access;
use super::admin::{Consumers, GroupAdmin, Progress, Resets, TopicAdmin};
use super::append::Appender;
use super::clients::Clients;
use super::delay;
use super::groups::Groups;
use super::lookup::Lookups;
use super::membership::Membership;
use super::offsets::Offsets;
use super::pop::{Acks, Assigner, Flights, Lines, Orders, Popper, Recovered, Reviver};
use super::positions::Positions;
use super::pull::{self, Puller};
use super::queue_locks::QueueLocks;
use super::rates::{self, Rates};
use super::registration::Nameservers;
use super::reply::Replier;
use super::retry::Retries;
use super::routes::Handlers;
use super::send::Sender;
use super::timer::{Clerk, Recalls};
use super::topics::Topics;
use super::transaction::Transactions;
use crate::clock::now_ms;
use crate::config::{BrokerConfig, Settings};
use crate::disk::{Disk, JsonFile, Table};
use crate::message::names;
use crate::store::{OpenError, Store};
use crate::tasks::Tasks;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Assembly<'a> {
    pub config: &'a BrokerConfig,
    pub disk: Arc<dyn Disk>,
    pub store: &'a Arc<Store>,
    pub nameservers: &'a Arc<Nameservers>,
    /// The tasks that save tables, and those of the rooms, which stop before them.
    pub tables: &'a mut Tasks,
    pub rooms: &'a mut Tasks,
}

impl Assembly<'_> {
    fn file(&self, name: &str) -> JsonFile {
        JsonFile::new(Arc::clone(&self.disk), self.config.store.root.join("config").join(name))
    }

    /// A table of positions `in_log` is saved only after the log that it describes is durable.
    fn table<T>(
        &mut self,
        file: JsonFile,
        interval: Duration,
        in_log: bool,
    ) -> io::Result<Arc<Table<T>>>
    where
        T: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let (table, store) = (Table::load(file)?, Arc::clone(self.store));
        let prepare = move || if in_log { store.sync() } else { Ok(()) };
        self.tables.spawn(|stop| Arc::clone(&table).keep_saved(interval, prepare, stop));
        Ok(table)
    }

    /// With light queues on, Java keeps every offset in another file, and starts it empty.
    fn offsets_file(&self) -> io::Result<JsonFile> {
        let mut files =
            ["consumerOffset.json", "lmqConsumerOffset.json"].map(|name| self.file(name));
        files.rotate_left(self.config.store.light_queues.into());
        let [wanted, other] = files;
        wanted.take_over_from(&other).map(|()| wanted)
    }

    /// Blocks its worker while the rooms recover.
    pub async fn build(mut self, settings: &Settings) -> Result<Handlers, OpenError> {
        let (config, store) = (self.config, self.store);
        let (levels, broker_permission, name) =
            (&config.store.delay_levels, config.identity.permission, &config.identity.name);
        let topics =
            &Topics::new(self.table(self.file("topics.json"), SAVE_INTERVAL, false)?, config);
        let groups = self.table(self.file("subscriptionGroup.json"), SAVE_INTERVAL, false)?;
        let groups = &Groups::new(groups, config.auto_create_groups, config.store.light_queues);
        let offsets = &Offsets::recover(
            self.table(self.offsets_file()?, config.offset_save_interval, true)?,
            store.clone(),
        )?;
        let (clients, locks) = (&Arc::new(Clients::default()), &Arc::new(QueueLocks::default()));
        let appender = &Appender::new(store.clone(), config.send.flush_timeout);
        let access = &Access {
            topics: topics.clone(),
            groups: groups.clone(),
            broker_permission,
            sql_filters: config.sql_filters,
        };

        let transactions = Transactions::recover(
            store.clone(),
            appender.clone(),
            topics.clone(),
            offsets.clone(),
            clients.clone(),
            config,
        )
        .await?;
        self.rooms.spawn(|stop| transactions.clone().run(stop));
        let cursors = self.table(self.file("delayOffset.json"), SAVE_INTERVAL, true)?;
        delay::start(store, appender, config, &cursors, self.rooms)?;
        let flights = &Flights::new(offsets.clone(), now_ms());
        self.start_timers_and_revival(
            appender,
            Reviver::new(
                store.clone(),
                appender.clone(),
                topics.clone(),
                groups.clone(),
                offsets.clone(),
                flights.clone(),
                config,
            ),
        )?;
        let orders = &Arc::new(Orders {
            table: self.table(self.file("consumerOrderInfo.json"), SAVE_INTERVAL, true)?,
            offsets: offsets.clone(),
        });
        let lines = &Arc::new(Lines::default());
        let retries = Arc::new(Retries {
            store: store.clone(),
            appender: appender.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            locks: locks.clone(),
            levels: levels.clone(),
            broker_permission,
        });
        let sender = Arc::new(Sender {
            appender: appender.clone(),
            topics: topics.clone(),
            retries: retries.clone(),
            config: config.send.clone(),
            identity: config.identity.clone(),
            levels: levels.clone(),
            timers: config.timers,
            rejects_transactions: config.transactions.rejected,
            store_host: store.host(),
        });
        let progress = Arc::new(Progress {
            store: store.clone(),
            topics: topics.clone(),
            offsets: offsets.clone(),
            rates: Rates::default(),
            broker_name: name.clone(),
        });
        self.start_housekeeping(progress.clone(), clients.clone(), locks.clone());

        Ok(Handlers {
            replier: Replier {
                sender: sender.clone(),
                clients: clients.clone(),
                stores_replies: config.store_replies,
            },
            sender,
            puller: Arc::new(Puller {
                store: store.clone(),
                access: access.clone(),
                clients: clients.clone(),
                offsets: offsets.clone(),
                config: config.pull,
                held: Semaphore::new(pull::MAX_HELD),
            }),
            retries,
            recalls: Recalls {
                appender: appender.clone(),
                topics: topics.clone(),
                config: config.timers,
                broker_name: name.clone(),
                region: config.send.region.clone(),
            },
            transactions,
            popper: Arc::new(Popper {
                store: store.clone(),
                access: access.clone(),
                topics: topics.clone(),
                offsets: offsets.clone(),
                flights: flights.clone(),
                orders: orders.clone(),
                lines: lines.clone(),
                config: config.pop,
                pull: config.pull,
                broker_name: name.clone(),
            }),
            acks: Acks {
                store: store.clone(),
                topics: topics.clone(),
                flights: flights.clone(),
                orders: orders.clone(),
                lines: lines.clone(),
            },
            assigner: Arc::new(Assigner {
                modes: self.table(self.file("messageRequestMode.json"), SAVE_INTERVAL, false)?,
                topics: topics.clone(),
                groups: groups.clone(),
                clients: clients.clone(),
                nameservers: self.nameservers.clone(),
                config: config.pop,
                broker_name: name.clone(),
            }),
            membership: Membership {
                access: access.clone(),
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
                groups: groups.clone(),
                orders: orders.clone(),
                store: store.clone(),
            },
            group_admin: GroupAdmin {
                groups: groups.clone(),
                offsets: offsets.clone(),
                clients: clients.clone(),
            },
            progress,
            resets: Arc::new(Resets {
                store: store.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                offsets: offsets.clone(),
                clients: clients.clone(),
                on_server: config.reset_on_server,
                broker_name: name.clone(),
            }),
            consumers: Consumers {
                store: store.clone(),
                clients: clients.clone(),
                broker_name: name.clone(),
            },
            effective_settings: settings.effective_text(),
        })
    }

    /// Part of POP's journal is still waiting among the timers, so the two recover together.
    fn start_timers_and_revival(
        &mut self,
        appender: &Appender,
        reviver: Reviver,
    ) -> Result<(), OpenError> {
        let (config, mut recovered) = (self.config, Recovered::default());
        let revive_topic = names::revive_topic(&config.identity.cluster);
        let clerk = Clerk::recover(
            self.store.clone(),
            appender.clone(),
            self.disk.clone(),
            config,
            &revive_topic,
            |record| {
                recovered.read(
                    record,
                    super::parked::destination(record).map_or(0, |(_, queue_id)| queue_id),
                );
            },
        )?;
        reviver.recover(recovered)?;
        self.rooms.spawn(|stop| clerk.run(stop));
        self.rooms.spawn(|stop| reviver.run(stop));
        Ok(())
    }

    fn start_housekeeping(
        &mut self,
        progress: Arc<Progress>,
        clients: Arc<Clients>,
        locks: Arc<QueueLocks>,
    ) {
        progress.sample_rates();
        self.rooms.repeat(rates::SAMPLE_INTERVAL, move || progress.sample_rates());
        self.rooms.repeat(EXPIRY_INTERVAL, move || {
            clients.expire(Instant::now());
            locks.forget_expired(Instant::now());
        });
    }
}
