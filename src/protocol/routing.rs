//! What brokers tell nameservers, and what nameservers tell clients.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::fields::headers;
use super::frame::MAX_TABLE_OBJECTS;
use super::metadata::{QueueMapping, TopicConfig, TopicTable};
use super::{Frame, Refusal};
use crate::fastjson::{self, null_as_default};

const MAX_EXPANDED_REGISTRATION_BYTES: u64 = 32 << 20;
const MAX_COMPRESSED_TOPICS: u32 = 200_000;

headers! {
    /// Opens a registration; its first four fields also serve unregistration and heartbeats.
    BrokerHeader<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        address: &'a str = "brokerAddr",
        id: u64 = "brokerId",
        ha_address: &'a str = "haServerAddr",
        lease_millis: Option<u64> = "heartbeatTimeoutMillis",
        /// Absent from brokers before 5.0.
        acting_master: Option<bool> = "enableActingMaster",
        compressed: bool = "compressed",
        body_crc: u32 = "bodyCrc32",
        zone: Option<&'a str> = "__ZONE_NAME",
    }

    RegisterReply<'a> {
        master_address: Option<&'a str> = "masterAddr",
        master_ha_address: Option<&'a str> = "haServerAddr",
    }

    /// With an address, a master tells a slave of itself. Without, it is asked.
    HaInfo<'a> {
        ha_address: Option<&'a str> = "masterHaAddress",
        address: Option<&'a str> = "masterAddress",
        flushed: Option<u64> = "masterFlushOffset",
    }

    DataVersionReply {
        changed: bool = "changed",
    }

    LowestIdNotice<'a> {
        id: u64 = "minBrokerId",
        address: &'a str = "minBrokerAddr",
        offline_address: Option<&'a str> = "offlineBrokerAddr",
        ha_address: Option<&'a str> = "haBrokerAddr",
    }

    GetRoute<'a> {
        topic: &'a str = "topic",
        standard_json: bool = "acceptStandardJsonOnly",
        zone_mode: bool = "__ZONE_MODE",
        zone: Option<&'a str> = "__ZONE_NAME",
    }

    TopicScope<'a> {
        topic: &'a str = "topic",
        cluster: Option<&'a str> = "clusterName" | "cluster",
    }

    WritePermissionReply {
        wiped: Option<u64> = "wipeTopicCount",
        added: Option<u64> = "addTopicCount",
    }

    KeyValue<'a> {
        namespace: Option<&'a str> = "namespace",
        key: Option<&'a str> = "key",
        value: Option<&'a str> = "value",
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    #[serde(deserialize_with = "null_as_default")]
    pub filter_server_list: Vec<String>,
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub topics: TopicTable,
}

impl Registration {
    pub fn read(frame: &Frame<'_>) -> Result<Self, Refusal> {
        // With `compressedRegister`, a 5.x broker compresses and still says that it has not.
        match frame.body.first() {
            None => Ok(Self::default()),
            Some(b'{') => frame.json(),
            Some(_) => Self::from_compressed(&frame.body),
        }
    }

    /// Reads the zlib form, where `text` is a `u32` length and that many bytes:
    ///
    /// ```text
    /// text: data version | u32 count, each text: "name read write perm filterType attributes"
    /// | text: filter servers | from 5.0 on: u32 count, each text: a static topic's mapping
    /// ```
    pub fn from_compressed(body: &[u8]) -> Result<Self, Refusal> {
        let mut expanded = Vec::new();
        let mut decoder =
            flate2::bufread::ZlibDecoder::new(body).take(MAX_EXPANDED_REGISTRATION_BYTES);
        let read = decoder.read_to_end(&mut expanded).ok().filter(|_| decoder.limit() > 0);
        read.and_then(|_| Self::from_expanded(&expanded)).ok_or_else(|| {
            Refusal::system(format!("the compressed registration is malformed, or over 32 MiB or {MAX_COMPRESSED_TOPICS} topics"))
        })
    }

    fn from_expanded(mut bytes: &[u8]) -> Option<Self> {
        fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
            let len = bytes.try_get_u32().ok()?;
            bytes.split_off(..len as usize)
        }
        fastjson::check_size(bytes, MAX_TABLE_OBJECTS).ok()?;
        let mut topics = TopicTable {
            data_version: fastjson::from_slice(text(&mut bytes)?).ok()?,
            ..TopicTable::default()
        };
        for _ in 0..bytes.try_get_u32().ok().filter(|count| *count <= MAX_COMPRESSED_TOPICS)? {
            let mut words = str::from_utf8(text(&mut bytes)?).ok()?.split(' ');
            let name = words.next()?;
            let mut number = || words.next()?.parse().ok();
            let topic = TopicConfig {
                read_queue_nums: number()?,
                write_queue_nums: number()?,
                perm: number()?,
                ..TopicConfig::new(name, 0)
            };
            topics.topic_config_table.insert(name.to_owned(), Arc::new(topic));
        }
        let filter_server_list =
            fastjson::from_slice::<Option<_>>(text(&mut bytes)?).ok()?.unwrap_or_default();
        for _ in 0..bytes.try_get_u32().unwrap_or(0) {
            let mapping: QueueMapping = fastjson::from_slice(text(&mut bytes)?).ok()?;
            topics.topic_queue_mapping_info_map.insert(mapping.topic.clone(), mapping);
        }
        Some(Self { filter_server_list, topics })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerData {
    pub broker_addrs: BTreeMap<u64, String>,
    pub broker_name: String,
    pub cluster: String,
    pub enable_acting_master: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_name: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueData {
    pub broker_name: String,
    pub perm: u32,
    pub read_queue_nums: u32,
    pub topic_sys_flag: i32,
    pub write_queue_nums: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicRoute {
    #[serde(deserialize_with = "null_as_default")]
    pub broker_datas: Vec<BrokerData>,
    #[serde(deserialize_with = "null_as_default")]
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    /// Clients treat an empty one differently from an absent one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub queue_datas: Vec<QueueData>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "null_as_default")]
    pub topic_queue_mapping_by_broker: BTreeMap<String, QueueMapping>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterInfo {
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    pub cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberGroup {
    pub broker_member_group: BrokerData,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicList {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_addr: Option<String>,
    pub topic_list: BTreeSet<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyValues {
    pub table: BTreeMap<String, String>,
}
