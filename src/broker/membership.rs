//! Requests by which clients join and leave groups, and share out queues.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::access::Access;
use super::clients::{Beat, Clients, Member, Role};
use super::groups::Groups;
use super::peers::Peers;
use super::queue_locks::QueueLocks;
use super::registration::Nameservers;
use super::retry::retry_topic;
use super::topics::Topics;

use crate::protocol::client::{
    self, CheckClientConfig, ConsumerIds, Heartbeat, HeartbeatReply, LockQueues, LockedQueues,
};
use crate::protocol::metadata::TopicConfig;
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::{Answer, Peer};

const MAX_NAME_BYTES: usize = 1024;

pub struct Membership {
    pub access: Access,
    pub clients: Arc<Clients>,
    pub groups: Arc<Groups>,
    pub topics: Arc<Topics>,
    pub locks: Arc<QueueLocks>,
    pub notify_changes: bool,
    /// With `lockInStrictMode`.
    pub quorum: Option<Arc<Quorum>>,
}

/// A lock counts only if a majority of the group's brokers grants it, so that it outlasts a failover.
pub struct Quorum {
    pub size: usize,
    pub nameservers: Arc<Nameservers>,
    pub peers: Arc<Peers>,
    pub broker_name: String,
    pub address: String,
}

impl Quorum {
    /// The replies of the other members.
    async fn tell(&self, code: i32, request: LockQueues) -> Result<Vec<Frame<'static>>, Refusal> {
        let request =
            Frame::new(code).with_json(&LockQueues { only_this_broker: true, ..request })?;
        let members = self.nameservers.members(&self.broker_name).await;
        let others = members.values().filter(|address| **address != self.address);
        let calls =
            others.map(|other| self.peers.ask(other, request.clone(), Duration::from_secs(1)));
        Ok(join_all(calls).await.into_iter().flatten().collect())
    }
}

fn check_lengths<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Refusal> {
    match names.all(|name| name.len() <= MAX_NAME_BYTES) {
        true => Ok(()),
        false => Err(Refusal::invalid(format!(
            "a client id or group name exceeds {MAX_NAME_BYTES} bytes"
        ))),
    }
}

impl Membership {
    pub fn heartbeat(&self, frame: &Frame<'_>, peer: &Peer) -> Result<Answer, Refusal> {
        let heartbeat: Heartbeat = frame.json()?;
        check_lengths(
            heartbeat
                .producer_data_set
                .iter()
                .map(|producer| &producer.group_name)
                .chain([&heartbeat.client_id]),
        )?;
        let member = Member {
            peer: peer.clone(),
            client_id: heartbeat.client_id.into(),
            language: frame.language,
            version: frame.version,
            heard_at: Instant::now(),
        };
        for producer in &heartbeat.producer_data_set {
            self.clients.join_producers(&producer.group_name, member.clone())?;
        }
        let fingerprint = heartbeat.heartbeat_fingerprint;
        let (mut changed_groups, mut wants_subscriptions, mut is_settled) =
            (Vec::new(), fingerprint == 0, true);
        for consumer in heartbeat.consumer_data_set {
            // One group that cannot exist must not cost the client its others. Its pulls say why.
            let Ok(group) = self.groups.get_or_create(&consumer.group_name) else { continue };
            let has_subscriptions = fingerprint == 0 || !heartbeat.without_sub;
            // Nor must a retry topic that cannot be made. Handing a message back says why.
            if let Ok(retries) = retry_topic(&self.topics, &group, consumer.unit_mode) {
                let is_ordered = |name: &String| {
                    *name != retries.topic_name
                        && self.topics.find(name).is_some_and(|topic| topic.order)
                };
                let order = consumer
                    .subscription_data_set
                    .iter()
                    .any(|subscription| is_ordered(&subscription.topic));
                if has_subscriptions && order != retries.order {
                    self.topics.put(TopicConfig { order, ..TopicConfig::clone(&retries) })?;
                }
                is_settled &= self.topics.is_settled(&retries.topic_name);
            }
            let beat = Beat {
                fingerprint,
                has_subscriptions,
                wants_notices: self.notify_changes && group.notify_consumer_ids_changed_enable,
            };
            let joined = self.clients.join_consumers(consumer, member.clone(), beat)?;
            joined.conflicts.iter().for_each(|conflict| conflict.log(&group.group_name));
            wants_subscriptions |= joined.lacks_subscriptions;
            changed_groups.extend(joined.changed.then_some(group));
        }

        let (topics, groups, clients) =
            (Arc::clone(&self.topics), Arc::clone(&self.groups), Arc::clone(&self.clients));
        Ok(Answer::later(async move {
            // A Java client that rebalances before its retry topic has a route finds it 20 s late.
            // On a full disk the tables cannot be saved, but consumers must carry on.
            if !is_settled {
                let _ = tokio::join!(topics.settled(), groups.saved());
            }
            changed_groups.iter().for_each(|group| clients.notify(&group.group_name));
            Ok(Frame::success()
                .with_header(&HeartbeatReply { supports_v2: true, wants_subscriptions }))
        }))
    }

