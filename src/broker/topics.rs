//! The topics of this broker: `config/topics.json`.
//!
//! A change takes effect at once, and is *settled* when it is saved and the nameservers have been
//! told. Whoever caused it is answered only then.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::config::{BrokerConfig, Identity, TopicsConfig};
use crate::disk::Table;
use crate::message::names::{self, NameError};
use crate::protocol::metadata::{TopicConfig, TopicTable, permission};
use crate::protocol::{Refusal, response};

/// A whole registration must fit in one frame.
const MAX_TOPICS: usize = 50_000;
const MAX_QUEUES_PER_TOPIC: u32 = 65_536;

/// The counter of the table's data version.
pub type Revision = i64;

#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("topic {0} does not exist; create it first")]
    Unknown(String),
    #[error("{0} is a system topic")]
    System(String),
    #[error("a topic has at most {MAX_QUEUES_PER_TOPIC} queues")]
    TooManyQueues,
    #[error("the broker already has its limit of {MAX_TOPICS} topics")]
    Full,
}

impl From<TopicError> for Refusal {
    fn from(error: TopicError) -> Self {
        let code = match error {
            TopicError::Name(_) | TopicError::System(_) | TopicError::TooManyQueues => {
                response::INVALID_PARAMETER
            }
            TopicError::Unknown(_) => response::TOPIC_NOT_EXIST,
            TopicError::Full => response::SYSTEM_ERROR,
        };
        Refusal::new(code, error)
    }
}

#[derive(Debug)]
pub struct Topics {
    table: Arc<Table<TopicTable>>,
    config: TopicsConfig,
    light_queues: bool,
    system: HashSet<String>,
    /// When each topic last changed, for those that have since the start.
    changed_at: Mutex<HashMap<String, Revision>>,
    revision: watch::Sender<Revision>,
    settlement: watch::Sender<Settlement>,
}

/// The last attempt to settle the table.
#[derive(Debug, Default)]
struct Settlement {
    tried: Revision,
    reached: Revision,
    failure: String,
}

impl Topics {
    pub fn new(table: Arc<Table<TopicTable>>, broker: &BrokerConfig) -> Arc<Self> {
        let (system, config, light_queues) =
            (system_topics(broker), broker.topics.clone(), broker.store.light_queues);
        let names = system.iter().map(|topic| topic.topic_name.clone()).collect();
        let revision = table.update(|table| {
            for topic in system {
                table
                    .topic_config_table
                    .entry(topic.topic_name.clone())
                    .or_insert_with(|| Arc::new(topic));
            }
            // Left from a run that allowed it, this would still draw producers of unknown topics.
            if !config.auto_create {
                table.topic_config_table.remove(names::AUTO_CREATE_TOPIC);
            }
            table.data_version.advance();
            table.data_version.counter
        });
        let (revision, settlement) = (watch::Sender::new(revision), watch::Sender::default());
        Arc::new(Self {
            table,
            config,
            light_queues,
            system: names,
            changed_at: Mutex::default(),
            revision,
            settlement,
        })
    }

    pub fn find(&self, name: &str) -> Option<Arc<TopicConfig>> {
        let is_light = || self.light_queues && names::is_light_name(name);
        self.table
            .read()
            .topic_config_table
            .get(name)
            .cloned()
            .or_else(|| is_light().then(|| Arc::new(TopicConfig::new(name, 1))))
    }

    pub fn get(&self, name: &str) -> Result<Arc<TopicConfig>, TopicError> {
        self.find(name).ok_or_else(|| TopicError::Unknown(name.to_owned()))
    }

    pub fn all(&self) -> TopicTable {
        self.table.read().clone()
    }

    /// The topics that changed after `revision`, under the current data version.
    pub fn changed_since(&self, revision: Revision) -> TopicTable {
        let table = self.table.read();
        let changed_at = self.changed_at.lock();
        let changed = changed_at.iter().filter(|(_, at)| **at > revision);
        let topic_config_table = changed
            .filter_map(|(name, _)| {
                Some((name.clone(), Arc::clone(table.topic_config_table.get(name)?)))
            })
            .collect();
        TopicTable { data_version: table.data_version, topic_config_table, ..TopicTable::default() }
    }

    /// The topic, made from `template` if that allows it, with at most the queues that it has.
    pub fn get_or_inherit(
        &self,
        name: &str,
        template: &str,
        queues: i32,
        sys_flag: i32,
    ) -> Result<Arc<TopicConfig>, TopicError> {
        self.get(name).or_else(|unknown| {
            let template = self.get(template).ok().filter(|template| {
                template.perm & permission::INHERIT != 0 && self.config.auto_create
            });
            let template = template.filter(|_| queues > 0).ok_or(unknown)?;
            self.get_or_insert(TopicConfig {
                perm: template.perm & !permission::INHERIT,
                topic_filter_type: template.topic_filter_type,
                topic_sys_flag: sys_flag,
                ..TopicConfig::new(name, template.write_queue_nums.min(queues.unsigned_abs()))
            })
        })
    }

    pub fn get_or_insert(&self, topic: TopicConfig) -> Result<Arc<TopicConfig>, TopicError> {
        self.get(&topic.topic_name).or_else(|_| self.insert(topic, false))
    }

