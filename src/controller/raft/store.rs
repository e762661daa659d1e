//! Raft's log, vote and snapshot, in one redb file. Every write is synced before it returns.
//!
//! ```text
//! table "log":    index -> entry
//! table "values": "format" | "id" | "vote" | "purged" | "snapshot" -> value
//! ```
//!
//! Entries and values are JSON.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::types::{NodeId, Types};
use crate::disk::Disk;

const FORMAT: u32 = 1;
const CACHE_BYTES: usize = 16 << 20;
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");

#[derive(Debug, Clone)]
pub struct Store {
    database: Arc<Database>,
    pub id: NodeId,
    /// Whether a write waits for a device, and so needs a thread.
    is_on_disk: bool,
}

impl Store {
    /// Java's controllers use subdirectories of `directory`, which this never looks into.
    pub fn open(disk: &(dyn Disk + 'static), directory: &Path, name: &str) -> io::Result<Self> {
        let path = directory.join(format!("boostermq-{name}.redb"));
        disk.create_directories_durably(directory)?;
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        let database = builder.create(&path).map_err(io::Error::other);
        let store =
            database.and_then(|database| Self::adopt(database, fastrand::u64(..), true)).map_err(
                |error| io::Error::other(format!("cannot open {}: {error}", path.display())),
            )?;
        disk.sync_directory(directory).map(|()| store)
    }

    #[cfg(test)]
    pub fn in_memory(id: NodeId) -> Self {
        let backend = redb::backends::InMemoryBackend::new();
        Self::adopt(Database::builder().create_with_backend(backend).unwrap(), id, false).unwrap()
    }

    fn adopt(database: Database, new_id: NodeId, is_on_disk: bool) -> io::Result<Self> {
        let (format, id) = (serde_json::to_vec(&FORMAT)?, serde_json::to_vec(&new_id)?);
        transact(&database, |transaction| {
            let mut values = transaction.open_table(VALUES)?;
            if values.get("format")?.is_none() {
                transaction.open_table(LOG)?;
                values.insert("format", &*format)?;
                values.insert("id", &*id)?;
            }
            Ok(())
        })?;
        let store = Self { database: Arc::new(database), id: new_id, is_on_disk };
        let format: u32 = store.get("format")?.unwrap_or_default();
        if format != FORMAT {
            let cause = format!("it has format {format}, and this release reads {FORMAT}");
            return Err(io::Error::other(cause));
        }
        Ok(Self { id: store.get("id")?.ok_or_else(|| io::Error::other("it has no id"))?, ..store })
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        let read = || -> Result<_, redb::Error> {
            let values = self.database.begin_read()?.open_table(VALUES)?;
            Ok(values.get(key)?.map(|json| serde_json::from_slice(json.value())))
        };
        Ok(read().map_err(io::Error::other)?.transpose()?)
    }

    pub(super) async fn put(&self, key: &'static str, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        self.write(move |transaction| put(transaction, key, &json)).await
    }

    async fn write(
        &self,
        change: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error> + Send + 'static,
    ) -> io::Result<()> {
        let database = Arc::clone(&self.database);
        let write = move || transact(&database, change);
        if self.is_on_disk { tokio::task::spawn_blocking(write).await? } else { write() }
    }
}

fn put(transaction: &WriteTransaction, key: &str, json: &[u8]) -> Result<(), redb::Error> {
    transaction.open_table(VALUES)?.insert(key, json)?;
    Ok(())
}

fn transact(
    database: &Database,
    change: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
) -> io::Result<()> {
    let run = || -> Result<(), redb::Error> {
        let transaction = database.begin_write()?;
        change(&transaction)?;
        Ok(transaction.commit()?)
    };
    run().map_err(io::Error::other)
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let read = || -> Result<Vec<_>, redb::Error> {
            let log = self.database.begin_read()?.open_table(LOG)?;
            log.range(bounds)?.map(|row| Ok(serde_json::from_slice(row?.1.value()))).collect()
        };
        Ok(read().map_err(io::Error::other)?.into_iter().collect::<Result<_, _>>()?)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.get("vote")
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.get("purged")?;
        let last = self.try_get_log_entries(..).await?.pop().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id, last_log_id: last.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.put("vote", vote).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let row = |entry: EntryOf<Types>| Ok((entry.log_id.index, serde_json::to_vec(&entry)?));
        let rows = entries.into_iter().map(row).collect::<io::Result<Vec<_>>>()?;
        self.write(move |transaction| {
            let mut log = transaction.open_table(LOG)?;
            Ok(rows.iter().try_for_each(|(index, json)| log.insert(index, &**json).map(drop))?)
        })
        .await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let first = last.map_or(0, |last| last.index + 1);
        self.write(move |transaction| {
            Ok(transaction.open_table(LOG)?.retain_in(first.., |_, _| false)?)
        })
        .await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let json = serde_json::to_vec(&last)?;
        self.write(move |transaction| {
            transaction.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
            put(transaction, "purged", &json)
        })
        .await
    }
}
