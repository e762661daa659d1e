//! Settings of the broker, from `broker.conf`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::{
    ConfigError, Environment, ListenConfig, PopConfig, Settings, StoreConfig, TimerConfig,
    TransactionConfig,
};
use crate::message::names;

/// A reply must fit the 16 MiB frame that stock clients accept, with its header and properties.
const MAX_BODY_BYTES: usize = (16 << 20) - (64 << 10);

#[derive(Debug, Clone)]
pub struct BrokerConfig {
    pub identity: Identity,
    pub listen: ListenConfig,
    pub registration: RegistrationConfig,
    pub topics: TopicsConfig,
    pub send: SendConfig,
    pub pull: PullConfig,
    pub store: StoreConfig,
    pub timers: TimerConfig,
    pub transactions: TransactionConfig,
    pub pop: PopConfig,
    pub sql_filters: bool,
    pub reset_on_server: bool,
    pub store_replies: bool,
    pub auto_create_groups: bool,
    pub notify_member_changes: bool,
    pub offset_save_interval: Duration,
}

#[derive(Debug, Clone)]
pub struct Identity {
    pub cluster: String,
    pub name: String,
    /// As routes give it to clients; may be a host name.
    pub host: String,
    pub ip: IpAddr,
    pub ha_host: String,
    /// Read and write bits, which mask those of every topic.
    pub permission: u32,
}

#[derive(Debug, Clone)]
pub struct RegistrationConfig {
    pub nameservers: Vec<String>,
    pub period: Duration,
    /// For nameservers that drop whatever topic a registration leaves out.
    pub always_whole: bool,
}

#[derive(Debug, Clone)]
pub struct TopicsConfig {
    pub auto_create: bool,
    pub default_queues: u32,
    pub cluster_topic: bool,
    pub broker_topic: bool,
    pub trace_topic: Option<String>,
    pub protect_system_topics: bool,
}

#[derive(Debug, Clone)]
pub struct SendConfig {
    pub max_body_bytes: usize,
    pub flush_timeout: Duration,
    pub region: String,
    pub trace_on: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct PullConfig {
    /// How long every pull is held when long polling is off.
    pub short_poll: Option<Duration>,
    pub max_messages: usize,
    pub max_bytes: usize,
    /// A new group starts at a queue's first message only if that is this close to the log's end.
    pub recent_log_bytes: u64,
}

impl BrokerConfig {
    pub fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        for key in ["aclEnable", "authenticationEnabled", "authorizationEnabled"] {
            settings.require(key, "false", "access control")?;
        }
        settings.require("brokerRole", "ASYNC_MASTER", "replication")?;
        settings.require("enableControllerMode", "false", "controller mode")?;
        settings.require("fetchNamesrvAddrByAddressServer", "false", "an address server")?;
        let listen = ListenConfig::read(settings, 10911)?;
        if matches!(listen.address.port(), 1 | 2) {
            return Err(settings.refuse("listenPort", "the broker also listens 2 below this port"));
        }
        let millis = Duration::from_millis;
        Ok(Self {
            identity: Identity::read(settings, environment, listen.address)?,
            listen,
            registration: RegistrationConfig::read(settings, environment)?,
            topics: TopicsConfig::read(settings)?,
            send: SendConfig {
                max_body_bytes: settings
                    .get_within("maxMessageSize", 4 << 20, 1..=i32::MAX as usize)?
                    .min(MAX_BODY_BYTES),
                flush_timeout: settings.get("syncFlushTimeout", millis(5000))?,
                region: settings.get("regionId", "DefaultRegion".to_owned())?,
                trace_on: settings.get("traceOn", true)?,
            },
            pull: PullConfig::read(settings, environment)?,
            store: StoreConfig::read(settings, environment)?,
            timers: TimerConfig::read(settings)?,
            transactions: TransactionConfig::read(settings)?,
            pop: PopConfig::read(settings)?,
            sql_filters: settings.get("enablePropertyFilter", true)?,
            reset_on_server: settings.get("useServerSideResetOffset", true)?,
            store_replies: settings.get("storeReplyMessageEnable", true)?,
            auto_create_groups: settings.get("autoCreateSubscriptionGroup", true)?,
            notify_member_changes: settings.get("notifyConsumerIdsChangedEnable", true)?,
            offset_save_interval: settings
                .get("flushConsumerOffsetInterval", millis(5000))?
                .max(millis(10)),
        })
    }
}

