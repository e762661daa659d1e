//! The serial part of the way in: places are given under one lock, and one writer at a time
//! takes all that has gathered, writes it, syncs it if that is the mode, and publishes it.
//!
//! There is no timer: a group commit is whatever arrived during the one before.
//!
//! Invariant: replicas and readers see a record only once it is *written*, which in `SYNC_FLUSH`
//! means durable. A write that lacks space or descriptors is tried again, while appends are
//! refused. After any other failure nothing is written again.

mod pace;
mod roles;

use std::io::{self, IoSlice};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use tokio::sync::Notify;

use self::pace::Pace;
use super::batch::{Appended, Batch, Milestone, Place};
use super::checkpoint::{Checkpoint, Mark};
use super::error::AppendError;
use super::parts::Parts;
use super::publisher::{Additions, Publisher};
use super::room::{Room, Spaces};
use crate::clock::{EpochMillis, now_ms};
use crate::config::FlushMode;
use crate::disk::is_shortage;
use crate::message::{LogOffset, record};
use crate::metrics::{Buckets, Histogram};

/// Sends are refused while this much waits to be written or confirmed.
const MAX_UNWRITTEN_BYTES: u64 = 64 << 20;
/// In `ASYNC_FLUSH`, writing waits while this much is not yet synced.
pub const MAX_UNSYNCED_BYTES: u64 = 512 << 20;
/// Past this much, writing keeps to the disk's speed.
const PACED_UNSYNCED_BYTES: u64 = MAX_UNSYNCED_BYTES / 2;
/// Linux takes no more in one `pwritev`.
const MAX_WRITE_PARTS: usize = 1024;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);
/// In microseconds, shown as milliseconds.
pub const SYNC_TIMES: Buckets<10> = Buckets {
    bounds: [250, 500, 1000, 2000, 5000, 10_000, 50_000, 100_000, 1_000_000, 5_000_000],
    per_unit: 1000,
};

/// Whose records these are. Only the broker's own may use the last of the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Producer,
    Broker,
}

#[derive(Debug)]
pub struct Writer {
    parts: Arc<Parts>,
    tail: Mutex<Tail>,
    /// An append wakes a task. In `ASYNC_FLUSH` that is the writer; in `SYNC_FLUSH` it wakes a thread.
    work_for_thread: Condvar,
    work_for_task: Notify,
    pub publisher: Publisher,
    written: AtomicU64,
    written_mark: Mutex<Mark>,
    pub grew: Notify,
    durable: AtomicU64,
    pace: Pace,
    /// Rises when a master resigns, and when the log is cut.
    term: AtomicU64,
    /// Keeps a sync that began before a cut from vouching for what is written after it.
    cutting: RwLock<()>,
    pub room: Room,
    pub sync_times: Mutex<Histogram<10>>,
    failure: OnceLock<Arc<str>>,
    is_short: AtomicBool,
    gives_up: AtomicBool,
    progressed: Notify,
}

#[derive(Debug, Default)]
struct Tail {
    end: LogOffset,
    last_ms: EpochMillis,
    unwritten: Vec<Batch>,
    closing: bool,
    is_following: bool,
    /// Why the writer is stalled.
    shortage: Option<Arc<str>>,
}

impl Writer {
    pub fn new(parts: Arc<Parts>, mark: Mark) -> Self {
        Self {
            publisher: Publisher::new(Arc::clone(&parts), mark),
            parts,
            tail: Mutex::new(Tail { end: mark.end, last_ms: mark.last_ms, ..Tail::default() }),
            work_for_thread: Condvar::new(),
            work_for_task: Notify::new(),
            written: mark.end.into(),
            written_mark: Mutex::new(mark),
            grew: Notify::new(),
            term: AtomicU64::new(0),
            cutting: RwLock::new(()),
            durable: mark.end.into(),
            pace: Pace::default(),
            room: Room::default(),
            sync_times: Mutex::default(),
            failure: OnceLock::new(),
            is_short: AtomicBool::new(false),
            gives_up: AtomicBool::new(false),
            progressed: Notify::new(),
        }
    }

