//! TLS and the PROXY protocol, between our own processes. compat-tests has the stock clients.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use boostermq::protocol::client::Member;
use boostermq::protocol::{Envelope, Frame, request};
use tempfile::{TempDir, tempdir};

use crate::support::process::{Process, boostermq, failure_of, stdout_of};
use crate::support::*;

const ENFORCING: &str = "-Dtls.server.mode=enforcing";
const REAL: &str = "-Dtls.test.mode.enable=false";

/// A directory with the test certificates in it, where all commands run.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempdir().unwrap());
        let certificates = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/certificates");
        for file in certificates.read_dir().unwrap().map(Result::unwrap) {
            fs::copy(file.path(), home.0.path().join(file.file_name())).unwrap();
        }
        home.write("server.conf", SMALL);
        home
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        self.write(to, fs::read(self.0.path().join(from)).unwrap());
    }

    fn command(&self, flags: &str, arguments: &[&str]) -> Command {
        let mut command = boostermq(self.0.path(), arguments);
        command.env("JAVA_OPT_EXT", flags);
        command
    }

    fn run(&self, flags: &str, arguments: &[&str]) -> Output {
        self.command(flags, arguments).output().unwrap()
    }

    fn namesrv(&self, flags: &str) -> (Process, String) {
        let mut process =
            Process::spawn(&mut self.command(flags, &["namesrv", "-c", "server.conf"]));
        let address = process.text_between("address ", "\n");
        (process, address)
    }

    fn reaches(&self, address: &str, flags: &str) -> bool {
        let output = self.run(flags, &["health", "--tls", address]);
        // A refusal comes from the connection, and not from a mistake in the flags.
        output.status.success() || {
            let failure = failure_of(output);
            assert!(failure.contains(address), "{failure}");
            false
        }
    }
}

/// The flags by which `end`, the server or the client, shows the certificate `name`.
fn showing(end: &str, name: &str) -> String {
    format!("{REAL} -Dtls.{end}.certPath={name}.pem -Dtls.{end}.keyPath={name}.key")
}

fn checking_server(trusted: &str) -> String {
    format!("{REAL} -Dtls.client.authServer=true -Dtls.client.trustCertPath={trusted}.pem")
}

fn checking_clients(need: &str, trusted: &str) -> String {
    format!(
        "{} -Dtls.server.need.client.auth={need} -Dtls.server.authClient=true -Dtls.server.trustCertPath={trusted}.pem",
        showing("server", "server")
    )
}

#[test]
fn the_mode_says_which_kinds_of_connection_are_served() {
    let home = Home::new();
    for (flags, served) in [
        ("", [true, true]),
        (ENFORCING, [false, true]),
        ("-Dtls.server.mode=DISABLED", [true, false]),
    ] {
        let (_server, address) = home.namesrv(flags);
        let plain = home.run("", &["health", &address]).status.success();
        assert_eq!([plain, home.reaches(&address, "")], served, "{flags}");
    }
}

#[test]
fn a_cluster_set_up_by_rocketmqs_guide_carries_large_messages_and_load() {
    let home = Home::new();
    let mut file = "tls.test.mode.enable=false  \ntls.server.need.client.auth=require\n\
        tls.server.authClient=true\ntls.client.authServer=true\n"
        .to_owned();
    for end in ["server", "client"] {
        file += &format!(
            "tls.{end}.keyPath=old-rc4.key\ntls.{end}.keyPassword=secret\n\
            tls.{end}.certPath=old.pem\ntls.{end}.trustCertPath=authority.pem\n"
        );
    }
    home.write("tls.properties", file);
    // The file wins over a flag.
    let client = "-Dtls.config.file=tls.properties -Dtls.test.mode.enable=true";
    let server = format!("{ENFORCING} {client}");
    let (_namesrv, address) = home.namesrv(&server);
    home.write(
        "broker.conf",
        format!("{SMALL}mappedFileSizeCommitLog=16777216\nbrokerIP1=127.0.0.1\n"),
    );
    let mut broker = Process::spawn(
        &mut home.command(&server, &["broker", "-c", "broker.conf", "-n", &address]),
    );
    let broker_address = broker.text_between(", ", "] boot success");
    assert!(!home.reaches(&broker_address, ""));
    let command = |words: &str| {
        home.command(client, &Vec::from_iter(words.split(' ').chain(["--tls", "-n", &address])))
    };

    let body: String = (0..500_000).map(|number| number.to_string()).collect();
    home.write("body", &body);
    let input = fs::File::open(home.0.path().join("body")).unwrap();
    stdout_of(command("send T -").stdin(input).output().unwrap());
    let printed = stdout_of(command("tail T --from-start --count 1").output().unwrap());
    assert!(printed.trim_end().ends_with(&body));
    let report =
        stdout_of(command("bench pop --messages 2048 --warm-up 0 --json").output().unwrap());
    assert!(report.contains("\"messages\":2048"), "{report}");
}

