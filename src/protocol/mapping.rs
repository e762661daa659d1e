//! Static topics: a fixed number of logical queues, each a chain of *legs* on any brokers.
//!
//! A leg is a physical queue and the logical offset at which it begins. The last leg takes the
//! sends, and its broker *leads* the logical queue. Offsets skip ahead from one leg to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fields::headers;
use super::metadata::{DataVersion, QueueMapping, TopicConfig, TopicTable};
use crate::fastjson::null_as_default;

headers! {
    /// Part of every request about a queue.
    QueueScope<'a> {
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        /// False when one broker asks another about a physical queue.
        logical: Option<bool> = "lo",
    }

    /// Added to a pull's reply. The client adds it to the offset that each record states.
    OffsetShift {
        shift: i64 = "offsetDelta",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Leg {
    pub bname: String,
    /// Reserved, like the two times: tools always write -1.
    pub end_offset: i64,
    #[serde(rename = "gen")]
    pub generation: i32,
    /// -1 during a move, until the leg before it has stopped growing.
    pub logic_offset: i64,
    pub queue_id: i32,
    /// The physical offset that `logic_offset` stands for.
    pub start_offset: i64,
    pub time_of_end: i64,
    pub time_of_start: i64,
}

impl Leg {
    /// Logical less physical, once that is decided.
    pub fn shift(&self) -> Option<i64> {
        (self.logic_offset >= 0).then(|| self.logic_offset.saturating_sub(self.start_offset))
    }

    pub fn logical(&self, physical: i64) -> i64 {
        physical.max(self.start_offset).saturating_add(self.shift().unwrap_or(0))
    }

    pub fn physical(&self, logical: i64) -> i64 {
        logical.saturating_sub(self.shift().unwrap_or(0))
    }
}

/// What one broker knows of a static topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mapping {
    pub bname: String,
    pub dirty: bool,
    pub epoch: i64,
    /// The legs of each logical queue that this broker leads, or once led.
    #[serde(deserialize_with = "null_as_default")]
    pub hosted_queues: BTreeMap<i32, Vec<Leg>>,
    pub scope: String,
    pub topic: String,
    pub total_queues: i32,
}

impl Mapping {
    /// The logical queues that this broker leads, with their legs.
    pub fn led(&self) -> impl Iterator<Item = (i32, &[Leg])> {
        self.hosted_queues.keys().filter_map(|&id| Some((id, self.legs_if_led(id)?)))
    }

    pub fn legs_if_led(&self, id: i32) -> Option<&[Leg]> {
        let legs = self.hosted_queues.get(&id)?;
        (legs.last()?.bname == self.bname).then_some(legs)
    }

    pub fn for_routes(&self) -> QueueMapping {
        let Self { bname, dirty, epoch, scope, topic, total_queues, .. } = self.clone();
        let curr_id_map =
            self.led().filter_map(|(id, legs)| Some((id, legs.last()?.queue_id))).collect();
        QueueMapping { bname, curr_id_map, dirty, epoch, scope, topic, total_queues }
    }
}

/// `topicQueueMapping.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MappingTable {
    pub data_version: DataVersion,
    #[serde(rename = "topicQueueMappingInfoMap", deserialize_with = "null_as_default")]
    pub topics: BTreeMap<String, Arc<Mapping>>,
}

/// The reply to 351.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MappedTopic {
    #[serde(flatten)]
    pub topic: Arc<TopicConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapping_detail: Option<Arc<Mapping>>,
}

/// The reply to 21.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MappedTopics {
    #[serde(flatten)]
    pub topics: TopicTable,
    pub mapping_data_version: DataVersion,
    #[serde(deserialize_with = "null_as_default")]
    pub topic_queue_mapping_detail_map: BTreeMap<String, Arc<Mapping>>,
}
