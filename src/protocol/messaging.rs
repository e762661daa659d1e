//! Headers for sending, pulling, offsets and look-ups.

use super::fields::headers;
use crate::clock::EpochMillis;
use crate::message::{LogOffset, QueueId, QueueOffset};

/// Bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const COMMIT_OFFSET: i32 = 0x1;
    pub const SUSPEND: i32 = 0x2;
    pub const SUBSCRIPTION: i32 = 0x4;
}

headers! {
    /// Code 10 spells the names out; 310 and 320 use the letters.
    SendMessage<'a> {
        producer_group: &'a str = "a" | "producerGroup",
        topic: &'a str = "b" | "topic",
        default_topic: &'a str = "c" | "defaultTopic",
        default_queues: i32 = "d" | "defaultTopicQueueNums",
        /// Negative leaves the choice to the broker.
        queue_id: i32 = "e" | "queueId",
        sys_flag: i32 = "f" | "sysFlag",
        born_ms: EpochMillis = "g" | "bornTimestamp",
        flag: i32 = "h" | "flag",
        properties: &'a str = "i" | "properties",
        reconsume_times: i32 = "j" | "reconsumeTimes",
        unit_mode: bool = "k" | "unitMode",
        max_reconsume_times: Option<i32> = "l" | "maxReconsumeTimes",
        /// This, not the request code, marks a batch.
        batch: bool = "m" | "batch",
        broker_name: Option<&'a str> = "n" | "bname",
    }

    SendReply<'a> {
        /// Offset ids, with commas between those of a batch.
        ids: &'a str = "msgId",
        queue_id: QueueId = "queueId",
        queue_offset: QueueOffset = "queueOffset",
        unique_key: Option<&'a str> = "transactionId",
        region: &'a str = "MSG_REGION",
        trace_on: bool = "TRACE_ON",
        recall_handle: Option<&'a str> = "recallHandle",
    }

    RecallMessage<'a> {
        topic: &'a str = "topic",
        handle: &'a str = "recallHandle",
    }

    RecallReply<'a> {
        unique_key: &'a str = "msgId",
        region: &'a str = "MSG_REGION",
    }

    EndTransaction<'a> {
        producer_group: &'a str = "producerGroup",
        half_offset: QueueOffset = "tranStateTableOffset",
        log_offset: LogOffset = "commitLogOffset",
        /// The transaction bits of a `sysFlag`; 0 if the producer does not know yet.
        decision: i32 = "commitOrRollback",
        answers_check: bool = "fromTransactionCheck",
    }

    CheckTransaction<'a> {
        topic: &'a str = "topic",
        half_offset: QueueOffset = "tranStateTableOffset",
        log_offset: LogOffset = "commitLogOffset",
        unique_key: &'a str = "msgId",
        transaction_id: &'a str = "transactionId",
        offset_id: &'a str = "offsetMsgId",
        broker_name: &'a str = "bname",
    }

    /// Carries a reply to the producer that waits for it.
    PushReply<'a> {
        producer_group: &'a str = "producerGroup",
        topic: &'a str = "topic",
        default_topic: &'a str = "defaultTopic",
        default_queues: i32 = "defaultTopicQueueNums",
        queue_id: i32 = "queueId",
        sys_flag: i32 = "sysFlag",
        born_ms: EpochMillis = "bornTimestamp",
        flag: i32 = "flag",
        properties: &'a str = "properties",
        reconsume_times: i32 = "reconsumeTimes",
        unit_mode: bool = "unitMode",
        born_host: &'a str = "bornHost",
        store_host: &'a str = "storeHost",
        store_ms: EpochMillis = "storeTimestamp",
    }

    SendBack<'a> {
        log_offset: Option<LogOffset> = "offset",
        group: &'a str = "group",
        /// 0 leaves the delay to the broker; negative asks for a dead letter.
        delay_level: i32 = "delayLevel",
        unit_mode: bool = "unitMode",
        max_reconsume_times: Option<i32> = "maxReconsumeTimes",
    }

    PullMessage<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        offset: i64 = "queueOffset",
        max_messages: i32 = "maxMsgNums",
        sys_flag: i32 = "sysFlag",
        commit_offset: i64 = "commitOffset",
        hold_millis: i64 = "suspendTimeoutMillis",
        expression: &'a str = "subscription",
        subscription_version: i64 = "subVersion",
        expression_type: &'a str = "expressionType",
        lite_topic: Option<&'a str> = "liteTopic",
    }

    PullReply {
        suggested_broker_id: u64 = "suggestWhichBrokerId",
        next_offset: QueueOffset = "nextBeginOffset",
        min_offset: QueueOffset = "minOffset",
        max_offset: QueueOffset = "maxOffset",
        topic_sys_flag: i32 = "topicSysFlag",
        group_sys_flag: i32 = "groupSysFlag",
    }

    /// Asks for a queue's bounds, its first time, or the offset at a time.
    QueueQuery<'a> {
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        time: Option<EpochMillis> = "timestamp",
        boundary: Option<&'a str> = "boundaryType",
    }

    ConsumerOffset<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: Option<i32> = "queueId",
        commit_offset: Option<i64> = "commitOffset",
        zero_if_not_found: Option<bool> = "setZeroIfNotFound",
    }

    OffsetReply {
        offset: i64 = "offset",
    }

    TimeReply {
        time: EpochMillis = "timestamp",
    }

    QueryMessage<'a> {
        topic: &'a str = "topic",
        key: &'a str = "key",
        max_messages: i32 = "maxNum",
        begin_ms: EpochMillis = "beginTimestamp",
        end_ms: EpochMillis = "endTimestamp",
        index_type: Option<&'a str> = "indexType",
        by_unique_key: bool = "_UNIQUE_KEY_QUERY",
    }

    QueryReply {
        indexed_ms: EpochMillis = "indexLastUpdateTimestamp",
        indexed_offset: LogOffset = "indexLastUpdatePhyoffset",
    }

    ViewMessage<'a> {
        log_offset: Option<LogOffset> = "offset",
        topic: Option<&'a str> = "topic",
    }
}

impl QueueQuery<'_> {
    /// The last message stored by its time, in place of the first stored from then on.
    pub fn wants_last_before(&self) -> bool {
        self.boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"))
    }
}