#[test]
fn a_client_needs_a_current_certificate_from_the_trusted_authority() {
    let home = Home::new();
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let flags =
            format!("{} -Dtls.protocols={protocol}", checking_clients("require", "authority"));
        let (_server, address) = home.namesrv(&flags);
        let names = ["client", "old", "server", "forged", "old-forged", "old-expired"];
        let accepted =
            names.into_iter().filter(|name| home.reaches(&address, &showing("client", name)));
        assert_eq!(Vec::from_iter(accepted), ["client", "old"], "{protocol}");
        assert!(!home.reaches(&address, ""));
    }
}

#[test]
fn a_certificate_may_be_optional_or_unchecked() {
    let home = Home::new();
    let unchecked =
        format!("{} -Dtls.server.authClient=false", checking_clients("require", "authority"));
    for (flags, served) in
        [(checking_clients("optional", "authority"), [true, false]), (unchecked, [false, true])]
    {
        let (_server, address) = home.namesrv(&flags);
        let clients = ["", &showing("client", "old-forged")];
        assert_eq!(clients.map(|client| home.reaches(&address, client)), served, "{flags}");
    }
}

#[test]
fn a_client_checks_the_server_and_both_keep_to_their_ciphers() {
    let home = Home::new();
    let (_server, address) = home.namesrv(&format!(
        "{} -Dtls.server.keyPath=server-aes.key -Dtls.server.keyPassword=secret \
        -Dtls.ciphers=TLS_RSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
        showing("server", "server")
    ));
    let reaches = |flags: &str| home.reaches(&address, flags);
    assert_eq!(
        ["authority", "server", "impostor"].map(|name| reaches(&checking_server(name))),
        [true, true, false]
    );
    assert!(!reaches("-Dtls.protocols=TLSv1.3"));
    assert!(!reaches("-Dtls.ciphers=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"));
}

#[tokio::test]
async fn changed_files_count_for_new_connections_once_they_fit_together() {
    let home = Home::new();
    for (from, to) in
        [("server.pem", "live.pem"), ("server.key", "live.key"), ("authority.pem", "trusted.pem")]
    {
        home.copy(from, to);
    }
    let (_server, address) = home.namesrv(&format!(
        "{} {}",
        checking_clients("optional", "trusted"),
        showing("server", "live")
    ));

    home.copy("impostor.pem", "trusted.pem");
    eventually("the new authority counts", async || {
        home.reaches(&address, &showing("client", "forged"))
    })
    .await;
    assert!(!home.reaches(&address, &showing("client", "client")));

    home.copy("forged.pem", "live.pem");
    // Long enough for the server to look at the certificate without its key.
    let start = std::time::Instant::now();
    while start.elapsed().as_millis() < 700 {
        assert!(home.reaches(&address, &checking_server("authority")));
    }
    home.copy("forged.key", "live.key");
    eventually("the new certificate is shown", async || {
        home.reaches(&address, &checking_server("impostor"))
    })
    .await;
}

#[test]
fn settings_that_cannot_work_stop_the_start_and_show_no_password() {
    let (home, server) = (Home::new(), showing("server", "server"));
    let encrypted =
        |key| format!("{server} -Dtls.server.keyPath={key} -Dtls.server.keyPassword=hunter2");
    for (flags, cause) in [
        ("-Dtls.server.mode=enforced".to_owned(), "tls.server.mode"),
        ("-Dtls.config.file=absent".to_owned(), "cannot read"),
        ("-Dtls.protocols=TLSv1.1".to_owned(), "leave nothing"),
        (REAL.to_owned(), "tls.server.certPath"),
        (format!("{server} -Dtls.server.authClient=true"), "tls.server.trustCertPath"),
        (format!("{server} -Dtls.server.keyPath=client.key"), "not for the key"),
        (encrypted("server-aes.key"), "keyPassword"),
        (encrypted("old-rc4.key"), "keyPassword"),
    ] {
        let failure = failure_of(home.run(&flags, &["broker", "-c", "server.conf"]));
        assert!(failure.contains(cause) && !failure.contains("hunter2"), "{flags}: {failure}");
    }
    assert!(!home.0.path().join("store").exists());
}

