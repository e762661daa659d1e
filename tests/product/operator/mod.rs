//! The operator's commands and the console, against clusters in this process.

mod commands;
mod console;
mod doctor;
mod messages;

use std::process::{Command, Output};
use std::sync::Arc;

use boostermq::broker::Broker;
use boostermq::disk::OsDisk;
use boostermq::fastjson::ObjectKeyed;
use boostermq::message::OffsetId;
use boostermq::protocol::client::MessageQueue;
use boostermq::protocol::messaging::{ConsumerOffset, SendBack, SendReply};
use boostermq::protocol::metadata::GroupConfig;
use boostermq::protocol::{Envelope, Frame, request};
use boostermq::remoting::Peer;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio_util::task::AbortOnDropHandle;

use crate::support::nameserver::Nameserver;
use crate::support::process::{boostermq, failure_of, stdout_of};
use crate::support::*;

/// Servers that last as long as it does. Its tests need worker threads, because commands block.
struct Site {
    /// As for `-n`.
    nameservers: String,
    namesrvs: Vec<Nameserver>,
    brokers: Vec<(Broker, Peer)>,
    home: TempDir,
}

impl Site {
    async fn without_brokers() -> Self {
        let (namesrvs, brokers) = (Vec::new(), Vec::new());
        let mut site =
            Self { nameservers: String::new(), namesrvs, brokers, home: tempdir().unwrap() };
        site.add_nameserver().await;
        site
    }

    /// Brokers with these names, and the topic `Orders` with two queues on each.
    async fn start(names: &[&str]) -> Self {
        let mut site = Self::without_brokers().await;
        for name in names {
            site.add_broker(name, "").await;
        }
        site.text("topic create Orders --queues 2");
        site
    }

    async fn add_nameserver(&mut self) -> String {
        self.namesrvs.push(Nameserver::start().await);
        let address = self.namesrvs.last().unwrap().address();
        self.nameservers += &format!("{address};");
        address
    }

    fn settings(&self, name: &str, more: &str) -> String {
        let nameservers = &self.nameservers;
        format!(
            "brokerName={name}\nnamesrvAddr={nameservers}\ndiskSpaceWarningLevelRatio=100\n{more}"
        )
    }

    async fn add_broker(&mut self, name: &str, more: &str) {
        let home = self.home.path().join(self.brokers.len().to_string());
        self.brokers.push(start_broker(&home, &self.settings(name, more)).await);
        self.wait_for(self.brokers.last().unwrap().0.address()).await;
    }

    async fn add_unreachable_broker(&self) -> Broker {
        // It listens on 127.0.0.1 alone.
        let (config, settings) =
            broker_config(self.home.path(), &self.settings("b", "brokerIP1=127.0.0.2"));
        let astray = Broker::start(config, &settings, Arc::new(OsDisk)).await.unwrap();
        self.wait_for(astray.address()).await;
        astray
    }

    async fn wait_for(&self, address: &str) {
        for namesrv in &self.namesrvs {
            eventually("the broker has registered", async || {
                let known = ask(&namesrv.peer, Frame::new(request::GET_BROKER_CLUSTER_INFO)).await;
                String::from_utf8_lossy(&known.body).contains(&format!("\"{address}\""))
            })
            .await;
        }
    }

    fn peer(&self) -> &Peer {
        &self.brokers[0].1
    }

    fn command(&self, line: &str) -> Command {
        let mut command = boostermq(self.home.path(), &Vec::from_iter(line.split(' ')));
        command.args(["-n", &self.nameservers]);
        command
    }

    fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    fn text(&self, line: &str) -> String {
        stdout_of(self.run(line))
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, words: &str) {
        let error = failure_of(self.run(line));
        assert!(error.contains(words), "{error}");
    }

    /// To queue 0 of `Orders` on the first broker. Gives its offset id.
    async fn send(&self, properties: &[(&str, &str)], body: &[u8]) -> String {
        let pairs = properties.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}"));
        let reply = ask(self.peer(), send("Orders", 0, &String::from_iter(pairs), body)).await;
        reply.header::<SendReply>().unwrap().ids.to_owned()
    }

    /// Also makes the group.
    async fn commit(&self, group: &str, topic: &str, offset: i64) {
        let create = Frame::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
        ask(self.peer(), create.with_json(&GroupConfig::new(group)).unwrap()).await;
        let (queue_id, commit_offset) = (Some(0), Some(offset));
        let header =
            ConsumerOffset { group, topic, queue_id, commit_offset, zero_if_not_found: None };
        ask(self.peer(), Frame::new(request::UPDATE_CONSUMER_OFFSET).with_header(&header)).await;
    }

    /// A level of -1 makes it a dead letter.
    async fn hand_back(&self, group: &str, offset_id: &str, delay_level: i32) {
        let log_offset = OffsetId::log_offset_in(offset_id);
        let header = SendBack { log_offset, group, delay_level, ..SendBack::default() };
        ask(self.peer(), Frame::new(request::CONSUMER_SEND_MSG_BACK).with_header(&header)).await;
    }

    /// A push consumer of `Orders` on the first broker, which reads nothing but says that it holds `queues`.
    async fn join(
        &self,
        group: &str,
        id: &str,
        tags: &str,
        queues: &[i32],
    ) -> AbortOnDropHandle<()> {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Report {
            subscription_set: Value,
            mq_table: ObjectKeyed<MessageQueue, Value>,
        }
        let subscription_set = json!([{"topic": "Orders", "subString": tags}]);
        let consumer = json!({"groupName": group, "consumeType": "CONSUME_PASSIVELY", "subscriptionDataSet": subscription_set});
        let heartbeat = json!({"clientID": id, "consumerDataSet": [consumer]});
        let queue =
            |&queue_id| MessageQueue { broker_name: "a".into(), queue_id, topic: "Orders".into() };
        let mq_table = ObjectKeyed(queues.iter().map(|id| (queue(id), json!({}))).collect());
        let report = Frame::success().with_json(&Report { subscription_set, mq_table }).unwrap();

        let (mut client, mut bytes) =
            (RawClient::connect(self.brokers[0].0.address()).await, Vec::new());
        Frame::new(request::HEART_BEAT)
            .with_json(&heartbeat)
            .unwrap()
            .encode(Envelope::request(0), &mut bytes);
        client.write(&bytes).await;
        client.next_reply().await.accepted().unwrap();
        AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(question) = client.next_frame().await {
                if let Some(envelope) = question.envelope.reply() {
                    bytes.clear();
                    report.encode(envelope, &mut bytes);
                    client.write(&bytes).await;
                }
            }
        }))
    }
}

/// One field of each in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
