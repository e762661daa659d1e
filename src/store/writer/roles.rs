//! What a change of role asks of the writer.

use std::sync::atomic::Ordering::Release;

use super::Writer;
use crate::message::LogOffset;
use crate::store::checkpoint::Mark;

impl Writer {
    pub fn confirm(&self, limit: LogOffset) {
        if self.publisher.confirm(limit) {
            self.progressed.notify_waiters();
        }
    }

    /// Refuses appends, and fails every wait for the earlier ones.
    pub fn resign(&self) {
        let mut tail = self.tail.lock();
        tail.is_following = true;
        self.term.fetch_add(1, Release);
        drop(tail);
        self.progressed.notify_waiters();
    }

    /// Whether all that was appended is written, or never will be.
    pub fn is_idle(&self) -> bool {
        self.tail.lock().end <= self.written() || self.check_health().is_err()
    }

    pub fn take_appends(&self) {
        self.tail.lock().is_following = false;
    }

    /// For a writer that is idle, whose log has grown by other means.
    pub fn move_tail(&self, mark: Mark) {
        let mut tail = self.tail.lock();
        (tail.end, tail.last_ms) = (mark.end, mark.last_ms);
    }

    /// For a writer that is idle, whose log now ends at the durable `mark`. The caller holds the
    /// checkpoint.
    pub fn restart_at(&self, mark: Mark) {
        let _no_sync = self.cutting.write();
        self.term.fetch_add(1, Release);
        self.move_tail(mark);
        *self.written_mark.lock() = mark;
        self.written.store(mark.end, Release);
        self.durable.store(mark.end, Release);
    }
}
