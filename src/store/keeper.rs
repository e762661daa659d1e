//! The thread behind the writer: it syncs the log, moves entries and keys from memory to their
//! files, and saves checkpoints. No send waits for any of this.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::parts::Parts;
use super::writer::Writer;
use crate::message::LogOffset;

/// A round starts early when the log has grown by this much.
const ROUND_BYTES: u64 = 64 << 20;
/// Fewer entries than fill a page are not worth a write before the next checkpoint.
const SPILL_ENTRIES: usize = 205;
/// A checkpoint is due at the first of these. They bound replay after a crash, and memory.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
const CHECKPOINT_BYTES: u64 = 1 << 30;
const CHECKPOINT_ENTRIES: usize = 1 << 20;
/// After our crash, Java rebuilds queues from no more than its last ten log files.
const CHECKPOINT_FILES: u64 = 4;

#[derive(Debug)]
pub struct Keeper {
    parts: Arc<Parts>,
    writer: Arc<Writer>,
    next_round_at: AtomicU64,
    signal: Mutex<Signal>,
    signalled: Condvar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Signal {
    None,
    Hurry,
    Stop,
}

impl Keeper {
    pub fn new(parts: Arc<Parts>, writer: Arc<Writer>) -> Self {
        Self {
            parts,
            writer,
            next_round_at: AtomicU64::new(0),
            signal: Mutex::new(Signal::None),
            signalled: Condvar::new(),
        }
    }

    pub fn log_grew_to(&self, end: LogOffset) {
        if end > self.next_round_at.load(Relaxed) {
            self.next_round_at.store(end + ROUND_BYTES.min(self.checkpoint_bytes()), Relaxed);
            self.raise(Signal::Hurry);
        }
    }

    /// Makes [`Keeper::run`] return after a last checkpoint.
    pub fn stop(&self) {
        self.raise(Signal::Stop);
    }

    fn raise(&self, signal: Signal) {
        let mut current = self.signal.lock();
        *current = signal.max(*current);
        self.signalled.notify_one();
    }

    fn checkpoint_bytes(&self) -> u64 {
        CHECKPOINT_BYTES.min(CHECKPOINT_FILES * self.parts.config.log_file_bytes)
    }

    pub fn run(&self) {
        let mut last_checkpoint = Instant::now();
        loop {
            let mut signal = self.signal.lock();
            self.signalled.wait_while_for(
                &mut signal,
                |signal| *signal == Signal::None,
                self.parts.config.flush_interval,
            );
            let stopping = std::mem::replace(&mut *signal, Signal::None) == Signal::Stop;
            drop(signal);
            if self.writer.check_health().is_ok()
                && let Err(error) = self.round(stopping, &mut last_checkpoint)
            {
                self.writer.fail(&error);
            }
            if stopping {
                return;
            }
        }
    }

    fn round(&self, stopping: bool, last_checkpoint: &mut Instant) -> io::Result<()> {
        let mark = self.writer.committed_mark();
        self.writer.sync(mark.end)?;
        let checkpoint = &mut *self.parts.checkpoint.lock();
        let is_overdue = last_checkpoint.elapsed() >= CHECKPOINT_INTERVAL;
        if is_overdue {
            *last_checkpoint = Instant::now();
            self.parts.queues.forget_unused();
        }
        if mark == checkpoint.mark {
            return Ok(());
        }
        let entries_in_memory = self.parts.queues.spill(mark.end, SPILL_ENTRIES)?;
        self.parts.index.spill(mark.end)?;
        if stopping
            || is_overdue
            || mark.end - checkpoint.mark.end >= self.checkpoint_bytes()
            || entries_in_memory >= CHECKPOINT_ENTRIES
        {
            self.parts.save_checkpoint(checkpoint, mark)?;
            *last_checkpoint = Instant::now();
        }
        Ok(())
    }
}
