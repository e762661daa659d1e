//! Slowing the writer to the disk's speed in `ASYNC_FLUSH`. Without it, a load that outruns the
//! disk meets the bound on unsynced bytes, and all sends stand still for one long sync.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A shorter sync shows the disk's latency, not its speed.
const MIN_TELLING_BYTES: u64 = 16 << 20;

#[derive(Debug, Default)]
pub struct Pace {
    nanos_per_kib: AtomicU64,
}

impl Pace {
    pub fn note_sync(&self, bytes: u64, took: Duration) {
        if bytes >= MIN_TELLING_BYTES {
            self.nanos_per_kib.store(took.as_nanos() as u64 / (bytes >> 10), Relaxed);
        }
    }

    /// How long the disk needs for `bytes`; zero until a sync has shown it.
    pub fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_nanos(self.nanos_per_kib.load(Relaxed).saturating_mul(bytes >> 10))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_sync_sets_the_pace() {
        let pace = Pace::default();
        pace.note_sync(MIN_TELLING_BYTES - 1, Duration::from_secs(1));
        assert_eq!(pace.time_for(4 << 20), Duration::ZERO);
        pace.note_sync(MIN_TELLING_BYTES, Duration::from_micros(16_384));
        pace.note_sync(100, Duration::from_secs(1));
        assert_eq!(pace.time_for(4 << 20), Duration::from_micros(4096));
    }
}
