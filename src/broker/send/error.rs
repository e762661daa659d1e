//! Why a send is refused, and what the producer is told.

use crate::message::MalformedBatch;
use crate::message::names::NameError;
use crate::protocol::{Refusal, response};

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("topic {0} belongs to the broker and takes no messages from clients")]
    Closed(String),
    #[error("the broker takes no messages for ordered topics (brokerPermission)")]
    ReadOnly,
    #[error("queue {id} is not among the {count} queues of the topic")]
    NoSuchQueue { id: i32, count: u32 },
    #[error("the message has no body")]
    EmptyBody,
    #[error("a body of {len} bytes exceeds maxMessageSize ({max})")]
    BodyTooLarge { len: usize, max: usize },
    #[error("the property {0} is not a whole number")]
    NotANumber(&'static str),
    #[error("a batch cannot {0}")]
    BatchCannot(&'static str),
    #[error(transparent)]
    MalformedBatch(#[from] MalformedBatch),
    #[error("a transactional message cannot be delayed")]
    DelayedTransaction,
    #[error("a transactional message needs the property PGROUP")]
    NoProducerGroup,
    #[error("the broker takes no transactional messages (rejectTransactionMessage)")]
    TransactionsRejected,
    #[error("lite topics are not supported")]
    LiteTopic,
}

impl From<SendError> for Refusal {
    fn from(error: SendError) -> Self {
        // The code steers the producer's retry. No `_` arm: a new variant must choose.
        let code = match error {
            SendError::Name(_) | SendError::NoSuchQueue { .. } => response::INVALID_PARAMETER,
            SendError::Closed(_) | SendError::ReadOnly | SendError::TransactionsRejected => {
                response::NO_PERMISSION
            }
            SendError::EmptyBody => response::SYSTEM_ERROR,
            SendError::BodyTooLarge { .. }
            | SendError::NotANumber(_)
            | SendError::DelayedTransaction
            | SendError::NoProducerGroup
            | SendError::BatchCannot(_)
            | SendError::MalformedBatch(_) => response::MESSAGE_ILLEGAL,
            SendError::LiteTopic => response::REQUEST_CODE_NOT_SUPPORTED,
        };
        Refusal::new(code, error)
    }
}
