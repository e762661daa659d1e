//! ACL 2.0's users and their policies, which we keep in `boostermq/users.json`. Java keeps them in
//! RocksDB, so the file holds them as its admin requests do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::account::{Account, Accounts};
use super::addresses::Addresses;
use super::plain_file::PlainAccount;
use super::rules::{Actions, Pattern, Policy, Rule};
use super::signature::Key;
use crate::disk::replace_secret_file;
use crate::protocol::acl::{AclInfo, PolicyEntryInfo, PolicyInfo, UserInfo};

const FORMAT: u32 = 1;
const MAX_USERS: usize = 10_000;
const MAX_ENTRIES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_SOURCES: usize = 256;
pub const SUBJECT_PREFIX: &str = "User:";
pub const POLICY_TYPES: [&str; 2] = ["Custom", "Default"];

pub fn users_file(store_root: &Path) -> PathBuf {
    store_root.join("boostermq/users.json")
}

#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    users: Vec<UserInfo>,
    acls: Vec<AclInfo>,
}

#[derive(Clone, Default)]
pub struct User {
    pub password: String,
    pub is_super: bool,
    pub is_disabled: bool,
    /// By [`POLICY_TYPES`].
    pub policies: [Vec<PolicyEntryInfo>; 2],
}

#[derive(Clone, Default)]
pub struct UserTable(pub(super) BTreeMap<String, User>);

/// The position of `text` among `words`, in any letter case. `None` if it is absent.
pub fn one_of(words: &[&str], text: Option<&str>) -> Result<Option<usize>, String> {
    let find = |text: &str| {
        let position = words.iter().position(|word| word.eq_ignore_ascii_case(text.trim()));
        position.ok_or_else(|| format!("{text:?} is not one of {}", words.join(", ")))
    };
    text.filter(|text| !text.is_empty()).map(find).transpose()
}

pub fn name_in(subject: &str) -> Result<&str, String> {
    let split = subject
        .split_at_checked(SUBJECT_PREFIX.len())
        .filter(|(kind, _)| kind.eq_ignore_ascii_case(SUBJECT_PREFIX));
    split
        .map(|(_, name)| name)
        .ok_or_else(|| format!("{subject:?} is not a subject such as User:name"))
}

impl User {
    /// What `change` leaves out stays as it is.
    pub fn change(&mut self, change: &UserInfo) -> Result<(), String> {
        if let Some(password) =
            change.password.as_ref().filter(|password| !password.trim().is_empty())
        {
            self.password.clone_from(password);
        }
        if change.username.trim().is_empty()
            || self.password.is_empty()
            || change.username.len().max(self.password.len()) > MAX_TEXT_BYTES
        {
            return Err(format!(
                "a user needs a name and a password, of up to {MAX_TEXT_BYTES} bytes each"
            ));
        }
        self.is_super = one_of(&["Normal", "Super"], change.user_type.as_deref())?
            .map_or(self.is_super, |word| word == 1);
        self.is_disabled = one_of(&["enable", "disable"], change.user_status.as_deref())?
            .map_or(self.is_disabled, |word| word == 1);
        Ok(())
    }

    pub fn describe(&self, name: &str, with_password: bool) -> UserInfo {
        UserInfo {
            username: name.to_owned(),
            password: with_password.then(|| self.password.clone()),
            user_type: Some(if self.is_super { "Super" } else { "Normal" }.to_owned()),
            user_status: Some(if self.is_disabled { "disable" } else { "enable" }.to_owned()),
        }
    }

    /// Its entries whose resource contains `filter`, if it has any.
    pub fn describe_acl(&self, name: &str, filter: &str) -> Option<AclInfo> {
        let policy = |(entries, kind): (&Vec<PolicyEntryInfo>, &str)| {
            let entries: Vec<_> =
                entries.iter().filter(|entry| entry.resource.contains(filter)).cloned().collect();
            (!entries.is_empty())
                .then(|| PolicyInfo { policy_type: Some(kind.to_owned()), entries })
        };
        let policies: Vec<_> = self.policies.iter().zip(POLICY_TYPES).filter_map(policy).collect();
        (!policies.is_empty())
            .then(|| AclInfo { subject: Some(format!("{SUBJECT_PREFIX}{name}")), policies })
    }

    /// Each entry replaces the one for the same resource.
    pub fn add_policies(&mut self, policies: &[PolicyInfo]) -> Result<(), String> {
        for policy in policies {
            let own = &mut self.policies
                [one_of(&POLICY_TYPES, policy.policy_type.as_deref())?.unwrap_or(0)];
            let mut places: BTreeMap<_, _> =
                own.iter().map(|entry| entry.resource.clone()).zip(0..).collect();
            for entry in &policy.entries {
                let (.., entry) = read_entry(entry)?;
                match *places.entry(entry.resource.clone()).or_insert(own.len()) {
                    place if place == own.len() => own.push(entry),
                    place => own[place] = entry,
                }
            }
        }
        Ok(())
    }
}

