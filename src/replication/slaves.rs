//! A master's slaves: how much of the log each has, and who must have it before an acknowledgement.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::epochs::Epoch;
use super::sync_state::SyncState;
use super::wire::Hello;
use crate::config::{Copies, LinkConfig, ReplicationConfig};
use crate::message::LogOffset;
use crate::protocol::controller::SyncStateSet;
use crate::store::Store;

/// A controller's word that this broker is master.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Election {
    pub id: u64,
    pub epoch: u32,
    pub set: SyncStateSet,
}

/// Whether enough slaves have some records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Copied {
    Yes,
    TooFewSlaves,
    TimedOut,
}

#[derive(Debug, Clone, Copy)]
pub struct SlaveStatus {
    pub address: SocketAddr,
    pub acked: LogOffset,
    pub sent: LogOffset,
    pub is_in_sync: bool,
    pub bytes_per_second: u64,
}

#[derive(Debug)]
pub struct Slaves {
    pub(super) store: Arc<Store>,
    pub(super) link: LinkConfig,
    pub copies: Copies,
    state: Mutex<State>,
    reported: Notify,
    /// A slave has come or gone, so the set may have to change.
    pub stirred: Notify,
}

#[derive(Debug, Default)]
struct State {
    links: BTreeMap<SocketAddr, Link>,
    /// With the master epoch that it belongs to.
    set: Option<(u32, SyncState)>,
}

#[derive(Debug)]
struct Link {
    hello: Option<Hello>,
    acked: LogOffset,
    sent: LogOffset,
    rate: Rate,
    replaced: CancellationToken,
}

impl Link {
    /// Its id, if it may be in the set.
    fn candidate(&self) -> Option<u64> {
        self.hello.filter(|hello| !hello.is_learner).map(|hello| hello.id)
    }
}

/// Bytes in the last whole second.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rate {
    second: i64,
    bytes: [u64; 2],
}

impl Rate {
    fn roll(&mut self) {
        let second = crate::clock::now_ms() / 1000;
        match second - std::mem::replace(&mut self.second, second) {
            0 => {}
            1 => self.bytes = [self.bytes[1], 0],
            _ => self.bytes = [0, 0],
        }
    }

    pub fn add(&mut self, bytes: u64) {
        self.roll();
        self.bytes[1] += bytes;
    }

    pub fn per_second(mut self) -> u64 {
        self.roll();
        self.bytes[0]
    }
}

impl Slaves {
    pub fn new(store: Arc<Store>, config: &ReplicationConfig) -> Arc<Self> {
        let (state, reported, stirred) = Default::default();
        Arc::new(Self { store, link: config.link, copies: config.copies, state, reported, stirred })
    }

    /// How many replicas could soon have a new message, the master included.
    pub fn live(&self) -> usize {
        let state = self.state.lock();
        match &state.set {
            Some((_, set)) => set.members().len(),
            None => 1 + state.links.values().filter(|link| self.is_near(link)).count(),
        }
    }

    fn is_near(&self, link: &Link) -> bool {
        self.store.written().saturating_sub(link.acked) < self.link.max_gap_bytes
    }

    /// Waits until as many slaves as the settings ask for have the log up to `end`. Cancel safe.
    pub async fn copied(&self, end: LogOffset) -> Copied {
        let Copies { awaited, required, adapts, timeout: limit, .. } = self.copies;
        let live = self.live();
        let awaited = if adapts { live.clamp(required, awaited) } else { awaited };
        if live < awaited {
            return Copied::TooFewSlaves;
        }
        let is_enough = |state: &State| {
            1 + state.links.values().filter(|link| link.acked >= end).count() >= awaited
        };
        timeout(limit, self.wait_until(is_enough)).await.map_or(Copied::TimedOut, |()| Copied::Yes)
    }

    /// Gives the slaves that keep up a moment to get all that is written now. Progress that is
    /// handed to a slave must not speak of records which it lacks.
    pub async fn catch_up(&self) {
        let end = self.store.written();
        let have_it = |state: &State| {
            state.links.values().all(|link| link.acked >= end || !self.is_near(link))
        };
        let _ = timeout(Duration::from_secs(1), self.wait_until(have_it)).await;
    }

