//! One of ACL 1.0's YAML files, and the accounts that it stands for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account::Account;
use super::addresses::Addresses;
use super::rules::{Actions, Kind, Pattern, Policy, Rule};
use super::signature::Key;
use crate::clock::EpochMillis;
use crate::message::names::TRACE_TOPIC;

const MIN_KEY_CHARACTERS: usize = 7;

/// No `Debug`, because of the secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlainFile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_white_remote_addresses: Option<Vec<Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accounts: Option<Vec<PlainAccount>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_version: Option<Vec<Version>>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    pub counter: i64,
    pub timestamp: EpochMillis,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlainAccount {
    pub access_key: String,
    pub secret_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub white_remote_address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_topic_perm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_group_perm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_perms: Option<Vec<Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_perms: Option<Vec<Option<String>>>,
}

/// The items of a list that may be absent, or have empty items.
pub fn items(list: &Option<Vec<Option<String>>>) -> impl Iterator<Item = &str> {
    list.iter().flatten().flatten().map(String::as_str)
}

impl PlainFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        // The parser's own message quotes the file, secrets and all.
        serde_saphyr::from_str::<Option<Self>>(&text).map(Option::unwrap_or_default).map_err(|error| {
            let place = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
            format!("{}not valid YAML, or not what an ACL file has there (indent with spaces, name each key once, and quote a value that has `: ` or begins with `*`)", place.unwrap_or_default())
        })
    }

    pub fn version(&self) -> Version {
        self.data_version.iter().flatten().next().copied().unwrap_or_default()
    }
}

fn parse_permission(text: &str) -> Result<Actions, String> {
    match text.trim() {
        "PUB" => Ok(Actions::PUB),
        "SUB" => Ok(Actions::SUB),
        "PUB|SUB" | "SUB|PUB" => Ok(Actions::PUB | Actions::SUB),
        // Java denies on any word that it does not know, and its guide has this one.
        "DENY" | "ANY" | "" => Ok(Actions::NONE),
        other => Err(format!("{other:?} is not PUB, SUB, PUB|SUB or DENY")),
    }
}

/// Resources, with the actions that an account has on them.
pub type Grant = (Pattern, Actions);

impl PlainAccount {
    /// Those that it lists by name, and then its defaults.
    pub fn grants(&self) -> Result<[Vec<Grant>; 2], String> {
        let [mut listed, mut defaults] = [Vec::new(), Vec::new()];
        for (kind, list, default) in [
            (Kind::Topic, &self.topic_perms, &self.default_topic_perm),
            (Kind::Group, &self.group_perms, &self.default_group_perm),
        ] {
            // The last of a repeated name wins.
            let mut named = BTreeMap::new();
            for item in items(list) {
                let (name, permission) = item
                    .split_once('=')
                    .ok_or_else(|| format!("{item:?} is not name=PERMISSION"))?;
                named.insert(name.trim().to_owned(), parse_permission(permission)?);
            }
            listed.extend(
                named.into_iter().map(|(name, actions)| (Pattern::Name(kind, name), actions)),
            );
            defaults.push((
                Pattern::Prefix(kind, String::new()),
                parse_permission(default.as_deref().unwrap_or_default())?,
            ));
        }
        Ok([listed, defaults])
    }

    pub fn compile(&self) -> Result<Account, String> {
        if [&self.access_key, &self.secret_key]
            .iter()
            .any(|key| key.chars().count() < MIN_KEY_CHARACTERS)
        {
            return Err(format!(
                "accessKey and secretKey need at least {MIN_KEY_CHARACTERS} characters each"
            ));
        }
        let (is_admin, [listed, defaults]) = (self.admin == Some(true), self.grants()?);
        let mut trusted = Addresses::default();
        trusted.add_pattern(self.white_remote_address.as_deref().unwrap_or_default())?;
        let is_super = is_admin && listed.is_empty();
        let managing = if is_admin {
            Actions::CREATE | Actions::UPDATE | Actions::DELETE
        } else {
            Actions::NONE
        };
        let policy = |grants: Vec<Grant>, (pattern, rule): (Pattern, Rule)| {
            let mut policy = Policy::default();
            for (pattern, actions) in grants {
                let steering =
                    if actions.meets(Actions::SUB) { Actions::STEER } else { Actions::NONE };
                let mut allowed = actions | steering | managing | Actions::LOOK;
                if pattern == Pattern::Name(Kind::Topic, TRACE_TOPIC.to_owned()) {
                    allowed = allowed | Actions::PUB;
                }
                policy.add(pattern, Rule { about: Actions::ALL, sources: None, allowed });
            }
            policy.add(pattern, rule);
            policy
        };
        // Every account may write its traces.
        let traces = Rule { about: Actions::PUB, sources: None, allowed: Actions::PUB };
        let cluster =
            Rule { about: Actions::ALL, sources: None, allowed: managing | Actions::LOOK };
        Ok(Account {
            name: self.access_key.clone(),
            key: Key::new(&self.secret_key),
            is_disabled: false,
            is_super,
            trusted,
            policies: [
                policy(listed, (Pattern::Name(Kind::Topic, TRACE_TOPIC.to_owned()), traces)),
                policy(defaults, (Pattern::Prefix(Kind::Cluster, String::new()), cluster)),
            ],
        })
    }
}
