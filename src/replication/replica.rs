//! A slave's end of the connection to its master. It has a thread of its own, so that whatever
//! arrives during one sync shares the next.
//!
//! Invariant: it reports only what is verified and as safe as the flush mode asks. Before it adds
//! anything, it asks again for its own last record, and goes on only if that comes back the same.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::epochs::{Epoch, EpochFile, are_in_order, shared};
use super::intake::{Halt, Intake};
use super::slaves::Rate;
use super::wire::{Dialect, Hello, WELCOME_HEAD_LEN, decode_epochs, decode_welcome_head};
use crate::clock::{EpochMillis, now_ms};
use crate::config::{FailoverConfig, LinkConfig};
use crate::message::LogOffset;
use crate::store::Store;

const CONNECT_LIMIT: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 512 << 10;
/// While more keeps coming, a flush waits for no more than this.
const MAX_UNFLUSHED_BYTES: u64 = 16 << 20;

/// What a slave has in controller mode.
#[derive(Debug, Clone)]
pub struct Membership {
    pub id: u64,
    pub master_epoch: u32,
    pub epochs: Arc<EpochFile>,
    pub config: FailoverConfig,
}

#[derive(Debug, Clone, Default)]
pub struct LinkStatus {
    pub master: String,
    /// Connected, and our log is known to be part of the master's.
    pub is_up: bool,
    pub read_ms: EpochMillis,
    pub written_ms: EpochMillis,
    rate: Rate,
}

impl LinkStatus {
    pub fn bytes_per_second(&self) -> u64 {
        self.rate.per_second()
    }
}

#[derive(Debug)]
pub struct Replica {
    store: Arc<Store>,
    config: LinkConfig,
    status: Mutex<LinkStatus>,
}

impl Replica {
    pub fn new(store: Arc<Store>, config: LinkConfig) -> Arc<Self> {
        Arc::new(Self { store, config, status: Mutex::default() })
    }

    pub fn status(&self) -> LinkStatus {
        self.status.lock().clone()
    }

    pub fn is_up(&self) -> bool {
        self.status.lock().is_up
    }

    /// Copies from the HA port at `master` until that fails, or `stop`. When it returns, nothing
    /// more is written.
    pub async fn copy(
        self: &Arc<Self>,
        master: &str,
        membership: Option<Membership>,
        stop: &CancellationToken,
    ) -> Result<(), Halt> {
        master.clone_into(&mut self.status.lock().master);
        let connecting = timeout(CONNECT_LIMIT, tokio::net::TcpStream::connect(master));
        let Some(socket) = stop.run_until_cancelled(connecting).await else { return Ok(()) };
        let socket = socket.map_err(io::Error::from).flatten()?.into_std()?;
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.config.heartbeat_interval))?;
        socket.set_write_timeout(Some(self.config.silence_limit))?;
        let (this, closer) = (Arc::clone(self), Closer(socket.try_clone()?));
        let mut copying = spawn_blocking(move || {
            let dialect = if membership.is_some() { Dialect::Controlled } else { Dialect::Classic };
            let (replica, input) = (&*this, Buffer::default());
            let halt =
                Link { replica, socket, dialect, input, reported: 0, reported_at: Instant::now() }
                    .run(membership.as_ref());
            this.status.lock().is_up = false;
            halt
        });
        match stop.run_until_cancelled(&mut copying).await {
            Some(ended) => Err(ended.map_err(io::Error::from)?),
            None => {
                drop(closer);
                copying.await.map(drop).map_err(|panic| io::Error::from(panic).into())
            }
        }
    }
}

/// A thread cannot be cancelled, but its reads can be made to fail.
struct Closer(TcpStream);

impl Drop for Closer {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Bytes that have come and are not yet used. Unlike a `Vec`, it is not zeroed for each read.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    filled: std::ops::Range<usize>,
}

impl Buffer {
    fn filled(&self) -> &[u8] {
        &self.bytes[self.filled.clone()]
    }

    fn consume(&mut self, len: usize) {
        self.filled.start += len;
    }

    fn spare(&mut self) -> &mut [u8] {
        if self.filled.start > 0 {
            self.bytes.copy_within(self.filled.clone(), 0);
            self.filled = 0..self.filled.len();
        }
        self.bytes.resize(self.bytes.len().max(self.filled.end + READ_BYTES), 0);
        &mut self.bytes[self.filled.end..][..READ_BYTES]
    }
}

struct Link<'a> {
    replica: &'a Replica,
    socket: TcpStream,
    dialect: Dialect,
    input: Buffer,
    reported: LogOffset,
    reported_at: Instant,
}

