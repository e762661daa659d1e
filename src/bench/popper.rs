//! One connection that pops 32 messages at a time and acknowledges each by itself, as the stock
//! clients do.

use std::cell::Cell;
use std::time::Instant;

use super::link::{Link, Requests};
use super::meter::Meter;
use super::plan::{BenchError, Plan};
use crate::clock::now_ms;
use crate::message::Record;
use crate::message::names::PopSource;
use crate::protocol::pop::{AckMessage, FROM_START, PopMessage, PopReply, Receipt};
use crate::protocol::{Encoding, Frame, Refusal, request, response};

const POP_OPAQUE: i32 = 0;
const ACK_OPAQUE: i32 = 1;
const MESSAGES_PER_POP: u32 = 32;

/// Runs until `left` messages have been acknowledged, by this connection and the others.
pub async fn pop_and_ack(
    address: &str,
    broker_name: &str,
    plan: &Plan,
    meter: &Meter,
    left: &Cell<u64>,
) -> Result<(), BenchError> {
    let mut link = Link::connect(address, Encoding::Json, plan.signer.clone()).await?;
    let (mut in_flight, mut popped_at) = (0, Instant::now());
    while left.get() > 0 || in_flight > 0 {
        while left.get() > 0 && (in_flight == 0 || in_flight + MESSAGES_PER_POP <= plan.in_flight) {
            let pop = PopMessage {
                group: &plan.group,
                topic: &plan.topic,
                queue_id: -1,
                max_messages: MESSAGES_PER_POP.cast_signed(),
                invisible_ms: 60_000,
                born_ms: now_ms(),
                init_mode: FROM_START,
                ..PopMessage::default()
            };
            link.requests.push(request::POP_MESSAGE, POP_OPAQUE, &pop, &[]);
            (in_flight, popped_at) = (in_flight + MESSAGES_PER_POP, Instant::now());
        }
        link.flush().await?;
        link.receive(64 << 10).await?;
        let latency = popped_at.elapsed();
        link.take_replies(|reply, requests| {
            let is_pop = reply.envelope.opaque == POP_OPAQUE;
            in_flight -= if is_pop { MESSAGES_PER_POP } else { 1 };
            match reply.accepted() {
                Ok(reply) if is_pop => in_flight += push_acks(&reply, requests, broker_name, plan)?,
                Ok(_) => {
                    meter.count(1, latency);
                    left.set(left.get().saturating_sub(1));
                }
                Err(refusal) if refusal.code == response::POLLING_TIMEOUT => {}
                Err(refusal) => return Err(refusal.into()),
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn push_acks(
    reply: &Frame<'_>,
    requests: &mut Requests,
    broker_name: &str,
    plan: &Plan,
) -> Result<u32, BenchError> {
    let PopReply { pop_ms, invisible_ms, revive_queue, start_offsets, .. } = reply.header()?;
    let numbers = |entry: &str| {
        entry.split(' ').filter_map(|word| word.parse::<u64>().ok()).collect::<Vec<_>>()
    };
    let starts: Vec<_> = start_offsets.unwrap_or_default().split(';').map(numbers).collect();
    let mut count = 0;
    for record in Record::all(&reply.body) {
        let Record { queue_id, queue_offset, .. } = record?;
        let start =
            starts.iter().find_map(|entry| entry.strip_prefix(&[0, queue_id.into()])?.first());
        let start_offset = *start.ok_or_else(|| {
            Refusal::system("a message came back before it could be acknowledged")
        })?;
        let handle = &Receipt { start_offset, pop_ms, invisible_ms, revive_queue }.handle(
            PopSource::Topic,
            broker_name,
            queue_id,
            queue_offset,
        );
        let (queue_id, offset) = (queue_id.cast_signed(), queue_offset.cast_signed());
        let ack = AckMessage {
            group: &plan.group,
            topic: &plan.topic,
            queue_id,
            handle,
            offset,
            ..AckMessage::default()
        };
        requests.push(request::ACK_MESSAGE, ACK_OPAQUE, &ack, &[]);
        count += 1;
    }
    Ok(count)
}
