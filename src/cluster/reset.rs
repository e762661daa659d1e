//! Moving a group to another place in a topic: first the plan, then the deed.

use std::str::FromStr;

use serde::Serialize;

use super::links::{Link, pipelined, question};
use super::{CALL_LIMIT, Cluster, ClusterError, Node, Partial, TopicQueue, text};
use crate::clock::EpochMillis;
use crate::message::{QueueId, QueueOffset, names};
use crate::protocol::admin::ResetOffset;
use crate::protocol::messaging::{ConsumerOffset, OffsetReply, QueueQuery};
use crate::protocol::{Language, Refusal, request, response};
use crate::remoting::CallError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    Time(EpochMillis),
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => text::parse_time(text).map(Self::Time),
        }
    }
}

/// Reads back as the same position, however much later.
impl std::fmt::Display for Position {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Earliest => formatter.write_str("earliest"),
            Self::Latest => formatter.write_str("latest"),
            Self::Time(time) => write!(formatter, "{time}"),
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Move {
    pub broker: String,
    pub queue_id: QueueId,
    /// `None` where the group has stored no offset.
    pub from: Option<QueueOffset>,
    pub to: QueueOffset,
    /// Messages that the group will get again.
    pub repeated: u64,
    /// Messages that it will never get.
    pub skipped: u64,
}

impl Move {
    pub fn effect(&self) -> String {
        match (self.repeated, self.skipped) {
            (0, 0) => "no change".to_owned(),
            (0, skipped) => format!("skips {}", text::number(skipped)),
            (repeated, _) => format!("repeats {}", text::number(repeated)),
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Reset {
    pub group: String,
    pub topic: String,
    #[serde(skip)]
    pub position: Position,
    pub moves: Vec<Move>,
    #[serde(skip)]
    masters: Vec<Node>,
}

impl Reset {
    pub fn summary(&self) -> String {
        let total = |of: fn(&Move) -> u64| self.moves.iter().map(of).fold(0, u64::saturating_add);
        let place = match self.position {
            Position::Earliest => "the oldest message".to_owned(),
            Position::Latest => "the end".to_owned(),
            Position::Time(time) => text::time(time),
        };
        format!(
            "Group {} moves to {place} in topic {}. It will skip {} and get {} again.",
            self.group,
            self.topic,
            text::count(total(|step| step.skipped), "unread message"),
            text::count(total(|step| step.repeated), "message"),
        )
    }
}

impl Link {
    /// The first message stored from `time` on. Java 4.9 may name the one before.
    pub async fn offset_at(
        &self,
        topic: &str,
        queue: &TopicQueue,
        position: Position,
    ) -> Result<QueueOffset, CallError> {
        let time = match position {
            Position::Earliest => return Ok(queue.start),
            Position::Latest => return Ok(queue.end),
            Position::Time(time) => Some(time),
        };
        let query =
            QueueQuery { topic, queue_id: queue.queue_id.cast_signed(), time, boundary: None };
        let reply = self.ask(question(request::SEARCH_OFFSET_BY_TIMESTAMP, &query)).await?;
        Ok(reply.header::<OffsetReply>()?.offset.try_into().unwrap_or(0).max(queue.start))
    }

    pub async fn commit(
        &self,
        group: &str,
        topic: &str,
        (queue_id, offset): (QueueId, QueueOffset),
    ) -> Result<(), CallError> {
        let header = ConsumerOffset {
            group,
            topic,
            queue_id: Some(queue_id.cast_signed()),
            commit_offset: Some(offset.cast_signed()),
            zero_if_not_found: None,
        };
        self.ask(question(request::UPDATE_CONSUMER_OFFSET, &header)).await.map(drop)
    }

    async fn moves(&self, group: &str, topic: &str, to: Position) -> Result<Vec<Move>, CallError> {
        let (queues, offsets, online) =
            tokio::try_join!(self.queues(topic), self.offsets(), self.consumers(group))?;
        // Java passes a reset on in the form for the asker's language, which C++ cannot read.
        if online.connection_set.iter().any(|member| member.language == Language::CPP.name())
            && !self.figures().await?.version.starts_with("BoosterMQ")
            && self.setting("useServerSideResetOffset").await? != Some(true)
        {
            let advice = "it cannot pass our reset on to C++ consumers; stop them first";
            return Err(Refusal::system(advice).into());
        }
        let targets =
            pipelined(queues.iter().map(|queue| self.offset_at(topic, queue, to)).collect())
                .await?;
        let step = |(queue, to): (TopicQueue, QueueOffset)| {
            let from = offsets.get(group, topic, queue.queue_id);
            let next = from.unwrap_or(0).max(queue.start);
            let (repeated, skipped) = (next.saturating_sub(to), to.saturating_sub(next));
            Move { broker: queue.broker, queue_id: queue.queue_id, from, to, repeated, skipped }
        };
        Ok(queues.into_iter().zip(targets).map(step).collect())
    }

    async fn reset(&self, plan: &Reset) -> Result<(), CallError> {
        let Reset { group, topic, position, .. } = plan;
        let time = match *position {
            Position::Earliest => 0,
            Position::Latest => -1,
            Position::Time(time) => time,
        };
        let header = ResetOffset {
            group,
            topic,
            time,
            force: true,
            queue_id: Some(-1),
            ..Default::default()
        };
        let request = question(request::INVOKE_BROKER_TO_RESET_OFFSET, &header);
        let refusal = match self.peer.ask(request, CALL_LIMIT).await {
            Err(CallError::Refused(refusal))
                if matches!(
                    refusal.code,
                    response::CONSUMER_NOT_ONLINE | response::SYSTEM_ERROR
                ) =>
            {
                refusal
            }
            outcome => return outcome.map(drop),
        };
        // This broker resets through the consumers. Any that is online would undo what we store.
        if !self.consumers(group).await?.connection_set.is_empty() {
            return Err(refusal.into());
        }
        let own = plan.moves.iter().filter(|step| step.broker == self.node.name);
        let commits = own.map(|step| self.commit(group, topic, (step.queue_id, step.to)));
        pipelined(commits.collect()).await.map(drop)
    }
}

impl Cluster {
    pub async fn plan_reset(
        &self,
        group: &str,
        topic: &str,
        position: Position,
    ) -> Result<Reset, ClusterError> {
        names::check_topic(topic)?;
        if self.group(group).await?.whole()?.mode == "broadcast" {
            return Err(ClusterError::Unsuitable(format!(
                "group {group} broadcasts, so each consumer keeps its own offsets; change them there"
            )));
        }
        let ask =
            |link: Link| async move { Ok((link.moves(group, topic, position).await?, link.node)) };
        let mut answers = self.on_masters(ask).await?.whole()?;
        answers.retain(|(moves, _)| !moves.is_empty());
        let (moves, masters): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        if masters.is_empty() {
            return Err(ClusterError::NoSuchTopic(topic.to_owned()));
        }
        let (group, topic) = (group.to_owned(), topic.to_owned());
        Ok(Reset { group, topic, position, moves: moves.concat(), masters })
    }

    pub async fn reset(&self, plan: &Reset) -> Result<Partial<()>, ClusterError> {
        let reset = |link: Link| async move { link.reset(plan).await };
        Ok(self.on_each(plan.masters.clone(), reset).await.or_no_answer(Vec::is_empty)?.map(drop))
    }
}
