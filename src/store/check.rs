//! Reading a whole store without changing it, even while a broker runs on it: every record is
//! verified, and so are its queue entries and its keys.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::dispatch::{Dispatch, Labels};
use super::error::OpenError;
use super::foreign::{StoredTopics, inspect};
use super::index::IndexDirectory;
use super::index_file::{Audit, Key};
use super::keys::{KeyHasher, KeyKind};
use super::queue::Queue;
use super::queue_files::Entry;
use super::recovery::resume_queues;
use super::replay::is_filler;
use super::scan::{Item, scan};
use super::segments::Reach;
use super::survey::Survey;
use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::message::record::Damage;
use crate::message::{LogOffset, QueueId, QueueOffset, Record, names};

#[derive(Debug, Default)]
pub struct Checked {
    pub is_ours: bool,
    pub stopped_cleanly: bool,
    pub topics: StoredTopics,
    pub log: Range<LogOffset>,
    pub records: u64,
    pub queues: usize,
    pub entries: u64,
    pub keys: u64,
    pub holes: Vec<(Range<LogOffset>, Damage)>,
    /// How many entries of a queue are wrong or missing, and the offset of the first.
    pub bad_entries: BTreeMap<(String, QueueId), (u64, QueueOffset)>,
    /// Records of a Java broker that are in no queue, as those of a deleted topic are.
    pub unqueued: u64,
    pub missing_keys: u64,
    pub broken_index_links: u64,
    pub bad_files: Vec<String>,
}

/// Shows `visit` each intact record, with how many of how many bytes are done. Blocks.
pub fn check(
    config: &StoreConfig,
    disk: &Arc<dyn Disk>,
    mut visit: impl FnMut(&Record<'_>, u64, u64),
) -> Result<Checked, OpenError> {
    let topics = inspect(config, disk)?;
    let survey = Survey::take(config, disk, &topics)?;
    let Survey { log, files_end, durable, is_ours, stopped_cleanly, .. } = &survey;
    // A broker that has never had a message has no log file either, but it has left this.
    if *files_end == 0 && !disk.exists(&config.root.join("checkpoint"))? {
        return Err(OpenError::NoLog(config.log_directories[0].clone()));
    }
    let mut checked = Checked {
        is_ours: *is_ours,
        stopped_cleanly: *stopped_cleanly,
        topics,
        ..Checked::default()
    };
    // Past this, entries and keys may be in a broker's memory alone.
    let complete_until = if !is_ours && *stopped_cleanly { LogOffset::MAX } else { *durable };
    let mut queues = QueueCheck::open(config, &survey, complete_until, &mut checked)?;
    let mut index = IndexCheck::open(config, disk, &mut checked)?;
    let end = scan(log, log.start()..*files_end, *durable, |item| {
        match item {
            Item::Hole(hole, _) => checked.holes.push((hole.range, hole.damage)),
            Item::Record(record) if is_filler(&record) => {}
            Item::Record(record) => {
                checked.records += 1;
                let is_queued = queues.verify(&record, &mut checked);
                index.verify(
                    &record,
                    is_queued && record.log_offset < complete_until && config.index_enabled,
                    &mut checked,
                )?;
                visit(&record, record.log_offset - log.start(), files_end - log.start());
            }
        }
        Ok(())
    })?;
    while index.next_key(LogOffset::MAX, &mut checked)?.is_some() {}
    checked.log = log.start()..end;
    Ok(checked)
}

/// Shows `visit` each record and hole from `from` on, until it fails. Blocks.
pub fn dump(
    config: &StoreConfig,
    disk: &Arc<dyn Disk>,
    from: Option<LogOffset>,
    mut visit: impl FnMut(Result<&Record<'_>, (Range<LogOffset>, Damage)>) -> io::Result<()>,
) -> Result<(), OpenError> {
    let Survey { log, files_end, durable, .. } =
        Survey::take(config, disk, &StoredTopics::default())?;
    if files_end == 0 {
        return Err(OpenError::NoLog(config.log_directories[0].clone()));
    }
    // Only the start of a file is known to be the start of a record.
    let from = from.unwrap_or(0).max(log.start());
    let visit = |item: Item<'_>| match item {
        Item::Record(record) if record.log_offset >= from && !is_filler(&record) => {
            Ok(visit(Ok(&record))?)
        }
        Item::Hole(hole, _) if hole.range.end > from => Ok(visit(Err((hole.range, hole.damage)))?),
        _ => Ok(()),
    };
    scan(&log, log.files.file_around(from.min(files_end)).start..files_end, durable, visit)
        .map(drop)
}

struct QueueCheck<'a> {
    config: &'a StoreConfig,
    survey: &'a Survey,
    complete_until: LogOffset,
    /// By the queue's address: the entries that were last read, and the offset of the first.
    read: HashMap<usize, (QueueOffset, Vec<Entry>)>,
}

