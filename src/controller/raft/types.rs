//! What openraft is told about us.

use crate::config::Seat;
use crate::controller::registry::{Command, Verdict};

/// Drawn when a store is made. A controller that lost its store is thus a stranger to the
/// quorum, and cannot vote or acknowledge in the name of what it has forgotten.
pub type NodeId = u64;

#[cfg(not(test))]
pub type Runtime = openraft::TokioRuntime;
/// Takes election timeouts from a simulation's seed.
#[cfg(test)]
pub type Runtime = openraft::rt::deterministic_rng::DeterministicRng<openraft::TokioRuntime>;

openraft::declare_raft_types!(
    pub Types: D = Command, R = Verdict, NodeId = NodeId, Node = Seat, AsyncRuntime = Runtime
);
