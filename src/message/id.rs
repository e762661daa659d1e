//! The two ids of a message: where it is stored, and the unique key that applications see.

use std::fmt;
use std::net::SocketAddr;

use bytes::BufMut;

use super::LogOffset;
use super::record::put_host;

/// Upper-case hex of a broker's address and port and a log offset. Clients hand the offset back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetId {
    pub store_host: SocketAddr,
    pub log_offset: LogOffset,
}

impl OffsetId {
    /// The log offset in an id's text.
    pub fn log_offset_in(id: &str) -> Option<LogOffset> {
        LogOffset::from_str_radix(
            id.get(id.len().checked_sub(16)?..).filter(|_| matches!(id.len(), 32 | 56))?,
            16,
        )
        .ok()
    }
    pub fn write_to(&self, out: &mut String) {
        let mut bytes = [0; 28];
        let mut rest = &mut bytes[..];
        put_host(&mut rest, self.store_host);
        rest.put_u64(self.log_offset);
        let len = 28 - rest.len();
        push_hex(out, &bytes[..len]);
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_to(&mut text);
        formatter.write_str(&text)
    }
}

/// Makes values for `UNIQ_KEY`: 32 hex digits, shaped like those of the Java client.
#[derive(Debug)]
pub struct UniqueKeys {
    prefix: [u8; 10],
    count: u64,
}

impl Default for UniqueKeys {
    fn default() -> Self {
        let mut prefix = [0; 10];
        fastrand::fill(&mut prefix);
        Self { prefix, count: 0 }
    }
}

impl UniqueKeys {
    pub fn next_key(&mut self) -> String {
        // Java's admin tools read digits 20 to 27 as milliseconds into the month, and search
        // from there on. Counting up from zero keeps that start before the message.
        if self.count > u64::from(u16::MAX) {
            *self = Self::default();
        }
        let mut key = String::with_capacity(32);
        push_hex(&mut key, &self.prefix);
        push_hex(&mut key, &self.count.to_be_bytes()[2..]);
        self.count += 1;
        key
    }
}

fn push_hex(out: &mut String, bytes: &[u8]) {
    let digit = |nibble: u8| char::from(b"0123456789ABCDEF"[usize::from(nibble & 0xF)] & 0x7F);
    out.reserve(bytes.len() * 2);
    for byte in bytes {
        out.push(digit(byte >> 4));
        out.push(digit(*byte));
    }
}
