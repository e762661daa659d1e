//! The nameserver's requests.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use parking_lot::RwLock;

use super::key_values::{KeyValueStore, ORDER_TOPICS};
use super::routes::{LowestIdChange, Routes};
use crate::config::RoutingRules;
use crate::message::masked_crc;
use crate::protocol::metadata::{DataVersion, permission, topic_flag};
use crate::protocol::routing::{
    BrokerData, BrokerHeader, DataVersionReply, GetRoute, LowestIdNotice, MemberGroup,
    RegisterReply, Registration, TopicList, TopicRoute, TopicScope, WritePermissionReply,
};
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::{Answer, Peer, Replies, Session, connect};
use crate::run_time_settings::RunTimeSettings;

/// From 4.9.4 on, clients get their routes as standard JSON.
const STANDARD_JSON_VERSION: i32 = 401;
/// A broker's names are copied into each of its routes, and into the log.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Handlers {
    routes: RwLock<Routes>,
    digests: RandomState,
    key_values: KeyValueStore,
    settings: Arc<RunTimeSettings<RoutingRules>>,
    ready_at: Instant,
}

pub struct NamesrvSession {
    handlers: Arc<Handlers>,
    peer: Peer,
    has_registered: bool,
}

impl NamesrvSession {
    pub fn new(handlers: Arc<Handlers>, peer: Peer) -> Self {
        Self { handlers, peer, has_registered: false }
    }
}

impl Session for NamesrvSession {
    fn serve(&mut self, frame: &Frame<'_>, replies: &mut Replies) {
        self.has_registered |= frame.code == request::REGISTER_BROKER;
        replies.answer(frame.envelope, self.handlers.answer(frame, &self.peer));
    }
}

impl Drop for NamesrvSession {
    fn drop(&mut self) {
        if self.has_registered {
            let changes = self.handlers.routes.write().disconnect(self.peer.id());
            self.handlers.announce(changes);
        }
    }
}

impl Handlers {
    pub fn new(
        routes: Routes,
        key_values: KeyValueStore,
        settings: Arc<RunTimeSettings<RoutingRules>>,
        warm_up: Duration,
    ) -> Self {
        Self {
            routes: RwLock::new(routes),
            digests: RandomState::default(),
            key_values,
            settings,
            ready_at: Instant::now() + warm_up,
        }
    }

    fn answer(&self, frame: &Frame<'_>, peer: &Peer) -> Result<Answer, Refusal> {
        use topic_flag::{HAS_UNIT_SUBSCRIBER, UNIT};
        let flagged = |mask: i32, flags: i32| {
            self.list_topics(true, |_, topic_sys_flag| topic_sys_flag & mask == flags)
        };
        let rules = self.settings.current();
        let reply = match frame.code {
            request::GET_ROUTEINFO_BY_TOPIC => self.route(frame.header()?, frame.version),
            request::REGISTER_BROKER => self.register(frame, peer),
            request::UNREGISTER_BROKER => Ok(self.unregister(frame.header()?)),
            request::BROKER_HEARTBEAT => Ok(self.heartbeat(frame.header()?)),
            request::QUERY_DATA_VERSION => self.compare_version(frame.header()?, frame.json()?),
            request::GET_BROKER_MEMBER_GROUP => self.member_group(frame.header()?),
            request::GET_BROKER_CLUSTER_INFO => {
                Frame::success().with_json(&self.routes.read().cluster_info())
            }
            request::WIPE_WRITE_PERM_OF_BROKER => Ok(self.set_writable(frame.header()?, false)),
            request::ADD_WRITE_PERM_OF_BROKER => Ok(self.set_writable(frame.header()?, true)),
            request::REGISTER_TOPIC_IN_NAMESRV => {
                self.register_topic(frame.header()?, frame.json()?)
            }
            request::DELETE_TOPIC_IN_NAMESRV => Ok(self.delete_topic(frame.header()?)),
            request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => {
                self.list_topics(rules.list_all_topics, |_, _| true)
            }
            request::GET_TOPICS_BY_CLUSTER => {
                let scope: TopicScope = frame.header()?;
                self.list_topics(rules.list_cluster_topics, |cluster, _| {
                    Some(cluster) == scope.cluster
                })
            }
            request::GET_SYSTEM_TOPIC_LIST_FROM_NS => self.system_topics(),
            request::GET_UNIT_TOPIC_LIST => flagged(UNIT, UNIT),
            request::GET_HAS_UNIT_SUB_TOPIC_LIST => {
                flagged(HAS_UNIT_SUBSCRIBER, HAS_UNIT_SUBSCRIBER)
            }
            request::GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => {
                flagged(UNIT | HAS_UNIT_SUBSCRIBER, HAS_UNIT_SUBSCRIBER)
            }
            request::PUT_KV_CONFIG => return self.key_values.put(frame.header()?),
            request::GET_KV_CONFIG => return self.key_values.get(frame.header()?),
            request::DELETE_KV_CONFIG => return self.key_values.delete(frame.header()?),
            request::GET_KVLIST_BY_NAMESPACE => return self.key_values.list(frame.header()?),
            request::GET_NAMESRV_CONFIG => return Ok(self.settings.show()),
            request::UPDATE_NAMESRV_CONFIG => {
                return self.settings.change(&frame.body, |_| {}).map(Answer::later);
            }
            code => Err(Refusal::unknown_request(code)),
        };
        reply.map(Answer::Now)
    }

