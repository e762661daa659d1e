//! The console's login, and how `standalone` finds it a place.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Context;

use crate::acl::Signer;
use crate::cluster::Cluster;
use crate::console::{Console, ConsoleConfig, Login};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);
pub const EXAMPLES: &str = "Examples:
  boostermq console -n 'ns1:9876;ns2:9876'
  BOOSTERMQ_CONSOLE_PASSWORD=... boostermq console --listen 0.0.0.0:8080 --user admin --host mq.example.com";

/// The password has no flag, because anybody on the machine can read a command line.
const PASSWORD_VARIABLE: &str = "BOOSTERMQ_CONSOLE_PASSWORD";

pub fn login(user: Option<String>) -> anyhow::Result<Option<Login>> {
    let with_password = |user| {
        let password = std::env::var(PASSWORD_VARIABLE).ok().filter(|text| !text.is_empty());
        let password = password.with_context(|| {
            format!("the console's login needs a password in {PASSWORD_VARIABLE}")
        })?;
        Ok(Login { user, password })
    };
    user.map(with_password).transpose()
}

#[derive(Debug, clap::Args)]
pub struct BuiltInConsole {
    /// 0 picks a free port [default: 8080, or a free port if that is taken or --namesrv-port is 0]
    #[arg(long, value_name = "PORT")]
    console_port: Option<u16>,
    /// Have the console ask for this login, with the password in BOOSTERMQ_CONSOLE_PASSWORD. Only then does it follow --bind
    #[arg(long, value_name = "NAME", env = "BOOSTERMQ_CONSOLE_USER")]
    console_user: Option<String>,
    /// Run without the web console
    #[arg(long, conflicts_with = "console_port")]
    no_console: bool,
}

impl BuiltInConsole {
    pub async fn start(
        self,
        bind: IpAddr,
        advertised: &str,
        nameserver: SocketAddr,
        prefers_free_port: bool,
    ) -> anyhow::Result<Option<Console>> {
        if self.no_console {
            return Ok(None);
        }
        let login = login(self.console_user)?;
        let ip = if login.is_some() || bind.is_loopback() { bind } else { DEFAULT_ADDRESS.ip() };
        let usual_port = if prefers_free_port { 0 } else { DEFAULT_ADDRESS.port() };
        let mut config = ConsoleConfig {
            address: SocketAddr::new(ip, self.console_port.unwrap_or(usual_port)),
            host_names: login.iter().map(|_| advertised.to_owned()).collect(),
            login,
            samples_unseen: false,
        };
        let cluster = || Cluster::new(vec![nameserver.to_string()], Signer::default());
        match Console::start(&config, cluster()).await {
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse && self.console_port.is_none() =>
            {
                config.address.set_port(0);
                Ok(Some(Console::start(&config, cluster()).await?))
            }
            started => Ok(Some(started?)),
        }
    }
}
