//! Holding a post: a master takes writes and feeds its slaves, a slave copies. Posts come from the
//! settings, from `failover` or from `acting`.
//!
//! Invariant: one post has wholly ended before the next begins, so the log has one writer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::duties::{Duties, Shift};
use super::failure::Failure;
use super::ha_port::HaPort;
use super::mirror::Mirror;
use super::peers::Peers;
use super::role::{MasterAddresses, Post, Role};
use crate::config::{ReplicationConfig, ReplicationMode};
use crate::protocol::routing::HaInfo;
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::CallError;
use crate::replication::{Election, Epoch, EpochFile, Halt, Membership, Slaves};
use crate::store::Store;
use crate::tasks::Tasks;

const CALL_LIMIT: Duration = Duration::from_secs(1);

pub struct Tenure {
    pub config: ReplicationConfig,
    pub store: Arc<Store>,
    pub role: Arc<Role>,
    pub slaves: Arc<Slaves>,
    pub port: Arc<HaPort>,
    pub peers: Arc<Peers>,
    pub mirror: Arc<Mirror>,
    pub duties: Arc<Duties>,
    /// In controller mode.
    pub epochs: Option<Arc<EpochFile>>,
}

impl Tenure {
    pub async fn run(
        self,
        mut posts: watch::Receiver<Post>,
        stop: CancellationToken,
    ) -> io::Result<()> {
        // A slave's shift ends only once its successor takes sends, which are then not kept waiting.
        let mut shift = Tasks::default();
        while !stop.is_cancelled() {
            let (post, over) = (posts.borrow_and_update().clone(), stop.child_token());
            let holding = async {
                match post.clone() {
                    Post::Waiting => over.cancelled().await,
                    Post::Master(election) => self.lead(election, &mut shift, &over, &stop).await?,
                    Post::Slave { id, elected, acts } => {
                        self.role.take(post);
                        self.follow(id, elected, acts, &mut shift, &over).await?;
                    }
                }
                Ok::<_, io::Error>(())
            };
            let ending = async {
                if posts.changed().await.is_ok() {
                    over.cancel();
                }
                std::future::pending().await
            };
            tokio::select! {
                held = holding => held?,
                () = ending => {}
            }
        }
        shift.stop().await
    }

    async fn begin_shift(&self, shift: &mut Tasks, next: Shift) -> io::Result<()> {
        self.end_shift(shift).await;
        let duties = Arc::clone(&self.duties);
        *shift = spawn_blocking(move || duties.start(next)).await?.map_err(io::Error::other)?;
        self.role.set_on_duty(next != Shift::StandingBy);
        Ok(())
    }

    /// A room that could not write its last records loses no more than in a crash.
    async fn end_shift(&self, shift: &mut Tasks) {
        self.role.set_on_duty(false);
        if let Err(error) = std::mem::take(shift).stop().await {
            tracing::debug!(%error, "a room ended with work left");
        }
    }

    async fn lead(
        &self,
        election: Option<Election>,
        shift: &mut Tasks,
        over: &CancellationToken,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        let mut failure = Failure::of("becoming master");
        let epochs = loop {
            if let Some(epochs) = failure.note(self.begin_epoch(election.as_ref()).await) {
                break epochs;
            }
            if over.run_until_cancelled(sleep(Failure::PAUSE)).await.is_none() {
                return Ok(());
            }
        };
        let (store, mirror) = (Arc::clone(&self.store), Arc::clone(&self.mirror));
        let last_record = store.last_record();
        spawn_blocking(move || {
            Failure::of("making missing topics").note(mirror.make_missing_topics());
            store.lead()
        })
        .await??;
        if let Some(Election { epoch, .. }) = election {
            tracing::info!(epoch, log_end = self.store.written(), "became master");
        }
        self.role.take(Post::Master(election));

        let mut feeds = JoinSet::new();
        let serving = async {
            self.begin_shift(shift, Shift::OnDuty { last_record }).await?;
            if let Some(error) = over.run_until_cancelled(shift.died()).await {
                return Err(error);
            }
            if stop.is_cancelled() { self.finish(std::mem::take(shift)).await } else { Ok(()) }
        };
        let served = tokio::select! {
            served = serving => served,
            never = self.port.serve(&mut feeds, epochs) => match never {},
        };
        self.role.set_on_duty(false);
        self.role.take(Post::Waiting);
        self.slaves.end_epoch();
        feeds.shutdown().await;
        shift.cancel();
        self.store.follow().await;
        self.end_shift(shift).await;
        served
    }

    /// Gives the epochs of the log, in controller mode.
    async fn begin_epoch(&self, election: Option<&Election>) -> io::Result<Option<Arc<[Epoch]>>> {
        let (Some(election), Some(file), Some(failover)) =
            (election, &self.epochs, self.config.failover())
        else {
            return Ok(None);
        };
        let (number, end, own_file) = (election.epoch, self.store.written(), Arc::clone(file));
        let epoch = spawn_blocking(move || own_file.begin(number, end)).await??;
        self.slaves.begin_epoch(election, epoch, failover.max_lag);
        Ok(Some(file.until(end).into()))
    }

    /// Lets the rooms write their last records, and the slaves have them, unless a member of the
    /// sync-state set holds that up.
    async fn finish(&self, shift: Tasks) -> io::Result<()> {
        let mut stopping = std::pin::pin!(shift.stop());
        let limit =
            if self.config.copies.awaits_set { self.config.copies.timeout } else { Duration::MAX };
        let Ok(stopped) = timeout(limit, &mut stopping).await else {
            self.store.follow().await;
            let _ = stopping.await;
            return Ok(());
        };
        self.slaves.catch_up().await;
        stopped
    }

