//! About how many bytes of memory the parts of the route table take.

use super::{Member, Queues, Routes};
use crate::protocol::metadata::QueueMapping;

/// A map with one entry has room for eleven.
const TOPIC_BYTES: usize = 1024;
const QUEUES_BYTES: usize = 160;
const MEMBER_BYTES: usize = 2560;

/// `group_names` are the broker name, cluster and zone, which any member may be alone in using.
pub fn of_member(member: &Member, group_names: [&str; 3]) -> usize {
    let names = group_names.into_iter().chain([&*member.address, &*member.ha_address]);
    let names = names.chain(member.filter_servers.iter().map(String::as_str));
    MEMBER_BYTES + names.map(|name| 64 + name.len()).sum::<usize>()
}

fn of_queues(mapping: Option<&QueueMapping>) -> usize {
    let of_mapping = |mapping: &QueueMapping| {
        let names = mapping.bname.len() + mapping.scope.len() + mapping.topic.len();
        256 + names + 24 * mapping.curr_id_map.len()
    };
    QUEUES_BYTES + mapping.map_or(0, of_mapping)
}

impl Queues {
    fn weight(&self) -> usize {
        of_queues(self.mapping.as_deref())
    }
}

impl Routes {
    /// What it would add to list a broker under a topic.
    pub(super) fn growth(
        &self,
        topic: &str,
        broker_name: &str,
        mapping: Option<&QueueMapping>,
    ) -> usize {
        let new = of_queues(mapping);
        match self.topics.get(topic) {
            Some(brokers) => new.saturating_sub(brokers.get(broker_name).map_or(0, Queues::weight)),
            None => TOPIC_BYTES + topic.len() + new,
        }
    }

    /// Goes through the whole table.
    pub(super) fn weight(&self) -> usize {
        let members = self.groups.iter().flat_map(|(name, group)| {
            group.members.values().map(|member| of_member(member, group.names(name)))
        });
        let topics = self.topics.iter().map(|(topic, brokers)| {
            TOPIC_BYTES + topic.len() + brokers.values().map(Queues::weight).sum::<usize>()
        });
        members.chain(topics).sum()
    }
}
