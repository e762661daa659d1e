//! Settings: Java's properties files, read into one small typed struct per part.
//!
//! A key is honoured exactly when some struct here reads it. Reading also notes the effective
//! value, which is how `-p` and the list of ignored keys stay true.

mod acl;
mod broker;
mod controller;
mod environment;
mod features;
mod metrics;
mod namesrv;
mod replication;
mod retention;
mod settings;
mod store;
mod tls;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use acl::{AclConfig, AclMode, Credentials, PlainFiles, UsersConfig};
pub use broker::{
    BrokerConfig, ColdReadConfig, Identity, Live, PullConfig, RegistrationConfig, SendConfig,
    TopicsConfig, Tuning,
};
pub use controller::{
    ControllerConfig, ElectionRules, MAX_CONTROLLERS, QuorumConfig, Seat, port_of,
};
pub use environment::Environment;
pub use features::{PopConfig, TimerConfig, TransactionConfig};
use ipnet::IpNet;
pub use metrics::MetricsConfig;
pub use namesrv::{NamesrvConfig, RoutingRules};
pub use replication::{
    ActingConfig, Copies, FailoverConfig, LinkConfig, ReplicationConfig, ReplicationMode,
};
pub use retention::RetentionConfig;
pub use settings::{ConfigError, Settings};
pub use store::{DelayLevels, FlushMode, StoreConfig};
pub use tls::{ClientAuth, Password, TlsConfig, TlsFiles, TlsMode};

/// With less, the largest frame and its answer would not fit.
const MIN_MEMORY_BYTES: usize = 128 << 20;

#[derive(Debug, Clone)]
pub struct ListenConfig {
    pub address: SocketAddr,
    /// A connection with no traffic for this long is closed.
    pub idle_limit: Duration,
    /// What the server may count on. The bounds on what peers make it hold are shares of this.
    pub memory_bytes: usize,
    /// Who may say, in a PROXY header, whom a connection is from.
    pub proxies: Vec<IpNet>,
    pub tls: TlsConfig,
}

impl ListenConfig {
    fn read(settings: &mut Settings, default_port: u16) -> Result<Self, ConfigError> {
        let ip = settings.get("bindAddress", IpAddr::from(Ipv4Addr::UNSPECIFIED))?;
        let idle_seconds = settings.get("serverChannelMaxIdleTimeSeconds", 120_u32)?;
        // Java takes 0 for "never".
        let idle_seconds = if idle_seconds == 0 { u32::MAX } else { idle_seconds };
        let available = environment::memory_bytes().try_into().unwrap_or(usize::MAX);
        let memory_bytes = settings.get("memoryLimitBytes", available)?;
        Ok(Self {
            address: SocketAddr::new(ip, settings.get("listenPort", default_port)?),
            idle_limit: Duration::from_secs(idle_seconds.into()),
            memory_bytes: memory_bytes.max(MIN_MEMORY_BYTES),
            proxies: networks(settings, "proxyProtocolPeers")?,
            tls: TlsConfig::detect()?,
        })
    }
}

fn networks(settings: &mut Settings, key: &'static str) -> Result<Vec<IpNet>, ConfigError> {
    let text = settings.get(key, String::new())?;
    let words = text.split([';', ',']).map(str::trim).filter(|word| !word.is_empty());
    let all = words.map(|word| word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)));
    all.collect::<Result<_, _>>().map_err(|_| {
        settings.refuse(key, "expected addresses or networks, as in 10.0.0.7;10.1.0.0/16")
    })
}
