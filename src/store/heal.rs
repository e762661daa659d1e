//! Mending a queue's files while the broker runs. A reader names the entry that failed it; the
//! entries around it are then made anew from the log. If it is the record that is damaged, they
//! come out as they were.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::dispatch::Dispatch;
use super::error::OpenError;
use super::parts::Parts;
use super::queue::Queue;
use super::queue_files::{Entry, Filed, Layout};
use super::scan::{Item, scan};
use super::segments::Reach;
use crate::message::{LogOffset, QueueId, QueueOffset, Record};

const MAX_SUSPECTS: usize = 1024;
/// One go makes no more entries than this. The next failed read starts another.
const MAX_ENTRIES: u64 = 1 << 20;

type Suspect = (Arc<str>, QueueId, QueueOffset);

#[derive(Debug, Default)]
pub struct Suspects {
    /// Each with whether it has been looked into, which is done only once.
    list: Mutex<VecDeque<(Suspect, bool)>>,
    pub named: Notify,
}

impl Suspects {
    pub fn name(&self, queue: &Queue, offset: QueueOffset) {
        let (suspect, mut list) =
            ((Arc::clone(queue.topic()), queue.id(), offset), self.list.lock());
        if !list.iter().any(|(known, _)| *known == suspect) {
            let excess = (list.len() + 1).saturating_sub(MAX_SUSPECTS);
            list.drain(..excess);
            list.push_back((suspect, false));
            self.named.notify_one();
        }
    }

    /// Blocks.
    pub fn look_into(&self, parts: &Parts, stop: &CancellationToken) {
        let next = || {
            let mut list = self.list.lock();
            let (suspect, is_done) = list.iter_mut().find(|(_, is_done)| !is_done)?;
            *is_done = true;
            Some(suspect.clone())
        };
        while let Some(suspect) = next() {
            let (topic, id, offset) = &suspect;
            match parts
                .queues
                .get(topic, *id)
                .map_or(Ok(0), |queue| heal(parts, &queue, *offset, stop))
            {
                Ok(0) => continue,
                Ok(entries) => tracing::warn!(
                    ?topic,
                    queue = id,
                    offset,
                    entries,
                    "rebuilt damaged queue entries from the commit log"
                ),
                Err(error) => {
                    tracing::error!(?topic, queue = id, offset, %error, "cannot rebuild queue entries")
                }
            }
            self.list.lock().retain(|(known, _)| *known != suspect);
        }
    }
}

/// Returns how many entries were changed.
fn heal(
    parts: &Parts,
    queue: &Queue,
    suspect: QueueOffset,
    stop: &CancellationToken,
) -> Result<usize, OpenError> {
    let (filed, durable) = (queue.filed().offsets, parts.checkpoint.lock().spilled.end);
    if queue.files.layout != Layout::Plain || !filed.contains(&suspect) {
        return Ok(0);
    }
    let stored = |offset| queue.entry(offset, Reach::Disk).ok().flatten();
    let offset_in_queue = |record: &Record<'_>| {
        let mut places = Dispatch::of(record).places(&parts.config);
        places
            .find(|(topic, id, _)| (*topic, *id) == (&**queue.topic(), queue.id()))
            .map(|(_, _, offsets)| offsets.start)
    };
    let sound = |offset| -> Option<(QueueOffset, LogOffset)> {
        let at = stored(offset)?.log_offset;
        let bytes = parts.log.record_at(at, durable, Reach::Disk).ok()?;
        (offset_in_queue(&Record::parse(&bytes).ok()?) == Some(offset)).then_some((offset, at))
    };
    // The distance doubles, so that a file which is wholly lost costs few reads.
    let distances = (0..63).map(|power| 1_u64 << power);
    let before = distances
        .clone()
        .map_while(|step| suspect.checked_sub(step).filter(|at| *at >= filed.start))
        .find_map(sound);
    let after =
        distances.map(|step| suspect + step).take_while(|at| *at < filed.end).find_map(sound);
    let deleted_at = parts.checkpoint.lock().deleted_topics.get(&**queue.topic()).copied();
    let from = before.map_or(parts.log.start().max(deleted_at.unwrap_or(0)), |(_, at)| at);
    let end = after.map_or(filed.end, |(offset, _)| offset).min(suspect + MAX_ENTRIES);

    let mut changed: Vec<(QueueOffset, Entry)> = Vec::new();
    let mut is_done = false;
    let scanned = scan(&parts.log, from..after.map_or(durable, |(_, at)| at), durable, |item| {
        let Item::Record(record) = item else { return Ok(()) };
        let offset = offset_in_queue(&record);
        if let Some(offset) = offset.filter(|offset| (suspect..end).contains(offset)) {
            let entry = Dispatch::of(&record).entry(&parts.config);
            changed.extend(
                (stored(offset).map(Entry::span) != Some(entry.span())).then_some((offset, entry)),
            );
        }
        is_done = stop.is_cancelled() || offset >= Some(end - 1);
        if is_done { Err(io::Error::from(io::ErrorKind::Interrupted).into()) } else { Ok(()) }
    });
    if !is_done {
        scanned?;
    }

    let _only_writer = parts.checkpoint.lock();
    if queue.is_deleted() {
        return Ok(0);
    }
    queue.files.segments.close_files(..);
    for run in changed.chunk_by(|(offset, _), (next, _)| offset + 1 == *next) {
        let (first, entries): (_, Vec<_>) =
            (run[0].0, run.iter().map(|(_, entry)| *entry).collect());
        let end = queue.files.write(&Filed::plain(0..first), &entries, &[])?;
        queue.files.segments.sync(queue.files.bytes_of(first..end))?;
    }
    Ok(changed.len())
}
