//! An outsider's view of any RocketMQ cluster, ours or Java's, through its nameservers.

mod messages;

use std::collections::HashMap;
use std::time::Duration;

pub use messages::{Outgoing, Pulled, Sent, pull};
use tokio::sync::Mutex;

use crate::acl::Signer;
use crate::protocol::metadata::MASTER_ID;
use crate::protocol::routing::{GetRoute, QueueData, TopicRoute};
use crate::protocol::{Frame, request, response};
use crate::remoting::{CallError, Peer, connect};

pub const CALL_LIMIT: Duration = Duration::from_secs(10);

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
    connections: Mutex<HashMap<String, Peer>>,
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
        let mut connections = self.connections.lock().await;
        if let Some(peer) = connections.get(address).filter(|peer| !peer.is_closed()) {
            return Ok(peer.clone());
        }
        let peer = connect(address).await?;
        connections.insert(address.to_owned(), peer.clone());
        Ok(peer)
    }

    /// The reply of the first nameserver that gives one.
    async fn ask_nameserver(
        &self,
        request: Frame<'static>,
    ) -> Result<Frame<'static>, ClusterError> {
        let mut failures = Vec::new();
        for address in &self.nameservers {
            match async { self.peer(address).await?.call(request.clone(), CALL_LIMIT).await }.await
            {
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
