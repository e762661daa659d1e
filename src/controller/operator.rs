//! What operators and other controllers ask a BoosterMQ controller, beyond Java's requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::registry::Group;
use super::transport::{Sockets, Transport, pack};
use crate::config::Seat;
use crate::protocol::{Refusal, request, response};
use crate::remoting::CallError;

const STATUS_LIMIT: Duration = Duration::from_secs(3);
/// A change of members waits for the newcomer to catch up.
pub const OPERATION_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Any controller answers this, with a [`Status`]. The others are for the leader.
    Status,
    Add(Seat),
    /// From a member that has a new store or a new address.
    Rejoin(Seat),
    Remove(String),
    /// Answered with whether the group was new.
    Import(String, Group),
}

/// What one controller believes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub id: u64,
    pub seat: Seat,
    pub group: String,
    /// As in its file.
    pub peers: Vec<Seat>,
    /// Empty until it has heard of a quorum.
    pub voters: BTreeMap<u64, Seat>,
    /// Only one that has lately shown itself.
    pub leader: Option<Seat>,
}

#[derive(Clone)]
pub struct Operator(pub(super) Arc<dyn Transport>);

impl Default for Operator {
    fn default() -> Self {
        Self(Arc::new(Sockets::default()))
    }
}

impl Operator {
    pub async fn status(&self, address: &str) -> Result<Status, CallError> {
        let request = pack(request::CONTROLLER_OPERATION, &Operation::Status);
        self.0.exchange(address, request, STATUS_LIMIT).await
    }

    pub async fn leader(&self, addresses: &[String]) -> Result<Seat, CallError> {
        let mut causes = Vec::new();
        let statuses = join_all(addresses.iter().map(|address| self.status(address))).await;
        for (address, status) in addresses.iter().zip(statuses) {
            match status.map(|status| status.leader) {
                Ok(Some(leader)) => return Ok(leader),
                Ok(None) => causes.push(format!("{address} knows of none")),
                Err(error) => causes.push(error.to_string()),
            }
        }
        let cause = format!("no BoosterMQ controller leads: {}", causes.join("; "));
        Err(Refusal::new(response::CONTROLLER_NOT_LEADER, cause).into())
    }

    pub async fn perform<R: DeserializeOwned>(
        &self,
        leader: &Seat,
        operation: &Operation,
    ) -> Result<R, CallError> {
        let limit = OPERATION_LIMIT + STATUS_LIMIT;
        self.0
            .exchange(&leader.address, pack(request::CONTROLLER_OPERATION, operation), limit)
            .await
    }
}
