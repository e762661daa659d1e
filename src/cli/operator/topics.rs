//! `topic`.

use anyhow::Result;

use super::Verb;
use super::output::{Consent, Output, or_dash};
use crate::cluster::text::{count, number, relative};
use crate::cluster::{Cluster, Topic, TopicQueue};

pub const EXAMPLES: &str = "Examples:
  boostermq topic list order
  boostermq topic show Orders
  boostermq topic create Orders --queues 16
  boostermq topic delete Orders --yes";

#[derive(Debug, clap::Subcommand)]
pub enum TopicCommand {
    /// List the topics
    #[command(after_help = EXAMPLES)]
    List {
        /// Only those whose name holds this, in any case
        #[arg(default_value = "", hide_default_value = true)]
        text: String,
        /// Also the brokers' own topics, and those of retries and dead letters
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's queues, and who reads it
    #[command(after_help = EXAMPLES)]
    Show { topic: String },
    /// Create a topic on every master that lacks it
    #[command(after_help = EXAMPLES)]
    Create {
        topic: String,
        /// On each broker
        #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=65_536))]
        queues: u32,
        /// The kind of message that gRPC clients may send to it
        #[arg(long = "type", value_name = "TYPE", value_parser = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY"], ignore_case = true)]
        message_type: Option<String>,
        /// Only on this cluster or broker
        #[arg(long, value_name = "NAME")]
        on: Option<String>,
    },
    /// Delete a topic with its messages and offsets
    #[command(after_help = EXAMPLES)]
    Delete {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

fn topic_row(topic: &Topic) -> [String; 4] {
    let Topic { name, queues, message_type, brokers, .. } = topic;
    [name.clone(), number(queues), or_dash(Some(message_type)), brokers.join(", ")]
}

fn queue_row(queue: &TopicQueue) -> [String; 6] {
    [
        queue.broker.clone(),
        queue.queue_id.to_string(),
        queue.start.to_string(),
        queue.end.to_string(),
        number(queue.messages()),
        relative(queue.last_message_ms),
    ]
}

pub async fn run(command: Verb<TopicCommand>, cluster: &Cluster, output: Output) -> Result<()> {
    match command.verb {
        TopicCommand::List { text, all } => {
            output.print("topics", &cluster.topics_like(&text, all).await?, |text, topics| {
                let none = "No such topic. Make one with `boostermq topic create NAME`.";
                let headings = ["TOPIC", ">QUEUES", "TYPE", "BROKERS"];
                text.table_or(none, headings, topics.iter().map(topic_row));
            })
        }
        TopicCommand::Show { topic } => {
            output.print("topic", &cluster.topic(&topic).await?, |text, topic| {
                let headings = ["BROKER", ">QUEUE", ">START", ">END", ">MESSAGES", "LAST MESSAGE"];
                text.table(headings, topic.queues.iter().map(queue_row));
                text.line("");
                text.line(format!(
                    "{} stored. Read by {}.",
                    count(topic.traffic.messages, "message"),
                    topic.readers()
                ));
            })
        }
        TopicCommand::Create { topic, queues, message_type, on } => {
            let message_type = message_type.map(|kind| kind.to_uppercase());
            let created =
                cluster.create_topic(&topic, queues, message_type.as_deref(), on.as_deref());
            output.print("created_on", &created.await?, |text, brokers| match brokers.join(", ") {
                none if none.is_empty() => {
                    text.line(format!("Topic {topic} exists already, and was not changed."))
                }
                brokers => text.line(format!(
                    "Created topic {topic} with {} on {brokers}.",
                    count(u64::from(queues), "queue")
                )),
            })
        }
        TopicCommand::Delete { topic, consent } => {
            let doomed = cluster.doomed_topic(&topic).await?;
            consent.ask(|text| {
                text.line(format!(
                    "Topic {topic} will be deleted from {}, with its {}. It is read by {}. This cannot be undone.",
                    Vec::from_iter(doomed.brokers()).join(", "),
                    count(doomed.traffic.messages, "message"),
                    doomed.readers()
                ));
            })?;
            output.done("deleted", &doomed, cluster.delete_topic(&topic).await?)
        }
    }
}
