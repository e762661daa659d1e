//! Pop, and its two relatives that take nothing: peek and notification.
//!
//! A pop reads first and claims afterwards. If another pop claimed the same messages meanwhile,
//! it reads again, so no lock is held while the disk is.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::flights::{Flights, Lane};
use super::lines::Lines;
use super::orderly::Orders;
use super::reply::Gathered;
use crate::broker::access::Access;
use crate::broker::calls;
use crate::broker::fetch::is_young;
use crate::broker::offsets::Offsets;
use crate::broker::topics::Topics;
use crate::clock::{self, EpochMillis, now_ms};
use crate::config::{PopConfig, PullConfig};
use crate::filter::Filter;
use crate::message::QueueOffset;
use crate::message::names::{self, PopSource};
use crate::protocol::pop::{
    FROM_START, NotificationReply, ORDERLY, PollingInfoReply, PopMessage, Receipt,
};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::{Found, Limits, Queue, Store};

const MAX_MESSAGES: usize = 32;
pub const MAX_INVISIBLE_MS: i64 = 365 * 86_400_000;
const MAX_POLL_MS: i64 = 3_600_000;
/// A request this far past its time has been given up on, and must not hide any message.
const LATENESS_LIMIT_MS: i64 = 500;
const MAX_ENTRIES_EXAMINED: usize = 16_000;
/// A notification that finds no match this far ahead says yes, and leaves the rest to a pop.
const MAX_ENTRIES_FORESEEN: usize = 64;
/// In queues beyond these, the count of remaining messages includes those just popped.
const MAX_QUEUES_COUNTED: usize = 16;
/// The poll at the front of a line may be stuck behind a client that does not read.
const LOOK_ANYWAY: Duration = Duration::from_secs(1);

pub struct Popper {
    pub store: Arc<Store>,
    pub access: Access,
    pub topics: Arc<Topics>,
    pub offsets: Arc<Offsets>,
    pub flights: Arc<Flights>,
    pub orders: Arc<Orders>,
    pub lines: Arc<Lines>,
    pub config: PopConfig,
    pub pull: PullConfig,
    pub broker_name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Take,
    Peek,
    Notice,
}

struct Poll {
    purpose: Purpose,
    topic: String,
    group: Arc<str>,
    queue_id: i32,
    max_messages: usize,
    invisible_ms: i64,
    from_start: bool,
    orderly: bool,
    attempt_id: Option<String>,
    filter: Arc<Filter>,
    ends_ms: EpochMillis,
}

/// What a look at the queues found.
#[derive(Default)]
struct Look {
    gathered: Gathered,
    /// Messages were passed over, and more are behind them.
    has_more: bool,
    blocked_until: Option<EpochMillis>,
}

impl Popper {
    pub fn pop(
        self: &Arc<Self>,
        request: PopMessage<'_>,
        stop: &CancellationToken,
    ) -> Result<Answer, Refusal> {
        self.answer(Purpose::Take, request, stop, |gathered, is_full| {
            gathered.into_reply(if is_full {
                response::POLLING_FULL
            } else {
                response::POLLING_TIMEOUT
            })
        })
    }

    pub fn peek(
        self: &Arc<Self>,
        request: PopMessage<'_>,
        stop: &CancellationToken,
    ) -> Result<Answer, Refusal> {
        self.answer(Purpose::Peek, request, stop, |gathered, _| {
            gathered.into_reply(response::PULL_NOT_FOUND)
        })
    }

    pub fn notice(
        self: &Arc<Self>,
        request: PopMessage<'_>,
        stop: &CancellationToken,
    ) -> Result<Answer, Refusal> {
        let reply = |gathered: Gathered, polling_full| {
            Frame::success()
                .with_header(&NotificationReply { has_message: gathered.count > 0, polling_full })
        };
        self.answer(Purpose::Notice, PopMessage { max_messages: 1, ..request }, stop, reply)
    }

    pub fn polling_info(&self, request: PopMessage<'_>) -> Result<Answer, Refusal> {
        self.access.to_read(
            request.group,
            request.topic,
            (request.queue_id >= 0).then_some(request.queue_id),
        )?;
        let waiting = self.lines.waiting(request.topic, request.group, request.queue_id) as u64;
        Ok(Frame::success().with_header(&PollingInfoReply { waiting }).into())
    }

