//! Recall. It is a second timer record, for the same slot, that names the first one's unique key.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use super::park::{Due, park};
use crate::broker::append::Appender;
use crate::broker::topics::Topics;
use crate::clock::{EpochMillis, now_ms};
use crate::config::TimerConfig;
use crate::message::PropertyList;
use crate::message::properties::{TAGS, TIMER_DELIVER_MS, TIMER_RECALLS, UNIQUE_KEY};
use crate::protocol::messaging::{RecallMessage, RecallReply};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;
use crate::store::Batch;

/// Appends what a producer hands back to recall a timer.
pub fn recall_handle(topic: &str, broker_name: &str, due: Due, unique_key: &str, out: &mut String) {
    let time = itoa::Buffer::new().format(due.slot + 1).to_owned();
    BASE64_URL_SAFE.encode_string(["v1", topic, broker_name, &time, unique_key].join(" "), out);
}

pub struct Recalls {
    pub appender: Appender,
    pub topics: Arc<Topics>,
    pub config: TimerConfig,
    pub broker_name: String,
    pub region: String,
}

fn illegal(cause: &str) -> Refusal {
    Refusal::new(response::ILLEGAL_OPERATION, format!("cannot recall: {cause}"))
}

impl Recalls {
    pub fn recall(&self, request: RecallMessage<'_>) -> Result<Answer, Refusal> {
        if !self.config.recall || !self.config.enabled {
            return Err(Refusal::new(
                response::NO_PERMISSION,
                "recall is turned off (recallMessageEnable, timerWheelEnable)",
            ));
        }
        self.topics.get(request.topic)?;
        let handle = BASE64_URL_SAFE
            .decode(request.handle)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let handle = handle.filter(|handle| !handle.contains(char::is_control)).unwrap_or_default();
        let ["v1", topic, broker_name, time, unique_key] =
            handle.split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(illegal("this is not a recall handle"));
        };
        if (topic, broker_name) != (request.topic, &self.broker_name) {
            return Err(illegal("the handle is of another topic or broker"));
        }
        let now = now_ms();
        let is_ahead =
            |time: &EpochMillis| *time > now && time - now <= self.config.max_delay_ms + 1;
        let time = time
            .parse()
            .ok()
            .filter(is_ahead)
            .ok_or_else(|| illegal("the message's time has come, or is out of range"))?;

        let mut properties = PropertyList::default();
        properties.push(TAGS, "_RECALL_TAG_");
        properties.push(UNIQUE_KEY, unique_key);
        properties.push(TIMER_DELIVER_MS, time.to_string());
        properties.push(
            TIMER_RECALLS,
            if self.config.recall_keys_have_topic {
                format!("{topic}+{unique_key}")
            } else {
                unique_key.to_owned()
            },
        );
        let (topic, queue_id) = park(Due::at(time, &self.config), topic, 0, &mut properties);
        let mut batch = Batch::default();
        self.appender.stage_own(&mut batch, topic, queue_id, &properties, b"0")?;
        let (appender, end) = (self.appender.clone(), self.appender.submit(batch)?.end);
        let reply = Frame::success().with_header(&RecallReply { unique_key, region: &self.region });
        Ok(Answer::later(async move {
            appender.settle_or_refuse(end).await?;
            // The clerk files all that is committed before it fires, but this may have come after.
            if now_ms() < time {
                Ok(reply)
            } else {
                Err(illegal("the message's time came meanwhile; it may be delivered"))
            }
        }))
    }
}
