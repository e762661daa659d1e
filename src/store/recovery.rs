//! Opening a store: find how far queues and index can be trusted, and replay the log from there.
//!
//! Invariant: afterwards the log is durable and followed by zeros, every record in it has its
//! queue entry and keys, and no entry names a record past its end.

use std::io;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Mark, sizes};
use super::error::OpenError;
use super::index::{IndexDirectory, KeyIndex};
use super::ownership::Ownership;
use super::parts::Parts;
use super::queue_files::{Filed, Layout};
use super::queues::Queues;
use super::replay::Replay;
use super::segments::Reach;
use super::survey::Survey;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::message::LogOffset;

pub fn recover(
    config: StoreConfig,
    disk: Arc<dyn Disk>,
    ownership: &Ownership,
    mut survey: Survey,
) -> Result<(Parts, Mark), OpenError> {
    let queued_until = match (survey.checkpoint.is_rebuilding, survey.is_ours) {
        (true, _) => None,
        (false, true) => {
            let Checkpoint { deleted_topics, queues, .. } = &survey.checkpoint;
            let mut deleted =
                deleted_topics.keys().filter(|topic| !queues.contains_key(topic.as_str()));
            deleted.try_for_each(|topic| survey.queues.remove_files(topic))?;
            resume_queues(&config, &survey)?
        }
        (false, false) => find_javas_queues(&survey)?,
    };
    let (index, index_is_current) = open_index(&config, &disk, &survey)?;
    let Survey { is_ours, stopped_cleanly, files_end, .. } = survey;
    let durable = survey.durable.max(queued_until.unwrap_or(0));
    let mut checkpoint = std::mem::take(&mut survey.checkpoint);
    for directory in
        config.log_directories.iter().chain([&config.root.join(Layout::Plain.directory())])
    {
        disk.create_directories_durably(directory)?;
    }
    let mut parts = Parts {
        log: survey.log,
        queues: survey.queues,
        index,
        checkpoint: Default::default(),
        retention: config.retention.into(),
        config,
        disk,
    };
    let indexed_until = |parts: &Parts| match parts.index.last_filed() {
        _ if index_is_current => LogOffset::MAX,
        last => last.map_or(0, |(offset, _)| offset).max(parts.log.start()),
    };

    let mut outcome = None;
    if let Some(queued_until) = queued_until {
        let mut replay = Replay::new(
            &parts,
            &checkpoint,
            if is_ours { checkpoint.mark } else { Mark::default() },
        );
        let range = queued_until.min(indexed_until(&parts))..files_end;
        std::thread::scope(|scope| {
            // What a killed broker left in the page cache goes to the disk meanwhile.
            let flush = || parts.log.files.sync_content(durable..files_end);
            let flushing = (!stopped_cleanly).then(|| scope.spawn(flush));
            replay.run(range, queued_until, durable)?;
            let flushed =
                flushing.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            Ok::<_, OpenError>(flushed.unwrap_or(Ok(()))?)
        })?;
        if !replay.found_gap {
            replay.check_holes()?;
            outcome = Some((replay.mark, replay.set_aside));
        }
    }
    let is_resumed = is_ours && outcome.is_some();
    let (mark, set_aside) = match outcome {
        Some(outcome) => outcome,
        None => {
            tracing::warn!("rebuilding the queues from the whole commit log");
            ownership.mark_running()?;
            parts.index.spill(LogOffset::MAX)?;
            if !is_ours {
                note_queue_ends(&parts.queues, &mut checkpoint, parts.log.start()..durable)?;
            }
            begin_rebuild(&parts.config, &parts.disk, &mut checkpoint, durable)?;
            rebuild_queues(&parts, &checkpoint, files_end, durable)?
        }
    };
    parts.log.set_aside.store(set_aside.into());
    // Only now, so that a start that is refused does not make the last stop look unclean.
    ownership.mark_running()?;

    if !(is_resumed && stopped_cleanly) {
        parts.log.files.cut(mark.end)?;
        parts.log.files.sync(durable.min(mark.end)..mark.end)?;
    }
    let deleted_past_end = checkpoint.deleted_topics.values().any(|offset| *offset > mark.end);
    checkpoint.deleted_topics.values_mut().for_each(|offset| *offset = mark.end.min(*offset));
    let seals_anew = parts.log.seal_from(mark.end, true);
    if !is_resumed || seals_anew || deleted_past_end || !index_is_current {
        parts.queues.spill(mark.end, 1)?;
        parts.queues.all().iter().try_for_each(|queue| queue.files.cut(queue.filed().units.end))?;
        if !is_ours && files_end > 0 {
            // What a Java broker left may be in the page cache alone.
            let mut directories = parts.config.log_directories.iter().chain([&parts.config.root]);
            directories.try_for_each(|directory| parts.disk.sync_file_system(directory))?;
        }
        if !is_ours {
            // Whoever made these directories may not have synced their names. Those further up
            // may be closed to us, or on a file system that takes no syncs.
            let directories = parts.config.log_directories.iter().chain([&parts.config.root]);
            for parent in directories.flat_map(|directory| directory.ancestors().skip(1)) {
                let _ = parts.disk.sync_directory(parent);
            }
        }
        parts.save_checkpoint(&mut checkpoint, mark)?;
        ownership.sign()?;
    }
    // The replay may have written entries and keys of any record.
    checkpoint.spilled = mark;
    *parts.checkpoint.get_mut() = checkpoint;
    Ok((parts, mark))
}

