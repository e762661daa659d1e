//! Giving the records of a stretch of the log their queue entries and keys again.
//!
//! A record that is damaged, or was set aside, keeps its queue offset: its entry points at the hole.

use std::hash::BuildHasher;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::checkpoint::{Checkpoint, Mark};
use super::dispatch::Dispatch;
use super::error::{OpenError, TooManyQueues};
use super::parts::Parts;
use super::queue::Queue;
use super::queue_files::Entry;
use super::queues::Queues;
use super::scan::{Hole, Item, scan};
use super::segments::Reach;
use crate::message::record::{MIN_LEN, sys_flag};
use crate::message::{LogOffset, QueueId, QueueOffset, Record};

/// The topic of the record that a repair writes over a hole. No broker gives it a queue entry.
pub const FILLER_TOPIC: &str = "_";
/// Replay moves entries and keys to their files after this many records. That is more than a
/// running broker lets gather, so that a start after a crash need not write every queue's file.
const SPILL_RECORDS: u64 = 1_500_000;
const RECENT_QUEUES: usize = 1 << 14;

pub struct Replay<'a> {
    parts: &'a Parts,
    checkpoint: &'a Checkpoint,
    pub mark: Mark,
    position: LogOffset,
    /// A queue lacks entries from before the replayed stretch.
    pub found_gap: bool,
    pub set_aside: Vec<Range<LogOffset>>,
    /// Each with whether some queue has an entry for it.
    holes: Vec<(Hole, bool)>,
    recent_queues: RecentQueues,
}

/// Spares most records the look-up in the table of all queues.
pub struct RecentQueues(Vec<Option<Arc<Queue>>>);

impl Default for RecentQueues {
    fn default() -> Self {
        Self(vec![None; RECENT_QUEUES])
    }
}

impl RecentQueues {
    pub fn get(
        &mut self,
        queues: &Queues,
        topic: &str,
        id: QueueId,
    ) -> Result<&Arc<Queue>, TooManyQueues> {
        let first = FixedState::default().hash_one(topic) as usize;
        let slot = &mut self.0[first.wrapping_add(id as usize) % RECENT_QUEUES];
        let is_it = |queue: &Arc<Queue>| {
            queue.id() == id && **queue.topic() == *topic && !queue.is_deleted()
        };
        let queue =
            slot.take().filter(is_it).map_or_else(|| queues.get_or_create(topic, id), Ok)?;
        Ok(slot.insert(queue))
    }
}

impl<'a> Replay<'a> {
    pub fn new(parts: &'a Parts, checkpoint: &'a Checkpoint, mark: Mark) -> Self {
        let (set_aside, recent_queues) =
            (parts.log.set_aside.load().to_vec(), RecentQueues::default());
        Self {
            parts,
            checkpoint,
            mark,
            position: 0,
            found_gap: false,
            set_aside,
            holes: Vec::new(),
            recent_queues,
        }
    }

    /// The queues are complete below `queued_until`, and the index below `range`.
    pub fn run(
        &mut self,
        range: Range<LogOffset>,
        queued_until: LogOffset,
        durable: LogOffset,
    ) -> Result<(), OpenError> {
        let Parts { log, queues, index, config, .. } = self.parts;
        let last_indexed = index.last_filed().map(|(offset, _)| offset);
        let (mut count, mut synced) = (0_u64, range.start.max(durable));
        self.mark.end = scan(log, range, durable, |item| {
            let record = match item {
                Item::Record(record) => record,
                Item::Hole(hole, known) => return self.pass_hole(hole, known, queued_until),
            };
            let (log_offset, dispatch) = (record.log_offset, Dispatch::of(&record));
            if is_filler(&record) {
                if !log.is_set_aside(log_offset) {
                    self.set_aside.push(log_offset..log_offset + record.bytes.len() as u64);
                }
                return Ok(());
            }
            if log_offset >= queued_until {
                self.enqueue(&record, dispatch)?;
            }
            if config.index_enabled && Some(log_offset) > last_indexed {
                index.add(dispatch.keys());
            }
            (self.mark.last_record, self.mark.last_ms) = (log_offset, record.store_ms);
            count += 1;
            if count.is_multiple_of(SPILL_RECORDS) {
                log.files.sync_content(synced..log_offset)?;
                synced = synced.max(log_offset);
                queues.spill(log_offset, 1)?;
                index.spill(log_offset)?;
            }
            Ok(())
        })?;
        self.position = self.mark.end;
        Ok(())
    }

