//! Where failed entries wait, for how long, and what happens when everything fails.

use std::time::Instant;

use crate::support::*;

/// Runs 1 to 3, of which 1 fails once. Returns what the group saw, and then what another does.
async fn retry_in(harness: &TestHarness, retry: Retry) -> (Vec<u32>, Vec<u32>) {
    let attempts = Log::default();
    let recorded = attempts.clone();
    let probe = Probe::answering(move |delivery| {
        if delivery.number == 1 {
            recorded
                .push((delivery.context(keys::EntryId), delivery.context(keys::Attempt).retries));
        }
        if delivery.is_first_of(1) { HandlerOutcome::retry() } else { HandlerOutcome::ack() }
    });
    let (ids, probe) = (harness.publish(1..=3).await, probe.blocking_at(1));
    harness.start(probe.function(harness.stream().retry(retry))).await;
    harness.wait_for_prefetch(&probe, 1).await;
    probe.release();
    probe.seen.wait_for_length(4).await;
    harness.wait_until_drained().await;
    assert_eq!(attempts.all(), [(ids[0], 0), (ids[0], 1)]);

    let other = Probe::acking();
    harness.start(other.function(harness.stream().group("other"))).await.caught_up().await.unwrap();
    (probe.seen.all(), other.seen.all())
}

#[apply(on_all_backends)]
async fn by_default_a_retry_goes_to_the_back_and_no_other_group_or_replay_sees_it(
    harness: &TestHarness,
) {
    let (own, other) = retry_in(harness, create_fast_retry(2)).await;
    assert_eq!((&own[..2], sorted(own.clone())), (&[1, 2][..], vec![1, 1, 2, 3]));
    assert_eq!((other, harness.read_numbers().await), (vec![1, 2, 3], vec![1, 2, 3]));
}

#[apply(on_all_backends)]
async fn a_retry_in_the_source_stream_is_seen_by_other_groups(harness: &TestHarness) {
    let seen = retry_in(harness, create_fast_retry(2).destination(RetryIn::SourceStream)).await;
    assert_eq!(seen, (vec![1, 2, 3, 1], vec![1, 2, 3, 1]));
}

#[apply(on_all_backends)]
async fn a_retry_in_place_keeps_order(harness: &TestHarness) {
    let seen = retry_in(harness, create_fast_retry(2).destination(RetryIn::Place)).await;
    assert_eq!(seen, (vec![1, 1, 2, 3], vec![1, 2, 3]));
}

#[apply(on_all_backends)]
async fn retries_wait_in_place_by_default_for_a_function_that_starts_at_the_beginning(
    harness: &TestHarness,
) {
    let probe = Probe::failing_once(1, HandlerOutcome::retry());
    harness.publish(1..=3).await;
    harness
        .start(probe.function(harness.stream().start_at(BEGINNING).retry(create_fast_retry(2))))
        .await;
    harness.assert_deliveries(&probe, [1, 1, 2, 3]).await;
}

#[apply(on_all_backends)]
async fn an_entry_out_of_attempts_is_a_dead_letter_with_its_last_cause(harness: &TestHarness) {
    for destination in [RetryIn::RetryStream, RetryIn::SourceStream, RetryIn::Place] {
        let harness = harness.create_sibling();
        let probe =
            Probe::answering(|delivery| HandlerOutcome::retry().because(delivery.repeat + 1));
        let id = harness.publisher().publish(&7).header("origin", "till").await.unwrap();
        let app = harness.start(
            probe.function(harness.stream().retry(create_fast_retry(4).destination(destination))),
        );
        let app = app.await;
        harness.wait_for_info("the dead letter", |info| info.dead_letters == 1).await;
        harness.assert_deliveries(&probe, [7; 4]).await;
        let letter = harness.dead_letters().await.remove(0);
        assert_eq!((letter.id, letter.attempts, &*letter.cause), (id, 4, "4"));
        assert_eq!(letter.entry, RawEntry::from_iter([("_payload", "7"), ("h:origin", "till")]));
        app.shutdown().await.unwrap();
        assert_eq!((get_counts(&app).retried, get_counts(&app).dead_lettered), (3, 1));
    }
}

#[apply(on_all_backends)]
async fn no_attempt_comes_before_its_backoff_has_passed(harness: &TestHarness) {
    for destination in [RetryIn::RetryStream, RetryIn::Place] {
        let (harness, times) = (harness.create_sibling(), Log::default());
        let recorded = times.clone();
        let probe = Probe::answering(move |_| {
            recorded.push(Instant::now());
            HandlerOutcome::retry()
        });
        let retry = Retry::default().attempts(3).backoff(ms(20), NEVER).destination(destination);
        harness.publish([1]).await;
        harness.start(probe.function(harness.stream().retry(retry))).await;
        let times = times.wait_for_length(3).await;
        // The server counts in whole milliseconds.
        assert!(times[1] - times[0] >= ms(19) && times[2] - times[1] >= ms(39), "{times:?}");
    }
}

#[apply(on_all_backends)]
async fn a_delayed_retry_survives_a_restart_and_comes_no_sooner(harness: &TestHarness) {
    let old = Probe::failing_once(1, HandlerOutcome::retry_after(ms(150))).blocking_at(1);
    harness.publish([1]).await;
    let app = harness.start_default(&old).await;
    old.wait_for_delivery(1).await;
    app.stop();
    let failed = Instant::now();
    old.release();
    app.stopped().await.unwrap();
    let info = harness.info().await;
    assert_eq!((info.retries, info.pending), (1, 0));

    let new = Probe::acking();
    harness.start_default(&new).await;
    new.wait_for_delivery(1).await;
    assert!(failed.elapsed() >= ms(149));
    harness.assert_deliveries(&new, [1]).await;
}

