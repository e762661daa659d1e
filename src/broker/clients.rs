//! Who is online: the connections of each group, and what the group subscribes to.
//!
//! Membership belongs to a connection, and ends with it, on request, or after a silence.
//! Subscriptions belong to the group: the latest heartbeat names the topics, and the highest
//! version of each wins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::conflicts::{Claims, Conflict, Party, Wish};
use crate::fastjson;
use crate::filter::{Filter, FilterError};
use crate::protocol::admin::{ClientConnection, ConsumerConnections};
use crate::protocol::client::{
    self, ConsumeType, ConsumerData, MessageModel, StartFrom, SubscriptionData,
};
use crate::protocol::{Frame, Language, Refusal, request};
use crate::remoting::{Budget, Charge, ConnectionId, Peer};

const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const MAX_GROUPS_PER_CONNECTION: usize = 10_000;
/// About 200,000 memberships and subscriptions of the usual size.
const MAX_TOTAL_BYTES: usize = 192 << 20;
/// A membership or a subscription may be the first entry of several maps.
const ENTRY_OVERHEAD_BYTES: usize = 768;

#[derive(Debug, Clone)]
pub struct Member {
    pub peer: Peer,
    pub client_id: Arc<str>,
    pub language: Language,
    pub version: i32,
    pub heard_at: Instant,
}

impl Member {
    fn describe(&self) -> ClientConnection {
        ClientConnection {
            client_addr: self.peer.source().to_string(),
            client_id: self.client_id.to_string(),
            language: self.language.name(),
            version: self.version,
        }
    }
}

#[derive(Debug)]
pub struct Subscription {
    pub data: SubscriptionData,
    /// A bad expression is kept, to be refused on each pull with its cause.
    pub filter: Result<Arc<Filter>, FilterError>,
    _charge: Charge,
}

impl Subscription {
    fn new(data: SubscriptionData, budget: &Budget<MAX_TOTAL_BYTES>) -> Result<Self, Refusal> {
        let filter = Filter::parse(&data.expression_type, &data.sub_string).map(Arc::new);
        // The topic is also a key, and an error quotes one of the others.
        let bytes = 2 * (data.topic.len() + data.sub_string.len() + data.expression_type.len())
            + data.tags_set.iter().map(|tag| 64 + tag.len()).sum::<usize>()
            + fastjson::weight(&data.code_set)
            + filter.as_deref().map_or(0, Filter::weight);
        Ok(Self { data, filter, _charge: charge(budget, bytes)? })
    }
}

