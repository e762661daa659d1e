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
use super::failure::Failure;
use crate::clock::{self, now_ms};
use crate::config::DelayLevels;
use crate::disk::Table;
use crate::filter::Filter;
use crate::message::names::{self, SCHEDULE_TOPIC};
use crate::message::properties::{DELAY_LEVEL, REAL_QUEUE_ID, REAL_TOPIC};
use crate::message::{PropertyList, QueueId, QueueOffset, Record};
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

pub fn note_destination(properties: &mut PropertyList, topic: &str, queue_id: QueueId) {
    properties.set(REAL_TOPIC, topic);
    properties.set(REAL_QUEUE_ID, queue_id.to_string());
}

/// Where a parked record is meant to go.
pub fn destination<'a>(record: &Record<'a>) -> Option<(&'a str, QueueId)> {
    let topic =
        record.properties.get(REAL_TOPIC).filter(|topic| names::is_directory_name(topic))?;
    Some((topic, record.properties.parse(REAL_QUEUE_ID)?))
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cursors {
    data_version: DataVersion,
    /// By level, which is the queue id plus one.
    offset_table: BTreeMap<u32, QueueOffset>,
}

/// Pulls the cursors into their queues, durably, and starts a task for each level. Blocks.
pub fn start(
    store: &Arc<Store>,
    appender: &Appender,
    levels: &DelayLevels,
    cursors: &Arc<Table<Cursors>>,
    tasks: &mut Tasks,
) -> io::Result<()> {
    // A shorter list of levels must not strand what waits in the queues of the longer one.
    let stored = store.queues_of(SCHEDULE_TOPIC).into_iter();
    let count = stored.map(|queue| queue.id() + 1).fold(levels.count(), QueueId::max);
    for queue_id in 0..count {
        let queue = store.queue_or_create(SCHEDULE_TOPIC, queue_id).map_err(io::Error::other)?;
        let saved = cursors.read().offset_table.get(&(queue_id + 1)).copied().unwrap_or(0);
        let level = Level {
            next: saved.clamp(queue.bounds().start, queue.end()),
            store: Arc::clone(store),
            appender: appender.clone(),
            cursors: Arc::clone(cursors),
            delay: levels.of_queue(queue_id),
            queue,
            sightings: VecDeque::new(),
        };
        if level.next < saved {
            level.save_cursor();
            cursors.save(|| Ok(()))?;
        }
        tasks.spawn(|stop| level.run(stop));
    }
    Ok(())
}

struct Level {
    store: Arc<Store>,
    appender: Appender,
    cursors: Arc<Table<Cursors>>,
    queue: Arc<Queue>,
    delay: Duration,
    next: QueueOffset,
    /// The queue had reached these ends by these times. Should the wall clock be set back, they
    /// still prove that a message has waited its delay.
    sightings: VecDeque<(QueueOffset, Instant)>,
}

impl Level {
    async fn run(mut self, stop: CancellationToken) -> io::Result<()> {
        let (queue, mut failure) = (Arc::clone(&self.queue), Failure::of("delayed messages"));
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
        let entries = self
            .store
            .read(move |reader| reader.entries(&queue, next, RELEASE_LIMITS.entries))
            .await?;
        // Store times are rounded down, so a due time has passed only once the next millisecond has begun.
        let due = (next..)
            .zip(&entries)
            .take_while(|(offset, entry)| entry.tag_code < now || *offset < waited_until)
            .count();
        if due == 0 {
            let until_due = entries
                .first()
                .map_or(self.delay, |head| clock::until(head.tag_code.saturating_add(1)));
            return Ok(until_due
                .min(self.delay)
                .min(Duration::from_secs(1))
                .max(Duration::from_millis(1)));
        }

        let (queue, limits) = (Arc::clone(&self.queue), Limits { messages: due, ..RELEASE_LIMITS });
        let found =
            self.store.read(move |reader| reader.read(&queue, next, &Filter::All, limits)).await?;
        let mut batch = Batch::with_capacity(found.bytes.len() + 256);
        for record in found.records() {
            let properties = PropertyList::copy_of(record.properties, &[]);
            let staged = destination(&record).map(|(topic, id)| {
                self.appender.stage(&mut batch, &record.copy_to(topic, id, &properties))
            });
            if staged.transpose()?.is_none() {
                tracing::warn!(
                    offset = record.log_offset,
                    "passed over a delayed record that names no destination"
                );
            }
        }
        self.appender.store(batch).await?;
        self.next = found.next;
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
