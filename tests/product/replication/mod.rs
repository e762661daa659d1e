//! Brokers of one group: master and slave, a slave that acts, and failover under a controller.

mod acting;
mod copying;
mod failover;
mod master_slave;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use boostermq::broker::Broker;
use boostermq::protocol::messaging::{ConsumerOffset, OffsetReply};
use boostermq::protocol::{Frame, request};
use boostermq::remoting::Peer;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::disk::{Switches, test_disk};
use crate::support::nameserver::Nameserver;
use crate::support::{ask, bodies, call, eventually, pull, start_broker_on};

struct Member {
    broker: Broker,
    peer: Peer,
    switches: Arc<Switches>,
    home: TempDir,
}

impl Member {
    async fn start(nameserver: &Nameserver, more: &str) -> Self {
        Self::resume(tempdir().unwrap(), nameserver, more).await
    }

    async fn resume(home: TempDir, nameserver: &Nameserver, more: &str) -> Self {
        let more = format!("namesrvAddr={}\nslaveReadEnable=true\n{more}", nameserver.address());
        let (disk, switches) = test_disk();
        let (broker, peer) = start_broker_on(disk, home.path(), &more).await;
        Self { broker, peer, switches, home }
    }

    async fn stop(self) -> TempDir {
        self.broker.stop().await.unwrap();
        self.home
    }

    fn ha_address(&self) -> SocketAddr {
        let address: SocketAddr = self.broker.address().parse().unwrap();
        SocketAddr::new(address.ip(), address.port() + 1)
    }
}

async fn ha_status(peer: &Peer) -> Value {
    ask(peer, Frame::new(request::GET_BROKER_HA_STATUS)).await.json().unwrap()
}

async fn await_slaves(master: &Peer, count: u64) {
    eventually("the slaves are in sync", async || {
        ha_status(master).await["inSyncSlaveNums"] == count
    })
    .await;
}

/// What a pull from the start of a queue gives, which is nothing while it is refused.
async fn shown(peer: &Peer, topic: &str) -> Vec<String> {
    let reply = call(peer, pull(topic, 0, 0, std::time::Duration::ZERO)).await;
    bodies(&reply.body).into_iter().map(|body| String::from_utf8(body).unwrap()).collect()
}

async fn await_shown(peer: &Peer, topic: &str, expected: &[&str]) {
    eventually(&format!("{topic} shows {expected:?}"), async || {
        shown(peer, topic).await == expected
    })
    .await;
}

fn about_offset(code: i32, topic: &str, commit_offset: Option<i64>) -> Frame<'static> {
    let (queue_id, zero_if_not_found) = (Some(0), Some(false));
    let header = ConsumerOffset { group: "g", topic, queue_id, commit_offset, zero_if_not_found };
    Frame::new(code).with_header(&header)
}

async fn commit(peer: &Peer, topic: &str, offset: i64) {
    ask(peer, about_offset(request::UPDATE_CONSUMER_OFFSET, topic, Some(offset))).await;
}

async fn offset(peer: &Peer, topic: &str) -> Option<i64> {
    let reply = call(peer, about_offset(request::QUERY_CONSUMER_OFFSET, topic, None)).await;
    Some(reply.accepted().ok()?.header::<OffsetReply>().unwrap().offset)
}

/// The files that hold records, by name.
fn log_of(home: &Path) -> Vec<(String, Vec<u8>)> {
    let read = |path: std::path::PathBuf| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), std::fs::read(path).unwrap())
    };
    let files = crate::support::parked::files_in(home, "commitlog").into_iter().map(read);
    files.filter(|(_, bytes)| bytes[..8] != [0; 8]).collect()
}
