//! The route table. Its caller owns clock and sockets.
//!
//! Invariant: a topic lists only broker names that have a live member, so no route leads nowhere.

mod repeats;
mod weight;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use self::repeats::Offer;
use crate::config::RoutingRules;
use crate::message::names;
use crate::protocol::metadata::{DataVersion, MASTER_ID, QueueMapping, TopicConfig, permission};
use crate::protocol::routing::{
    BrokerData, BrokerHeader, ClusterInfo, QueueData, Registration, TopicRoute,
};
use crate::remoting::ConnectionId;

const DEFAULT_LEASE: Duration = Duration::from_secs(120);
const MAX_LEASE: Duration = Duration::from_secs(86_400);
const MAX_BROKER_NAMES: usize = 10_000;
const MAX_MEMBERS_PER_NAME: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegisterError {
    #[error("broker {0} is not registered, so it must send all its topics first")]
    Partial(String),
    #[error("broker {0} is not registered")]
    UnknownBroker(String),
    #[error("the nameserver already has its limit of {0} {1}")]
    Full(usize, &'static str),
}

#[derive(Debug)]
pub struct Routes {
    groups: BTreeMap<Arc<str>, BrokerGroup>,
    /// By topic, then by broker name. Each name is one string, so comparing names touches little memory.
    topics: HashMap<String, BTreeMap<Arc<str>, Queues>>,
    /// An upper bound: it grows with each addition, and is counted anew when it meets the limit.
    bytes: usize,
    changed_since_count: bool,
    max_bytes: usize,
}

/// A master and its slaves, which share a broker name.
#[derive(Debug, Default)]
struct BrokerGroup {
    cluster: String,
    zone: Option<String>,
    acting_master: bool,
    members: BTreeMap<u64, Member>,
    topic_digests: HashSet<u64>,
}

#[derive(Debug)]
struct Member {
    address: String,
    ha_address: String,
    filter_servers: Vec<String>,
    data_version: DataVersion,
    connection: ConnectionId,
    lease: Duration,
    renewed: Instant,
    digest: Option<u64>,
}

#[derive(Debug, Clone)]
struct Queues {
    perm: u32,
    read_queue_nums: u32,
    write_queue_nums: u32,
    topic_sys_flag: i32,
    mapping: Option<Box<QueueMapping>>,
}

/// The member with the lowest id in a group has changed, and these brokers should hear of it.
#[derive(Debug, PartialEq, Eq)]
pub struct LowestIdChange {
    pub recipients: Vec<String>,
    pub id: u64,
    pub address: String,
    pub offline_address: Option<String>,
    pub ha_address: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Registered {
    /// For a slave: its master's address and HA address.
    pub master: Option<(String, String)>,
    pub change: Option<LowestIdChange>,
}

impl BrokerGroup {
    fn names<'a>(&'a self, name: &'a str) -> [&'a str; 3] {
        [name, &self.cluster, self.zone.as_deref().unwrap_or_default()]
    }

    fn is_as_said_by(&self, broker: &BrokerHeader<'_>) -> bool {
        (&*self.cluster, self.zone.as_deref(), self.acting_master)
            == (broker.cluster, broker.zone, broker.acting_master == Some(true))
    }

    /// Its address and HA address, if `id` is a slave's.
    fn master_of(&self, id: u64) -> Option<(String, String)> {
        let master = self.members.get(&MASTER_ID).filter(|_| id != MASTER_ID)?;
        Some((master.address.clone(), master.ha_address.clone()))
    }

    fn data(&self, name: &str) -> BrokerData {
        BrokerData {
            broker_addrs: self
                .members
                .iter()
                .map(|(id, member)| (*id, member.address.clone()))
                .collect(),
            broker_name: name.to_owned(),
            cluster: self.cluster.clone(),
            enable_acting_master: self.acting_master,
            zone_name: self.zone.clone(),
        }
    }

    fn lowest_id_change(&self, offline_address: Option<String>) -> Option<LowestIdChange> {
        let (&id, lowest) = self.members.first_key_value()?;
        // A newcomer knows that it has come.
        let newcomers = usize::from(offline_address.is_none() && self.members.len() > 1);
        Some(LowestIdChange {
            recipients: self
                .members
                .values()
                .skip(newcomers)
                .map(|member| member.address.clone())
                .collect(),
            id,
            address: lowest.address.clone(),
            ha_address: offline_address.is_none().then(|| lowest.ha_address.clone()),
            offline_address,
        })
    }
}

impl Routes {
    pub fn new(max_bytes: usize) -> Self {
        let (groups, topics) = Default::default();
        Self { groups, topics, bytes: 0, changed_since_count: false, max_bytes }
    }

    pub fn register(
        &mut self,
        broker: &BrokerHeader<'_>,
        registration: Registration,
        connection: ConnectionId,
        rules: RoutingRules,
        now: Instant,
    ) -> Result<Registered, RegisterError> {
        let Registration { filter_server_list, topics: table } = registration;
        let known = self.groups.get(broker.name);
        let holder = known.and_then(|group| group.members.get(&broker.id));
        // The old master of a group may still be running, and must not take its place back.
        if holder.is_some_and(|old| {
            old.address != broker.address
                && old.data_version.state_version > table.data_version.state_version
        }) {
            return Ok(Registered::default());
        }
        if holder.is_none() && table.topic_config_table.len() == 1 {
            return Err(RegisterError::Partial(broker.name.to_owned()));
        }
        self.check_counts(known, holder.is_none())?;
        let changed = holder.is_none_or(|old| {
            old.address != broker.address || old.data_version != table.data_version
        });
        let is_new = holder.is_none_or(|old| old.address != broker.address);
        let member = Member {
            address: broker.address.to_owned(),
            ha_address: broker.ha_address.to_owned(),
            filter_servers: filter_server_list,
            data_version: table.data_version,
            connection,
            lease: broker.lease_millis.map_or(DEFAULT_LEASE, Duration::from_millis).min(MAX_LEASE),
            renewed: now,
            digest: None,
        };
        let names = [broker.name, broker.cluster, broker.zone.unwrap_or_default()];
        let replaced = known
            .zip(holder)
            .map_or(0, |(group, old)| weight::of_member(old, group.names(broker.name)));
        let offers = self.offers(broker.name, &table);
        let topics = offers.iter().filter(|offer| !offer.is_in_force);
        let topics = topics.map(|offer| self.growth(offer.name, broker.name, offer.mapping));
        self.grow(
            weight::of_member(&member, names).saturating_sub(replaced) + topics.sum::<usize>(),
        )?;
        if is_new {
            tracing::info!(name = ?broker.name, id = broker.id, address = ?broker.address, "a broker registered");
        }

        let entry = self.groups.entry(broker.name.into());
        let (broker_name, group) = (Arc::clone(entry.key()), entry.or_default());
        let is_new_lowest = group.members.keys().next().is_some_and(|lowest| broker.id < *lowest);
        group.cluster = broker.cluster.to_owned();
        group.zone = broker.zone.map(str::to_owned);
        group.acting_master = broker.acting_master == Some(true);
        group.members.retain(|_, member| member.address != broker.address);
        group.members.insert(broker.id, member);
        if changed {
            group.forget_digests();
        }
        let registered = Registered {
            master: group.master_of(broker.id),
            change: if is_new_lowest { group.lowest_id_change(None) } else { None },
        };

        let stands_in = broker.id != MASTER_ID
            && broker.acting_master.is_some()
            && group.members.keys().next() == Some(&broker.id);
        if broker.id != MASTER_ID && !stands_in {
            return Ok(registered);
        }
        let withheld = if stands_in && group.acting_master { permission::WRITE } else { 0 };
        // A route with a permission withheld is not as its topic says.
        let holding = offers.iter().filter(|offer| withheld == 0 && (changed || offer.is_in_force));
        let mut digests = HashSet::with_capacity_and_hasher(offers.len(), Default::default());
        digests.extend(holding.map(|offer| offer.digest));
        group.topic_digests = digests;
        if rules.registration_deletes_topics && table.topic_queue_mapping_info_map.is_empty() {
            self.withdraw(broker.name, |topic| !table.topic_config_table.contains_key(topic));
        }
        for offer in offers.iter().filter(|offer| withheld != 0 || !offer.is_in_force) {
            self.take(offer, &broker_name, changed, withheld);
        }
        Ok(registered)
    }

    fn take(&mut self, offer: &Offer<'_>, broker_name: &Arc<str>, changed: bool, withheld: u32) {
        let brokers = self.topics.entry(offer.name.to_owned()).or_default();
        // Leaving an unchanged topic alone is what makes a wiped write permission last.
        if changed || !brokers.contains_key(broker_name) {
            let TopicConfig { perm, read_queue_nums, write_queue_nums, topic_sys_flag, .. } =
                *offer.topic;
            let (perm, mapping) = (perm & !withheld, offer.mapping.cloned().map(Box::new));
            let queues =
                Queues { perm, read_queue_nums, write_queue_nums, topic_sys_flag, mapping };
            put_queues(brokers, broker_name, queues);
        }
    }

    fn check_counts(
        &self,
        group: Option<&BrokerGroup>,
        is_new_member: bool,
    ) -> Result<(), RegisterError> {
        if group.is_none() && self.groups.len() >= MAX_BROKER_NAMES {
            return Err(RegisterError::Full(MAX_BROKER_NAMES, "broker names"));
        }
        if is_new_member && group.is_some_and(|group| group.members.len() >= MAX_MEMBERS_PER_NAME) {
            return Err(RegisterError::Full(MAX_MEMBERS_PER_NAME, "brokers with this name"));
        }
        Ok(())
    }

    fn grow(&mut self, bytes: usize) -> Result<(), RegisterError> {
        if self.bytes + bytes > self.max_bytes && std::mem::take(&mut self.changed_since_count) {
            self.bytes = self.weight();
        }
        if bytes > 0 && self.bytes + bytes > self.max_bytes {
            return Err(RegisterError::Full(self.max_bytes, "bytes of routes"));
        }
        self.bytes += bytes;
        self.changed_since_count |= bytes > 0;
        Ok(())
    }

    pub fn register_topic(
        &mut self,
        topic: String,
        queues: Vec<QueueData>,
    ) -> Result<(), RegisterError> {
        if let Some(unknown) =
            queues.iter().find(|data| !self.groups.contains_key(&*data.broker_name))
        {
            return Err(RegisterError::UnknownBroker(unknown.broker_name.clone()));
        }
        self.forget_digests();
        for data in queues {
            self.grow(self.growth(&topic, &data.broker_name, None))?;
            let QueueData { perm, read_queue_nums, write_queue_nums, topic_sys_flag, .. } = data;
            let queues =
                Queues { perm, read_queue_nums, write_queue_nums, topic_sys_flag, mapping: None };
            let name = self.groups.entry(data.broker_name.into()).key().clone();
            put_queues(self.topics.entry(topic.clone()).or_default(), &name, queues);
        }
        Ok(())
    }

    /// Renews a broker's lease, and gives the data version that it last registered.
    pub fn renew(&mut self, broker: &BrokerHeader<'_>, now: Instant) -> Option<DataVersion> {
        let in_cluster = self.groups.values_mut().filter(|group| group.cluster == broker.cluster);
        let member = in_cluster
            .flat_map(|group| group.members.values_mut())
            .find(|member| member.address == broker.address)?;
        member.renewed = now;
        Some(member.data_version)
    }

    #[must_use]
    pub fn unregister(&mut self, broker: &BrokerHeader<'_>) -> Vec<LowestIdChange> {
        self.remove_members("it unregistered", |name, member| {
            name == broker.name && member.address == broker.address
        })
    }

    #[must_use]
    pub fn disconnect(&mut self, connection: ConnectionId) -> Vec<LowestIdChange> {
        self.remove_members("its connection closed", |_, member| member.connection == connection)
    }

    #[must_use]
    pub fn expire(&mut self, now: Instant) -> Vec<LowestIdChange> {
        self.remove_members("it fell silent", |_, member| member.renewed + member.lease <= now)
    }

    fn remove_members(
        &mut self,
        cause: &str,
        is_gone: impl Fn(&str, &Member) -> bool,
    ) -> Vec<LowestIdChange> {
        let (mut changes, mut emptied, mut masterless) = (Vec::new(), Vec::new(), Vec::new());
        for (name, group) in &mut self.groups {
            let lowest = group.members.keys().next().copied();
            let gone: Vec<_> =
                group.members.extract_if(.., |_, member| is_gone(name, member)).collect();
            self.changed_since_count |= !gone.is_empty();
            for (id, member) in gone {
                group.forget_digests();
                tracing::info!(?name, id, address = ?member.address, cause, "dropped a broker");
                if group.members.is_empty() {
                    emptied.push(name.clone());
                } else if group.acting_master && Some(id) == lowest {
                    changes.extend(group.lowest_id_change(Some(member.address)));
                    masterless.push(name.clone());
                }
            }
        }
        for name in emptied {
            self.groups.remove(&name);
            self.withdraw(&name, |_| true);
        }
        for name in masterless {
            self.change_permissions(&name, |perm| perm & !permission::WRITE);
        }
        changes
    }

    fn withdraw(&mut self, broker_name: &str, is_gone: impl Fn(&str) -> bool) {
        self.changed_since_count = true;
        self.topics.retain(|topic, brokers| {
            if is_gone(topic) {
                brokers.remove(broker_name);
            }
            !brokers.is_empty()
        });
    }

    /// Returns how many topics the broker name has.
    pub fn change_permissions(&mut self, broker_name: &str, change: impl Fn(u32) -> u32) -> u64 {
        if let Some(group) = self.groups.get_mut(broker_name) {
            group.topic_digests.clear();
        }
        let queues = self.topics.values_mut().filter_map(|brokers| brokers.get_mut(broker_name));
        queues.map(|queues| queues.perm = change(queues.perm)).count() as u64
    }

    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        self.forget_digests();
        let Some(brokers) = self.topics.get_mut(topic) else { return };
        self.changed_since_count = true;
        brokers
            .retain(|name, _| cluster.is_some_and(|cluster| self.groups[name].cluster != cluster));
        if brokers.is_empty() {
            self.topics.remove(topic);
        }
    }

    /// With `zone`, a broker of another zone is left out, unless its group has no master.
    pub fn route(
        &self,
        topic: &str,
        zone: Option<&str>,
        rules: RoutingRules,
    ) -> Option<TopicRoute> {
        let mut route = TopicRoute::default();
        for (name, queues) in self.topics.get(topic)? {
            let group = &self.groups[name];
            let mut broker = group.data(name);
            let may_act = rules.acting_master
                && group.acting_master
                && !topic.starts_with(names::MEMBER_TOPIC_PREFIX);
            if may_act
                && queues.perm & permission::WRITE == 0
                && let Some((_, lowest)) = broker.broker_addrs.pop_first()
            {
                broker.broker_addrs.insert(MASTER_ID, lowest);
            }
            let is_in =
                |zone: &str| group.zone.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(zone));
            if zone.is_none_or(is_in) || !broker.broker_addrs.contains_key(&MASTER_ID) {
                let filtering =
                    group.members.values().filter(|member| !member.filter_servers.is_empty());
                route.filter_server_table.extend(
                    filtering.map(|member| (member.address.clone(), member.filter_servers.clone())),
                );
                route.topic_queue_mapping_by_broker.extend(
                    queues.mapping.as_deref().map(|mapping| (name.to_string(), mapping.clone())),
                );
                let Queues { perm, read_queue_nums, write_queue_nums, topic_sys_flag, .. } =
                    *queues;
                let broker_name = name.to_string();
                route.queue_datas.push(QueueData {
                    broker_name,
                    perm,
                    read_queue_nums,
                    topic_sys_flag,
                    write_queue_nums,
                });
                route.broker_datas.push(broker);
            }
        }
        Some(route)
    }

    pub fn broker(&self, name: &str) -> Option<BrokerData> {
        self.groups.get(name).map(|group| group.data(name))
    }

    pub fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for (name, group) in &self.groups {
            info.broker_addr_table.insert(name.to_string(), group.data(name));
            info.cluster_addr_table
                .entry(group.cluster.clone())
                .or_default()
                .insert(name.to_string());
        }
        info
    }

    /// The topics for which `wanted` holds on some broker, given its cluster and `topicSysFlag`.
    pub fn topics(&self, wanted: impl Fn(&str, i32) -> bool) -> BTreeSet<String> {
        let is_wanted = |(name, queues): (&Arc<str>, &Queues)| {
            wanted(&self.groups[name].cluster, queues.topic_sys_flag)
        };
        self.topics
            .iter()
            .filter(|(_, brokers)| brokers.iter().any(is_wanted))
            .map(|(topic, _)| topic.clone())
            .collect()
    }
}

/// Only a registration that brings a static topic's mapping replaces the one that is known.
fn put_queues(brokers: &mut BTreeMap<Arc<str>, Queues>, name: &Arc<str>, queues: Queues) {
    match brokers.get_mut(name) {
        Some(known) => {
            *known = Queues { mapping: queues.mapping.or(known.mapping.take()), ..queues }
        }
        None => drop(brokers.insert(Arc::clone(name), queues)),
    }
}

#[cfg(test)]
mod tests;
