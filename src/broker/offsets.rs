//! How far each group has consumed each queue: `config/consumerOffset.json`.
//!
//! Invariant: no offset lies past its queue's end. One that did would make its group skip the
//! messages that come to fill the gap.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use super::deliveries::key;
use super::deliveries::{Deliveries, PAIR_OVERHEAD_BYTES, QUEUE_BYTES, split};
use crate::disk::Table;
use crate::message::{QueueId, QueueOffset, names};
use crate::protocol::Refusal;
use crate::protocol::metadata::DataVersion;
use crate::store::Store;

/// About 150,000 pairs of topic and group, with eight queues each. Saving makes a copy.
const MAX_TABLE_BYTES: usize = 80 << 20;

/// What an offset adds to a table, by whether that has its pair and its queue already.
fn growth(key: &str, has_queue: Option<bool>) -> usize {
    match has_queue {
        Some(true) => 0,
        Some(false) => QUEUE_BYTES,
        None => PAIR_OVERHEAD_BYTES + key.len() + QUEUE_BYTES,
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "OffsetFile", into = "OffsetFile")]
pub struct OffsetTable {
    data_version: DataVersion,
    /// By `topic@group`. Java may have stored a negative number, which means "none".
    offset_table: HashMap<String, BTreeMap<i32, i64>>,
    bytes: usize,
}

impl OffsetTable {
    /// Returns how many offsets lay past the ends of their queues.
    fn pull_back(&mut self, store: &Store) -> usize {
        let mut count = 0;
        for (key, queues) in &mut self.offset_table {
            for (id, offset) in queues {
                let end = store.bounds(split(key).0, id.cast_unsigned()).end.cast_signed();
                count += usize::from(*offset > end);
                *offset = end.min(*offset);
            }
        }
        count
    }

    fn count_bytes(&mut self) {
        let pairs = self.offset_table.iter();
        self.bytes = pairs
            .map(|(key, queues)| PAIR_OVERHEAD_BYTES + key.len() + QUEUE_BYTES * queues.len())
            .sum();
    }
}

/// Java keeps the offsets of groups that read light queues apart, without a queue id.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OffsetFile {
    data_version: DataVersion,
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    lmq_offset_table: HashMap<String, i64>,
    offset_table: HashMap<String, BTreeMap<i32, i64>>,
}

impl From<OffsetFile> for OffsetTable {
    fn from(OffsetFile { data_version, lmq_offset_table, mut offset_table }: OffsetFile) -> Self {
        offset_table
            .extend(lmq_offset_table.into_iter().map(|(key, offset)| (key, [(0, offset)].into())));
        let mut table = Self { data_version, offset_table, bytes: 0 };
        table.count_bytes();
        table
    }
}

impl From<OffsetTable> for OffsetFile {
    fn from(OffsetTable { data_version, mut offset_table, .. }: OffsetTable) -> Self {
        let light = offset_table.extract_if(|key, queues| {
            split(key).1.starts_with(names::LIGHT_PREFIX) && queues.keys().eq([&0])
        });
        Self {
            data_version,
            lmq_offset_table: light.map(|(key, queues)| (key, queues[&0])).collect(),
            offset_table,
        }
    }
}

#[derive(Debug)]
pub struct Offsets {
    table: Arc<Table<OffsetTable>>,
    store: Arc<Store>,
    pub deliveries: Deliveries,
    /// Resets that no consumer has been told of yet, by [`key`] and queue.
    resets: Mutex<HashMap<(String, QueueId), QueueOffset>>,
}

impl Offsets {
    /// Blocks.
    pub fn recover(table: Arc<Table<OffsetTable>>, store: Arc<Store>) -> io::Result<Arc<Self>> {
        let (deliveries, resets) = Default::default();
        let offsets = Self { table, store, deliveries, resets };
        offsets.rewind().map(|()| Arc::new(offsets))
    }

    /// Pulls offsets back to the ends that survived, durably, before a queue can grow. Blocks.
    pub fn rewind(&self) -> io::Result<()> {
        let count = self.all().pull_back(&self.store);
        if count > 0 {
            tracing::warn!(count, "pulled consumer offsets back to the ends of their queues");
            self.table.update(|table| table.pull_back(&self.store));
            self.table.save(|| Ok(()))?;
        }
        Ok(())
    }

    /// Makes the table that of the master.
    pub fn copy(&self, mut masters: OffsetTable) {
        masters.pull_back(&self.store);
        self.resets.lock().clear();
        if self.table.read().offset_table != masters.offset_table {
            self.table.update(|table| *table = masters);
        }
    }

    /// Takes each offset that a slave has moved further while the master was away.
    pub fn take_back(&self, mut slaves: OffsetTable) {
        slaves.pull_back(&self.store);
        self.table.update(|table| {
            for (key, queues) in slaves.offset_table {
                let own = table.offset_table.entry(key).or_default();
                for (id, offset) in queues {
                    own.entry(id).and_modify(|own| *own = offset.max(*own)).or_insert(offset);
                }
            }
            table.count_bytes();
            table.data_version.advance();
        });
    }

