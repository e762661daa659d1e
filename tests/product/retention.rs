//! Log files expire, and what is parked in them does not.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use boostermq::clock::now_ms;
use boostermq::message::Record;
use boostermq::protocol::messaging::{EndTransaction, RecallMessage, SendReply};
use boostermq::protocol::{Frame, request};
use boostermq::remoting::Peer;
use tempfile::tempdir;

use crate::support::disk::test_disk;
use crate::support::parked::*;
use crate::support::store::log_file;
use crate::support::*;

const QUICK: &str = "mappedFileSizeCommitLog=4096\nmappedFileSizeConsumeQueue=100\nmaxIndexNum=8\ncleanResourceInterval=10\nfileReservedTime=1\n";
const ANY_HOUR: &str = "deleteWhen=0;1;2;3;4;5;6;7;8;9;10;11;12;13;14;15;16;17;18;19;20;21;22;23\n";

/// Fills `count` log files.
async fn pad(peer: &Peer, count: usize) {
    for _ in 0..count {
        ask(peer, send("Padding", 0, "", &[0; 3500])).await;
    }
}

fn age(files: &[std::path::PathBuf]) {
    for file in files {
        fs::File::open(file)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(3601))
            .unwrap();
    }
}

/// Waits until every log file that has been written to so far is gone.
async fn expire_everything(peer: &Peer, home: &Path) {
    pad(peer, 1).await;
    let mut old = files_in(home, "commitlog");
    old.retain(|file| fs::read(file).is_ok_and(|bytes| bytes.iter().any(|byte| *byte != 0)));
    pad(peer, 1).await;
    age(&old);
    eventually("the files are gone", async || old.iter().all(|file| !file.exists())).await;
}

async fn bounds(peer: &Peer, topic: &str) -> (u64, u64) {
    let reply = call(peer, pull(topic, 0, 0, Duration::ZERO)).await;
    let field = |name| reply.fields.get(name).unwrap().parse().unwrap();
    (field("minOffset"), field("maxOffset"))
}

#[tokio::test]
async fn expired_files_go_with_their_entries_and_keys_and_a_queue_keeps_its_end() {
    let (home, settings) = (tempdir().unwrap(), &format!("{QUICK}{ANY_HOUR}"));
    let (broker, peer) = start_broker(home.path(), settings).await;
    for _ in 0..20 {
        ask(&peer, send("T", 0, "", b"old")).await;
    }
    expire_everything(&peer, home.path()).await;
    assert_eq!(bounds(&peer, "T").await, (20, 20));
    eventually("the queue's and the index's files are gone", async || {
        files_in(home.path(), "consumequeue/T/0").len() == 1
            && files_in(home.path(), "index").len() == 1
    })
    .await;
    broker.stop().await.unwrap();

    // As after a stop, after losing the queues, and after a Java broker has run.
    for lost in ["nothing", "consumequeue", "boostermq"] {
        fs::remove_dir_all(home.path().join("store").join(lost)).ok();
        let (broker, peer) = start_broker(home.path(), settings).await;
        assert_eq!(bounds(&peer, "T").await, (20, 20), "without {lost}");
        broker.stop().await.unwrap();
    }
}

