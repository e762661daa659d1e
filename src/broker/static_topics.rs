//! Pulls and offset requests for the logical queues of static topics.
//!
//! Each becomes requests about physical queues, which the usual handlers answer: ours for a leg on
//! this broker, and those of the earlier owner for any other.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::mappings::not_led;
use super::peers::Peers;
use super::positions::Positions;
use super::pull::Pulls;
use super::registration::Nameservers;
use super::topics::Topics;
use crate::config::Live;
use crate::filter::Filter;
use crate::protocol::mapping::{Leg, Mapping, OffsetShift, QueueScope};
use crate::protocol::messaging::{
    ConsumerOffset, OffsetReply, PullMessage, PullReply, QueueQuery, pull_flag,
};
use crate::protocol::metadata::MASTER_ID;
use crate::protocol::{Frame, Refusal, WriteHeader, request, response};
use crate::remoting::{Answer, CallError};

/// Emptied legs are looked for once in this many rounds of retention.
const ROUNDS_PER_TRIM: u32 = 30;

type Reply = Result<Frame<'static>, Refusal>;

pub struct StaticTopics {
    pub topics: Arc<Topics>,
    pub positions: Arc<Positions>,
    pub nameservers: Arc<Nameservers>,
    pub live: Live,
    pub forward_limit: Duration,
    pub peers: Arc<Peers>,
    /// The addresses of earlier owners, by broker name.
    pub owners: Mutex<HashMap<String, String>>,
}

/// A logical queue that this broker leads.
struct Chain<'a> {
    host: &'a StaticTopics,
    mapping: &'a Mapping,
    /// Those whose offsets are decided. Never empty.
    legs: &'a [Leg],
    /// A further leg takes the sends, but cannot be read yet.
    is_moving: bool,
}

impl StaticTopics {
    /// `None` unless the request is about a logical queue.
    pub fn answer(self: &Arc<Self>, frame: &Frame<'_>, pulls: &Arc<Pulls>) -> Option<Answer> {
        let is_about_a_queue = matches!(
            frame.code,
            request::PULL_MESSAGE
                | request::LITE_PULL_MESSAGE
                | request::QUERY_CONSUMER_OFFSET
                | request::UPDATE_CONSUMER_OFFSET
                | request::GET_MIN_OFFSET
                | request::GET_MAX_OFFSET
                | request::SEARCH_OFFSET_BY_TIMESTAMP
                | request::GET_EARLIEST_MSG_STORETIME
        );
        if !self.topics.mappings.in_use() || !is_about_a_queue {
            return None;
        }
        let QueueScope { topic, queue_id, logical } = frame.header().ok()?;
        let mapping = self.topics.mappings.get(topic).filter(|_| logical != Some(false))?;
        let (this, frame, pulls) =
            (Arc::clone(self), frame.clone().into_owned(), Arc::clone(pulls));
        // A held pull keeps its filter, which can be far larger than its text.
        let pull: PullMessage = frame.header().unwrap_or_default();
        let filter = Filter::parse(pull.expression_type, pull.expression);
        Some(Answer::later_holding(filter.map_or(0, |filter| filter.weight()), async move {
            let chain = this.chain(&mapping, queue_id)?;
            let (first, last) = (&chain.legs[0], &chain.legs[chain.legs.len() - 1]);
            let offset = match frame.code {
                request::PULL_MESSAGE | request::LITE_PULL_MESSAGE => {
                    return chain.pull(frame.header()?, &pulls).await;
                }
                request::UPDATE_CONSUMER_OFFSET => return chain.commit(frame.header()?).await,
                request::QUERY_CONSUMER_OFFSET => chain.consumer_offset(frame.header()?).await?,
                request::SEARCH_OFFSET_BY_TIMESTAMP => {
                    chain.offset_at_time(frame.header()?).await?
                }
                request::GET_MIN_OFFSET => chain.bound(first, frame.code).await?,
                request::GET_MAX_OFFSET => chain.bound(last, frame.code).await?,
                code => return chain.ask(first, code, &QueueQuery::default()).await,
            };
            Ok(Frame::success().with_header(&OffsetReply { offset }))
        }))
    }

    fn chain<'a>(&'a self, mapping: &'a Mapping, id: i32) -> Result<Chain<'a>, Refusal> {
        let all = mapping.legs_if_led(id).unwrap_or_default();
        match &all[..all.partition_point(|leg| leg.shift().is_some())] {
            [] => Err(not_led(mapping, id)),
            legs => Ok(Chain { host: self, mapping, legs, is_moving: legs.len() < all.len() }),
        }
    }

