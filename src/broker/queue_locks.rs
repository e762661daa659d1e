//! Leases on queues, which let an orderly consumer be sure that it is the only one in its group.
//!
//! A lease belongs to a client id, not to a connection, so it survives a reconnect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::protocol::client::{LockQueues, MessageQueue};
use crate::remoting::{Budget, Charge};

const LEASE: Duration = Duration::from_secs(60);
/// About 400,000 leases with names of the usual length.
const MAX_TOTAL_BYTES: usize = 128 << 20;
const LEASE_OVERHEAD_BYTES: usize = 224;

#[derive(Debug, Default)]
pub struct QueueLocks {
    groups: Mutex<HashMap<String, HashMap<MessageQueue, Lease>>>,
    budget: Budget<MAX_TOTAL_BYTES>,
}

#[derive(Debug)]
struct Lease {
    client_id: Arc<str>,
    until: Instant,
    _charge: Charge,
}

impl QueueLocks {
    /// Returns the queues that the client now holds.
    pub fn lock(&self, request: LockQueues, now: Instant) -> Vec<MessageQueue> {
        let LockQueues { consumer_group, client_id, mq_set: mut queues, .. } = request;
        let client_id: Arc<str> = client_id.into();
        let mut groups = self.groups.lock();
        let mut leases = groups.remove(&consumer_group).unwrap_or_default();
        let (until, shared_bytes) = (now + LEASE, consumer_group.len() + client_id.len());
        queues.retain(|queue| match leases.get_mut(queue) {
            Some(lease) if lease.client_id == client_id => {
                lease.until = until;
                true
            }
            Some(lease) if lease.until > now => false,
            _ => {
                let names = shared_bytes + queue.topic.len() + queue.broker_name.len();
                let Some(_charge) = self.budget.charge(LEASE_OVERHEAD_BYTES + names) else {
                    return false;
                };
                leases.insert(
                    queue.clone(),
                    Lease { client_id: Arc::clone(&client_id), until, _charge },
                );
                true
            }
        });
        if !leases.is_empty() {
            groups.insert(consumer_group, leases);
        }
        queues
    }

    pub fn unlock(&self, request: &LockQueues) {
        let mut groups = self.groups.lock();
        let Some(leases) = groups.get_mut(&request.consumer_group) else { return };
        for queue in &request.mq_set {
            if leases.get(queue).is_some_and(|lease| *lease.client_id == request.client_id) {
                leases.remove(queue);
            }
        }
        leases.shrink_to(2 * leases.len());
        if leases.is_empty() {
            groups.remove(&request.consumer_group);
        }
    }

    pub fn holds_any(&self, group: &str, now: Instant) -> bool {
        self.groups
            .lock()
            .get(group)
            .is_some_and(|leases| leases.values().any(|lease| lease.until > now))
    }

    pub fn forget_expired(&self, now: Instant) {
        self.groups.lock().retain(|_, leases| {
            leases.retain(|_, lease| lease.until > now);
            leases.shrink_to(2 * leases.len());
            !leases.is_empty()
        });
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
                only_this_broker: true,
            };
            locks.lock(request, start + after).len() == 1
        };
        assert!(gets_it("a", Duration::ZERO) && gets_it("a", LEASE / 2));
        assert!(!gets_it("b", LEASE));
        assert!(gets_it("b", LEASE + LEASE / 2));
        assert!(!locks.holds_any("g", start + 3 * LEASE));
    }
}
