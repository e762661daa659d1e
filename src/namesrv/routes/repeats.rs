//! Brokers send all their topics every 30 seconds, mostly byte for byte as before. Such a
//! registration is known by its digest, and is not read again. One that differs mostly does so in
//! few topics, and the others are known by digests of their own.
//!
//! Invariant: a member has a digest only while reading its registration would change no route, and
//! a group has a topic's digest only while the route is just as that topic says.

use std::hash::BuildHasher;
use std::time::Instant;

use super::{BrokerGroup, Member, Registered, Routes};
use crate::protocol::metadata::{QueueMapping, TopicConfig, TopicTable};
use crate::protocol::routing::BrokerHeader;
use crate::remoting::ConnectionId;

/// One topic of a registration.
pub(super) struct Offer<'a> {
    pub name: &'a str,
    pub topic: &'a TopicConfig,
    pub mapping: Option<&'a QueueMapping>,
    pub digest: u64,
    pub is_in_force: bool,
}

impl BrokerGroup {
    fn member(&mut self, broker: &BrokerHeader<'_>) -> Option<&mut Member> {
        self.members.get_mut(&broker.id).filter(|member| member.address == broker.address)
    }

    pub(super) fn forget_digests(&mut self) {
        self.members.values_mut().for_each(|member| member.digest = None);
    }
}

impl Routes {
    /// For the registration that was just taken. `digest` covers its header, body and rules.
    pub fn note_digest(&mut self, broker: &BrokerHeader<'_>, digest: u64) {
        let member = self.groups.get_mut(broker.name).and_then(|group| group.member(broker));
        member.into_iter().for_each(|member| member.digest = Some(digest));
    }

    /// `None` if the registration must be read.
    pub fn register_again(
        &mut self,
        broker: &BrokerHeader<'_>,
        digest: u64,
        connection: ConnectionId,
        now: Instant,
    ) -> Option<Registered> {
        let group = self.groups.get_mut(broker.name).filter(|group| group.is_as_said_by(broker))?;
        let member = group.member(broker).filter(|member| member.digest == Some(digest))?;
        (member.connection, member.renewed) = (connection, now);
        Some(Registered { master: group.master_of(broker.id), change: None })
    }

    pub(super) fn offers<'a>(&self, broker_name: &str, table: &'a TopicTable) -> Vec<Offer<'a>> {
        let in_force = self.groups.get(broker_name).map(|group| &group.topic_digests);
        let offers = table.topic_config_table.iter().map(|(name, topic)| {
            let numbers =
                (topic.perm, topic.read_queue_nums, topic.write_queue_nums, topic.topic_sys_flag);
            let digest = self.topics.hasher().hash_one((name, numbers));
            let mapping = table.topic_queue_mapping_info_map.get(name);
            let is_in_force =
                mapping.is_none() && in_force.is_some_and(|set| set.contains(&digest));
            Offer { name, topic, mapping, digest, is_in_force }
        });
        offers.collect()
    }

    pub(super) fn forget_digests(&mut self) {
        for group in self.groups.values_mut() {
            group.forget_digests();
            group.topic_digests.clear();
        }
    }
}
