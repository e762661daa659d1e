//! The record: one stored message. All integers are big-endian.
//!
//! ```text
//!  0 size: u32        20 queue offset: u64   48 born host: 4|16 + u32 port
//!  4 magic: u32       28 log offset: u64     56 store time: i64
//!  8 body CRC: u32    36 sysFlag: i32        64 store host: 4|16 + u32 port
//! 12 queue id: u32    40 born time: i64      72 reconsume times: i32
//! 16 user flag: i32                          76 prepared offset: u64
//! 84 u32 + body | u8 (V2: u16) + topic | u16 + properties
//! ```
//!
//! Positions from 56 on are for IPv4 hosts. Our records end in the property `__CRC32#`: ten
//! decimal digits, least significant first, of the masked CRC of every byte before the property.

use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut, TryGetError};
use crc32fast::Hasher;

use super::properties::{MAX_LEN as MAX_PROPERTIES_LEN, NAME_END, RECORD_CRC, VALUE_END};
use super::{
    CRC_MASK, LogOffset, OffsetId, Properties, PropertyList, QueueId, QueueOffset, masked_crc,
};
use crate::clock::EpochMillis;

pub const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Only for topics over 127 bytes, because brokers before 5.1 take it for the end of the log.
pub const MAGIC_V2: u32 = 0xDAA3_20AB;
/// A record with IPv4 hosts and nothing in its body, topic or properties.
pub const MIN_LEN: usize = 91;
pub const CHECKSUM_LEN: usize = 20;
/// Joining checksums takes about as long as going over this much again.
const MIN_JOINED_BODY_BYTES: usize = 4096;

/// Bits of a record's `sysFlag`.
pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const MULTI_TAGS: i32 = 0x2;
    pub const TRANSACTION: i32 = 0xC;
    pub const PREPARED: i32 = 0x4;
    pub const COMMIT: i32 = 0x8;
    pub const ROLLBACK: i32 = 0xC;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    pub const INNER_BATCH: i32 = 0xC0;
    pub const CODEC: i32 = 0x700;
}

/// A message on its way into the log.
#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub queue_id: QueueId,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_ms: EpochMillis,
    pub born_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: LogOffset,
    pub body: &'a [u8],
    pub properties: &'a PropertyList,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unencodable {
    #[error("properties of {0} bytes exceed the limit of {MAX_PROPERTIES_LEN}")]
    Properties(usize),
    #[error("a topic name of {0} bytes exceeds the limit of 255")]
    Topic(usize),
}

impl Message<'_> {
    /// Appends the record, complete but for what [`seal`] fills in.
    pub fn encode(&self, store_host: SocketAddr, out: &mut Vec<u8>) -> Result<(), Unencodable> {
        let properties = self.properties.view().0;
        if properties.len() > MAX_PROPERTIES_LEN {
            return Err(Unencodable::Properties(properties.len()));
        }
        let topic_len = self.topic.len();
        let topic_len = u8::try_from(topic_len).map_err(|_| Unencodable::Topic(topic_len))?;
        let long_topic = topic_len > 127;
        let mut flags = self.sys_flag & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6);
        for (host, bit) in
            [(self.born_host, sys_flag::BORN_HOST_V6), (store_host, sys_flag::STORE_HOST_V6)]
        {
            if host.is_ipv6() {
                flags |= bit;
            }
        }

        let (start, body_crc) = (out.len(), crc32fast::hash(self.body));
        out.reserve(160 + self.body.len() + self.topic.len() + properties.len());
        out.put_u32(0);
        out.put_u32(if long_topic { MAGIC_V2 } else { MAGIC_V1 });
        out.put_u32(body_crc & CRC_MASK);
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.extend_from_slice(&[0; 16]);
        out.put_i32(flags);
        out.put_i64(self.born_ms);
        put_host(out, self.born_host);
        out.put_i64(0);
        put_host(out, store_host);
        out.put_i32(self.reconsume_times);
        out.put_u64(self.prepared_offset);
        out.put_u32(self.body.len() as u32);
        out.extend_from_slice(self.body);
        if long_topic {
            out.push(0);
        }
        out.push(topic_len);
        out.extend_from_slice(self.topic.as_bytes());
        out.put_u16((properties.len() + CHECKSUM_LEN) as u16);
        out.extend_from_slice(properties);
        // Unmasked, for `seal`, which writes over it.
        out.put_u32(body_crc);
        out.extend_from_slice(&[0; CHECKSUM_LEN - 4]);
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
        Ok(())
    }
}

