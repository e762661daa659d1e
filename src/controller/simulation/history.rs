//! All that anybody was told or has stored, and what must hold of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::controller::registry::Epochs;
use crate::protocol::controller::SyncStateSet;

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub masters: BTreeMap<u32, Option<u64>>,
    /// By epoch: the members, and the masters that went with them.
    sets: BTreeMap<u32, (BTreeSet<u64>, BTreeSet<u64>)>,
    owners: BTreeMap<u64, String>,
}

impl History {
    pub fn note_id(&mut self, id: u64, host: &str) {
        assert_eq!(self.owners.entry(id).or_insert(host.to_owned()), host, "two have id {id}");
    }

    pub fn note(&mut self, master: Option<u64>, epoch: u32, set: &SyncStateSet) {
        assert_eq!(*self.masters.entry(epoch).or_insert(master), master, "two in epoch {epoch}");
        let (members, masters) =
            self.sets.entry(set.epoch).or_insert((set.members.clone(), BTreeSet::new()));
        assert_eq!(*members, set.members, "two sets in epoch {}", set.epoch);
        masters.extend(master);
    }

    /// A read that starts now must show these or later ones.
    pub fn latest(&self) -> Epochs {
        let (master, set) = (self.masters.last_key_value(), self.sets.last_key_value());
        (master.map_or(0, |(epoch, _)| *epoch), set.map_or(0, |(epoch, _)| *epoch))
    }

    /// Checks that each master after the first was in the set before, and says how often it could.
    pub fn check_successions(&self) -> usize {
        let mut checked = 0;
        for (epoch, (members, masters)) in self.sets.range(2..) {
            assert!(masters.is_subset(members), "a master is outside set {epoch}");
            if let Some((earlier, _)) = self.sets.get(&(epoch - 1)) {
                assert!(masters.is_subset(earlier), "the master of set {epoch} came from outside");
                checked += 1;
            }
        }
        checked
    }
}
