//! The commands that run servers. Their flags and "boot success" lines are those of Java's scripts.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};

use super::clients::ClusterFlags;
use super::console::{BuiltInConsole, DEFAULT_ADDRESS, EXAMPLES, login};
use crate::broker::Broker;
use crate::config::{BrokerConfig, ControllerConfig, Environment, NamesrvConfig, Settings};
use crate::console::{Console, ConsoleConfig};
use crate::controller::Controller;
use crate::disk::OsDisk;
use crate::namesrv::Namesrv;

/// What `mqbroker -m` prints, as far as we have it.
const IMPORTANT_KEYS: [&str; 11] = [
    "namesrvAddr",
    "brokerIP1",
    "brokerName",
    "brokerClusterName",
    "brokerId",
    "autoCreateTopicEnable",
    "autoCreateSubscriptionGroup",
    "storePathRootDir",
    "storePathCommitLog",
    "brokerRole",
    "flushDiskType",
];

#[derive(Debug, clap::Args)]
pub(super) struct ServerFlags {
    /// A properties file, as Java reads it
    #[arg(short = 'c', long = "configFile", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Print the effective settings, and exit
    #[arg(short = 'p', long = "printConfigItem")]
    pub print: bool,
    /// The broker's nameservers, as host:port;host:port [default: the file's, then NAMESRV_ADDR]
    #[arg(short = 'n', long = "namesrvAddr", value_name = "ADDRS")]
    nameservers: Option<String>,
}

pub(super) fn load(file: Option<&PathBuf>) -> anyhow::Result<Settings> {
    Ok(file.map(|path| Settings::load(path)).transpose()?.unwrap_or_default())
}

pub(super) fn list_ignored(settings: &Settings) {
    let keys = settings.ignored_keys();
    if !keys.is_empty() {
        tracing::warn!(?keys, "ignoring settings that are unknown or have no meaning here");
    }
}

