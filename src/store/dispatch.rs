//! What a record adds to its queue and to the key index. Appending and recovery both ask here.

use crate::clock::EpochMillis;
use crate::config::DelayLevels;
use crate::message::properties::{KEYS, LIGHT_QUEUES, TAGS, UNIQUE_KEY};
use crate::message::{JavaHash, Properties, QueueId, names, tag_code};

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

/// The kinds of key that a message can be found by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// `UNIQ_KEY` or a word of `KEYS`, which the index does not tell apart.
    Key,
    Tag,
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

    pub fn key_hashes(self, topic: &str) -> impl Iterator<Item = u32> {
        let hasher = KeyHasher::new(topic);
        self.keys().map(move |(kind, key)| hasher.hash(kind, key))
    }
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
/// Hashes `topic#key` and `topic#T#tag` as Java's index does.
#[derive(Debug, Clone, Copy)]
pub struct KeyHasher(JavaHash);

impl KeyHasher {
    pub fn new(topic: &str) -> Self {
        Self(JavaHash::default().then(topic.as_bytes()).then(b"#"))
    }

    pub fn hash(self, kind: KeyKind, key: &[u8]) -> u32 {
        let prefix = if kind == KeyKind::Tag { self.0.then(b"T#") } else { self.0 };
        prefix.then(key).value().checked_abs().unwrap_or(0) as u32
    }
}
