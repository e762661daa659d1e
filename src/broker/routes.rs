//! Request code to handler, a line each.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::admin::{
    Cleaning, Consumers, GroupAdmin, Halves, Progress, Resets, SettingsAdmin, Status, TopicAdmin,
};
use super::cold_reads;
use super::lookup::Lookups;
use super::membership::Membership;
use super::pop::{Acks, Assigner, Popper};
use super::positions::Positions;
use super::pull::{Puller, Pulls};
use super::reply::Replier;
use super::retry::Retries;
use super::send::{Sender, Sends};
use super::static_topics::StaticTopics;
use super::timer::Recalls;
use super::transaction::Transactions;
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::{Answer, Peer, Replies, Session};

pub struct Handlers {
    pub sender: Arc<Sender>,
    pub puller: Arc<Puller>,
    pub retries: Arc<Retries>,
    pub recalls: Recalls,
    pub transactions: Arc<Transactions>,
    pub replier: Replier,
    pub popper: Arc<Popper>,
    pub acks: Acks,
    pub assigner: Arc<Assigner>,
    pub membership: Membership,
    pub positions: Arc<Positions>,
    pub static_topics: Arc<StaticTopics>,
    pub lookups: Arc<Lookups>,
    pub topic_admin: TopicAdmin,
    pub group_admin: GroupAdmin,
    pub progress: Arc<Progress>,
    pub resets: Arc<Resets>,
    pub consumers: Consumers,
    pub halves: Halves,
    pub cleaning: Cleaning,
    pub status: Arc<Status>,
    pub settings: Arc<SettingsAdmin>,
}

pub struct BrokerSession {
    handlers: Arc<Handlers>,
    peer: Peer,
    sends: Sends,
    pulls: Arc<Pulls>,
    stopping: CancellationToken,
}

impl BrokerSession {
    pub fn new(handlers: Arc<Handlers>, peer: Peer, stopping: CancellationToken) -> Self {
        let sends = Sends::new(Arc::clone(&handlers.sender), peer.address());
        let pulls = Pulls::new(Arc::clone(&handlers.puller), stopping.clone());
        Self { handlers, peer, sends, pulls, stopping }
    }

