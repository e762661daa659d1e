//! The store on its own, with files so small that a few messages roll them.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use boostermq::disk::Span;
use boostermq::filter::Filter;
use boostermq::message::{Message, PropertyList};
use boostermq::store::{
    Author, Batch, Copier, KeyKind, Limits, OpenError, Place, Reach, ReadError, Store,
};
use tokio::task::JoinHandle;

use super::disk::{Switches, test_disk};
use super::{bodies, broker_config};

pub const TINY: &str = "mappedFileSizeCommitLog=4096\nmappedFileSizeConsumeQueue=100\nmaxHashSlotNum=4\nmaxIndexNum=24\n";
pub const MANY: Limits = Limits { messages: 1000, bytes: 1 << 20, entries: 1000 };

pub struct Running {
    pub store: Arc<Store>,
    pub switches: Arc<Switches>,
    task: JoinHandle<std::io::Result<()>>,
}

pub fn try_open(home: &Path, more: &str) -> Result<Running, OpenError> {
    let (disk, switches) = test_disk();
    let store = Store::open(
        broker_config(home, &format!("{TINY}{more}")).0.store,
        disk,
        "127.0.0.1:10911".parse().unwrap(),
    )?;
    Ok(Running { task: tokio::spawn(store.clone().run()), store, switches })
}

pub fn open(home: &Path) -> Running {
    try_open(home, "").unwrap()
}

impl Running {
    /// Stores a message with the tag `TagA` and the key `key`.
    pub async fn put(&self, topic: &str, queue_id: u32, key: &str, body: &[u8]) -> Place {
        let mut properties = PropertyList::default();
        properties.push("TAGS", "TagA");
        properties.push("KEYS", key);
        let (born_host, properties) = (self.store.host(), &properties);
        let message = Message {
            topic,
            queue_id,
            flag: 0,
            sys_flag: 0,
            born_ms: 0,
            born_host,
            reconsume_times: 0,
            prepared_offset: 0,
            body,
            properties,
        };
        let mut batch = Batch::default();
        self.store.stage(&mut batch, &message).unwrap();
        let appended = self.store.append(batch, Author::Producer).unwrap();
        self.store.committed(appended.end).await.unwrap();
        appended.places[0]
    }

    pub fn read_from(
        &self,
        topic: &str,
        queue_id: u32,
        from: u64,
    ) -> Result<Vec<Vec<u8>>, ReadError> {
        let queue = self.store.queue_or_create(topic, queue_id).unwrap();
        Ok(bodies(&self.store.reader(Reach::Disk).read(&queue, from, &Filter::All, MANY)?.bytes))
    }

    pub fn read(&self, topic: &str, queue_id: u32) -> Vec<Vec<u8>> {
        self.read_from(topic, queue_id, 0).unwrap()
    }

    pub fn find(&self, topic: &str, key: &str) -> Vec<Vec<u8>> {
        let find =
            |reach| self.store.reader(reach).find(topic, KeyKind::Key, key, 0..=i64::MAX, MANY);
        let found = find(Reach::Disk).unwrap().bytes;
        match find(Reach::Memory) {
            Err(ReadError::Cold) => {}
            quick => assert!(quick.unwrap().bytes == found, "a search in memory differs"),
        }
        bodies(&found)
    }

    pub async fn stop(self) {
        self.store.close();
        self.task.await.unwrap().unwrap();
    }

    pub async fn crash(self) {
        self.switches.dead.store(true, SeqCst);
        self.store.close();
        self.task.await.unwrap().unwrap_err();
    }
}

pub fn bytes_at(store: &Store, at: u64) -> Vec<u8> {
    let (span, mut bytes) = (store.span_for_replicas(Span { at, len: 4096 }), Vec::new());
    store.read_for_replicas(span, Reach::Disk, &mut bytes).unwrap();
    bytes
}

pub async fn copy_log(slave: &Running, master: &Running) {
    slave.store.follow().await;
    let mut copier = Copier::new(&slave.store, slave.store.written()).unwrap();
    while copier.position() < master.store.written() {
        copier.take(&bytes_at(&master.store, copier.position())).unwrap();
    }
}

pub fn log_file(home: &Path, base: u64) -> PathBuf {
    home.join(format!("store/commitlog/{base:020}"))
}

pub fn overwrite(path: PathBuf, at: u64, bytes: &[u8]) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, at).unwrap();
}