#[apply(on_all_backends)]
async fn a_long_wait_blocks_neither_new_entries_nor_shorter_waits(harness: &TestHarness) {
    let probe = Probe::answering(|delivery| match (delivery.number, delivery.repeat) {
        (1, 0) => HandlerOutcome::retry_after(Duration::MAX),
        (2, 0) => HandlerOutcome::retry_after(Duration::ZERO),
        _ => HandlerOutcome::ack(),
    });
    harness.publish(1..=2).await;
    harness.start_default(&probe).await;
    assert_eq!(probe.seen.wait_for_length(3).await, [1, 2, 2]);
    harness
        .wait_for_info("one retry to be left", |info| (info.retries, info.pending) == (1, 0))
        .await;
}

#[apply(on_all_backends)]
async fn a_retry_survives_the_trimming_of_its_entry(harness: &TestHarness) {
    let probe = Probe::failing_once(1, HandlerOutcome::retry_after(ms(1))).blocking_at(1);
    harness.publish([1]).await;
    harness.start_default(&probe).await;
    probe.wait_for_delivery(1).await;
    harness.source().force_trim(EntryId::MAX).await.unwrap();
    probe.release();
    harness.assert_deliveries(&probe, [1, 1]).await;
}

#[apply(on_all_backends)]
async fn while_everything_fails_reading_backs_off_and_nothing_is_dead_lettered(
    harness: &TestHarness,
) {
    let database = Gate::default();
    let is_up = database.clone();
    let probe = Probe::answering(move |_| {
        if is_up.is_open() { Ok(()) } else { Err("the database is down") }.into()
    });
    // Quick enough to see a few tries, and slow enough that the first ten are different entries.
    let retry = Retry::default().attempts(1000).backoff(ms(20), ms(50));
    harness.publish(1..=2000).await;
    let app = harness.app().include(probe.function(harness.small_prefetch_stream().retry(retry)));
    let mut events = app.events();
    let app = harness.launch(app).await;
    let failing = |kind| matches!(kind, EventKind::HandlerFailing { .. }).then_some(kind);
    assert_contains(wait_for_event(&mut events, failing).await, "the database is down");
    let tried = probe.seen.all().len();
    probe.seen.wait_for_length(tried + 3).await;
    let info = harness.info().await;
    assert!(info.lag.unwrap() > 1000 && info.retries < 500, "{info:?}");
    assert_eq!(get_health(&app).status, Status::Failing);

    database.open();
    wait_for_event(&mut events, |kind| (kind == EventKind::HandlerRecovered).then_some(())).await;
    harness.wait_until_drained().await;
    app.shutdown().await.unwrap();
    assert_eq!((get_counts(&app).handled, get_counts(&app).dead_lettered), (2000, 0));
}

#[apply(on_all_backends)]
async fn a_run_of_bad_entries_does_not_stop_the_good_ones_behind_it(harness: &TestHarness) {
    let probe =
        Probe::answering(|delivery| if delivery.number <= 15 { Err("bad") } else { Ok(()) }.into());
    harness.publish(1..=20).await;
    let app = harness.start(probe.function(harness.stream().retry(create_fast_retry(3)))).await;
    wait_until("the good entries", async || get_counts(&app).handled == 5).await;
    harness.wait_until_drained().await;
    assert_eq!(sorted(harness.list_dead_numbers().await), seq![1..=15]);
}

#[apply(on_all_backends)]
async fn good_entries_are_handled_after_a_long_run_of_bad_ones_under_default_settings(
    harness: &TestHarness,
) {
    for bad_count in [240, 3000] {
        let harness = harness.create_sibling();
        let probe = Probe::answering(move |delivery| {
            if delivery.number <= bad_count { Err("bad") } else { Ok(()) }.into()
        });
        harness.publish(1..=bad_count + 100).await;
        let app = harness.start_default(&probe).await;
        wait_until("the good entries", async || get_counts(&app).handled == 100).await;
        app.shutdown().await.unwrap();
        let info = harness.info().await;
        assert_eq!((info.retries + info.pending, info.dead_letters), (bad_count.into(), 0));
    }
}

#[apply(on_all_backends)]
async fn deferred_entries_do_not_open_the_circuit_breaker(harness: &TestHarness) {
    let probe = Probe::answering(|delivery| match delivery.number {
        ..=70 => HandlerOutcome::retry_after(NEVER),
        _ => HandlerOutcome::ack(),
    });
    harness.publish(1..=170).await;
    let app = harness.app().include(probe.function(harness.stream()));
    let events = app.events();
    let app = harness.launch(app).await;
    wait_until("the other entries", async || get_counts(&app).handled == 100).await;
    assert_eq!((probe.seen.all(), events.len()), (seq![1..=170], 0));
}

#[apply(on_redis)]
async fn a_reclaiming_subscription_delivers_its_own_retries(harness: &TestHarness) {
    let probe = Probe::failing_once(1, HandlerOutcome::retry());
    harness.publish(1..=2).await;
    harness.create_group().await;
    harness.command::<()>(&format!("XREADGROUP GROUP {GROUP} other COUNT 1 STREAMS $key >")).await;
    let app = harness.start(probe.function(harness.stream().reclaim(Duration::ZERO))).await;
    wait_until("the retry", async || get_counts(&app).handled == 1).await;
    assert_eq!((probe.seen.all(), harness.info().await.lag), (vec![1, 1], Some(1)));
}
