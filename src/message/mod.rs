//! What a message is: names, offsets, properties, ids, and the record that holds them.
//!
//! A record has the same bytes in the commit log and in a pull reply. Nothing here does I/O.

mod batch;
mod body;
mod bytewise;
mod ends;
mod id;
pub mod names;
pub mod properties;
pub mod record;

pub use batch::{BatchEntry, MalformedBatch, batch_entries};
pub use body::expand_body;
pub use bytewise::position_of;
pub use ends::Ends;
pub use id::{OffsetId, UniqueKeys};
pub use properties::{Properties, PropertyList};
pub use record::{Message, Record};

/// A byte position in the commit log; RocketMQ's "physical offset".
pub type LogOffset = u64;
/// A message's number within its queue.
pub type QueueOffset = u64;
pub type QueueId = u32;

const CRC_MASK: u32 = 0x7FFF_FFFF;

/// Java's `String.hashCode`, which names tags in queues and keys in the index.
#[derive(Debug, Clone, Copy, Default)]
pub struct JavaHash(i32);

impl JavaHash {
    /// The hash of the text so far followed by the UTF-8 `text`.
    #[must_use]
    pub fn then(self, text: &[u8]) -> Self {
        let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        // Eight units a step: pairs, then pairs of pairs, each in its own lane of one word.
        let leap = |hash: i32, word: u64| {
            let (bytes, halves) = (0x00FF_00FF_00FF_00FF, 0x0000_FFFF_0000_FFFF);
            let pairs = (word & bytes) * 31 + (word >> 8 & bytes);
            let fours = (pairs & halves) * 31_u64.pow(2) + (pairs >> 16 & halves);
            let eight =
                (fours as i32).wrapping_mul(31_i32.pow(4)).wrapping_add((fours >> 32) as i32);
            hash.wrapping_mul(31_i32.wrapping_pow(8)).wrapping_add(eight)
        };
        let ((words, rest), mut hash, mut all_bits) = (text.as_chunks(), self.0, 0);
        for word in words.iter().copied().map(u64::from_le_bytes) {
            (hash, all_bits) = (leap(hash, word), all_bits | word);
        }
        for &byte in rest {
            (hash, all_bits) = (step(hash, byte.into()), all_bits | u64::from(byte));
        }
        if all_bits & bytewise::TOP_BITS != 0 {
            hash = String::from_utf8_lossy(text).encode_utf16().fold(self.0, step);
        }
        Self(hash)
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
    crc32fast::hash(bytes) & CRC_MASK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_hash_over_utf16_units_and_keep_their_sign() {
        assert_eq!(tag_code(b"TagA"), 2_598_919);
        assert_eq!(tag_code("订单".as_bytes()), 0x8BA2 * 31 + 0x5355);
        assert_eq!(tag_code("😀".as_bytes()), 0xD83D * 31 + 0xDE00);
        assert_eq!(tag_code("订单订".as_bytes()), (0x8BA2 * 31 + 0x5355) * 31 + 0x8BA2);
        assert_eq!(tag_code(b"polygenelubricants"), i64::from(i32::MIN));
    }
}
