//! The task behind POP: it delivers expired messages again, keeps the journal, and moves the
//! stored offsets. Being one task is what keeps those three in order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::flights::{Flight, Flights, JournalWork, Lane};
use super::journal::{Checkpoint, Journal, Recovered};
use crate::broker::append::Appender;
use crate::broker::failure::Failure;
use crate::broker::groups::Groups;
use crate::broker::offsets::{self, Offsets};
use crate::broker::timer::{self, Due};
use crate::broker::topics::Topics;
use crate::clock::{self, EpochMillis, now_ms};
use crate::config::{BrokerConfig, PopConfig};
use crate::filter::Filter;
use crate::message::properties::{FIRST_POP_MS, ORIGIN_GROUP};
use crate::message::{Message, PropertyList, QueueId, QueueOffset, Record, names};
use crate::metrics::Family;
use crate::protocol::Refusal;
use crate::protocol::metadata::TopicConfig;
use crate::store::{Batch, Limits, OpenError, Queue, Store};

/// Its offsets in the revive topic are those of the last record that is done with, not the next.
const PROGRESS_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
const JOURNAL_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The acks of another group's checkpoint come by timer when it is due, and may be a slot late.
const FOREIGN_ACK_GRACE_MS: i64 = 3000;
const MAX_REVIVED_AT_ONCE: usize = 512;
const BATCH_LIMITS: Limits = Limits { messages: 1024, bytes: 1 << 20, entries: 1024 };

pub struct Reviver {
    store: Arc<Store>,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    offsets: Arc<Offsets>,
    flights: Arc<Flights>,
    journal: Journal,
    config: PopConfig,
    /// Taken in hand and not yet committed. After a failure, the next try starts with these.
    expired: Vec<(Lane, QueueOffset, Flight)>,
    work: Option<JournalWork>,
    foreign_failure: Failure,
    /// Messages delivered again, by the key of topic and group.
    revivals: Arc<Family<u64>>,
}

impl Reviver {
    pub fn new(
        appender: Appender,
        topics: Arc<Topics>,
        groups: Arc<Groups>,
        offsets: Arc<Offsets>,
        flights: Arc<Flights>,
        revivals: Arc<Family<u64>>,
        config: &BrokerConfig,
    ) -> Self {
        let store = Arc::clone(&appender.store);
        let revive_topic = names::revive_topic(&config.identity.cluster);
        let journal = Journal {
            appender,
            timers: config.timers,
            revive_topic,
            broker_name: config.identity.name.clone(),
        };
        Self {
            store,
            topics,
            groups,
            offsets,
            flights,
            journal,
            config: config.pop,
            expired: Vec::new(),
            work: None,
            foreign_failure: Failure::of("reviving what was popped from another group"),
            revivals,
        }
    }

    /// Adds what has reached the revive topic to what `recovered` has from the timers, and puts
    /// it all back in flight. Blocks.
    pub fn recover(&self, mut recovered: Recovered) -> Result<(), OpenError> {
        for queue in self.revive_queues() {
            self.store.visit_blocking(&queue, self.progress(&queue), |record| {
                recovered.read(record, queue.id())
            })?;
        }
        for (pop, offset, flight) in recovered.in_flight() {
            if let Some(queue) =
                self.store.queue(&pop.topic, pop.queue_id).filter(|queue| offset < queue.end())
                && !self.journal.is_foreign(&pop)
            {
                self.flights.restore(&Lane { queue, group: pop.group.into() }, offset, flight);
            }
        }
        Ok(())
    }

    fn revive_queues(&self) -> Vec<Arc<Queue>> {
        self.store.queues_of(&self.journal.revive_topic)
    }

    /// The first record of a revive queue that may still matter.
    fn progress(&self, queue: &Queue) -> QueueOffset {
        let done = self.offsets.get(queue.topic(), PROGRESS_GROUP, queue.id());
        done.map_or(0, |done| done + 1).clamp(queue.bounds().start, queue.end())
    }