impl Identity {
    fn read(
        settings: &mut Settings,
        environment: &Environment,
        listen: SocketAddr,
    ) -> Result<Self, ConfigError> {
        // Nobody could reach the detected address of a broker that is bound to another.
        let detected =
            Some(listen.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(environment.host_ip);
        let host: String = settings.get("brokerIP1", detected.to_string())?;
        let resolved = (host.trim_matches(['[', ']']), 0).to_socket_addrs();
        let resolved = resolved.map_err(|error| settings.refuse("brokerIP1", error.to_string()))?;
        let ip = resolved.min_by_key(SocketAddr::is_ipv6).map(|address| address.ip());
        // Java forces the id of a master to 0 too.
        settings.get("brokerId", 0_u64)?;
        Ok(Self {
            cluster: settings.get("brokerClusterName", "DefaultCluster".to_owned())?,
            name: settings.get("brokerName", environment.host_name.clone())?,
            ip: ip.ok_or_else(|| settings.refuse("brokerIP1", "the name has no address"))?,
            ha_host: settings.get("brokerIP2", host.clone())?,
            host,
            permission: settings.get_within("brokerPermission", 6, 0..=7)?,
        })
    }
}

impl RegistrationConfig {
    fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        let list: String = settings.get("namesrvAddr", environment.namesrv_addresses.clone())?;
        let period = settings.get("registerNameServerPeriod", Duration::from_secs(30))?;
        Ok(Self {
            nameservers: Self::split_addresses(&list)
                .map_err(|problem| settings.refuse("namesrvAddr", problem))?,
            period: period.clamp(Duration::from_secs(10), Duration::from_secs(60)),
            always_whole: settings.get("enableSingleTopicRegister", false)?,
        })
    }

    /// Reads `host:port;host:port`.
    pub fn split_addresses(list: &str) -> Result<Vec<String>, String> {
        let check = |address: &str| match address.rsplit_once(':') {
            Some((host, port))
                if !host.is_empty()
                    && !host.contains([',', ' ', '/', '"', '；'])
                    && port.parse::<u16>().is_ok() =>
            {
                Ok(address.to_owned())
            }
            _ => Err(format!("{address:?} is not host:port; separate several with a semicolon")),
        };
        list.split(';').map(str::trim).filter(|address| !address.is_empty()).map(check).collect()
    }
}

impl TopicsConfig {
    fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        let trace_topic = settings.get("msgTraceTopicName", names::TRACE_TOPIC.to_owned())?;
        Ok(Self {
            auto_create: settings.get("autoCreateTopicEnable", true)?,
            default_queues: settings.get_within("defaultTopicQueueNums", 8, 1..=65_536)?,
            cluster_topic: settings.get("clusterTopicEnable", true)?,
            broker_topic: settings.get("brokerTopicEnable", true)?,
            trace_topic: settings.get("traceTopicEnable", false)?.then_some(trace_topic),
            protect_system_topics: settings.get("validateSystemTopicWhenUpdateTopic", true)?,
        })
    }
}

impl PullConfig {
    fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        let short_poll = settings.get("shortPollingTimeMills", Duration::from_secs(1))?;
        let recent_percent =
            settings.get_within("accessMessageInMemoryMaxRatio", 40_u64, 0..=100)?;
        Ok(Self {
            short_poll: (!settings.get("longPollingEnable", true)?).then_some(short_poll),
            max_messages: settings.get_within(
                "maxTransferCountOnMessageInMemory",
                32,
                1..=i32::MAX as usize,
            )?,
            max_bytes: settings
                .get("maxTransferBytesOnMessageInMemory", 256_usize << 10)?
                .min(MAX_BODY_BYTES),
            recent_log_bytes: environment.memory_bytes / 100 * recent_percent,
        })
    }
}
