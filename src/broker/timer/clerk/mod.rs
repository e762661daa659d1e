//! The thread that files timer records and fires them.
//!
//! Invariant: before it fires anything it has filed every record that was committed by then, so a
//! recall is never overtaken. Saved progress passes a slot only once its copies are durable. A
//! crash repeats the slot that was firing; a clean stop waits for that slot to end.

mod takeover;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::board::{Board, TimerMark, TimerStatus};
use super::census::topic_hash;
use super::log::{Position, Progress, TimerLog, Unit};
use super::park::Due;
use super::release::{stage_release, stage_roll};
use super::saver::{SAVE_INTERVAL, keep_saved};
use super::wheel::{Slot, Wheel};
use crate::broker::append::Appender;
use crate::broker::failure::Failure;
use crate::clock::{self, EpochMillis, now_ms};
use crate::config::TimerConfig;
use crate::disk::Span;
use crate::filter::Filter;
use crate::message::properties::{REAL_TOPIC, TIMER_RECALLS};
use crate::message::{LogOffset, QueueOffset, Record};
use crate::protocol::Refusal;
use crate::protocol::metadata::DataVersion;
use crate::store::{Batch, Limits, Queue, ReadError, Store};

const FILING_LIMITS: Limits = Limits { messages: 1024, bytes: 1 << 20, entries: 1024 };
const FIRING_BYTES: usize = 1 << 20;
/// Loading a large slot goes in steps, between which the slot before it keeps firing on time.
const LOADING_UNITS: usize = 2048;

pub struct Clerk {
    store: Arc<Store>,
    appender: Appender,
    config: TimerConfig,
    queue: Arc<Queue>,
    log: Arc<TimerLog>,
    wheel: Wheel,
    first_unfired: EpochMillis,
    next_record: QueueOffset,
    log_start: Position,
    log_end: Position,
    moved_below: LogOffset,
    /// No unit below this has a record that may have to be stored again.
    next_to_move: Position,
    kept_at: Instant,
    /// Units that the wheel knows and the log is still to get.
    unwritten: Vec<u8>,
    /// Progress, with the oldest unit that is still needed.
    to_save: watch::Sender<(Progress, Position)>,
    board: Arc<Board>,
    fired_earlier: u64,
    /// If not, another broker does, and this clerk only keeps ready to take over.
    fires: bool,
}

impl Clerk {
    fn publish_status(&self) {
        *self.board.status.lock() = TimerStatus {
            first_unfired: self.first_unfired,
            next_record: self.next_record,
            waiting: self.wheel.filed - self.wheel.finished,
            fired: self.fired_earlier + self.wheel.finished,
        };
    }

    pub async fn run(mut self, stop: CancellationToken) -> io::Result<()> {
        // A thread cannot be cancelled, so it must be told if this future is dropped.
        let _guard = stop.clone().drop_guard();
        let mut progress = self.to_save.subscribe();
        if progress.borrow().0 != self.log.load_progress()? {
            progress.mark_changed();
        }
        let saver = keep_saved(
            Arc::clone(&self.store),
            Arc::clone(&self.log),
            progress,
            self.log_start,
            stop.clone(),
        );
        let worker = spawn_blocking(move || match self.fires {
            true => self.work(&Handle::current(), &stop),
            false => self.stand_by(&Handle::current(), &stop),
        });
        tokio::try_join!(async { worker.await.map_err(io::Error::from) }, saver).map(drop)
    }

    fn work(&mut self, runtime: &Handle, stop: &CancellationToken) {
        let (queue, mut failure) = (Arc::clone(&self.queue), Failure::until(stop, "timers"));
        loop {
            let (changed, filed_before) = (queue.changed(), self.next_record);
            let stopping = stop.is_cancelled();
            if stopping
                && (failure.is_ongoing() || !self.wheel.first().is_some_and(|slot| slot.has_fired))
            {
                return;
            }
            let pause = match failure.note(self.turn(runtime)) {
                None => Failure::PAUSE,
                Some(()) if self.has_expiring_records() => Duration::ZERO,
                Some(()) => self
                    .wheel
                    .next_event(self.config.precision_ms)
                    .map_or(SAVE_INTERVAL, clock::until)
                    .min(SAVE_INTERVAL),
            };
            if pause.is_zero() {
                continue;
            }
            if stopping || self.next_record > filed_before {
                // While records stream in, look once a millisecond, and not once for each.
                std::thread::sleep(pause.min(Duration::from_millis(1)));
            } else {
                runtime.block_on(stop.run_until_cancelled(timeout(pause, changed)));
            }
        }
    }

