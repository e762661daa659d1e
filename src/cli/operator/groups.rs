//! `group`.

use anyhow::Result;

use super::Verb;
use super::output::{Consent, Output, Text, or_dash};
use crate::cluster::text::{count, number};
use crate::cluster::{Cluster, Group, GroupQueue, Member, Move, Position};

pub const EXAMPLES: &str = "Examples:
  boostermq group lag
  boostermq group lag billing
  boostermq group members billing
  boostermq group reset billing Orders --to 2h
  boostermq group reset billing Orders --to latest --yes";

#[derive(Debug, clap::Subcommand)]
pub enum GroupCommand {
    /// Show how far behind each group is, or one group in each queue
    #[command(visible_alias = "list", after_help = EXAMPLES)]
    Lag { group: Option<String> },
    /// Show a group's consumers, with what each subscribes to and holds
    #[command(after_help = EXAMPLES)]
    Members { group: String },
    /// Move a group to another place in a topic, whether it is online or not
    #[command(after_help = EXAMPLES)]
    Reset {
        group: String,
        topic: String,
        /// earliest, latest, how long ago (15m, 2d), or a date and time (2026-05-01T14:30)
        #[arg(long, value_name = "PLACE")]
        to: Position,
        /// Only show what it would do
        #[arg(long, conflicts_with = "yes")]
        dry_run: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

fn group_row(group: &Group) -> [String; 6] {
    [
        group.name.clone(),
        group.mode.to_owned(),
        group.members.len().to_string(),
        number(group.lag),
        number(group.dead_letters),
        Vec::from_iter(group.topics()).join(", "),
    ]
}

fn queue_row(queue: &GroupQueue) -> [String; 6] {
    let GroupQueue { topic, broker, queue_id, offset, end, lag } = queue;
    [
        topic.clone(),
        broker.clone(),
        queue_id.to_string(),
        or_dash(*offset),
        end.to_string(),
        number(lag),
    ]
}

fn member_row(group: &Group, member: &Member) -> [String; 5] {
    [
        member.client_id.clone(),
        member.address.clone(),
        member.language.clone(),
        or_dash(member.subscriptions.as_ref().map(|_| group.queues_held_by(member))),
        or_dash(Some(member.subscription_text())),
    ]
}

fn move_row(step: &Move) -> [String; 5] {
    [
        step.broker.clone(),
        step.queue_id.to_string(),
        or_dash(step.from),
        step.to.to_string(),
        step.effect(),
    ]
}

pub async fn run(command: Verb<GroupCommand>, cluster: &Cluster, output: Output) -> Result<()> {
    match command.verb {
        GroupCommand::Lag { group: None } => {
            let mut groups = cluster.groups().await?;
            groups.found.sort_by_key(|group| std::cmp::Reverse(group.lag));
            output.print("groups", &groups, |text, groups| {
                let headings = ["GROUP", "MODE", ">MEMBERS", ">LAG", ">DEAD LETTERS", "TOPICS"];
                let none = "No group yet. One appears when its first consumer starts.";
                text.table_or(none, headings, groups.iter().map(group_row));
            })
        }
        GroupCommand::Lag { group: Some(name) } => {
            output.print("group", &cluster.group(&name).await?, |text, group| {
                let headings = ["TOPIC", "BROKER", ">QUEUE", ">OFFSET", ">END", ">LAG"];
                let none = "The brokers hold no offset of this group.";
                text.table_or(none, headings, group.queues.iter().map(queue_row));
                text.line("");
                text.line(format!(
                    "{} behind, with {} online and {}.",
                    count(group.lag, "message"),
                    count(group.members.len() as u64, "consumer"),
                    count(group.dead_letters, "dead letter")
                ));
            })
        }
        GroupCommand::Members { group } => {
            output.print("group", &cluster.group_with_members(&group).await?, |text, group| {
                let headings = ["CLIENT ID", "ADDRESS", "LANGUAGE", ">QUEUES", "SUBSCRIPTIONS"];
                let rows = group.members.iter().map(|member| member_row(group, member));
                text.table_or("No consumer of this group is online.", headings, rows);
            })
        }
        GroupCommand::Reset { group, topic, to, dry_run, consent } => {
            let plan = cluster.plan_reset(&group, &topic, to).await?;
            let describe = |text: &mut Text| {
                text.table(
                    ["BROKER", ">QUEUE", ">FROM", ">TO", "EFFECT"],
                    plan.moves.iter().map(move_row),
                );
                text.line("");
                text.line(plan.summary());
            };
            if dry_run {
                return output.print("plan", &(&plan).into(), |text, _| describe(text));
            }
            consent.ask(describe)?;
            output.done("reset", &plan, cluster.reset(&plan).await?)
        }
    }
}
