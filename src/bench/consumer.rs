//! Reading what the producers sent.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::meter::Meter;
use super::plan::{BenchError, Plan, Workload};
use super::producer::RARE_TAG;
use crate::cluster::Signed;
use crate::cluster::pull;
use crate::message::{QueueId, QueueOffset, Record};

pub async fn pull_range(
    peer: &Signed,
    plan: &Plan,
    meter: &Meter,
    queue_id: QueueId,
    mut range: Range<QueueOffset>,
) -> Result<(), BenchError> {
    let filter = match plan.workload {
        Workload::Tag => ("TAG", RARE_TAG),
        Workload::Sql => ("SQL92", "TAGS IS NOT NULL AND amount > 998"),
        _ => ("TAG", "*"),
    };
    while !range.is_empty() {
        let asked = Instant::now();
        let pulled = pull(peer, &plan.topic, queue_id, range.start, filter).await?;
        let now = Instant::now();
        if matches!(plan.workload, Workload::Deliver | Workload::Timer) {
            for record in Record::all(&pulled.records) {
                let stamp =
                    record?.body.first_chunk().map_or(0, |stamp| u64::from_be_bytes(*stamp));
                match (now - meter.epoch).checked_sub(Duration::from_nanos(stamp)) {
                    Some(latency) => meter.count(1, latency),
                    None => meter.count_error(|| "a message came before its time".to_owned()),
                }
            }
        } else {
            Record::all(&pulled.records).try_for_each(|record| record.map(drop))?;
            meter.count(pulled.next.saturating_sub(range.start), now - asked);
        }
        range.start = pulled.next;
    }
    Ok(())
}
