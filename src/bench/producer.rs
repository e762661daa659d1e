//! One sending connection, which keeps a window of requests in flight.

use std::io;
use std::time::{Duration, Instant};

use bytes::BufMut;
use foldhash::HashMap;

use super::link::Link;
use super::meter::Meter;
use super::pacer::Pacer;
use super::plan::{BenchError, Plan, Workload};
use crate::clock::now_ms;
use crate::message::properties::{
    DELAY_LEVEL, KEYS, PRODUCER_GROUP, TAGS, TIMER_DELIVER_MS, TRANSACTIONAL, UNIQUE_KEY, WAIT,
};
use crate::message::record::sys_flag;
use crate::message::{OffsetId, PropertyList, UniqueKeys, names};
use crate::protocol::messaging::{EndTransaction, SendMessage, SendReply};
use crate::protocol::{Encoding, request};

pub const RARE_TAG: &str = "Rare";
const GROUP: &str = "boostermq_bench";

/// The key of a connection's message, which a look-up can make up again.
pub fn key_of(connection: u32, message: u64) -> String {
    format!("order-{connection}-{message}")
}

pub struct Producer<'a> {
    plan: &'a Plan,
    meter: &'a Meter,
    index: u32,
    link: Link,
    filler: Vec<u8>,
    unique_keys: UniqueKeys,
    properties: PropertyList,
    sent: u64,
    /// When each unanswered request was meant to leave, by opaque.
    in_flight: HashMap<i32, Instant>,
}

impl<'a> Producer<'a> {
    pub async fn connect(
        address: &str,
        plan: &'a Plan,
        meter: &'a Meter,
        index: u32,
    ) -> io::Result<Self> {
        let link = Link::connect(
            address,
            if plan.binary { Encoding::Binary } else { Encoding::Json },
            plan.signer.clone(),
        )
        .await?;
        let filler = std::iter::repeat_with(|| fastrand::alphanumeric() as u8)
            .take(plan.size as usize - 8)
            .collect();
        let (unique_keys, properties, sent, in_flight) = Default::default();
        Ok(Self { plan, meter, index, link, filler, unique_keys, properties, sent, in_flight })
    }

    pub async fn run(mut self, start: Instant, requests: u64) -> Result<(), BenchError> {
        let pacer = self.plan.rate.map(|_| Pacer::new()).transpose()?;
        while self.sent < requests || !self.in_flight.is_empty() {
            let (now, born_ms) = (Instant::now(), now_ms());
            let may_send = |this: &Self| {
                this.sent < requests && this.in_flight.len() < this.plan.in_flight as usize
            };
            while may_send(&self) && !self.link.requests.is_full() {
                match self.due(start).unwrap_or(now) {
                    due if due <= now => self.push_request(due, born_ms),
                    _ => break,
                }
            }
            let is_cut_short = self.link.requests.is_full();
            self.link.flush().await?;
            if is_cut_short && may_send(&self) {
                continue;
            }
            let next = pacer.as_ref().zip(self.due(start)).filter(|_| may_send(&self));
            tokio::select! {
                biased;
                received = self.link.receive(self.in_flight.len().max(4) * (512 + 33 * self.plan.batch as usize)) => {
                    received?;
                    self.take_replies()?;
                }
                Some(woken) = async { Some(next?.0.until(next?.1).await) } => woken?,
            }
        }
        Ok(())
    }

    /// The connections take turns in one schedule.
    fn due(&self, start: Instant) -> Option<Instant> {
        let turn = self.sent * u64::from(self.plan.connections) + u64::from(self.index);
        Some(
            start
                + Duration::from_secs_f64(
                    turn as f64 * f64::from(self.plan.batch) / f64::from(self.plan.rate?),
                ),
        )
    }