    async fn forward(&self, topic: &str, owner: &str, request: Frame<'static>) -> Reply {
        let known = self.owners.lock().get(owner).cloned();
        let call = async {
            let address = match known {
                Some(address) => address,
                None => {
                    let route = self.nameservers.route(topic).await.unwrap_or_default();
                    let broker = route.broker_datas.iter().find(|data| data.broker_name == owner);
                    let address = broker.and_then(|broker| broker.broker_addrs.get(&MASTER_ID));
                    let absent = || Refusal::system("it has no master in the topic's route");
                    let address = address.ok_or_else(absent)?.clone();
                    self.owners.lock().insert(owner.to_owned(), address.clone());
                    address
                }
            };
            self.peers.call(&address, request, self.forward_limit).await
        };
        call.await.map_err(|error: CallError| {
            // The name may stand for another machine by now.
            self.owners.lock().remove(owner);
            Refusal::system(format!("cannot ask broker {owner}, which has this range: {error}"))
        })
    }

    /// Drops first legs that have no messages left, so that their brokers can be retired. Like
    /// Java, only in the hours of `deleteWhen`.
    pub async fn keep_trimmed(self: Arc<Self>, stop: CancellationToken) -> io::Result<()> {
        let rounds = async {
            loop {
                let interval = self.live.load().retention.interval;
                sleep(interval * ROUNDS_PER_TRIM).await;
                if self.live.load().retention.hours.contains(jiff::ZonedDateTime::now().hour()) {
                    for mapping in self.topics.mappings.all().topics.values() {
                        self.trim(mapping).await;
                    }
                }
            }
        };
        stop.run_until_cancelled(rounds).await;
        Ok(())
    }

    async fn trim(&self, mapping: &Mapping) {
        for (id, _) in mapping.led() {
            if let Ok(chain) = self.chain(mapping, id)
                && let [first, _, ..] = chain.legs
                && let Ok(min) = chain.bound(first, request::GET_MIN_OFFSET).await
                && chain.bound(first, request::GET_MAX_OFFSET).await == Ok(min)
            {
                self.topics.mappings.drop_first_leg(&mapping.topic, id, first);
            }
        }
    }
}

async fn awaited(answer: Answer) -> Reply {
    match answer {
        Answer::Now(reply) => Ok(reply),
        Answer::Later { reply, .. } => reply.await,
    }
}

