//! Settings of the broker, from `broker.conf`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::{
    AclConfig, ConfigError, Environment, ListenConfig, MetricsConfig, PopConfig, ReplicationConfig,
    RetentionConfig, Settings, StoreConfig, TimerConfig, TransactionConfig,
};
use crate::message::names;

/// A reply must fit the 16 MiB frame that stock clients accept, with its header and properties.
const MAX_BODY_BYTES: usize = (16 << 20) - (64 << 10);
const MAX_NAMESERVERS: usize = 64;

#[derive(Debug, Clone)]
pub struct BrokerConfig {
    pub identity: Identity,
    pub acl: AclConfig,
    pub listen: ListenConfig,
    pub registration: RegistrationConfig,
    pub topics: TopicsConfig,
    pub send: SendConfig,
    pub pull: PullConfig,
    pub store: StoreConfig,
    pub replication: ReplicationConfig,
    pub timers: TimerConfig,
    pub transactions: TransactionConfig,
    pub pop: PopConfig,
    pub metrics: MetricsConfig,
    /// As at the start.
    pub tuning: Tuning,
    /// How long another broker has to answer for a static topic.
    pub forward_limit: Duration,
    pub store_replies: bool,
    pub notify_member_changes: bool,
    pub offset_save_interval: Duration,
}

/// The settings that a request may change at run time, and no others.
#[derive(Debug, Clone)]
pub struct Tuning {
    /// Read and write bits, which mask those of every topic.
    pub permission: u32,
    pub nameservers: Vec<String>,
    pub auto_create_topics: bool,
    pub auto_create_groups: bool,
    pub protect_system_topics: bool,
    pub max_body_bytes: usize,
    pub trace_on: bool,
    pub rejects_transactions: bool,
    pub sql_filters: bool,
    pub reset_on_server: bool,
    /// Whether consumers that are far behind are sent to a slave.
    pub slave_reads: bool,
    /// How long every pull is held when long polling is off.
    pub short_poll: Option<Duration>,
    pub max_pull_messages: usize,
    pub max_pull_bytes: usize,
    pub cold_reads: ColdReadConfig,
    pub retention: RetentionConfig,
}

/// The [`Tuning`] that is in force.
pub type Live = std::sync::Arc<ArcSwap<Tuning>>;

