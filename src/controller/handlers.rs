//! The requests that a controller answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use sha1::{Digest, Sha1};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;

use super::decider::{Decider, View};
use super::election::Election;
use super::liveness::Life;
use super::operator::Operation;
use super::raft::AGREEMENT_LIMIT;
use super::registry::{Change, Group, Member, Rejection};
use super::transport::{pack, unpack};
use crate::protocol::controller::{
    AlterSet, ClaimId, Elect, Elected, Forget, GroupName, GroupState, GroupStates, Leadership,
    NextId, RegisterMember, Replica, SetAltered, SyncStateSet,
};
use crate::protocol::routing::BrokerData;
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::{Answer, ConnectionId, Replies, Session};

type Reply = Result<Frame<'static>, Refusal>;

pub struct ControllerSession {
    pub handlers: Arc<Handlers>,
    pub connection: ConnectionId,
    pub has_heartbeats: bool,
}

impl Session for ControllerSession {
    fn serve(&mut self, frame: &Frame<'_>, replies: &mut Replies) {
        self.has_heartbeats |= frame.code == request::BROKER_HEARTBEAT;
        replies.answer(frame.envelope, self.handlers.answer(frame, self.connection));
    }
}

impl Drop for ControllerSession {
    fn drop(&mut self) {
        if self.has_heartbeats {
            self.handlers.decider.disconnect(self.connection);
        }
    }
}

pub struct Handlers {
    pub decider: Decider,
    awaits_import: bool,
    /// Fair, so that a poll is answered after every change of a set that came before it.
    altering: Mutex<()>,
}

impl Handlers {
    pub fn new(decider: Decider, awaits_import: bool) -> Arc<Self> {
        Arc::new(Self { decider, awaits_import, altering: Mutex::default() })
    }

    pub fn answer(
        self: &Arc<Self>,
        frame: &Frame<'_>,
        connection: ConnectionId,
    ) -> Result<Answer, Refusal> {
        let settings = &self.decider.settings;
        match frame.code {
            request::BROKER_HEARTBEAT => {
                self.decider.hear(&frame.header()?, connection).map(|()| Frame::success().into())
            }
            request::CONTROLLER_GET_METADATA_INFO => Ok(self.leadership().into()),
            request::GET_CONTROLLER_CONFIG => Ok(settings.show()),
            request::UPDATE_CONTROLLER_CONFIG => {
                settings.change(&frame.body, |_| {}).map(Answer::later)
            }
            _ => {
                let (this, frame) = (Arc::clone(self), frame.clone().into_owned());
                Ok(Answer::later(async move { this.agree(&frame).await }))
            }
        }
    }

    /// The requests that wait for the quorum.
    async fn agree(&self, frame: &Frame<'_>) -> Reply {
        match frame.code {
            request::CONTROLLER_RAFT_MESSAGE => self.decider.quorum.receive(&frame.body).await,
            request::CONTROLLER_OPERATION => self.operate(unpack(&frame.body)?).await,
            request::CONTROLLER_GET_NEXT_BROKER_ID => self.next_id(frame.header()?).await,
            request::CONTROLLER_APPLY_BROKER_ID => self.claim(frame.header()?).await,
            request::CONTROLLER_REGISTER_BROKER => self.register(frame.header()?).await,
            request::CONTROLLER_ELECT_MASTER => self.elect(frame.header()?).await,
            request::CONTROLLER_GET_REPLICA_INFO => self.poll(frame.header()?).await,
            request::CONTROLLER_ALTER_SYNC_STATE_SET => {
                self.alter_set(frame.header()?, frame.json()?).await
            }
            request::CONTROLLER_GET_SYNC_STATE_DATA => self.group_states(frame.json()?).await,
            request::CLEAN_BROKER_DATA => self.forget(frame.header()?).await,
            code => Err(Refusal::unknown_request(code)),
        }
    }

    fn is_awaiting_import(&self) -> bool {
        let registry = self.decider.quorum.registry();
        self.awaits_import && !registry.has_imported && registry.groups.is_empty()
    }

    /// A look at the registry that is current.
    async fn read<T>(
        &self,
        at: impl FnOnce(&View<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.decider.settle().await?;
        if self.is_awaiting_import() {
            let cause = "this controller waits for `boostermq controller import`";
            return Err(Refusal::new(response::CONTROLLER_NOT_LEADER, cause));
        }
        self.decider.look(at)
    }

    /// For a change that leaves the group in place.
    async fn enact(&self, name: &str, change: Change) -> Result<Group, Refusal> {
        Ok(self.decider.enact(name, change).await?.ok_or(Rejection::UnknownGroup)?)
    }

    fn leadership(&self) -> Frame<'static> {
        let status = self.decider.quorum.status();
        // Brokers follow the first controller that names a leader, which may have to be Java's.
        let leader = status.leader.as_ref().filter(|_| !self.is_awaiting_import());
        let mut seats: BTreeSet<_> = status.voters.values().collect();
        if seats.is_empty() {
            seats.extend(&status.peers);
        }
        let peers: String =
            seats.iter().map(|seat| format!("{}:{};", seat.name, seat.address)).collect();
        Frame::success().with_header(&Leadership {
            group: Some(status.group.as_str()).filter(|group| !group.is_empty()),
            leader_id: leader.map(|leader| leader.name.as_str()),
            leader_address: leader.map(|leader| leader.address.as_str()),
            is_leader: leader.is_some_and(|leader| leader.name == status.seat.name),
            peers: &peers,
        })
    }

