//! The monitoring port and the log. `MetricsScenarios` compares the names and counts with Java's.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use boostermq::broker::Broker;
use boostermq::config::{BrokerConfig, NamesrvConfig, Settings};
use boostermq::disk::OsDisk;
use boostermq::namesrv::Namesrv;
use boostermq::protocol::{Frame, request};
use boostermq::remoting::{Peer, connect};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::disk::test_disk;
use crate::support::parked::{about, pop, read_at_least, timer};
use crate::support::process::Process;
use crate::support::*;

const ON: &str = "metricsExporterType=PROM\nmetricsPromExporterPort=0\n";

/// All that the server says until it closes the connection.
async fn rest_of(mut socket: TcpStream) -> String {
    let mut reply = Vec::new();
    let _ = timeout(PATIENCE, socket.read_to_end(&mut reply)).await.expect("it stays open");
    String::from_utf8(reply).unwrap()
}

async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let _ = socket.write_all(request.as_bytes()).await;
    rest_of(socket).await
}

/// The status, a space and the body.
async fn get(broker: &Broker, path: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
    let reply = exchange(broker.http_address().unwrap(), &request).await;
    let parts = reply.split_once("\r\n\r\n");
    parts.map_or(String::new(), |(head, body)| format!("{} {body}", &head[9..12]))
}

/// The values of the series of `name` whose line has each of `parts`.
async fn values(broker: &Broker, name: &str, parts: &[&str]) -> Vec<f64> {
    let (page, start) = (get(broker, "/metrics").await, format!("{name}{{"));
    assert!(page.starts_with("200 ") && page.ends_with("# EOF\n"), "{page}");
    page.lines()
        .filter(|line| line.starts_with(&start) && parts.iter().all(|part| line.contains(part)))
        .map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap())
        .collect()
}

fn with_fields(code: i32, fields: &[(&str, &str)]) -> Frame<'static> {
    let mut frame = Frame::new(code);
    fields.iter().for_each(|(name, value)| frame.fields.set(name, value));
    frame
}

async fn beat(peer: &Peer, client_id: &str, tags: &str) {
    let subscriptions = [json!({"topic": "T", "subString": tags, "expressionType": "TAG"})];
    let group = json!({
        "groupName": "g",
        "messageModel": "CLUSTERING",
        "subscriptionDataSet": subscriptions,
    });
    let body = json!({"clientID": client_id, "consumerDataSet": [group]});
    ask(peer, Frame::new(request::HEART_BEAT).with_json(&body).unwrap()).await;
}

fn read_config(text: &str) -> Result<BrokerConfig, String> {
    let mut settings = Settings::parse("broker.conf", text.as_bytes()).unwrap();
    BrokerConfig::read(&mut settings, &environment(Path::new("/")))
        .map_err(|error| error.to_string())
}

#[test]
fn the_port_is_off_by_default_and_follows_the_brokers_addresses() {
    let address = |text: &str| read_config(text).unwrap().metrics.address.map(|at| at.to_string());
    assert_eq!(address(""), None);
    let on = "metricsExporterType=prom\nbrokerIP1=127.0.0.2\n";
    assert_eq!(address(on).unwrap(), "127.0.0.2:5557");
    let bound = format!("{on}bindAddress=127.0.0.3\n");
    assert_eq!(address(&bound).unwrap(), "127.0.0.3:5557");
    let own = format!("{bound}metricsPromExporterHost=127.0.0.4\nmetricsPromExporterPort=9");
    assert_eq!(address(&own).unwrap(), "127.0.0.4:9");
}

