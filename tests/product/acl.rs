//! Access control: every route, both versions, and their files.

use std::fs;
use std::path::Path;
use std::time::Duration;

use boostermq::acl::Signer;
use boostermq::broker::Broker;
use boostermq::config::Credentials;
use boostermq::disk::OsDisk;
use boostermq::protocol::messaging::SendReply;
use boostermq::protocol::{FieldSink, Frame, request};
use boostermq::remoting::{Peer, connect};
use serde_json::json;
use tempfile::tempdir;

use crate::support::process::*;
use crate::support::*;

const USERS: &str = "authenticationEnabled=true\nauthorizationEnabled=true\ninitAuthenticationUser={\"username\":\"operator\",\"password\":\"operator-secret\"}\n";
const ACCOUNTS: &str = "
accounts:
  - accessKey: operator
    secretKey: operator-secret
    admin: true
  - accessKey: powerless
    secretKey: powerless-secret
  - accessKey: consumer
    secretKey: consumer-secret
    defaultTopicPerm: SUB
    defaultGroupPerm: SUB
    topicPerms:
      - Secret=DENY
      - Outbox=PUB
";

fn signed_with(name: &str, secret: &str, request: Frame<'static>) -> Frame<'static> {
    Signer::new(Some(&Credentials { access_key: name.into(), secret_key: secret.into() }))
        .sign(request)
}

async fn call_as(peer: &Peer, name: &str, request: Frame<'static>) -> Frame<'static> {
    call(peer, signed_with(name, &format!("{name}-secret"), request)).await
}

async fn ask_as(peer: &Peer, name: &str, request: Frame<'static>) -> Frame<'static> {
    call_as(peer, name, request).await.accepted().unwrap()
}

fn with_fields(code: i32, fields: &[(&str, &str)]) -> Frame<'static> {
    let mut request = Frame::new(code);
    fields.iter().for_each(|(name, value)| request.fields.put(name, value));
    request
}

fn with_json(code: i32, fields: &[(&str, &str)], body: serde_json::Value) -> Frame<'static> {
    with_fields(code, fields).with_body(body.to_string().into())
}

fn write_accounts(home: &Path, text: &str) {
    fs::create_dir_all(home.join("conf")).unwrap();
    fs::write(home.join("conf/plain_acl.yml"), text).unwrap();
}

fn new_user(name: &str, kind: &str) -> Frame<'static> {
    with_json(
        request::AUTH_CREATE_USER,
        &[("username", name)],
        json!({"password": format!("{name}-secret"), "userType": kind}),
    )
}

fn allow(name: &str, resource: &str, actions: &[&str]) -> Frame<'static> {
    let entries = json!([{"resource": resource, "actions": actions, "decision": "Allow"}]);
    with_json(
        request::AUTH_CREATE_ACL,
        &[],
        json!({"subject": format!("User:{name}"), "policies": [{"entries": entries}]}),
    )
}

fn lacks_permission(reply: &Frame) -> bool {
    reply.remark.contains("has no permission")
}

/// It names a topic and a group in every way that some request does.
fn any_request(code: i32) -> Frame<'static> {
    let names = [
        ("topic", "T"),
        ("consumerGroup", "g"),
        ("group", "g"),
        ("groupName", "g"),
        ("destGroup", "g"),
    ];
    let subscription = json!({"topic": "T"});
    let body = json!({
        "topic": "T", "group": "g", "groupName": "g", "consumerGroup": "g", "subscriptionData": subscription,
        "consumerDataSet": [{"groupName": "g", "subscriptionDataSet": [subscription]}],
        "acks": [{"c": "g", "t": "T"}], "topicList": ["T"],
    });
    with_json(code, &names, body)
}

/// Every code that an open broker has a route for.
async fn served_codes() -> Vec<i32> {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "").await;
    let mut served = Vec::new();
    for code in (0..6000).chain(200_000..200_300) {
        let reply = call(&peer, Frame::new(code)).await;
        served.extend((!reply.remark.contains(&format!("request type {code} "))).then_some(code));
    }
    broker.stop().await.unwrap();
    assert!(served.len() > 85, "{served:?}");
    served
}

