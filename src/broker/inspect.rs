//! What `store check` needs to know of the broker's tables and parked messages. Nothing here writes.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::delay::Cursors;
use super::offsets::OffsetTable;
use super::pop::{ModeTable, OrderTable};
use crate::clock::now_ms;
use crate::config::BrokerConfig;
use crate::disk::{Disk, JsonFile};
use crate::message::Record;
use crate::message::names::{OP_TOPIC, TIMER_TOPIC};
use crate::message::properties::{TIMER_RECALLS, TIMER_SLOT_MS};
use crate::protocol::metadata::{GroupTable, TopicTable};
use crate::store::Checked;

/// Fails if a table would keep the broker from starting.
pub fn check_tables(config: &BrokerConfig, disk: &Arc<dyn Disk>) -> io::Result<()> {
    fn load<T: DeserializeOwned>(file: JsonFile) -> io::Result<()> {
        file.load::<T>().map(drop)
    }
    let file = |name| JsonFile::new(Arc::clone(disk), config.store.root.join("config").join(name));
    load::<TopicTable>(file("topics.json"))?;
    load::<GroupTable>(file("subscriptionGroup.json"))?;
    load::<OffsetTable>(file("consumerOffset.json"))?;
    load::<OffsetTable>(file("lmqConsumerOffset.json"))?;
    load::<Cursors>(file("delayOffset.json"))?;
    load::<OrderTable>(file("consumerOrderInfo.json"))?;
    load::<ModeTable>(file("messageRequestMode.json"))
}

/// Counts the records that only later Java releases can deal with.
#[derive(Debug, Default)]
pub struct OlderJava {
    long_topics: u64,
    timers: u64,
    recalls: u64,
    op_lists: u64,
}

impl OlderJava {
    pub fn see(&mut self, record: &Record<'_>) {
        self.long_topics += u64::from(record.topic.len() > 127);
        self.op_lists += u64::from(record.topic == OP_TOPIC && record.body.contains(&b','));
        if record.topic == TIMER_TOPIC
            && record.properties.parse(TIMER_SLOT_MS) >= Some(now_ms() - 1000)
        {
            let is_recall = record.properties.get(TIMER_RECALLS).is_some();
            *(if is_recall { &mut self.recalls } else { &mut self.timers }) += 1;
        }
    }

    pub fn findings(&self, checked: &Checked) -> impl Iterator<Item = String> {
        let findings = [
            (
                self.timers,
                "records of timers and popped messages that are not yet due: 4.9 never delivers them",
            ),
            (
                self.long_topics,
                "records with a topic of over 127 characters: before 5.1, recovery takes one for the end of the log",
            ),
            (
                self.op_lists,
                "records that decide several transactions at once: before 5.1, those are asked about again",
            ),
            (
                self.recalls,
                "pending recalls: 5.3.2 and 5.3.3 heed only those made with appendTopicForTimerDeleteKey=true",
            ),
            (
                checked.topics.with_batch_queues.len() as u64,
                "topics with batch queues: 4.9 does not see their messages",
            ),
            (checked.topics.with_attributes as u64, "topics with attributes: 4.9 drops those"),
        ];
        findings
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
    }
}
