//! Consumer groups: who is in them, and how far behind they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::links::{Link, pipelined, question};
use super::{Cluster, ClusterError, Gap, Partial, TopicQueue};
use crate::message::names::{self, RETRY_PREFIX};
use crate::message::{QueueId, QueueOffset};
use crate::protocol::admin::AskConsumer;
use crate::protocol::client::{self, ConsumeType, MessageModel, MessageQueue, SubscriptionData};
use crate::protocol::inspection::{OffsetsBy, OnlineConsumers, RunningInfo};
use crate::protocol::metadata::GroupTable;
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::CallError;

const MEMBERS_AT_ONCE: usize = 128;
const MEMBER_LIMIT: Duration = Duration::from_secs(3);
const ALL_MEMBERS_LIMIT: Duration = Duration::from_secs(10);

/// The groups that every broker makes for itself and for tools.
pub(super) fn is_built_in(group: &str) -> bool {
    matches!(group, names::TOOLS_GROUP | "FILTERSRV_CONSUMER" | "SELF_TEST_C_GROUP")
        || ["CID_ONS", "CID_RMQ_SYS_"].iter().any(|prefix| group.starts_with(prefix))
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Group {
    pub name: String,
    /// `push`, `pull`, `pop` or `broadcast`, or `offline` if it has no member.
    pub mode: &'static str,
    /// Stored messages that the group has not passed, retries included.
    pub lag: u64,
    /// From the oldest that has been neither sent again nor consumed.
    pub dead_letters: u64,
    pub members: Vec<Member>,
    /// Topic to filter, as a broker last heard them.
    pub subscriptions: BTreeMap<String, String>,
    pub queues: Vec<GroupQueue>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Member {
    pub client_id: String,
    pub address: String,
    pub language: String,
    /// The member's own word, once it has been asked and has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscriptions: Option<BTreeMap<String, String>>,
    #[serde(skip)]
    held: Vec<MessageQueue>,
    /// The address of a broker that it is connected to.
    #[serde(skip)]
    through: String,
}

impl Member {
    pub fn holds(&self, queue: &GroupQueue) -> bool {
        self.held.iter().any(|held| {
            (&held.topic, &held.broker_name) == (&queue.topic, &queue.broker)
                && (held.queue_id < 0 || held.queue_id.cast_unsigned() == queue.queue_id)
        })
    }

    pub fn subscription_text(&self) -> String {
        let each = self.subscriptions.iter().flatten();
        each.map(|(topic, filter)| format!("{topic} ({filter})")).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct GroupQueue {
    pub topic: String,
    pub broker: String,
    pub queue_id: QueueId,
    /// The next message that the group will read, if it has stored that.
    pub offset: Option<QueueOffset>,
    pub end: QueueOffset,
    pub lag: u64,
}

impl GroupQueue {
    fn new(topic: &str, queue: &TopicQueue, offset: Option<QueueOffset>) -> Self {
        let lag = queue.end.saturating_sub(offset.unwrap_or(0).max(queue.start));
        let (topic, broker) = (topic.to_owned(), queue.broker.clone());
        Self { topic, broker, queue_id: queue.queue_id, offset, end: queue.end, lag }
    }

    pub(super) fn key(&self) -> (&str, &str, QueueId) {
        (&self.topic, &self.broker, self.queue_id)
    }
}

impl Group {
    /// Those that it reads, without its retries.
    pub fn topics(&self) -> BTreeSet<&str> {
        let topics = self.queues.iter().map(|queue| &queue.topic).chain(self.subscriptions.keys());
        topics.map(String::as_str).filter(|topic| !topic.starts_with(RETRY_PREFIX)).collect()
    }

    /// The client ids of the members that hold a queue, once they have been asked.
    pub fn holders(&self, queue: &GroupQueue) -> String {
        let holders = self.members.iter().filter(|member| member.holds(queue));
        holders.map(|member| member.client_id.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn queues_held_by(&self, member: &Member) -> usize {
        self.queues.iter().filter(|queue| member.holds(queue)).count()
    }

    /// Adds what another broker knows.
    fn merge(&mut self, other: Self) {
        if self.members.is_empty() {
            self.mode = other.mode;
        }
        // A client has another port on each broker, so only its id says that it is the same.
        let known: BTreeSet<_> = self.members.iter().map(|known| known.client_id.clone()).collect();
        self.members
            .extend(other.members.into_iter().filter(|new| !known.contains(&new.client_id)));
        self.lag = self.lag.saturating_add(other.lag);
        self.dead_letters = self.dead_letters.saturating_add(other.dead_letters);
        self.subscriptions.extend(other.subscriptions);
        self.queues.extend(other.queues);
        self.name = other.name;
    }
}

/// Without the retry topic, and with tags in order, so that equal wishes compare equal.
pub(super) fn filters<'a>(
    subscriptions: impl IntoIterator<Item = &'a SubscriptionData>,
) -> BTreeMap<String, String> {
    let filter = |data: &SubscriptionData| match (&*data.expression_type, data.sub_string.trim()) {
        ("SQL92", text) => format!("SQL: {text}"),
        (_, "") => "*".to_owned(),
        (_, tags) => {
            Vec::from_iter(BTreeSet::from_iter(tags.split("||").map(str::trim))).join(" || ")
        }
    };
    let own = subscriptions.into_iter().filter(|data| !data.topic.starts_with(RETRY_PREFIX));
    own.map(|data| (data.topic.clone(), filter(data))).collect()
}

/// Every consumer offset on one broker, by group, topic and queue.
pub(super) struct Offsets(BTreeMap<String, BTreeMap<String, BTreeMap<i32, i64>>>);

impl Offsets {
    pub fn get(&self, group: &str, topic: &str, queue_id: QueueId) -> Option<QueueOffset> {
        (*self.0.get(group)?.get(topic)?.get(&queue_id.cast_signed())?).try_into().ok()
    }

    /// Where in a queue of dead letters those begin that nobody has dealt with.
    pub fn first_waiting(&self, topic: &str, queue: &TopicQueue) -> QueueOffset {
        let passed = self.0.keys().filter_map(|group| self.get(group, topic, queue.queue_id));
        passed.max().unwrap_or(0).min(queue.end).max(queue.start)
    }

    /// Offsets outlive subscriptions, so while a group is online only what it reads now counts.
    fn topics_read<'a>(&'a self, group: &str, online: &'a OnlineConsumers) -> BTreeSet<&'a str> {
        let subscribed = &online.subscription_table;
        if online.message_model == MessageModel::Broadcasting {
            return BTreeSet::new();
        }
        let stored = self.0.get(group).into_iter().flat_map(BTreeMap::keys).filter(|topic| {
            subscribed.is_empty()
                || subscribed.contains_key(*topic)
                || topic.starts_with(RETRY_PREFIX)
        });
        // A pull consumer may keep its offsets elsewhere, and then its lag is not known.
        let expected = subscribed.keys().filter(|_| online.consume_type != ConsumeType::Pull);
        stored.chain(expected).map(String::as_str).collect()
    }
}

impl Link {
    pub async fn offsets(&self) -> Result<Offsets, CallError> {
        let all: OffsetsBy<String, _> =
            self.json(Frame::new(request::GET_ALL_CONSUMER_OFFSET)).await?;
        let mut offsets = Offsets(BTreeMap::new());
        for (key, queues) in all.offset_table {
            if let Some((topic, group)) = key.split_once('@') {
                offsets.0.entry(group.to_owned()).or_default().insert(topic.to_owned(), queues);
            }
        }
        Ok(offsets)
    }

    /// Empty for a group that is offline.
    pub async fn consumers(&self, group: &str) -> Result<OnlineConsumers, CallError> {
        let header = client::Member { consumer_group: Some(group), ..client::Member::default() };
        let request = question(request::GET_CONSUMER_CONNECTION_LIST, &header);
        let online: Option<OnlineConsumers> =
            self.json_unless(response::CONSUMER_NOT_ONLINE, request).await?;
        Ok(online.filter(|online| !online.connection_set.is_empty()).unwrap_or_default())
    }

    /// Java's one request for all progress takes time by the square of the groups, so this asks
    /// for the offsets and the queues' ends apart.
    async fn groups(&self, only: Option<&str>) -> Result<Vec<Group>, CallError> {
        let (table, offsets) = tokio::try_join!(
            self.json::<GroupTable>(Frame::new(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG)),
            self.offsets(),
        )?;
        let mut groups: Vec<_> = table.subscription_group_table.into_keys().collect();
        groups.retain(|name| only.map_or(!is_built_in(name), |only| only == name));
        let online = pipelined(groups.iter().map(|name| self.consumers(name)).collect()).await?;

        let mut topics = BTreeSet::new();
        for (name, online) in groups.iter().zip(&online) {
            topics.extend(offsets.topics_read(name, online).into_iter().map(str::to_owned));
            topics.insert(names::dead_letter_topic(name));
        }
        let queues = pipelined(topics.iter().map(|topic| self.queues(topic)).collect()).await?;
        let queues: BTreeMap<_, _> = topics.into_iter().zip(queues).collect();

        let describe = |(name, online): (String, OnlineConsumers)| {
            let mut group = self.membership(&name, &online);
            for topic in offsets.topics_read(&name, &online) {
                group.queues.extend(queues[topic].iter().map(|queue| {
                    GroupQueue::new(topic, queue, offsets.get(&name, topic, queue.queue_id))
                }));
            }
            group.lag = group.queues.iter().map(|queue| queue.lag).fold(0, u64::saturating_add);
            let dead = names::dead_letter_topic(&name);
            let waiting =
                |queue: &TopicQueue| queue.end.saturating_sub(offsets.first_waiting(&dead, queue));
            group.dead_letters = queues[&dead].iter().map(waiting).fold(0, u64::saturating_add);
            group
        };
        Ok(groups.into_iter().zip(online).map(describe).collect())
    }

    fn membership(&self, name: &str, online: &OnlineConsumers) -> Group {
        let members = online.connection_set.iter().map(|connection| Member {
            client_id: connection.client_id.clone(),
            address: connection.client_addr.clone(),
            language: connection.language.clone(),
            subscriptions: None,
            held: Vec::new(),
            through: self.node.address.clone(),
        });
        let mode = match (online.message_model, online.consume_type) {
            _ if online.connection_set.is_empty() => "offline",
            (MessageModel::Broadcasting, _) => "broadcast",
            (_, ConsumeType::Push) => "push",
            (_, ConsumeType::Pull) => "pull",
            (_, ConsumeType::Pop) => "pop",
        };
        let (members, subscriptions) =
            (members.collect(), filters(online.subscription_table.values()));
        Group { name: name.to_owned(), mode, members, subscriptions, ..Group::default() }
    }
}

impl Cluster {
    /// In the order of their names, without the built-in ones.
    pub async fn groups(&self) -> Result<Partial<Vec<Group>>, ClusterError> {
        self.gather_groups(None).await
    }

    pub async fn group(&self, name: &str) -> Result<Partial<Group>, ClusterError> {
        // Older brokers take longer names than we do.
        names::check_topic(&names::retry_topic(name))?;
        let mut groups = self.gather_groups(Some(name)).await?;
        match groups.found.pop() {
            Some(group) => Ok(groups.map(|_| group)),
            None => Err(groups.lacks(ClusterError::NoSuchGroup(name.to_owned()))),
        }
    }

    /// With each member's own word on what it subscribes to and holds.
    pub async fn group_with_members(&self, name: &str) -> Result<Partial<Group>, ClusterError> {
        let mut group = self.group(name).await?;
        let asked = self.ask_members(std::slice::from_mut(&mut group.found)).await;
        group.absorb(asked);
        Ok(group)
    }

    async fn gather_groups(&self, only: Option<&str>) -> Result<Partial<Vec<Group>>, ClusterError> {
        let answers = self.on_masters(|link| async move { link.groups(only).await }).await?;
        Ok(answers.flatten().map(|parts| {
            let mut groups = BTreeMap::<String, Group>::new();
            for part in parts {
                groups.entry(part.name.clone()).or_default().merge(part);
            }
            for group in groups.values_mut() {
                group.members.sort_by(|a, b| a.client_id.cmp(&b.client_id));
                group.queues.sort_by_cached_key(|queue| {
                    (queue.topic.starts_with(RETRY_PREFIX), queue.topic.clone())
                });
            }
            groups.into_values().collect()
        }))
    }

    /// Asks each member, through its broker, what it subscribes to and which queues it holds.
    pub(super) async fn ask_members(&self, groups: &mut [Group]) -> Partial<()> {
        let (mut calls, deadline) = (Vec::new(), Instant::now() + ALL_MEMBERS_LIMIT);
        for Group { name, members, .. } in groups {
            calls.extend(members.iter_mut().map(|member| self.ask_member(name, member, deadline)));
        }
        let gaps: Vec<_> = stream::iter(calls).buffer_unordered(MEMBERS_AT_ONCE).collect().await;
        Partial { found: (), gaps: gaps.into_iter().filter_map(Result::err).collect() }
    }

    async fn ask_member(
        &self,
        group: &str,
        member: &mut Member,
        deadline: Instant,
    ) -> Result<(), Gap> {
        let header = AskConsumer { group, client_id: &member.client_id, offset_id: "" };
        let request = question(request::GET_CONSUMER_RUNNING_INFO, &header);
        let ask = async {
            if Instant::now() > deadline {
                return Err(Refusal::system("there was no time left to ask it").into());
            }
            let reply = self.connect(&member.through).await?.ask(request, MEMBER_LIMIT).await?;
            Ok(reply.json::<RunningInfo>()?)
        };
        let info = ask.await.map_err(|error| {
            Gap::new(format_args!("consumer {} of {group}", member.client_id), &error)
        })?;
        member.subscriptions = Some(filters(&info.subscription_set));
        let queues = info.mq_table.0.into_iter().chain(info.mq_pop_table.0);
        member.held = queues.filter(|(_, held)| !held.is_dropped).map(|(queue, _)| queue).collect();
        Ok(())
    }
}
