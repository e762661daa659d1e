//! The commands that work on a store's files, with no broker in between.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use base64::Engine;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::acl::AccessControl;
use crate::broker::{OlderJava, check_tables};
use crate::config::{BrokerConfig, Environment, Settings};
use crate::disk::{Disk, OsDisk, ReadOnlyDisk};
use crate::message::{LogOffset, Record, expand_body};
use crate::store::{self, Checked};

/// A long list shows this many.
const MAX_LISTED: usize = 20;

/// Settings whose default is not Java's, with what that means.
const OTHER_DEFAULTS: [(&str, &str); 6] = [
    ("flushDiskType", "SYNC_FLUSH: a send is answered once the disk has it"),
    (
        "cleanFileForciblyEnable",
        "false: a full disk refuses sends, and deletes nothing before it expires",
    ),
    ("inSyncReplicas", "2 on a SYNC_MASTER: it waits for one slave"),
    ("allAckInSyncStateSet", "true: in controller mode a failover loses nothing"),
    ("enablePropertyFilter", "true: SQL92 filters work"),
    ("recallMessageEnable", "true: timers can be recalled"),
];

#[derive(Debug, clap::Subcommand)]
pub enum StoreCommand {
    /// Verify a store, and say whether BoosterMQ can take it over. Safe beside a running broker
    Check(StoreFlags),
    /// Rebuild the queues and the index of a stopped broker, and set damaged records aside
    Repair(StoreFlags),
    /// Print records, as a line of JSON each. Safe beside a running broker
    Dump {
        #[command(flatten)]
        flags: StoreFlags,
        /// Begin at this offset of the commit log
        #[arg(long, value_name = "OFFSET")]
        from: Option<LogOffset>,
        /// Only the records of this topic
        #[arg(long)]
        topic: Option<String>,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<u64>,
    },
}

#[derive(Debug, clap::Args)]
pub struct StoreFlags {
    /// The broker's settings, which say where its store is
    #[arg(short = 'c', long = "configFile", value_name = "FILE")]
    file: PathBuf,
}

impl StoreFlags {
    fn read(&self) -> anyhow::Result<(BrokerConfig, Settings)> {
        let mut settings = Settings::load(&self.file)?;
        Ok((BrokerConfig::read(&mut settings, &Environment::detect()?)?, settings))
    }
}

impl StoreCommand {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check(flags) => check(&flags),
            Self::Repair(flags) => repair(&flags),
            Self::Dump { flags, from, topic, count } => {
                dump(&flags, from, topic.as_deref(), count.unwrap_or(u64::MAX))
            }
        }
    }
}

/// The bar is drawn only on a terminal.
fn progress_bar() -> anyhow::Result<impl FnMut(u64, u64)> {
    let style = ProgressStyle::with_template("verifying {wide_bar} {bytes}, {bytes_per_sec}")?;
    let (bar, mut next) = (ProgressBar::no_length().with_style(style), 0);
    Ok(move |done, total| {
        if done >= next {
            next = done + (4 << 20);
            bar.set_length(total);
            bar.set_position(done);
        }
    })
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let (lines, mut out): (Vec<_>, _) = (lines.into_iter().collect(), io::stdout());
    if !lines.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    lines.iter().take(MAX_LISTED).try_for_each(|line| writeln!(out, "  {line}"))?;
    if lines.len() > MAX_LISTED {
        writeln!(out, "  and {} more", lines.len() - MAX_LISTED)?;
    }
    Ok(())
}

fn check(flags: &StoreFlags) -> anyhow::Result<()> {
    const REFUSED: &str = "BoosterMQ cannot take over";
    let (config, settings) = flags.read().context(REFUSED)?;
    let (disk, root): (Arc<dyn Disk>, _) = (Arc::new(ReadOnlyDisk), &config.store.root);
    let is_in_use = ReadOnlyDisk::is_locked(&root.join("lock"))?;
    let (mut progress, mut older) = (progress_bar()?, OlderJava::default());
    let checked = store::check(&config.store, &disk, |record, done, total| {
        older.see(record);
        progress(done, total);
    });
    drop(progress);
    let checked = checked.context(REFUSED)?;
    check_tables(&config, &disk).context(REFUSED)?;
    AccessControl::load(&config.acl.mode, &config.identity.cluster, root).context(REFUSED)?;

    let Checked { log, records, queues, entries, keys, .. } = &checked;
    let broker = if checked.is_ours { "BoosterMQ" } else { "a Java broker" };
    let state = match (is_in_use, checked.stopped_cleanly) {
        (true, _) => format!("in use by {broker}"),
        (false, true) => format!("left by {broker}, which stopped cleanly"),
        (false, false) => format!("left by {broker}, which did not stop cleanly"),
    };
    writeln!(io::stdout(), "The store at {} is {state}.", root.display())?;
    let verified = [
        format!(
            "{} records in {}, at offsets {log:?}",
            HumanCount(*records),
            HumanBytes(log.end - log.start)
        ),
        format!("{} entries in {} queues", HumanCount(*entries), HumanCount(*queues as u64)),
        format!("{} keys", HumanCount(*keys)),
    ];
    let unqueued =
        format!("{} records are in no queue, like those of a deleted topic", checked.unqueued);
    section("Verified", verified.into_iter().chain((checked.unqueued > 0).then_some(unqueued)))?;
    let ignored = settings.ignored_keys();
    let ignored =
        ignored.iter().map(|key| key.escape_debug().to_string()).collect::<Vec<_>>().join(", ");
    section("Settings that BoosterMQ ignores", Some(ignored).filter(|keys| !keys.is_empty()))?;
    let is_unset =
        |key: &str| !settings.given().any(|(given, value)| given == key && !value.is_empty());
    let defaults = OTHER_DEFAULTS.iter().filter(|(key, _)| is_unset(key));
    section(
        "Settings with another default than Java's",
        defaults.map(|(key, meaning)| format!("{key}={meaning}")),
    )?;
    section(
        "Settings that permit loss",
        config.settings_that_permit_loss(&settings).into_iter().map(str::to_owned),
    )?;
    section("What an older Java broker could not carry on with", older.findings(&checked))?;

    let damage = damage_in(&checked);
    section("Damage", damage.iter().cloned())?;
    if !damage.is_empty() {
        bail!(
            "the store is damaged; stop its broker, and run `boostermq store repair` before BoosterMQ takes over"
        );
    }
    let once = if is_in_use { ", once its broker has stopped" } else { "" };
    Ok(writeln!(io::stdout(), "\nBoosterMQ can take over this store{once}.")?)
}

