//! The thread behind the writer: it syncs the log, moves entries and keys from memory to their
//! files, saves checkpoints, and watches the room on the disk. No send waits for any of this.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::parts::Parts;
use super::writer::Writer;
use crate::disk::is_shortage;
use crate::message::LogOffset;

/// A round starts after this long at the latest, and early when the log has grown by this much.
const MAX_PAUSE: Duration = Duration::from_secs(1);
const ROUND_BYTES: u64 = 64 << 20;
/// Fewer entries than fill a page are not worth a write before the next checkpoint.
const SPILL_ENTRIES: usize = 205;
/// A checkpoint is due at the first of these. They bound replay after a crash, and memory.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
const CHECKPOINT_BYTES: u64 = 512 << 20;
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
            self.hurry();
        }
    }

    pub fn hurry(&self) {
        self.raise(Signal::Hurry);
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
        let (mut last_checkpoint, mut was_short) = (Instant::now(), false);
        loop {
            let mut signal = self.signal.lock();
            let pause = self.parts.config.flush_interval.min(MAX_PAUSE);
            self.signalled.wait_while_for(&mut signal, |signal| *signal == Signal::None, pause);
            let stopping = std::mem::replace(&mut *signal, Signal::None) == Signal::Stop;
            drop(signal);
            if self.writer.check_health().is_ok() {
                // After a shortage only a whole checkpoint shows that it is over.
                let outcome = self.round(stopping || was_short, &mut last_checkpoint);
                was_short = outcome.is_err();
                match outcome.and_then(|()| self.writer.measure_room()) {
                    Ok(()) => {}
                    // Entries would pile up in memory.
                    Err(error) if is_shortage(&error) && !stopping => {
                        self.writer.room.close(error.to_string())
                    }
                    Err(error) => self.writer.fail(&error),
                }
            }
            if stopping {
                return;
            }
        }
    }

    fn round(&self, must_save: bool, last_checkpoint: &mut Instant) -> io::Result<()> {
        let (log, (mut checkpoint, mark)) = (&self.parts.log, self.writer.lock_checkpoint()?);
        let checkpoint = &mut *checkpoint;
        if mark.end % log.files.file_bytes() > log.files.file_bytes() / 2 {
            // So that the writer does not have to wait for it.
            log.prepare(log.files.file_around(mark.end).end)?;
        }
        self.parts.finish_deletions(checkpoint)?;
        let is_overdue = last_checkpoint.elapsed() >= CHECKPOINT_INTERVAL;
        if is_overdue {
            *last_checkpoint = Instant::now();
            self.parts.queues.forget_unused();
        }
        if mark.end <= checkpoint.mark.end {
            return Ok(());
        }
        let entries_in_memory = self.parts.spill(checkpoint, mark, SPILL_ENTRIES)?;
        if must_save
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
