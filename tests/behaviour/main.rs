//! What cuestream promises, checked through its public API on every kind of broker.
//!
//! Each test runs in memory, on one server, on a cluster and behind Sentinel; add `in_memory`,
//! `standalone`, `cluster` or `sentinel` to the command line to pick one. Several apps in this
//! process stand for the instances of a service. Entries are numbers, so that order is plain.

#[macro_use]
mod support;

mod batches;
mod context;
mod dead_letters;
mod effects;
mod exclusive;
mod follow_ups;
mod forms;
mod handled;
mod names;
mod notices;
mod operating;
mod partitions;
mod pause;
mod payments;
mod publishing;
mod recovery;
mod replay;
mod replay_effects;
mod retention;
mod retries;
mod seek_guarantees;
mod seek_sources;
mod seek_targets;
mod shutdown;
mod snapshots;
mod streams;
mod supervision;
mod view_sources;
mod views;
mod workers;
