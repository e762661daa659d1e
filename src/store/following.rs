//! The store under a change of role: to lead, to follow, and to give up a tail that the new
//! master lacks.

use std::io;

use tokio::sync::futures::Notified;

use super::Store;
use super::checkpoint::Mark;
use super::error::{CopyError, OpenError, ReadError};
use super::scan::{Item, scan};
use super::segments::Reach;
use crate::clock::EpochMillis;
use crate::disk::Span;
use crate::message::LogOffset;

impl Store {
    /// Refuses appends, fails the waits for earlier ones, and is ready once those are written.
    /// Cancel safe.
    pub async fn follow(&self) {
        self.writer.resign();
        loop {
            let grew = self.grew();
            if self.writer.is_idle() {
                return;
            }
            // A failure wakes nobody here.
            let _ = tokio::time::timeout(std::time::Duration::from_millis(100), grew).await;
        }
    }

    /// Takes appends again. Blocks.
    pub fn lead(&self) -> io::Result<()> {
        self.seal_from(self.written(), true)?;
        self.writer.take_appends();
        Ok(())
    }

    /// Shows readers the log up to `limit`, and holds back the rest. Returns how far they see.
    pub fn confirm(&self, limit: LogOffset) -> LogOffset {
        self.writer.confirm(limit);
        self.writer.publisher.committed()
    }

    /// Until all that readers can see is confirmed, [`Store::is_in_doubt`] holds.
    pub fn doubt(&self) {
        self.writer.publisher.doubt();
    }

    /// Whether the queues may hold messages that a failover would take back.
    pub fn is_in_doubt(&self) -> bool {
        self.writer.publisher.is_in_doubt()
    }

    /// The end of the log for replicas. Readers may not see as far yet.
    pub fn written(&self) -> LogOffset {
        self.writer.written()
    }

    /// Where the newest written record starts.
    pub fn last_record(&self) -> LogOffset {
        self.writer.written_mark().last_record
    }

    /// When the newest written record was stored.
    pub fn last_store_ms(&self) -> EpochMillis {
        self.writer.written_mark().last_ms
    }

    /// Ready once [`Store::written`] rises after this call.
    pub fn grew(&self) -> Notified<'_> {
        self.writer.grew.notified()
    }

    /// As much of `wanted` as is written and lies in the file of its start.
    pub fn span_for_replicas(&self, wanted: Span) -> Span {
        let end = self.parts.log.files.file_around(wanted.at).end.min(self.written());
        Span { len: wanted.len.min(end.saturating_sub(wanted.at) as usize), ..wanted }
    }

    /// Appends the bytes of such a span, unchecked.
    pub fn read_for_replicas(
        &self,
        span: Span,
        reach: Reach,
        out: &mut Vec<u8>,
    ) -> Result<(), ReadError> {
        self.parts.log.files.read(&[span], reach, out)
    }

    pub fn last_file_start(&self) -> LogOffset {
        self.parts.log.files.file_around(self.written()).start
    }

    pub(super) fn seal_from(&self, offset: LogOffset, is_sealed: bool) -> io::Result<()> {
        let log = &self.parts.log;
        if log.seal_from(offset, is_sealed) {
            // Before the first such record is written, since recovery checks it by this.
            let checkpoint = &mut *self.parts.checkpoint.lock();
            checkpoint.sealed.clone_from(&log.sealed.load());
            let saved = checkpoint.save(&self.parts.disk, &self.parts.config.root);
            saved.inspect_err(|error| self.writer.fail(error))?;
        }
        Ok(())
    }

    /// Makes an empty log begin with the file at `start`.
    pub(super) fn begin_at(&self, start: LogOffset) -> Result<(), CopyError> {
        let log = &self.parts.log;
        if self.written() != 0 || log.files.file_around(start).start != start {
            return Err(CopyError::FileSize(start));
        }
        let mark = Mark { end: start, last_record: start, last_ms: 0 };
        let checkpoint = &mut *self.parts.checkpoint.lock();
        let mut begin = || {
            log.files.remove_below(start)?;
            log.prepare(start)?;
            log.start_at(start);
            self.writer.restart_at(mark);
            self.writer.publisher.begin_at(mark);
            self.parts.save_checkpoint(checkpoint, mark)?;
            self.writer.measure_room()
        };
        Ok(begin().inspect_err(|error| self.writer.fail(error))?)
    }

    /// Durably drops every record from `offset` on, with its entries and keys. For a store that
    /// follows and is not being copied to. Blocks.
    pub fn cut(&self, offset: LogOffset) -> Result<(), CopyError> {
        self.writer.check_health()?;
        self.writer.sync()?;
        let checkpoint = &mut *self.parts.checkpoint.lock();
        let mark = self.mark_before(offset)?.ok_or(CopyError::NoBoundary(offset))?;
        let (parts, log) = (&self.parts, &self.parts.log);
        let mut cut = || {
            self.writer.restart_at(mark);
            checkpoint.deleted_topics.values_mut().for_each(|at| *at = mark.end.min(*at));
            let mut shortened = Vec::new();
            if self.writer.publisher.rewind(mark) {
                for queue in parts.queues.all() {
                    let end = queue.first_from(mark.end, Reach::Disk)?;
                    if end < queue.end() {
                        queue.truncate(end)?;
                        shortened.push(queue);
                    }
                }
                parts.index.cut(mark.end, |at| log.store_time(at, mark.end))?;
                checkpoint.spilled = mark;
            }
            // The log goes last: after a crash before that, a replay brings the rest back.
            parts.save_checkpoint(checkpoint, self.writer.publisher.mark())?;
            shortened.iter().try_for_each(|queue| queue.files.cut(queue.filed().units.end))?;
            Ok::<_, OpenError>(log.cut(mark.end)?)
        };
        Ok(cut().inspect_err(|error| self.writer.fail(&io::Error::other(error.to_string())))?)
    }

    /// The mark of the last record before `offset`, if nothing but a blank lies between them.
    fn mark_before(&self, offset: LogOffset) -> Result<Option<Mark>, OpenError> {
        let log = &self.parts.log;
        if !(log.start()..=self.written()).contains(&offset) {
            return Ok(None);
        }
        let mut from = log.files.file_around(offset.saturating_sub(1)).start.max(log.start());
        for queue in self.parts.queues.all() {
            let last = queue.first_from(offset, Reach::Disk)?.wrapping_sub(1);
            from = from.max(queue.entry(last, Reach::Disk)?.map_or(0, |entry| entry.log_offset));
        }
        let mut mark = Mark { end: from, last_record: from, last_ms: 0 };
        let stopped_at = scan(log, from..offset, self.written(), |item| {
            match item {
                Item::Record(record) => {
                    let end = record.log_offset + record.bytes.len() as u64;
                    mark = Mark { end, last_record: record.log_offset, last_ms: record.store_ms };
                }
                Item::Hole(hole, _) if hole.held_records => mark.end = hole.range.end,
                Item::Hole(..) => {}
            }
            Ok(())
        })?;
        Ok((stopped_at == offset).then_some(mark))
    }
}
