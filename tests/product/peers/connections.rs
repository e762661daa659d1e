//! Many connections, and what they leave unsent, unread or waiting.

use boostermq::disk::raise_descriptor_limit;
use boostermq::protocol::messaging::QueryMessage;
use boostermq::protocol::pop::PopMessage;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::TcpMaxSeg;
use tokio::net::TcpSocket;

use super::*;

const LONG: Duration = Duration::from_secs(600);

fn ping() -> Frame<'static> {
    Frame::new(request::GET_MAX_OFFSET)
}

/// Whether each connection answers a request that was written to it.
async fn count_answering(clients: &mut [RawClient]) -> usize {
    stream::iter(clients).filter_map(async |client| client.next_frame().await).count().await
}

#[tokio::test]
async fn half_sent_frames_are_closed_and_a_large_message_gets_through() {
    for target in [Target::broker().await, Target::namesrv().await] {
        let frame = encoded([ping().with_body(vec![7; 15 << 20])]);
        let mut clients = target.withstand(target.raw_clients(100, &frame[..7 << 20])).await;
        assert!(clients[0].next_frame().await.is_none());
        let whole = target.raw_clients(1, &frame).await;
        assert_eq!(target.withstand(count_answering(&mut { whole })).await, 1);
    }
}

#[tokio::test]
async fn readers_that_take_nothing_are_closed() {
    let target = Target::broker().await;
    ask(&target.bystander, send("T", 0, "", &[7; 1_000_000])).await;
    let pulls = encoded(vec![pull("T", 0, 0, Duration::ZERO); 100]);
    let before = target.descriptors();
    let attack = async {
        let mut clients = Vec::new();
        for _ in 0..350 {
            // With small segments the kernel buffers little, which leaves it to the broker.
            let socket = TcpSocket::new_v4().unwrap();
            setsockopt(&socket, TcpMaxSeg, &1000).unwrap();
            let mut client = socket.connect(target.address.parse().unwrap()).await.unwrap();
            client.write_all(&pulls).await.unwrap();
            client.readable().await.unwrap();
            clients.push(client);
        }
        eventually("256 MiB of replies are left", async || target.descriptors() < before + 150)
            .await;
        clients
    };
    target.withstand(attack).await;
}

#[tokio::test]
async fn a_reader_that_takes_nothing_keeps_nobody_from_searching() {
    let target = Target::broker().await;
    ask(&target.bystander, send("T", 0, "KEYS\u{1}k\u{2}", &[7; 1_000_000])).await;
    let search = Frame::new(request::QUERY_MESSAGE).with_header(&QueryMessage {
        topic: "T",
        key: "k",
        max_messages: 1,
        end_ms: i64::MAX,
        ..QueryMessage::default()
    });
    let stalled = target.raw_clients(8, &encoded(vec![search.clone(); 100])).await;
    for client in &stalled {
        client.socket.readable().await.unwrap();
    }
    assert_eq!(bodies(&ask(&target.bystander, search).await.body).len(), 1);
}

#[tokio::test]
async fn a_hundred_thousand_pulls_are_held_and_a_flood_beyond_them_is_closed() {
    let target = Target::broker().await;
    let held = |count| encoded(vec![pull("Calm", 1, 0, LONG); count].into_iter().chain([ping()]));
    let attack = async {
        let mut honest = target.raw_clients(20, &held(5000)).await;
        assert_eq!(count_answering(&mut honest).await, 20);
        assert_eq!(count_answering(&mut target.raw_clients(1, &held(100_000)).await).await, 0);

        ask(&target.bystander, send("Calm", 1, "", b"wakes them")).await;
        for client in &mut honest {
            assert_eq!(bodies(&client.next_reply().await.body), [b"wakes them"]);
        }
    };
    target.withstand(attack).await;
}

#[tokio::test]
async fn the_filters_of_held_pulls_and_pops_count() {
    let (target, expression) = (Target::broker().await, &heavy_expression());
    let pull = with_field(pull("Calm", 1, 0, LONG), "expressionType", "SQL92");
    let pop = Frame::new(request::POP_MESSAGE).with_header(&PopMessage {
        group: "g",
        topic: "Calm",
        queue_id: 1,
        poll_ms: 600_000,
        expression_type: "SQL92",
        expression,
        ..PopMessage::default()
    });
    for request in [with_field(pull, "subscription", expression), pop] {
        let flood = encoded(vec![request; 700].into_iter().chain([ping()]));
        let attack = async { count_answering(&mut target.raw_clients(1, &flood).await).await };
        assert_eq!(target.withstand(attack).await, 0);
    }
}

