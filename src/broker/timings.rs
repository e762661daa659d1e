//! How long sends and disk reads have taken since the start. Noted once a batch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A bucket counts the sends that took less than its bound, and no less than the one before.
pub const BOUNDS_MS: [u64; 16] =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000, u64::MAX];

pub type Buckets = [u64; BOUNDS_MS.len()];

#[derive(Debug, Default)]
pub struct Timings {
    sends: [AtomicU64; BOUNDS_MS.len()],
    pub failed_sends: AtomicU64,
    pub longest_send_ms: AtomicU64,
    pub longest_disk_read_ms: AtomicU64,
}

impl Timings {
    /// `took` runs from handing the batch to the log until it can be answered.
    pub fn note_sends(&self, count: usize, took: Duration) {
        let millis = took.as_millis() as u64;
        let bucket = BOUNDS_MS.iter().position(|bound| millis < *bound).unwrap_or(0);
        self.sends[bucket].fetch_add(count as u64, Relaxed);
        if millis > 0 {
            self.longest_send_ms.fetch_max(millis, Relaxed);
        }
    }

    pub fn note_failed_sends(&self, count: usize) {
        self.failed_sends.fetch_add(count as u64, Relaxed);
    }

    pub fn note_disk_read(&self, took: Duration) {
        self.longest_disk_read_ms.fetch_max(took.as_millis() as u64, Relaxed);
    }

    pub fn sends(&self) -> Buckets {
        self.sends.each_ref().map(|count| count.load(Relaxed))
    }
}

/// The time within which `share` of the sends ended, taking each bucket as evenly filled.
pub fn percentile_ms(buckets: &Buckets, share: f64) -> f64 {
    let mut rank = buckets.iter().sum::<u64>() as f64 * share;
    let mut low = 0.0;
    for (&count, bound) in buckets.iter().zip(BOUNDS_MS) {
        let (count, high) = (count as f64, if bound == u64::MAX { low } else { bound as f64 });
        if count > 0.0 && rank <= count {
            return low + (high - low) * rank / count;
        }
        (rank, low) = (rank - count, high);
    }
    0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_lies_in_the_bucket_of_its_rank() {
        let timings = Timings::default();
        assert_eq!(percentile_ms(&timings.sends(), 0.99), 0.0);
        timings.note_sends(50, Duration::from_micros(300));
        timings.note_sends(50, Duration::from_millis(120));
        let percentiles = [0.25, 0.75].map(|share| percentile_ms(&timings.sends(), share));
        assert_eq!(percentiles, [0.5, 150.0]);
    }
}
