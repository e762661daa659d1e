//! What a message can be found by, and how the index hashes that.

use crate::message::JavaHash;

/// The kinds of key that a message can be found by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// `UNIQ_KEY` or a word of `KEYS`, which the index does not tell apart.
    Key,
    Tag,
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
