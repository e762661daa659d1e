//! What the members of a group, and operators, ask about replication.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, json};

use crate::broker::duties::Duties;
use crate::broker::ha_port::HaPort;
use crate::broker::role::Role;
use crate::broker::turns::Turns;
use crate::clock::now_ms;
use crate::protocol::controller::{BrokerEpochs, EpochSpan};
use crate::protocol::metadata::DataVersion;
use crate::protocol::routing::HaInfo;
use crate::protocol::{Frame, Refusal};
use crate::remoting::{Answer, Peer};
use crate::replication::{EpochFile, SlaveStatus, Slaves};
use crate::store::Store;

pub struct Replicas {
    pub store: Arc<Store>,
    pub role: Arc<Role>,
    pub slaves: Arc<Slaves>,
    pub port: Arc<HaPort>,
    pub duties: Arc<Duties>,
    pub epochs: Option<Arc<EpochFile>>,
    pub address: String,
}

impl Replicas {
    /// A Java slave takes progress at once, whatever its log has.
    fn once_copied(
        self: &Arc<Self>,
        turns: &Turns,
        read: impl FnOnce(&Duties) -> Result<Frame<'static>, Refusal> + Send + 'static,
    ) -> Answer {
        let this = Arc::clone(self);
        turns.answer(async move {
            let duties = Arc::clone(&this.duties);
            let reply = tokio::task::spawn_blocking(move || read(&duties)).await;
            this.slaves.catch_up().await;
            reply.map_err(Refusal::system)?
        })
    }

    pub fn offsets(self: &Arc<Self>, turns: &Turns) -> Answer {
        self.once_copied(turns, |duties| with_json(&duties.offsets.all()))
    }

    pub fn delay_offsets(self: &Arc<Self>, turns: &Turns) -> Answer {
        self.once_copied(turns, |duties| with_json(&*duties.cursors.read()))
    }

    pub fn timer_mark(self: &Arc<Self>, turns: &Turns) -> Answer {
        let is_master = self.role.is_master();
        self.once_copied(turns, move |duties| match *duties.timers.mark.borrow() {
            None if is_master => Err(Refusal::system("the timers have only just begun")),
            mark => Ok(Frame::success().with_body(mark.unwrap_or_default().encode())),
        })
    }

    pub fn timer_counts(self: &Arc<Self>) -> Answer {
        super::off_the_workers(&self.duties, |duties| {
            let (now, waiting) = (now_ms(), duties.timers.census.waiting_by_topic(&duties.topics));
            let count = |(topic, count): (Option<String>, u64)| {
                Some((topic?, json!({ "count": count, "timeStamp": now })))
            };
            let counts: Map<_, _> = waiting.into_iter().filter_map(count).collect();
            let version = DataVersion { counter: now, state_version: 0, timestamp: now };
            with_json(&json!({ "dataVersion": version, "timingCount": counts }))
        })
    }

    pub fn exchange_addresses(&self, told: HaInfo<'_>, asker: &Peer) -> Answer {
        if let Some(ha_address) = told.ha_address {
            // Only the log: a returning master has yet to take back what was done without it.
            self.role.master.send_modify(|master| master.ha_address = Some(ha_address.to_owned()));
        } else if self.role.is_master() {
            self.port.introduce(asker.source().ip());
            let own = HaInfo {
                ha_address: Some(&self.port.address),
                address: Some(&self.address),
                flushed: Some(self.store.durable()),
            };
            return Frame::success().with_header(&own).into();
        }
        Frame::success().into()
    }

    pub fn status(&self) -> Result<Answer, Refusal> {
        let (end, slaves, link) =
            (self.store.written(), self.slaves.status(), self.role.replica.status());
        let describe = |slave: &SlaveStatus| {
            json!({
                "addr": slave.address,
                "diff": end.saturating_sub(slave.acked),
                "inSync": slave.is_in_sync,
                "slaveAckOffset": slave.acked,
                "transferFromWhere": slave.sent,
                "transferredByteInSecond": slave.bytes_per_second,
            })
        };
        let is_master = self.role.is_master();
        let mut status = json!({
            "haConnectionInfo": slaves.iter().map(describe).collect::<Vec<_>>(),
            "inSyncSlaveNums": slaves.iter().filter(|slave| slave.is_in_sync).count(),
            "master": is_master,
            "masterCommitLogMaxOffset": if is_master { end } else { 0 },
        });
        if !is_master {
            status["haClientRuntimeInfo"] = json!({
                "lastReadTimestamp": link.read_ms,
                "lastWriteTimestamp": link.written_ms,
                "masterAddr": link.master,
                "masterFlushOffset": 0,
                "maxOffset": end,
                "transferredByteInSecond": link.bytes_per_second(),
            });
        }
        Ok(with_json(&status)?.into())
    }

    pub fn epochs(&self) -> Result<Answer, Refusal> {
        let file = self.epochs.as_ref().ok_or_else(|| Refusal::system("controller mode is off"))?;
        let (identity, max_offset) = (&self.duties.config.identity, self.store.written());
        let epochs = file.until(max_offset);
        let ends = epochs.iter().skip(1).map(|next| next.start).chain([i64::MAX as u64]);
        let spans = epochs.iter().zip(ends).map(|(epoch, end_offset)| EpochSpan {
            end_offset,
            epoch: epoch.number,
            start_offset: epoch.start,
        });
        let epochs = BrokerEpochs {
            broker_id: self.role.id().map_or(-1, u64::cast_signed),
            broker_name: identity.name.clone(),
            cluster_name: identity.cluster.clone(),
            epoch_list: spans.collect(),
            max_offset,
        };
        Ok(with_json(&epochs)?.into())
    }
}

fn with_json(body: &impl Serialize) -> Result<Frame<'static>, Refusal> {
    Frame::success().with_json(body)
}
