//! How far each group is behind. Its lag is what is in flight, and what is ready to be read.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{age_ms, origin_of, pair_labels};
use crate::broker::clients::Clients;
use crate::broker::deliveries::split;
use crate::broker::offsets::Offsets;
use crate::broker::pop::Flights;
use crate::broker::topics::Topics;
use crate::config::PopConfig;
use crate::filter::Filter;
use crate::message::{QueueId, QueueOffset, names};
use crate::metrics::{Labels, Page, labels};
use crate::protocol::client::ConsumeType;
use crate::store::{Queue, Store};

/// A group that sends no heartbeats counts as online for this long after a pull or pop.
const ONLINE_FOR: Duration = Duration::from_secs(600);
/// The share of a backlog that a tag filter admits is taken from its first entries.
const MAX_ENTRIES_SAMPLED: usize = 4096;

pub struct LagMetrics {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub offsets: Arc<Offsets>,
    pub clients: Arc<Clients>,
    pub flights: Arc<Flights>,
    pub pop: PopConfig,
}

#[derive(Debug, Clone, Copy, Default)]
struct Lag {
    in_flight: u64,
    ready: u64,
    /// Of the oldest message that is not consumed, and of the oldest that is ready.
    age_ms: u64,
    ready_age_ms: u64,
}

/// By group and topic.
type Lags = BTreeMap<(String, String), Vec<(QueueId, Lag)>>;

impl LagMetrics {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let mut lags = Lags::new();
        for (group, topics) in self.offsets.topics_by_group() {
            // The rooms keep their own progress among the offsets.
            for topic in topics.into_iter().filter(|topic| !names::is_closed_to_producers(topic)) {
                if !topic.starts_with(names::LIGHT_PREFIX) {
                    let queues = self.of_pair(&group, &topic);
                    lags.insert((group.clone(), topic), queues);
                }
            }
        }
        self.by_topic(page, &lags)?;

