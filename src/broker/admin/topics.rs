//! Creating, listing and deleting topics.

use std::sync::Arc;

use crate::broker::attributes;
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::broker::pop::Orders;
use crate::broker::topics::Topics;
use crate::message::names::{self, PopSource};
use crate::protocol::admin::CreateTopic;
use crate::protocol::metadata::{TopicConfig, TopicFilterType};
use crate::protocol::routing::TopicScope;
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
}

impl TopicAdmin {
    pub fn put(&self, request: CreateTopic<'_>) -> Result<Answer, Refusal> {
        self.topics.check_editable(request.topic)?;
        let current = self
            .topics
            .get(request.topic)
            .map(|topic| topic.attributes.clone())
            .unwrap_or_default();
        self.topics.put(TopicConfig {
            attributes: attributes::apply(
                attributes::OF_TOPICS,
                current,
                attributes::split_changes(request.attributes),
            )?,
            order: request.order,
            perm: request.perm,
            read_queue_nums: request.read_queues,
            topic_filter_type: if request.filter_type == "MULTI_TAG" {
                TopicFilterType::MultiTag
            } else {
                TopicFilterType::SingleTag
            },
            topic_name: request.topic.to_owned(),
            topic_sys_flag: request.sys_flag,
            write_queue_nums: request.write_queues,
        })?;
        let topics = Arc::clone(&self.topics);
        Ok(Answer::later(async move { topics.settled().await.map(|()| Frame::success()) }))
    }

    pub fn get(&self, scope: TopicScope<'_>) -> Result<Answer, Refusal> {
        Ok(Frame::success().with_json(&self.topics.get(scope.topic)?)?.into())
    }

    /// Clients that ask for pages take a reply without a total as complete.
    pub fn list(&self) -> Result<Answer, Refusal> {
        Ok(Frame::success().with_json(&self.topics.all())?.into())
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
        self.topics.check_editable(scope.topic)?;
        let mut doomed = self.pop_retry_topics(scope.topic);
        doomed.push(scope.topic.to_owned());
        let Self { topics, offsets, orders, store, .. } = self.clone();
        // A task of its own, so that a tool that hangs up does not leave the job half done.
        let deletion = tokio::spawn(async move {
            doomed.iter().for_each(|name| topics.remove(name));
            // Offsets go first: kept past a crash, they would skip a new topic's first messages.
            let is_gone = |topic: &str, _: &str| doomed.iter().any(|name| name == topic);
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
        Ok(Answer::later(async move { deletion.await.map_err(Refusal::system)? }))
    }
}