/// Also gives the entry as Java would spell it.
fn read_entry(entry: &PolicyEntryInfo) -> Result<(Pattern, Rule, PolicyEntryInfo), String> {
    let texts = entry.source_ips.iter().flatten();
    if entry.resource.len() > MAX_TEXT_BYTES
        || entry.actions.len().max(texts.clone().count()) > MAX_SOURCES
        || texts.clone().any(|text| text.len() > 64)
    {
        return Err("a policy entry is too large".into());
    }
    let (pattern, mut sources, mut about, mut actions) =
        (Pattern::parse(&entry.resource)?, None, Actions::NONE, Vec::new());
    for action in &entry.actions {
        if let Some((name, action)) = one_of(&Actions::NAMED.map(|(name, _)| name), Some(action))?
            .map(|at| Actions::NAMED[at])
        {
            about = about | action;
            actions.push(name.to_owned());
        }
    }
    texts
        .into_iter()
        .try_for_each(|text| sources.get_or_insert_with(Addresses::default).add_block(text))?;
    let decisions = ["Deny", "Allow"];
    let (Some(decision), false) = (one_of(&decisions, Some(&entry.decision))?, actions.is_empty())
    else {
        return Err("a policy entry needs actions and a decision".into());
    };
    let spelt = PolicyEntryInfo {
        resource: pattern.to_string(),
        actions,
        source_ips: entry.source_ips.clone().filter(|sources| !sources.is_empty()),
        decision: decisions[decision].to_owned(),
    };
    Ok((pattern, Rule { about, sources, allowed: [Actions::NONE, Actions::ALL][decision] }, spelt))
}

impl UserTable {
    pub fn from_parts(users: &[UserInfo], acls: &[AclInfo]) -> Result<Self, String> {
        let mut table = Self::default();
        for user in users {
            let changed = table.0.entry(user.username.clone()).or_default().change(user);
            changed.map_err(|cause| format!("user {:?}: {cause}", user.username))?;
        }
        for acl in acls {
            let name = name_in(acl.subject.as_deref().unwrap_or_default())?;
            // Java can be left with the policies of a user that is gone, which then mean nothing.
            table
                .0
                .get_mut(name)
                .map_or(Ok(()), |user| user.add_policies(&acl.policies))
                .map_err(|cause| format!("user {name:?}: {cause}"))?;
        }
        Ok(table)
    }

    pub fn load(path: &Path) -> io::Result<Option<Self>> {
        let invalid =
            |cause: String| io::Error::other(format!("cannot read {}: {cause}", path.display()));
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| invalid(error.to_string()))?,
        };
        // The parser's own message could quote a password.
        let file: File = serde_json::from_slice(&bytes).map_err(|error| {
            invalid(format!("it is not a file of users, at line {}", error.line()))
        })?;
        if file.format > FORMAT {
            return Err(invalid("it is from a later release of BoosterMQ".into()));
        }
        Self::from_parts(&file.users, &file.acls).map(Some).map_err(invalid)
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let users = self.0.iter().map(|(name, user)| user.describe(name, true)).collect();
        let acls = self.0.iter().filter_map(|(name, user)| user.describe_acl(name, "")).collect();
        replace_secret_file(
            path,
            &serde_json::to_vec_pretty(&File { format: FORMAT, users, acls })?,
        )
    }

    /// Makes a user of an ACL 1.0 account, unless there is one of its name.
    pub(super) fn adopt(&mut self, account: &PlainAccount) -> Result<(), String> {
        account.compile()?;
        let entry = |(pattern, granted): (Pattern, Actions)| {
            let is_denied = granted == Actions::NONE;
            let actions = if is_denied { "All".to_owned() } else { granted.describe() };
            PolicyEntryInfo {
                resource: pattern.to_string(),
                actions: actions.split(" or ").map(str::to_owned).collect(),
                source_ips: None,
                decision: if is_denied { "Deny" } else { "Allow" }.to_owned(),
            }
        };
        let policies = account.grants()?.map(|grants| grants.into_iter().map(entry).collect());
        let user = User {
            password: account.secret_key.clone(),
            is_super: account.admin == Some(true),
            is_disabled: false,
            policies,
        };
        self.0.entry(account.access_key.clone()).or_insert(user);
        Ok(())
    }

    pub(super) fn compile(&self) -> Result<Accounts, String> {
        if self.0.len() > MAX_USERS
            || self.0.values().flat_map(|user| &user.policies).map(Vec::len).sum::<usize>()
                > MAX_ENTRIES
        {
            return Err(format!(
                "a broker has at most {MAX_USERS} users and {MAX_ENTRIES} policy entries"
            ));
        }
        let mut accounts = Accounts::default();
        for (name, user) in &self.0 {
            let mut policies: [Policy; 2] = Default::default();
            for (policy, entries) in policies.iter_mut().zip(&user.policies) {
                entries.iter().try_for_each(|entry| {
                    read_entry(entry).map(|(pattern, rule, _)| policy.add(pattern, rule))
                })?;
            }
            let User { is_super, is_disabled, .. } = *user;
            let account = Account {
                name: name.clone(),
                key: Key::new(&user.password),
                is_disabled,
                is_super,
                trusted: Addresses::default(),
                policies,
            };
            accounts.by_name.insert(name.clone(), Arc::new(account));
        }
        Ok(accounts)
    }
}
