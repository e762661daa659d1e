//! What one connection can and cannot cost the broker.

use std::time::Duration;

use boostermq::protocol::{Envelope, Frame, request};
use boostermq::remoting::connect;
use tempfile::tempdir;

use crate::support::process::Process;
use crate::support::*;

fn repeated(frame: &Frame, count: i32) -> Vec<u8> {
    let mut bytes = Vec::new();
    (0..count).for_each(|opaque| frame.encode(Envelope::request(opaque), &mut bytes));
    bytes
}

#[tokio::test]
async fn frames_that_only_claim_to_be_large_cost_nothing() {
    let home = tempdir().unwrap();
    let (broker, address) = Process::broker(home.path(), "");
    let before = broker.memory_mib("VmSize");
    let mut clients = Vec::new();
    for _ in 0..400 {
        let mut client = RawClient::connect(&address).await;
        // One write, so the reply proves that the claim of 16 MiB has been read too.
        client
            .write(
                &[
                    &repeated(&Frame::new(request::GET_MAX_OFFSET), 1)[..],
                    &[0, 0xFF, 0xFF, 0xF0, 0],
                ]
                .concat(),
            )
            .await;
        client.next_reply().await;
        clients.push(client);
    }
    assert!(broker.memory_mib("VmSize") - before < 2048, "6,400 MiB were claimed");
    assert!(broker.memory_mib("RssAnon") < 64);
}

#[tokio::test]
async fn a_client_that_does_not_read_is_served_no_further_until_it_does() {
    let home = tempdir().unwrap();
    let (broker, address) = Process::broker(home.path(), "");
    let peer = connect(&address).await.unwrap();
    ask(&peer, send("T", 0, "", &[7; 1_000_000])).await;

    let mut slow = RawClient::connect(&address).await;
    slow.write(&repeated(&pull("T", 0, 0, Duration::ZERO), 200)).await;
    slow.socket.readable().await.unwrap();
    assert_eq!(read_queue(&peer, "T", 0).await.len(), 1);
    for _ in 0..200 {
        assert!(slow.next_reply().await.body.len() > 1_000_000);
    }
    assert!(broker.memory_mib("VmHWM") < 120, "200 MB were asked for at once");
}

#[tokio::test]
async fn held_pulls_are_bounded_starve_nothing_and_end_with_their_connection() {
    let home = tempdir().unwrap();
    let (broker, address) = Process::broker(home.path(), "");
    ask(&connect(&address).await.unwrap(), send("T", 0, "", b"creates the topic")).await;
    let pulls = repeated(&pull("T", 1, 0, Duration::from_secs(600)), 100_001);
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", broker.id())).unwrap().count();

    let mut client = RawClient::connect(&address).await;
    client.write(&pulls).await;
    assert_eq!(client.next_reply().await.code, 2);
    client.write(&repeated(&Frame::new(request::GET_MAX_OFFSET), 1)).await;
    assert_eq!(client.next_reply().await.code, 0);

    let while_held = descriptors();
    drop(client);
    eventually("the broker lets go of the connection", async || descriptors() < while_held).await;
}

#[tokio::test]
async fn a_silent_connection_is_closed_and_a_talking_one_is_not() {
    let home = tempdir().unwrap();
    let (broker, peer) = start_broker(home.path(), "serverChannelMaxIdleTimeSeconds=1").await;
    let mut silent = RawClient::connect(broker.address()).await;
    let talk = eventually("never", async || {
        ask(&peer, Frame::new(request::GET_MAX_OFFSET)).await.code != 0
    });
    tokio::select! {
        frame = silent.next_frame() => assert!(frame.is_none()),
        () = talk => unreachable!(),
    }
    ask(&peer, Frame::new(request::GET_MAX_OFFSET)).await;
    broker.stop().await.unwrap();
}
