//! What brokers and operators ask a controller, and what it tells brokers.
//!
//! | Request | Header, body | Reply header, body |
//! |---|---|---|
//! | `CONTROLLER_GET_METADATA_INFO` | | [`Leadership`] |
//! | `CONTROLLER_GET_NEXT_BROKER_ID` | [`GroupName`] | [`NextId`] |
//! | `CONTROLLER_APPLY_BROKER_ID` | [`ClaimId`] | [`GroupName`] |
//! | `CONTROLLER_REGISTER_BROKER` | [`RegisterMember`] | [`Master`], [`SyncStateSet`] |
//! | `CONTROLLER_ELECT_MASTER` | [`Elect`] | [`Master`], [`Elected`] |
//! | `CONTROLLER_GET_REPLICA_INFO` | [`GroupName`] | [`Master`], [`SyncStateSet`] |
//! | `CONTROLLER_ALTER_SYNC_STATE_SET` | [`AlterSet`], [`SyncStateSet`] | [`SetAltered`], [`SyncStateSet`] |
//! | `CONTROLLER_GET_SYNC_STATE_DATA` | a list of broker names | [`GroupStates`] |
//! | `CLEAN_BROKER_DATA` | [`Forget`] | |
//! | `BROKER_HEARTBEAT`, one-way | [`Heartbeat`] | |
//! | `NOTIFY_BROKER_ROLE_CHANGED`, one-way, to a broker | [`Master`], [`SyncStateSet`] | |
//! | `GET_BROKER_EPOCH_CACHE`, to a broker | | [`BrokerEpochs`] |

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fields::headers;
use super::routing::BrokerData;
use crate::fastjson::null_as_default;

headers! {
    Leadership<'a> {
        group: Option<&'a str> = "group",
        leader_id: Option<&'a str> = "controllerLeaderId",
        leader_address: Option<&'a str> = "controllerLeaderAddress",
        /// Whether the controller that answers is the leader.
        is_leader: bool = "isLeader",
        /// `n0:host:port;` for each controller.
        peers: &'a str = "peers",
    }

    /// A controller knows a group by its broker name alone.
    GroupName<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
    }

    NextId<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: u64 = "nextBrokerId",
    }

    ClaimId<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: u64 = "appliedBrokerId",
        /// `address;millis`. A claim may be repeated under the same code.
        check_code: &'a str = "registerCheckCode",
    }

    RegisterMember<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: u64 = "brokerId",
        address: &'a str = "brokerAddress",
    }

    Elect<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        /// Who asks, or who is designated. Absent or -1 for nobody.
        id: Option<i64> = "brokerId",
        designate: bool = "designateElect",
    }

    /// A group's master. Without one, only the reply to a poll has an epoch.
    Master<'a> {
        id: Option<u64> = "masterBrokerId",
        address: Option<&'a str> = "masterAddress",
        epoch: Option<u32> = "masterEpoch",
        /// Java leaves it out of the reply to a poll, whose body has it.
        set_epoch: Option<u32> = "syncStateSetEpoch",
    }

    /// The body is the new set with the *current* set's epoch.
    AlterSet<'a> {
        name: &'a str = "brokerName",
        master_id: u64 = "masterBrokerId",
        master_epoch: u32 = "masterEpoch",
    }

    SetAltered {
        set_epoch: u32 = "newSyncStateSetEpoch",
    }

    Forget<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        /// Separated by `;`. Absent for the whole group.
        ids: Option<&'a str> = "brokerControllerIdsToClean",
        even_if_alive: bool = "isCleanLivingBroker",
    }

    /// Shares its code with the heartbeat to a nameserver, but its id is the assigned one.
    Heartbeat<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        address: &'a str = "brokerAddr",
        id: Option<i64> = "brokerId",
        /// The last in the broker's epoch file, or -1.
        epoch: Option<i32> = "epoch",
        max_offset: Option<i64> = "maxOffset",
        confirm_offset: Option<i64> = "confirmOffset",
        timeout_millis: Option<u64> = "heartbeatTimeoutMills",
        /// The lower wins a tie.
        election_priority: Option<i32> = "electionPriority",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncStateSet {
    #[serde(rename = "syncStateSet", deserialize_with = "null_as_default")]
    pub members: BTreeSet<u64>,
    #[serde(rename = "syncStateSetEpoch")]
    pub epoch: u32,
}

/// Also comes with `CONTROLLER_MASTER_STILL_EXIST`, which a broker takes for a success.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Elected {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_member_group: Option<BrokerData>,
    #[serde(deserialize_with = "null_as_default")]
    pub sync_state_set: BTreeSet<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupStates {
    /// By broker name. Unknown names are left out.
    #[serde(rename = "replicasInfoTable", deserialize_with = "null_as_default")]
    pub groups: BTreeMap<String, GroupState>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupState {
    pub in_sync_replicas: Vec<Replica>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master_address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master_broker_id: Option<u64>,
    pub master_epoch: u32,
    pub not_in_sync_replicas: Vec<Replica>,
    pub sync_state_set_epoch: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replica {
    pub alive: bool,
    pub broker_address: String,
    pub broker_id: u64,
    pub broker_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerEpochs {
    /// As towards nameservers: 0 on a master, and -1 on a Java broker that has no role yet.
    pub broker_id: i64,
    pub broker_name: String,
    pub cluster_name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub epoch_list: Vec<EpochSpan>,
    pub max_offset: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EpochSpan {
    /// `i64::MAX` for the last epoch.
    pub end_offset: u64,
    pub epoch: u32,
    pub start_offset: u64,
}
