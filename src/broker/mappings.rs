//! The mappings of static topics: `config/topicQueueMapping.json`.
//!
//! Invariant: the legs of a logical queue rise in generation and in logical offset, and only the
//! last may still be without an offset.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::disk::Table;
use crate::message::QueueId;
use crate::protocol::mapping::{Leg, Mapping, MappingTable};
use crate::protocol::{Refusal, response};

const MAX_LEGS_PER_TOPIC: usize = 65_536;

#[derive(Debug)]
pub struct Mappings {
    table: Arc<Table<MappingTable>>,
    /// Spares sends and pulls a lock on a broker without static topics.
    in_use: AtomicBool,
    /// Held from reading a mapping until its successor is stored.
    replacing: Mutex<()>,
}

impl Mappings {
    pub fn new(table: Arc<Table<MappingTable>>) -> Self {
        let in_use = AtomicBool::new(!table.read().topics.is_empty());
        Self { table, in_use, replacing: Mutex::new(()) }
    }

    pub fn in_use(&self) -> bool {
        self.in_use.load(Acquire)
    }

    pub fn get(&self, topic: &str) -> Option<Arc<Mapping>> {
        self.in_use().then(|| self.table.read().topics.get(topic).cloned())?
    }

    pub fn all(&self) -> MappingTable {
        self.table.read().clone()
    }

    /// Stores `new` if it may follow the present mapping, and `make_topic` then succeeds. Queues
    /// that it leaves out keep their legs.
    pub fn put(
        &self,
        mut new: Mapping,
        force: bool,
        make_topic: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let _replacing = self.replacing.lock();
        let old = self.get(&new.topic).unwrap_or_default();
        if !force && !old.topic.is_empty() {
            check_succession(&old, &new).map_err(Refusal::system)?;
        }
        for (id, legs) in &old.hosted_queues {
            new.hosted_queues.entry(*id).or_insert_with(|| legs.clone());
        }
        check_legs(&new).map_err(Refusal::system)?;
        make_topic()?;
        self.table.update(|table| {
            table.topics.insert(new.topic.clone(), Arc::new(new));
            table.data_version.advance();
        });
        self.in_use.store(true, Release);
        Ok(())
    }

    pub fn copy(&self, masters: MappingTable) {
        if self.table.read().data_version != masters.data_version {
            self.in_use.fetch_or(!masters.topics.is_empty(), Release);
            self.table.update(|table| *table = masters);
        }
    }

    /// Drops `leg` if it is still the first of several.
    pub fn drop_first_leg(&self, topic: &str, id: i32, leg: &Leg) {
        self.table.update(|table| {
            if let Some(mapping) = table.topics.get_mut(topic)
                && let Some(legs) = Arc::make_mut(mapping).hosted_queues.get_mut(&id)
                && legs.len() > 1
                && legs[0] == *leg
            {
                legs.remove(0);
                table.data_version.advance();
            }
        });
    }

    pub fn remove(&self, topic: &str) {
        if self.get(topic).is_some() {
            self.table.update(|table| {
                table.topics.remove(topic);
                table.data_version.advance();
            });
        }
    }

    pub async fn saved(&self) -> io::Result<()> {
        self.table.saved().await
    }
}

fn check_legs(mapping: &Mapping) -> Result<(), String> {
    if mapping.hosted_queues.values().map(Vec::len).sum::<usize>() > MAX_LEGS_PER_TOPIC {
        return Err(format!("a mapping has at most {MAX_LEGS_PER_TOPIC} items"));
    }
    let is_sound = |leg: &Leg| {
        leg.generation >= 0 && leg.queue_id >= 0 && leg.start_offset >= 0 && leg.end_offset == -1
    };
    let follows = |earlier: &Leg, later: &Leg| {
        earlier.generation < later.generation
            && earlier.logic_offset >= 0
            && (later.logic_offset == -1 || earlier.logic_offset < later.logic_offset)
    };
    for (id, legs) in &mapping.hosted_queues {
        if *id < 0 || legs.is_empty() || !legs.iter().all(is_sound) {
            return Err(format!("queue {id} needs items with no negative field and no endOffset"));
        }
        if !legs.is_sorted_by(follows) {
            return Err(format!("the items of queue {id} must rise in gen and in logicOffset"));
        }
    }
    Ok(())
}

fn check_succession(old: &Mapping, new: &Mapping) -> Result<(), String> {
    if new.epoch < old.epoch {
        return Err(format!("epoch {} is older than the present {}", new.epoch, old.epoch));
    }
    if new.scope != old.scope {
        return Err(format!("the scope must stay {}", old.scope));
    }
    for (id, old_legs) in &old.hosted_queues {
        let new_legs = new.hosted_queues.get(id).map_or(&[][..], Vec::as_slice);
        let last_generation = |legs: &[Leg]| legs.last().map(|leg| leg.generation);
        if new.epoch == old.epoch && last_generation(new_legs) != last_generation(old_legs) {
            return Err(format!("queue {id} cannot change its leader within an epoch"));
        }
        for was in old_legs {
            let Ok(at) = new_legs.binary_search_by_key(&was.generation, |leg| leg.generation)
            else {
                continue;
            };
            let now = &new_legs[at];
            let logic_offset = if was.shift().is_some() { was } else { now }.logic_offset;
            if *now != (Leg { logic_offset, ..was.clone() }) {
                return Err(format!("item {} of queue {id} cannot change", was.generation));
            }
        }
    }
    Ok(())
}

/// On this answer a client fetches the route again.
pub fn not_led(mapping: &Mapping, id: i32) -> Refusal {
    let Mapping { bname, topic, .. } = mapping;
    let cause = format!("broker {bname} does not lead queue {id} of the static topic {topic}");
    Refusal::new(response::NOT_LEADER_FOR_QUEUE, cause)
}

/// The logical queue and the leg that take a send. A negative `id` leaves the choice to us.
pub fn leg_to_write(mapping: &Mapping, id: i32) -> Result<(QueueId, &Leg), Refusal> {
    let id = if id < 0 { mapping.led().next().map_or(id, |(first, _)| first) } else { id };
    let leg = mapping.legs_if_led(id).and_then(<[Leg]>::last);
    Ok((id.cast_unsigned(), leg.ok_or_else(|| not_led(mapping, id))?))
}
