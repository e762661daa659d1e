//! `dlq`.

use anyhow::Result;

use super::Verb;
use super::messages::Limit;
use super::output::{Consent, Output, or_dash};
use crate::cluster::text::{number, time};
use crate::cluster::{Cluster, DeadLetter, Destination, Group, Letters};

pub const EXAMPLES: &str = "Examples:
  boostermq dlq list
  boostermq dlq list billing
  boostermq dlq resend billing --id 7F00000100002A9F0000000000000000
  boostermq dlq resend billing --all --yes";

#[derive(Debug, clap::Subcommand)]
pub enum DeadLetterCommand {
    /// List the groups that have dead letters, or the newest of one group
    #[command(after_help = EXAMPLES)]
    List {
        group: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Give a group its dead letters again
    #[command(after_help = EXAMPLES)]
    Resend {
        group: String,
        /// This one, even if it has been sent again before
        #[arg(long, required_unless_present = "all")]
        id: Option<String>,
        /// The oldest 1,000 on each broker that have not been sent again
        #[arg(long, conflicts_with = "id")]
        all: bool,
        /// Send to the topic of origin, and so to all its groups. For POP, gRPC and pull consumers
        #[arg(long)]
        to_topic: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

fn letter_row(DeadLetter { message, origin, is_sent_again }: &DeadLetter) -> [String; 6] {
    [
        time(message.store_ms),
        message.id.clone(),
        or_dash(Some(origin)),
        if *is_sent_again { "sent again" } else { "waiting" }.to_owned(),
        or_dash(Some(&message.keys)),
        message.preview.clone(),
    ]
}

pub async fn run(
    command: Verb<DeadLetterCommand>,
    cluster: &Cluster,
    output: Output,
) -> Result<()> {
    match command.verb {
        DeadLetterCommand::List { group: None, .. } => {
            let mut groups = cluster.groups().await?;
            groups.found.retain(|group| group.dead_letters > 0);
            output.print("groups", &groups, |text, groups| {
                let row = |group: &Group| [group.name.clone(), number(group.dead_letters)];
                let headings = ["GROUP", ">DEAD LETTERS"];
                text.table_or("No dead letter is waiting.", headings, groups.iter().map(row));
            })
        }
        DeadLetterCommand::List { group: Some(group), limit } => {
            let found = cluster.dead_letters(&group, limit.limit.into()).await?;
            output.print("dead_letters", &found, |text, found| {
                let headings = ["GIVEN UP", "ID", "TOPIC", "STATE", "KEYS", "BODY"];
                let none = "This group has no dead letter.";
                text.table_or(none, headings, found.letters.iter().map(letter_row));
                if found.stored > found.letters.len() as u64 {
                    text.line(format!(
                        "These are the newest of {}; --limit shows more.",
                        number(found.stored)
                    ));
                }
            })
        }
        DeadLetterCommand::Resend { group, id, to_topic, consent, .. } => {
            let which = id.as_deref().map_or(Letters::Waiting, Letters::One);
            let destination = if to_topic { Destination::Topic } else { Destination::Group };
            let plan = cluster.plan_resend(&group, which, destination).await?;
            if plan.is_idle() {
                let none = "No dead letter is waiting.";
                return output.print("resent", &plan.into(), |text, _| text.line(none));
            }
            consent.ask(|text| text.line(plan.summary()))?;
            output.done("resent", &plan, cluster.resend(&plan).await?)
        }
    }
}
