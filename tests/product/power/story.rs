//! One store's story, told by a seed: brokers start on it, work, and end by a cut, a kill or a stop.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use boostermq::broker::Broker;
use boostermq::clock::now_ms;
use boostermq::disk::Disk;
use boostermq::remoting::connect;
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::audit;
use super::client::{Client, succeeded};
use super::disk::{IgnoredSyncs, SimulatedDisk};
use super::model::{Answer, Model};
use super::workload::{Workload, answer_checks};
use crate::support::{PATIENCE, broker_config};

pub const CUTS_PER_STORE: u64 = 8;
const HOME: &str = "/home";
const LOG_DIRECTORY: &str = "/home/store/commitlog";

/// Counts that show what a run has covered.
#[derive(Debug, Default)]
pub struct Tally {
    pub cuts: u64,
    pub cuts_in_async_flush: u64,
    pub cuts_while_starting: u64,
    pub kills: u64,
    pub clean_stops: u64,
    pub lives_with_a_full_disk: u64,
    pub stores_with_expired_files: u64,
    pub changes_lost: usize,
    pub messages_acknowledged: usize,
}

/// How one process ends. A fuse is a number of disk operations.
#[derive(Debug, Clone, Copy)]
enum Ending {
    WhileStarting {
        fuse: u64,
    },
    WhileWorking,
    WhileStopping {
        fuse: u64,
    },
    Stopped,
    /// Stopped, after all that is owed has been delivered.
    Last,
}

struct Story<'a> {
    rng: Rng,
    settings: String,
    main_queues: u32,
    expires: bool,
    fills_disk: bool,
    disk: SimulatedDisk,
    model: RefCell<Model>,
    tally: &'a parking_lot::Mutex<Tally>,
}

/// An error is a broken promise. It names a file with the history of the disk.
pub fn tell(seed: u64, ignored: IgnoredSyncs, tally: &parking_lot::Mutex<Tally>) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let flushes_async = seed % 4 == 3;
    let mut story = Story {
        settings: settings(flushes_async, &mut rng),
        // With many queues to sync, the store syncs the file system.
        main_queues: if rng.u8(..10) == 0 { 70 } else { rng.u32(1..4) },
        expires: !seed.is_multiple_of(3),
        fills_disk: seed % 5 >= 3,
        disk: SimulatedDisk::new(rng.fork(), ignored),
        model: RefCell::new(Model::new(flushes_async)),
        rng,
        tally,
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(story.run());
    runtime.shutdown_timeout(PATIENCE);
    outcome.with_context(|| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("power-{seed}.txt"));
        std::fs::write(&path, format!("{}{}\n", story.settings, story.disk.history())).unwrap();
        format!("seed {seed} (see {})", path.display())
    })
}

fn settings(flushes_async: bool, rng: &mut Rng) -> String {
    let every_hour = Vec::from_iter((0..24).map(|hour| format!("{hour:02}"))).join(";");
    let choices: [(&str, &[&str]); _] = [
        ("flushDiskType", if flushes_async { &["ASYNC_FLUSH"] } else { &["SYNC_FLUSH"] }),
        ("mappedFileSizeCommitLog", &["4096", "6000", "16384"]),
        ("mappedFileSizeConsumeQueue", &["100", "600", "6000"]),
        ("mappedFileSizeTimerLog", &["256", "1100", "8192"]),
        ("maxHashSlotNum", &["16", "300"]),
        ("maxIndexNum", &["100", "1000"]),
        ("flushIntervalCommitLog", &["2", "20", "500"]),
        ("flushConsumerOffsetInterval", &["10", "100", "5000"]),
        ("timerPrecisionMs", &["10", "100", "1000"]),
        ("timerRollWindowSlot", &["30", "172800"]),
        ("messageDelayLevel", &["0s 1s"]),
        ("transactionTimeOut", &["50"]),
        ("transactionCheckInterval", &["50", "300"]),
        ("transactionCheckMax", &["1000000"]),
        ("syncFlushTimeout", &["60000"]),
        ("deleteWhen", &[&every_hour]),
        ("cleanResourceInterval", &["20", "100"]),
    ];
    choices.map(|(key, values)| format!("{key}={}\n", values[rng.usize(..values.len())])).concat()
}

