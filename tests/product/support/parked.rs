//! Requests for timers and pops, and a look at the store's files.

use std::fs;
use std::path::Path;

use boostermq::protocol::pop::{AckMessage, PopMessage, PopReply};
use boostermq::protocol::{Frame, request};
use boostermq::remoting::Peer;

use super::{eventually, read_queue, send};

pub fn timer(property: &str, value: i64, body: &[u8]) -> Frame<'static> {
    send("T", 0, &format!("{property}\u{1}{value}"), body)
}

pub async fn read_at_least(peer: &Peer, topic: &str, count: usize) -> Vec<Vec<u8>> {
    eventually("the messages have come", async || read_queue(peer, topic, 0).await.len() >= count)
        .await;
    read_queue(peer, topic, 0).await
}

pub fn files_in(home: &Path, directory: &str) -> Vec<std::path::PathBuf> {
    let mut files: Vec<_> = fs::read_dir(home.join("store").join(directory))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    files
}

pub fn pop(invisible_ms: i64, poll_ms: i64) -> Frame<'static> {
    let header = PopMessage {
        group: "g",
        topic: "T",
        queue_id: -1,
        max_messages: 32,
        invisible_ms,
        poll_ms,
        ..PopMessage::default()
    };
    Frame::new(request::POP_MESSAGE).with_header(&header)
}

pub fn about(code: i32, popped: &Frame, offset: i64, invisible_ms: i64) -> Frame<'static> {
    let pop: PopReply = popped.header().unwrap();
    let handle = &format!(
        "0 {} {} {} 0 broker-a 0 {offset}",
        pop.pop_ms, pop.invisible_ms, pop.revive_queue
    );
    Frame::new(code).with_header(&AckMessage {
        group: "g",
        topic: "T",
        handle,
        offset,
        invisible_ms: Some(invisible_ms),
        ..AckMessage::default()
    })
}