    /// `reply` is told whether the poll was turned away from a full line.
    fn answer(
        self: &Arc<Self>,
        purpose: Purpose,
        request: PopMessage<'_>,
        stop: &CancellationToken,
        reply: fn(Gathered, bool) -> Frame<'static>,
    ) -> Result<Answer, Refusal> {
        let now = now_ms();
        // The client's clock says when it gives up. One that is ahead must not prolong the wait.
        let born_ms = if request.born_ms == 0 { now } else { request.born_ms.min(now) };
        let ends_ms = born_ms.saturating_add(request.poll_ms.clamp(0, MAX_POLL_MS));
        if purpose == Purpose::Take && now.saturating_sub(ends_ms) > LATENESS_LIMIT_MS {
            return Err(Refusal::new(
                response::POLLING_TIMEOUT,
                "the request ended before it arrived; compare the clocks of client and broker",
            ));
        }
        if !self.config.enabled {
            return Err(Refusal::system(
                "POP needs timers, which are turned off (timerWheelEnable)",
            ));
        }
        if request.is_lite {
            return Err(Refusal::unsupported("lite topics are"));
        }
        let max_messages = usize::try_from(request.max_messages).unwrap_or(0).max(1);
        if max_messages > MAX_MESSAGES
            || !(0..=MAX_INVISIBLE_MS).contains(&request.invisible_ms)
            || request.attempt_id.is_some_and(|id| id.len() > 255)
        {
            return Err(Refusal::invalid(
                "a pop takes at most 32 messages, for at most a year, under an attempt id of at most 255 bytes",
            ));
        }
        let poll = Poll {
            purpose,
            topic: request.topic.to_owned(),
            group: request.group.into(),
            queue_id: request.queue_id,
            max_messages,
            invisible_ms: request.invisible_ms,
            from_start: request.init_mode == FROM_START && purpose == Purpose::Take,
            orderly: request.orderly,
            attempt_id: request.attempt_id.map(str::to_owned),
            filter: if request.expression.is_empty() {
                Arc::new(Filter::All)
            } else {
                self.access.filter(request.expression_type, request.expression)?
            },
            ends_ms,
        };
        let (this, stop) = (Arc::clone(self), stop.clone());
        Ok(Answer::later_holding(poll.filter.weight(), async move {
            this.poll(&poll, &stop).await.map(|(gathered, is_full)| reply(gathered, is_full))
        }))
    }

    async fn poll(
        &self,
        poll: &Poll,
        stop: &CancellationToken,
    ) -> Result<(Gathered, bool), Refusal> {
        let mut look = self.look(poll, &self.lanes(poll)?).await?;
        if poll.purpose == Purpose::Take {
            self.offsets.deliveries.note_pop(&poll.topic, &poll.group);
        }
        let remaining = clock::until(poll.ends_ms);
        if look.gathered.count > 0 || remaining.is_zero() {
            return Ok((look.gathered, false));
        }
        let Some(place) = self.lines.join(&poll.topic, &poll.group, poll.queue_id) else {
            return Ok((look.gathered, true));
        };
        calls::note_held();
        let mut over = pin!(stop.run_until_cancelled(sleep_until(Instant::now() + remaining)));
        let (mut turn, mut front) = (pin!(place.line.front.acquire()), None);
        loop {
            // A notification takes nothing, so all of them may wake together.
            if poll.purpose == Purpose::Take && front.is_none() {
                tokio::select! {
                    biased;
                    _ = &mut over => return Ok((look.gathered, false)),
                    permit = timeout(LOOK_ANYWAY, &mut turn) => front = permit.ok(),
                }
            }
            let lanes = self.lanes(poll)?;
            let changes: Vec<_> = lanes
                .iter()
                .map(|(queue, _)| queue.changed())
                .chain([place.line.unblocked.notified()])
                .map(Box::pin)
                .collect();
            look = self.look(poll, &lanes).await?;
            if look.gathered.count > 0 {
                return Ok((look.gathered, false));
            }
            if front.is_some() || poll.purpose != Purpose::Take {
                tokio::select! {
                    biased;
                    _ = &mut over => return Ok((look.gathered, false)),
                    () = tokio::task::yield_now(), if look.has_more => {}
                    _ = select_all(changes) => {}
                    () = sleep(clock::until(look.blocked_until.unwrap_or(0))), if look.blocked_until.is_some() => {}
                }
            }
        }
    }

