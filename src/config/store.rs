//! Settings of the store.

use std::path::PathBuf;
use std::time::Duration;

use super::settings::Value;
use super::{ConfigError, Environment, RetentionConfig, Settings};
use crate::message::QueueId;

#[derive(Debug, Clone)]
pub struct StoreConfig {
    pub root: PathBuf,
    /// There is at least one.
    pub log_directories: Vec<PathBuf>,
    /// These hold log files too, but get no new ones.
    pub old_log_directories: Vec<PathBuf>,
    pub log_file_bytes: u64,
    pub queue_file_bytes: u64,
    pub batch_queue_file_bytes: u64,
    pub index_enabled: bool,
    pub light_queues: bool,
    pub index_slots: u32,
    pub index_entries: u32,
    pub flush: FlushMode,
    pub flush_interval: Duration,
    pub retention: RetentionConfig,
    /// Queue entries of delayed messages hold their due time, so the store must know the levels.
    pub delay_levels: DelayLevels,
}

impl StoreConfig {
    pub fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        settings.require("storeType", "default", "a store in RocksDB")?;
        settings.require("messageStorePlugIn", "", "a store plug-in")?;
        settings.require("enableDLegerCommitLog", "false", "DLedger")?;
        settings.require("configManagerVersion", "v1", "metadata in RocksDB")?;
        for key in ["timerRocksDBEnable", "transRocksDBEnable", "popConsumerKVServiceEnable"] {
            settings.require(key, "false", "state in RocksDB")?;
        }
        let root = settings.get("storePathRootDir", environment.home.join("store"))?;
        let Directories(log_directories) =
            settings.get("storePathCommitLog", Directories(vec![root.join("commitlog")]))?;
        let Directories(mut old_log_directories) =
            settings.get("readOnlyCommitLogStorePaths", Directories(Vec::new()))?;
        old_log_directories.retain(|directory| !log_directories.contains(directory));
        let java_max = i32::MAX as u64;
        let millis = Duration::from_millis;
        Ok(Self {
            root,
            log_directories,
            old_log_directories,
            log_file_bytes: settings.get_within(
                "mappedFileSizeCommitLog",
                1 << 30,
                4096..=java_max,
            )?,
            queue_file_bytes: settings
                .get_within("mappedFileSizeConsumeQueue", 6_000_000, 20..=java_max)?
                .next_multiple_of(20),
            batch_queue_file_bytes: settings
                .get_within("mapperFileSizeBatchConsumeQueue", 13_800_000, 46..=java_max)?
                .next_multiple_of(46),
            index_enabled: settings.get("messageIndexEnable", true)?,
            light_queues: settings.get("enableLmq", false)?
                & settings.get("enableMultiDispatch", false)?,
            index_slots: settings.get_within("maxHashSlotNum", 5_000_000, 1..=100_000_000)?,
            index_entries: settings.get_within("maxIndexNum", 20_000_000, 2..=100_000_000)?,
            flush: settings.get("flushDiskType", FlushMode::Sync)?,
            flush_interval: settings.get_within(
                "flushIntervalCommitLog",
                millis(500),
                millis(1)..=millis(3_600_000),
            )?,
            retention: RetentionConfig::read(settings)?,
            delay_levels: settings.get("messageDelayLevel", DelayLevels::default())?,
        })
    }

    pub(super) fn settings_that_permit_loss(&self) -> Vec<&'static str> {
        let async_flush = "flushDiskType=ASYNC_FLUSH: a power cut loses what was acknowledged since the last sync";
        let forced = "cleanFileForciblyEnable=true: a filling disk deletes messages before they expire, read or not";
        [
            (self.flush == FlushMode::Async, async_flush),
            (self.retention.force_percent.is_some(), forced),
        ]
        .into_iter()
        .filter_map(|(is_set, how)| is_set.then_some(how))
        .collect()
    }
}

/// Separated by commas.
struct Directories(Vec<PathBuf>);

impl Value for Directories {
    fn read(text: &str) -> Result<Self, String> {
        if text.contains('，') {
            return Err("separate several directories with an ASCII comma".into());
        }
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        let mut directories = names.map(PathBuf::read).collect::<Result<Vec<_>, _>>()?;
        directories.sort();
        directories.dedup();
        if directories.is_empty() {
            Err("expected a directory".into())
        } else {
            Ok(Self(directories))
        }
    }

    fn show(&self) -> String {
        self.0.iter().map(PathBuf::show).collect::<Vec<_>>().join(",")
    }
}

/// When a message is acknowledged and shown to consumers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlushMode {
    /// Once the device has it.
    Sync,
    /// Once the kernel has it.
    Async,
}

impl Value for FlushMode {
    fn read(text: &str) -> Result<Self, String> {
        let found = [Self::Sync, Self::Async]
            .into_iter()
            .find(|mode| mode.show().eq_ignore_ascii_case(text));
        found.ok_or_else(|| "expected SYNC_FLUSH or ASYNC_FLUSH".into())
    }

    fn show(&self) -> String {
        match self {
            Self::Sync => "SYNC_FLUSH".into(),
            Self::Async => "ASYNC_FLUSH".into(),
        }
    }
}

const DELAY_UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];
const MAX_DELAY_LEVELS: usize = 1024;

/// The delays of `messageDelayLevel`. Level 1 waits in queue 0. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DelayLevels(Vec<Duration>);

impl DelayLevels {
    pub fn count(&self) -> QueueId {
        self.0.len() as QueueId
    }

    /// A queue past the last level, left from a longer list, waits as long as the last.
    pub fn of_queue(&self, queue_id: QueueId) -> Duration {
        self.0[queue_id.min(self.count() - 1) as usize]
    }
}

impl Default for DelayLevels {
    fn default() -> Self {
        let seconds =
            [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
        Self(seconds.map(Duration::from_secs).into())
    }
}

impl std::str::FromStr for DelayLevels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(text)
    }
}

impl Value for DelayLevels {
    fn read(text: &str) -> Result<Self, String> {
        let delay = |word: &str| {
            DELAY_UNITS.iter().find_map(|&(unit, seconds)| {
                let count: u32 =
                    word.strip_suffix([unit, unit.to_ascii_uppercase()])?.parse().ok()?;
                Some(Duration::from_secs(u64::from(count) * seconds))
            })
        };
        let levels: Option<Vec<_>> = text.split_whitespace().map(delay).collect();
        let levels = levels.filter(|levels| (1..=MAX_DELAY_LEVELS).contains(&levels.len()));
        levels
            .map(Self)
            .ok_or_else(|| format!("expected up to {MAX_DELAY_LEVELS} delays such as 1s 5m 2h 1d"))
    }

    fn show(&self) -> String {
        let word = |delay: &Duration| {
            let whole = DELAY_UNITS
                .into_iter()
                .find(|(_, seconds)| delay.as_secs().max(1).is_multiple_of(*seconds));
            let (unit, seconds) = whole.unwrap_or(('s', 1));
            format!("{}{unit}", delay.as_secs() / seconds)
        };
        self.0.iter().map(word).collect::<Vec<_>>().join(" ")
    }
}
