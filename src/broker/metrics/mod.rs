//! The broker's metrics: RocketMQ 5's, under its names and labels, and ours under `boostermq_`.
//!
//! All of this runs during a scrape, on a thread that may wait. `docs/monitoring.md` lists them.

mod groups;
mod lag;
mod parked;
mod replicas;
mod storage;
mod traffic;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use self::groups::GroupMetrics;
pub use self::lag::LagMetrics;
pub use self::parked::ParkedMetrics;
pub use self::replicas::ReplicaMetrics;
pub use self::storage::StorageMetrics;
pub use self::traffic::TrafficMetrics;
use super::topics::Topics;
use crate::clock::{EpochMillis, now_ms};
use crate::config::BrokerConfig;
use crate::message::QueueOffset;
use crate::message::names::origin_of;
use crate::metrics::{Labels, Observed, labels, render};
use crate::store::{Queue, Store};

pub struct Metrics {
    pub traffic: TrafficMetrics,
    pub groups: GroupMetrics,
    pub lag: LagMetrics,
    pub parked: ParkedMetrics,
    pub replicas: ReplicaMetrics,
    pub storage: StorageMetrics,
}

pub struct Monitor {
    metrics: Metrics,
    is_registered: Box<dyn Fn() -> bool + Send + Sync>,
    common_labels: BTreeMap<String, String>,
    max_series: usize,
}

impl Monitor {
    pub fn new(
        metrics: Metrics,
        is_registered: impl Fn() -> bool + Send + Sync + 'static,
        config: &BrokerConfig,
    ) -> Self {
        let mut common_labels = config.metrics.labels.clone();
        let javas = [
            ("cluster", config.identity.cluster.as_str()),
            ("node_id", &config.identity.name),
            ("node_type", "broker"),
            // With this too, a series goes on unbroken when a broker is replaced.
            ("otel_scope_name", "broker-meter"),
        ];
        common_labels.extend(javas.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let (is_registered, max_series) = (Box::new(is_registered), config.metrics.max_series);
        Self { metrics, is_registered, common_labels, max_series }
    }
}

impl Observed for Monitor {
    fn metrics(self: Arc<Self>) -> Result<String, fmt::Error> {
        let this = Arc::clone(&self);
        render(&self.common_labels, self.max_series, move |page| {
            let Metrics { traffic, groups, lag, parked, replicas, storage } = &this.metrics;
            page.single(
                "boostermq_registered",
                "1 if a nameserver knows this broker, or none is set",
                (this.is_registered)().into(),
            )?;
            storage.write(page)?;
            replicas.write(page)?;
            traffic.write(page)?;
            groups.write(page)?;
            lag.write(page)?;
            parked.write(page)
        })
    }

    fn readiness(&self) -> Result<(), String> {
        self.metrics.storage.store.takes_sends().map_err(|error| error.to_string())?;
        (self.is_registered)().then_some(()).ok_or("not registered with any nameserver".into())
    }
}

/// Counts are kept for as long as this holds.
fn topic_exists(topics: &Topics, topic: &str) -> bool {
    topics.is_system(topic) || topics.find(topic).is_some()
}

fn is_system_group(group: &str) -> bool {
    group.get(..12).is_some_and(|start| start.eq_ignore_ascii_case("CID_RMQ_SYS_"))
}

fn pair_labels(topics: &Topics, group: &str, topic: &str) -> Labels {
    let is_system = topics.is_system(topic) || is_system_group(group);
    labels([("consumer_group", &group), ("topic", &topic), ("is_system", &is_system)])
}

/// Java gives these to all metrics of its store.
fn in_store(mut own: Labels) -> Labels {
    own.extend(labels([("storage_type", &"local"), ("storage_medium", &"disk")]));
    own
}

fn millis_since(time: EpochMillis) -> u64 {
    now_ms().saturating_sub(time).max(0).unsigned_abs()
}

/// 0 if there is no such message. One that cannot be read is reported by the store.
fn age_ms(store: &Store, queue: &Queue, offset: QueueOffset) -> u64 {
    let stored = store.read_blocking(|reader| reader.store_time(queue, offset));
    stored.ok().flatten().map_or(0, millis_since)
}
