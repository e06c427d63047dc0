//! Whose pending entries are taken over, and when.

use cuestream::redis::Value;

use crate::support::*;

/// Has another library's consumer read `count` entries, and never ack them.
async fn abandon_entries(harness: &TestHarness, count: u32) {
    harness.command::<()>(&format!("XGROUP CREATE $key {GROUP} 0")).await;
    let read = format!("XREADGROUP GROUP {GROUP} legacy COUNT {count} STREAMS $key >");
    harness.command::<Value>(&read).await;
}

#[apply(on_all_backends)]
async fn a_handler_that_blocks_its_thread_for_longer_than_a_lease_keeps_its_entry(
    harness: &TestHarness,
) {
    let (gate, other) = (Gate::default(), Probe::acking());
    let blocking = gate.clone();
    let slow = Probe::answering(move |_| {
        futures_executor::block_on(blocking.wait_until_open());
        HandlerOutcome::ack()
    });
    let (lease, ids) = (ms(1500), harness.publish([1]).await);
    let stream = harness.stream().lease(lease).claiming(ms(1));
    harness.start(slow.function(stream.clone())).await;
    slow.wait_for_delivery(1).await;
    harness.start(other.function(stream)).await;
    wait_until("the entry to be idle for longer than the lease", async || {
        let pending = harness.group().pending().try_collect::<Vec<_>>().await.unwrap();
        assert_eq!(Vec::from_iter(pending.iter().map(|entry| entry.id)), ids);
        pending[0].idle > lease + ms(200)
    })
    .await;
    gate.open();
    harness.assert_deliveries(&other, []).await;
}

#[apply(on_redis)]
async fn another_librarys_entries_are_left_alone_until_they_have_been_idle(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=5).await, Probe::acking());
    abandon_entries(harness, 3).await;
    let long_timeout = harness.start_default(&probe).await;
    long_timeout.caught_up().await.unwrap();
    long_timeout.shutdown().await.unwrap();
    assert_eq!((probe.seen.all(), harness.pending().await), (vec![4, 5], ids[..3].to_vec()));
    let legacy = harness.info().await.consumers.remove(0);
    assert_eq!((&*legacy.name, legacy.foreign, legacy.pending), ("legacy", true, 3));

    harness.start(probe.function(harness.stream().claiming(ms(1)))).await;
    harness.assert_deliveries(&probe, [4, 5, 1, 2, 3]).await;
}

#[apply(on_redis)]
async fn a_subscription_that_only_reclaims_never_reads(harness: &TestHarness) {
    let deliveries = Log::default();
    let recorded = deliveries.clone();
    let probe = Probe::answering(move |delivery| {
        recorded.push(delivery.context(keys::Attempt).deliveries);
        HandlerOutcome::ack()
    });
    harness.publish(1..=1505).await;
    abandon_entries(harness, 1500).await;
    let app = harness.start(probe.function(harness.stream().reclaim(ms(1)))).await;
    harness.wait_for_info("the takeover", |info| info.pending == 0).await;
    app.shutdown().await.unwrap();
    assert_eq!((probe.seen.all(), harness.info().await.lag), (seq![1..=1500], Some(5)));
    assert_eq!((deliveries.all(), get_counts(&app).recovered), (vec![2; 1500], 1500));
}

#[apply(on_redis)]
async fn a_skip_leaves_another_librarys_entries_pending(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=5).await;
    abandon_entries(harness, 2).await;
    harness.seek(END).await;
    harness.start(probe.function(harness.stream().claiming(ms(1)))).await;
    harness.assert_deliveries(&probe, [1, 2]).await;
}

#[apply(on_redis)]
async fn an_abandoned_entry_that_a_rewind_replays_is_delivered_once(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=500).await;
    abandon_entries(harness, 400).await;
    harness.start(probe.function(harness.stream().claiming(ms(1)).start_at(BEGINNING))).await;
    harness.assert_deliveries(&probe, 1..=500).await;
}

#[apply(on_all_backends)]
async fn pending_entries_that_were_trimmed_are_reported_as_lost(harness: &TestHarness) {
    let (hung, probe) = (Probe::acking().blocking_at(1), Probe::acking());
    harness.publish([1]).await;
    let app = harness.start(hung.function(harness.stream().shutdown_deadline(ms(1)))).await;
    hung.wait_for_delivery(1).await;
    app.shutdown().await.unwrap();
    let kept = harness.publish([2]).await[0];
    harness.source().force_trim(kept).await.unwrap();

    let app = harness.app().include(probe.function(harness.stream()));
    let mut events = app.events();
    harness.launch(app).await;
    harness.assert_deliveries(&probe, [2]).await;
    // Redis 6.2 cannot tell whether unread entries were trimmed too.
    let loss = wait_for_event(&mut events, |kind| {
        (kind != EventKind::PossiblyLostToTrimming).then_some(kind)
    });
    assert_eq!(loss.await, EventKind::LostToTrimming { pending: 1, unread: 0 });
}

#[apply(on_all_backends)]
async fn a_stream_that_is_deleted_is_read_from_its_new_start(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=2).await;
    let app = harness.start(probe.function(harness.stream().block(ms(20)))).await;
    let mut events = app.events();
    harness.wait_until_drained().await;
    harness.command::<()>("DEL $key").await;
    harness.publish(3..=4).await;
    wait_for_event(&mut events, |kind| (kind == EventKind::GroupRecreated).then_some(())).await;
    harness.assert_deliveries(&probe, 1..=4).await;
}
