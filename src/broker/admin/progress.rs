//! How far topics have been written, and how far groups have read them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::groups::{keep_subscribed, subscription_of};
use super::off_the_workers;
use crate::broker::clients::Clients;
use crate::broker::deliveries::key;
use crate::broker::groups::Groups;
use crate::broker::offsets::Offsets;
use crate::broker::rates::{Period, Rates};
use crate::broker::topics::Topics;
use crate::clock::{EpochMillis, now_ms};
use crate::message::{QueueId, QueueOffset};
use crate::protocol::admin::{
    ConsumeStats, GetConsumeStats, GroupOnTopic, QueueProgress, QueueStats, TopicStats,
};
use crate::protocol::client::MessageQueue;
use crate::protocol::inspection::{
    AllProgress, GetAllProgress, GetQueueEntries, GetSlowestOffsets, QueueEntries, QueueEntry,
    TimeSpan, TimeSpans,
};
use crate::protocol::metadata::TopicConfig;
use crate::protocol::routing::{TopicList, TopicScope};
use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;
use crate::store::{Reach, Store};

const MAX_ENTRIES_SHOWN: u32 = 100_000;

pub struct Progress {
    pub store: Arc<Store>,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub offsets: Arc<Offsets>,
    pub clients: Arc<Clients>,
    pub rates: Arc<Rates>,
    pub broker_name: String,
    pub broker_address: String,
}

