//! Controller mode: the broker proves that it is alive, takes the post that it is given, and as
//! master asks for changes to the sync-state set.
//!
//! A notice from a controller carries no credentials, so it only makes the broker ask.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::failure::Failure;
use super::peers::Peers;
use super::role::{Post, Role};
use crate::clock::now_ms;
use crate::config::FailoverConfig;
use crate::protocol::controller::{
    AlterSet, ClaimId, Elect, GroupName, Heartbeat, Master, NextId, RegisterMember, SyncStateSet,
};
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::{CallError, Peer, connect};
use crate::replication::{Claim, Election, EpochFile, IdentityFile, Slaves};
use crate::store::{AppendError, Store};

const CALL_LIMIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// For this long, a proposal that got no answer may still reach the controller.
const DOUBT: Duration = Duration::from_secs(5);

pub struct Failover {
    pub config: FailoverConfig,
    pub identity: IdentityFile,
    pub address: String,
    pub store: Arc<Store>,
    pub role: Arc<Role>,
    pub slaves: Arc<Slaves>,
    pub epochs: Arc<EpochFile>,
    pub posts: watch::Sender<Post>,
    /// Apart from those that carry heartbeats, since a controller takes their closing for death.
    pub connections: Peers,
    /// The controller to ask first.
    pub leader: AtomicUsize,
}

impl Failover {
    pub async fn run(self, known: Option<Claim>, stop: CancellationToken) -> io::Result<()> {
        let work = async {
            let id = self.claim_id(known).await;
            // Before any heartbeat, so that a controller can tell a master which has restarted.
            let mut failure = Failure::of("registering with the controller");
            while failure.note(self.register(id).await).is_none() {
                sleep(RETRY_PAUSE).await;
            }
            let beats =
                self.config.controllers.iter().map(|address| self.keep_beating(address, id));
            tokio::join!(join_all(beats), self.keep_informed(id), self.keep_set_true(id))
        };
        stop.run_until_cancelled(work).await;
        Ok(())
    }

