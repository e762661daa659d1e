//! Delay levels. A delayed message waits in `SCHEDULE_TOPIC_XXXX`, in the queue of its level,
//! where due times only rise; a task per level copies the head to its real topic when it is due.
//!
//! Invariant: a level's cursor, saved in `config/delayOffset.json`, passes a message only once its
//! copy is committed. A crash can repeat a delivery, but not lose one.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::append::Appender;
use super::arrivals::{Arrivals, Arriving, MessageType};
use super::failure::Failure;
use super::parked::{destination, note_destination};
use super::timer::{self, Due};
use crate::clock::{self, now_ms};
use crate::config::{BrokerConfig, DelayLevels, TimerConfig};
use crate::disk::Table;
use crate::filter::Filter;
use crate::message::names::SCHEDULE_TOPIC;
use crate::message::properties::DELAY_LEVEL;
use crate::message::{PropertyList, QueueId, QueueOffset};
use crate::protocol::Refusal;
use crate::protocol::metadata::DataVersion;
use crate::store::{Batch, Limits, Queue, Store};
use crate::tasks::Tasks;

const RELEASE_LIMITS: Limits = Limits { messages: 512, bytes: 1 << 20, entries: 512 };

/// Where a message for `topic` and `queue_id` with a `level` above 0 waits. Notes its way back.
pub fn park(
    levels: &DelayLevels,
    level: u32,
    topic: &str,
    queue_id: QueueId,
    properties: &mut PropertyList,
) -> (&'static str, QueueId) {
    let level = level.clamp(1, levels.count());
    properties.set(DELAY_LEVEL, level.to_string());
    note_destination(properties, topic, queue_id);
    (SCHEDULE_TOPIC, level - 1)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cursors {
    data_version: DataVersion,
    /// By level, which is the queue id plus one.
    pub offset_table: BTreeMap<u32, QueueOffset>,
}

impl Cursors {
    /// Moves each cursor into its queue, and keeps what lies after it from retention.
    pub fn fit(&mut self, store: &Store) {
        for (level, cursor) in &mut self.offset_table {
            *cursor = store.bounds(SCHEDULE_TOPIC, level.wrapping_sub(1)).end.min(*cursor);
        }
        for queue in store.queues_of(SCHEDULE_TOPIC) {
            queue.keep_from(self.of(&queue));
        }
    }

    fn of(&self, queue: &Queue) -> QueueOffset {
        self.offset_table.get(&(queue.id() + 1)).copied().unwrap_or(0).max(queue.bounds().start)
    }
}

/// Pulls the cursors back to the ends that survived, durably, before a queue can grow. Blocks.
pub fn rewind(store: &Store, cursors: &Table<Cursors>) -> io::Result<()> {
    let mut fitted = cursors.read().clone();
    fitted.fit(store);
    if fitted != *cursors.read() {
        cursors.update(|cursors| *cursors = fitted);
        cursors.save(|| Ok(()))?;
    }
    Ok(())
}

/// Starts a task for each level.
pub fn start(
    store: &Arc<Store>,
    appender: &Appender,
    config: &BrokerConfig,
    cursors: &Arc<Table<Cursors>>,
    arrivals: &Arc<Arrivals>,
    tasks: &mut Tasks,
) -> io::Result<()> {
    let levels = &config.store.delay_levels;
    // A shorter list of levels must not strand what waits in the queues of the longer one.
    let stored = store.queues_of(SCHEDULE_TOPIC).into_iter();
    let count = stored.map(|queue| queue.id() + 1).fold(levels.count(), QueueId::max);
    for queue_id in 0..count {
        let queue = store.queue_or_create(SCHEDULE_TOPIC, queue_id).map_err(io::Error::other)?;
        let level = Level {
            next: cursors.read().of(&queue),
            store: Arc::clone(store),
            appender: appender.clone(),
            cursors: Arc::clone(cursors),
            arrivals: Arc::clone(arrivals),
            delay: levels.of_queue(queue_id),
            timers: config.timers,
            queue,
            sightings: VecDeque::new(),
        };
        level.queue.keep_from(level.next);
        tasks.spawn(|stop| level.run(stop));
    }
    Ok(())
}

struct Level {
    store: Arc<Store>,
    appender: Appender,
    cursors: Arc<Table<Cursors>>,
    arrivals: Arc<Arrivals>,
    queue: Arc<Queue>,
    delay: Duration,
    timers: TimerConfig,
    next: QueueOffset,
    /// The queue had reached these ends by these times. Should the wall clock be set back, they
    /// still prove that a message has waited its delay.
    sightings: VecDeque<(QueueOffset, Instant)>,
}

impl Level {
    async fn run(mut self, stop: CancellationToken) -> io::Result<()> {
        let (queue, mut failure) =
            (Arc::clone(&self.queue), Failure::until(&stop, "delayed messages"));
        while !stop.is_cancelled() {
            let changed = queue.changed();
            if self.next >= queue.end() {
                stop.run_until_cancelled(changed).await;
                continue;
            }
            let pause = failure.note(self.release_due().await).unwrap_or(Failure::PAUSE);
            if !pause.is_zero() {
                stop.run_until_cancelled(sleep(pause)).await;
            }
        }
        Ok(())
    }

    /// Returns how long it is until there may be more to do.
    async fn release_due(&mut self) -> Result<Duration, Refusal> {
        let (now, waited_until) = (now_ms(), self.waited_until());
        let (queue, next) = (Arc::clone(&self.queue), self.next);
        let due_times = self
            .store
            .read(move |reader| reader.due_times(&queue, next, RELEASE_LIMITS.entries))
            .await?;
        // Store times are rounded down, so a due time has passed only once the next millisecond has begun.
        let is_due = |offset, due_ms| due_ms < now || offset < waited_until;
        let leaving = (next..).zip(&due_times).take_while(|(offset, due_ms)| {
            is_due(*offset, **due_ms) || *offset < self.queue.expiring_until()
        });
        let count = leaving.count();
        if count == 0 {
            let until_due =
                due_times.first().map_or(self.delay, |head| clock::until(head.saturating_add(1)));
            return Ok(until_due
                .min(self.delay)
                .min(Duration::from_secs(1))
                .max(Duration::from_millis(1)));
        }

        let (queue, limits) =
            (Arc::clone(&self.queue), Limits { entries: count, ..RELEASE_LIMITS });
        let found =
            self.store.read(move |reader| reader.read(&queue, next, &Filter::All, limits)).await?;
        let mut batch = Batch::with_capacity(found.bytes.len() + 256);
        let mut arriving = Arriving::default();
        for (record, &offset) in found.records().zip(&found.offsets) {
            let Some((topic, queue_id)) = destination(&record) else {
                tracing::warn!(
                    offset = record.log_offset,
                    "passed over a delayed record that names no destination"
                );
                continue;
            };
            let (properties, due_ms) = (
                PropertyList::copy_of(record.properties, &[]),
                due_times[(offset - next) as usize],
            );
            let message = record.copy_to(topic, queue_id, &properties);
            if is_due(offset, due_ms) {
                let before = batch.byte_len();
                self.appender.stage(&mut batch, &message)?;
                arriving.note(topic, MessageType::Delay, 1, batch.byte_len() - before);
            // Its log file is expiring. At the back of this queue it would wait its whole delay again.
            } else if !timer::stage_until(
                Due::at(due_ms.saturating_add(1), &self.timers),
                &message,
                &self.appender,
                &mut batch,
            ) {
                self.appender.stage(
                    &mut batch,
                    &record.copy_to(SCHEDULE_TOPIC, self.queue.id(), &properties),
                )?;
            }
        }
        self.appender.store(batch).await?;
        arriving.add_to(&self.arrivals);
        self.next = found.next;
        self.queue.keep_from(self.next);
        self.save_cursor();
        Ok(Duration::ZERO)
    }

    /// The offset below which messages have waited their delay by the monotonic clock.
    fn waited_until(&mut self) -> QueueOffset {
        let (end, now) = (self.queue.end(), Instant::now());
        if self
            .sightings
            .back()
            .is_none_or(|(seen, at)| *seen < end && now - *at >= self.delay / 64)
        {
            self.sightings.push_back((end, now));
        }
        let has_waited = |(_, at): &(QueueOffset, Instant)| now - *at >= self.delay;
        while self.sightings.get(1).is_some_and(has_waited) {
            self.sightings.pop_front();
        }
        self.sightings.front().filter(|sighting| has_waited(sighting)).map_or(0, |(end, _)| *end)
    }

    fn save_cursor(&self) {
        self.cursors.update(|cursors| {
            cursors.offset_table.insert(self.queue.id() + 1, self.next);
            cursors.data_version.advance();
        });
    }
}
