//! Connections: reading frames, handing requests to a session, and calling the other end.
//!
//! A connection is one task. Work that must wait is a future inside that task, so it costs no
//! task or channel of its own and ends with the connection. This module knows no broker.

mod budget;
mod connection;
mod dial;
mod door;
mod ledger;
mod output;
mod peer;
mod replies;
mod server;
mod stream;
mod tls;

pub use budget::{Budget, Charge};
pub use dial::{dial, secure_outgoing};
pub use peer::{CallError, ConnectionId, Peer, connect};
pub use replies::{Answer, Replies, Session};
pub use server::{Listener, Server};
pub use stream::Stream;
