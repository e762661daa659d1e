//! Orderly POP: a queue gives nothing more until what it last gave is acknowledged or visible
//! again. The state is Java's `config/consumerOrderInfo.json`; the stored offset moves on each ack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flights::{Lane, NotInFlight};
use crate::broker::offsets::{self, Offsets};
use crate::clock::EpochMillis;
use crate::disk::Table;
use crate::message::{QueueId, QueueOffset};
use crate::protocol::Refusal;
use crate::protocol::pop::Receipt;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OrderTable {
    /// By `topic@group`.
    table: BTreeMap<String, BTreeMap<QueueId, Delivery>>,
}

/// What a queue last gave to a group.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Delivery {
    #[serde(rename = "popTime")]
    pop_ms: EpochMillis,
    #[serde(rename = "i")]
    invisible_ms: i64,
    /// The first offset, and then distances from it.
    #[serde(rename = "o")]
    offsets: Vec<u64>,
    #[serde(rename = "cm")]
    acked_bits: i64,
    #[serde(rename = "ot")]
    changed_deadlines: BTreeMap<QueueOffset, EpochMillis>,
    /// How often each was delivered before.
    #[serde(rename = "oc")]
    counts: BTreeMap<QueueOffset, u64>,
    #[serde(rename = "l")]
    delivered_ms: EpochMillis,
    #[serde(rename = "a", skip_serializing_if = "Option::is_none")]
    attempt_id: Option<String>,
}

impl Delivery {
    fn offsets(&self) -> impl Iterator<Item = QueueOffset> {
        let first = self.offsets.first().copied().unwrap_or(0);
        self.offsets.iter().take(64).enumerate().map(move |(index, distance)| {
            if index == 0 { first } else { first.saturating_add(*distance) }
        })
    }

    fn unacked(&self) -> impl Iterator<Item = QueueOffset> {
        self.offsets()
            .enumerate()
            .filter(|(index, _)| self.acked_bits >> index & 1 == 0)
            .map(|(_, offset)| offset)
    }

    /// A client that missed the reply asks again under the same attempt id, and is let through.
    fn is_repeated_by(&self, attempt_id: Option<&str>) -> bool {
        attempt_id.is_some() && attempt_id == self.attempt_id.as_deref()
    }

    fn blocks_until(&self, attempt_id: Option<&str>, now: EpochMillis) -> Option<EpochMillis> {
        let deadline = |offset| {
            self.changed_deadlines
                .get(&offset)
                .copied()
                .unwrap_or(self.pop_ms.saturating_add(self.invisible_ms))
        };
        self.unacked()
            .map(deadline)
            .max()
            .filter(|until| *until > now && !self.is_repeated_by(attempt_id))
    }
}

#[derive(Debug)]
pub struct Orders {
    pub table: Arc<Table<OrderTable>>,
    pub offsets: Arc<Offsets>,
}

fn key(lane: &Lane) -> String {
    offsets::key(lane.queue.topic(), &lane.group)
}

impl Orders {
    /// Where the lane's next pop starts; `None` for a group that is new to the queue.
    pub fn position(&self, lane: &Lane) -> Option<QueueOffset> {
        if self.offsets.take_reset(lane.queue.topic(), &lane.group, lane.queue.id()).is_some() {
            self.table.update(|orders| orders.forget(&key(lane), lane.queue.id()));
        }
        lane.stored_offset(&self.offsets)
    }

    pub fn blocked_until(
        &self,
        lane: &Lane,
        attempt_id: Option<&str>,
        now: EpochMillis,
    ) -> Option<EpochMillis> {
        self.table
            .read()
            .table
            .get(&key(lane))?
            .get(&lane.queue.id())?
            .blocks_until(attempt_id, now)
    }

