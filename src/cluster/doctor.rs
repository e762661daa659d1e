//! The usual troubles of a cluster, and their cures.
//!
//! One look cannot tell a backlog from messages on their way. So a queue or a replica is behind
//! only if it has still not reached what was its end in an earlier [`Survey`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use super::links::Link;
use super::text::{self, count, number, some_of};
use super::{
    BrokerFigures, BrokerStatus, Cluster, ClusterError, Gap, Group, GroupQueue, Node, Partial,
    Topic,
};
use crate::clock::{EpochMillis, now_ms};
use crate::message::names;
use crate::protocol::routing::TopicList;
use crate::protocol::{Frame, request};
use crate::remoting::CallError;

/// Between two surveys. Stock consumers store their offsets every five seconds.
pub const WATCH: Duration = Duration::from_secs(10);
/// How close to its limit a disk may come, in percent of its size.
const DISK_MARGIN: f64 = 10.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    NoBroker,
    UnreachableBroker,
    NoMaster,
    UnreachableNameserver,
    NameserversDisagree,
    DiskNearLimit,
    ReplicaBehind,
    DuplicateClientId,
    SubscriptionsDiffer,
    QueuesWithoutConsumer,
    GrowingLag,
    DeadLetters,
    TopicOnSomeBrokers,
}

impl Trouble {
    pub fn title(self) -> &'static str {
        match self {
            Self::NoBroker => "No broker",
            Self::UnreachableBroker => "Unreachable broker",
            Self::NoMaster => "No master",
            Self::UnreachableNameserver => "Unreachable nameserver",
            Self::NameserversDisagree => "Nameservers disagree",
            Self::DiskNearLimit => "Disk near its limit",
            Self::ReplicaBehind => "Replica behind",
            Self::DuplicateClientId => "Duplicate client id",
            Self::SubscriptionsDiffer => "Subscriptions differ",
            Self::QueuesWithoutConsumer => "Queues without a consumer",
            Self::GrowingLag => "Growing lag",
            Self::DeadLetters => "Dead letters",
            Self::TopicOnSomeBrokers => "Topic on only some brokers",
        }
    }

    /// Otherwise its subject is a group or a topic.
    pub fn is_of_servers(self) -> bool {
        self <= Self::ReplicaBehind
    }

    fn of(self, subject: impl ToString, evidence: String, cure: impl Into<String>) -> Finding {
        Finding {
            trouble: self,
            subject: subject.to_string(),
            evidence,
            cure: cure.into(),
            command: None,
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub trouble: Trouble,
    /// The server, topic or group.
    pub subject: String,
    pub evidence: String,
    pub cure: String,
    /// What to run for it.
    pub command: Option<String>,
}

impl Finding {
    /// The names come from servers, so there is no command unless they are legal, and thereby
    /// safe between quotes.
    fn run(self, verb: &str, flag: &str, value: Option<&str>) -> Self {
        let is_safe =
            value.into_iter().chain([&*self.subject]).all(|name| names::check_topic(name).is_ok());
        let value = value.map(|value| format!(" '{value}'")).unwrap_or_default();
        Self {
            command: is_safe.then(|| format!("boostermq {verb} '{}'{flag}{value}", self.subject)),
            ..self
        }
    }
}

/// Brokers and groups at one time.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub taken_ms: EpochMillis,
    pub brokers: Vec<BrokerStatus>,
    /// In the order of their names.
    pub groups: Vec<Group>,
}

impl Survey {
    /// Whether a later survey could show something to be behind.
    pub fn has_backlog(&self) -> bool {
        self.groups.iter().any(|group| group.lag > 0) || !replicas_behind(self, self).is_empty()
    }

    fn answering(&self) -> impl Iterator<Item = (&Node, &BrokerFigures)> {
        self.brokers.iter().filter_map(|broker| Some((&broker.node, broker.figures.as_ref()?)))
    }

    fn master(&self, name: &str) -> Option<&BrokerFigures> {
        let master = self.answering().find(|(node, _)| node.is_master() && node.name == name);
        master.map(|(_, figures)| figures)
    }