    fn turn(&mut self, runtime: &Handle) -> Result<(), Refusal> {
        let (now, filed_before) = (now_ms(), self.next_record);
        // First, so that a full disk does not keep retention from making room.
        if self.kept_at.elapsed() >= SAVE_INTERVAL && self.queue.kept_from() < self.next_record {
            self.keep_pending_records()?;
        }
        self.file_until(self.queue.end(), EpochMillis::MIN)?;
        if let Some(slot) = self.wheel.slot_to_load(now)
            && let Some(head) = slot.unread.last().copied()
        {
            let rest = self.log.walk((self.log_start, head), LOADING_UNITS, |unit| {
                load(&self.store, slot, unit, &self.config)
            })?;
            slot.unread.pop();
            slot.unread.extend(rest);
        }
        // A roll that has just fired may belong in the slot that is about to be passed over.
        let dropped =
            !self.fire(runtime, now)? && self.wheel.drop_finished(now, self.config.precision_ms);
        let current = self.config.slot_around(now);
        let first_unfired = self.wheel.first().map_or(current, |slot| slot.time.min(current));
        if first_unfired > std::mem::replace(&mut self.first_unfired, first_unfired) {
            // Only now: an overdue record waits in a later slot than its own.
            let version = DataVersion { counter: now, state_version: 0, timestamp: now };
            let mark = TimerMark { first_unfired, next_record: self.next_record, version };
            self.board.mark.send_replace(Some(mark));
        }
        if dropped && self.wheel.first().is_none() {
            self.board.census.note_none_waiting();
        }
        self.publish_status();
        let moved = self.has_expiring_records();
        if moved {
            self.move_expiring_records(runtime)?;
        }
        if dropped || moved || self.next_record > filed_before {
            self.save_soon(dropped);
        }
        Ok(())
    }

    fn save_soon(&self, slots_have_left: bool) {
        let oldest = if slots_have_left && self.log_end > self.log.files.file_bytes() {
            self.wheel.oldest_unit().unwrap_or(self.log_end)
        } else {
            0
        };
        let progress = self.progress();
        self.to_save
            .send_modify(|(saved, needed)| (*saved, *needed) = (progress, oldest.max(*needed)));
    }

    fn progress(&self) -> Progress {
        Progress {
            first_unfired: self.first_unfired,
            next_record: self.next_record,
            log_end: Some(self.log_end),
            moved_below: self.moved_below,
        }
    }

    fn keep_pending_records(&mut self) -> Result<(), ReadError> {
        let oldest = self
            .wheel
            .oldest_record()
            .map_or(LogOffset::MAX, |oldest| oldest.max(self.moved_below));
        let first = self.store.read_blocking(|reader| reader.first_from(&self.queue, oldest))?;
        self.queue.keep_from(first.min(self.next_record));
        self.kept_at = Instant::now();
        Ok(())
    }

    fn has_expiring_records(&self) -> bool {
        self.queue.kept_from() < self.queue.expiring_until().min(self.next_record)
    }

    /// Stores some of the pending records that retention is waiting for again.
    fn move_expiring_records(&mut self, runtime: &Handle) -> Result<(), Refusal> {
        let last = self.queue.expiring_until().min(self.next_record) - 1;
        let last = self.store.read_blocking(|reader| reader.entries(&self.queue, last, 1))?;
        let mut reached = last.first().map_or(0, |entry| entry.log_offset + 1);
        let from = self.next_to_move.max(self.wheel.oldest_unit().unwrap_or(self.log_end));
        let (is_pending, mut spans, mut bytes) = (self.wheel.pending(), Vec::new(), 0);
        let mut slots = BTreeMap::new();
        let stopped_at = self.log.scan(from..self.log_end, |position, unit| {
            if bytes >= FIRING_BYTES {
                reached = reached.min(unit.record.at);
            }
            if (self.moved_below..reached).contains(&unit.record.at) && is_pending(position, &unit)
            {
                spans.push(unit.record);
                slots.insert(unit.record.at, unit.slot);
                bytes += unit.record.len;
            }
            // Passing over units is work too.
            bytes += 16;
            unit.record.at < reached
        })?;
        drop(is_pending);
        // Java files some records twice after a crash.
        spans.sort_unstable_by_key(|span| span.at);
        spans.dedup();
        let found = self.store.read_blocking(|reader| reader.records_at(&spans))?;
        let mut batch = Batch::with_capacity(found.bytes.len() + 32 * found.count);
        found.records().try_for_each(|record| stage_roll(&self.appender, &mut batch, &record))?;
        if !batch.is_empty() {
            runtime.block_on(self.appender.store(batch))?;
        }
        for record in found.records() {
            self.board
                .census
                .note_left(&record, slots.get(&record.log_offset).copied().unwrap_or(0));
        }
        (self.moved_below, self.next_to_move) = (self.moved_below.max(reached), stopped_at);
        Ok(self.keep_pending_records()?)
    }

