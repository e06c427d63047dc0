//! Projections, on a real PostgreSQL and on SQLite.
//!
//! The modules in `shared` are compiled once for each database, against the `database` module
//! next to them.
#![cfg(unix)]
#![expect(clippy::duplicate_mod, reason = "each shared test runs on both databases")]

mod postgres;
mod sqlite;

use std::sync::LazyLock;

use fixture::{Cluster, Sentinel, Server};

static REDIS: LazyLock<Server> = LazyLock::new(Server::start);
static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);
static SENTINEL: LazyLock<Sentinel> = LazyLock::new(Sentinel::start);

#[test]
fn the_manual_shows_the_ddl_of_the_checkpoint_table() {
    assert!(include_str!("../../docs/projections.md").contains(cuestream::CHECKPOINT_TABLE_DDL));
}
