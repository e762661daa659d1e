//! Asking producers about halves that they have left open, and saving how far all are decided.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{PROGRESS_GROUP, Transactions};
use crate::broker::failure::Failure;
use crate::broker::parked::destination;
use crate::clock::now_ms;
use crate::filter::Filter;
use crate::message::names::{CHECK_MAX_TOPIC, HALF_TOPIC, OP_TOPIC};
use crate::message::properties::{FIRST_HALF_OFFSET, PRODUCER_GROUP, UNIQUE_KEY};
use crate::message::{Message, QueueOffset, Record};
use crate::protocol::messaging::CheckTransaction;
use crate::protocol::metadata::TopicConfig;
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::CallError;
use crate::store::{Batch, Limits};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A half that no producer was ever there to be asked about is set aside after this long.
const MAX_AGE_MS: i64 = 72 * 3_600_000;
const MAX_SIGHTINGS: usize = 1024;

/// The ends of the half queue and the op queue at one moment. Every op before the second names a
/// half before the first.
type Sighting = (QueueOffset, QueueOffset);

impl Transactions {
    pub async fn run(self: Arc<Self>, stop: CancellationToken) -> io::Result<()> {
        let (mut failure, mut sightings) = (Failure::until(&stop, "transactions"), VecDeque::new());
        let mut check_due = Instant::now() + self.config.check_interval;
        loop {
            let pause = check_due.saturating_duration_since(Instant::now()).min(PROGRESS_INTERVAL);
            let stopping = stop.run_until_cancelled(sleep(pause)).await.is_none();
            let mut outcome = Ok(());
            if Instant::now() >= check_due && !stopping {
                outcome = stop
                    .run_until_cancelled(self.check_open_halves(self.halves.end()))
                    .await
                    .unwrap_or(Ok(()));
                check_due = Instant::now() + self.config.check_interval;
            } else if !stopping {
                let expiring = self.check_open_halves(self.halves.expiring_until());
                outcome = stop.run_until_cancelled(expiring).await.unwrap_or(Ok(()));
            }
            failure.note(self.save_progress(&mut sightings).await.and(outcome));
            if stopping {
                return Ok(());
            }
        }
    }

    async fn save_progress(&self, sightings: &mut VecDeque<Sighting>) -> Result<(), Refusal> {
        let (ops_end, halves_end) = (self.ops.end(), self.halves.end());
        if halves_end == 0 {
            return Ok(());
        }
        if sightings.len() == MAX_SIGHTINGS
            || sightings.back().is_some_and(|last| last.0 == halves_end)
        {
            sightings.pop_back();
        }
        sightings.push_back((halves_end, ops_end));
        let (floor, log_end) = {
            let mut state = self.state.lock();
            (state.decided.raise_floor(), state.log_end)
        };
        if let Some(end) = log_end {
            self.store.committed(end).await?;
        }
        self.halves.keep_from(floor);
        self.offsets.commit(HALF_TOPIC, PROGRESS_GROUP, 0, floor)?;
        while let Some((_, ops_end)) =
            sightings.pop_front_if(|(halves_end, _)| *halves_end <= floor)
        {
            self.offsets.commit(OP_TOPIC, PROGRESS_GROUP, 0, ops_end)?;
        }
        Ok(())
    }

    /// Cancel safe. A half that cannot be dealt with does not hold up the others.
    async fn check_open_halves(&self, end: QueueOffset) -> Result<(), Refusal> {
        let (mut next, mut outcome) = (0, Ok(()));
        loop {
            let offset = self.state.lock().decided.first_open(next);
            if offset >= end {
                return outcome;
            }
            let halves = Arc::clone(&self.halves);
            let check = async {
                let found = self
                    .store
                    .read(move |reader| reader.read(&halves, offset, &Filter::All, Limits::ONE))
                    .await?;
                match found.records().next() {
                    Some(half) => self.check(&half).await?,
                    // A repair has set it aside.
                    None => self.state.lock().decided.insert(offset),
                }
                Ok(())
            };
            (outcome, next) = (outcome.and(check.await), offset + 1);
            tokio::task::consume_budget().await;
        }
    }

