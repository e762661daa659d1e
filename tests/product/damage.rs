//! Damaged records, queues and index files: what is noticed, and what a repair saves.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use boostermq::disk::{Disk, ReadOnlyDisk};
use boostermq::filter::Filter;
use boostermq::store::{self, Checked, Limits, OpenError, Reach, ReadError, Repaired};
use tempfile::tempdir;
use tokio_util::sync::CancellationToken;

use crate::support::disk::test_disk;
use crate::support::parked::files_in;
use crate::support::store::*;
use crate::support::*;

fn repair(home: &Path) -> Repaired {
    store::repair(broker_config(home, TINY).0.store, test_disk().0, |_, _| {}).unwrap()
}

fn check(home: &Path) -> Checked {
    let disk: Arc<dyn Disk> = Arc::new(ReadOnlyDisk);
    store::check(&broker_config(home, TINY).0.store, &disk, |_, _, _| {}).unwrap()
}

fn is_sound(checked: &Checked) -> bool {
    checked.holes.is_empty()
        && checked.bad_entries.is_empty()
        && checked.bad_files.is_empty()
        && checked.missing_keys + checked.broken_index_links + checked.unqueued == 0
}

fn flip(path: std::path::PathBuf, bit: u64) {
    let byte = fs::read(&path).unwrap()[(bit / 8) as usize];
    overwrite(path, bit / 8, &[byte ^ 1 << (bit % 8)]);
}

/// Queue 0 gets the even numbers below `count`, and queue 1 the odd ones.
async fn fill(running: &Running, count: u8) {
    for number in 0..count {
        running.put("T", (number % 2).into(), &format!("k{number}"), &[number; 200]).await;
    }
}

fn numbers(bodies: Vec<Vec<u8>>) -> Vec<u8> {
    bodies.iter().map(|body| body[0]).collect()
}

/// Reads on past the ends of files, until the queue ends or fails.
fn read_on(running: &Running, queue_id: u32) -> (Vec<u8>, Option<ReadError>) {
    let (queue, mut read) = (running.store.queue_or_create("T", queue_id).unwrap(), Vec::new());
    let failure = running.store.visit_blocking(&queue, 0, |record| read.push(record.body[0])).err();
    (read, failure)
}

#[tokio::test]
async fn any_flipped_bit_stops_one_queue_and_after_a_repair_costs_one_record() {
    // A record of 129 bytes and its body. Zeros in it must not make it pass for torn.
    for (body_len, step) in [(1, 7), (1200, 197)] {
        for bit in (0..64).chain((64..(129 + body_len) * 8).step_by(step)) {
            let home = tempdir().unwrap();
            let (running, crashes, is_last) = (open(home.path()), bit % 2 == 0, bit % 3 == 0);
            running.put("T", 0, "k", &[1]).await;
            running.put("T", 1, "k", &[2]).await;
            let damaged = running.put("T", 0, "k", &vec![0; body_len as usize]).await.log_offset;
            assert_eq!(running.store.log_end() - damaged, 129 + body_len);
            let mut survivors = vec![1];
            if !is_last {
                running.put("T", 0, "k", &[3]).await;
                survivors.push(3);
            }
            if crashes {
                running.crash().await
            } else {
                running.stop().await
            }
            flip(log_file(home.path(), 0), damaged * 8 + bit);

            let running = open(home.path());
            let (read, failure) = read_on(&running, 0);
            assert!(
                read == [1]
                    && matches!(failure, Some(ReadError::Damaged { offset, .. }) if offset == damaged),
                "bit {bit}"
            );
            running.put("T", 1, "k", &[4]).await;
            running.stop().await;
            assert_eq!(check(home.path()).holes.len(), 1, "bit {bit}");

            let set_aside = repair(home.path()).set_aside;
            assert_eq!(
                set_aside.iter().map(|aside| aside.message.clone()).collect::<Vec<_>>(),
                [Some(("T".into(), 0, 1))],
                "bit {bit}"
            );
            let running = open(home.path());
            assert_eq!(
                running.put("T", 0, "k", &[5]).await.queue_offset,
                survivors.len() as u64 + 1,
                "bit {bit}"
            );
            survivors.push(5);
            assert_eq!(
                (read_on(&running, 0).0, read_on(&running, 1).0),
                (survivors, vec![2, 4]),
                "bit {bit}"
            );
            running.stop().await;
            assert!(is_sound(&check(home.path())), "bit {bit}");
        }
    }
}