    /// Blocks the lane on `taken`, and gives how often each was delivered before. `None` if
    /// another pop came first.
    pub fn claim(
        &self,
        lane: &Lane,
        examined: Range<QueueOffset>,
        taken: &[QueueOffset],
        receipt: Receipt,
        attempt_id: Option<&str>,
    ) -> Result<Option<Vec<u64>>, Refusal> {
        self.table.update(|orders| {
            let last = orders.table.get(&key(lane)).and_then(|queues| queues.get(&lane.queue.id()));
            let position =
                lane.stored_offset(&self.offsets).unwrap_or(0).max(lane.queue.bounds().start);
            if position != examined.start
                || last.is_some_and(|last| last.blocks_until(attempt_id, receipt.pop_ms).is_some())
            {
                return Ok(None);
            }
            let Some(&first) = taken.first() else {
                return self
                    .offsets
                    .commit(lane.queue.topic(), &lane.group, lane.queue.id(), examined.end)
                    .map(|()| Some(Vec::new()));
            };
            let count = |offset: &QueueOffset| match last
                .filter(|last| last.offsets().any(|old| old == *offset))
            {
                Some(last) => {
                    last.counts.get(offset).unwrap_or(&0)
                        + u64::from(!last.is_repeated_by(attempt_id))
                }
                None => 0,
            };
            let counts: Vec<_> = taken.iter().map(count).collect();
            let delivery = Delivery {
                pop_ms: receipt.pop_ms,
                invisible_ms: receipt.invisible_ms,
                offsets: [first]
                    .into_iter()
                    .chain(taken[1..].iter().map(|offset| offset - first))
                    .collect(),
                counts: taken
                    .iter()
                    .copied()
                    .zip(counts.iter().copied())
                    .filter(|(_, count)| *count > 0)
                    .collect(),
                delivered_ms: receipt.pop_ms,
                attempt_id: attempt_id.map(str::to_owned),
                ..Delivery::default()
            };
            orders.table.entry(key(lane)).or_default().insert(lane.queue.id(), delivery);
            Ok(Some(counts))
        })
    }

    /// Runs `action` on the delivery that `handle` is of, with the message's index in it. A message
    /// that the stored offset has passed is done with, so nothing more is needed.
    fn with_delivery(
        &self,
        lane: &Lane,
        offset: QueueOffset,
        handle: Receipt,
        action: impl FnOnce(&mut OrderTable, usize) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.table.update(|orders| {
            if lane.stored_offset(&self.offsets).is_some_and(|stored| offset < stored) {
                return Ok(());
            }
            let delivery =
                orders.delivery(lane).filter(|delivery| delivery.pop_ms == handle.pop_ms);
            let index = delivery
                .and_then(|delivery| delivery.offsets().position(|own| own == offset))
                .ok_or(NotInFlight)?;
            action(orders, index)
        })
    }

    pub fn ack(&self, lane: &Lane, offset: QueueOffset, handle: Receipt) -> Result<(), Refusal> {
        self.with_delivery(lane, offset, handle, |orders, index| {
            let delivery = orders.delivery(lane).ok_or(NotInFlight)?;
            delivery.acked_bits |= 1 << index;
            let first_unacked = delivery.unacked().next();
            let next =
                first_unacked.unwrap_or_else(|| delivery.offsets().last().unwrap_or(offset) + 1);
            if first_unacked.is_none() {
                orders.forget(&key(lane), lane.queue.id());
            }
            self.offsets.commit(lane.queue.topic(), &lane.group, lane.queue.id(), next)
        })
    }

    pub fn change(
        &self,
        lane: &Lane,
        offset: QueueOffset,
        handle: Receipt,
        visible_at: EpochMillis,
    ) -> Result<(), Refusal> {
        self.with_delivery(lane, offset, handle, |orders, _| {
            orders.delivery(lane).ok_or(NotInFlight)?.changed_deadlines.insert(offset, visible_at);
            Ok(())
        })
    }

    /// Forgets each pair of topic and group for which `is_gone` holds.
    pub fn forget(&self, is_gone: impl Fn(&str, &str) -> bool) {
        self.table.update(|orders| {
            orders.table.retain(|key, _| {
                !key.split_once('@').is_some_and(|(topic, group)| is_gone(topic, group))
            })
        });
    }
}

impl OrderTable {
    fn delivery(&mut self, lane: &Lane) -> Option<&mut Delivery> {
        self.table.get_mut(&key(lane))?.get_mut(&lane.queue.id())
    }

    fn forget(&mut self, key: &str, queue_id: QueueId) {
        if self
            .table
            .get_mut(key)
            .is_some_and(|queues| queues.remove(&queue_id).is_some() && queues.is_empty())
        {
            self.table.remove(key);
        }
    }
}