fn damage_in(checked: &Checked) -> Vec<String> {
    let holes = checked
        .holes
        .iter()
        .map(|(range, damage)| format!("the record at commit log offsets {range:?}: {damage}"));
    let entries = checked.bad_entries.iter().map(|((topic, id), (count, first))| {
        format!(
            "queue {id} of {topic:?}: {count} entries are wrong or missing, from offset {first}"
        )
    });
    let index = [
        (checked.missing_keys, "keys are missing"),
        (checked.broken_index_links, "links are broken"),
    ];
    let index = index
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("the index: {count} {what}"));
    holes.chain(checked.bad_files.iter().cloned()).chain(index).chain(entries).collect()
}

fn repair(flags: &StoreFlags) -> anyhow::Result<()> {
    let repaired = store::repair(flags.read()?.0.store, Arc::new(OsDisk), progress_bar()?)?;
    let mut out = io::stdout();
    writeln!(
        out,
        "Rebuilt {} queues and the index from {} intact records.",
        HumanCount(repaired.queues as u64),
        HumanCount(repaired.records)
    )?;
    if let Some(path) = &repaired.checkpoint {
        writeln!(out, "The checkpoint could not be read, and is now {}.", path.display())?;
    }
    if repaired.set_aside.is_empty() {
        writeln!(out, "No record was set aside.")?;
    }
    for aside in &repaired.set_aside {
        let what = aside
            .message
            .as_ref()
            .map(|(topic, id, offset)| format!(", offset {offset} in queue {id} of {topic:?}"));
        writeln!(
            out,
            "Set aside commit log offsets {:?}{}: {}. Its bytes are in {}",
            aside.range,
            what.unwrap_or_default(),
            aside.damage,
            aside.file.display()
        )?;
    }
    Ok(())
}

fn dump(
    flags: &StoreFlags,
    from: Option<LogOffset>,
    topic: Option<&str>,
    mut remaining: u64,
) -> anyhow::Result<()> {
    let (disk, mut out): (Arc<dyn Disk>, _) =
        (Arc::new(ReadOnlyDisk), BufWriter::new(io::stdout()));
    let dumped = store::dump(&flags.read()?.0.store, &disk, from, |item| {
        let line = match item {
            _ if remaining == 0 => return Err(io::ErrorKind::Interrupted.into()),
            Ok(record) if topic.is_some_and(|topic| topic != record.topic) => return Ok(()),
            Ok(record) => describe(record),
            Err((range, damage)) => {
                json!({"logOffset": range.start, "size": range.end - range.start, "damage": damage.to_string()})
            }
        };
        remaining -= 1;
        writeln!(out, "{line}")
    });
    match dumped {
        Err(store::OpenError::Io(error)) if remaining > 0 => return Err(error.into()),
        Err(error) if remaining > 0 => return Err(error.into()),
        _ => {}
    }
    Ok(out.flush()?)
}

fn describe(record: &Record<'_>) -> serde_json::Value {
    let properties: BTreeMap<_, _> = record
        .properties
        .iter()
        .map(|(name, value)| (String::from_utf8_lossy(name), String::from_utf8_lossy(value)))
        .collect();
    let body = expand_body(record).unwrap_or(record.body.into());
    let (body_key, body) = match str::from_utf8(&body) {
        Ok(text) => ("body", text.to_owned()),
        Err(_) => ("bodyBase64", base64::engine::general_purpose::STANDARD.encode(&body)),
    };
    json!({
        "logOffset": record.log_offset,
        "size": record.bytes.len(),
        "topic": record.topic,
        "queueId": record.queue_id,
        "queueOffset": record.queue_offset,
        "offsetMsgId": record.id().to_string(),
        "storeTime": record.store_ms,
        "bornTime": record.born_ms,
        "bornHost": record.born_host,
        "flag": record.flag,
        "sysFlag": record.sys_flag,
        "reconsumeTimes": record.reconsume_times,
        "properties": properties,
        body_key: body,
    })
}
