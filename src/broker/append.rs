//! The one way in: store records, then wait until they are as safe as the settings promise.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::escape::Escape;
use super::role::Role;
use crate::clock::now_ms;
use crate::message::{Message, PropertyList, QueueId};
use crate::protocol::{Refusal, response};
use crate::replication::{Copied, Slaves};
use crate::store::{AppendError, Appended, Author, Batch, Milestone, Store, TooManyQueues};

impl From<AppendError> for Refusal {
    fn from(error: AppendError) -> Self {
        let code = match error {
            AppendError::Unencodable(_)
            | AppendError::LightQueueName(_)
            | AppendError::LargerThanFile { .. } => response::MESSAGE_ILLEGAL,
            // Not SYSTEM_BUSY: on that, 4.x producers do not try another broker.
            AppendError::TooManyQueues(_)
            | AppendError::Busy(_)
            | AppendError::NoRoom(_)
            | AppendError::NotMaster
            | AppendError::Closing
            | AppendError::Failed(_) => response::SERVICE_NOT_AVAILABLE,
        };
        Refusal::new(code, error)
    }
}

impl From<TooManyQueues> for Refusal {
    fn from(error: TooManyQueues) -> Self {
        AppendError::from(error).into()
    }
}

/// Whatever it is, the records have their places.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Safety {
    Safe,
    FlushTimedOut,
    /// Consumers see the records, but too few slaves have them.
    NotCopied(Copied),
    /// Some member of the sync-state set lacks the records, so nobody sees them yet.
    NotConfirmed,
}

impl Safety {
    pub fn code(self) -> i32 {
        match self {
            Self::Safe => response::SUCCESS,
            Self::FlushTimedOut => response::FLUSH_DISK_TIMEOUT,
            Self::NotCopied(Copied::TooFewSlaves) => response::SLAVE_NOT_AVAILABLE,
            Self::NotCopied(_) | Self::NotConfirmed => response::FLUSH_SLAVE_TIMEOUT,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Appender {
    pub store: Arc<Store>,
    pub slaves: Arc<Slaves>,
    pub role: Arc<Role>,
    pub escape: Arc<Escape>,
    pub flush_timeout: Duration,
}

impl Appender {
    pub fn stage(&self, batch: &mut Batch, message: &Message<'_>) -> Result<(), AppendError> {
        self.store.stage(batch, message)
    }

    /// Stages a record that the broker itself is the author of.
    pub fn stage_own(
        &self,
        batch: &mut Batch,
        topic: &str,
        queue_id: QueueId,
        properties: &PropertyList,
        body: &[u8],
    ) -> Result<(), AppendError> {
        let (born_ms, born_host) = (now_ms(), self.store.host());
        self.stage(
            batch,
            &Message {
                topic,
                queue_id,
                flag: 0,
                sys_flag: 0,
                born_ms,
                born_host,
                reconsume_times: 0,
                prepared_offset: 0,
                body,
                properties,
            },
        )
    }

    /// For new messages from producers.
    pub fn admit(&self, batch: Batch) -> Result<Appended, Refusal> {
        let required = self.slaves.copies.required;
        if required > 1 && self.slaves.live() < required {
            // Java's words, which operators search for.
            return Err(Refusal::system("in-sync replicas not enough"));
        }
        Ok(self.store.append(batch, Author::Producer)?)
    }

    /// For records that follow from messages which are stored already.
    pub fn submit(&self, batch: Batch) -> Result<Appended, AppendError> {
        self.store.append(batch, Author::Broker)
    }

    /// Waits for as long as a client should. A producer may waive the wait for slaves, but not
    /// that for the sync-state set. Cancel safe.
    pub async fn settle(&self, end: Milestone, awaits_slaves: bool) -> Result<Safety, AppendError> {
        let copies = &self.slaves.copies;
        let limit = if copies.awaits_set { copies.timeout } else { self.flush_timeout };
        match timeout(limit, self.store.committed_or_refused(end)).await {
            Ok(committed) => committed?,
            Err(_) if self.store.written() < end.offset => return Ok(Safety::FlushTimedOut),
            Err(_) => return Ok(Safety::NotConfirmed),
        }
        if copies.awaited == 1 || !awaits_slaves {
            return Ok(Safety::Safe);
        }
        let copied = Box::pin(self.slaves.copied(end.offset)).await;
        // The slaves of a later term say nothing of these records.
        self.store.committed(end).await?;
        Ok(if copied == Copied::Yes { Safety::Safe } else { Safety::NotCopied(copied) })
    }

    /// For a request whose reply has no way to say "stored, but not yet safe".
    pub async fn settle_or_refuse(&self, end: Milestone) -> Result<(), Refusal> {
        match self.settle(end, true).await? {
            // It has taken effect, and a client that was refused would only have it stored again.
            Safety::Safe | Safety::NotCopied(_) => Ok(()),
            Safety::FlushTimedOut => {
                Err(Refusal::system("the disk did not answer within syncFlushTimeout"))
            }
            Safety::NotConfirmed => {
                Err(Refusal::system("the sync-state set did not answer within slaveTimeout"))
            }
        }
    }

    /// For the broker's own records, which nobody is in a hurry for. Not cancel safe.
    pub async fn store(&self, batch: Batch) -> Result<(), Refusal> {
        if self.role.is_acting() {
            return self.escape.send(&batch).await;
        }
        Ok(self.store.committed(self.submit(batch)?.end).await?)
    }
}
