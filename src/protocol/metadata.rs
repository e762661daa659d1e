//! Topics and groups as they are described on the wire and in the files under `config/`.
//!
//! Fields that we do not use are carried along in `other`, so a store goes back to Java whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::clock::{EpochMillis, now_ms};
use crate::fastjson::null_as_default;

/// Bits of a topic's or a broker's permission.
pub mod permission {
    pub const INHERIT: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const READ: u32 = 4;
    pub const READ_WRITE: u32 = READ | WRITE;
}

/// Bits of `topicSysFlag`.
pub mod topic_flag {
    pub const UNIT: i32 = 1;
    pub const HAS_UNIT_SUBSCRIBER: i32 = 2;
}

pub const MASTER_ID: u64 = 0;

pub type Attributes = BTreeMap<String, String>;

/// Peers notice a change to a table by this being unequal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub counter: i64,
    pub state_version: i64,
    pub timestamp: EpochMillis,
}

impl DataVersion {
    pub fn advance(&mut self) {
        self.counter = self.counter.wrapping_add(1);
        self.timestamp = now_ms();
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TopicFilterType {
    #[default]
    SingleTag,
    MultiTag,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    #[serde(deserialize_with = "null_as_default")]
    pub attributes: Attributes,
    pub order: bool,
    pub perm: u32,
    pub read_queue_nums: u32,
    pub topic_filter_type: TopicFilterType,
    pub topic_name: String,
    pub topic_sys_flag: i32,
    pub write_queue_nums: u32,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16)
    }
}

impl TopicConfig {
    pub fn new(name: &str, queues: u32) -> Self {
        Self {
            attributes: Attributes::new(),
            order: false,
            perm: permission::READ_WRITE,
            read_queue_nums: queues,
            topic_filter_type: TopicFilterType::SingleTag,
            topic_name: name.to_owned(),
            topic_sys_flag: 0,
            write_queue_nums: queues,
        }
    }

    /// How many queues may hold messages.
    pub fn queues(&self) -> u32 {
        self.read_queue_nums.max(self.write_queue_nums)
    }
}

/// `topics.json`, the reply to 21, and the heart of a registration.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicTable {
    pub data_version: DataVersion,
    pub topic_config_table: BTreeMap<String, Arc<TopicConfig>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "null_as_default")]
    pub topic_queue_mapping_info_map: BTreeMap<String, QueueMapping>,
}

/// Which logical queues of a static topic one broker leads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueMapping {
    pub bname: String,
    /// Logical queue id to physical.
    #[serde(deserialize_with = "null_as_default")]
    pub curr_id_map: BTreeMap<i32, i32>,
    pub dirty: bool,
    pub epoch: i64,
    pub scope: String,
    pub topic: String,
    pub total_queues: i32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupConfig {
    #[serde(deserialize_with = "null_as_default")]
    pub attributes: Attributes,
    pub broker_id: u64,
    pub consume_broadcast_enable: bool,
    pub consume_enable: bool,
    pub consume_from_min_enable: bool,
    pub consume_message_orderly: bool,
    pub consume_timeout_minute: i32,
    pub group_name: String,
    pub group_sys_flag: i32,
    pub notify_consumer_ids_changed_enable: bool,
    pub retry_max_times: i32,
    pub retry_queue_nums: i32,
    pub which_broker_when_consume_slowly: u64,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self::new("")
    }
}

impl GroupConfig {
    pub fn new(name: &str) -> Self {
        Self {
            attributes: Attributes::new(),
            broker_id: MASTER_ID,
            consume_broadcast_enable: true,
            consume_enable: true,
            consume_from_min_enable: true,
            consume_message_orderly: false,
            consume_timeout_minute: 15,
            group_name: name.to_owned(),
            group_sys_flag: 0,
            notify_consumer_ids_changed_enable: true,
            retry_max_times: 16,
            retry_queue_nums: 1,
            which_broker_when_consume_slowly: 1,
            other: Map::new(),
        }
    }
}

/// `subscriptionGroup.json` and the reply to 201.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupTable {
    pub data_version: DataVersion,
    /// Group, then topic, to the permission bits that are withheld.
    pub forbidden_table: BTreeMap<String, BTreeMap<String, u32>>,
    pub subscription_group_table: BTreeMap<String, Arc<GroupConfig>>,
}
