//! The one path on which a request is let in or refused.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arc_swap::ArcSwap;

use super::account::{Account, Accounts};
use super::rules::{Actions, Kind};
use super::signature::ACCESS_KEY;
use crate::clock::now_ms;
use crate::message::Record;
use crate::message::names::{self, HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::message::properties::{LIGHT_QUEUES, ORIGIN_GROUP, REAL_TOPIC};
use crate::protocol::{Frame, Refusal};

pub struct Guard {
    pub(super) accounts: ArcSwap<Accounts>,
    pub(super) cluster: String,
    /// Each step that is on, with the request codes that are exempt from it.
    pub(super) authentication: Option<Vec<i32>>,
    pub(super) authorization: Option<Vec<i32>>,
    pub(super) refusal_code: i32,
    pub(super) last_logged: AtomicI64,
}

/// Who sent a request. By default somebody whom nothing is refused, on a broker without ACL.
#[derive(Clone, Default)]
pub struct Caller {
    /// Whose rules bind it, if any do.
    bound: Option<(Arc<Account>, Arc<Guard>, IpAddr)>,
    standing: Standing,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Nobody,
    Ordinary,
    /// It names a super user, but nothing has proved that.
    ClaimsSuper,
    Super,
}

impl Guard {
    pub fn admit(self: &Arc<Self>, request: &Frame<'_>, source: IpAddr) -> Result<Caller, Refusal> {
        let applies = |step: &Option<Vec<i32>>| {
            step.as_ref().is_some_and(|exempt| !exempt.contains(&request.code))
        };
        let (authenticates, authorizes) =
            (applies(&self.authentication), applies(&self.authorization));
        let accounts = self.accounts.load();
        if accounts.trusted.contains(source) {
            return Ok(Caller::default());
        }
        let name = request.fields.get(ACCESS_KEY).filter(|name| !name.is_empty());
        let account = name.and_then(|name| accounts.by_name.get(name));
        if account.is_some_and(|account| account.trusted.contains(source)) {
            return Ok(Caller::default());
        }
        let account =
            match (
                name,
                account.filter(|account| !authenticates || account.key.has_signed(request)),
            ) {
                (_, Some(account)) if !account.is_disabled => account,
                _ if !authenticates && !authorizes => return Ok(Caller::default()),
                (None, _) => {
                    return Err(self.refuse(
                        source,
                        "this broker needs credentials, and the request has no AccessKey",
                    ));
                }
                (Some(name), Some(_)) => {
                    return Err(self.refuse(source, format_args!("the user {name:?} is disabled")));
                }
                // One answer for both, so that it does not tell which accounts exist.
                (Some(name), None) => {
                    return Err(self.refuse(source, format_args!(
                    "there is no account {name:?}, or the request is not signed with its secret"
                )));
                }
            };
        Ok(Caller {
            bound: (authorizes && !account.is_super)
                .then(|| (Arc::clone(account), Arc::clone(self), source)),
            standing: match (account.is_super, authenticates) {
                (false, _) => Standing::Ordinary,
                (true, false) => Standing::ClaimsSuper,
                (true, true) => Standing::Super,
            },
        })
    }

    /// A retry topic stands for its group.
    fn resource<'a>(&'a self, kind: Kind, name: Option<&'a str>) -> (Kind, Option<&'a str>) {
        match (kind, name.and_then(|name| name.strip_prefix(names::RETRY_PREFIX))) {
            (Kind::Topic | Kind::Group, Some(group)) => (Kind::Group, Some(group)),
            (Kind::Cluster, _) => (kind, Some(&self.cluster)),
            _ => (kind, name),
        }
    }

    /// A client that keeps trying must not flood the log, so it gets a line a second in all.
    fn refuse(&self, source: IpAddr, cause: impl Display) -> Refusal {
        let (refusal, second) = (Refusal::new(self.refusal_code, cause), now_ms() / 1000);
        if self.last_logged.swap(second, Relaxed) != second {
            let cause = &refusal.remark[..refusal.remark.floor_char_boundary(512)];
            tracing::warn!(%source, cause, "refused a request");
        }
        refusal
    }
}

impl Caller {
    pub fn is_bound(&self) -> bool {
        self.bound.is_some()
    }

    pub(super) fn may_manage_super_users(&self) -> bool {
        self.standing != Standing::Ordinary
    }

    pub(super) fn may_see_secrets(&self) -> bool {
        self.standing == Standing::Super
    }

    /// With no name, the question is about all of the kind.
    pub fn may(&self, actions: Actions, kind: Kind, name: Option<&str>) -> Result<(), Refusal> {
        match &self.bound {
            Some((account, guard, source)) if !self.is_allowed(actions, kind, name) => {
                let (kind, name) = guard.resource(kind, name);
                let resource = format!("{kind:?}:{}", name.unwrap_or("*"));
                Err(guard.refuse(
                    *source,
                    format_args!(
                        "{:?} has no permission to {} {resource:?} from {source}",
                        account.name,
                        actions.describe()
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    fn is_allowed(&self, actions: Actions, kind: Kind, name: Option<&str>) -> bool {
        self.bound.as_ref().is_none_or(|(account, guard, source)| {
            let (kind, name) = guard.resource(kind, name);
            account.policies.iter().find_map(|policy| policy.allows(kind, name, actions, *source))
                == Some(true)
        })
    }

    /// For a request that names a record by its offset, and so could name anybody's.
    pub fn may_on_record(&self, actions: Actions, record: &Record<'_>) -> Result<(), Refusal> {
        if !self.is_bound() {
            return Ok(());
        }
        let is_parked = [SCHEDULE_TOPIC, TIMER_TOPIC, HALF_TOPIC].contains(&record.topic);
        let topic = record.properties.get(REAL_TOPIC).filter(|_| is_parked).unwrap_or(record.topic);
        let may = |kind, name| self.is_allowed(actions, kind, Some(name));
        let mut light_queues =
            record.properties.get(LIGHT_QUEUES).into_iter().flat_map(|list| list.split(','));
        // The name of a POP retry topic does not tell its group.
        let group =
            record.properties.get(ORIGIN_GROUP).filter(|_| topic.starts_with(names::RETRY_PREFIX));
        if group.is_some_and(|group| may(Kind::Group, group))
            || light_queues
                .any(|name| name.starts_with(names::LIGHT_PREFIX) && may(Kind::Topic, name))
        {
            return Ok(());
        }
        self.may(actions, Kind::Topic, Some(topic))
    }
}
