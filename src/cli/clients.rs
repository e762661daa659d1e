//! The commands that talk to a running cluster, ours or Java's.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::credentials::{CredentialFlags, TlsFlag};
use crate::acl::Signer;
use crate::bench::{self, Plan};
use crate::cluster::text::plain;
use crate::cluster::{Cluster, Outgoing, Placement, Pulled, pull};
use crate::config::RegistrationConfig;
use crate::message::properties::{KEYS, TAGS};
use crate::message::{QueueId, QueueOffset, Record, expand_body, names};
use crate::protocol::metadata::permission;
use crate::protocol::{Frame, MAX_FRAME_BYTES, request};
use crate::remoting::{CallError, connect};

pub const DEFAULT_NAMESERVER: &str = "127.0.0.1:9876";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClusterFlags {
    /// The nameservers, as host:port;host:port
    #[arg(short = 'n', long = "namesrvAddr", value_name = "ADDRS", env = "NAMESRV_ADDR", default_value = DEFAULT_NAMESERVER, global = true)]
    nameservers: String,
    #[command(flatten)]
    credentials: CredentialFlags,
    #[command(flatten)]
    tls: TlsFlag,
}

impl ClusterFlags {
    pub fn cluster(&self) -> anyhow::Result<Cluster> {
        self.tls.apply()?;
        Ok(Cluster::new(
            RegistrationConfig::split_addresses(&self.nameservers)
                .map_err(|problem| anyhow!(problem))?,
            Signer::new(self.credentials.credentials()?.as_ref()),
        ))
    }
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  boostermq send Orders '{\"id\":7}' --tag paid --keys order-7\n  boostermq send Orders - <order.json"
)]
pub struct Send {
    topic: String,
    /// The body, or - to read it from standard input
    body: String,
    #[arg(long, default_value = "", hide_default_value = true)]
    tag: String,
    /// Keys to find the message by, with spaces between them
    #[arg(long, default_value = "", hide_default_value = true)]
    keys: String,
    #[command(flatten)]
    flags: ClusterFlags,
}

impl Send {
    pub async fn run(self) -> anyhow::Result<()> {
        names::check_topic(&self.topic)?;
        if [&self.tag, &self.keys].iter().any(|text| text.contains(char::is_control)) {
            bail!("a tag or key cannot hold control characters");
        }
        let mut body = self.body.into_bytes();
        if body == b"-" {
            body.clear();
            if io::stdin().take(MAX_FRAME_BYTES as u64).read_to_end(&mut body)? == MAX_FRAME_BYTES {
                bail!("the body does not fit in a frame of 16 MiB");
            }
        }
        let sent = self
            .flags
            .cluster()?
            .send(Outgoing { topic: &self.topic, tag: &self.tag, keys: &self.keys, body: &body })
            .await?;
        let broker = plain(&sent.broker_name);
        Ok(writeln!(
            io::stdout(),
            "sent {} to {} on {broker}, queue {}, offset {}",
            sent.unique_key,
            self.topic,
            sent.queue_id,
            sent.queue_offset
        )?)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  boostermq tail Orders\n  boostermq tail Orders --from-start --count 10"
)]
pub struct Tail {
    topic: String,
    /// Begin with the oldest stored messages, not with the next to arrive
    #[arg(long)]
    from_start: bool,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    flags: ClusterFlags,
}

/// Where `tail` is in one queue.
struct Cursor {
    address: String,
    queue_id: QueueId,
    offset: QueueOffset,
    is_failing: bool,
}

