//! The broker: tables, then the one way in and the one way out, then a room for each feature,
//! then the handlers that speak to clients.
//!
//! A module imports only those listed above it. No part knows the whole: `start` hands each the
//! few things that it uses.

mod failure;

mod turns;

mod role;

mod peers;

mod attributes;

mod mappings;

mod topics;

mod groups;

mod deliveries;

mod offsets;

mod conflicts;

mod clients;

mod queue_locks;

mod calls;

mod arrivals;

mod timings;

mod rates;

mod cold_reads;

mod discovery;

mod registration;

mod ha_port;

mod access;

mod parked;

mod escape;

mod append;

mod fetch;

mod timer;

mod delay;

mod retry;

mod transaction;

mod pop;

mod duties;

mod mirror;

mod tenure;

mod failover;

mod acting;

mod inspect;

mod send;

mod reply;

mod pull;

mod membership;

mod positions;

mod static_topics;

mod lookup;

mod admin;

mod permissions;

mod metrics;

mod routes;

mod clustering;

mod assemble;

mod start;

pub use inspect::{OlderJava, check_tables};
pub use start::{Broker, StartError};
