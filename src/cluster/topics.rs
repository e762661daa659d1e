//! Topics and their queues.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::links::{Link, pipelined, question};
use super::{CALL_LIMIT, Cluster, ClusterError, Gap, Node, Partial, text};
use crate::clock::EpochMillis;
use crate::message::names::{self, DEAD_LETTER_PREFIX, RETRY_PREFIX, SYSTEM_PREFIX};
use crate::message::{QueueId, QueueOffset};
use crate::protocol::admin::{CreateTopic, GroupList, TopicStats};
use crate::protocol::metadata::{TopicTable, permission};
use crate::protocol::routing::{TopicList, TopicScope};
use crate::protocol::{Frame, request, response};
use crate::remoting::CallError;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Topic {
    pub name: String,
    /// A broker's own, or the retries or dead letters of a group.
    pub is_internal: bool,
    /// What the topic was declared to carry: NORMAL, FIFO and so on.
    pub message_type: String,
    pub queues: u64,
    pub brokers: Vec<String>,
    #[serde(skip)]
    pub(super) is_static: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct TopicQueue {
    pub broker: String,
    pub queue_id: QueueId,
    /// The oldest message that is still stored.
    pub start: QueueOffset,
    /// What the next message will get.
    pub end: QueueOffset,
    /// 0 if there is none.
    pub last_message_ms: EpochMillis,
}

impl TopicQueue {
    pub fn messages(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Traffic {
    pub messages: u64,
    pub last_message_ms: EpochMillis,
}

impl Traffic {
    fn add(&mut self, queues: &[TopicQueue]) {
        for queue in queues {
            self.messages = self.messages.saturating_add(queue.messages());
            self.last_message_ms = self.last_message_ms.max(queue.last_message_ms);
        }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct TopicDetail {
    pub name: String,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub queues: Vec<TopicQueue>,
    /// Those that read it, or have.
    pub groups: BTreeSet<String>,
}

impl TopicDetail {
    pub fn readers(&self) -> String {
        if self.groups.is_empty() { "no group".to_owned() } else { text::some_of(&self.groups) }
    }

    pub fn brokers(&self) -> BTreeSet<&str> {
        self.queues.iter().map(|queue| queue.broker.as_str()).collect()
    }
}

fn about(code: i32, topic: &str) -> Frame<'static> {
    question(code, &TopicScope { topic, cluster: None })
}

impl Link {
    /// None if the broker lacks the topic.
    pub async fn queues(&self, topic: &str) -> Result<Vec<TopicQueue>, CallError> {
        let request = about(request::GET_TOPIC_STATS_INFO, topic);
        let stats: TopicStats =
            self.json_unless(response::TOPIC_NOT_EXIST, request).await?.unwrap_or_default();
        let queues = stats.offset_table.0.into_iter().map(|(queue, stats)| TopicQueue {
            broker: self.node.name.clone(),
            queue_id: queue.queue_id.cast_unsigned(),
            start: stats.min_offset,
            end: stats.max_offset,
            last_message_ms: stats.last_update_timestamp.max(0),
        });
        Ok(queues.collect())
    }

    pub async fn readers(&self, topic: &str) -> Result<BTreeSet<String>, CallError> {
        let list: GroupList = self.json(about(request::QUERY_TOPIC_CONSUME_BY_WHO, topic)).await?;
        Ok(list.group_list.into_iter().filter(|name| !super::groups::is_built_in(name)).collect())
    }
}

impl Cluster {
    /// Those whose name holds `text` in any case, in the order of their names.
    pub async fn topics_like(
        &self,
        text: &str,
        with_internal: bool,
    ) -> Result<Partial<Vec<Topic>>, ClusterError> {
        let ask = |link: Link| async move {
            let (table, own) = tokio::try_join!(
                link.json::<TopicTable>(Frame::new(request::GET_ALL_TOPIC_CONFIG)),
                link.json::<TopicList>(Frame::new(request::GET_SYSTEM_TOPIC_LIST_FROM_BROKER)),
            )?;
            Ok((link.node, table, own.topic_list))
        };
        Ok(self.on_masters(ask).await?.map(|answers| {
            let mut topics = BTreeMap::<String, Topic>::new();
            for (node, table, own) in answers {
                for (name, config) in table.topic_config_table {
                    let topic = topics.entry(name.clone()).or_default();
                    topic.is_internal |= own.contains(&name)
                        || [RETRY_PREFIX, DEAD_LETTER_PREFIX, SYSTEM_PREFIX]
                            .iter()
                            .any(|prefix| name.starts_with(prefix));
                    topic.is_static |= table.topic_queue_mapping_info_map.contains_key(&name);
                    if let Some(declared) = config.attributes.get("message.type") {
                        topic.message_type.clone_from(declared);
                    }
                    topic.queues += u64::from(config.queues());
                    topic.brokers.push(node.name.clone());
                    topic.name = name;
                }
            }
            let is_wanted = |topic: &Topic| {
                (with_internal || !topic.is_internal) && text::holds(&topic.name, text)
            };
            topics.into_values().filter(is_wanted).collect()
        }))
    }

    /// One for each of `topics`.
    pub async fn traffic(&self, topics: &[Topic]) -> Result<Partial<Vec<Traffic>>, ClusterError> {
        let ask = |link: Link| async move {
            pipelined(topics.iter().map(|topic| link.queues(&topic.name)).collect()).await
        };
        Ok(self.on_masters(ask).await?.map(|answers| {
            let mut sums = vec![Traffic::default(); topics.len()];
            for answer in answers {
                sums.iter_mut().zip(answer).for_each(|(sum, queues)| sum.add(&queues));
            }
            sums
        }))
    }

    pub async fn topic(&self, name: &str) -> Result<Partial<TopicDetail>, ClusterError> {
        names::check_topic(name)?;
        let ask =
            |link: Link| async move { tokio::try_join!(link.queues(name), link.readers(name)) };
        let topic = self.on_masters(ask).await?.map(|answers| {
            let mut topic = TopicDetail { name: name.to_owned(), ..TopicDetail::default() };
            for (queues, groups) in answers {
                topic.traffic.add(&queues);
                topic.queues.extend(queues);
                topic.groups.extend(groups);
            }
            topic
        });
        if topic.found.queues.is_empty() {
            return Err(topic.lacks(ClusterError::NoSuchTopic(name.to_owned())));
        }
        Ok(topic)
    }

    /// Creates it on the masters that lack it, and names them. `only` is a broker or a cluster,
    /// and may be left out if there is one cluster.
    pub async fn create_topic(
        &self,
        name: &str,
        queues: u32,
        message_type: Option<&str>,
        only: Option<&str>,
    ) -> Result<Partial<Vec<String>>, ClusterError> {
        names::check_topic(name)?;
        let mut masters = self.masters().await?.or_no_answer(Vec::is_empty)?;
        let mut chosen = std::mem::take(&mut masters.found);
        if let Some(only) = only {
            chosen.retain(|node| node.name == only || node.cluster == only);
            if chosen.is_empty() {
                return Err(ClusterError::NoSuchBroker(only.to_owned()));
            }
        } else if chosen.iter().any(|node| node.cluster != chosen[0].cluster) {
            let advice = "there are several clusters; choose a cluster or a broker with --on";
            return Err(ClusterError::Unsuitable(advice.to_owned()));
        }
        let attributes = message_type.map(|kind| format!("+message.type={kind}"));
        let header = &CreateTopic {
            topic: name,
            default_topic: names::AUTO_CREATE_TOPIC,
            read_queues: queues,
            write_queues: queues,
            perm: permission::READ_WRITE,
            filter_type: "SINGLE_TAG",
            attributes: attributes.as_deref().unwrap_or_default(),
            ..CreateTopic::default()
        };
        let create = |link: Link| async move {
            // The same request changes a topic, and fewer queues would strand messages.
            if !link.queues(name).await?.is_empty() {
                return Ok(Vec::new());
            }
            link.peer.ask(question(request::UPDATE_AND_CREATE_TOPIC, header), CALL_LIMIT).await?;
            Ok(vec![link.node.name])
        };
        let created =
            masters.absorb(self.on_each(chosen, create).await.or_no_answer(Vec::is_empty)?);
        Ok(masters.map(|_| created).flatten())
    }

    /// What [`Cluster::delete_topic`] would delete.
    pub async fn doomed_topic(&self, name: &str) -> Result<TopicDetail, ClusterError> {
        self.topic(name).await?.whole()
    }

    /// Deletes it from every broker, replicas too, and then from every nameserver.
    pub async fn delete_topic(&self, name: &str) -> Result<Partial<()>, ClusterError> {
        let delete = |link: Link| async move {
            link.peer.ask(about(request::DELETE_TOPIC_IN_BROKER, name), CALL_LIMIT).await.map(drop)
        };
        // Masters first, or a replica could copy the topic again.
        let (masters, replicas) = self.nodes().await?.into_iter().partition(Node::is_master);
        let mut deleted = self.on_each(masters, delete).await.or_no_answer(Vec::is_empty)?;
        if deleted.gaps.is_empty() {
            deleted.absorb(self.on_each(replicas, delete).await);
            for address in &self.nameservers {
                let request = about(request::DELETE_TOPIC_IN_NAMESRV, name);
                let reply = self.call_nameserver(address, request).await;
                if let Err(error) = reply.and_then(|reply| Ok(reply.accepted()?)) {
                    deleted.gaps.insert(Gap::new(format_args!("nameserver {address}"), &error));
                }
            }
        }
        Ok(deleted.map(drop))
    }
}
