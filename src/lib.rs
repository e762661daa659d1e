//! BoosterMQ: a broker and nameserver for Apache RocketMQ's clients and files.
//!
//! A send is decoded by [`protocol`] in its [`remoting`] connection, checked and encoded by
//! `broker::send`, and given its place by the [`store`], whose writer commits it with all else
//! that waits. Its queue then wakes the pulls that `broker::fetch` holds, and the record leaves
//! as it was stored. `docs/architecture.md` tells it in full.
//!
//! A module imports only those listed above it.

pub mod clock;

pub mod tasks;

pub mod message;

pub mod fastjson;

pub mod config;

pub mod metrics;

pub mod disk;

pub mod filter;

pub mod protocol;

pub mod store;

pub mod remoting;

pub mod acl;

pub mod replication;

pub mod run_time_settings;

pub mod namesrv;

pub mod controller;

pub mod broker;

pub mod cluster;

pub mod console;

pub mod bench;

pub mod cli;
