//! The frames of the HA port. Controller mode puts a state in front of each: 1 or 2.
//!
//! ```text
//! classic     report:   end of the slave's log: u64
//!             transfer: offset: u64 | length: u32 | bytes
//!
//! controlled  hello:    1: u32 | from the last file: u16 | learner: u16 | broker id: u64
//!             welcome:  1: u32 | length: u32 | end of the log: u64 | last epoch: u32
//!                       | each epoch: u32 and its start: u64
//!             report:   2: u32 | end of the slave's log: u64
//!             transfer: 2: u32 | length: u32 | offset: u64 | epoch: u32 | its start: u64
//!                       | confirmed up to: u64 | bytes
//! ```
//!
//! A transfer without bytes is a heartbeat. None crosses the end of a file or of an epoch.

use std::io;

use bytes::{Buf, BufMut};

use super::epochs::Epoch;
use crate::message::LogOffset;

const HANDSHAKE: u32 = 1;
const TRANSFER: u32 = 2;
pub const HELLO_LEN: usize = 16;
pub const WELCOME_HEAD_LEN: usize = 20;
const EPOCH_LEN: usize = 12;
/// What a Java slave can take, and so more than any master sends.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Classic,
    Controlled,
}

#[derive(Debug, Clone, Copy)]
pub struct Hello {
    pub starts_at_last_file: bool,
    pub is_learner: bool,
    pub id: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    /// A Java master without a log file sends -1.
    pub offset: LogOffset,
    pub len: usize,
    /// In controller mode: the epoch, and how far the log is confirmed.
    pub standing: Option<(Epoch, LogOffset)>,
}

fn expect_state(bytes: &mut &[u8], state: u32) -> io::Result<()> {
    match bytes.get_u32() == state {
        true => Ok(()),
        false => Err(io::Error::other(
            "the peer speaks another HA protocol; enableControllerMode must be the same in a group, and needs 5.1.1 or later",
        )),
    }
}

fn body_len(bytes: &mut &[u8]) -> io::Result<usize> {
    let len = Some(bytes.get_u32() as usize).filter(|len| *len <= MAX_BODY_BYTES);
    len.ok_or_else(|| io::Error::other("the master announces a frame of over 4 MiB"))
}

impl Hello {
    pub fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u32(HANDSHAKE);
        out.put_u16(self.starts_at_last_file.into());
        out.put_u16(self.is_learner.into());
        out.put_u64(self.id);
        out
    }

    pub fn decode(bytes: &[u8; HELLO_LEN]) -> io::Result<Self> {
        let bytes = &mut &bytes[..];
        expect_state(bytes, HANDSHAKE)?;
        let (starts_at_last_file, is_learner) = (bytes.get_u16() == 1, bytes.get_u16() == 1);
        Ok(Self { starts_at_last_file, is_learner, id: bytes.get_u64() })
    }
}

pub fn encode_welcome(end: LogOffset, epochs: &[Epoch]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u32(HANDSHAKE);
    out.put_u32((epochs.len() * EPOCH_LEN) as u32);
    out.put_u64(end);
    out.put_u32(epochs.last().map_or(u32::MAX, |last| last.number));
    for epoch in epochs {
        out.put_u32(epoch.number);
        out.put_u64(epoch.start);
    }
    out
}

/// The length of the list of epochs that follows, and the end of the master's log.
pub fn decode_welcome_head(bytes: &[u8; WELCOME_HEAD_LEN]) -> io::Result<(usize, LogOffset)> {
    let bytes = &mut &bytes[..];
    expect_state(bytes, HANDSHAKE)?;
    Ok((body_len(bytes)?, bytes.get_u64()))
}

pub fn decode_epochs(bytes: &[u8]) -> Vec<Epoch> {
    let decode = |mut entry: &[u8]| Epoch { number: entry.get_u32(), start: entry.get_u64() };
    bytes.as_chunks::<EPOCH_LEN>().0.iter().map(|entry| decode(entry)).collect()
}

impl Dialect {
    pub fn report_len(self) -> usize {
        if self == Self::Classic { 8 } else { 12 }
    }

    pub fn transfer_head_len(self) -> usize {
        if self == Self::Classic { 12 } else { 36 }
    }

    pub fn encode_report(self, end: LogOffset) -> Vec<u8> {
        let mut out = Vec::with_capacity(12);
        if self == Self::Controlled {
            out.put_u32(TRANSFER);
        }
        out.put_u64(end);
        out
    }

    /// `bytes` has [`Dialect::report_len`].
    pub fn decode_report(self, mut bytes: &[u8]) -> io::Result<LogOffset> {
        if self == Self::Controlled {
            expect_state(&mut bytes, TRANSFER)?;
        }
        Ok(bytes.get_u64())
    }

    /// `bytes` has [`Dialect::transfer_head_len`].
    pub fn decode_transfer(self, mut bytes: &[u8]) -> io::Result<Transfer> {
        let bytes = &mut bytes;
        if self == Self::Classic {
            return Ok(Transfer { offset: bytes.get_u64(), len: body_len(bytes)?, standing: None });
        }
        expect_state(bytes, TRANSFER)?;
        let (len, offset) = (body_len(bytes)?, bytes.get_u64());
        let epoch = Epoch { number: bytes.get_u32(), start: bytes.get_u64() };
        let confirmed = bytes.get_i64().max(0).cast_unsigned();
        Ok(Transfer { offset, len, standing: Some((epoch, confirmed)) })
    }
}

impl Transfer {
    pub fn encode_head(self, out: &mut Vec<u8>) {
        let Some((epoch, confirmed)) = self.standing else {
            out.put_u64(self.offset);
            return out.put_u32(self.len as u32);
        };
        out.put_u32(TRANSFER);
        out.put_u32(self.len as u32);
        out.put_u64(self.offset);
        out.put_u32(epoch.number);
        out.put_u64(epoch.start);
        out.put_u64(confirmed);
    }
}
