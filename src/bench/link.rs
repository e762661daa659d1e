//! A bare connection to the broker. It costs far less than a client library would, so that the
//! broker is what gets measured.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::plan::BenchError;
use crate::acl::Signer;
use crate::protocol::{Encoding, Envelope, Frame, WriteHeader, decode, encode_head};
use crate::remoting::{Stream, dial};

/// Requests that wait to be written.
#[derive(Debug)]
pub struct Requests {
    encoding: Encoding,
    signer: Signer,
    bytes: Vec<u8>,
}

impl Requests {
    pub fn push(&mut self, code: i32, opaque: i32, header: &impl WriteHeader, body: &[&[u8]]) {
        let envelope = Envelope { encoding: self.encoding, ..Envelope::request(opaque) };
        if self.signer.is_active() {
            let request = Frame::new(code).with_header(header).with_body(body.concat());
            return self.signer.sign(request).encode(envelope, &mut self.bytes);
        }
        encode_head(
            &mut self.bytes,
            envelope,
            code,
            "",
            header,
            body.iter().map(|part| part.len()).sum(),
        );
        body.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= 256 << 10
    }
}

#[derive(Debug)]
pub struct Link {
    pub requests: Requests,
    socket: Stream,
    input: Vec<u8>,
}

impl Link {
    pub async fn connect(address: &str, encoding: Encoding, signer: Signer) -> io::Result<Self> {
        let (socket, _) = dial(address).await?;
        Ok(Self {
            requests: Requests { encoding, signer, bytes: Vec::new() },
            socket,
            input: Vec::new(),
        })
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&self.requests.bytes).await?;
        self.requests.bytes.clear();
        self.socket.flush().await
    }

    /// Waits for more bytes, with room for `expected` of them. Cancel safe.
    pub async fn receive(&mut self, expected: usize) -> io::Result<()> {
        self.input.reserve(expected);
        match self.socket.read_buf(&mut self.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Shows `take` each reply that has arrived, and lets it add requests.
    pub fn take_replies(
        &mut self,
        mut take: impl FnMut(Frame<'_>, &mut Requests) -> Result<(), BenchError>,
    ) -> Result<(), BenchError> {
        let mut rest = &self.input[..];
        while let Some(frame) = decode(&mut rest)? {
            if frame.envelope.is_reply() {
                take(frame, &mut self.requests)?;
            }
        }
        let taken = self.input.len() - rest.len();
        self.input.drain(..taken);
        Ok(())
    }
}