#[tokio::test]
async fn a_filter_passes_over_large_records_but_not_over_one_whose_properties_are_damaged() {
    let home = tempdir().unwrap();
    let (running, mut offsets) = (open(home.path()), Vec::new());
    for number in 0..60 {
        let key = if number % 20 == 19 { "wanted" } else { "other" };
        offsets.push(running.put("T", 0, key, &vec![number; 30 * usize::from(number) + 1]).await);
    }
    let queue = running.store.queue("T", 0).unwrap();
    let filter = Filter::parse("SQL92", "KEYS = 'wanted'").unwrap();
    let select = || {
        let (reader, mut next, mut read) = (running.store.reader(Reach::Disk), 0, Vec::new());
        while next < queue.end() {
            let Ok(found) = reader.read(&queue, next, &filter, Limits { messages: 2, ..MANY })
            else {
                break;
            };
            read.extend(numbers(bodies(&found.bytes)));
            next = found.next;
        }
        (read, next)
    };
    assert_eq!(select(), (vec![19, 39, 59], 60));

    let path = log_file(home.path(), offsets[59].log_offset / 4096 * 4096);
    let at = fs::read(&path).unwrap().windows(6).position(|text| text == b"wanted").unwrap();
    flip(path, 8 * at as u64);
    assert_eq!(select(), (vec![19, 39], 59));
    running.stop().await;
}

#[tokio::test]
async fn a_wiped_stretch_and_a_lost_log_file_cost_only_their_own_records() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    fill(&running, 60).await;
    running.stop().await;
    // A file holds 12 of these.
    overwrite(log_file(home.path(), 0), 400, &[0xEE; 512]);
    fs::remove_file(log_file(home.path(), 8192)).unwrap();
    assert!(matches!(try_open(home.path(), ""), Err(OpenError::MissingLogFile(8192))));

    let set_aside = repair(home.path()).set_aside;
    assert_eq!(fs::read(&set_aside[0].file).unwrap()[100..200], [0xEE; 100]);
    for _rebuilt_again in 0..2 {
        let running = open(home.path());
        for queue_id in 0..2 {
            let expected = (0..60)
                .filter(|number| number % 2 == queue_id && !matches!(number, 1..=2 | 24..=35));
            assert_eq!(read_on(&running, queue_id.into()).0, expected.collect::<Vec<_>>());
            assert_eq!(running.store.bounds("T", queue_id.into()), 0..30);
        }
        assert_eq!(numbers(running.find("T", "k59")), [59]);
        running.stop().await;
        fs::remove_dir_all(home.path().join("store/consumequeue")).unwrap();
    }
}

#[tokio::test]
async fn damage_that_no_queue_accounts_for_stops_the_start_and_cuts_nothing() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    let damaged = running.put("Lone", 0, "k", &[7; 200]).await.log_offset;
    fill(&running, 2).await;
    running.crash().await;
    overwrite(log_file(home.path(), 0), damaged, &[0xEE; 64]);

    for _again in 0..2 {
        assert!(matches!(try_open(home.path(), ""), Err(OpenError::Damaged { offset: 0, .. })));
    }
    assert_eq!(repair(home.path()).records, 2);
    assert_eq!(read_on(&open(home.path()), 1).0, [1]);
}

