//! One connection: decode every frame that a read brought, then write all ready replies at once.
//!
//! Invariant: requests reach the session in arrival order, and a peer that does not read its
//! replies is not served further, so it holds a bounded amount of memory.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::output::Output;
use super::peer::{Outbox, Peer};
use crate::protocol::{Envelope, Frame, FrameError, Refusal, decode};

const READ_BYTES: usize = 128 << 10;
/// Past this many waiting requests a connection is not read. Held pulls have a lower bound.
const MAX_WAITING: usize = 200_000;
/// How long a stopping server works on the requests that it has already read.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);
const LINGER_LIMIT: Duration = Duration::from_millis(200);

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
    Later(BoxFuture<'static, Result<Frame<'static>, Refusal>>),
}

impl Answer {
    pub fn later(
        reply: impl Future<Output = Result<Frame<'static>, Refusal>> + Send + 'static,
    ) -> Self {
        Self::Later(reply.boxed())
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
    output: Output,
    waiting: FuturesUnordered<BoxFuture<'static, Finished>>,
}

impl Replies {
    pub fn answer(&mut self, request: Envelope, answer: Result<Answer, Refusal>) {
        match answer {
            Ok(Answer::Now(reply)) => self.finish(Finished::Reply(request.reply(), reply)),
            Err(refusal) => self.finish(Finished::Reply(request.reply(), refusal.into())),
            Ok(Answer::Later(reply)) => {
                let finished = move |reply: Result<_, Refusal>| {
                    Finished::Reply(request.reply(), reply.unwrap_or_else(Frame::from))
                };
                self.waiting.push(reply.map(finished).boxed());
            }
        }
    }

    /// For many requests that wait for one thing: the future gives all their frames, encoded.
    pub fn answer_together(&mut self, frames: impl Future<Output = Vec<u8>> + Send + 'static) {
        self.waiting.push(frames.map(Finished::Encoded).boxed());
    }

    fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Reply(Some(envelope), reply) => self.output.push_frame(envelope, reply),
            Finished::Reply(None, _) => {}
            Finished::Encoded(frames) => self.output.push(frames),
        }
    }

    fn has_room(&self) -> bool {
        self.output.has_room() && self.waiting.len() < MAX_WAITING
    }
}

#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error("closed by the peer")]
    Closed,
    #[error("idle for too long")]
    Idle,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] FrameError),
}

pub(super) struct Connection<S> {
    socket: TcpStream,
    peer: Peer,
    outbox: Outbox,
    session: S,
    replies: Replies,
    /// Bytes that were read and not yet served. An idle connection holds no buffer.
    input: Vec<u8>,
    /// `input` may hold whole frames, left for want of room to answer them.
    backlogged: bool,
    had_traffic: bool,
}

