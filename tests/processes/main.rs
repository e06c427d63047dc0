//! Services of several processes, which are killed, frozen and stopped by signals.
//!
//! Each instance is this binary, run again. All append their events to one [`journal`].
#![cfg(unix)]

mod chaos;
mod child;
mod environment;
mod exits;
mod expired_leases;
mod journal;
mod ledger;
mod partitions;
mod seeks;

use child::ChildConfig;
use environment::{TestEnvironment, list_backlog, sort_entries};

/// The test that a child process is started in.
const CHILD_ENTRY_POINT: &str = "instances_share_a_stream_and_handle_each_entry_once";

#[tokio::test]
async fn instances_share_a_stream_and_handle_each_entry_once() {
    child::run_if_child().await;

    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    instances.iter_mut().for_each(|instance| instance.unblock());
    environment.wait_until_drained().await;
    assert_eq!(sort_entries(environment.journal.read().list_started()), list_backlog());
}
