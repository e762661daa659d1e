//! The store on its own: its files, and what it makes of them after a stop or a crash.

use std::collections::BTreeMap;
use std::fs;

use boostermq::message::Record;
use boostermq::store::{OpenError, Place};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::tempdir;

use crate::support::eventually;
use crate::support::store::*;

fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..at + len].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[tokio::test]
async fn a_lone_delayed_message_has_its_entry_on_file_before_any_checkpoint() {
    let home = tempdir().unwrap();
    let (home, running) = (home.path(), open(home.path()));
    let checkpoint = || fs::read(home.join("store/boostermq/checkpoint.json")).unwrap();
    let before = checkpoint();
    running.put("SCHEDULE_TOPIC_XXXX", 0, "k", b"later").await;
    let file = home.join("store/consumequeue/SCHEDULE_TOPIC_XXXX/0/00000000000000000000");
    let has_entry = |bytes: Vec<u8>| bytes.len() >= 20 && number(&bytes, 8, 4) > 0;
    eventually("the entry is filed", async || fs::read(&file).is_ok_and(has_entry)).await;
    assert_eq!(checkpoint(), before);
    running.stop().await;
}

#[tokio::test]
async fn the_files_are_rocketmqs() {
    let home = tempdir().unwrap();
    let (home, running) = (home.path(), open(home.path()));
    running.put("T", 3, "k", &[b'a'; 3000]).await;
    let second = running.put("T", 3, "k", &[b'b'; 1000]).await;
    assert!(home.join("store/abort").exists());
    running.stop().await;
    assert!(!home.join("store/abort").exists());

    let (first_file, second_file) =
        (fs::read(log_file(home, 0)).unwrap(), fs::read(log_file(home, 4096)).unwrap());
    assert_eq!(
        (first_file.len(), second_file.len(), second),
        (4096, 4096, Place { queue_offset: 1, log_offset: 4096 })
    );
    let (first_len, last) =
        (number(&first_file, 0, 4) as usize, Record::parse(&second_file).unwrap());
    assert_eq!(number(&first_file, 4, 4), 0xDAA3_20A7);
    assert_eq!(
        (number(&first_file, first_len, 4), number(&first_file, first_len + 4, 4)),
        (4096 - first_len as u64, 0xCBD4_3194)
    );

    let queue = fs::read(home.join("store/consumequeue/T/3/00000000000000000000")).unwrap();
    assert_eq!(
        (number(&queue, 20, 8), number(&queue, 28, 4), number(&queue, 32, 8)),
        (4096, last.bytes.len() as u64, 2_598_919)
    );
    assert_eq!((queue.len(), &queue[40..]), (100, &[0; 60][..]));

    let index =
        fs::read(fs::read_dir(home.join("store/index")).unwrap().next().unwrap().unwrap().path())
            .unwrap();
    let (hash, third_entry) = (84 * 31 * 31 + 35 * 31 + 107, 40 + 4 * 4 + 3 * 20);
    assert_eq!(
        (index.len(), number(&index, 8, 8), number(&index, 24, 8), number(&index, 36, 4)),
        (536, last.store_ms as u64, 4096, 5)
    );
    assert_eq!((number(&index, third_entry, 4), number(&index, third_entry + 4, 8)), (hash, 4096));

    let checkpoint = fs::read(home.join("store/checkpoint")).unwrap();
    assert_eq!([0, 8, 16].map(|at| number(&checkpoint, at, 8)), [last.store_ms as u64; 3]);
    assert_eq!((checkpoint.len(), number(&checkpoint, 40, 8)), (4096, 4096));
}

#[tokio::test]
async fn a_store_in_use_is_refused() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    assert!(matches!(try_open(home.path(), ""), Err(OpenError::Locked(_))));
    running.stop().await;
}

#[tokio::test]
async fn another_file_size_is_refused_by_name() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    running.put("T", 0, "k", b"kept").await;
    running.stop().await;
    for setting in ["mappedFileSizeCommitLog", "mappedFileSizeConsumeQueue", "maxIndexNum"] {
        let error = try_open(home.path(), &format!("{setting}=8000")).err().unwrap().to_string();
        assert!(error.contains(setting), "{error}");
    }
    assert_eq!(open(home.path()).read("T", 0), [b"kept"]);
}

