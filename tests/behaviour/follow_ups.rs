//! Entries that are published in one step with an ack.

use std::collections::BTreeSet;

use crate::support::*;

/// A harness whose stream is in the same hash slot as `harness`'s.
fn create_in_same_slot(harness: &TestHarness) -> TestHarness {
    harness.create_for_key(format!("{{{}}}:out", harness.key))
}

/// Follows each number with that number and its hundredfold.
fn create_forwarder(to: &TestHarness) -> Probe {
    let publisher = to.publisher();
    Probe::answering(move |delivery| {
        let follow_up = |number| publisher.publish(&number).follow_up().unwrap();
        HandlerOutcome::ack_and_publish([delivery.number, 100 * delivery.number].map(follow_up))
    })
}

#[apply(on_all_backends)]
async fn follow_ups_are_there_once_and_in_order_when_their_entries_are_acked(
    harness: &TestHarness,
) {
    let (near, far) = (harness.create_sibling(), harness.create_sibling());
    for (from, to) in [(&near, create_in_same_slot(&near)), (&far, harness.create_sibling())] {
        from.publish(1..=300).await;
        from.start_default(&create_forwarder(&to)).await;
        from.wait_until_drained().await;
        let expected = (1..=300).flat_map(|number| [number, 100 * number]);
        assert_eq!(to.read_numbers().await, Vec::from_iter(expected));
    }
}

#[apply(on_all_backends)]
async fn the_follow_ups_of_a_delivery_that_a_rewind_replays_are_not_published(
    harness: &TestHarness,
) {
    let out = create_in_same_slot(harness);
    let probe = create_forwarder(&out).blocking_at(1);
    harness.publish([1]).await;
    harness.start_default(&probe).await;
    probe.wait_for_delivery(1).await;
    harness.seek(BEGINNING).await;
    probe.release();
    harness.assert_deliveries(&probe, [1, 1]).await;
    assert_eq!(out.read_numbers().await, [1, 100]);
}

#[apply(on_all_backends)]
async fn the_follow_ups_of_a_delivery_that_had_started_before_a_skip_are_published(
    harness: &TestHarness,
) {
    let out = create_in_same_slot(harness);
    let probe = create_forwarder(&out).blocking_at(1);
    harness.publish(1..=5).await;
    harness.start_default(&probe).await;
    probe.wait_for_delivery(1).await;
    harness.seek(END).await;
    probe.release();
    harness.wait_until_drained().await;
    assert_eq!(out.read_numbers().await, [1, 100]);
}

#[apply(on_all_backends)]
async fn a_delivery_that_ends_after_a_takeover_does_not_repeat_its_follow_ups(
    harness: &TestHarness,
) {
    let out = create_in_same_slot(harness);
    let late = create_forwarder(&out).blocking_at(1);
    harness.publish([1]).await;
    let app = harness.start(late.function(harness.stream().shutdown_deadline(ms(1)))).await;
    late.wait_for_delivery(1).await;
    app.stop();
    harness.start_default(&create_forwarder(&out)).await;
    harness.wait_until_drained().await;
    late.release();
    app.stopped().await.unwrap();
    assert_eq!(out.read_numbers().await, [1, 100]);
}

#[apply(on_all_backends)]
async fn a_rewind_over_part_of_a_batch_loses_no_follow_up_of_the_rest(harness: &TestHarness) {
    let ids = harness.publish([1]).await;
    let rejecter = harness.start_default(&Probe::answering(|_| HandlerOutcome::reject())).await;
    harness.wait_until_drained().await;
    rejecter.shutdown().await.unwrap();

    let (out, [first, second]) = (create_in_same_slot(harness), [Gate::default(), Gate::default()]);
    let (publisher, batches) = (out.publisher(), Log::default());
    let (gates, recorded) = ([first.clone(), second.clone()], batches.clone());
    let handler = Subscription::batch_function(harness.stream(), move |batch: Batch<u32>| {
        let follow_ups = batch.iter().map(|number| publisher.publish(number).follow_up().unwrap());
        let outcome = HandlerOutcome::ack_and_publish(follow_ups);
        let gate = gates[usize::from(batch[0] != 2)].clone();
        recorded.push(batch.into_inner());
        async move {
            gate.wait_until_open().await;
            outcome
        }
    });
    // While a first batch is blocked, a second accumulates: a new entry, and then a redriven one.
    let app = harness.start(handler).await;
    harness.publish([2]).await;
    batches.wait_for_length(1).await;
    harness.publish([3]).await;
    wait_until("the new entry", async || get_health(&app).held == 2).await;
    harness.group().dead_letters(DeadLetterFilter::all()).redrive().await.unwrap();
    wait_until("the redriven entry", async || get_health(&app).held == 3).await;
    first.open();
    assert_eq!(batches.wait_for_length(2).await[1], [3, 1]);

    harness.seek(RedisGroupPosition::after(ids[0])).await;
    second.open();
    harness.wait_until_drained().await;
    assert_eq!(BTreeSet::from_iter(out.read_numbers().await), BTreeSet::from([1, 2, 3]));
}