    fn pass_hole(
        &mut self,
        hole: Hole,
        known: Option<Record<'_>>,
        queued_until: LogOffset,
    ) -> Result<(), OpenError> {
        tracing::error!(offsets = ?hole.range, damage = %hole.damage, "the commit log is damaged; a queue with a message there stops at it until `boostermq store repair`");
        if hole.range.start >= queued_until && hole.held_records {
            match known {
                Some(record) => self.enqueue(&record, Dispatch::of(&record))?,
                None => self.holes.push((hole, false)),
            }
        }
        Ok(())
    }

    /// Going on past a hole that no queue accounts for would give its offset to another message.
    pub fn check_holes(&self) -> Result<(), OpenError> {
        match self.holes.iter().find(|(_, has_entry)| !has_entry) {
            Some((hole, _)) => {
                Err(OpenError::Damaged { offset: hole.range.start, damage: hole.damage })
            }
            None => Ok(()),
        }
    }

    fn enqueue(
        &mut self,
        record: &Record<'_>,
        dispatch: Dispatch<'_, '_>,
    ) -> Result<(), OpenError> {
        let entry = dispatch.entry(&self.parts.config);
        self.position = entry.log_offset;
        for (topic, id, offsets) in dispatch.places(&self.parts.config) {
            if self.checkpoint.is_deleted(topic, entry.log_offset) {
                continue;
            }
            let queue = self.recent_queues.get(&self.parts.queues, topic, id);
            let queue = queue.map_err(io::Error::other)?;
            if offsets.start == queue.end() {
                offsets.for_each(|_| push(queue, entry, record.store_ms));
                continue;
            }
            let queue = Arc::clone(queue);
            if offsets.start == 0 {
                // The topic was deleted and made anew.
                queue.restart_at(0)?;
            } else if offsets.start > queue.end() {
                self.found_gap |= !self.fill_until(&queue, offsets.start)?;
                if queue.bounds().is_empty() {
                    queue.restart_at(offsets.start)?;
                }
            }
            offsets.for_each(|_| push(&queue, entry, record.store_ms));
        }
        Ok(())
    }

    /// Gives `queue` entries up to `end` that point at a hole, if one can explain their absence.
    pub fn fill_until(&mut self, queue: &Queue, end: QueueOffset) -> Result<bool, OpenError> {
        let last = queue.entry(queue.end().wrapping_sub(1), Reach::Disk)?;
        let after = last.map_or(self.parts.log.start(), |entry| entry.log_offset);
        // A repair's holes are known from the start, but only those that were passed can be meant.
        let passed = after..self.position;
        let set_aside = self.set_aside.iter().filter(|range| passed.contains(&range.start));
        let damaged = self
            .holes
            .iter()
            .map(|(hole, _)| &hole.range)
            .filter(|range| passed.contains(&range.start));
        let room = set_aside
            .clone()
            .chain(damaged.clone())
            .map(|range| (range.end - range.start) / MIN_LEN as u64);
        // Damage comes first, so that a reader stops wherever there is doubt.
        let damaged = damaged.map(|range| (range, Entry::UNKNOWN_TAG));
        let hole = damaged.chain(set_aside.map(|range| (range, 0))).next();
        let Some((range, tag_code)) = hole.filter(|_| end - queue.end() <= room.sum()) else {
            return Ok(false);
        };
        let entry = Entry {
            log_offset: range.start,
            size: (range.end - range.start).min(1 << 20) as u32,
            tag_code,
        };
        for (hole, has_entry) in &mut self.holes {
            *has_entry |= passed.contains(&hole.range.start);
        }
        (queue.end()..end).for_each(|_| push(queue, entry, self.mark.last_ms));
        Ok(true)
    }
}

fn push(queue: &Queue, entry: Entry, store_ms: i64) {
    queue.take_offset();
    queue.push(entry, store_ms);
}

pub fn is_filler(record: &Record<'_>) -> bool {
    record.sys_flag & sys_flag::TRANSACTION == sys_flag::ROLLBACK && record.topic == FILLER_TOPIC
}
