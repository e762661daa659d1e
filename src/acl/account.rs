//! Who may sign in, in the one form that both ACL versions take.

use std::sync::Arc;

use foldhash::HashMap;

use super::addresses::Addresses;
use super::rules::Policy;
use super::signature::Key;

pub struct Account {
    pub name: String,
    pub key: Key,
    pub is_disabled: bool,
    /// No rule binds it.
    pub is_super: bool,
    /// From here, naming the account is enough, and no rule binds it.
    pub trusted: Addresses,
    /// The first that has a rule for a request decides.
    pub policies: [Policy; 2],
}

#[derive(Default)]
pub struct Accounts {
    pub by_name: HashMap<String, Arc<Account>>,
    /// From here, anybody may do anything.
    pub trusted: Addresses,
}
