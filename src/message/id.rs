//! The two ids of a message: where it is stored, and the unique key that applications see.

use std::fmt;
use std::net::SocketAddr;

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

    /// Appends the ids of `offsets`, with commas between them.
    pub fn write_list(
        host: SocketAddr,
        offsets: impl Iterator<Item = LogOffset>,
        out: &mut Vec<u8>,
    ) {
        let mut bytes = [0; 20];
        let mut rest = &mut bytes[..];
        put_host(&mut rest, host);
        let host_len = 20 - rest.len();
        let host = bytes.map(hex);
        for offset in offsets {
            out.extend_from_slice(host[..host_len].as_flattened());
            out.extend_from_slice(offset.to_be_bytes().map(hex).as_flattened());
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        Self::write_list(self.store_host, [self.log_offset].into_iter(), &mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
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
        let count = self.count.to_be_bytes();
        let digits: Vec<_> = self.prefix.iter().chain(&count[2..]).copied().map(hex).collect();
        self.count += 1;
        String::from_utf8(digits.into_flattened()).unwrap_or_default()
    }
}

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 0xF].map(|nibble| b"0123456789ABCDEF"[usize::from(nibble)])
}