    pub async fn run(mut self, stop: CancellationToken) -> io::Result<()> {
        let (mut failure, mut journal_due, mut progress_due) =
            (Failure::until(&stop, "popped messages"), Instant::now(), Instant::now());
        while !stop.is_cancelled() {
            let turn = async {
                self.revive().await?;
                if Instant::now() >= journal_due {
                    self.write_journal(now_ms()).await?;
                    journal_due = Instant::now() + JOURNAL_INTERVAL;
                }
                if Instant::now() >= progress_due {
                    self.save_from_retention().await?;
                    self.advance_progress().await?;
                    progress_due = Instant::now() + PROGRESS_INTERVAL;
                }
                Ok::<_, Refusal>(())
            };
            if failure.note(turn.await).is_none() {
                stop.run_until_cancelled(sleep(Failure::PAUSE)).await;
                continue;
            }
            let (deadline, has_work) = self.flights.outlook();
            let pause = if has_work {
                journal_due.saturating_duration_since(Instant::now())
            } else {
                PROGRESS_INTERVAL
            };
            let pause = deadline.map_or(pause, |deadline| clock::until(deadline + 1).min(pause));
            stop.run_until_cancelled(timeout(pause, self.flights.stirred.notified())).await;
        }
        // With no hold left, all that is in flight gets written down.
        let last_turn = async {
            self.revive().await?;
            self.write_journal(EpochMillis::MIN).await?;
            self.write_journal(EpochMillis::MIN).await
        };
        last_turn.await.map_err(io::Error::other)
    }

    async fn save_from_retention(&mut self) -> Result<(), Refusal> {
        loop {
            self.flights.keep_less();
            self.expired = self.flights.take_expiring(MAX_REVIVED_AT_ONCE);
            if self.expired.is_empty() {
                return Ok(());
            }
            self.revive().await?;
        }
    }

    async fn revive(&mut self) -> Result<(), Refusal> {
        if self.expired.is_empty() {
            self.expired = self.flights.take_expired(now_ms(), MAX_REVIVED_AT_ONCE);
        }
        while !self.expired.is_empty() {
            let (mut batch, mut staged) = (Batch::default(), 0);
            let mut revived = Vec::new();
            for (lane, offset, flight) in &self.expired {
                if batch.byte_len() >= BATCH_LIMITS.bytes {
                    break;
                }
                staged += 1;
                if lane.queue.is_deleted()
                    || !lane.queue.bounds().contains(offset)
                    || self.groups.get(&lane.group).is_err()
                {
                    continue;
                }
                let (queue, offset) = (Arc::clone(&lane.queue), *offset);
                let found = self
                    .store
                    .read(move |reader| reader.read(&queue, offset, &Filter::All, Limits::ONE))
                    .await?;
                found.records().try_for_each(|record| {
                    let source = (&**lane.queue.topic(), lane.queue.id());
                    self.stage_retry(&mut batch, &record, source, &lane.group, flight)
                })?;
                revived.extend((found.count > 0 && self.revivals.is_on()).then_some(lane));
            }
            self.journal.appender.store(batch).await?;
            for Lane { queue, group } in revived {
                self.revivals.update(&offsets::key(queue.topic(), group), |count| *count += 1);
            }
            self.expired.drain(..staged);
        }
        Ok(())
    }

    fn stage_retry(
        &self,
        batch: &mut Batch,
        record: &Record<'_>,
        (source, source_id): (&str, QueueId),
        group: &str,
        flight: &Flight,
    ) -> Result<(), Refusal> {
        let name = if source.starts_with(names::RETRY_PREFIX) {
            source.to_owned()
        } else {
            self.config.retry_source().topic(source, group)
        };
        let queue_id: QueueId = if self.config.separate_retry_queues { source_id } else { 0 };
        self.topics.ensure_retry_topic(TopicConfig::new(&name, queue_id + 1))?;

        let mut properties = PropertyList::copy_of(record.properties, &[ORIGIN_GROUP]);
        if record.reconsume_times == 0 || record.properties.get(FIRST_POP_MS).is_none() {
            properties.remove(FIRST_POP_MS);
            properties.push_if_room(FIRST_POP_MS, flight.receipt.pop_ms.to_string());
        }
        properties.push_if_room(ORIGIN_GROUP, group);
        let reconsume_times = record.reconsume_times.saturating_add((!flight.is_suspended).into());
        let retry = Message { reconsume_times, ..record.copy_to(&name, queue_id, &properties) };
        let (Journal { appender, timers, .. }, visible_at) =
            (&self.journal, flight.receipt.visible_at());
        // It was taken early if its log file is expiring.
        if visible_at < now_ms()
            || !timer::stage_until(Due::at(visible_at + 1, timers), &retry, appender, batch)
        {
            appender.stage(batch, &retry)?;
        }
        Ok(())
    }