#[apply(on_all_backends)]
async fn a_follow_up_can_go_to_its_own_stream(harness: &TestHarness) {
    let publisher = harness.publisher();
    let probe = Probe::answering(move |delivery| {
        let next = (delivery.number < 10).then(|| publisher.publish(&(delivery.number + 1)));
        HandlerOutcome::ack_and_publish(next.map(|draft| draft.follow_up().unwrap()))
    });
    harness.publish([1]).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 1..=10).await;
    let with_id = harness.publisher().publish(&1).id(EntryId::MAX).follow_up();
    assert_contains(with_id.unwrap_err(), "no id of its own");
}

/// Returns entry 2 a follow-up from `publisher`, and each other entry one for `out`.
fn create_splitting_probe(publisher: Publisher<u32>, out: &TestHarness) -> Probe {
    let other_publisher = out.publisher();
    Probe::answering(move |delivery| {
        let publisher = if delivery.number == 2 { &publisher } else { &other_publisher };
        HandlerOutcome::ack_and_publish([publisher.publish(&delivery.number).follow_up().unwrap()])
    })
}

#[apply(on_all_backends)]
async fn a_follow_up_with_a_missing_or_wrong_partition_count_keeps_its_entry(
    harness: &TestHarness,
) {
    for declared_count in [None, Some(3)] {
        let (harness, partitioned, out) =
            (harness.create_sibling(), harness.create_sibling(), harness.create_sibling());
        let create_publisher = |count: Option<u32>| match count {
            Some(count) => harness
                .broker
                .publisher(partitioned.stream().partitions(count))
                .partition_by(u32::to_string),
            None => partitioned.publisher(),
        };
        create_publisher(Some(4)).publish(&0).await.unwrap();
        let ids = harness.publish(1..=50).await;
        let app = harness
            .start_default(&create_splitting_probe(create_publisher(declared_count), &out))
            .await;
        wait_until("the other entries", async || get_counts(&app).handled >= 49).await;
        assert_eq!(
            (harness.pending().await, partitioned.read_numbers().await),
            (vec![ids[1]], vec![0])
        );
        assert_contains(get_health(&app).error.unwrap(), "has 4 partitions");
        assert_eq!(out.read_numbers().await, seq![[1], 3..=50]);

        // The next instance gets the entry again.
        assert!(matches!(app.shutdown().await, Err(Error::Unsettled { entries: 1, .. })));
        harness.start_default(&create_splitting_probe(create_publisher(Some(4)), &out)).await;
        harness.wait_until_drained().await;
        assert_eq!(sorted(partitioned.read_numbers().await), [0, 2]);
    }
}

#[apply(on_redis)]
async fn a_follow_up_to_a_key_of_another_type_fails_only_its_own_entry(harness: &TestHarness) {
    let (text_key, out) = (harness.create_sibling(), harness.create_sibling());
    text_key.command::<()>("SET $key text").await;
    let probe = create_splitting_probe(text_key.publisher(), &out);
    harness.publish(1..=300).await;
    harness.start(probe.function(harness.stream().retry(create_fast_retry(3)))).await;
    harness.assert_deliveries(&probe, 1..=300).await;
    text_key.command::<()>("DEL $key").await;
    assert_eq!(
        (harness.list_dead_numbers().await, out.read_numbers().await),
        (vec![2], seq![[1], 3..=300])
    );
    assert_contains(&harness.dead_letters().await[0].cause, "WRONGTYPE");
}
