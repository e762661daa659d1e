//! A small store, damaged as the input says: opening it ends, and serves no changed record.
//!
//! Each 8 bytes of input are one edit: `kind | file | position: u16 | 4 bytes`.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use boostermq::config::{BrokerConfig, Environment, Settings};
use boostermq::disk::OsDisk;
use boostermq::filter::Filter;
use boostermq::message::{Message, PropertyList, Record};
use boostermq::store::{Author, Batch, KeyKind, Limits, OpenError, Reach, Store};

const SETTINGS: &str = "mappedFileSizeCommitLog=4096\nmappedFileSizeConsumeQueue=100\n\
    maxHashSlotNum=4\nmaxIndexNum=24\n";
const QUEUES: [(&str, u32); 3] = [("A", 0), ("A", 1), ("B", 0)];
const MESSAGES: usize = 45;
const MAX_EDITS: usize = 8;
const MANY: Limits = Limits { messages: 1000, bytes: 1 << 20, entries: 1000 };

type Files = Vec<(PathBuf, Vec<u8>)>;

/// A cleanly stopped store, and each queue's records.
static ORIGINAL: LazyLock<(Files, [Vec<Vec<u8>>; 3])> = LazyLock::new(|| {
    let home = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let records = runtime.block_on(async {
        let store = open(home.path()).unwrap();
        let running = tokio::spawn(Arc::clone(&store).run());
        for number in 0..MESSAGES {
            put(&store, number).await;
        }
        let records = QUEUES.map(|(topic, id)| {
            let queue = store.queue(topic, id).unwrap();
            let found = store.reader(Reach::Disk).read(&queue, 0, &Filter::All, MANY).unwrap();
            found.records().map(|record| record.bytes.to_vec()).collect()
        });
        store.close();
        running.await.unwrap().unwrap();
        records
    });
    let mut files = files_under(home.path(), Path::new(""));
    files.sort();
    (files, records)
});

fn open(home: &Path) -> Result<Arc<Store>, OpenError> {
    let environment = Environment { home: home.to_owned(), ..Environment::detect().unwrap() };
    let mut settings = Settings::parse("the target", SETTINGS.as_bytes()).unwrap();
    let config = BrokerConfig::read(&mut settings, &environment).unwrap();
    Store::open(config.store, Arc::new(OsDisk), ([127, 0, 0, 1], 10911).into())
}

async fn put(store: &Store, number: usize) {
    let ((topic, queue_id), mut properties) = (QUEUES[number % 3], PropertyList::default());
    properties.push("KEYS", "key");
    let message = Message {
        topic,
        queue_id,
        flag: 0,
        sys_flag: 0,
        born_ms: 0,
        born_host: store.host(),
        reconsume_times: 0,
        prepared_offset: 0,
        body: &vec![number as u8; 1 + 4 * number],
        properties: &properties,
    };
    let mut batch = Batch::default();
    store.stage(&mut batch, &message).unwrap();
    store.committed(store.append(batch, Author::Producer).unwrap().end).await.unwrap();
}

fn files_under(home: &Path, path: &Path) -> Files {
    match fs::read_dir(home.join(path)) {
        Ok(entries) => entries
            .flat_map(|entry| files_under(home, &path.join(entry.unwrap().file_name())))
            .collect(),
        Err(_) => vec![(path.to_owned(), fs::read(home.join(path)).unwrap())],
    }
}

fn edit(files: &mut Files, [kind, file, high, low, bytes @ ..]: [u8; 8]) {
    let (file, other) = (usize::from(file) % files.len(), usize::from(bytes[0]) % files.len());
    let at = usize::from(u16::from_be_bytes([high, low])) % files[file].1.len().max(1);
    match kind % 8 {
        0 => drop(files.remove(file)),
        1 => files[file].1.truncate(at),
        2 => files[file].1[at..].fill(0),
        3 => files[file].1 = files[other].1.clone(),
        // As after a crash.
        4 => files.push(("store/abort".into(), Vec::new())),
        5 => files[file].1[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new),
        _ => files[file].1[at..].iter_mut().take(1).for_each(|old| *old ^= bytes[0]),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (original, records) = &*ORIGINAL;
    let mut files = original.clone();
    input.as_chunks().0.iter().take(MAX_EDITS).for_each(|bytes| edit(&mut files, *bytes));
    let home = tempfile::tempdir().unwrap();
    for (path, bytes) in &files {
        let path = home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    let Ok(store) = open(home.path()).inspect_err(|error| assert!(files != *original, "{error}"))
    else {
        return;
    };
    // Without these the store passes for Java's, whose records have a checksum of the body alone.
    let is_own = |(path, _): &&(PathBuf, Vec<u8>)| {
        !["commitlog", "consumequeue", "index"]
            .iter()
            .any(|data| path.starts_with(Path::new("store").join(data)))
    };
    let knows_its_records = original.iter().filter(is_own).all(|file| files.contains(file));
    let is_original = |served: &Record<'_>, among: &[Vec<u8>]| {
        among.iter().any(|bytes| match knows_its_records {
            true => served.bytes == bytes,
            false => served.body == Record::parse(bytes).unwrap().body,
        })
    };
    let (reader, all) = (store.reader(Reach::Disk), records.concat());
    for ((topic, id), records) in QUEUES.into_iter().zip(records) {
        let Some(queue) = store.queue(topic, id) else { continue };
        for offset in queue.bounds().take(MESSAGES) {
            let one = Limits { messages: 1, entries: 1, ..MANY };
            let Ok(found) = reader.read(&queue, offset, &Filter::All, one) else { continue };
            let expected = records.get(offset as usize..=offset as usize).unwrap_or_default();
            let among = if knows_its_records { expected } else { &all };
            assert!(
                found.records().all(|served| is_original(&served, among)),
                "{topic} {id} {offset}"
            );
        }
        if let Ok(found) = reader.find(topic, KeyKind::Key, "key", 0..=i64::MAX, MANY) {
            assert!(found.records().all(|served| is_original(&served, &all)));
        }
    }
});
