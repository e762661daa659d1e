//! As much of a broker as a controller sees.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::sleep;

use super::network::{Datagrams, PORT, bind, receive};
use super::{BROKERS, CONTROLLERS, GROUP, World};
use crate::controller::transport::Transport;
use crate::protocol::controller::{
    AlterSet, ClaimId, Elect, GroupName, Heartbeat, Master, NextId, RegisterMember, SyncStateSet,
};
use crate::protocol::{Frame, WriteHeader, request};

const PERIOD: Duration = Duration::from_millis(500);

pub struct Broker<'a> {
    pub world: &'a World,
    pub host: &'a str,
    /// Its identity file.
    pub id: &'a Cell<Option<u64>>,
}

fn frame(code: i32, header: &impl WriteHeader) -> Frame<'static> {
    Frame::new(code).with_header(header)
}

impl Broker<'_> {
    pub async fn run(&self) {
        let address = format!("{}:{PORT}", self.host);
        let GroupName { cluster, name } = GROUP;
        while self.id.get().is_none() {
            self.id.set(self.claim(&address).await);
        }
        let id = self.id.get().unwrap();
        self.world.history.borrow_mut().note_id(id, self.host);
        let member = RegisterMember { cluster, name, id, address: &address };
        while self.ask(frame(request::CONTROLLER_REGISTER_BROKER, &member)).await.is_none() {}
        tokio::join!(biased; self.beat(id), self.listen(), async {
            loop {
                self.take_turn(id).await;
                sleep(PERIOD).await;
            }
        });
    }

    /// Any controller, so that deposed leaders are asked too.
    async fn ask(&self, request: Frame<'static>) -> Option<Frame<'static>> {
        let first = self.world.random.borrow_mut().usize(..CONTROLLERS.len());
        for host in CONTROLLERS.iter().cycle().skip(first).take(CONTROLLERS.len()) {
            let reply = Datagrams.call(&format!("{host}:{PORT}"), request.clone(), PERIOD).await;
            if let Ok(Ok(reply)) = reply.map(Frame::accepted) {
                return Some(reply);
            }
        }
        None
    }

    async fn claim(&self, address: &str) -> Option<u64> {
        let reply = self.ask(frame(request::CONTROLLER_GET_NEXT_BROKER_ID, &GROUP)).await?;
        let NextId { cluster, name, id } = reply.header().unwrap();
        let claim = ClaimId { cluster, name, id, check_code: &format!("{address};0") };
        self.ask(frame(request::CONTROLLER_APPLY_BROKER_ID, &claim)).await.map(|_| id)
    }

    async fn beat(&self, id: u64) {
        loop {
            let heartbeat = Heartbeat {
                name: GROUP.name,
                id: Some(id.cast_signed()),
                max_offset: Some(self.world.random.borrow_mut().i64(0..100)),
                timeout_millis: Some(2500),
                ..Heartbeat::default()
            };
            for host in CONTROLLERS {
                let heartbeat = frame(request::BROKER_HEARTBEAT, &heartbeat);
                Datagrams.notify(&format!("{host}:{PORT}"), heartbeat);
            }
            sleep(PERIOD).await;
        }
    }

    async fn listen(&self) {
        let socket = bind(PORT).await;
        loop {
            self.note(&receive(&socket).await.0);
        }
    }

    fn note(&self, told: &Frame<'_>) -> (Option<u64>, u32, SyncStateSet) {
        let (master, set): (Master, _) = (told.header().unwrap(), told.json().unwrap());
        self.world.history.borrow_mut().note(master.id, master.epoch.unwrap(), &set);
        (master.id, master.epoch.unwrap(), set)
    }

    async fn take_turn(&self, id: u64) -> Option<Frame<'static>> {
        let known = self.world.history.borrow().latest();
        let reply = self.ask(frame(request::CONTROLLER_GET_REPLICA_INFO, &GROUP)).await?;
        let (master, master_epoch, set) = self.note(&reply);
        assert!(master_epoch >= known.0 && set.epoch >= known.1, "a read went back from {known:?}");
        let GroupName { cluster, name } = GROUP;
        let is_calm = self.world.is_calm.get();
        let designate = !is_calm && self.world.random.borrow_mut().u8(..20) == 0;
        if master.is_none() || designate {
            let elect = Elect { cluster, name, id: Some(id.cast_signed()), designate };
            return self.ask(frame(request::CONTROLLER_ELECT_MASTER, &elect)).await;
        }
        master.filter(|master| *master == id)?;
        let ids = self.world.ids.iter().filter_map(Cell::get);
        let is_in_sync = |other: &u64| {
            *other == id || is_calm || self.world.random.borrow_mut().usize(..BROKERS.len()) > 0
        };
        let set = SyncStateSet { members: BTreeSet::from_iter(ids.filter(is_in_sync)), ..set };
        let alter = AlterSet { name, master_id: id, master_epoch };
        let alter = frame(request::CONTROLLER_ALTER_SYNC_STATE_SET, &alter);
        self.ask(alter.with_json(&set).unwrap()).await
    }
}
