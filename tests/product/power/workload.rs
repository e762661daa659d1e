//! Producers, consumers and an operator, all busy at once.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use boostermq::clock::now_ms;
use boostermq::message::Record;
use boostermq::protocol::messaging::CheckTransaction;
use boostermq::protocol::{Envelope, Frame, request};
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use super::client::{Client, PRODUCERS, succeeded};
use super::disk::Room;
use super::model::{Answer, Id, Kind, MAIN, Presence, QueueName};
use crate::support::{PATIENCE, RawClient};

/// A worker's job. The operators each look after one of the topics that come and go.
#[derive(Debug, Clone, Copy)]
enum Role {
    Producer,
    Consumer,
    Operator(usize),
    Weather,
}

pub struct Workload<'a> {
    pub client: &'a Client<'a>,
    pub main_queues: u32,
    /// If its files are to expire.
    pub log_directory: Option<&'a Path>,
    pub fills_disk: bool,
    /// The longest rest between a worker's steps. Some state is saved only once a second.
    pub pause_ms: u64,
}

impl Workload<'_> {
    /// Works until the disk has done this many `operations` more, or is gone.
    pub async fn run(&self, operations: u64, rng: &mut Rng) -> Result<()> {
        use Role::*;
        let (client, disk) = (self.client, self.client.disk);
        let until = disk.operations() + operations;
        if client.model.borrow().topics[MAIN].presence != Presence::Present {
            client.create_topic(MAIN, Some(self.main_queues)).await?;
        }
        let work = async |role: Role, mut rng: Rng| {
            while disk.is_alive() && disk.operations() <= until {
                succeeded(self.step(role, &mut rng).await)?;
                sleep(Duration::from_millis(rng.u64(..=self.pause_ms))).await;
            }
            anyhow::Ok(())
        };
        let roles = [Producer, Producer, Producer, Consumer, Operator(1), Operator(2), Weather];
        try_join_all(roles.map(|role| work(role, rng.fork()))).await.map(drop)
    }

    async fn step(&self, role: Role, rng: &mut Rng) -> Result<()> {
        match role {
            Role::Producer => self.produce(rng).await,
            Role::Consumer if rng.bool() => self.client.pop(rng, 70).await.map(drop),
            Role::Consumer => self.client.consume(self.any_queue(MAIN, rng)).await,
            Role::Operator(topic) => self.operate(topic, rng).await,
            Role::Weather => match (rng.u8(..8), self.log_directory) {
                (0, _) if self.fills_disk => self.fill_disk(rng).await,
                (1, Some(directory)) => self.age_log(directory).await,
                _ => Ok(()),
            },
        }
    }

    fn any_queue(&self, topic: usize, rng: &mut Rng) -> QueueName {
        QueueName { topic, id: rng.usize(..self.client.model.borrow().topics[topic].queues.len()) }
    }

    async fn produce(&self, rng: &mut Rng) -> Result<()> {
        let (client, queue, now) = (self.client, self.any_queue(MAIN, rng), now_ms());
        let due_ms = now + if rng.bool() { rng.i64(1..50) } else { rng.i64(50..1500) };
        let (kind, steering) = match rng.u8(..40) {
            0..4 => return client.send_batch(queue, rng.usize(2..12)).await,
            4..8 => {
                let count = client.model.borrow().messages.len();
                let recent = count.saturating_sub(100)..count;
                let is_half = |id: &Id| {
                    matches!(client.model.borrow().messages[*id].kind, Kind::Transaction { .. })
                };
                let Some(id) = rng.choice(recent.filter(is_half).collect::<Vec<_>>()) else {
                    return Ok(());
                };
                return self.decide(id, rng).await;
            }
            8 => {
                let queues = client.model.borrow().queues_of(MAIN);
                let sends = join_all(queues.map(|queue| client.send(queue, Kind::Plain, "")));
                return sends
                    .await
                    .into_iter()
                    .try_for_each(|sent| succeeded(sent.map(drop)).map(drop));
            }
            9..15 => {
                let level = rng.i64(1..=2);
                (Kind::Delayed { due_ms: now + (level - 1) * 1000 }, format!("DELAY\u{1}{level}"))
            }
            15..23 => (Kind::Timer { due_ms }, format!("TIMER_DELIVER_MS\u{1}{due_ms}")),
            23..31 => (
                Kind::Transaction {
                    due_ms: if rng.bool() { now } else { due_ms },
                    commits: rng.u8(..4) > 0,
                },
                format!("TRAN_MSG\u{1}true\u{2}PGROUP\u{1}{PRODUCERS}"),
            ),
            _ => (Kind::Plain, String::new()),
        };
        let id = client.send(queue, kind, &steering).await?;
        self.decide(id, rng).await
    }

    /// Ends the transaction, if message `id` is one and its time has come. Producers repeat
    /// themselves, and once a decision is durable they even contradict it.
    async fn decide(&self, id: Id, rng: &mut Rng) -> Result<()> {
        let model = self.client.model;
        let (kind, answer, is_decided) = {
            let message = &model.borrow().messages[id];
            (message.kind, message.answer, message.is_decided)
        };
        if let Kind::Transaction { due_ms, commits } = kind
            && let Answer::Stored { offset, log_offset } = answer
            && due_ms <= now_ms()
        {
            let commits = if is_decided { rng.bool() } else { commits };
            if self.client.end_transaction((offset, log_offset), commits).await? {
                ensure!(!is_decided, "the transaction of message {id} is decided twice");
                let model = &mut *model.borrow_mut();
                model.messages[id].is_decided = !model.flushes_async;
            }
        }
        Ok(())
    }

    async fn operate(&self, topic: usize, rng: &mut Rng) -> Result<()> {
        let client = self.client;
        let presence = client.model.borrow().topics[topic].presence;
        match (presence, rng.u8(..24)) {
            (Presence::InDoubt, _) | (Presence::Present, 0) => client.delete_topic(topic).await,
            (Presence::Absent, 0..2) => client.create_topic(topic, None).await,
            (Presence::Absent, 2..5) => client.create_topic(topic, Some(rng.u32(1..3))).await,
            (Presence::Present, 1..5) => client.consume(self.any_queue(topic, rng)).await,
            (Presence::Present, 5..11) => {
                client.send_batch(self.any_queue(topic, rng), rng.usize(1..4)).await
            }
            _ => Ok(()),
        }
    }

    /// Lets log files expire, once the model knows all that was delivered in them.
    async fn age_log(&self, directory: &Path) -> Result<()> {
        let Client { model, disk, .. } = self.client;
        let until = model.borrow().newest_record();
        self.client.catch_up_with_main().await?;
        disk.age_files_below(directory, until);
        model.borrow_mut().expire_until(until, now_ms());
        Ok(())
    }

    /// Fills the disk for a while. Afterwards the broker must take sends again by itself.
    async fn fill_disk(&self, rng: &mut Rng) -> Result<()> {
        let (client, disk) = (self.client, self.client.disk);
        disk.set_room(if rng.bool() { Room::Full } else { Room::OverQuota });
        sleep(Duration::from_millis(rng.u64(5..150))).await;
        disk.set_room(Room::Plenty);
        let deadline = Instant::now() + PATIENCE;
        loop {
            let sent = client.send(self.any_queue(MAIN, rng), Kind::Plain, "").await.map(drop);
            let Err(error) = &sent else { return Ok(()) };
            ensure!(Instant::now() < deadline, "sends do not resume: {error}");
            if succeeded(sent)? || !disk.is_alive() {
                return Ok(());
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Answers the broker's questions about transactions, for as long as it is polled.
pub async fn answer_checks(client: &Client<'_>, address: &str) -> Result<!> {
    let (mut producer, mut bytes) = (RawClient::connect(address).await, Vec::new());
    let heartbeat =
        format!(r#"{{"clientID":"c","producerDataSet":[{{"groupName":"{PRODUCERS}"}}]}}"#);
    let heartbeat = Frame::new(request::HEART_BEAT).with_body(heartbeat.into_bytes());
    heartbeat.encode(Envelope::one_way(0), &mut bytes);
    producer.write(&bytes).await;
    loop {
        let Ok(check) = timeout(PATIENCE / 2, producer.next_frame()).await else { continue };
        let check = check.context("the broker hung up on a producer")?;
        let CheckTransaction { half_offset, log_offset, .. } = check.header()?;
        let id = client.model.borrow().identify(&Record::parse(&check.body)?)?;
        let kind = client.model.borrow().messages[id].kind;
        if let Kind::Transaction { due_ms, commits } = kind
            && due_ms <= now_ms()
        {
            succeeded(client.end_transaction((half_offset, log_offset), commits).await.map(drop))?;
        }
    }
}
