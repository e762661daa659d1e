//! Raft's messages, as requests on the controller's one port.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{Raft, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::machine::{Machine, Snapshot};
use super::types::{NodeId, Types};
use crate::config::Seat;
use crate::controller::registry::Registry;
use crate::controller::transport::{Transport, pack, unpack};
use crate::protocol::{Frame, Refusal, request, response};

/// Longer than openraft asks for: on a busy machine a late answer is better than a new try.
const CALL_LIMIT: Duration = Duration::from_secs(1);
pub const SNAPSHOT_LIMIT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Registry),
    TransferLeader(TransferLeaderRequest<Types>),
}

/// `AppendResult`, which openraft leaves to us to encode.
#[derive(Serialize, Deserialize)]
enum Appended {
    UpTo(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>, Option<Vec<LogIdOf<Types>>>),
    HigherVote(VoteOf<Types>),
}

pub async fn receive(raft: &Raft<Types, Machine>, body: &[u8]) -> Result<Frame<'static>, Refusal> {
    fn reply(
        outcome: Result<impl Serialize, impl std::error::Error>,
    ) -> Result<Frame<'static>, Refusal> {
        pack(response::SUCCESS, &outcome.map_err(Refusal::system)?)
    }

    let (addressee, message): (NodeId, Message) = unpack(body)?;
    if addressee != *raft.node_id() {
        return Err(Refusal::invalid("this controller has another store than the one it had"));
    }
    match message {
        Message::Append(entries) => {
            reply(raft.append_entries(entries).await.map(|result| match result {
                Ok(last) => Appended::UpTo(last),
                Err(AppendError::Conflict { log_id, hint }) => {
                    Appended::Conflict(log_id, hint.map(|hint| hint.log_ids))
                }
                Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
            }))
        }
        Message::PreVote(vote) => reply(raft.pre_vote(vote).await),
        Message::Vote(vote) => reply(raft.vote(vote).await),
        Message::Snapshot(vote, meta, snapshot) => {
            reply(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await)
        }
        Message::TransferLeader(transfer) => reply(raft.handle_transfer_leader(transfer).await),
    }
}

pub struct Network(pub Arc<dyn Transport>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, id: NodeId, seat: &Seat) -> Link {
        Link { transport: Arc::clone(&self.0), id, seat: seat.clone(), is_working: false }
    }
}

pub struct Link {
    transport: Arc<dyn Transport>,
    id: NodeId,
    seat: Seat,
    is_working: bool,
}

impl Link {
    async fn send<R: DeserializeOwned>(
        &mut self,
        message: Message,
    ) -> Result<R, Unreachable<Types>> {
        let limit =
            if matches!(message, Message::Snapshot(..)) { SNAPSHOT_LIMIT } else { CALL_LIMIT };
        let request = pack(request::CONTROLLER_RAFT_MESSAGE, &(self.id, message));
        let reply = self.transport.exchange(&self.seat.address, request, limit).await;
        let was_working = std::mem::replace(&mut self.is_working, reply.is_ok());
        reply.map_err(|error| {
            if was_working {
                tracing::warn!(controller = ?self.seat.name, cause = ?error.to_string(), "lost touch");
            }
            Unreachable::new(&error)
        })
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Registry;

    async fn append_entries(
        &mut self,
        entries: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(match self.send(Message::Append(entries)).await? {
            Appended::UpTo(last) => Ok(last),
            Appended::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    async fn pre_vote(
        &mut self,
        vote: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::PreVote(vote)).await?)
    }

    async fn vote(
        &mut self,
        vote: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::Vote(vote)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            reply = self.send(Message::Snapshot(vote, meta, snapshot)) => Ok(reply?),
        }
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::TransferLeader(transfer)).await?)
    }
}
