//! Instances that are stopped, are killed, or crash in a delivery.

use std::time::{Duration, Instant};

use cuestream::DeadLetterFilter;
use fixture::wait_until;

use crate::child::{ChildCommand, ChildConfig, FOLLOW_UPS};
use crate::environment::{
    BACKLOG, TestEnvironment, deduplicate_entries, list_backlog, sort_entries, to_id,
};

const MIN_LEASE: Option<Duration> = Some(Duration::from_millis(500));

#[tokio::test]
async fn after_a_signal_the_next_instance_continues_immediately_and_in_order() {
    for signal in ["TERM", "INT"] {
        let environment = TestEnvironment::new();
        let mut first = environment.start_busy(ChildConfig::default()).await;
        first.send_signal(signal);
        // One entry at a time, so that it stops with entries that it has not started.
        let stopped = async || {
            first.send_command(ChildCommand::Ack);
            first.get_exit_status().is_some()
        };
        wait_until("the instance to stop", stopped).await;
        assert!(first.wait_for_exit().await.success());
        assert!(environment.get_running_entry(&first) < BACKLOG);

        // The first one's lease would last an hour.
        let _second = environment.start(ChildConfig::default()).await;
        environment.wait_until_drained().await;
        assert_eq!(environment.journal.read().list_handled(), list_backlog());
    }
}

#[tokio::test]
async fn a_second_signal_ends_the_wait_for_a_handler() {
    let environment = TestEnvironment::new();
    let mut instance = environment.start_busy(ChildConfig::default()).await;
    instance.send_signal("TERM");
    // Past the debounce interval of 250 ms, within which a signal counts as the first.
    tokio::time::sleep(Duration::from_secs(1)).await;
    instance.send_signal("INT");
    assert_eq!(instance.wait_for_exit().await.code(), Some(1));
    assert!(environment.list_pending().contains(&environment.get_running_entry(&instance)));
}

#[tokio::test]
async fn on_defaults_the_entries_of_a_killed_instance_are_taken_over_within_ten_seconds() {
    let environment = TestEnvironment::new();
    let defaults = ChildConfig { lease: None, ..ChildConfig::default() };
    let mut crashing = environment.start_busy(defaults.clone()).await;
    let healthy = environment.start(defaults).await;
    crashing.kill();
    let (killed, running) = (Instant::now(), environment.get_running_entry(&crashing));

    wait_until("a takeover", async || {
        environment.read_records(&healthy).list_started().contains(&running)
    })
    .await;
    assert!(killed.elapsed() < Duration::from_secs(10), "it took {:?}", killed.elapsed());
    environment.wait_until_drained().await;
    assert_eq!(sort_entries(environment.journal.read().list_handled()), list_backlog());
}

#[tokio::test]
async fn an_entry_that_kills_the_process_is_dead_lettered_and_those_read_with_it_are_not() {
    let environment = TestEnvironment::new();
    environment.publish(1..=300);
    let config = ChildConfig { lease: MIN_LEASE, fatal_entry: Some(150), ..ChildConfig::default() };
    let (mut instance, mut crash_count) = (environment.spawn(config.clone()), 0);
    wait_until("the group to be drained", async || {
        if instance.get_exit_status().is_some() {
            (instance, crash_count) = (environment.spawn(config.clone()), crash_count + 1);
        }
        environment.is_drained().await
    })
    .await;

    let letters = environment.group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.id)), [to_id(150)]);
    assert!(letters[0].cause.contains("died"), "{}", letters[0].cause);
    assert_eq!(crash_count, 5);
    let others = Vec::from_iter((1..=300).filter(|entry| *entry != 150));
    assert_eq!(deduplicate_entries(environment.journal.read().list_handled()), others);
}

#[tokio::test]
async fn a_crash_repeats_deliveries_and_never_their_follow_ups() {
    let environment = TestEnvironment::new();
    let config =
        ChildConfig { lease: MIN_LEASE, follow_up_every: Some(1), ..ChildConfig::default() };
    let mut crashing = environment.start_busy(config.clone()).await;
    let handled = environment.read_records(&crashing).list_handled().len();
    // One more is handled, and its outcome may or may not reach the server.
    environment.server.freeze();
    crashing.unblock();
    wait_until("more entries to be handled", async || {
        environment.read_records(&crashing).list_handled().len() > handled
    })
    .await;
    crashing.kill();
    environment.server.thaw();

    // This instance exits under load, with unsent outcomes.
    let mut crashing =
        environment.spawn(ChildConfig { fatal_entry: Some(BACKLOG - 100), ..config.clone() });
    crashing.wait_for_exit().await;
    let _successor = environment.start(config).await;
    environment.wait_until_drained().await;
    assert!(environment.journal.read().list_started().len() as u64 > BACKLOG);
    assert_eq!(sort_entries(environment.server.numbers_in(FOLLOW_UPS)), list_backlog());
}
