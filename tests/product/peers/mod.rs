//! Hostile and broken peers meet a bound, while another client carries on within 512 MiB.

mod connections;
mod names;
mod nameserver;
mod tables;

use std::cell::Cell;
use std::time::Duration;

use boostermq::protocol::routing::{BrokerHeader, GetRoute};
use boostermq::protocol::{Envelope, Frame, request};
use boostermq::remoting::{Peer, connect};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::io::AsyncWriteExt;

use crate::support::process::{Process, boostermq};
use crate::support::*;

const CAP_MIB: u64 = 512;

/// A server under attack, and a client that means well.
struct Target {
    process: Process,
    address: String,
    bystander: Peer,
    /// How many messages the bystander has sent, if this is a broker.
    sent: Option<Cell<u64>>,
    home: TempDir,
}

impl Target {
    async fn broker() -> Self {
        Self::start("broker", "").await
    }

    async fn namesrv() -> Self {
        Self::start("namesrv", "").await
    }

    /// `prelude` runs in the shell that becomes the server.
    async fn start(kind: &str, prelude: &str) -> Self {
        let home = tempdir().unwrap();
        let settings = format!("{SMALL}brokerIP1=127.0.0.1\nmemoryLimitBytes={}\n", CAP_MIB << 20);
        std::fs::write(home.path().join("server.conf"), settings).unwrap();
        let server = boostermq(home.path(), &[kind, "-c", "server.conf"]);
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-ec", &format!("{prelude}\nexec \"$@\""), "sh"]);
        shell.arg(server.get_program()).args(server.get_args()).current_dir(home.path());
        // Each worker can have a frame in hand, so the peak depends on how many there are.
        shell.env_clear().env("HOME", home.path()).env("TOKIO_WORKER_THREADS", "2");
        let mut process = Process::spawn(&mut shell);
        let address = match kind {
            "broker" => process.text_between(", ", "] boot success"),
            _ => process.text_between("address ", "\n"),
        };
        let (bystander, sent) =
            (connect(&address).await.unwrap(), (kind == "broker").then(Cell::default));
        let target = Self { process, address, bystander, sent, home };
        target.carry_on().await;
        target
    }

    async fn carry_on(&self) {
        let peer = &self.bystander;
        let Some(sent) = &self.sent else {
            ask(peer, registration("bystander", topic_table(["Calm", "Quiet"]))).await;
            let route = GetRoute { topic: "Calm", ..GetRoute::default() };
            ask(peer, Frame::new(request::GET_ROUTEINFO_BY_TOPIC).with_header(&route)).await;
            return;
        };
        let offset = sent.replace(sent.get() + 1);
        ask(peer, heartbeat("bystander", "g", "*")).await;
        ask(peer, send("Calm", 0, "", &offset.to_be_bytes())).await;
        let pulled = ask(peer, pull("Calm", 0, offset, Duration::ZERO)).await;
        assert_eq!(bodies(&pulled.body), [offset.to_be_bytes()]);
    }

    /// The bystander is served during `attack`, and after it while its outcome is kept.
    async fn withstand<T>(&self, attack: impl Future<Output = T>) -> T {
        let is_over = Cell::new(false);
        let attack = async { (attack.await, is_over.set(true)).0 };
        let (outcome, ()) = tokio::join!(attack, async {
            while !is_over.get() {
                self.carry_on().await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            self.carry_on().await;
        });
        // The kernel keeps no peak of anonymous memory alone. This one has mapped files in it too.
        let peak = self.process.memory_mib("VmHWM");
        println!("peak: {peak} MiB");
        assert!(peak < CAP_MIB, "the server took {peak} MiB");
        outcome
    }

    async fn connect(&self) -> Peer {
        connect(&self.address).await.unwrap()
    }

    /// Opens `count` connections that each write `bytes`, or as much as the server takes.
    async fn raw_clients(&self, count: usize, bytes: &[u8]) -> Vec<RawClient> {
        let mut clients = Vec::new();
        for _ in 0..count {
            let mut client = RawClient::connect(&self.address).await;
            let _ = client.socket.write_all(bytes).await;
            clients.push(client);
        }
        clients
    }

    fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }
}

/// Sends up to `most` requests, `in_flight` at a time on a connection that it returns, with how
/// many were accepted and the first refusal's remark.
async fn until_refused(
    target: &Target,
    (most, in_flight): (usize, usize),
    request: impl Fn(usize) -> Frame<'static>,
) -> (usize, String, RawClient) {
    let attack = async {
        let (mut client, mut accepted, mut refusal) =
            (RawClient::connect(&target.address).await, 0, None);
        for first in (0..most).step_by(in_flight) {
            let numbers = first..most.min(first + in_flight);
            for number in numbers.clone() {
                client.write(&encoded([request(number)])).await;
            }
            for _ in numbers {
                match client.next_reply().await.accepted() {
                    Ok(_) => accepted += 1,
                    Err(error) => refusal = refusal.or(Some(error.remark)),
                }
            }
            if let Some(remark) = refusal {
                return (accepted, remark, client);
            }
        }
        panic!("all {most} requests were accepted");
    };
    target.withstand(attack).await
}

fn encoded(frames: impl IntoIterator<Item = Frame<'static>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.into_iter().for_each(|frame| frame.encode(Envelope::request(0), &mut bytes));
    bytes
}

fn with_field(
    mut frame: Frame<'static>,
    name: &'static str,
    value: impl ToString,
) -> Frame<'static> {
    frame.fields.0.push((name.into(), value.to_string().into()));
    frame
}

fn with_json(code: i32, body: &Value) -> Frame<'static> {
    Frame::new(code).with_json(body).unwrap()
}

/// A tag expression if it is `*`, and otherwise SQL92.
fn heartbeat(client_id: &str, group: &str, expression: &str) -> Frame<'static> {
    let kind = if expression == "*" { "TAG" } else { "SQL92" };
    let subscription = json!({"topic": "Calm", "subString": expression, "expressionType": kind});
    let consumer = json!({"groupName": group, "subscriptionDataSet": [subscription]});
    with_json(request::HEART_BEAT, &json!({"clientID": client_id, "consumerDataSet": [consumer]}))
}

/// 8 KiB of text that takes 60 times as much once it is parsed.
fn heavy_expression() -> String {
    vec![["a"; 50].join("="); 80].join(" OR ")
}

fn topic_table(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    let topics: Vec<_> =
        names.into_iter().map(|name| format!("{:?}:{{}}", name.as_ref())).collect();
    format!(r#"{{"topicConfigSerializeWrapper":{{"topicConfigTable":{{{}}}}}}}"#, topics.join(","))
        .into()
}

fn registration(name: &str, body: Vec<u8>) -> Frame<'static> {
    let header = BrokerHeader { cluster: "c", name, address: "127.0.0.1:1", ..Default::default() };
    Frame::new(request::REGISTER_BROKER).with_header(&header).with_body(body)
}
