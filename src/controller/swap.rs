//! Taking over from Java's controllers while the brokers keep serving.
//!
//! Java's may go on deciding after the export, so no role or set in it is believed. Once they
//! are stopped, roles stand still and the brokers themselves say who is master. The import is
//! then a re-election of that master: it starts as the only one in its set, under epochs above
//! any that Java can have given out, and takes its slaves back as they report.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::operator::{Operation, Operator};
use super::registry::{Group, Member};
use crate::acl::Signer;
use crate::clock::now_ms;
use crate::config::Seat;
use crate::protocol::controller::{
    BrokerEpochs, GroupName, GroupState, GroupStates, Leadership, NextId, SyncStateSet,
};
use crate::protocol::metadata::MASTER_ID;
use crate::protocol::routing::ClusterInfo;
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::CallError;

const FORMAT: u32 = 1;
const CALL_LIMIT: Duration = Duration::from_secs(5);
/// More elections or changes of a set than Java makes between an export and its stop.
const EPOCH_LEAP: u32 = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum SwapError {
    #[error("no {0} answers as it should: {1}")]
    Unanswered(&'static str, String),
    #[error("the controllers know none of the nameserver's brokers")]
    NoGroups,
    #[error("the controllers know no group {0:?}")]
    UnknownGroup(String),
    #[error("the export has format {0}, and this release reads {FORMAT}")]
    Format(u32),
    #[error("the Java controller at {0} still runs; stop all of them first")]
    JavaRuns(String),
    #[error(
        "cannot tell the master of {group:?}: {cause}. Nothing was imported. Start Java's controllers again and export anew, or name the master with --master"
    )]
    UnclearMaster { group: String, cause: String },
    #[error(transparent)]
    Call(#[from] CallError),
}

impl From<Refusal> for SwapError {
    fn from(refusal: Refusal) -> Self {
        Self::Call(refusal.into())
    }
}

/// What a quorum of controllers knew at one time.
#[derive(Debug, Serialize, Deserialize)]
pub struct Export {
    format: u32,
    pub controllers: Vec<String>,
    pub groups: BTreeMap<String, Group>,
}

