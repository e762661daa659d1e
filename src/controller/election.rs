//! Who should be master. Pure: it proposes, and the registry has the last word.

use std::cmp::Reverse;

use super::liveness::{Life, Liveness};
use super::registry::{Change, Group};
use crate::protocol::{Refusal, response};

/// A group, as this controller sees it now.
#[derive(Clone, Copy)]
pub struct Election<'a> {
    pub name: &'a str,
    pub group: &'a Group,
    pub liveness: &'a Liveness,
    pub unclean: bool,
}

impl Election<'_> {
    pub fn life(self, id: u64) -> Life {
        self.liveness.life(self.name, id)
    }

    pub fn has_master(self) -> bool {
        self.group.master.is_some_and(|master| self.life(master) != Life::Dead)
    }

    /// What the controller does unasked. A group's first master is whoever asks, as in Java:
    /// that is how an operator chooses whose log a converted group starts from.
    pub fn due(self) -> Option<Change> {
        if self.has_master() || self.group.master_epoch == 0 {
            return None;
        }
        let successor = self.best(None);
        (successor.is_some() || self.group.master.is_some()).then(|| self.elect(successor))
    }

    /// A broker has found no master. Gives no change if there is one.
    pub fn asked_by(self, asker: Option<u64>) -> Result<Option<Change>, Refusal> {
        if self.has_master() {
            return Ok(None);
        }
        let successor = if self.group.master_epoch == 0 { asker } else { self.best(asker) };
        let code = match asker {
            Some(_) => response::CONTROLLER_ELECT_MASTER_FAILED,
            None => response::CONTROLLER_MASTER_NOT_AVAILABLE,
        };
        let refusal = || Refusal::new(code, "no broker of the sync-state set is alive");
        Ok(Some(self.elect(Some(successor.ok_or_else(refusal)?))))
    }

    /// An operator names the master. Gives no change if it is that already.
    pub fn designate(self, id: u64) -> Result<Option<Change>, Refusal> {
        if self.life(id) != Life::Alive {
            let cause = format_args!("broker {id} is not alive");
            return Err(Refusal::new(response::CONTROLLER_ELECT_MASTER_FAILED, cause));
        }
        Ok((self.group.master != Some(id)).then(|| self.elect(Some(id))))
    }

    /// A broker registers, which it does when it starts. A master that restarted unnoticed may
    /// have lost the end of its log, so it must not write on under the same epoch.
    pub fn on_registration(self, id: u64, address: &str) -> Option<Change> {
        let has_moved = self.group.master_fields().address != Some(address);
        let is_new_process = has_moved || !self.liveness.is_crowned(self.name, id);
        (self.group.master == Some(id) && is_new_process).then(|| self.elect(None))
    }

    /// `asker` is alive, though its first heartbeat may still be on its way.
    fn best(self, asker: Option<u64>) -> Option<u64> {
        let best_of = |ids: &mut dyn Iterator<Item = &u64>| {
            let ranked = ids.map(|&id| (self.liveness.standing(self.name, id), Reverse(id)));
            let able = ranked.filter(|(standing, id)| standing.is_some() || asker == Some(id.0));
            able.max().map(|(_, id)| id.0)
        };
        let set = &self.group.set.members;
        best_of(&mut set.iter()).or_else(|| {
            let is_last_resort = self.unclean && set.iter().all(|id| self.life(*id) == Life::Dead);
            best_of(&mut self.group.members.keys()).filter(|_| is_last_resort)
        })
    }

    fn elect(self, master: Option<u64>) -> Change {
        Change::Elect { master, unclean: self.unclean, seen: self.group.epochs() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;
    use crate::controller::liveness::TICK;
    use crate::controller::registry::{Command, Member, Registry, Rejection};
    use crate::protocol::controller::{Heartbeat, SyncStateSet};

    const TIMEOUT: u64 = 2500;

    /// Master 1 and slaves 2 and 3 are in the set, and 4 is not. Each beats on the connection
    /// of its own number.
    struct Scene {
        group: Group,
        liveness: Liveness,
        now: Instant,
        unclean: bool,
    }

    impl Scene {
        fn unheard() -> Self {
            let member = Member { address: "host:1".to_owned(), claim: None };
            let group = Group {
                cluster: "c".to_owned(),
                members: (1..=4).map(|id| (id, member.clone())).collect(),
                last_id: 4,
                master: Some(1),
                master_epoch: 1,
                set: SyncStateSet { members: [1, 2, 3].into(), epoch: 2 },
                exported_at: None,
            };
            let now = Instant::now();
            Self { group, liveness: Liveness::new(now), now, unclean: false }
        }

        fn new() -> Self {
            let mut scene = Self::unheard();
            scene.pass(20_000, &[1, 2, 3, 4]);
            scene
        }

        fn beat(&mut self, id: u64, connection: u64, heartbeat: Heartbeat<'_>) {
            let heartbeat = Heartbeat { name: "g", timeout_millis: Some(TIMEOUT), ..heartbeat };
            self.liveness.hear(&heartbeat, id, connection, true);
        }

        fn pause(&mut self, millis: u64) {
            self.now += Duration::from_millis(millis);
            self.liveness.advance(self.now);
        }

        fn pass(&mut self, mut millis: u64, beating: &[u64]) {
            while millis > 0 {
                let step = millis.min(TICK.as_millis() as u64);
                self.pause(step);
                beating.iter().for_each(|id| self.beat(*id, *id, Heartbeat::default()));
                millis -= step;
            }
        }

        fn due(&self) -> Option<Change> {
            let Self { group, liveness, unclean, .. } = self;
            Election { name: "g", group, liveness, unclean: *unclean }.due()
        }

        /// The new master, if anything is due.
        fn outcome(&self) -> Option<Option<u64>> {
            Some(self.registry().judge("g", &self.due()?).unwrap().unwrap().master)
        }

        fn registry(&self) -> Registry {
            Registry { groups: [("g".to_owned(), self.group.clone())].into(), has_imported: false }
        }

        fn expect_failover_after(&mut self, millis: u64) {
            self.pass(millis - 1, &[2]);
            assert_eq!(self.outcome(), None);
            self.pass(1, &[2]);
            assert_eq!(self.outcome(), Some(Some(2)));
        }
    }

    #[test]
    fn a_silent_master_falls_at_its_own_deadline() {
        Scene::new().expect_failover_after(TIMEOUT);
    }

    #[test]
    fn silence_counts_only_while_the_controller_could_listen() {
        Scene::unheard().expect_failover_after(10_000);

        let mut new_leader = Scene::new();
        new_leader.pass(60_000, &[]);
        new_leader.liveness.listen_afresh();
        new_leader.expect_failover_after(TIMEOUT);

        let mut paused = Scene::new();
        paused.pause(60_000);
        paused.liveness.disconnect(1);
        paused.expect_failover_after(TIMEOUT);

        let mut stalled = Scene::new();
        stalled.pause(400);
        stalled.liveness.disconnect(1);
        stalled.expect_failover_after(400);
    }

    #[test]
    fn only_the_close_of_the_newest_connection_is_a_death_even_to_a_new_leader() {
        let mut scene = Scene::new();
        scene.beat(1, 10, Heartbeat::default());
        scene.beat(1, 1, Heartbeat::default());
        scene.liveness.disconnect(1);
        assert_eq!(scene.outcome(), None);
        scene.liveness.disconnect(10);
        scene.liveness.listen_afresh();
        assert_eq!(scene.outcome(), Some(Some(2)));
    }

    #[test]
    fn epoch_beats_offset_and_offset_beats_priority() {
        for (second, third) in
            [((1, 9, 0), (2, 1, 5)), ((1, 1, 0), (1, 2, 5)), ((1, 1, 5), (1, 1, 4))]
        {
            let mut scene = Scene::new();
            for (id, (epoch, offset, priority)) in [(2, second), (3, third), (4, (9, 99, 0))] {
                let (epoch, max_offset, election_priority) =
                    (Some(epoch), Some(offset), Some(priority));
                let heartbeat =
                    Heartbeat { epoch, max_offset, election_priority, ..Heartbeat::default() };
                scene.beat(id, id, heartbeat);
            }
            scene.liveness.disconnect(1);
            assert_eq!(scene.outcome(), Some(Some(3)));
        }
    }

    #[test]
    fn a_slave_that_fell_silent_with_its_master_is_passed_over_and_an_outsider_comes_last() {
        let mut scene = Scene::new();
        scene.unclean = true;
        scene.pass(500, &[2, 3, 4]);
        scene.pass(TIMEOUT - 500, &[4]);
        assert_eq!(scene.outcome(), Some(None));
        scene.pass(500, &[4]);
        assert_eq!(scene.outcome(), Some(Some(4)));
        scene.unclean = false;
        assert_eq!(scene.outcome(), Some(None));
    }

    #[test]
    fn an_election_fails_if_the_set_changed_on_its_way() {
        let mut scene = Scene::new();
        scene.liveness.disconnect(1);
        let shrink = Change::AlterSet { master: 1, members: [1].into(), seen: (1, 2) };
        let mut registry = scene.registry();
        let mut apply = |change| registry.apply(Command { group: "g".to_owned(), change });
        apply(shrink).unwrap();
        assert_eq!(apply(scene.due().unwrap()), Err(Rejection::StaleSetEpoch(3)));
    }
}
