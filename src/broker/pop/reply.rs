//! What a pop has gathered from its queues, in the form that clients build handles from.

use super::flights::Lane;
use crate::message::names::PopSource;
use crate::message::properties::POP_HANDLE;
use crate::message::{PropertyList, QueueOffset};
use crate::protocol::pop::{ORDERLY, PopReply, QueueList, Receipt};
use crate::protocol::{Frame, response};
use crate::store::Found;

#[derive(Debug, Default)]
pub struct Gathered {
    /// Its start offset differs from queue to queue.
    pub receipt: Receipt,
    pub count: usize,
    /// Messages that are left in the queues.
    pub remaining: u64,
    pub body: Vec<u8>,
    start_offsets: QueueList,
    offsets: QueueList,
    delivery_counts: QueueList,
}

impl Gathered {
    pub fn new(receipt: Receipt) -> Self {
        Self { receipt, ..Self::default() }
    }

    /// With `disguise`, records from a retry topic are given that topic name and a ready handle
    /// with that broker name, as consumers expect.
    pub fn add(
        &mut self,
        lane: &Lane,
        source: PopSource,
        start_offset: QueueOffset,
        found: Found,
        disguise: Option<(&str, &str)>,
    ) {
        let queue_id = lane.queue.id();
        self.start_offsets.push(source, queue_id, &[start_offset]);
        self.offsets.push(source, queue_id, &found.offsets);
        self.count += found.count;
        let Some((topic, broker_name)) = disguise.filter(|_| source != PopSource::Topic) else {
            if self.body.is_empty() {
                self.body = found.bytes
            } else {
                self.body.extend_from_slice(&found.bytes)
            }
            return;
        };
        for (record, offset) in found.records().zip(&found.offsets) {
            let mut properties = PropertyList::copy_of(record.properties, &[POP_HANDLE]);
            properties.push(
                POP_HANDLE,
                Receipt { start_offset, ..self.receipt }.handle(
                    source,
                    broker_name,
                    queue_id,
                    *offset,
                ),
            );
            if record.encode_as(topic, queue_id, &properties, &mut self.body).is_err() {
                // No room for the handle. The client can build one from the lists.
                self.body.extend_from_slice(record.bytes);
            }
        }
    }

    /// For an orderly pop: how often each message was delivered before.
    pub fn add_counts(&mut self, lane: &Lane, offsets: &[QueueOffset], counts: &[u64]) {
        let queue_id = lane.queue.id();
        for (offset, count) in offsets.iter().zip(counts).filter(|(_, count)| **count > 0) {
            self.delivery_counts.push(
                PopSource::Topic,
                format_args!("qo{queue_id}%{offset}"),
                &[*count],
            );
        }
        self.delivery_counts.push(
            PopSource::Topic,
            queue_id,
            &[counts.iter().copied().min().unwrap_or(0)],
        );
    }

    /// `code_if_empty` says why there is nothing.
    pub fn into_reply(self, code_if_empty: i32) -> Frame<'static> {
        let Receipt { pop_ms, invisible_ms, revive_queue, .. } = self.receipt;
        let header = PopReply {
            pop_ms,
            invisible_ms,
            revive_queue,
            remaining: self.remaining,
            start_offsets: Some(&self.start_offsets.0),
            offsets: Some(&self.offsets.0),
            delivery_counts: (revive_queue == ORDERLY).then_some(&self.delivery_counts.0),
        };
        let (code, remark) = if self.count > 0 {
            (response::SUCCESS, "FOUND")
        } else {
            (code_if_empty, "NO_MESSAGE_IN_QUEUE")
        };
        Frame::new(code).with_remark(remark).with_header(&header).with_body(self.body)
    }
}
