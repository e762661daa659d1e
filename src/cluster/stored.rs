//! A stored message, as a person reads it.

use std::collections::BTreeMap;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::text::{self, plain, plain_lines};
use crate::clock::EpochMillis;
use crate::message::names::{HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::message::properties::{KEYS, REAL_TOPIC, TAGS, UNIQUE_KEY};
use crate::message::record::sys_flag;
use crate::message::{LogOffset, QueueId, QueueOffset, Record, expand_body};
use crate::protocol::Refusal;

/// Where a broker keeps messages that are not yet in their own topic.
pub(super) const WAITING_ROOMS: [&str; 3] = [SCHEDULE_TOPIC, TIMER_TOPIC, HALF_TOPIC];

const DELAYED: &str = "delayed";
const PREVIEW_CHARACTERS: usize = 80;
const SHOWN_TEXT_BYTES: usize = 256 << 10;
const SHOWN_BINARY_BYTES: usize = 4 << 10;

/// All but the body, so that a list of them stays small.
#[derive(Debug, Clone, Serialize)]
pub struct Stored {
    /// The id that applications see. Retries and dead letters keep it.
    pub id: String,
    /// The id of this one record.
    pub offset_id: String,
    /// For a waiting message, the topic that it is bound for.
    pub topic: String,
    /// `delayed` or `uncommitted` if the record is not in that topic.
    pub held_as: Option<&'static str>,
    pub broker: String,
    pub queue_id: QueueId,
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub tag: String,
    pub keys: String,
    pub born_ms: EpochMillis,
    pub born_host: String,
    pub store_ms: EpochMillis,
    pub retries: i32,
    pub is_compressed: bool,
    pub stored_body_bytes: u64,
    pub preview: String,
    pub properties: BTreeMap<String, String>,
}

impl Stored {
    pub(super) fn new(broker: &str, record: &Record<'_>) -> Self {
        let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let properties: BTreeMap<_, _> =
            record.properties.iter().map(|(name, value)| (lossy(name), lossy(value))).collect();
        let property = |name| properties.get(name).cloned();
        let held_as = match record.topic {
            SCHEDULE_TOPIC | TIMER_TOPIC => Some(DELAYED),
            HALF_TOPIC => Some("uncommitted"),
            _ => None,
        };
        let is_compressed = record.sys_flag & sys_flag::COMPRESSED != 0;
        let size = text::size(record.body.len() as u64);
        Self {
            id: property(UNIQUE_KEY).unwrap_or_else(|| record.id().to_string()),
            offset_id: record.id().to_string(),
            topic: held_as.and(property(REAL_TOPIC)).unwrap_or_else(|| record.topic.to_owned()),
            held_as,
            broker: broker.to_owned(),
            queue_id: record.queue_id,
            queue_offset: record.queue_offset,
            log_offset: record.log_offset,
            tag: property(TAGS).unwrap_or_default(),
            keys: property(KEYS).unwrap_or_default(),
            born_ms: record.born_ms,
            born_host: record.born_host.to_string(),
            store_ms: record.store_ms,
            retries: record.reconsume_times,
            is_compressed,
            stored_body_bytes: record.body.len() as u64,
            preview: match str::from_utf8(record.body) {
                _ if is_compressed => format!("(compressed, {size})"),
                Ok(text) => preview(text),
                Err(_) => format!("(binary, {size})"),
            },
            properties,
        }
    }

    pub(super) fn all(broker: &str, records: &[u8]) -> Result<Vec<Self>, Refusal> {
        let read = Record::all(records).map(|record| Ok(Self::new(broker, &record?)));
        read.collect::<Result<_, crate::message::record::Damage>>().map_err(unreadable)
    }

    /// Names and values for a person, without those that are empty.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let retries = if self.retries > 0 { self.retries.to_string() } else { String::new() };
        let stored_size = self.is_compressed.then(|| text::size(self.stored_body_bytes));
        let facts = [
            ("Id", self.id.clone()),
            ("Offset id", self.offset_id.clone()),
            ("Topic", self.topic.clone()),
            ("Tag", self.tag.clone()),
            ("Keys", self.keys.clone()),
            ("Sent", format!("{} from {}", text::time(self.born_ms), self.born_host)),
            ("Stored", format!("{} in {}", text::time(self.store_ms), self.place())),
            ("Retries", retries),
            ("Compressed to", stored_size.unwrap_or_default()),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// For a message that no group has met.
    pub fn why_unread(&self) -> &'static str {
        match self.held_as {
            Some(DELAYED) => {
                "No group gets this record. Its message enters the topic at its time, unless it is recalled."
            }
            Some(_) => {
                "No group gets this record. Its message enters the topic only if its transaction commits."
            }
            None => "No group reads this topic.",
        }
    }

    /// The end of the id. Those from one producer begin alike.
    pub fn short_id(&self) -> String {
        format!(
            "…{}",
            plain(&self.id[self.id.floor_char_boundary(self.id.len().saturating_sub(10))..])
        )
    }

    pub fn place(&self) -> String {
        match self.held_as {
            Some(state) => format!("{}, {state}", self.broker),
            None => format!("{}/{}@{}", self.broker, self.queue_id, self.queue_offset),
        }
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::system(format!("it sent a message that cannot be read: {cause}"))
}

fn preview(text: &str) -> String {
    match text.char_indices().nth(PREVIEW_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A body as its producer wrote it.
#[derive(Debug, Clone)]
pub struct Body {
    pub bytes: Vec<u8>,
    /// Why `bytes` are still compressed, if they are.
    pub problem: Option<String>,
}

impl Body {
    /// Blocks for as long as the bounded expansion takes.
    pub(super) fn of(record: &Record<'_>) -> Self {
        match expand_body(record) {
            Ok(bytes) => Self { bytes: bytes.into_owned(), problem: None },
            Err(error) => Self {
                bytes: record.body.to_vec(),
                problem: Some(format!("cannot expand the body: {error}")),
            },
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok()
    }

    /// The start of the text, or of a hex dump, safe for a terminal.
    pub fn shown(&self) -> String {
        let (mut shown, len) = match self.as_text() {
            Some(text) => {
                let len = text.floor_char_boundary(SHOWN_TEXT_BYTES);
                (plain_lines(&text[..len]), len)
            }
            None => {
                let len = self.bytes.len().min(SHOWN_BINARY_BYTES);
                (hex_dump(&self.bytes[..len]), len)
            }
        };
        if len < self.bytes.len() {
            let _ = write!(shown, "\n… and {} more", text::size((self.bytes.len() - len) as u64));
        }
        shown
    }

    pub fn description(&self) -> String {
        let kind = if self.as_text().is_some() { "text" } else { "binary" };
        let problem = self.problem.as_ref().map(|problem| format!("; {}", plain(problem)));
        format!("{kind}, {}{}", text::size(self.bytes.len() as u64), problem.unwrap_or_default())
    }
}

impl Serialize for Body {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let content = match self.as_text() {
            Some(text) => ("text", text.to_owned()),
            None => ("base64", BASE64_STANDARD.encode(&self.bytes)),
        };
        let problem = self.problem.clone().map(|problem| ("problem", problem));
        serializer.collect_map([content].into_iter().chain(problem))
    }
}

fn hex_dump(bytes: &[u8]) -> String {
    let line = |(row, bytes): (usize, &[u8])| {
        let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let shown = |byte: &u8| if (b' '..=b'~').contains(byte) { char::from(*byte) } else { '.' };
        format!(
            "{:04x}  {:47}  {}",
            row * 16,
            hex.join(" "),
            String::from_iter(bytes.iter().map(shown))
        )
    };
    bytes.chunks(16).enumerate().map(line).collect::<Vec<_>>().join("\n")
}
