//! A clean exit, and how little an instance holds.

use futures_util::FutureExt;

use crate::support::*;

#[apply(on_all_backends)]
async fn shutdown_finishes_what_has_started_and_the_next_instance_continues_in_order(
    harness: &TestHarness,
) {
    let (old, new) = (Probe::acking().blocking_at(100), Probe::acking());
    // With such a lease, only a hand-back can free the entries.
    let stream = harness.stream().lease(NEVER);
    harness.publish(1..=1000).await;
    let app = harness.start(old.function(stream.clone())).await;
    harness.wait_for_prefetch(&old, 100).await;
    app.stop();
    assert!(!app.health().is_live() && app.stopped().now_or_never().is_none());
    old.release();
    app.stopped().await.unwrap();
    assert_eq!((old.seen.all(), get_counts(&app).handled), (seq![1..=100], 100));

    harness.start(new.function(stream)).await;
    harness.assert_deliveries(&new, 101..=1000).await;
}

#[apply(on_all_backends)]
async fn a_running_instance_takes_what_is_handed_back_at_once(harness: &TestHarness) {
    let (old, new) = (Probe::acking().blocking_at(100), Probe::acking());
    let stream = harness.stream().lease(NEVER).block(NEVER).claiming(NEVER);
    harness.publish(1..=1000).await;
    let app = harness.start(old.function(stream.clone())).await;
    harness.wait_for_prefetch(&old, 100).await;
    harness.start(new.function(stream)).await.caught_up().await.unwrap();
    app.stop();
    old.release();
    harness.wait_until_drained().await;
    assert_eq!(sorted(new.seen.all()), seq![101..=1000]);
}

#[apply(on_all_backends)]
async fn many_restarts_under_load_neither_lose_nor_repeat_nor_reorder(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=1500).await;
    for reached in (100..1500).step_by(200) {
        let app = harness.start_default(&probe).await;
        probe.wait_for_delivery(reached).await;
        app.shutdown().await.unwrap();
    }
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 1..=1500).await;
    assert_eq!(harness.info().await.consumers.len(), 1);
}

#[apply(on_all_backends)]
async fn entries_that_are_handed_back_again_and_again_use_up_no_attempts(harness: &TestHarness) {
    harness.publish(1..=50).await;
    for number in 1..=8 {
        let probe = Probe::acking().blocking_at(1);
        let app = harness.start(probe.function(harness.stream().retry(create_fast_retry(1)))).await;
        probe.wait_for_delivery(number).await;
        app.stop();
        probe.release();
        app.stopped().await.unwrap();
    }
    let probe = Probe::acking();
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 9..=50).await;
}

#[apply(on_all_backends)]
async fn an_entry_that_exceeds_the_deadline_comes_again_and_first(harness: &TestHarness) {
    let (hung, new) = (Probe::acking().blocking_at(3), Probe::acking());
    harness.publish(1..=50).await;
    let app = harness.start(hung.function(harness.stream().shutdown_deadline(ms(1)))).await;
    harness.wait_for_prefetch(&hung, 3).await;
    app.shutdown().await.unwrap();
    harness.start_default(&new).await;
    harness.assert_deliveries(&new, 3..=50).await;
}

#[apply(on_all_backends)]
async fn shutdown_does_not_wait_for_a_backoff_and_keeps_the_order(harness: &TestHarness) {
    let probe = Probe::failing_once(2, HandlerOutcome::retry_after(NEVER));
    let stream = harness.stream().retry(Retry::default().destination(RetryIn::Place));
    harness.publish(1..=4).await;
    let app = harness.start(probe.function(stream.clone().shutdown_deadline(NEVER))).await;
    probe.wait_for_delivery(2).await;
    app.shutdown().await.unwrap();
    harness.start(probe.function(stream)).await;
    harness.assert_deliveries(&probe, [1, 2, 2, 3, 4]).await;
}

#[apply(on_all_backends)]
async fn a_busy_instance_holds_a_bounded_number_of_entries(harness: &TestHarness) {
    let (busy, other) = (Probe::acking().blocking_at(100), Probe::acking());
    harness.publish(1..=10_000).await;
    let app = harness.start_default(&busy).await;
    harness.wait_for_prefetch(&busy, 100).await;
    harness.start(other.function(harness.stream())).await.caught_up().await.unwrap();
    assert!(get_health(&app).held <= 8192 + 2, "{app:?}");
    busy.release();
}

#[apply(on_all_backends)]
async fn a_busy_instance_holds_a_bounded_number_of_bytes(harness: &TestHarness) {
    let (busy, publisher) = (Probe::acking().blocking_at(100), harness.publisher());
    let large = |number| publisher.publish(&number).header("padding", [0; 10_000]);
    publisher.send_batch((1..=300).map(large)).await.unwrap();
    let app = harness.start(busy.function(harness.stream().prefetch_bytes(100_000))).await;
    busy.wait_for_delivery(100).await;
    harness.start_default(&Probe::acking()).await.caught_up().await.unwrap();
    assert!(get_health(&app).held <= 20, "{app:?}");
    busy.release();
}

#[apply(on_all_backends)]
async fn an_entry_larger_than_the_prefetch_limit_is_still_delivered(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=10).await;
    harness.start(probe.function(harness.stream().prefetch_bytes(1))).await;
    harness.assert_deliveries(&probe, 1..=10).await;
}
