//! The wire, against frames captured from stock clients and Java servers (`tests/captured`).

use std::collections::BTreeMap;
use std::sync::Arc;

use boostermq::config::{NamesrvConfig, Settings};
use boostermq::disk::OsDisk;
use boostermq::message::{Record, record};
use boostermq::namesrv::Namesrv;
use boostermq::protocol::admin::{ConsumeStats, GetConsumeStats, TopicStats};
use boostermq::protocol::client::{Heartbeat, LockedQueues, MessageModel, StartFrom};
use boostermq::protocol::messaging::{ConsumerOffset, SendMessage};
use boostermq::protocol::routing::{ClusterInfo, GetRoute, TopicRoute, TopicScope};
use boostermq::protocol::{Encoding, Frame, decode, request};
use boostermq::remoting::connect;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tempfile::tempdir;

use crate::support::*;

const CLIENTS: [&str; 2] = ["java-4.9.8", "java-5.5.1"];

fn captured(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/captured/{name}.frame", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn frame(name: &str) -> Frame<'static> {
    decode(&mut &captured(name)[..]).unwrap().unwrap().into_owned()
}

fn fields_without<'a>(frame: &'a Frame, volatile: &[&str]) -> BTreeMap<&'a str, &'a str> {
    frame
        .fields
        .0
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .filter(|(name, _)| !volatile.contains(name))
        .collect()
}

/// Sends the four captured messages, and gives the replies to the first and to the batch.
async fn send_the_four(client: &mut RawClient, sender: &str) -> [Frame<'static>; 2] {
    client.write(&captured(&format!("{sender}-send-json"))).await;
    let first = client.next_reply().await;
    client
        .write(
            &[
                captured(&format!("{sender}-send-oneway")),
                captured(&format!("{sender}-send-batch")),
            ]
            .concat(),
        )
        .await;
    [first, client.next_reply().await]
}

#[test]
fn json_and_binary_headers_say_the_same() {
    for client in CLIENTS {
        let (json, binary) =
            (frame(&format!("{client}-send-json")), frame(&format!("{client}-send-binary")));
        assert_eq!(
            (json.envelope.encoding, binary.envelope.encoding),
            (Encoding::Json, Encoding::Binary)
        );
        for frame in [json, binary] {
            let send: SendMessage = frame.header().unwrap();
            assert_eq!(
                (frame.code, frame.language.name(), &*frame.body),
                (310, "JAVA", &b"hello"[..])
            );
            assert_eq!(
                (send.producer_group, send.topic, send.queue_id, send.batch),
                ("shop", "Orders", 1, false)
            );
            assert!(send.properties.contains("city\u{1}杭州"));
        }
    }
}

#[test]
fn a_frame_is_left_alone_until_its_last_byte_has_come() {
    let bytes = captured("java-5.5.1-send-batch");
    for len in 0..bytes.len() {
        let mut input = &bytes[..len];
        assert!(decode(&mut input).unwrap().is_none());
        assert_eq!(input.len(), len);
    }
}

#[test]
fn sealing_javas_records_again_gives_javas_checksums() {
    let reply = frame("broker-5.5.1-pull-reply-crc");
    assert_eq!(Record::all(&reply.body).count(), 4);
    for java in Record::all(&reply.body).map(Result::unwrap) {
        let mut ours = java.bytes.to_vec();
        ours.iter_mut().rev().take(20).for_each(|byte| *byte = 0);
        record::seal(&mut ours, java.queue_offset, java.log_offset, java.store_ms);
        assert_eq!(ours, java.bytes);
        assert_eq!(java.verify_whole().and(java.verify_body()), Ok(()));
    }
}

