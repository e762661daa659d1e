//! Creating, listing and deleting groups, and seeing who is online in them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::paging;
use crate::broker::attributes;
use crate::broker::clients::{self, Clients};
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::clock::now_ms;
use crate::message::names;
use crate::protocol::admin::{
    CloneOffsets, GroupList, GroupOnTopic, GroupScope, Page, PageReply, ProducerConnections,
    Several,
};
use crate::protocol::client::{Member, SubscriptionData};
use crate::protocol::inspection::{Producer, Producers};
use crate::protocol::metadata::GroupConfig;
use crate::protocol::routing::TopicScope;
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;

pub struct GroupAdmin {
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub clients: Arc<Clients>,
}

pub(super) fn subscription_of(
    clients: &Clients,
    group: &str,
    topic: &str,
) -> Option<SubscriptionData> {
    Some(clients.subscription(group, topic)?.1?.data.clone())
}

/// Offsets outlive subscriptions. While a group is online, only what it reads now counts.
pub(super) fn keep_subscribed(clients: &Clients, group: &str, topics: &mut BTreeSet<String>) {
    let subscribed = clients.describe_consumers(group).map(|online| online.subscription_table);
    if let Some(subscribed) = subscribed.filter(|subscribed| !subscribed.is_empty()) {
        topics.retain(|topic| subscribed.contains_key(topic));
    }
}

impl GroupAdmin {
    pub fn put(&self, group: GroupConfig) -> Result<Answer, Refusal> {
        self.put_several(Several { group_config_list: vec![group], ..Several::default() })
    }

    /// One bad group refuses them all.
    pub fn put_several(&self, several: Several) -> Result<Answer, Refusal> {
        let mut groups = several.group_config_list;
        for group in &mut groups {
            names::check_group(&group.group_name).map_err(Refusal::invalid)?;
            let current = self.groups.get(&group.group_name).ok();
            group.attributes = attributes::apply(
                attributes::OF_GROUPS,
                current.map(|group| group.attributes.clone()),
                attributes::changes_in(&group.attributes),
            )?;
        }
        groups
            .into_iter()
            .try_for_each(|group| self.groups.put(group))
            .map_err(Refusal::invalid)?;
        Ok(self.once_saved(Frame::success()))
    }

    pub fn get(&self, scope: GroupScope<'_>) -> Result<Answer, Refusal> {
        Ok(Frame::success().with_json(&self.groups.get_or_create(scope.group)?)?.into())
    }

    pub fn list(&self, page: Page<'_>) -> Result<Answer, Refusal> {
        let mut table = self.groups.all();
        let groups = &mut table.subscription_group_table;
        let total = paging::cut_to(page, groups, table.data_version);
        if (groups.len() as u64) < total {
            table.forbidden_table.retain(|name, _| groups.contains_key(name));
        }
        let header = PageReply { topics: None, groups: Some(total) };
        Ok(Frame::success().with_header(&header).with_json(&table)?.into())
    }

    pub fn delete(&self, scope: GroupScope<'_>) -> Result<Answer, Refusal> {
        self.delete_several(Several {
            group_name_list: vec![scope.group.to_owned()],
            clean_offset: scope.clean_offsets,
            ..Several::default()
        })
    }

    pub fn delete_several(&self, several: Several) -> Result<Answer, Refusal> {
        let doomed = BTreeSet::from_iter(several.group_name_list);
        if doomed.is_empty() || doomed.iter().any(|name| name.trim().is_empty()) {
            return Err(Refusal::invalid("the request names no group, or a blank one"));
        }
        doomed.iter().for_each(|name| self.groups.remove(name));
        if several.clean_offset {
            self.offsets.forget(|_, group| doomed.contains(group));
        }
        Ok(self.once_saved(Frame::success()))
    }

    /// Bars a group from a topic, lifts the bar, or only asks.
    pub fn bar(
        &self,
        GroupOnTopic { group, topic, readable }: GroupOnTopic<'_>,
    ) -> Result<Answer, Refusal> {
        if let Some(readable) = readable {
            self.groups.set_barred(group, topic, !readable).map_err(Refusal::invalid)?;
        }
        let readable = !self.groups.is_barred(group, topic);
        let state = json!({ "group": group, "readable": readable, "topic": topic });
        Ok(self.once_saved(Frame::success().with_json(&state)?))
    }

    pub fn clone_offsets(&self, request: CloneOffsets<'_>) -> Result<Answer, Refusal> {
        let CloneOffsets { from_group, to_group, topic: only_topic, offline } = request;
        names::check_group(to_group).map_err(Refusal::invalid)?;
        let mut topics = self.offsets.topics_of(from_group);
        topics.retain(|topic| only_topic.is_none_or(|only| only == topic));
        if !offline {
            keep_subscribed(&self.clients, from_group, &mut topics);
        }
        for topic in &topics {
            for (id, offset) in (0..).zip(self.offsets.of_queues(topic, from_group)) {
                offset
                    .map(|offset| self.offsets.commit(topic, to_group, id, offset))
                    .transpose()?;
            }
        }
        Ok(self.once_saved(Frame::success()))
    }

    fn once_saved(&self, reply: Frame<'static>) -> Answer {
        let (groups, offsets) = (Arc::clone(&self.groups), Arc::clone(&self.offsets));
        Answer::later(
            async move { tokio::try_join!(groups.saved(), offsets.saved()).map(|_| reply) },
        )
    }

    pub fn subscription(
        &self,
        GroupOnTopic { group, topic, .. }: GroupOnTopic<'_>,
    ) -> Result<Answer, Refusal> {
        let data = subscription_of(&self.clients, group, topic);
        let reply = json!({ "group": group, "subscriptionData": data, "topic": topic });
        Ok(Frame::success().with_json(&reply)?.into())
    }

    pub fn all_producers(&self) -> Result<Answer, Refusal> {
        let describe = |member: &clients::Member| Producer {
            // With the slash that Java's socket addresses print.
            address: format!("/{}", member.peer.source()),
            client_id: member.client_id.to_string(),
            language: member.language.name(),
            last_update_timestamp: now_ms() - member.heard_at.elapsed().as_millis() as i64,
            version: member.version,
        };
        let groups = self.clients.all_producers().into_iter();
        let data = groups.map(|(name, members)| (name, members.iter().map(describe).collect()));
        Ok(Frame::success().with_json(&Producers { data: data.collect() })?.into())
    }

    pub fn consumers(&self, member: Member<'_>) -> Result<Answer, Refusal> {
        let group = member.consumer_group.unwrap_or_default();
        let offline = || {
            Refusal::new(
                response::CONSUMER_NOT_ONLINE,
                // mqadmin prints this among a message's tracks.
                format!("the consumer group[{group}] not online"),
            )
        };
        Ok(Frame::success()
            .with_json(&self.clients.describe_consumers(group).ok_or_else(offline)?)?
            .into())
    }

    pub fn producers(&self, member: Member<'_>) -> Result<Answer, Refusal> {
        let group = member.producer_group.unwrap_or_default();
        let offline = || Refusal::system(format!("the producer group {group} is not online"));
        let connection_set = self.clients.describe_producers(group).ok_or_else(offline)?;
        Ok(Frame::success().with_json(&ProducerConnections { connection_set })?.into())
    }

    pub fn of_topic(&self, scope: TopicScope<'_>) -> Result<Answer, Refusal> {
        let mut group_list = self.offsets.groups_of(scope.topic);
        group_list.append(&mut self.clients.groups_subscribed_to(scope.topic));
        Ok(Frame::success().with_json(&GroupList { group_list })?.into())
    }
}
