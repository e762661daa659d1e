//! The commands that look into a cluster and steer it. Each prints tables, or one JSON object.

mod dead_letters;
mod groups;
mod health;
mod messages;
mod output;
mod topics;

use anyhow::anyhow;
use clap::{Args, Subcommand};
pub use output::Exit;
use output::Output;

use super::clients::ClusterFlags;
use crate::cluster::Cluster;
use crate::cluster::text::plain;

#[derive(Debug, Subcommand)]
pub enum OperatorCommand {
    /// Show the brokers, with their rates and disks
    #[command(
        after_help = "Examples:\n  boostermq cluster\n  boostermq cluster -n 'ns1:9876;ns2:9876' --json"
    )]
    Cluster(Flagged<health::Brokers>),
    /// List, show, create or delete topics
    #[command(after_help = topics::EXAMPLES)]
    Topic(Flagged<Verb<topics::TopicCommand>>),
    /// See the lag and members of consumer groups, or reset their offsets
    #[command(after_help = groups::EXAMPLES)]
    Group(Flagged<Verb<groups::GroupCommand>>),
    /// Find a message, read it, and see what became of it
    #[command(after_help = messages::EXAMPLES)]
    Message(Flagged<Verb<messages::MessageCommand>>),
    /// List dead letters, or send them again
    #[command(after_help = dead_letters::EXAMPLES)]
    Dlq(Flagged<Verb<dead_letters::DeadLetterCommand>>),
    /// Name a cluster's troubles and their cures
    #[command(
        after_help = "It exits with 4 if it finds any.\n\nExamples:\n  boostermq doctor\n  boostermq doctor -n 'ns1:9876;ns2:9876' --watch 60"
    )]
    Doctor(Flagged<health::Doctor>),
}

/// A command with the flags that all of them have.
#[derive(Debug, Args)]
pub struct Flagged<T: Args> {
    #[command(flatten)]
    command: T,
    /// Print one JSON object, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    flags: ClusterFlags,
}

#[derive(Debug, Args)]
pub struct Verb<T: Subcommand> {
    #[command(subcommand)]
    verb: T,
}

impl<T: Args> Flagged<T> {
    async fn run(
        self,
        run: impl AsyncFnOnce(T, &Cluster, Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        run(self.command, &self.flags.cluster()?, Output { json: self.json }).await
    }
}

impl OperatorCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let outcome = match self {
            Self::Cluster(command) => command.run(health::Brokers::run).await,
            Self::Topic(command) => command.run(topics::run).await,
            Self::Group(command) => command.run(groups::run).await,
            Self::Message(command) => command.run(messages::run).await,
            Self::Dlq(command) => command.run(dead_letters::run).await,
            Self::Doctor(command) => command.run(health::Doctor::run).await,
        };
        // It may quote a server.
        outcome.map_err(|error| match error.downcast::<crate::cluster::ClusterError>() {
            Ok(error) => anyhow!(plain(error.to_string())),
            Err(error) => error,
        })
    }
}
