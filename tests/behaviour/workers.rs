//! Concurrent handlers, and order by key.

use crate::support::*;

#[apply(on_all_backends)]
async fn as_many_deliveries_run_at_once_as_there_are_workers(harness: &TestHarness) {
    for (form, harness) in harness.create_for_each_form() {
        let probe = Probe::acking().blocking_at(1);
        harness.publish(1..=100).await;
        harness.start_as(form, &probe, harness.stream().workers(4)).await;
        probe.seen.wait_for_length(4).await;
        harness.wait_for_prefetch(&probe, 4).await;
        assert_eq!(sorted(probe.seen.all()), [1, 2, 3, 4]);
        probe.release();
        harness.wait_until_drained().await;
        assert_eq!(sorted(probe.seen.all()), seq![1..=100]);
    }
}

#[apply(on_all_backends)]
async fn a_skip_lets_each_worker_finish_and_start_no_more(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish(1..=100).await;
    harness.start(probe.function(harness.stream().workers(4))).await;
    let started = probe.seen.wait_for_length(4).await;
    harness.seek(END).await;
    probe.release();
    harness.assert_deliveries(&probe, started).await;
}

fn subscribe_by_last_digit(harness: &TestHarness, probe: &Probe) -> Subscription<u32> {
    probe
        .function(harness.stream().workers(4).retry(create_fast_retry(3)))
        .ordered_by(|number| number % 10)
}

fn filter_by_digit(numbers: &[u32], digit: u32) -> Vec<u32> {
    numbers.iter().copied().filter(|number| number % 10 == digit).collect()
}

#[apply(on_all_backends)]
async fn entries_with_one_key_keep_their_order_through_retries_and_panics(harness: &TestHarness) {
    let acked = Log::default();
    let recorded = acked.clone();
    let probe = Probe::running(async move |delivery| {
        for _ in 0..delivery.number % 7 {
            tokio::task::yield_now().await;
        }
        match (delivery.number % 50, delivery.repeat) {
            (13, 0) => return HandlerOutcome::retry(),
            (27, 0) if delivery.number < 100 => crash(),
            _ => recorded.push(delivery.number),
        }
        HandlerOutcome::ack()
    });
    harness.publish(1..=500).await;
    harness.start(subscribe_by_last_digit(harness, &probe)).await;
    harness.wait_until_drained().await;
    for digit in 0..10 {
        assert_eq!(filter_by_digit(&acked.all(), digit), filter_by_digit(&seq![1..=500], digit));
    }
}

#[apply(on_all_backends)]
async fn a_slow_key_blocks_its_own_entries_and_no_others(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish([100, 10, 1, 2, 3]).await;
    harness.start(subscribe_by_last_digit(harness, &probe)).await;
    assert_eq!(sorted(probe.seen.wait_for_length(4).await), [1, 2, 3, 100]);
    probe.release();
    harness.wait_until_drained().await;
    assert_eq!(probe.seen.all().split_off(4), [10]);
}

#[apply(on_all_backends)]
async fn a_replayed_entry_waits_for_the_running_delivery_of_its_key(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish([10, 100, 20, 1]).await;
    harness.start(subscribe_by_last_digit(harness, &probe)).await;
    probe.seen.wait_for_length(3).await;
    harness.seek(BEGINNING).await;
    let seen = probe.seen.wait_until(|seen| filter_by_digit(seen, 1).len() == 2).await;
    assert_eq!(filter_by_digit(&seen, 0), [10, 100]);
    probe.release();
    harness.wait_until_drained().await;
    assert_eq!(filter_by_digit(&probe.seen.all(), 0), [10, 100, 10, 100, 20]);
}

#[apply(on_all_backends)]
async fn every_key_is_replayed_in_full_and_in_order_after_a_rewind(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(200);
    harness.publish(1..=400).await;
    harness.start(subscribe_by_last_digit(harness, &probe)).await;
    probe.seen.wait_until(|seen| seen.iter().any(|number| *number >= 200)).await;
    harness.seek(BEGINNING).await;
    probe.release();
    harness.wait_until_drained().await;
    for digit in 0..10 {
        let (seen, all) =
            (filter_by_digit(&probe.seen.all(), digit), filter_by_digit(&seq![1..=400], digit));
        assert_eq!(seen, [&all[..seen.len() - all.len()], &all].concat());
    }
}