    fn group(&self) -> GroupName<'_> {
        GroupName { cluster: &self.identity.cluster, name: &self.identity.name }
    }

    /// Asks one controller. After a failure the next call goes to another.
    async fn call_once(&self, request: Frame<'static>) -> Result<Frame<'static>, CallError> {
        let (all, turn) = (&self.config.controllers, self.leader.load(Relaxed));
        let address = &all[turn % all.len()];
        let call =
            timeout(CALL_LIMIT, self.connections.call(address, request, CALL_LIMIT * 9 / 10));
        let reply = match call.await {
            Ok(Ok(reply)) if reply.code == response::CONTROLLER_NOT_LEADER => Err(Refusal {
                code: reply.code,
                remark: "no controller in controllerAddr answers as the leader".into(),
            }
            .into()),
            Ok(reply) => reply,
            Err(late) => Err(CallError::Connect { address: address.clone(), cause: late.into() }),
        };
        if reply.is_err() {
            let _ = self.leader.compare_exchange(turn, turn + 1, Relaxed, Relaxed);
        }
        reply
    }

    /// The leader's reply, whatever its code.
    async fn call(&self, request: Frame<'static>) -> Result<Frame<'static>, CallError> {
        for _ in 1..self.config.controllers.len() {
            if let Ok(reply) = self.call_once(request.clone()).await {
                return Ok(reply);
            }
        }
        self.call_once(request).await
    }

    async fn claim_id(&self, mut known: Option<Claim>) -> u64 {
        let mut failure = Failure::of("getting an id from the controller");
        loop {
            match &known {
                Some(Claim { id, check_code: None }) => return *id,
                _ => match failure.note(self.advance_claim(known.clone()).await) {
                    Some(advanced) => known = advanced,
                    None => sleep(RETRY_PAUSE).await,
                },
            }
        }
    }

    /// Takes one step towards an id, and saves it.
    async fn advance_claim(&self, known: Option<Claim>) -> Result<Option<Claim>, CallError> {
        let GroupName { cluster, name } = self.group();
        let claim = if let Some(Claim { id, check_code: Some(code) }) = &known {
            let header = ClaimId { cluster, name, id: *id, check_code: code };
            let reply =
                self.call(Frame::new(request::CONTROLLER_APPLY_BROKER_ID).with_header(&header));
            match reply.await?.accepted() {
                // Another broker was quicker.
                Err(taken) if taken.code == response::CONTROLLER_BROKER_ID_INVALID => {
                    return Ok(None);
                }
                granted => granted.map(|_| Claim { id: *id, check_code: None })?,
            }
        } else {
            let asking =
                Frame::new(request::CONTROLLER_GET_NEXT_BROKER_ID).with_header(&self.group());
            let id = self.call(asking).await?.accepted()?.header::<NextId>()?.id;
            Claim { id, check_code: Some(format!("{};{}", self.address, now_ms())) }
        };
        let file = self.identity.clone();
        let saved = spawn_blocking(move || file.save(&claim).map(|()| Some(claim))).await;
        Ok(saved.map_err(Refusal::system)?.map_err(Refusal::system)?)
    }

    async fn keep_beating(&self, controller: &str, id: u64) {
        while self.can_write() {
            if let Ok(peer) = connect(controller).await {
                tokio::select! {
                    _ = self.beat(&peer, id) => {}
                    _ = self.probe(&peer) => {}
                    () = peer.closed() => {}
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// A broker whose disk has failed falls silent, so that another is elected.
    fn can_write(&self) -> bool {
        !matches!(self.store.takes_sends(), Err(AppendError::Failed(_)))
    }

    async fn beat(&self, controller: &Peer, id: u64) -> Result<(), CallError> {
        let GroupName { cluster, name } = self.group();
        while self.can_write() {
            let end = self.store.written();
            let header = Heartbeat {
                cluster,
                name,
                address: &self.address,
                id: Some(id.cast_signed()),
                epoch: Some(
                    self.epochs.until(end).last().map_or(-1, |last| last.number.cast_signed()),
                ),
                max_offset: Some(end.cast_signed()),
                confirm_offset: Some(self.store.log_end().cast_signed()),
                timeout_millis: Some(self.config.heartbeat_timeout.as_millis() as u64),
                election_priority: Some(self.config.election_priority),
            };
            controller.notify(Frame::new(request::BROKER_HEARTBEAT).with_header(&header))?;
            sleep(self.config.heartbeat_interval).await;
        }
        Ok(())
    }

    /// Heartbeats get no answer, so this finds a connection that leads nowhere any more. It is in
    /// no hurry, because a controller that has only paused takes the closing for death.
    async fn probe(&self, controller: &Peer) -> Result<!, CallError> {
        let limit = 4 * self.config.heartbeat_timeout;
        loop {
            sleep(self.config.heartbeat_interval).await;
            controller.call(Frame::new(request::CONTROLLER_GET_METADATA_INFO), limit).await?;
        }
    }

    async fn register(&self, id: u64) -> Result<(), CallError> {
        let GroupName { cluster, name } = self.group();
        let header = RegisterMember { cluster, name, id, address: &self.address };
        let reply = self.call(Frame::new(request::CONTROLLER_REGISTER_BROKER).with_header(&header));
        Ok(self.obey(id, &reply.await?.accepted()?).map(drop)?)
    }

    async fn keep_informed(&self, id: u64) {
        let mut failure = Failure::of("asking the controller");
        loop {
            let has_master = failure.note(self.ask_for_post(id).await) == Some(true);
            let pause = if has_master { self.config.poll_interval } else { RETRY_PAUSE };
            let _ = timeout(pause, self.role.rumour.notified()).await;
        }
    }

    /// Says whether the group has a master.
    async fn ask_for_post(&self, id: u64) -> Result<bool, CallError> {
        let GroupName { cluster, name } = self.group();
        // Until a master has been named alive, a poll might name one that is dead.
        if *self.posts.borrow() != Post::Waiting {
            let asking =
                Frame::new(request::CONTROLLER_GET_REPLICA_INFO).with_header(&self.group());
            let reply = self.call(asking).await?;
            if reply.code == response::CONTROLLER_BROKER_METADATA_NOT_EXIST {
                return self.register(id).await.map(|()| false);
            }
            if self.obey(id, &reply.accepted()?)? {
                return Ok(true);
            }
        }
        let header = Elect { cluster, name, id: Some(id.cast_signed()), designate: false };
        let reply =
            self.call(Frame::new(request::CONTROLLER_ELECT_MASTER).with_header(&header)).await?;
        if reply.code == response::CONTROLLER_MASTER_STILL_EXIST {
            return Ok(self.obey(id, &reply)?);
        }
        Ok(self.obey(id, &reply.accepted()?)?)
    }

    /// False if the reply names no master.
    fn obey(&self, id: u64, reply: &Frame<'_>) -> Result<bool, Refusal> {
        let master: Master = reply.header()?;
        let (Some(master_id), Some(address), Some(epoch)) =
            (master.id, master.address, master.epoch)
        else {
            return Ok(false);
        };
        let post = if master_id == id {
            let mut set: SyncStateSet = reply.json()?;
            set.epoch = master.set_epoch.unwrap_or(set.epoch);
            if !set.members.contains(&id) {
                return Err(Refusal::system("the controller names a master outside its set"));
            }
            self.slaves.adopt(epoch, set.clone());
            Post::Master(Some(Election { id, epoch, set }))
        } else {
            Post::Slave { id, elected: Some((epoch, address.to_owned())), acts: false }
        };
        self.posts.send_if_modified(|held| {
            let held_epoch = held.registration().and_then(|(_, epoch)| epoch);
            // A master may come back under another address.
            let has_moved =
                matches!(post, Post::Slave { .. }) && held_epoch == Some(epoch) && *held != post;
            let is_news = held_epoch < Some(epoch) || has_moved;
            if is_news {
                *held = post;
            }
            is_news
        });
        Ok(true)
    }

    async fn keep_set_true(&self, id: u64) {
        let (mut failure, mut doubt_until) =
            (Failure::of("changing the sync-state set"), Instant::now());
        loop {
            let _ = timeout(REVIEW_INTERVAL, self.slaves.stirred.notified()).await;
            let Some((master_epoch, set)) = self.slaves.proposal() else { continue };
            let header = AlterSet { name: &self.identity.name, master_id: id, master_epoch };
            let asked = async {
                let request =
                    Frame::new(request::CONTROLLER_ALTER_SYNC_STATE_SET).with_header(&header);
                Ok(self.call_once(request.with_json(&set)?).await?.accepted()?.json()?)
            };
            match asked.await {
                Ok(agreed) => {
                    failure.note(Ok::<_, CallError>(()));
                    self.slaves.adopt(master_epoch, agreed);
                }
                Err(CallError::Refused(refusal)) if is_final(&refusal) => {
                    if Instant::now() >= doubt_until {
                        self.slaves.withdraw(master_epoch);
                    }
                    tracing::debug!(%refusal, "the controller refused a sync-state set");
                }
                // A poll tells whether it took effect, or this master was deposed.
                Err(error) => {
                    doubt_until = Instant::now() + DOUBT;
                    self.role.rumour.notify_one();
                    if !matches!(error, CallError::Refused(_)) {
                        failure.note(Err::<(), _>(error));
                    }
                }
            }
        }
    }
}

/// Whether the set is still as it was, and the controller will not have these members. That a set
/// is refused as unchanged may mean that an earlier try has succeeded.
fn is_final(refusal: &Refusal) -> bool {
    [response::CONTROLLER_INVALID_REPLICAS, response::CONTROLLER_BROKER_NOT_ALIVE]
        .contains(&refusal.code)
}