        let queues = lags.iter().flat_map(|((group, topic), queues)| {
            queues.iter().map(move |(id, lag)| {
                (labels([("consumer_group", group), ("topic", topic), ("queue_id", id)]), lag)
            })
        });
        page.gauge(
            "boostermq_queue_lag_messages",
            "Messages of a queue that a group, online or not, has not consumed",
            queues.clone().map(|(labels, lag)| (labels, lag.in_flight + lag.ready)),
        )?;
        page.age(
            "boostermq_queue_lag_age_milliseconds",
            "Age of the oldest of those messages",
            queues.map(|(labels, lag)| (labels, lag.age_ms)),
        )
    }

    /// Like Java, only for groups that are online, or alerts would fire for each abandoned one.
    fn by_topic(&self, page: &mut Page<'_>, lags: &Lags) -> fmt::Result {
        let mut rows: Vec<(Labels, Lag)> = Vec::new();
        for ((group, topic), pops) in self.online_pairs() {
            let mut add = |is_retry: bool, source: String| {
                let mut total = Lag::default();
                for (_, lag) in lags.get(&(group.clone(), source)).into_iter().flatten() {
                    total.in_flight += lag.in_flight;
                    total.ready += lag.ready;
                    total.age_ms = total.age_ms.max(lag.age_ms);
                    total.ready_age_ms = total.ready_age_ms.max(lag.ready_age_ms);
                }
                let pair = pair_labels(&self.topics, &group, &topic);
                rows.push(([pair, labels([("is_retry", &is_retry)])].concat(), total));
            };
            add(false, topic.clone());
            for source in self.pop.retry_sources().filter(|_| pops) {
                add(true, source.topic(&topic, &group));
            }
        }
        let column = |pick: fn(&Lag) -> u64| {
            rows.iter().map(move |(labels, lag)| (labels.clone(), pick(lag)))
        };
        page.gauge(
            "rocketmq_consumer_lag_messages",
            "Messages that a group has not consumed",
            column(|lag| lag.in_flight + lag.ready),
        )?;
        page.gauge(
            "rocketmq_consumer_inflight_messages",
            "Messages that a group has read, and not committed or acknowledged",
            column(|lag| lag.in_flight),
        )?;
        page.gauge(
            "rocketmq_consumer_ready_messages",
            "Messages that a group has not read",
            column(|lag| lag.ready),
        )?;
        page.age(
            "rocketmq_consumer_lag_latency_milliseconds",
            "Age of the oldest message that a group has not consumed",
            column(|lag| lag.age_ms),
        )?;
        page.age(
            "rocketmq_consumer_queueing_latency_milliseconds",
            "Age of the oldest message that a group has not read",
            column(|lag| lag.ready_age_ms),
        )
    }

    /// By group and topic: whether the group pops it.
    fn online_pairs(&self) -> BTreeMap<(String, String), bool> {
        let mut pairs = BTreeMap::new();
        for group in self.clients.all_consumers() {
            let pops = group.consume_type == ConsumeType::Pop;
            pairs.extend(group.topics.into_iter().map(|topic| ((group.name.clone(), topic), pops)));
        }
        for (key, pops) in self.offsets.deliveries.readers_within(ONLINE_FOR) {
            let (topic, group) = split(&key);
            *pairs.entry((group.to_owned(), topic.to_owned())).or_default() |= pops;
        }
        pairs.retain(|(_, topic), _| {
            let prefixes = [names::RETRY_PREFIX, names::LIGHT_PREFIX];
            !prefixes.iter().any(|prefix| topic.starts_with(prefix))
                && self.topics.find(topic).is_some()
        });
        pairs
    }

    /// The queues in which the group has an offset.
    fn of_pair(&self, group: &str, topic: &str) -> Vec<(QueueId, Lag)> {
        let subscription =
            self.clients.subscription(group, origin_of(topic, group).unwrap_or(topic));
        let filter = subscription.and_then(|(_, subscription)| subscription?.filter.clone().ok());
        let (filter, group) = (filter.as_deref().unwrap_or(&Filter::All), Arc::from(group));
        let of_queue = |(id, stored): (QueueId, Option<QueueOffset>)| {
            let (stored, queue) = (stored?, self.store.queue(topic, id));
            Some((
                id,
                queue.map_or_else(Lag::default, |queue| {
                    self.of_queue(&group, &queue, stored, filter)
                }),
            ))
        };
        (0..).zip(self.offsets.of_queues(topic, &group)).filter_map(of_queue).collect()
    }

    fn of_queue(
        &self,
        group: &Arc<str>,
        queue: &Arc<Queue>,
        stored: QueueOffset,
        filter: &Filter,
    ) -> Lag {
        let Range { start, end } = queue.bounds();
        let within = |offset: QueueOffset| offset.max(start).min(end);
        let (oldest, in_flight, next) = match self.flights.progress(queue, group) {
            Some(popped) => (within(popped.oldest), popped.in_flight, within(popped.next)),
            None => {
                let pulled = self.offsets.deliveries.pulled_until(queue.topic(), group, queue.id());
                let unconfirmed = within(stored)..within(pulled.unwrap_or(0).max(stored));
                (unconfirmed.start, self.count(queue, &unconfirmed, filter), unconfirmed.end)
            }
        };
        let ready_age_ms = age_ms(&self.store, queue, next);
        Lag {
            in_flight,
            ready: self.count(queue, &(next..end), filter),
            age_ms: if oldest == next { ready_age_ms } else { age_ms(&self.store, queue, oldest) },
            ready_age_ms,
        }
    }

    /// How many of these messages have a tag that the group wants.
    fn count(&self, queue: &Queue, offsets: &Range<QueueOffset>, filter: &Filter) -> u64 {
        let all = offsets.end - offsets.start;
        if !matches!(filter, Filter::Tags(_)) {
            return all;
        }
        let (wanted, mut seen, mut admitted) = (all.min(MAX_ENTRIES_SAMPLED as u64), 0, 0);
        while seen < wanted {
            let (from, max) = (offsets.start + seen, (wanted - seen) as usize);
            let entries = self.store.read_blocking(|reader| reader.entries(queue, from, max));
            let Some(entries) = entries.ok().filter(|entries| !entries.is_empty()) else { break };
            seen += entries.len() as u64;
            admitted += entries.iter().filter(|entry| filter.admits_tag(entry.tag_code)).count();
        }
        (all * admitted as u64).checked_div(seen).unwrap_or(all)
    }
}
