//! What clients have been told, and so what the broker owes them. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use boostermq::clock::EpochMillis;
use boostermq::message::{LogOffset, QueueOffset, Record};

/// The first is never deleted, and takes every kind of message. The others come and go.
pub const TOPICS: [&str; 3] = ["main", "passing", "fleeting"];
pub const MAIN: usize = 0;

pub type Id = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueName {
    pub topic: usize,
    pub id: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Delayed {
        due_ms: EpochMillis,
    },
    Timer {
        due_ms: EpochMillis,
    },
    /// Its producer decides as `commits` says, but not before `due_ms`.
    Transaction {
        due_ms: EpochMillis,
        commits: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// No answer, or a refusal: it may be stored or not.
    Unknown,
    Stored {
        offset: QueueOffset,
        log_offset: LogOffset,
    },
}

#[derive(Debug)]
pub struct Message {
    pub queue: QueueName,
    pub kind: Kind,
    pub answer: Answer,
    /// The broker has durably accepted the transaction's decision.
    pub is_decided: bool,
    /// The group that pops has finished with it.
    pub is_acked: bool,
    generation: u32,
    mishaps_before: u32,
    copies: u32,
}

/// Bodies span up to three sectors, and some look like space that was never written.
pub fn body(id: Id) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(id as u64);
    let len = if rng.u8(..5) == 0 { rng.usize(..1200) } else { rng.usize(..60) };
    let filler = if rng.u8(..4) == 0 { 0 } else { rng.u8(1..) };
    [&id.to_be_bytes()[..], &vec![filler; len]].concat()
}

/// A message in its queue, as an acknowledgement or a pull gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub id: Id,
    pub log_offset: LogOffset,
}

#[derive(Debug, Default)]
pub struct Queue {
    pub places: BTreeMap<QueueOffset, Place>,
    /// The group that pulls has been given everything below this.
    pub consumed: QueueOffset,
    /// Its last commit that was answered, and whether a clean stop has followed.
    pub committed: QueueOffset,
    pub commit_is_saved: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    #[default]
    Absent,
    Present,
    /// A request to make or delete it was not answered.
    InDoubt,
}

#[derive(Debug, Default)]
pub struct Topic {
    pub presence: Presence,
    pub queues: Vec<Queue>,
    generation: u32,
}

impl Topic {
    pub fn start_anew(&mut self, queues: usize) {
        self.queues = (0..queues).map(|_| Queue::default()).collect();
        self.generation += 1;
    }
}

/// What a queue held after a start.
#[derive(Debug)]
pub struct Reading {
    pub queue: QueueName,
    pub bounds: std::ops::Range<QueueOffset>,
    pub places: BTreeMap<QueueOffset, (Place, EpochMillis)>,
}

#[derive(Debug, Default)]
pub struct Model {
    pub flushes_async: bool,
    pub messages: Vec<Message>,
    pub topics: [Topic; TOPICS.len()],
    /// Retention may have taken the records below this.
    expired_until: LogOffset,
    /// What this process gave to a pop that has left it alone, and when it is visible again.
    pub flights: Vec<(Place, EpochMillis)>,
    /// These were in flight when their files expired, so they are owed all the same.
    outliving: Vec<Id>,
    /// Even `ASYNC_FLUSH` must keep the records below this.
    durable_until: LogOffset,
    /// How many processes have crashed or met a full disk.
    pub mishaps: u32,
    /// Since the last [`Model::reconcile`]: whether the power went, and when that process ended.
    was_cut: bool,
    ended_ms: Option<EpochMillis>,
}

impl Model {
    pub fn new(flushes_async: bool) -> Self {
        Self { flushes_async, ..Self::default() }
    }

    pub fn queue(&mut self, name: QueueName) -> &mut Queue {
        &mut self.topics[name.topic].queues[name.id]
    }

    pub fn queues_of(&self, topic: usize) -> impl Iterator<Item = QueueName> + use<> {
        (0..self.topics[topic].queues.len()).map(move |id| QueueName { topic, id })
    }

    /// Where the newest record starts that was acknowledged or served.
    pub fn newest_record(&self) -> LogOffset {
        let queues = self.topics.iter().flat_map(|topic| &topic.queues);
        let newest = queues.filter_map(|queue| queue.places.values().next_back());
        newest.map(|place| place.log_offset).max().unwrap_or(0)
    }

    pub fn add_message(&mut self, queue: QueueName, kind: Kind) -> Id {
        self.messages.push(Message {
            queue,
            kind,
            answer: Answer::Unknown,
            is_decided: false,
            is_acked: false,
            generation: self.topics[queue.topic].generation,
            mishaps_before: self.mishaps,
            copies: 0,
        });
        self.messages.len() - 1
    }

    pub fn answered(&mut self, id: Id, answer: Answer) -> Result<()> {
        let message = &mut self.messages[id];
        message.answer = answer;
        match (message.kind, message.queue, answer) {
            (Kind::Plain, queue, Answer::Stored { offset, log_offset }) => {
                self.place(queue, offset, Place { id, log_offset })
            }
            _ => Ok(()),
        }
    }

    pub fn identify(&self, record: &Record<'_>) -> Result<Id> {
        let id = record.body.first_chunk().map(|bytes| Id::from_be_bytes(*bytes));
        id.filter(|id| *id < self.messages.len() && record.body == body(*id))
            .with_context(|| format!("never sent: the record at {}", record.log_offset))
    }

