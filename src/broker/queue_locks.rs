//! Leases on queues, which let an orderly consumer be sure that it is the only one in its group.
//!
//! A lease belongs to a client id, not to a connection, so it survives a reconnect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::protocol::client::{LockQueues, MessageQueue};

const LEASE: Duration = Duration::from_secs(60);
const MAX_LEASES: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Default)]
pub struct QueueLocks(Mutex<Leases>);

#[derive(Debug, Default)]
struct Leases {
    groups: HashMap<String, HashMap<MessageQueue, Lease>>,
    len: usize,
}

#[derive(Debug)]
struct Lease {
    client_id: Arc<str>,
    until: Instant,
}

impl QueueLocks {
    /// Returns the queues that the client now holds.
    pub fn lock(&self, request: LockQueues, now: Instant) -> Vec<MessageQueue> {
        let LockQueues { consumer_group, client_id, mq_set: mut queues } = request;
        let client_id: Arc<str> = client_id.into();
        let Leases { groups, len } = &mut *self.0.lock();
        let mut leases = groups.remove(&consumer_group).unwrap_or_default();
        queues.retain(|queue| {
            let is_free = match leases.get(queue) {
                Some(lease) => lease.client_id == client_id || lease.until <= now,
                None => {
                    *len < MAX_LEASES
                        && queue.topic.len().max(queue.broker_name.len()) <= MAX_NAME_BYTES
                }
            };
            if is_free {
                let lease = Lease { client_id: Arc::clone(&client_id), until: now + LEASE };
                *len += usize::from(leases.insert(queue.clone(), lease).is_none());
            }
            is_free
        });
        if !leases.is_empty() {
            groups.insert(consumer_group, leases);
        }
        queues
    }

    pub fn unlock(&self, request: &LockQueues) {
        let Leases { groups, len } = &mut *self.0.lock();
        let Some(leases) = groups.get_mut(&request.consumer_group) else { return };
        for queue in &request.mq_set {
            if leases.get(queue).is_some_and(|lease| *lease.client_id == request.client_id) {
                leases.remove(queue);
                *len -= 1;
            }
        }
    }

    pub fn holds_any(&self, group: &str, now: Instant) -> bool {
        self.0
            .lock()
            .groups
            .get(group)
            .is_some_and(|leases| leases.values().any(|lease| lease.until > now))
    }

    pub fn forget_expired(&self, now: Instant) {
        let Leases { groups, len } = &mut *self.0.lock();
        groups.values_mut().for_each(|leases| leases.retain(|_, lease| lease.until > now));
        groups.retain(|_, leases| !leases.is_empty());
        *len = groups.values().map(HashMap::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_passes_on_only_a_minute_after_its_last_renewal() {
        let (locks, start) = (QueueLocks::default(), Instant::now());
        let gets_it = |client: &str, after: Duration| {
            let request = LockQueues {
                consumer_group: "g".into(),
                client_id: client.into(),
                mq_set: vec![MessageQueue::default()],
            };
            locks.lock(request, start + after).len() == 1
        };
        assert!(gets_it("a", Duration::ZERO) && gets_it("a", LEASE / 2));
        assert!(!gets_it("b", LEASE));
        assert!(gets_it("b", LEASE + LEASE / 2));
        assert!(!locks.holds_any("g", start + 3 * LEASE));
    }
}
