//! A slave copies from one master, is cut back, and copies from the next, while the power goes.

use std::path::Path;
use std::sync::Arc;

use boostermq::filter::Filter;
use boostermq::message::Record;
use boostermq::store::{Copier, CopyError, KeyKind, Reach, Store};
use fastrand::Rng;

use super::disk::SimulatedDisk;
use crate::support::broker_config;
use crate::support::store::{MANY, Running, TINY, bytes_at, copy_log, open};

/// Each record that queues and index give, of those that lie below `end`.
fn served(store: &Store, end: u64) -> Vec<Vec<u8>> {
    let reader = store.reader(Reach::Disk);
    let read = |id| reader.read(&store.queue_or_create("T", id).unwrap(), 0, &Filter::All, MANY);
    let find = |key| reader.find("T", KeyKind::Key, key, 0..=i64::MAX, MANY);
    let all = [read(0), read(1), find("k0"), find("k1")].map(|found| found.unwrap().bytes).concat();
    let records = Record::all(&all).flatten().filter(|record| record.log_offset < end);
    records.map(|record| record.bytes.to_vec()).collect()
}

/// Notes in `reported` how far it would have told its master.
fn copy(
    slave: &Store,
    master: &Store,
    dice: &mut Rng,
    reported: &mut u64,
) -> Result<(), CopyError> {
    let mut copier = Copier::new(slave, slave.written())?;
    while copier.position() < master.written() {
        let mut bytes = bytes_at(master, copier.position());
        bytes.truncate(dice.usize(1..3000));
        copier.take(&bytes)?;
        copier.flush()?;
        *reported = slave.written();
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_keeps_what_it_reported_and_never_mixes_two_histories() {
    let (homes, mut dice) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Rng::with_seed(0));
    let [old, new] = homes.each_ref().map(|home| open(home.path()));
    let mut fill = async |master: &Running| {
        for _ in 0..25 {
            let (key, body) =
                (format!("k{}", dice.u8(..2)), vec![dice.u8(1..); dice.usize(1..900)]);
            master.put("T", dice.u32(..2), &key, &body).await;
        }
    };
    fill(&old).await;
    copy_log(&new, &old).await;
    let agreed = new.store.written();
    new.store.lead().unwrap();
    fill(&old).await;
    fill(&new).await;

    let (config, mut cuts) = (broker_config(Path::new("/home"), TINY).0.store, 0);
    for seed in 0..40 {
        let mut disk = SimulatedDisk::new(Rng::with_seed(seed), |_| false);
        let (mut dice, mut reported, mut is_cut, mut is_done) =
            (Rng::with_seed(seed), 0, false, false);
        while !is_done {
            disk = disk.for_next_process();
            let slave =
                Store::open(config.clone(), Arc::new(disk.clone()), old.store.host()).unwrap();
            let (master, end) = (if is_cut { &new } else { &old }, slave.written());
            assert!(end >= reported, "seed {seed}: {end} of {reported}");
            assert!(served(&slave, u64::MAX) == served(&master.store, end), "seed {seed}");

            let running = tokio::spawn(Arc::clone(&slave).run());
            slave.follow().await;
            disk.light_fuse(dice.u64(..150));
            let mut story = || {
                if !is_cut {
                    copy(&slave, &old.store, &mut dice, &mut reported)?;
                    reported = agreed;
                    slave.cut(agreed)?;
                    is_cut = true;
                }
                copy(&slave, &new.store, &mut dice, &mut reported)
            };
            is_done = story().is_ok() && end == new.store.written();
            cuts += usize::from(!disk.is_alive());
            disk.cut_power();
            slave.close();
            let _ = running.await.unwrap();
        }
    }
    assert!(cuts > 40, "only {cuts} cuts came in the middle of the work");
}
