//! The store and its disks.

use std::fmt;
use std::sync::Arc;

use super::{in_store, millis_since};
use crate::message::names::LIGHT_PREFIX;
use crate::metrics::{Labels, Page, labels};
use crate::store::{Reach, SYNC_TIMES, Spaces, Store};

pub struct StorageMetrics {
    pub store: Arc<Store>,
    pub light_queues: bool,
}

impl StorageMetrics {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let (store, spaces) = (&self.store, self.store.space().ok());
        let mut gauge = |name, help, value: Option<u64>| {
            page.gauge(name, help, value.map(|value| (in_store(Labels::new()), value)))
        };
        gauge(
            "rocketmq_storage_size_bytes",
            "Bytes in use on the file system of the store",
            spaces.map(|spaces| spaces.root.used),
        )?;
        gauge(
            "rocketmq_storage_flush_behind_bytes",
            "Bytes that consumers can read and that are not yet synced",
            Some(store.log_end().saturating_sub(store.durable())),
        )?;
        gauge(
            "rocketmq_storage_dispatch_behind_bytes",
            "Always 0: a message is in its queue before it is acknowledged",
            Some(0),
        )?;
        let first = store.reader(Reach::Disk).record_at(store.log_start()).unwrap_or_default();
        gauge(
            "rocketmq_storage_message_reserve_time_milliseconds",
            "Age of the oldest message",
            first.records().next().map(|first| millis_since(first.store_ms)),
        )?;
        if self.light_queues {
            let light = store.queues().into_iter();
            let count = light.filter(|queue| queue.topic().starts_with(LIGHT_PREFIX)).count();
            page.single("rocketmq_lmq_number", "Light queues", count as u64)?;
        }

        let disks = spaces.iter().flat_map(|Spaces { log, root }| {
            [("commitlog", log), ("root", root)]
                .map(|(name, space)| (labels([("directory", &name)]), space))
        });
        page.gauge(
            "boostermq_disk_used_bytes",
            "Bytes in use on the file system of a directory",
            disks.clone().map(|(labels, space)| (labels, space.used)),
        )?;
        page.gauge(
            "boostermq_disk_available_bytes",
            "Bytes left for this user on the file system of a directory",
            disks.map(|(labels, space)| (labels, space.available)),
        )?;
        page.single(
            "boostermq_commit_log_bytes",
            "Bytes from the oldest record to the end of the commit log",
            store.log_end().saturating_sub(store.log_start()),
        )?;
        page.single(
            "boostermq_takes_sends",
            "0 if the disk is too full or has failed",
            store.takes_sends().is_ok().into(),
        )?;
        page.histogram(
            "boostermq_sync_time_milliseconds",
            "Time of each sync of the commit log",
            &SYNC_TIMES,
            [(Labels::new(), store.sync_times())],
        )
    }
}
