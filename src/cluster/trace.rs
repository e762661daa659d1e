//! What became of a message: where each group stands, and what tracing clients have reported.

use serde::Serialize;

use super::groups::{Offsets, filters};
use super::links::{Link, pipelined};
use super::{Cluster, ClusterError, Partial, Stored, text};
use crate::clock::EpochMillis;
use crate::message::names::{self, SCHEDULE_TOPIC, TRACE_TOPIC};
use crate::message::{Record, expand_body};
use crate::protocol::client::MessageModel;
use crate::remoting::CallError;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Trace {
    pub deliveries: Vec<Delivery>,
    /// Empty unless clients have tracing on, and a broker has `traceTopicEnable`.
    pub events: Vec<TraceEvent>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Delivery {
    pub group: String,
    pub fate: Fate,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Consumed,
    Waiting,
    Filtered,
    Retrying,
    DeadLetter,
    Unknown,
}

impl Fate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Consumed => "consumed",
            Self::Waiting => "waiting",
            Self::Filtered => "filtered out",
            Self::Retrying => "retrying",
            Self::DeadLetter => "dead letter",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TraceEvent {
    /// 0 where an older client does not say.
    pub time_ms: EpochMillis,
    pub group: String,
    pub what: String,
    pub client: String,
}

/// A trace message holds lines that end with 0x02, of fields between 0x01, about many messages.
fn events_in(body: &str, id: &str, client: &str) -> Vec<TraceEvent> {
    let outcome = |success: &str| if success == "true" { "succeeded" } else { "failed" };
    let event = |line: &str| {
        let (time, group, of, what) = match line.split('\u{1}').collect::<Vec<_>>()[..] {
            ["Pub", time, _, group, _, of, _, _, _, _, millis, _, _, success, ..] => {
                (time, group, of, format!("send {} in {millis} ms", outcome(success)))
            }
            ["SubBefore", time, _, group, _, of, retries, ..] => {
                (time, group, of, format!("received, with retry count {retries}"))
            }
            ["SubAfter", _, of, millis, success, ref rest @ ..] => {
                let [time, group] = [2, 3].map(|at| rest.get(at).copied().unwrap_or_default());
                (time, group, of, format!("consumption {} in {millis} ms", outcome(success)))
            }
            ["EndTransaction", time, _, group, _, of, _, _, _, _, _, state, ..] => {
                (time, group, of, format!("transaction ended with {state}"))
            }
            ["Recall", time, _, group, _, of, success, ..] => {
                (time, group, of, format!("recall {}", outcome(success)))
            }
            _ => return None,
        };
        let (time_ms, group) = (time.parse().unwrap_or(0), group.to_owned());
        (of == id).then(|| TraceEvent { time_ms, group, what, client: client.to_owned() })
    };
    body.split('\u{2}').filter_map(event).collect()
}

impl Link {
    async fn events(&self, id: &str) -> Result<Vec<TraceEvent>, CallError> {
        let mut events = Vec::new();
        let records = self.records_under(TRACE_TOPIC, id, &Default::default()).await?;
        for record in Record::all(&records).flatten() {
            let body = expand_body(&record).map_err(super::stored::unreadable)?;
            let client = record.born_host.ip().to_string();
            events.extend(events_in(&String::from_utf8_lossy(&body), id, &client));
        }
        Ok(events)
    }

    async fn deliveries(&self, message: &Stored) -> Result<Vec<Delivery>, CallError> {
        if message.broker != self.node.name || message.held_as.is_some() {
            return Ok(Vec::new());
        }
        let (groups, offsets, parked) = tokio::try_join!(
            self.readers(&message.topic),
            self.offsets(),
            self.copies(&message.id, &[SCHEDULE_TOPIC]),
        )?;
        let calls =
            groups.into_iter().map(|group| self.delivery(group, message, &offsets, &parked));
        pipelined(calls.collect()).await
    }

    async fn delivery(
        &self,
        group: String,
        message: &Stored,
        offsets: &Offsets,
        parked: &[Stored],
    ) -> Result<Delivery, CallError> {
        let (retry, dead) = (names::retry_topic(&group), names::dead_letter_topic(&group));
        let topics = [retry.as_str(), dead.as_str()];
        let (online, copies) =
            tokio::try_join!(self.consumers(&group), self.copies(&message.id, &topics))?;
        let copies = copies.iter().chain(parked.iter().filter(|copy| copy.topic == retry));
        let later = copies.filter(|copy| copy.log_offset > message.log_offset);
        let last = later.max_by_key(|copy| copy.log_offset);
        let is_past = |record: &Stored| {
            offsets.get(&group, &record.topic, record.queue_id) > Some(record.queue_offset)
        };
        let filter = filters(online.subscription_table.values()).remove(&message.topic);
        let filter = filter.filter(|filter| filter != "*");
        let is_sql = filter.as_ref().is_some_and(|filter| filter.starts_with("SQL: "));

        let (fate, detail) = match (last, filter) {
            (Some(copy), _) => {
                let (count, time) = (copy.retries, text::time(copy.store_ms));
                if copy.topic == dead {
                    (Fate::DeadLetter, format!("given up at {time}"))
                } else if copy.held_as.is_none() && is_past(copy) {
                    (Fate::Consumed, format!("on retry {count}"))
                } else {
                    (Fate::Retrying, format!("retry {count} has waited since {time}"))
                }
            }
            _ if online.message_model == MessageModel::Broadcasting => {
                (Fate::Unknown, "the group broadcasts, so only its consumers know".to_owned())
            }
            (_, Some(tags)) if !is_sql && !tags.split(" || ").any(|tag| tag == message.tag) => {
                (Fate::Filtered, format!("the group takes only the tags {tags}"))
            }
            (_, Some(sql)) if is_sql && is_past(message) => {
                (Fate::Consumed, format!("unless its filter passed over it ({sql})"))
            }
            _ if is_past(message) => (Fate::Consumed, "the group's offset is past it".to_owned()),
            _ => {
                let offset = offsets.get(&group, &message.topic, message.queue_id);
                let mut detail = match offset.map(|next| message.queue_offset - next) {
                    None => "the group has no offset in its queue".to_owned(),
                    Some(0) => "it is next in its queue".to_owned(),
                    Some(ahead) => format!("behind {} in its queue", text::count(ahead, "message")),
                };
                if online.connection_set.is_empty() {
                    detail.push_str(", and no consumer is online");
                }
                (Fate::Waiting, detail)
            }
        };
        Ok(Delivery { group, fate, detail })
    }
}

impl Cluster {
    pub async fn trace(&self, message: &Stored) -> Result<Partial<Trace>, ClusterError> {
        let ask = |link: Link| async move {
            tokio::try_join!(link.deliveries(message), link.events(&message.id))
        };
        Ok(self.on_masters(ask).await?.map(|answers| {
            let (deliveries, events): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
            let mut events = events.concat();
            events.sort_by_key(|event| (event.time_ms == 0, event.time_ms));
            Trace { deliveries: deliveries.concat(), events }
        }))
    }
}