/// Gives a record from [`Message::encode`] its place and time, and then its checksum.
pub fn seal(record: &mut [u8], queue_offset: QueueOffset, log_offset: LogOffset, now: EpochMillis) {
    record[20..28].copy_from_slice(&queue_offset.to_be_bytes());
    record[28..36].copy_from_slice(&log_offset.to_be_bytes());
    let time_at = if i32::from(record[39]) & sys_flag::BORN_HOST_V6 == 0 { 56 } else { 68 };
    record[time_at..time_at + 8].copy_from_slice(&now.to_be_bytes());
    let (covered, checksum) = record.split_at_mut(record.len() - CHECKSUM_LEN);
    let (head, mut rest) = covered.split_at(head_len(covered[39].into()));
    let (mut crc, body_len) = (Hasher::new(), (&head[head.len() - 4..]).get_u32() as usize);
    if body_len < MIN_JOINED_BODY_BYTES {
        rest = covered;
    } else {
        // This runs in the log's serial step, whose time must not grow with the body.
        crc.update(head);
        crc.combine(&Hasher::new_with_initial_len((&checksum[..]).get_u32(), body_len as u64));
        rest = &rest[body_len..];
    }
    crc.update(rest);
    checksum.copy_from_slice(&checksum_property(crc.finalize()));
}

/// How many bytes lie before the body.
pub(super) fn head_len(flags: i32) -> usize {
    88 + 12 * (flags & (sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6)).count_ones() as usize
}

/// Appends `record`, which is not yet sealed, with one more property, for which it must have room.
pub fn with_property(
    record: &[u8],
    properties_len: usize,
    name: &str,
    value: &str,
    out: &mut Vec<u8>,
) {
    let (start, added) = (out.len(), name.len() + value.len() + 2);
    let (before, properties) = record.split_at(record.len() - CHECKSUM_LEN - properties_len);
    out.extend_from_slice(&before[..before.len() - 2]);
    out.put_u16((properties.len() + added) as u16);
    for part in [
        &properties[..properties_len],
        name.as_bytes(),
        &[NAME_END],
        value.as_bytes(),
        &[VALUE_END],
        &properties[properties_len..],
    ] {
        out.extend_from_slice(part);
    }
    (&mut out[start..]).put_u32((record.len() + added) as u32);
}

#[inline]
pub(super) fn checksum_property(crc: u32) -> [u8; CHECKSUM_LEN] {
    let mut property = [VALUE_END; CHECKSUM_LEN];
    property[..8].copy_from_slice(RECORD_CRC.as_bytes());
    property[8] = NAME_END;
    // In two halves, whose divisions need not wait for each other.
    let mut halves = [(crc & CRC_MASK) % 100_000, (crc & CRC_MASK) / 100_000];
    for place in 0..5 {
        for (half, first) in halves.iter_mut().zip([9, 14]) {
            property[first + place] = b'0' + (*half % 10) as u8;
            *half /= 10;
        }
    }
    property
}

/// The record that `bytes` were sealed as, if one flipped bit is all that is wrong with them.
pub fn mended(bytes: &[u8]) -> Option<Vec<u8>> {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    let (covered, checksum) = bytes.split_at(bytes.len().checked_sub(CHECKSUM_LEN)?);
    let expected = checksum_property(masked_crc(covered));
    if checksum.iter().zip(expected).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() == 1 {
        return Some([covered, &expected].concat());
    }
    let digits = checksum[9..19].iter().rev();
    let stored =
        digits.fold(0_u32, |crc, digit| crc.wrapping_mul(10).wrapping_add((digit & 15).into()));
    // A flip changes a CRC by an amount that depends only on its distance from the end.
    let changes = std::iter::successors(Some(POLYNOMIAL), |change| {
        Some(change >> 1 ^ ((change & 1) * POLYNOMIAL))
    });
    let difference = stored ^ masked_crc(covered);
    let (bit, _) = (0..8 * covered.len())
        .rev()
        .zip(changes)
        .find(|(_, change)| change & CRC_MASK == difference)?;
    let mut mended = bytes.to_vec();
    mended[bit / 8] ^= 1 << (bit % 8);
    Some(mended)
}

#[inline]
pub(super) fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
    }
    out.put_u32(host.port().into());
}

