//! Making a stopped store whole again: damaged stretches of the log are set aside, and queues and
//! index are built anew.
//!
//! A hole is overwritten with one record that no broker queues, so that Java's recovery passes it too.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::commit_log::{BLANK_LEN, CommitLog};
use super::error::OpenError;
use super::foreign::inspect;
use super::index::IndexDirectory;
use super::ownership::Ownership;
use super::recovery::{begin_rebuild, note_queue_ends, recover};
use super::replay::FILLER_TOPIC;
use super::scan::{Hole, Item, scan};
use super::survey::{Survey, log_files};
use crate::clock::EpochMillis;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::message::record::{self, CHECKSUM_LEN, Damage, MIN_LEN, sys_flag};
use crate::message::{LogOffset, Message, PropertyList, QueueId, QueueOffset};

const MIN_FILLER_LEN: u64 = (MIN_LEN + FILLER_TOPIC.len() + CHECKSUM_LEN) as u64;

/// A stretch of the log that was taken out.
#[derive(Debug)]
pub struct SetAside {
    pub range: Range<LogOffset>,
    pub damage: Damage,
    /// The message that it was, where that is known.
    pub message: Option<(String, QueueId, QueueOffset)>,
    /// Where its bytes are now.
    pub file: PathBuf,
}

#[derive(Debug, Default)]
pub struct Repaired {
    pub records: u64,
    pub queues: usize,
    pub set_aside: Vec<SetAside>,
    /// Our checkpoint could not be read, and was moved here.
    pub checkpoint: Option<PathBuf>,
}

/// Tells `progress` how many of how many bytes of the log it has verified. Blocks.
pub fn repair(
    config: StoreConfig,
    disk: Arc<dyn Disk>,
    mut progress: impl FnMut(u64, u64),
) -> Result<Repaired, OpenError> {
    let topics = inspect(&config, &disk)?;
    if log_files(&config, &disk).list()?.is_empty() {
        return Err(OpenError::NoLog(config.log_directories[0].clone()));
    }
    let ownership = Ownership::take(&disk, &config.root)?;
    let (aside, mut repaired) = (config.root.join("boostermq/set-aside"), Repaired::default());
    if matches!(Checkpoint::load(&disk, &config.root), Err(OpenError::Io(error)) if error.kind() == io::ErrorKind::InvalidData)
    {
        disk.create_directories_durably(&aside)?;
        disk.rename(
            &Checkpoint::path(&config.root),
            repaired.checkpoint.insert(aside.join("checkpoint.json")),
        )?;
    }
    let mut survey = loop {
        match Survey::take(&config, &disk, &topics) {
            // An empty file in its place is one great hole.
            Err(OpenError::MissingLogFile(base)) => {
                CommitLog::new(log_files(&config, &disk), base).prepare(base)?
            }
            survey => break survey?,
        }
    };
    let Survey { log, checkpoint, queues, files_end, durable, is_ours, .. } = &mut survey;

    let (mut holes, mut last_ms) = (Vec::new(), 0);
    scan(log, log.start()..*files_end, *durable, |item| {
        match item {
            Item::Record(record) => {
                (repaired.records, last_ms) = (repaired.records + 1, record.store_ms);
                progress(record.log_offset - log.start(), *files_end - log.start());
            }
            Item::Hole(hole, known) => {
                let message = known
                    .map(|record| (record.topic.to_owned(), record.queue_id, record.queue_offset));
                holes.push((hole, message, last_ms));
            }
        }
        Ok(())
    })?;

    if !*is_ours {
        note_queue_ends(queues, checkpoint, log.start()..LogOffset::MAX)?;
    }
    for (hole, message, _) in holes.iter().filter(|(hole, ..)| hole.held_records) {
        log.note_set_aside(hole.range.clone());
        // Its offset is not given to another message, even if it was the last of its queue.
        if let Some((topic, id, offset)) =
            message.as_ref().filter(|(topic, ..)| !checkpoint.is_deleted(topic, hole.range.start))
        {
            let (_, end) =
                checkpoint.queues.entry(topic.as_str().into()).or_default().entry(*id).or_default();
            *end = offset.saturating_add(1).max(*end);
        }
    }
    checkpoint.set_aside.clone_from(&log.set_aside.load());
    ownership.mark_running()?;
    begin_rebuild(&config, &disk, checkpoint, *durable)?;
    for (Hole { range, damage, held_records }, message, last_ms) in holes {
        if held_records {
            let (file, mut bytes) = (
                aside.join(format!("{:020}", range.start)),
                vec![0; (range.end - range.start) as usize],
            );
            log.files.read_into(range.start, &mut bytes)?;
            disk.replace_file(
                &file,
                &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)],
            )?;
            repaired.set_aside.push(SetAside { range: range.clone(), damage, message, file });
        }
        fill(log, range, last_ms)?;
    }
    IndexDirectory::new(&config, Arc::clone(&disk)).clear()?;
    let (parts, _) = recover(config, disk, &ownership, survey)?;
    repaired.queues = parts.queues.all().len();
    ownership.mark_stopped()?;
    Ok(repaired)
}

fn fill(log: &CommitLog, hole: Range<LogOffset>, store_ms: EpochMillis) -> io::Result<()> {
    let len = hole.end - hole.start;
    let ends_file = hole.end == log.files.file_around(hole.start).end;
    let filler_len = match ends_file {
        true if len < MIN_FILLER_LEN + BLANK_LEN => 0,
        true => MIN_FILLER_LEN,
        false => len,
    };
    if filler_len > 0 {
        let body_len = filler_len.checked_sub(MIN_FILLER_LEN).ok_or_else(|| {
            io::Error::other(format!(
                "the {len} damaged bytes at offset {} are too few to put a record in their place",
                hole.start
            ))
        })?;
        let (host, mut bytes) = (SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), Vec::new());
        let filler = Message {
            topic: FILLER_TOPIC,
            queue_id: 0,
            flag: 0,
            sys_flag: sys_flag::ROLLBACK,
            born_ms: store_ms,
            born_host: host,
            reconsume_times: 0,
            prepared_offset: 0,
            body: &vec![0; body_len as usize],
            properties: &PropertyList::default(),
        };
        filler.encode(host, &mut bytes).map_err(io::Error::other)?;
        record::seal(&mut bytes, 0, hole.start, store_ms);
        log.write(hole.start, &mut [IoSlice::new(&bytes)], 0)?;
    }
    if ends_file {
        log.write_blank(hole.start + filler_len)?;
    }
    log.files.sync_content(hole)
}
