//! What a record adds to its queue and to the key index. Appending and recovery both ask here.

use std::ops::Range;

use super::index_file::Key;
use super::keys::{KeyHasher, KeyKind};
use super::queue_files::Entry;
use crate::clock::EpochMillis;
use crate::config::{DelayLevels, StoreConfig};
use crate::message::properties::{KEYS, LIGHT_OFFSETS, LIGHT_QUEUES, TAGS, UNIQUE_KEY};
use crate::message::record::sys_flag;
use crate::message::{Properties, QueueId, QueueOffset, Record, names, tag_code};

/// How many messages Java has wrapped in one record of a batch queue.
const WRAPPED_COUNT: &str = "INNER_NUM";
/// Nothing guards this field in a record from Java, and a queue's bytes are reckoned from it.
const MAX_QUEUE_OFFSET: QueueOffset = 1 << 54;

/// A queue entry's tag code, which for a delayed message is known only once it has a store time.
#[derive(Debug, Clone, Copy)]
pub enum TagCode {
    Hash(i64),
    DueAfterMillis(i64),
}

impl TagCode {
    pub fn at(self, store_ms: EpochMillis) -> i64 {
        match self {
            Self::Hash(hash) => hash,
            Self::DueAfterMillis(delay) => store_ms.saturating_add(delay),
        }
    }
}

/// The properties that the store looks at.
#[derive(Debug, Clone, Copy)]
pub struct Labels<'a> {
    unique_key: Option<&'a [u8]>,
    keys: Option<&'a [u8]>,
    tag: Option<&'a [u8]>,
}

impl<'a> Labels<'a> {
    pub fn of(properties: Properties<'a>) -> Self {
        let [unique_key, keys, tag] = properties.pick([UNIQUE_KEY, KEYS, TAGS]);
        Self { unique_key, keys, tag }
    }

    pub fn tag_code(self, topic: &str, queue_id: QueueId, levels: &DelayLevels) -> TagCode {
        match topic {
            names::SCHEDULE_TOPIC => {
                TagCode::DueAfterMillis(levels.of_queue(queue_id).as_millis() as i64)
            }
            _ => TagCode::Hash(self.tag.map_or(0, tag_code)),
        }
    }

    pub fn keys(self) -> impl Iterator<Item = (KeyKind, &'a [u8])> {
        let words = self.keys.into_iter().flat_map(|keys| keys.split(|&byte| byte == b' '));
        let keys = self.unique_key.into_iter().chain(words.filter(|word| !word.is_empty()));
        keys.map(|key| (KeyKind::Key, key)).chain(self.tag.map(|tag| (KeyKind::Tag, tag)))
    }

    pub fn key_hashes(self, hasher: KeyHasher) -> impl Iterator<Item = u32> {
        self.keys().map(move |(kind, key)| hasher.hash(kind, key))
    }
}

/// A stored record, as queues and index see it.
#[derive(Debug, Clone, Copy)]
pub struct Dispatch<'r, 'a> {
    record: &'r Record<'a>,
    labels: Labels<'a>,
}

impl<'r, 'a> Dispatch<'r, 'a> {
    pub fn of(record: &'r Record<'a>) -> Self {
        Self { record, labels: Labels::of(record.properties) }
    }

    pub fn entry(self, config: &StoreConfig) -> Entry {
        let Record { topic, queue_id, log_offset, store_ms, bytes, .. } = *self.record;
        let tag_code = self.labels.tag_code(topic, queue_id, &config.delay_levels).at(store_ms);
        Entry { log_offset, size: bytes.len() as u32, tag_code }
    }

    /// Each queue that the record is in, with its offsets there.
    pub fn places(
        self,
        config: &StoreConfig,
    ) -> impl Iterator<Item = (&'a str, QueueId, Range<QueueOffset>)> {
        let Record { topic, queue_id, queue_offset, properties, sys_flag: flags, .. } =
            *self.record;
        let is_queued =
            !matches!(flags & sys_flag::TRANSACTION, sys_flag::PREPARED | sys_flag::ROLLBACK);
        let count =
            is_wrapped(self.record).then(|| properties.parse::<u16>(WRAPPED_COUNT)).flatten();
        let light_offsets = config.light_queues.then(|| properties.get(LIGHT_OFFSETS)).flatten();
        let light = light_offsets.into_iter().flat_map(move |offsets| {
            light_queue_names(topic, properties).zip(offsets.split(',')).filter_map(
                |((name, is_light), offset)| {
                    Some((name, 0, offset.parse().ok().filter(|_| is_light)?, 1))
                },
            )
        });
        let places = [(topic, queue_id, queue_offset, count.unwrap_or(1))].into_iter().chain(light);
        places
            .filter(move |(topic, _, first, _)| {
                is_queued && names::is_directory_name(topic) && *first < MAX_QUEUE_OFFSET
            })
            .map(|(topic, id, first, count)| (topic, id, first..first + u64::from(count)))
    }

    pub fn keys(self) -> impl Iterator<Item = Key> {
        let Record { topic, log_offset, store_ms, .. } = *self.record;
        self.labels.key_hashes(KeyHasher::new(topic)).map(move |hash| Key {
            hash,
            log_offset,
            store_ms,
        })
    }
}

/// Whether the body is a whole batch of messages.
pub fn is_wrapped(record: &Record<'_>) -> bool {
    record.sys_flag & sys_flag::INNER_BATCH == sys_flag::INNER_BATCH
}

/// The names in a record's list of light queues, each with whether it is one. Java leaves a gap
/// in the list of offsets for any that is not.
pub fn light_queue_names<'a>(
    topic: &str,
    properties: Properties<'a>,
) -> impl Iterator<Item = (&'a str, bool)> {
    let list = properties.get(LIGHT_QUEUES).filter(|_| names::feeds_light_queues(topic));
    list.into_iter()
        .flat_map(|list| list.split(','))
        .map(|name| (name, name.starts_with(names::LIGHT_PREFIX)))
}