impl Story<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut cuts = 0;
        while cuts < CUTS_PER_STORE {
            let ending = match self.rng.u8(..10) {
                0..3 => Ending::WhileStarting { fuse: self.rng.u64(..30) },
                3..8 => Ending::WhileWorking,
                8 => Ending::WhileStopping { fuse: self.rng.u64(..60) },
                _ => Ending::Stopped,
            };
            // A kill leaves unsynced changes that the next broker sees, and a later cut can take.
            let power_goes = self.rng.u8(..4) > 0;
            self.live(ending, power_goes).await?;
            cuts += u64::from(power_goes);
        }
        self.live(Ending::Last, false).await?;
        let (model, mut tally) = (self.model.borrow(), self.tally.lock());
        let oldest = self.disk.list(Path::new(LOG_DIRECTORY))?.remove(0);
        tally.stores_with_expired_files += u64::from(oldest.parse() != Ok(0_u64));
        let answers = model.messages.iter().map(|message| message.answer);
        tally.messages_acknowledged +=
            answers.filter(|answer| matches!(answer, Answer::Stored { .. })).count();
        Ok(())
    }

    async fn live(&mut self, ending: Ending, power_goes: bool) -> Result<()> {
        self.disk = self.disk.for_next_process();
        self.disk.note(format!("A BROKER STARTS at {}, to end {ending:?}", now_ms()));
        if let Ending::WhileStarting { fuse } = ending {
            self.disk.light_fuse(fuse);
        }
        let (config, settings) = broker_config(Path::new(HOME), &self.settings);
        let start = Broker::start(config, &settings, Arc::new(self.disk.clone()));
        let started = timeout(PATIENCE, start).await.context("the start hangs")?;
        let has_started = self.disk.is_alive();
        let is_clean = match started {
            Ok(broker) => self.serve_and_stop(broker, ending).await?,
            Err(error) if has_started => return Err(error).context("the broker does not start"),
            Err(_) => false,
        };
        {
            let mut tally = self.tally.lock();
            tally.clean_stops += u64::from(is_clean);
            tally.kills += u64::from(!is_clean && !power_goes);
            tally.lives_with_a_full_disk += u64::from(self.disk.has_been_full());
            if power_goes {
                tally.cuts += 1;
                tally.cuts_in_async_flush += u64::from(self.model.borrow().flushes_async);
                tally.cuts_while_starting += u64::from(!has_started);
                tally.changes_lost += self.disk.cut_power();
            }
        }
        let ended_ms = now_ms();
        self.model.borrow_mut().mishaps += u32::from(self.disk.has_been_full());
        self.model.borrow_mut().process_ended(is_clean, power_goes, ended_ms);
        while now_ms() <= ended_ms {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// Says whether the stop was clean.
    async fn serve_and_stop(&mut self, mut broker: Broker, ending: Ending) -> Result<bool> {
        let (address, mut rng, disk) = (broker.address().to_owned(), self.rng.fork(), &self.disk);
        let client = Client { peer: connect(&address).await?, disk, model: &self.model };
        let died = async {
            let error = broker.died().await;
            if disk.is_alive() { error } else { std::future::pending().await }
        };
        let served = tokio::select! {
            served = self.serve(&client, &address, ending, &mut rng) => succeeded(served),
            error = died => Err(anyhow!("the broker dies: {error}")),
        };
        match (&served, ending) {
            (Err(_), _) | (_, Ending::WhileStarting { .. } | Ending::WhileWorking) => {
                disk.kill();
            }
            (_, Ending::WhileStopping { fuse }) => disk.light_fuse(fuse),
            _ => {}
        }
        drop(client);
        // Where the disk is gone this only ends the threads: nothing that they do has any effect.
        let stopped = timeout(PATIENCE, broker.stop()).await;
        served?;
        let stopped = stopped.context("the stop hangs")?;
        if disk.is_alive() {
            stopped.context("the stop fails")?;
        }
        Ok(disk.is_alive())
    }

    async fn serve(
        &self,
        client: &Client<'_>,
        address: &str,
        ending: Ending,
        rng: &mut Rng,
    ) -> Result<()> {
        audit::after_start(client, rng).await?;
        let operations = rng.u64(..400);
        if let Ending::WhileWorking = ending {
            self.disk.light_fuse(operations);
        }
        let workload = Workload {
            client,
            main_queues: self.main_queues,
            log_directory: self.expires.then_some(Path::new(LOG_DIRECTORY)),
            fills_disk: self.fills_disk,
            pause_ms: [0, 2, 10, 150][rng.usize(..4)],
        };
        let work = async {
            workload.run(operations, rng).await?;
            if let Ending::Last = ending {
                let audited = audit::at_the_end(client, rng).await;
                // Nothing is excused any more.
                audited.map_err(|error| anyhow!("{error:#}"))?;
            }
            Ok(())
        };
        tokio::select! {
            worked = work => worked,
            answered = answer_checks(client, address) => answered.map(|never| match never {}),
        }
    }
}
