//! The slots that have timers. Its caller owns clock and files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashSet;

use super::log::{Position, Unit};
use crate::clock::EpochMillis;
use crate::disk::Span;
use crate::message::LogOffset;

/// A slot's timers are brought into memory this long before it begins,
const LOOK_AHEAD_MS: i64 = 1500;
/// unless this many slots are before it.
const MAX_NEAR_SLOTS: usize = 3;

/// Ordered by due time and then by arrival. Sixteen bytes, as millions may share a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    after_ms: u32,
    log_offset: LogOffset,
    size: u32,
}

impl Timer {
    pub fn record(self) -> Span {
        Span { at: self.log_offset, len: self.size as usize }
    }
}

#[derive(Debug)]
pub struct Slot {
    pub time: EpochMillis,
    pub newest: Position,
    /// The oldest unit, which keeps its file of the timer log alive.
    oldest: Position,
    oldest_record: LogOffset,
    len: usize,
    /// The heads of the chains that are not yet in memory. More than one only after Java lost its wheel.
    pub unread: Vec<Position>,
    is_near: bool,
    timers: BinaryHeap<Reverse<Timer>>,
    pub recalled: HashSet<Vec<u8>>,
    pub has_fired: bool,
}

impl Slot {
    /// Takes a unit into memory. One from Java, without a due time, fires at the slot's end.
    pub fn load(&mut self, unit: Unit, precision_ms: i64) {
        let after_ms =
            unit.due.map_or(precision_ms, |due| due - self.time).clamp(0, u32::MAX.into()) as u32;
        self.timers.push(Reverse(Timer {
            after_ms,
            log_offset: unit.record.at,
            size: unit.record.len as u32,
        }));
    }

    pub fn next_due(&self) -> Option<EpochMillis> {
        self.timers.peek().map(|Reverse(timer)| self.due_time(*timer))
    }

    pub fn due_time(&self, timer: Timer) -> EpochMillis {
        self.time + i64::from(timer.after_ms)
    }

    /// Takes the timers that are due, up to about `max_bytes` of their records.
    pub fn take_due(&mut self, now: EpochMillis, max_bytes: usize) -> Vec<Timer> {
        let (mut due, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes
            && self.next_due().is_some_and(|time| time <= now)
            && let Some(Reverse(timer)) = self.timers.pop()
        {
            if due.last() != Some(&timer) {
                bytes += timer.size as usize;
                due.push(timer);
            }
        }
        due
    }

    pub fn put_back(&mut self, timers: Vec<Timer>) {
        self.timers.extend(timers.into_iter().map(Reverse));
    }
}

#[derive(Debug, Default)]
pub struct Wheel {
    slots: BTreeMap<EpochMillis, Slot>,
    /// How many units have come in since the start, and how many have left with their slots.
    pub filed: u64,
    pub finished: u64,
}

impl Wheel {
    pub fn newest_in(&self, slot: EpochMillis) -> Option<Position> {
        self.slots.get(&slot).map(|slot| slot.newest)
    }

    /// Notes a unit that is in the log. Returns its slot if the unit must be loaded now.
    pub fn file(&mut self, position: Position, unit: &Unit) -> Option<&mut Slot> {
        self.filed += 1;
        let slot = self.slots.entry(unit.slot).or_insert_with(|| {
            let (len, unread, is_near, timers, recalled, has_fired) = Default::default();
            Slot {
                time: unit.slot,
                newest: position,
                oldest: position,
                oldest_record: unit.record.at,
                len,
                unread,
                is_near,
                timers,
                recalled,
                has_fired,
            }
        });
        (slot.newest, slot.len) = (position, slot.len + 1);
        slot.oldest_record = slot.oldest_record.min(unit.record.at);
        if slot.is_near {
            return Some(slot);
        }
        slot.unread.retain(|head| Some(*head) != unit.previous);
        slot.unread.push(position);
        None
    }

    /// The first slot that is about to begin and is not wholly in memory.
    pub fn slot_to_load(&mut self, now: EpochMillis) -> Option<&mut Slot> {
        let mut near = self
            .slots
            .values_mut()
            .take(MAX_NEAR_SLOTS)
            .take_while(|slot| slot.time <= now + LOOK_AHEAD_MS);
        let slot = near.find(|slot| !slot.unread.is_empty())?;
        if !std::mem::replace(&mut slot.is_near, true) {
            slot.timers.reserve(slot.len);
        }
        Some(slot)
    }

    pub fn first(&mut self) -> Option<&mut Slot> {
        self.slots.values_mut().next()
    }

    /// Drops the first slot if it has passed and is empty, and says whether it did.
    pub fn drop_finished(&mut self, now: EpochMillis, precision_ms: i64) -> bool {
        let is_finished = |slot: &Slot| {
            slot.unread.is_empty() && slot.timers.is_empty() && slot.time + precision_ms <= now
        };
        self.slots
            .first_entry()
            .filter(|first| is_finished(first.get()))
            .map(|first| self.finished += first.remove().len as u64)
            .is_some()
    }

    /// Drops the slots that another broker has fired.
    pub fn drop_before(&mut self, time: EpochMillis) {
        let passed = self.slots.extract_if(..time, |_, _| true);
        self.filed -= passed.map(|(_, slot)| slot.len as u64).sum::<u64>();
    }

    /// When there is next something to load, fire or drop.
    pub fn next_event(&self, precision_ms: i64) -> Option<EpochMillis> {
        let first = self.slots.values().next()?;
        let loads = self.slots.values().take(MAX_NEAR_SLOTS).filter(|slot| !slot.unread.is_empty());
        loads
            .map(|slot| slot.time - LOOK_AHEAD_MS)
            .chain([first.next_due().unwrap_or(first.time + precision_ms)])
            .min()
    }

    pub fn oldest_unit(&self) -> Option<Position> {
        self.slots.values().map(|slot| slot.oldest).min()
    }

    pub fn oldest_record(&self) -> Option<LogOffset> {
        self.slots.values().map(|slot| slot.oldest_record).min()
    }

    /// Tells whether the unit at a position has yet to fire.
    pub fn pending(&self) -> impl Fn(Position, &Unit) -> bool {
        let firing = self.slots.values().filter(|slot| slot.has_fired);
        let left: HashSet<_> =
            firing.flat_map(|slot| &slot.timers).map(|timer| timer.0.log_offset).collect();
        move |position, unit| {
            self.slots.get(&unit.slot).is_some_and(|slot| {
                position >= slot.oldest
                    && (!slot.has_fired || unit.is_recall || left.contains(&unit.record.at))
            })
        }
    }
}
