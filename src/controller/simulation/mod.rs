//! Three controllers and three brokers under partitions, crashes and lost stores, from a seed.
//!
//! All of the controller runs here but its sockets and its file.

mod broker;
mod history;
mod network;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use turmoil::Sim;

use self::broker::Broker;
use self::history::History;
use self::network::{Datagrams, PORT, bind, receive, send};
use super::decider::Decider;
use super::handlers::Handlers;
use super::raft::{Quorum, Store, seeded};
use crate::config::{ElectionRules, QuorumConfig, Seat, Settings};
use crate::disk::OsDisk;
use crate::protocol::Frame;
use crate::protocol::controller::GroupName;
use crate::remoting::Answer;
use crate::run_time_settings::RunTimeSettings;

const CONTROLLERS: [&str; 3] = ["c0", "c1", "c2"];
const BROKERS: [&str; 3] = ["b0", "b1", "b2"];
const GROUP: GroupName = GroupName { cluster: "cluster", name: "group" };
const FAULTS: usize = 24;
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

/// What outlives a crash, and what watches from outside.
struct World {
    random: RefCell<fastrand::Rng>,
    stores: [RefCell<Store>; 3],
    running: [RefCell<Weak<Handlers>>; 3],
    /// A connection whose close a controller has yet to see.
    closed: [Cell<Option<u64>>; 3],
    ids: [Cell<Option<u64>>; 3],
    is_calm: Cell<bool>,
    history: RefCell<History>,
}

async fn run_controller(world: &World, index: usize) {
    let peers = CONTROLLERS.map(|host| format!("{host}-{host}:{PORT}").parse::<Seat>().unwrap());
    let (own, peers) = (peers[index].clone(), peers.to_vec());
    let config = QuorumConfig { group: String::new(), own, peers, snapshot_entries: 4 };
    let store = world.stores[index].borrow().clone();
    let quorum = Quorum::start(config, store, Arc::new(Datagrams)).await.unwrap();
    let (mut settings, disk) = (Settings::default(), Arc::new(OsDisk));
    let rules = ElectionRules::read(&mut settings).unwrap();
    let settings = RunTimeSettings::new(settings, rules, ElectionRules::read, disk);
    let handlers = Handlers::new(Decider::new(quorum, settings, Arc::new(Datagrams)), false);
    world.running[index].replace(Arc::downgrade(&handlers));

    let serve = async {
        let socket = bind(PORT).await;
        loop {
            let (request, from) = receive(&socket).await;
            if let Some(line) = world.closed[index].take() {
                handlers.decider.disconnect(line);
            }
            let (answer, socket) =
                (handlers.answer(&request, connection(from.ip())), socket.clone());
            let seed = world.random.borrow_mut().u64(..);
            tokio::spawn(seeded(seed, async move {
                let reply = match answer {
                    Ok(Answer::Now(reply)) => reply,
                    Ok(Answer::Later { reply, .. }) => reply.await.unwrap_or_else(Frame::from),
                    Err(refusal) => refusal.into(),
                };
                if let Some(envelope) = request.envelope.reply() {
                    send(&socket, from, envelope, &reply).await;
                }
            }));
        }
    };
    tokio::select! {
        biased;
        error = handlers.decider.quorum.failed() => panic!("{error}"),
        () = handlers.decider.run() => {}
        () = serve => {}
    }
}

fn connection(host: std::net::IpAddr) -> u64 {
    let std::net::IpAddr::V4(host) = host else { unreachable!("turmoil's default is IPv4") };
    host.to_bits().into()
}

