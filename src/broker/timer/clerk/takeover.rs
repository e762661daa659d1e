//! How a clerk comes to know what waits: from the timer log at the start of a shift, and on a
//! slave from its master's marks.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Clerk, FILING_LIMITS};
use crate::broker::append::Appender;
use crate::broker::failure::Failure;
use crate::broker::timer::board::{Board, TimerMark};
use crate::broker::timer::census::topic_hash;
use crate::broker::timer::log::{Progress, TimerLog};
use crate::broker::timer::park::Due;
use crate::broker::timer::wheel::Wheel;
use crate::clock::EpochMillis;
use crate::config::BrokerConfig;
use crate::disk::Disk;
use crate::message::Record;
use crate::message::names::TIMER_TOPIC;
use crate::message::properties::REAL_TOPIC;
use crate::store::{OpenError, ReadError};

impl Clerk {
    /// Rebuilds the wheel from the timer log. Blocks.
    pub fn recover(
        appender: Appender,
        board: Arc<Board>,
        disk: Arc<dyn Disk>,
        broker: &BrokerConfig,
        fires: bool,
    ) -> Result<Self, OpenError> {
        let store = Arc::clone(&appender.store);
        let queue = store.queue_or_create(TIMER_TOPIC, 0).map_err(io::Error::other)?;
        let config = broker.timers;
        let log = Arc::new(TimerLog::new(disk, &broker.store.root, config.log_file_bytes));
        let saved = log.load_progress()?;
        log.prepare(saved.log_end)?;
        let (mut wheel, mut last_filed, commit_log_end) = (Wheel::default(), None, store.log_end());
        board.census.note_none_waiting();
        let extent = log.extent()?;
        let end = saved.log_end.map_or(extent.end, |end| end.clamp(extent.start, extent.end));
        let log_end = log.scan(extent.start..end, |position, unit| {
            if unit.record.at.saturating_add(unit.record.len as u64) > commit_log_end {
                return false;
            }
            last_filed = last_filed.max(Some(unit.record.at));
            if unit.slot >= saved.first_unfired {
                wheel.file(position, &unit);
                if fires && unit.record.at >= saved.moved_below {
                    board.census.note_waiting(&unit);
                }
            }
            true
        })?;
        let is_whole = saved.log_end == Some(log_end);
        // Java's own progress can be behind or ahead of its timer log, and a log can be lost.
        let after_last_filed = store
            .read_blocking(|reader| reader.first_from(&queue, last_filed.map_or(0, |at| at + 1)))?;
        let next_record =
            if is_whole { saved.next_record.min(queue.end()) } else { after_last_filed }
                .max(queue.bounds().start);
        log.remove_javas_wheel()?;
        log.files.cut(log_end)?;

        let progress = Progress { next_record, log_end: Some(log_end), ..saved };
        let mut clerk = Self {
            to_save: watch::Sender::new((progress, 0)),
            fired_earlier: board.status().fired,
            log_start: extent.start,
            first_unfired: saved.first_unfired,
            moved_below: saved.moved_below,
            next_to_move: 0,
            kept_at: Instant::now(),
            unwritten: Vec::new(),
            store,
            appender,
            config,
            queue,
            log,
            wheel,
            board,
            fires,
            next_record,
            log_end,
        };
        // These records had been dealt with, so the ones whose slots have fired must not fire again.
        clerk.file_until(saved.next_record.min(clerk.queue.end()), saved.first_unfired)?;
        // From here on, units past the saved end are never trusted: a power cut leaves gaps there.
        if !is_whole || next_record < saved.next_record {
            clerk
                .log
                .files
                .sync(clerk.log.files.list()?.first().copied().unwrap_or(0)..clerk.log_end)?;
            clerk.log.save_progress(clerk.progress())?;
        }
        clerk.follow_mark()?;
        if fires {
            clerk.board.mark.send_replace(None);
        }
        Ok(clerk)
    }

    /// For a commit log that has been cut after its record of `last_ms`: what fired since then is
    /// to fire again. No clerk may be running. Blocks.
    pub fn rewind(
        disk: Arc<dyn Disk>,
        broker: &BrokerConfig,
        last_ms: EpochMillis,
    ) -> io::Result<()> {
        let log = TimerLog::new(disk, &broker.store.root, broker.timers.log_file_bytes);
        let saved = log.load_progress()?;
        let first_unfired = saved.first_unfired.min(Due::at(last_ms.max(1), &broker.timers).slot);
        log.save_progress(Progress { first_unfired, ..saved })
    }

    /// Shows `visit` each waiting record that is meant for `topic`. Blocks.
    pub fn visit_waiting(
        &self,
        topic: &str,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<(), ReadError> {
        let (hash, mut spans) = (topic_hash(topic.as_bytes()), Vec::new());
        let from = self.wheel.oldest_unit().unwrap_or(self.log_end);
        self.log.scan(from..self.log_end, |_, unit| {
            let is_wanted = unit.topic_hash == hash && unit.slot >= self.first_unfired;
            spans.extend(is_wanted.then_some(unit.record));
            true
        })?;
        let mut show = |record: &Record<'_>| {
            if record.properties.get(REAL_TOPIC) == Some(topic) {
                visit(record);
            }
        };
        for spans in spans.chunks(FILING_LIMITS.messages) {
            let found = self.store.read_blocking(|reader| reader.records_at(spans))?;
            found.records().for_each(|record| show(&record));
        }
        self.store.visit_blocking(&self.queue, self.next_record, show)
    }

    /// Files what the broker that fires has filed, and drops what it has fired.
    fn follow_mark(&mut self) -> Result<(), ReadError> {
        let before = self.progress();
        // An earlier mark says nothing of the records that are filed here and lie past it.
        let fits =
            |mark: &TimerMark| (self.next_record..=self.queue.end()).contains(&mark.next_record);
        let mark = self.board.mark.borrow().filter(fits);
        if let Some(mark) = mark {
            let fires = std::mem::replace(&mut self.fires, false);
            let filed = self.file_until(mark.next_record, mark.first_unfired);
            self.fires = fires;
            filed?;
            self.wheel.drop_before(mark.first_unfired);
            self.first_unfired = self.first_unfired.max(mark.first_unfired);
        }
        // Time alone is not worth a write.
        if self.next_record != before.next_record || self.wheel.filed != self.board.status().waiting
        {
            self.save_soon(true);
        }
        self.publish_status();
        self.keep_pending_records()
    }

    pub(super) fn stand_by(&mut self, runtime: &Handle, stop: &CancellationToken) {
        let (mut marks, mut failure) =
            (self.board.mark.subscribe(), Failure::until(stop, "timers"));
        while runtime.block_on(stop.run_until_cancelled(marks.changed())).is_some() {
            failure.note(self.follow_mark());
        }
    }
}