impl Operator {
    async fn ask(
        &self,
        address: &str,
        request: Frame<'static>,
    ) -> Result<Frame<'static>, CallError> {
        Ok(self.0.call(address, request, CALL_LIMIT).await?.accepted()?)
    }

    /// What `read` makes of the first reply that suits it.
    async fn ask_any<T>(
        &self,
        (kind, addresses): (&'static str, &[String]),
        code: i32,
        read: impl Fn(Frame<'static>) -> Result<T, Refusal>,
    ) -> Result<T, SwapError> {
        let mut causes = Vec::new();
        for address in addresses {
            match self.ask(address, Frame::new(code)).await.and_then(|reply| Ok(read(reply)?)) {
                Ok(found) => return Ok(found),
                Err(error) => causes.push(error.to_string()),
            }
        }
        Err(SwapError::Unanswered(kind, causes.join("; ")))
    }

    /// Java's controllers cannot list their groups, so the names come from a nameserver.
    pub async fn export(
        &self,
        controllers: &[String],
        nameservers: &[String],
    ) -> Result<Export, SwapError> {
        let code = request::GET_BROKER_CLUSTER_INFO;
        let brokers: ClusterInfo =
            self.ask_any(("nameserver", nameservers), code, |reply| reply.json()).await?;
        let code = request::CONTROLLER_GET_METADATA_INFO;
        let (leader, controllers) = self
            .ask_any(("controller", controllers), code, |reply| {
                let Leadership { leader_address, peers, .. } = reply.header()?;
                let leader = leader_address.ok_or(Refusal::system("it knows of no leader"))?;
                Ok((leader.to_owned(), peers.split_terminator(';').map(address_in).collect()))
            })
            .await?;
        let names = Vec::from_iter(brokers.broker_addr_table.keys());
        if names.is_empty() {
            return Err(SwapError::NoGroups);
        }
        let request = Frame::new(request::CONTROLLER_GET_SYNC_STATE_DATA).with_json(&names)?;
        let mut states: GroupStates = self.ask(&leader, request).await?.json()?;
        let mut groups = BTreeMap::new();
        for (name, broker) in &brokers.broker_addr_table {
            let Some(state) = states.groups.remove(name) else { continue };
            let request = Frame::new(request::CONTROLLER_GET_NEXT_BROKER_ID)
                .with_header(&GroupName { cluster: &broker.cluster, name });
            let next_id = self.ask(&leader, request).await?.header::<NextId>()?.id;
            groups.insert(name.clone(), group_of(state, &broker.cluster, next_id));
        }
        if groups.is_empty() {
            return Err(SwapError::NoGroups);
        }
        Ok(Export { format: FORMAT, controllers, groups })
    }

    /// Makes an export ready for [`Operator::import`]. `masters` are on the operator's word.
    pub async fn confirm(
        &self,
        mut export: Export,
        masters: &BTreeMap<String, u64>,
        signer: &Signer,
    ) -> Result<BTreeMap<String, Group>, SwapError> {
        if export.format != FORMAT {
            return Err(SwapError::Format(export.format));
        }
        if let Some(name) = masters.keys().find(|name| !export.groups.contains_key(*name)) {
            return Err(SwapError::UnknownGroup(name.clone()));
        }
        for address in &export.controllers {
            // Java's refuses the request. One that is frozen takes the connection, and may wake.
            if let Err(CallError::Refused(_) | CallError::Timeout(..)) = self.status(address).await
            {
                return Err(SwapError::JavaRuns(address.clone()));
            }
        }
        for (name, group) in &mut export.groups {
            let reports = self.reports(name, group, signer).await;
            let master = match masters.get(name) {
                Some(master) => *master,
                None => sole_master(&reports)
                    .map_err(|cause| SwapError::UnclearMaster { group: name.clone(), cause })?,
            };
            let seen =
                reports.values().flatten().map(last_epoch).fold(group.master_epoch, u32::max);
            (group.master, group.master_epoch) = (Some(master), seen.saturating_add(EPOCH_LEAP));
            let epoch = group.set.epoch.saturating_add(EPOCH_LEAP);
            group.set = SyncStateSet { members: [master].into(), epoch };
        }
        Ok(export.groups)
    }

    /// Says whether the group was new to the controllers.
    pub async fn import(
        &self,
        leader: &Seat,
        name: &str,
        group: &Group,
    ) -> Result<bool, CallError> {
        self.perform(leader, &Operation::Import(name.to_owned(), group.clone())).await
    }

    async fn reports(&self, name: &str, group: &Group, signer: &Signer) -> Reports {
        let ask = async |(id, Member { address, .. }): (&u64, &Member)| {
            let request = signer.sign(Frame::new(request::GET_BROKER_EPOCH_CACHE));
            let report = async { Ok(self.ask(address, request).await?.json::<BrokerEpochs>()?) };
            let report = report.await.map_err(|error: CallError| error.to_string());
            let checked = report.and_then(|report| match report.broker_name == name {
                true => Ok(report),
                false => Err(format!("{address} belongs to {:?}", report.broker_name)),
            });
            (*id, checked)
        };
        join_all(group.members.iter().map(ask)).await.into_iter().collect()
    }
}

type Reports = BTreeMap<u64, Result<BrokerEpochs, String>>;

/// DLedger lists a peer as `n0:host:port`, and jRaft as `host:port`.
fn address_in(peer: &str) -> String {
    let named = peer.split_once(':').filter(|(_, address)| address.contains(':'));
    named.map_or(peer, |(_, address)| address).to_owned()
}

fn group_of(state: GroupState, cluster: &str, next_id: u64) -> Group {
    let set = state.in_sync_replicas.iter().map(|replica| replica.broker_id).collect();
    let replicas = state.in_sync_replicas.into_iter().chain(state.not_in_sync_replicas);
    let members: BTreeMap<_, _> = replicas
        .map(|replica| (replica.broker_id, Member { address: replica.broker_address, claim: None }))
        .collect();
    Group {
        cluster: cluster.to_owned(),
        last_id: members.keys().copied().fold(next_id.saturating_sub(1), u64::max),
        members,
        master: state.master_broker_id,
        master_epoch: state.master_epoch,
        set: SyncStateSet { members: set, epoch: state.sync_state_set_epoch },
        exported_at: Some(now_ms()),
    }
}

fn last_epoch(report: &BrokerEpochs) -> u32 {
    report.epoch_list.iter().map(|span| span.epoch).max().unwrap_or_default()
}

/// Every member must answer: one that does not may have been elected after the export, and
/// have acknowledged messages that the others lack.
fn sole_master(reports: &Reports) -> Result<u64, String> {
    let mut masters = Vec::new();
    for (id, report) in reports {
        let report =
            report.as_ref().map_err(|cause| format!("broker {id} says nothing: {cause}"))?;
        match report.broker_id {
            ..0 => return Err(format!("broker {id} has no role")),
            role if role.cast_unsigned() == MASTER_ID => masters.push((*id, last_epoch(report))),
            _ => {}
        }
    }
    let [(master, epoch)] = masters[..] else {
        return Err(format!("{} brokers say that they are master", masters.len()));
    };
    match reports.values().flatten().all(|report| last_epoch(report) <= epoch) {
        true => Ok(master),
        false => Err(format!("broker {master} acts as master, but another has a later epoch")),
    }
}
