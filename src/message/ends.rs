//! A record's two ends without its body, which are all that a filter needs.

use bytes::Buf;
use crc32fast::Hasher;

use super::record::{CHECKSUM_LEN, MAGIC_V1, checksum_property, head_len, sys_flag};
use super::{LogOffset, Properties, QueueId, QueueOffset};

#[derive(Debug, Clone, Copy)]
pub struct Ends<'a> {
    /// All before the body, and all after it.
    head: &'a [u8],
    tail: &'a [u8],
    body_crc: u32,
    body_len: usize,
    pub queue_id: QueueId,
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub topic: &'a [u8],
    pub properties: Properties<'a>,
}

impl<'a> Ends<'a> {
    pub const HEAD_BYTES: usize = 112;
    /// Enough for the topic and properties of most messages.
    pub const TAIL_BYTES: usize = 336;
    pub const BYTES: usize = Self::HEAD_BYTES + Self::TAIL_BYTES;

    /// `bytes` are the first and last of a record of `len` bytes. `None` unless they hold all but
    /// the body of a single message.
    pub fn parse(bytes: &'a [u8; Ends::BYTES], len: usize) -> Option<Self> {
        let (first, last) = bytes.split_at(Self::HEAD_BYTES);
        let (u32_at, u64_at) = (|at| (&first[at..]).get_u32(), |at| (&first[at..]).get_u64());
        let flags = u32_at(36).cast_signed();
        if (u32_at(0) as usize, u32_at(4), flags & sys_flag::INNER_BATCH) != (len, MAGIC_V1, 0) {
            return None;
        }
        let head = &first[..head_len(flags)];
        let body_len = u32_at(head.len() - 4) as usize;
        let tail = &last[last.len().checked_sub(len.checked_sub(head.len() + body_len)?)?..];
        let (topic_len, rest) = tail.split_first()?;
        let (topic, mut rest) = rest.split_at_checked((*topic_len).into())?;
        (usize::from(rest.try_get_u16().ok()?) == rest.len()).then(|| Self {
            head,
            tail,
            body_crc: u32_at(8),
            body_len,
            queue_id: u32_at(12),
            queue_offset: u64_at(20),
            log_offset: u64_at(28),
            topic,
            properties: Properties(rest),
        })
    }

    /// The check for a sealed record, with the body's stated checksum in place of the body.
    pub fn is_intact(&self) -> bool {
        let Some((covered, checksum)) = self.tail.split_last_chunk::<CHECKSUM_LEN>() else {
            return false;
        };
        let mut crc = Hasher::new_with_initial(crc32fast::hash(self.head));
        crc.combine(&Hasher::new_with_initial_len(self.body_crc, self.body_len as u64));
        let until_tail = crc.finalize();
        // The stated checksum lacks its top bit. Only a flip in the topic or in a length could pass
        // for the other guess.
        [0, 1 << 31].into_iter().any(|top_bit| {
            let mut crc = Hasher::new_with_initial(until_tail ^ top_bit);
            crc.update(covered);
            checksum_property(crc.finalize()) == *checksum
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::record::seal;
    use crate::message::{Message, PropertyList};

    #[test]
    fn no_flipped_bit_gives_other_properties() {
        let (mut properties, mut random) = (PropertyList::default(), fastrand::Rng::with_seed(1));
        properties.push("amount", "5");
        for (topic, host) in [("T", "10.0.0.1:80"), ("Orders", "[::1]:80")].repeat(4) {
            let body = &vec![random.u8(..); random.usize(400..40_000)];
            let (born_host, properties, mut record) = (host.parse().unwrap(), &properties, vec![]);
            let (queue_id, flag, sys_flag, born_ms, reconsume_times, prepared_offset) =
                Default::default();
            let message = Message {
                topic,
                queue_id,
                flag,
                sys_flag,
                born_ms,
                born_host,
                reconsume_times,
                prepared_offset,
                body,
                properties,
            };
            message.encode(born_host, &mut record).unwrap();
            seal(&mut record, 42, 4096, 99);
            let ends = [&record[..Ends::HEAD_BYTES], &record[record.len() - Ends::TAIL_BYTES..]];
            let mut bytes: [u8; Ends::BYTES] = ends.concat().try_into().unwrap();
            let read = |bytes: &[u8; Ends::BYTES]| {
                let ends = Ends::parse(bytes, record.len()).filter(Ends::is_intact)?;
                Some((ends.queue_offset, ends.log_offset, ends.properties.0.to_vec()))
            };
            let intact = read(&bytes).unwrap();
            assert_eq!((intact.0, intact.1), (42, 4096));
            assert_eq!(Properties(&intact.2).get("amount"), Some("5"));
            for bit in 0..8 * Ends::BYTES {
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert!(read(&bytes).is_none_or(|read| read == intact), "bit {bit}");
                bytes[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }
}