const PROXY_V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4321 10911\r\n";
const PROXY_V2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x08\xc0\0\x02\x01\x10\xe1\x2a\x9f";
const PROXY_V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

/// The address that the broker has for a connection which begins with `header`, if it serves it.
async fn seen_as(address: &str, header: &[u8]) -> Option<String> {
    let (mut bytes, group) = (header.to_vec(), fastrand::u64(..).to_string());
    let heartbeat = format!(r#"{{"producerDataSet":[{{"groupName":"{group}"}}]}}"#);
    Frame::new(request::HEART_BEAT)
        .with_body(heartbeat.into())
        .encode(Envelope::one_way(0), &mut bytes);
    Frame::new(request::GET_PRODUCER_CONNECTION_LIST)
        .with_header(&Member { producer_group: Some(&group), ..Member::default() })
        .encode(Envelope::request(1), &mut bytes);
    let mut client = RawClient::connect(address).await;
    client.write(&bytes).await;
    let listed: serde_json::Value = client.next_frame().await?.json().unwrap();
    Some(listed["connectionSet"][0]["clientAddr"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn only_a_named_proxy_may_say_whom_a_connection_is_from() {
    let home = tempdir().unwrap();
    let (broker, _) = start_broker(home.path(), "proxyProtocolPeers=192.0.2.1;127.0.0.0/8").await;
    let seen = async |header| seen_as(broker.address(), header).await;
    assert_eq!(seen(PROXY_V1).await.unwrap(), "192.0.2.7:4321");
    assert_eq!(seen(PROXY_V2).await.unwrap(), "192.0.2.8:4321");
    for header in [b"", PROXY_V2_LOCAL, b"PROXY UNKNOWN\r\n"] {
        assert!(seen(header).await.unwrap().starts_with("127.0.0.1:"));
    }
    for header in [b"PROXY TCP4 nonsense\r\n", &[PROXY_V1, PROXY_V1].concat()[..]] {
        assert_eq!(seen_as(broker.address(), header).await, None);
    }
    broker.stop().await.unwrap();

    for settings in ["", "proxyProtocolPeers=127.0.0.2"] {
        let (broker, _) = start_broker(home.path(), settings).await;
        assert_eq!(seen_as(broker.address(), PROXY_V1).await, None);
        assert_eq!(seen_as(broker.address(), PROXY_V2).await, None);
        broker.stop().await.unwrap();
    }
}

#[tokio::test]
async fn tls_may_follow_a_proxy_header_which_is_no_way_around_it() {
    let home = Home::new();
    home.write("server.conf", format!("{SMALL}proxyProtocolPeers=127.0.0.1"));
    let (_server, address) = home.namesrv(ENFORCING);
    assert_eq!(seen_as(&address, PROXY_V2).await, None);

    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_address = proxy.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let mut server = RawClient::connect(&address).await;
        server.write(PROXY_V2).await;
        let (mut client, _) = proxy.accept().await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server.socket).await;
    });
    assert!(tokio::task::spawn_blocking(move || home.reaches(&proxy_address, "")).await.unwrap());
}

#[tokio::test]
async fn access_rules_go_by_the_address_that_a_proxy_names() {
    let home = tempdir().unwrap();
    fs::create_dir(home.path().join("conf")).unwrap();
    let rules = "globalWhiteRemoteAddresses: [192.0.2.7, 127.0.0.1]";
    fs::write(home.path().join("conf/plain_acl.yml"), rules).unwrap();
    let (broker, _) =
        start_broker(home.path(), "aclEnable=true\nproxyProtocolPeers=127.0.0.1").await;
    for (header, is_allowed) in [(PROXY_V1, true), (PROXY_V2, false)] {
        let mut bytes = header.to_vec();
        send("T", 0, "", b"unsigned").encode(Envelope::request(0), &mut bytes);
        let mut client = RawClient::connect(broker.address()).await;
        client.write(&bytes).await;
        assert_eq!(client.next_reply().await.code == 0, is_allowed);
    }
    broker.stop().await.unwrap();
}