    fn next_properties(&mut self, in_batch: u32, due_ms: Option<u128>) {
        let unique_key = self.unique_keys.next_key();
        self.properties.clear();
        if self.plan.keys || self.plan.workload == Workload::Lookup {
            let message = self.sent * u64::from(self.plan.batch) + u64::from(in_batch);
            self.properties.push(KEYS, key_of(self.index, message));
        }
        self.properties.push(UNIQUE_KEY, unique_key);
        self.properties.push(WAIT, "true");
        let amount = matches!(self.plan.workload, Workload::Tag | Workload::Sql)
            .then(|| fastrand::u32(..1000));
        self.properties.push(TAGS, if amount == Some(999) { RARE_TAG } else { "TagA" });
        if let Some(amount) = amount {
            self.properties.push("amount", itoa::Buffer::new().format(amount));
        }
        if let Some(level) = self.plan.level {
            self.properties.push(DELAY_LEVEL, itoa::Buffer::new().format(level));
        } else if let Some(due_ms) = due_ms {
            self.properties.push(TIMER_DELIVER_MS, itoa::Buffer::new().format(due_ms));
        }
        if self.plan.workload == Workload::Transaction {
            self.properties.push(TRANSACTIONAL, "true");
            self.properties.push(PRODUCER_GROUP, GROUP);
        }
    }

    fn push_request(&mut self, due: Instant, born_ms: i64) {
        let (plan, on_wall) = (self.plan, self.meter.epoch_on_wall);
        let since_epoch = due.saturating_duration_since(self.meter.epoch);
        let due_ms = plan.delay.map(|delay| (on_wall + since_epoch + delay).as_millis());
        let stamp = due_ms.map_or(since_epoch, |due_ms| {
            Duration::from_millis(due_ms as u64).saturating_sub(on_wall)
        });
        let stamp = (stamp.as_nanos() as u64).to_be_bytes();
        let mut entries = Vec::new();
        for in_batch in (0..plan.batch).filter(|_| plan.batch > 1) {
            self.next_properties(in_batch, None);
            let properties = self.properties.view().0;
            entries.put_u32(22 + plan.size + properties.len() as u32);
            entries.extend_from_slice(&[0; 12]);
            entries.put_u32(plan.size);
            entries.extend_from_slice(&stamp);
            entries.extend_from_slice(&self.filler);
            entries.put_u16(properties.len() as u16);
            entries.extend_from_slice(properties);
        }
        let code =
            if plan.batch > 1 { request::SEND_BATCH_MESSAGE } else { request::SEND_MESSAGE_V2 };
        self.next_properties(0, due_ms);
        let body: [&[u8]; 2] =
            if plan.batch > 1 { [&entries, &[]] } else { [&stamp, &self.filler] };
        let header = SendMessage {
            producer_group: GROUP,
            topic: &plan.topic,
            default_topic: names::AUTO_CREATE_TOPIC,
            default_queues: 4,
            queue_id: ((self.sent + u64::from(self.index)) % u64::from(plan.queues)) as i32,
            born_ms,
            properties: str::from_utf8(self.properties.view().0).unwrap_or_default(),
            batch: plan.batch > 1,
            broker_name: Some("broker-a"),
            ..SendMessage::default()
        };
        // Negative ones are for commits.
        let opaque = (self.sent % i32::MAX as u64) as i32;
        self.link.requests.push(code, opaque, &header, &body);
        self.in_flight.insert(opaque, due);
        self.sent += 1;
    }

    fn take_replies(&mut self) -> Result<(), BenchError> {
        let (Self { plan, meter, in_flight, link, .. }, now) = (self, Instant::now());
        link.take_replies(|reply, requests| {
            let opaque = reply.envelope.opaque;
            let Some(due) = in_flight.remove(&opaque) else { return Ok(()) };
            match (reply.accepted(), plan.workload) {
                (Err(refusal), _) => meter.count_error(|| refusal.to_string()),
                (Ok(reply), Workload::Transaction) if opaque >= 0 => {
                    // Stock producers ask for no answer, but then nothing says that the broker keeps up.
                    let SendReply { ids, queue_offset, .. } = reply.header()?;
                    let log_offset = OffsetId::log_offset_in(ids).unwrap_or(0);
                    let commit = EndTransaction {
                        producer_group: GROUP,
                        half_offset: queue_offset,
                        log_offset,
                        decision: sys_flag::COMMIT,
                        answers_check: false,
                    };
                    requests.push(request::END_TRANSACTION, !opaque, &commit, &[]);
                    in_flight.insert(!opaque, due);
                }
                (Ok(_), Workload::Send | Workload::Transaction) => {
                    meter.count(plan.batch.into(), now - due)
                }
                (Ok(_), _) if plan.fill => meter.count(plan.batch.into(), now - due),
                (Ok(_), _) => {}
            }
            Ok(())
        })
    }
}