struct Run {
    sim: Sim<'static>,
    world: Rc<World>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = Rc::new(World {
            stores: [(); 3].map(|()| Store::in_memory(random.u64(..)).into()),
            random: random.into(),
            running: Default::default(),
            closed: Default::default(),
            ids: Default::default(),
            is_calm: true.into(),
            history: RefCell::default(),
        });
        let mut sim = turmoil::Builder::new()
            .rng_seed(seed)
            .simulation_duration(Duration::MAX)
            .tick_duration(Duration::from_millis(10))
            .max_message_latency(Duration::from_millis(150))
            .udp_capacity(1024)
            .build();
        for index in 0..3 {
            let shared = Rc::clone(&world);
            sim.host(CONTROLLERS[index], move || {
                let (world, seed) = (Rc::clone(&shared), shared.random.borrow_mut().u64(..));
                seeded(seed, async move {
                    run_controller(&world, index).await;
                    Ok(())
                })
            });
            let shared = Rc::clone(&world);
            sim.host(BROKERS[index], move || {
                let world = Rc::clone(&shared);
                async move {
                    Broker { world: &world, host: BROKERS[index], id: &world.ids[index] }
                        .run()
                        .await;
                    Ok(())
                }
            });
        }
        Self { sim, world }
    }

    fn controllers(&self) -> impl Iterator<Item = Arc<Handlers>> {
        self.world.running.iter().filter_map(|running| running.borrow().upgrade())
    }

    /// Says whether `is_done` came to hold within `span`.
    fn advance(&mut self, span: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.sim.elapsed() + span;
        while self.sim.elapsed() < end && !is_done(self) {
            self.sim.step().unwrap();
            for controller in self.controllers() {
                if let Ok(group) = controller.decider.quorum.registry().group(GROUP.name) {
                    let mut history = self.world.history.borrow_mut();
                    history.note(group.master, group.master_epoch, &group.set);
                }
            }
        }
        is_done(self)
    }

    /// All three have a vote, and agree on a master whose set has all brokers.
    fn is_whole(&self) -> bool {
        let latest = self.world.history.borrow().latest();
        let ids = self.world.stores.each_ref().map(|store| store.borrow().id);
        let is_whole = |controller: &Arc<Handlers>| {
            let quorum = &controller.decider.quorum;
            let has_group = quorum.registry().group(GROUP.name).is_ok_and(|group| {
                group.epochs() == latest && group.master.is_some() && group.set.members.len() == 3
            });
            has_group && {
                let voters = quorum.status().voters;
                voters.len() == 3 && ids.iter().all(|id| voters.contains_key(id))
            }
        };
        self.controllers().filter(is_whole).count() == 3
    }

    fn mend(&mut self) {
        for host in CONTROLLERS.into_iter().chain(BROKERS) {
            if !self.sim.is_host_running(host) {
                self.sim.bounce(host);
            }
            self.for_others(host, |sim, other| sim.repair(host, other));
        }
    }

    fn for_others(&self, host: &str, act: impl Fn(&Sim, &str)) {
        let others = CONTROLLERS.into_iter().chain(BROKERS).filter(|other| *other != host);
        others.for_each(|other| act(&self.sim, other));
    }

    fn wipe(&mut self, index: usize) {
        self.sim.crash(CONTROLLERS[index]);
        self.world.stores[index].replace(Store::in_memory(self.world.random.borrow_mut().u64(..)));
        self.sim.bounce(CONTROLLERS[index]);
    }

    fn recover(&mut self) {
        self.mend();
        self.world.is_calm.set(true);
        assert!(self.advance(RECOVERY_LIMIT, Self::is_whole), "no recovery");
        self.world.is_calm.set(false);
    }

    fn inject_fault(&mut self) {
        let mut random = self.world.random.borrow_mut().fork();
        let leads = |running: &RefCell<Weak<Handlers>>| {
            running.borrow().upgrade().is_some_and(|it| it.decider.quorum.term_led().is_some())
        };
        let leader = self.world.running.iter().position(leads).filter(|_| random.bool());
        let index = leader.unwrap_or(random.usize(..3));
        let (controller, broker) = (CONTROLLERS[index], BROKERS[random.usize(..3)]);
        let peer = CONTROLLERS[(index + random.usize(1..3)) % 3];
        match random.u8(..12) {
            0 => self.sim.crash(controller),
            1 => self.sim.bounce(controller),
            2 => self.for_others(controller, |sim, other| sim.partition(controller, other)),
            3 => CONTROLLERS.iter().filter(|other| **other != controller).for_each(|other| {
                self.sim.partition(controller, *other);
            }),
            4 => self.sim.partition_oneway(controller, peer),
            5 => self.for_others(broker, |sim, other| sim.partition(broker, other)),
            6 => {
                self.sim.crash(broker);
                let line = connection(self.sim.lookup(broker));
                self.world.closed.iter().for_each(|closed| closed.set(Some(line)));
            }
            7 => {
                // A quorum of three can make good one lost store at a time.
                self.recover();
                self.wipe(index);
            }
            _ => self.mend(),
        }
        self.advance(Duration::from_millis(random.u64(..4000)), |_| false);
    }
}

fn simulate(seed: u64) -> History {
    println!("seed {seed}");
    let mut run = Run::new(seed);
    run.recover();
    (0..FAULTS).for_each(|_| run.inject_fault());
    run.recover();
    run.world.history.take()
}

/// `BOOSTERMQ_CONTROLLER_SEEDS=FIRST..END` runs others.
#[test]
fn no_fault_gives_an_epoch_two_masters_or_one_from_outside_the_set() {
    let seeds = std::env::var("BOOSTERMQ_CONTROLLER_SEEDS").unwrap_or("0..2".to_owned());
    let (first, end) = seeds.split_once("..").expect("FIRST..END");
    let histories = (first.parse().unwrap()..end.parse().unwrap()).map(simulate);
    let counts = histories.map(|history| (history.masters.len(), history.check_successions()));
    let (epochs, successions) = counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!("{epochs} epochs, {successions} successive sets");
    assert!(epochs > 2 && successions > 2, "too little happened");
}

#[test]
fn two_wiped_controllers_found_no_quorum_with_the_third_away_or_back() {
    let mut run = Run::new(0);
    run.recover();
    run.sim.crash(CONTROLLERS[2]);
    (0..2).for_each(|index| run.wipe(index));
    let is_led = |run: &Run| run.controllers().any(|it| it.decider.quorum.term_led().is_some());
    assert!(!run.advance(Duration::from_secs(8), is_led));
    run.mend();
    assert!(!run.advance(Duration::from_secs(8), is_led));
}
