//! Settings of the controller, under the keys of either of Java's two kinds.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{ConfigError, Environment, ListenConfig, Settings};

pub const MAX_CONTROLLERS: usize = 9;

/// A controller's name and address, written `n0-host:port`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    pub name: String,
    pub address: String,
}

impl FromStr for Seat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, address) = text.trim().split_once('-').unwrap_or_default();
        // It becomes part of a file's name.
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
        let is_name = (1..=64).contains(&name.len()) && name.bytes().all(is_legal);
        match is_name && port_of(address).is_some() {
            true => Ok(Self { name: name.to_owned(), address: address.to_owned() }),
            false => Err("expected NAME-HOST:PORT, as in n0-10.0.0.7:9878"),
        }
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.name, self.address)
    }
}

/// The port of a well-formed `host:port`.
pub fn port_of(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':').filter(|_| address.len() <= 260)?;
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]%".contains(&byte);
    port.parse().ok().filter(|port| *port != 0 && !host.is_empty() && host.bytes().all(is_legal))
}

#[derive(Debug, Clone)]
pub struct QuorumConfig {
    pub group: String,
    pub own: Seat,
    /// Sorted, and with `own`. They found the quorum; from then on it keeps its own list.
    pub peers: Vec<Seat>,
    pub snapshot_entries: u64,
}

#[derive(Debug, Clone)]
pub struct ControllerConfig {
    pub listen: ListenConfig,
    pub quorum: QuorumConfig,
    pub store_path: PathBuf,
    /// Whether to serve no broker before the first import.
    pub awaits_import: bool,
    pub rules: ElectionRules,
}

impl ControllerConfig {
    /// The controller that a nameserver's file asks for.
    pub fn read_embedded(
        settings: &mut Settings,
        environment: &Environment,
    ) -> Result<Option<Self>, ConfigError> {
        let is_enabled = settings.get("enableControllerInNamesrv", false)?;
        is_enabled.then(|| Self::read(settings, environment)).transpose()
    }

    pub fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        let kind = settings.get("controllerType", "DLedger".to_owned())?;
        let (group, own, mut peers) = match kind.to_ascii_lowercase().as_str() {
            "dledger" => dledger_seats(settings)?,
            "jraft" => jraft_seats(settings)?,
            _ => return Err(settings.refuse("controllerType", "expected DLedger or jRaft")),
        };
        peers.sort();
        let store_path: PathBuf = settings
            .get("controllerStorePath", environment.home.join(format!("{kind}Controller")))?;
        let java_stores = [format!("dledger-{}", own.name), "raft_meta".to_owned()];
        let follows_java = java_stores.iter().any(|name| store_path.join(name).exists());
        // As in Java, `listenPort` has no say. Beside a nameserver it is that one's port.
        let port = port_of(&own.address).unwrap_or_default();
        let listen_port = settings.effective("listenPort").map_or(port.to_string(), str::to_owned);
        settings.set("listenPort", listen_port);
        let mut listen = ListenConfig::read(settings, port)?;
        listen.address.set_port(port);
        let snapshot_entries =
            settings.get_within("controllerSnapshotEntries", 1000, 1..=100_000)?;
        Ok(Self {
            listen,
            quorum: QuorumConfig { group, own, peers, snapshot_entries },
            store_path,
            awaits_import: settings.get("controllerAwaitImport", follows_java)?,
            rules: ElectionRules::read(settings)?,
        })
    }
}

fn dledger_seats(settings: &mut Settings) -> Result<(String, Seat, Vec<Seat>), ConfigError> {
    let (peers_key, own_key) = ("controllerDLegerPeers", "controllerDLegerSelfId");
    let text = settings.get(peers_key, String::new())?;
    let peers = seats(text.split_terminator(';').map(str::to_owned))
        .map_err(|problem| settings.refuse(peers_key, problem))?;
    let name = settings.get(own_key, String::new())?;
    let own = peers.iter().find(|seat| seat.name == name).cloned();
    let own =
        own.ok_or_else(|| settings.refuse(own_key, format!("expected a name in {peers_key}")))?;
    Ok((settings.get("controllerDLegerGroup", String::new())?, own, peers))
}

/// jRaft has a port for Raft and one for brokers. The first only tells which entry is ours.
fn jraft_seats(settings: &mut Settings) -> Result<(String, Seat, Vec<Seat>), ConfigError> {
    let (peers_key, own_key) = ("jRaftControllerRPCAddr", "jRaftServerId");
    let text = settings.get(peers_key, String::new())?;
    let named = |(index, address): (usize, &str)| format!("n{index}-{}", address.trim());
    let peers = seats(text.split_terminator(',').enumerate().map(named)).map_err(|_| {
        settings.refuse(peers_key, format!("expected 1 to {MAX_CONTROLLERS} of HOST:PORT"))
    })?;
    let (id, ids) =
        (settings.get(own_key, String::new())?, settings.get("jRaftInitConf", String::new())?);
    let own = ids.split(',').zip(&peers).find(|(listed, _)| !id.is_empty() && listed.trim() == id);
    let problem = format!("expected an entry of jRaftInitConf that has one in {peers_key}");
    let own = own.ok_or_else(|| settings.refuse(own_key, problem))?.1.clone();
    Ok((settings.get("jRaftGroupId", "jRaft-Controller".to_owned())?, own, peers))
}

fn seats(entries: impl Iterator<Item = String>) -> Result<Vec<Seat>, String> {
    let seats = entries.map(|entry| entry.parse()).collect::<Result<Vec<Seat>, _>>()?;
    let words: BTreeSet<_> = seats.iter().flat_map(|seat| [&seat.name, &seat.address]).collect();
    if words.len() != 2 * seats.len() || !(1..=MAX_CONTROLLERS).contains(&seats.len()) {
        return Err(format!("expected 1 to {MAX_CONTROLLERS} distinct entries like n0-HOST:PORT"));
    }
    Ok(seats)
}

/// The settings that a request may change at run time, and no others.
#[derive(Debug, Clone, Copy)]
pub struct ElectionRules {
    /// Whether a broker outside the sync-state set may become master.
    pub unclean: bool,
    pub notify_brokers: bool,
}

impl ElectionRules {
    pub fn read(settings: &mut Settings) -> Result<Self, ConfigError> {
        Ok(Self {
            unclean: settings.get("enableElectUncleanMaster", false)?,
            notify_brokers: settings.get("notifyBrokerRoleChanged", true)?,
        })
    }
}
