//! What a slave that acts as master releases. It cannot write to its own log, so each record
//! becomes an ordinary send to another group that has the topic.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::parked::destination;
use super::peers::Peers;
use super::registration::Nameservers;
use crate::message::names::{self, HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::message::properties::{
    DELAY_LEVEL, ORIGIN_GROUP, PRODUCER_GROUP, REAL_QUEUE_ID, REAL_TOPIC, TIMER_DELAY_MS,
    TIMER_DELAY_SEC, TIMER_DELIVER_MS, TIMER_DUE_MS, TIMER_RECALLS, TIMER_SLOT_MS,
};
use crate::message::record::sys_flag;
use crate::message::{PropertyList, QueueId, QueueOffset, Record};
use crate::protocol::messaging::{PullMessage, SendMessage, pull_flag};
use crate::protocol::metadata::{MASTER_ID, permission};
use crate::protocol::{Frame, Refusal, request, response};
use crate::store::Batch;

const SEND_LIMIT: Duration = Duration::from_secs(3);
/// These would make the other broker park the message again.
const PARKING: [&str; 8] = [
    DELAY_LEVEL,
    REAL_TOPIC,
    REAL_QUEUE_ID,
    TIMER_DELAY_SEC,
    TIMER_DELAY_MS,
    TIMER_DELIVER_MS,
    TIMER_DUE_MS,
    TIMER_SLOT_MS,
];

#[derive(Debug)]
pub struct Escape {
    pub is_allowed: bool,
    pub nameservers: Arc<Nameservers>,
    pub peers: Arc<Peers>,
    pub broker_name: String,
}

impl Escape {
    /// After an error, some of the records may have been sent.
    pub async fn send(&self, batch: &Batch) -> Result<(), Refusal> {
        let mut targets = HashMap::default();
        for record in batch.staged() {
            if !self.is_allowed {
                return Err(Refusal::system("the master is away, and enableRemoteEscape is off"));
            }
            let Some((topic, frame)) = as_send(&record) else { continue };
            // The other broker may not have this retry topic yet, but makes it.
            let group = record.properties.get(ORIGIN_GROUP).unwrap_or_default();
            let routed = names::origin_of(topic, group).unwrap_or(topic);
            if !targets.contains_key(routed) {
                targets.insert(routed, self.target(routed).await?);
            }
            self.peers.ask(&targets[routed], frame, SEND_LIMIT).await.map_err(Refusal::system)?;
        }
        Ok(())
    }

    /// A record from the broker that serves group `name`, unless it is gone there.
    pub async fn fetch(
        &self,
        name: &str,
        (topic, queue_id, offset): (&str, QueueId, QueueOffset),
    ) -> Result<Vec<u8>, Refusal> {
        let members = self.nameservers.members(name).await;
        let absent = || Refusal::system(format!("no broker of group {name:?} is registered"));
        let pull = Frame::new(request::PULL_MESSAGE).with_header(&PullMessage {
            group: names::TOOLS_GROUP,
            topic,
            queue_id: queue_id.cast_signed(),
            offset: offset.cast_signed(),
            max_messages: 1,
            sys_flag: pull_flag::SUBSCRIPTION,
            expression: "*",
            expression_type: "TAG",
            ..PullMessage::default()
        });
        let reply = self.peers.call(members.values().next().ok_or_else(absent)?, pull, SEND_LIMIT);
        let reply = reply.await.map_err(Refusal::system)?;
        match reply.code {
            response::PULL_OFFSET_MOVED | response::TOPIC_NOT_EXIST => Ok(Vec::new()),
            _ => Ok(reply.accepted()?.body.into_owned()),
        }
    }

    async fn target(&self, topic: &str) -> Result<String, Refusal> {
        let route = self.nameservers.route(topic).await.unwrap_or_default();
        let is_writable = |name: &String| {
            let mut queues = route.queue_datas.iter();
            queues.any(|queues| queues.broker_name == *name && queues.perm & permission::WRITE != 0)
        };
        let others = route.broker_datas.iter().filter(|other| {
            other.broker_name != self.broker_name && is_writable(&other.broker_name)
        });
        let masters: Vec<_> =
            others.filter_map(|other| other.broker_addrs.get(&MASTER_ID)).collect();
        fastrand::choice(masters).cloned().ok_or_else(|| {
            Refusal::system(format!("the master is away, and no other group takes topic {topic}"))
        })
    }
}

/// `None` for a record that means nothing on another broker.
fn as_send<'a>(record: &Record<'a>) -> Option<(&'a str, Frame<'static>)> {
    let is_parked = [HALF_TOPIC, TIMER_TOPIC, SCHEDULE_TOPIC].contains(&record.topic);
    let topic = if is_parked { destination(record)?.0 } else { record.topic };
    if names::is_closed_to_producers(topic) || record.properties.get(TIMER_RECALLS).is_some() {
        return None;
    }
    let (mut properties, own) =
        (PropertyList::copy_of(record.properties, &PARKING), record.properties);
    match record.topic {
        TIMER_TOPIC => {
            properties.push(TIMER_DELIVER_MS, own.get(TIMER_DUE_MS).or(own.get(TIMER_SLOT_MS))?)
        }
        SCHEDULE_TOPIC => properties.push(DELAY_LEVEL, own.get(DELAY_LEVEL)?),
        _ => {}
    }
    let prepared = if record.topic == HALF_TOPIC { sys_flag::PREPARED } else { 0 };
    let header = SendMessage {
        producer_group: own.get(PRODUCER_GROUP).unwrap_or("InnerProducerGroup"),
        topic,
        default_topic: names::AUTO_CREATE_TOPIC,
        default_queues: 1,
        queue_id: -1,
        sys_flag: record.sys_flag & (sys_flag::COMPRESSED | sys_flag::CODEC) | prepared,
        born_ms: record.born_ms,
        flag: record.flag,
        properties: &String::from_utf8_lossy(properties.view().0),
        reconsume_times: record.reconsume_times,
        // Whether it is a dead letter was decided when it was parked.
        max_reconsume_times: Some(i32::MAX),
        ..SendMessage::default()
    };
    let send = Frame::new(request::SEND_MESSAGE_V2).with_header(&header);
    Some((topic, send.with_body(record.body.to_vec())))
}
