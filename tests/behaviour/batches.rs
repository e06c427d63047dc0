//! Outcomes of batches, and finding the entry at fault.

use crate::support::*;

/// Runs 1 to 100 through `answer`, and returns each batch with its outcome.
async fn run(
    harness: &TestHarness,
    answer: impl Fn(&Batch<u32>) -> HandlerOutcome + Send + Sync + 'static,
) -> Vec<(Vec<u32>, HandlerOutcome)> {
    let batches = Log::default();
    let recorded = batches.clone();
    let handler = Subscription::batch_function(harness.stream(), move |batch: Batch<u32>| {
        let outcome = answer(&batch);
        recorded.push((batch.into_inner(), outcome.clone()));
        std::future::ready(outcome)
    });
    let restarts = Supervision::default().limit(1, NEVER).backoff(ms(1), ms(1));
    harness.publish(1..=100).await;
    harness.start(handler.batch_size(16).retry(create_fast_retry(3)).supervision(restarts)).await;
    harness.wait_until_drained().await;
    batches.all()
}

fn acked(batches: Vec<(Vec<u32>, HandlerOutcome)>) -> Vec<u32> {
    let acked = batches.into_iter().filter(|(_, outcome)| *outcome == HandlerOutcome::ack());
    acked.flat_map(|(batch, _)| batch).collect()
}

#[apply(on_all_backends)]
async fn a_backlog_comes_in_batches_no_larger_than_asked_for(harness: &TestHarness) {
    let batches = run(harness, |_| HandlerOutcome::ack()).await;
    let largest = batches.iter().map(|(batch, _)| batch.len()).max().unwrap();
    assert!((2..=16).contains(&largest), "{largest}");
    assert_eq!(acked(batches), seq![1..=100]);
}

#[apply(on_all_backends)]
async fn each_entry_of_a_batch_has_its_own_outcome(harness: &TestHarness) {
    let batches = run(harness, |batch| {
        let attempts = batch.context(keys::Each(keys::Attempt));
        HandlerOutcome::each(batch.iter().zip(attempts).map(|(number, attempt)| {
            match (number, attempt.retries) {
                (40, 0) => HandlerOutcome::retry(),
                (41, _) => HandlerOutcome::reject(),
                _ => HandlerOutcome::ack(),
            }
        }))
    })
    .await;
    let seen = batches.into_iter().flat_map(|(batch, _)| batch).collect();
    assert_eq!(sorted(seen), seq![1..=40, 40..=100]);
    assert_eq!(harness.list_dead_numbers().await, [41]);
}

#[apply(on_all_backends)]
async fn one_bad_entry_does_not_take_its_batch_to_the_dead_letters(harness: &TestHarness) {
    let failures: [(fn() -> HandlerOutcome, u32); 3] =
        [(HandlerOutcome::reject, 1), (HandlerOutcome::retry, 3), (|| crash(), 3)];
    for (fail, attempts) in failures {
        let harness = harness.create_sibling();
        let answer = move |batch: &Batch<u32>| match batch.contains(&41) {
            true => fail(),
            false => HandlerOutcome::ack(),
        };
        assert_eq!(sorted(acked(run(&harness, answer).await)), seq![1..=40, 42..=100]);
        assert_eq!(harness.list_dead_numbers().await, [41]);
        assert_eq!(harness.dead_letters().await[0].attempts, attempts);
    }
}

#[apply(on_all_backends)]
async fn a_list_of_outcomes_of_the_wrong_length_acks_nothing(harness: &TestHarness) {
    run(harness, |batch| {
        let count = batch.iter().filter(|number| **number != 41).count();
        HandlerOutcome::each(vec![HandlerOutcome::ack(); count])
    })
    .await;
    assert_eq!(harness.list_dead_numbers().await, [41]);
    assert_contains(&harness.dead_letters().await[0].cause, "0 outcomes");
}

#[apply(on_all_backends)]
async fn an_undecodable_entry_is_left_out_of_its_batch(harness: &TestHarness) {
    harness.publish([0]).await;
    harness.command::<()>("XADD $key * _payload {").await;
    assert_eq!(acked(run(harness, |_| HandlerOutcome::ack()).await), seq![0..=100]);
    assert_eq!(harness.dead_letters().await.len(), 1);
}
