//! What a nameserver can be made to keep, and compression bombs for either server.

use std::io::Write;

use boostermq::protocol::routing::KeyValue;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::*;

#[tokio::test]
async fn registrations_end_at_their_limit_and_go_with_their_connection() {
    let target = Target::namesrv().await;
    let register = |broker: usize| {
        registration(
            &format!("b{broker}"),
            topic_table((0..10_000).map(|topic| format!("{broker}-{topic}"))),
        )
    };
    let (count, remark, client) = until_refused(&target, (100, 1), register).await;
    assert!(count > 10 && remark.contains("bytes of routes"), "{count}: {remark}");
    drop(client);
    let peer = target.connect().await;
    eventually("there is room again", async || call(&peer, register(count)).await.code == 0).await;
}

#[tokio::test]
async fn broker_names_and_keys_end_at_their_limits() {
    let (target, value) = (Target::namesrv().await, "x".repeat(100_000));
    let register = |number| registration(&format!("{number:01024}"), Vec::new());
    let put = |number: usize| {
        let name = number.to_string();
        let pair = KeyValue { namespace: Some(&name), key: Some(&name), value: Some(&value) };
        Frame::new(request::PUT_KV_CONFIG).with_header(&pair)
    };
    let (count, remark, _client) = until_refused(&target, (10_001, 500), register).await;
    assert!(count == 9999 && remark.contains("broker names"), "{count}: {remark}");
    let (count, remark, _client) = until_refused(&target, (200, 200), put).await;
    assert!(count > 160 && remark.contains("16 MiB"), "{count}: {remark}");
}

fn zlib(head: &[u8], zeros: usize) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&[head, &vec![0; zeros]].concat()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn compression_bombs_are_refused() {
    let target = Target::namesrv().await;
    let peer = target.connect().await;
    let topics = |count: u32| {
        let head = [&b"\0\0\0\x02{}"[..], &count.to_be_bytes()].concat();
        let body = [head, b"\0\0\0\x07T 1 1 6".repeat(count as usize), b"\0\0\0\x02[]".into()];
        zlib(&body.concat(), 0)
    };
    // One topic would be a partial registration, but it shows that the form is right.
    assert!(
        call(&peer, registration("b", topics(200_000))).await.remark.contains("all its topics")
    );
    for bomb in [topics(200_001), zlib(b"\0\0\0\x02{}\0\0\0\0\0\0\0\x02[]", 33 << 20)] {
        let reply = target.withstand(call(&peer, registration("b", bomb))).await;
        assert!(reply.remark.contains("over 32 MiB or 200000 topics"), "{}", reply.remark);
    }
}

#[tokio::test]
async fn a_bomb_in_a_message_is_stored_as_sent_and_not_expanded_for_show() {
    let (target, bomb) = (Target::broker().await, zlib(b"", 65 << 20));
    let request = with_field(send("Calm", 1, "", &bomb), "f", 1);
    target.withstand(ask(&target.bystander, request)).await;
    let pulled = ask(&target.bystander, pull("Calm", 1, 0, Duration::ZERO)).await;
    let record = boostermq::message::Record::parse(&pulled.body).unwrap();
    assert_eq!(record.body, bomb);
    assert!(boostermq::message::expand_body(&record).unwrap_err().to_string().contains("64 MiB"));
}