    /// The queues to read, in this request's order.
    fn lanes(&self, poll: &Poll) -> Result<Vec<(Arc<Queue>, PopSource)>, Refusal> {
        // A held request may outlast the shift.
        self.access.role.check_duty()?;
        let (group, topic) = self.access.to_read(
            &poll.group,
            &poll.topic,
            (poll.queue_id >= 0).then_some(poll.queue_id),
        )?;
        let dice = fastrand::u32(..100);
        let factor = group
            .attributes
            .get("priority.factor")
            .and_then(|factor| factor.parse().ok())
            .unwrap_or(100);
        let by_priority = !poll.orderly
            && dice < factor
            && topic.attributes.get("message.type").is_some_and(|kind| kind == "PRIORITY");
        let mut lanes = Vec::new();
        let mut add = |name: &str, ids: std::ops::Range<u32>, source| {
            let first = lanes.len();
            lanes.extend(
                self.store
                    .queues_or_create(name, ids.clone())?
                    .into_iter()
                    .map(|queue| (queue, source)),
            );
            if !by_priority {
                lanes[first..].rotate_left(fastrand::usize(..ids.len().max(1)));
            } else if self.config.higher_queue_first {
                lanes[first..].reverse();
            }
            Ok::<_, Refusal>(ids.len())
        };
        let own = add(
            &poll.topic,
            u32::try_from(poll.queue_id).map_or(0..topic.read_queue_nums, |id| id..id + 1),
            PopSource::Topic,
        )?;
        if !poll.orderly && !poll.topic.starts_with(names::RETRY_PREFIX) {
            for source in self.config.retry_sources() {
                let name = source.topic(&poll.topic, &poll.group);
                if !names::is_directory_name(&name) {
                    return Err(Refusal::invalid(
                        "the names of topic and group are too long together to name a retry topic",
                    ));
                }
                // A retry queue that does not exist yet is watched all the same.
                let expected =
                    if self.config.separate_retry_queues { topic.read_queue_nums } else { 1 };
                add(
                    &name,
                    0..self
                        .topics
                        .find(&name)
                        .map_or(0, |retries| retries.read_queue_nums)
                        .max(expected),
                    source,
                )?;
            }
        }
        if dice
            < if by_priority {
                self.config.retries_first_percent_by_priority
            } else {
                self.config.retries_first_percent
            }
        {
            lanes.rotate_left(own);
        }
        Ok(lanes)
    }

    async fn look(&self, poll: &Poll, lanes: &[(Arc<Queue>, PopSource)]) -> Result<Look, Refusal> {
        let revive_queue =
            if poll.orderly { ORDERLY } else { fastrand::u32(..self.config.revive_queues) };
        let receipt = Receipt {
            start_offset: 0,
            pop_ms: now_ms(),
            invisible_ms: poll.invisible_ms,
            revive_queue,
        };
        let mut look = Look { gathered: Gathered::new(receipt), ..Look::default() };
        let stored = self.offsets.of_queues(&poll.topic, &poll.group);
        for (index, (queue, source)) in lanes.iter().enumerate() {
            // A topic may have thousands of queues, so most must be dealt with at a glance.
            let stored = stored
                .get(queue.id() as usize)
                .copied()
                .flatten()
                .filter(|_| *source == PopSource::Topic);
            let is_past_counting =
                look.gathered.count == poll.max_messages && index >= MAX_QUEUES_COUNTED;
            if let Some(stored) = stored.filter(|stored| is_past_counting || *stored >= queue.end())
            {
                look.gathered.remaining += queue.end().saturating_sub(stored);
                continue;
            }
            if queue.end() == 0 && *source != PopSource::Topic {
                continue;
            }
            let lane = &Lane { queue: Arc::clone(queue), group: Arc::clone(&poll.group) };
            match self.look_in(poll, lane, *source, &mut look).await {
                // What is claimed already must reach the client.
                Err(refusal) if look.gathered.count == 0 => return Err(refusal),
                _ => {}
            }
        }
        Ok(look)
    }

