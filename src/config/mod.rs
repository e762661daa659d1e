//! Settings: Java's properties files, read into one small typed struct per part.
//!
//! A key is honoured exactly when some struct here reads it. Reading also notes the effective
//! value, which is how `-p` and the list of ignored keys stay true.

mod acl;
mod broker;
mod environment;
mod features;
mod namesrv;
mod retention;
mod settings;
mod store;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use acl::{AclConfig, AclMode, Credentials, PlainFiles, UsersConfig};
pub use broker::{
    BrokerConfig, ColdReadConfig, Identity, Live, PullConfig, RegistrationConfig, SendConfig,
    TopicsConfig, Tuning,
};
pub use environment::Environment;
pub use features::{PopConfig, TimerConfig, TransactionConfig};
pub use namesrv::{NamesrvConfig, RoutingRules};
pub use retention::RetentionConfig;
pub use settings::{ConfigError, Settings};
pub use store::{DelayLevels, FlushMode, StoreConfig};

/// With less, the largest frame and its answer would not fit.
const MIN_MEMORY_BYTES: usize = 128 << 20;

#[derive(Debug, Clone, Copy)]
pub struct ListenConfig {
    pub address: SocketAddr,
    /// A connection with no traffic for this long is closed.
    pub idle_limit: Duration,
    /// What the server may count on. The bounds on what peers make it hold are shares of this.
    pub memory_bytes: usize,
}

impl ListenConfig {
    pub fn default_memory_bytes() -> usize {
        environment::memory_bytes().try_into().unwrap_or(usize::MAX)
    }

    fn read(settings: &mut Settings, default_port: u16) -> Result<Self, ConfigError> {
        let ip = settings.get("bindAddress", IpAddr::from(Ipv4Addr::UNSPECIFIED))?;
        let idle_seconds = settings.get("serverChannelMaxIdleTimeSeconds", 120_u32)?;
        // Java takes 0 for "never".
        let idle_seconds = if idle_seconds == 0 { u32::MAX } else { idle_seconds };
        let memory_bytes = settings.get("memoryLimitBytes", Self::default_memory_bytes())?;
        Ok(Self {
            address: SocketAddr::new(ip, settings.get("listenPort", default_port)?),
            idle_limit: Duration::from_secs(idle_seconds.into()),
            memory_bytes: memory_bytes.max(MIN_MEMORY_BYTES),
        })
    }
}
