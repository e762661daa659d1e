//! Copying the commit log from a master to its slaves, over Java's HA port.
//!
//! This module knows logs, epochs and who has what. Who is master, and what a broker does about
//! that, is decided in `broker`.

mod epochs;

mod identity;

mod wire;

mod sync_state;

mod slaves;

mod feed;

mod intake;

mod replica;

pub use epochs::{Epoch, EpochFile};
pub use feed::feed;
pub use identity::{Claim, IdentityFile};
pub use intake::Halt;
pub use replica::{LinkStatus, Membership, Replica};
pub use slaves::{Copied, Election, SlaveStatus, Slaves};