impl Chain<'_> {
    /// The index of the leg that a logical offset lies in, or after.
    fn find(&self, offset: i64) -> usize {
        self.legs.partition_point(|leg| leg.logic_offset <= offset).saturating_sub(1)
    }

    fn is_local(&self, leg: &Leg) -> bool {
        leg.bname == self.mapping.bname
    }

    fn about(&self, leg: &Leg, code: i32, header: &impl WriteHeader) -> Frame<'static> {
        let mut request = Frame::new(code).with_header(header);
        request.fields.set("topic", &self.mapping.topic);
        request.fields.set("queueId", &leg.queue_id.to_string());
        request.fields.set("lo", "false");
        request.fields.set("bname", &leg.bname);
        request
    }

    async fn ask(&self, leg: &Leg, code: i32, header: &(impl WriteHeader + Sync)) -> Reply {
        let (request, positions) = (self.about(leg, code, header), &self.host.positions);
        if !self.is_local(leg) {
            return self.host.forward(&self.mapping.topic, &leg.bname, request).await?.accepted();
        }
        let answer = match code {
            request::QUERY_CONSUMER_OFFSET => positions.consumer_offset(request.header()?),
            request::UPDATE_CONSUMER_OFFSET => positions.commit(request.header()?)?,
            request::GET_MIN_OFFSET => positions.min_offset(request.header()?),
            request::GET_MAX_OFFSET => positions.max_offset(request.header()?),
            request::SEARCH_OFFSET_BY_TIMESTAMP => positions.offset_at_time(request.header()?)?,
            _ => positions.first_store_time(request.header()?),
        };
        awaited(answer).await?.accepted()
    }

    /// Asks for a physical offset, and gives the logical one.
    async fn offset(
        &self,
        leg: &Leg,
        code: i32,
        header: &(impl WriteHeader + Sync),
    ) -> Result<i64, Refusal> {
        let OffsetReply { offset } = self.ask(leg, code, header).await?.header()?;
        Ok(leg.logical(offset))
    }

    async fn bound(&self, leg: &Leg, code: i32) -> Result<i64, Refusal> {
        self.offset(leg, code, &QueueQuery::default()).await
    }

    /// An offset is kept with the leg that it lies in.
    async fn commit(&self, update: ConsumerOffset<'_>) -> Reply {
        let leg = &self.legs[self.find(update.commit_offset.unwrap_or(0))];
        let commit_offset = update.commit_offset.map(|offset| leg.physical(offset));
        let update = ConsumerOffset { commit_offset, ..update };
        self.ask(leg, request::UPDATE_CONSUMER_OFFSET, &update).await
    }

    /// That of the newest leg that has one.
    async fn consumer_offset(&self, mut query: ConsumerOffset<'_>) -> Result<i64, Refusal> {
        if self.is_moving || self.legs.iter().any(|leg| leg.logic_offset > 0) {
            query.zero_if_not_found = Some(false);
        }
        for leg in self.legs[1..].iter().rev() {
            match self.offset(leg, request::QUERY_CONSUMER_OFFSET, &query).await {
                Err(refusal) if refusal.code == response::QUERY_NOT_FOUND => {}
                outcome => return outcome,
            }
        }
        self.offset(&self.legs[0], request::QUERY_CONSUMER_OFFSET, &query).await
    }

    async fn offset_at_time(&self, query: QueueQuery<'_>) -> Result<i64, Refusal> {
        let wants_last_before = query.wants_last_before();
        let time = query.time.map(|time| time.saturating_add(wants_last_before.into()));
        let (query, mut legs) =
            (QueueQuery { time, boundary: None, ..query }, Vec::from_iter(self.legs));
        let mut edge = request::GET_MAX_OFFSET;
        if wants_last_before {
            edge = request::GET_MIN_OFFSET;
            legs.reverse();
        }
        let mut offset = 0;
        for leg in legs {
            offset = self.offset(leg, request::SEARCH_OFFSET_BY_TIMESTAMP, &query).await?;
            if offset != self.bound(leg, edge).await? {
                return Ok(offset - i64::from(wants_last_before));
            }
        }
        Ok(offset)
    }

    async fn pull(&self, pull: PullMessage<'_>, pulls: &Arc<Pulls>) -> Reply {
        let index = self.find(pull.offset);
        let (leg, following) = (&self.legs[index], self.legs.get(index + 1));
        let is_growing = following.is_none() && !self.is_moving;
        let mut sys_flag = pull.sys_flag;
        if !is_growing {
            sys_flag &= !pull_flag::SUSPEND;
        }
        if self.find(pull.commit_offset) != index {
            // The consumer's own periodic commit takes the offset to its leg.
            sys_flag &= !pull_flag::COMMIT_OFFSET;
        }
        let (offset, commit_offset) = (leg.physical(pull.offset), leg.physical(pull.commit_offset));
        let pull = PullMessage { offset, commit_offset, sys_flag, ..pull };
        let request = self.about(leg, request::PULL_MESSAGE, &pull);
        let mut reply = match self.is_local(leg) {
            true => awaited(pulls.pull(request.header()?)?).await?,
            false => self.host.forward(&self.mapping.topic, &leg.bname, request).await?,
        };
        let is_outcome = [
            response::SUCCESS,
            response::PULL_NOT_FOUND,
            response::PULL_RETRY_IMMEDIATELY,
            response::PULL_OFFSET_MOVED,
        ];
        if !is_outcome.contains(&reply.code) {
            return Ok(reply);
        }

        let physical: PullReply = reply.header()?;
        let logical = |offset: u64| leg.logical(offset.cast_signed()).cast_unsigned();
        let newest_start = self.legs[self.legs.len() - 1].logic_offset.cast_unsigned();
        let mut header = PullReply {
            next_offset: logical(physical.next_offset),
            min_offset: logical(physical.min_offset),
            max_offset: logical(physical.max_offset).max(newest_start),
            ..physical
        };
        // Only off either end of the whole chain has an offset "moved".
        if reply.code != response::SUCCESS && reply.remark != "OFFSET_RESET" {
            let is_past_end = offset >= physical.max_offset.cast_signed();
            match following {
                Some(following) if is_past_end => {
                    reply.code = response::PULL_RETRY_IMMEDIATELY;
                    header.next_offset = following.logic_offset.cast_unsigned();
                }
                None if is_past_end && !is_growing => reply.code = response::PULL_NOT_FOUND,
                _ if index > 0 && offset < physical.min_offset.cast_signed() => {
                    reply.code = response::PULL_RETRY_IMMEDIATELY;
                }
                _ => {}
            }
        }
        reply.fields.0.clear();
        Ok(reply.with_header(&header).with_header(&OffsetShift { shift: leg.shift().unwrap_or(0) }))
    }
}
