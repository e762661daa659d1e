//! The rooms that release parked messages. They run on one broker of a group, and begin there as
//! after a restart: from the log, and from the progress that was saved or copied.

use std::io;
use std::sync::Arc;

use super::append::Appender;
use super::arrivals::Arrivals;
use super::delay::{self, Cursors};
use super::groups::Groups;
use super::offsets::Offsets;
use super::parked::destination;
use super::pop::{Flights, Orders, Recovered, Reviver};
use super::timer::{Board, Clerk};
use super::topics::Topics;
use super::transaction::Transactions;
use crate::clock::now_ms;
use crate::config::BrokerConfig;
use crate::disk::{Disk, Table};
use crate::message::{LogOffset, names};
use crate::metrics::Family;
use crate::store::OpenError;
use crate::tasks::Tasks;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shift {
    /// The log ended with this record when the shift began.
    OnDuty {
        last_record: LogOffset,
    },
    StandingBy,
}

pub struct Duties {
    pub config: BrokerConfig,
    pub disk: Arc<dyn Disk>,
    pub appender: Appender,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub cursors: Arc<Table<Cursors>>,
    pub timers: Arc<Board>,
    pub transactions: Arc<Transactions>,
    pub flights: Arc<Flights>,
    pub orders: Arc<Orders>,
    pub arrivals: Arc<Arrivals>,
    pub revivals: Arc<Family<u64>>,
}

impl Duties {
    /// The tasks of the shift before must have stopped. Blocks.
    pub fn start(&self, shift: Shift) -> Result<Tasks, OpenError> {
        let Self { config, appender, .. } = self;
        let (store, mut tasks) = (&appender.store, Tasks::default());
        self.flights.restart(now_ms());
        delay::rewind(store, &self.cursors)?;
        let (board, fires) = (Arc::clone(&self.timers), shift != Shift::StandingBy);
        let clerk = Clerk::recover(appender.clone(), board, Arc::clone(&self.disk), config, fires)?;
        if let Shift::OnDuty { last_record } = shift {
            self.transactions.recover(last_record)?;
            let reviver = self.recover_popped(&clerk)?;
            tasks.spawn(|stop| Arc::clone(&self.transactions).run(stop));
            tasks.spawn(|stop| reviver.run(stop));
            delay::start(store, appender, config, &self.cursors, &self.arrivals, &mut tasks)?;
        } else {
            self.transactions.follow();
            // Nobody copies these, and by the next shift they are stale.
            self.orders.forget(|_, _| true);
        }
        tasks.spawn(|stop| clerk.run(stop));
        tasks.spawn(|stop| Arc::clone(store).run_upkeep(stop));
        Ok(tasks)
    }

    /// Part of POP's journal is still waiting among the timers.
    fn recover_popped(&self, clerk: &Clerk) -> Result<Reviver, OpenError> {
        let mut recovered = Recovered::default();
        clerk.visit_waiting(&names::revive_topic(&self.config.identity.cluster), |record| {
            recovered.read(record, destination(record).map_or(0, |(_, queue_id)| queue_id));
        })?;
        let reviver = Reviver::new(
            self.appender.clone(),
            Arc::clone(&self.topics),
            Arc::clone(&self.groups),
            Arc::clone(&self.offsets),
            Arc::clone(&self.flights),
            Arc::clone(&self.revivals),
            &self.config,
        );
        reviver.recover(recovered).map(|()| reviver)
    }

    /// After the log was cut, between two shifts. The next must start before the log grows. Blocks.
    pub fn rewind(&self) -> io::Result<()> {
        self.timers.mark.send_replace(None);
        Clerk::rewind(Arc::clone(&self.disk), &self.config, self.appender.store.last_store_ms())?;
        self.offsets.rewind()
    }
}