#[apply(on_all_backends)]
async fn an_undecodable_entry_has_no_key_and_blocks_nothing(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.command::<()>("XADD $key * _payload {").await;
    harness.publish([1]).await;
    harness.start(subscribe_by_last_digit(harness, &probe)).await;
    harness.assert_deliveries(&probe, [1]).await;
    assert_eq!(harness.dead_letters().await.len(), 1);
}

#[apply(on_all_backends)]
async fn bad_keys_that_look_like_an_outage_do_not_keep_a_free_worker_from_new_entries(
    harness: &TestHarness,
) {
    let probe = Probe::answering(|delivery| match delivery.number {
        3 => HandlerOutcome::ack(),
        _ => HandlerOutcome::retry(),
    });
    let stream = harness
        .stream()
        .workers(3)
        .retry(create_fast_retry(3).backoff(NEVER, NEVER).outage_after(2));
    harness.publish(1..=2).await;
    let app = harness.start(probe.function(stream).ordered_by(|number| *number)).await;
    wait_until("the outage", async || get_health(&app).status == Status::Failing).await;
    // This one may still go to a read from before the outage. Its key is blocked.
    harness.publish([1]).await;
    wait_until("it to be read", async || get_health(&app).held == 3).await;
    harness.publish([3]).await;
    wait_until("its end", async || get_health(&app).status == Status::Running).await;
    assert_eq!(sorted(probe.seen.all()), [1, 2, 3]);
}

#[apply(on_all_backends)]
async fn failing_keys_hold_no_worker_and_resume_in_order(harness: &TestHarness) {
    // The small budget makes it drop the fields of waiting entries, and fetch them again.
    for (workers, failing_key_count, prefetch_bytes) in
        [(4, 5, 8 << 20), (1, 1, 8 << 20), (2, 1, 1 << 16)]
    {
        let (harness, dependency, acked) =
            (harness.create_sibling(), Gate::default(), Log::default());
        let (gate, log) = (dependency.clone(), acked.clone());
        let probe = Probe::answering(move |delivery| {
            if delivery.number % 10 < failing_key_count && !gate.is_open() {
                return HandlerOutcome::retry();
            }
            log.push(delivery.number);
            HandlerOutcome::ack()
        });
        let (publisher, padding) = (harness.publisher(), "x".repeat(200));
        let drafts = (0..3000).map(|number| publisher.publish(&number).header("padding", &padding));
        publisher.send_batch(drafts).await.unwrap();
        let retry = Retry::default().attempts(u32::MAX).backoff(ms(100), ms(100));
        let stream = harness.stream().workers(workers).prefetch_bytes(prefetch_bytes).retry(retry);
        let app = harness.start(probe.function(stream).ordered_by(|number| number % 10)).await;
        let expected_count = 300 * u64::from(10 - failing_key_count);
        wait_until("the other keys", async || get_counts(&app).handled == expected_count).await;

        dependency.open();
        harness.wait_until_drained().await;
        for digit in 0..10 {
            assert_eq!(
                filter_by_digit(&acked.all(), digit),
                filter_by_digit(&seq![0..3000], digit)
            );
        }
    }
}

#[apply(on_all_backends)]
async fn deferred_keys_above_the_memory_budget_block_no_other_key_and_can_be_cleared(
    harness: &TestHarness,
) {
    let probe = Probe::answering(|delivery| match delivery.number {
        ..=100 => HandlerOutcome::retry_after(NEVER),
        _ => HandlerOutcome::ack(),
    });
    let (publisher, padding) = (harness.publisher(), "x".repeat(2000));
    let drafts = (1..=110).map(|number| publisher.publish(&number).header("padding", &padding));
    publisher.send_batch(drafts).await.unwrap();
    let stream = harness.stream().prefetch_bytes(1 << 16);
    let app = harness.start(probe.function(stream).ordered_by(|number| *number)).await;
    wait_until("the other keys", async || get_counts(&app).handled == 10).await;

    harness.seek(Seek::to(END).clearing()).await;
    harness.assert_deliveries(&probe, 1..=110).await;
    assert_eq!(sorted(harness.list_dead_numbers().await), seq![1..=100]);
}
