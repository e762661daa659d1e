//! One group's connection, which pulls 32 messages at a time and commits with each pull, as the
//! stock push consumer does.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::link::{Link, Requests};
use super::meter::Meter;
use super::plan::{BenchError, Plan, Workload};
use super::producer::RARE_TAG;
use crate::message::{QueueOffset, Record};
use crate::protocol::messaging::{PullMessage, PullReply, pull_flag};
use crate::protocol::{Encoding, request, response};

const HOLD_MILLIS: i64 = 15_000;

/// Reads each queue's range. A pull's opaque is its queue id.
pub async fn pull_ranges(
    address: &str,
    plan: &Plan,
    meter: &Meter,
    group: String,
    mut ranges: Vec<Range<QueueOffset>>,
) -> Result<(), BenchError> {
    let mut link = Link::connect(address, Encoding::Json, plan.signer.clone()).await?;
    let is_tailing = matches!(plan.workload, Workload::Deliver | Workload::Timer);
    let window = if is_tailing { ranges.len() } else { plan.in_flight as usize };
    let mut ready: VecDeque<_> = (0..ranges.len()).filter(|id| !ranges[*id].is_empty()).collect();
    let (mut asked, mut in_flight) = (vec![Instant::now(); ranges.len()], 0);
    while in_flight > 0 || !ready.is_empty() {
        let now = Instant::now();
        for id in ready.drain(..ready.len().min(window - in_flight)) {
            push_pull(&mut link.requests, plan, &group, id as i32, ranges[id].start);
            (asked[id], in_flight) = (now, in_flight + 1);
        }
        link.flush().await?;
        link.receive(256 << 10).await?;
        let now = Instant::now();
        link.take_replies(|mut reply, _| {
            let id = reply.envelope.opaque as usize;
            let Some(range) = ranges.get_mut(id) else { return Ok(()) };
            if !(response::PULL_NOT_FOUND..=response::PULL_OFFSET_MOVED).contains(&reply.code) {
                reply = reply.accepted()?;
            }
            let next = reply.header::<PullReply>()?.next_offset;
            for record in Record::all(&reply.body) {
                let record = record?;
                if is_tailing {
                    count_delivery(meter, &record, now);
                }
            }
            match next.saturating_sub(range.start) {
                _ if is_tailing => {}
                passed if plan.stored && plan.rate.is_some() => meter.count_untimed(passed),
                passed => meter.count(passed, now - asked[id]),
            }
            (range.start, in_flight) = (next, in_flight - 1);
            ready.extend((!range.is_empty()).then_some(id));
            Ok(())
        })?;
    }
    Ok(())
}

fn push_pull(
    requests: &mut Requests,
    plan: &Plan,
    group: &str,
    queue_id: i32,
    offset: QueueOffset,
) {
    let (expression_type, expression) = match plan.workload {
        Workload::Tag => ("TAG", RARE_TAG),
        Workload::Sql => ("SQL92", "TAGS IS NOT NULL AND amount > 998"),
        _ => ("TAG", "*"),
    };
    let pull = PullMessage {
        group,
        topic: &plan.topic,
        queue_id,
        offset: offset.cast_signed(),
        max_messages: 32,
        sys_flag: pull_flag::SUBSCRIPTION | pull_flag::SUSPEND | pull_flag::COMMIT_OFFSET,
        commit_offset: offset.cast_signed(),
        hold_millis: HOLD_MILLIS,
        expression_type,
        expression,
        ..PullMessage::default()
    };
    requests.push(request::PULL_MESSAGE, queue_id, &pull, &[]);
}

fn count_delivery(meter: &Meter, record: &Record<'_>, now: Instant) {
    let stamp = record.body.first_chunk().map_or(0, |stamp| u64::from_be_bytes(*stamp));
    match (now - meter.epoch).checked_sub(Duration::from_nanos(stamp)) {
        Some(latency) => meter.count(1, latency),
        None => meter.count_error(|| "a message came before its time".to_owned()),
    }
}
