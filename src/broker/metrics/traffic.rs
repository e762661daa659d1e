//! Requests, and messages in, out and back.

use std::fmt;
use std::sync::Arc;

use super::{origin_of, pair_labels, topic_exists};
use crate::broker::arrivals::{Arrivals, SIZES, TYPE_NAMES, is_second_hand};
use crate::broker::calls::{Call, Calls, LATENCIES};
use crate::broker::deliveries::{Tally, split};
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::broker::topics::Topics;
use crate::metrics::{Family, Labels, Page, labels};
use crate::protocol::{request, response};

pub struct TrafficMetrics {
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub calls: Arc<Calls>,
    pub arrivals: Arc<Arrivals>,
    /// Both by the key of topic and group.
    pub dead_letters: Arc<Family<u64>>,
    pub revivals: Arc<Family<u64>>,
}

impl TrafficMetrics {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        self.of_arrivals(page)?;
        self.of_deliveries(page)?;
        self.of_failed_deliveries(page)?;
        page.histogram(
            "rocketmq_rpc_latency_milliseconds",
            "Time from reading a request until its answer is ready",
            &LATENCIES,
            self.calls.latencies().into_iter().map(|(call, times)| (call_labels(call), times)),
        )
    }

    fn of_arrivals(&self, page: &mut Page<'_>) -> fmt::Result {
        let arrivals = self.arrivals.read(|topic| topic_exists(&self.topics, topic));
        let inflows = arrivals.iter().flat_map(|(topic, by_type)| {
            let is_system = self.topics.is_system(topic);
            let used = TYPE_NAMES.iter().zip(by_type).filter(|(_, inflow)| inflow.messages > 0);
            used.map(move |(kind, inflow)| {
                let own = [("topic", topic as _), ("message_type", kind as _)];
                ([labels(own), labels([("is_system", &is_system)])].concat(), inflow)
            })
        });
        page.counter(
            "rocketmq_messages_in",
            "Messages stored for producers",
            inflows.clone().map(|(labels, inflow)| (labels, inflow.messages)),
        )?;
        page.counter(
            "rocketmq_throughput_in",
            "Bytes of the records stored for producers",
            inflows.clone().map(|(labels, inflow)| (labels, inflow.bytes)),
        )?;
        page.histogram(
            "rocketmq_message_size",
            "Bytes of each send's record, or the mean of a batch",
            &SIZES,
            inflows.map(|(labels, inflow)| (labels, inflow.sizes)),
        )
    }

    fn of_deliveries(&self, page: &mut Page<'_>) -> fmt::Result {
        let deliveries = self.offsets.deliveries.totals();
        let outflows = deliveries.iter().flat_map(|(key, delivered)| {
            let (topic, group) = split(key);
            let pulled = delivered.sent.since(delivered.popped);
            let by_pull = (pulled.messages > 0 && !is_second_hand(topic))
                .then(|| (pair_labels(&self.topics, group, topic), pulled));
            let by_pop = (delivered.popped.messages > 0).then(|| {
                let origin = origin_of(topic, group);
                let pair = pair_labels(&self.topics, group, origin.unwrap_or(topic));
                ([pair, labels([("is_retry", &origin.is_some())])].concat(), delivered.popped)
            });
            by_pull.into_iter().chain(by_pop)
        });
        page.counter(
            "rocketmq_messages_out",
            "Messages pulled or popped",
            outflows.clone().map(|(labels, Tally { messages, .. })| (labels, messages)),
        )?;
        page.counter(
            "rocketmq_throughput_out",
            "Bytes of the records pulled or popped",
            outflows.map(|(labels, Tally { bytes, .. })| (labels, bytes)),
        )
    }

    fn of_failed_deliveries(&self, page: &mut Page<'_>) -> fmt::Result {
        let exists = |key: &str| self.groups.get(split(key).1).is_ok();
        let dead_letters = self.dead_letters.read(exists).into_iter().map(|(key, count)| {
            let (topic, group) = split(&key);
            (pair_labels(&self.topics, group, topic), count)
        });
        page.counter(
            "rocketmq_send_to_dlq_messages",
            "Messages that became dead letters",
            dead_letters,
        )?;
        let revivals = self.revivals.read(exists).into_iter().map(|(key, count)| {
            let (topic, group) = split(&key);
            let status = "PUT_OK";
            (
                labels([("consumer_group", &group), ("topic", &topic), ("put_status", &status)]),
                count,
            )
        });
        page.counter(
            "rocketmq_pop_revive_retry_messages",
            "Popped messages that were not acknowledged in time, and are delivered again",
            revivals,
        )
    }
}

fn call_labels(call: Call) -> Labels {
    let shown = |name: Option<&str>| name.unwrap_or("unknown").to_ascii_lowercase();
    labels([
        ("request_code", &shown(request::name(call.request))),
        ("response_code", &shown(response::name(call.response))),
        ("is_long_polling", &call.was_held),
        ("result", &if call.is_one_way { "oneway" } else { "success" }),
        ("protocol_type", &"remoting"),
    ])
}
