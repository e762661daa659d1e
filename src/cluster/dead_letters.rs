//! Messages that a group has given up on, and sending them again.
//!
//! A dead letter cannot be deleted. It counts as sent again once a later copy of it is in the
//! log, and the tools' own offset in its queue passes those that are, so that they are not counted.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::links::{Link, pipelined, question};
use super::stored::unreadable;
use super::{CALL_LIMIT, Cluster, ClusterError, Node, Partial, Stored, TopicQueue, text};
use crate::message::names::{self, SCHEDULE_TOPIC, TOOLS_GROUP};
use crate::message::properties::{self as property, RETRY_TOPIC};
use crate::message::{PropertyList, QueueOffset, Record, record::sys_flag};
use crate::protocol::messaging::{SendBack, SendMessage};
use crate::protocol::{Refusal, request, response};
use crate::remoting::CallError;

/// From each broker, at a time.
pub const MAX_RESENT: u64 = 1000;

/// These steered the message on its first way, and would do so again.
const SPENT_PROPERTIES: [&str; 12] = [
    RETRY_TOPIC,
    property::WAIT,
    property::DELAY_LEVEL,
    property::REAL_TOPIC,
    property::REAL_QUEUE_ID,
    property::TRANSACTIONAL,
    property::TIMER_DELAY_SEC,
    property::TIMER_DELAY_MS,
    property::TIMER_DELIVER_MS,
    property::FIRST_POP_MS,
    property::LIGHT_QUEUES,
    property::LIGHT_OFFSETS,
];

#[derive(Debug, Clone, Serialize)]
pub struct DeadLetter {
    #[serde(flatten)]
    pub message: Stored,
    /// The topic that it was first sent to.
    pub origin: String,
    pub is_sent_again: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct DeadLetters {
    /// Newest first.
    pub letters: Vec<DeadLetter>,
    /// All that are stored, listed or not.
    pub stored: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    /// The group's retry topic, for one more attempt.
    #[default]
    Group,
    /// The first topic, where every group gets it.
    Topic,
}

#[derive(Debug, Clone, Copy)]
pub enum Letters<'a> {
    Waiting,
    /// By either id.
    One(&'a str),
}

#[derive(Debug, Clone, Serialize)]
pub struct Resend {
    pub group: String,
    pub destination: Destination,
    pub letters: Vec<DeadLetter>,
    /// Whether the group is known to read its retry topic, as push consumers do.
    pub reads_retries: bool,
    #[serde(skip)]
    masters: Vec<Node>,
}

impl Resend {
    /// Even with no letter to send, there may be some to stop counting.
    pub fn is_idle(&self) -> bool {
        self.masters.is_empty()
    }

    pub fn summary(&self) -> String {
        let (letters, group) = (text::count(self.letters.len() as u64, "dead letter"), &self.group);
        match self.destination {
            _ if self.letters.is_empty() => {
                "All have been sent again already, and will no longer be counted.".to_owned()
            }
            Destination::Topic => format!(
                "{letters} of group {group} will go back to the topic of origin. Every group that reads it will get a new copy."
            ),
            Destination::Group if self.reads_retries => {
                format!("{letters} will go to group {group} alone, for one more attempt.")
            }
            Destination::Group => format!(
                "{letters} will go to the retry topic of group {group}, which the group has never read. Only push consumers do; for others, send to the topic."
            ),
        }
    }
}

/// A popped message dies in a retry topic that is named after its first.
fn origin(group: &str, message: &Stored) -> String {
    let topic = message.properties.get(RETRY_TOPIC).map_or("", String::as_str);
    let popped = topic.strip_prefix(&names::retry_topic(group));
    popped.and_then(|rest| rest.strip_prefix(['_', '+'])).unwrap_or(topic).to_owned()
}

impl Link {
    async fn letter(&self, group: &str, message: Stored) -> Result<DeadLetter, CallError> {
        let (origin, retry) = (origin(group, &message), names::retry_topic(group));
        let mut topics = vec![SCHEDULE_TOPIC];
        topics.extend(names::check_topic(&origin).is_ok().then_some(origin.as_str()));
        let is_sent_again = self.copies(&message.id, &topics).await?.iter().any(|copy| {
            copy.log_offset > message.log_offset && (copy.topic == retry || copy.topic == origin)
        });
        Ok(DeadLetter { message, origin, is_sent_again })
    }

    async fn letters(&self, group: &str, found: Vec<Stored>) -> Result<Vec<DeadLetter>, CallError> {
        pipelined(found.into_iter().map(|message| self.letter(group, message)).collect()).await
    }

    /// From each queue, up to `most` letters from the place that `first` picks.
    async fn letters_from(
        &self,
        group: &str,
        queues: &[TopicQueue],
        most: u64,
        first: impl Fn(&TopicQueue) -> QueueOffset,
    ) -> Result<Vec<DeadLetter>, CallError> {
        let (topic, mut found) = (names::dead_letter_topic(group), Vec::new());
        for queue in queues {
            let start = first(queue).max(queue.start);
            let offsets = start..queue.end.min(start.saturating_add(most));
            found.extend(self.read(&topic, queue.queue_id, offsets).await?);
        }
        self.letters(group, found).await
    }

    async fn oldest_waiting(&self, group: &str) -> Result<Vec<DeadLetter>, CallError> {
        let topic = names::dead_letter_topic(group);
        let (queues, offsets) = tokio::try_join!(self.queues(&topic), self.offsets())?;
        let first = |queue: &TopicQueue| offsets.first_waiting(&topic, queue);
        self.letters_from(group, &queues, MAX_RESENT, first).await
    }

