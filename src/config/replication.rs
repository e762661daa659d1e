//! Settings of a broker's place in its group, and of the copying between master and slaves.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;

use super::settings::Value;
use super::{ConfigError, RegistrationConfig, Settings, networks};

#[derive(Debug, Clone)]
pub struct ReplicationConfig {
    pub mode: ReplicationMode,
    /// `None` for the one above the broker's.
    pub port: Option<u16>,
    /// Who may copy the log beside the group's members, where access is controlled.
    pub allowed_peers: Vec<IpNet>,
    pub link: LinkConfig,
    pub copies: Copies,
    pub acting: Option<ActingConfig>,
    /// How many members must grant the lock on a queue.
    pub lock_quorum: usize,
}

#[derive(Debug, Clone)]
pub enum ReplicationMode {
    Master,
    Slave { id: u64, master_ha_address: Option<String> },
    Controlled(FailoverConfig),
}

#[derive(Debug, Clone, Copy)]
pub struct LinkConfig {
    pub heartbeat_interval: Duration,
    /// A link that is silent for this long is closed.
    pub silence_limit: Duration,
    /// A slave that is further behind is not counted on.
    pub max_gap_bytes: u64,
}

/// How many copies a message needs before it is acknowledged. Each count includes the master.
#[derive(Debug, Clone, Copy)]
pub struct Copies {
    pub awaited: usize,
    /// With fewer live replicas a send is refused, and not stored.
    pub required: usize,
    /// Whether `awaited` sinks to the number that is alive.
    pub adapts: bool,
    /// Every member of the sync-state set is awaited, and before that no consumer sees a message.
    pub awaits_set: bool,
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct FailoverConfig {
    pub controllers: Vec<String>,
    pub heartbeat_interval: Duration,
    pub heartbeat_timeout: Duration,
    pub poll_interval: Duration,
    pub election_priority: i32,
    /// A member that has not caught up for this long leaves the set.
    pub max_lag: Duration,
    pub is_learner: bool,
    pub starts_at_last_file: bool,
    pub epoch_file: PathBuf,
    pub identity_file: PathBuf,
}

/// A slave stands in for a missing master.
#[derive(Debug, Clone, Copy)]
pub struct ActingConfig {
    pub escapes: bool,
    /// A returning master first takes the progress that its slaves have made.
    pub takes_progress_back: bool,
    pub heartbeat_interval: Duration,
    /// After this much silence a nameserver drops the broker.
    pub lease: Duration,
    pub poll_interval: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum BrokerRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

impl Value for BrokerRole {
    fn read(text: &str) -> Result<Self, String> {
        let mut roles = [Self::AsyncMaster, Self::SyncMaster, Self::Slave].into_iter();
        let found = roles.find(|role| role.show().eq_ignore_ascii_case(text));
        found.ok_or_else(|| "expected ASYNC_MASTER, SYNC_MASTER or SLAVE".into())
    }

    fn show(&self) -> String {
        match self {
            Self::AsyncMaster => "ASYNC_MASTER",
            Self::SyncMaster => "SYNC_MASTER",
            Self::Slave => "SLAVE",
        }
        .into()
    }
}

fn period(
    settings: &mut Settings,
    key: &'static str,
    millis: u64,
) -> Result<Duration, ConfigError> {
    let range = Duration::from_millis(1)..=Duration::from_secs(86_400);
    settings.get_within(key, Duration::from_millis(millis), range)
}

impl ReplicationConfig {
    pub fn read(settings: &mut Settings, root: &Path) -> Result<Self, ConfigError> {
        let role = settings.get("brokerRole", BrokerRole::AsyncMaster)?;
        // Java forces the id of a master to 0 too, and writes -1 while a controller has given none.
        let id: i64 = settings.get("brokerId", 0)?;
        let master_ha_address = Some(settings.get("haMasterAddress", String::new())?);
        let master_ha_address = master_ha_address.filter(|address| !address.is_empty());
        let failover = FailoverConfig::read(settings, root)?;
        let is_controlled = settings.get("enableControllerMode", false)?;
        let mode = match role {
            _ if is_controlled && failover.controllers.is_empty() => {
                return Err(settings.refuse("enableControllerMode", "controllerAddr is not set"));
            }
            _ if is_controlled => ReplicationMode::Controlled(failover),
            BrokerRole::Slave if id <= 0 => {
                return Err(settings.refuse("brokerRole", "a slave needs a brokerId above 0"));
            }
            BrokerRole::Slave => {
                ReplicationMode::Slave { id: id.unsigned_abs(), master_ha_address }
            }
            _ => ReplicationMode::Master,
        };

        let total: usize = settings.get_within("totalReplicas", 1, 1..=64)?;
        let acting = ActingConfig {
            escapes: settings.get("enableRemoteEscape", false)?,
            takes_progress_back: !settings.get("skipPreOnline", false)? && total > 1,
            heartbeat_interval: period(settings, "brokerHeartbeatInterval", 1000)?,
            lease: period(settings, "brokerNotActiveTimeoutMillis", 10_000)?,
            poll_interval: period(settings, "syncBrokerMemberGroupPeriod", 1000)?,
        };
        let may_act = settings.get("enableSlaveActingMaster", false)? && !is_controlled;
        Ok(Self {
            copies: Copies::read(settings, role == BrokerRole::SyncMaster, is_controlled, may_act)?,
            mode,
            port: Some(settings.get("haListenPort", 0)?).filter(|port| *port != 0),
            allowed_peers: networks(settings, "haAllowedPeers")?,
            link: LinkConfig {
                heartbeat_interval: period(settings, "haSendHeartbeatInterval", 5000)?,
                silence_limit: period(settings, "haHousekeepingInterval", 20_000)?,
                max_gap_bytes: settings.get("haMaxGapNotInSync", 256 << 20)?,
            },
            acting: may_act.then_some(acting),
            lock_quorum: if settings.get("lockInStrictMode", false)? { total / 2 + 1 } else { 1 },
        })
    }

