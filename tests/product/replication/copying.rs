//! A store that follows another: what it takes, shows and gives up.

use std::sync::Arc;

use boostermq::disk::{Disk, OsDisk};
use boostermq::store::{Copier, CopyError, check};
use tempfile::tempdir;

use super::log_of;
use crate::support::broker_config;
use crate::support::store::{Running, TINY, bytes_at, copy_log, open};

#[tokio::test(flavor = "multi_thread")]
async fn no_flipped_bit_is_copied() {
    let homes = [tempdir().unwrap(), tempdir().unwrap()];
    let [master, slave] = homes.each_ref().map(|home| open(home.path()));
    master.put("T", 0, "key", b"body").await;
    slave.store.follow().await;
    let (intact, mut copier) = (bytes_at(&master.store, 0), Copier::new(&slave.store, 0).unwrap());
    for bit in 0..8 * intact.len() {
        let mut bytes = intact.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        // A greater size only makes it wait for more.
        let is_refused = copier.take(&bytes).is_err();
        assert!(copier.position() == 0 && (is_refused || bit < 32), "bit {bit}");
    }
    copier.take(&intact).unwrap();
    drop(copier);
    assert_eq!(slave.read("T", 0), [b"body"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_the_master_made_anew_starts_anew() {
    let homes = [tempdir().unwrap(), tempdir().unwrap()];
    let [master, slave] = homes.each_ref().map(|home| open(home.path()));
    for body in [b"old", b"too"] {
        master.put("T", 0, "key", body).await;
    }
    master.store.delete_topic("T").unwrap();
    master.put("T", 0, "key", b"new").await;
    copy_log(&slave, &master).await;
    assert_eq!(slave.read("T", 0), [b"new"]);
    slave.crash().await;
    assert_eq!(open(homes[1].path()).read("T", 0), [b"new"]);
}

/// An old master has a tail that the new one lacks: shown or held back, in the files or in memory.
#[tokio::test(flavor = "multi_thread")]
async fn a_cut_leaves_exactly_the_store_of_the_new_master() {
    for seed in 0..40 {
        let (mut dice, homes) =
            (fastrand::Rng::with_seed(seed), [tempdir().unwrap(), tempdir().unwrap()]);
        let [mut old, new] = homes.each_ref().map(|home| open(home.path()));
        let [shared, lost, later] = [0; 3].map(|_| dice.usize(..40));
        let (is_held_back, restarts, crashes) = (dice.bool(), dice.bool(), dice.bool());
        let mut fill = async |store: &Running, count: usize, label: u8| {
            for _ in 0..count {
                let body = vec![label; dice.usize(1..600)];
                store.put("T", dice.u32(..3), &format!("k{}", dice.u8(..3)), &body).await;
            }
        };
        fill(&old, shared, 1).await;
        copy_log(&new, &old).await;
        let (agreed, spare_home) = (new.store.written(), tempdir().unwrap());
        if is_held_back {
            let source = open(spare_home.path());
            copy_log(&source, &old).await;
            source.store.lead().unwrap();
            fill(&source, lost, 2).await;
            old.store.confirm(agreed / 2);
            copy_log(&old, &source).await;
            assert_eq!(old.store.log_end(), agreed, "seed {seed}");
            source.stop().await;
        } else {
            fill(&old, lost, 2).await;
        }
        if restarts {
            old.stop().await;
            old = open(homes[0].path());
        }
        new.store.lead().unwrap();
        fill(&new, later, 3).await;

        old.store.follow().await;
        if lost > 0 {
            assert!(
                matches!(old.store.cut(agreed + 1), Err(CopyError::NoBoundary(_))),
                "seed {seed}"
            );
        }
        old.store.cut(agreed).unwrap();
        old.store.confirm(u64::MAX);
        copy_log(&old, &new).await;
        if crashes {
            old.crash().await;
            old = open(homes[0].path());
        }
        for id in 0..3 {
            assert!(old.read("T", id) == new.read("T", id), "seed {seed}");
            assert!(
                old.find("T", &format!("k{id}")) == new.find("T", &format!("k{id}")),
                "seed {seed}"
            );
        }
        tokio::join!(old.stop(), new.stop());
        assert!(log_of(homes[0].path()) == log_of(homes[1].path()), "seed {seed}");
        let (config, disk): (_, Arc<dyn Disk>) =
            (broker_config(homes[0].path(), TINY).0.store, Arc::new(OsDisk));
        let checked = check(&config, &disk, |_, _, _| {}).unwrap();
        assert!(
            checked.bad_entries.is_empty()
                && checked.missing_keys + checked.broken_index_links == 0,
            "seed {seed}: {checked:?}"
        );
    }
}