fn charge(budget: &Budget<MAX_TOTAL_BYTES>, bytes: usize) -> Result<Charge, Refusal> {
    budget.charge(ENTRY_OVERHEAD_BYTES + bytes).ok_or_else(|| {
        let mib = MAX_TOTAL_BYTES >> 20;
        Refusal::system(format!("members and subscriptions already take their limit of {mib} MiB"))
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Producer,
    Consumer,
}

type Members = BTreeMap<ConnectionId, Member>;

#[derive(Debug, Default)]
struct ConsumerGroup {
    members: Members,
    consume_type: ConsumeType,
    model: MessageModel,
    start_from: StartFrom,
    subscriptions: BTreeMap<String, Arc<Subscription>>,
    fingerprint: i32,
    wants_notices: bool,
    claims: Claims,
}

/// A consumer group that has members.
#[derive(Debug)]
pub struct OnlineGroup {
    pub name: String,
    pub consume_type: ConsumeType,
    pub members: Vec<Member>,
    pub topics: Vec<String>,
}

/// What a heartbeat says of one consumer group, beside its data.
#[derive(Debug, Clone, Copy)]
pub struct Beat {
    pub fingerprint: i32,
    pub has_subscriptions: bool,
    pub wants_notices: bool,
}

#[derive(Debug, Default)]
pub struct Joined {
    /// The members should share out their queues anew.
    pub changed: bool,
    /// The heartbeat left out subscriptions that we may not have.
    pub lacks_subscriptions: bool,
    /// Those that this heartbeat has brought to light.
    pub conflicts: Vec<Conflict>,
}

#[derive(Debug, Default)]
pub struct Clients(RwLock<State>);

#[derive(Debug, Default)]
struct State {
    consumers: HashMap<String, ConsumerGroup>,
    producers: HashMap<String, Members>,
    producer_connections: HashMap<Arc<str>, Peer>,
    producer_ids: HashMap<ConnectionId, Arc<str>>,
    memberships: HashMap<ConnectionId, BTreeMap<(Role, String), Charge>>,
    budget: Budget<MAX_TOTAL_BYTES>,
}

impl Clients {
    pub fn join_producers(&self, group: &str, member: Member) -> Result<(), Refusal> {
        let mut state = self.0.write();
        state.enrol(&member, Role::Producer, group)?;
        state.forget_producer_id(member.peer.id());
        state.producer_ids.insert(member.peer.id(), Arc::clone(&member.client_id));
        state.producer_connections.insert(Arc::clone(&member.client_id), member.peer.clone());
        state.producers.entry(group.to_owned()).or_default().insert(member.peer.id(), member);
        Ok(())
    }

    pub fn join_consumers(
        &self,
        data: ConsumerData,
        member: Member,
        beat: Beat,
    ) -> Result<Joined, Refusal> {
        let wish = beat.has_subscriptions.then(|| Wish::of(&data.subscription_data_set));
        let state = &mut *self.0.write();
        state.enrol(&member, Role::Consumer, &data.group_name)?;
        let group = state.consumers.entry(data.group_name).or_default();
        (group.consume_type, group.model, group.start_from) =
            (data.consume_type, data.message_model, data.consume_from_where);
        group.wants_notices = beat.wants_notices;
        let party = Party {
            address: member.peer.source(),
            client_id: Arc::clone(&member.client_id),
            wish: wish.unwrap_or_else(|| group.claims.wish_of(member.peer.id())),
        };
        let shares_queues = group.model == MessageModel::Clustering;
        let conflicts = group.claims.hear(member.peer.id(), party, shares_queues);
        let mut changed = group.members.insert(member.peer.id(), member).is_none();
        let lacks_subscriptions = !beat.has_subscriptions
            && (group.subscriptions.is_empty() || group.fingerprint != beat.fingerprint);
        if beat.has_subscriptions {
            // Built apart, so that a refusal leaves the group's subscriptions as they were.
            let mut subscriptions = BTreeMap::new();
            for data in data.subscription_data_set {
                let subscription = match group.subscriptions.get(&data.topic) {
                    Some(known) if known.data.sub_version >= data.sub_version => Arc::clone(known),
                    _ => Arc::new(Subscription::new(data, &state.budget)?),
                };
                subscriptions.insert(subscription.data.topic.clone(), subscription);
            }
            changed |= !subscriptions.keys().eq(group.subscriptions.keys());
            (group.subscriptions, group.fingerprint) = (subscriptions, beat.fingerprint);
        }
        Ok(Joined { changed, lacks_subscriptions, conflicts })
    }

    pub fn leave(&self, connection: ConnectionId, role: Role, group: &str) {
        self.0.write().leave(connection, role, group);
    }

    pub fn disconnect(&self, connection: ConnectionId) {
        let mut state = self.0.write();
        state.forget_producer_id(connection);
        for (role, group) in state.memberships.remove(&connection).unwrap_or_default().into_keys() {
            state.leave(connection, role, &group);
        }
    }

    pub fn expire(&self, now: Instant) {
        let mut state = self.0.write();
        let consumers =
            state.consumers.iter().map(|(name, group)| (Role::Consumer, name, &group.members));
        let producers =
            state.producers.iter().map(|(name, members)| (Role::Producer, name, members));
        let mut silent = Vec::new();
        for (role, name, members) in consumers.chain(producers) {
            let gone = members.iter().filter(|(_, member)| member.heard_at + SILENCE_LIMIT <= now);
            silent.extend(gone.map(|(connection, _)| (*connection, role, name.clone())));
        }
        for (connection, role, group) in silent {
            state.leave(connection, role, &group);
        }
    }

    /// Tells a group's members to share out their queues anew.
    pub fn notify(&self, group: &str) {
        self.0.read().notify(group);
    }

    /// The group's model and its subscription to `topic`, if the group is online.
    pub fn subscription(
        &self,
        group: &str,
        topic: &str,
    ) -> Option<(MessageModel, Option<Arc<Subscription>>)> {
        self.0
            .read()
            .consumers
            .get(group)
            .map(|group| (group.model, group.subscriptions.get(topic).cloned()))
    }

    pub fn consumers(&self, group: &str) -> Vec<Member> {
        self.0
            .read()
            .consumers
            .get(group)
            .map(|group| group.members.values().cloned().collect())
            .unwrap_or_default()
    }

    pub fn all_consumers(&self) -> Vec<OnlineGroup> {
        let describe = |(name, group): (&String, &ConsumerGroup)| OnlineGroup {
            name: name.clone(),
            consume_type: group.consume_type,
            members: group.members.values().cloned().collect(),
            topics: group.subscriptions.keys().cloned().collect(),
        };
        self.0.read().consumers.iter().map(describe).collect()
    }

    /// Those that hold now, each with its group.
    pub fn conflicts(&self) -> Vec<(String, Conflict)> {
        let mut all = Vec::new();
        for (name, group) in &self.0.read().consumers {
            all.extend(group.claims.conflicts().map(|conflict| (name.clone(), conflict.clone())));
        }
        all
    }

    /// One of the group's producers, at random.
    pub fn any_producer(&self, group: &str) -> Option<Peer> {
        fastrand::choice(self.0.read().producers.get(group)?.values())
            .map(|member| member.peer.clone())
    }

    /// The connection on which a client last said that it produces.
    pub fn producer(&self, client_id: &str) -> Option<Peer> {
        self.0.read().producer_connections.get(client_id).cloned()
    }
    pub fn groups_subscribed_to(&self, topic: &str) -> BTreeSet<String> {
        let state = self.0.read();
        state
            .consumers
            .iter()
            .filter(|(_, group)| group.subscriptions.contains_key(topic))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn describe_consumers(&self, group: &str) -> Option<ConsumerConnections> {
        self.0.read().consumers.get(group).map(|group| ConsumerConnections {
            connection_set: group.members.values().map(Member::describe).collect(),
            consume_from_where: group.start_from,
            consume_type: group.consume_type,
            message_model: group.model,
            subscription_table: group
                .subscriptions
                .iter()
                .map(|(topic, known)| (topic.clone(), known.data.clone()))
                .collect(),
        })
    }

    pub fn all_producers(&self) -> Vec<(String, Vec<Member>)> {
        let members = |members: &Members| members.values().cloned().collect();
        self.0.read().producers.iter().map(|(name, group)| (name.clone(), members(group))).collect()
    }

    pub fn describe_producers(&self, group: &str) -> Option<Vec<ClientConnection>> {
        self.0
            .read()
            .producers
            .get(group)
            .map(|members| members.values().map(Member::describe).collect())
    }
}

impl State {
    fn forget_producer_id(&mut self, connection: ConnectionId) {
        if let Some(id) = self.producer_ids.remove(&connection)
            && self.producer_connections.get(&id).is_some_and(|peer| peer.id() == connection)
        {
            self.producer_connections.remove(&id);
        }
    }

    fn enrol(&mut self, member: &Member, role: Role, group: &str) -> Result<(), Refusal> {
        let (memberships, membership) =
            (self.memberships.entry(member.peer.id()).or_default(), (role, group.to_owned()));
        if memberships.len() >= MAX_GROUPS_PER_CONNECTION && !memberships.contains_key(&membership)
        {
            return Err(Refusal::system(format!(
                "a connection can be in at most {MAX_GROUPS_PER_CONNECTION} groups"
            )));
        }
        let bytes = 2 * group.len() + member.client_id.len();
        if memberships
            .get(&membership)
            .is_none_or(|paid| paid.bytes() < ENTRY_OVERHEAD_BYTES + bytes)
        {
            memberships.insert(membership, charge(&self.budget, bytes)?);
        }
        Ok(())
    }

    fn leave(&mut self, connection: ConnectionId, role: Role, name: &str) {
        if let Some(memberships) = self.memberships.get_mut(&connection) {
            memberships.remove(&(role, name.to_owned()));
        }
        let members = match role {
            Role::Producer => self.producers.get_mut(name),
            Role::Consumer => self.consumers.get_mut(name).map(|group| {
                group.claims.leave(connection);
                &mut group.members
            }),
        };
        let Some(members) =
            members.and_then(|members| members.remove(&connection).map(|_| members))
        else {
            return;
        };
        match (role, members.is_empty()) {
            (Role::Producer, true) => drop(self.producers.remove(name)),
            (Role::Producer, false) => {}
            (Role::Consumer, true) => drop(self.consumers.remove(name)),
            (Role::Consumer, false) => self.notify(name),
        }
    }

    fn notify(&self, name: &str) {
        let group = self
            .consumers
            .get(name)
            .filter(|group| group.wants_notices && group.model == MessageModel::Clustering);
        let header = client::Member { consumer_group: Some(name), ..client::Member::default() };
        for member in group.iter().flat_map(|group| group.members.values()) {
            // A member that misses this rebalances on its own timer.
            let _ = member
                .peer
                .notify(Frame::new(request::NOTIFY_CONSUMER_IDS_CHANGED).with_header(&header));
        }
    }
}