    async fn look_in(
        &self,
        poll: &Poll,
        lane: &Lane,
        source: PopSource,
        look: &mut Look,
    ) -> Result<(), Refusal> {
        let Look { gathered, has_more, blocked_until } = look;
        loop {
            let from = self.position(poll, lane, source).await?;
            let attempt_id = poll.attempt_id.as_deref();
            if poll.orderly
                && let Some(until) =
                    self.orders.blocked_until(lane, attempt_id, gathered.receipt.pop_ms)
            {
                *blocked_until = Some(blocked_until.map_or(until, |earlier| earlier.min(until)));
                return Ok(());
            }
            let (end, room_bytes) = (
                lane.queue.end(),
                self.access.live.load().max_pull_bytes.saturating_sub(gathered.body.len()),
            );
            if from >= end
                || gathered.count == poll.max_messages
                || (room_bytes == 0 && gathered.count > 0)
            {
                gathered.remaining += end.saturating_sub(from);
                return Ok(());
            }
            let entries = if poll.purpose == Purpose::Notice {
                MAX_ENTRIES_FORESEEN
            } else {
                MAX_ENTRIES_EXAMINED
            };
            let limits =
                Limits { messages: poll.max_messages - gathered.count, bytes: room_bytes, entries };
            let (queue, filter) = (Arc::clone(&lane.queue), Arc::clone(&poll.filter));
            let found =
                self.store.read(move |reader| reader.read(&queue, from, &filter, limits)).await?;
            let left = lane.queue.end() - found.next;
            if poll.purpose == Purpose::Take && !self.claim(poll, lane, from, &found, gathered)? {
                continue;
            }
            gathered.remaining += left;
            if found.count > 0 {
                let disguise = (poll.purpose == Purpose::Take && !self.config.shows_retry_topic)
                    .then_some((poll.topic.as_str(), self.broker_name.as_str()));
                gathered.add(lane, source, from, found, disguise);
            } else if poll.purpose == Purpose::Notice {
                gathered.count += usize::from(left > 0);
            } else {
                *has_more |= left > 0;
            }
            return Ok(());
        }
    }

    /// False if another pop came first.
    fn claim(
        &self,
        poll: &Poll,
        lane: &Lane,
        from: QueueOffset,
        found: &Found,
        gathered: &mut Gathered,
    ) -> Result<bool, Refusal> {
        let receipt = Receipt { start_offset: from, ..gathered.receipt };
        if poll.orderly {
            let Some(counts) = self.orders.claim(
                lane,
                from..found.next,
                &found.offsets,
                receipt,
                poll.attempt_id.as_deref(),
            )?
            else {
                return Ok(false);
            };
            if found.count > 0 {
                gathered.add_counts(lane, &found.offsets, &counts);
            }
        } else if !self.flights.claim(lane, from..found.next, &found.offsets, receipt)? {
            return Ok(false);
        }
        self.offsets.deliveries.note_popped(
            lane.queue.topic(),
            &lane.group,
            lane.queue.id(),
            found,
        );
        Ok(true)
    }

    /// Where the lane's next pop starts. A group's first pop decides that, and stores it.
    async fn position(
        &self,
        poll: &Poll,
        lane: &Lane,
        source: PopSource,
    ) -> Result<QueueOffset, Refusal> {
        let known =
            || if poll.orderly { self.orders.position(lane) } else { self.flights.position(lane) };
        let bounds = lane.queue.bounds();
        if let Some(position) = known() {
            return Ok(position.max(bounds.start));
        }
        let (queue, oldest_recent) = (
            Arc::clone(&lane.queue),
            self.store.log_end().saturating_sub(self.pull.recent_log_bytes),
        );
        let from_start =
            poll.from_start || poll.purpose != Purpose::Take || source != PopSource::Topic;
        let from_start = from_start
            || self.store.read(move |reader| is_young(reader, &queue, oldest_recent)).await?;
        let first =
            if from_start { bounds.start } else { bounds.end.saturating_sub(1).max(bounds.start) };
        if poll.purpose == Purpose::Take {
            self.offsets.commit_if_absent(
                lane.queue.topic(),
                &lane.group,
                lane.queue.id(),
                first,
            )?;
        }
        Ok(known().unwrap_or(first).max(bounds.start))
    }
}