    /// Unlike a send to the retry topic, this also reaches a group that consumes in order.
    async fn hand_back(&self, group: &str, letter: &DeadLetter) -> Result<(), CallError> {
        let header = SendBack {
            log_offset: Some(letter.message.log_offset),
            group,
            delay_level: 1,
            unit_mode: false,
            max_reconsume_times: Some(i32::MAX),
        };
        let request = question(request::CONSUMER_SEND_MSG_BACK, &header);
        self.peer.ask(request, CALL_LIMIT).await.map(drop)
    }

    async fn send_to_origin(&self, letter: &DeadLetter) -> Result<(), CallError> {
        let DeadLetter { message, origin, .. } = letter;
        let lacks = |what| Refusal::system(format!("dead letter {}: {what}", message.id));
        let queues = self.queues(origin).await?;
        let queue = fastrand::choice(queues).ok_or_else(|| lacks("its topic is gone"))?;
        let bytes = self.record_at(message.log_offset).await?.ok_or_else(|| lacks("it expired"))?;
        let record = Record::parse(&bytes).map_err(unreadable)?;
        let mut properties = PropertyList::copy_of(record.properties, &SPENT_PROPERTIES);
        properties.set(property::UNIQUE_KEY, &message.id);
        let header = SendMessage {
            producer_group: "boostermq",
            topic: origin,
            default_topic: names::AUTO_CREATE_TOPIC,
            queue_id: queue.queue_id.cast_signed(),
            sys_flag: record.sys_flag & (sys_flag::COMPRESSED | sys_flag::CODEC),
            born_ms: record.born_ms,
            flag: record.flag,
            properties: &String::from_utf8_lossy(properties.view().0),
            ..SendMessage::default()
        };
        let request = question(request::SEND_MESSAGE_V2, &header).with_body(record.body.to_vec());
        let reply = self.peer.call(request, CALL_LIMIT).await?;
        // These three say that it is stored, though not yet everywhere.
        if !(response::FLUSH_DISK_TIMEOUT..response::MESSAGE_ILLEGAL).contains(&reply.code) {
            reply.accepted()?;
        }
        Ok(())
    }

    async fn resend(&self, plan: &Resend) -> Result<(), CallError> {
        let Resend { group, destination, letters, .. } = plan;
        let own: Vec<_> =
            letters.iter().filter(|letter| letter.message.broker == self.node.name).collect();
        let send = |letter| async move {
            match destination {
                Destination::Group => self.hand_back(group, letter).await,
                Destination::Topic => self.send_to_origin(letter).await,
            }
        };
        pipelined(own.iter().copied().map(send).collect()).await?;

        // Java indexes in the background, so the copies just made may not be found yet.
        let is_done = |letter: &DeadLetter| {
            letter.is_sent_again
                || own.iter().any(|sent| sent.message.log_offset == letter.message.log_offset)
        };
        let (topic, waiting) = (names::dead_letter_topic(group), self.oldest_waiting(group).await?);
        for queue in waiting.chunk_by(|a, b| a.message.queue_id == b.message.queue_id) {
            if let Some(last) = queue.iter().take_while(|letter| is_done(letter)).last() {
                let next = (last.message.queue_id, last.message.queue_offset + 1);
                self.commit(TOOLS_GROUP, &topic, next).await?;
            }
        }
        Ok(())
    }
}

impl Cluster {
    pub async fn dead_letters(
        &self,
        group: &str,
        limit: usize,
    ) -> Result<Partial<DeadLetters>, ClusterError> {
        let (topic, most) = (&names::dead_letter_topic(group), MAX_RESENT.min(limit as u64));
        self.group(group).await?;
        let ask = |link: Link| async move {
            let queues = link.queues(topic).await?;
            let newest =
                link.letters_from(group, &queues, most, |queue| queue.end.saturating_sub(most));
            Ok((newest.await?, queues))
        };
        Ok(self.on_masters(ask).await?.map(|answers| {
            let (letters, queues): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
            let mut letters = letters.concat();
            letters.sort_by_key(|letter| {
                Reverse((letter.message.store_ms, letter.message.log_offset))
            });
            letters.truncate(limit);
            let stored =
                queues.iter().flatten().map(TopicQueue::messages).fold(0, u64::saturating_add);
            DeadLetters { letters, stored }
        }))
    }

    pub async fn plan_resend(
        &self,
        group: &str,
        which: Letters<'_>,
        destination: Destination,
    ) -> Result<Resend, ClusterError> {
        let retry = names::retry_topic(group);
        let reads_retries =
            self.group(group).await?.found.queues.iter().any(|queue| queue.topic == retry);
        let mut letters = match which {
            Letters::Waiting => {
                let ask = |link: Link| async move { link.oldest_waiting(group).await };
                self.on_masters(ask).await?.flatten().whole()?
            }
            Letters::One(id) => {
                let message = &self.locate(&names::dead_letter_topic(group), id).await?.found;
                let ask = |link: Link| async move { link.letter(group, message.clone()).await };
                vec![self.on_master(&message.broker, ask).await?]
            }
        };
        let mut masters = self.masters().await?.found;
        masters.retain(|node| letters.iter().any(|letter| letter.message.broker == node.name));
        letters.retain(|letter| !letter.is_sent_again || matches!(which, Letters::One(_)));
        Ok(Resend { group: group.to_owned(), destination, letters, reads_retries, masters })
    }

    pub async fn resend(&self, plan: &Resend) -> Result<Partial<()>, ClusterError> {
        let resend = |link: Link| async move { link.resend(plan).await };
        let sent = self.on_each(plan.masters.clone(), resend).await;
        Ok(if plan.is_idle() { sent } else { sent.or_no_answer(Vec::is_empty)? }.map(drop))
    }
}