#[inline(always)]
fn get_host(bytes: &mut &[u8], v6: bool) -> Result<SocketAddr, TryGetError> {
    let ip = match v6 {
        true => IpAddr::V6(bytes.try_get_u128()?.into()),
        false => IpAddr::V4(bytes.try_get_u32()?.into()),
    };
    Ok(SocketAddr::new(ip, bytes.try_get_u32()? as u16))
}

/// Why some bytes are not an intact record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("its magic number is wrong")]
    Magic,
    #[error("its lengths do not add up")]
    Lengths,
    #[error("its topic is not text")]
    Topic,
    #[error("its body does not match its checksum")]
    BodyChecksum,
    #[error("it does not match its checksum")]
    RecordChecksum,
    #[error("it belongs somewhere else")]
    Position,
}

impl From<TryGetError> for Damage {
    fn from(_: TryGetError) -> Self {
        Self::Lengths
    }
}

/// A view of a stored record.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    body_crc: u32,
    pub queue_id: QueueId,
    pub flag: i32,
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub sys_flag: i32,
    pub born_ms: EpochMillis,
    pub born_host: SocketAddr,
    pub store_ms: EpochMillis,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: LogOffset,
    pub body: &'a [u8],
    pub topic: &'a str,
    pub properties: Properties<'a>,
}