impl Progress {
    pub fn of_topic(self: &Arc<Self>, scope: TopicScope<'_>) -> Result<Answer, Refusal> {
        let topic = self.topics.get(scope.topic)?;
        Ok(off_the_workers(self, move |this| {
            let name = &topic.topic_name;
            let topic_put_tps = this.rates.over(Period::Minute).rate_of(|totals| {
                totals.stored.get(name.as_str()).map_or(0, |stored| stored.messages)
            });
            let mut stats = TopicStats { topic_put_tps, ..TopicStats::default() };
            for id in 0..topic.queues() {
                let bounds = this.store.bounds(name, id);
                let last_update_timestamp = this.time_before(name, id, bounds.end).unwrap_or(0);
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
        let mut names = match request.topics.or(request.topic) {
            Some(names) => names.split(';').map(str::to_owned).collect(),
            None => self.offsets.topics_of(&group),
        };
        if request.topics.is_none() {
            keep_subscribed(&self.clients, &group, &mut names);
        }
        off_the_workers(self, move |this| {
            let mut stats = ConsumeStats::default();
            for topic in names.iter().filter_map(|name| this.topics.find(name)) {
                this.add_progress(&mut stats, &topic, &group);
            }
            Frame::success().with_json(&stats)
        })
    }

    pub fn of_all_groups(self: &Arc<Self>, request: GetAllProgress) -> Answer {
        off_the_workers(self, move |this| {
            let mut all =
                AllProgress { broker_addr: this.broker_address.clone(), ..AllProgress::default() };
            let mut topics_by_group = this.offsets.topics_by_group();
            for group in this.groups.all().subscription_group_table.into_keys() {
                let (mut names, mut list) =
                    (topics_by_group.remove(&group).unwrap_or_default(), Vec::new());
                keep_subscribed(&this.clients, &group, &mut names);
                let topics = names.iter().filter_map(|name| this.topics.find(name));
                for topic in topics.filter(|topic| topic.order || !request.only_ordered) {
                    let mut stats = ConsumeStats::default();
                    this.add_progress(&mut stats, &topic, &group);
                    for queue in stats.offset_table.0.values() {
                        let consumed = queue.consumer_offset.max(0);
                        all.total_diff += queue.broker_offset.cast_signed() - consumed;
                        all.total_inflight_diff += queue.pull_offset.cast_signed() - consumed;
                    }
                    list.push(stats);
                }
                all.consume_stats_list.push([(group, list)].into());
            }
            Frame::success().with_json(&all)
        })
    }

    fn add_progress(&self, stats: &mut ConsumeStats, topic: &TopicConfig, group: &str) {
        let (name, key) = (&topic.topic_name, key(&topic.topic_name, group));
        stats.consume_tps += self.rates.over(Period::Minute).rate_of(|totals| {
            totals.delivered.get(key.as_str()).map_or(0, |delivered| delivered.sent.messages)
        });
        // Tools look for a static topic's offset in one leg after another.
        let absent = if self.topics.mappings.get(name).is_some() { -1 } else { 0 };
        for id in 0..topic.read_queue_nums {
            let consumed = self.offsets.get(name, group, id);
            let pulled = self.offsets.deliveries.pulled_until(name, group, id);
            let progress = QueueProgress {
                broker_offset: self.store.bounds(name, id).end,
                consumer_offset: consumed.map_or(absent, QueueOffset::cast_signed),
                last_timestamp: self.time_before(name, id, consumed.unwrap_or(0)).unwrap_or(0),
                pull_offset: pulled.max(consumed).unwrap_or(0),
            };
            stats.offset_table.0.insert(self.queue(name, id), progress);
        }
    }

    pub fn time_spans(self: &Arc<Self>, request: GroupOnTopic<'_>) -> Result<Answer, Refusal> {
        let (topic, group) = (self.topics.get(request.topic)?, request.group.to_owned());
        Ok(off_the_workers(self, move |this| {
            let name = &topic.topic_name;
            let span = |id| {
                let bounds = this.store.bounds(name, id);
                let time_before = |offset| this.time_before(name, id, offset);
                let consumed = this.offsets.get(name, &group, id).unwrap_or(0);
                let oldest_unread = time_before(consumed.max(bounds.start) + 1);
                TimeSpan {
                    consume_time_stamp: time_before(if consumed > 0 {
                        consumed
                    } else {
                        bounds.start + 1
                    })
                    .unwrap_or(-1),
                    delay_time: oldest_unread.map_or(0, |time| now_ms() - time),
                    max_time_stamp: time_before(bounds.end).unwrap_or(-1),
                    message_queue: this.queue(name, id),
                    min_time_stamp: time_before(bounds.start + 1).unwrap_or(-1),
                }
            };
            let consume_time_span_set = (0..topic.write_queue_nums).map(span).collect();
            Frame::success().with_json(&TimeSpans { consume_time_span_set })
        }))
    }

    pub fn topics_of_group(&self, request: GroupOnTopic<'_>) -> Result<Answer, Refusal> {
        let (broker_addr, topic_list) =
            (Some(self.broker_address.clone()), self.offsets.topics_of(request.group));
        Ok(Frame::success().with_json(&TopicList { broker_addr, topic_list })?.into())
    }

    /// The lowest offset in each queue, or Java's "none" where the compared group is below even that.
    pub fn slowest_offsets(&self, request: GetSlowestOffsets<'_>) -> Result<Answer, Refusal> {
        let GetSlowestOffsets { topic, ignored_groups, compared_group } = request;
        let ignored = BTreeSet::from_iter(ignored_groups.split(','));
        let mut lowest = BTreeMap::new();
        for group in
            self.offsets.groups_of(topic).iter().filter(|group| !ignored.contains(group.as_str()))
        {
            for (id, offset) in (0..).zip(self.offsets.of_queues(topic, group)) {
                if let Some(offset) =
                    offset.filter(|offset| *offset >= self.store.bounds(topic, id).start)
                {
                    lowest.entry(id).and_modify(|low| *low = offset.min(*low)).or_insert(offset);
                }
            }
        }
        for (id, low) in &mut lowest {
            if self.offsets.get(topic, compared_group, *id).is_some_and(|own| own < *low) {
                *low = i64::MAX.cast_unsigned();
            }
        }
        Ok(Frame::success().with_json(&json!({ "correctionOffsets": lowest }))?.into())
    }

    pub fn queue_entries(
        self: &Arc<Self>,
        request: GetQueueEntries<'_>,
    ) -> Result<Answer, Refusal> {
        let GetQueueEntries { topic, queue_id, first, count, group } = request;
        let queue = self.store.queue(topic, queue_id);
        let queue =
            queue.ok_or_else(|| Refusal::system(format!("{queue_id}@{topic} has no messages")))?;
        let bounds = queue.bounds();
        if !bounds.contains(&first) {
            let remark = format!("offset {first} is outside the queue, which spans {bounds:?}");
            return Ok(Frame::success().with_remark(remark).into());
        }
        let subscription_data =
            group.and_then(|group| subscription_of(&self.clients, group, topic));
        let offline = group.filter(|_| subscription_data.is_none());
        let mut shown = QueueEntries {
            filter_data: offline.map(|group| format!("{group}@{topic} is not online!")),
            max_queue_index: bounds.end,
            min_queue_index: bounds.start,
            queue_data: Vec::new(),
            subscription_data,
        };
        let end = bounds.end.min(first + u64::from(count.min(MAX_ENTRIES_SHOWN)));
        Ok(off_the_workers(self, move |this| {
            while let next = first + shown.queue_data.len() as u64
                && next < end
            {
                let entries =
                    this.store.reader(Reach::Disk).entries(&queue, next, (end - next) as usize)?;
                if entries.is_empty() {
                    break;
                }
                shown.queue_data.extend(entries.iter().map(|entry| QueueEntry {
                    physic_offset: entry.log_offset,
                    physic_size: entry.size,
                    tags_code: entry.tag_code,
                }));
            }
            Frame::success().with_json(&shown)
        }))
    }

    fn queue(&self, topic: &str, id: QueueId) -> MessageQueue {
        MessageQueue {
            broker_name: self.broker_name.clone(),
            queue_id: id.cast_signed(),
            topic: topic.to_owned(),
        }
    }

    /// When the message before `offset` was stored. One that cannot be read counts as none: an
    /// operator needs the offsets most when something is damaged.
    fn time_before(&self, topic: &str, id: QueueId, offset: QueueOffset) -> Option<EpochMillis> {
        let queue = self.store.queue(topic, id)?;
        self.store.reader(Reach::Disk).store_time(&queue, offset.checked_sub(1)?).ok()?
    }
}