    pub fn failover(&self) -> Option<&FailoverConfig> {
        match &self.mode {
            ReplicationMode::Controlled(failover) => Some(failover),
            _ => None,
        }
    }

    /// The setting in force that lets a failover lose acknowledged messages, with how.
    pub(super) fn setting_that_permits_loss(&self, settings: &Settings) -> Option<&'static str> {
        match self.mode {
            ReplicationMode::Controlled(_) if !self.copies.awaits_set => Some(
                "allAckInSyncStateSet=false: a failover loses what was acknowledged and not yet copied",
            ),
            ReplicationMode::Master
                if self.copies.awaited == 1
                    && settings.effective("brokerRole") == Some("SYNC_MASTER") =>
            {
                Some("inSyncReplicas=1: this SYNC_MASTER waits for no slave")
            }
            _ => None,
        }
    }
}

impl Copies {
    fn read(
        settings: &mut Settings,
        is_sync: bool,
        is_controlled: bool,
        may_act: bool,
    ) -> Result<Self, ConfigError> {
        let default = if is_sync && !is_controlled { 2 } else { 1 };
        let awaited = settings.get_within("inSyncReplicas", default, 1..=64)?;
        let least = settings.get_within("minInSyncReplicas", 1, 1..=64)?;
        let adapts = settings.get("enableAutoInSyncReplicas", false)? && may_act;
        let awaits_set = settings.get("allAckInSyncStateSet", true)? && is_controlled;
        let (awaited, required) = match () {
            () if is_controlled => (if awaits_set { 1 } else { awaited }, least),
            () if !is_sync => (1, 1),
            () if adapts => (awaited, least.min(awaited)),
            () => (awaited, if may_act { awaited } else { 1 }),
        };
        let timeout = period(settings, "slaveTimeout", 3000)?;
        Ok(Self { awaited, required, adapts, awaits_set, timeout })
    }
}

impl FailoverConfig {
    fn read(settings: &mut Settings, root: &Path) -> Result<Self, ConfigError> {
        let controllers = settings.get("controllerAddr", String::new())?;
        let heartbeat_timeout = period(settings, "controllerHeartBeatTimeoutMills", 2500)?;
        Ok(Self {
            controllers: RegistrationConfig::split_addresses(&controllers)
                .map_err(|problem| settings.refuse("controllerAddr", problem))?,
            heartbeat_interval: period(settings, "brokerHeartbeatInterval", 1000)?
                .min(heartbeat_timeout / 5),
            heartbeat_timeout,
            poll_interval: period(settings, "syncBrokerMetadataPeriod", 1000)?,
            election_priority: settings.get("brokerElectionPriority", i32::MAX)?,
            max_lag: period(settings, "haMaxTimeSlaveNotCatchup", 3000)?,
            is_learner: settings.get("asyncLearner", false)?,
            starts_at_last_file: settings.get("syncFromLastFile", false)?,
            epoch_file: settings.get("storePathEpochFile", root.join("epochFileCheckpoint"))?,
            identity_file: settings.get("storePathBrokerIdentity", root.join("brokerIdentity"))?,
        })
    }
}
