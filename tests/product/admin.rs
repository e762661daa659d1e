//! Settings that change at run time, how a broker finds its nameservers, and the page that lists
//! what is compatible.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use boostermq::broker::Broker;
use boostermq::config::{BrokerConfig, Settings, Tuning};
use boostermq::disk::OsDisk;
use boostermq::protocol::routing::{KeyValues, TopicRoute};
use boostermq::protocol::{Frame, Refusal, request, response};
use boostermq::remoting::{Peer, connect};
use parking_lot::Mutex;
use tempfile::tempdir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::nameserver::Nameserver;
use crate::support::{SMALL, ask, bodies, call, environment, eventually, pull, send, start_broker};

fn change(properties: &str) -> Frame<'static> {
    Frame::new(request::UPDATE_BROKER_CONFIG).with_body(properties.into())
}

async fn shown_settings(peer: &Peer) -> String {
    let reply = ask(peer, Frame::new(request::GET_BROKER_CONFIG)).await;
    String::from_utf8(reply.body.into_owned()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_takes_effect_at_once_and_is_saved_among_the_comments() {
    let home = tempdir().unwrap();
    let file = home.path().join("broker.conf");
    let original = format!("{SMALL}# small on purpose\nmaxMessageSize = 100\n# the end\n");
    fs::write(&file, &original).unwrap();
    let mut settings = Settings::load(&file).unwrap();
    let config = BrokerConfig::read(&mut settings, &environment(home.path())).unwrap();
    let broker = Broker::start(config, &settings, Arc::new(OsDisk)).await.unwrap();
    let peer = connect(broker.address()).await.unwrap();
    let send_large = async |topic| call(&peer, send(topic, 0, "", &[7; 200])).await.code;
    assert_eq!(send_large("T").await, response::MESSAGE_ILLEGAL);

    let refused = [
        ("maxMessageSize=200\nstorePathRootDir=/tmp", response::NO_PERMISSION, "storePathRootDir"),
        ("listenPort=1234", response::NO_PERMISSION, "listenPort"),
        ("initAuthenticationUser=hunter2", response::NO_PERMISSION, "initAuthenticationUser"),
        ("maxMessageSize=big", response::INVALID_PARAMETER, "maxMessageSize"),
        ("namesrvAddr=a\\nlistenPort=b:1", response::INVALID_PARAMETER, "namesrvAddr"),
    ];
    for (properties, code, key) in refused {
        let reply = call(&peer, change(properties)).await;
        assert_eq!(reply.code, code, "{properties}");
        assert!(reply.remark.contains(key) && !reply.remark.contains("hunter2"), "{reply:?}");
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), original);
    assert_eq!(send_large("T").await, response::MESSAGE_ILLEGAL);

    ask(&peer, change("maxMessageSize=200\nautoCreateTopicEnable=false")).await;
    assert_eq!([send_large("T").await, send_large("New").await], [0, response::TOPIC_NOT_EXIST]);
    ask(&peer, change("autoCreateTopicEnable=true\nmaxTransferCountOnMessageInMemory=1")).await;
    assert_eq!([send_large("T").await, send_large("New").await], [0, 0]);
    assert_eq!(bodies(&ask(&peer, pull("T", 0, 0, Duration::ZERO)).await.body).len(), 1);
    assert!(shown_settings(&peer).await.contains("\nmaxMessageSize=200\n"));
    let saved = fs::read_to_string(&file).unwrap();
    assert!(saved.contains("# small on purpose\nmaxMessageSize=200\n# the end\n"), "{saved}");
    broker.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_permission_or_of_nameservers_reaches_the_routes() {
    let (home, old, new) =
        (tempdir().unwrap(), Nameserver::start().await, Nameserver::start().await);
    let (broker, peer) = start_broker(home.path(), &format!("namesrvAddr={}", old.address())).await;
    ask(&peer, send("T", 0, "", b"x")).await;

    ask(&peer, change("brokerPermission=4")).await;
    let is_read_only = |route: TopicRoute| route.queue_datas[0].perm == 4;
    eventually("T is read-only", async || old.route("T").await.is_some_and(is_read_only)).await;

    ask(&peer, change(&format!("namesrvAddr={}", new.address()))).await;
    eventually("T has moved", async || new.route("T").await.is_some_and(is_read_only)).await;
    eventually("the broker has left", async || !old.knows_the_broker().await).await;
    broker.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nameserver_is_found_by_its_name_and_given_the_advertised_address() {
    for expands in [false, true] {
        let (home, nameserver) = (tempdir().unwrap(), Nameserver::start().await);
        let settings = format!(
            "namesrvAddr=localhost:{}\nfetchNameSrvAddrByDnsLookup={expands}\n\
             brokerIP1=127.0.0.2\nadvertisedPort=30911",
            nameserver.server.address().port()
        );
        let (config, settings) = crate::support::broker_config(home.path(), &settings);
        let broker = Broker::start(config, &settings, Arc::new(OsDisk)).await.unwrap();
        eventually("it has registered", async || nameserver.knows_the_broker().await).await;
        let route = nameserver.route("broker-a").await.unwrap();
        assert_eq!(route.broker_datas[0].broker_addrs[&0], "127.0.0.2:30911");
        broker.stop().await.unwrap();
    }
}

async fn figure(peer: &Peer, key: &str) -> String {
    let reply = ask(peer, Frame::new(request::GET_BROKER_RUNTIME_INFO)).await;
    reply.json::<KeyValues>().unwrap().table.remove(key).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shorter_retention_deletes_log_files_on_request() {
    let home = tempdir().unwrap();
    let (broker, peer) =
        start_broker(home.path(), "deleteWhen=24\ndiskMaxUsedSpaceRatio=100").await;
    for _ in 0..3 {
        ask(&peer, send("T", 0, "", &[7; 600_000])).await;
    }
    assert_eq!(figure(&peer, "commitLogMinOffset").await, "0");

    ask(&peer, change("fileReservedTime=0")).await;
    eventually("two files are gone", async || {
        ask(&peer, Frame::new(request::DELETE_EXPIRED_COMMITLOG)).await;
        figure(&peer, "commitLogMinOffset").await == "2097152"
    })
    .await;
    assert_eq!(figure(&peer, "msgPutTotalTodayNow").await, "3");
    broker.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_queues_of_a_topic_that_is_gone_are_cleaned() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "").await;
    for topic in ["Kept", "Gone"] {
        ask(&peer, send(topic, 0, "", b"x")).await;
    }
    broker.stop().await.unwrap();
    let file = home.path().join("store/config/topics.json");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("Gone", "Other")).unwrap();
    let (broker, peer) = start_broker(home.path(), "").await;
    let has_files = || {
        ["Kept", "Gone"].map(|topic| home.path().join("store/consumequeue").join(topic).exists())
    };
    assert_eq!(has_files(), [true, true]);

    ask(&peer, Frame::new(request::CLEAN_UNUSED_TOPIC)).await;

    assert_eq!(has_files(), [true, false]);
    // What the store held at the start is not today's traffic.
    assert_eq!(figure(&peer, "msgPutTotalTodayNow").await, "0");
    broker.stop().await.unwrap();
}

/// Answers every request with `reply`, and counts those for the expected path.
async fn serve_addresses(listener: TcpListener, state: Arc<Mutex<(String, usize)>>) {
    loop {
        let mut socket = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head).await.unwrap_or(0) > 0 {}
        let reply = {
            let (reply, requests) = &mut *state.lock();
            *requests += usize::from(head.starts_with("GET /rocketmq/east HTTP/1.1\r\n"));
            reply.clone()
        };
        let _ = socket.write_all(reply.as_bytes()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_follows_its_address_server_and_keeps_the_last_good_list() {
    let (home, old, new) =
        (tempdir().unwrap(), Nameserver::start().await, Nameserver::start().await);
    let http = |status: u16, body: &str| {
        format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}\n", body.len() + 1)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = format!(
        "fetchNamesrvAddrByAddressServer=true\nfetchNamesrvAddrInterval=10\n\
         rmqAddressServerDomain={}\nrmqAddressServerSubGroup=east",
        listener.local_addr().unwrap()
    );
    let state = Arc::new(Mutex::new((http(200, &old.address()), 0)));
    tokio::spawn(serve_addresses(listener, Arc::clone(&state)));
    let (broker, _) = start_broker(home.path(), &settings).await;
    eventually("it has registered", async || old.knows_the_broker().await).await;

    for bad in [http(500, &new.address()), http(200, ""), http(200, "<html>"), "junk".into()] {
        *state.lock() = (bad, 0);
        eventually("it has asked again", async || state.lock().1 >= 3).await;
        assert!(old.knows_the_broker().await && !new.knows_the_broker().await);
    }
    state.lock().0 = http(200, &new.address());
    eventually("it has moved", async || {
        new.knows_the_broker().await && !old.knows_the_broker().await
    })
    .await;
    broker.stop().await.unwrap();
}

#[test]
fn there_is_no_default_address_server() {
    let mut settings = Settings::parse("test", b"fetchNamesrvAddrByAddressServer=true").unwrap();
    let error = BrokerConfig::read(&mut settings, &environment("/".as_ref())).unwrap_err();
    assert!(error.to_string().contains("rmqAddressServerDomain"), "{error}");
}

const PAGE: &str = include_str!("../../docs/compatibility.md");

/// The cells of each row of the table under a heading.
fn rows(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|')).skip(2);
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_docs_list_exactly_the_request_codes_that_each_server_answers() {
    let (home, nameserver) = (tempdir().unwrap(), Nameserver::start().await);
    let (broker, peer) = start_broker(home.path(), "").await;
    for (server, peer) in [("Broker", &peer), ("Nameserver", &nameserver.peer)] {
        let listed = rows("Request codes").filter(|row| row[1] == server);
        let listed = listed.flat_map(|row| row[0].split(", ").map(|code| code.parse().unwrap()));
        let mut answered = BTreeSet::new();
        for code in (0..5100).chain(200_000..200_200) {
            if call(peer, Frame::new(code)).await.accepted().err()
                != Some(Refusal::unknown_request(code))
            {
                answered.insert(code);
            }
        }
        assert_eq!(answered, listed.collect(), "{server}");
    }
    broker.stop().await.unwrap();
}

#[test]
fn the_docs_list_exactly_the_differences_that_the_scenarios_allow() {
    let source = include_str!(
        "../../compat-tests/scenarios/src/test/java/boostermq/support/Difference.java"
    );
    let names = source.lines().filter_map(|line| line.trim().strip_suffix([',', ';']));
    let allowed: BTreeSet<_> =
        names.filter(|name| name.chars().all(|c| c.is_ascii_uppercase() || c == '_')).collect();
    let listed = rows("Differences that a client").map(|row| row[0].trim_matches('`'));
    assert_eq!(allowed, listed.collect());
}

#[test]
fn the_docs_list_exactly_the_settings_that_change_at_run_time() {
    let mut settings = Settings::default();
    Tuning::read(&mut settings).unwrap();
    let text = settings.effective_text();
    let read: BTreeSet<_> = text.lines().filter_map(|line| line.split('=').next()).collect();
    let listed = rows("Settings that change").flat_map(|row| row[1].split(", "));
    assert_eq!(read, listed.map(|key| key.trim_matches('`')).collect());
}
