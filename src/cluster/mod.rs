//! An outsider's view of any RocketMQ cluster, ours or Java's, through its nameservers.
//!
//! It uses stock requests only, and dials only the addresses that it was given and those that a
//! nameserver names. An answer that lacks a broker says so: see [`Partial`].

mod brokers;
mod dead_letters;
mod delayed;
mod doctor;
mod find;
mod groups;
mod links;
mod messages;
mod reset;
mod stored;
pub mod text;
mod topics;
mod trace;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub use brokers::{BrokerFigures, BrokerStatus};
pub use dead_letters::{DeadLetter, DeadLetters, Destination, Letters, MAX_RESENT, Resend};
pub use delayed::{Delayed, DelayedMessage};
pub use doctor::{Finding, Survey, Trouble, WATCH};
pub use find::{MAX_FOUND, Search};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use groups::{Group, GroupQueue, Member};
pub use links::{Gap, Node, Partial};
pub use messages::{Outgoing, Pulled, Sent, pull};
use parking_lot::Mutex;
pub use reset::{Move, Position, Reset};
pub use stored::{Body, Stored};
use tokio::time::sleep;
pub use topics::{Topic, TopicDetail, TopicQueue, Traffic};
pub use trace::{Delivery, Fate, Trace, TraceEvent};

use crate::acl::Signer;
use crate::message::names::NameError;
use crate::protocol::metadata::MASTER_ID;
use crate::protocol::routing::{GetRoute, QueueData, TopicRoute};
use crate::protocol::{Frame, request, response};
use crate::remoting::{CallError, Peer, connect};

pub const CALL_LIMIT: Duration = Duration::from_secs(10);
const HEAD_START: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(
        "no nameserver answers ({0}); start one with `boostermq standalone`, or name yours with -n"
    )]
    NoNameserver(String),
    #[error(
        "no broker takes messages for topic {0}; create the topic, or set autoCreateTopicEnable=true"
    )]
    NotWritable(String),
    #[error("the nameserver knows no broker; start one with `boostermq broker -n ADDRS`")]
    NoBroker,
    #[error("{}; `boostermq doctor` may tell more", links::causes(.0))]
    NoAnswer(BTreeSet<Gap>),
    #[error("no master is called {0}; `boostermq cluster` lists the brokers and their clusters")]
    NoSuchBroker(String),
    #[error("topic {0} does not exist; `boostermq topic list` shows those that do")]
    NoSuchTopic(String),
    #[error("group {0} does not exist; `boostermq group lag` shows those that do")]
    NoSuchGroup(String),
    #[error("{0} was not found; it may have expired, or be in another topic")]
    NoSuchMessage(String),
    /// The request makes no sense as it stands. The text says what to do.
    #[error("{0}")]
    Unsuitable(String),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Call(#[from] CallError),
}

/// A topic's queues on one broker.
#[derive(Debug, Clone)]
pub struct Placement {
    pub address: String,
    pub queues: QueueData,
}

#[derive(Debug)]
pub struct Cluster {
    nameservers: Vec<String>,
    /// A lock for each address, so that dialling a dead one holds up no other.
    connections: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Peer>>>>>,
    pub signer: Signer,
}

/// A connection to a broker, on which every request is signed.
#[derive(Debug, Clone)]
pub struct Signed {
    peer: Peer,
    signer: Signer,
}

impl Signed {
    pub async fn call(
        &self,
        request: Frame<'static>,
        limit: Duration,
    ) -> Result<Frame<'static>, CallError> {
        self.peer.call(self.signer.sign(request), limit).await
    }

    pub async fn ask(
        &self,
        request: Frame<'static>,
        limit: Duration,
    ) -> Result<Frame<'static>, CallError> {
        Ok(self.call(request, limit).await?.accepted()?)
    }
}

impl Cluster {
    pub fn new(nameservers: Vec<String>, signer: Signer) -> Self {
        Self { nameservers, connections: Mutex::default(), signer }
    }

    pub async fn connect(&self, address: &str) -> Result<Signed, CallError> {
        Ok(Signed { peer: self.peer(address).await?, signer: self.signer.clone() })
    }

    async fn peer(&self, address: &str) -> Result<Peer, CallError> {
        let slot = Arc::clone(self.connections.lock().entry(address.to_owned()).or_default());
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|peer| !peer.is_closed()) {
            Some(peer) => Ok(peer.clone()),
            None => Ok(slot.insert(connect(address).await?).clone()),
        }
    }

    pub fn nameservers(&self) -> &[String] {
        &self.nameservers
    }

    async fn call_nameserver(
        &self,
        address: &str,
        request: Frame<'static>,
    ) -> Result<Frame<'static>, CallError> {
        self.peer(address).await?.call(request, CALL_LIMIT).await
    }

    /// The reply of the first nameserver that gives one.
    async fn ask_nameserver(
        &self,
        request: Frame<'static>,
    ) -> Result<Frame<'static>, ClusterError> {
        // Each has a head start on the next, so the first is preferred and a silent one costs little.
        let ask = |(turn, address): (u32, &String)| {
            let (request, address) = (request.clone(), address.clone());
            async move {
                if turn > 0 {
                    sleep(HEAD_START * turn).await;
                }
                self.call_nameserver(&address, request).await
            }
        };
        let mut calls: FuturesUnordered<_> = (0..).zip(&self.nameservers).map(ask).collect();
        let mut failures = Vec::new();
        while let Some(outcome) = calls.next().await {
            match outcome {
                Ok(reply) => return Ok(reply),
                Err(error) => failures.push(error.to_string()),
            }
        }
        Err(ClusterError::NoNameserver(failures.join("; ")))
    }

    /// The masters that have `topic`; none if it does not exist.
    pub async fn placements(&self, topic: &str) -> Result<Vec<Placement>, ClusterError> {
        let request = Frame::new(request::GET_ROUTEINFO_BY_TOPIC)
            .with_header(&GetRoute { topic, ..GetRoute::default() });
        let reply = self.ask_nameserver(request).await?;
        if reply.code == response::TOPIC_NOT_EXIST {
            return Ok(Vec::new());
        }
        let route: TopicRoute =
            reply.accepted().and_then(|reply| reply.json()).map_err(CallError::from)?;
        let place = |queues: QueueData| {
            let broker = route
                .broker_datas
                .iter()
                .find(|broker| broker.broker_name == queues.broker_name)?;
            Some(Placement { address: broker.broker_addrs.get(&MASTER_ID)?.clone(), queues })
        };
        Ok(route.queue_datas.iter().cloned().filter_map(place).collect())
    }
}
