//! Passing over records that a filter does not want, without reading their bodies.
//!
//! Invariant: only a record whose ends pass every check is ruled out. Any other is read whole,
//! which finds what is wrong with it.

use super::commit_log::CommitLog;
use super::error::ReadError;
use super::queue::Queue;
use super::queue_files::Entry;
use super::segments::Reach;
use crate::disk::Span;
use crate::filter::Filter;
use crate::message::{Ends, LogOffset, QueueOffset};

/// A shorter record is as quickly read whole.
const MIN_SIFTED_BYTES: usize = 2 * Ends::BYTES;

/// Removes some or all of the `chosen` entries whose properties `filter` rejects.
pub fn sift(
    (log, log_end): (&CommitLog, LogOffset),
    reach: Reach,
    queue: &Queue,
    filter: &Filter,
    chosen: &mut Vec<(QueueOffset, Entry)>,
) -> Result<(), ReadError> {
    let (mut spans, mut bytes) = (Vec::with_capacity(2 * chosen.len()), Vec::new());
    let is_sifted = |span: Span| span.len >= MIN_SIFTED_BYTES && log.could_hold(span, log_end);
    let sifted: Vec<_> = chosen.iter().map(|(_, entry)| is_sifted(entry.span())).collect();
    for ((_, entry), _) in chosen.iter().zip(&sifted).filter(|(_, is_sifted)| **is_sifted) {
        spans.extend([
            Span { at: entry.log_offset, len: Ends::HEAD_BYTES },
            Span { at: entry.span().end() - Ends::TAIL_BYTES as u64, len: Ends::TAIL_BYTES },
        ]);
    }
    log.files.read(&spans, reach, &mut bytes)?;
    let (mut sifted, mut read, sealed) = (sifted.iter(), bytes.as_chunks().0.iter(), log.sealed());
    chosen.retain(|&(queue_offset, Entry { log_offset, size, .. })| {
        let bytes = sifted.next().filter(|is_sifted| **is_sifted).and_then(|_| read.next());
        bytes.and_then(|bytes| Ends::parse(bytes, size as usize)).is_none_or(|ends| {
            (ends.log_offset, ends.queue_offset, ends.queue_id, ends.topic)
                != (log_offset, queue_offset, queue.id(), queue.topic().as_bytes())
                || filter.admits(ends.properties)
                || (sealed(log_offset) && !ends.is_intact())
        })
    });
    Ok(())
}
