//! Controllers on real sockets, with stand-ins for brokers.

mod commands;
mod elections;
mod quorum;
mod swap;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use boostermq::config::{ControllerConfig, NamesrvConfig, Settings};
use boostermq::controller::{Controller, Operator};
use boostermq::disk::OsDisk;
use boostermq::protocol::controller::{
    AlterSet, BrokerEpochs, ClaimId, Elect, GroupName, Heartbeat, Leadership, Master, NextId,
    RegisterMember, SyncStateSet,
};
use boostermq::protocol::{Frame, request};
use boostermq::remoting::{Answer, Listener, Peer, Replies, Server, Session, connect};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::support::{PATIENCE, ask, call, environment, eventually};

const GROUP: GroupName = GroupName { cluster: "cluster", name: "broker-a" };
const LONG_MILLIS: u64 = 600_000;

/// Controllers must know each other's ports before they start, so they take fixed ones, on a
/// loopback address that no other test has.
pub struct Site {
    home: TempDir,
    ip: String,
}

impl Site {
    pub fn new() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = format!("127.{}.{low}.{}", high | 128, NEXT.fetch_add(1, Ordering::Relaxed));
        Self { home: tempfile::tempdir().unwrap(), ip }
    }

    pub fn address(&self, index: usize) -> String {
        format!("{}:{}", self.ip, 19870 + index)
    }

    /// The settings of controller `index` of `count`.
    fn file(&self, index: usize, count: usize) -> String {
        let peers =
            Vec::from_iter((0..count).map(|peer| format!("n{peer}-{}", self.address(peer))));
        format!(
            "bindAddress={}\ncontrollerDLegerGroup=g\ncontrollerDLegerSelfId=n{index}\n\
             controllerDLegerPeers={}\ncontrollerStorePath={}\n",
            self.ip,
            peers.join(";"),
            self.home.path().display()
        )
    }

    pub async fn start(&self, index: usize, count: usize, more: &str) -> Controller {
        let text = self.file(index, count) + more;
        let mut settings = Settings::parse("test", text.as_bytes()).unwrap();
        let config = ControllerConfig::read(&mut settings, &environment(self.home.path())).unwrap();
        let mut started = None;
        // Raft's tasks let go of the last one's store a moment after its stop.
        eventually("the store is free", async || {
            started =
                Controller::start(config.clone(), settings.clone(), Arc::new(OsDisk)).await.ok();
            started.is_some()
        })
        .await;
        started.unwrap()
    }

    fn wipe(&self, index: usize) {
        std::fs::remove_file(self.home.path().join(format!("boostermq-n{index}.redb"))).unwrap();
    }

    /// Whichever of `candidates` comes to lead, and a connection to it.
    async fn leader(&self, candidates: &[usize]) -> (usize, Peer) {
        let mut found = None;
        eventually("a controller leads", async || {
            for &index in candidates {
                let peer = connect(&self.address(index)).await.unwrap();
                let reply = ask(&peer, Frame::new(request::CONTROLLER_GET_METADATA_INFO)).await;
                if reply.header::<Leadership>().unwrap().is_leader {
                    found = Some((index, peer));
                }
            }
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    async fn voters(&self, index: usize) -> BTreeSet<u64> {
        Operator::default().status(&self.address(index)).await.unwrap().voters.into_keys().collect()
    }
}

/// A master's id and epoch.
type Role = (Option<u64>, u32);

fn role_in(frame: &Frame) -> Role {
    let master: Master = frame.header().unwrap();
    (master.id, master.epoch.unwrap_or_default())
}

fn about_group(code: i32) -> Frame<'static> {
    Frame::new(code).with_header(&GROUP)
}

async fn poll(controller: &Peer) -> (Role, SyncStateSet) {
    let reply = ask(controller, about_group(request::CONTROLLER_GET_REPLICA_INFO)).await;
    (role_in(&reply), reply.json().unwrap())
}

async fn next_id(controller: &Peer) -> u64 {
    let reply = ask(controller, about_group(request::CONTROLLER_GET_NEXT_BROKER_ID)).await;
    reply.header::<NextId>().unwrap().id
}

fn claim(id: u64, check_code: &str) -> Frame<'static> {
    let header = ClaimId { cluster: GROUP.cluster, name: GROUP.name, id, check_code };
    Frame::new(request::CONTROLLER_APPLY_BROKER_ID).with_header(&header)
}

fn elect(id: i64, designate: bool) -> Frame<'static> {
    let header = Elect { cluster: GROUP.cluster, name: GROUP.name, id: Some(id), designate };
    Frame::new(request::CONTROLLER_ELECT_MASTER).with_header(&header)
}

