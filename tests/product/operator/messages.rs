//! `message` and `dlq`.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_message_is_found_by_key_by_either_id_and_by_time() {
    let site = Site::start(&["a", "b"]).await;
    // These two keys have one hash.
    let offset_id = site.send(&[("KEYS", "x Aa"), ("UNIQ_KEY", "ID1")], b"first").await;
    let first = site.json("message find Orders")["messages"][0]["store_ms"].as_i64().unwrap();
    eventually("time has passed", async || boostermq::clock::now_ms() > first).await;
    site.send(&[("KEYS", "BB")], b"second").await;
    let second = site.json("message find Orders")["messages"][0]["store_ms"].as_i64().unwrap();
    eventually("time has passed", async || boostermq::clock::now_ms() > second).await;
    ask(&site.brokers[1].1, send("Orders", 1, "KEYS\u{1}x", b"third")).await;

    for (flags, expected) in [
        ("--key Aa", json!(["first"])),
        ("--key x", json!(["third", "first"])),
        ("--id ID1", json!(["first"])),
        (&format!("--id {offset_id}"), json!(["first"])),
        ("--since 1h", json!(["third", "second", "first"])),
        ("--limit 2", json!(["third", "second"])),
        (&format!("--since {second} --until {second}"), json!(["second"])),
        (&format!("--key x --until {first}"), json!(["first"])),
    ] {
        let found = site.json(&format!("message find Orders {flags}"));
        assert_eq!(column(&found["messages"], "preview"), expected, "{flags}");
    }
    site.assert_fails("message find Orders --key ID1", "no message matches");
    site.assert_fails("message find Order --key x", "topic Order does not exist");
    site.assert_fails("message show Orders ID2", "message ID2 was not found");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_delayed_or_uncommitted_is_found_and_says_so() {
    let site = Site::start(&["a"]).await;
    site.send(&[("KEYS", "k"), ("DELAY", "18")], b"level").await;
    site.send(&[("KEYS", "k"), ("TIMER_DELAY_SEC", "3600")], b"timer").await;
    site.send(
        &[("KEYS", "k"), ("TRAN_MSG", "true"), ("PGROUP", "p"), ("UNIQ_KEY", "HALF")],
        b"half",
    )
    .await;
    let found = &site.json("message find Orders --key k")["messages"];
    assert_eq!(column(found, "held_as"), json!(["uncommitted", "delayed", "delayed"]));
    assert!(site.text("message trace Orders HALF").contains("only if its transaction commits"));
}

#[tokio::test(flavor = "multi_thread")]
async fn bodies_are_expanded_within_a_bound_and_never_reach_a_terminal_raw() {
    let site = Site::start(&["a"]).await;
    let hostile = "a\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\rb";
    let id = site
        .send(&[("TAGS", hostile), ("KEYS", hostile), (hostile, hostile)], hostile.as_bytes())
        .await;
    for line in ["find Orders", &format!("show Orders {id}"), &format!("show Orders {id} --json")] {
        let printed = site.text(&format!("message {line}"));
        assert!(
            printed.contains("]0;x")
                && printed.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
            "{printed}"
        );
    }
    assert_eq!(site.json(&format!("message show Orders {id}"))["message"]["body"]["text"], hostile);

    let send_compressed = async |body: &[u8]| {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(body).unwrap();
        let mut request = send("Orders", 0, "", &encoder.finish().unwrap());
        request.fields.set("f", "1");
        ask(site.peer(), request).await.header::<SendReply>().unwrap().ids.to_owned()
    };
    let binary = send_compressed(b"\xff\x00ab").await;
    assert!(site.text(&format!("message show Orders {binary}")).contains("0000  ff 00 61 62"));
    assert_eq!(
        site.json(&format!("message show Orders {binary}"))["message"]["body"]["base64"],
        "/wBhYg=="
    );
    assert_eq!(site.run(&format!("message show Orders {binary} --body")).stdout, b"\xff\x00ab");
    let bomb = send_compressed(&vec![0; 65 << 20]).await;
    site.assert_fails(&format!("message show Orders {bomb} --body"), "more than 64 MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_tells_what_each_group_did() {
    let site = Site::start(&["a"]).await;
    site.send(&[], b"earlier").await;
    let id = site.send(&[("TAGS", "paid")], b"traced").await;
    for (group, offset) in [("behind", 0), ("done", 2), ("failing", 2), ("given-up", 2)] {
        site.commit(group, "Orders", offset).await;
    }
    site.hand_back("failing", &id, 18).await;
    site.hand_back("given-up", &id, -1).await;
    let _picky = site.join("picky", "p", "new", &[]).await;
    let deliveries = &site.json(&format!("message trace Orders {id}"))["trace"]["deliveries"];
    assert_eq!(
        column(deliveries, "fate"),
        json!(["waiting", "consumed", "retrying", "dead_letter", "filtered"])
    );
    assert_eq!(deliveries[0]["detail"], "behind 1 message in its queue, and no consumer is online");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_dead_letter_is_sent_again_once_and_then_no_longer_counts() {
    let site = Site::start(&["a"]).await;
    for name in ["one", "two", "three"] {
        let id = site.send(&[("UNIQ_KEY", name), ("TAGS", "paid")], name.as_bytes()).await;
        site.hand_back("billing", &id, -1).await;
    }
    let waiting = || column(&site.json("dlq list")["groups"], "dead_letters");
    assert_eq!(waiting(), json!([3]));
    site.assert_fails("dlq resend billing --all", "which the group has never read");
    site.commit("billing", "%RETRY%billing", 0).await;
    site.assert_fails("dlq resend billing --all", "3 dead letters will go to group billing alone");

    site.text("dlq resend billing --id two --to-topic --yes");
    let copies = site.json("message find Orders --id two");
    assert_eq!(column(&copies["messages"], "tag"), json!(["paid", "paid"]));
    let letters = &site.json("dlq list billing")["dead_letters"]["letters"];
    assert_eq!(column(letters, "is_sent_again"), json!([false, true, false]));
    assert_eq!(
        column(&site.json("dlq resend billing --all --yes")["resent"]["letters"], "id"),
        json!(["one", "three"])
    );
    assert_eq!(waiting(), json!([]));
    assert_eq!(site.text("dlq resend billing --all --yes"), "No dead letter is waiting.\n");
    let retries = async || read_queue(site.peer(), "%RETRY%billing", 0).await;
    eventually("the retries arrive", async || retries().await.len() == 2).await;
    assert!(
        retries().await.contains(&b"one".to_vec()) && retries().await.contains(&b"three".to_vec())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_that_came_back_with_another_groups_is_not_sent_twice() {
    let site = Site::start(&["a"]).await;
    let id = site.send(&[], b"poison").await;
    for group in ["billing", "shipping"] {
        site.hand_back(group, &id, -1).await;
    }
    site.text("dlq resend billing --all --to-topic --yes");
    assert_eq!(site.json("dlq resend shipping --all --yes")["resent"]["letters"], json!([]));
    assert_eq!(site.json("dlq list")["groups"], json!([]));
}