#[tokio::test]
async fn a_refused_send_leaves_nothing_with_its_connection() {
    let target = Target::broker().await;
    let properties = format!("a\x01{}", "x".repeat(2 << 20));
    let mut request = Vec::new();
    let binary =
        Envelope { encoding: boostermq::protocol::Encoding::Binary, ..Envelope::default() };
    send("Calm", 0, &properties, b"x").encode(binary, &mut request);
    let attack = async {
        let mut clients = Vec::new();
        for _ in 0..270 {
            clients.append(&mut target.raw_clients(1, &request).await);
            let refusal = clients.last_mut().unwrap().next_reply().await;
            assert!(refusal.remark.contains("properties"), "{}", refusal.remark);
        }
        clients
    };
    target.withstand(attack).await;
}

#[tokio::test]
async fn ten_thousand_connections_are_served_with_half_a_frame_each() {
    assert!(raise_descriptor_limit() >= 16_384, "this test needs a higher `ulimit -Hn`");
    let target = Target::broker().await;
    let (two, one) = (encoded([ping(), ping()]), encoded([ping()]).len());
    let attack = async {
        let mut clients = target.raw_clients(10_000, &two[..one + 9]).await;
        for client in &mut clients {
            // Not `next_reply`, whose buffer would take 640 MiB of this process.
            client.socket.readable().await.unwrap();
            assert!(client.socket.peek(&mut [0]).await.unwrap() > 0);
        }
        clients
    };
    target.withstand(attack).await;
}

#[tokio::test]
async fn endless_connections_leave_the_store_its_descriptors() {
    let target = Target::start("broker", "ulimit -n 1024").await;
    let attack = async {
        let mut clients = target.raw_clients(1200, &encoded([ping()])).await;
        assert_eq!(count_answering(&mut clients).await, 1024 - 256 - 256 - 1);
        // Enough for new log files, queue files and tables.
        for topic in (0..300).map(|number| format!("T{number}")) {
            ask(&target.bystander, send(&topic, 0, "", &[7; 10_000])).await;
        }
        clients
    };
    drop(target.withstand(attack).await);
    eventually("a new client is served", async || {
        target.connect().await.ask(ping(), PATIENCE).await.is_ok()
    })
    .await;
    target.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(target.process.wait().success());
}

#[tokio::test]
async fn a_producer_that_reads_no_replies_is_pushed_no_more() {
    let target = Target::broker().await;
    let producer = json!({"clientID": "deaf", "producerDataSet": [{"groupName": "p"}]});
    let mut deaf =
        target.raw_clients(1, &encoded([with_json(request::HEART_BEAT, &producer)])).await;
    deaf[0].next_reply().await;
    let reply = Frame {
        code: request::SEND_REPLY_MESSAGE_V2,
        ..send("Calm", 1, "REPLY_TO_CLIENT\x01deaf", &[7; 1_000_000])
    };
    let replies = encoded(vec![reply; 60]);
    let attack = async { target.raw_clients(1, &replies).await[0].next_reply().await.remark };
    assert!(target.withstand(attack).await.contains("is not reading"));
}

#[tokio::test]
async fn half_sent_tls_handshakes_are_closed() {
    raise_descriptor_limit();
    let target = Target::broker().await;
    // Three records of 16 KiB, of a greeting that claims 64.
    let record = [&[0x16, 3, 1, 0x40, 0, 1, 0, 0xFF, 0xF0][..], &[0; (16 << 10) - 4]].concat();
    let attack = async {
        let clients = target.raw_clients(8000, &record.repeat(3)).await;
        // Connections are accepted in order, so all of those have been once this one answers.
        ask(&target.connect().await, ping()).await;
        eventually("256 MiB of them are left", async || target.descriptors() < 3400).await;
        clients
    };
    target.withstand(attack).await;
}