impl<S: Session> Connection<S> {
    pub fn new(socket: TcpStream, peer: Peer, outbox: Outbox, session: S) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let (replies, input) = Default::default();
        Ok(Self {
            socket,
            peer,
            outbox,
            session,
            replies,
            input,
            backlogged: false,
            had_traffic: false,
        })
    }

    pub async fn run(mut self, idle_limit: Duration, stop: CancellationToken) {
        let peer = self.peer.address();
        match self.serve_until(&stop, idle_limit).await {
            Ok(()) => self.drain().await,
            Err(Ended::Malformed(error)) => tracing::warn!(%peer, %error, "closed a connection"),
            Err(cause) => tracing::debug!(%peer, %cause, "a connection ended"),
        }
    }

    async fn serve_until(
        &mut self,
        stop: &CancellationToken,
        idle_limit: Duration,
    ) -> Result<(), Ended> {
        const IDLE_CHECKS: u32 = 8;
        let (mut stopped, mut check) =
            (pin!(stop.cancelled()), pin!(sleep(idle_limit / IDLE_CHECKS)));
        let mut idle_checks = 0;
        poll_fn(|context| {
            // First, because a busy peer could use up the task's turn every time.
            if stopped.as_mut().poll(context).is_ready() {
                return Poll::Ready(Ok(()));
            }
            while check.as_mut().poll(context).is_ready() {
                idle_checks =
                    if std::mem::take(&mut self.had_traffic) { 0 } else { idle_checks + 1 };
                if idle_checks == IDLE_CHECKS {
                    return Poll::Ready(Err(Ended::Idle));
                }
                check.set(sleep(idle_limit / IDLE_CHECKS));
            }
            self.turn(context)?;
            Poll::Pending
        })
        .await
    }

    /// Does what can be done now, and leaves the task registered for all else.
    fn turn(&mut self, context: &mut Context<'_>) -> Result<(), Ended> {
        // A second read normally finds nothing, without a system call. If it finds more, the
        // peer is streaming, and other tasks get their turn before a third.
        for _ in 0..2 {
            let awaits_input = self.replies.has_room() && self.poll_input(context)?.is_pending();
            let _ = self.poll_output(context)?;
            if awaits_input || !self.replies.has_room() {
                return Ok(());
            }
        }
        context.waker().wake_by_ref();
        Ok(())
    }

    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Ended>> {
        if !self.backlogged {
            ready!(self.socket.poll_read_ready(context))?;
            // The buffer grows with what has arrived, never with what a frame claims.
            if self.input.capacity() - self.input.len() < READ_BYTES / 2 {
                self.input.reserve(READ_BYTES);
            }
            let read = pin!(self.socket.read_buf(&mut self.input)).poll(context);
            if read.is_pending() && self.input.is_empty() {
                self.input = Vec::new();
            }
            if ready!(read)? == 0 {
                return Poll::Ready(Err(Ended::Closed));
            }
            self.had_traffic = true;
        }
        Poll::Ready(self.serve_input())
    }

    fn serve_input(&mut self) -> Result<(), Ended> {
        let mut rest = &self.input[..];
        let result = loop {
            self.backlogged = !self.replies.has_room();
            if self.backlogged {
                break Ok(());
            }
            match decode(&mut rest) {
                Ok(Some(frame)) if frame.envelope.is_reply() => self.peer.deliver(frame),
                Ok(Some(frame)) => self.session.serve(&frame, &mut self.replies),
                Ok(None) => break Ok(()),
                Err(error) => break Err(error.into()),
            }
        };
        self.session.flush(&mut self.replies);
        if rest.len() < self.input.len() {
            self.input = rest.to_vec();
        }
        result
    }

    /// Ready when nothing is left to wait for or to write.
    fn poll_output(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while self.replies.output.has_room()
                && !self.replies.waiting.is_empty()
                && let Poll::Ready(Some(finished)) = self.replies.waiting.poll_next_unpin(context)
            {
                self.replies.finish(finished);
            }
            while self.replies.output.has_room()
                && let Poll::Ready(Some((envelope, request))) = self.outbox.poll_recv(context)
            {
                self.replies.output.push_frame(envelope, request);
            }
            let gathered_all = self.replies.output.has_room();
            while !self.replies.output.is_empty() {
                let written =
                    self.replies.output.poll_write(Pin::new(&mut self.socket), context)?;
                if written.is_pending() {
                    // Room that this write made is used when the socket takes more.
                    return Poll::Pending;
                }
                self.had_traffic = true;
            }
            if gathered_all {
                return if self.replies.waiting.is_empty() {
                    Poll::Ready(Ok(()))
                } else {
                    Poll::Pending
                };
            }
        }
    }

    /// Answers what was read, then closes without a reset, which could destroy those answers.
    async fn drain(mut self) {
        if let Ok(Ok(())) = timeout(DRAIN_LIMIT, poll_fn(|context| self.poll_output(context))).await
            && self.socket.shutdown().await.is_ok()
        {
            let _ =
                timeout(LINGER_LIMIT, tokio::io::copy(&mut self.socket, &mut tokio::io::sink()))
                    .await;
        }
    }
}
