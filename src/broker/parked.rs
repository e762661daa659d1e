//! How a record that waits in a system topic remembers where it is meant to go.

use crate::message::properties::{REAL_QUEUE_ID, REAL_TOPIC};
use crate::message::{PropertyList, QueueId, Record, names};

pub fn note_destination(properties: &mut PropertyList, topic: &str, queue_id: QueueId) {
    properties.set(REAL_TOPIC, topic);
    properties.set(REAL_QUEUE_ID, queue_id.to_string());
}

pub fn destination<'a>(record: &Record<'a>) -> Option<(&'a str, QueueId)> {
    let topic =
        record.properties.get(REAL_TOPIC).filter(|topic| names::is_directory_name(topic))?;
    Some((topic, record.properties.parse(REAL_QUEUE_ID)?))
}
