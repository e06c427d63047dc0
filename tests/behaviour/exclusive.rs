//! One instance reads, and the others stand by.

use crate::support::*;

#[apply(on_all_backends)]
async fn a_standby_gets_nothing_until_it_takes_over_in_stream_order(harness: &TestHarness) {
    let (active, standby) = (Probe::acking().blocking_at(100), Probe::acking());
    harness.publish(1..=1000).await;
    let first = harness.start(active.function(harness.stream().exclusive())).await;
    harness.wait_for_prefetch(&active, 100).await;
    let second = harness.start(standby.function(harness.stream().exclusive())).await;
    second.caught_up().await.unwrap();
    assert_eq!(
        (get_health(&first).status, get_health(&second).status),
        (Status::Running, Status::Standby)
    );
    assert!(second.health().is_ready() && standby.seen.all().is_empty());

    first.stop();
    active.release();
    harness.assert_deliveries(&standby, 101..=1000).await;
    assert_eq!(active.seen.all(), seq![1..=100]);
}

#[apply(on_all_backends)]
async fn a_takeover_begins_with_the_entry_that_was_abandoned(harness: &TestHarness) {
    let (hung, standby) = (Probe::acking().blocking_at(10), Probe::acking());
    let stream = harness.stream().exclusive().shutdown_deadline(ms(1));
    harness.publish(1..=200).await;
    let first = harness.start(hung.function(stream.clone())).await;
    harness.wait_for_prefetch(&hung, 10).await;
    harness.start(standby.function(stream.clone())).await;
    harness.start(standby.function(stream)).await;
    first.shutdown().await.unwrap();
    harness.assert_deliveries(&standby, 10..=200).await;
    assert_eq!(harness.info().await.consumers.iter().filter(|consumer| consumer.owner).count(), 1);
}

#[apply(on_all_backends)]
async fn a_standby_confirms_a_seek_and_leaves_the_replay_to_the_active_instance(
    harness: &TestHarness,
) {
    let (active, standby) = (Probe::failing_once(2, HandlerOutcome::retry()), Probe::acking());
    let stream = harness.stream().exclusive().retry(create_fast_retry(2));
    harness.publish(1..=3).await;
    harness.start(active.function(stream.clone())).await;
    harness.wait_until_drained().await;
    harness.start(standby.function(stream)).await;
    assert_eq!(harness.seek(BEGINNING).await.confirmed.len(), 2);
    harness.assert_deliveries(&active, [1, 2, 2, 3, 1, 2, 3]).await;
    assert_eq!(standby.seen.all(), seq![]);
}

#[apply(on_all_backends)]
async fn an_instance_that_is_alone_has_not_caught_up_before_it_has_owned_the_group(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    harness.publish(1..=50).await;
    harness.start(probe.function(harness.stream().exclusive())).await.caught_up().await.unwrap();
    assert_eq!(probe.seen.all(), seq![1..=50]);
}

#[apply(on_all_backends)]
async fn stop_on_failure_leaves_no_hole_and_resumes_at_the_failed_entry(harness: &TestHarness) {
    for failure in [HandlerOutcome::reject(), HandlerOutcome::retry()] {
        let harness = harness.create_sibling();
        let stream = harness.stream().exclusive().stop_on_failure().retry(create_fast_retry(2));
        let failing = Probe::answering(move |delivery| {
            if delivery.number == 3 { failure.clone() } else { HandlerOutcome::ack() }
        });
        let ids = harness.publish(1..=6).await;
        let app = harness.app().include(failing.function(stream.clone()));
        let result = async { app.start().await?.stopped().await }.await;
        assert!(matches!(result, Err(Error::EntryFailed { id, .. }) if id == ids[2]), "{result:?}");
        assert_eq!(
            (failing.seen.all().into_iter().max(), harness.dead_letters().await),
            (Some(3), vec![])
        );

        let fixed = Probe::acking();
        harness.start(fixed.function(stream)).await;
        harness.assert_deliveries(&fixed, 3..=6).await;
    }
}

#[apply(on_all_backends)]
async fn a_run_of_bad_entries_does_not_block_an_exclusive_subscription_for_ever(
    harness: &TestHarness,
) {
    let probe =
        Probe::answering(|delivery| if delivery.number <= 15 { Err("bad") } else { Ok(()) }.into());
    harness.publish(1..=20).await;
    harness.start(probe.function(harness.stream().exclusive().retry(create_fast_retry(3)))).await;
    harness.wait_until_drained().await;
    assert_eq!(harness.list_dead_numbers().await, seq![1..=15]);
}

#[apply(on_redis)]
async fn stop_on_failure_acks_nothing_after_a_follow_up_that_cannot_be_written(
    harness: &TestHarness,
) {
    let text_key = harness.create_sibling();
    text_key.command::<()>("SET $key text").await;
    let follow_up = text_key.publisher().publish(&0).follow_up().unwrap();
    let probe = Probe::failing_once(3, HandlerOutcome::ack_and_publish([follow_up]));
    let stream = harness.stream().stop_on_failure().retry(create_fast_retry(20));
    harness.publish(1..=6).await;
    let result = async {
        harness.app().include(probe.function(stream.clone())).start().await?.stopped().await
    }
    .await;
    text_key.command::<()>("DEL $key").await;
    assert_contains(result.unwrap_err(), "WRONGTYPE");

    let fixed = Probe::acking();
    harness.start(fixed.function(stream)).await;
    harness.assert_deliveries(&fixed, 3..=6).await;
}