fn alter(master: (u64, u32), members: &[u64], epoch: u32) -> Frame<'static> {
    let header = AlterSet { name: GROUP.name, master_id: master.0, master_epoch: master.1 };
    let set = SyncStateSet { members: members.iter().copied().collect(), epoch };
    Frame::new(request::CONTROLLER_ALTER_SYNC_STATE_SET)
        .with_header(&header)
        .with_json(&set)
        .unwrap()
}

/// Has a broker's port, where it notes its roles and reports `epochs`.
struct StandIn {
    id: u64,
    address: String,
    port: Port,
    server: Server,
}

#[derive(Clone, Default)]
struct Port {
    told: watch::Sender<Role>,
    epochs: Arc<Mutex<BrokerEpochs>>,
}

impl Session for Port {
    fn serve(&mut self, frame: &Frame<'_>, replies: &mut Replies) {
        if frame.code == request::NOTIFY_BROKER_ROLE_CHANGED {
            let role = role_in(frame);
            self.told.send_modify(|last| *last = if role.1 > last.1 { role } else { *last });
        }
        let reply = Frame::success().with_json(&*self.epochs.lock());
        replies.answer(frame.envelope, reply.map(Answer::from));
    }
}

fn namesrv_config(site: &Site) -> (NamesrvConfig, Settings) {
    let mut settings = Settings::parse("test", b"bindAddress=127.0.0.1\nlistenPort=0").unwrap();
    (NamesrvConfig::read(&mut settings, &environment(site.home.path())).unwrap(), settings)
}

impl StandIn {
    /// Takes the next id, and registers.
    async fn join(site: &Site, controller: &Peer) -> Self {
        let listen = namesrv_config(site).0.listen;
        let (listener, port) = (Listener::bind(listen.address).unwrap(), Port::default());
        let (address, server) = (listener.address().to_string(), Server::new(&listen).unwrap());
        let session = port.clone();
        server.serve(listener, move |_| session.clone());
        let id = next_id(controller).await;
        ask(controller, claim(id, &format!("{address};1"))).await;
        let broker = Self { id, address, port, server };
        broker.register(controller).await;
        broker
    }

    async fn register(&self, controller: &Peer) -> Role {
        let GroupName { cluster, name } = GROUP;
        let header = RegisterMember { cluster, name, id: self.id, address: &self.address };
        let request = Frame::new(request::CONTROLLER_REGISTER_BROKER).with_header(&header);
        role_in(&ask(controller, request).await)
    }

    /// One heartbeat on a new connection. To drop that is to die.
    async fn beat(&self, controller: &str, max_offset: i64, timeout_millis: u64) -> Peer {
        let heartbeat = Heartbeat {
            cluster: GROUP.cluster,
            name: GROUP.name,
            address: &self.address,
            id: Some(self.id as i64),
            max_offset: Some(max_offset),
            timeout_millis: Some(timeout_millis),
            ..Heartbeat::default()
        };
        let line = connect(controller).await.unwrap();
        ask(&line, Frame::new(request::BROKER_HEARTBEAT).with_header(&heartbeat)).await;
        line
    }

    async fn is_told(&self, master: u64, epoch: u32) {
        let mut told = self.port.told.subscribe();
        let role = timeout(PATIENCE, told.wait_for(|role| role.1 >= epoch)).await;
        assert_eq!(*role.unwrap().unwrap(), (Some(master), epoch));
    }
}

/// Brokers 1 to 3 and their heartbeats. Broker 1 is master in epoch 1, and `set` has epoch 2.
/// The higher the id, the longer the log.
async fn form_group(site: &Site, leader: &Peer, set: &[u64]) -> (Vec<StandIn>, Vec<Peer>) {
    let (mut brokers, mut lines) = (Vec::new(), Vec::new());
    for max_offset in 1..=3 {
        let broker = StandIn::join(site, leader).await;
        lines.push(broker.beat(&leader.address().to_string(), max_offset, LONG_MILLIS).await);
        brokers.push(broker);
    }
    assert_eq!(role_in(&ask(leader, elect(1, false)).await), (Some(1), 1));
    ask(leader, alter((1, 1), set, 1)).await;
    (brokers, lines)
}

async fn code_of(controller: &Peer, request: Frame<'static>) -> i32 {
    call(controller, request).await.code
}

/// A lone controller, and a connection to it.
async fn lone(more: &str) -> (Site, Controller, Peer) {
    let site = Site::new();
    let controller = site.start(0, 1, more).await;
    let (_, peer) = site.leader(&[0]).await;
    (site, controller, peer)
}
