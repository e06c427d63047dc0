//! Listing, resending and purging what could not be handled.

use std::time::SystemTime;

use crate::support::*;

/// Publishes `1..=count`, and starts a handler that rejects each entry once.
async fn reject_all(harness: &TestHarness, count: u32) -> (Probe, Vec<EntryId>) {
    let probe = Probe::answering(|delivery| match (delivery.repeat, delivery.number % 2) {
        (0, 0) => HandlerOutcome::reject().because("It is EVEN"),
        (0, _) => HandlerOutcome::reject().because("It is odd"),
        _ => HandlerOutcome::ack(),
    });
    let ids = harness.publish(1..=count).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    (probe, ids)
}

#[apply(on_all_backends)]
async fn an_undecodable_entry_keeps_its_bytes_and_does_not_affect_other_entries(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    let fields: [(&[u8], &[u8]); 3] = [(b"_payload", b"\xff\0"), (b"\xfe", b""), (b"\xfe", b"2")];
    let bad = RawEntry::from_iter(fields);
    harness.publish([1]).await;
    let id = harness.broker.publisher(&harness.key).publish(&bad).await.unwrap();
    harness.publish([3]).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, [1, 3]).await;
    let [letter] = &harness.dead_letters().await[..] else { panic!("not one dead letter") };
    assert_eq!((letter.id, &letter.entry, letter.group.name()), (id, &bad, GROUP));
    assert_contains(&letter.cause, "cannot be decoded");
}

#[apply(on_all_backends)]
async fn an_entry_with_ten_thousand_fields_is_retried_and_dead_lettered_whole(
    harness: &TestHarness,
) {
    let padding = (0..10_000).map(|index| (index.to_string(), "x"));
    let wide = RawEntry::from_iter(padding.chain([("_payload".into(), "1")]));
    for destination in [RetryIn::RetryStream, RetryIn::SourceStream] {
        let (harness, probe) =
            (harness.create_sibling(), Probe::answering(|_| HandlerOutcome::retry()));
        harness.broker.publisher(&harness.key).publish(&wide).await.unwrap();
        harness
            .start(
                probe.function(
                    harness.stream().retry(create_fast_retry(2).destination(destination)),
                ),
            )
            .await;
        harness.wait_for_info("the dead letter", |info| info.dead_letters == 1).await;
        assert!(harness.dead_letters().await[0].entry == wide);
        assert_eq!(probe.seen.all(), [1, 1]);
    }
}

#[apply(on_all_backends)]
async fn a_filter_selects_by_id_cause_time_and_count(harness: &TestHarness) {
    let (_, ids) = reject_all(harness, 6).await;
    let select = async |filter| -> Vec<u32> {
        let letters = harness.group().dead_letters(filter).collect().await.unwrap();
        letters.iter().map(|letter| parse_number(&letter.entry)).collect()
    };
    let (all, tomorrow) = (DeadLetterFilter::all, SystemTime::now() + NEVER);
    assert_eq!(select(all()).await, seq![1..=6]);
    assert_eq!(select(all().ids([ids[4], ids[1]])).await, [2, 5]);
    assert_eq!(select(all().cause("even")).await, [2, 4, 6]);
    assert_eq!(select(all().cause("even").limit(2)).await, [2, 4]);
    assert_eq!(select(all().until(tomorrow)).await, seq![1..=6]);
    assert_eq!(select(all().since(tomorrow)).await, seq![]);
    assert_eq!(select(all().ids([])).await, seq![]);
}

#[apply(on_all_backends)]
async fn a_redrive_reaches_only_its_own_group(harness: &TestHarness) {
    let (probe, _) = reject_all(harness, 600).await;
    let letters = harness.group().dead_letters(DeadLetterFilter::all());
    assert_eq!(letters.redrive().await.unwrap(), 600);
    harness.assert_deliveries(&probe, seq![1..=600, 1..=600]).await;
    assert_eq!(letters.redrive().await.unwrap(), 0);
    assert_eq!(harness.read_numbers().await, seq![1..=600]);
}

#[apply(on_all_backends)]
async fn a_redriven_entry_has_its_id_and_fresh_attempts(harness: &TestHarness) {
    let (ids, probe) = (harness.publish([1]).await, Probe::answering(|_| HandlerOutcome::retry()));
    harness.start(probe.function(harness.stream().retry(create_fast_retry(2)))).await;
    harness.wait_until_drained().await;
    assert_eq!(harness.group().dead_letters(DeadLetterFilter::all()).redrive().await.unwrap(), 1);
    harness.assert_deliveries(&probe, [1; 4]).await;
    let [letter] = &harness.dead_letters().await[..] else { panic!("not one dead letter") };
    assert_eq!((letter.id, letter.attempts), (ids[0], 2));
}

#[apply(on_all_backends)]
async fn two_redrives_at_once_send_each_letter_once(harness: &TestHarness) {
    let (probe, _) = reject_all(harness, 20).await;
    let (letters, group) = (harness.dead_letters().await, harness.group());
    let (first, second) = tokio::join!(group.redrive(&letters), group.redrive(&letters));
    assert_eq!(first.unwrap() + second.unwrap(), 20);
    harness.assert_deliveries(&probe, seq![1..=20, 1..=20]).await;
}

#[apply(on_all_backends)]
async fn a_purge_removes_only_what_is_selected(harness: &TestHarness) {
    let (probe, _) = reject_all(harness, 6).await;
    let even = harness.group().dead_letters(DeadLetterFilter::all().cause("even"));
    assert_eq!(even.purge().await.unwrap(), 3);
    assert_eq!(harness.list_dead_numbers().await, [1, 3, 5]);
    harness.assert_deliveries(&probe, 1..=6).await;
}
