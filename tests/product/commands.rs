//! The command line.

use std::fs;
use std::path::Path;

use boostermq::protocol::{Frame, request};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::process::{Process, boostermq, failure_of, stdout_of};

fn standalone(home: &Path) -> (Process, String) {
    let arguments = ["standalone", "--data", "data", "--namesrv-port", "0", "--broker-port", "0"];
    let mut process = Process::spawn(&mut boostermq(home, &arguments));
    let address = process.text_between("at the nameserver ", ",");
    (process, address)
}

#[test]
fn a_newcomer_sees_a_message_go_through_and_outlast_a_restart() {
    let home = tempdir().unwrap();
    let (server, address) = standalone(home.path());
    assert!(address.starts_with("127.0.0.1:"));
    let mut early_tail = Process::spawn(&mut boostermq(
        home.path(),
        &["tail", "Hello", "--from-start", "-n", &address],
    ));
    let sent = stdout_of(
        boostermq(home.path(), &["send", "Hello", "wörld\x1b[2J\n", "--tag", "t", "-n", &address])
            .output()
            .unwrap(),
    );
    assert!(sent.contains("to Hello on standalone"), "{sent}");
    assert_eq!(early_tail.text_between("@0  ", "\n"), r"tag=t  wörld\u{1b}[2J\n");
    stdout_of(boostermq(home.path(), &["health", &address]).output().unwrap());
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
    assert!(!home.path().join("data/store/abort").exists());

    let (_server, address) = standalone(home.path());
    let mut tail = boostermq(home.path(), &["tail", "Hello", "--from-start", "--count", "1"]);
    assert!(stdout_of(tail.env("NAMESRV_ADDR", address).output().unwrap()).contains("wörld"));
}

#[test]
fn bench_measures_each_workload() {
    let home = tempdir().unwrap();
    let (server, address) = standalone(home.path());
    let bench = |arguments: &str| {
        let line =
            format!("bench {arguments} --json --warm-up 0 -n {address} --pid {}", server.id());
        let report: Value = serde_json::from_str(&stdout_of(
            boostermq(home.path(), &line.split(' ').collect::<Vec<_>>()).output().unwrap(),
        ))
        .unwrap();
        assert_eq!(report["errors"], 0);
        assert!(
            report["cpu_us_per_message"].as_f64().unwrap() > 0.0
                && report["p50_us"].as_f64() <= report["p99_us"].as_f64()
        );
        report["messages"].as_u64().unwrap()
    };
    assert_eq!(bench("pull --messages 1200 --batch 3 --topic Backlog --queues 5"), 1200);
    assert_eq!(bench("pull --stored --groups 3 --topic Backlog --queues 5"), 3600);
    assert!(bench("pull --stored --rate 100 --topic Backlog --queues 5") >= 1200);
    assert_eq!(bench("send --messages 400 --fill"), 400);
    assert!(bench("lookup --messages 400 --batch 2 --seconds 1 --topic Keys") > 0);
    assert_eq!(bench("timer --messages 320 --level 1 --delay 1 --topic Levels"), 320);
    for workload in ["route", "register"] {
        assert!(bench(&format!("{workload} --topics 20 --seconds 0.5")) > 0);
    }
    assert!(bench("send --seconds 2 --binary --keys --in-flight 2") > 0);
    assert!(bench("deliver --seconds 1 --rate 200") > 0);
    assert!(bench("transaction --seconds 1 --in-flight 2") > 0);
    assert_eq!(bench("timer --messages 320 --delay 0.2 --topic Timers"), 320);
    for workload in ["pop", "tag", "sql"] {
        assert_eq!(bench(&format!("{workload} --messages 2000")), 2000);
    }
}

#[test]
fn flags_beat_the_file_and_the_file_beats_the_environment() {
    let home = tempdir().unwrap();
    fs::write(
        home.path().join("a.conf"),
        "namesrvAddr=file:1\nflushDiskType = async_flush \nsendMessageThreadPoolNums=8\n",
    )
    .unwrap();
    let print = |arguments: &[&str]| {
        let mut command = boostermq(home.path(), arguments);
        command
            .env("NAMESRV_ADDR", "environment:1")
            .env("JAVA_OPT_EXT", "-Xmx1g -Duser.home=/srv/mq")
            .output()
            .unwrap()
    };
    let defaults = stdout_of(print(&["broker", "-p"]));
    for line in [
        "namesrvAddr=environment:1",
        "flushDiskType=SYNC_FLUSH",
        "listenPort=10911",
        "storePathRootDir=/srv/mq/store",
    ] {
        assert!(defaults.lines().any(|printed| printed == line), "{line}");
    }
    let with_file = print(&["broker", "-p", "-c", "a.conf"]);
    assert!(String::from_utf8_lossy(&with_file.stderr).contains("sendMessageThreadPoolNums"));
    assert!(stdout_of(with_file).contains("namesrvAddr=file:1\n"));
    assert!(
        stdout_of(print(&["broker", "-m", "--configFile", "a.conf", "-n", "flag:1;flag:2"]))
            .contains("namesrvAddr=flag:1;flag:2\n")
    );
    assert!(stdout_of(print(&["namesrv", "-p"])).contains("listenPort=9876\n"));
}

