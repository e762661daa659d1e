//! Settings of the nameserver.

use std::path::PathBuf;
use std::time::Duration;

use super::{ConfigError, Environment, ListenConfig, Settings};

#[derive(Debug, Clone)]
pub struct NamesrvConfig {
    pub listen: ListenConfig,
    pub kv_path: PathBuf,
    pub scan_interval: Duration,
    /// For how long after its start the nameserver refuses route requests, while brokers register.
    pub warm_up: Duration,
    pub rules: RoutingRules,
}

impl NamesrvConfig {
    pub fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        let warm_up = Duration::from_secs(settings.get("waitSecondsForService", 45_u32)?.into());
        let scan_interval = settings.get("scanNotActiveBrokerInterval", Duration::from_secs(5))?;
        Ok(Self {
            listen: ListenConfig::read(settings, 9876)?,
            kv_path: settings
                .get("kvConfigPath", environment.home.join("namesrv/kvConfig.json"))?,
            scan_interval: scan_interval.max(Duration::from_millis(10)),
            warm_up: if settings.get("needWaitForService", false)? {
                warm_up
            } else {
                Duration::ZERO
            },
            rules: RoutingRules::read(settings)?,
        })
    }
}

/// The settings that a request may change at run time, and no others.
#[derive(Debug, Clone, Copy)]
pub struct RoutingRules {
    pub order_topics_in_routes: bool,
    pub order_topics_to_brokers: bool,
    pub acting_master: bool,
    pub notify_lowest_id: bool,
    pub registration_deletes_topics: bool,
    pub list_all_topics: bool,
    pub list_cluster_topics: bool,
}

impl RoutingRules {
    pub fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        Ok(Self {
            order_topics_in_routes: settings.get("orderMessageEnable", false)?,
            order_topics_to_brokers: settings.get("returnOrderTopicConfigToBroker", true)?,
            acting_master: settings.get("supportActingMaster", false)?,
            notify_lowest_id: settings.get("notifyMinBrokerIdChanged", false)?,
            registration_deletes_topics: settings
                .get("deleteTopicWithBrokerRegistration", false)?,
            list_all_topics: settings.get("enableAllTopicList", true)?,
            list_cluster_topics: settings.get("enableTopicList", true)?,
        })
    }
}