impl<'a> QueueCheck<'a> {
    fn open(
        config: &'a StoreConfig,
        survey: &'a Survey,
        complete_until: LogOffset,
        checked: &mut Checked,
    ) -> Result<Self, OpenError> {
        let is_resumed = survey.is_ours && resume_queues(config, survey)?.is_some();
        if survey.checkpoint.is_rebuilding || (survey.is_ours && !is_resumed) {
            checked.bad_files.push("a queue file is missing or has the wrong length".into());
        }
        for queue in if is_resumed { Vec::new() } else { survey.queues.discover()? } {
            match queue.files.survey(survey.log.start()..LogOffset::MAX) {
                Ok(Some(filed)) => queue.restore(filed),
                Ok(None) => checked.bad_files.push(format!(
                    "{} has lost a file",
                    queue.files.segments.directory().display()
                )),
                Err(error) => checked.bad_files.push(error.to_string()),
            }
        }
        checked.queues = survey.queues.all().len();
        Ok(Self { config, survey, complete_until, read: HashMap::default() })
    }

    fn entry(&mut self, queue: &Arc<Queue>, offset: QueueOffset) -> Option<Entry> {
        let (first, entries) = self.read.entry(Arc::as_ptr(queue) as usize).or_default();
        if !(*first..*first + entries.len() as u64).contains(&offset)
            && queue.bounds().contains(&offset)
        {
            (*first, *entries) =
                (offset, queue.entries(offset, 64, Reach::Disk).unwrap_or_default());
        }
        entries.get(offset.checked_sub(*first)? as usize).copied()
    }

    /// Says whether the record belongs in a queue.
    fn verify(&mut self, record: &Record<'_>, checked: &mut Checked) -> bool {
        let (dispatch, mut is_queued) = (Dispatch::of(record), false);
        let expected = dispatch.entry(self.config);
        for (topic, id, offsets) in dispatch.places(self.config) {
            let queue = self.survey.queues.get(topic, id);
            let stored = queue.as_ref().and_then(|queue| self.entry(queue, offsets.start));
            // A due time was reckoned with the levels of its day.
            let has_tag = |entry: &Entry| {
                entry.tag_code == expected.tag_code
                    || !entry.has_tag()
                    || topic == names::SCHEDULE_TOPIC
            };
            if stored.is_some_and(|entry| entry.span() == expected.span() && has_tag(&entry)) {
                (checked.entries, is_queued) = (checked.entries + 1, true);
                continue;
            }
            if self.survey.checkpoint.is_deleted(topic, record.log_offset)
                || record.log_offset >= self.complete_until
            {
                continue;
            }
            // Java notes no deletion, so all that shows is a queue that is gone, or began later.
            let first = queue
                .and_then(|queue| queue.entry(queue.bounds().start, Reach::Disk).ok().flatten());
            let java_has_run = !self.survey.is_ours
                || !self
                    .survey
                    .log
                    .sealed
                    .load()
                    .last()
                    .is_some_and(|ours| ours.contains(&record.log_offset));
            if java_has_run && first.is_none_or(|first| first.log_offset > record.log_offset) {
                checked.unqueued += 1;
                continue;
            }
            checked.bad_entries.entry((topic.to_owned(), id)).or_insert((0, offsets.start)).0 += 1;
        }
        is_queued
    }
}

struct IndexCheck {
    files: VecDeque<Audit>,
    keys: VecDeque<Key>,
    hashes: Vec<u32>,
}

impl IndexCheck {
    fn open(config: &StoreConfig, disk: &Arc<dyn Disk>, checked: &mut Checked) -> io::Result<Self> {
        let (directory, mut files) =
            (IndexDirectory::new(config, Arc::clone(disk)), VecDeque::new());
        for name in directory.names()? {
            match directory.open(&name) {
                Ok(file) => files.extend(file.map(Audit::new)),
                Err(error) => checked.bad_files.push(error.to_string()),
            }
        }
        Ok(Self { files, keys: VecDeque::new(), hashes: Vec::new() })
    }

    /// The next key in the files, unless its record lies after `until`.
    fn next_key(&mut self, until: LogOffset, checked: &mut Checked) -> io::Result<Option<Key>> {
        while self.keys.is_empty()
            && let Some(mut file) = self.files.pop_front()
        {
            self.keys = file.read()?.into();
            match self.keys.is_empty() {
                true => checked.broken_index_links += file.finish()?,
                false => self.files.push_front(file),
            }
        }
        Ok(self.keys.pop_front_if(|key| key.log_offset <= until))
    }

    fn verify(
        &mut self,
        record: &Record<'_>,
        is_due: bool,
        checked: &mut Checked,
    ) -> io::Result<()> {
        self.hashes.clear();
        while let Some(key) = self.next_key(record.log_offset, checked)? {
            self.hashes.extend((key.log_offset == record.log_offset).then_some(key.hash));
        }
        self.hashes.sort_unstable();
        let hasher = KeyHasher::new(record.topic);
        // Only the latest Java releases index tags.
        for (kind, key) in
            Labels::of(record.properties).keys().filter(|(kind, _)| *kind == KeyKind::Key)
        {
            let is_there = self.hashes.binary_search(&hasher.hash(kind, key)).is_ok();
            checked.keys += u64::from(is_there);
            checked.missing_keys += u64::from(is_due && !is_there);
        }
        Ok(())
    }
}
