//! Builds tables, rooms and handlers in order, and hands each the few parts that it uses.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::access::Access;
use super::admin::{
    AccountAdmin, Cleaning, Consumers, GroupAdmin, Halves, Progress, Resets, SettingsAdmin, Status,
    TopicAdmin,
};
use super::arrivals::Arrivals;
use super::calls::Calls;
use super::clients::Clients;
use super::clustering::Clustering;
use super::cold_reads::ColdReads;
use super::duties::Duties;
use super::groups::Groups;
use super::lookup::Lookups;
use super::mappings::Mappings;
use super::membership::{Membership, Quorum};
use super::metrics::{
    GroupMetrics, LagMetrics, Metrics, ParkedMetrics, ReplicaMetrics, StorageMetrics,
    TrafficMetrics,
};
use super::offsets::Offsets;
use super::pop::{Acks, Assigner, Flights, Lines, Orders, Popper};
use super::positions::Positions;
use super::pull::{self, Puller};
use super::queue_locks::QueueLocks;
use super::rates::{self, Rates};
use super::reply::Replier;
use super::retry::Retries;
use super::routes::Handlers;
use super::send::Sender;
use super::static_topics::StaticTopics;
use super::timer::{Board, Recalls};
use super::topics::Topics;
use super::transaction::Transactions;
use crate::acl::AccessControl;
use crate::clock::now_ms;
use crate::config::{BrokerConfig, Live, Settings, Tuning};
use crate::disk::{Disk, JsonFile, Table};
use crate::metrics::Family;
use crate::run_time_settings::RunTimeSettings;
use crate::store::{OpenError, Store};
use crate::tasks::Tasks;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Assembly<'a> {
    pub config: &'a BrokerConfig,
    pub disk: Arc<dyn Disk>,
    pub store: &'a Arc<Store>,
    pub clustering: &'a Clustering,
    /// The tasks that save tables, and those of the rooms, which stop before them.
    pub tables: &'a mut Tasks,
    pub rooms: &'a mut Tasks,
    /// Those that choose the broker's post, which stop in between.
    pub deciding: &'a mut Tasks,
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

    /// On a broker that is master from the start, it is ready once the rooms have recovered.
    pub async fn build(
        mut self,
        settings: &Settings,
        control: AccessControl,
    ) -> Result<(Handlers, Metrics), OpenError> {
        control.start(self.rooms)?;
        let (config, store) = (self.config, self.store);
        let (levels, name) = (&config.store.delay_levels, &config.identity.name);
        let live = &Live::new(Arc::new(config.tuning.clone()).into());
        let Clustering { appender, peers, nameservers, .. } = self.clustering;
        let mappings = self.table(self.file("topicQueueMapping.json"), SAVE_INTERVAL, false)?;
        let topics = self.table(self.file("topics.json"), SAVE_INTERVAL, false)?;
        let topics = &Topics::new(topics, Mappings::new(mappings), config, live.clone());
        let groups = self.table(self.file("subscriptionGroup.json"), SAVE_INTERVAL, false)?;
        let groups = &Groups::new(groups, live.clone(), config.store.light_queues);
        let offsets = &Offsets::recover(
            self.table(self.offsets_file()?, config.offset_save_interval, true)?,
            store.clone(),
        )?;
        let (clients, locks) = (&Arc::new(Clients::default()), &Arc::new(QueueLocks::default()));
        let access = &Access {
            topics: topics.clone(),
            groups: groups.clone(),
            role: appender.role.clone(),
            live: live.clone(),
        };
        let rates = &Rates::new(store.clone(), topics.clone(), offsets.clone());
        let calls = &Calls::new(config.metrics.address.is_some());
        let arrivals = &Arc::new(Arrivals::new(config.metrics.max_series));

        let transactions = Transactions::new(
            store.clone(),
            appender.clone(),
            topics.clone(),
            offsets.clone(),
            clients.clone(),
            config,
        )?;
        let cursors = self.table(self.file("delayOffset.json"), SAVE_INTERVAL, true)?;
        let modes = self.table(self.file("messageRequestMode.json"), SAVE_INTERVAL, false)?;
        let flights = &Flights::new(offsets.clone());
        let revivals = Arc::new(Family::new(config.metrics.max_series));
        let timers = Arc::new(Board::new(config.metrics.max_series));
        let orders = &Arc::new(Orders {
            table: self.table(self.file("consumerOrderInfo.json"), SAVE_INTERVAL, true)?,
            offsets: offsets.clone(),
        });
        let duties = Arc::new(Duties {
            config: config.clone(),
            disk: self.disk.clone(),
            appender: appender.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            offsets: offsets.clone(),
            cursors: cursors.clone(),
            timers: timers.clone(),
            transactions: transactions.clone(),
            flights: flights.clone(),
            orders: orders.clone(),
            arrivals: arrivals.clone(),
            revivals: revivals.clone(),
        });
        let (replicas, is_master) =
            self.clustering.start(duties, modes.clone(), self.rooms, self.deciding)?;
        if is_master {
            tokio::select! {
                () = appender.role.on_duty() => {}
                error = self.rooms.died() => return Err(error.into()),
            }
        }
        let lines = &Arc::new(Lines::default());
        let retries = Arc::new(Retries {
            store: store.clone(),
            appender: appender.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            locks: locks.clone(),
            levels: levels.clone(),
            offsets: offsets.clone(),
            live: live.clone(),
            dead_letters: Arc::new(Family::new(config.metrics.max_series)),
        });
        let sender = Arc::new(Sender {
            appender: appender.clone(),
            topics: topics.clone(),
            retries: retries.clone(),
            config: config.send.clone(),
            identity: config.identity.clone(),
            levels: levels.clone(),
            timers: config.timers,
            live: live.clone(),
            timings: rates.timings.clone(),
            calls: calls.clone(),
            arrivals: arrivals.clone(),
            store_host: store.host(),
        });
        let positions = Arc::new(Positions {
            store: store.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            offsets: offsets.clone(),
            recent_log_bytes: config.pull.recent_log_bytes,
        });
        let static_topics = Arc::new(StaticTopics {
            topics: topics.clone(),
            positions: positions.clone(),
            nameservers: nameservers.clone(),
            live: live.clone(),
            forward_limit: config.forward_limit,
            peers: peers.clone(),
            owners: Default::default(),
        });
        self.rooms.spawn(|stop| static_topics.clone().keep_trimmed(stop));
        let topic_admin = TopicAdmin {
            topics: topics.clone(),
            offsets: offsets.clone(),
            groups: groups.clone(),
            orders: orders.clone(),
            store: store.clone(),
            broker_name: name.clone(),
        };
        self.start_housekeeping(rates.clone(), timers.clone(), clients.clone(), locks.clone());

        let metrics = Metrics {
            traffic: TrafficMetrics {
                topics: topics.clone(),
                groups: groups.clone(),
                offsets: offsets.clone(),
                calls: calls.clone(),
                arrivals: arrivals.clone(),
                dead_letters: retries.dead_letters.clone(),
                revivals,
            },
            groups: GroupMetrics {
                topics: topics.clone(),
                groups: groups.clone(),
                clients: clients.clone(),
                live: live.clone(),
            },
            lag: LagMetrics {
                store: store.clone(),
                topics: topics.clone(),
                offsets: offsets.clone(),
                clients: clients.clone(),
                flights: flights.clone(),
                pop: config.pop,
            },
            parked: ParkedMetrics {
                store: store.clone(),
                topics: topics.clone(),
                transactions: transactions.clone(),
                timers: timers.clone(),
            },
            replicas: ReplicaMetrics {
                store: store.clone(),
                role: appender.role.clone(),
                slaves: appender.slaves.clone(),
            },
            storage: StorageMetrics {
                store: store.clone(),
                light_queues: config.store.light_queues,
            },
        };
        let handlers = Handlers {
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
                cold_reads: Arc::new(ColdReads::new(live.clone())),
                timings: rates.timings.clone(),
                held: Semaphore::new(pull::MAX_HELD),
                config: config.pull,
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
                modes,
                topics: topics.clone(),
                groups: groups.clone(),
                clients: clients.clone(),
                nameservers: nameservers.clone(),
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
                quorum: (config.replication.lock_quorum > 1).then(|| {
                    Arc::new(Quorum {
                        size: config.replication.lock_quorum,
                        nameservers: nameservers.clone(),
                        peers: peers.clone(),
                        broker_name: name.clone(),
                        address: replicas.address.clone(),
                    })
                }),
            },
            positions,
            static_topics,
            lookups: Lookups::new(store.clone()),
            cleaning: Cleaning { store: store.clone(), topic_admin: topic_admin.clone() },
            topic_admin,
            group_admin: GroupAdmin {
                groups: groups.clone(),
                offsets: offsets.clone(),
                clients: clients.clone(),
            },
            progress: Arc::new(Progress {
                store: store.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                offsets: offsets.clone(),
                clients: clients.clone(),
                rates: rates.clone(),
                broker_name: name.clone(),
                broker_address: config.identity.address(store.host().port()),
            }),
            resets: Arc::new(Resets {
                store: store.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                offsets: offsets.clone(),
                clients: clients.clone(),
                live: live.clone(),
                broker_name: name.clone(),
            }),
            consumers: Consumers {
                store: store.clone(),
                clients: clients.clone(),
                broker_name: name.clone(),
            },
            accounts: AccountAdmin::new(
                control,
                config.identity.clone(),
                config.identity.address(store.host().port()),
            ),
            halves: Halves { store: store.clone(), appender: appender.clone() },
            replicas: Arc::new(replicas),
            status: Arc::new(Status {
                store: store.clone(),
                rates: rates.clone(),
                delay_cursors: cursors,
                timers,
                cluster: config.identity.cluster.clone(),
                log_directories: config.store.log_directories.clone(),
                started_ms: now_ms(),
            }),
            settings: Arc::new(SettingsAdmin {
                settings: RunTimeSettings::new(
                    settings.clone(),
                    config.tuning.clone(),
                    Tuning::read,
                    self.disk,
                ),
                live: live.clone(),
                store: store.clone(),
                topics: topics.clone(),
                nameservers: nameservers.clone(),
            }),
        };
        Ok((handlers, metrics))
    }

    fn start_housekeeping(
        &mut self,
        rates: Arc<Rates>,
        timers: Arc<Board>,
        clients: Arc<Clients>,
        locks: Arc<QueueLocks>,
    ) {
        self.rooms.spawn(|stop| async move {
            while stop.run_until_cancelled(sleep(rates::SAMPLE_INTERVAL)).await.is_some() {
                let (rates, fired) = (Arc::clone(&rates), timers.status().fired);
                spawn_blocking(move || rates.sample(fired)).await?;
            }
            Ok(())
        });
        self.rooms.repeat(EXPIRY_INTERVAL, move || {
            clients.expire(Instant::now());
            locks.forget_expired(Instant::now());
        });
    }
}