#[test]
fn the_loose_json_of_the_cpp_and_go_clients_is_read() {
    let cpp = br#"{"clientID":"c","consumerDataSet":[{"groupName":"g","consumeType":1,"messageModel":0,
        "consumeFromWhere":4,"subscriptionDataSet":[{"topic":"T","subString":"*","subVersion":"1700000000000"}]}]}
        "#;
    let go = br#"{"clientID":"c","producerDataSet":null,"consumerDataSet":[{"groupName":"g","messageModel":"UNKNOWN",
        "subscriptionDataSet":[{"topic":"T","tagsSet":null,"codeSet":["97"],"subVersion":1700000000000000001}]}]}"#;
    let read = |body: &[u8]| {
        Frame::success()
            .with_body(body.to_vec())
            .json::<Heartbeat>()
            .unwrap()
            .consumer_data_set
            .remove(0)
    };
    let (cpp, go) = (read(cpp), read(go));
    assert_eq!(
        (cpp.message_model, cpp.consume_from_where),
        (MessageModel::Broadcasting, StartFrom::First)
    );
    assert_eq!(cpp.subscription_data_set[0].sub_version, 1_700_000_000_000);
    assert_eq!(
        (go.message_model, go.subscription_data_set[0].sub_version),
        (MessageModel::Clustering, 1_700_000_000_000_000_001)
    );
}

#[tokio::test]
async fn captured_sends_and_pulls_get_javas_answers() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "defaultTopicQueueNums=2").await;
    let mut client = RawClient::connect(broker.address()).await;

    let [single, batch] = send_the_four(&mut client, "java-5.5.1").await;
    for (ours, java) in [
        (&single, frame("broker-5.5.1-send-reply")),
        (&batch, frame("broker-5.5.1-send-batch-reply")),
    ] {
        assert_eq!(
            (ours.code, ours.envelope, ours.version),
            (java.code, java.envelope, java.version)
        );
        assert_eq!(fields_without(ours, &["msgId"]), fields_without(&java, &["msgId"]));
        assert_eq!(
            ours.fields.get("msgId").unwrap().len(),
            java.fields.get("msgId").unwrap().len()
        );
    }

    client.write(&captured("java-5.5.1-heartbeat")).await;
    assert_eq!(client.next_reply().await.code, 0);
    // The client raised its subscription's version between that heartbeat and this pull.
    client.write(&captured("java-5.5.1-pull")).await;
    assert_eq!(client.next_reply().await.code, 25);
    let mut pull = frame("java-5.5.1-pull");
    pull.fields.0.retain(|(name, _)| name != "subVersion");
    let (ours, java) = (call(&peer, pull).await, frame("broker-5.5.1-pull-reply"));
    assert_eq!(
        (ours.code, &ours.remark, fields_without(&ours, &[])),
        (java.code, &java.remark, fields_without(&java, &[]))
    );
    let essence = |record: Result<Record, _>| {
        let Record {
            queue_id,
            queue_offset,
            flag,
            sys_flag,
            born_ms,
            reconsume_times,
            body,
            topic,
            properties,
            bytes,
            ..
        } = record.unwrap();
        let properties: BTreeMap<_, _> =
            properties.iter().filter(|(name, _)| name != b"__CRC32#").collect();
        format!(
            "{:?}",
            (
                &bytes[4..12],
                queue_id,
                queue_offset,
                flag,
                sys_flag,
                born_ms,
                reconsume_times,
                body,
                topic,
                properties
            )
        )
    };
    assert_eq!(
        Record::all(&ours.body).map(essence).collect::<Vec<_>>(),
        Record::all(&java.body).map(essence).collect::<Vec<_>>()
    );

    let commit = ConsumerOffset {
        group: "billing",
        topic: "Orders",
        queue_id: Some(1),
        commit_offset: Some(4),
        ..Default::default()
    };
    ask(&peer, Frame::new(request::UPDATE_CONSUMER_OFFSET).with_header(&commit)).await;
    let spans = |frame: Frame| {
        frame
            .json::<TopicStats>()
            .unwrap()
            .offset_table
            .0
            .into_iter()
            .map(|(queue, at)| (queue, at.min_offset..at.max_offset))
            .collect::<Vec<_>>()
    };
    let ours = ask(
        &peer,
        Frame::new(request::GET_TOPIC_STATS_INFO)
            .with_header(&TopicScope { topic: "Orders", cluster: None }),
    )
    .await;
    assert_eq!(spans(ours), spans(frame("broker-5.5.1-topic-stats-reply")));
    let progress = |frame: Frame| {
        frame
            .json::<ConsumeStats>()
            .unwrap()
            .offset_table
            .0
            .into_iter()
            .map(|(queue, at)| (queue, at.consumer_offset, at.broker_offset))
            .collect::<Vec<_>>()
    };
    let ours = ask(
        &peer,
        Frame::new(request::GET_CONSUME_STATS)
            .with_header(&GetConsumeStats { group: "billing", ..Default::default() }),
    )
    .await;
    assert_eq!(progress(ours), progress(frame("broker-5.5.1-consume-stats-reply")));
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn each_clients_locks_and_send_backs_take_effect() {
    for (sender, queues) in CLIENTS.into_iter().zip([3, 2]) {
        let home = tempdir().unwrap();
        let (broker, peer) = start_broker(home.path(), "messageDelayLevel=0s").await;
        let mut client = RawClient::connect(broker.address()).await;
        send_the_four(&mut client, sender).await;

        client.write(&captured(&format!("{sender}-lock-batch"))).await;
        assert_eq!(client.next_reply().await.json::<LockedQueues>().unwrap().granted.len(), queues);
        client.write(&captured(&format!("{sender}-send-back"))).await;
        assert_eq!(client.next_reply().await.code, 0);
        let retried = ask(&peer, pull("%RETRY%billing", 0, 0, PATIENCE)).await;
        let record = Record::parse(&retried.body).unwrap();
        assert_eq!(
            (record.body, record.reconsume_times, record.properties.get("RETRY_TOPIC")),
            (&b"hello"[..], 1, Some("Orders"))
        );
        broker.stop().await.unwrap();
    }
}