    pub fn get(&self, topic: &str, group: &str, queue_id: QueueId) -> Option<QueueOffset> {
        let offset = *self
            .table
            .read()
            .offset_table
            .get(&key(topic, group))?
            .get(&queue_id.cast_signed())?;
        offset.try_into().ok()
    }

    /// The group's offsets in a topic, indexed by queue id.
    pub fn of_queues(&self, topic: &str, group: &str) -> Vec<Option<QueueOffset>> {
        let (table, mut offsets) = (self.table.read(), Vec::new());
        for (&id, &offset) in table
            .offset_table
            .get(&key(topic, group))
            .into_iter()
            .flat_map(|queues| queues.range(0..=u16::MAX.into()))
        {
            offsets.resize(id as usize, None);
            offsets.push(offset.try_into().ok());
        }
        offsets
    }
    pub fn commit(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> Result<(), Refusal> {
        let (key, id) = (key(topic, group), queue_id.cast_signed());
        let offset = offset.min(self.store.bounds(topic, queue_id).end).cast_signed();
        // Idle consumers repeat their offsets, which must not keep the file being rewritten.
        if self.table.read().offset_table.get(&key).and_then(|queues| queues.get(&id))
            == Some(&offset)
        {
            return Ok(());
        }
        self.table.update(|table| {
            let added =
                growth(&key, table.offset_table.get(&key).map(|queues| queues.contains_key(&id)));
            if added > 0 && table.bytes + added > MAX_TABLE_BYTES {
                return Err(Refusal::system("consumer offsets already take their limit of 80 MiB"));
            }
            table.bytes += added;
            table.offset_table.entry(key).or_default().insert(id, offset);
            table.data_version.advance();
            Ok(())
        })
    }

    /// Two first pops may race to say where a group starts, and the second must not move it.
    pub fn commit_if_absent(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> Result<(), Refusal> {
        let _one_at_a_time = self.resets.lock();
        if self.get(topic, group, queue_id).is_some() {
            Ok(())
        } else {
            self.commit(topic, group, queue_id, offset)
        }
    }

    /// A consumer's own commit, which must not undo a reset that it has not heard of.
    pub fn commit_unless_reset(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> Result<(), Refusal> {
        let resets = self.resets.lock();
        if !resets.is_empty() && resets.contains_key(&(key(topic, group), queue_id)) {
            Ok(())
        } else {
            self.commit(topic, group, queue_id, offset)
        }
    }

    /// Stores `offset`, and keeps it for the group's next pull to be told of.
    pub fn reset(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> Result<(), Refusal> {
        let mut resets = self.resets.lock();
        self.commit(topic, group, queue_id, offset)?;
        resets.insert((key(topic, group), queue_id), offset);
        self.store.queue(topic, queue_id).inspect(|queue| queue.wake_readers());
        Ok(())
    }

    pub fn has_reset(&self, topic: &str, group: &str, queue_id: QueueId) -> bool {
        let resets = self.resets.lock();
        !resets.is_empty() && resets.contains_key(&(key(topic, group), queue_id))
    }

    pub fn take_reset(&self, topic: &str, group: &str, queue_id: QueueId) -> Option<QueueOffset> {
        let mut resets = self.resets.lock();
        if resets.is_empty() { None } else { resets.remove(&(key(topic, group), queue_id)) }
    }

    /// As `consumerOffset.json` has them.
    pub fn all(&self) -> OffsetTable {
        self.table.read().clone()
    }

    pub fn topics_of(&self, group: &str) -> BTreeSet<String> {
        self.select(|(topic, own_group)| (own_group == group).then_some(topic))
    }

    pub fn topics_by_group(&self) -> HashMap<String, BTreeSet<String>> {
        let mut topics = HashMap::<_, BTreeSet<_>>::default();
        for (topic, group) in self.table.read().offset_table.keys().map(|key| split(key)) {
            topics.entry(group.to_owned()).or_default().insert(topic.to_owned());
        }
        topics
    }

    pub fn groups_of(&self, topic: &str) -> BTreeSet<String> {
        self.select(|(own_topic, group)| (own_topic == topic).then_some(group))
    }

    fn select(
        &self,
        pick: impl for<'a> Fn((&'a str, &'a str)) -> Option<&'a str>,
    ) -> BTreeSet<String> {
        self.table
            .read()
            .offset_table
            .keys()
            .filter_map(|key| pick(split(key)))
            .map(str::to_owned)
            .collect()
    }

    /// Forgets each pair of topic and group for which `is_gone` holds.
    pub fn forget(&self, is_gone: impl Fn(&str, &str) -> bool) {
        let keep = |key: &str| !is_gone(split(key).0, split(key).1);
        self.deliveries.retain(keep);
        self.resets.lock().retain(|(key, _), _| keep(key));
        self.table.update(|table| {
            table.offset_table.retain(|key, _| keep(key));
            table.count_bytes();
            table.data_version.advance();
        });
    }

    /// Ready once every change so far is durable. Cancel safe.
    pub async fn saved(&self) -> Result<(), Refusal> {
        self.table.saved().await.map_err(Refusal::system)
    }
}
