//! Wall time, for stamps. Deadlines use `Instant`, which no operator can set back.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch, as RocketMQ stores and sends every time.
pub type EpochMillis = i64;

pub fn now_ms() -> EpochMillis {
    since_epoch().as_millis() as EpochMillis
}

/// How long until the wall clock reads `time`; zero once it has.
pub fn until(time: EpochMillis) -> Duration {
    Duration::from_millis(time.max(0) as u64).saturating_sub(since_epoch())
}

pub fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