#[tokio::test]
async fn damage_in_a_log_that_is_not_known_as_ours_does_not_cut_it_either() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    for body in 0..3 {
        running.put("T", 0, "k", &[body; 3000]).await;
    }
    running.stop().await;
    for ours in ["boostermq", "consumequeue"] {
        fs::remove_dir_all(home.path().join("store").join(ours)).unwrap();
    }
    overwrite(log_file(home.path(), 4096), 2000, &[9]);

    let running = open(home.path());
    assert!(matches!(running.read_from("T", 0, 1), Err(ReadError::Damaged { offset: 4096, .. })));
    assert_eq!(numbers(running.read_from("T", 0, 2).unwrap()), [2]);
}

#[tokio::test]
async fn a_damaged_blank_costs_no_record() {
    for bit in 0..64 {
        let home = tempdir().unwrap();
        let running = open(home.path());
        running.put("T", 0, "k", &[1; 3000]).await;
        let blank = running.store.log_end();
        running.put("T", 0, "k", &[2; 3000]).await;
        running.stop().await;
        flip(log_file(home.path(), 0), blank * 8 + bit);
        assert!(
            repair(home.path()).set_aside.is_empty() && is_sound(&check(home.path())),
            "bit {bit}"
        );
        assert_eq!(read_on(&open(home.path()), 0).0, [1, 2]);
    }
}

#[tokio::test]
async fn a_queue_or_index_file_that_is_lost_or_cut_short_is_rebuilt_at_the_start() {
    for (directory, len) in [
        ("consumequeue/T/0", None),
        ("consumequeue/T/1", Some(30)),
        ("index", None),
        ("index", Some(0)),
        ("index", Some(50)),
    ] {
        let home = tempdir().unwrap();
        let running = open(home.path());
        fill(&running, 30).await;
        running.stop().await;
        let file = &files_in(home.path(), directory)[0];
        match len {
            Some(len) => fs::File::options().write(true).open(file).unwrap().set_len(len).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
        assert!(!is_sound(&check(home.path())));

        let running = open(home.path());
        assert_eq!(read_on(&running, 0).0.len() + read_on(&running, 1).0.len(), 30);
        (0..30).for_each(|number| {
            assert_eq!(numbers(running.find("T", &format!("k{number}"))), [number])
        });
        running.stop().await;
        assert!(is_sound(&check(home.path())));
    }
}

#[tokio::test]
async fn damaged_queue_entries_are_rebuilt_while_the_broker_runs() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    fill(&running, 40).await;
    running.stop().await;
    let files = files_in(home.path(), "consumequeue/T/0");
    fs::write(&files[0], [0; 100]).unwrap();
    fs::copy(&files_in(home.path(), "consumequeue/T/1")[1], &files[1]).unwrap();
    fs::write(&files[3], [0xEE; 100]).unwrap();
    assert_eq!(check(home.path()).bad_entries[&("T".into(), 0)], (15, 0));

    let (running, stop) = (open(home.path()), CancellationToken::new());
    let upkeep = tokio::spawn(running.store.clone().run_upkeep(stop.clone()));
    eventually("the queue can be read", async || read_on(&running, 0).1.is_none()).await;
    assert_eq!(read_on(&running, 0).0, (0..40).step_by(2).collect::<Vec<_>>());
    stop.cancel();
    upkeep.await.unwrap().unwrap();
    running.stop().await;
    assert!(is_sound(&check(home.path())));
}

#[tokio::test]
async fn a_check_finds_any_changed_byte_of_a_tag_code_or_an_index_chain() {
    let home = tempdir().unwrap();
    let running = open(home.path());
    fill(&running, 6).await;
    running.stop().await;
    let (queue, index) =
        (&files_in(home.path(), "consumequeue/T/0")[0], &files_in(home.path(), "index")[0]);
    // The first key's entry is at 76: its hash, its log offset, and at 92 its link.
    for (file, at) in [(queue, 19), (index, 43), (index, 77), (index, 87), (index, 95)] {
        flip(file.clone(), at * 8);
        assert!(!is_sound(&check(home.path())), "byte {at}");
        flip(file.clone(), at * 8);
    }
    flip(index.clone(), 77 * 8);
    repair(home.path());
    assert!(is_sound(&check(home.path())));
}
