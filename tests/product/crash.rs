//! `kill -9` under load.

use std::collections::HashMap;
use std::sync::Mutex;

use boostermq::protocol::messaging::SendReply;
use boostermq::remoting::{Peer, connect};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tempfile::tempdir;

use crate::support::process::Process;
use crate::support::*;

const KILLS: usize = 20;
const QUEUES: u32 = 4;

/// The body that each queue and offset was acknowledged for, or served with.
type Promises = Mutex<HashMap<(u32, u64), Vec<u8>>>;

async fn send_until_killed(
    peer: &Peer,
    name: String,
    promises: &Promises,
    kill_at: usize,
    broker: &Process,
) {
    for number in 0.. {
        let body = format!("{name}-{number}-{}", "x".repeat(number * 331 % 4000)).into_bytes();
        let Ok(reply) = peer.call(send("T", -1, "KEYS\u{1}k", &body), PATIENCE).await else {
            return;
        };
        assert_eq!(reply.code, 0, "{}", reply.remark);
        let SendReply { queue_id, queue_offset, .. } = reply.header().unwrap();
        let mut promises = promises.lock().unwrap();
        assert!(
            promises.insert((queue_id, queue_offset), body).is_none(),
            "offset {queue_offset} was used twice"
        );
        if promises.len() == kill_at {
            broker.signal(Signal::SIGKILL);
        }
    }
}

async fn survive_kills(settings: &str) {
    let (home, promises, mut random) =
        (tempdir().unwrap(), Promises::default(), fastrand::Rng::with_seed(7));
    for round in 0..=KILLS {
        let (broker, address) = Process::broker(home.path(), settings);
        let peers = join_all((0..4).map(|_| async { connect(&address).await.unwrap() })).await;

        let mut served = HashMap::new();
        for queue_id in (0..QUEUES).filter(|_| round > 0) {
            served.extend(
                (0..)
                    .map(|offset| (queue_id, offset))
                    .zip(read_queue(&peers[0], "T", queue_id as i32).await),
            );
        }
        for (place, body) in promises.lock().unwrap().iter() {
            assert!(served.get(place) == Some(body), "kill {round} lost or changed {place:?}");
        }
        if round == KILLS {
            assert!(served.len() > 50 * KILLS);
            return;
        }
        let kill_at = served.len() + random.usize(50..800);
        *promises.lock().unwrap() = served;
        join_all((0..64).map(|sender| {
            send_until_killed(
                &peers[sender % 4],
                format!("{round}-{sender}"),
                &promises,
                kill_at,
                &broker,
            )
        }))
        .await;
        assert!(!broker.wait().success());
    }
}

#[tokio::test]
async fn twenty_kills_under_sync_flush_lose_nothing_and_reuse_no_offset() {
    survive_kills("mappedFileSizeCommitLog=131072").await;
}

#[tokio::test]
async fn twenty_kills_under_async_flush_lose_nothing_and_reuse_no_offset() {
    survive_kills(
        "mappedFileSizeCommitLog=131072\nflushDiskType=ASYNC_FLUSH\nflushIntervalCommitLog=10",
    )
    .await;
}
