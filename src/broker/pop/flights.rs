//! The messages that are in flight. Its callers own the clock and the log.
//!
//! A message is in flight at most once for a group and queue, so it is known by its offset, and
//! any handle to it will do.
//!
//! Invariant: every message in flight is either journaled or at or above the stored offset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::broker::offsets::Offsets;
use crate::clock::EpochMillis;
use crate::message::QueueOffset;
use crate::protocol::Refusal;
use crate::protocol::pop::Receipt;
use crate::store::Queue;

/// How long the stored offset waits for acks before their messages are journaled instead.
const HOLD_MS: i64 = 1000;
const MAX_IN_FLIGHT: usize = 2_000_000;

/// One group's way through one queue.
#[derive(Debug, Clone)]
pub struct Lane {
    pub queue: Arc<Queue>,
    pub group: Arc<str>,
}

impl Lane {
    fn id(&self) -> LaneId {
        (Arc::as_ptr(&self.queue) as usize, Arc::clone(&self.group))
    }

    pub fn stored_offset(&self, offsets: &Offsets) -> Option<QueueOffset> {
        offsets.get(self.queue.topic(), &self.group, self.queue.id())
    }
}

/// The queue's address, which stays its own while a lane holds it, and the group.
type LaneId = (usize, Arc<str>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flight {
    pub receipt: Receipt,
    /// Its return will not count as a retry.
    pub is_suspended: bool,
    pub is_journaled: bool,
}

#[derive(Debug)]
struct LaneState {
    lane: Lane,
    /// Tells this lane's deadlines from those of other lanes.
    serial: u64,
    /// Where the next pop starts.
    next: QueueOffset,
    /// The stored offset as we last saw it. If it differs, an operator has moved it.
    stored: Option<QueueOffset>,
    flights: BTreeMap<QueueOffset, Flight>,
    /// The pops that the stored offset has not yet passed, oldest first.
    held: VecDeque<(EpochMillis, Range<QueueOffset>)>,
    /// Messages that left before a handle to them says, and not by an ack, until that time.
    hastened: BTreeMap<QueueOffset, EpochMillis>,
}

/// How far a lane has come, for operators.
#[derive(Debug, Clone, Copy)]
pub struct Popped {
    pub in_flight: u64,
    /// The first message in flight, or else `next`.
    pub oldest: QueueOffset,
    pub next: QueueOffset,
}

/// What to write down, in this order, and the offsets to store after that.
#[derive(Debug, Default)]
pub struct JournalWork {
    pub opened: Vec<(Lane, QueueOffset, Flight)>,
    pub closed: Vec<(Lane, QueueOffset, Receipt)>,
    advances: Vec<(LaneId, Option<QueueOffset>, QueueOffset)>,
}

#[derive(Debug, Default)]
struct State {
    /// What was popped before this is known only from the journal.
    started_ms: EpochMillis,
    lanes: HashMap<LaneId, LaneState>,
    by_serial: HashMap<u64, LaneId>,
    next_serial: u64,
    /// The lanes that have held pops, or nothing left.
    busy: HashSet<LaneId>,
    deadlines: BTreeSet<(EpochMillis, u64, QueueOffset)>,
    work: JournalWork,
    /// The queues that have been told to keep messages in flight.
    keeping: Vec<Arc<Queue>>,
}

#[derive(Debug)]
pub struct Flights {
    offsets: Arc<Offsets>,
    state: Mutex<State>,
    /// There is work, or an earlier deadline.
    pub stirred: Notify,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is no longer in flight: it was acknowledged, or has become visible again")]
pub struct NotInFlight;

impl Flights {
    pub fn new(offsets: Arc<Offsets>) -> Arc<Self> {
        Arc::new(Self { offsets, state: Mutex::default(), stirred: Notify::new() })
    }

    /// Forgets all that is in flight, as a restart would.
    pub fn restart(&self, now: EpochMillis) {
        let state = &mut *self.state.lock();
        state.keeping.iter().for_each(|queue| queue.keep_from(QueueOffset::MAX));
        *state = State { started_ms: now, ..State::default() };
    }

    /// Where the lane's next pop starts; `None` for a group that is new to the queue.
    pub fn position(&self, lane: &Lane) -> Option<QueueOffset> {
        let mut state = self.state.lock();
        let was_reset =
            self.offsets.take_reset(lane.queue.topic(), &lane.group, lane.queue.id()).is_some();
        let stored = lane.stored_offset(&self.offsets);
        let State { lanes, work, .. } = &mut *state;
        let Some(known) = lanes.get_mut(&lane.id()) else { return stored };
        if was_reset || known.stored != stored {
            known.rebase(stored, work);
        }
        stored.map(|_| known.next)
    }

    /// `None` if the stored offset says it all.
    pub fn progress(&self, queue: &Arc<Queue>, group: &Arc<str>) -> Option<Popped> {
        let lane = Lane { queue: Arc::clone(queue), group: Arc::clone(group) };
        let state = self.state.lock();
        let LaneState { flights, next, stored, .. } = state.lanes.get(&lane.id())?;
        // The lane follows an offset that an operator has moved only at its next pop.
        let moved = lane.stored_offset(&self.offsets).filter(|now| Some(*now) != *stored);
        let next = moved.unwrap_or(*next);
        let oldest = flights.keys().next().map_or(next, |first| next.min(*first));
        Some(Popped { in_flight: flights.len() as u64, oldest, next })
    }

    /// Puts `taken` in flight and moves the lane past `examined`, unless another pop came first.
    pub fn claim(
        &self,
        lane: &Lane,
        examined: Range<QueueOffset>,
        taken: &[QueueOffset],
        receipt: Receipt,
    ) -> Result<bool, Refusal> {
        let mut state = self.state.lock();
        if state.deadlines.len() + taken.len() > MAX_IN_FLIGHT {
            return Err(Refusal::system(format!(
                "{MAX_IN_FLIGHT} popped messages are waiting to be acknowledged, which is the limit"
            )));
        }
        let (id, earliest) = (lane.id(), state.deadlines.first().map(|first| first.0));
        let known = state.lane(lane, &self.offsets);
        if known.next.max(lane.queue.bounds().start) != examined.start {
            return Ok(false);
        }
        known.next = examined.end;
        known.held.push_back((receipt.pop_ms, examined));
        state.put(&id, taken, Flight { receipt, is_suspended: false, is_journaled: false });
        let was_idle = state.busy.is_empty();
        state.busy.insert(id);
        if was_idle || earliest.is_none_or(|earliest| receipt.visible_at() < earliest) {
            self.stirred.notify_one();
        }
        Ok(true)
    }

    /// Puts back in flight what the journal says was.
    pub fn restore(&self, lane: &Lane, offset: QueueOffset, flight: Flight) {
        let mut state = self.state.lock();
        state.lane(lane, &self.offsets);
        state.put(&lane.id(), &[offset], flight);
    }

    pub fn ack(
        &self,
        lane: &Lane,
        offset: QueueOffset,
        handle: Receipt,
        now: EpochMillis,
    ) -> Result<(), NotInFlight> {
        let (mut state, id) = (self.state.lock(), lane.id());
        if state.remove(&id, offset).is_some() {
            return Ok(());
        }
        // A client repeats an ack whose reply it missed. While the handle is good, the message
        // can only have left by an ack.
        let known = state.lanes.get(&id);
        let was_popped = known
            .map(|known| known.next)
            .or_else(|| lane.stored_offset(&self.offsets))
            .is_some_and(|next| offset < next);
        let is_good = handle.pop_ms >= state.started_ms && now < handle.visible_at();
        (was_popped && is_good && known.is_none_or(|known| !known.hastened.contains_key(&offset)))
            .then_some(())
            .ok_or(NotInFlight)
    }

    /// Gives a message in flight a new receipt, and with it a new deadline.
    pub fn change(
        &self,
        lane: &Lane,
        offset: QueueOffset,
        now: EpochMillis,
        invisible_ms: i64,
        is_suspended: bool,
    ) -> Result<Receipt, NotInFlight> {
        let (mut state, id) = (self.state.lock(), lane.id());
        let old = state.remove(&id, offset).ok_or(NotInFlight)?;
        // The journal tells checkpoints apart by their time, or the old one's ack would close the new.
        let pop_ms = now.max(old.receipt.pop_ms + 1);
        let receipt = Receipt {
            start_offset: offset,
            pop_ms,
            invisible_ms,
            revive_queue: old.receipt.revive_queue,
        };
        let flight = Flight { receipt, is_suspended, is_journaled: old.is_journaled };
        state.put(&id, &[offset], flight);
        if old.is_journaled {
            state.work.opened.push((lane.clone(), offset, flight));
        }
        if let Some(known) =
            state.lanes.get_mut(&id).filter(|_| receipt.visible_at() < old.receipt.visible_at())
        {
            let until = known.hastened.entry(offset).or_default();
            *until = old.receipt.visible_at().max(*until);
        }
        self.stirred.notify_one();
        Ok(receipt)
    }

    /// Takes up to `max` messages out of flight whose time has come. The caller must deliver them
    /// again before it next calls [`Flights::journal_work`].
    pub fn take_expired(&self, now: EpochMillis, max: usize) -> Vec<(Lane, QueueOffset, Flight)> {
        let mut state = self.state.lock();
        let expired: Vec<_> = state
            .deadlines
            .iter()
            .take_while(|(deadline, ..)| *deadline < now)
            .take(max)
            .copied()
            .collect();
        let take = |(_, serial, offset)| {
            let id = state.by_serial.get(&serial)?.clone();
            let flight = state.remove(&id, offset)?;
            Some((state.lanes.get(&id)?.lane.clone(), offset, flight))
        };
        expired.into_iter().filter_map(take).collect()
    }

    /// Takes up to `max` messages out of flight that retention is waiting for, with the same duty
    /// as [`Flights::take_expired`]. Their handles are refused from now on.
    pub fn take_expiring(&self, max: usize) -> Vec<(Lane, QueueOffset, Flight)> {
        let mut state = self.state.lock();
        let expiring = state.lanes.values().flat_map(|known| {
            let flights = known.flights.range(..known.lane.queue.expiring_until());
            flights.map(|(offset, flight)| (known.lane.clone(), *offset, *flight))
        });
        let expiring: Vec<_> = expiring.take(max).collect();
        for (lane, offset, flight) in &expiring {
            state.remove(&lane.id(), *offset);
            state.lane(lane, &self.offsets).hastened.insert(*offset, flight.receipt.visible_at());
        }
        expiring
    }

    /// Lets retention have what is no longer in flight. Nothing may have been taken and not yet
    /// delivered again.
    pub fn keep_less(&self) {
        let State { lanes, keeping, .. } = &mut *self.state.lock();
        let mut firsts = HashMap::default();
        for (id, known) in lanes.iter() {
            if let Some(&first) = known.flights.keys().next() {
                let least = firsts.entry(id.0).or_insert(first);
                *least = first.min(*least);
            }
        }
        keeping.retain(|queue| {
            let first = firsts.get(&(Arc::as_ptr(queue) as usize));
            queue.keep_from(first.copied().unwrap_or(QueueOffset::MAX));
            first.is_some()
        });
    }

    /// The earliest deadline, and whether there is anything to journal or store.
    pub fn outlook(&self) -> (Option<EpochMillis>, bool) {
        let state = self.state.lock();
        (
            state.deadlines.first().map(|first| first.0),
            !(state.busy.is_empty()
                && state.work.opened.is_empty()
                && state.work.closed.is_empty()),
        )
    }

    pub fn is_in_flight(&self, lane: &Lane, offset: QueueOffset, pop_ms: EpochMillis) -> bool {
        let state = self.state.lock();
        state
            .lanes
            .get(&lane.id())
            .and_then(|known| known.flights.get(&offset))
            .is_some_and(|flight| flight.receipt.pop_ms == pop_ms)
    }

    /// Ends the hold of each pop that is all acknowledged, or old at `now`. Without a time there is
    /// no journal, and only acks end a hold.
    pub fn journal_work(&self, now: Option<EpochMillis>) -> JournalWork {
        let State { lanes, busy, work, .. } = &mut *self.state.lock();
        for id in busy.iter() {
            let Some(known) = lanes.get_mut(id) else { continue };
            let mut passed = None;
            while let Some((since, range)) = known.held.front().cloned() {
                let is_young = now.is_none_or(|now| (since..since + HOLD_MS).contains(&now));
                if is_young
                    && known.flights.range(range.clone()).any(|(_, flight)| !flight.is_journaled)
                {
                    break;
                }
                passed = Some(range.end);
                known.journal(range, work);
                known.held.pop_front();
            }
            work.advances.extend(passed.map(|end| (id.clone(), known.stored, end)));
        }
        std::mem::take(work)
    }

    /// Stores the offsets of `work`, whose records are committed, and forgets lanes that are done.
    pub fn finish(&self, work: &JournalWork, now: EpochMillis) -> Result<(), Refusal> {
        let State { lanes, by_serial, busy, .. } = &mut *self.state.lock();
        for (id, stored_before, offset) in &work.advances {
            let Some(LaneState { lane, stored, next, .. }) = lanes.get_mut(id) else { continue };
            if *stored == *stored_before
                && lane.stored_offset(&self.offsets) == *stored
                && *offset <= *next
                && !lane.queue.is_deleted()
            {
                self.offsets.commit(lane.queue.topic(), &lane.group, lane.queue.id(), *offset)?;
                *stored = lane.stored_offset(&self.offsets);
            }
        }
        busy.retain(|id| {
            let Some(known) = lanes.get_mut(id).filter(|known| known.held.is_empty()) else {
                return lanes.contains_key(id);
            };
            known.hastened.retain(|_, until| *until > now);
            if known.flights.is_empty() && known.hastened.is_empty() {
                by_serial.remove(&known.serial);
                lanes.remove(id);
            }
            false
        });
        Ok(())
    }
}

impl LaneState {
    fn journal(&mut self, range: Range<QueueOffset>, work: &mut JournalWork) {
        for (offset, flight) in
            self.flights.range_mut(range).filter(|(_, flight)| !flight.is_journaled)
        {
            flight.is_journaled = true;
            work.opened.push((self.lane.clone(), *offset, *flight));
        }
    }

    /// Follows an offset that somebody else stored, which no longer covers what is in flight.
    fn rebase(&mut self, stored: Option<QueueOffset>, work: &mut JournalWork) {
        self.journal(0..QueueOffset::MAX, work);
        self.held.clear();
        (self.stored, self.next) = (stored, stored.unwrap_or(0));
    }
}

impl State {
    fn lane(&mut self, lane: &Lane, offsets: &Offsets) -> &mut LaneState {
        self.lanes.entry(lane.id()).or_insert_with(|| {
            self.next_serial += 1;
            self.by_serial.insert(self.next_serial, lane.id());
            let (stored, (flights, held, hastened)) =
                (lane.stored_offset(offsets), Default::default());
            LaneState {
                lane: lane.clone(),
                serial: self.next_serial,
                next: stored.unwrap_or(0),
                stored,
                flights,
                held,
                hastened,
            }
        })
    }

    fn put(&mut self, id: &LaneId, offsets: &[QueueOffset], flight: Flight) {
        let Some(known) = self.lanes.get_mut(id) else { return };
        if let Some(&first) = offsets.first() {
            let (queue, kept_from) = (&known.lane.queue, known.lane.queue.kept_from());
            self.keeping.extend((kept_from == QueueOffset::MAX).then(|| Arc::clone(queue)));
            queue.keep_from(first.min(kept_from));
        }
        for &offset in offsets {
            // Only after a reset or a crash is a message popped while still in flight.
            if let Some(old) = known.flights.insert(offset, flight) {
                self.deadlines.remove(&(old.receipt.visible_at(), known.serial, offset));
                self.work
                    .closed
                    .extend(old.is_journaled.then(|| (known.lane.clone(), offset, old.receipt)));
            }
            self.deadlines.insert((flight.receipt.visible_at(), known.serial, offset));
        }
    }

    fn remove(&mut self, id: &LaneId, offset: QueueOffset) -> Option<Flight> {
        let known = self.lanes.get_mut(id)?;
        let flight = known.flights.remove(&offset)?;
        self.deadlines.remove(&(flight.receipt.visible_at(), known.serial, offset));
        self.work
            .closed
            .extend(flight.is_journaled.then(|| (known.lane.clone(), offset, flight.receipt)));
        if known.flights.is_empty() && known.held.is_empty() {
            self.busy.insert(id.clone());
        }
        Some(flight)
    }
}
