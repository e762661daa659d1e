//! A master's view of the *sync-state set*: the replicas that a controller may elect. Its caller
//! owns clock, log and sockets.
//!
//! Invariant: whoever the controller might count as a member is awaited. So a slave is awaited
//! before it is proposed, and until the controller has agreed that it is out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::message::LogOffset;
use crate::protocol::controller::SyncStateSet;

/// A slave is let in once it takes less than this share of the allowed lag to catch up.
const JOINING_SHARE: u32 = 4;

#[derive(Debug)]
pub struct SyncState {
    master: u64,
    epoch_start: LogOffset,
    max_lag: Duration,
    agreed: SyncStateSet,
    proposed: Option<BTreeSet<u64>>,
    slaves: BTreeMap<u64, Slave>,
}

#[derive(Debug)]
struct Slave {
    acked: LogOffset,
    /// The log's end at the time beside it, which the slave has yet to reach.
    chase: (LogOffset, Instant),
    link: Link,
    joining: Joining,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Link {
    /// A member that has not been heard since this master began.
    Expected,
    Up,
    Lost,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Joining {
    No,
    Awaited,
    /// All that was ever acknowledged without it lies below this.
    Until(LogOffset),
}

impl SyncState {
    pub fn new(
        master: u64,
        epoch_start: LogOffset,
        agreed: SyncStateSet,
        max_lag: Duration,
        now: Instant,
    ) -> Self {
        let (proposed, slaves) = Default::default();
        let mut state = Self {
            master,
            epoch_start,
            max_lag,
            agreed: SyncStateSet::default(),
            proposed,
            slaves,
        };
        state.adopt(agreed, now);
        state
    }

    pub fn members(&self) -> &BTreeSet<u64> {
        &self.agreed.members
    }

    /// Takes the controller's word, unless that is old.
    pub fn adopt(&mut self, set: SyncStateSet, now: Instant) {
        if set.epoch <= self.agreed.epoch && !self.agreed.members.is_empty() {
            return;
        }
        for id in set.members.iter().filter(|id| **id != self.master) {
            let expected = || Slave::new(Link::Expected, now);
            self.slaves.entry(*id).or_insert_with(expected).joining = Joining::No;
        }
        (self.agreed, self.proposed) = (set, None);
    }

    /// For a proposal that the controller surely did not take.
    pub fn withdraw(&mut self) {
        self.proposed = None;
        self.slaves.values_mut().for_each(|slave| slave.joining = Joining::No);
    }

    pub fn report(&mut self, id: u64, acked: LogOffset, now: Instant) {
        if id != self.master {
            let slave = self.slaves.entry(id).or_insert_with(|| Slave::new(Link::Up, now));
            (slave.acked, slave.link) = (acked, Link::Up);
        }
    }

    pub fn disconnect(&mut self, id: u64) {
        self.slaves.entry(id).and_modify(|slave| slave.link = Link::Lost);
    }

    fn is_listed(&self, id: u64) -> bool {
        self.agreed.members.contains(&id) || self.proposed.iter().any(|set| set.contains(&id))
    }

    /// How far every awaited replica has the log.
    pub fn confirmable(&self) -> LogOffset {
        let awaited = self
            .slaves
            .iter()
            .filter(|(id, slave)| slave.joining != Joining::No || self.is_listed(**id));
        awaited.map(|(_, slave)| slave.acked).min().unwrap_or(LogOffset::MAX)
    }

    /// Begins to await the slaves that keep up with a log that ends at `written`, and ceases to
    /// await those that fell behind before they were proposed.
    pub fn review(&mut self, written: LogOffset, now: Instant) {
        let mut slaves = std::mem::take(&mut self.slaves);
        slaves.retain(|id, slave| slave.link != Link::Lost || self.is_listed(*id));
        for (id, slave) in &mut slaves {
            let (target, since) = slave.chase;
            if slave.link == Link::Up && slave.acked >= target.min(written) {
                let keeps_up =
                    now - since <= self.max_lag / JOINING_SHARE || slave.acked >= written;
                if keeps_up && slave.joining == Joining::No && !self.is_listed(*id) {
                    slave.joining = Joining::Awaited;
                }
                slave.chase = (written, now);
            } else if slave.is_out(self.max_lag, now) {
                slave.joining = Joining::No;
            } else if target == LogOffset::MAX {
                slave.chase.0 = written;
            }
        }
        self.slaves = slaves;
    }

    /// The set to ask the controller for. `committed` is how far messages have been acknowledged,
    /// as of after [`SyncState::confirmable`] last took effect.
    pub fn proposal(&mut self, committed: LogOffset, now: Instant) -> Option<SyncStateSet> {
        let mut wanted = BTreeSet::from([self.master]);
        for (id, slave) in &mut self.slaves {
            if slave.joining == Joining::Awaited {
                slave.joining = Joining::Until(committed.max(self.epoch_start));
            }
            let has_joined = matches!(slave.joining, Joining::Until(end) if slave.acked >= end);
            let stays = has_joined || self.agreed.members.contains(id);
            wanted.extend((stays && !slave.is_out(self.max_lag, now)).then_some(*id));
        }
        if self.proposed.is_none() && wanted != self.agreed.members {
            self.proposed = Some(wanted);
        }
        self.proposed.clone().map(|members| SyncStateSet { members, epoch: self.agreed.epoch })
    }
}

impl Slave {
    fn new(link: Link, now: Instant) -> Self {
        Self { acked: 0, chase: (LogOffset::MAX, now), link, joining: Joining::No }
    }

    fn is_out(&self, max_lag: Duration, now: Instant) -> bool {
        self.link == Link::Lost || now - self.chase.1 > max_lag
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAG: Duration = Duration::from_secs(3);

    fn set(members: &[u64], epoch: u32) -> SyncStateSet {
        SyncStateSet { members: members.iter().copied().collect(), epoch }
    }

    #[test]
    fn a_slave_is_awaited_before_it_is_proposed() {
        let now = Instant::now();
        let mut state = SyncState::new(1, 0, set(&[1], 5), LAG, now);
        state.report(2, 100, now);
        state.review(200, now);
        assert_eq!((state.confirmable(), state.proposal(200, now)), (LogOffset::MAX, None));
        state.report(2, 200, now);
        state.review(300, now);
        assert_eq!((state.confirmable(), state.proposal(300, now)), (200, None));
        state.report(2, 300, now);
        assert_eq!(state.proposal(300, now), Some(set(&[1, 2], 5)));
        state.disconnect(2);
        state.review(400, now);
        assert_eq!(state.confirmable(), 300, "the controller may have taken it");
        state.withdraw();
        assert_eq!(state.confirmable(), LogOffset::MAX);
    }

    #[test]
    fn a_member_that_lags_is_awaited_until_the_controller_agrees() {
        let (start, tick) = (Instant::now(), Duration::from_millis(1));
        let mut state = SyncState::new(1, 0, set(&[1, 2], 5), LAG, start);
        state.report(2, 100, start);
        state.review(100, start + 9 * LAG);
        state.review(200, start + 9 * LAG);
        assert_eq!(state.proposal(100, start + 10 * LAG), None, "idle time is no lag");
        assert_eq!(state.proposal(100, start + 10 * LAG + tick), Some(set(&[1], 5)));
        state.adopt(set(&[1, 2], 5), start);
        assert_eq!(state.confirmable(), 100);
        state.adopt(set(&[1], 6), start);
        assert_eq!(state.confirmable(), LogOffset::MAX);
    }

    #[test]
    fn a_member_that_never_connects_holds_everything_back_and_is_then_proposed_out() {
        let start = Instant::now();
        let mut state = SyncState::new(1, 0, set(&[1, 2], 5), LAG, start);
        state.review(0, start + LAG);
        assert_eq!((state.confirmable(), state.proposal(0, start + LAG)), (0, None));
        assert_eq!(state.proposal(0, start + 2 * LAG), Some(set(&[1], 5)));
    }
}