    /// Takes note that `offset` holds a message, for good.
    pub fn place(&mut self, queue: QueueName, offset: QueueOffset, place: Place) -> Result<()> {
        match self.queue(queue).places.insert(offset, place) {
            Some(known) if known == place => return Ok(()),
            Some(known) => bail!("reused: offset {offset} of {queue:?}, {known:?} then {place:?}"),
            None => {}
        }
        let (message, generation) =
            (&mut self.messages[place.id], self.topics[queue.topic].generation);
        message.copies += 1;
        let allowed = match message.kind {
            _ if (message.queue, message.generation) != (queue, generation) => 0,
            Kind::Plain => 1,
            Kind::Transaction { commits, .. } => commits.into(),
            // A delivery is repeated only if its progress could not be saved.
            Kind::Delayed { .. } | Kind::Timer { .. } if self.mishaps > message.mishaps_before => {
                u32::MAX
            }
            Kind::Delayed { .. } | Kind::Timer { .. } => 1,
        };
        ensure!(
            message.copies <= allowed,
            "a copy too many: offset {offset} of {queue:?} is {place:?}, {message:?}"
        );
        Ok(())
    }

    pub fn expire_until(&mut self, until: LogOffset, now: EpochMillis) {
        if until > self.expired_until {
            let open = self.flights.iter().filter(|(place, visible_ms)| {
                place.log_offset >= self.expired_until && *visible_ms > now
            });
            self.outliving = open.map(|(place, _)| place.id).collect();
            self.expired_until = until;
        }
    }

    /// Something that has yet to be delivered, if there is any.
    pub fn debt(&self) -> Option<String> {
        let undelivered = self.messages.iter().enumerate().find(|(_, message)| {
            matches!(message.answer, Answer::Stored { .. })
                && message.copies == 0
                && !matches!(message.kind, Kind::Plain | Kind::Transaction { commits: false, .. })
        });
        if let Some((id, message)) = undelivered {
            return Some(format!("never delivered: message {id}, {message:?}"));
        }
        let mut places = self.topics[MAIN].queues.iter().flat_map(|queue| &queue.places);
        let (offset, place) = places.find(|(_, place)| {
            (place.log_offset >= self.expired_until || self.outliving.contains(&place.id))
                && !self.messages[place.id].is_acked
        })?;
        Some(format!("no pop gives offset {offset}, {place:?}, {:?}", self.messages[place.id]))
    }

    pub fn process_ended(&mut self, cleanly: bool, power_went: bool, now: EpochMillis) {
        // Records from after this process have later store times, which tells them apart.
        let was_reconciled = self.ended_ms.is_none();
        self.ended_ms.get_or_insert(now);
        self.was_cut |= power_went;
        self.flights.clear();
        if !cleanly {
            self.mishaps += 1;
            // A crash may undo a pop, and a message that was never popped may expire.
            self.outliving.clear();
        }
        if cleanly && was_reconciled {
            self.durable_until = self.durable_until.max(self.newest_record() + 1);
            let queues = self.topics.iter_mut().flat_map(|topic| &mut topic.queues);
            queues.for_each(|queue| queue.commit_is_saved = true);
        }
    }

    /// Holds all queues, as read after a start, against all that was promised before it.
    pub fn reconcile(&mut self, readings: &[Reading]) -> Result<()> {
        let ended_ms = self.ended_ms.take().unwrap_or(0);
        for Reading { queue, bounds, places } in readings {
            let expired = self.queue(*queue).places.range(..bounds.start).map(|(_, place)| place);
            let old = places.values().filter(|(_, ms)| *ms <= ended_ms).map(|(place, _)| place);
            let survived = old.chain(expired).map(|place| place.log_offset + 1).max();
            self.durable_until = self.durable_until.max(survived.unwrap_or(0));
        }
        if std::mem::take(&mut self.was_cut) && self.flushes_async {
            self.forget_lost_tail();
        }
        for Reading { queue, bounds, places } in readings {
            for (offset, place) in &self.topics[queue.topic].queues[queue.id].places {
                let has_expired = *offset < bounds.start && place.log_offset < self.expired_until;
                ensure!(
                    places.contains_key(offset) || has_expired,
                    "lost: offset {offset} of {queue:?}, {place:?}; the queue has {bounds:?}"
                );
            }
            places
                .iter()
                .try_for_each(|(offset, (place, _))| self.place(*queue, *offset, *place))?;
        }
        let uncommitted = self.messages.iter().find(|message| {
            matches!(message.kind, Kind::Transaction { commits: true, .. })
                && message.is_decided
                && message.copies == 0
        });
        uncommitted.map_or(Ok(()), |message| bail!("lost: the commit of {message:?}"))
    }

    /// Gives up the records after the newest survivor. All before it are still owed.
    fn forget_lost_tail(&mut self) {
        let end = self.durable_until;
        for queue in self.topics.iter_mut().flat_map(|topic| &mut topic.queues) {
            for (offset, place) in queue.places.extract_if(.., |_, place| place.log_offset >= end) {
                self.messages[place.id].copies -= 1;
                queue.consumed = queue.consumed.min(offset);
                queue.committed = queue.committed.min(offset);
            }
        }
        for Message { answer, .. } in &mut self.messages {
            if matches!(answer, Answer::Stored { log_offset, .. } if *log_offset >= end) {
                *answer = Answer::Unknown;
            }
        }
    }

    /// The messages that a search by key must find, oldest first.
    pub fn findable(&self) -> BTreeSet<Id> {
        let topics = self.topics.iter().filter(|topic| topic.presence == Presence::Present);
        let places = topics.flat_map(|topic| &topic.queues).flat_map(|queue| queue.places.values());
        places
            .filter(|place| place.log_offset >= self.expired_until)
            .map(|place| place.id)
            .collect()
    }
}
