//! The memory that a server's connections hold, and which of them go when it runs short.
//!
//! Each connection is bounded on its own, but a peer can open thousands. Making them wait for
//! room would let a few stalled ones hold up all others, so the worst are closed.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::peer::ConnectionId;

/// Less than this is not booked, so a connection that keeps up touches nothing shared.
const STEP_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Frames that are partly read or not yet written.
    pub buffered: usize,
    /// Requests that wait for their answer.
    pub waiting: usize,
}

impl Usage {
    fn total(self) -> usize {
        self.buffered + self.waiting
    }
}

#[derive(Debug)]
pub struct Ledger {
    limit: usize,
    total: AtomicUsize,
    accounts: Mutex<HashMap<ConnectionId, Arc<Balance>>>,
    /// How many connections have been told to close, and have yet to.
    closing: AtomicUsize,
}

#[derive(Debug)]
struct Balance {
    /// With when the connection last kept up.
    usage: Mutex<(Usage, Instant)>,
    evicted: CancellationToken,
}

/// One connection's entry. It must outlive the memory that it stands for.
#[derive(Debug)]
pub struct Account {
    ledger: Arc<Ledger>,
    id: ConnectionId,
    balance: Arc<Balance>,
    booked: Usage,
}

impl Ledger {
    pub fn new(limit: usize) -> Arc<Self> {
        let (total, accounts, closing) = Default::default();
        Arc::new(Self { limit, total, accounts, closing })
    }

    pub fn open(self: &Arc<Self>, id: ConnectionId) -> Account {
        let (booked, evicted) = Default::default();
        let balance = Arc::new(Balance { usage: Mutex::new((booked, Instant::now())), evicted });
        self.accounts.lock().insert(id, Arc::clone(&balance));
        Account { ledger: Arc::clone(self), id, balance, booked }
    }

    /// Frees an eighth of the limit at once, so that this runs seldom.
    fn evict(&self, now: Instant) {
        let accounts = self.accounts.lock();
        let mut total = self.total.load(Relaxed);
        if total <= self.limit || self.closing.load(Relaxed) > 0 {
            return;
        }
        let mut holders: Vec<_> =
            accounts.values().map(|balance| (*balance.usage.lock(), &balance.evicted)).collect();
        let buffered: usize = holders.iter().map(|((usage, _), _)| usage.buffered).sum();
        if buffered > total / 2 {
            // Size alone would pick a client that is busy sending one large message.
            holders.sort_by_key(|((usage, since), _)| {
                Reverse(usage.buffered as u128 * (now - *since).as_nanos().max(1))
            });
        } else {
            holders.sort_by_key(|((usage, _), _)| Reverse(usage.waiting));
        }
        for ((usage, _), evicted) in holders {
            if total > self.limit - self.limit / 8 && usage.total() > 0 {
                total = total.saturating_sub(usage.total());
                self.closing.fetch_add(1, Relaxed);
                evicted.cancel();
            }
        }
        let (connections, limit_bytes) = (self.closing.load(Relaxed), self.limit);
        tracing::warn!(connections, limit_bytes, "closing the connections that tie up most memory");
    }
}

impl Account {
    /// Cancelled when the connection must close.
    pub fn evicted(&self) -> CancellationToken {
        self.balance.evicted.clone()
    }

    /// `kept_up` says that the peer has just completed a frame, and has taken all replies.
    pub fn book(&mut self, usage: Usage, kept_up: bool) {
        let round = |bytes: usize| bytes - bytes % STEP_BYTES;
        let usage = Usage { buffered: round(usage.buffered), waiting: round(usage.waiting) };
        let is_fresh = usage.buffered > 0 && (kept_up || self.booked.buffered == 0);
        if usage == self.booked && !is_fresh {
            return;
        }
        let (shown, since) = &mut *self.balance.usage.lock();
        *shown = usage;
        if is_fresh {
            *since = Instant::now();
        }
        self.ledger.total.fetch_add(usage.total().wrapping_sub(self.booked.total()), Relaxed);
        self.booked = usage;
    }

    /// If not, some connections have been told to close, and no other may take on work till then.
    pub fn has_room(&self) -> bool {
        let has_room = self.ledger.total.load(Relaxed) <= self.ledger.limit;
        if !has_room {
            self.ledger.evict(Instant::now());
        }
        has_room
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut accounts = self.ledger.accounts.lock();
        accounts.remove(&self.id);
        self.ledger.total.fetch_sub(self.booked.total(), Relaxed);
        self.ledger.closing.fetch_sub(self.balance.evicted.is_cancelled().into(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn accounts<const N: usize>(mib: [(usize, usize); N]) -> (Arc<Ledger>, [Account; N]) {
        let ledger = Ledger::new(16 << 20);
        let accounts = std::array::from_fn(|id| {
            let mut account = ledger.open(id as ConnectionId);
            account.book(Usage { buffered: mib[id].0 << 20, waiting: mib[id].1 << 20 }, false);
            account
        });
        (ledger, accounts)
    }

    fn is_evicted(account: &Account) -> bool {
        account.evicted().is_cancelled()
    }

    #[test]
    fn a_stalled_frame_goes_before_a_larger_fresh_one_and_before_held_requests() {
        let (ledger, accounts) = accounts([(3, 0), (8, 0), (0, 6)]);
        let later = Instant::now() + Duration::from_secs(60);
        accounts[1].balance.usage.lock().1 = later;
        ledger.evict(later);
        assert_eq!(accounts.each_ref().map(is_evicted), [true, false, false]);

        let [stalled, fresh, _held] = accounts;
        assert!(!fresh.has_room() && !is_evicted(&fresh));
        drop(stalled);
        assert!(fresh.has_room());
    }

    #[test]
    fn when_requests_hold_most_the_connection_with_most_goes() {
        let (_, accounts) = accounts([(2, 0), (0, 10), (0, 5)]);
        assert!(!accounts[0].has_room());
        assert_eq!(accounts.each_ref().map(is_evicted), [false, true, false]);
    }
}
