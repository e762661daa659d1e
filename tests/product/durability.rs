//! What an acknowledgement means, shown with a disk that stalls and fails.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use boostermq::protocol::messaging::{ConsumerOffset, OffsetReply};
use boostermq::protocol::{Envelope, Frame, request};
use boostermq::remoting::Peer;
use futures_util::future::join_all;
use tempfile::tempdir;

use crate::support::disk::test_disk;
use crate::support::*;

/// Proves that the broker has served all that this connection sent before.
async fn round_trip(peer: &Peer) {
    ask(peer, Frame::new(request::GET_MAX_OFFSET)).await;
}

#[tokio::test]
async fn sends_are_answered_and_seen_only_after_a_sync_which_they_share() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) = start_broker_on(disk, home.path(), "").await;
    ask(&peer, send("T", 0, "", b"creates the topic")).await;
    switches.stall_log_syncs(true);
    let syncs_before = switches.log_syncs_begun.load(SeqCst);

    let sender = peer.clone();
    let sends = tokio::spawn(async move {
        join_all((0..200).map(|_| ask(&sender, send("T", 1, "", b"waits")))).await
    });
    eventually("a sync begins", async || switches.log_syncs_begun.load(SeqCst) > syncs_before)
        .await;
    assert!(read_queue(&peer, "T", 1).await.is_empty());
    assert!(!sends.is_finished());

    switches.stall_log_syncs(false);
    sends.await.unwrap();
    assert_eq!(read_queue(&peer, "T", 1).await.len(), 200);
    assert!(switches.log_syncs_begun.load(SeqCst) - syncs_before < 10);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn async_flush_answers_first_and_syncs_behind() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    switches.stall_log_syncs(true);
    let (broker, peer) =
        start_broker_on(disk, home.path(), "flushDiskType=async_flush\nflushIntervalCommitLog=5")
            .await;
    ask(&peer, send("T", 0, "", b"quick")).await;
    assert_eq!(read_queue(&peer, "T", 0).await, [b"quick"]);
    eventually("a sync begins", async || switches.log_syncs_begun.load(SeqCst) > 0).await;
    switches.stall_log_syncs(false);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_stalled_disk_gives_flush_timeouts_then_refusals_that_store_nothing() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) =
        start_broker_on(disk, home.path(), "syncFlushTimeout=1\nmappedFileSizeCommitLog=200000000")
            .await;
    switches.stall_log_syncs(true);
    let mut stored = 0;
    let refusal = loop {
        let reply = call(&peer, send("T", 0, "", &vec![1; 4 << 20])).await;
        if reply.code != 10 {
            break reply;
        }
        assert_eq!(reply.fields.get("queueOffset"), Some(stored.to_string().as_str()));
        stored += 1;
    };
    assert_eq!((refusal.code, stored), (14, 16), "{}", refusal.remark);
    round_trip(&peer).await;

    switches.stall_log_syncs(false);
    eventually("the writes catch up", async || {
        call(&peer, pull("T", 0, 15, Duration::ZERO)).await.code == 0
    })
    .await;
    assert_eq!(call(&peer, send("T", 0, "", b"next")).await.fields.get("queueOffset"), Some("16"));
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_failed_sync_stops_the_writes_for_good_and_reads_go_on() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) = start_broker_on(disk, home.path(), "").await;
    ask(&peer, send("T", 0, "", b"safe")).await;
    for fails in [true, false] {
        switches.log_syncs_fail.store(fails, SeqCst);
        let reply = call(&peer, send("T", 0, "", b"doubtful")).await;
        assert!(
            reply.code == 14 && reply.remark.contains("the device reported an error"),
            "{}",
            reply.remark
        );
    }
    assert_eq!(read_queue(&peer, "T", 0).await, [b"safe"]);
    broker.stop().await.unwrap_err();
    assert!(home.path().join("store/abort").exists());
}

#[tokio::test]
async fn a_stop_answers_the_sends_and_held_pulls_in_flight() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) = start_broker_on(disk, home.path(), "").await;
    ask(&peer, send("T", 0, "", b"creates the topic")).await;
    switches.stall_log_syncs(true);
    let (mut client, mut bytes) = (RawClient::connect(broker.address()).await, Vec::new());
    for (opaque, frame) in (0..).zip([
        send("T", 0, "", b"in flight"),
        pull("T", 1, 0, 10 * PATIENCE),
        Frame::new(request::GET_MAX_OFFSET),
    ]) {
        frame.encode(Envelope::request(opaque), &mut bytes);
    }
    client.write(&bytes).await;
    assert_eq!(client.next_reply().await.envelope.opaque, 2);

    let stopping = tokio::spawn(broker.stop());
    assert_eq!(client.next_reply().await.code, 19);
    switches.stall_log_syncs(false);
    assert_eq!(client.next_reply().await.code, 0);
    assert!(client.next_frame().await.is_none());
    stopping.await.unwrap().unwrap();
}

#[tokio::test]
async fn records_that_are_not_in_memory_are_served_all_the_same() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) = start_broker_on(disk, home.path(), "").await;
    switches.cold.store(true, SeqCst);
    let sent: Vec<_> = (0..40).map(|number| vec![number; 60_000]).collect();
    join_all(sent.iter().map(|body| ask(&peer, send("T", 0, "", body)))).await;
    assert_eq!(read_queue(&peer, "T", 0).await.len(), sent.len());
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn offsets_past_a_lost_tail_are_pulled_back_before_the_queue_grows() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "messageDelayLevel=0s").await;
    ask(&peer, send("T", 0, "", b"survivor")).await;
    broker.stop().await.unwrap();
    let config = home.path().join("store/config");
    std::fs::write(
        config.join("consumerOffset.json"),
        "{\n\t\"offsetTable\":{\"T@g\":{0:9,1:-1}}\n}",
    )
    .unwrap();
    std::fs::write(config.join("delayOffset.json"), "{\"offsetTable\":{1:9}}").unwrap();

    let (broker, peer) = start_broker(home.path(), "messageDelayLevel=0s").await;
    assert!(
        std::fs::read_to_string(config.join("consumerOffset.json"))
            .unwrap()
            .contains(r#""T@g":{0:1,1:-1}"#)
    );
    let query = ConsumerOffset { group: "g", topic: "T", queue_id: Some(0), ..Default::default() };
    let reply = ask(&peer, Frame::new(request::QUERY_CONSUMER_OFFSET).with_header(&query)).await;
    assert_eq!(reply.header::<OffsetReply>().unwrap().offset, 1);
    ask(&peer, send("T", 0, "DELAY\u{1}1", b"delayed")).await;
    assert_eq!(bodies(&ask(&peer, pull("T", 0, 1, PATIENCE)).await.body), [b"delayed"]);
    broker.stop().await.unwrap();
}
