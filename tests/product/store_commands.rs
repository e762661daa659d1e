//! `boostermq store`, and the stores that a broker refuses.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use boostermq::remoting::connect;
use nix::sys::signal::Signal;
use tempfile::{TempDir, tempdir};

use crate::support::process::*;
use crate::support::store::{log_file, overwrite};
use crate::support::*;

fn run(home: &Path, command: &str) -> Output {
    let words: Vec<_> = command.split(' ').chain(["-c", "broker.conf"]).collect();
    boostermq(home, &words).output().unwrap()
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

async fn running_broker() -> (TempDir, Process) {
    let home = tempdir().unwrap();
    let (broker, address) =
        Process::broker(home.path(), "flushDiskType=async_flush\nsendMessageThreadPoolNums=4\n");
    let peer = connect(&address).await.unwrap();
    for (properties, body) in [
        ("KEYS\u{1}a", &b"one\n\x1b[31m"[..]),
        ("", &[0xFF]),
        ("TIMER_DELAY_SEC\u{1}600", b"later"),
    ] {
        ask(&peer, send("T", 0, properties, body)).await;
    }
    (home, broker)
}

async fn stopped_broker() -> TempDir {
    let (home, broker) = running_broker().await;
    broker.signal(Signal::SIGTERM);
    assert!(broker.wait().success());
    home
}

#[tokio::test]
async fn beside_a_running_broker_check_reports_and_repair_is_refused() {
    let (home, _broker) = running_broker().await;
    let report = stdout_of(run(home.path(), "store check"));
    for expected in [
        "in use by BoosterMQ",
        "3 records",
        "sendMessageThreadPoolNums",
        "flushDiskType=ASYNC_FLUSH: a power cut",
        "cleanFileForciblyEnable=false",
        "1 records of timers",
        "can take over this store, once",
    ] {
        assert!(report.contains(expected), "{expected} is not in {report}");
    }
    assert!(failure_of(run(home.path(), "store repair")).contains("another broker is running"));
}

#[tokio::test]
async fn check_and_dump_show_damage_and_change_nothing_and_repair_cures_it() {
    let home = stopped_broker().await;
    overwrite(log_file(home.path(), 0), 88, b"0");
    let before = contents(home.path());
    let checked = run(home.path(), "store check");
    assert!(
        String::from_utf8_lossy(&checked.stdout).contains("the record at commit log offsets 0..")
    );
    assert!(failure_of(checked).contains("store repair"));
    assert!(stdout_of(run(home.path(), "store dump --count 1")).contains(r#""damage":"#));
    assert_eq!(contents(home.path()), before);

    assert!(stdout_of(run(home.path(), "store repair")).contains(r#"offset 0 in queue 0 of "T""#));
    assert!(stdout_of(run(home.path(), "store check")).contains("2 records in"));
}

#[tokio::test]
async fn dump_prints_a_line_of_json_for_each_record() {
    let home = stopped_broker().await;
    let dump = |flags: &str| -> Vec<serde_json::Value> {
        let text = stdout_of(run(home.path(), &format!("store dump{flags}")));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let all = dump("");
    assert_eq!(
        [&all[0]["body"], &all[0]["properties"]["KEYS"], &all[1]["bodyBase64"], &all[2]["topic"]],
        ["one\n\x1b[31m", "a", "/w==", "rmq_sys_wheel_timer"]
    );
    assert_eq!(dump(" --from 1 --topic T"), all[1..2]);
    assert_eq!(dump(" --count 2"), all[..2]);
}

#[tokio::test]
async fn what_we_cannot_carry_on_with_is_refused_before_a_byte_is_written() {
    let compacted = r#"{"topicConfigTable":{"C":{"attributes":{"cleanup.policy":"COMPACTION"}}}}"#;
    let cases: [(&[&str], &str, &str); 7] = [
        (&["dledger-n0/data/0"], "", "DLedger"),
        (&["consumequeue/CURRENT", "consumequeue/MANIFEST-000005"], "", "queues in RocksDB"),
        (&["config/topics/CURRENT", "config/topics/MANIFEST-000005"], "", "rocksDBConfigToJson"),
        (&["config/topics.json"], compacted, "the compacted topic \"C\""),
        (&["config/topics.json"], "", "cannot read"),
        (&["config/topics.json"], r#"{"topicConfigTable":{"#, "cannot read"),
        (&["boostermq/checkpoint.json"], r#"{"format":2}"#, "a later release"),
    ];
    for (files, text, cause) in cases {
        let home = stopped_broker().await;
        for file in files.iter().map(|file| home.path().join("store").join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let before = contents(home.path());
        for command in ["broker", "store check", "store repair"] {
            let error = failure_of(run(home.path(), command));
            assert!(error.contains(cause), "{command}: {error}");
        }
        assert_eq!(contents(home.path()), before);
    }
}

#[tokio::test]
async fn a_torn_table_is_read_from_its_backup_and_is_never_taken_for_empty() {
    let home = stopped_broker().await;
    let offsets = home.path().join("store/config/consumerOffset.json");
    fs::write(&offsets, r#"{"offsetTable":{"T@g":{0:"#).unwrap();
    for command in ["broker", "store check"] {
        assert!(failure_of(run(home.path(), command)).contains("consumerOffset.json"));
    }
    fs::write(offsets.with_added_extension("bak"), r#"{"offsetTable":{"T@g":{0:1}}}"#).unwrap();
    // What 5.5.1 always leaves is no reason to refuse.
    for file in
        ["rocksdbstore/CURRENT", "rocksdbstore/MANIFEST-000005", "compaction/position-checkpoint"]
    {
        let file = home.path().join("store").join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    stdout_of(run(home.path(), "store check"));
    Process::broker(home.path(), "");
}

#[tokio::test]
async fn a_wrong_path_to_the_log_is_not_taken_for_an_empty_log() {
    let home = stopped_broker().await;
    fs::write(home.path().join("broker.conf"), format!("{SMALL}storePathCommitLog=elsewhere"))
        .unwrap();
    assert!(failure_of(run(home.path(), "broker")).contains("check storePathCommitLog"));
}
