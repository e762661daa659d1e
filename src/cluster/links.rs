//! Asking many brokers at once, within bounds, and saying which of them gave no answer.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Cluster, ClusterError, Signed};
use crate::protocol::metadata::MASTER_ID;
use crate::protocol::routing::ClusterInfo;
use crate::protocol::{Frame, Refusal, WriteHeader, request, response};
use crate::remoting::CallError;

/// For a question. A change may wait for disks and nameservers, and gets longer.
const READ_LIMIT: Duration = Duration::from_secs(5);
/// For all that one command asks of one broker.
const BROKER_LIMIT: Duration = Duration::from_secs(25);
const BROKERS_AT_ONCE: usize = 64;
const REQUESTS_AT_ONCE: usize = 32;

/// One broker process, as a nameserver knows it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Node {
    pub cluster: String,
    pub name: String,
    pub id: u64,
    pub address: String,
}

impl Node {
    pub fn is_master(&self) -> bool {
        self.id == MASTER_ID
    }

    pub fn role(&self) -> String {
        if self.is_master() { "master".to_owned() } else { format!("replica {}", self.id) }
    }

    pub(super) fn all_in(info: ClusterInfo) -> Vec<Self> {
        let mut nodes = Vec::new();
        for (name, set) in info.broker_addr_table {
            nodes.extend(set.broker_addrs.into_iter().map(|(id, address)| Self {
                cluster: set.cluster.clone(),
                name: name.clone(),
                id,
                address,
            }));
        }
        nodes.sort();
        nodes
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            MASTER_ID => formatter.write_str(&self.name),
            id => write!(formatter, "replica {id} of {}", self.name),
        }
    }
}

/// Something that an answer lacks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Gap {
    /// Who was asked.
    pub source: String,
    pub cause: String,
    /// Otherwise it answered, with a refusal.
    #[serde(skip)]
    pub is_silent: bool,
}

impl Gap {
    pub(super) fn new(source: impl fmt::Display, error: &CallError) -> Self {
        let (is_silent, advice) = match error {
            CallError::Refused(refusal) if is_denial(refusal) => {
                (false, "; give an account that may do this, with --access-key")
            }
            CallError::Refused(_) => (false, ""),
            CallError::Closed(_) => (true, "; if it demands TLS, add --tls"),
            _ => (true, ""),
        };
        Self { source: source.to_string(), cause: format!("{error}{advice}"), is_silent }
    }
}

/// ACL 1.0 has no code of its own.
pub(super) fn is_denial(refusal: &Refusal) -> bool {
    refusal.code == response::NO_PERMISSION || refusal.remark.contains("AclException")
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.source, self.cause)
    }
}

pub(super) fn causes(gaps: &BTreeSet<Gap>) -> String {
    gaps.iter().map(Gap::to_string).collect::<Vec<_>>().join("; ")
}

/// What those who answered said, and who did not.
#[derive(Debug, Clone, Default)]
pub struct Partial<T> {
    pub found: T,
    pub gaps: BTreeSet<Gap>,
}

impl<T> From<T> for Partial<T> {
    fn from(found: T) -> Self {
        Self { found, gaps: BTreeSet::new() }
    }
}

impl<T> Partial<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Partial<U> {
        Partial { found: change(self.found), gaps: self.gaps }
    }

    /// Takes over the gaps of another answer, and gives what it found.
    pub fn absorb<U>(&mut self, mut other: Partial<U>) -> U {
        self.gaps.append(&mut other.gaps);
        other.found
    }

    /// The same for an answer that may have failed as a whole, which then counts as empty.
    pub(super) fn absorb_or_note<U: Default>(
        &mut self,
        other: Result<Partial<U>, ClusterError>,
    ) -> U {
        match other {
            Ok(other) => return self.absorb(other),
            Err(ClusterError::NoBroker) => {}
            Err(ClusterError::NoAnswer(mut gaps)) => self.gaps.append(&mut gaps),
            Err(error) => {
                let (source, cause) = ("the cluster".to_owned(), error.to_string());
                self.gaps.insert(Gap { source, cause, is_silent: true });
            }
        }
        U::default()
    }

    /// The error for something that was not found, which is not certain while there are gaps.
    pub(super) fn lacks(&self, error: ClusterError) -> ClusterError {
        if self.gaps.is_empty() {
            return error;
        }
        ClusterError::Unsuitable(format!("{error}. But not all answered: {}", causes(&self.gaps)))
    }

    /// For a change, which must not begin while a broker is out of reach.
    pub(super) fn whole(self) -> Result<T, ClusterError> {
        if self.gaps.is_empty() {
            return Ok(self.found);
        }
        let causes = causes(&self.gaps);
        Err(ClusterError::Unsuitable(format!(
            "nothing was changed, because not all brokers answer: {causes}. Run `boostermq doctor`"
        )))
    }

    /// An error if nobody answered.
    pub(super) fn or_no_answer(self, is_empty: fn(&T) -> bool) -> Result<Self, ClusterError> {
        match (is_empty(&self.found), self.gaps.is_empty()) {
            (false, _) => Ok(self),
            (true, true) => Err(ClusterError::NoBroker),
            (true, false) => Err(ClusterError::NoAnswer(self.gaps)),
        }
    }
}

