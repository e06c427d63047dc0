//! What a seek does to entries that are read, started or waiting when it happens.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use crate::support::*;

#[apply(on_all_backends)]
async fn rewinds_that_race_with_reads_and_a_producer_drop_nothing(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish([1]).await;
    harness.start_default(&probe).await;
    for round in 0..20 {
        tokio::join!(harness.publish(2 + round * 10..12 + round * 10), harness.seek(BEGINNING));
    }
    harness.wait_until_drained().await;
    let seen = probe.seen.all();
    for run in seen.chunk_by(|_, next| *next != 1) {
        assert_eq!(run, seq![1..=run.len() as u32]);
    }
    assert_eq!(seen.last(), Some(&201));
}

#[apply(on_all_backends)]
async fn a_blocked_reader_follows_a_seek_and_a_shutdown_whatever_its_block_interval(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    harness.publish(1..=3).await;
    let app = harness.start(probe.function(harness.stream().block(NEVER).lease(NEVER))).await;
    app.caught_up().await.unwrap();
    harness.wait_until_drained().await;
    harness.seek(BEGINNING).await;
    harness.assert_deliveries(&probe, seq![1..=3, 1..=3]).await;
    app.shutdown().await.unwrap();
}

#[apply(on_all_backends)]
async fn once_a_skip_returns_no_instance_starts_what_it_had_read(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish(1..=1000).await;
    for _ in 0..3 {
        harness.start(probe.function(harness.small_prefetch_stream().lease(NEVER))).await;
    }
    let started = probe.seen.wait_for_length(99 + 3).await;
    harness.wait_for_prefetch(&probe, 100).await;
    assert_eq!(harness.seek(END).await.confirmed.len(), 3);
    probe.release();
    harness.assert_deliveries(&probe, started).await;
}

#[apply(on_all_backends)]
async fn a_rewind_under_a_busy_handler_delivers_nothing_more_from_the_old_cursor(
    harness: &TestHarness,
) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish(1..=500).await;
    harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 100).await;
    harness.seek(BEGINNING).await;
    probe.release();
    harness.assert_deliveries(&probe, seq![1..=100, 1..=500]).await;
}

#[apply(on_all_backends)]
async fn a_skip_into_what_was_prefetched_delivers_the_rest_once(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=500).await, Probe::acking().blocking_at(100));
    harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 100).await;
    harness.seek(RedisGroupPosition::after(ids[100])).await;
    probe.release();
    harness.assert_deliveries(&probe, seq![1..=100, 102..=500]).await;
}

#[apply(on_all_backends)]
async fn skipped_entries_do_not_return_after_a_restart(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish(1..=1000).await;
    let app = harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 100).await;
    harness.seek(END).await;
    app.stop();
    probe.release();
    app.stopped().await.unwrap();
    harness.start(probe.function(harness.stream().claiming(ms(1)))).await;
    harness.publish([1001]).await;
    harness.assert_deliveries(&probe, seq![1..=100, [1001]]).await;
}

#[apply(on_all_backends)]
async fn a_skip_covers_entries_that_a_stopped_instance_handed_back(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish(1..=1000).await;
    let app = harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 100).await;
    app.stop();
    probe.release();
    app.stopped().await.unwrap();
    harness.seek(END).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 1..=100).await;
}

#[apply(on_all_backends)]
async fn a_seek_to_the_own_position_leaves_another_instance_its_earlier_entries(
    harness: &TestHarness,
) {
    let slow = Probe::acking().blocking_at(10);
    harness.publish(1..=500).await;
    harness.start(slow.function(harness.small_prefetch_stream())).await;
    harness.wait_for_prefetch(&slow, 10).await;
    let rewinder = Probe::running(async |delivery| {
        if delivery.is_first_of(499) {
            delivery.rewind().await.unwrap();
        }
        HandlerOutcome::ack()
    });
    harness.start_default(&rewinder).await;
    harness.wait_for_info("the seek", |info| info.epoch.0 == 1).await;
    slow.release();
    harness.wait_until_drained().await;
    assert_eq!(sorted([slow.seen.all(), rewinder.seen.all()].concat()), seq![1..=499, 499..=500]);
}

#[apply(on_all_backends)]
async fn of_two_seeks_to_own_positions_that_race_neither_entry_is_lost(harness: &TestHarness) {
    let probe = Probe::running(async |delivery| {
        if delivery.is_first_of(1) || delivery.is_first_of(2) {
            delivery.rewind().await.unwrap();
        }
        HandlerOutcome::ack()
    });
    let probe = probe.blocking_at(1);
    harness.publish(1..=20).await;
    harness.start(probe.function(harness.stream().workers(2))).await;
    probe.seen.wait_for_length(2).await;
    probe.release();
    harness.wait_for_info("both seeks", |info| info.epoch.0 == 2).await;
    harness.wait_until_drained().await;
    assert_eq!(BTreeSet::from_iter(probe.seen.all().split_off(2)), BTreeSet::from_iter(1..=20));
}

#[apply(on_all_backends)]
async fn a_seek_to_the_own_position_cannot_undo_a_later_skip(harness: &TestHarness) {
    let refusals = Log::default();
    let recorded = refusals.clone();
    let probe = Probe::running(async move |delivery| {
        recorded.push(extract_refusal(delivery.rewind().await));
        HandlerOutcome::ack()
    });
    let (ids, probe) = (harness.publish(1..=50).await, probe.blocking_at(1));
    harness.start_default(&probe).await;
    probe.wait_for_delivery(1).await;
    harness.seek(END).await;
    probe.release();
    harness.assert_deliveries(&probe, [1]).await;
    assert_eq!(refusals.all(), [Refusal::SkippedSince(ids[0])]);
}

