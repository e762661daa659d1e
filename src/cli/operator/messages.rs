//! `message`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use serde_json::json;

use super::Verb;
use super::output::{Output, Text, or_dash};
use crate::clock::EpochMillis;
use crate::cluster::text::{parse_time, plain, time};
use crate::cluster::{Cluster, Delivery, MAX_FOUND, Search, Stored, Trace, TraceEvent};

pub const EXAMPLES: &str = "Examples:
  boostermq message find Orders --key order-7
  boostermq message find Orders --since 15m
  boostermq message find Orders --since 2026-05-01T14:00 --until 2026-05-01T14:05
  boostermq message show Orders 7F00000100002A9F0000000000000000 --body >order.json
  boostermq message trace Orders 7F00000100002A9F0000000000000000";

#[derive(Debug, clap::Subcommand)]
pub enum MessageCommand {
    /// Find messages by key, id or time, newest first. It fails if there is none
    #[command(after_help = EXAMPLES)]
    Find {
        topic: String,
        #[arg(long)]
        key: Option<String>,
        /// The id that the application sees, or an offset id
        #[arg(long, conflicts_with = "key")]
        id: Option<String>,
        /// How long ago (15m, 2d), or a date and time (2026-05-01T14:30)
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        since: Option<EpochMillis>,
        /// As for --since
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        until: Option<EpochMillis>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a message with its properties and body
    #[command(after_help = EXAMPLES)]
    Show {
        topic: String,
        id: String,
        /// Write only the body: expanded, whole, and byte for byte unless to a terminal
        #[arg(long)]
        body: bool,
    },
    /// Show whether each group has consumed a message, and what tracing clients have reported
    #[command(after_help = EXAMPLES)]
    Trace { topic: String, id: String },
}

#[derive(Debug, clap::Args)]
pub struct Limit {
    /// The most messages to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=MAX_FOUND as i64))]
    pub limit: u16,
}

fn message_row(message: &Stored) -> [String; 6] {
    let Stored { store_ms, id, tag, keys, preview, .. } = message;
    [
        time(store_ms),
        id.clone(),
        message.place(),
        or_dash(Some(tag)),
        or_dash(Some(keys)),
        preview.clone(),
    ]
}

fn describe_trace(text: &mut Text, message: &Stored, trace: &Trace) {
    text.line(format!("Sent from {} at {}.", message.born_host, time(message.born_ms)));
    text.line(format!("Stored at {} in {}.", time(message.store_ms), message.place()));
    text.line("");
    let row = |Delivery { group, fate, detail }: &Delivery| {
        [group.clone(), fate.name().to_owned(), detail.clone()]
    };
    text.table_or(
        message.why_unread(),
        ["GROUP", "STATE", "DETAIL"],
        trace.deliveries.iter().map(row),
    );
    text.line("");
    let row = |TraceEvent { time_ms, group, what, client }: &TraceEvent| {
        [
            or_dash((*time_ms > 0).then(|| time(time_ms))),
            group.clone(),
            client.clone(),
            what.clone(),
        ]
    };
    let none = "No client has reported on it. That takes tracing in the clients, and traceTopicEnable on a broker.";
    text.table_or(none, ["TIME", "GROUP", "CLIENT", "EVENT"], trace.events.iter().map(row));
}

pub async fn run(command: Verb<MessageCommand>, cluster: &Cluster, output: Output) -> Result<()> {
    match command.verb {
        MessageCommand::Find { topic, key, id, since, until, limit } => {
            let (key, id, limit) = (key.as_deref(), id.as_deref(), limit.limit.into());
            let found =
                cluster.find(&Search { topic: &topic, key, id, since, until, limit }).await?;
            output.print("messages", &found, |text, messages| {
                let headings = ["STORED", "ID", "PLACE", "TAG", "KEYS", "BODY"];
                if !messages.is_empty() {
                    text.table(headings, messages.iter().map(message_row));
                }
            })?;
            if found.found.is_empty() {
                bail!(
                    "no message matches; it may have expired, and `boostermq message find {topic}` lists the newest"
                );
            }
            Ok(())
        }
        MessageCommand::Show { topic, id, body: only_body } => {
            let found = cluster.locate(&topic, &id).await?;
            let (message, body) =
                cluster.message_at(&found.found.broker, found.found.log_offset).await?;
            if only_body {
                if let Some(problem) = body.problem {
                    bail!(plain(problem));
                }
                return Ok(match io::stdout().is_terminal() {
                    true => writeln!(io::stdout(), "{}", body.shown()),
                    false => io::stdout().write_all(&body.bytes),
                }?);
            }
            let mut whole = json!(message);
            if output.json {
                whole["body"] = json!(body);
            }
            output.print("message", &found.map(|_| whole), |text, _| {
                let facts =
                    message.facts().into_iter().map(|(name, value)| [name.to_owned(), value]);
                text.table(["", ""], facts.chain([["Body".to_owned(), body.description()]]));
                text.line("");
                let properties =
                    message.properties.iter().map(|(name, value)| [name.clone(), value.clone()]);
                text.table(["PROPERTY", "VALUE"], properties);
                text.line("");
                body.shown().lines().for_each(|line| text.line(line.replace('\t', "    ")));
            })
        }
        MessageCommand::Trace { topic, id } => {
            let mut found = cluster.locate(&topic, &id).await?;
            let trace = cluster.trace(&found.found).await?;
            let trace = found.absorb(trace);
            let message = found.found.clone();
            output.print("trace", &found.map(|_| trace), |text, trace| {
                describe_trace(text, &message, trace)
            })
        }
    }
}
