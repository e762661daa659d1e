//! What a server gives a connection: a session that answers requests, now or later.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::output::Output;
use crate::protocol::{Envelope, Frame, Refusal};

/// Past this many waiting requests a connection is not read. Held pulls have a lower bound.
const MAX_WAITING: usize = 200_000;
/// What it takes to keep a future in the set of those that wait.
const WAITING_OVERHEAD_BYTES: usize = 192;

/// One connection's side of a server. It is dropped when the connection ends.
pub trait Session: Send + Unpin + 'static {
    /// Must not block: whatever waits goes to `replies` as a future.
    fn serve(&mut self, request: &Frame<'_>, replies: &mut Replies);

    /// Follows the last request of each read, so that a session can act on them together.
    fn flush(&mut self, _replies: &mut Replies) {}
}

pub enum Answer {
    Now(Frame<'static>),
    /// Dropped unfinished if the connection ends, so it must be cancel safe.
    Later {
        reply: BoxFuture<'static, Result<Frame<'static>, Refusal>>,
        bytes: usize,
    },
}

impl Answer {
    pub fn later(
        reply: impl Future<Output = Result<Frame<'static>, Refusal>> + Send + 'static,
    ) -> Self {
        Self::later_holding(0, reply)
    }

    /// For a future that keeps `bytes` more than a copy of its request would take.
    pub fn later_holding(
        bytes: usize,
        reply: impl Future<Output = Result<Frame<'static>, Refusal>> + Send + 'static,
    ) -> Self {
        Self::Later { bytes: bytes + size_of_val(&reply), reply: reply.boxed() }
    }
}

impl From<Frame<'static>> for Answer {
    fn from(reply: Frame<'static>) -> Self {
        Self::Now(reply)
    }
}

enum Finished {
    Reply(Option<Envelope>, Frame<'static>),
    Encoded(Vec<u8>),
}

/// Where a session puts its answers.
#[derive(Default)]
pub struct Replies {
    pub(super) output: Output,
    /// Each gives back the bytes that it was counted for.
    waiting: FuturesUnordered<BoxFuture<'static, (Finished, usize)>>,
    waiting_bytes: usize,
    /// The length of the request in hand, of which its answer may keep a copy.
    pub(super) request_bytes: usize,
}

impl Replies {
    pub fn answer(&mut self, request: Envelope, answer: Result<Answer, Refusal>) {
        match answer {
            Ok(Answer::Now(reply)) => self.finish(Finished::Reply(request.reply(), reply)),
            Err(refusal) => self.finish(Finished::Reply(request.reply(), refusal.into())),
            Ok(Answer::Later { reply, bytes }) => {
                let finished = move |reply: Result<_, Refusal>| {
                    Finished::Reply(request.reply(), reply.unwrap_or_else(Frame::from))
                };
                self.wait_for(reply.map(finished), bytes);
            }
        }
    }

    /// For many requests that wait for one thing: the future gives all their frames, encoded.
    pub fn answer_together(&mut self, frames: impl Future<Output = Vec<u8>> + Send + 'static) {
        self.wait_for(frames.map(Finished::Encoded), 0);
    }

    fn wait_for(&mut self, work: impl Future<Output = Finished> + Send + 'static, bytes: usize) {
        let bytes = bytes + size_of_val(&work) + self.request_bytes + WAITING_OVERHEAD_BYTES;
        self.waiting_bytes += bytes;
        self.waiting.push(work.map(move |finished| (finished, bytes)).boxed());
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Reply(Some(envelope), reply) => self.output.push_frame(envelope, reply),
            Finished::Reply(None, _) => {}
            Finished::Encoded(frames) => self.output.push(frames),
        }
    }

    /// Moves the answers that are ready to the output, while that has room.
    pub(super) fn gather(&mut self, context: &mut Context<'_>) {
        while self.output.has_room()
            && self.is_waiting()
            && let Poll::Ready(Some((finished, bytes))) = self.waiting.poll_next_unpin(context)
        {
            self.waiting_bytes -= bytes;
            self.finish(finished);
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub(super) fn has_room(&self) -> bool {
        self.output.has_room() && self.waiting.len() < MAX_WAITING
    }
}
