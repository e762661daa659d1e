//! The consumer groups that this broker knows, online or not: `config/subscriptionGroup.json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Live;
use crate::disk::Table;
use crate::fastjson;
use crate::message::names::{self, NameError};
use crate::protocol::metadata::{GroupConfig, GroupTable, permission};
use crate::protocol::{Refusal, response};

const MAX_GROUPS: usize = 50_000;
/// Of memory, for the settings that we only carry along. Java's retry policy takes about half.
const MAX_OTHER_BYTES: usize = 6 << 10;
const MAX_BARS: usize = 50_000;
/// The groups that a Java broker starts with.
const BUILT_IN: [&str; 8] = [
    names::TOOLS_GROUP,
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PULL",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    "CID_RMQ_SYS_TRANS",
];
/// These come into being even when other groups do not.
const SYSTEM_PREFIX: &str = "CID_RMQ_SYS_";

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("subscription group {0} does not exist; create it first")]
    Unknown(String),
    #[error("the broker already has its limit of {MAX_GROUPS} groups")]
    Full,
    #[error("the group's settings are too large")]
    TooLarge,
    #[error("at most {MAX_BARS} pairs of group and topic can be barred")]
    TooManyBars,
}

impl From<GroupError> for Refusal {
    fn from(error: GroupError) -> Self {
        Refusal::new(response::SUBSCRIPTION_GROUP_NOT_EXIST, error)
    }
}

#[derive(Debug)]
pub struct Groups {
    table: Arc<Table<GroupTable>>,
    live: Live,
    light_queues: bool,
}

impl Groups {
    pub fn new(table: Arc<Table<GroupTable>>, live: Live, light_queues: bool) -> Arc<Self> {
        table.update(|table| {
            for name in BUILT_IN {
                table
                    .subscription_group_table
                    .entry(name.to_owned())
                    .or_insert_with(|| Arc::new(GroupConfig::new(name)));
            }
        });
        Arc::new(Self { table, live, light_queues })
    }

    pub fn get(&self, name: &str) -> Result<Arc<GroupConfig>, GroupError> {
        let known = self.table.read().subscription_group_table.get(name).cloned();
        let light = || {
            (self.light_queues && names::is_light_name(name))
                .then(|| Arc::new(GroupConfig::new(name)))
        };
        known.or_else(light).ok_or_else(|| GroupError::Unknown(name.to_owned()))
    }

    pub fn get_or_create(&self, name: &str) -> Result<Arc<GroupConfig>, GroupError> {
        match self.get(name) {
            Err(_) if self.live.load().auto_create_groups || name.starts_with(SYSTEM_PREFIX) => {
                self.insert(GroupConfig::new(name), false)
            }
            found => found,
        }
    }

    pub fn put(&self, group: GroupConfig) -> Result<(), GroupError> {
        self.insert(group, true).map(drop)
    }

    fn insert(&self, group: GroupConfig, replace: bool) -> Result<Arc<GroupConfig>, GroupError> {
        names::check_group(&group.group_name)?;
        let other = group.other.iter().map(|(key, value)| 64 + key.len() + fastjson::weight(value));
        if other.sum::<usize>() > MAX_OTHER_BYTES {
            return Err(GroupError::TooLarge);
        }
        self.table.update(|table| {
            match table.subscription_group_table.get(&group.group_name) {
                Some(current) if !replace => return Ok(Arc::clone(current)),
                None if table.subscription_group_table.len() >= MAX_GROUPS => {
                    return Err(GroupError::Full);
                }
                _ => {}
            }
            let group = Arc::new(group);
            table.subscription_group_table.insert(group.group_name.clone(), Arc::clone(&group));
            table.data_version.advance();
            Ok(group)
        })
    }

    pub fn remove(&self, name: &str) {
        self.table.update(|table| {
            table.forbidden_table.remove(name);
            if table.subscription_group_table.remove(name).is_some() {
                table.data_version.advance();
            }
        });
    }

    /// Whether an operator has barred `group` from reading `topic`.
    pub fn is_barred(&self, group: &str, topic: &str) -> bool {
        let table = self.table.read();
        table
            .forbidden_table
            .get(group)
            .and_then(|topics| topics.get(topic))
            .is_some_and(|withheld| withheld & permission::READ != 0)
    }

    pub fn set_barred(&self, group: &str, topic: &str, barred: bool) -> Result<(), GroupError> {
        names::check_group(group)?;
        names::check_topic(topic)?;
        self.table.update(|table| {
            let bars = &mut table.forbidden_table;
            if barred && bars.values().map(BTreeMap::len).sum::<usize>() >= MAX_BARS {
                return Err(GroupError::TooManyBars);
            }
            let topics = bars.entry(group.to_owned()).or_default();
            let withheld = topics.entry(topic.to_owned()).or_default();
            *withheld = *withheld & !permission::READ | if barred { permission::READ } else { 0 };
            topics.retain(|_, withheld| *withheld != 0);
            bars.retain(|_, topics| !topics.is_empty());
            table.data_version.advance();
            Ok(())
        })
    }

    pub fn copy(&self, masters: GroupTable) {
        self.table.update(|table| *table = masters);
    }

    pub fn all(&self) -> GroupTable {
        self.table.read().clone()
    }

    /// Ready once every change so far is durable. Cancel safe.
    pub async fn saved(&self) -> Result<(), Refusal> {
        self.table.saved().await.map_err(Refusal::system)
    }
}