impl<T> Partial<Vec<Vec<T>>> {
    pub(super) fn flatten(self) -> Partial<Vec<T>> {
        self.map(|lists| lists.into_iter().flatten().collect())
    }
}

pub(super) fn question(code: i32, header: &impl WriteHeader) -> Frame<'static> {
    Frame::new(code).with_header(header)
}

/// A connection to one broker.
pub(super) struct Link {
    pub node: Node,
    pub peer: Signed,
}

impl Link {
    pub async fn ask(&self, request: Frame<'static>) -> Result<Frame<'static>, CallError> {
        self.peer.ask(request, READ_LIMIT).await
    }

    /// `None` if the broker answers with the code `absent`.
    pub async fn ask_unless(
        &self,
        absent: i32,
        request: Frame<'static>,
    ) -> Result<Option<Frame<'static>>, CallError> {
        match self.ask(request).await {
            Err(CallError::Refused(refusal)) if refusal.code == absent && !is_denial(&refusal) => {
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, request: Frame<'static>) -> Result<T, CallError> {
        Ok(self.ask(request).await?.json()?)
    }

    pub async fn json_unless<T: DeserializeOwned>(
        &self,
        absent: i32,
        request: Frame<'static>,
    ) -> Result<Option<T>, CallError> {
        Ok(self.ask_unless(absent, request).await?.map(|reply| reply.json()).transpose()?)
    }
}

/// Keeps several requests in flight, gives their results in order, and ends at the first failure.
pub(super) fn pipelined<T, F: Future<Output = Result<T, CallError>>>(
    calls: Vec<F>,
) -> impl Future<Output = Result<Vec<T>, CallError>> {
    stream::iter(calls).buffered(REQUESTS_AT_ONCE).try_collect()
}

impl Cluster {
    /// Every broker process, with masters before their replicas.
    pub(super) async fn nodes(&self) -> Result<Vec<Node>, ClusterError> {
        let reply = self.ask_nameserver(Frame::new(request::GET_BROKER_CLUSTER_INFO)).await?;
        let info = reply.accepted().and_then(|reply| reply.json()).map_err(|refusal| {
            ClusterError::NoNameserver(format!("what answers is not one: {refusal}"))
        })?;
        Ok(Node::all_in(info))
    }

    pub(super) async fn masters(&self) -> Result<Partial<Vec<Node>>, ClusterError> {
        let mut nodes = self.nodes().await?;
        nodes.dedup_by(|later, first| later.name == first.name);
        let (found, orphans): (Vec<_>, Vec<_>) = nodes.into_iter().partition(Node::is_master);
        let gap = |node: Node| Gap {
            source: node.name,
            cause: "it has no master".into(),
            is_silent: true,
        };
        Ok(Partial { found, gaps: orphans.into_iter().map(gap).collect() })
    }

    pub(super) async fn on_masters<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        work: impl Fn(Link) -> F,
    ) -> Result<Partial<Vec<T>>, ClusterError> {
        let mut answers = self.masters().await?;
        let masters = std::mem::take(&mut answers.found);
        let found = answers.absorb(self.on_each(masters, work).await);
        answers.map(|_| found).or_no_answer(Vec::is_empty)
    }

    pub(super) async fn on_master<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        name: &str,
        work: impl Fn(Link) -> F,
    ) -> Result<T, ClusterError> {
        let mut masters = self.masters().await?.found;
        masters.retain(|node| node.name == name);
        let mut answer = self.on_each(masters, work).await;
        answer.found.pop().ok_or_else(|| match answer.gaps.is_empty() {
            true => ClusterError::NoSuchBroker(name.to_owned()),
            false => ClusterError::NoAnswer(answer.gaps),
        })
    }

    /// The results of those on which `work` succeeds, in the order of `nodes`.
    pub(super) async fn on_each<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        nodes: Vec<Node>,
        work: impl Fn(Link) -> F,
    ) -> Partial<Vec<T>> {
        let work = &work;
        let visit = |node: Node| async move {
            let visit = async {
                work(Link { peer: self.connect(&node.address).await?, node: node.clone() }).await
            };
            let outcome = timeout(BROKER_LIMIT, visit).await.unwrap_or_else(|_| {
                Err(Refusal::system(format!("it was not done within {BROKER_LIMIT:?}")).into())
            });
            outcome.map_err(|error| Gap::new(&node, &error))
        };
        let visits: Vec<_> = nodes.into_iter().map(visit).collect();
        let outcomes: Vec<_> = stream::iter(visits).buffered(BROKERS_AT_ONCE).collect().await;
        let mut answers = Partial::from(Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok(found) => answers.found.push(found),
                Err(gap) => drop(answers.gaps.insert(gap)),
            }
        }
        answers
    }
}