#[tokio::test]
async fn every_route_is_refused_with_no_credentials_a_wrong_secret_or_too_little_permission() {
    // What ACL 1.0 lets every account see. None of it is a message, and none changes anything.
    let open_to_accounts = [
        14, 21, 26, 28, 29, 30, 31, 32, 33, 43, 45, 52, 60, 61, 201, 202, 203, 204, 208, 223, 300,
        303, 305, 307, 308, 315, 317, 321, 328, 343, 345, 351, 352, 402, 907, 1007, 2003, 3004,
        3005, 3009, 3010, 200_055,
    ];
    let mut codes = served_codes().await;
    // These only make a broker ask its nameserver or controller.
    codes.retain(|code| ![905, 1008].contains(code));
    for (settings, refusal, open) in
        [(USERS, 16, &[][..]), ("aclEnable=true", 1, &open_to_accounts)]
    {
        let home = tempdir().unwrap();
        write_accounts(home.path(), ACCOUNTS);
        let (broker, main) = start_broker(home.path(), settings).await;
        call_as(&main, "operator", new_user("powerless", "Normal")).await;
        let second = connect(&format!("127.0.0.1:{}", main.address().port() - 2)).await.unwrap();
        for (&code, peer) in codes.iter().flat_map(|code| [(code, &main), (code, &second)]) {
            let reply = call(peer, any_request(code)).await;
            assert!(
                reply.code == refusal && reply.remark.contains("no AccessKey"),
                "{code}: {}",
                reply.remark
            );
            let reply = call(peer, signed_with("operator", "a guess", any_request(code))).await;
            assert!(
                reply.code == refusal && reply.remark.contains("not signed"),
                "{code}: {}",
                reply.remark
            );
            let reply = call_as(peer, "powerless", any_request(code)).await;
            assert_eq!(
                reply.code == refusal && lacks_permission(&reply),
                !open.contains(&code),
                "{code}: {}",
                reply.remark
            );
        }
        broker.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_signature_covers_every_field_and_the_body() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), USERS).await;
    let signed = signed_with("operator", "operator-secret", send("T", 0, "", b"pay 1"));
    let mut with_more = signed.clone();
    with_more.fields.put("topic", "Other");
    for forged in [signed.clone().with_body(b"pay 9".to_vec()), with_more] {
        assert_eq!(call(&peer, forged).await.code, 16);
    }
    ask(&peer, signed).await;
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn under_acl_1_a_listed_topic_decides_alone_and_no_way_leads_round_it() {
    let home = tempdir().unwrap();
    write_accounts(home.path(), ACCOUNTS);
    let (broker, peer) = start_broker(home.path(), "aclEnable=true").await;
    let half =
        ask_as(&peer, "operator", send("Secret", 0, "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}p", b"half"))
            .await;
    assert!(half.header::<SendReply>().unwrap().ids.ends_with("0000000000000000"));
    ask_as(&peer, "operator", send("Open", 0, "", b"open")).await;
    ask_as(&peer, "consumer", send("Outbox", 0, "", b"mine")).await;
    ask_as(&peer, "consumer", pull("Open", 0, 0, Duration::ZERO)).await;

    let mut second_name = send("Outbox", 0, "", b"smuggled");
    second_name.fields.put("topic", "Open");
    for (what, refused) in [
        ("send", send("Open", 0, "", b"no")),
        ("batch", Frame { code: request::SEND_BATCH_MESSAGE, ..send("Open", 0, "", b"no") }),
        ("second name", second_name),
        ("denied", pull("Secret", 0, 0, Duration::ZERO)),
        ("only to publish", pull("Outbox", 0, 0, Duration::ZERO)),
        ("view", with_fields(request::VIEW_MESSAGE_BY_ID, &[("offset", "0")])),
        (
            "send back",
            with_fields(request::CONSUMER_SEND_MSG_BACK, &[("offset", "0"), ("group", "g")]),
        ),
        (
            "commit",
            with_fields(
                request::END_TRANSACTION,
                &[("producerGroup", "p"), ("commitOrRollback", "8")],
            ),
        ),
    ] {
        let reply = call_as(&peer, "consumer", refused).await;
        assert!(lacks_permission(&reply), "{what}: {}", reply.remark);
    }
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_changed_acl_file_is_read_and_a_broken_one_keeps_the_last_good_rules() {
    let home = tempdir().unwrap();
    write_accounts(home.path(), ACCOUNTS);
    fs::write(home.path().join("broker.conf"), format!("{SMALL}aclEnable=true")).unwrap();
    let log = fs::File::create(home.path().join("log")).unwrap();
    let mut command = boostermq(home.path(), &["broker", "-c", "broker.conf"]);
    let mut broker = Process::spawn(command.env("ROCKETMQ_HOME", home.path()).stderr(log));
    let peer = connect(&broker.text_between(", ", "] boot success")).await.unwrap();
    let may_send = async || call_as(&peer, "consumer", send("New", 0, "", b"x")).await.code == 0;
    assert!(!may_send().await);
    write_accounts(
        home.path(),
        &format!("\u{feff}{ACCOUNTS}      - New = PUB # 备注\n").replace('\n', "\r\n"),
    );
    eventually("the new rule holds", may_send).await;

    let log = || fs::read_to_string(home.path().join("log")).unwrap();
    for (broken, cause) in [
        (ACCOUNTS.replace("secretKey: consumer-secret", "secretKey: consumer-secret: ["), "line 9"),
        (ACCOUNTS.replace("=DENY", "=deny"), "is not PUB, SUB"),
        (String::new(), "would let nobody in"),
    ] {
        write_accounts(home.path(), &broken);
        eventually("the fault is logged", async || log().contains(cause)).await;
        assert!(may_send().await && !log().contains("-secret"), "{}", log());
        let refused = failure_of(
            boostermq(home.path(), &["broker", "-c", "broker.conf"])
                .env("ROCKETMQ_HOME", home.path())
                .output()
                .unwrap(),
        );
        assert!(refused.contains(cause) && !refused.contains("-secret"), "{refused}");
    }
}

#[tokio::test]
async fn acl_1_requests_change_the_file_and_white_lists_need_no_signature() {
    let home = tempdir().unwrap();
    write_accounts(home.path(), ACCOUNTS);
    let (broker, peer) = start_broker(home.path(), "aclEnable=true").await;
    let account =
        |fields: &[(&str, &str)]| with_fields(request::UPDATE_AND_CREATE_ACL_CONFIG, fields);
    ask_as(
        &peer,
        "operator",
        account(&[
            ("accessKey", "producer"),
            ("secretKey", "producer-secret"),
            ("topicPerms", "T=PUB"),
        ]),
    )
    .await;
    ask_as(
        &peer,
        "operator",
        account(&[("accessKey", "powerless"), ("whiteRemoteAddress", "127.0.0.*")]),
    )
    .await;
    assert_eq!(
        call_as(
            &peer,
            "operator",
            account(&[("accessKey", "short"), ("secretKey", "long enough")])
        )
        .await
        .code,
        209
    );
    ask_as(
        &peer,
        "operator",
        with_fields(request::DELETE_ACL_CONFIG, &[("accessKey", "consumer")]),
    )
    .await;
    let elsewhere = [("globalWhiteAddrs", "*"), ("aclFileFullPath", "/etc/other.yml")];
    assert_eq!(
        call_as(
            &peer,
            "operator",
            with_fields(request::UPDATE_GLOBAL_WHITE_ADDRS_CONFIG, &elsewhere)
        )
        .await
        .code,
        211
    );
    broker.stop().await.unwrap();

    let (broker, peer) = start_broker(home.path(), "aclEnable=true").await;
    ask_as(&peer, "producer", send("T", 0, "", b"x")).await;
    ask(&peer, signed_with("powerless", "a guess", send("T", 0, "", b"x"))).await;
    assert!(
        call_as(&peer, "consumer", send("Outbox", 0, "", b"x")).await.remark.contains("no account")
    );
    ask_as(
        &peer,
        "operator",
        with_fields(
            request::UPDATE_GLOBAL_WHITE_ADDRS_CONFIG,
            &[("globalWhiteAddrs", "127.0.0.1")],
        ),
    )
    .await;
    let version = ask(&peer, Frame::new(request::GET_BROKER_CLUSTER_ACL_INFO)).await;
    assert!(version.fields.get("version").unwrap().contains(r#""counter":4"#));
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn only_a_super_user_sees_passwords_or_touches_super_users() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), USERS).await;
    ask_as(&peer, "operator", new_user("manager", "Normal")).await;
    ask_as(&peer, "operator", allow("manager", "*", &["All"])).await;
    let shows_secrets = async |name, code| {
        let reply = ask_as(&peer, name, with_fields(code, &[("username", "operator")])).await;
        String::from_utf8_lossy(&reply.body).contains("-secret")
    };
    for code in [request::AUTH_GET_USER, request::AUTH_LIST_USER] {
        assert!(shows_secrets("operator", code).await && !shows_secrets("manager", code).await);
    }
    assert!(!shows_secrets("operator", request::GET_BROKER_CONFIG).await);
    ask_as(&peer, "manager", new_user("clerk", "Normal")).await;
    for refused in [
        new_user("rival", "Super"),
        with_json(
            request::AUTH_UPDATE_USER,
            &[("username", "manager")],
            json!({"userType": "super"}),
        ),
        with_json(
            request::AUTH_UPDATE_USER,
            &[("username", "operator")],
            json!({"password": "mine"}),
        ),
        with_fields(request::AUTH_DELETE_USER, &[("username", "operator")]),
    ] {
        assert!(call_as(&peer, "manager", refused).await.remark.contains("only a super user"));
    }
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn javas_users_stop_the_start_until_they_are_exported() {
    let (source, home) = (tempdir().unwrap(), tempdir().unwrap());
    let (_broker, address) = Process::broker(source.path(), USERS);
    let peer = connect(&address).await.unwrap();
    ask_as(&peer, "operator", new_user("producer", "Normal")).await;
    ask_as(&peer, "operator", allow("producer", "Topic:Pay*", &["Pub"])).await;

    let start = async || {
        let (config, settings) = broker_config(home.path(), USERS);
        Broker::start(config, &settings, std::sync::Arc::new(OsDisk)).await
    };
    fs::create_dir_all(home.path().join("store/config/users")).unwrap();
    let opened = fs::File::create(home.path().join("store/config/users/CURRENT")).unwrap();
    assert!(start().await.err().unwrap().to_string().contains("acl export"));
    fs::write(home.path().join("broker.conf"), USERS).unwrap();
    let export = |flags: &[&str]| {
        let mut command =
            boostermq(home.path(), &["acl", "export", "-c", "broker.conf", "--broker", &address]);
        command.args(flags).env("BOOSTERMQ_SECRET_KEY", "producer-secret").output().unwrap()
    };
    assert!(failure_of(export(&["--access-key", "producer"])).contains("no permission"));
    assert!(stdout_of(export(&[])).contains("2 users"));
    let file = fs::metadata(home.path().join("store/boostermq/users.json")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file) & 0o077, 0);

    let broker = start().await.unwrap();
    let peer = connect(broker.address()).await.unwrap();
    ask_as(&peer, "producer", send("Payments", 0, "", b"x")).await;
    assert!(lacks_permission(&call_as(&peer, "producer", send("Other", 0, "", b"x")).await));
    broker.stop().await.unwrap();
    opened.set_modified(file.modified().unwrap() + Duration::from_secs(1)).unwrap();
    assert!(start().await.err().unwrap().to_string().contains("since it last started"));
}

#[tokio::test]
async fn acl_1_accounts_can_be_made_users_and_no_mode_starts_without_somebody() {
    let home = tempdir().unwrap();
    for settings in [
        "authenticationEnabled=true",
        "aclEnable=true",
        "aclEnable=true\nauthenticationProvider=com.example.Ldap",
    ] {
        fs::write(home.path().join("broker.conf"), format!("{SMALL}{settings}")).unwrap();
        failure_of(
            boostermq(home.path(), &["broker", "-c", "broker.conf"])
                .env("ROCKETMQ_HOME", home.path())
                .output()
                .unwrap(),
        );
    }
    write_accounts(home.path(), ACCOUNTS);
    let (broker, peer) = start_broker(
        home.path(),
        "authenticationEnabled=true\nauthorizationEnabled=true\nmigrateAuthFromV1Enabled=true",
    )
    .await;
    ask_as(&peer, "operator", send("Secret", 0, "", b"x")).await;
    ask_as(&peer, "consumer", send("Outbox", 0, "", b"x")).await;
    assert!(lacks_permission(
        &call_as(&peer, "consumer", pull("Secret", 0, 0, Duration::ZERO)).await
    ));
    broker.stop().await.unwrap();
}

#[test]
fn our_commands_sign_their_requests() {
    let home = tempdir().unwrap();
    fs::write(home.path().join("broker.conf"), USERS).unwrap();
    let ports = ["--namesrv-port", "0", "--broker-port", "0"];
    let mut server =
        Process::spawn(boostermq(home.path(), &["standalone", "-c", "broker.conf"]).args(ports));
    let nameserver = server.text_between("at the nameserver ", ",");
    let run = |words: &str, secret| {
        let words: Vec<_> =
            words.split(' ').chain(["-n", &nameserver, "--access-key", "operator"]).collect();
        boostermq(home.path(), &words).env("BOOSTERMQ_SECRET_KEY", secret).output().unwrap()
    };
    assert!(failure_of(run("send T hello", "a guess")).contains("not signed"));
    stdout_of(run("send T hello", "operator-secret"));
    assert!(stdout_of(run("tail T --from-start --count 1", "operator-secret")).contains("hello"));
    assert!(
        stdout_of(run("bench pop --messages 100 --json", "operator-secret"))
            .contains(r#""errors":0"#)
    );
}
