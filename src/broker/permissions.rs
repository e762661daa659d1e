//! What a request needs of its caller. `routes` names the needs of each; they are those of Java
//! 5.5.1, and only looked at for a caller whom rules bind.

use crate::acl::{Actions, Caller, Kind};
use crate::config::Settings;
use crate::message::names::RETRY_PREFIX;
use crate::message::names::takes_escapes;
use crate::protocol::admin::Several;
use crate::protocol::client::{CheckClientConfig, Heartbeat, LockQueues};
use crate::protocol::metadata::GroupConfig;
use crate::protocol::pop::{BatchAcks, ModeSetting, QueryAssignment};
use crate::protocol::{Frame, Refusal};

pub const PUB: Actions = Actions::PUB;
pub const SUB: Actions = Actions::SUB;
pub const CREATE: Actions = Actions::CREATE;
pub const UPDATE: Actions = Actions::UPDATE;
pub const DELETE: Actions = Actions::DELETE;
pub const GET: Actions = Actions::GET.or(Actions::LOOK);
pub const LIST: Actions = Actions::LIST.or(Actions::LOOK);
/// To see messages without consuming them.
pub const READ: Actions = Actions::SUB.or(Actions::GET);
/// To change where or how a group consumes.
pub const STEER: Actions = Actions::UPDATE.or(Actions::STEER);

type Verdict = Result<(), Refusal>;

#[derive(Clone, Copy)]
pub enum Need {
    Cluster(Actions),
    All(Kind, Actions),
    Topic(Actions),
    /// That of a send, which may have its short name.
    SendTopic,
    TopicIfNamed(Actions),
    /// For a request that touches only its own group's progress, whatever retry topic it names.
    TopicUnlessRetry(Actions),
    Group(Actions),
    GroupIfNamed(Actions),
    /// Each of those in a field that may list several.
    Listed(Kind, &'static str, Actions),
    InBody(fn(&Frame<'_>, &Caller) -> Verdict),
}

impl Need {
    pub fn check(self, request: &Frame<'_>, caller: &Caller) -> Verdict {
        // Every field of these names counts, so that a second one cannot slip past.
        let values = |keys: &'static [&str]| {
            let fields = request
                .fields
                .0
                .iter()
                .filter(move |(key, value)| keys.contains(&&**key) && !value.is_empty());
            fields.map(|(_, value)| &**value)
        };
        let if_named = |kind, keys, actions| {
            values(keys).try_for_each(|name| caller.may(actions, kind, Some(name)))
        };
        // A request that names none is about all of them.
        let named = |kind, keys, actions| match values(keys).next() {
            Some(_) => if_named(kind, keys, actions),
            None => caller.may(actions, kind, None),
        };
        const GROUP: &[&str] = &["consumerGroup", "group", "groupName", "compareGroup"];
        match self {
            Self::Cluster(actions) => caller.may(actions, Kind::Cluster, None),
            Self::All(kind, actions) => caller.may(actions, kind, None),
            Self::Topic(actions) => named(Kind::Topic, &["topic"], actions),
            Self::SendTopic => {
                let mut topics = values(&["b", "topic"]).peekable();
                topics.peek().ok_or_else(|| Refusal::invalid("the request names no topic"))?;
                topics.try_for_each(|name| match name {
                    // A consumer sends to its retry topic what it could not send back.
                    _ if name.starts_with(RETRY_PREFIX) => topic(caller, SUB, name),
                    // Such a record can name any topic.
                    _ if takes_escapes(name) => caller.may(UPDATE, Kind::Cluster, None),
                    _ => topic(caller, PUB, name),
                })
            }
            Self::TopicIfNamed(actions) => if_named(Kind::Topic, &["topic"], actions),
            Self::TopicUnlessRetry(actions) => {
                values(&["topic"]).try_for_each(|name| topic_unless_retry(caller, actions, name))
            }
            Self::Group(actions) => named(Kind::Group, GROUP, actions),
            Self::GroupIfNamed(actions) => if_named(Kind::Group, GROUP, actions),
            Self::Listed(kind, key, actions) => {
                let lists = request.fields.0.iter().filter(|(own, _)| own == key);
                let mut names = lists
                    .flat_map(|(_, list)| list.split([',', ';']))
                    .filter(|name| !name.is_empty());
                names.try_for_each(|name| caller.may(actions, kind, Some(name)))
            }
            Self::InBody(check) => check(request, caller),
        }
    }
}

fn topic(caller: &Caller, actions: Actions, name: &str) -> Verdict {
    caller.may(actions, Kind::Topic, Some(name))
}

fn topic_unless_retry(caller: &Caller, actions: Actions, name: &str) -> Verdict {
    if name.starts_with(RETRY_PREFIX) { Ok(()) } else { topic(caller, actions, name) }
}

fn group(caller: &Caller, actions: Actions, name: &str) -> Verdict {
    caller.may(actions, Kind::Group, Some(name))
}

pub fn heartbeat(request: &Frame<'_>, caller: &Caller) -> Verdict {
    request.json::<Heartbeat>()?.consumer_data_set.iter().try_for_each(|consumer| {
        group(caller, SUB, &consumer.group_name)?;
        consumer
            .subscription_data_set
            .iter()
            .try_for_each(|data| topic_unless_retry(caller, SUB, &data.topic))
    })
}

pub fn subscription(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let checked: CheckClientConfig = request.json()?;
    group(caller, SUB, &checked.group).and(topic(caller, SUB, &checked.subscription_data.topic))
}

pub fn locks(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let locks: LockQueues = request.json()?;
    group(caller, SUB, &locks.consumer_group)?;
    locks.mq_set.iter().try_for_each(|queue| topic_unless_retry(caller, SUB, &queue.topic))
}

pub fn acks(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let BatchAcks { acks } = request.json()?;
    acks.iter().try_for_each(|ack| {
        group(caller, SUB, &ack.group).and(topic_unless_retry(caller, SUB, &ack.topic))
    })
}

pub fn assignment(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let query: QueryAssignment = request.json()?;
    group(caller, SUB, &query.consumer_group).and(topic(caller, SUB, &query.topic))
}

pub fn request_mode(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let setting: ModeSetting = request.json()?;
    group(caller, STEER, &setting.consumer_group).and(topic(caller, SUB, &setting.topic))
}

pub fn new_group(request: &Frame<'_>, caller: &Caller) -> Verdict {
    group(caller, CREATE, &request.json::<GroupConfig>()?.group_name)
}

/// The requests that make or delete many topics or groups.
pub fn several(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let several: Several = request.json()?;
    several.topic_config_list.iter().try_for_each(|new| topic(caller, CREATE, &new.topic_name))?;
    several.group_config_list.iter().try_for_each(|new| group(caller, CREATE, &new.group_name))?;
    several.topic_list.iter().try_for_each(|name| topic(caller, DELETE, name))?;
    several.group_name_list.iter().try_for_each(|name| group(caller, DELETE, name))
}

pub fn budgets(request: &Frame<'_>, caller: &Caller) -> Verdict {
    let lines = Settings::parse("the request", &request.body).map_err(Refusal::system)?;
    lines.given().try_for_each(|(name, _)| group(caller, UPDATE, name))
}

pub fn budget(request: &Frame<'_>, caller: &Caller) -> Verdict {
    group(caller, UPDATE, &String::from_utf8_lossy(&request.body))
}