    async fn next_id(&self, GroupName { cluster, name }: GroupName<'_>) -> Reply {
        let last = self.read(|view| Ok(view.registry.group(name).map_or(0, |group| group.last_id)));
        Ok(Frame::success().with_header(&NextId { cluster, name, id: last.await? + 1 }))
    }

    async fn claim(&self, ClaimId { cluster, name, id, check_code }: ClaimId<'_>) -> Reply {
        self.read(|view| {
            let is_in_use = view.liveness.connected(name).next().is_some();
            if is_in_use && view.registry.group(name).is_err() {
                // It would become a second master beside the one that they have.
                let cause =
                    "brokers of this group run with ids from another controller; import those";
                return Err(Refusal::new(response::CONTROLLER_BROKER_ID_INVALID, cause));
            }
            Ok(())
        })
        .await?;
        let address = check_code.split(';').next().unwrap_or_default().to_owned();
        let member = Member { address, claim: Some(Sha1::digest(check_code).into()) };
        self.enact(name, Change::Claim { cluster: cluster.to_owned(), id, member }).await?;
        Ok(Frame::success().with_header(&GroupName { cluster, name }))
    }

    async fn register(&self, request: RegisterMember<'_>) -> Reply {
        let RegisterMember { cluster, name, id, address } = request;
        let moved = Change::Move { id, address: address.to_owned() };
        let resignation = self.read(|view| {
            view.registry.judge(name, &moved)?;
            Ok(view.election(name)?.on_registration(id, address))
        });
        if let Some(resignation) = resignation.await? {
            self.enact(name, resignation).await?;
        }
        self.enact(name, moved).await?;
        self.decider.look(|view| {
            let election = view.election(name)?;
            let master = election.has_master().then(|| election.group.master_fields());
            let reply = Frame::success().with_header(&GroupName { cluster, name });
            reply.with_header(&master.unwrap_or_default()).with_json(&election.group.set)
        })
    }

