//! What a service does when Redis, the network or its own handler fails.
//!
//! Each test has a server of its own, and reaches it through a proxy that fails on request.

mod connection;
mod deletion;
mod effects;
mod handlers;
mod harness;
mod instance;
mod logs;
mod lost_replies;
mod memory;
mod recovery;
mod refusals;
mod seeks;
mod snapshots;
mod trimming;
mod views;