    async fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let reported = self.reported.notified();
            if holds(&self.state.lock()) {
                return;
            }
            reported.await;
        }
    }

    pub fn status(&self) -> Vec<SlaveStatus> {
        let state = self.state.lock();
        let status = |(address, link): (&SocketAddr, &Link)| SlaveStatus {
            address: *address,
            acked: link.acked,
            sent: link.sent,
            is_in_sync: match &state.set {
                Some((_, set)) => link.candidate().is_some_and(|id| set.members().contains(&id)),
                None => self.is_near(link),
            },
            bytes_per_second: link.rate.per_second(),
        };
        state.links.iter().map(status).collect()
    }
}

/// What the feed of each slave tells.
impl Slaves {
    /// The token is cancelled if the same slave connects again.
    pub(super) fn join(
        &self,
        address: SocketAddr,
        hello: Option<Hello>,
        acked: LogOffset,
    ) -> CancellationToken {
        let (replaced, id) = (CancellationToken::new(), hello.map(|hello| hello.id));
        let mut state = self.state.lock();
        let is_same = |link: &Link| id.is_some() && link.hello.map(|hello| hello.id) == id;
        let earlier = state.links.extract_if(.., |_, link| is_same(link));
        earlier.for_each(|(_, link)| link.replaced.cancel());
        let link =
            Link { hello, acked, sent: acked, rate: Rate::default(), replaced: replaced.clone() };
        state.links.insert(address, link);
        drop(state);
        self.report(address, acked);
        self.stirred.notify_one();
        replaced
    }

    /// Up to where a slave may show its log to consumers.
    pub(super) fn confirmed(&self) -> LogOffset {
        if self.store.is_in_doubt() { 0 } else { self.store.log_end() }
    }

    pub(super) fn note_sent(&self, address: SocketAddr, sent: LogOffset, bytes: usize) {
        if let Some(link) = self.state.lock().links.get_mut(&address) {
            link.sent = sent;
            link.rate.add(bytes as u64);
        }
    }

    /// False for a report of more than the slave was sent, which counts for nothing.
    pub(super) fn report(&self, address: SocketAddr, acked: LogOffset) -> bool {
        let State { links, set } = &mut *self.state.lock();
        let Some(link) = links.get_mut(&address).filter(|link| acked <= link.sent) else {
            return false;
        };
        link.acked = acked;
        if let (Some((_, set)), Some(id)) = (set, link.candidate()) {
            set.report(id, acked, Instant::now());
            self.confirm(set);
        }
        self.reported.notify_waiters();
        true
    }

    pub(super) fn leave(&self, address: SocketAddr) {
        let State { links, set } = &mut *self.state.lock();
        let id = links.remove(&address).and_then(|link| link.candidate());
        if let (Some((_, set)), Some(id)) = (set, id) {
            set.disconnect(id);
        }
        self.reported.notify_waiters();
        self.stirred.notify_one();
    }
}

/// The sync-state set, in controller mode. A call for another master epoch than the present one
/// does nothing.
impl Slaves {
    pub fn begin_epoch(&self, election: &Election, epoch: Epoch, max_lag: Duration) {
        let set =
            SyncState::new(election.id, epoch.start, election.set.clone(), max_lag, Instant::now());
        let mut state = self.state.lock();
        self.confirm(&set);
        state.set = Some((epoch.number, set));
    }

    pub fn end_epoch(&self) {
        self.state.lock().set = None;
    }

    /// The change to ask the controller for, with the master epoch.
    pub fn proposal(&self) -> Option<(u32, SyncStateSet)> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let (epoch, set) = state.set.as_mut()?;
        set.review(self.store.written(), now);
        let committed = self.confirm(set);
        Some((*epoch, set.proposal(committed, now)?))
    }

    pub fn adopt(&self, master_epoch: u32, agreed: SyncStateSet) {
        self.change(master_epoch, |set| {
            let before = set.members().clone();
            set.adopt(agreed, Instant::now());
            if before != *set.members() {
                tracing::info!(members = ?set.members(), "the sync-state set has changed");
            }
        });
    }

    pub fn withdraw(&self, master_epoch: u32) {
        self.change(master_epoch, SyncState::withdraw);
    }

    fn change(&self, master_epoch: u32, change: impl FnOnce(&mut SyncState)) {
        if let Some((_, set)) = self.state.lock().set.as_mut().filter(|set| set.0 == master_epoch) {
            change(set);
            self.confirm(set);
        }
    }

    /// Under the lock, so that limits take effect in the order in which they were worked out.
    fn confirm(&self, set: &SyncState) -> LogOffset {
        self.store.confirm(if self.copies.awaits_set { set.confirmable() } else { LogOffset::MAX })
    }
}
