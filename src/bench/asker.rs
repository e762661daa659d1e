//! Workloads of one request over and over: look-ups by key, routes and registrations.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;

use super::link::{Link, Requests};
use super::meter::Meter;
use super::plan::{BenchError, Plan};
use super::producer::key_of;
use crate::cluster::CALL_LIMIT;
use crate::message::masked_crc;
use crate::protocol::messaging::QueryMessage;
use crate::protocol::metadata::{TopicConfig, TopicTable};
use crate::protocol::routing::{BrokerHeader, GetRoute, Registration};
use crate::protocol::{Encoding, Frame, request};
use crate::remoting::{Peer, connect};

const BROKERS: u32 = 10;

/// Keeps `in_flight` requests unanswered on each connection. `push` is given the connection's
/// number and an opaque.
async fn keep_asking(
    address: &str,
    plan: &Plan,
    meter: &Meter,
    (connections, in_flight): (u32, u32),
    push: impl Fn(&mut Requests, u32, i32),
) -> Result<Vec<!>, BenchError> {
    let ask = async |connection| {
        let mut link = Link::connect(address, Encoding::Json, plan.signer.clone()).await?;
        let mut asked = vec![Instant::now(); in_flight as usize];
        (0..in_flight.cast_signed()).for_each(|slot| push(&mut link.requests, connection, slot));
        loop {
            link.flush().await?;
            link.receive(256 << 10).await?;
            let now = Instant::now();
            link.take_replies(|reply, requests| {
                let slot = reply.envelope.opaque;
                let Some(asked) = asked.get_mut(slot as usize) else { return Ok(()) };
                match reply.accepted() {
                    Ok(_) => meter.count(1, now - *asked),
                    Err(refusal) => meter.count_error(|| refusal.to_string()),
                }
                *asked = now;
                push(requests, connection, slot);
                Ok(())
            })?;
        }
    };
    try_join_all((0..connections).map(ask)).await
}

pub async fn look_up(address: &str, plan: &Plan, meter: &Meter) -> Result<(), BenchError> {
    let per_connection = (plan.backlog_requests() * u64::from(plan.batch)).max(1);
    let push = |requests: &mut Requests, _, opaque| {
        let query = QueryMessage {
            topic: &plan.topic,
            key: &key_of(fastrand::u32(..plan.connections), fastrand::u64(..per_connection)),
            max_messages: 32,
            end_ms: i64::MAX,
            ..QueryMessage::default()
        };
        requests.push(request::QUERY_MESSAGE, opaque, &query, &[]);
    };
    keep_asking(address, plan, meter, (plan.connections, plan.in_flight), push).await.map(drop)
}

/// Brokers that exist only in a nameserver, and all have the same topics.
pub struct MadeUpBrokers<'a> {
    nameserver: &'a str,
    plan: &'a Plan,
    topics: Vec<String>,
    /// Registrations take turns with these.
    bodies: Vec<Vec<u8>>,
    /// The nameserver drops a broker when its connection closes.
    connections: Vec<Peer>,
}

impl<'a> MadeUpBrokers<'a> {
    pub async fn register(nameserver: &'a str, plan: &'a Plan) -> Result<Self, BenchError> {
        let topics: Vec<_> = (0..plan.topics).map(|at| format!("{}_{at}", plan.topic)).collect();
        let config = |name: &String| (name.clone(), Arc::new(TopicConfig::new(name, plan.queues)));
        let topic_config_table = topics.iter().map(config).collect();
        let table = TopicTable { topic_config_table, ..TopicTable::default() };
        let mut registration = Registration { topics: table, ..Registration::default() };
        let mut bodies = Vec::new();
        for counter in 0..=i64::from(plan.changing) {
            registration.topics.data_version.counter = counter;
            bodies.push(Frame::success().with_json(&registration)?.body.into_owned());
        }
        let mut brokers = Self { nameserver, plan, topics, bodies, connections: Vec::new() };
        for number in 0..BROKERS {
            let peer = connect(nameserver).await?;
            peer.ask(brokers.registration(number, &brokers.bodies[0]), CALL_LIMIT).await?;
            brokers.connections.push(peer);
        }
        Ok(brokers)
    }

    fn registration(&self, number: u32, body: &[u8]) -> Frame<'static> {
        let address = &format!("broker-{number}.{}.invalid:10911", self.plan.topic);
        let header = BrokerHeader {
            cluster: "boostermq_bench",
            name: &format!("{}_broker_{number}", self.plan.topic),
            address,
            ha_address: address,
            acting_master: Some(false),
            body_crc: masked_crc(body),
            ..BrokerHeader::default()
        };
        Frame::new(request::REGISTER_BROKER).with_header(&header).with_body(body.to_vec())
    }

    pub async fn ask_routes(&self, meter: &Meter) -> Result<(), BenchError> {
        let push = |requests: &mut Requests, _, opaque| {
            let topic = &self.topics[fastrand::usize(..self.topics.len())];
            let query = GetRoute { topic, ..GetRoute::default() };
            requests.push(request::GET_ROUTEINFO_BY_TOPIC, opaque, &query, &[]);
        };
        let window = (self.plan.connections, self.plan.in_flight);
        keep_asking(self.nameserver, self.plan, meter, window, push).await.map(drop)
    }

    pub async fn keep_registering(&self, meter: &Meter) -> Result<(), BenchError> {
        let turns = |number| {
            let frames = self.bodies.iter().map(|body| self.registration(number, body));
            (frames.collect::<Vec<_>>(), Cell::new(1))
        };
        let brokers: Vec<_> = (0..BROKERS).map(turns).collect();
        let push = |requests: &mut Requests, number: u32, opaque| {
            let (frames, turn) = &brokers[number as usize];
            let Frame { code, fields, body, .. } =
                &frames[turn.replace(turn.get() + 1) % frames.len()];
            requests.push(*code, opaque, fields, &[body]);
        };
        keep_asking(self.nameserver, self.plan, meter, (BROKERS, 1), push).await.map(drop)
    }
}
