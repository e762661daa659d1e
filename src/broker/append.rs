//! The one way in: store records, then wait until they are as safe as the settings promise.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::clock::now_ms;
use crate::message::{LogOffset, Message, PropertyList, QueueId};
use crate::protocol::{Refusal, response};
use crate::store::{AppendError, Appended, Author, Batch, Store, TooManyQueues};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Safety {
    Safe,
    /// The records have their places, but the disk has not answered in time.
    FlushTimedOut,
}

#[derive(Debug, Clone)]
pub struct Appender {
    store: Arc<Store>,
    flush_timeout: Duration,
}

impl Appender {
    pub fn new(store: Arc<Store>, flush_timeout: Duration) -> Self {
        Self { store, flush_timeout }
    }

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
    pub fn admit(&self, batch: Batch) -> Result<Appended, AppendError> {
        self.store.append(batch, Author::Producer)
    }

    /// For records that follow from messages which are stored already.
    pub fn submit(&self, batch: Batch) -> Result<Appended, AppendError> {
        self.store.append(batch, Author::Broker)
    }

    /// Waits for as long as a client should. Cancel safe.
    pub async fn settle(&self, end: LogOffset) -> Result<Safety, AppendError> {
        match timeout(self.flush_timeout, self.store.committed_or_refused(end)).await {
            Ok(committed) => committed.map(|()| Safety::Safe),
            Err(_) => Ok(Safety::FlushTimedOut),
        }
    }

    /// For a request whose reply has no way to say "stored, but not yet safe".
    pub async fn settle_or_refuse(&self, end: LogOffset) -> Result<(), Refusal> {
        match self.settle(end).await? {
            Safety::Safe => Ok(()),
            Safety::FlushTimedOut => {
                Err(Refusal::system("the disk did not answer within syncFlushTimeout"))
            }
        }
    }

    /// For the broker's own records, which nobody is in a hurry for. Not cancel safe.
    pub async fn store(&self, batch: Batch) -> Result<Appended, AppendError> {
        let appended = self.submit(batch)?;
        self.store.committed(appended.end).await.map(|()| appended)
    }
}
