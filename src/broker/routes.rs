//! Request code to what it needs of its caller, and to its handler, a line each.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::admin::{
    AccountAdmin, Cleaning, Consumers, GroupAdmin, Halves, Progress, Replicas, Resets,
    SettingsAdmin, Status, TopicAdmin,
};
use super::calls::Stopwatch;
use super::cold_reads;
use super::lookup::Lookups;
use super::membership::Membership;
use super::permissions::Need::{
    All, Cluster, Group, GroupIfNamed, InBody, Listed, SendTopic, Topic, TopicIfNamed,
    TopicUnlessRetry,
};
use super::permissions::{self as body, CREATE, DELETE, GET, LIST, PUB, READ, STEER, SUB, UPDATE};
use super::pop::{Acks, Assigner, Popper};
use super::positions::Positions;
use super::pull::{Puller, Pulls};
use super::reply::Replier;
use super::retry::Retries;
use super::send::{Sender, Sends};
use super::static_topics::StaticTopics;
use super::timer::Recalls;
use super::transaction::Transactions;
use super::turns::Turns;
use crate::acl::{Caller, Kind};
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::{Answer, Peer, Replies, Session};

/// A route cannot be written without its needs. `first` may answer in the handler's place.
macro_rules! routes {
    (($frame:ident, $caller:ident, $first:expr) $($($code:ident)|+: [$($need:expr),+] => $answer:expr,)*) => {{
        if $caller.is_bound() {
            match $frame.code {
                $($(request::$code)|+ => { $($need.check($frame, $caller)?;)+ })*
                code => return Err(Refusal::unknown_request(code)),
            }
        }
        if let Some(answer) = $first {
            return Ok(Some(answer));
        }
        let answer: Result<Answer, Refusal> = match $frame.code {
            $($(request::$code)|+ => $answer,)*
            code => Err(Refusal::unknown_request(code)),
        };
        answer.map(Some)
    }};
}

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
    pub replicas: Arc<Replicas>,
    pub status: Arc<Status>,
    pub settings: Arc<SettingsAdmin>,
    pub accounts: Arc<AccountAdmin>,
}

pub struct BrokerSession {
    handlers: Arc<Handlers>,
    peer: Peer,
    sends: Sends,
    pulls: Arc<Pulls>,
    turns: Turns,
    stopwatch: Stopwatch,
    stopping: CancellationToken,
}

impl BrokerSession {
    pub fn new(handlers: Arc<Handlers>, peer: Peer, stopping: CancellationToken) -> Self {
        let sends = Sends::new(Arc::clone(&handlers.sender), peer.address());
        let pulls = Pulls::new(Arc::clone(&handlers.puller), stopping.clone());
        let stopwatch = Stopwatch::new(Arc::clone(&handlers.sender.calls));
        Self { handlers, peer, sends, pulls, turns: Turns::default(), stopwatch, stopping }
    }

