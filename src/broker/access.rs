//! Whether a group may read a queue, and with what filter. Pull and POP ask the same questions.

use std::sync::Arc;

use super::groups::Groups;
use super::role::Role;
use super::topics::Topics;
use crate::config::Live;
use crate::filter::{Filter, FilterError};
use crate::protocol::metadata::{GroupConfig, TopicConfig, permission};
use crate::protocol::{Refusal, response};

impl From<FilterError> for Refusal {
    fn from(error: FilterError) -> Self {
        Refusal::new(response::SUBSCRIPTION_PARSE_FAILED, error)
    }
}

#[derive(Debug, Clone)]
pub struct Access {
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub role: Arc<Role>,
    pub live: Live,
}

impl Access {
    /// In Java's order, because a client acts on the first refusal. `None` stands for all queues.
    pub fn to_read(
        &self,
        group_name: &str,
        topic_name: &str,
        queue_id: Option<i32>,
    ) -> Result<(Arc<GroupConfig>, Arc<TopicConfig>), Refusal> {
        let forbid = |cause: String| Err(Refusal::new(response::NO_PERMISSION, cause));
        let tuning = self.live.load();
        self.role.check_reads(tuning.slave_reads)?;
        if tuning.permission & permission::READ == 0 {
            return forbid("the broker serves no messages (brokerPermission)".into());
        }
        let group = self.groups.get_or_create(group_name)?;
        if !group.consume_enable {
            return forbid(format!("consuming is turned off for group {group_name}"));
        }
        let topic = self.topics.get(topic_name)?;
        if topic.perm & permission::READ == 0 {
            return forbid(format!("topic {topic_name} is not readable"));
        }
        let count = topic.read_queue_nums;
        if let Some(id) = queue_id.filter(|id| id.cast_unsigned() >= count) {
            return Err(Refusal::invalid(format!(
                "queue {id} is not among the {count} readable queues of topic {topic_name}"
            )));
        }
        if self.groups.is_barred(group_name, topic_name) {
            return forbid(format!("group {group_name} is barred from topic {topic_name}"));
        }
        Ok((group, topic))
    }

    pub fn filter(&self, expression_type: &str, expression: &str) -> Result<Arc<Filter>, Refusal> {
        self.allow(Filter::parse(expression_type, expression).map(Arc::new))
    }

    pub fn allow(&self, parsed: Result<Arc<Filter>, FilterError>) -> Result<Arc<Filter>, Refusal> {
        let filter = parsed?;
        if filter.reads_properties() && !self.live.load().sql_filters {
            return Err(Refusal::system("filtering by SQL92 is turned off (enablePropertyFilter)"));
        }
        Ok(filter)
    }
}
