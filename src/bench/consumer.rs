//! Reading what the producers sent.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::meter::Meter;
use super::plan::{BenchError, Plan, Workload};
use crate::cluster::pull;
use crate::message::{QueueId, QueueOffset, Record};
use crate::remoting::Peer;

pub async fn pull_range(
    peer: &Peer,
    plan: &Plan,
    meter: &Meter,
    queue_id: QueueId,
    mut range: Range<QueueOffset>,
) -> Result<(), BenchError> {
    while !range.is_empty() {
        let asked = Instant::now();
        let pulled = pull(peer, &plan.topic, queue_id, range.start, ("TAG", "*")).await?;
        let now = Instant::now();
        for record in Record::all(&pulled.records) {
            let stamp = record?.body.first_chunk().map_or(0, |stamp| u64::from_be_bytes(*stamp));
            let latency = match plan.workload {
                Workload::Pull => now - asked,
                _ => (now - meter.epoch).saturating_sub(Duration::from_nanos(stamp)),
            };
            meter.count(1, latency);
        }
        range.start = pulled.next;
    }
    Ok(())
}
