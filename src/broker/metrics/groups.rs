//! Topics, groups, and the clients that are online.

use std::fmt;
use std::sync::Arc;

use super::is_system_group;
use crate::broker::clients::{Clients, Member};
use crate::broker::groups::Groups;
use crate::broker::topics::Topics;
use crate::config::Live;
use crate::metrics::{Labels, Page, labels};
use crate::protocol::client::ConsumeType;

pub struct GroupMetrics {
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub clients: Arc<Clients>,
    pub live: Live,
}

impl GroupMetrics {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let permission = self.live.load().permission;
        page.single("rocketmq_broker_permission", "brokerPermission", permission.into())?;
        let topics = self.topics.all().topic_config_table.len();
        page.single("rocketmq_topic_number", "Topics", topics as u64)?;
        let groups = self.groups.all().subscription_group_table.len();
        page.single("rocketmq_consumer_group_number", "Consumer groups", groups as u64)?;

        let producers = self.clients.all_producers().into_iter().flat_map(|(_, members)| members);
        page.gauge(
            "rocketmq_producer_connections",
            "Connections, once for each of their producer groups",
            producers.map(|member| (client_labels(&member), 1)),
        )?;
        let online = self.clients.all_consumers();
        let consumers = online.iter().flat_map(|group| {
            let mode = match group.consume_type {
                ConsumeType::Pull => "pull",
                ConsumeType::Push => "push",
                ConsumeType::Pop => "pop",
            };
            let of_group = labels([
                ("consumer_group", &group.name),
                ("consume_mode", &mode),
                ("is_system", &is_system_group(&group.name)),
            ]);
            let members = group.members.iter();
            members.map(move |member| ([of_group.clone(), client_labels(member)].concat(), 1))
        });
        page.gauge("rocketmq_consumer_connections", "Connections of a consumer group", consumers)?;
        let conflicts = self.clients.conflicts().into_iter().map(|(group, conflict)| {
            (labels([("consumer_group", &group), ("kind", &conflict.kind.name())]), 1)
        });
        page.gauge(
            "boostermq_consumer_group_conflict",
            "Present while a group's members disagree on their subscription or share a client id",
            conflicts,
        )
    }
}

fn client_labels(member: &Member) -> Labels {
    labels([
        ("language", &member.language.name().to_ascii_lowercase()),
        ("version", &release_name(member.version)),
        ("protocol_type", &"remoting"),
    ])
}

/// Java numbers each release after its snapshot. Each run here has its first number, its major
/// and first minor release, and the patch releases of each minor one.
fn release_name(version: i32) -> String {
    let (first, major, minor, patches) = match version {
        16..46 => (16, 3, 0, 1..16),
        46..86 => (46, 3, 1, 0..10),
        86..212 => (86, 3, 3, 1..10),
        212..412 => (212, 4, 0, 0..10),
        412..612 => (412, 5, 0, 0..10),
        612.. => return "higher_version".to_owned(),
        ..16 => return "v3_0_0".to_owned(),
    };
    let (release, each) = ((version - first) / 2, patches.end - patches.start);
    let snapshot = if version % 2 == 0 { "_snapshot" } else { "" };
    format!("v{major}_{}_{}{snapshot}", minor + release / each, patches.start + release % each)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_has_the_name_that_javas_mqversion_gives_it() {
        let names = [44, 63, 104, 211, 317, 409, 515, 9000].map(release_name).join(" ");
        let javas = "v3_0_15_snapshot v3_1_8 v3_4_1_snapshot v3_9_9 v4_5_2 v4_9_8 v5_5_1";
        assert_eq!(names, format!("{javas} higher_version"));
    }
}
