//! Bytes waiting for a socket. Small frames share a buffer; large bodies are never copied.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use crate::protocol::{Envelope, Frame, MAX_FRAME_BYTES, Refusal};

/// Past this, a connection takes on no more work until its peer reads.
const HIGH_WATER_BYTES: usize = 1 << 20;
const COPY_LIMIT_BYTES: usize = 4096;
const MAX_PARTS: usize = 64;

#[derive(Debug, Default)]
pub struct Output {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk the socket has taken.
    sent: usize,
    len: usize,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.chunks.iter().map(Vec::capacity).sum()
    }

    pub fn has_room(&self) -> bool {
        self.len < HIGH_WATER_BYTES
    }

    pub fn push_frame(&mut self, envelope: Envelope, frame: Frame<'static>) {
        let mut head = Vec::with_capacity(512);
        frame.encode_head(envelope, &mut head);
        let len = head.len() + frame.body.len();
        if len > MAX_FRAME_BYTES && envelope.is_reply() {
            // The peer would close the connection on it, with no word of why.
            let refusal =
                Refusal::system(format!("the reply of {len} bytes does not fit in a frame"));
            return self.push_frame(envelope, refusal.into());
        }
        self.push(head);
        self.push(frame.body.into_owned());
    }

    pub fn push(&mut self, bytes: Vec<u8>) {
        self.len += bytes.len();
        match self.chunks.back_mut() {
            _ if bytes.is_empty() => {}
            Some(last) if bytes.len() <= COPY_LIMIT_BYTES && last.len() <= 8 * COPY_LIMIT_BYTES => {
                last.extend_from_slice(&bytes)
            }
            _ => self.chunks.push_back(bytes),
        }
    }

    /// Writes as much as one call takes. Must not be called when empty.
    pub fn poll_write(
        &mut self,
        socket: Pin<&mut impl AsyncWrite>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let first = &self.chunks[0][self.sent..];
        let written = ready!(if self.chunks.len() == 1 {
            socket.poll_write(context, first)
        } else {
            let rest = self.chunks.iter().skip(1).map(Vec::as_slice);
            let parts: Vec<_> =
                [first].into_iter().chain(rest).take(MAX_PARTS).map(IoSlice::new).collect();
            socket.poll_write_vectored(context, &parts)
        })?;
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.len -= written;
        self.sent += written;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.sent) {
            self.sent -= chunk.len();
        }
        Poll::Ready(Ok(()))
    }
}
