//! Request-reply: a consumer's reply is pushed to the producer that waits for it, and stored.

use std::sync::Arc;
use std::time::Duration;

use super::clients::Clients;
use super::send::{Sender, Sends};
use crate::clock::now_ms;
use crate::message::properties::{REPLY_PUSHED_MS, REPLY_TO};
use crate::message::{Properties, PropertyList};
use crate::protocol::messaging::{PushReply, SendMessage, SendReply};
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::{Peer, Replies};

const PUSH_LIMIT: Duration = Duration::from_secs(10);

pub struct Replier {
    pub sender: Arc<Sender>,
    pub clients: Arc<Clients>,
    pub stores_replies: bool,
}

impl Replier {
    pub fn reply(
        &self,
        frame: &Frame<'_>,
        from: &Peer,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        let send: SendMessage = frame.header()?;
        let mut sends = Sends::new(Arc::clone(&self.sender), from.address());
        sends.stage(frame)?;
        let stored = self.stores_replies.then(|| sends.submit()).flatten();

        let sent = Properties(send.properties.as_bytes());
        let client_id = sent
            .get(REPLY_TO)
            .ok_or_else(|| Refusal::system(format!("the reply has no property {REPLY_TO}")))?;
        let producer = self
            .clients
            .producer(client_id)
            .ok_or_else(|| Refusal::system(format!("the producer {client_id} is not connected")))?;
        let (mut properties, now) = (PropertyList::copy_of(sent, &[REPLY_PUSHED_MS]), now_ms());
        properties.push(REPLY_PUSHED_MS, now.to_string());
        let header = PushReply {
            producer_group: send.producer_group,
            topic: send.topic,
            default_topic: send.default_topic,
            default_queues: send.default_queues,
            queue_id: send.queue_id,
            sys_flag: send.sys_flag,
            born_ms: send.born_ms,
            flag: send.flag,
            properties: &String::from_utf8_lossy(properties.view().0),
            reconsume_times: send.reconsume_times,
            unit_mode: send.unit_mode,
            born_host: &from.address().to_string(),
            store_host: &self.sender.store_host.to_string(),
            store_ms: now,
        };
        let push = Frame::new(request::PUSH_REPLY_MESSAGE_TO_CLIENT)
            .with_header(&header)
            .with_body(frame.body.to_vec());
        let unstored = SendReply {
            ids: "0",
            queue_id: send.queue_id.max(0).cast_unsigned(),
            region: &self.sender.config.region,
            ..SendReply::default()
        };
        let (unstored, envelope) =
            (Frame::success().with_header(&unstored), frame.envelope.reply());
        replies.answer_together(async move {
            let answer = match (producer.ask(push, PUSH_LIMIT).await, stored) {
                (Ok(_), Some(stored)) => return stored.await,
                (Ok(_), None) => unstored,
                (Err(error), _) => {
                    Refusal::system(format!("cannot push the reply to its producer: {error}"))
                        .into()
                }
            };
            let mut out = Vec::new();
            envelope.inspect(|envelope| answer.encode(*envelope, &mut out));
            out
        });
        Ok(())
    }
}
