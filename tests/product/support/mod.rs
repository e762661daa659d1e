pub mod disk;
pub mod nameserver;
pub mod parked;
pub mod process;
pub mod store;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boostermq::broker::Broker;
use boostermq::config::{BrokerConfig, Environment, Settings};
use boostermq::disk::{Disk, OsDisk};
use boostermq::message::Record;
use boostermq::protocol::messaging::{PullMessage, SendMessage, pull_flag};
use boostermq::protocol::{Frame, decode, request};
use boostermq::remoting::{Peer, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn environment(home: &Path) -> Environment {
    Environment {
        home: home.to_owned(),
        host_name: "broker-a".into(),
        host_ip: [127, 0, 0, 1].into(),
        namesrv_addresses: String::new(),
        address_server: Default::default(),
        rocketmq_home: home.display().to_string(),
        plain_acl_file: "conf/plain_acl.yml".into(),
        disk_ratios: Vec::new(),
        memory_bytes: 1 << 30,
    }
}

/// Loopback, free ports, and files small enough to roll over in a test.
pub const SMALL: &str = "bindAddress=127.0.0.1\nlistenPort=0\nmappedFileSizeCommitLog=1048576\n\
    mappedFileSizeConsumeQueue=2000\nmaxHashSlotNum=64\nmaxIndexNum=5000\n";

pub fn broker_config(home: &Path, more: &str) -> (BrokerConfig, Settings) {
    let mut settings = Settings::parse("test", format!("{SMALL}{more}").as_bytes()).unwrap();
    (BrokerConfig::read(&mut settings, &environment(home)).unwrap(), settings)
}

pub async fn start_broker_on(disk: Arc<dyn Disk>, home: &Path, more: &str) -> (Broker, Peer) {
    let (config, settings) = broker_config(home, more);
    let broker = Broker::start(config, &settings, disk).await.unwrap();
    let peer = connect(broker.address()).await.unwrap();
    (broker, peer)
}

pub async fn start_broker(home: &Path, more: &str) -> (Broker, Peer) {
    start_broker_on(Arc::new(OsDisk), home, more).await
}

pub fn send(topic: &str, queue_id: i32, properties: &str, body: &[u8]) -> Frame<'static> {
    let header = SendMessage {
        topic,
        default_topic: "TBW102",
        default_queues: 4,
        queue_id,
        properties,
        ..SendMessage::default()
    };
    Frame::new(request::SEND_MESSAGE_V2).with_header(&header).with_body(body.to_vec())
}

pub fn pull(topic: &str, queue_id: i32, offset: u64, hold: Duration) -> Frame<'static> {
    Frame::new(request::PULL_MESSAGE).with_header(&PullMessage {
        group: "g",
        topic,
        queue_id,
        offset: offset as i64,
        max_messages: 32,
        sys_flag: pull_flag::SUBSCRIPTION | if hold.is_zero() { 0 } else { pull_flag::SUSPEND },
        hold_millis: hold.as_millis() as i64,
        expression: "*",
        ..PullMessage::default()
    })
}

pub async fn call(peer: &Peer, request: Frame<'static>) -> Frame<'static> {
    peer.call(request, PATIENCE).await.unwrap()
}

pub async fn ask(peer: &Peer, request: Frame<'static>) -> Frame<'static> {
    peer.ask(request, PATIENCE).await.unwrap()
}

pub fn bodies(records: &[u8]) -> Vec<Vec<u8>> {
    Record::all(records).map(|record| record.unwrap().body.to_vec()).collect()
}

/// Every body in a queue, in order.
pub async fn read_queue(peer: &Peer, topic: &str, queue_id: i32) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    loop {
        let reply = call(peer, pull(topic, queue_id, all.len() as u64, Duration::ZERO)).await;
        match reply.code {
            0 => all.extend(bodies(&reply.body)),
            19 => return all,
            code => panic!("pull gave {code}: {}", reply.remark),
        }
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// A connection that sends exactly the bytes it is given.
pub struct RawClient {
    pub socket: TcpStream,
    input: Vec<u8>,
}

impl RawClient {
    pub async fn connect(address: &str) -> Self {
        let address: SocketAddr = address.parse().unwrap();
        Self { socket: TcpStream::connect(address).await.unwrap(), input: Vec::new() }
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).await.unwrap();
    }

    /// `None` once the server has closed the connection.
    pub async fn next_frame(&mut self) -> Option<Frame<'static>> {
        loop {
            let mut rest = &self.input[..];
            if let Some(frame) = decode(&mut rest).unwrap().map(Frame::into_owned) {
                self.input.drain(..self.input.len() - rest.len());
                return Some(frame);
            }
            self.input.reserve(1 << 16);
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.input)).await;
            read.expect("the server is silent").ok().filter(|len| *len > 0)?;
        }
    }

    pub async fn next_reply(&mut self) -> Frame<'static> {
        loop {
            let frame = self.next_frame().await.expect("the connection closed");
            if frame.envelope.is_reply() {
                return frame;
            }
        }
    }
}