impl<'a> Record<'a> {
    /// Reads the record at the start of `bytes`, checking its shape but no checksum.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let mut head = bytes;
        let (size, magic) = (head.try_get_u32()? as usize, head.try_get_u32()?);
        if magic != MAGIC_V1 && magic != MAGIC_V2 {
            return Err(Damage::Magic);
        }
        let rest = &mut bytes.get(8..size).ok_or(Damage::Lengths)?;
        let take = |rest: &mut &'a [u8], len: usize| rest.split_off(..len).ok_or(Damage::Lengths);
        let (body_crc, queue_id, flag) =
            (rest.try_get_u32()?, rest.try_get_u32()?, rest.try_get_i32()?);
        let (queue_offset, log_offset) = (rest.try_get_u64()?, rest.try_get_u64()?);
        let flags = rest.try_get_i32()?;
        let record = Self {
            bytes: &bytes[..size],
            body_crc,
            queue_id,
            flag,
            queue_offset,
            log_offset,
            sys_flag: flags,
            born_ms: rest.try_get_i64()?,
            born_host: get_host(rest, flags & sys_flag::BORN_HOST_V6 != 0)?,
            store_ms: rest.try_get_i64()?,
            store_host: get_host(rest, flags & sys_flag::STORE_HOST_V6 != 0)?,
            reconsume_times: rest.try_get_i32()?,
            prepared_offset: rest.try_get_u64()?,
            body: {
                let len = rest.try_get_u32()?;
                take(rest, len as usize)?
            },
            topic: {
                let len =
                    if magic == MAGIC_V2 { rest.try_get_u16()? } else { rest.try_get_u8()?.into() };
                str::from_utf8(take(rest, len.into())?).map_err(|_| Damage::Topic)?
            },
            properties: {
                let len = rest.try_get_u16()?;
                Properties(take(rest, len.into())?)
            },
        };
        if rest.is_empty() { Ok(record) } else { Err(Damage::Lengths) }
    }

    /// The records that lie back to back in `bytes`. It ends after the first error.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, Damage>> {
        std::iter::from_fn(move || {
            let record = (!bytes.is_empty()).then(|| Self::parse(bytes))?;
            bytes = record.as_ref().map_or(&[], |record| &bytes[record.bytes.len()..]);
            Some(record)
        })
    }

    /// The check for a record that Java wrote, which may carry the checksum of an earlier copy.
    pub fn verify_body(&self) -> Result<(), Damage> {
        (masked_crc(self.body) == self.body_crc).then_some(()).ok_or(Damage::BodyChecksum)
    }

    /// Whether it ends like a record that went through [`seal`].
    pub fn has_checksum(&self) -> bool {
        self.bytes[self.bytes.len() - CHECKSUM_LEN..].starts_with(RECORD_CRC.as_bytes())
    }

    /// The check for a record that went through [`seal`]. It covers every byte.
    pub fn verify_whole(&self) -> Result<(), Damage> {
        let (covered, checksum) = self.bytes.split_at(self.bytes.len() - CHECKSUM_LEN);
        let is_intact = checksum == checksum_property(masked_crc(covered));
        is_intact.then_some(()).ok_or(Damage::RecordChecksum)
    }

    pub fn id(&self) -> OffsetId {
        OffsetId { store_host: self.store_host, log_offset: self.log_offset }
    }

    /// Appends this record as if it had been stored for another topic, for a client to see.
    pub fn encode_as(
        &self,
        topic: &str,
        queue_id: QueueId,
        properties: &PropertyList,
        out: &mut Vec<u8>,
    ) -> Result<(), Unencodable> {
        let start = out.len();
        let message = Message {
            prepared_offset: self.prepared_offset,
            ..self.copy_to(topic, queue_id, properties)
        };
        message.encode(self.store_host, out)?;
        seal(&mut out[start..], self.queue_offset, self.log_offset, self.store_ms);
        Ok(())
    }
    /// The same message, to be stored again elsewhere.
    pub fn copy_to(
        &self,
        topic: &'a str,
        queue_id: QueueId,
        properties: &'a PropertyList,
    ) -> Message<'a> {
        Message {
            topic,
            queue_id,
            flag: self.flag,
            sys_flag: self.sys_flag,
            born_ms: self.born_ms,
            born_host: self.born_host,
            reconsume_times: self.reconsume_times,
            prepared_offset: 0,
            body: self.body,
            properties,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(topic: &str, host: &str, properties: &PropertyList) -> Result<Vec<u8>, Unencodable> {
        let host = host.parse().unwrap();
        let message = Message {
            topic,
            queue_id: 3,
            flag: -7,
            sys_flag: sys_flag::COMPRESSED | sys_flag::BORN_HOST_V6,
            born_ms: 11,
            born_host: host,
            reconsume_times: 2,
            prepared_offset: 5,
            body: b"body",
            properties,
        };
        let mut bytes = Vec::new();
        message.encode(host, &mut bytes)?;
        seal(&mut bytes, 42, 4096, 99);
        Ok(bytes)
    }

    #[test]
    fn long_topics_and_ipv6_hosts_read_back() {
        let long = "t".repeat(128);
        for (topic, host) in [("T", "10.0.0.1:80"), ("T", "[::1]:80"), (&long, "10.0.0.1:80")] {
            let bytes = sealed(topic, host, &PropertyList::default()).unwrap();
            let record = Record::parse(&bytes).unwrap();
            assert_eq!((record.topic, record.body), (topic, &b"body"[..]));
            assert_eq!((record.queue_offset, record.log_offset, record.store_ms), (42, 4096, 99));
            assert_eq!(record.born_host.to_string(), host);
            assert_eq!(record.verify_whole().and(record.verify_body()), Ok(()));
        }
    }

    #[test]
    fn a_joined_checksum_is_that_of_the_whole_record() {
        let (host, properties) = ("[::1]:80".parse().unwrap(), &PropertyList::default());
        let model = sealed("T", "[::1]:80", properties).unwrap();
        for len in [MIN_JOINED_BODY_BYTES - 1, MIN_JOINED_BODY_BYTES, 70_001, 70_002, 70_003] {
            let (body, mut staged, mut bytes) = (&vec![7; len], Vec::new(), Vec::new());
            let message = Record::parse(&model).unwrap().copy_to("T", 0, properties);
            Message { body, ..message }.encode(host, &mut staged).unwrap();
            with_property(&staged, 0, "late", "1", &mut bytes);
            for record in [&mut staged, &mut bytes] {
                seal(record, 1, 2, 3);
                assert_eq!(Record::parse(record).unwrap().verify_whole(), Ok(()), "{len}");
            }
        }
    }

    #[test]
    fn a_flip_of_any_bit_is_noticed_and_found() {
        let mut bytes = sealed("T", "10.0.0.1:80", &PropertyList::default()).unwrap();
        let intact = bytes.clone();
        for bit in 0..bytes.len() * 8 {
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Record::parse(&bytes).and_then(|r| r.verify_whole()).is_err(), "bit {bit}");
            assert_eq!(mended(&bytes).as_ref(), Some(&intact), "bit {bit}");
            bytes[bit / 8] ^= 1 << (bit % 8);
        }
    }

    #[test]
    fn properties_leave_room_for_the_checksum() {
        let of_len = |len: usize| {
            let mut properties = PropertyList::default();
            properties.push("p", "v".repeat(len - 3));
            sealed("T", "10.0.0.1:80", &properties)
        };
        assert_eq!(Record::parse(&of_len(32_747).unwrap()).unwrap().properties.0.len(), 32_767);
        assert_eq!(of_len(32_748), Err(Unencodable::Properties(32_748)));
    }
}
