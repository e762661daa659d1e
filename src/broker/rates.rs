//! Messages a second over the last minute, from samples of running totals.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);
const SAMPLES: usize = 7;

#[derive(Debug, Default)]
pub struct Rates(Mutex<VecDeque<(Instant, HashMap<String, u64>)>>);

impl Rates {
    /// Totals under one name are added up.
    pub fn sample(&self, totals: impl Iterator<Item = (String, u64)>, now: Instant) {
        let mut sample = HashMap::default();
        totals.for_each(|(name, total)| *sample.entry(name).or_default() += total);
        let mut samples = self.0.lock();
        samples.push_back((now, sample));
        if samples.len() > SAMPLES {
            samples.pop_front();
        }
    }

    pub fn per_second(&self, name: &str) -> f64 {
        let samples = self.0.lock();
        let (Some((then, first)), Some((now, last))) = (samples.front(), samples.back()) else {
            return 0.0;
        };
        let count = last.get(name).unwrap_or(&0).saturating_sub(*first.get(name).unwrap_or(&0));
        if count == 0 { 0.0 } else { count as f64 / (*now - *then).as_secs_f64() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_counts_for_one_minute() {
        let (rates, start) = (Rates::default(), Instant::now());
        let rate_at = |step: u32| {
            rates.sample(
                [("T".to_owned(), 0), ("T".to_owned(), if step == 0 { 0 } else { 600 })]
                    .into_iter(),
                start + SAMPLE_INTERVAL * step,
            );
            rates.per_second("T")
        };
        assert_eq!(
            (0..8).map(rate_at).collect::<Vec<_>>(),
            [0.0, 60.0, 30.0, 20.0, 15.0, 12.0, 10.0, 0.0]
        );
    }
}