    pub fn unregister(&self, member: client::Member<'_>, peer: &Peer) -> Answer {
        for (role, group) in
            [(Role::Producer, member.producer_group), (Role::Consumer, member.consumer_group)]
        {
            if let Some(group) = group {
                self.clients.leave(peer.id(), role, group);
            }
        }
        Frame::success().into()
    }

    pub fn consumer_ids(&self, member: client::Member<'_>) -> Result<Answer, Refusal> {
        let group = member.consumer_group.unwrap_or_default();
        let consumer_id_list: Vec<_> = self
            .clients
            .consumers(group)
            .iter()
            .map(|member| member.client_id.to_string())
            .collect();
        if consumer_id_list.is_empty() {
            // On an empty list a client would give up all its queues; on an error it keeps them.
            return Err(Refusal::system(format!("no consumer for this group, {group}")));
        }
        Ok(Frame::success().with_json(&ConsumerIds { consumer_id_list })?.into())
    }

    pub fn check_subscription(&self, request: CheckClientConfig) -> Result<Answer, Refusal> {
        self.access.filter(
            &request.subscription_data.expression_type,
            &request.subscription_data.sub_string,
        )?;
        Ok(Frame::success().into())
    }

    pub fn lock(&self, request: LockQueues) -> Result<Answer, Refusal> {
        check_lengths([&request.client_id, &request.consumer_group].into_iter())?;
        let mut granted = self.locks.lock(request.clone(), Instant::now());
        let Some(quorum) = self.quorum.clone().filter(|_| !request.only_this_broker) else {
            return Ok(Frame::success().with_json(&LockedQueues { granted })?.into());
        };
        Ok(Answer::later(async move {
            let request = LockQueues { mq_set: granted.clone(), ..request };
            let replies = quorum.tell(request::LOCK_BATCH_MQ, request).await?;
            let others = replies.iter().filter_map(|reply| reply.json::<LockedQueues>().ok());
            let others: Vec<HashSet<_>> =
                others.map(|other| other.granted.into_iter().collect()).collect();
            granted.retain(|queue| {
                1 + others.iter().filter(|set| set.contains(queue)).count() >= quorum.size
            });
            Frame::success().with_json(&LockedQueues { granted })
        }))
    }

    pub fn unlock(&self, request: LockQueues) -> Answer {
        self.locks.unlock(&request);
        if let Some(quorum) = self.quorum.clone().filter(|_| !request.only_this_broker) {
            // Clients send this one way, and may hang up at once.
            let told =
                tokio::spawn(async move { quorum.tell(request::UNLOCK_BATCH_MQ, request).await });
            return Answer::later(async move {
                told.await.map_err(Refusal::system)?.map(|_| Frame::success())
            });
        }
        Frame::success().into()
    }
}
