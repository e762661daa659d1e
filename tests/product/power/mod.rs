//! Power cuts, simulated under the disk seam.
//!
//! A seed fixes a store's settings, its workload, and the operations at which the power goes. It
//! does not fix how threads interleave, so a failure comes with the history of its disk.
//!
//! `POWER_CUTS` and `POWER_SEED` set the number of cuts and the first seed, and `POWER_STORES` how
//! many stores run side by side.

mod audit;
mod client;
mod disk;
mod medium;
mod model;
mod replica;
mod story;
mod workload;

use parking_lot::Mutex;

use self::disk::IgnoredSyncs;
use self::story::{CUTS_PER_STORE, tell};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn power_cuts_break_no_promise() {
    let (cuts, first_seed) = (setting("POWER_CUTS", 200), setting("POWER_SEED", 0));
    let seeds = Mutex::new(first_seed..first_seed + cuts.div_ceil(CUTS_PER_STORE));
    let (next_seed, tally) = (|| seeds.lock().next(), Mutex::default());
    let violations = Mutex::new(Vec::new());
    // A store spends most of its time waiting for the clock.
    std::thread::scope(|scope| {
        for _ in 0..setting("POWER_STORES", 8) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    if let Err(violation) = tell(seed, |_| false, &tally) {
                        violations.lock().push(format!("{violation:#}"));
                    }
                }
            });
        }
    });
    let (tally, violations) = (tally.into_inner(), violations.into_inner());
    println!("{tally:#?}");
    assert!(violations.is_empty(), "{}", violations.join("\n"));
    assert!(tally.cuts >= cuts && tally.changes_lost > 0 && tally.messages_acknowledged > 0);
}

#[test]
fn a_disk_that_ignores_one_kind_of_sync_is_found_out() {
    let kinds: [(IgnoredSyncs, &[&str]); _] = [
        (
            |path| path.parent().is_some_and(|parent| parent.ends_with("commitlog")),
            &["lost: ", "does not start"],
        ),
        (|path| path.ends_with("config"), &["lost: a change to topic"]),
        (|path| path.ends_with("topics.json.tmp"), &["cannot read /home/store/config/topics.json"]),
    ];
    for (ignored, symptoms) in kinds {
        let violations =
            (1000..1020).filter_map(|seed| tell(seed, ignored, &Mutex::default()).err());
        let mut violations = violations.map(|violation| format!("{violation:#}"));
        assert!(
            violations.any(|text| symptoms.iter().any(|symptom| text.contains(symptom))),
            "no seed shows {symptoms:?}"
        );
    }
}
