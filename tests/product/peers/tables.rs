//! Requests that each add to one of the broker's tables, or that swell when they are read.

use boostermq::protocol::admin::{CreateTopic, GroupScope};
use boostermq::protocol::client::LockedQueues;
use boostermq::protocol::messaging::ConsumerOffset;

use super::*;

fn create_topic(topic: &str) -> Frame<'static> {
    let header =
        CreateTopic { topic, read_queues: 8, write_queues: 8, perm: 6, ..Default::default() };
    Frame::new(request::UPDATE_AND_CREATE_TOPIC).with_header(&header)
}

fn create_group(group: &str) -> Frame<'static> {
    Frame::new(request::GET_SUBSCRIPTIONGROUP_CONFIG)
        .with_header(&GroupScope { group, ..Default::default() })
}

#[tokio::test]
async fn new_topics_and_groups_end_at_their_limits() {
    let target = Target::broker().await;
    let topic = |number| match number % 100 {
        0 => send(&format!("{number:0127}"), 0, "", b"x"),
        _ => create_topic(&format!("{number:0127}")),
    };
    let topics = until_refused(&target, (50_001, 10_001), topic).await;
    let groups =
        until_refused(&target, (50_001, 1000), |number| create_group(&format!("{number:0120}")))
            .await;
    for (count, remark, _) in [topics, groups] {
        assert!(count > 49_900 && remark.contains("limit of 50000"), "{count}: {remark}");
    }
}

#[tokio::test]
async fn offsets_of_ever_new_pairs_end_at_their_limit() {
    let target = Target::broker().await;
    let (peer, names) =
        (target.connect().await, Vec::from_iter((0..500).map(|n| format!("{n:0120}"))));
    let creations = names.iter().flat_map(|name| [create_topic(name), create_group(name)]);
    futures_util::future::join_all(creations.map(|request| ask(&peer, request))).await;
    let commit = |number: usize| {
        Frame::new(request::UPDATE_CONSUMER_OFFSET).with_header(&ConsumerOffset {
            topic: &names[number / 500],
            group: &names[number % 500],
            queue_id: Some(0),
            commit_offset: Some(0),
            ..ConsumerOffset::default()
        })
    };
    let (count, remark, _client) = until_refused(&target, (250_000, 1000), commit).await;
    assert!(count > 150_000 && remark.contains("80 MiB"), "{count}: {remark}");
    ask(&peer, commit(0)).await;
}

#[tokio::test]
async fn client_ids_and_groups_end_at_their_limit_and_go_with_their_connections() {
    let target = Target::broker().await;
    let join = |number: usize| {
        let groups: Vec<_> =
            (0..5000).map(|group| json!({"groupName": format!("{number}-{group}")})).collect();
        let body = json!({"clientID": format!("{number:01024}"), "producerDataSet": groups});
        with_json(request::HEART_BEAT, &body)
    };
    let attack = async {
        let mut peers = Vec::new();
        for number in 0..100 {
            peers.push(target.connect().await);
            if let Err(refusal) = peers[number].ask(join(number), PATIENCE).await {
                return (peers, refusal.to_string());
            }
        }
        panic!("500,000 memberships were accepted");
    };
    let (peers, refusal) = target.withstand(attack).await;
    assert!(peers.len() > 20 && refusal.contains("192 MiB"), "{}: {refusal}", peers.len());
    drop(peers);
    let peer = target.connect().await;
    eventually("there is room again", async || call(&peer, join(0)).await.code == 0).await;
}

#[tokio::test]
async fn subscriptions_count_at_the_size_of_their_filters() {
    let target = Target::broker().await;
    let expression = heavy_expression();
    let join = |number| heartbeat("greedy", &format!("g{number}"), &expression);
    let (_, remark, _client) = until_refused(&target, (1200, 20), join).await;
    assert!(remark.contains("192 MiB"), "{remark}");
}

#[tokio::test]
async fn locks_end_at_their_limit_and_those_held_are_renewed() {
    let target = Target::broker().await;
    let peer = target.connect().await;
    let granted = async |number: usize| {
        let queues: Vec<_> = (0..2000).map(|id| json!({"queueId": id})).collect();
        let name = format!("{number:01024}");
        let body = json!({"consumerGroup": name, "clientId": name, "mqSet": queues});
        let reply = ask(&peer, with_json(request::LOCK_BATCH_MQ, &body)).await;
        reply.json::<LockedQueues>().unwrap().granted.len()
    };
    let counts: Vec<_> = target.withstand(stream::iter(0..32).then(granted).collect()).await;
    assert_eq!((counts[28], counts[31], granted(0).await), (2000, 0, 2000));
}

#[tokio::test]
async fn json_that_would_swell_is_refused() {
    let target = Target::broker().await;
    let subscriptions = |list: String| {
        format!(r#"{{"consumerDataSet":[{{"groupName":"x","subscriptionDataSet":[{list}]}}]}}"#)
    };
    let references = vec![r#"{"$ref":"$.a"}"#; 20_000].join(",");
    let large_group = format!(r#"{{"groupName":"x","padding":"{}"}}"#, "x".repeat(10_000));
    for (code, body, cause) in [
        (request::HEART_BEAT, subscriptions("{},".repeat(5_000_000) + "{}"), "objects"),
        (
            request::HEART_BEAT,
            format!(r#"{{"a":[{}0],"b":[{references}]}}"#, r#"{"":0},"#.repeat(20_000)),
            "$ref",
        ),
        (
            request::HEART_BEAT,
            subscriptions(format!(r#"{{"codeSet":{}"#, "[".repeat(60_000))),
            "recursion",
        ),
        (request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, large_group, "too large"),
    ] {
        let peer = target.connect().await;
        let reply = target.withstand(call(&peer, Frame::new(code).with_body(body.into()))).await;
        assert!(reply.remark.contains(cause), "{}", reply.remark);
    }
}