    /// Makes a POP retry topic, or gives it more queues. Its name may hold a `+`, unlike any other.
    pub fn ensure_retry_topic(&self, topic: TopicConfig) -> Result<(), TopicError> {
        match self.find(&topic.topic_name) {
            Some(current) if current.read_queue_nums >= topic.read_queue_nums => Ok(()),
            _ => self.insert_unchecked(topic, true).map(drop),
        }
    }
    pub fn put(&self, topic: TopicConfig) -> Result<(), TopicError> {
        if self.get(&topic.topic_name).is_ok_and(|current| *current == topic) {
            return Ok(());
        }
        self.insert(topic, true).map(drop)
    }

    fn insert(&self, topic: TopicConfig, replace: bool) -> Result<Arc<TopicConfig>, TopicError> {
        names::check_topic(&topic.topic_name)?;
        self.insert_unchecked(topic, replace)
    }

    fn insert_unchecked(
        &self,
        topic: TopicConfig,
        replace: bool,
    ) -> Result<Arc<TopicConfig>, TopicError> {
        if topic.queues() > MAX_QUEUES_PER_TOPIC {
            return Err(TopicError::TooManyQueues);
        }
        self.table.update(|table| {
            match table.topic_config_table.get(&topic.topic_name) {
                Some(current) if !replace => return Ok(Arc::clone(current)),
                None if table.topic_config_table.len() >= MAX_TOPICS => {
                    return Err(TopicError::Full);
                }
                _ => {}
            }
            let topic = Arc::new(topic);
            table.topic_config_table.insert(topic.topic_name.clone(), Arc::clone(&topic));
            table.data_version.advance();
            self.changed_at.lock().insert(topic.topic_name.clone(), table.data_version.counter);
            self.revision.send_replace(table.data_version.counter);
            Ok(topic)
        })
    }

    pub fn remove(&self, name: &str) {
        self.table.update(|table| {
            if table.topic_config_table.remove(name).is_some() {
                table.data_version.advance();
                self.changed_at.lock().remove(name);
                self.revision.send_replace(table.data_version.counter);
            }
        });
    }

    /// Whether an operator may create, change or delete `name`.
    pub fn check_editable(&self, name: &str) -> Result<(), TopicError> {
        if self.find(name).is_none() {
            names::check_topic(name)?;
        }
        let reserved = [names::AUTO_CREATE_TOPIC, names::TRACE_TOPIC].contains(&name)
            || names::is_closed_to_producers(name);
        let is_system =
            reserved || name.starts_with(names::SYSTEM_PREFIX) || self.system.contains(name);
        if is_system && self.config.protect_system_topics {
            Err(TopicError::System(name.to_owned()))
        } else {
            Ok(())
        }
    }

    pub fn watch(&self) -> watch::Receiver<Revision> {
        self.revision.subscribe()
    }

    /// Saves the table while `announced` tells the nameservers of all up to `revision`.
    pub async fn settle(&self, revision: Revision, announced: impl Future<Output = ()>) -> bool {
        let (saved, ()) = tokio::join!(self.table.saved(), announced);
        self.settlement.send_modify(|settlement| {
            settlement.tried = revision;
            match &saved {
                Ok(()) => settlement.reached = revision,
                Err(error) => settlement.failure = error.to_string(),
            }
        });
        saved.is_ok()
    }

    pub fn is_settled(&self, name: &str) -> bool {
        let reached = self.settlement.borrow().reached;
        let is_quiet = reached == *self.revision.borrow();
        is_quiet || self.changed_at.lock().get(name).is_none_or(|at| *at <= reached)
    }

    /// Ready once every change so far is settled. Cancel safe.
    pub async fn settled(&self) -> Result<(), Refusal> {
        let revision = *self.revision.borrow();
        let mut settlements = self.settlement.subscribe();
        let settlement = settlements
            .wait_for(|settlement| settlement.tried >= revision)
            .await
            .map_err(Refusal::system)?;
        if settlement.reached >= revision {
            Ok(())
        } else {
            Err(Refusal::system(&settlement.failure))
        }
    }
}

/// The topics that a Java broker starts with. Tools and the proxy expect to find them.
fn system_topics(broker: &BrokerConfig) -> Vec<TopicConfig> {
    let (Identity { cluster, name, .. }, config) = (&broker.identity, &broker.topics);
    let template = |name: &str, queues: u32, usable: bool| TopicConfig {
        perm: permission::INHERIT | if usable { permission::READ_WRITE } else { 0 },
        ..TopicConfig::new(name, queues)
    };
    let mut topics = vec![
        template(cluster, 16, config.cluster_topic),
        template(name, 1, config.broker_topic),
        template(&format!("{}{name}", names::MEMBER_TOPIC_PREFIX), 1, false),
        TopicConfig::new(names::SCHEDULE_TOPIC, broker.store.delay_levels.count().max(18)),
        TopicConfig::new(names::BENCHMARK_TOPIC, 1024),
        TopicConfig::new(names::SELF_TEST_TOPIC, 1),
        TopicConfig::new(names::OFFSET_MOVED_TOPIC, 1),
        TopicConfig::new(names::HALF_TOPIC, 1),
        TopicConfig::new(names::OP_TOPIC, 1),
        TopicConfig::new(names::TIMER_TOPIC, 1),
        TopicConfig::new(&names::reply_topic(cluster), 1),
        TopicConfig::new(&names::revive_topic(cluster), broker.pop.revive_queues),
    ];
    topics.extend(
        config.auto_create.then(|| template(names::AUTO_CREATE_TOPIC, config.default_queues, true)),
    );
    topics.extend(config.trace_topic.as_ref().map(|name| TopicConfig::new(name, 1)));
    topics
}
