//! Attributes of topics and groups, and the changes that tools send: `+name=value` and `-name`.

use crate::protocol::Refusal;
use crate::protocol::metadata::Attributes;

/// What an attribute may hold.
enum Rule {
    OneOf(&'static [&'static str]),
    Between(i64, i64),
}

pub struct Attribute {
    name: &'static str,
    rule: Rule,
}

/// These say how a topic's files are laid out.
const SET_ONLY_AT_CREATION: [&str; 2] = [QUEUE_TYPE, "cleanup.policy"];
const QUEUE_TYPE: &str = "queue.type";
const BATCH_QUEUES: &str = "BatchCQ";

pub const OF_TOPICS: &[Attribute] = &[
    Attribute { name: QUEUE_TYPE, rule: Rule::OneOf(&["SimpleCQ", BATCH_QUEUES]) },
    Attribute { name: "cleanup.policy", rule: Rule::OneOf(&["DELETE"]) },
    Attribute {
        name: "message.type",
        rule: Rule::OneOf(&[
            "UNSPECIFIED",
            "NORMAL",
            "FIFO",
            "DELAY",
            "TRANSACTION",
            "PRIORITY",
            "MIXED",
        ]),
    },
    Attribute { name: "reserve.time", rule: Rule::Between(-1, i64::MAX) },
];

pub const OF_GROUPS: &[Attribute] =
    &[Attribute { name: "priority.factor", rule: Rule::Between(0, 100) }];

/// Java has these, so asking for one is no mistake.
fn is_unsupported(name: &str, value: &str) -> bool {
    name.starts_with("lite.")
        || matches!((name, value), ("cleanup.policy", "COMPACTION") | ("message.type", "LITE"))
}

pub fn asks_for_batch_queues(attributes: &Attributes) -> bool {
    attributes.get(QUEUE_TYPE).is_some_and(|kind| kind == BATCH_QUEUES)
}

/// Splits `+a=1,-b` into changes.
pub fn split_changes(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(',')
        .filter(|change| !change.is_empty())
        .map(|change| change.split_once('=').unwrap_or((change, "")))
}

/// In JSON, changes come as a map whose keys have the signs.
pub fn changes_in(map: &Attributes) -> impl Iterator<Item = (&str, &str)> {
    map.iter().map(|(change, value)| (change.as_str(), value.as_str()))
}

/// `current` is `None` for a topic or group that is being created.
pub fn apply<'a>(
    known: &[Attribute],
    current: Option<Attributes>,
    changes: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Attributes, Refusal> {
    let (is_new, mut attributes) = (current.is_none(), current.unwrap_or_default());
    for (change, value) in changes {
        if !is_new && SET_ONLY_AT_CREATION.contains(&change.trim_start_matches(['+', '-'])) {
            return Err(Refusal::system(format!("{change:?} is possible only at creation")));
        }
        if let Some(name) = change.strip_prefix('+') {
            check(known, name, value)?;
            attributes.insert(name.to_owned(), value.to_owned());
        } else if let Some(name) = change.strip_prefix('-') {
            attributes.remove(name).ok_or_else(|| {
                Refusal::system(format!("there is no attribute {name:?} to delete"))
            })?;
        } else {
            return Err(Refusal::system(format!(
                "write the attribute {change:?} as +name=value or -name"
            )));
        }
    }
    Ok(attributes)
}

fn check(known: &[Attribute], name: &str, value: &str) -> Result<(), Refusal> {
    if is_unsupported(name, value) {
        return Err(Refusal::unsupported(format_args!("{name}={value} is")));
    }
    match known.iter().find(|attribute| attribute.name == name).map(|attribute| &attribute.rule) {
        None => Err(Refusal::system(format!("there is no attribute {name:?}"))),
        Some(Rule::OneOf(values)) if !values.contains(&value) => {
            Err(Refusal::system(format!("{name} must be one of {values:?}")))
        }
        Some(&Rule::Between(low, high))
            if value.len() > 20
                || !value.parse().is_ok_and(|number| (low..=high).contains(&number)) =>
        {
            Err(Refusal::system(format!("{name} must be a number from {low} to {high}")))
        }
        Some(_) => Ok(()),
    }
}
