//! What this broker is in its group right now. Only `tenure` changes it; all others ask.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use tokio::sync::{Notify, watch};

use crate::protocol::metadata::MASTER_ID;
use crate::protocol::{Refusal, response};
use crate::replication::{Election, Replica};
use crate::store::{AppendError, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Post {
    /// Neither writes nor registers.
    Waiting,
    Master(Option<Election>),
    Slave {
        id: u64,
        /// The epoch and address of the master that a controller has named.
        elected: Option<(u32, String)>,
        /// It stands in for a missing master.
        acts: bool,
    },
}

impl Post {
    /// The id towards nameservers, and the master epoch, by which they tell an old master.
    pub fn registration(&self) -> Option<(u64, Option<u32>)> {
        match self {
            Self::Waiting => None,
            Self::Master(election) => Some((MASTER_ID, election.as_ref().map(|won| won.epoch))),
            Self::Slave { id, elected, .. } => Some((*id, elected.as_ref().map(|master| master.0))),
        }
    }
}

/// Where a slave's master is, by the word of a nameserver or of the master itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MasterAddresses {
    pub address: Option<String>,
    pub ha_address: Option<String>,
}

#[derive(Debug)]
pub struct Role {
    store: Arc<Store>,
    pub replica: Arc<Replica>,
    post: watch::Sender<Post>,
    /// Spares sends and pulls the lock around the post.
    is_master: AtomicBool,
    /// The rooms have recovered, and release what is parked.
    is_on_duty: watch::Sender<bool>,
    pub master: watch::Sender<MasterAddresses>,
    /// Somebody says that roles have changed. That is only a reason to ask.
    pub rumour: Notify,
    slave_refusal_code: i32,
}

impl Role {
    /// If roles can change, a send to a slave gets a code on which producers try elsewhere.
    pub fn new(store: Arc<Store>, replica: Arc<Replica>, can_change: bool) -> Arc<Self> {
        let (is_master, is_on_duty, master, rumour) = Default::default();
        let slave_refusal_code =
            if can_change { response::SERVICE_NOT_AVAILABLE } else { response::SYSTEM_BUSY };
        let post = watch::Sender::new(Post::Waiting);
        Arc::new(Self {
            store,
            replica,
            post,
            is_master,
            is_on_duty,
            master,
            rumour,
            slave_refusal_code,
        })
    }

    pub fn take(&self, post: Post) {
        self.is_master.store(matches!(post, Post::Master(_)), Release);
        self.post.send_replace(post);
    }

    pub fn set_on_duty(&self, is_on_duty: bool) {
        self.is_on_duty.send_replace(is_on_duty);
    }

    pub fn watch(&self) -> watch::Receiver<Post> {
        self.post.subscribe()
    }

    pub async fn on_duty(&self) {
        let _ = self.is_on_duty.subscribe().wait_for(|is_on_duty| *is_on_duty).await;
    }

    pub fn is_master(&self) -> bool {
        self.is_master.load(Acquire)
    }

    pub fn is_acting(&self) -> bool {
        matches!(*self.post.borrow(), Post::Slave { acts: true, .. })
    }

    /// As towards nameservers.
    pub fn id(&self) -> Option<u64> {
        self.post.borrow().registration().map(|(id, _)| id)
    }

    /// Whether only a nameserver can tell this slave where to copy from.
    pub fn seeks_master(&self) -> bool {
        matches!(*self.post.borrow(), Post::Slave { elected: None, .. }) && !self.replica.is_up()
    }

    pub fn check_sends(&self) -> Result<(), Refusal> {
        let refuse = || Refusal::new(self.slave_refusal_code, AppendError::NotMaster);
        self.is_master().then_some(()).ok_or_else(refuse)
    }

    /// A slave that has lost its master serves consumers whatever `slave_reads` says.
    pub fn check_reads(&self, slave_reads: bool) -> Result<(), Refusal> {
        let cause = match () {
            () if self.store.is_in_doubt() => {
                "the end of the log is not yet confirmed by the group"
            }
            () if self.is_master() || slave_reads || !self.replica.is_up() => return Ok(()),
            () => "this slave serves no consumers (slaveReadEnable)",
        };
        Err(Refusal::new(response::SYSTEM_BUSY, cause))
    }

    /// For requests about popped messages and transactions, whose state one broker of a group has.
    pub fn check_duty(&self) -> Result<(), Refusal> {
        let refuse = || Refusal::new(response::SLAVE_NOT_AVAILABLE, AppendError::NotMaster);
        self.is_on_duty.borrow().then_some(()).ok_or_else(refuse)
    }

    /// For requests that are no sends, but write to the log.
    pub fn check_writes(&self) -> Result<(), Refusal> {
        self.check_duty()?;
        self.check_sends()
            .map_err(|refusal| Refusal { code: response::SLAVE_NOT_AVAILABLE, ..refusal })
    }
}