    fn group(&self, name: &str) -> Option<&Group> {
        let at = self.groups.binary_search_by(|group| group.name.as_str().cmp(name));
        self.groups.get(at.ok()?)
    }

    fn since(&self, earlier: &Self) -> String {
        text::duration(self.taken_ms.abs_diff(earlier.taken_ms).saturating_add(500))
    }
}

fn absent_brokers(survey: &Partial<Survey>) -> Vec<Finding> {
    let (brokers, mut findings) = (&survey.found.brokers, Vec::new());
    if brokers.is_empty() {
        let cure = "Start a broker with this nameserver in -n or namesrvAddr.";
        findings.push(Trouble::NoBroker.of("cluster", "The nameserver knows none.".into(), cure));
    }
    for BrokerStatus { node, .. } in brokers.iter().filter(|broker| broker.figures.is_none()) {
        let source = node.to_string();
        if let Some(gap) = survey.gaps.iter().find(|gap| gap.is_silent && gap.source == source) {
            findings.push(Trouble::UnreachableBroker.of(
                node,
                format!("It advertises {}, but from here: {}.", node.address, gap.cause),
                "If it runs, set brokerIP1 (--advertise for standalone) to an address that clients can reach, and open its port.",
            ));
        }
    }
    for set in brokers.chunk_by(|a, b| a.node.name == b.node.name) {
        if !set.iter().any(|broker| broker.node.is_master()) {
            findings.push(Trouble::NoMaster.of(
                &set[0].node.name,
                "Only replicas are registered, so it takes no messages.".into(),
                "Start its master. In controller mode, see that most controllers run and that a replica is in sync.",
            ));
        }
    }
    findings
}

fn replicas_behind(earlier: &Survey, now: &Survey) -> Vec<Finding> {
    let behind = |(node, own): (&Node, &BrokerFigures)| {
        let (then, master) = (earlier.master(&node.name)?, now.master(&node.name)?);
        (own.log_end < then.log_end.min(master.log_end)).then(|| {
            let (bytes, time) = (text::size(master.log_end - own.log_end), now.since(earlier));
            Trouble::ReplicaBehind.of(
                node,
                format!("It lacks {bytes} of its master's log, some of it for {time} or more."),
                "See that it can reach the master's brokerIP2 and haListenPort, and that its disk has room. Its log names the cause.",
            )
        })
    };
    now.answering().filter(|(node, _)| !node.is_master()).filter_map(behind).collect()
}

fn uneven_topics(topics: &[Topic], survey: &Survey, gaps: &BTreeSet<Gap>) -> Vec<Finding> {
    let mut clusters = BTreeMap::<&str, Vec<&String>>::new();
    for (node, _) in survey.answering() {
        if node.is_master() && !gaps.iter().any(|gap| gap.source == node.name) {
            clusters.entry(&node.cluster).or_default().push(&node.name);
        }
    }
    let mut findings = Vec::new();
    for topic in topics.iter().filter(|topic| !topic.is_static) {
        for (cluster, masters) in &clusters {
            let (have, lack): (Vec<&String>, Vec<_>) =
                masters.iter().partition(|name| topic.brokers.contains(name));
            if !have.is_empty() && !lack.is_empty() {
                findings.push(Trouble::TopicOnSomeBrokers.of(
                    &topic.name,
                    format!("It is on {}, but not on {}.", some_of(have), some_of(lack)),
                    "Unless that is meant, create it on the others, to spread its load and risk.").run("topic create", " --on", Some(cluster)));
            }
        }
    }
    findings
}

/// The queues that have not reached their earlier end, each with whether it has moved at all.
fn queues_behind<'a>(group: &'a Group, earlier: &Survey) -> Vec<(&'a GroupQueue, bool)> {
    let before = earlier.group(&group.name).into_iter().flat_map(|group| &group.queues);
    let before: BTreeMap<_, _> = before.map(|queue| (queue.key(), queue)).collect();
    let behind = |queue: &'a GroupQueue| {
        let then = before.get(&queue.key())?;
        (then.lag > 0 && queue.end - queue.lag < then.end)
            .then_some((queue, queue.offset != then.offset))
    };
    group.queues.iter().filter_map(behind).collect()
}

