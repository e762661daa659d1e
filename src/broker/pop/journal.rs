//! Java's records of what is in flight: a checkpoint (`ck`) for messages that were popped, and an
//! `ack` or `bAck` for those that left. Each is a timer for the revive topic, due about when the
//! messages are, so that a Java broker on this store revives what we would have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::flights::{Flight, JournalWork, Lane};
use crate::broker::append::Appender;
use crate::broker::timer::{self, Due};
use crate::clock::EpochMillis;
use crate::config::TimerConfig;
use crate::message::properties::{TAGS, TIMER_DELIVER_MS};
use crate::message::{PropertyList, QueueId, QueueOffset, Record};
use crate::protocol::Refusal;
use crate::protocol::pop::Receipt;
use crate::store::Batch;

const CHECKPOINT_TAG: &str = "ck";
const ACK_TAG: &str = "ack";
const BATCH_ACK_TAG: &str = "bAck";
/// A checkpoint reaches the revive topic this long before its acks.
const CHECKPOINT_LEAD_MS: i64 = 1000;

/// What ties an ack to its checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Pop {
    #[serde(rename = "t")]
    pub topic: String,
    #[serde(rename = "c")]
    pub group: String,
    #[serde(rename = "q")]
    pub queue_id: QueueId,
    #[serde(rename = "so")]
    start_offset: QueueOffset,
    #[serde(rename = "pt")]
    pub pop_ms: EpochMillis,
    #[serde(rename = "bn")]
    pub broker_name: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub pop: Pop,
    #[serde(rename = "it")]
    invisible_ms: i64,
    #[serde(rename = "bm")]
    acked_bits: i32,
    #[serde(rename = "n")]
    count: u8,
    /// Offsets from the start offset. Without them, the messages follow each other.
    #[serde(rename = "d")]
    distances: Vec<u64>,
    #[serde(rename = "sp")]
    is_suspended: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Ack {
    #[serde(flatten)]
    pop: Pop,
    #[serde(rename = "ao")]
    offset: QueueOffset,
    #[serde(rename = "aol", skip_serializing_if = "Vec::is_empty")]
    offsets: Vec<QueueOffset>,
}

impl Checkpoint {
    pub fn of(record: &Record<'_>) -> Option<Self> {
        serde_json::from_slice(record.body)
            .ok()
            .filter(|_| record.properties.get(TAGS) == Some(CHECKPOINT_TAG))
    }

    pub fn visible_at(&self) -> EpochMillis {
        self.pop.pop_ms.saturating_add(self.invisible_ms)
    }

    pub fn unacked(&self) -> impl Iterator<Item = QueueOffset> {
        let indexes =
            (0..usize::from(self.count.min(32))).filter(|index| self.acked_bits >> index & 1 == 0);
        indexes.map(|index| {
            self.pop
                .start_offset
                .saturating_add(self.distances.get(index).copied().unwrap_or(index as u64))
        })
    }
}

/// The checkpoints that were read back, less their acks, in whatever order both come.
#[derive(Debug, Default)]
pub struct Recovered(BTreeMap<(Pop, QueueOffset), Option<Flight>>);

impl Recovered {
    /// `revive_queue` is where the record is, or is going.
    pub fn read(&mut self, record: &Record<'_>, revive_queue: QueueId) {
        if let Some(checkpoint) = Checkpoint::of(record) {
            let Checkpoint { pop, invisible_ms, is_suspended, .. } = &checkpoint;
            let receipt = Receipt {
                start_offset: pop.start_offset,
                pop_ms: pop.pop_ms,
                invisible_ms: *invisible_ms,
                revive_queue,
            };
            for offset in checkpoint.unacked() {
                self.0.entry((pop.clone(), offset)).or_insert(Some(Flight {
                    receipt,
                    is_suspended: *is_suspended,
                    is_journaled: true,
                }));
            }
        } else if let Some(tag @ (ACK_TAG | BATCH_ACK_TAG)) = record.properties.get(TAGS)
            && let Ok(ack) = serde_json::from_slice::<Ack>(record.body)
        {
            for offset in if tag == ACK_TAG { vec![ack.offset] } else { ack.offsets } {
                self.0.insert((ack.pop.clone(), offset), None);
            }
        }
    }

