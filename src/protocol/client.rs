//! Heartbeats, group membership and queue locks.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::fields::headers;
use crate::fastjson::{coerced, null_as_default};

headers! {
    HeartbeatReply {
        supports_v2: bool = "IS_SUPPORT_HEART_BEAT_V2",
        /// Makes a client that left its subscriptions out send them again.
        wants_subscriptions: bool = "IS_SUB_CHANGE",
    }

    /// Names a client, a group, or both.
    Member<'a> {
        client_id: Option<&'a str> = "clientID" | "clientId",
        producer_group: Option<&'a str> = "producerGroup",
        consumer_group: Option<&'a str> = "consumerGroup",
    }
}

/// A Java enum: written by name, read by name or by ordinal, which C++ sends.
macro_rules! java_enums {
    ($($name:ident { $($variant:ident = $text:literal),* })*) => {$(
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
        pub enum $name {
            #[default]
            $(#[serde(rename = $text)] $variant),*
        }

        impl FromStr for $name {
            type Err = !;

            fn from_str(text: &str) -> Result<Self, !> {
                let all = [$((Self::$variant, $text)),*];
                let index = text.parse().ok().or_else(|| all.iter().position(|(_, name)| *name == text));
                Ok(index.and_then(|index| all.get(index)).map(|(value, _)| *value).unwrap_or_default())
            }
        }
    )*};
}

java_enums! {
    ConsumeType { Pull = "CONSUME_ACTIVELY", Push = "CONSUME_PASSIVELY", Pop = "CONSUME_POP" }
    StartFrom {
        Last = "CONSUME_FROM_LAST_OFFSET",
        LastOrFirstBoot = "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        Min = "CONSUME_FROM_MIN_OFFSET",
        Max = "CONSUME_FROM_MAX_OFFSET",
        First = "CONSUME_FROM_FIRST_OFFSET",
        Timestamp = "CONSUME_FROM_TIMESTAMP"
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    /// Also stands for a model that we do not know, because it is the one that rebalances.
    #[default]
    Clustering,
}

impl FromStr for MessageModel {
    type Err = !;

    fn from_str(text: &str) -> Result<Self, !> {
        Ok(if matches!(text, "BROADCASTING" | "0") { Self::Broadcasting } else { Self::Clustering })
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub producer_data_set: Vec<ProducerData>,
    #[serde(deserialize_with = "null_as_default")]
    pub consumer_data_set: Vec<ConsumerData>,
    /// Not zero in the second form of heartbeat, which may leave subscriptions out.
    pub heartbeat_fingerprint: i32,
    #[serde(alias = "isWithoutSub")]
    pub without_sub: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProducerData {
    pub group_name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerData {
    pub group_name: String,
    #[serde(deserialize_with = "coerced")]
    pub consume_type: ConsumeType,
    #[serde(deserialize_with = "coerced")]
    pub message_model: MessageModel,
    #[serde(deserialize_with = "coerced")]
    pub consume_from_where: StartFrom,
    #[serde(deserialize_with = "null_as_default")]
    pub subscription_data_set: Vec<SubscriptionData>,
    pub unit_mode: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionData {
    pub topic: String,
    #[serde(deserialize_with = "null_as_default")]
    pub sub_string: String,
    #[serde(deserialize_with = "null_as_default")]
    pub tags_set: BTreeSet<String>,
    /// Only to show to tools; filters are made from `sub_string`.
    pub code_set: serde_json::Value,
    #[serde(deserialize_with = "coerced")]
    pub sub_version: i64,
    #[serde(deserialize_with = "null_as_default")]
    pub expression_type: String,
    pub class_filter_mode: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckClientConfig {
    pub group: String,
    pub subscription_data: SubscriptionData,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerIds {
    pub consumer_id_list: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueue {
    pub broker_name: String,
    pub queue_id: i32,
    pub topic: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LockQueues {
    pub consumer_group: String,
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub mq_set: Vec<MessageQueue>,
    /// From another member of the group, which is gathering a majority.
    pub only_this_broker: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LockedQueues {
    #[serde(rename = "lockOKMQSet")]
    pub granted: Vec<MessageQueue>,
}