/// How many bytes pulls may read from the disk in five seconds.
#[derive(Debug, Clone, Copy)]
pub struct ColdReadConfig {
    pub enforced: bool,
    pub group_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Identity {
    pub cluster: String,
    pub name: String,
    /// As routes give it to clients; may be a host name.
    pub host: String,
    pub ip: IpAddr,
    pub ha_host: String,
    /// The port that clients are sent to, if that is not the one that the broker listens on.
    pub advertised_port: Option<u16>,
}

#[derive(Debug, Clone)]
pub struct RegistrationConfig {
    /// As at the start.
    pub nameservers: Vec<String>,
    /// A name stands for all of its addresses, each a nameserver of its own.
    pub expands_names: bool,
    /// The URL that lists the nameservers while none is set.
    pub address_server: Option<String>,
    pub lookup_interval: Duration,
    pub period: Duration,
    /// For nameservers that drop whatever topic a registration leaves out.
    pub always_whole: bool,
}

#[derive(Debug, Clone)]
pub struct TopicsConfig {
    pub default_queues: u32,
    pub cluster_topic: bool,
    pub broker_topic: bool,
    pub trace_topic: Option<String>,
}

#[derive(Debug, Clone)]
pub struct SendConfig {
    pub flush_timeout: Duration,
    pub region: String,
}

#[derive(Debug, Clone, Copy)]
pub struct PullConfig {
    /// A new group starts at a queue's first message only if that is this close to the log's end.
    pub recent_log_bytes: u64,
    pub corrects_offsets_on_slave: bool,
}

impl BrokerConfig {
    pub fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        for (key, fraction) in &environment.disk_ratios {
            settings.set(
                key,
                fraction
                    .parse()
                    .map_or(fraction.clone(), |ratio: f64| (ratio * 100.0).round().to_string()),
            );
        }
        // The `exportConfigs` of 4.x fails without this.
        settings.state_fact("filterServerNums", 0);
        let listen = ListenConfig::read(settings, 10911)?;
        settings.state_fact("useTLS", listen.tls.outgoing);
        if matches!(listen.address.port(), 1 | 2) {
            return Err(settings.refuse("listenPort", "the broker also listens 2 below this port"));
        }
        let millis = Duration::from_millis;
        let registration = RegistrationConfig::read(settings, environment)?;
        let tuning = Tuning::read(settings)?;
        let identity = Identity::read(settings, environment, listen.address)?;
        let store = StoreConfig::read(settings, environment)?;
        Ok(Self {
            metrics: MetricsConfig::read(settings, listen.address.ip(), identity.ip)?,
            identity,
            listen,
            registration,
            acl: AclConfig::read(settings, environment)?,
            topics: TopicsConfig::read(settings)?,
            send: SendConfig {
                flush_timeout: settings.get("syncFlushTimeout", millis(5000))?,
                region: settings.get("regionId", "DefaultRegion".to_owned())?,
            },
            pull: PullConfig {
                recent_log_bytes: environment.memory_bytes / 100
                    * settings.get_within("accessMessageInMemoryMaxRatio", 40_u64, 0..=100)?,
                corrects_offsets_on_slave: settings.get("offsetCheckInSlave", false)?,
            },
            replication: ReplicationConfig::read(settings, &store.root)?,
            store,
            timers: TimerConfig::read(settings)?,
            transactions: TransactionConfig::read(settings)?,
            pop: PopConfig::read(settings)?,
            tuning,
            forward_limit: settings.get("forwardTimeout", millis(3000))?,
            store_replies: settings.get("storeReplyMessageEnable", true)?,
            notify_member_changes: settings.get("notifyConsumerIdsChangedEnable", true)?,
            offset_save_interval: settings
                .get("flushConsumerOffsetInterval", millis(5000))?
                .max(millis(10)),
        })
    }

    /// Each setting in force that lets acknowledged messages be lost, with how.
    pub fn settings_that_permit_loss(&self, settings: &Settings) -> Vec<&'static str> {
        let mut found = self.store.settings_that_permit_loss();
        found.extend(self.replication.setting_that_permits_loss(settings));
        found
    }
}

impl Identity {
    /// The port that clients are sent to.
    pub fn port(&self, listening: u16) -> u16 {
        self.advertised_port.unwrap_or(listening)
    }

    pub fn address(&self, listening: u16) -> String {
        format!("{}:{}", self.host, self.port(listening))
    }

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
        Ok(Self {
            cluster: settings.get("brokerClusterName", "DefaultCluster".to_owned())?,
            name: settings.get("brokerName", environment.host_name.clone())?,
            ip: ip.ok_or_else(|| settings.refuse("brokerIP1", "the name has no address"))?,
            ha_host: settings.get("brokerIP2", host.clone())?,
            host,
            advertised_port: Some(settings.get("advertisedPort", 0)?).filter(|port| *port != 0),
        })
    }
}