#[tokio::test]
async fn a_torn_write_ends_the_log_and_what_lay_behind_it_never_returns() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    for body in *b"abc" {
        running.put("T", 0, "k", &[body; 1000]).await;
    }
    running.crash().await;
    fs::remove_dir_all(home.path().join("store/index")).ok();
    overwrite(log_file(home.path(), 0), 1536, &[0; 512]);

    let running = open(home.path());
    assert_eq!(running.put("T", 0, "k", &[b'd'; 1000]).await.queue_offset, 1);
    running.crash().await;
    assert_eq!(open(home.path()).read("T", 0), [[b'a'; 1000], [b'd'; 1000]]);
}

#[tokio::test]
async fn removing_the_oldest_log_files_by_hand_moves_the_starts_of_the_queues() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    running.put("Quiet", 0, "k", b"gone").await;
    for body in 0..8 {
        running.put("T", 0, "k", &[body; 3000]).await;
    }
    running.stop().await;
    (0..6).for_each(|file| fs::remove_file(log_file(home.path(), file * 4096)).unwrap());

    for also_removed in ["nothing", "consumequeue/T"] {
        fs::remove_dir_all(home.path().join("store").join(also_removed)).ok();
        let running = open(home.path());
        assert_eq!((running.store.bounds("T", 0), running.store.bounds("Quiet", 0)), (6..8, 1..1));
        assert_eq!(running.read_from("T", 0, 6).unwrap(), [[6; 3000], [7; 3000]]);
        running.stop().await;
    }
}

#[derive(Debug, Clone)]
enum Step {
    Put { topic: &'static str, queue_id: u32, key: &'static str, len: usize },
    Delete(&'static str),
    Restart { cleanly: bool, removing: Option<&'static str>, flush: &'static str },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let topic = || prop::sample::select(&["A", "B"]);
    // These two keys have the same hash.
    let put = (topic(), 0..2_u32, prop::sample::select(&["Aa", "BB"]), 1..1500_usize);
    let removed = prop::option::weighted(
        0.3,
        prop::sample::select(&["consumequeue", "consumequeue/A/1", "index", "lock"]),
    );
    let step = prop_oneof![
        20 => put.prop_map(|(topic, queue_id, key, len)| Step::Put { topic, queue_id, key, len }),
        1 => topic().prop_map(Step::Delete),
        3 => (any::<bool>(), removed, prop::sample::select(&["SYNC_FLUSH", "ASYNC_FLUSH"]))
            .prop_map(|(cleanly, removing, flush)| Step::Restart { cleanly, removing, flush }),
    ];
    prop::collection::vec(step, 1..120)
}

async fn follow(steps: Vec<Step>) {
    let home = tempdir().unwrap();
    let mut running = open(home.path());
    let mut model = BTreeMap::<&str, Vec<(u32, &str, Vec<_>)>>::new();
    for (number, step) in steps.into_iter().enumerate() {
        match step {
            Step::Put { topic, queue_id, key, len } => {
                let (messages, body) = (model.entry(topic).or_default(), vec![number as u8; len]);
                let expected =
                    messages.iter().filter(|message| message.0 == queue_id).count() as u64;
                assert_eq!(running.put(topic, queue_id, key, &body).await.queue_offset, expected);
                messages.push((queue_id, key, body));
            }
            Step::Delete(topic) => {
                running.store.delete_topic(topic).unwrap();
                model.entry(topic).or_default().clear();
            }
            Step::Restart { cleanly, removing, flush } => {
                if cleanly {
                    running.stop().await
                } else {
                    running.crash().await
                }
                if let Some(path) = removing.map(|name| home.path().join("store").join(name)) {
                    let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
                }
                running = try_open(
                    home.path(),
                    &format!("flushIntervalCommitLog=2\nflushDiskType={flush}"),
                )
                .unwrap();
            }
        }
        for (topic, messages) in &model {
            let select = |wanted: &dyn Fn(u32, &str) -> bool| {
                messages
                    .iter()
                    .filter(|(id, key, _)| wanted(*id, key))
                    .map(|message| message.2.clone())
                    .collect::<Vec<_>>()
            };
            for queue_id in 0..2 {
                assert!(
                    running.read(topic, queue_id) == select(&|id, _| id == queue_id),
                    "queue {queue_id} of {topic} after step {number}"
                );
            }
            assert!(
                running.find(topic, "Aa").into_iter().rev().eq(select(&|_, key| key == "Aa")),
                "keys of {topic} after step {number}"
            );
        }
    }
    running.stop().await;
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn queues_and_keys_match_a_model_through_deletions_crashes_and_lost_files(steps in steps()) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(follow(steps));
    }
}
