//! The requests that manage access control.

use serde::{Deserialize, Serialize};

use super::fields::headers;

headers! {
    PlainAccountChange<'a> {
        access_key: &'a str = "accessKey",
        secret_key: &'a str = "secretKey",
        white_address: Option<&'a str> = "whiteRemoteAddress",
        is_admin: bool = "admin",
        default_topic: Option<&'a str> = "defaultTopicPerm",
        default_group: Option<&'a str> = "defaultGroupPerm",
        topics: Option<&'a str> = "topicPerms",
        groups: Option<&'a str> = "groupPerms",
    }

    WhiteListChange<'a> {
        addresses: &'a str = "globalWhiteAddrs",
        file: Option<&'a str> = "aclFileFullPath",
    }

    PlainVersionReply<'a> {
        version: &'a str = "version",
        of_all_files: &'a str = "allAclFileVersion",
        broker_name: &'a str = "brokerName",
        address: &'a str = "brokerAddr",
        cluster: &'a str = "clusterName",
    }

    UserQuery<'a> {
        name: &'a str = "username",
        filter: &'a str = "filter",
    }

    AclQuery<'a> {
        subject: &'a str = "subject",
        policy_type: &'a str = "policyType",
        resource: &'a str = "resource",
        subject_filter: &'a str = "subjectFilter",
        resource_filter: &'a str = "resourceFilter",
    }
}

/// No `Debug`, because of the password.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserInfo {
    pub username: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    pub user_type: Option<String>,
    pub user_status: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AclInfo {
    pub subject: Option<String>,
    pub policies: Vec<PolicyInfo>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyInfo {
    pub policy_type: Option<String>,
    pub entries: Vec<PolicyEntryInfo>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyEntryInfo {
    pub resource: String,
    pub actions: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_ips: Option<Vec<String>>,
    pub decision: String,
}