impl Link<'_> {
    fn run(mut self, membership: Option<&Membership>) -> Halt {
        let store = &*self.replica.store;
        // A report of 0 would mean an empty log.
        let (end, last) = (store.written(), store.last_record().max(1));
        let mut from = last.min(end);
        let mut copy = || {
            let Some(membership) = membership else { return self.stream(from, None) };
            let (epochs, is_unrecorded) = self.shake_hands(membership)?;
            // A Java master cannot send what lies before its first epoch.
            from = if epochs.first().is_some_and(|first| from < first.start) { end } else { from };
            let last_start = epochs.last().map_or(0, |last| last.start);
            match self.stream(from, Some((epochs, &membership.epochs))) {
                // Java records no epoch that starts where the one before did.
                Err(Halt::Diverged(_)) if is_unrecorded && last_start < end => {
                    Err(Halt::MustCut(last_start))
                }
                ended => ended,
            }
        };
        let Err(halt) = copy();
        halt
    }

    /// Gives the master's epochs, and whether its present one is missing from them.
    fn shake_hands(&mut self, membership: &Membership) -> Result<(Vec<Epoch>, bool), Halt> {
        let Membership { id, master_epoch, epochs, config } = membership;
        let (starts_at_last_file, is_learner) = (config.starts_at_last_file, config.is_learner);
        self.socket.write_all(&Hello { starts_at_last_file, is_learner, id: *id }.encode())?;
        self.socket.set_read_timeout(Some(self.replica.config.silence_limit))?;
        let mut head = [0; WELCOME_HEAD_LEN];
        self.socket.read_exact(&mut head)?;
        let (len, their_end) = decode_welcome_head(&head)?;
        let mut list = vec![0; len];
        self.socket.read_exact(&mut list)?;
        self.socket.set_read_timeout(Some(self.replica.config.heartbeat_interval))?;

        let (theirs, store) = (decode_epochs(&list), &self.replica.store);
        let (ours, end) = (epochs.until(store.written()), store.written());
        let is_unrecorded = theirs.last().is_some_and(|last| last.number < *master_epoch);
        let agreed_end = match shared((&ours, end), (&theirs, their_end)) {
            Some(agreed) if is_unrecorded && their_end < end => agreed.start,
            Some(agreed) => agreed.end,
            // Records from before controller mode, or none at all: the comparison decides.
            None if ours.first().is_none_or(|first| first.start == end) => end,
            None => return Err(Halt::NoSharedEpoch),
        };
        if agreed_end < end { Err(Halt::MustCut(agreed_end)) } else { Ok((theirs, is_unrecorded)) }
    }

    fn stream(
        &mut self,
        from: LogOffset,
        mut epochs: Option<(Vec<Epoch>, &EpochFile)>,
    ) -> Result<!, Halt> {
        let store = &*self.replica.store;
        let (own_end, mut intake) = (store.written(), Intake::new(store, from));
        let (head_len, mut confirmed) = (self.dialect.transfer_head_len(), None);
        let mut heard_at = Instant::now();
        self.report(from, own_end)?;
        loop {
            let has_more = self.receive(&mut heard_at, intake.unflushed_bytes() == 0)?;
            while let Some(head) = self.input.filled().get(..head_len) {
                let transfer = self.dialect.decode_transfer(head)?;
                let Some(bytes) = self.input.filled().get(head_len..head_len + transfer.len) else {
                    break;
                };
                if let (Some((known, file)), Some((epoch, limit))) =
                    (&mut epochs, transfer.standing)
                    && intake.is_verified_by(bytes.len())
                {
                    if known.last().is_none_or(|last| last.number < epoch.number) {
                        known.push(epoch);
                    }
                    let reach = transfer.offset.saturating_add(transfer.len as u64);
                    intake.take(transfer.offset, bytes, || {
                        if !are_in_order(known) {
                            return Err(io::Error::other("the master's epochs are out of order"));
                        }
                        file.replace(&known[..known.partition_point(|epoch| epoch.start <= reach)])
                    })?;
                    confirmed = Some(limit);
                } else {
                    intake.take(transfer.offset, bytes, || Ok(()))?;
                }
                self.input.consume(head_len + transfer.len);
            }
            if !has_more || intake.unflushed_bytes() >= MAX_UNFLUSHED_BYTES {
                let reached = intake.flush()?;
                let is_due = self.reported_at.elapsed() >= self.replica.config.heartbeat_interval;
                if reached > self.reported || is_due {
                    self.report(reached, own_end)?;
                }
                if let Some(limit) = confirmed.take() {
                    store.confirm(limit);
                }
            }
        }
    }

    /// Says whether something came. If not `waits`, it takes only what is there.
    fn receive(&mut self, heard_at: &mut Instant, waits: bool) -> Result<bool, Halt> {
        use rustix::net::{RecvFlags, recv};
        let flags = if waits { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        match recv(&self.socket, self.input.spare(), flags) {
            Ok((0, _)) => Err(io::Error::other("the master closed the connection").into()),
            Ok((len, _)) => {
                (self.input.filled.end, *heard_at) = (self.input.filled.end + len, Instant::now());
                let mut status = self.replica.status.lock();
                status.read_ms = now_ms();
                status.rate.add(len as u64);
                Ok(len > READ_BYTES / 16)
            }
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                match heard_at.elapsed() < self.replica.config.silence_limit {
                    true => Ok(false),
                    false => Err(io::Error::other("the master has fallen silent").into()),
                }
            }
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    fn report(&mut self, end: LogOffset, own_end: LogOffset) -> io::Result<()> {
        self.socket.write_all(&self.dialect.encode_report(end))?;
        (self.reported, self.reported_at) = (end, Instant::now());
        let mut status = self.replica.status.lock();
        if !status.is_up && end >= own_end {
            tracing::info!(master = ?status.master, from = own_end, "copying the master's log");
        }
        (status.is_up, status.written_ms) = (end >= own_end, now_ms());
        Ok(())
    }
}
