//! Founding the quorum, and changing who is in it.
//!
//! Invariant: a quorum is founded only when every controller of the file says that it knows of
//! none. So those that lost their stores cannot outvote one that is merely away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::Quorum;
use super::types::NodeId;
use crate::config::{MAX_CONTROLLERS, Seat};
use crate::controller::operator::{OPERATION_LIMIT, Operation, Status};
use crate::protocol::Refusal;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Enough for most. A larger snapshot goes on arriving, and a later try finds it there.
const REJOIN_LIMIT: Duration = Duration::from_secs(3);

impl Quorum {
    /// Sees to it, for ever, that this controller has its vote.
    pub async fn keep_seat(&self) {
        let mut last_obstacle = String::new();
        loop {
            let members = self.raft.metrics().borrow_watched().membership_config.clone();
            let is_seated = members.get_joint_config().len() == 1
                && self.status().voters.get(self.raft.node_id()) == Some(&self.config.own);
            if !is_seated && let Err(obstacle) = self.seek_seat().await {
                if obstacle != last_obstacle {
                    tracing::warn!(?obstacle, "not in a quorum yet");
                }
                last_obstacle = obstacle;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn seek_seat(&self) -> Result<(), String> {
        let own = self.status();
        let (id, is_blank) = (own.id, own.voters.is_empty());
        let others = self.config.peers.iter().filter(|seat| **seat != own.seat);
        let mut answers = join_all(others.map(|seat| self.status_of(seat))).await;
        answers.push(Ok(own));
        if is_blank && answers.iter().flatten().any(|status| status.voters.contains_key(&id)) {
            // We are a founder, and the log is on its way.
            return Ok(());
        }
        if answers.iter().flatten().any(|status| !status.voters.is_empty()) {
            let leader = answers.iter().flatten().find_map(|status| status.leader.as_ref());
            let leader = leader.ok_or("a quorum exists, but has no leader")?;
            let rejoin = Operation::Rejoin(self.config.own.clone());
            let reply = timeout(REJOIN_LIMIT, self.operator.perform(leader, &rejoin)).await;
            let reply = reply.map_err(|_| "still catching up with the leader")?;
            return reply.map_err(|error| error.to_string());
        }
        let mut founders = BTreeMap::new();
        for answer in answers {
            let status = answer.map_err(|cause| format!("the first start needs all: {cause}"))?;
            if status.peers != self.config.peers {
                return Err(format!("the file of {} lists other controllers", status.seat));
            }
            founders.insert(status.id, status.seat);
        }
        // One founds for all, so that no two start from different lists of stores.
        if self.config.peers.first() == Some(&self.config.own) {
            self.raft.initialize(founders).await.map_err(|error| error.to_string())?;
            tracing::info!("founded the quorum");
        }
        Ok(())
    }

    async fn status_of(&self, seat: &Seat) -> Result<Status, String> {
        let status = self.operator.status(&seat.address).await;
        let status = status.map_err(|error| format!("{seat} does not answer: {error}"))?;
        if status.seat != *seat || status.group != self.config.group {
            let (found, group) = (status.seat, status.group);
            return Err(format!("where {seat} should be, there is {found} of group {group:?}"));
        }
        Ok(status)
    }

    /// Gives `seat` a vote, in place of any member of its name. Unless an operator asks, that
    /// member must be there, with the same store or the same address.
    pub async fn admit(&self, seat: Seat, by_operator: bool) -> Result<(), Refusal> {
        let seat: Seat = seat.to_string().parse().map_err(Refusal::invalid)?;
        self.change_members(async |voters| {
            let is_named = voters.values().any(|voter| voter.name == seat.name);
            if !is_named && !by_operator {
                return Err(format!("it is no member; run `boostermq controller add {seat}`"));
            }
            if !is_named && self.config.peers.len() == 1 {
                // With that file and an empty store it would found a second quorum.
                return Err(format!("first list {seat} in the leader's file, and restart it"));
            }
            let newcomer = self.status_of(&seat).await?;
            let is_known =
                voters.contains_key(&newcomer.id) || voters.values().any(|voter| *voter == seat);
            if !is_known && !by_operator {
                return Err(format!(
                    "its store and address are new; run `boostermq controller add {seat}`"
                ));
            }
            let knows_us = newcomer.voters.keys().any(|id| voters.contains_key(id));
            if !newcomer.voters.is_empty() && !knows_us {
                return Err(format!("{seat} belongs to another quorum; delete its store first"));
            }
            voters.retain(|_, voter| voter.name != seat.name);
            voters.insert(newcomer.id, seat.clone());
            if voters.len() > MAX_CONTROLLERS {
                return Err(format!("a quorum has at most {MAX_CONTROLLERS} controllers"));
            }
            self.catch_up(newcomer.id, &seat).await
        })
        .await
    }

    pub async fn remove(&self, name: &str) -> Result<(), Refusal> {
        self.change_members(async |voters| {
            if voters.extract_if(.., |_, voter| voter.name == name).count() == 0 {
                return Err(format!("no controller is named {name:?}"));
            }
            let answers = join_all(voters.values().map(|seat| self.status_of(seat))).await;
            let present = answers.iter().flatten().filter(|status| voters.contains_key(&status.id));
            match 2 * present.count() > voters.len() {
                true => Ok(()),
                false => Err("too few of the others answer to make a quorum".to_owned()),
            }
        })
        .await
    }

    /// As a learner, so that the quorum does not depend on it before it has the log.
    async fn catch_up(&self, id: NodeId, seat: &Seat) -> Result<(), String> {
        let node = ChangeMembers::SetNodes([(id, seat.clone())].into());
        let added = self.raft.change_membership(node, true).await;
        let added = added.map_err(|error| error.to_string())?.log_id;
        let has_it = |metrics: &openraft::RaftMetrics<_>| {
            let Some(progress) = &metrics.replication else { return true };
            progress.get(&id).is_some_and(|matched| *matched >= Some(added))
        };
        let caught_up = self.raft.wait(None).metrics(has_it, "").await;
        caught_up.map(drop).map_err(|error| error.to_string())
    }

    async fn change_members(
        &self,
        edit: impl AsyncFnOnce(&mut BTreeMap<NodeId, Seat>) -> Result<(), String>,
    ) -> Result<(), Refusal> {
        let change = async {
            let _alone = self.changing_members.lock().await;
            self.settle().await?;
            let members = self.raft.metrics().borrow_watched().membership_config.clone();
            // Of a change that was cut short, this takes the goal.
            let goal = members.get_joint_config().last().into_iter().flatten();
            let mut voters: BTreeMap<_, _> =
                goal.filter_map(|id| Some((*id, members.get_node(id)?.clone()))).collect();
            edit(&mut voters).await.map_err(Refusal::invalid)?;
            let ids: BTreeSet<_> = voters.keys().copied().collect();
            // Learners remain of newcomers that never caught up.
            let strays = members.membership().non_write_voter_ids().filter(|id| !ids.contains(id));
            let changes = vec![
                ChangeMembers::RemoveNodes(strays.collect()),
                ChangeMembers::ReplaceAllVoters(ids),
            ];
            let changed = self.raft.change_membership(ChangeMembers::Batch(changes), false).await;
            changed.map_err(Refusal::system)?;
            tracing::info!(members = ?Vec::from_iter(voters.values().map(Seat::to_string)), "changed the quorum");
            Ok(())
        };
        let outcome = timeout(OPERATION_LIMIT, change).await;
        outcome.map_err(|_| Refusal::system("the change of members is not done yet; try again"))?
    }
}