    async fn write_journal(&mut self, now: EpochMillis) -> Result<(), Refusal> {
        if self.journal.appender.role.is_acting() {
            return self.flights.finish(&self.flights.journal_work(None), now_ms());
        }
        let work = self.work.get_or_insert_with(|| self.flights.journal_work(Some(now)));
        if !work.opened.is_empty() {
            // A group that a crash lost would pass for deleted, and its messages be dropped.
            self.groups.saved().await?;
        }
        for batch in self.journal.encode(work)? {
            self.journal.appender.store(batch).await?;
        }
        self.flights.finish(work, now_ms())?;
        self.work = None;
        Ok(())
    }

    /// Moves past the records of the revive topic that no message in flight needs any more.
    async fn advance_progress(&mut self) -> Result<(), Refusal> {
        if self.journal.appender.role.is_acting() {
            // With no journal, those records are all that the returning master will have.
            return Ok(());
        }
        for queue in self.revive_queues() {
            loop {
                let (from, source) = (self.progress(&queue), Arc::clone(&queue));
                let found = self
                    .store
                    .read(move |reader| reader.read(&source, from, &Filter::All, BATCH_LIMITS))
                    .await?;
                let mut records = found.records().zip(&found.offsets);
                let open = records.find(|(record, _)| {
                    Checkpoint::of(record).is_some_and(|checkpoint| self.is_open(&checkpoint))
                });
                let until = open.map_or(found.next, |(_, offset)| *offset);
                if until > from {
                    let passed = found.offsets.partition_point(|offset| *offset < until);
                    let revived = self
                        .revive_foreign(&queue, from, found.records().take(passed).collect())
                        .await;
                    // It holds up this queue's progress, and nothing else.
                    if self.foreign_failure.note(revived).is_none() {
                        break;
                    }
                    // A checkpoint may have closed because a change opened another, which must be
                    // in the log before this one is forgotten.
                    self.write_journal(now_ms()).await?;
                    self.offsets.commit(queue.topic(), PROGRESS_GROUP, queue.id(), until - 1)?;
                }
                if until == from || until < found.next {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Delivers again what another group's checkpoints among `passed` name, less its acks.
    async fn revive_foreign(
        &self,
        queue: &Arc<Queue>,
        from: QueueOffset,
        mut passed: Vec<Record<'_>>,
    ) -> Result<(), Refusal> {
        passed.retain(|record| {
            Checkpoint::of(record)
                .is_some_and(|checkpoint| self.journal.is_foreign(&checkpoint.pop))
        });
        if passed.is_empty() {
            return Ok(());
        }
        let mut recovered = Recovered::default();
        passed.iter().for_each(|record| recovered.read(record, queue.id()));
        let (store, queue) = (Arc::clone(&self.store), Arc::clone(queue));
        let less_acks = tokio::task::spawn_blocking(move || {
            let read = store.visit_blocking(&queue, from, |record| {
                if Checkpoint::of(record).is_none() {
                    recovered.read(record, queue.id());
                }
            });
            read.map(|()| recovered.in_flight())
        });
        for (pop, offset, flight) in less_acks.await.map_err(Refusal::system)?? {
            let (Journal { appender, .. }, mut batch) = (&self.journal, Batch::default());
            // Both become part of a topic's name.
            if !names::is_directory_name(&pop.topic) || names::check_group(&pop.group).is_err() {
                continue;
            }
            let bytes = appender.escape.fetch(&pop.broker_name, (&pop.topic, pop.queue_id, offset));
            for record in Record::all(&bytes.await?).flatten() {
                self.stage_retry(
                    &mut batch,
                    &record,
                    (&pop.topic, pop.queue_id),
                    &pop.group,
                    &flight,
                )?;
            }
            appender.store(batch).await?;
        }
        Ok(())
    }

    fn is_open(&self, checkpoint: &Checkpoint) -> bool {
        if self.journal.is_foreign(&checkpoint.pop) {
            return now_ms() < checkpoint.visible_at().saturating_add(FOREIGN_ACK_GRACE_MS);
        }
        let Some(queue) = self.store.queue(&checkpoint.pop.topic, checkpoint.pop.queue_id) else {
            return false;
        };
        let lane = Lane { queue, group: checkpoint.pop.group.as_str().into() };
        checkpoint
            .unacked()
            .any(|offset| self.flights.is_in_flight(&lane, offset, checkpoint.pop.pop_ms))
    }
}
