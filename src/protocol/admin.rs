//! What operators' tools ask a broker.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::client::{ConsumeType, MessageModel, MessageQueue, StartFrom, SubscriptionData};
use super::fields::headers;
use super::metadata::{GroupConfig, TopicConfig};
use crate::clock::EpochMillis;
use crate::fastjson::ObjectKeyed;
use crate::message::QueueOffset;

headers! {
    CreateTopic<'a> {
        topic: &'a str = "topic",
        default_topic: &'a str = "defaultTopic",
        read_queues: u32 = "readQueueNums",
        write_queues: u32 = "writeQueueNums",
        perm: u32 = "perm",
        filter_type: &'a str = "topicFilterType",
        sys_flag: i32 = "topicSysFlag",
        order: bool = "order",
        /// Changes, such as `+message.type=FIFO,-reserve.time`.
        attributes: &'a str = "attributes",
        /// Replaces a static topic's mapping without comparing it with the last.
        force: Option<bool> = "force",
    }

    /// Asks for a part of all topics or groups, in the order of their names.
    Page<'a> {
        first: Option<u32> = "topicSeq" | "groupSeq",
        max: Option<u32> = "maxTopicNum" | "maxGroupNum",
        /// Of the pages so far, as JSON.
        data_version: &'a str = "dataVersion",
    }

    PageReply {
        topics: Option<u64> = "totalTopicNum",
        groups: Option<u64> = "totalGroupNum",
    }

    GroupOnTopic<'a> {
        group: &'a str = "group",
        topic: &'a str = "topic",
        /// Absent to only ask.
        readable: Option<bool> = "readable",
    }

    CloneOffsets<'a> {
        from_group: &'a str = "srcGroup",
        to_group: &'a str = "destGroup",
        topic: Option<&'a str> = "topic",
        /// Includes topics that the group no longer subscribes to.
        offline: bool = "offline",
    }

    ResumeCheck<'a> {
        offset_id: &'a str = "msgId",
    }

    ReadAhead {
        /// As for `madvise`: 0 is normal and 1 is random.
        mode: Option<i32> = "READ_AHEAD_MODE",
    }

    GroupScope<'a> {
        group: &'a str = "groupName" | "group",
        clean_offsets: bool = "cleanOffset",
    }

    /// Also the request that passes a reset on to consumers, and the one for their status.
    ResetOffset<'a> {
        group: &'a str = "group",
        topic: &'a str = "topic",
        /// Negative or absent for all queues.
        queue_id: Option<i32> = "queueId",
        offset: Option<i64> = "offset",
        /// Negative for the end of the queue.
        time: EpochMillis = "timestamp",
        /// Without it, a reset through the clients only moves offsets back.
        force: bool = "isForce",
        client_id: Option<&'a str> = "clientAddr",
    }

    /// What the broker needs of a request that it relays to a consumer.
    AskConsumer<'a> {
        group: &'a str = "consumerGroup",
        client_id: &'a str = "clientId",
        offset_id: &'a str = "msgId",
    }

    GetConsumeStats<'a> {
        group: &'a str = "consumerGroup",
        topic: Option<&'a str> = "topic",
        /// Separated by semicolons.
        topics: Option<&'a str> = "topicList",
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicStats {
    pub offset_table: ObjectKeyed<MessageQueue, QueueStats>,
    pub topic_put_tps: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStats {
    pub last_update_timestamp: EpochMillis,
    pub max_offset: QueueOffset,
    pub min_offset: QueueOffset,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumeStats {
    pub consume_tps: f64,
    pub offset_table: ObjectKeyed<MessageQueue, QueueProgress>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueProgress {
    pub broker_offset: QueueOffset,
    /// -1 in a queue of a static topic where the group has none.
    pub consumer_offset: i64,
    pub last_timestamp: EpochMillis,
    pub pull_offset: QueueOffset,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConnection {
    pub client_addr: String,
    pub client_id: String,
    pub language: &'static str,
    pub version: i32,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerConnections {
    pub connection_set: Vec<ClientConnection>,
    pub consume_from_where: StartFrom,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub subscription_table: BTreeMap<String, SubscriptionData>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProducerConnections {
    pub connection_set: Vec<ClientConnection>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupList {
    pub group_list: BTreeSet<String>,
}

/// The body of a request that makes or deletes several topics or groups.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Several {
    /// Their attributes are changes, as in [`CreateTopic`].
    pub topic_config_list: Vec<TopicConfig>,
    pub group_config_list: Vec<GroupConfig>,
    pub topic_list: Vec<String>,
    pub group_name_list: Vec<String>,
    pub clean_offset: bool,
}

pub type QueueOffsets = ObjectKeyed<MessageQueue, i64>;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewOffsets<T> {
    /// [`QueueOffsets`], or a list of [`QueueWithOffset`] for the C++ client.
    pub offset_table: T,
}

#[derive(Debug, Serialize)]
pub struct QueueWithOffset<'a> {
    #[serde(flatten)]
    pub queue: &'a MessageQueue,
    pub offset: i64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerStatus {
    /// From the broker: each consumer's offsets, by client id.
    pub consumer_table: BTreeMap<String, QueueOffsets>,
    /// From a consumer: its own.
    pub message_queue_table: QueueOffsets,
}