/// A server must not die because nobody reads its output.
fn announce(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Call it before starting a server, so that no signal finds the server without a handler.
pub(super) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn start_namesrv(config: NamesrvConfig, settings: Settings) -> anyhow::Result<Namesrv> {
    let namesrv = Namesrv::start(config, settings, Arc::new(OsDisk))?;
    announce(&format!(
        "The Name Server boot success. serializeType=JSON, address {}",
        namesrv.address()
    ));
    Ok(namesrv)
}

/// `title` is what Java calls it, which differs inside a nameserver.
pub(super) async fn start_controller(
    config: ControllerConfig,
    settings: Settings,
    title: &str,
) -> anyhow::Result<Controller> {
    if config.rules.unclean {
        tracing::warn!("enableElectUncleanMaster=true: a failover can lose acknowledged messages");
    }
    let controller = Controller::start(config, settings, Arc::new(OsDisk)).await?;
    announce(&format!(
        "The {title} boot success. serializeType=JSON, address {}",
        controller.address()
    ));
    Ok(controller)
}

async fn start_broker(config: BrokerConfig, settings: &Settings) -> anyhow::Result<Broker> {
    for setting in config.settings_that_permit_loss(settings) {
        tracing::warn!("{setting}");
    }
    let (name, nameservers) =
        (config.identity.name.clone(), config.registration.nameservers.join(";"));
    if nameservers.is_empty() && config.registration.address_server.is_none() {
        tracing::warn!(
            "no nameserver is set, so no client will find this broker; use -n, namesrvAddr or NAMESRV_ADDR"
        );
    }
    let broker = Broker::start(config, settings, Arc::new(OsDisk)).await?;
    let nameservers = if nameservers.is_empty() {
        nameservers
    } else {
        format!(" and name server is {nameservers}")
    };
    announce(&format!(
        "The broker[{name}, {}] boot success. serializeType=JSON{nameservers}",
        broker.address()
    ));
    Ok(broker)
}

#[derive(Debug, clap::Args)]
pub struct NamesrvCommand {
    #[command(flatten)]
    flags: ServerFlags,
}

impl NamesrvCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut settings = load(self.flags.file.as_ref())?;
        let environment = Environment::detect()?;
        let config = NamesrvConfig::read(&mut settings, &environment)?;
        let embedded = ControllerConfig::read_embedded(&mut settings, &environment)?;
        list_ignored(&settings);
        if self.flags.print {
            return Ok(write!(io::stdout(), "{}", settings.effective_text())?);
        }
        let stop = stop_signal()?;
        let mut namesrv = start_namesrv(config, settings.clone())?;
        let start = |config| start_controller(config, settings, "ControllerManager");
        let mut controller = OptionFuture::from(embedded.map(start)).await.transpose()?;
        tokio::select! {
            () = stop => {
                let stopped = OptionFuture::from(controller.map(Controller::stop)).await;
                Ok(namesrv.stop().await.and(stopped.unwrap_or(Ok(())))?)
            }
            error = namesrv.died() => Err(error).context("the nameserver failed"),
            Some(error) = OptionFuture::from(controller.as_mut().map(Controller::died)) => {
                Err(error).context("the controller failed")
            }
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct BrokerCommand {
    #[command(flatten)]
    flags: ServerFlags,
    /// Print the main settings, and exit
    #[arg(short = 'm', long = "printImportantConfig")]
    print_important: bool,
    #[arg(long, hide = true)]
    enable_proxy: bool,
}

impl BrokerCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.enable_proxy {
            bail!(
                "there is no built-in proxy; run the stock proxy in cluster mode in front of this broker"
            );
        }
        let mut settings = load(self.flags.file.as_ref())?;
        if let Some(nameservers) = &self.flags.nameservers {
            settings.set("namesrvAddr", nameservers);
        }
        let config = BrokerConfig::read(&mut settings, &Environment::detect()?)?;
        list_ignored(&settings);
        if self.flags.print {
            return Ok(write!(io::stdout(), "{}", settings.effective_text())?);
        }
        if self.print_important {
            let print = |key: &&str| {
                writeln!(io::stdout(), "{key}={}", settings.effective(key).unwrap_or_default())
            };
            return Ok(IMPORTANT_KEYS.iter().try_for_each(print)?);
        }
        let stop = stop_signal()?;
        let mut broker = start_broker(config, &settings).await?;
        tokio::select! {
            () = stop => Ok(broker.stop().await?),
            error = broker.died() => Err(error).context("the broker failed"),
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ConsoleCommand {
    /// Anything but loopback needs --user
    #[arg(long, value_name = "IP:PORT", default_value_t = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Ask for this login, with the password in BOOSTERMQ_CONSOLE_PASSWORD
    #[arg(long, value_name = "NAME", env = "BOOSTERMQ_CONSOLE_USER")]
    user: Option<String>,
    /// A host name by which browsers reach it, beside localhost and its addresses. May be repeated
    #[arg(long = "host", value_name = "NAME")]
    host_names: Vec<String>,
    #[command(flatten)]
    flags: ClusterFlags,
}

impl ConsoleCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { listen: address, user, host_names, flags } = self;
        let config =
            ConsoleConfig { address, login: login(user)?, host_names, samples_unseen: true };
        let stop = stop_signal()?;
        let mut console = Console::start(&config, flags.cluster()?).await?;
        announce(&format!("The console is at {}", console.url()));
        tokio::select! {
            () = stop => Ok(()),
            error = console.died() => Err(error).context("the console failed"),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Standalone {
    /// Where messages and settings are kept
    #[arg(long, value_name = "DIR", default_value = "boostermq-data")]
    data: PathBuf,
    /// The address to listen on. There is no access control, so think before you open it up
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The address that clients are sent to [default: that of --bind, or 127.0.0.1 if that is all]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// 0 picks a free port
    #[arg(long, value_name = "PORT", default_value_t = 9876)]
    namesrv_port: u16,
    /// The broker also listens 2 below. 0 picks free ports
    #[arg(long, value_name = "PORT", default_value_t = 10911)]
    broker_port: u16,
    /// Further broker settings; the flags above win
    #[arg(short = 'c', long = "configFile", value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    console: BuiltInConsole,
}

impl Standalone {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut environment = Environment::detect()?;
        // The store must not be tied to a host name, which a container has anew each time.
        (environment.home, environment.host_name) =
            (std::path::absolute(&self.data)?, "standalone".to_owned());
        let local_ip =
            if self.bind.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.bind };
        let advertised = self.advertise.unwrap_or_else(|| local_ip.to_string());
        let (mut namesrv_settings, mut settings) = (Settings::default(), load(self.file.as_ref())?);
        for (settings, port) in
            [(&mut namesrv_settings, self.namesrv_port), (&mut settings, self.broker_port)]
        {
            settings.set("bindAddress", self.bind);
            settings.set("listenPort", port);
        }

        let stop = stop_signal()?;
        let mut namesrv = start_namesrv(
            NamesrvConfig::read(&mut namesrv_settings, &environment)?,
            namesrv_settings,
        )?;
        let port = namesrv.address().port();
        settings.set("namesrvAddr", SocketAddr::new(local_ip, port));
        settings.set("brokerIP1", &advertised);
        settings.set("storePathRootDir", environment.home.join("store").display());
        let config = BrokerConfig::read(&mut settings, &environment)?;
        list_ignored(&settings);
        let nameserver = SocketAddr::new(local_ip, port);
        let mut console =
            self.console.start(self.bind, &advertised, nameserver, self.namesrv_port == 0).await?;
        let mut broker = start_broker(config, &settings).await?;

        let console_line =
            console.as_ref().map(|console| format!("The console is at {}\n", console.url()));
        let address = format!("{advertised}:{port}");
        let flag = if address == super::clients::DEFAULT_NAMESERVER {
            String::new()
        } else {
            format!(" -n {address}")
        };
        let program = std::env::args().next().unwrap_or_default();
        announce(&format!(
            "\nBoosterMQ is ready, with its data in {}\n{}Point any RocketMQ client at the nameserver {address}, or try in another terminal:\n\n  \
             {program} send Hello world{flag}\n  {program} tail Hello --from-start{flag}\n",
            environment.home.display(),
            console_line.unwrap_or_default()
        ));
        tokio::select! {
            Some(error) = OptionFuture::from(console.as_mut().map(Console::died)) => {
                Err(error).context("the console failed")
            }
            () = stop => Ok(broker.stop().await.and(namesrv.stop().await)?),
            error = broker.died() => Err(error).context("the broker failed"),
            error = namesrv.died() => Err(error).context("the nameserver failed"),
        }
    }
}
