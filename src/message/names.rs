//! Rules for topic and group names, and the names that RocketMQ reserves.
//!
//! A topic name becomes a directory name, so nothing is stored under one that fails the check.

pub const AUTO_CREATE_TOPIC: &str = "TBW102";
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const OP_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
pub const CHECK_MAX_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
pub const SELF_TEST_TOPIC: &str = "SELF_TEST_TOPIC";
pub const OFFSET_MOVED_TOPIC: &str = "OFFSET_MOVED_EVENT";
pub const BENCHMARK_TOPIC: &str = "BenchmarkTest";
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
pub const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
pub const SYSTEM_PREFIX: &str = "rmq_sys_";
const REVIVE_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
pub const MEMBER_TOPIC_PREFIX: &str = "rmq_sys_SYNC_BROKER_MEMBER_";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// Light queues, and the groups that read them, exist without being created.
pub const LIGHT_PREFIX: &str = "%LMQ%";
/// The group that tools read with; it exists on every broker.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

const MAX_TOPIC_LEN: usize = 127;
pub const MAX_GROUP_TOPIC_LEN: usize = 255;
const MAX_GROUP_LEN: usize = 120;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {0} name is empty")]
    Empty(&'static str),
    #[error("the {kind} name has {len} characters; the most is {max}")]
    TooLong { kind: &'static str, len: usize, max: usize },
    #[error("the {kind} name {name:?} may hold only letters, digits and % | _ -")]
    IllegalCharacter { kind: &'static str, name: String },
}

pub fn check_topic(name: &str) -> Result<(), NameError> {
    let of_group = name.starts_with(RETRY_PREFIX) || name.starts_with(DEAD_LETTER_PREFIX);
    check("topic", name, if of_group { MAX_GROUP_TOPIC_LEN } else { MAX_TOPIC_LEN })
}

pub fn check_group(name: &str) -> Result<(), NameError> {
    check("group", name, MAX_GROUP_LEN)
}

fn check(kind: &'static str, name: &str, max: usize) -> Result<(), NameError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    match name.len() {
        0 => Err(NameError::Empty(kind)),
        len if len > max => Err(NameError::TooLong { kind, len, max }),
        _ if name.bytes().all(legal) => Ok(()),
        _ => Err(NameError::IllegalCharacter { kind, name: name.to_owned() }),
    }
}

/// Topics whose records steer the broker itself, so that no client may write to them.
pub fn is_closed_to_producers(topic: &str) -> bool {
    matches!(
        topic,
        SCHEDULE_TOPIC
            | TIMER_TOPIC
            | HALF_TOPIC
            | OP_TOPIC
            | CHECK_MAX_TOPIC
            | SELF_TEST_TOPIC
            | OFFSET_MOVED_TOPIC
    ) || topic.starts_with(REVIVE_PREFIX)
}

/// Those of the closed topics to which a Java slave that acts as master sends its own records.
pub fn takes_escapes(topic: &str) -> bool {
    topic == TIMER_TOPIC || topic.starts_with(REVIVE_PREFIX)
}

/// The least that a name in a stored record must be, whichever broker accepted it.
pub fn is_directory_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name.len() <= MAX_GROUP_TOPIC_LEN
        && !name.contains(['/', '\0'])
}
/// Light queues are named after MQTT topics, so they may hold more characters than a topic.
pub fn is_light_name(name: &str) -> bool {
    let is_legal =
        |character: char| !character.is_control() && !matches!(character, '/' | '@' | ',');
    name.starts_with(LIGHT_PREFIX)
        && name.len() <= MAX_GROUP_TOPIC_LEN
        && name.chars().all(is_legal)
}

/// Whether a record of `topic` goes into the light queues that it names. A copy that waits or is
/// retried does not, or they would get the message twice.
pub fn feeds_light_queues(topic: &str) -> bool {
    !is_closed_to_producers(topic)
        && ![RETRY_PREFIX, DEAD_LETTER_PREFIX, SYSTEM_PREFIX]
            .iter()
            .any(|prefix| topic.starts_with(prefix))
}

/// The topic whose popped messages come back to `group` through `topic`, if that is such a one.
pub fn origin_of<'a>(topic: &'a str, group: &str) -> Option<&'a str> {
    topic.strip_prefix(RETRY_PREFIX)?.strip_prefix(group)?.strip_prefix(['_', '+'])
}

pub fn member_topic(broker_name: &str) -> String {
    format!("{MEMBER_TOPIC_PREFIX}{broker_name}")
}

pub fn revive_topic(cluster: &str) -> String {
    format!("{REVIVE_PREFIX}{cluster}")
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

/// Where a popped message was read from. The numbers are those in a handle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PopSource {
    Topic = 0,
    RetryV1 = 1,
    RetryV2 = 2,
}

impl PopSource {
    pub fn topic(self, topic: &str, group: &str) -> String {
        match self {
            Self::Topic => topic.to_owned(),
            Self::RetryV1 => [RETRY_PREFIX, group, "_", topic].concat(),
            Self::RetryV2 => [RETRY_PREFIX, group, "+", topic].concat(),
        }
    }
}
pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The group that owns a retry topic, named `%RETRY%group` or `%RETRY%group+topic`.
pub fn group_of_retry_topic(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)?.split('+').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_directory() {
        for name in ["../x", "a/b", ".", "a b", "a\0", "主题", "a@b"] {
            assert!(matches!(check_topic(name), Err(NameError::IllegalCharacter { .. })), "{name}");
        }
    }

    #[test]
    fn only_topics_of_a_group_may_pass_127_characters() {
        assert_eq!(check_topic(&"t".repeat(127)), Ok(()));
        assert!(check_topic(&"t".repeat(128)).is_err());
        assert_eq!(check_topic(&retry_topic(&"g".repeat(248))), Ok(()));
        assert!(check_topic(&retry_topic(&"g".repeat(249))).is_err());
    }
}