/// Takes the queues' bounds from our checkpoint, and says how far they are complete. `None` if
/// the files do not bear it out.
pub fn resume_queues(
    config: &StoreConfig,
    survey: &Survey,
) -> Result<Option<LogOffset>, OpenError> {
    let Survey { checkpoint, queues, log, .. } = survey;
    let wanted = sizes(config);
    if let Some((setting, &was)) =
        checkpoint.sizes.iter().find(|(setting, was)| wanted.get(*setting) != Some(was))
    {
        return Err(OpenError::Resized { setting: setting.clone(), was });
    }
    if checkpoint.mark.end < log.start() {
        return Ok(None);
    }

    for (topic, bounds) in &checkpoint.queues {
        for (&id, &(start, end)) in bounds {
            let queue = queues.get_or_create(topic, id).map_err(io::Error::other)?;
            let filed = match queue.files.layout {
                Layout::Plain => queue.files.cover(start..end)?.then(|| Filed::plain(start..end)),
                Layout::Batch => {
                    queue.files.survey(log.start()..checkpoint.mark.end).ok().flatten()
                }
            };
            let Some(filed) = filed.filter(|filed| filed.offsets.end == end) else {
                return Ok(None);
            };
            queue.restore(filed);
            // The oldest log files were removed on a full disk, or by hand.
            if checkpoint.log_start < log.start() {
                queue.expire_below(log.start())?;
            }
        }
    }
    Ok(Some(checkpoint.mark.end))
}

/// Takes the queues that a Java broker left, as far as they are complete, and says how far that is.
fn find_javas_queues(survey: &Survey) -> Result<Option<LogOffset>, OpenError> {
    let Survey { log, files_end, durable, .. } = survey;
    let (queues, mut last_queued) = (survey.queues.discover()?, None);
    for queue in &queues {
        let Some(filed) = queue.files.survey(log.start()..LogOffset::MAX)? else { return Ok(None) };
        queue.restore(filed);
        let last = queue.entry(queue.end().wrapping_sub(1), Reach::Disk)?;
        last_queued = last_queued.max(last.map(|entry| entry.log_offset));
    }
    let queued_until = match last_queued {
        None => log.start(),
        Some(last) if survey.stopped_cleanly && log.store_time(last, *files_end).is_some() => last,
        Some(last) => {
            log.files.file_around(last.min(*durable)).start.min(files_end.saturating_sub(1))
        }
    };
    for queue in &queues {
        queue.restore(queue.files.survey(log.start()..queued_until)?.unwrap_or_default());
    }
    Ok(Some(queued_until))
}