    async fn elect(&self, Elect { name, id, designate, .. }: Elect<'_>) -> Reply {
        let id = id.and_then(|id| u64::try_from(id).ok());
        let choose = |view: &View<'_>| {
            let election = view.election(name)?;
            let change = match id.filter(|_| designate) {
                Some(id) => election.designate(id),
                None => election.asked_by(id),
            };
            Ok((change?, election.group.clone()))
        };
        let (mut change, mut group) = self.read(choose).await?;
        let mut reply = Frame::new(response::CONTROLLER_MASTER_STILL_EXIST)
            .with_remark("the master is alive, and stays");
        let mut retries = 0..3;
        while let Some(election) = change {
            match self.enact(name, election).await {
                Ok(elected) => (change, group, reply) = (None, elected, Frame::success()),
                // Most likely our own election came first. A refusal would cost a Java broker 5 s.
                Err(refusal) if is_overtaken(&refusal) && retries.next().is_some() => {
                    (change, group) = self.read(choose).await?;
                }
                Err(refusal) => return Err(refusal),
            }
        }
        let members = BrokerData {
            broker_addrs: group.members.iter().map(|(id, it)| (*id, it.address.clone())).collect(),
            broker_name: name.to_owned(),
            cluster: group.cluster.clone(),
            ..BrokerData::default()
        };
        let reply = reply.with_header(&group.master_fields());
        reply.with_json(&Elected {
            broker_member_group: Some(members),
            sync_state_set: group.set.members,
        })
    }

    async fn after_earlier_alterations(&self) -> Result<MutexGuard<'_, ()>, Refusal> {
        timeout(AGREEMENT_LIMIT, self.altering.lock()).await.map_err(|_| {
            Refusal::new(response::SYSTEM_BUSY, "earlier changes of sets still wait for the quorum")
        })
    }

    async fn poll(&self, GroupName { name, .. }: GroupName<'_>) -> Reply {
        drop(self.after_earlier_alterations().await?);
        self.read(|view| {
            let group = view.registry.group(name).map_err(|unknown| {
                Refusal::new(response::CONTROLLER_BROKER_METADATA_NOT_EXIST, unknown)
            })?;
            Frame::success().with_header(&group.master_fields()).with_json(&group.set)
        })
        .await
    }

    async fn alter_set(&self, request: AlterSet<'_>, set: SyncStateSet) -> Reply {
        let AlterSet { name, master_id: master, master_epoch } = request;
        let _altering = self.after_earlier_alterations().await?;
        let seen = (master_epoch, set.epoch);
        let change = Change::AlterSet { master, members: set.members, seen };
        // Unlike Java we take a dead member: its master awaits it, and can always settle an
        // unanswered proposal by repeating it.
        self.read(|view| {
            let unknown =
                |cause| Refusal::new(response::CONTROLLER_ALTER_SYNC_STATE_SET_FAILED, cause);
            view.registry.group(name).map(drop).map_err(unknown)
        })
        .await?;
        let set = self.enact(name, change).await?.set;
        Frame::success().with_header(&SetAltered { set_epoch: set.epoch }).with_json(&set)
    }

    async fn group_states(&self, names: BTreeSet<String>) -> Reply {
        let groups = self.read(|view| {
            let known = names.iter().filter_map(|name| view.election(name).ok());
            Ok(known.map(|election| (election.name.to_owned(), state_of(election))).collect())
        });
        Frame::success().with_json(&GroupStates { groups: groups.await? })
    }

    async fn forget(&self, Forget { name, ids, even_if_alive, .. }: Forget<'_>) -> Reply {
        let refuse =
            |cause: String| Refusal::new(response::CONTROLLER_INVALID_CLEAN_BROKER_METADATA, cause);
        let ids = ids.unwrap_or_default().split_terminator(';').map(|id| id.trim().parse());
        let ids: BTreeSet<u64> = ids
            .collect::<Result<_, _>>()
            .map_err(|_| refuse("expected broker ids, separated by ;".to_owned()))?;
        let change = self.read(|view| {
            let election = view.election(name).map_err(|unknown| refuse(unknown.to_string()))?;
            let Group { members, master, .. } = election.group;
            let is_alive = |id: &u64| *master == Some(*id) || election.life(*id) == Life::Alive;
            let named = members.keys().copied().filter(|id| ids.is_empty() || ids.contains(id));
            let named: BTreeSet<_> = named.collect();
            match named.iter().find(|id| is_alive(id) && !even_if_alive) {
                Some(id) => Err(refuse(format!("broker {id} is still alive"))),
                None => Ok(Change::Forget { ids: named, seen: election.group.epochs() }),
            }
        });
        self.decider.enact(name, change.await?).await.map(|_| Frame::success())
    }

    async fn operate(&self, operation: Operation) -> Reply {
        let quorum = &self.decider.quorum;
        match operation {
            Operation::Status => pack(response::SUCCESS, &quorum.status()),
            Operation::Add(seat) => pack(response::SUCCESS, &quorum.admit(seat, true).await?),
            Operation::Rejoin(seat) => pack(response::SUCCESS, &quorum.admit(seat, false).await?),
            Operation::Remove(name) => pack(response::SUCCESS, &quorum.remove(&name).await?),
            Operation::Import(name, group) => {
                pack(response::SUCCESS, &self.import(&name, group).await?)
            }
        }
    }

    /// Says whether the group was new, so that an import that was cut short can be repeated.
    async fn import(&self, name: &str, group: Group) -> Result<bool, Refusal> {
        self.decider.settle().await?;
        let is_new = self.decider.look(|View { registry, liveness, .. }| {
            if let Ok(known) = registry.group(name) {
                let is_imported = known.exported_at == group.exported_at;
                return is_imported.then_some(false).ok_or(Rejection::GroupExists.into());
            }
            liveness
                .connected(name)
                .find(|id| !group.members.contains_key(id))
                .map_or(Ok(true), |id| {
                    Err(Refusal::invalid(format_args!("broker {id} has joined since the export")))
                })
        })?;
        if is_new {
            self.enact(name, Change::Import(group)).await?;
        }
        Ok(is_new)
    }
}

fn is_overtaken(refusal: &Refusal) -> bool {
    [response::CONTROLLER_FENCED_MASTER_EPOCH, response::CONTROLLER_FENCED_SYNC_STATE_SET_EPOCH]
        .contains(&refusal.code)
}

fn state_of(election: Election<'_>) -> GroupState {
    let group = election.group;
    let replicas = group.members.iter().map(|(&id, member)| Replica {
        alive: election.life(id) == Life::Alive,
        broker_address: member.address.clone(),
        broker_id: id,
        broker_name: election.name.to_owned(),
    });
    let (in_sync_replicas, not_in_sync_replicas) =
        replicas.partition(|replica| group.set.members.contains(&replica.broker_id));
    GroupState {
        in_sync_replicas,
        master_address: group.master_fields().address.map(str::to_owned),
        master_broker_id: group.master,
        master_epoch: group.master_epoch,
        not_in_sync_replicas,
        sync_state_set_epoch: group.set.epoch,
    }
}
