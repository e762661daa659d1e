//! Joins the pure parts to the quorum and the clock.
//!
//! Invariant: every decision goes the same way. Prove that we lead, look, propose, and speak
//! only once the proposal is applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::election::Election;
use super::liveness::{Liveness, TICK};
use super::raft::{Quorum, Term};
use super::registry::{Change, Command, Group, Registry, Rejection, check_name};
use super::transport::Transport;
use crate::config::ElectionRules;
use crate::protocol::controller::Heartbeat;
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::ConnectionId;
use crate::run_time_settings::RunTimeSettings;

/// How many ticks pass between two prunings of the brokers that were heard.
const PRUNE_TICKS: u32 = 50;

pub struct Decider {
    pub quorum: Quorum,
    pub settings: Arc<RunTimeSettings<ElectionRules>>,
    transport: Arc<dyn Transport>,
    liveness: Mutex<Liveness>,
    /// The term in which we last proved that we lead, unless we have since failed to.
    proven: Mutex<Option<Term>>,
    news: Notify,
}

/// All that a decision rests on.
pub struct View<'a> {
    pub registry: &'a Registry,
    pub liveness: &'a Liveness,
    unclean: bool,
}

impl View<'_> {
    pub fn election<'a>(&'a self, name: &'a str) -> Result<Election<'a>, Rejection> {
        let group = self.registry.group(name)?;
        Ok(Election { name, group, liveness: self.liveness, unclean: self.unclean })
    }
}

impl Decider {
    pub fn new(
        quorum: Quorum,
        settings: Arc<RunTimeSettings<ElectionRules>>,
        transport: Arc<dyn Transport>,
    ) -> Self {
        let liveness = Mutex::new(Liveness::new(Instant::now()));
        Self {
            quorum,
            settings,
            transport,
            liveness,
            proven: Mutex::default(),
            news: Notify::new(),
        }
    }

    /// Take it before the registry.
    fn liveness(&self) -> MutexGuard<'_, Liveness> {
        let mut liveness = self.liveness.lock();
        liveness.advance(Instant::now());
        liveness
    }

    pub fn hear(&self, heartbeat: &Heartbeat<'_>, connection: ConnectionId) -> Result<(), Refusal> {
        check_name(heartbeat.name)?;
        let id = heartbeat.id.and_then(|id| u64::try_from(id).ok()).ok_or_else(|| {
            Refusal::new(response::CONTROLLER_INVALID_REQUEST, "a heartbeat needs a brokerId")
        })?;
        let is_registered = self.quorum.registry().has_member(heartbeat.name, id);
        if self.liveness().hear(heartbeat, id, connection, is_registered) && is_registered {
            self.news.notify_one();
        }
        Ok(())
    }

    /// A connection that carried heartbeats has closed.
    pub fn disconnect(&self, connection: ConnectionId) {
        self.liveness().disconnect(connection);
        self.news.notify_one();
    }

    /// Comes before a look whose result is told to anybody.
    pub async fn settle(&self) -> Result<Term, Refusal> {
        let term = self.quorum.settle().await;
        let mut proven = self.proven.lock();
        if term.as_ref().is_ok_and(|term| *proven != Some(*term)) {
            self.liveness().listen_afresh();
        }
        *proven = term.as_ref().ok().copied();
        term
    }

    pub fn look<T>(&self, at: impl FnOnce(&View<'_>) -> T) -> T {
        let (unclean, liveness) = (self.settings.current().unclean, self.liveness());
        at(&View { registry: &self.quorum.registry(), liveness: &liveness, unclean })
    }

    /// Follows [`Decider::settle`], and gives the group as the change left it. What changes
    /// nothing, or is rejected already, stays out of the log.
    pub async fn enact(&self, name: &str, change: Change) -> Result<Option<Group>, Refusal> {
        let (before, foreseen) = {
            let registry = self.quorum.registry();
            (registry.groups.get(name).cloned(), registry.judge(name, &change)?)
        };
        if before == foreseen {
            return Ok(before);
        }
        let epoch = |group: &Option<Group>| group.as_ref().map(|group| group.master_epoch);
        if epoch(&before) != epoch(&foreseen)
            && let Some(master) = foreseen.and_then(|group| group.master)
        {
            self.liveness().crown(name, master);
        }
        let group = self.quorum.commit(Command { group: name.to_owned(), change }).await??;
        self.news.notify_one();
        match &group {
            Some(Group { members, master, master_epoch, set, .. }) => {
                let (members, set_epoch) = (members.keys(), set.epoch);
                tracing::info!(group = ?name, ?members, master, master_epoch, set = ?set.members, set_epoch, "agreed");
            }
            None => tracing::info!(group = ?name, "forgot a broker group"),
        }
        Ok(group)
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        tokio::join!(biased; self.keep_time(), self.quorum.keep_seat(), self.keep_masters());
    }

    /// Lets `Liveness` tell a quiet time from a pause of this process.
    async fn keep_time(&self) {
        loop {
            for _ in 0..PRUNE_TICKS {
                sleep(TICK).await;
                drop(self.liveness());
            }
            let mut liveness = self.liveness();
            let registry = self.quorum.registry();
            liveness.prune(|name, id| registry.has_member(name, id));
        }
    }

    async fn keep_masters(&self) {
        loop {
            if let Ok(term) = self.settle().await {
                tracing::info!(term, "leading the controllers");
                self.lead(term).await;
                tracing::warn!(term, "no longer leading the controllers");
            }
            sleep(TICK).await;
        }
    }

    async fn lead(&self, term: Term) {
        // Empty, so all are told once: the last leader may have died before it could tell them.
        let mut announced = BTreeMap::new();
        while self.quorum.term_led() == Some(term) {
            self.announce(&mut announced);
            let mut wake = Instant::now() + TICK;
            if self.due().is_empty() {
                wake = self.next_deadline().map_or(wake, |deadline| deadline.min(wake));
            } else if self.settle().await == Ok(term) {
                let elections = self.due().into_iter();
                join_all(elections.map(async |(name, change)| self.enact(&name, change).await))
                    .await;
            } else {
                return;
            }
            let _ = timeout_at(wake, self.news.notified()).await;
        }
    }

    fn due(&self) -> Vec<(String, Change)> {
        self.look(|view| {
            let due = |name: &String| Some((view.election(name).ok()?.due()?, name.clone()));
            view.registry
                .groups
                .keys()
                .filter_map(due)
                .map(|(change, name)| (name, change))
                .collect()
        })
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.look(|view| {
            let groups = view.registry.groups.iter();
            groups
                .filter_map(|(name, group)| Some(view.liveness.deadline(name, group.master?)))
                .min()
        })
    }

    /// Tells the members of each group whose master epoch is not in `announced`.
    fn announce(&self, announced: &mut BTreeMap<String, u32>) {
        if !self.settings.current().notify_brokers {
            return;
        }
        self.look(|View { registry, liveness, .. }| {
            announced.retain(|name, epoch| {
                registry.groups.get(name).is_some_and(|group| group.master_epoch == *epoch)
            });
            for (name, group) in &registry.groups {
                if group.master.is_none() || announced.contains_key(name) {
                    continue;
                }
                announced.insert(name.clone(), group.master_epoch);
                let notice = Frame::new(request::NOTIFY_BROKER_ROLE_CHANGED)
                    .with_header(&group.master_fields());
                let Ok(notice) = notice.with_json(&group.set) else { continue };
                for member in liveness.connected(name).filter_map(|id| group.members.get(&id)) {
                    self.transport.notify(&member.address, notice.clone());
                }
            }
        });
    }
}