#[tokio::test]
async fn javas_registrations_give_javas_routes() {
    for registration in ["broker-5.5.1-register", "broker-4.9.7-register-compressed"] {
        let home = tempdir().unwrap();
        let mut settings = Settings::parse("test", b"bindAddress=127.0.0.1\nlistenPort=0").unwrap();
        let config = NamesrvConfig::read(&mut settings, &environment(home.path())).unwrap();
        let namesrv = Namesrv::start(config, settings, Arc::new(OsDisk)).unwrap();
        let address = namesrv.address().to_string();
        let (mut broker, peer) =
            (RawClient::connect(&address).await, connect(&address).await.unwrap());
        broker.write(&captured(registration)).await;
        assert_eq!(broker.next_reply().await.code, 0);

        let (ours, java) = (
            ask(&peer, Frame::new(request::GET_BROKER_CLUSTER_INFO)).await,
            frame("namesrv-5.5.1-cluster-info-reply"),
        );
        assert_eq!(ours.json::<Value>().unwrap(), java.json::<Value>().unwrap());
        assert!(String::from_utf8_lossy(&ours.body).contains(r#"{0:"127.0.0.1:10911"}"#));
        assert_eq!(
            java.json::<ClusterInfo>().unwrap().broker_addr_table["broker-a"].cluster,
            "DefaultCluster"
        );

        let get_route = Frame::new(request::GET_ROUTEINFO_BY_TOPIC)
            .with_header(&GetRoute { topic: "TBW102", ..Default::default() });
        let ours: TopicRoute =
            serde_json::from_slice(&ask(&peer, get_route.clone()).await.body).unwrap();
        assert_eq!(
            ours.broker_datas,
            frame("namesrv-5.5.1-route-reply").json::<TopicRoute>().unwrap().broker_datas
        );
        assert_eq!((ours.queue_datas[0].write_queue_nums, ours.queue_datas[0].perm), (8, 7));

        drop(broker);
        eventually("the route goes with the connection", async || {
            call(&peer, get_route.clone()).await.code == 17
        })
        .await;
        namesrv.stop().await.unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_a_damaged_frame_decodes_to_encodes_back_to_itself(
        name in prop::sample::select(&["java-5.5.1-send-json", "java-5.5.1-send-binary", "java-4.9.8-heartbeat", "broker-5.5.1-pull-reply"]),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = captured(name);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(Some(frame)) = decode(&mut &bytes[..]) {
            let _ = (frame.header::<SendMessage>(), frame.json::<Heartbeat>(), Record::all(&frame.body).count());
            let mut again = Vec::new();
            frame.encode(frame.envelope, &mut again);
            let again = decode(&mut &again[..]).unwrap().unwrap();
            prop_assert_eq!((again.code, again.envelope, again.fields.0, again.body), (frame.code, frame.envelope, frame.fields.0, frame.body));
        }
    }
}