    pub fn append(&self, mut batch: Batch, author: Author) -> Result<Appended, AppendError> {
        self.check_health()?;
        let (now, mut places) = (now_ms(), Vec::with_capacity(batch.len()));
        let mut tail = self.tail.lock();
        if tail.closing {
            return Err(AppendError::Closing);
        }
        if tail.is_following {
            return Err(AppendError::NotMaster);
        }
        if let Some(cause) = &tail.shortage {
            return Err(AppendError::NoRoom(Arc::clone(cause)));
        }
        if author == Author::Producer && tail.end + batch.bytes.len() as u64 > self.room.end() {
            return Err(AppendError::NoRoom(self.room.refusal()));
        }
        let waiting_bytes = tail.end - self.publisher.committed();
        if waiting_bytes > MAX_UNWRITTEN_BYTES {
            return Err(AppendError::Busy(waiting_bytes >> 20));
        }
        let light_queues =
            batch.light.iter_mut().flat_map(|light| light.queues.iter_mut().flatten());
        for queue in batch
            .records
            .iter_mut()
            .map(|staged| &mut staged.queue)
            .chain(light_queues)
            .filter(|queue| queue.is_deleted())
        {
            *queue = self.parts.queues.get_or_create(queue.topic(), queue.id())?;
        }
        if !batch.light.is_empty() {
            batch.place_in_light_queues();
        }
        // Searches by time, and Java's recovery, need store times that never go back.
        tail.last_ms = tail.last_ms.max(now);
        batch.store_ms = tail.last_ms;
        let mut rest = &mut batch.bytes[..];
        for staged in &mut batch.records {
            let bytes;
            (bytes, rest) = rest.split_at_mut(staged.len);
            staged.log_offset = self.parts.log.place(tail.end, staged.len);
            let place =
                Place { queue_offset: staged.queue.take_offset(), log_offset: staged.log_offset };
            record::seal(bytes, place.queue_offset, place.log_offset, batch.store_ms);
            tail.end = staged.log_offset + staged.len as u64;
            places.push(place);
        }
        let end = Milestone { offset: tail.end, term: self.term.load(Acquire) };
        let was_idle = tail.unwritten.is_empty();
        tail.unwritten.push(batch);
        drop(tail);
        if was_idle {
            self.work_for_task.notify_one();
        }
        Ok(Appended { places, end })
    }

    /// Runs `action` with the log's end while nothing can be appended.
    pub fn at_end<T>(&self, action: impl FnOnce(LogOffset) -> T) -> T {
        let tail = self.tail.lock();
        action(tail.end)
    }

    pub fn written(&self) -> LogOffset {
        self.written.load(Acquire)
    }

    pub fn written_mark(&self) -> Mark {
        *self.written_mark.lock()
    }

    /// Cancel safe.
    pub async fn wait_committed(&self, end: Milestone) -> Result<(), AppendError> {
        self.wait_committed_or(end, || false).await.map(drop)
    }

    /// Like [`Writer::wait_committed`], but does not sit out a shortage. The records may still be
    /// stored after it.
    pub async fn wait_committed_or_short(&self, end: Milestone) -> Result<(), AppendError> {
        if self.wait_committed_or(end, || self.is_short.load(Acquire)).await? {
            return Ok(());
        }
        let shortage = self.tail.lock().shortage.clone();
        Err(AppendError::NoRoom(shortage.unwrap_or_else(|| self.room.refusal())))
    }

    async fn wait_committed_or(
        &self,
        end: Milestone,
        gives_up: impl Fn() -> bool,
    ) -> Result<bool, AppendError> {
        let is_committed = || self.publisher.committed() >= end.offset;
        let is_void = || self.term.load(Acquire) != end.term;
        self.wait_until(|| is_committed() || is_void() || gives_up()).await?;
        // In this order, so that it is the records of this term which were seen committed.
        let is_committed = is_committed();
        if is_void() { Err(AppendError::NotMaster) } else { Ok(is_committed) }
    }

    async fn wait_until(&self, is_reached: impl Fn() -> bool) -> Result<(), AppendError> {
        loop {
            let progressed = self.progressed.notified();
            if is_reached() {
                return Ok(());
            }
            self.check_health()?;
            progressed.await;
        }
    }

