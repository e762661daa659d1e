//! When log files are deleted, and how full the disk may get.

use std::time::Duration;

use super::settings::Value;
use super::{ConfigError, Settings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetentionConfig {
    pub age: Duration,
    /// Expired files go during these hours,
    pub hours: Hours,
    /// and at any hour once the disk is fuller than this.
    pub delete_percent: u32,
    /// Past this the oldest files go whatever their age, if that is allowed at all.
    pub force_percent: Option<u32>,
    /// Past this producers are refused.
    pub refuse_percent: u32,
    pub interval: Duration,
}

impl RetentionConfig {
    pub fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        let force_percent = settings.get_within("diskSpaceCleanForciblyRatio", 85, 1..=100)?;
        let hours: u32 = settings.get("fileReservedTime", 72)?;
        Ok(Self {
            age: Duration::from_secs(u64::from(hours) * 3600),
            hours: settings.get("deleteWhen", Hours(1 << 4))?,
            delete_percent: settings.get_within("diskMaxUsedSpaceRatio", 75, 1..=100)?,
            force_percent: settings.get("cleanFileForciblyEnable", false)?.then_some(force_percent),
            refuse_percent: settings.get_within("diskSpaceWarningLevelRatio", 90, 1..=100)?,
            interval: settings
                .get("cleanResourceInterval", Duration::from_secs(10))?
                .max(Duration::from_millis(10)),
        })
    }
}

/// Hours of the local day, a bit each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hours(u32);

impl Hours {
    pub fn contains(self, hour: i8) -> bool {
        self.0 >> hour & 1 == 1
    }
}

impl Value for Hours {
    fn read(text: &str) -> Result<Self, String> {
        let words = text.split(';').map(str::trim).filter(|word| !word.is_empty());
        // Java takes any number, so some files say 24 or 99 for "never".
        let bit = |hour: u32| if hour < 24 { 1 << hour } else { 0 };
        let bits =
            words.map(str::parse).try_fold(0, |bits, hour| hour.map(|hour| bits | bit(hour)));
        bits.map(Self).map_err(|_| "expected hours of the day, such as 04 or 04;16".into())
    }

    fn show(&self) -> String {
        let hours: Vec<_> =
            (0..24).filter(|hour| self.contains(*hour)).map(|hour| format!("{hour:02}")).collect();
        if hours.is_empty() { "24".into() } else { hours.join(";") }
    }
}