    fn route(&self, request: GetRoute<'_>, client_version: i32) -> Result<Frame<'static>, Refusal> {
        if Instant::now() < self.ready_at {
            return Err(Refusal::system(
                "the nameserver is waiting for brokers to register (needWaitForService)",
            ));
        }
        let (rules, zone) = (self.settings.current(), request.zone.filter(|_| request.zone_mode));
        let Some(mut route) = self.routes.read().route(request.topic, zone, rules) else {
            return Err(Refusal::new(
                response::TOPIC_NOT_EXIST,
                format!("No topic route info in name server for the topic: {}", request.topic),
            ));
        };
        if rules.order_topics_in_routes {
            route.order_topic_conf = self.key_values.value(ORDER_TOPICS, request.topic);
        }
        if request.standard_json || client_version >= STANDARD_JSON_VERSION {
            return Ok(
                Frame::success().with_body(serde_json::to_vec(&route).map_err(Refusal::system)?)
            );
        }
        Frame::success().with_json(&route)
    }

    fn register(&self, frame: &Frame<'_>, peer: &Peer) -> Result<Frame<'static>, Refusal> {
        let broker: BrokerHeader = frame.header()?;
        if broker.name.is_empty() || broker.address.is_empty() {
            return Err(Refusal::invalid("a registration needs brokerName and brokerAddr"));
        }
        let names = [broker.cluster, broker.name, broker.address, broker.ha_address];
        if names.into_iter().chain(broker.zone).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Refusal::invalid(format!(
                "a broker's name or address exceeds {MAX_NAME_BYTES} bytes"
            )));
        }
        if broker.body_crc != 0 && broker.body_crc != masked_crc(&frame.body) {
            return Err(Refusal::system("crc32 not match"));
        }
        let rules = self.settings.current();
        let digest =
            self.digests.hash_one((broker, &frame.body, rules.registration_deletes_topics));
        let repeated =
            self.routes.write().register_again(&broker, digest, peer.id(), Instant::now());
        let registered = match repeated {
            Some(registered) => registered,
            None => {
                let registration = Registration::read(frame)?;
                let routes = &mut *self.routes.write();
                let taken =
                    routes.register(&broker, registration, peer.id(), rules, Instant::now());
                taken.inspect(|_| routes.note_digest(&broker, digest)).map_err(Refusal::system)?
            }
        };
        self.announce(registered.change);
        let (master_address, master_ha_address) =
            registered.master.as_ref().map(|(address, ha)| (address.as_str(), ha.as_str())).unzip();
        let reply =
            Frame::success().with_header(&RegisterReply { master_address, master_ha_address });
        match self.key_values.namespace(ORDER_TOPICS).filter(|_| rules.order_topics_to_brokers) {
            Some(order_topics) => reply.with_json(&order_topics),
            None => Ok(reply),
        }
    }