    async fn follow(
        &self,
        id: u64,
        elected: Option<(u32, String)>,
        acts: bool,
        shift: &mut Tasks,
        over: &CancellationToken,
    ) -> io::Result<()> {
        let last_record = self.store.last_record();
        let next = if acts { Shift::OnDuty { last_record } } else { Shift::StandingBy };
        let mut membership = None;
        if let (Some((epoch, master)), Some(epochs), Some(config)) =
            (&elected, &self.epochs, self.config.failover())
        {
            tracing::info!(epoch, ?master, "became a slave");
            self.store.doubt();
            let (epochs, config) = (Arc::clone(epochs), config.clone());
            membership = Some(Membership { id, master_epoch: *epoch, epochs, config });
        }
        self.begin_shift(shift, next).await?;
        let (mut told, elected) = (self.role.master.subscribe(), elected.map(|master| master.1));
        let mut retries = Retries::default();
        while !over.is_cancelled() {
            let (named, began) = (told.borrow_and_update().clone(), Instant::now());
            let attempt = async {
                let found = over.run_until_cancelled(self.find(named, &elected)).await;
                let Some(master) = found.transpose().map_err(io::Error::other)? else {
                    return Ok(());
                };
                self.copy(master, membership.clone(), !acts, over).await
            };
            let mut outcome = tokio::select! {
                outcome = attempt => outcome,
                error = shift.died() => return Err(error),
            };
            if let Err(Halt::MustCut(offset)) = outcome {
                self.end_shift(shift).await;
                outcome = self.cut(offset).await?;
                self.begin_shift(shift, next).await?;
            }
            if let Err(halt) = outcome {
                let pause = retries.note(&halt, began.elapsed());
                over.run_until_cancelled(timeout(pause, told.changed())).await;
            }
        }
        if acts {
            self.end_shift(shift).await;
        }
        Ok(())
    }

    /// A nameserver may still name an old master, so the one that a controller names is asked itself.
    async fn find(
        &self,
        named: MasterAddresses,
        elected: &Option<String>,
    ) -> Result<MasterAddresses, CallError> {
        if let Some(master) = elected {
            let asking = Frame::new(request::EXCHANGE_BROKER_HA_INFO);
            let reply = self.peers.ask(master, asking, CALL_LIMIT).await?;
            let ha_address = reply.header::<HaInfo>()?.ha_address.map(str::to_owned);
            let ha_address = ha_address.ok_or_else(|| Refusal::system("it is not master yet"))?;
            return Ok(MasterAddresses { address: elected.clone(), ha_address: Some(ha_address) });
        }
        let ReplicationMode::Slave { master_ha_address, .. } = &self.config.mode else {
            return Ok(named);
        };
        Ok(MasterAddresses { ha_address: master_ha_address.clone().or(named.ha_address), ..named })
    }

    async fn copy(
        &self,
        master: MasterAddresses,
        membership: Option<Membership>,
        copies_tables: bool,
        over: &CancellationToken,
    ) -> Result<(), Halt> {
        let ha_address = master.ha_address.clone();
        let ha_address =
            ha_address.ok_or_else(|| io::Error::other("no nameserver knows a master"))?;
        let tables = async {
            let mut named = self.role.master.subscribe();
            let mut address = master.address.filter(|_| copies_tables);
            // With haMasterAddress, the log can flow before a nameserver names the master.
            while address.is_none() {
                let _ = named.changed().await;
                address = named.borrow().address.clone().filter(|_| copies_tables);
            }
            self.mirror.keep_copying(&address.unwrap_or_default()).await
        };
        tokio::select! {
            ended = self.role.replica.copy(&ha_address, membership, over) => ended,
            never = tables => match never {},
        }
    }

    /// The outer error leaves progress past the end of the log, so the broker must not go on.
    async fn cut(&self, offset: u64) -> io::Result<Result<(), Halt>> {
        let (store, duties) = (Arc::clone(&self.store), Arc::clone(&self.duties));
        spawn_blocking(move || {
            let bytes = store.written() - offset;
            if let Err(error) = store.cut(offset) {
                return Ok(Err(error.into()));
            }
            tracing::warn!(offset, bytes, "cut off the end of the log, which the master lacks");
            duties.rewind().map(Ok)
        })
        .await?
    }
}

/// How a slave goes on after a failure.
#[derive(Default)]
struct Retries {
    pause: Duration,
    last_logged: String,
}

impl Retries {
    /// Returns the pause before the next try.
    fn note(&mut self, halt: &Halt, lasted: Duration) -> Duration {
        const LONGEST: Duration = Duration::from_millis(500);
        let is_lasting = !matches!(halt, Halt::Io(_));
        let was_working = lasted > 5 * CALL_LIMIT;
        self.pause = match () {
            () if is_lasting => 10 * LONGEST,
            () if was_working => Duration::from_millis(10),
            () => (2 * self.pause).clamp(Duration::from_millis(10), LONGEST),
        };
        // The first tries may come before the master knows of its post.
        let cause = halt.to_string();
        if was_working || (self.pause >= LONGEST && cause != self.last_logged) {
            tracing::error!(cause, "cannot copy the master's log; trying again until it works");
            self.last_logged = cause;
        }
        self.pause
    }
}