impl RegistrationConfig {
    fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        let nameservers = Self::read_addresses(settings, environment.namesrv_addresses.clone())?;
        let [host, list] = environment.address_server.clone();
        let host = settings.get("rmqAddressServerDomain", host)?;
        let list = if list.is_empty() { "nsaddr".to_owned() } else { list };
        let list = settings.get("rmqAddressServerSubGroup", list)?;
        let fetches = settings.get("fetchNamesrvAddrByAddressServer", false)?;
        if fetches && host.is_empty() && nameservers.is_empty() {
            // Java's default host is a stranger's, who would then choose the nameservers.
            let problem = "there is no default address server; set rmqAddressServerDomain";
            return Err(settings.refuse("fetchNamesrvAddrByAddressServer", problem));
        }
        let port = if host.contains(':') { "" } else { ":8080" };
        let period = settings.get("registerNameServerPeriod", Duration::from_secs(30))?;
        Ok(Self {
            nameservers,
            expands_names: settings.get("fetchNameSrvAddrByDnsLookup", false)?,
            address_server: (fetches && !host.is_empty())
                .then(|| format!("http://{host}{port}/rocketmq/{list}")),
            lookup_interval: settings
                .get("fetchNamesrvAddrInterval", Duration::from_secs(10))?
                .max(Duration::from_millis(10)),
            period: period.clamp(Duration::from_secs(10), Duration::from_secs(60)),
            always_whole: settings.get("enableSingleTopicRegister", false)?,
        })
    }

    fn read_addresses(
        settings: &mut Settings,
        default: String,
    ) -> Result<Vec<String>, ConfigError> {
        let list = settings.get("namesrvAddr", default)?;
        Self::split_addresses(&list).map_err(|problem| settings.refuse("namesrvAddr", problem))
    }

    /// Reads `host:port;host:port`.
    pub fn split_addresses(list: &str) -> Result<Vec<String>, String> {
        let check = |address: &str| match address.rsplit_once(':') {
            Some((host, port))
                if !host.is_empty()
                    && !host.contains([',', '/', '"', '；'])
                    && !host.contains(char::is_whitespace)
                    && port.parse::<u16>().is_ok() =>
            {
                Ok(address.to_owned())
            }
            _ => Err(format!("{address:?} is not host:port; separate several with a semicolon")),
        };
        let addresses = list.split(';').map(str::trim).filter(|address| !address.is_empty());
        if addresses.clone().count() > MAX_NAMESERVERS {
            return Err(format!("expected at most {MAX_NAMESERVERS} nameservers"));
        }
        addresses.map(check).collect()
    }
}

impl TopicsConfig {
    fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        let trace_topic = settings.get("msgTraceTopicName", names::TRACE_TOPIC.to_owned())?;
        Ok(Self {
            default_queues: settings.get_within("defaultTopicQueueNums", 8, 1..=65_536)?,
            cluster_topic: settings.get("clusterTopicEnable", true)?,
            broker_topic: settings.get("brokerTopicEnable", true)?,
            trace_topic: settings.get("traceTopicEnable", false)?.then_some(trace_topic),
        })
    }
}

impl Tuning {
    pub fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        let nameservers = settings.effective("namesrvAddr").unwrap_or_default().to_owned();
        let short_poll = settings.get("shortPollingTimeMills", Duration::from_secs(1))?;
        let positive = 1..=i32::MAX as usize;
        Ok(Self {
            permission: settings.get_within("brokerPermission", 6, 0..=7)?,
            nameservers: RegistrationConfig::read_addresses(settings, nameservers)?,
            auto_create_topics: settings.get("autoCreateTopicEnable", true)?,
            auto_create_groups: settings.get("autoCreateSubscriptionGroup", true)?,
            protect_system_topics: settings.get("validateSystemTopicWhenUpdateTopic", true)?,
            max_body_bytes: settings
                .get_within("maxMessageSize", 4 << 20, positive.clone())?
                .min(MAX_BODY_BYTES),
            trace_on: settings.get("traceOn", true)?,
            rejects_transactions: settings.get("rejectTransactionMessage", false)?,
            sql_filters: settings.get("enablePropertyFilter", true)?,
            reset_on_server: settings.get("useServerSideResetOffset", true)?,
            slave_reads: settings.get("slaveReadEnable", false)?,
            short_poll: (!settings.get("longPollingEnable", true)?).then_some(short_poll),
            max_pull_messages: settings.get_within(
                "maxTransferCountOnMessageInMemory",
                32,
                positive,
            )?,
            max_pull_bytes: settings
                .get("maxTransferBytesOnMessageInMemory", 256_usize << 10)?
                .min(MAX_BODY_BYTES),
            cold_reads: ColdReadConfig {
                enforced: settings.get("coldDataFlowControlEnable", false)?,
                group_bytes: settings.get("cgColdReadThreshold", 3 << 20)?,
                total_bytes: settings.get("globalColdReadThreshold", 100 << 20)?,
            },
            retention: RetentionConfig::read(settings)?,
        })
    }
}
