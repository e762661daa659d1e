//! What a server is, wherever it runs: its kind, its settings file, and the host's duties.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The settings file's name inside a server's home directory.
pub const SETTINGS_FILE: &str = "server.conf";
const CONTROLLER_DEFAULTS: [(&str, &str); 3] = [
    ("controllerDLegerGroup", "controllers"),
    ("controllerStorePath", "$HOME/store"),
    // Java's files are 1 GiB otherwise. Ours has no such setting.
    ("mappedFileSize", "16777216"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Namesrv,
    Broker,
    Controller,
    /// RocketMQ's gRPC proxy, in cluster mode. Always Java's.
    Proxy,
}

impl Role {
    /// What a server prints once it serves.
    pub fn boot_line(self) -> &'static str {
        match self {
            Self::Namesrv | Self::Broker | Self::Controller => "boot success",
            Self::Proxy => "startup successfully",
        }
    }

    /// The arguments that follow the `boostermq` binary.
    pub fn our_arguments(self, home: &Path) -> Vec<String> {
        let settings = home.join(SETTINGS_FILE).display().to_string();
        vec![self.to_string(), "-c".to_owned(), settings]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Maker {
    Ours,
    Java,
}

/// The program that a server runs.
#[derive(Clone, Debug)]
pub enum Program {
    Ours,
    /// Of this version, or else of the run's.
    Java(Option<String>),
}

impl Program {
    /// Reads `ours`, `java`, or a version of the Java servers.
    pub fn named(name: &str) -> Self {
        match name {
            "ours" => Self::Ours,
            "java" => Self::Java(None),
            version => Self::Java(Some(version.to_owned())),
        }
    }
}

impl From<Maker> for Program {
    fn from(maker: Maker) -> Self {
        match maker {
            Maker::Ours => Self::Ours,
            Maker::Java => Self::Java(None),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Terminate,
    Kill,
    Freeze,
    Thaw,
}

/// A place that runs servers: this machine's processes, or a Docker engine.
pub trait Host {
    type Server: Server;

    /// Chooses the address of server `id`.
    fn reserve(&self, id: u32, role: Role) -> Result<SocketAddr>;

    /// Gives a server its home and settings, without starting it.
    async fn create(&self, id: u32, address: SocketAddr, spec: &Spec) -> Result<Self::Server>;

    /// Makes a server that is down run `program` from its next start, in the same home.
    fn reassign(&self, server: &mut Self::Server, role: Role, program: &Program) -> Result<()>;

    /// The `boostermq` binary, for scenarios that run its other commands.
    fn binary(&self) -> Result<&Path>;

    /// Deletes everything that the host made.
    async fn close(self) -> Result<()>;
}

/// One server, which keeps its address and home across restarts.
pub trait Server {
    fn address(&self) -> SocketAddr;
    /// Where scenarios find its settings file. A broker's store is `store` beside it.
    fn settings_path(&self) -> Result<PathBuf>;
    async fn start(&mut self) -> Result<()>;
    async fn signal(&mut self, signal: Signal) -> Result<()>;
    /// Silently drops all packets to and from just these peers, until its next start.
    async fn cut_off(&mut self, peers: &[IpAddr]) -> Result<()>;
    /// `None` while it runs; 128 plus the signal's number if a signal ended it.
    async fn exit_code(&mut self) -> Result<Option<i64>>;
    /// Standard output and error of all its runs so far.
    async fn log(&self) -> Result<String>;
    /// Kills it if it runs, and deletes its home.
    async fn remove(&mut self) -> Result<()>;
}

/// A server as a scenario asks for it.
#[derive(Debug)]
pub struct Spec {
    pub role: Role,
    pub program: Program,
    settings: BTreeMap<String, String>,
    /// `-D` flags.
    flags: Vec<String>,
    /// Names and texts of further files in its home.
    pub files: Vec<(String, String)>,
    /// For a controller, the address of each member of its quorum.
    pub quorum: Vec<SocketAddr>,
}

impl Spec {
    pub fn new(role: Role, program: Program, pairs: &[&str]) -> Result<Self> {
        let (mut settings, mut flags, mut files) = (BTreeMap::new(), Vec::new(), Vec::new());
        for pair in pairs {
            let (key, value) =
                pair.split_once('=').with_context(|| format!("{pair:?} is not key=value"))?;
            if let Some(name) = key.strip_prefix("file:") {
                let plain = name.strip_prefix("conf/").unwrap_or(name);
                ensure!(!plain.contains('/'), "{name:?} is neither in the home nor in conf/");
                files.push((name.to_owned(), value.replace("\\n", "\n") + "\n"));
            } else if key.starts_with("-D") {
                flags.push((*pair).to_owned());
            } else {
                settings.insert(key.to_owned(), value.to_owned());
            }
        }
        // Without it a server would look for a nameserver outside the test.
        ensure!(
            matches!(role, Role::Namesrv | Role::Controller)
                || settings.contains_key("namesrvAddr"),
            "a {role} needs namesrvAddr"
        );
        Ok(Self { role, program, settings, flags, files, quorum: Vec::new() })
    }

    /// The flags, in the variable that our servers read and in the one that a JVM does.
    pub fn variables(&self, home: &Path) -> Vec<(&'static str, String)> {
        let flags = self.flags.join(" ").replace("$HOME", &home.display().to_string());
        let names = ["JAVA_OPT_EXT", "JAVA_TOOL_OPTIONS"].into_iter().filter(|_| !flags.is_empty());
        names.map(|name| (name, flags.clone())).collect()
    }

    /// The settings file of this server when it listens on `address` and lives in `home`.
    pub fn settings_file(&self, address: SocketAddr, home: &Path) -> Result<String> {
        let (ip, home) = (address.ip().to_string(), home.display());
        let mut placement =
            vec![("listenPort", address.port().to_string()), ("bindAddress", ip.clone())];
        let mut settings = BTreeMap::<&str, &str>::new();
        match self.role {
            Role::Namesrv => {
                placement.push(("kvConfigPath", format!("{home}/kvConfig.json")));
                if self.settings.get("enableControllerInNamesrv").is_some_and(|on| on == "true") {
                    let inner = SocketAddr::new(address.ip(), address.port() + 1);
                    placement.extend(controller_placement(inner, &[inner])?);
                    settings.extend(CONTROLLER_DEFAULTS);
                }
            }
            Role::Controller => {
                placement.extend(controller_placement(address, &self.quorum)?);
                settings.extend(CONTROLLER_DEFAULTS);
            }
            Role::Broker => {
                placement.extend([
                    ("haListenPort", (address.port() + 1).to_string()),
                    ("brokerIP1", ip.clone()),
                    ("brokerIP2", ip),
                ]);
                // Small files start fast. A log file still holds the largest message, 4 MiB.
                settings.extend([
                    ("storePathRootDir", "$HOME/store"),
                    ("mappedFileSizeCommitLog", "16777216"),
                    ("maxHashSlotNum", "10000"),
                    ("maxIndexNum", "40000"),
                ]);
                if matches!(self.program, Program::Java(None)) {
                    // An idle broker spends a sixth of a core on doing it every second.
                    settings.insert("timerFlushIntervalMs", "5000");
                }
            }
            Role::Proxy => {
                placement = vec![
                    ("grpcServerPort", address.port().to_string()),
                    ("remotingListenPort", (address.port() + 1).to_string()),
                    ("localServeAddr", ip.clone()),
                    ("remotingAccessAddr", ip),
                ];
            }
        }
        for (key, value) in &self.settings {
            settings.insert(key, value);
        }
        for (key, value) in &placement {
            let given = settings.insert(key, value);
            ensure!(given.is_none(), "{key} is the launcher's to set");
        }
        if self.role == Role::Proxy {
            // JSON, whose reader takes numbers and booleans as strings too.
            return Ok(format!("{settings:?}\n"));
        }
        let lines = settings.iter().map(|(key, value)| format!("{key}={value}\n"));
        Ok(lines.collect::<String>().replace("$HOME", &home.to_string()))
    }
}

/// The members are named `n0`, `n1` and so on.
fn controller_placement(
    own: SocketAddr,
    quorum: &[SocketAddr],
) -> Result<[(&'static str, String); 2]> {
    let place = quorum.iter().position(|&member| member == own).context("not in its quorum")?;
    let peers: Vec<_> = quorum.iter().enumerate().map(|(n, at)| format!("n{n}-{at}")).collect();
    Ok([
        ("controllerDLegerPeers", peers.join(";")),
        ("controllerDLegerSelfId", format!("n{place}")),
    ])
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Namesrv => "namesrv",
            Self::Broker => "broker",
            Self::Controller => "controller",
            Self::Proxy => "proxy",
        })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours => Maker::Ours.fmt(formatter),
            Self::Java(None) => Maker::Java.fmt(formatter),
            Self::Java(Some(version)) => write!(formatter, "{} {version}", Maker::Java),
        }
    }
}

impl fmt::Display for Maker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ours => "ours",
            Self::Java => "java",
        })
    }
}
