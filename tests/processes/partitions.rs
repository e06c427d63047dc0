//! Instances with several partitions that crash in a delivery, or run out of file descriptors.

use std::time::Duration;

use cuestream::DeadLetterFilter;
use fixture::wait_until;

use crate::child::{ChildConfig, STREAM};
use crate::environment::{SHORT_LEASE, TestEnvironment, deduplicate_entries, to_id};
use crate::journal::Step;

const PARTITION_COUNT: u32 = 4;

/// Appends `offsets` to each partition, plus ten times its index. Returns all of these numbers.
fn publish_to_each_partition(environment: &TestEnvironment, offsets: [u64; 2]) -> Vec<u64> {
    let mut published = Vec::new();
    for index in 0..u64::from(PARTITION_COUNT) {
        let numbers = 10 * index + offsets[0]..=10 * index + offsets[1];
        environment.server.append_numbered(&format!("{STREAM}:{index}"), numbers.clone()).unwrap();
        published.extend(numbers);
    }
    published
}

async fn assert_only_the_fatal_entry_is_dead_lettered(attempts: u32, expected_crash_count: usize) {
    const FATAL_ENTRY: u64 = 3;
    let environment = TestEnvironment::new();
    let mut other_entries = publish_to_each_partition(&environment, [1, 5]);
    other_entries.retain(|entry| *entry != FATAL_ENTRY);
    let slow_entries = vec![13, 23, 33];
    let config = ChildConfig {
        lease: Some(Duration::from_secs(1)),
        partitions: Some(PARTITION_COUNT),
        attempts: Some(attempts),
        fatal_entry: Some(FATAL_ENTRY),
        slow_entries: slow_entries.clone(),
        ..ChildConfig::default()
    };
    let mut instance = environment.spawn(config.clone());
    wait_until("every entry to be settled", async || {
        if instance.get_exit_status().is_some() {
            instance = environment.spawn(config.clone());
        }
        let info = environment.group.info().await;
        let is_settled = info.is_ok_and(|info| info.lag == Some(0) && info.pending == 0);
        is_settled && environment.is_member(&instance).await && instance.number > 0
    })
    .await;

    let letters = environment.group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.id)), [to_id(FATAL_ENTRY)]);
    assert!(letters[0].cause.contains("died"), "{}", letters[0].cause);
    let records = environment.journal.read();
    assert_eq!(deduplicate_entries(records.list_handled()), other_entries);
    let count_starts = |entry| records.list_started().iter().filter(|it| **it == entry).count();
    assert_eq!(count_starts(FATAL_ENTRY), expected_crash_count);
    let was_interrupted = slow_entries.into_iter().any(|entry| count_starts(entry) > 1);
    assert!(was_interrupted, "no other partition had a delivery in flight at a crash");
}

/// Three crashes make it a suspect, and two more in isolation make it a dead letter.
#[tokio::test]
async fn an_entry_that_kills_the_process_takes_no_entry_of_another_partition_with_it() {
    assert_only_the_fatal_entry_is_dead_lettered(5, 3 + 2).await;
}

#[tokio::test]
async fn with_fewer_than_five_attempts_one_crash_in_isolation_makes_a_dead_letter() {
    assert_only_the_fatal_entry_is_dead_lettered(4, 3 + 1).await;
}

#[tokio::test]
async fn an_instance_without_file_descriptors_is_not_ready_and_releases_its_partitions() {
    let environment = TestEnvironment::new();
    let config =
        ChildConfig { lease: SHORT_LEASE, partitions: Some(PARTITION_COUNT), ..Default::default() };
    let exhausted =
        environment.spawn(ChildConfig { exhausts_descriptors_at: Some(1), ..config.clone() });
    environment.wait_until_step(&exhausted, Step::Ready).await;
    environment.wait_until_blocked(PARTITION_COUNT as usize, "xreadgroup").await;
    environment.server.append_numbered(&format!("{STREAM}:0"), 1..=1).unwrap();
    environment.wait_until_step(&exhausted, Step::Handled).await;

    // Only its readers are disconnected, so it can still renew its leases.
    environment.wait_until_blocked(PARTITION_COUNT as usize, "xreadgroup").await;
    let clients: String = environment.server.query(&["CLIENT", "LIST"]);
    for reader in clients.lines().filter(|line| line.contains(" cmd=xread")) {
        let client_id = reader.split(['=', ' ']).nth(1).unwrap();
        environment.server.query::<()>(&["CLIENT", "KILL", "ID", client_id]);
    }
    environment.wait_until_step(&exhausted, Step::NotReady).await;

    let healthy = environment.spawn(config);
    let published = publish_to_each_partition(&environment, [2, 5]);
    wait_until("the healthy instance to handle every partition", async || {
        let handled = environment.read_records(&healthy).list_handled();
        published.iter().all(|entry| handled.contains(entry))
    })
    .await;
    let last_record = environment.read_records(&exhausted).0.pop();
    assert_eq!(last_record.map(|record| record.step), Some(Step::NotReady));
}
