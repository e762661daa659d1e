//! Deleting the oldest log files, and what queues and index have of them.
//!
//! Invariant: no file goes while a queue keeps a message in it. Whoever keeps one is asked to
//! store it again, and the file goes once that copy is durable.

use std::io;

use super::error::{OpenError, ReadError};
use super::parts::Parts;
use super::queue::Queue;
use super::queues::EXTENSION_DIRECTORY;
use super::room::Spaces;
use super::segments::Reach;
use super::writer::Writer;
use crate::clock::now_ms;
use crate::disk::is_shortage;
use crate::message::LogOffset;

pub struct Retention<'a> {
    pub parts: &'a Parts,
    pub writer: &'a Writer,
}

impl Retention<'_> {
    /// Where the log should start. Expired files go `now`, or else when hour or disk call for it.
    pub fn goal(&self, now: bool) -> io::Result<LogOffset> {
        let (log, config) = (&self.parts.log, *self.parts.retention.lock());
        let spaces = Spaces::measure(&self.parts.config, &*self.parts.disk)?;
        let is_past = |percent| spaces.bytes_until(percent) < 0;
        let last_file = log.files.file_around(self.writer.publisher.mark().last_record).start;
        let mut goal = log.start();
        if config.force_percent.is_some_and(is_past) && goal < last_file {
            goal += log.files.file_bytes();
        }
        if now
            || config.hours.contains(jiff::ZonedDateTime::now().hour())
            || is_past(config.delete_percent.min(config.refuse_percent))
            || self.writer.room.end() <= self.writer.written()
        {
            let expired_ms = now_ms().saturating_sub(config.age.as_millis() as i64);
            while goal < last_file && log.files.modified(goal)? <= expired_ms {
                goal += log.files.file_bytes();
            }
        }
        Ok(goal)
    }

    /// Goes as far towards `goal` as the kept messages allow.
    pub fn approach(&self, goal: LogOffset) -> Result<(), OpenError> {
        let Parts { log, queues, index, .. } = self.parts;
        let (all, mut start) = (queues.all(), goal);
        for queue in &all {
            start = start.min(unless_deleted(queue, self.ask_back(queue, goal))?.unwrap_or(goal));
        }
        if start <= log.start() {
            return Ok(());
        }
        // The copies must be durable, and the files that go must not be needed for a replay.
        let (mut checkpoint, mark) = self.writer.lock_checkpoint()?;
        if checkpoint.mark.last_record < start {
            match self.parts.save_checkpoint(&mut checkpoint, mark) {
                // On a full disk, deleting what can be deleted without it makes room for it.
                Err(error) if is_shortage(&error) => {}
                saved => saved.inspect_err(|error| self.writer.fail(error))?,
            }
        }
        let start = start.min(log.files.file_around(checkpoint.mark.last_record).start);
        drop(checkpoint);
        if start <= log.start() {
            return Ok(());
        }

        // Queues first, so that a reader who fails on a missing record can tell why.
        for queue in queues.all() {
            unless_deleted(&queue, queue.expire_below(start))?;
        }
        log.start_at(start);
        index.forget_below(start)?;
        Ok(())
    }

    /// The start of the first file that `queue` keeps, if that is before `goal`.
    fn ask_back(&self, queue: &Queue, goal: LogOffset) -> Result<LogOffset, ReadError> {
        match queue.entry(queue.kept_from().max(queue.bounds().start), Reach::Disk)? {
            Some(kept) if kept.log_offset < goal => {
                queue.ask_back(queue.first_from(goal, Reach::Disk)?);
                Ok(self.parts.log.files.file_around(kept.log_offset).start)
            }
            _ => Ok(goal),
        }
    }

    /// Removes the files that have gone out of use.
    pub fn remove_files(&self) -> io::Result<()> {
        let Parts { log, queues, index, disk, config, .. } = self.parts;
        log.files.remove_below(log.start())?;
        // A checkpoint that still named the others would make the next start rebuild them.
        let checkpoint = &mut *self.parts.checkpoint.lock();
        let mark = checkpoint.mark;
        self.parts
            .save_checkpoint(checkpoint, mark)
            .inspect_err(|error| self.writer.fail_unless_short(error))?;
        queues.all().iter().try_for_each(|queue| queue.remove_expired_files())?;
        if log.sealed.load().last().is_some_and(|ours| ours.contains(&log.start())) {
            disk.remove(&config.root.join(EXTENSION_DIRECTORY))?;
        }
        index.remove_forgotten()
    }
}

/// A queue that was deleted meanwhile has no files to read.
fn unless_deleted<T>(queue: &Queue, outcome: Result<T, ReadError>) -> Result<Option<T>, ReadError> {
    if queue.is_deleted() { Ok(None) } else { outcome.map(Some) }
}
