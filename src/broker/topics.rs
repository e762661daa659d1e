//! The topics of this broker: `config/topics.json`.
//!
//! A change takes effect at once, and is *settled* when it is saved and the nameservers have been
//! told. Whoever caused it is answered only then.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::mappings::Mappings;
use crate::config::{BrokerConfig, Identity, Live};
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
    /// Whoever changes one calls [`Topics::touch`].
    pub mappings: Mappings,
    live: Live,
    default_queues: u32,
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
    pub fn new(
        table: Arc<Table<TopicTable>>,
        mappings: Mappings,
        broker: &BrokerConfig,
        live: Live,
    ) -> Arc<Self> {
        let system = system_topics(broker);
        let reserved = [names::AUTO_CREATE_TOPIC, names::TRACE_TOPIC, names::CHECK_MAX_TOPIC];
        let names = system.iter().map(|topic| topic.topic_name.as_str()).chain(reserved);
        let names = names.map(str::to_owned).collect();
        let revision = table.update(|table| {
            for topic in system {
                table
                    .topic_config_table
                    .entry(topic.topic_name.clone())
                    .or_insert_with(|| Arc::new(topic));
            }
            table.data_version.advance();
            table.data_version.counter
        });
        let this = Arc::new(Self {
            table,
            mappings,
            live,
            default_queues: broker.topics.default_queues,
            light_queues: broker.store.light_queues,
            system: names,
            changed_at: Mutex::default(),
            revision: watch::Sender::new(revision),
            settlement: watch::Sender::default(),
        });
        this.follow_auto_create();
        this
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

    /// The topics that changed after `revision`, or all, as the nameservers are to see them.
    pub fn to_register(&self, revision: Option<Revision>) -> TopicTable {
        let (table, changed_at) = (self.table.read(), self.changed_at.lock());
        let names: Vec<_> = match revision {
            None => table.topic_config_table.keys().collect(),
            Some(told) => {
                changed_at.iter().filter(|(_, at)| **at > told).map(|(name, _)| name).collect()
            }
        };
        let allowed = self.live.load().permission;
        let mut shown = TopicTable { data_version: table.data_version, ..TopicTable::default() };
        for topic in names.into_iter().filter_map(|name| table.topic_config_table.get(name)) {
            let (name, mut topic) = (&topic.topic_name, Arc::clone(topic));
            if allowed & permission::READ_WRITE != permission::READ_WRITE {
                Arc::make_mut(&mut topic).perm &= allowed;
            }
            shown.topic_config_table.insert(name.clone(), topic);
            let mapping =
                self.mappings.get(name).map(|mapping| (name.clone(), mapping.for_routes()));
            shown.topic_queue_mapping_info_map.extend(mapping);
        }
        shown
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
                template.perm & permission::INHERIT != 0 && self.live.load().auto_create_topics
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
            self.note_change(table, [topic.topic_name.clone()]);
            Ok(topic)
        })
    }

    fn note_change(&self, table: &mut TopicTable, names: impl IntoIterator<Item = String>) {
        table.data_version.advance();
        let revision = table.data_version.counter;
        self.changed_at.lock().extend(names.into_iter().map(|name| (name, revision)));
        self.revision.send_replace(revision);
    }

    /// Has a topic saved and registered again.
    pub fn touch(&self, name: &str) {
        self.table.update(|table| self.note_change(table, [name.to_owned()]));
    }

    pub fn touch_all(&self) {
        self.table.update(|table| {
            let names: Vec<_> = table.topic_config_table.keys().cloned().collect();
            self.note_change(table, names);
        });
    }

    /// Makes the table that of the master. An older one lacks some of our system topics.
    pub fn copy(&self, mut theirs: BTreeMap<String, Arc<TopicConfig>>) {
        theirs.retain(|name, topic| names::is_directory_name(name) && *name == topic.topic_name);
        self.table.update(|table| {
            let own = &mut table.topic_config_table;
            own.retain(|name, _| theirs.contains_key(name) || self.system.contains(name));
            self.changed_at.lock().retain(|name, _| own.contains_key(name));
            theirs.retain(|name, topic| own.get(name) != Some(topic));
            own.extend(theirs.clone());
            self.note_change(table, theirs.into_keys());
        });
    }

    /// Adds or removes the topic whose route draws the producers of unknown topics.
    pub fn follow_auto_create(&self) {
        let name = names::AUTO_CREATE_TOPIC;
        if !self.live.load().auto_create_topics {
            return self.remove(name);
        }
        self.table.update(|table| {
            if !table.topic_config_table.contains_key(name) {
                let topic = Arc::new(template(name, self.default_queues, true));
                table.topic_config_table.insert(name.to_owned(), topic);
                self.note_change(table, [name.to_owned()]);
            }
        });
    }

    pub fn remove(&self, name: &str) {
        self.mappings.remove(name);
        self.table.update(|table| {
            if table.topic_config_table.remove(name).is_some() {
                self.changed_at.lock().remove(name);
                self.note_change(table, []);
            }
        });
    }

    /// Whether an operator may create, change or delete `name`.
    pub fn check_editable(&self, name: &str) -> Result<(), TopicError> {
        if self.find(name).is_none() {
            names::check_topic(name)?;
        }
        if self.is_system(name) && self.live.load().protect_system_topics {
            Err(TopicError::System(name.to_owned()))
        } else {
            Ok(())
        }
    }

    pub fn is_system(&self, name: &str) -> bool {
        name.starts_with(names::SYSTEM_PREFIX) || self.system.contains(name)
    }

    pub fn system_names(&self) -> impl Iterator<Item = &String> {
        self.system.iter()
    }

    pub fn watch(&self) -> watch::Receiver<Revision> {
        self.revision.subscribe()
    }

    /// Saves the table while `announced` tells the nameservers of all up to `revision`.
    pub async fn settle(&self, revision: Revision, announced: impl Future<Output = ()>) -> bool {
        let (topics, mappings, ()) =
            tokio::join!(self.table.saved(), self.mappings.saved(), announced);
        let saved = topics.and(mappings);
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

fn template(name: &str, queues: u32, usable: bool) -> TopicConfig {
    TopicConfig {
        perm: permission::INHERIT | if usable { permission::READ_WRITE } else { 0 },
        ..TopicConfig::new(name, queues)
    }
}

/// The topics that a Java broker starts with. Tools and the proxy expect to find them.
fn system_topics(broker: &BrokerConfig) -> Vec<TopicConfig> {
    let (Identity { cluster, name, .. }, config) = (&broker.identity, &broker.topics);
    let mut topics = vec![
        template(cluster, 16, config.cluster_topic),
        template(name, 1, config.broker_topic),
        template(&names::member_topic(name), 1, false),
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
    topics.extend(config.trace_topic.as_ref().map(|name| TopicConfig::new(name, 1)));
    topics
}
