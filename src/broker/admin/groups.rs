//! Creating, listing and deleting groups, and seeing who is online in them.

use std::sync::Arc;

use crate::broker::attributes;
use crate::broker::clients::Clients;
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::protocol::admin::{GroupList, GroupScope, ProducerConnections};
use crate::protocol::client::Member;
use crate::protocol::metadata::GroupConfig;
use crate::protocol::routing::TopicScope;
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;

pub struct GroupAdmin {
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub clients: Arc<Clients>,
}

impl GroupAdmin {
    pub fn put(&self, group: GroupConfig) -> Result<Answer, Refusal> {
        let current = self
            .groups
            .get(&group.group_name)
            .map(|group| group.attributes.clone())
            .unwrap_or_default();
        let changes =
            group.attributes.iter().map(|(change, value)| (change.as_str(), value.as_str()));
        let attributes = attributes::apply(attributes::OF_GROUPS, current, changes)?;
        self.groups.put(GroupConfig { attributes, ..group }).map_err(Refusal::invalid)?;
        Ok(self.once_saved())
    }

    pub fn get(&self, scope: GroupScope<'_>) -> Result<Answer, Refusal> {
        Ok(Frame::success().with_json(&self.groups.get_or_create(scope.group)?)?.into())
    }

    pub fn list(&self) -> Result<Answer, Refusal> {
        Ok(Frame::success().with_json(&self.groups.all())?.into())
    }

    pub fn delete(&self, scope: GroupScope<'_>) -> Answer {
        self.groups.remove(scope.group);
        if scope.clean_offsets {
            self.offsets.forget(|_, group| group == scope.group);
        }
        self.once_saved()
    }

    fn once_saved(&self) -> Answer {
        let (groups, offsets) = (Arc::clone(&self.groups), Arc::clone(&self.offsets));
        Answer::later(async move {
            tokio::try_join!(groups.saved(), offsets.saved()).map(|_| Frame::success())
        })
    }

    pub fn consumers(&self, member: Member<'_>) -> Result<Answer, Refusal> {
        let group = member.consumer_group.unwrap_or_default();
        let offline = || {
            Refusal::new(
                response::CONSUMER_NOT_ONLINE,
                format!("the consumer group {group} is not online"),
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
