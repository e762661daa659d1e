//! What the controllers agree on: each group's members, master and sync-state set.
//!
//! Invariant: a change is judged by nothing but the registry and the change itself, so every
//! controller comes to the same verdict. Epochs only rise, a master is in its set, and an id is
//! given out once. These types are the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clock::EpochMillis;
use crate::config::port_of;
use crate::protocol::controller::{Master, SyncStateSet};
use crate::protocol::{Refusal, response};

/// With these two bounds a snapshot always fits in one frame.
pub const MAX_GROUPS: usize = 1024;
pub const MAX_MEMBERS: usize = 32;
const MAX_NAME_BYTES: usize = 127;
/// For ids and epochs that come from outside. Java's end at twice this.
const MAX_NUMBER: u64 = 1 << 30;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registry {
    pub groups: BTreeMap<String, Group>,
    pub has_imported: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub cluster: String,
    pub members: BTreeMap<u64, Member>,
    pub last_id: u64,
    pub master: Option<u64>,
    /// 0 before the first election.
    pub master_epoch: u32,
    pub set: SyncStateSet,
    /// When the export was made that it came from, which tells a repeated import from another.
    pub exported_at: Option<EpochMillis>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub address: String,
    /// The SHA-1 of the code that its id was claimed with. Java does not give those away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<[u8; 20]>,
}

/// The master's epoch and the set's, as they were when a change was decided on.
pub type Epochs = (u32, u32);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    pub group: String,
    pub change: Change,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    Claim {
        cluster: String,
        id: u64,
        member: Member,
    },
    Move {
        id: u64,
        address: String,
    },
    /// Without a master, it ends the term of the last one.
    Elect {
        master: Option<u64>,
        unclean: bool,
        seen: Epochs,
    },
    AlterSet {
        master: u64,
        members: BTreeSet<u64>,
        seen: Epochs,
    },
    Forget {
        ids: BTreeSet<u64>,
        seen: Epochs,
    },
    Import(Group),
}

/// The group after a change, if anything is left of it.
pub type Verdict = Result<Option<Group>, Rejection>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    #[error("the controller knows no such broker group")]
    UnknownGroup,
    #[error("the group has no broker with id {0}")]
    UnknownMember(u64),
    #[error("the set names id {0}, which the group does not have")]
    UnknownReplica(u64),
    #[error("broker id {0} is not free")]
    IdTaken(u64),
    #[error("broker {0} is not the master")]
    NotMaster(u64),
    #[error("the master epoch is now {0}")]
    StaleMasterEpoch(u32),
    #[error("the epoch of the sync-state set is now {0}")]
    StaleSetEpoch(u32),
    #[error("a new sync-state set must differ from the old one, and hold the master")]
    PointlessSet,
    #[error("broker {0} is not in the sync-state set")]
    OutOfSync(u64),
    #[error(
        "the controllers already have this group; if that is from an earlier time, delete their stores"
    )]
    GroupExists,
    #[error(
        "the limits are {MAX_GROUPS} groups and {MAX_MEMBERS} brokers in each; make room with cleanBrokerMetadata"
    )]
    Full,
    #[error("{0}")]
    Malformed(String),
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        let code = match rejection {
            Rejection::UnknownGroup | Rejection::UnknownMember(_) => {
                response::CONTROLLER_BROKER_NEED_TO_BE_REGISTERED
            }
            Rejection::UnknownReplica(_) => response::CONTROLLER_INVALID_REPLICAS,
            Rejection::IdTaken(_) => response::CONTROLLER_BROKER_ID_INVALID,
            Rejection::NotMaster(_) => response::CONTROLLER_INVALID_MASTER,
            Rejection::StaleMasterEpoch(_) => response::CONTROLLER_FENCED_MASTER_EPOCH,
            Rejection::StaleSetEpoch(_) => response::CONTROLLER_FENCED_SYNC_STATE_SET_EPOCH,
            Rejection::PointlessSet => response::CONTROLLER_ALTER_SYNC_STATE_SET_FAILED,
            Rejection::OutOfSync(_) => response::CONTROLLER_ELECT_MASTER_FAILED,
            Rejection::GroupExists | Rejection::Full | Rejection::Malformed(_) => {
                response::CONTROLLER_INVALID_REQUEST
            }
        };
        Refusal::new(code, rejection)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self:?}")
    }
}

