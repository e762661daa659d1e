//! What operators' tools read from a broker without changing it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::admin::ConsumeStats;
use super::client::{ConsumeType, MessageModel, MessageQueue, SubscriptionData};
use super::fields::headers;
use crate::clock::EpochMillis;
use crate::fastjson::{ObjectKeyed, coerced, null_as_default};
use crate::message::{LogOffset, QueueId, QueueOffset};

headers! {
    GetStats<'a> {
        name: &'a str = "statsName",
        /// A cluster, a topic or `topic@group`, as the name demands.
        key: &'a str = "statsKey",
    }

    GetAllProgress {
        only_ordered: bool = "isOrder",
    }

    GetQueueEntries<'a> {
        topic: &'a str = "topic",
        queue_id: QueueId = "queueId",
        first: QueueOffset = "index",
        count: u32 = "count",
        group: Option<&'a str> = "consumerGroup",
    }

    GetSlowestOffsets<'a> {
        topic: &'a str = "topic",
        /// Separated by commas.
        ignored_groups: &'a str = "filterGroups",
        compared_group: &'a str = "compareGroup",
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatsData {
    pub stats_day: Stats,
    pub stats_hour: Stats,
    pub stats_minute: Stats,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    #[serde(rename = "avgpt")]
    pub average: f64,
    pub sum: u64,
    #[serde(rename = "tps")]
    pub per_second: f64,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllProgress {
    pub broker_addr: String,
    /// Each map has one group, with an entry for each of its topics.
    pub consume_stats_list: Vec<BTreeMap<String, Vec<ConsumeStats>>>,
    pub total_diff: i64,
    pub total_inflight_diff: i64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimeSpans {
    pub consume_time_span_set: Vec<TimeSpan>,
}

/// A time is -1 where there is no message.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimeSpan {
    pub consume_time_stamp: EpochMillis,
    pub delay_time: i64,
    pub max_time_stamp: EpochMillis,
    pub message_queue: MessageQueue,
    pub min_time_stamp: EpochMillis,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueEntries {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter_data: Option<String>,
    pub max_queue_index: QueueOffset,
    pub min_queue_index: QueueOffset,
    pub queue_data: Vec<QueueEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription_data: Option<SubscriptionData>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueEntry {
    pub physic_offset: LogOffset,
    pub physic_size: u32,
    pub tags_code: i64,
}

#[derive(Debug, Serialize)]
pub struct Producers {
    /// By group.
    pub data: BTreeMap<String, Vec<Producer>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Producer {
    pub client_id: String,
    pub language: &'static str,
    pub last_update_timestamp: EpochMillis,
    #[serde(rename = "remoteIP")]
    pub address: String,
    pub version: i32,
}

/// What a tool reads of [`super::admin::ConsumerConnections`], from any release.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OnlineConsumers {
    pub connection_set: Vec<OnlineConsumer>,
    #[serde(deserialize_with = "coerced")]
    pub consume_type: ConsumeType,
    #[serde(deserialize_with = "coerced")]
    pub message_model: MessageModel,
    pub subscription_table: BTreeMap<String, SubscriptionData>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OnlineConsumer {
    pub client_addr: String,
    pub client_id: String,
    pub language: String,
}

/// What one consumer says of itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunningInfo {
    #[serde(deserialize_with = "null_as_default")]
    pub subscription_set: Vec<SubscriptionData>,
    #[serde(deserialize_with = "null_as_default")]
    pub mq_table: ObjectKeyed<MessageQueue, HeldQueue>,
    /// A queue id of -1 stands for all on that broker.
    #[serde(deserialize_with = "null_as_default")]
    pub mq_pop_table: ObjectKeyed<MessageQueue, HeldQueue>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HeldQueue {
    #[serde(rename = "droped")]
    pub is_dropped: bool,
}

/// Consumer offsets by `topic@group` and queue, or the cursors of delays by level.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OffsetsBy<K: Ord, V> {
    pub offset_table: BTreeMap<K, V>,
}