    /// Files the records below `end`, but for those of slots before `fired_before`.
    fn file_until(&mut self, end: QueueOffset, fired_before: EpochMillis) -> Result<(), ReadError> {
        loop {
            self.log.files.write(self.log_end, &self.unwritten)?;
            self.log_end += std::mem::take(&mut self.unwritten).len() as u64;
            if self.next_record >= end {
                return Ok(());
            }
            let limits = Limits {
                entries: FILING_LIMITS.entries.min((end - self.next_record) as usize),
                ..FILING_LIMITS
            };
            let found = self.store.read_blocking(|reader| {
                reader.read(&self.queue, self.next_record, &Filter::All, limits)
            })?;
            let now = now_ms();
            for record in found.records() {
                if let Some(due) = Due::of_parked(record.properties, &self.config)
                    .filter(|due| due.slot >= fired_before)
                {
                    self.file(&record, due, now);
                }
            }
            self.next_record = found.next;
        }
    }

    fn file(&mut self, record: &Record<'_>, due: Due, now: EpochMillis) {
        let (current, window) = (self.config.slot_around(now), self.config.roll_window_ms);
        // A far timer is stored again before retention can take its record. Java's rule, because
        // a Java slave expects the copy in the same slot.
        let rolls = due.slot - current >= window;
        // A slave files later than its master did, and must not expect the copy sooner.
        let judged = if self.fires { current } else { self.config.slot_around(record.store_ms) };
        let slot = match rolls {
            true if due.slot - judged - window < window / 3 => self
                .config
                .slot_around(current + window / 2)
                .max(current + self.config.precision_ms),
            true => current + window,
            // A slot that has fired is not opened again, unless the clock was set back.
            false => due.slot.max(self.first_unfired.min(current)),
        };
        // A slave's later slot can be the timer's own, where a roll would deliver it early.
        let rolls = rolls && slot < due.slot;
        let [recalls, topic] = record.properties.pick([TIMER_RECALLS, REAL_TOPIC]);
        let unit = Unit {
            previous: self.wheel.newest_in(slot),
            slot,
            due: Some(if rolls { slot } else { due.at }),
            rolls,
            is_recall: recalls.is_some(),
            record: Span { at: record.log_offset, len: record.bytes.len() },
            topic_hash: topic_hash(topic.unwrap_or_default()),
        };
        if self.fires {
            self.board.census.note_filed(record, &unit, due.at);
        }
        self.first_unfired = self.first_unfired.min(slot);
        let position = self.log.encode(&unit, current, self.log_end, &mut self.unwritten);
        match (self.wheel.file(position, &unit), recalls.filter(|_| !rolls)) {
            (Some(slot), Some(key)) => drop(slot.recalled.insert(key.to_vec())),
            (Some(slot), None) => slot.load(unit, self.config.precision_ms),
            (None, _) => {}
        }
    }

    /// Delivers some of the first slot's timers that are due, and says whether there were any.
    fn fire(&mut self, runtime: &Handle, now: EpochMillis) -> Result<bool, Refusal> {
        let Some(slot) = self.wheel.first().filter(|slot| slot.unread.is_empty()) else {
            return Ok(false);
        };
        let timers = slot.take_due(now, FIRING_BYTES);
        if timers.is_empty() {
            return Ok(false);
        }
        let spans: Vec<_> = timers
            .iter()
            .map(|timer| timer.record())
            .filter(|span| span.at >= self.moved_below)
            .collect();
        let deliver = || {
            let found = self.store.read_blocking(|reader| reader.records_at(&spans))?;
            let mut batch = Batch::with_capacity(found.bytes.len() + 128 * found.count);
            found.records().try_for_each(|record| {
                stage_release(&self.appender, &mut batch, &record, slot, &self.config, now)
            })?;
            runtime.block_on(self.appender.store(batch))?;
            self.board.census.note_delivered(timers.iter().map(|timer| slot.due_time(*timer)));
            found.records().for_each(|record| self.board.census.note_left(&record, slot.time));
            Ok(())
        };
        let delivered: Result<_, Refusal> = deliver();
        match delivered {
            Ok(()) => slot.has_fired = true,
            Err(_) => slot.put_back(timers),
        }
        delivered.map(|()| true)
    }
}

fn load(store: &Store, slot: &mut Slot, unit: Unit, config: &TimerConfig) -> Result<(), ReadError> {
    if unit.is_recall && !unit.rolls {
        let found = store.read_blocking(|reader| reader.records_at(&[unit.record]))?;
        slot.recalled.extend(
            found.records().filter_map(|record| Some(record.properties.get(TIMER_RECALLS)?.into())),
        );
    } else {
        slot.load(unit, config.precision_ms);
    }
    Ok(())
}
