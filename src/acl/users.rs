//! ACL 2.0: users and policies, changed by admin requests. A change counts once it is saved.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;

use super::guard::{Caller, Guard};
use super::plain::read_accounts;
use super::rules::Pattern;
use super::user_table::{
    POLICY_TYPES, SUBJECT_PREFIX, User, UserTable, name_in, one_of, users_file,
};
use crate::config::UsersConfig;
use crate::protocol::acl::{AclInfo, AclQuery, UserInfo};
use crate::protocol::{Refusal, response};

pub struct Users {
    path: PathBuf,
    guard: Arc<Guard>,
    table: Mutex<UserTable>,
}

/// Java answers every fault of these requests with this code.
fn refuse(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(response::NO_PERMISSION, cause)
}

fn no_user(name: &str) -> Refusal {
    refuse(format_args!("there is no user {name:?}"))
}

/// RocksDB writes `CURRENT` anew whenever it is opened, which tells when Java last started.
fn refuse_javas_users(store_root: &Path, path: &Path) -> io::Result<()> {
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified());
    let database = store_root.join("config/users");
    match modified(&database.join("CURRENT")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(opened) if modified(path).is_ok_and(|saved| saved >= opened) => Ok(()),
        _ => Err(io::Error::other(format!(
            "a Java broker has its users in {}, and they have not been exported since it last started; while it runs, use `boostermq acl export -c broker.conf`, or move that directory away to go on without them",
            database.display()
        ))),
    }
}

impl Users {
    pub fn load(config: &UsersConfig, cluster: &str, store_root: &Path) -> io::Result<Arc<Self>> {
        let path = users_file(store_root);
        refuse_javas_users(store_root, &path)?;
        let mut table = UserTable::load(&path)?.unwrap_or_default();
        for first in &config.first_users {
            let user =
                User { password: first.secret_key.clone(), is_super: true, ..User::default() };
            table.0.entry(first.access_key.clone()).or_insert(user);
        }
        for account in config
            .migrates
            .as_ref()
            .map(read_accounts)
            .transpose()
            .map_err(io::Error::other)?
            .unwrap_or_default()
        {
            table.adopt(&account).map_err(|cause| {
                io::Error::other(format!("the ACL 1.0 account {:?}: {cause}", account.access_key))
            })?;
        }
        if table.0.is_empty() && (config.authentication.is_some() || config.authorization.is_some())
        {
            return Err(io::Error::other(
                "access control is on, but there is no user; set initAuthenticationUser",
            ));
        }
        let guard = Arc::new(Guard {
            accounts: Arc::new(table.compile().map_err(io::Error::other)?).into(),
            cluster: cluster.to_owned(),
            authentication: config.authentication.clone(),
            authorization: config.authorization.clone(),
            refusal_code: response::NO_PERMISSION,
            last_logged: Default::default(),
        });
        Ok(Arc::new(Self { path, guard, table: Mutex::new(table) }))
    }

    pub fn guard(&self) -> Arc<Guard> {
        Arc::clone(&self.guard)
    }

    /// Keeps the users that the settings have made, should those settings be taken out. Blocks.
    pub fn save(&self) -> io::Result<()> {
        let table = self.table.lock();
        let is_saved =
            UserTable::load(&self.path)?.is_some_and(|saved| saved.0.len() == table.0.len());
        if is_saved { Ok(()) } else { table.save(&self.path) }
    }
}

