//! One sending connection. It keeps a window of requests in flight, and costs far less than a
//! client library would, so that the broker is what gets measured.

use std::io;
use std::time::{Duration, Instant};

use bytes::BufMut;
use foldhash::HashMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::meter::Meter;
use super::pacer::Pacer;
use super::plan::{BenchError, Plan, Workload};
use crate::clock::now_ms;
use crate::message::properties::{KEYS, TAGS, UNIQUE_KEY, WAIT};
use crate::message::{PropertyList, UniqueKeys, names};
use crate::protocol::messaging::SendMessage;
use crate::protocol::{Encoding, Envelope, decode, encode_head, request};

/// Requests are written out once they fill this much.
const WRITE_BYTES: usize = 256 << 10;

pub struct Producer<'a> {
    plan: &'a Plan,
    meter: &'a Meter,
    index: u32,
    socket: TcpStream,
    filler: Vec<u8>,
    unique_keys: UniqueKeys,
    properties: PropertyList,
    sent: u64,
    /// When each unanswered request was meant to leave, by opaque.
    in_flight: HashMap<i32, Instant>,
    output: Vec<u8>,
    input: Vec<u8>,
}

impl<'a> Producer<'a> {
    pub async fn connect(
        address: &str,
        plan: &'a Plan,
        meter: &'a Meter,
        index: u32,
    ) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let filler = std::iter::repeat_with(|| fastrand::alphanumeric() as u8)
            .take(plan.size as usize - 8)
            .collect();
        let (unique_keys, properties, sent, in_flight, output, input) = Default::default();
        Ok(Self {
            plan,
            meter,
            index,
            socket,
            filler,
            unique_keys,
            properties,
            sent,
            in_flight,
            output,
            input,
        })
    }

    pub async fn run(mut self, start: Instant, requests: u64) -> Result<(), BenchError> {
        let pacer = self.plan.rate.map(|_| Pacer::new()).transpose()?;
        while self.sent < requests || !self.in_flight.is_empty() {
            let (now, born_ms) = (Instant::now(), now_ms());
            let may_send = |this: &Self| {
                this.sent < requests && this.in_flight.len() < this.plan.in_flight as usize
            };
            while may_send(&self) && self.output.len() < WRITE_BYTES {
                match self.due(start).unwrap_or(now) {
                    due if due <= now => self.encode_request(due, born_ms),
                    _ => break,
                }
            }
            let is_cut_short = self.output.len() >= WRITE_BYTES;
            self.socket.write_all(&self.output).await?;
            self.output.clear();
            if is_cut_short {
                continue;
            }
            let next = pacer.as_ref().zip(self.due(start)).filter(|_| may_send(&self));
            self.input.reserve(self.in_flight.len().max(4) * 512);
            tokio::select! {
                biased;
                read = self.socket.read_buf(&mut self.input) => match read? {
                    0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
                    _ => self.take_replies()?,
                },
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

    fn next_properties(&mut self) {
        let unique_key = self.unique_keys.next_key();
        self.properties.clear();
        if self.plan.keys {
            self.properties.push(KEYS, &unique_key[12..]);
        }
        self.properties.push(UNIQUE_KEY, unique_key);
        self.properties.push(WAIT, "true");
        self.properties.push(TAGS, "TagA");
    }

    fn encode_request(&mut self, due: Instant, born_ms: i64) {
        let plan = self.plan;
        let stamp =
            (due.saturating_duration_since(self.meter.epoch).as_nanos() as u64).to_be_bytes();
        let mut entries = Vec::new();
        for _ in (0..plan.batch).filter(|_| plan.batch > 1) {
            self.next_properties();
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
        self.next_properties();
        let body: [&[u8]; 2] =
            if plan.batch > 1 { [&entries, &[]] } else { [&stamp, &self.filler] };
        let header = SendMessage {
            producer_group: "boostermq_bench",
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
        let encoding = if plan.binary { Encoding::Binary } else { Encoding::Json };
        let envelope = Envelope { encoding, ..Envelope::request(self.sent as i32) };
        encode_head(&mut self.output, envelope, code, "", &header, body[0].len() + body[1].len());
        body.iter().for_each(|part| self.output.extend_from_slice(part));
        self.in_flight.insert(envelope.opaque, due);
        self.sent += 1;
    }

    fn take_replies(&mut self) -> Result<(), BenchError> {
        let (mut rest, now) = (&self.input[..], Instant::now());
        while let Some(reply) = decode(&mut rest)? {
            let Some(due) = reply
                .envelope
                .is_reply()
                .then(|| self.in_flight.remove(&reply.envelope.opaque))
                .flatten()
            else {
                continue;
            };
            match reply.accepted() {
                Ok(_) if self.plan.workload == Workload::Send => {
                    self.meter.count(self.plan.batch.into(), now - due)
                }
                Ok(_) => {}
                Err(refusal) => self.meter.count_error(|| refusal.to_string()),
            }
        }
        let taken = self.input.len() - rest.len();
        self.input.drain(..taken);
        Ok(())
    }
}
