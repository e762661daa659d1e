//! The broker's role, and how far its slaves are behind.

use std::fmt;
use std::sync::Arc;

use crate::broker::role::Role;
use crate::metrics::{Page, labels};
use crate::replication::Slaves;
use crate::store::Store;

pub struct ReplicaMetrics {
    pub store: Arc<Store>,
    pub role: Arc<Role>,
    pub slaves: Arc<Slaves>,
}

impl ReplicaMetrics {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let (slaves, end) = (self.slaves.status(), self.store.written());
        page.single(
            "boostermq_master",
            "1 on the master of a group",
            self.role.is_master().into(),
        )?;
        page.single(
            "boostermq_copying",
            "1 on a slave that is connected to its master",
            self.role.replica.is_up().into(),
        )?;
        page.single(
            "boostermq_in_sync_slaves",
            "Slaves in the sync-state set, or within haMaxGapNotInSync",
            slaves.iter().filter(|slave| slave.is_in_sync).count() as u64,
        )?;
        page.gauge(
            "boostermq_replica_lag_bytes",
            "Bytes of the commit log that a connected slave has yet to report",
            slaves.iter().map(|slave| {
                (labels([("slave", &slave.address)]), end.saturating_sub(slave.acked))
            }),
        )
    }
}
