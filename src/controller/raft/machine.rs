//! The registry as Raft's state machine. It lives in memory: a start reads the last snapshot,
//! and Raft replays what followed.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::store::Store;
use super::types::Types;
use crate::controller::registry::Registry;

type Meta = SnapshotMetaOf<Types>;
pub type Snapshot = SnapshotOf<Types, Registry>;

pub struct Machine {
    pub registry: Arc<RwLock<Registry>>,
    applied: Meta,
    saved: Saved,
}

/// The stored snapshot, and how far it reaches.
#[derive(Clone)]
struct Saved {
    store: Store,
    last: Arc<Mutex<Option<LogIdOf<Types>>>>,
}

impl Saved {
    /// One that we built may be finished after a newer one has come from the leader.
    async fn advance(&self, meta: &Meta, registry: &Registry) -> io::Result<()> {
        let mut last = self.last.lock().await;
        if *last <= meta.last_log_id {
            self.store.put("snapshot", &(meta, registry)).await?;
            *last = meta.last_log_id;
        }
        Ok(())
    }
}

impl Machine {
    pub fn load(store: Store) -> io::Result<Self> {
        let (applied, registry): (Meta, Registry) = store.get("snapshot")?.unwrap_or_default();
        let saved = Saved { store, last: Arc::new(Mutex::new(applied.last_log_id)) };
        Ok(Self { registry: Arc::new(RwLock::new(registry)), applied, saved })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Registry;
    type SnapshotBuilder = Draft;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            let verdict = match entry.payload {
                EntryPayload::Normal(command) => self.registry.write().apply(command),
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                    Ok(None)
                }
                EntryPayload::Blank => Ok(None),
            };
            if let Some(responder) = responder {
                responder.send(verdict);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Draft {
        let copy = Snapshot { meta: self.applied.clone(), snapshot: self.registry.read().clone() };
        Draft { copy, saved: self.saved.clone() }
    }

    async fn install_snapshot(&mut self, meta: &Meta, registry: Registry) -> io::Result<()> {
        self.saved.advance(meta, &registry).await?;
        self.applied = meta.clone();
        *self.registry.write() = registry;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.saved.store.get("snapshot")?.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

pub struct Draft {
    copy: Snapshot,
    saved: Saved,
}

impl RaftSnapshotBuilder<Types> for Draft {
    type SnapshotData = Registry;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.saved.advance(&self.copy.meta, &self.copy.snapshot).await?;
        Ok(self.copy.clone())
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::controller::raft::seeded;
    use crate::disk::OsDisk;

    struct OnDisk;

    impl StoreBuilder<Types, Store, Machine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Store, Machine), StorageError<Types>> {
            let directory = tempfile::tempdir().unwrap();
            let store = Store::open(&OsDisk, directory.path(), "n0").unwrap();
            Ok((directory, store.clone(), Machine::load(store).unwrap()))
        }
    }

    #[tokio::test]
    async fn the_store_passes_the_suite_of_openraft() {
        seeded(0, Suite::test_all(OnDisk)).await.unwrap();
    }

    #[tokio::test]
    async fn a_store_of_a_later_format_is_refused() {
        let (directory, store, machine) = OnDisk.build().await.unwrap();
        store.put("format", &2).await.unwrap();
        drop((store, machine));
        let error = Store::open(&OsDisk, directory.path(), "n0").unwrap_err().to_string();
        assert!(error.contains("boostermq-n0.redb: it has format 2"), "{error}");
    }
}
