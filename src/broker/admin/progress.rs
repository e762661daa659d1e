//! How far topics have been written, and how far groups have read them.

use std::sync::Arc;
use std::time::Instant;

use crate::broker::offsets::{self, Offsets};
use crate::broker::rates::Rates;
use crate::broker::topics::Topics;
use crate::clock::EpochMillis;
use crate::message::{QueueId, QueueOffset};
use crate::protocol::admin::{
    ConsumeStats, GetConsumeStats, QueueProgress, QueueStats, TopicStats,
};
use crate::protocol::client::MessageQueue;
use crate::protocol::routing::TopicScope;
use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;
use crate::store::{Reach, Store};

pub struct Progress {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub offsets: Arc<Offsets>,
    pub rates: Rates,
    pub broker_name: String,
}

impl Progress {
    pub fn sample_rates(&self) {
        let written =
            self.store.queues().into_iter().map(|queue| (queue.topic().to_string(), queue.end()));
        self.rates.sample(written.chain(self.offsets.pulled_totals()), Instant::now());
    }

    pub fn of_topic(self: &Arc<Self>, scope: TopicScope<'_>) -> Result<Answer, Refusal> {
        let topic = self.topics.get(scope.topic)?;
        Ok(self.off_the_workers(move |this| {
            let name = &topic.topic_name;
            let mut stats =
                TopicStats { topic_put_tps: this.rates.per_second(name), ..TopicStats::default() };
            for id in 0..topic.queues() {
                let bounds = this.store.bounds(name, id);
                let last_update_timestamp = this.time_before(name, id, bounds.end);
                let queue = QueueStats {
                    last_update_timestamp,
                    max_offset: bounds.end,
                    min_offset: bounds.start,
                };
                stats.offset_table.0.insert(this.queue(name, id), queue);
            }
            Frame::success().with_json(&stats)
        }))
    }

    pub fn of_group(self: &Arc<Self>, request: GetConsumeStats<'_>) -> Answer {
        let group = request.group.to_owned();
        let names = match request.topics.or(request.topic) {
            Some(names) => names.split(';').map(str::to_owned).collect(),
            None => self.offsets.topics_of(&group),
        };
        self.off_the_workers(move |this| {
            let mut stats = ConsumeStats::default();
            for topic in names.iter().filter_map(|name| this.topics.get(name).ok()) {
                let name = &topic.topic_name;
                stats.consume_tps += this.rates.per_second(&offsets::key(name, &group));
                for id in 0..topic.read_queue_nums {
                    let consumer_offset = this.offsets.get(name, &group, id).unwrap_or(0);
                    let progress = QueueProgress {
                        broker_offset: this.store.bounds(name, id).end,
                        consumer_offset,
                        last_timestamp: this.time_before(name, id, consumer_offset),
                        pull_offset: this
                            .offsets
                            .pulled_until(name, &group, id)
                            .unwrap_or(0)
                            .max(consumer_offset),
                    };
                    stats.offset_table.0.insert(this.queue(name, id), progress);
                }
            }
            Frame::success().with_json(&stats)
        })
    }

    fn off_the_workers(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<Frame<'static>, Refusal> + Send + 'static,
    ) -> Answer {
        let this = Arc::clone(self);
        Answer::later(async move {
            tokio::task::spawn_blocking(move || work(&this)).await.map_err(Refusal::system)?
        })
    }

    fn queue(&self, topic: &str, id: QueueId) -> MessageQueue {
        MessageQueue {
            broker_name: self.broker_name.clone(),
            queue_id: id.cast_signed(),
            topic: topic.to_owned(),
        }
    }

    /// When the message before `offset` was stored. 0 if there is none, or it cannot be read: an
    /// operator needs the offsets most when something is damaged.
    fn time_before(&self, topic: &str, id: QueueId, offset: QueueOffset) -> EpochMillis {
        let message = self.store.queue(topic, id).zip(offset.checked_sub(1));
        message
            .and_then(|(queue, offset)| {
                self.store.reader(Reach::Disk).store_time(&queue, offset).ok()?
            })
            .unwrap_or(0)
    }
}