pub fn check_name(name: &str) -> Result<(), Rejection> {
    let is_legal = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    ensure(is_legal, || {
        let rule = format_args!("1 to {MAX_NAME_BYTES} bytes without control characters");
        Rejection::Malformed(format!("a name must have {rule}, unlike {name:?}"))
    })
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> Rejection) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Registry {
    pub fn group(&self, name: &str) -> Result<&Group, Rejection> {
        self.groups.get(name).ok_or(Rejection::UnknownGroup)
    }

    pub fn has_member(&self, name: &str, id: u64) -> bool {
        self.groups.get(name).is_some_and(|group| group.members.contains_key(&id))
    }

    /// What `apply` would make of the group.
    pub fn judge(&self, name: &str, change: &Change) -> Verdict {
        let group = match (self.groups.get(name), change) {
            (Some(group), _) => group.clone().changed(change)?,
            (None, Change::Claim { id: id @ (0 | 2..), .. }) => {
                return Err(Rejection::IdTaken(*id));
            }
            (None, Change::Claim { cluster, .. }) => {
                Group { cluster: cluster.clone(), ..Group::default() }.changed(change)?
            }
            (None, Change::Import(group)) => group.clone().checked_import()?,
            (None, _) => return Err(Rejection::UnknownGroup),
        };
        let has_room = self.groups.contains_key(name) || self.groups.len() < MAX_GROUPS;
        ensure(has_room && group.members.len() <= MAX_MEMBERS, || Rejection::Full)?;
        check_name(name).and(check_name(&group.cluster))?;
        for Member { address, .. } in group.members.values() {
            ensure(port_of(address).is_some(), || {
                Rejection::Malformed(format!("{address:?} is no HOST:PORT"))
            })?;
        }
        Ok(Some(group).filter(|group| !group.members.is_empty()))
    }

    pub fn apply(&mut self, Command { group: name, change }: Command) -> Verdict {
        let group = self.judge(&name, &change)?;
        self.has_imported |= matches!(change, Change::Import(_));
        match &group {
            Some(group) => self.groups.insert(name, group.clone()),
            None => self.groups.remove(&name),
        };
        Ok(group)
    }
}

impl Group {
    pub fn epochs(&self) -> Epochs {
        (self.master_epoch, self.set.epoch)
    }

    pub fn master_fields(&self) -> Master<'_> {
        let member = self.master.and_then(|id| self.members.get(&id));
        Master {
            id: self.master,
            address: member.map(|member| member.address.as_str()),
            epoch: Some(self.master_epoch),
            set_epoch: Some(self.set.epoch),
        }
    }

    fn changed(mut self, change: &Change) -> Result<Self, Rejection> {
        match *change {
            Change::Claim { id, ref member, .. } => {
                if self.members.get(&id).is_none_or(|holder| holder.claim != member.claim) {
                    ensure(self.last_id < id && id < MAX_NUMBER, || Rejection::IdTaken(id))?;
                    self.members.insert(id, member.clone());
                    self.last_id = id;
                }
            }
            Change::Move { id, ref address } => {
                let member = self.members.get_mut(&id).ok_or(Rejection::UnknownMember(id))?;
                member.address.clone_from(address);
            }
            Change::Elect { master, unclean, seen } => {
                self.compare(seen)?;
                if let Some(id) = master {
                    ensure(self.members.contains_key(&id), || Rejection::UnknownMember(id))?;
                    let is_eligible = self.set.members.contains(&id) || self.master_epoch == 0;
                    ensure(is_eligible || unclean, || Rejection::OutOfSync(id))?;
                    self.replace_set([id].into());
                }
                (self.master, self.master_epoch) = (master, self.master_epoch + 1);
            }
            Change::AlterSet { master, ref members, seen } => {
                // In Java's order, which decides the code when several things are wrong.
                ensure(*members != self.set.members, || Rejection::PointlessSet)?;
                ensure(self.master == Some(master), || Rejection::NotMaster(master))?;
                self.compare(seen)?;
                self.check_replicas(members)?;
                ensure(members.contains(&master), || Rejection::PointlessSet)?;
                self.replace_set(members.clone());
            }
            Change::Forget { ref ids, seen } => {
                self.compare(seen)?;
                self.members.retain(|id, _| !ids.contains(id));
                if !self.set.members.is_disjoint(ids) {
                    self.replace_set(&self.set.members - ids);
                }
                if self.master.take_if(|master| ids.contains(master)).is_some() {
                    self.master_epoch += 1;
                }
            }
            Change::Import(_) => return Err(Rejection::GroupExists),
        }
        Ok(self)
    }

    fn checked_import(self) -> Result<Self, Rejection> {
        self.check_replicas(&self.set.members)?;
        let is_sound = self.master.is_some_and(|master| self.set.members.contains(&master))
            && self.members.keys().all(|id| (1..=self.last_id).contains(id))
            && [self.last_id, self.master_epoch.into(), self.set.epoch.into()]
                .iter()
                .all(|number| (1..MAX_NUMBER).contains(number));
        let rule = "an imported group needs a master in its set, and ids and epochs in range";
        ensure(is_sound, || Rejection::Malformed(rule.to_owned())).map(|()| self)
    }

    fn check_replicas(&self, ids: &BTreeSet<u64>) -> Result<(), Rejection> {
        let unknown = ids.iter().find(|id| !self.members.contains_key(id));
        unknown.map_or(Ok(()), |id| Err(Rejection::UnknownReplica(*id)))
    }

    fn compare(&self, (master_epoch, set_epoch): Epochs) -> Result<(), Rejection> {
        ensure(master_epoch == self.master_epoch, || {
            Rejection::StaleMasterEpoch(self.master_epoch)
        })?;
        ensure(set_epoch == self.set.epoch, || Rejection::StaleSetEpoch(self.set.epoch))
    }

    fn replace_set(&mut self, members: BTreeSet<u64>) {
        self.set = SyncStateSet { members, epoch: self.set.epoch + 1 };
    }
}