    async fn check(&self, half: &Record<'_>) -> Result<(), Refusal> {
        // Java stores a half anew while it is immune, and the producer then decides the first copy.
        if half
            .properties
            .parse(FIRST_HALF_OFFSET)
            .is_some_and(|first| self.state.lock().decided.is_marked(first))
        {
            return self.decide(half, Batch::default()).map(drop);
        }
        if self.appender.role.is_acting() {
            return self.hand_over(half).await;
        }
        if half.queue_offset < self.halves.expiring_until() {
            return self.store_again(half);
        }
        let now = now_ms();
        // One that was stored again has only its birth to tell its age by.
        let since_ms = if half.prepared_offset > 0 { half.born_ms } else { half.store_ms };
        if now <= self.immune_until(half) {
            return Ok(());
        }
        let (Some((topic, queue_id)), false) = (
            destination(half),
            self.checks_of(half) >= self.config.max_checks
                || now.saturating_sub(since_ms) > MAX_AGE_MS,
        ) else {
            return self.set_aside(half);
        };
        let Some(producer) =
            half.properties.get(PRODUCER_GROUP).and_then(|group| self.clients.any_producer(group))
        else {
            return Ok(());
        };
        let (unique_key, mut body) =
            (half.properties.get(UNIQUE_KEY).unwrap_or_default(), Vec::new());
        half.encode_as(topic, queue_id, &self.properties_with_checks(half, &[], 1), &mut body)
            .map_err(Refusal::system)?;
        let header = CheckTransaction {
            topic,
            half_offset: half.queue_offset,
            log_offset: half.log_offset,
            unique_key,
            transaction_id: unique_key,
            offset_id: &half.id().to_string(),
            broker_name: &self.broker_name,
        };
        let request =
            Frame::new(request::CHECK_TRANSACTION_STATE).with_header(&header).with_body(body);
        let sent = {
            // Counted under the lock, so that a quick answer finds the count and then clears it.
            let mut state = self.state.lock();
            if state.decided.contains(half.queue_offset) {
                return Ok(());
            }
            producer
                .notify(request)
                .map(|()| *state.checks.entry(half.queue_offset).or_default() += 1)
        };
        if let Err(CallError::Congested(_)) = sent {
            // This half waits for the next round; the ones after it may fare better after a pause.
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// A slave can take no decision, so another group gets the half, and asks its producer.
    async fn hand_over(&self, half: &Record<'_>) -> Result<(), Refusal> {
        if now_ms() > self.immune_until(half) {
            let (mut batch, properties) =
                (Batch::default(), self.properties_with_checks(half, &[FIRST_HALF_OFFSET], 0));
            self.appender.stage(&mut batch, &half.copy_to(HALF_TOPIC, 0, &properties))?;
            self.appender.store(batch).await?;
            self.state.lock().decided.insert(half.queue_offset);
        }
        Ok(())
    }

    /// Replaces a half whose log file is expiring. Its producer decides the copy, when asked.
    fn store_again(&self, half: &Record<'_>) -> Result<(), Refusal> {
        let (mut batch, properties) =
            (Batch::default(), self.properties_with_checks(half, &[FIRST_HALF_OFFSET], 0));
        let copy = Message {
            prepared_offset: half.log_offset,
            ..half.copy_to(HALF_TOPIC, 0, &properties)
        };
        self.appender.stage(&mut batch, &copy)?;
        self.decide(half, batch).map(drop)
    }

    /// Ends a transaction that nobody decides. Its message is kept where an operator can find it.
    fn set_aside(&self, half: &Record<'_>) -> Result<(), Refusal> {
        self.topics.get_or_insert(TopicConfig::new(CHECK_MAX_TOPIC, 1))?;
        let (mut batch, properties) = (Batch::default(), self.properties_with_checks(half, &[], 0));
        self.appender.stage(&mut batch, &half.copy_to(CHECK_MAX_TOPIC, 0, &properties))?;
        if self.decide(half, batch)?.is_some() {
            tracing::warn!(key = ?half.properties.get(UNIQUE_KEY), moved_to = CHECK_MAX_TOPIC, "gave up on a transaction that was never decided");
        }
        Ok(())
    }
}
