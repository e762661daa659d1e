//! Giving a transaction that was set aside undecided another round of checks.

use std::sync::Arc;

use crate::broker::append::Appender;
use crate::message::names::{CHECK_MAX_TOPIC, HALF_TOPIC};
use crate::message::properties::{FIRST_HALF_OFFSET, TRANSACTION_CHECKS};
use crate::message::{OffsetId, PropertyList};
use crate::protocol::admin::ResumeCheck;
use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;
use crate::store::{Batch, Store};

#[derive(Clone)]
pub struct Halves {
    pub store: Arc<Store>,
    pub appender: Appender,
}

impl Halves {
    /// Java takes any record, and so can commit one twice or write into any topic that it names.
    pub fn resume(&self, request: ResumeCheck<'_>) -> Result<Answer, Refusal> {
        let offset = OffsetId::log_offset_in(request.offset_id).ok_or_else(|| {
            Refusal::system(format!("{:?} is not an offset id", request.offset_id))
        })?;
        let Self { store, appender } = self.clone();
        Ok(Answer::later(async move {
            let found = store.read(move |reader| reader.record_at(offset)).await?;
            let half = found.records().find(|record| record.topic == CHECK_MAX_TOPIC);
            let half = half.ok_or_else(|| {
                Refusal::system(format!(
                    "the message at offset {offset} is not in {CHECK_MAX_TOPIC}"
                ))
            })?;
            let properties =
                PropertyList::copy_of(half.properties, &[TRANSACTION_CHECKS, FIRST_HALF_OFFSET]);
            let mut batch = Batch::default();
            appender.stage(&mut batch, &half.copy_to(HALF_TOPIC, 0, &properties))?;
            appender.settle_or_refuse(appender.submit(batch)?.end).await.map(|()| Frame::success())
        }))
    }
}
