//! What a message is: names, offsets, properties, ids, and the record that holds them.
//!
//! A record has the same bytes in the commit log and in a pull reply. Nothing here does I/O.

mod batch;
mod body;
mod id;
pub mod names;
pub mod properties;
pub mod record;

pub use batch::{BatchEntry, MalformedBatch, batch_entries};
pub use body::expand_body;
pub use id::{OffsetId, UniqueKeys};
pub use properties::{Properties, PropertyList};
pub use record::{Message, Record};

/// A byte position in the commit log; RocketMQ's "physical offset".
pub type LogOffset = u64;
/// A message's number within its queue.
pub type QueueOffset = u64;
pub type QueueId = u32;

/// Java's `String.hashCode`, which names tags in queues and keys in the index.
#[derive(Debug, Clone, Copy, Default)]
pub struct JavaHash(i32);

impl JavaHash {
    /// The hash of the text so far followed by the UTF-8 `text`.
    #[must_use]
    pub fn then(self, text: &[u8]) -> Self {
        let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        Self(if text.is_ascii() {
            // Eight units a step, so that the multiplications need not wait for each other.
            let (chunks, rest) = text.as_chunks::<8>();
            let of_bytes =
                |hash, bytes: &[u8]| bytes.iter().map(|&byte| byte.into()).fold(hash, step);
            let weighted = |chunk: &[u8; 8]| {
                (0..8)
                    .map(|at| i32::from(chunk[at]).wrapping_mul(31_i32.wrapping_pow(7 - at as u32)))
                    .fold(0, i32::wrapping_add)
            };
            let leap = |hash: i32, chunk| {
                hash.wrapping_mul(31_i32.wrapping_pow(8)).wrapping_add(weighted(chunk))
            };
            of_bytes(chunks.iter().fold(self.0, leap), rest)
        } else {
            String::from_utf8_lossy(text).encode_utf16().fold(self.0, step)
        })
    }

    pub fn value(self) -> i32 {
        self.0
    }
}

/// What a consume queue entry holds for a tag. An empty tag gives 0, like no tag.
pub fn tag_code(tag: &[u8]) -> i64 {
    JavaHash::default().then(tag).value().into()
}

/// CRC-32 without its top bit, the form that RocketMQ uses everywhere.
pub fn masked_crc(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes) & 0x7FFF_FFFF
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_hash_over_utf16_units_and_keep_their_sign() {
        assert_eq!(tag_code(b"TagA"), 2_598_919);
        assert_eq!(tag_code("订单".as_bytes()), 0x8BA2 * 31 + 0x5355);
        assert_eq!(tag_code("😀".as_bytes()), 0xD83D * 31 + 0xDE00);
        assert_eq!(tag_code(b"polygenelubricants"), i64::from(i32::MIN));
    }
}
