//! `cluster`, `topic` and `group`, and what all commands share.

use nix::sys::signal::Signal;

use super::*;
use crate::support::process::Process;

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_is_created_shown_and_deleted_only_with_consent() {
    let site = Site::start(&["a", "b"]).await;
    site.send(&[], b"one").await;
    assert_eq!(
        site.text("topic list"),
        "TOPIC   QUEUES  TYPE  BROKERS\nOrders       4  -     a, b\n"
    );
    assert!(site.text("topic list --all tbw").contains("TBW102"));
    assert!(site.text("topic create Orders --queues 1").contains("exists already"));
    assert_eq!(
        column(&site.json("topic show Orders")["topic"]["queues"], "end"),
        json!([1, 0, 0, 0])
    );
    assert_eq!(site.json("topic create Fifo --type fifo --on b")["created_on"], json!(["b"]));
    assert_eq!(site.json("topic list fif")["topics"][0]["message_type"], "FIFO");
    site.assert_fails("topic create Lost --on c", "no master is called c");
    site.assert_fails("topic create a.b", "may hold only letters");

    site.assert_fails("topic delete Orders", "deleted from a, b, with its 1 message.");
    site.assert_fails("topic delete Orders", "add --yes");
    assert_eq!(site.text("topic delete Orders --yes"), "Done.\n");
    site.assert_fails("topic show Orders", "`boostermq topic list`");
    assert!(site.namesrvs[0].route("Orders").await.is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_is_reset_as_previewed_by_either_kind_of_broker() {
    for on_server in [true, false] {
        let mut site = Site::without_brokers().await;
        site.add_broker("a", &format!("useServerSideResetOffset={on_server}")).await;
        let first = site.send(&[], b"one").await;
        let stored =
            site.json(&format!("message show Orders {first}"))["message"]["store_ms"].clone();
        let between = stored.as_i64().unwrap() + 1;
        eventually("time has passed", async || boostermq::clock::now_ms() > between).await;
        site.send(&[], b"two").await;
        site.send(&[], b"three").await;
        site.commit("billing", "Orders", 2).await;
        let lag = || site.json("group lag billing")["group"]["lag"].clone();

        assert!(
            site.text("group reset billing Orders --to earliest --dry-run").contains("repeats 2")
        );
        site.assert_fails("group reset billing Orders --to latest", "skip 1 unread message and");
        assert_eq!(lag(), 1);
        for (place, expected) in [("earliest", 3), ("latest", 0), (&between.to_string(), 2)] {
            site.text(&format!("group reset billing Orders --yes --to {place}"));
            assert_eq!(lag(), expected, "{place}");
        }
        site.assert_fails("group reset nobody Orders --to 1h --yes", "group nobody does not exist");
        site.assert_fails(
            "group reset billing Nothing --to 1h --yes",
            "topic Nothing does not exist",
        );
        assert_eq!(site.run("group reset billing Orders --to soon").status.code(), Some(2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_are_listed_by_lag_and_members_with_what_they_hold() {
    let site = Site::start(&["a"]).await;
    site.send(&[], b"one").await;
    site.commit("audit", "Orders", 1).await;
    let _member = site.join("billing", "pod\u{1b}[2J", "b || a", &[0, 1]).await;
    let groups = &site.json("group lag")["groups"];
    assert_eq!(column(groups, "name"), json!(["billing", "audit"]));
    assert_eq!(
        (column(groups, "lag"), column(groups, "mode")),
        (json!([1, 0]), json!(["push", "offline"]))
    );
    let members = site.text("group members billing");
    assert!(
        members.contains(r"pod\u{1b}[2J") && members.ends_with(" 2  Orders (a || b)\n"),
        "{members}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_broker_leaves_a_stated_gap_and_stops_a_change() {
    let site = Site::start(&["a"]).await;
    site.commit("billing", "Orders", 0).await;
    let (frozen, address) = Process::broker(site.home.path(), &site.settings("b", ""));
    site.wait_for(&address).await;
    frozen.signal(Signal::SIGSTOP);
    let site = &site;
    let lines = [
        "cluster --json",
        "topic show Orders",
        "topic delete Orders -y",
        "group reset billing Orders --to 1h -y",
    ];
    let [cluster, topic, changes @ ..] = std::thread::scope(|scope| {
        lines.map(|line| scope.spawn(move || site.run(line))).map(|run| run.join().unwrap())
    });

    assert_eq!((cluster.status.code(), topic.status.code()), (Some(3), Some(3)));
    let answer: Value = serde_json::from_slice(&cluster.stdout).unwrap();
    assert!(answer["brokers"][0]["figures"]["version"].as_str().unwrap().starts_with("BoosterMQ"));
    assert_eq!(
        (&answer["brokers"][1]["figures"], column(&answer["gaps"], "source")),
        (&Value::Null, json!(["b"]))
    );
    assert!(String::from_utf8_lossy(&topic.stdout).contains("0 messages stored"));
    assert!(
        String::from_utf8_lossy(&topic.stderr)
            .contains(&format!("leaves out b: {address} did not answer"))
    );
    for change in changes {
        assert!(failure_of(change).contains("nothing was changed"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_account_and_tls_open_a_guarded_cluster() {
    let mut site = Site::without_brokers().await;
    let user = r#"initAuthenticationUser={"username":"root","password":"root-secret"}"#;
    site.add_broker("a", &format!("authenticationEnabled=true\nauthorizationEnabled=true\n{user}"))
        .await;
    site.assert_fails("topic list", "--access-key");
    let mut signed = site.command("topic create Orders --access-key root --tls");
    assert!(
        stdout_of(signed.env("BOOSTERMQ_SECRET_KEY", "root-secret").output().unwrap())
            .contains("Created")
    );
}

#[test]
fn every_command_has_examples_and_is_completed() {
    let home = tempdir().unwrap();
    let print = |line: &str| {
        stdout_of(boostermq(home.path(), &Vec::from_iter(line.split(' '))).output().unwrap())
    };
    let script = print("completions bash");
    for command in
        ["cluster", "topic", "group", "message", "dlq", "doctor", "console", "send", "tail"]
    {
        assert!(
            print(&format!("{command} --help")).contains(&format!("\n  boostermq {command}")),
            "{command}"
        );
        assert!(script.contains(&format!("boostermq,{command})")), "{command}");
    }
}