    pub fn check_health(&self) -> Result<(), AppendError> {
        self.failure.get().map_or(Ok(()), |cause| Err(AppendError::Failed(Arc::clone(cause))))
    }

    /// Stops the writes for good: after a failed sync the kernel may have dropped the data, and a
    /// second try would report success.
    pub fn fail(&self, error: &io::Error) {
        if self.failure.set(error.to_string().into()).is_ok() {
            tracing::error!(%error, "the store takes no more writes; reads go on; restart once the cause is cured");
        }
        self.progressed.notify_waiters();
    }

    pub fn fail_unless_short(&self, error: &io::Error) {
        if !is_shortage(error) {
            self.fail(error);
        }
    }

    /// From now on a shortage is a failure, so that a stop does not wait for one to pass.
    pub fn give_up_on_shortages(&self) {
        self.gives_up.store(true, Release);
    }

    pub fn measure_room(&self) -> io::Result<()> {
        // Taken first, so that what is written meanwhile errs on the safe side.
        let (written, reserved) = (self.written(), self.parts.log.reserved());
        let spaces = Spaces::measure(&self.parts.config, &*self.parts.disk)?;
        self.room.update(spaces, self.parts.retention.lock().refuse_percent, written, reserved);
        Ok(())
    }

    pub fn durable(&self) -> LogOffset {
        self.durable.load(Acquire)
    }

    /// Makes all that is written durable. Blocks.
    pub fn sync(&self) -> io::Result<()> {
        let _no_cut = self.cutting.read();
        self.sync_until(self.written())
    }

    /// The checkpoint, locked, with a published and durable mark to move it to. Blocks.
    pub fn lock_checkpoint(&self) -> io::Result<(MutexGuard<'_, Checkpoint>, Mark)> {
        loop {
            let (term, mark) = (self.term.load(Acquire), self.publisher.mark());
            self.sync()?;
            let checkpoint = self.parts.checkpoint.lock();
            if self.term.load(Acquire) == term {
                return Ok((checkpoint, mark));
            }
        }
    }

    fn sync_until(&self, end: LogOffset) -> io::Result<()> {
        let unsynced = self.durable.load(Acquire)..end;
        if unsynced.is_empty() {
            return Ok(());
        }
        let (began, bytes) = (Instant::now(), end - unsynced.start);
        self.parts
            .log
            .files
            .sync_content(unsynced)
            .inspect_err(|error| self.fail_unless_short(error))?;
        let took = began.elapsed();
        self.sync_times.lock().record(&SYNC_TIMES, took.as_micros() as u64, 1);
        self.pace.note_sync(bytes, took);
        self.check_health().map_err(io::Error::other)?;
        self.durable.fetch_max(end, Release);
        if self.parts.config.flush == FlushMode::Async {
            self.progressed.notify_waiters();
        }
        Ok(())
    }

    /// Refuses further appends, and lets the writer return once it has written the earlier ones.
    pub fn close(&self) {
        self.tail.lock().closing = true;
        self.give_up_on_shortages();
        self.work_for_task.notify_one();
        self.work_for_thread.notify_one();
    }

    /// The writer in `SYNC_FLUSH`. Calls `grew` after each group.
    pub fn run_thread(&self, grew: impl Fn(LogOffset)) {
        let mut batches = Vec::new();
        loop {
            let mut tail = self.tail.lock();
            self.work_for_thread
                .wait_while(&mut tail, |tail| tail.unwritten.is_empty() && !tail.closing);
            std::mem::swap(&mut tail.unwritten, &mut batches);
            drop(tail);
            if batches.is_empty() {
                return;
            }
            while !self.commit(&mut batches) {
                std::thread::sleep(SHORTAGE_PAUSE);
            }
            grew(self.written());
        }
    }

    /// Wakes the thread. As a task, it runs after the connections that were ready with it, so
    /// that the thread does not take their core and sync for the first of them alone.
    pub async fn wake_thread(&self) {
        loop {
            self.work_for_task.notified().await;
            self.work_for_thread.notify_one();
        }
    }