fn member_troubles(group: &Group) -> Vec<Finding> {
    let mut findings = Vec::new();
    let same_id = group.members.chunk_by(|a, b| a.client_id == b.client_id);
    for twins in same_id.filter(|twins| twins.len() > 1 && group.mode != "broadcast") {
        let (id, addresses) =
            (&twins[0].client_id, some_of(twins.iter().map(|twin| &twin.address)));
        findings.push(Trouble::DuplicateClientId.of(
            &group.name,
            format!("{addresses} all call themselves {id}, so they take the same queues and leave others."),
            "Give each consumer its own instanceName.",
        ));
    }
    let mut wishes = BTreeMap::<_, Vec<_>>::new();
    for member in group.members.iter().filter(|member| member.subscriptions.is_some()) {
        wishes.entry(member.subscription_text()).or_default().push(&member.client_id);
    }
    // A consumer that is assigned its queues names no topic.
    wishes.remove("");
    if wishes.len() > 1 {
        let sides = wishes.iter().map(|(wish, ids)| format!("{} takes {wish}", some_of(ids)));
        findings.push(Trouble::SubscriptionsDiffer.of(
            &group.name,
            format!("{}. Each passes over messages that another wants.", some_of(sides)),
            "Give every member the same topics and filters, or give each subscription its own group.",
        ));
    }
    findings
}

fn progress_troubles(group: &Group, earlier: &Survey, now: &Survey) -> Vec<Finding> {
    let (name, behind, time) = (&group.name, queues_behind(group, earlier), now.since(earlier));
    let all_have_answered = group.members.iter().all(|member| member.subscriptions.is_some());
    let (unread, read): (Vec<_>, Vec<_>) = behind.into_iter().partition(|(queue, has_moved)| {
        !has_moved && all_have_answered && group.holders(queue).is_empty()
    });
    let mut findings = Vec::new();
    if !unread.is_empty() {
        let lag = unread.iter().map(|(queue, _)| queue.lag).fold(0, u64::saturating_add);
        let queues = unread
            .iter()
            .map(|(queue, _)| format!("{}/{}/{}", queue.topic, queue.broker, queue.queue_id));
        findings.push(Trouble::QueuesWithoutConsumer.of(
            name,
            format!("Nobody has read {} for {time}, with {} waiting.", some_of(queues), count(lag, "message")),
            if group.members.is_empty() {
                "No consumer is online. Start one, or delete the group if it is retired."
            } else {
                "No member holds these queues. See that all have the same subscriptions and allocation strategy, and their own client ids."
            },
        ));
    }
    let before = earlier.group(name).map_or(0, |group| group.lag);
    if !read.is_empty() && group.lag > before {
        findings.push(Trouble::GrowingLag.of(
            name,
            format!("Its lag grew from {} to {} in {time}.", number(before), number(group.lag)),
            "Add consumers, up to one a queue, or make them faster. Lag in only some queues means that a consumer is stuck.").run("group lag", "", None));
    }
    if group.dead_letters > 0 {
        findings.push(
            Trouble::DeadLetters
                .of(
                    name,
                    format!("It has given up on {}.", count(group.dead_letters, "message")),
                    "Mend the consumer, then send them again.",
                )
                .run("dlq resend", " --all", None),
        );
    }
    findings
}

impl Cluster {
    /// Fails only if no nameserver answers.
    pub async fn survey(&self) -> Result<Partial<Survey>, ClusterError> {
        let taken_ms = now_ms();
        let (brokers, groups) = tokio::join!(self.brokers(), self.groups());
        let mut brokers = brokers?;
        let groups = brokers.absorb_or_note(groups);
        Ok(brokers.map(|brokers| Survey { taken_ms, brokers, groups }))
    }

