//! Whether the disk has room for more messages. The last of it is not for producers: the broker
//! needs it to release parked messages, and to save its tables.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::config::StoreConfig;
use crate::disk::{Disk, Space};
use crate::message::LogOffset;

/// The file systems under a store.
#[derive(Debug, Clone, Copy)]
pub struct Spaces {
    /// Of several, the emptiest, which is where the next log file goes.
    pub log: Space,
    pub root: Space,
}

impl Spaces {
    pub fn measure(config: &StoreConfig, disk: &dyn Disk) -> io::Result<Self> {
        let emptier = |best: Space, directory: &PathBuf| {
            disk.space(directory)
                .map(|space| if space.used_ratio() < best.used_ratio() { space } else { best })
        };
        let first = disk.space(&config.log_directories[0])?;
        let log = config.log_directories[1..].iter().try_fold(first, emptier)?;
        Ok(Self { log, root: disk.space(&config.root)? })
    }

    /// How far the fuller of the two is from `percent`; negative once it is past that.
    pub fn bytes_until(self, percent: u32) -> i64 {
        match self.root.bytes_until(percent) {
            past if past < 0 => past,
            _ => self.log.bytes_until(percent),
        }
    }

    pub fn used_percent(self) -> f64 {
        100.0 * self.log.used_ratio().max(self.root.used_ratio())
    }
}

#[derive(Debug, Default)]
pub struct Room {
    /// Producers may fill the log up to here.
    end: AtomicU64,
    /// Why they may not at all.
    closed: Mutex<Option<Arc<str>>>,
}

impl Room {
    pub fn end(&self) -> LogOffset {
        self.end.load(Relaxed)
    }

    /// For a producer whose messages would pass the end.
    pub fn refusal(&self) -> Arc<str> {
        let nearly =
            || "the disk is too near diskSpaceWarningLevelRatio to take this message".into();
        self.closed.lock().clone().unwrap_or_else(nearly)
    }

    /// The log has written up to `written`, and taken its blocks up to `reserved`.
    pub fn update(&self, spaces: Spaces, percent: u32, written: LogOffset, reserved: LogOffset) {
        let left =
            spaces.bytes_until(percent).saturating_add_unsigned(reserved.saturating_sub(written));
        let size = spaces.log.used + spaces.log.available;
        // A margin each way, so that a disk at its limit does not open and close all the time.
        let least = (size / 200).min(if self.closed.lock().is_some() { 1 << 30 } else { 64 << 10 });
        // Some file systems do not tell their size.
        if size > 0 && left < least.cast_signed() {
            return self.close(format!(
                "the disk is {:.0}% full, and diskSpaceWarningLevelRatio is {percent}; sends resume once there is room",
                spaces.used_percent()
            ));
        }
        if self.closed.lock().take().is_some() {
            tracing::info!("the disk has room again; taking sends");
        }
        self.end.store(
            if size > 0 { written.saturating_add_signed(left) } else { LogOffset::MAX },
            Relaxed,
        );
    }

    pub fn close(&self, cause: String) {
        self.end.store(0, Relaxed);
        if self.closed.lock().replace(cause.as_str().into()).is_none() {
            tracing::error!(cause, "refusing sends; consumers are still served");
        }
    }
}