    /// The writer in `ASYNC_FLUSH`. A write to the page cache takes less time than handing it to
    /// another thread, so it runs among the connections, and takes at most one worker from them.
    pub async fn run_task(&self, grew: impl Fn(LogOffset)) {
        let mut batches = Vec::new();
        loop {
            let closing = {
                let mut tail = self.tail.lock();
                std::mem::swap(&mut tail.unwritten, &mut batches);
                tail.closing
            };
            let before = self.written();
            while !self.commit(&mut batches) {
                tokio::time::sleep(SHORTAGE_PAUSE).await;
            }
            if closing {
                return;
            }
            grew(self.written());
            self.wait_for_disk(self.written().saturating_sub(before)).await;
            self.work_for_task.notified().await;
        }
    }

    async fn wait_for_disk(&self, just_written: u64) {
        let unsynced = || self.written().saturating_sub(self.durable.load(Acquire));
        if unsynced() >= PACED_UNSYNCED_BYTES {
            let caught_up = self.wait_until(|| unsynced() < PACED_UNSYNCED_BYTES);
            let _ = tokio::time::timeout(self.pace.time_for(just_written), caught_up).await;
            let _ = self.wait_until(|| unsynced() < MAX_UNSYNCED_BYTES).await;
        }
    }

    /// False if a shortage has left the batches for another try.
    fn commit(&self, batches: &mut Vec<Batch>) -> bool {
        if let Some(mark) = batches.iter().rev().find_map(Batch::mark)
            && self.check_health().is_ok()
        {
            match self.write(batches).and_then(|()| self.flush(mark.end)) {
                Ok(()) => {
                    self.note_shortage(None);
                    self.hand_on(mark, batches.drain(..).filter_map(Batch::into_additions));
                }
                Err(error) if is_shortage(&error) && !self.gives_up.load(Acquire) => {
                    self.note_shortage(Some(&error));
                    return false;
                }
                Err(error) => self.fail(&error),
            }
        }
        batches.clear();
        true
    }

    fn note_shortage(&self, error: Option<&io::Error>) {
        if self.is_short.load(Acquire) != error.is_some() {
            match error {
                Some(error) => {
                    tracing::error!(%error, "refusing writes until this passes; reads go on")
                }
                None => tracing::info!("the commit log takes writes again"),
            }
            self.tail.lock().shortage = error.map(|error| error.to_string().into());
            self.is_short.store(error.is_some(), Release);
            self.progressed.notify_waiters();
        }
    }

    fn write(&self, batches: &[Batch]) -> io::Result<()> {
        let log = &self.parts.log;
        let (mut start, mut parts) =
            (self.written(), Vec::with_capacity(batches.len().min(MAX_WRITE_PARTS)));
        let mut end = start;
        for batch in batches {
            let mut bytes = &batch.bytes[..];
            for run in batch
                .records
                .chunk_by(|record, next| record.log_offset + record.len as u64 == next.log_offset)
            {
                let offset = run[0].log_offset;
                if (offset != end || parts.len() == MAX_WRITE_PARTS) && !parts.is_empty() {
                    log.write(start, &mut parts, self.room.end())?;
                    parts.clear();
                }
                if offset != end {
                    log.write_blank(end)?;
                }
                if parts.is_empty() {
                    start = offset;
                }
                let part;
                (part, bytes) = bytes.split_at(run.iter().map(|record| record.len).sum());
                parts.push(IoSlice::new(part));
                end = offset + part.len() as u64;
            }
        }
        log.write(start, &mut parts, self.room.end())
    }

    /// Makes the log up to `end` as safe as the flush mode asks.
    pub fn flush(&self, end: LogOffset) -> io::Result<()> {
        if self.parts.config.flush == FlushMode::Sync { self.sync_until(end) } else { Ok(()) }
    }

    /// Offers what is flushed up to `mark` to replicas and readers.
    pub fn hand_on(&self, mark: Mark, additions: impl Iterator<Item = Additions>) {
        *self.written_mark.lock() = mark;
        self.written.store(mark.end, Release);
        if self.publisher.offer(additions) {
            self.progressed.notify_waiters();
        }
        self.grew.notify_waiters();
    }
}