#[test]
fn an_exporter_that_we_lack_or_a_bad_label_stops_the_start() {
    for (line, cause) in [
        ("metricsExporterType=OTLP_GRPC", "not supported; use PROM"),
        ("metricsExporterType=LOG", "not supported; use PROM"),
        ("metricsExporterType=YES", "expected PROM or DISABLE"),
        ("metricsLabel=zone", "not name:value"),
        ("metricsLabel=a\"b:c", "must be a letter"),
        ("metricsLabel=topic:a", "of their own"),
        ("metricsOtelCardinalityLimit=0", "expected 1 to"),
    ] {
        let error = read_config(&format!("{ON}{line}")).unwrap_err();
        assert!(error.contains("line 3") && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn label_values_are_escaped_and_no_label_of_a_series_can_be_set_twice() {
    let home = tempdir().unwrap();
    let settings = format!(r#"{ON}metricsLabel=my.zone:a"b\\c\nd,cluster:mine"#);
    let (broker, peer) = start_broker(home.path(), &settings).await;
    ask(&peer, timer("TIMER_DELAY_MS", 1, b"soon")).await;
    read_at_least(&peer, "T", 1).await;
    beat(&peer, "one", "*").await;

    let common = r#"{cluster="DefaultCluster",my_zone="a\"b\\c\nd",node_id="broker-a","#;
    assert_eq!(values(&broker, "rocketmq_broker_permission", &[common]).await, [6.0]);
    let page = get(&broker, "/metrics").await;
    let own = page.lines().filter_map(|line| Some(line.split_once("broker-meter\"")?.1));
    let names = own.flat_map(|rest| rest.split(',').filter_map(|pair| pair.split_once('=')));
    let names: std::collections::BTreeSet<_> = names.map(|(name, _)| name).collect();
    assert!(names.len() > 15, "{names:?}");
    for name in names {
        assert!(read_config(&format!("{ON}metricsLabel={name}:x")).is_err(), "{name}");
    }
}

#[tokio::test]
async fn series_past_the_limit_are_added_up_and_a_deleted_topic_makes_room() {
    let home = tempdir().unwrap();
    let (broker, peer) =
        start_broker(home.path(), &format!("{ON}metricsOtelCardinalityLimit=2")).await;
    for topic in ["A", "B", "C", "D", "E"] {
        ask(&peer, send(topic, 0, "", b"one")).await;
        ask(&peer, pull(topic, 0, 0, Duration::ZERO)).await;
    }
    for name in ["rocketmq_messages_in_total", "rocketmq_messages_out_total"] {
        let all = values(&broker, name, &[]).await;
        assert_eq!((all.len(), all.iter().sum()), (3, 5.0));
        assert_eq!(values(&broker, name, &[r#"otel_metric_overflow="true""#]).await, [3.0]);
    }

    for topic in ["A", "B"] {
        ask(&peer, with_fields(request::DELETE_TOPIC_IN_BROKER, &[("topic", topic)])).await;
    }
    assert_eq!(values(&broker, "rocketmq_messages_in_total", &[]).await, [3.0]);
    ask(&peer, send("F", 0, "", b"one")).await;
    assert_eq!(values(&broker, "rocketmq_messages_in_total", &[r#"topic="F""#]).await, [1.0]);
}

#[tokio::test]
async fn refused_and_unknown_requests_count_as_calls_and_not_as_messages() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), ON).await;
    assert_eq!(call(&peer, send("T", 0, "", b"")).await.code, 1);
    for code in 7000..7003 {
        assert_eq!(call(&peer, Frame::new(code)).await.code, 3);
    }
    let calls = "rocketmq_rpc_latency_milliseconds_count";
    assert_eq!(values(&broker, calls, &[r#"response_code="system_error""#]).await, [1.0]);
    assert_eq!(values(&broker, calls, &[r#"request_code="unknown""#]).await, [3.0]);
    assert!(values(&broker, "rocketmq_messages_in_total", &[]).await.is_empty());
}

#[tokio::test]
async fn what_waits_is_counted_after_a_restart_though_its_group_is_offline() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), ON).await;
    for body in [b"a", b"b", b"c"] {
        ask(&peer, send("T", 0, "", body)).await;
    }
    let popped = ask(&peer, pop(600_000, 0)).await;
    ask(&peer, about(request::ACK_MESSAGE, &popped, 1, 0)).await;
    ask(&peer, timer("TIMER_DELAY_MS", 1, b"soon")).await;
    ask(&peer, timer("TIMER_DELAY_SEC", 1000, b"late")).await;
    ask(&peer, send("T", 0, "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}p", b"half")).await;
    let fired = async || values(&broker, "rocketmq_timer_dequeue_total", &["\"T\""]).await == [1.0];
    eventually("the first timer has fired", fired).await;
    assert_eq!(values(&broker, "boostermq_timer_lateness_milliseconds_count", &[]).await, [1.0]);
    assert!(values(&broker, "boostermq_sync_time_milliseconds_count", &[]).await[0] >= 6.0);
    broker.stop().await.unwrap();

    let (broker, _peer) = start_broker(home.path(), ON).await;
    let lane = [r#"consumer_group="g",topic="T",queue_id="0""#];
    assert_eq!(values(&broker, "boostermq_queue_lag_messages", &lane).await, [3.0]);
    assert!(values(&broker, "boostermq_queue_lag_age_milliseconds", &lane).await[0] > 0.0);
    assert!(values(&broker, "rocketmq_consumer_lag_messages", &[]).await.is_empty());
    assert_eq!(values(&broker, "rocketmq_half_messages", &["\"T\""]).await, [1.0]);
    let waits = async || values(&broker, "rocketmq_timing_messages", &["\"T\""]).await == [1.0];
    eventually("the late timer is counted", waits).await;
}

#[tokio::test]
async fn a_broker_with_a_full_disk_is_healthy_but_not_ready() {
    let (home, (disk, switches)) = (tempdir().unwrap(), test_disk());
    let settings = format!("{ON}cleanResourceInterval=20");
    let (broker, _peer) = start_broker_on(disk, home.path(), &settings).await;
    assert_eq!(get(&broker, "/ready").await, "200 ready\n");

    switches.used_percent.store(99, SeqCst);
    eventually("it is not ready", async || get(&broker, "/ready").await.starts_with("503")).await;
    assert!(get(&broker, "/ready").await.contains("disk"));
    assert_eq!(get(&broker, "/health").await, "200 ok\n");
    assert_eq!(values(&broker, "boostermq_takes_sends", &[]).await, [0.0]);
    let free = values(&broker, "boostermq_disk_available_bytes", &["commitlog"]).await;
    assert_eq!(free, [f64::from(1 << 30)]);

    switches.used_percent.store(10, SeqCst);
    eventually("it is ready", async || get(&broker, "/ready").await == "200 ready\n").await;
}

#[tokio::test]
async fn a_broker_is_ready_only_while_a_nameserver_knows_it() {
    let home = tempdir().unwrap();
    let mut settings = Settings::parse("test", SMALL.as_bytes()).unwrap();
    let config = NamesrvConfig::read(&mut settings, &environment(home.path())).unwrap();
    let namesrv = Namesrv::start(config, settings, Arc::new(OsDisk)).unwrap();
    let settings = format!("{ON}namesrvAddr={}", namesrv.address());
    let (broker, _peer) = start_broker(home.path(), &settings).await;
    eventually("it is ready", async || get(&broker, "/ready").await == "200 ready\n").await;

    namesrv.stop().await.unwrap();
    let unknown = "503 not registered with any nameserver\n";
    eventually("it is not ready", async || get(&broker, "/ready").await == unknown).await;
    assert_eq!(values(&broker, "boostermq_registered", &[]).await, [0.0]);
}

#[tokio::test]
async fn the_port_bounds_headers_connections_and_waits() {
    let home = tempdir().unwrap();
    let (broker, _peer) = start_broker(home.path(), ON).await;
    let address = broker.http_address().unwrap();
    let mut silent = Vec::new();
    for _ in 0..64 {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(get(&broker, "/health").await, "");
    for socket in silent {
        assert_eq!(rest_of(socket).await, "");
    }
    eventually("it serves again", async || get(&broker, "/health").await == "200 ok\n").await;

    assert_eq!(get(&broker, "/other").await, "404 ");
    let long = format!("GET /health HTTP/1.1\r\nLong: {}\r\n\r\n", "a".repeat(40_000));
    assert!(!exchange(address, &long).await.contains("200"));
    assert!(exchange(address, "POST /metrics HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 405"));
}

#[tokio::test]
async fn a_conflict_shows_only_while_two_live_members_are_in_it() {
    let home = tempdir().unwrap();
    let (broker, old) = start_broker(home.path(), ON).await;
    let dial = async || connect(broker.address()).await.unwrap();
    let (new, other) = (dial().await, dial().await);
    let shown = async |kind| values(&broker, "boostermq_consumer_group_conflict", &[kind]).await;

    // A client reconnects, with a last heartbeat still on its way, and then changes its mind.
    for (peer, tags) in [(&old, "a"), (&new, "a"), (&old, "a"), (&new, "b"), (&new, "a||b")] {
        beat(peer, "one", tags).await;
    }
    for _ in 0..3 {
        beat(&other, "two", " b || a").await;
        beat(&new, "one", "a||b").await;
    }
    assert!(shown("").await.is_empty());
    ask(&old, with_fields(request::UNREGISTER_CLIENT, &[("consumerGroup", "g")])).await;

    for (client_id, tags, kind) in
        [("two", "c", "subscriptions_differ"), ("one", "a||b", "client_id_shared")]
    {
        for _ in 0..2 {
            beat(&other, client_id, tags).await;
            beat(&new, "one", "a||b").await;
        }
        assert_eq!((shown(kind).await, shown("").await), (vec![1.0], vec![1.0]));
    }
    ask(&other, with_fields(request::UNREGISTER_CLIENT, &[("consumerGroup", "g")])).await;
    assert!(shown("").await.is_empty());
}

#[tokio::test]
async fn traffic_logs_nothing_and_a_conflict_is_one_json_line() {
    let home = tempdir().unwrap();
    let log = home.path().join("log");
    fs::write(home.path().join("broker.conf"), SMALL).unwrap();
    let mut process = Process::spawn(
        Command::new("env")
            .args(["BOOSTERMQ_LOG=info,boostermq::namesrv=warn", "BOOSTERMQ_LOG_FORMAT=json"])
            .args([env!("CARGO_BIN_EXE_boostermq"), "standalone", "-c", "broker.conf"])
            .args(["--namesrv-port", "0", "--broker-port", "0"])
            .stderr(File::create(&log).unwrap())
            .current_dir(&home),
    );
    let address = process.text_between(", ", "] boot success");
    let (one, two) = (connect(&address).await.unwrap(), connect(&address).await.unwrap());
    ask(&one, timer("TIMER_DELAY_MS", 1, b"soon")).await;
    read_at_least(&one, "T", 1).await;
    ask(&one, pop(1, 0)).await;
    ask(&one, pop(600_000, 20_000)).await;
    assert_eq!(fs::read_to_string(&log).unwrap(), "");

    for _ in 0..5 {
        beat(&one, "line\nbreak", "a").await;
        beat(&two, "two", "b").await;
    }
    let text = fs::read_to_string(&log).unwrap();
    assert_eq!(text.lines().count(), 1, "{text}");
    let line: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((&line["level"], &line["group"]), (&json!("WARN"), &json!("g")));
    for (party, end) in
        [("one", "(line\nbreak) subscribes to T: a"), ("other", "(two) subscribes to T: b")]
    {
        let party = line[party].as_str().unwrap();
        assert!(party.starts_with("127.0.0.1:") && party.ends_with(end), "{party}");
    }
}