/// Drops the index files that cannot be trusted. Also says whether the rest reach our checkpoint.
fn open_index(
    config: &StoreConfig,
    disk: &Arc<dyn Disk>,
    survey: &Survey,
) -> Result<(KeyIndex, bool), OpenError> {
    let Survey { checkpoint, log, is_ours, .. } = survey;
    let directory = IndexDirectory::new(config, Arc::clone(disk));
    let mut names = directory.names()?;
    let files =
        names.iter().map(|name| directory.open(name).map(|file| file.map(|file| file.header)));
    let is_sound = match files.collect::<Result<Vec<_>, _>>() {
        Ok(mut headers) => {
            // Java writes its newest file in no order, and drops it too.
            if !is_ours
                && !survey.stopped_cleanly
                && let Some(newest) = names.pop()
            {
                directory.remove(&newest)?;
                headers.pop();
            }
            let is_there = |name| {
                names.iter().position(|own| own == name).is_some_and(|at| headers[at].is_some())
            };
            let last = headers.iter().flatten().rfind(|header| !header.is_empty());
            (!is_ours || checkpoint.index_files.iter().all(is_there))
                && last.is_none_or(|last| {
                    last.last_offset < log.start()
                        || log.store_time(last.last_offset, survey.files_end) == Some(last.last_ms)
                })
        }
        Err(OpenError::FileSize { .. }) if *is_ours => false,
        Err(error) => return Err(error),
    };
    if !is_sound {
        tracing::warn!("rebuilding the key index from the whole commit log");
        directory.clear()?;
    }
    let index = KeyIndex::open(directory)?;
    let is_current = *is_ours
        && is_sound
        && index.last_filed().map(|(offset, _)| offset) >= checkpoint.last_indexed;
    Ok((index, is_current || !config.index_enabled))
}

/// The log cannot tell where a queue ends whose messages have all expired, but its files can.
pub fn note_queue_ends(
    queues: &Queues,
    checkpoint: &mut Checkpoint,
    log: Range<LogOffset>,
) -> io::Result<()> {
    if !checkpoint.is_rebuilding {
        checkpoint.queues.clear();
    }
    for queue in queues.discover()? {
        if let Ok(Some(Filed { offsets, .. })) = queue.files.survey(log.clone()) {
            let ends = checkpoint.queues.entry(Arc::clone(queue.topic())).or_default();
            let (_, end) = ends.entry(queue.id()).or_default();
            *end = offsets.end.max(*end);
        }
    }
    Ok(())
}

/// From here on, a start that is cut short leads to another rebuild.
pub fn begin_rebuild(
    config: &StoreConfig,
    disk: &Arc<dyn Disk>,
    checkpoint: &mut Checkpoint,
    durable: LogOffset,
) -> io::Result<()> {
    checkpoint.is_rebuilding = true;
    if checkpoint.mark.end == 0 {
        checkpoint.mark.end = durable;
    }
    checkpoint.save(disk, &config.root)
}

fn rebuild_queues(
    parts: &Parts,
    checkpoint: &Checkpoint,
    files_end: LogOffset,
    durable: LogOffset,
) -> Result<(Mark, Vec<Range<LogOffset>>), OpenError> {
    parts.queues.clear()?;
    let (start, mut replay) = (parts.log.start(), Replay::new(parts, checkpoint, Mark::default()));
    replay.run(start..files_end, start, durable)?;
    for (topic, bounds) in &checkpoint.queues {
        for (&id, &(_, end)) in bounds {
            let queue = parts.queues.get_or_create(topic, id).map_err(io::Error::other)?;
            if end > queue.end() && !replay.fill_until(&queue, end)? && queue.bounds().is_empty() {
                queue.restart_at(end)?;
            }
        }
    }
    replay.check_holes()?;
    Ok((replay.mark, replay.set_aside))
}
