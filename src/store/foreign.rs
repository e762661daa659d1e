//! What a Java broker may have left in a store that we cannot carry on with. Nothing here writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::Deserialize;

use super::error::OpenError;
use super::queue_files::Layout;
use crate::config::StoreConfig;
use crate::disk::{Disk, JsonFile};

const MOVE_CLIENTS: &str = "run BoosterMQ as a further broker of the cluster, take this one's write permission with `mqadmin wipeWritePerm`, and retire it once it is consumed";

/// Where Java keeps a RocksDB database, what for, and the way out. `rocksdbstore` is not among
/// them: 5.5.1 always makes it, and only settings that we refuse put anything in it.
const DATABASES: [(&str, &str, &str); 8] = [
    ("consumequeue", "queues", MOVE_CLIENTS),
    (
        "consumequeue_rocksdb",
        "queues",
        "if the Java broker has storeType=default, and so has its queues in files too, move this directory away",
    ),
    ("config/topics", "topics", EXPORT_METADATA),
    ("config/subscriptionGroups", "groups", EXPORT_METADATA),
    ("config/consumerOffsets", "consumer offsets", EXPORT_METADATA),
    ("config/metadata", "topics, groups and offsets", EXPORT_METADATA),
    ("config/rdb", "topics, groups and offsets", MOVE_CLIENTS),
    (
        "kvStore",
        "popped messages",
        "run the Java broker with popConsumerKVServiceEnable=false until they are acknowledged, then move this directory away",
    ),
];
const EXPORT_METADATA: &str = "have the Java broker write them as JSON with `mqadmin rocksDBConfigToJson`, then move this directory away";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopicsFile {
    topic_config_table: BTreeMap<String, Topic>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Topic {
    attributes: BTreeMap<String, String>,
}

/// The topics as far as they bear on the store.
#[derive(Debug, Default)]
pub struct StoredTopics {
    pub with_batch_queues: HashSet<String>,
    pub with_attributes: usize,
}

pub fn inspect(config: &StoreConfig, disk: &Arc<dyn Disk>) -> Result<StoredTopics, OpenError> {
    let root = &config.root;
    let refuse = |name: &str, what, way_out| {
        Err(OpenError::Unsupported { path: root.join(name), what, way_out })
    };
    if let Some(name) = disk.list(root)?.iter().find(|name| name.starts_with("dledger-")) {
        return refuse(name, "a DLedger log".into(), MOVE_CLIENTS);
    }
    for (name, what, way_out) in DATABASES {
        // A topic may be named CURRENT too.
        let files = disk.list(&root.join(name))?;
        if files.iter().any(|file| file == "CURRENT")
            && files.iter().any(|file| file.starts_with("MANIFEST-"))
        {
            return refuse(name, format!("{what} in RocksDB"), way_out);
        }
    }
    let file: TopicsFile = JsonFile::new(Arc::clone(disk), root.join("config/topics.json"))
        .load()?
        .unwrap_or_default();
    let mut topics = StoredTopics::default();
    topics.with_batch_queues.extend(disk.list(&root.join(Layout::Batch.directory()))?);
    for (name, Topic { attributes }) in file.topic_config_table {
        let is = |attribute, value| attributes.get(attribute).is_some_and(|own| own == value);
        if is("cleanup.policy", "COMPACTION") {
            let way_out =
                "move the topic to a Java broker, and delete it here with `mqadmin deleteTopic`";
            return refuse("config/topics.json", format!("the compacted topic {name:?}"), way_out);
        }
        topics.with_attributes += usize::from(!attributes.is_empty());
        if is("queue.type", "BatchCQ") {
            topics.with_batch_queues.insert(name);
        }
    }
    Ok(topics)
}
