//! Timers. A timed message waits in `rmq_sys_wheel_timer`, and is copied to its real topic at its
//! millisecond.
//!
//! On disk this is Java's form: each record is *filed* as a unit of the timer log, chained to the
//! others of its *slot* (a second, by default), and `timercheck` says how far filing and firing
//! have come. Memory holds only each slot's newest unit, and the timers of the next few slots, so
//! it does not grow with the number of timers.

mod board;
mod census;
mod clerk;
mod log;
mod park;
mod recall;
mod release;
mod saver;
mod wheel;

pub use board::{Board, TimerMark};
pub use census::{DELAYS, LATENESS};
pub use clerk::Clerk;
pub use park::{Due, park, stage_until};
pub use recall::{Recalls, recall_handle};