/// All of these block.
impl Users {
    /// `change` gets the user, or `None`, and may make or remove it.
    fn edit(
        &self,
        name: &str,
        change: impl FnOnce(&mut Option<User>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut table = self.table.lock();
        let mut next = table.clone();
        let mut user = next.0.remove(name);
        change(&mut user)?;
        next.0.extend(user.map(|user| (name.to_owned(), user)));
        let accounts = next.compile().map_err(refuse)?;
        next.save(&self.path).map_err(Refusal::system)?;
        self.guard.accounts.store(Arc::new(accounts));
        *table = next;
        Ok(())
    }

    fn edit_as(
        &self,
        caller: &Caller,
        name: &str,
        change: impl FnOnce(&mut Option<User>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let check = |user: &Option<User>, code| match user {
            Some(user) if user.is_super && !caller.may_manage_super_users() => {
                Err(Refusal::new(code, "only a super user can make, change or delete a super user"))
            }
            _ => Ok(()),
        };
        self.edit(name, |user| {
            check(user, response::NO_PERMISSION)?;
            change(user)?;
            check(user, response::SYSTEM_ERROR)
        })
    }

    pub fn create(&self, caller: &Caller, new: &UserInfo) -> Result<(), Refusal> {
        self.edit_as(caller, &new.username, |user| match user {
            Some(_) => Err(refuse(format_args!("the user {:?} exists already", new.username))),
            None => user.insert(User::default()).change(new).map_err(refuse),
        })
    }

    pub fn update(&self, caller: &Caller, change: &UserInfo) -> Result<(), Refusal> {
        let name = &change.username;
        self.edit_as(caller, name, |user| {
            user.as_mut().ok_or_else(|| no_user(name))?.change(change).map_err(refuse)
        })
    }

    pub fn delete(&self, caller: &Caller, name: &str) -> Result<(), Refusal> {
        self.edit_as(caller, name, |user| {
            *user = None;
            Ok(())
        })
    }

    pub fn get(&self, caller: &Caller, name: &str) -> Option<UserInfo> {
        self.table.lock().0.get(name).map(|user| user.describe(name, caller.may_see_secrets()))
    }

    pub fn list(&self, caller: &Caller, filter: &str) -> Vec<UserInfo> {
        let table = self.table.lock();
        let users = table.0.iter().filter(|(name, _)| name.contains(filter));
        users.map(|(name, user)| user.describe(name, caller.may_see_secrets())).collect()
    }

    pub fn put_acl(&self, subject: &str, acl: &AclInfo) -> Result<(), Refusal> {
        let name = name_in(acl.subject.as_deref().unwrap_or(subject)).map_err(refuse)?;
        if acl.policies.iter().all(|policy| policy.entries.is_empty()) {
            return Err(refuse("the request has no policy"));
        }
        self.edit(name, |user| {
            user.as_mut().ok_or_else(|| no_user(name))?.add_policies(&acl.policies).map_err(refuse)
        })
    }

    /// Deletes one entry, or with no resource named, all.
    pub fn delete_acl(&self, query: AclQuery<'_>) -> Result<(), Refusal> {
        let (name, kind) = (
            name_in(query.subject).map_err(refuse)?,
            one_of(&POLICY_TYPES, Some(query.policy_type)).map_err(refuse)?,
        );
        let resource = (!query.resource.is_empty())
            .then(|| Pattern::parse(query.resource))
            .transpose()
            .map_err(refuse)?;
        self.edit(name, |user| {
            let policies = &mut user.as_mut().ok_or_else(|| no_user(name))?.policies;
            if policies.iter().all(Vec::is_empty) {
                return Err(refuse(format_args!("the user {name:?} has no policy")));
            }
            match resource.map(|resource| resource.to_string()) {
                Some(resource) => {
                    policies[kind.unwrap_or(0)].retain(|entry| entry.resource != resource)
                }
                None => *policies = Default::default(),
            }
            Ok(())
        })
    }

    pub fn get_acl(&self, subject: &str) -> Result<Option<AclInfo>, Refusal> {
        let name = name_in(subject).map_err(refuse)?;
        Ok(self.table.lock().0.get(name).ok_or_else(|| no_user(name))?.describe_acl(name, ""))
    }

    pub fn list_acls(&self, query: AclQuery<'_>) -> Vec<AclInfo> {
        let table = self.table.lock();
        let users = table
            .0
            .iter()
            .filter(|(name, _)| format!("{SUBJECT_PREFIX}{name}").contains(query.subject_filter));
        users.filter_map(|(name, user)| user.describe_acl(name, query.resource_filter)).collect()
    }
}
