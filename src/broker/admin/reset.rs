//! Resetting a group's offsets: on the server, where each next pull learns of it, or by telling
//! the consumers, who then commit the new offsets themselves.

use std::sync::Arc;

use crate::broker::clients::Clients;
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::broker::topics::Topics;
use crate::clock::EpochMillis;
use crate::config::Live;
use crate::message::{QueueId, QueueOffset};
use crate::protocol::admin::{NewOffsets, QueueOffsets, QueueWithOffset, ResetOffset};
use crate::protocol::client::MessageQueue;
use crate::protocol::{Frame, Language, Refusal, request, response};
use crate::remoting::Answer;
use crate::store::Store;

pub struct Resets {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub clients: Arc<Clients>,
    pub live: Live,
    pub broker_name: String,
}

impl Resets {
    pub fn reset(
        self: &Arc<Self>,
        request: ResetOffset<'_>,
        asker: Language,
    ) -> Result<Answer, Refusal> {
        let count = self.topics.get(request.topic)?.read_queue_nums;
        let on_server = self.live.load().reset_on_server;
        let only_queue =
            request.queue_id.and_then(|id| QueueId::try_from(id).ok()).filter(|_| on_server);
        if let Some(id) = only_queue.filter(|id| *id >= count) {
            return Err(Refusal::system(format!(
                "queue {id} is not among the {count} queues of the topic"
            )));
        }
        let (this, topic, group) =
            (Arc::clone(self), request.topic.to_owned(), request.group.to_owned());
        let request = ResetOffset { topic: "", group: "", client_id: None, ..request };
        Ok(Answer::later(async move {
            let request = ResetOffset { topic: &topic, group: &group, ..request };
            let mut targets = Vec::new();
            for id in only_queue.map_or(0..count, |id| id..id + 1) {
                let exact = request.offset.filter(|offset| only_queue.is_some() && *offset != -1);
                targets.push((id, this.target(&topic, id, request.time, exact).await?));
            }
            if on_server {
                this.on_the_server(request, targets).await
            } else {
                this.through_clients(request, targets)
            }
            .and_then(|table| encode(Frame::success(), table, asker))
        }))
    }

    async fn target(
        &self,
        topic: &str,
        id: QueueId,
        time: EpochMillis,
        exact: Option<i64>,
    ) -> Result<QueueOffset, Refusal> {
        let bounds = self.store.bounds(topic, id);
        match (exact, self.store.queue(topic, id)) {
            // Java allows one past the end.
            (Some(offset), _)
                if (bounds.start..=bounds.end + 1).contains(&offset.cast_unsigned()) =>
            {
                Ok(offset.cast_unsigned().min(bounds.end))
            }
            (Some(offset), _) => Err(Refusal::system(format!(
                "offset {offset} is outside the queue, which spans {} to {}",
                bounds.start, bounds.end
            ))),
            (None, Some(queue)) if time >= 0 => {
                Ok(self.store.read(move |reader| reader.offset_at_time(&queue, time)).await?)
            }
            (None, _) => Ok(bounds.end),
        }
    }

    async fn on_the_server(
        &self,
        request: ResetOffset<'_>,
        targets: Vec<(QueueId, QueueOffset)>,
    ) -> Result<QueueOffsets, Refusal> {
        self.groups.get(request.group)?;
        targets.iter().try_for_each(|&(id, offset)| {
            self.offsets.reset(request.topic, request.group, id, offset)
        })?;
        self.offsets.saved().await?;
        Ok(self.table(request.topic, targets))
    }

    fn through_clients(
        &self,
        request: ResetOffset<'_>,
        mut targets: Vec<(QueueId, QueueOffset)>,
    ) -> Result<QueueOffsets, Refusal> {
        let ResetOffset { topic, group, .. } = request;
        for (id, target) in &mut targets {
            let current = self.offsets.get(topic, group, *id).ok_or_else(|| {
                Refusal::system(format!("group {group} has no offset in queue {id}"))
            })?;
            *target = if request.force { *target } else { current.min(*target) };
        }
        let (consumers, table) = (self.clients.consumers(group), self.table(topic, targets));
        if consumers.is_empty() {
            return Err(Refusal::new(
                response::CONSUMER_NOT_ONLINE,
                format!("the consumer group {group} is not online"),
            ));
        }
        for consumer in consumers {
            // Each in the form that its own language reads, whoever asked.
            let notice = encode(
                Frame::new(request::RESET_CONSUMER_CLIENT_OFFSET).with_header(&request),
                table.clone(),
                consumer.language,
            )?;
            consumer.peer.notify(notice).map_err(Refusal::system)?;
        }
        Ok(table)
    }

    fn table(&self, topic: &str, targets: Vec<(QueueId, QueueOffset)>) -> QueueOffsets {
        let queue = |id: QueueId| MessageQueue {
            broker_name: self.broker_name.clone(),
            queue_id: id.cast_signed(),
            topic: topic.to_owned(),
        };
        crate::fastjson::ObjectKeyed(
            targets.into_iter().map(|(id, offset)| (queue(id), offset.cast_signed())).collect(),
        )
    }
}

fn encode(
    frame: Frame<'static>,
    table: QueueOffsets,
    reader: Language,
) -> Result<Frame<'static>, Refusal> {
    if reader != Language::CPP {
        return frame.with_json(&NewOffsets { offset_table: table });
    }
    let list: Vec<_> =
        table.0.iter().map(|(queue, &offset)| QueueWithOffset { queue, offset }).collect();
    frame.with_json(&NewOffsets { offset_table: list })
}
