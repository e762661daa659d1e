//! Creating, listing and deleting topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::paging;
use crate::broker::attributes;
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::broker::pop::Orders;
use crate::broker::topics::Topics;
use crate::message::names::{self, PopSource};
use crate::protocol::admin::{CreateTopic, Page, PageReply, Several};
use crate::protocol::mapping::{MappedTopic, MappedTopics, Mapping, QueueScope};
use crate::protocol::metadata::{TopicConfig, TopicFilterType};
use crate::protocol::routing::{TopicList, TopicScope};
use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;
use crate::store::Store;

#[derive(Clone)]
pub struct TopicAdmin {
    pub topics: Arc<Topics>,
    pub offsets: Arc<Offsets>,
    pub groups: Arc<Groups>,
    pub orders: Arc<Orders>,
    pub store: Arc<Store>,
    pub broker_name: String,
}

fn described_by(request: CreateTopic<'_>) -> TopicConfig {
    TopicConfig {
        order: request.order,
        perm: request.perm,
        read_queue_nums: request.read_queues,
        topic_filter_type: if request.filter_type == "MULTI_TAG" {
            TopicFilterType::MultiTag
        } else {
            TopicFilterType::SingleTag
        },
        topic_sys_flag: request.sys_flag,
        ..TopicConfig::new(request.topic, request.write_queues)
    }
}

impl TopicAdmin {
    pub fn put(&self, request: CreateTopic<'_>) -> Result<Answer, Refusal> {
        let changes = attributes::split_changes(request.attributes);
        self.store_topic(self.checked(described_by(request), changes)?)?;
        Ok(self.once_settled())
    }

    /// One bad topic refuses them all.
    pub fn put_several(&self, several: Several) -> Result<Answer, Refusal> {
        let checked = several
            .topic_config_list
            .iter()
            .map(|topic| self.checked(topic.clone(), attributes::changes_in(&topic.attributes)));
        let topics: Vec<_> = checked.collect::<Result<_, _>>()?;
        topics.into_iter().try_for_each(|topic| self.store_topic(topic))?;
        Ok(self.once_settled())
    }

    pub fn put_static(
        &self,
        request: CreateTopic<'_>,
        mapping: Mapping,
    ) -> Result<Answer, Refusal> {
        if (&*mapping.topic, &mapping.bname) != (request.topic, &self.broker_name) {
            return Err(Refusal::invalid("the mapping is for another topic or another broker"));
        }
        let topic = self.checked(described_by(request), std::iter::empty())?;
        self.topics
            .mappings
            .put(mapping, request.force == Some(true), || self.store_topic(topic))?;
        self.topics.touch(request.topic);
        Ok(self.once_settled())
    }

    fn checked<'a>(
        &self,
        topic: TopicConfig,
        changes: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<TopicConfig, Refusal> {
        self.topics.check_editable(&topic.topic_name)?;
        let current = self.topics.find(&topic.topic_name).map(|topic| topic.attributes.clone());
        let attributes = attributes::apply(attributes::OF_TOPICS, current, changes)?;
        Ok(TopicConfig { attributes, ..topic })
    }

    fn store_topic(&self, topic: TopicConfig) -> Result<(), Refusal> {
        let name = &topic.topic_name;
        if attributes::asks_for_batch_queues(&topic.attributes)
            && !self.store.use_batch_queues(name)
        {
            return Err(Refusal::system(format!(
                "topic {name} already has messages in plain queues"
            )));
        }
        Ok(self.topics.put(topic)?)
    }

    fn once_settled(&self) -> Answer {
        let topics = Arc::clone(&self.topics);
        Answer::later(async move { topics.settled().await.map(|()| Frame::success()) })
    }

    pub fn get(&self, scope: QueueScope<'_>) -> Result<Answer, Refusal> {
        let mapping_detail =
            self.topics.mappings.get(scope.topic).filter(|_| scope.logical == Some(true));
        let topic = MappedTopic { topic: self.topics.get(scope.topic)?, mapping_detail };
        Ok(Frame::success().with_json(&topic)?.into())
    }

    pub fn list(&self, page: Page<'_>) -> Result<Answer, Refusal> {
        let (mut topics, mut mappings) = (self.topics.all(), self.topics.mappings.all());
        let total = paging::cut_to(page, &mut topics.topic_config_table, topics.data_version);
        mappings.topics.retain(|name, _| topics.topic_config_table.contains_key(name));
        let list = MappedTopics {
            topics,
            mapping_data_version: mappings.data_version,
            topic_queue_mapping_detail_map: mappings.topics,
        };
        let header = PageReply { topics: Some(total), groups: None };
        Ok(Frame::success().with_header(&header).with_json(&list)?.into())
    }

    pub fn list_system(&self) -> Result<Answer, Refusal> {
        let topic_list = self.topics.system_names().cloned().collect();
        Ok(Frame::success().with_json(&TopicList { broker_addr: None, topic_list })?.into())
    }

    /// The topics in which messages that were popped from `topic` wait to be delivered again.
    fn pop_retry_topics(&self, topic: &str) -> Vec<String> {
        let groups = self.offsets.groups_of(topic);
        let candidates = groups.iter().flat_map(|group| {
            [PopSource::RetryV1, PopSource::RetryV2].map(|source| source.topic(topic, group))
        });
        // `%RETRY%a_b` may as well be the ordinary retry topic of a group `a_b`.
        let is_a_groups_own =
            |name: &String| self.groups.get(&name[names::RETRY_PREFIX.len()..]).is_ok();
        candidates
            .filter(|name| self.topics.find(name).is_some() && !is_a_groups_own(name))
            .collect()
    }

    pub fn delete(&self, scope: TopicScope<'_>) -> Result<Answer, Refusal> {
        self.delete_several(Several {
            topic_list: vec![scope.topic.to_owned()],
            ..Several::default()
        })
    }

    pub fn delete_several(&self, several: Several) -> Result<Answer, Refusal> {
        if several.topic_list.is_empty() {
            return Err(Refusal::invalid("the request names no topic"));
        }
        let mut doomed = BTreeSet::new();
        for name in several.topic_list {
            self.topics.check_editable(&name)?;
            doomed.extend(self.pop_retry_topics(&name));
            doomed.insert(name);
        }
        Ok(self.delete_all(doomed))
    }

    pub(super) fn delete_all(&self, doomed: BTreeSet<String>) -> Answer {
        let Self { topics, offsets, orders, store, .. } = self.clone();
        // A task of its own, so that a tool that hangs up does not leave the job half done.
        let deletion = tokio::spawn(async move {
            doomed.iter().for_each(|name| topics.remove(name));
            // Offsets go first: kept past a crash, they would skip a new topic's first messages.
            let is_gone = |topic: &str, _: &str| doomed.contains(topic);
            orders.forget(is_gone);
            offsets.forget(is_gone);
            offsets.saved().await?;
            let deleted = tokio::task::spawn_blocking(move || {
                doomed.iter().try_for_each(|name| store.delete_topic(name))
            })
            .await;
            deleted.map_err(Refusal::system)?.map_err(Refusal::system)?;
            topics.settled().await.map(|()| Frame::success())
        });
        Answer::later(async move { deletion.await.map_err(Refusal::system)? })
    }
}
