//! What to run, and how a run can fail.

use std::io;
use std::time::Duration;

use clap::value_parser;

use crate::acl::Signer;
use crate::cluster::ClusterError;
use crate::message::names;
use crate::message::record::Damage;
use crate::protocol::{FrameError, Refusal};
use crate::remoting::CallError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Send; latency runs until the acknowledgement
    Send,
    /// Send --messages first, then time pulling them once, 32 at a time
    Pull,
    /// Send to pulls that are held; latency runs until the consumer has the message
    Deliver,
    /// Send timers to held pulls, at --rate or else --messages at once; latency is their lateness
    Timer,
    /// Send --messages first, then time popping and acknowledging them
    Pop,
    /// Send half messages and commit each; latency runs until the commit is answered
    Transaction,
    /// Like pull, with a tag that 1 message in 1,000 has; the rate counts those passed over too
    Tag,
    /// The same with an SQL92 expression
    Sql,
    /// Send --messages with keys first, then look them up at random
    Lookup,
    /// Register 10 made-up brokers with --topics each, then ask the nameserver for routes
    Route,
    /// Have those brokers register over and over. They leave the nameserver when the run ends
    Register,
}

#[derive(Debug, Clone, clap::Args)]
pub struct Plan {
    #[arg(skip)]
    pub signer: Signer,
    #[arg(value_enum, default_value = "send")]
    pub workload: Workload,
    /// Created if it does not exist. The messages stay in it
    #[arg(long, default_value = names::BENCHMARK_TOPIC)]
    pub topic: String,
    /// How many of the topic's queues to use
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..=65_536))]
    pub queues: u32,
    /// Connections that send, pop or ask
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=100_000))]
    pub connections: u32,
    /// Requests that each connection keeps unanswered
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=2048))]
    pub in_flight: u32,
    /// Bytes in a body
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(8..=15 << 20))]
    pub size: u32,
    /// Messages in a request
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub batch: u32,
    /// Messages a second, on a fixed schedule from which latency counts [default: as fast as it goes]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Give each message a key of its own, beside its unique key and tag
    #[arg(long)]
    pub keys: bool,
    /// Use binary headers in place of JSON
    #[arg(long)]
    pub binary: bool,
    /// Make each message a timer, due this many seconds after it is sent [default for timer: 2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value_if("workload", "timer", "2"), conflicts_with = "batch")]
    pub delay: Option<Duration>,
    /// Use this delay level in place of a timer. --delay must say how long the level is
    #[arg(long)]
    pub level: Option<u32>,
    /// The group that consumes. Its offsets in the topic are moved
    #[arg(long, default_value = "boostermq_bench")]
    pub group: String,
    /// How many groups pull every message, each on a connection of its own
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub groups: u32,
    /// The topics of each made-up broker
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(2..=50_000))]
    pub topics: u32,
    /// Give each registration another data version than the one before
    #[arg(long)]
    pub changing: bool,
    /// Never sleep, so that latency leaves out the generator's own wake-up. It takes a whole core
    #[arg(long)]
    pub spin: bool,
    /// The size of the backlog, or of a burst of timers
    #[arg(long, default_value_t = 500_000)]
    pub messages: u64,
    /// Take what the topic holds for the backlog. With --rate, deliver in a second topic meanwhile
    #[arg(long)]
    pub stored: bool,
    /// Only send the backlog, for a later run with --stored
    #[arg(long, conflicts_with = "stored")]
    pub fill: bool,
    /// Seconds to measure for
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub duration: Duration,
    /// Seconds from the first message until measuring starts
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub warm_up: Duration,
    /// The server's process on this machine, to report its CPU time and memory
    #[arg(long)]
    pub pid: Option<i32>,
}

impl Plan {
    /// The requests that each connection makes to send the backlog.
    pub(super) fn backlog_requests(&self) -> u64 {
        self.messages.div_ceil(u64::from(self.connections * self.batch))
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds: f64 = text.parse().map_err(|_| "expected a number of seconds")?;
    Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string())
}

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error("no broker is registered with the nameserver")]
    NoBroker,
    #[error("the topic has only {0} queues; lower --queues, or name a new --topic")]
    TooFewQueues(u32),
    #[error("cannot measure process {0}: {1}")]
    Process(i32, io::Error),
    #[error("the broker sent a bad record: {0}")]
    Record(#[from] Damage),
    #[error("the broker sent a bad frame: {0}")]
    Frame(#[from] FrameError),
    #[error("the connection to the broker failed: {0}")]
    Io(#[from] io::Error),
    #[error("not all messages could be sent: {0}")]
    Incomplete(String),
    #[error("the broker refused: {0}")]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Call(#[from] CallError),
}
