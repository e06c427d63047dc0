//! Pausing and resuming a whole group.

use crate::support::*;

#[apply(on_all_backends)]
async fn a_pause_stops_every_instance_and_discards_nothing(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(50);
    harness.publish(1..=1000).await;
    let start = async || harness.start(probe.function(harness.small_prefetch_stream())).await;
    let apps = [start().await, start().await];
    let started = probe.seen.wait_for_length(49 + 2).await;
    assert_eq!(harness.group().pause().await.unwrap().confirmed.len(), 2);
    probe.release();
    let handled = || apps.iter().map(|app| get_counts(app).handled).sum::<u64>();
    wait_until("the started deliveries to end", async || handled() >= 51).await;
    assert_eq!(probe.seen.all(), started);
    assert_eq!(apps.each_ref().map(|app| get_health(app).status), [Status::Paused; 2]);

    harness.group().resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(sorted(probe.seen.all()), seq![1..=1000]);
}

#[apply(on_all_backends)]
async fn a_pause_outlasts_a_restart(harness: &TestHarness) {
    let probe = Probe::acking();
    let app = harness.start_default(&probe).await;
    harness.group().pause().await.unwrap();
    harness.publish(1..=5).await;
    app.shutdown().await.unwrap();
    let app = harness.start_default(&probe).await;
    // The barrier of a second pause shows that the new instance has had its chance to start.
    assert_eq!(harness.group().pause().await.unwrap().confirmed.len(), 1);
    assert_eq!((get_health(&app).status, probe.seen.all()), (Status::Paused, vec![]));
    assert!(harness.info().await.paused && app.health().is_ready());
    harness.group().resume().await.unwrap();
    harness.assert_deliveries(&probe, 1..=5).await;
}

#[apply(on_all_backends)]
async fn a_seek_while_paused_takes_effect_at_the_resume(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=200).await, Probe::acking().blocking_at(50));
    harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 50).await;
    harness.group().pause().await.unwrap();
    probe.release();
    harness.seek(END).await;
    harness.seek(RedisGroupPosition::after(ids[9])).await;
    assert!(harness.info().await.paused);
    assert_eq!(probe.seen.all(), seq![1..=50]);
    harness.group().resume().await.unwrap();
    harness.assert_deliveries(&probe, seq![1..=50, 11..=200]).await;
}

#[apply(on_all_backends)]
async fn a_handler_can_pause_its_own_group(harness: &TestHarness) {
    let probe = Probe::running(async |delivery| {
        if delivery.number == 3 {
            delivery.seeker().pause().await.unwrap();
        }
        HandlerOutcome::ack()
    });
    harness.publish(1..=10).await;
    let app = harness.start_default(&probe).await;
    wait_until("its ack", async || get_counts(&app).handled >= 3).await;
    assert_eq!(probe.seen.all(), [1, 2, 3]);
    harness.group().resume().await.unwrap();
    harness.assert_deliveries(&probe, 1..=10).await;
}

#[apply(on_all_backends)]
async fn a_pause_leaves_other_groups_running(harness: &TestHarness) {
    let other = Probe::acking();
    harness.create_group().await;
    harness.start(other.function(harness.stream().group("other"))).await;
    harness.group().pause().await.unwrap();
    harness.publish(1..=3).await;
    assert_eq!(other.seen.wait_for_length(3).await, [1, 2, 3]);
}