#[tokio::test]
async fn outside_the_hour_only_a_filling_disk_deletes_and_never_what_is_young() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let (broker, peer) =
        start_broker_on(disk.clone(), home.path(), &format!("{QUICK}deleteWhen=24")).await;
    let looks_pass = async || {
        let looks = switches.space_checks.load(SeqCst);
        eventually("retention has looked", async || {
            switches.space_checks.load(SeqCst) > looks + 20
        })
        .await;
    };
    pad(&peer, 4).await;
    age(&[log_file(home.path(), 0), log_file(home.path(), 8192)]);
    looks_pass().await;
    assert_eq!(bounds(&peer, "Padding").await, (0, 4));

    switches.used_percent.store(89, SeqCst);
    eventually("the first file is gone", async || !log_file(home.path(), 0).exists()).await;
    looks_pass().await;
    assert_eq!(bounds(&peer, "Padding").await, (1, 4));
    broker.stop().await.unwrap();

    let (broker, peer) = start_broker_on(
        disk,
        home.path(),
        &format!("{QUICK}deleteWhen=24\ncleanFileForciblyEnable=true"),
    )
    .await;
    eventually("all but the last file are gone", async || bounds(&peer, "Padding").await == (3, 4))
        .await;
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn timers_and_delayed_messages_outlive_their_files_and_fire_once_on_time() {
    let home = tempdir().unwrap();
    let settings = &format!("{QUICK}{ANY_HOUR}messageDelayLevel=6s\nmappedFileSizeTimerLog=256");
    let (broker, peer) = start_broker(home.path(), settings).await;
    let due = now_ms() + 6000;
    let recalled = ask(&peer, timer("TIMER_DELIVER_MS", due, b"recalled")).await;
    let handle = recalled.header::<SendReply>().unwrap().recall_handle.unwrap();
    ask(
        &peer,
        Frame::new(request::RECALL_MESSAGE).with_header(&RecallMessage { topic: "T", handle }),
    )
    .await;
    for _ in 0..5 {
        ask(&peer, timer("TIMER_DELIVER_MS", due, b"timer")).await;
    }
    ask(&peer, timer("DELAY", 1, b"delayed")).await;
    expire_everything(&peer, home.path()).await;
    broker.stop().await.unwrap();
    let (broker, peer) = start_broker(home.path(), settings).await;
    expire_everything(&peer, home.path()).await;

    // On a slow machine they may have fired, and expired, by now.
    eventually("all have fired", async || bounds(&peer, "T").await.1 >= 6).await;
    ask(&peer, timer("TIMER_DELAY_MS", 1, b"last")).await;
    eventually("the last has fired", async || bounds(&peer, "T").await.1 >= 7).await;
    let (first, end) = bounds(&peer, "T").await;
    let fired = ask(&peer, pull("T", 0, first, Duration::ZERO)).await;
    assert!(Record::all(&fired.body).all(|record| record.unwrap().store_ms >= due));
    let expected = [&[&b"timer"[..]; 5][..], &[b"delayed", b"last"]].concat();
    assert_eq!(
        (end, bodies(&fired.body)),
        (7, expected[first as usize..].iter().map(|body| body.to_vec()).collect())
    );
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn an_open_transaction_outlives_its_file() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), &format!("{QUICK}{ANY_HOUR}")).await;
    ask(&peer, send("T", 0, "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}p", b"open")).await;
    for _ in 0..2 {
        expire_everything(&peer, home.path()).await;
    }
    assert_eq!(bounds(&peer, "RMQ_SYS_TRANS_HALF_TOPIC").await, (2, 3));
    let half = ask(&peer, pull("RMQ_SYS_TRANS_HALF_TOPIC", 0, 2, Duration::ZERO)).await;
    let log_offset = Record::parse(&half.body).unwrap().log_offset;
    let commit = EndTransaction {
        producer_group: "p",
        half_offset: 2,
        log_offset,
        decision: 8,
        answers_check: true,
    };
    ask(&peer, Frame::new(request::END_TRANSACTION).with_header(&commit)).await;
    assert_eq!(read_queue(&peer, "T", 0).await, [b"open"]);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_popped_message_outlives_its_file_and_returns_on_time() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), &format!("{QUICK}{ANY_HOUR}")).await;
    for body in ["acked", "in flight"] {
        ask(&peer, send("T", 0, "", body.as_bytes())).await;
    }
    let (visible_at, popped) = (now_ms() + 5000, ask(&peer, pop(5000, 0)).await);
    ask(&peer, about(request::ACK_MESSAGE, &popped, 0, 0)).await;
    expire_everything(&peer, home.path()).await;
    assert_eq!(call(&peer, about(request::ACK_MESSAGE, &popped, 1, 0)).await.code, 208);

    let again = ask(&peer, pop(600_000, 20_000)).await;
    assert_eq!(bodies(&again.body), [b"in flight"]);
    assert!(now_ms() >= visible_at && Record::parse(&again.body).unwrap().reconsume_times == 1);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_log_in_several_directories_takes_turns_and_expires_in_order() {
    let home = tempdir().unwrap();
    let paths = ["a", "b"].map(|name| home.path().join("store").join(name).display().to_string());
    let (broker, peer) = start_broker(
        home.path(),
        &format!("{QUICK}{ANY_HOUR}storePathCommitLog={} , {}", paths[0], paths[1]),
    )
    .await;
    pad(&peer, 4).await;
    broker.stop().await.unwrap();
    let (in_a, in_b) = (files_in(home.path(), "a"), files_in(home.path(), "b"));
    assert!(in_a.len() >= 2 && in_b.len() >= 2);

    let (broker, peer) = start_broker(
        home.path(),
        &format!(
            "{QUICK}{ANY_HOUR}storePathCommitLog={}\nreadOnlyCommitLogStorePaths={}",
            paths[0], paths[1]
        ),
    )
    .await;
    pad(&peer, 4).await;
    assert_eq!(
        (read_queue(&peer, "Padding", 0).await.len(), files_in(home.path(), "b")),
        (8, in_b.clone())
    );
    age(&[in_a[0].clone(), in_b[0].clone()]);
    eventually("both are gone", async || {
        bounds(&peer, "Padding").await == (2, 8) && !in_b[0].exists()
    })
    .await;
    broker.stop().await.unwrap();
}
