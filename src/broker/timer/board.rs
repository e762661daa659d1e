//! What outlasts a clerk, which is replaced at each change of role: its figures, and the mark
//! that passes from a master to its slaves.

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::census::Census;
use crate::clock::EpochMillis;
use crate::message::QueueOffset;
use crate::protocol::metadata::DataVersion;

/// How far the clerk has come, for operators.
#[derive(Debug, Clone, Copy, Default)]
pub struct TimerStatus {
    pub first_unfired: EpochMillis,
    pub next_record: QueueOffset,
    pub waiting: u64,
    /// Since the start. A timer counts once its whole slot has fired.
    pub fired: u64,
}

/// Every record below `next_record` whose slot is before `first_unfired` has been delivered.
/// On the wire it is the first 56 bytes of `timercheck`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TimerMark {
    pub first_unfired: EpochMillis,
    pub next_record: QueueOffset,
    /// A Java master that returns takes a slave's mark only if this is not below its own.
    pub version: DataVersion,
}

impl TimerMark {
    pub fn encode(self) -> Vec<u8> {
        let (mut bytes, next) = (Vec::new(), self.next_record.cast_signed());
        let DataVersion { counter, state_version, timestamp } = self.version;
        for field in [self.first_unfired, 0, next, next, state_version, timestamp, counter] {
            bytes.put_i64(field);
        }
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [first_unfired, _, _, next, state_version, timestamp, counter] =
            [(); 7].map(|()| bytes.try_get_i64().ok());
        Some(Self {
            first_unfired: first_unfired?,
            next_record: next?.try_into().ok()?,
            version: DataVersion {
                counter: counter.unwrap_or(0),
                state_version: state_version.unwrap_or(0),
                timestamp: timestamp.unwrap_or(0),
            },
        })
    }
}

#[derive(Debug)]
pub struct Board {
    pub(super) status: Mutex<TimerStatus>,
    pub census: Census,
    /// Set by the clerk where that fires timers, and elsewhere copied from the broker that does.
    /// The log here must have all that it speaks of.
    pub mark: watch::Sender<Option<TimerMark>>,
}

impl Board {
    pub fn new(max_topics: usize) -> Self {
        let (status, mark) = Default::default();
        Self { status, census: Census::new(max_topics), mark }
    }

    pub fn status(&self) -> TimerStatus {
        *self.status.lock()
    }
}