#[apply(on_all_backends)]
async fn an_entry_that_had_started_before_a_skip_is_still_retried(harness: &TestHarness) {
    for destination in [RetryIn::RetryStream, RetryIn::Place] {
        let harness = harness.create_sibling();
        let probe = Probe::failing_once(3, HandlerOutcome::retry()).blocking_at(3);
        harness.publish(1..=50).await;
        harness
            .start(
                probe.function(
                    harness.stream().retry(create_fast_retry(2).destination(destination)),
                ),
            )
            .await;
        probe.wait_for_delivery(3).await;
        harness.seek(END).await;
        probe.release();
        harness.assert_deliveries(&probe, [1, 2, 3, 3]).await;
    }
}

#[apply(on_all_backends)]
async fn a_waiting_retry_survives_a_skip(harness: &TestHarness) {
    let probe = Probe::failing_once(3, HandlerOutcome::retry_after(ms(20))).blocking_at(3);
    harness.publish(1..=50).await;
    harness.start_default(&probe).await;
    probe.wait_for_delivery(3).await;
    harness.group().pause().await.unwrap();
    probe.release();
    harness.wait_for_info("the retry to wait", |info| info.retries == 1).await;
    harness.seek(END).await;
    harness.group().resume().await.unwrap();
    harness.assert_deliveries(&probe, [1, 2, 3, 3]).await;
}

#[apply(on_all_backends)]
async fn a_skip_leaves_an_entry_that_was_started_and_abandoned(harness: &TestHarness) {
    let (hung, probe) = (Probe::acking().blocking_at(3), Probe::acking());
    harness.publish(1..=50).await;
    let app = harness.start(hung.function(harness.stream().shutdown_deadline(ms(1)))).await;
    hung.wait_for_delivery(3).await;
    app.shutdown().await.unwrap();
    harness.seek(END).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, [3]).await;
}

#[apply(on_all_backends)]
async fn a_replayed_entry_is_a_new_delivery_with_no_retries_counted(harness: &TestHarness) {
    let attempts = Log::default();
    let recorded = attempts.clone();
    let probe = Probe::answering(move |delivery| {
        let attempt = delivery.context(keys::Attempt);
        recorded.push((attempt.retries, attempt.deliveries));
        if delivery.repeat == 0 { HandlerOutcome::retry() } else { HandlerOutcome::ack() }
    });
    harness.publish([1]).await;
    harness.start(probe.function(harness.stream().retry(create_fast_retry(2)))).await;
    harness.wait_until_drained().await;
    harness.seek(BEGINNING).await;
    harness.wait_until_drained().await;
    assert_eq!(attempts.all(), [(0, 1), (1, 1), (0, 1)]);
}

#[apply(on_all_backends)]
async fn an_outcome_from_before_a_rewind_neither_erases_nor_repeats_the_new_delivery(
    harness: &TestHarness,
) {
    for late in [HandlerOutcome::ack(), HandlerOutcome::retry(), HandlerOutcome::reject()] {
        let (harness, [old, new]) = (harness.create_sibling(), [Gate::default(), Gate::default()]);
        let gates = [old.clone(), new.clone()];
        let probe = Probe::running(async move |delivery| {
            if delivery.number == 1 {
                gates[delivery.repeat].wait_until_open().await;
            }
            if delivery.is_first_of(1) { late.clone() } else { HandlerOutcome::ack() }
        });
        let ids = harness.publish([1]).await;
        let app = harness.start(probe.function(harness.stream().workers(2))).await;
        probe.wait_for_delivery(1).await;
        harness.seek(BEGINNING).await;
        probe.seen.wait_for_length(2).await;

        // The worker that gives the late outcome is the only one free to take the next entry.
        old.open();
        harness.publish([2]).await;
        wait_until("the next entry's ack", async || get_counts(&app).handled > 0).await;
        assert_eq!(harness.pending().await, ids);
        new.open();
        harness.assert_deliveries(&probe, [1, 1, 2]).await;
        assert_eq!(harness.dead_letters().await, []);
    }
}

#[apply(on_all_backends)]
async fn concurrent_seeks_happen_once_each_and_one_after_another(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=8).await, Probe::acking());
    harness.create_group().await;
    harness.group().pause().await.unwrap();
    harness.start_default(&probe).await;
    let seek = async |id: &EntryId| {
        let group = harness.connect().group(&harness.key, GROUP);
        group.seek(RedisGroupPosition::after(*id)).await.unwrap().change
    };
    let mut changes = join_all(ids.iter().map(seek)).await;
    changes.sort_by_key(|change| change.epoch);
    assert_eq!(Vec::from_iter(changes.iter().map(|change| change.epoch.0 as u32)), seq![2..=9]);
    assert!(changes.windows(2).all(|pair| pair[0].to == pair[1].from), "{changes:?}");

    harness.group().resume().await.unwrap();
    let passed = ids.iter().filter(|id| **id <= changes[7].to).count() as u32;
    harness.assert_deliveries(&probe, passed + 1..=8).await;
}
