//! Timers, transactions and popped messages, where the stock-client scenarios cannot reach: their
//! files, and crashes at chosen points.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use boostermq::clock::now_ms;
use boostermq::message::{OffsetId, Record};
use boostermq::protocol::messaging::{EndTransaction, RecallMessage, SendReply};
use boostermq::protocol::{Frame, request};
use futures_util::future::join_all;
use tempfile::tempdir;

use crate::support::disk::test_disk;
use crate::support::parked::*;
use crate::support::*;

const YEAR_SEC: i64 = 365 * 86_400;
/// Slots of 10 ms, and a roll every 100 ms in place of every two days.
const QUICK_ROLLS: &str =
    "timerPrecisionMs=10\ntimerRollWindowSlot=10\nmappedFileSizeTimerLog=512\n";

#[tokio::test]
async fn a_far_timer_rolls_and_fires_once_and_its_recall_rolls_with_it() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), QUICK_ROLLS).await;
    let due = now_ms() + 3000;
    let recalled = ask(&peer, timer("TIMER_DELIVER_MS", due - 1, b"recalled")).await;
    ask(&peer, timer("TIMER_DELIVER_MS", due, b"kept")).await;
    let handle = recalled.header::<SendReply>().unwrap().recall_handle.unwrap();
    ask(
        &peer,
        Frame::new(request::RECALL_MESSAGE).with_header(&RecallMessage { topic: "T", handle }),
    )
    .await;

    let fired = ask(&peer, pull("T", 0, 0, PATIENCE)).await;
    let record = Record::parse(&fired.body).unwrap();
    assert!(record.store_ms >= due && record.properties.parse::<u32>("TIMER_ROLL_TIMES") > Some(0));
    eventually("the timer log's old files are gone", async || {
        files_in(home.path(), "timerlog").len() == 1
    })
    .await;
    broker.stop().await.unwrap();

    let (broker, peer) = start_broker(home.path(), QUICK_ROLLS).await;
    ask(&peer, timer("TIMER_DELAY_MS", 1, b"later")).await;
    assert_eq!(read_at_least(&peer, "T", 2).await, [&b"kept"[..], b"later"]);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_timer_of_a_year_outlives_the_log_files_that_it_was_stored_in() {
    let home = tempdir().unwrap();
    let settings =
        &format!("{QUICK_ROLLS}timerMaxDelaySec={YEAR_SEC}\nmappedFileSizeCommitLog=4096");
    let (broker, peer) = start_broker(home.path(), settings).await;
    assert_eq!(call(&peer, timer("TIMER_DELAY_SEC", YEAR_SEC + 1, b"too far")).await.code, 13);
    ask(&peer, timer("TIMER_DELAY_SEC", YEAR_SEC, &[7; 2500])).await;
    eventually("it has rolled through some files", async || {
        files_in(home.path(), "commitlog").len() > 3
    })
    .await;
    broker.stop().await.unwrap();
    files_in(home.path(), "commitlog")
        .iter()
        .rev()
        .skip(2)
        .for_each(|file| fs::remove_file(file).unwrap());

    let (broker, peer) = start_broker(home.path(), settings).await;
    let end = call(&peer, pull("rmq_sys_wheel_timer", 0, 1 << 40, Duration::ZERO))
        .await
        .fields
        .get("maxOffset")
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        bodies(&ask(&peer, pull("rmq_sys_wheel_timer", 0, end, PATIENCE)).await.body)[0],
        [7; 2500]
    );
    assert!(read_queue(&peer, "T", 0).await.is_empty());
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn timers_fire_in_the_order_of_their_times_and_outlast_a_lost_timer_log() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "").await;
    ask(&peer, timer("TIMER_DELAY_MS", 1, b"fired before")).await;
    read_at_least(&peer, "T", 1).await;
    let (start, mut order) = (now_ms() + 3000, (0..200_u8).collect::<Vec<_>>());
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    join_all(
        order.iter().map(|&rank| {
            ask(&peer, timer("TIMER_DELIVER_MS", start + 6 * i64::from(rank), &[rank]))
        }),
    )
    .await;
    broker.stop().await.unwrap();
    fs::remove_dir_all(home.path().join("store/timerlog")).unwrap();

    let (broker, peer) = start_broker(home.path(), "").await;
    assert_eq!(
        read_at_least(&peer, "T", 201).await[1..],
        (0..200).map(|rank| vec![rank]).collect::<Vec<_>>()
    );
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_commit_that_a_crash_parted_from_its_op_is_still_final() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) = start_broker_on(disk, home.path(), "flushIntervalCommitLog=3600000").await;
    ask(&peer, send("T", 1, "", b"makes the topic")).await;
    let half = ask(&peer, send("T", 0, "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}p", b"once")).await;
    let half: SendReply = half.header().unwrap();
    let log_offset = OffsetId::log_offset_in(half.ids).unwrap();
    let commit = EndTransaction {
        producer_group: "p",
        half_offset: half.queue_offset,
        log_offset,
        decision: 8,
        answers_check: true,
    };
    let commit = Frame::new(request::END_TRANSACTION).with_header(&commit);
    ask(&peer, commit.clone()).await;
    let op = ask(&peer, pull("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, 0, Duration::ZERO)).await;
    switches.dead.store(true, SeqCst);
    broker.stop().await.unwrap_err();
    let op = Record::parse(&op.body).unwrap();
    let log = fs::File::options().write(true).open(&files_in(home.path(), "commitlog")[0]).unwrap();
    log.write_all_at(&vec![0; op.bytes.len()], op.log_offset).unwrap();
    let _ = fs::remove_file(home.path().join("store/config/consumerOffset.json"));

    let (broker, peer) = start_broker(home.path(), "").await;
    assert_eq!(call(&peer, commit).await.code, 604);
    assert_eq!(read_queue(&peer, "T", 0).await, [b"once"]);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_pop_that_is_acked_at_once_writes_nothing() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "").await;
    ask(&peer, send("T", 0, "", b"quick")).await;
    let popped = ask(&peer, pop(60_000, 0)).await;
    for _repeat in 0..2 {
        ask(&peer, about(request::ACK_MESSAGE, &popped, 0, 0)).await;
    }
    broker.stop().await.unwrap();
    assert!(!home.path().join("store/consumequeue/rmq_sys_wheel_timer").exists());
    assert!(
        fs::read_to_string(home.path().join("store/config/consumerOffset.json"))
            .unwrap()
            .contains(r#""T@g":{0:1,"#)
    );
}

#[tokio::test]
async fn acks_and_changes_to_journaled_pops_hold_across_a_crash() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) = start_broker_on(disk, home.path(), "flushConsumerOffsetInterval=10").await;
    for body in ["acked", "hastened", "held"] {
        ask(&peer, send("T", 0, "", body.as_bytes())).await;
    }
    let popped = ask(&peer, pop(600_000, 0)).await;
    let offsets = home.path().join("store/config/consumerOffset.json");
    eventually("the offset passes them", async || {
        fs::read_to_string(&offsets).is_ok_and(|text| text.contains(r#""T@g":{0:3,"#))
    })
    .await;
    let journal = read_queue(&peer, "rmq_sys_wheel_timer", 0).await;
    let checkpoint: serde_json::Value = serde_json::from_slice(&journal[0]).unwrap();
    let expected = serde_json::json!({"t": "T", "c": "g", "q": 0, "so": 0, "it": 600_000, "bm": 0, "n": 3, "d": [0, 1, 2], "bn": "broker-a"});
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&checkpoint[key], value));

    ask(&peer, about(request::ACK_MESSAGE, &popped, 0, 0)).await;
    ask(&peer, about(request::CHANGE_MESSAGE_INVISIBLETIME, &popped, 1, 2000)).await;
    let acks_offset_1 = |body: &Vec<u8>| {
        [r#""ao":1"#, r#""aol":[0,1]"#]
            .iter()
            .any(|text| String::from_utf8_lossy(body).contains(text))
    };
    eventually("both are journaled", async || {
        read_queue(&peer, "rmq_sys_wheel_timer", 0).await.iter().any(acks_offset_1)
    })
    .await;
    switches.dead.store(true, SeqCst);
    broker.stop().await.unwrap_err();

    let (broker, peer) = start_broker(home.path(), "").await;
    assert_eq!(bodies(&ask(&peer, pop(600_000, 20_000)).await.body)[0], b"hastened");
    assert_eq!(
        call(&peer, about(request::CHANGE_MESSAGE_INVISIBLETIME, &popped, 0, 0)).await.code,
        208
    );
    ask(&peer, about(request::ACK_MESSAGE, &popped, 2, 0)).await;
    broker.stop().await.unwrap();
}
