//! The binary and the library as a user meets them. One test program, because each is slow to link.

mod support;

mod acl;
mod admin;
mod commands;
mod connections;
mod controller;
mod crash;
mod damage;
mod durability;
mod full_disk;
mod layering;
mod metrics;
mod operator;
mod parked;
mod peers;
mod power;
mod replication;
mod retention;
mod store;
mod store_commands;
mod tls;
mod wire;