    pub fn in_flight(self) -> Vec<(Pop, QueueOffset, Flight)> {
        let mut flights: Vec<_> = self
            .0
            .into_iter()
            .filter_map(|((pop, offset), flight)| Some((pop, offset, flight?)))
            .collect();
        // Of two checkpoints for one message, the later replaces the earlier.
        flights.sort_by_key(|(pop, ..)| pop.pop_ms);
        flights
    }
}

pub struct Journal {
    pub appender: Appender,
    pub timers: TimerConfig,
    pub revive_topic: String,
    pub broker_name: String,
}

impl Journal {
    /// Whether a Java slave that acts for another group has sent it here, to be revived.
    pub fn is_foreign(&self, pop: &Pop) -> bool {
        self.appender.escape.is_allowed && ![&self.broker_name, ""].contains(&&*pop.broker_name)
    }

    /// The records for `work`, in batches that the log will take.
    pub fn encode(&self, work: &JournalWork) -> Result<Vec<Batch>, Refusal> {
        let (mut opened, mut closed) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let key = |lane: &Lane, receipt| {
            (lane.queue.topic().clone(), lane.group.clone(), lane.queue.id(), receipt)
        };
        work.opened.iter().for_each(|(lane, offset, flight)| {
            opened
                .entry((key(lane, flight.receipt), flight.is_suspended))
                .or_default()
                .push(*offset)
        });
        work.closed.iter().for_each(|(lane, offset, receipt)| {
            closed.entry(key(lane, *receipt)).or_default().push(*offset)
        });

        let mut batches = vec![Batch::default()];
        for (((topic, group, queue_id, receipt), is_suspended), offsets) in opened {
            let distances: Vec<_> =
                offsets.iter().map(|offset| offset - receipt.start_offset).collect();
            let pop = self.pop(&topic, &group, queue_id, receipt);
            let checkpoint = Checkpoint {
                pop,
                invisible_ms: receipt.invisible_ms,
                acked_bits: 0,
                count: distances.len() as u8,
                distances,
                is_suspended,
            };
            self.stage(&mut batches, CHECKPOINT_TAG, &checkpoint, receipt, CHECKPOINT_LEAD_MS)?;
        }
        for ((topic, group, queue_id, receipt), offsets) in closed {
            let (tag, offset, offsets) = if let [only] = offsets[..] {
                (ACK_TAG, only, Vec::new())
            } else {
                (BATCH_ACK_TAG, 0, offsets)
            };
            self.stage(
                &mut batches,
                tag,
                &Ack { pop: self.pop(&topic, &group, queue_id, receipt), offset, offsets },
                receipt,
                0,
            )?;
        }
        batches.retain(|batch| !batch.is_empty());
        Ok(batches)
    }

    fn pop(&self, topic: &str, group: &str, queue_id: QueueId, receipt: Receipt) -> Pop {
        let Receipt { start_offset, pop_ms, .. } = receipt;
        Pop {
            topic: topic.to_owned(),
            group: group.to_owned(),
            queue_id,
            start_offset,
            pop_ms,
            broker_name: self.broker_name.clone(),
        }
    }

    fn stage(
        &self,
        batches: &mut Vec<Batch>,
        tag: &str,
        body: &impl Serialize,
        receipt: Receipt,
        lead_ms: i64,
    ) -> Result<(), Refusal> {
        let (mut properties, due) = (PropertyList::default(), receipt.visible_at() - lead_ms);
        properties.push(TAGS, tag);
        properties.push(TIMER_DELIVER_MS, due.to_string());
        let (topic, queue_id) = timer::park(
            Due::at(due, &self.timers),
            &self.revive_topic,
            receipt.revive_queue,
            &mut properties,
        );
        let mut batch = batches.pop_if(|batch| batch.byte_len() < 1 << 20).unwrap_or_default();
        self.appender.stage_own(
            &mut batch,
            topic,
            queue_id,
            &properties,
            &serde_json::to_vec(body).map_err(Refusal::system)?,
        )?;
        batches.push(batch);
        Ok(())
    }
}