    /// `earlier` should be [`WATCH`] older than `now`. The gravest findings come first.
    pub async fn diagnose(&self, earlier: &Survey, now: &Partial<Survey>) -> Partial<Vec<Finding>> {
        let mut report = Partial { found: absent_brokers(now), gaps: now.gaps.clone() };
        let now = &now.found;
        let (mut suspects, others): (Vec<_>, Vec<_>) =
            now.groups.iter().cloned().partition(|group| {
                group.members.len() > 1 || !queues_behind(group, earlier).is_empty()
            });
        let (nameservers, disks, topics, asked) = tokio::join!(
            self.compare_nameservers(),
            self.full_disks(now),
            self.topics_like("", false),
            self.ask_members(&mut suspects),
        );
        report.absorb(asked);
        let (disks, topics) = (report.absorb(disks), report.absorb_or_note(topics));
        let uneven = uneven_topics(&topics, now, &report.gaps);
        report.found.extend([nameservers, disks, uneven, replicas_behind(earlier, now)].concat());
        for group in suspects.iter().chain(&others) {
            report.found.extend(member_troubles(group));
            report.found.extend(progress_troubles(group, earlier, now));
        }
        report.found.sort_by(|a, b| (a.trouble, &a.subject).cmp(&(b.trouble, &b.subject)));
        report
    }

    async fn full_disks(&self, survey: &Survey) -> Partial<Vec<Finding>> {
        let check = |link: Link| async move {
            let (figures, limit) =
                tokio::try_join!(link.figures(), link.setting("diskSpaceWarningLevelRatio"))?;
            // Java 4.9 has the same limit, but does not show it.
            let limit = limit.unwrap_or(90_u32);
            let used = figures.disk_percent;
            Ok(Vec::from_iter((used >= f64::from(limit) - DISK_MARGIN).then(|| {
                Trouble::DiskNearLimit.of(
                    &link.node,
                    format!("Its disk is {used}% full, and it takes no messages past {limit}%."),
                    "Free or add space, or lower fileReservedTime so that messages expire sooner.",
                )
            })))
        };
        let nodes = survey.answering().map(|(node, _)| node.clone()).collect();
        self.on_each(nodes, check).await.flatten()
    }

    /// The brokers and topics that one nameserver knows, each in words.
    async fn known_to(&self, address: &str) -> Result<BTreeSet<String>, CallError> {
        let ask = |code| self.call_nameserver(address, Frame::new(code));
        let (brokers, topics) = tokio::try_join!(
            ask(request::GET_BROKER_CLUSTER_INFO),
            ask(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER)
        )?;
        let brokers = Node::all_in(brokers.accepted()?.json()?).into_iter();
        let topics = topics.accepted()?.json::<TopicList>()?.topic_list.into_iter();
        let brokers = brokers.map(|node| format!("broker {node} at {}", node.address));
        Ok(brokers.chain(topics.map(|name| format!("topic {name}"))).collect())
    }

    async fn compare_nameservers(&self) -> Vec<Finding> {
        let views = join_all(self.nameservers.iter().map(|address| self.known_to(address))).await;
        let all: BTreeSet<_> = views.iter().flatten().flatten().collect();
        let judge = |(address, view): (&String, &Result<BTreeSet<String>, CallError>)| {
            match view {
            Err(error) => Some(Trouble::UnreachableNameserver.of(
                address,
                format!("From here: {error}."),
                "Start it, or take it off the lists of brokers and clients.",
            )),
            Ok(view) => (view.len() < all.len()).then(|| {
                let lacking = all.iter().filter(|known| !view.contains(**known));
                Trouble::NameserversDisagree.of(
                    address,
                    format!("It lacks what another knows: {}.", some_of(lacking)),
                    "List every nameserver in each broker's namesrvAddr. After a restart, allow 30 s. Restart one that remembers a deleted topic.",
                )
            }),
        }
        };
        self.nameservers.iter().zip(&views).filter_map(judge).collect()
    }
}