#[test]
fn the_examples_have_no_ignored_key_and_printed_settings_read_back() {
    let home = tempdir().unwrap();
    for server in ["broker", "namesrv"] {
        let example =
            fs::read_to_string(format!("{}/config/{server}.conf", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let mut text: String = example
            .lines()
            .map(|line| line.trim_start_matches('#'))
            .filter(|line| !line.starts_with(' '))
            .map(|line| format!("{line}\n"))
            .collect();
        for round in 0..2 {
            fs::write(home.path().join("a.conf"), &text).unwrap();
            let output = boostermq(home.path(), &[server, "-p", "-c", "a.conf"]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stderr), "");
            let printed = stdout_of(output);
            assert!(round == 0 || printed == text);
            text = printed;
        }
    }
}

#[test]
fn a_setting_that_we_cannot_honour_stops_the_start_and_names_its_line() {
    let home = tempdir().unwrap();
    for line in [
        "aclEnable=TRUE",
        "brokerRole=SLAVE",
        "storeType=defaultRocksDB",
        "listenPort=ten",
        "messageDelayLevel=1s 5x",
        "namesrvAddr=a:1,b:1",
    ] {
        fs::write(home.path().join("a.conf"), format!("# first\n{line}\n")).unwrap();
        let error =
            failure_of(boostermq(home.path(), &["broker", "-c", "a.conf"]).output().unwrap());
        assert!(
            error.contains(&format!("a.conf, line 2: {}", line.split('=').next().unwrap())),
            "{error}"
        );
    }
    assert!(!home.path().join("store").exists());
}

#[test]
fn bind_address_holds_for_both_ports() {
    let home = tempdir().unwrap();
    let (_broker, address) = Process::broker(home.path(), "bindAddress=127.0.0.2");
    let port: u16 = address.strip_prefix("127.0.0.2:").unwrap().parse().unwrap();
    for port in [port, port - 2] {
        assert!(std::net::TcpStream::connect(("127.0.0.2", port)).is_ok());
        assert!(std::net::TcpStream::connect(("127.0.0.3", port)).is_err());
    }
}

#[tokio::test]
async fn sigterm_unregisters_before_the_connection_closes() {
    let (home, nameserver) =
        (tempdir().unwrap(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (broker, _) =
        Process::broker(home.path(), &format!("namesrvAddr={}", nameserver.local_addr().unwrap()));
    let mut socket = nameserver.accept().await.unwrap().0;
    for expected in [request::REGISTER_BROKER, request::UNREGISTER_BROKER] {
        let len = socket.read_u32().await.unwrap();
        let mut bytes = [&len.to_be_bytes()[..], &vec![0; len as usize]].concat();
        socket.read_exact(&mut bytes[4..]).await.unwrap();
        let (frame, mut reply) =
            (boostermq::protocol::decode(&mut &bytes[..]).unwrap().unwrap(), Vec::new());
        assert_eq!(frame.code, expected);
        Frame::success().encode(frame.envelope.reply().unwrap(), &mut reply);
        socket.write_all(&reply).await.unwrap();
        broker.signal(Signal::SIGTERM);
    }
    assert!(broker.wait().success());
}

#[test]
fn a_client_command_without_a_cluster_says_what_to_do() {
    let home = tempdir().unwrap();
    let error = failure_of(
        boostermq(home.path(), &["send", "T", "body", "-n", "127.0.0.1:1"]).output().unwrap(),
    );
    assert!(error.contains("127.0.0.1:1") && error.contains("boostermq standalone"), "{error}");
    failure_of(boostermq(home.path(), &["health", "127.0.0.1:1"]).output().unwrap());
}

#[test]
fn the_manual_lists_every_setting_that_is_honoured() {
    let (home, manual) = (tempdir().unwrap(), include_str!("../../docs/configuration.md"));
    for server in ["broker", "namesrv"] {
        let printed = stdout_of(boostermq(home.path(), &[server, "-p"]).output().unwrap());
        let keys = printed.lines().filter_map(|line| line.split('=').next());
        let missing: Vec<_> = keys.filter(|key| !manual.contains(&format!("`{key}`"))).collect();
        assert!(
            printed.contains("listenPort") && missing.is_empty(),
            "docs/configuration.md lacks {missing:?}"
        );
    }
}

#[test]
fn a_disk_ratio_given_as_a_java_flag_is_a_fraction() {
    let home = tempdir().unwrap();
    let mut command = boostermq(home.path(), &["broker", "-p"]);
    command.env("JAVA_OPT_EXT", "-Xmx8g -Drocketmq.broker.diskSpaceWarningLevelRatio=0.98");
    assert!(stdout_of(command.output().unwrap()).contains("diskSpaceWarningLevelRatio=98\n"));
}
