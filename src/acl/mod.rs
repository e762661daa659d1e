//! Access control. ACL 1.0's files and ACL 2.0's users both become [`account::Account`]s, so one
//! path decides every request: [`Guard::admit`] finds the caller, and [`Caller::may`] asks its rules.
//!
//! A module imports only those listed above it.

mod signature;

mod addresses;

mod rules;

mod account;

mod guard;

mod plain_file;

mod plain;

mod user_table;

mod users;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use guard::{Caller, Guard};
pub use plain::PlainAcl;
pub use rules::{Actions, Kind};
pub use signature::Signer;
pub use user_table::{UserTable, users_file};
pub use users::Users;

use crate::config::AclMode;
use crate::protocol::Refusal;
use crate::tasks::Tasks;

/// The guard, and whichever table feeds it.
#[derive(Default)]
pub struct AccessControl {
    pub guard: Option<Arc<Guard>>,
    plain: Option<Arc<PlainAcl>>,
    users: Option<Arc<Users>>,
}

impl AccessControl {
    /// Fails rather than start open, or without the accounts that a Java broker had. Writes nothing.
    pub fn load(mode: &AclMode, cluster: &str, store_root: &Path) -> io::Result<Self> {
        Ok(match mode {
            AclMode::Off => Self::default(),
            AclMode::Plain(files) => {
                let plain = PlainAcl::load(files.clone(), cluster)?;
                Self { guard: Some(plain.guard()), plain: Some(plain), users: None }
            }
            AclMode::Users(config) => {
                let users = Users::load(config, cluster, store_root)?;
                Self { guard: Some(users.guard()), plain: None, users: Some(users) }
            }
        })
    }

    /// For a broker that has its store.
    pub fn start(&self, tasks: &mut Tasks) -> io::Result<()> {
        if let Some(plain) = self.plain.clone() {
            tasks.spawn(|stop| plain.watch(stop));
        }
        self.users.as_ref().map_or(Ok(()), |users| users.save())
    }

    pub fn plain(&self) -> Result<&Arc<PlainAcl>, Refusal> {
        self.plain.as_ref().ok_or_else(|| Refusal::system("ACL 1.0 is not in use (aclEnable)"))
    }

    pub fn users(&self) -> Result<&Arc<Users>, Refusal> {
        self.users
            .as_ref()
            .ok_or_else(|| Refusal::system("ACL 2.0 is not in use (authenticationEnabled)"))
    }
}