    /// `None` if the answer comes another way.
    fn answer(
        &mut self,
        frame: &Frame<'_>,
        replies: &mut Replies,
    ) -> Result<Option<Answer>, Refusal> {
        let Handlers {
            replier,
            accounts,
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
            replicas,
            status,
            settings,
            ..
        } = &*self.handlers;
        let role = &replicas.role;
        if let request::NOTIFY_BROKER_ROLE_CHANGED | request::NOTIFY_MIN_BROKER_ID_CHANGE =
            frame.code
        {
            // Controllers and nameservers have no credentials, and are not believed without asking.
            role.rumour.notify_one();
            return Ok(Some(Frame::success().into()));
        }
        let caller = &match &accounts.control.guard {
            Some(guard) => guard.admit(frame, self.peer.source().ip())?,
            None => Caller::default(),
        };
        routes! {
            (frame, caller, static_topics.answer(frame, &self.pulls))

            SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE: [SendTopic] =>
                return self.sends.stage(frame).map(|()| None),
            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2: [SendTopic] =>
                return replier.reply(frame, &self.peer, replies).map(|()| None),
            PULL_MESSAGE | LITE_PULL_MESSAGE: [Topic(SUB), Group(SUB)] =>
                self.pulls.pull(frame.header()?),
            CONSUMER_SEND_MSG_BACK: [Group(SUB)] =>
                role.check_sends().and_then(|()| retries.send_back(frame.header()?, caller)),
            RECALL_MESSAGE: [Topic(PUB)] =>
                role.check_writes().and_then(|()| recalls.recall(frame.header()?)),
            END_TRANSACTION: [TopicIfNamed(PUB)] => role.check_writes().and_then(|()| {
                transactions.end(frame.header()?, frame.envelope.reply().is_some(), caller)
            }),

            POP_MESSAGE: [Topic(SUB), Group(SUB)] => popper.pop(frame.header()?, &self.stopping),
            PEEK_MESSAGE: [Topic(SUB), Group(SUB)] => popper.peek(frame.header()?, &self.stopping),
            NOTIFICATION: [Topic(SUB), Group(SUB)] =>
                popper.notice(frame.header()?, &self.stopping),
            POLLING_INFO: [Topic(GET), Group(GET)] => popper.polling_info(frame.header()?),
            ACK_MESSAGE: [TopicUnlessRetry(SUB), Group(SUB)] =>
                role.check_duty().and_then(|()| acks.ack(frame.header()?)),
            BATCH_ACK_MESSAGE: [InBody(body::acks)] =>
                role.check_duty().and_then(|()| acks.ack_batch(frame.json()?)),
            CHANGE_MESSAGE_INVISIBLETIME: [TopicUnlessRetry(SUB), Group(SUB)] =>
                role.check_duty().and_then(|()| acks.change_invisible_time(frame.header()?)),
            QUERY_ASSIGNMENT: [InBody(body::assignment)] => Ok(assigner.assign(frame.json()?)),
            SET_MESSAGE_REQUEST_MODE: [InBody(body::request_mode)] =>
                assigner.set_mode(frame.json()?),
            GET_ALL_MESSAGE_REQUEST_MODE: [All(Kind::Topic, LIST), All(Kind::Group, LIST)] =>
                assigner.all_modes(),

            HEART_BEAT: [InBody(body::heartbeat)] => membership.heartbeat(frame, &self.peer),
            UNREGISTER_CLIENT: [GroupIfNamed(SUB)] =>
                Ok(membership.unregister(frame.header()?, &self.peer)),
            GET_CONSUMER_LIST_BY_GROUP: [Group(READ)] => membership.consumer_ids(frame.header()?),
            CHECK_CLIENT_CONFIG: [InBody(body::subscription)] =>
                membership.check_subscription(frame.json()?),
            LOCK_BATCH_MQ: [InBody(body::locks)] => membership.lock(frame.json()?),
            UNLOCK_BATCH_MQ: [InBody(body::locks)] => Ok(membership.unlock(frame.json()?)),

            QUERY_CONSUMER_OFFSET: [TopicUnlessRetry(SUB | GET), Group(SUB | GET)] =>
                Ok(positions.consumer_offset(frame.header()?)),
            UPDATE_CONSUMER_OFFSET: [TopicUnlessRetry(SUB | UPDATE), Group(SUB | UPDATE)] =>
                positions.commit(frame.header()?),
            GET_MIN_OFFSET: [Topic(GET)] => Ok(positions.min_offset(frame.header()?)),
            GET_MAX_OFFSET: [Topic(SUB | GET)] => Ok(positions.max_offset(frame.header()?)),
            SEARCH_OFFSET_BY_TIMESTAMP: [Topic(SUB | GET)] =>
                positions.offset_at_time(frame.header()?),
            GET_EARLIEST_MSG_STORETIME: [Topic(GET)] =>
                Ok(positions.first_store_time(frame.header()?)),
            QUERY_MESSAGE: [Topic(READ)] => lookups.by_key(frame.header()?, &self.turns),
            VIEW_MESSAGE_BY_ID: [TopicIfNamed(GET)] => lookups.by_offset(frame.header()?, caller),

            UPDATE_AND_CREATE_TOPIC: [Topic(CREATE)] => topic_admin.put(frame.header()?),
            UPDATE_AND_CREATE_TOPIC_LIST: [InBody(body::several)] =>
                topic_admin.put_several(frame.json()?),
            UPDATE_AND_CREATE_STATIC_TOPIC: [Topic(CREATE)] =>
                topic_admin.put_static(frame.header()?, frame.json()?),
            GET_TOPIC_CONFIG: [Topic(GET)] => topic_admin.get(frame.header()?),
            GET_ALL_TOPIC_CONFIG: [All(Kind::Topic, LIST)] => topic_admin.list(frame.header()?),
            GET_SYSTEM_TOPIC_LIST_FROM_BROKER: [All(Kind::Topic, LIST)] =>
                topic_admin.list_system(),
            DELETE_TOPIC_IN_BROKER: [Topic(DELETE)] => topic_admin.delete(frame.header()?),
            DELETE_TOPIC_IN_BROKER_LIST: [InBody(body::several)] =>
                topic_admin.delete_several(frame.json()?),

            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP: [InBody(body::new_group)] =>
                group_admin.put(frame.json()?),
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST: [InBody(body::several)] =>
                group_admin.put_several(frame.json()?),
            GET_SUBSCRIPTIONGROUP_CONFIG: [Group(GET)] => group_admin.get(frame.header()?),
            GET_ALL_SUBSCRIPTIONGROUP_CONFIG: [All(Kind::Group, LIST)] =>
                group_admin.list(frame.header()?),
            DELETE_SUBSCRIPTIONGROUP: [Group(DELETE)] => group_admin.delete(frame.header()?),
            DELETE_SUBSCRIPTION_GROUP_LIST: [InBody(body::several)] =>
                group_admin.delete_several(frame.json()?),
            UPDATE_AND_GET_GROUP_FORBIDDEN: [Topic(UPDATE), Group(UPDATE)] =>
                group_admin.bar(frame.header()?),
            CLONE_GROUP_OFFSET: [TopicIfNamed(STEER), Listed(Kind::Group, "destGroup", STEER)] =>
                group_admin.clone_offsets(frame.header()?),
            QUERY_SUBSCRIPTION_BY_CONSUMER: [TopicIfNamed(GET), Group(GET)] =>
                group_admin.subscription(frame.header()?),
            GET_ALL_PRODUCER_INFO: [Cluster(GET)] => group_admin.all_producers(),
            GET_CONSUMER_CONNECTION_LIST: [Group(GET)] => group_admin.consumers(frame.header()?),
            GET_PRODUCER_CONNECTION_LIST: [Cluster(GET)] => group_admin.producers(frame.header()?),
            QUERY_TOPIC_CONSUME_BY_WHO: [Topic(GET)] => group_admin.of_topic(frame.header()?),

            GET_TOPIC_STATS_INFO: [Topic(GET)] => progress.of_topic(frame.header()?),
            GET_CONSUME_STATS: [TopicIfNamed(GET), Listed(Kind::Topic, "topicList", GET), Group(GET)] =>
                Ok(progress.of_group(frame.header()?)),
            GET_BROKER_CONSUME_STATS: [Cluster(GET)] => Ok(progress.of_all_groups(frame.header()?)),
            QUERY_CONSUME_TIME_SPAN: [Topic(GET), Group(GET)] =>
                progress.time_spans(frame.header()?),
            QUERY_TOPICS_BY_CONSUMER: [Group(GET)] => progress.topics_of_group(frame.header()?),
            QUERY_CORRECTION_OFFSET: [Topic(GET), Group(GET), Listed(Kind::Group, "filterGroups", GET)] =>
                progress.slowest_offsets(frame.header()?),
            QUERY_CONSUME_QUEUE: [Topic(GET), GroupIfNamed(GET)] =>
                progress.queue_entries(frame.header()?),
            INVOKE_BROKER_TO_RESET_OFFSET: [Topic(STEER), Group(STEER)] =>
                role.check_writes().and_then(|()| resets.reset(frame.header()?, frame.language)),
            INVOKE_BROKER_TO_GET_CONSUMER_STATUS: [Topic(GET), Group(GET)] =>
                consumers.status(frame.header()?),
            GET_CONSUMER_RUNNING_INFO: [Group(GET)] => consumers.relay(frame, caller),
            CONSUME_MESSAGE_DIRECTLY: [TopicIfNamed(SUB), Group(SUB)] =>
                consumers.relay(frame, caller),
            RESUME_CHECK_HALF_MESSAGE: [Topic(UPDATE)] => halves.resume(frame.header()?),

            GET_ALL_CONSUMER_OFFSET: [Cluster(GET)] => Ok(replicas.offsets(&self.turns)),
            GET_ALL_DELAY_OFFSET: [Cluster(GET)] => Ok(replicas.delay_offsets(&self.turns)),
            GET_TIMER_CHECK_POINT: [Cluster(GET)] => Ok(replicas.timer_mark(&self.turns)),
            GET_TIMER_METRICS: [Cluster(GET)] => Ok(replicas.timer_counts()),
            EXCHANGE_BROKER_HA_INFO: [Cluster(UPDATE)] =>
                Ok(replicas.exchange_addresses(frame.header()?, &self.peer)),
            GET_BROKER_HA_STATUS: [Cluster(GET)] => replicas.status(),
            GET_BROKER_EPOCH_CACHE: [Cluster(GET)] => replicas.epochs(),

            GET_BROKER_RUNTIME_INFO: [Cluster(GET)] => Ok(status.runtime_info()),
            VIEW_BROKER_STATS_DATA: [Cluster(GET)] => status.stats(frame.header()?),
            GET_BROKER_CONFIG: [Cluster(GET)] => Ok(settings.settings.show()),
            UPDATE_BROKER_CONFIG: [Cluster(UPDATE)] => settings.change(&frame.body),
            DELETE_EXPIRED_COMMITLOG: [Cluster(UPDATE)] => Ok(cleaning.expired_log()),
            CLEAN_EXPIRED_CONSUMEQUEUE: [Cluster(UPDATE)] => Ok(cleaning.expired_queues()),
            CLEAN_UNUSED_TOPIC: [Cluster(UPDATE)] => cleaning.unused_topics(),
            UPDATE_COLD_DATA_FLOW_CTR_CONFIG: [InBody(body::budgets)] =>
                puller.cold_reads.set_budgets(&frame.body),
            REMOVE_COLD_DATA_FLOW_CTR_CONFIG: [InBody(body::budget)] =>
                Ok(puller.cold_reads.remove_budget(&frame.body)),
            GET_COLD_DATA_FLOW_CTR_INFO: [All(Kind::Group, LIST)] => puller.cold_reads.describe(),
            SET_COMMITLOG_READ_MODE: [Cluster(UPDATE)] =>
                cold_reads::set_read_ahead(frame.header()?),

            UPDATE_AND_CREATE_ACL_CONFIG | DELETE_ACL_CONFIG: [Cluster(UPDATE)] =>
                accounts.answer(frame, caller, &self.turns),
            UPDATE_GLOBAL_WHITE_ADDRS_CONFIG: [Cluster(UPDATE)] => accounts.answer(frame, caller, &self.turns),
            GET_BROKER_CLUSTER_ACL_INFO: [Cluster(GET)] => accounts.answer(frame, caller, &self.turns),
            AUTH_CREATE_USER | AUTH_UPDATE_USER | AUTH_DELETE_USER: [Cluster(UPDATE)] =>
                accounts.answer(frame, caller, &self.turns),
            AUTH_CREATE_ACL | AUTH_UPDATE_ACL | AUTH_DELETE_ACL: [Cluster(UPDATE)] =>
                accounts.answer(frame, caller, &self.turns),
            AUTH_GET_USER | AUTH_LIST_USER | AUTH_GET_ACL | AUTH_LIST_ACL: [Cluster(GET)] =>
                accounts.answer(frame, caller, &self.turns),
        }
    }
}

impl Session for BrokerSession {
    fn serve(&mut self, frame: &Frame<'_>, replies: &mut Replies) {
        self.stopwatch.start();
        if let Some(answer) = self.answer(frame, replies).transpose() {
            replies.answer(frame.envelope, self.stopwatch.follow(frame, answer));
        }
    }

    fn flush(&mut self, replies: &mut Replies) {
        if let Some(frames) = self.sends.submit() {
            replies.answer_together(frames);
        }
        self.stopwatch.stop();
    }
}

impl Drop for BrokerSession {
    fn drop(&mut self) {
        self.handlers.membership.clients.disconnect(self.peer.id());
    }
}
