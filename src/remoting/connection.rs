//! One connection: decode every frame that a read brought, then write all ready replies at once.
//!
//! Invariant: requests reach the session in arrival order, and a peer that does not read its
//! replies is not served further, so it holds a bounded amount of memory.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::ledger::{Account, Usage};
use super::peer::{Outbox, Peer};
use super::replies::{Replies, Session};
use super::stream::Stream;
use crate::protocol::{FrameError, MAX_FRAME_BYTES, decode};

const READ_BYTES: usize = 128 << 10;
/// One read takes on no more requests once those that it brought hold this much.
const MAX_WAITING_BYTES_PER_READ: usize = 4 << 20;
/// How long a stopping server works on the requests that it has already read.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);
const LINGER_LIMIT: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error("closed by the peer")]
    Closed,
    #[error("idle for too long")]
    Idle,
    #[error("it tied up too much memory")]
    Evicted,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] FrameError),
}

enum Event {
    Stop,
    Eviction,
    IdleCheck,
}

pub(super) struct Connection<S> {
    socket: Stream,
    peer: Peer,
    outbox: Outbox,
    session: S,
    replies: Replies,
    /// Bytes that were read and not yet served. An idle connection holds no buffer.
    input: Vec<u8>,
    /// `input` may hold whole frames, left for want of room to answer them.
    backlogged: bool,
    had_traffic: bool,
    completed_frame: bool,
    /// Last, so that it is dropped after what it counts.
    account: Account,
}

impl<S: Session> Connection<S> {
    pub fn new(socket: Stream, peer: Peer, outbox: Outbox, session: S, account: Account) -> Self {
        let (replies, input) = Default::default();
        Self {
            socket,
            peer,
            outbox,
            session,
            replies,
            input,
            backlogged: false,
            had_traffic: false,
            completed_frame: false,
            account,
        }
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
        let check = || sleep(idle_limit / IDLE_CHECKS).map(|()| Event::IdleCheck).boxed();
        // In this set they cost a turn nothing until one of them is due.
        let mut events = FuturesUnordered::from_iter([
            stop.cancelled().map(|()| Event::Stop).boxed(),
            self.account.evicted().cancelled_owned().map(|()| Event::Eviction).boxed(),
            check(),
        ]);
        let mut idle_checks = 0;
        poll_fn(|context| {
            // First, because a busy peer could use up the task's turn every time.
            while let Poll::Ready(Some(event)) = events.poll_next_unpin(context) {
                match event {
                    Event::Stop => return Poll::Ready(Ok(())),
                    Event::Eviction => return Poll::Ready(Err(Ended::Evicted)),
                    Event::IdleCheck => events.push(check()),
                }
                idle_checks =
                    if std::mem::take(&mut self.had_traffic) { 0 } else { idle_checks + 1 };
                if idle_checks == IDLE_CHECKS {
                    return Poll::Ready(Err(Ended::Idle));
                }
            }
            if self.account.has_room() {
                self.turn(context)?;
                self.book();
            } else {
                context.waker().wake_by_ref();
            }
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

    fn book(&mut self) {
        let output = &self.replies.output;
        let buffered = self.input.capacity() + output.capacity() + self.socket.buffered();
        let kept_up = std::mem::take(&mut self.completed_frame) && output.is_empty();
        self.account.book(Usage { buffered, waiting: self.replies.waiting_bytes() }, kept_up);
        // Nothing else may wake a connection after this turn, if all of them have stalled.
        self.account.has_room();
    }

    fn poll_input(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Ended>> {
        if !self.backlogged {
            ready!(self.socket.poll_read_ready(context))?;
            // The buffer grows with what has arrived, never with what a frame claims.
            if self.input.capacity() - self.input.len() < READ_BYTES / 2 {
                let len = self.input.len();
                self.input
                    .reserve_exact(len.min(MAX_FRAME_BYTES.saturating_sub(len)).max(READ_BYTES));
            }
            let read = pin!(self.socket.read_buf(&mut self.input)).poll(context);
            if read.is_pending() && self.input.len() < READ_BYTES / 4 {
                self.input = self.input.to_vec();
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
        let waiting_limit = self.replies.waiting_bytes() + MAX_WAITING_BYTES_PER_READ;
        let result = loop {
            self.backlogged =
                !self.replies.has_room() || self.replies.waiting_bytes() > waiting_limit;
            if self.backlogged {
                break Ok(());
            }
            let len = rest.len();
            match decode(&mut rest) {
                Ok(Some(frame)) if frame.envelope.is_reply() => self.peer.deliver(frame),
                Ok(Some(frame)) => {
                    self.replies.request_bytes = len - rest.len();
                    self.session.serve(&frame, &mut self.replies);
                }
                Ok(None) => break Ok(()),
                Err(error) => break Err(error.into()),
            }
        };
        self.replies.request_bytes = 0;
        self.session.flush(&mut self.replies);
        if rest.len() < self.input.len() {
            self.input = rest.to_vec();
            self.completed_frame = true;
        }
        result
    }

    /// Ready when nothing is left to wait for or to write.
    fn poll_output(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.replies.gather(context);
            // Even without room, because the ledger counts the output and not the outbox.
            while let Poll::Ready(Some(request)) = self.outbox.poll_recv(context) {
                self.replies.output.push_frame(request.0, request.1);
            }
            let gathered_all = self.replies.output.has_room();
            while !self.replies.output.is_empty() {
                let written =
                    self.replies.output.poll_write(Pin::new(&mut self.socket), context)?;
                self.peer.note_unsent(self.replies.output.len());
                if written.is_pending() {
                    // Room that this write made is used when the socket takes more.
                    return Poll::Pending;
                }
                self.had_traffic = true;
            }
            ready!(Pin::new(&mut self.socket).poll_flush(context))?;
            if gathered_all {
                return if self.replies.is_waiting() { Poll::Pending } else { Poll::Ready(Ok(())) };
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
