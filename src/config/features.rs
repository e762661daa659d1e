//! Settings of timers, transactions and POP.

use std::time::Duration;

use super::{ConfigError, Settings};
use crate::clock::EpochMillis;
use crate::message::names::PopSource;

const DAY_MS: u64 = 86_400_000;

#[derive(Debug, Clone, Copy)]
pub struct TimerConfig {
    pub enabled: bool,
    /// The length of a slot. It is how timers are filed, not how precisely they fire.
    pub precision_ms: i64,
    pub max_delay_ms: i64,
    pub roll_window_ms: i64,
    pub log_file_bytes: u64,
    pub recall: bool,
    pub recall_keys_have_topic: bool,
}

impl TimerConfig {
    pub(super) fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        let precision_ms = settings.get_within("timerPrecisionMs", 1000_u64, 1..=1000)?;
        let roll_slots =
            settings.get_within("timerRollWindowSlot", 172_800, 2..=7 * DAY_MS / precision_ms)?;
        Ok(Self {
            enabled: settings.get("timerWheelEnable", true)?,
            precision_ms: precision_ms.cast_signed(),
            max_delay_ms: i64::from(settings.get("timerMaxDelaySec", 3 * 86_400_u32)?) * 1000,
            roll_window_ms: (roll_slots * precision_ms).cast_signed(),
            log_file_bytes: settings.get_within(
                "mappedFileSizeTimerLog",
                100 << 20,
                128..=i32::MAX as u64,
            )?,
            recall: settings.get("recallMessageEnable", true)?,
            recall_keys_have_topic: settings.get("appendTopicForTimerDeleteKey", false)?,
        })
    }

    /// When the slot begins that `time` lies in.
    pub fn slot_around(&self, time: EpochMillis) -> EpochMillis {
        time - time.rem_euclid(self.precision_ms)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct TransactionConfig {
    /// How long a producer has before it is asked.
    pub timeout: Duration,
    pub check_interval: Duration,
    pub max_checks: u32,
}

impl TransactionConfig {
    pub(super) fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        Ok(Self {
            timeout: settings.get("transactionTimeOut", Duration::from_secs(6))?,
            check_interval: settings
                .get("transactionCheckInterval", Duration::from_secs(30))?
                .max(Duration::from_millis(10)),
            max_checks: settings.get("transactionCheckMax", 15)?,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct PopConfig {
    pub enabled: bool,
    pub revive_queues: u32,
    retry_topic_v2: bool,
    also_reads_v1: bool,
    pub separate_retry_queues: bool,
    pub shows_retry_topic: bool,
    /// The share of pops that read the retry topic before the topic itself.
    pub retries_first_percent: u32,
    pub retries_first_percent_by_priority: u32,
    pub higher_queue_first: bool,
    pub pop_by_default: bool,
    pub default_sharing: i32,
}

impl PopConfig {
    pub(super) fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        let mode =
            settings.get("defaultMessageRequestMode", "PULL".to_owned())?.to_ascii_uppercase();
        if mode != "PULL" && mode != "POP" {
            return Err(settings.refuse("defaultMessageRequestMode", "expected PULL or POP"));
        }
        Ok(Self {
            // Its journal is made of timers.
            enabled: settings.get("timerWheelEnable", true)?,
            revive_queues: settings.get_within("reviveQueueNum", 8, 1..=512)?,
            retry_topic_v2: settings.get("enableRetryTopicV2", false)?,
            also_reads_v1: settings.get("retrieveMessageFromPopRetryTopicV1", true)?,
            separate_retry_queues: settings.get("useSeparateRetryQueue", false)?,
            shows_retry_topic: settings.get("popResponseReturnActualRetryTopic", false)?,
            retries_first_percent: settings.get_within("popFromRetryProbability", 20, 0..=100)?,
            retries_first_percent_by_priority: settings.get_within(
                "popFromRetryProbabilityForPriority",
                0,
                0..=100,
            )?,
            higher_queue_first: settings.get("priorityOrderAsc", true)?,
            pop_by_default: mode == "POP",
            default_sharing: settings.get("defaultPopShareQueueNum", -1)?,
        })
    }

    /// Where expired messages go.
    pub fn retry_source(&self) -> PopSource {
        if self.retry_topic_v2 { PopSource::RetryV2 } else { PopSource::RetryV1 }
    }

    /// Where they are read from.
    pub fn retry_sources(&self) -> impl Iterator<Item = PopSource> {
        [self.retry_source()]
            .into_iter()
            .chain((self.retry_topic_v2 && self.also_reads_v1).then_some(PopSource::RetryV1))
    }
}