    fn answer(&self, frame: &Frame<'_>) -> Result<Answer, Refusal> {
        let Handlers {
            recalls,
            transactions,
            popper,
            acks,
            assigner,
            resets,
            consumers,
            retries,
            membership,
            positions,
            lookups,
            topic_admin,
            group_admin,
            progress,
            puller,
            static_topics,
            halves,
            cleaning,
            status,
            settings,
            ..
        } = &*self.handlers;
        if let Some(answer) = static_topics.answer(frame, &self.pulls) {
            return Ok(answer);
        }
        match frame.code {
            request::PULL_MESSAGE | request::LITE_PULL_MESSAGE => self.pulls.pull(frame.header()?),
            request::CONSUMER_SEND_MSG_BACK => retries.send_back(frame.header()?),
            request::RECALL_MESSAGE => recalls.recall(frame.header()?),
            request::END_TRANSACTION => {
                transactions.end(frame.header()?, frame.envelope.reply().is_some())
            }

            request::POP_MESSAGE => popper.pop(frame.header()?, &self.stopping),
            request::PEEK_MESSAGE => popper.peek(frame.header()?, &self.stopping),
            request::NOTIFICATION => popper.notice(frame.header()?, &self.stopping),
            request::POLLING_INFO => popper.polling_info(frame.header()?),
            request::ACK_MESSAGE => acks.ack(frame.header()?),
            request::BATCH_ACK_MESSAGE => acks.ack_batch(frame.json()?),
            request::CHANGE_MESSAGE_INVISIBLETIME => acks.change_invisible_time(frame.header()?),
            request::QUERY_ASSIGNMENT => Ok(assigner.assign(frame.json()?)),
            request::SET_MESSAGE_REQUEST_MODE => assigner.set_mode(frame.json()?),
            request::GET_ALL_MESSAGE_REQUEST_MODE => assigner.all_modes(),

            request::HEART_BEAT => membership.heartbeat(frame, &self.peer),
            request::UNREGISTER_CLIENT => Ok(membership.unregister(frame.header()?, &self.peer)),
            request::GET_CONSUMER_LIST_BY_GROUP => membership.consumer_ids(frame.header()?),
            request::CHECK_CLIENT_CONFIG => membership.check_subscription(frame.json()?),
            request::LOCK_BATCH_MQ => membership.lock(frame.json()?),
            request::UNLOCK_BATCH_MQ => Ok(membership.unlock(&frame.json()?)),

            request::QUERY_CONSUMER_OFFSET => Ok(positions.consumer_offset(frame.header()?)),
            request::UPDATE_CONSUMER_OFFSET => positions.commit(frame.header()?),
            request::GET_MIN_OFFSET => Ok(positions.min_offset(frame.header()?)),
            request::GET_MAX_OFFSET => Ok(positions.max_offset(frame.header()?)),
            request::SEARCH_OFFSET_BY_TIMESTAMP => positions.offset_at_time(frame.header()?),
            request::GET_EARLIEST_MSG_STORETIME => Ok(positions.first_store_time(frame.header()?)),
            request::QUERY_MESSAGE => Ok(lookups.by_key(frame.header()?)),
            request::VIEW_MESSAGE_BY_ID => lookups.by_offset(frame.header()?),

            request::UPDATE_AND_CREATE_TOPIC => topic_admin.put(frame.header()?),
            request::UPDATE_AND_CREATE_TOPIC_LIST => topic_admin.put_several(frame.json()?),
            request::UPDATE_AND_CREATE_STATIC_TOPIC => {
                topic_admin.put_static(frame.header()?, frame.json()?)
            }
            request::GET_TOPIC_CONFIG => topic_admin.get(frame.header()?),
            request::GET_ALL_TOPIC_CONFIG => topic_admin.list(frame.header()?),
            request::GET_SYSTEM_TOPIC_LIST_FROM_BROKER => topic_admin.list_system(),
            request::DELETE_TOPIC_IN_BROKER => topic_admin.delete(frame.header()?),
            request::DELETE_TOPIC_IN_BROKER_LIST => topic_admin.delete_several(frame.json()?),

            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => group_admin.put(frame.json()?),
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => {
                group_admin.put_several(frame.json()?)
            }
            request::GET_SUBSCRIPTIONGROUP_CONFIG => group_admin.get(frame.header()?),
            request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => group_admin.list(frame.header()?),
            request::DELETE_SUBSCRIPTIONGROUP => group_admin.delete(frame.header()?),
            request::DELETE_SUBSCRIPTION_GROUP_LIST => group_admin.delete_several(frame.json()?),
            request::UPDATE_AND_GET_GROUP_FORBIDDEN => group_admin.bar(frame.header()?),
            request::CLONE_GROUP_OFFSET => group_admin.clone_offsets(frame.header()?),
            request::QUERY_SUBSCRIPTION_BY_CONSUMER => group_admin.subscription(frame.header()?),
            request::GET_ALL_PRODUCER_INFO => group_admin.all_producers(),
            request::GET_CONSUMER_CONNECTION_LIST => group_admin.consumers(frame.header()?),
            request::GET_PRODUCER_CONNECTION_LIST => group_admin.producers(frame.header()?),
            request::QUERY_TOPIC_CONSUME_BY_WHO => group_admin.of_topic(frame.header()?),

            request::GET_TOPIC_STATS_INFO => progress.of_topic(frame.header()?),
            request::GET_CONSUME_STATS => Ok(progress.of_group(frame.header()?)),
            request::GET_BROKER_CONSUME_STATS => Ok(progress.of_all_groups(frame.header()?)),
            request::QUERY_CONSUME_TIME_SPAN => progress.time_spans(frame.header()?),
            request::QUERY_TOPICS_BY_CONSUMER => progress.topics_of_group(frame.header()?),
            request::QUERY_CORRECTION_OFFSET => progress.slowest_offsets(frame.header()?),
            request::QUERY_CONSUME_QUEUE => progress.queue_entries(frame.header()?),
            request::GET_ALL_CONSUMER_OFFSET => Ok(progress.all_offsets()),
            request::INVOKE_BROKER_TO_RESET_OFFSET => resets.reset(frame.header()?, frame.language),
            request::INVOKE_BROKER_TO_GET_CONSUMER_STATUS => consumers.status(frame.header()?),
            request::GET_CONSUMER_RUNNING_INFO | request::CONSUME_MESSAGE_DIRECTLY => {
                consumers.relay(frame)
            }
            request::RESUME_CHECK_HALF_MESSAGE => halves.resume(frame.header()?),

            request::GET_BROKER_RUNTIME_INFO => Ok(status.runtime_info()),
            request::VIEW_BROKER_STATS_DATA => status.stats(frame.header()?),
            request::GET_ALL_DELAY_OFFSET => status.delay_offsets(),
            request::GET_BROKER_HA_STATUS => status.replication(),
            request::GET_BROKER_CONFIG => Ok(settings.settings.show()),
            request::UPDATE_BROKER_CONFIG => settings.change(&frame.body),
            request::DELETE_EXPIRED_COMMITLOG => Ok(cleaning.expired_log()),
            request::CLEAN_EXPIRED_CONSUMEQUEUE => Ok(cleaning.expired_queues()),
            request::CLEAN_UNUSED_TOPIC => cleaning.unused_topics(),
            request::UPDATE_COLD_DATA_FLOW_CTR_CONFIG => puller.cold_reads.set_budgets(&frame.body),
            request::REMOVE_COLD_DATA_FLOW_CTR_CONFIG => {
                Ok(puller.cold_reads.remove_budget(&frame.body))
            }
            request::GET_COLD_DATA_FLOW_CTR_INFO => puller.cold_reads.describe(),
            request::SET_COMMITLOG_READ_MODE => cold_reads::set_read_ahead(frame.header()?),

            code => Err(Refusal::unknown_request(code)),
        }
    }
}

impl Session for BrokerSession {
    fn serve(&mut self, frame: &Frame<'_>, replies: &mut Replies) {
        let outcome = match frame.code {
            request::SEND_MESSAGE | request::SEND_MESSAGE_V2 | request::SEND_BATCH_MESSAGE => {
                self.sends.stage(frame)
            }
            request::SEND_REPLY_MESSAGE | request::SEND_REPLY_MESSAGE_V2 => {
                self.handlers.replier.reply(frame, &self.peer, replies)
            }
            _ => return replies.answer(frame.envelope, self.answer(frame)),
        };
        if let Err(refusal) = outcome {
            replies.answer(frame.envelope, Err(refusal));
        }
    }

    fn flush(&mut self, replies: &mut Replies) {
        if let Some(frames) = self.sends.submit() {
            replies.answer_together(frames);
        }
    }
}

impl Drop for BrokerSession {
    fn drop(&mut self) {
        self.handlers.membership.clients.disconnect(self.peer.id());
    }
}