impl Tail {
    pub async fn run(self) -> anyhow::Result<()> {
        names::check_topic(&self.topic)?;
        let cluster = &self.flags.cluster()?;
        let (mut pulls, mut followed) = (FuturesUnordered::new(), HashSet::new());
        let mut remaining = self.count.unwrap_or(u64::MAX);
        let mut placements = cluster.placements(&self.topic).await?;
        if placements.is_empty() {
            eprintln!("waiting for topic {} to exist", self.topic);
        }
        let (mut from_start, mut route_checks) =
            (self.from_start, interval(Duration::from_secs(1)));
        route_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while remaining > 0 {
            for Placement { address, queues } in placements
                .drain(..)
                .filter(|placement| placement.queues.perm & permission::READ != 0)
            {
                for queue_id in (0..queues.read_queue_nums)
                    .filter(|id| followed.insert((queues.broker_name.clone(), *id)))
                {
                    let bounds = cluster.bounds(&address, &self.topic, queue_id).await?;
                    let offset = if from_start { bounds.start } else { bounds.end };
                    pulls.push(self.pull(
                        cluster,
                        Cursor { address: address.clone(), queue_id, offset, is_failing: false },
                    ));
                }
            }
            // All that a queue holds which appears from now on is new to us.
            from_start = true;
            tokio::select! {
                _ = route_checks.tick() => placements = cluster.placements(&self.topic).await.unwrap_or_default(),
                Some((mut cursor, pulled)) = pulls.next() => {
                    let was_failing = std::mem::replace(&mut cursor.is_failing, pulled.is_err());
                    match pulled {
                        Ok(Pulled { records, next }) => {
                            for record in Record::all(&records).take(remaining as usize) {
                                print_record(&record?)?;
                                remaining -= 1;
                            }
                            cursor.offset = next;
                        }
                        Err(_) if was_failing => {}
                        Err(error) => eprintln!("queue {}: {}; trying again", cursor.queue_id, plain(error.to_string())),
                    }
                    pulls.push(self.pull(cluster, cursor));
                }
            }
        }
        Ok(())
    }

    async fn pull(&self, cluster: &Cluster, cursor: Cursor) -> (Cursor, Result<Pulled, CallError>) {
        if cursor.is_failing {
            sleep(Duration::from_secs(1)).await;
        }
        let pulled = async {
            pull(
                &cluster.connect(&cursor.address).await?,
                &self.topic,
                cursor.queue_id,
                cursor.offset,
                ("TAG", "*"),
            )
            .await
        }
        .await;
        (cursor, pulled)
    }
}

fn print_record(record: &Record<'_>) -> io::Result<()> {
    let time = jiff::Timestamp::from_millisecond(record.store_ms).unwrap_or_default();
    let mut line = format!("{time:.3}  {}@{}", record.queue_id, record.queue_offset);
    for (label, value) in ["tag", "keys"].into_iter().zip(record.properties.pick([TAGS, KEYS])) {
        line.extend(value.map(|value| format!("  {label}={}", plain(value))));
    }
    let body = expand_body(record)
        .map_or_else(|error| format!("(cannot expand the body: {error})"), |body| plain(&body));
    writeln!(io::stdout(), "{line}  {body}")
}

#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub struct Bench {
    #[command(flatten)]
    plan: Plan,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ClusterFlags,
}

impl Bench {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = self.flags.cluster()?;
        let report =
            bench::run(&cluster, &Plan { signer: cluster.signer.clone(), ..self.plan }).await?;
        let text = if self.json { serde_json::to_string(&report)? } else { report.to_string() };
        writeln!(io::stdout(), "{text}")?;
        if report.messages == 0 {
            bail!("no message went through");
        }
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
pub struct Health {
    /// One answer from any of these is enough
    #[arg(value_name = "ADDR", default_values = ["127.0.0.1:10911", DEFAULT_NAMESERVER])]
    addresses: Vec<String>,
    #[command(flatten)]
    tls: TlsFlag,
}

impl Health {
    pub async fn run(self) -> anyhow::Result<()> {
        self.tls.apply()?;
        let mut failures = Vec::new();
        for address in &self.addresses {
            // Harmless on either kind of server; even a refusal shows that requests are served.
            let request = Frame::new(request::GET_KV_CONFIG);
            match async { connect(address).await?.call(request, Duration::from_secs(2)).await }
                .await
            {
                Ok(_) => return Ok(writeln!(io::stdout(), "{address} answers")?),
                Err(error) => failures.push(error.to_string()),
            }
        }
        bail!(failures.join("; "))
    }
}
