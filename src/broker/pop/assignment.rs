//! Sharing out queues on the server, and whether a group pulls or pops a topic:
//! `config/messageRequestMode.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::broker::clients::Clients;
use crate::broker::groups::Groups;
use crate::broker::registration::Nameservers;
use crate::broker::topics::Topics;
use crate::config::PopConfig;
use crate::disk::Table;
use crate::message::names;
use crate::protocol::client::{MessageModel, MessageQueue};
use crate::protocol::metadata::permission;
use crate::protocol::pop::{Assignment, Assignments, ModeSetting, QueryAssignment, RequestMode};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;

const MAX_SETTINGS_PER_TOPIC: usize = 10_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModeTable {
    /// By topic, then group.
    message_request_mode_map: BTreeMap<String, BTreeMap<String, ModeSetting>>,
}

pub struct Assigner {
    pub modes: Arc<Table<ModeTable>>,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub clients: Arc<Clients>,
    pub nameservers: Arc<Nameservers>,
    pub config: PopConfig,
    pub broker_name: String,
}

#[derive(Debug, Clone, Copy)]
enum Strategy {
    Runs,
    RoundRobin,
}

impl Assigner {
    pub fn set_mode(&self, setting: ModeSetting) -> Result<Answer, Refusal> {
        if setting.topic.starts_with(names::RETRY_PREFIX) {
            return Err(Refusal::new(response::NO_PERMISSION, "a retry topic is always pulled"));
        }
        self.topics.get(&setting.topic)?;
        self.groups.get_or_create(&setting.consumer_group)?;
        self.modes.update(|table| {
            let groups = table.message_request_mode_map.entry(setting.topic.clone()).or_default();
            if groups.len() >= MAX_SETTINGS_PER_TOPIC
                && !groups.contains_key(&setting.consumer_group)
            {
                return Err(Refusal::system(format!(
                    "a topic can have a mode for at most {MAX_SETTINGS_PER_TOPIC} groups"
                )));
            }
            groups.insert(setting.consumer_group.clone(), setting);
            Ok(())
        })?;
        let modes = Arc::clone(&self.modes);
        Ok(Answer::later(async move {
            modes.saved().await.map(|()| Frame::success()).map_err(Refusal::system)
        }))
    }

    pub fn all_modes(&self) -> Result<Answer, Refusal> {
        Ok(Frame::success().with_json(&*self.modes.read())?.into())
    }

    pub fn assign(self: &Arc<Self>, query: QueryAssignment) -> Answer {
        let this = Arc::clone(self);
        Answer::later(async move {
            let (mode, sharing) = this.mode(&query);
            let queues = this
                .queues(&query.topic)
                .await
                .and_then(|queues| this.share(&query, queues, mode, sharing));
            let assign = |queues: BTreeSet<_>| {
                queues.into_iter().map(|message_queue| Assignment { message_queue, mode }).collect()
            };
            Frame::success()
                .with_json(&Assignments { message_queue_assignments: queues.map(assign) })
        })
    }

    fn mode(&self, query: &QueryAssignment) -> (RequestMode, i32) {
        let modes = self.modes.read();
        match modes
            .message_request_mode_map
            .get(&query.topic)
            .and_then(|groups| groups.get(&query.consumer_group))
        {
            Some(setting) => (setting.mode, setting.pop_share_queue_num),
            None if self.config.pop_by_default && !query.topic.starts_with(names::RETRY_PREFIX) => {
                (RequestMode::Pop, self.config.default_sharing)
            }
            None => (RequestMode::Pull, 0),
        }
    }

    /// The topic's readable queues in the whole cluster, sorted.
    async fn queues(&self, topic: &str) -> Option<Vec<MessageQueue>> {
        let queue = |broker_name: &str, id: u32| MessageQueue {
            broker_name: broker_name.to_owned(),
            queue_id: id.cast_signed(),
            topic: topic.to_owned(),
        };
        if topic.starts_with(names::LIGHT_PREFIX) {
            return Some(vec![queue(&self.broker_name, 0)]);
        }
        let route = self.nameservers.route(topic).await?;
        let readable = route.queue_datas.iter().filter(|data| data.perm & permission::READ != 0);
        let mut queues: Vec<_> = readable
            .flat_map(|data| {
                (0..data.read_queue_nums.min(65_536)).map(|id| queue(&data.broker_name, id))
            })
            .collect();
        queues.sort_unstable();
        Some(queues)
    }

    fn share(
        &self,
        query: &QueryAssignment,
        queues: Vec<MessageQueue>,
        mode: RequestMode,
        sharing: i32,
    ) -> Option<BTreeSet<MessageQueue>> {
        if query.message_model == MessageModel::Broadcasting {
            return Some(queues.into_iter().collect());
        }
        let strategy = match query.strategy_name.as_str() {
            "AVG" => Strategy::Runs,
            "AVG_BY_CIRCLE" => Strategy::RoundRobin,
            _ => return None,
        };
        let mut clients: Vec<_> = self
            .clients
            .consumers(&query.consumer_group)
            .into_iter()
            .map(|member| member.client_id)
            .collect();
        clients.sort_unstable();
        let (count, sharing) = (
            Some(clients.len()).filter(|count| *count > 0)?,
            usize::try_from(sharing).unwrap_or(0),
        );
        if mode == RequestMode::Pop && (sharing == 0 || sharing + 1 >= count) {
            return Some(
                queues.into_iter().map(|queue| MessageQueue { queue_id: -1, ..queue }).collect(),
            );
        }
        let Some(own) = clients.iter().position(|client| **client == query.client_id) else {
            return Some(BTreeSet::new());
        };
        let total = queues.len();
        let is_mine = |index: usize| match mode {
            RequestMode::Pull => strategy.owner(index, total, count) == own,
            RequestMode::Pop if count > total => index == own % total,
            RequestMode::Pop => {
                (strategy.owner(index, total, count) + count - own) % count <= sharing
            }
        };
        Some(
            queues
                .into_iter()
                .enumerate()
                .filter(|(index, _)| is_mine(*index))
                .map(|(_, queue)| queue)
                .collect(),
        )
    }
}

impl Strategy {
    /// Which of `clients` gets the queue at `index` of `queues`.
    fn owner(self, index: usize, queues: usize, clients: usize) -> usize {
        let (run, longer_runs) = (queues / clients, queues % clients);
        match self {
            Self::RoundRobin => index % clients,
            Self::Runs if index < longer_runs * (run + 1) => index / (run + 1),
            Self::Runs => (index - longer_runs) / run,
        }
    }
}