    fn unregister(&self, broker: BrokerHeader<'_>) -> Frame<'static> {
        let changes = self.routes.write().unregister(&broker);
        self.announce(changes);
        Frame::success()
    }

    fn heartbeat(&self, broker: BrokerHeader<'_>) -> Frame<'static> {
        self.routes.write().renew(&broker, Instant::now());
        Frame::success()
    }

    fn compare_version(
        &self,
        broker: BrokerHeader<'_>,
        version: DataVersion,
    ) -> Result<Frame<'static>, Refusal> {
        let known = self.routes.write().renew(&broker, Instant::now());
        let reply =
            Frame::success().with_header(&DataVersionReply { changed: known != Some(version) });
        match known {
            Some(known) => reply.with_json(&known),
            None => Ok(reply),
        }
    }

    fn member_group(&self, broker: BrokerHeader<'_>) -> Result<Frame<'static>, Refusal> {
        let known = self.routes.read().broker(broker.name).unwrap_or_default();
        let broker_member_group = BrokerData {
            cluster: broker.cluster.to_owned(),
            broker_name: broker.name.to_owned(),
            ..known
        };
        Frame::success().with_json(&MemberGroup { broker_member_group })
    }

    fn set_writable(&self, broker: BrokerHeader<'_>, writable: bool) -> Frame<'static> {
        let change =
            |perm: u32| if writable { permission::READ_WRITE } else { perm & !permission::WRITE };
        let count = self.routes.write().change_permissions(broker.name, change);
        Frame::success().with_header(&WritePermissionReply {
            added: writable.then_some(count),
            wiped: (!writable).then_some(count),
        })
    }

    fn register_topic(
        &self,
        scope: TopicScope<'_>,
        route: TopicRoute,
    ) -> Result<Frame<'static>, Refusal> {
        // Java answers success for a broker that it does not know, and the broker's next whole
        // registration makes up for it, so that is no cause for a refusal.
        if let Err(error) =
            self.routes.write().register_topic(scope.topic.to_owned(), route.queue_datas)
        {
            tracing::warn!(topic = ?scope.topic, error = ?error.to_string(), "ignored the registration of a topic");
        }
        Ok(Frame::success())
    }

    fn delete_topic(&self, scope: TopicScope<'_>) -> Frame<'static> {
        self.routes.write().delete_topic(scope.topic, scope.cluster);
        Frame::success()
    }

    fn list_topics(
        &self,
        enabled: bool,
        wanted: impl Fn(&str, i32) -> bool,
    ) -> Result<Frame<'static>, Refusal> {
        if !enabled {
            return Err(Refusal::system(
                "listing topics is turned off (enableAllTopicList, enableTopicList)",
            ));
        }
        let topic_list = self.routes.read().topics(wanted);
        Frame::success().with_json(&TopicList { broker_addr: None, topic_list })
    }

    /// The topics named after clusters and brokers, and a broker to ask for the other ones.
    fn system_topics(&self) -> Result<Frame<'static>, Refusal> {
        let info = self.routes.read().cluster_info();
        let broker_addr = info
            .broker_addr_table
            .values()
            .find_map(|broker| broker.broker_addrs.values().next().cloned());
        let topic_list =
            info.cluster_addr_table.into_keys().chain(info.broker_addr_table.into_keys()).collect();
        Frame::success().with_json(&TopicList { broker_addr, topic_list })
    }

    pub fn expire_brokers(&self) {
        let changes = self.routes.write().expire(Instant::now());
        self.announce(changes);
    }

    /// Brokers also poll for this, so a notice that does not arrive is only late.
    fn announce(&self, changes: impl IntoIterator<Item = LowestIdChange>) {
        for change in changes.into_iter().filter(|_| self.settings.current().notify_lowest_id) {
            let notice =
                Frame::new(request::NOTIFY_MIN_BROKER_ID_CHANGE).with_header(&LowestIdNotice {
                    id: change.id,
                    address: &change.address,
                    offline_address: change.offline_address.as_deref(),
                    ha_address: change.ha_address.as_deref(),
                });
            for recipient in change.recipients {
                let notice = notice.clone();
                tokio::spawn(async move {
                    if let Err(error) = async { connect(&recipient).await?.notify(notice) }.await {
                        tracing::warn!(error = ?error.to_string(), "cannot tell a broker of its group's new lowest id");
                    }
                });
            }
        }
    }
}
