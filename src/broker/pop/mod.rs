//! POP: consumers share queues message by message. A popped message is invisible for a while; if
//! it is not acknowledged by then, it comes back through the group's retry topic.
//!
//! What is in flight lives in memory. The group's stored offset is held back behind it for a
//! moment, and only what is still in flight after that is written down, as Java's checkpoint
//! records. So most messages cost no write, and a crash costs early redelivery, never loss.

mod ack;
mod assignment;
mod flights;
mod journal;
mod lines;
mod orderly;
mod reply;
mod reviver;
mod take;

pub use ack::Acks;
pub use assignment::{Assigner, ModeTable};
pub use flights::Flights;
pub use journal::Recovered;
pub use lines::Lines;
pub use orderly::{OrderTable, Orders};
pub use reviver::Reviver;
pub use take::Popper;
