//! Agreement among the controllers, by openraft. No other module names that crate.

mod types;

mod store;

mod machine;

mod network;

mod members;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{Config, Instant, Raft, ReadPolicy, SnapshotPolicy};
use parking_lot::{RwLock, RwLockReadGuard};
pub use store::Store;
use tokio::time::timeout;

use self::machine::Machine;
use self::network::{Network, SNAPSHOT_LIMIT};
use self::types::Types;
use super::operator::{Operator, Status};
use super::registry::{Command, Registry, Verdict};
use super::transport::Transport;
use crate::config::QuorumConfig;
use crate::protocol::{Frame, Refusal, response};

const HEARTBEAT_MILLIS: u64 = 150;
/// A follower stands for election after the upper end plus a draw from this range: 1.3 to 1.6 s.
const ELECTION_MILLIS: (u64, u64) = (500, 800);
/// A leader that has been quiet for this long is named to nobody.
const LEADER_SILENCE: Duration = Duration::from_millis(1300);
/// For a read or a write. Java's brokers wait for 3 s.
pub const AGREEMENT_LIMIT: Duration = Duration::from_secs(2);
const HANDOVER_LIMIT: Duration = Duration::from_millis(500);

pub type Term = u64;

/// Runs `work` with Raft's timeouts drawn from `seed`.
#[cfg(test)]
pub fn seeded<F: Future>(seed: u64, work: F) -> impl Future<Output = F::Output> {
    types::Runtime::scope(seed, work)
}

pub struct Quorum {
    raft: Raft<Types, Machine>,
    registry: Arc<RwLock<Registry>>,
    config: QuorumConfig,
    operator: Operator,
    changing_members: tokio::sync::Mutex<()>,
}

impl Quorum {
    pub async fn start(
        config: QuorumConfig,
        store: Store,
        transport: Arc<dyn Transport>,
    ) -> io::Result<Self> {
        let timing = Config {
            heartbeat_interval: HEARTBEAT_MILLIS,
            election_timeout_min: ELECTION_MILLIS.0,
            election_timeout_max: ELECTION_MILLIS.1,
            // Or a controller that comes back from a pause would unseat a healthy leader.
            enable_pre_vote: Some(true),
            backoff: Some("100ms ...400ms".to_owned()),
            install_snapshot_timeout: SNAPSHOT_LIMIT.as_millis() as u64,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(config.snapshot_entries),
            max_in_snapshot_log_to_keep: config.snapshot_entries / 4,
            ..Config::default()
        };
        let timing = Arc::new(timing.validate().map_err(io::Error::other)?);
        let machine = Machine::load(store.clone())?;
        let (registry, network) = (Arc::clone(&machine.registry), Network(Arc::clone(&transport)));
        let raft = Raft::new(store.id, timing, network, store, machine).await;
        Ok(Self {
            raft: raft.map_err(io::Error::other)?,
            registry,
            config,
            operator: Operator(transport),
            changing_members: tokio::sync::Mutex::default(),
        })
    }

    /// Committed, but current only after [`Quorum::settle`].
    pub fn registry(&self) -> RwLockReadGuard<'_, Registry> {
        self.registry.read()
    }

    /// The term in which this controller believes that it leads.
    pub fn term_led(&self) -> Option<Term> {
        self.raft.as_leader().ok().map(|leader| leader.leader_id().term)
    }

    /// Proves that we lead, and waits until all that was proposed before is applied or can
    /// never be. So a read also tells the fate of a write whose answer was lost.
    pub async fn settle(&self) -> Result<Term, Refusal> {
        let settled = async {
            let term = self.term_led()?;
            self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
            let proposed = self.raft.with_raft_state(|state| state.log_ids.last().copied());
            let index = proposed.await.ok()?.map(|last| last.index);
            self.raft.wait(None).applied_index_at_least(index, "").await.ok()?;
            Some(term)
        };
        timeout(AGREEMENT_LIMIT, settled).await.ok().flatten().ok_or_else(not_leader)
    }

    pub async fn commit(&self, command: Command) -> Result<Verdict, Refusal> {
        match timeout(AGREEMENT_LIMIT, self.raft.client_write(command)).await {
            Ok(Ok(applied)) => Ok(applied.data),
            Ok(Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_)))) => Err(not_leader()),
            _ => Err(Refusal::system("the controllers have not agreed yet, and may still do so")),
        }
    }

    pub fn status(&self) -> Status {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let members = &metrics.membership_config;
        let seat = |id| members.get_node(&id).cloned();
        let sign_of_life = match metrics.state.is_leader() {
            true => metrics.last_quorum_acked,
            false => metrics.last_leader_contact,
        };
        let is_alone = members.voter_ids().eq([metrics.id]);
        let is_led = is_alone || sign_of_life.is_some_and(|time| time.elapsed() < LEADER_SILENCE);
        Status {
            id: metrics.id,
            seat: self.config.own.clone(),
            group: self.config.group.clone(),
            peers: self.config.peers.clone(),
            voters: members.voter_ids().filter_map(|id| Some((id, seat(id)?))).collect(),
            leader: metrics.current_leader.filter(|_| is_led).and_then(seat),
        }
    }

    /// Answers a message from another controller's Raft.
    pub async fn receive(&self, body: &[u8]) -> Result<Frame<'static>, Refusal> {
        network::receive(&self.raft, body).await
    }

    /// Ready when Raft has stopped, as it does after a failed write. Cancel safe.
    pub async fn failed(&self) -> io::Error {
        let mut metrics = self.raft.metrics();
        while metrics.borrow_watched().running_state.is_ok() && metrics.changed().await.is_ok() {}
        let cause = metrics.borrow_watched().running_state.clone().err();
        cause.map_or_else(|| io::Error::other("Raft has panicked"), io::Error::other)
    }

    /// Spares the others the wait for an election timeout.
    pub async fn hand_over(&self) {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let heard = metrics.heartbeat.unwrap_or_default();
        let others = metrics.membership_config.voter_ids().filter(|id| *id != metrics.id);
        let heir = others.filter_map(|id| Some((*(*heard.get(&id)?)?, id))).max();
        if let Some((_, heir)) = heir
            && self.raft.trigger().transfer_leader(heir).await.is_ok()
        {
            let _ = self.raft.wait(Some(HANDOVER_LIMIT)).current_leader(heir, "").await;
        }
    }

    pub async fn stop(&self) -> io::Result<()> {
        self.raft.shutdown().await.map_err(io::Error::other)
    }
}

fn not_leader() -> Refusal {
    Refusal::new(response::CONTROLLER_NOT_LEADER, "this controller does not lead a quorum")
}
