//! Questions that tools put to running consumers, through the broker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::acl::{Actions, Caller, Signer};
use crate::broker::clients::{Clients, Member};
use crate::message::OffsetId;
use crate::protocol::admin::{AskConsumer, ConsumerStatus, ResetOffset};
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::{Answer, CallError};
use crate::store::Store;

const STATUS_LIMIT: Duration = Duration::from_secs(5);
const RELAY_LIMIT: Duration = Duration::from_secs(10);

pub struct Consumers {
    pub store: Arc<Store>,
    pub clients: Arc<Clients>,
    pub broker_name: String,
}

impl Consumers {
    /// The offsets that each consumer of a group holds. One that does not answer is left out.
    pub fn status(&self, request: ResetOffset<'_>) -> Result<Answer, Refusal> {
        let mut members = self.clients.consumers(request.group);
        if members.is_empty() {
            return Err(Refusal::system(format!(
                "the consumer group {} is not online",
                request.group
            )));
        }
        members.retain(|member| request.client_id.is_none_or(|id| *id == *member.client_id));
        let question = Frame::new(request::GET_CONSUMER_STATUS_FROM_CLIENT).with_header(&request);
        Ok(Answer::later(async move {
            let ask = async |member: Member| {
                let status: ConsumerStatus =
                    member.peer.ask(question.clone(), STATUS_LIMIT).await.ok()?.json().ok()?;
                Some((member.client_id.to_string(), status.message_queue_table))
            };
            let consumer_table =
                join_all(members.into_iter().map(ask)).await.into_iter().flatten().collect();
            Frame::success()
                .with_json(&ConsumerStatus { consumer_table, ..ConsumerStatus::default() })
        }))
    }

    /// Passes a request on to one consumer, with the record if it names one, and its answer back.
    pub fn relay(&self, frame: &Frame<'_>, caller: &Caller) -> Result<Answer, Refusal> {
        let AskConsumer { group, client_id, offset_id } = frame.header()?;
        let consumer = self
            .clients
            .consumers(group)
            .into_iter()
            .find(|member| *member.client_id == *client_id);
        let consumer = consumer.ok_or_else(|| {
            Refusal::system(format!("the consumer {client_id} of group {group} is not online"))
        })?;
        let needs_record = frame.code == request::CONSUME_MESSAGE_DIRECTLY;
        let offset = needs_record
            .then(|| {
                OffsetId::log_offset_in(offset_id)
                    .ok_or_else(|| Refusal::system(format!("{offset_id:?} is not an offset id")))
            })
            .transpose()?;

        // Without the operator's signature, which the consumer could send again.
        let mut question =
            Signer::default().sign(Frame::new(frame.code).with_header(&frame.fields));
        question.fields.set("brokerName", &self.broker_name);
        let (store, caller) = (Arc::clone(&self.store), caller.clone());
        Ok(Answer::later(async move {
            if let Some(offset) = offset {
                let found = store.read(move |reader| reader.record_at(offset)).await?;
                found
                    .records()
                    .try_for_each(|record| caller.may_on_record(Actions::SUB, &record))?;
                question = question.with_body(found.bytes);
            }
            consumer.peer.call(question, RELAY_LIMIT).await.map_err(|error| {
                Refusal::new(
                    if matches!(error, CallError::Timeout(..)) {
                        response::CONSUME_MSG_TIMEOUT
                    } else {
                        response::SYSTEM_ERROR
                    },
                    error,
                )
            })
        }))
    }
}
