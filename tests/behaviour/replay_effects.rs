//! A replay need not repeat effects: `IsReplay`, `without_follow_ups`, redrives and `pause_and_wait`.

use std::pin::pin;

use futures_util::FutureExt;

use crate::support::*;

/// Publishes a receipt for each entry, and logs those that are replays. It rejects the first
/// delivery of each number in `rejected`.
fn create_probe(receipts: &TestHarness, rejected: &'static [u32]) -> (Probe, Log<u32>) {
    let (publisher, replays) = (receipts.publisher(), Log::default());
    let log = replays.clone();
    let probe = Probe::answering(move |delivery| {
        log.extend(delivery.context(keys::IsReplay).then_some(delivery.number));
        match delivery.repeat == 0 && rejected.contains(&delivery.number) {
            true => HandlerOutcome::reject(),
            false => HandlerOutcome::ack_and_publish([publisher
                .publish(&delivery.number)
                .follow_up()
                .unwrap()]),
        }
    });
    (probe, replays)
}

#[apply(on_all_backends)]
async fn only_entries_that_were_handled_are_replays(harness: &TestHarness) {
    let (probe, replays) = create_probe(&harness.create_sibling(), &[5]);
    harness.publish(1..=3).await;
    let stream = || harness.stream().stream_start(StreamStart::End);
    let app = harness.start(probe.function(stream())).await;
    harness.publish(4..=6).await;
    harness.wait_until_drained().await;
    app.shutdown().await.unwrap();
    harness.publish(7..=9).await;
    harness.seek(END).await;
    harness.start(probe.function(stream())).await;
    harness.publish(10..=11).await;
    harness.wait_until_drained().await;
    assert_eq!(replays.all(), [0; 0]);

    // The group began after 3, dead-lettered 5, and skipped 7 to 9.
    harness.seek(BEGINNING).await;
    harness.publish([12]).await;
    harness.wait_until_drained().await;
    assert_eq!(replays.all(), [4, 6, 10, 11]);
    harness.seek(BEGINNING).await;
    harness.wait_until_drained().await;
    assert_eq!(replays.all()[4..], seq![1..=12]);
}

#[apply(on_all_backends)]
async fn a_seek_without_follow_ups_publishes_each_once_across_a_restart(harness: &TestHarness) {
    let receipts = harness.create_sibling();
    let (probe, _) = create_probe(&receipts, &[4]);
    harness.publish(1..=6).await;
    harness.create_group().await;
    assert!(!harness.group().dry_run(BEGINNING).await.unwrap().has_follow_ups);
    let app = harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    assert!(harness.group().dry_run(BEGINNING).await.unwrap().has_follow_ups);
    app.shutdown().await.unwrap();

    harness.seek(Seek::to(BEGINNING).without_follow_ups()).await;
    harness.publish(7..=8).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, seq![1..=6, 1..=8]).await;
    assert_eq!(receipts.read_numbers().await, [1, 2, 3, 5, 6, 4, 7, 8]);

    harness.seek(BEGINNING).await;
    harness.wait_until_drained().await;
    assert_eq!(receipts.read_numbers().await[8..], seq![1..=8]);
}

#[apply(on_all_backends)]
async fn a_batch_keeps_the_follow_ups_of_its_new_entries(harness: &TestHarness) {
    let receipts = harness.create_sibling();
    let publisher = receipts.publisher();
    let handler = Subscription::batch_function(harness.stream(), move |batch: Batch<u32>| {
        std::future::ready(HandlerOutcome::ack_and_publish(
            batch.iter().map(|number| publisher.publish(number).follow_up().unwrap()),
        ))
    });
    harness.publish(1..=5).await;
    harness.start(handler).await;
    harness.wait_until_drained().await;
    harness.group().pause().await.unwrap();
    harness.publish(6..=9).await;
    harness.seek(Seek::to(BEGINNING).without_follow_ups()).await;
    harness.group().resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(receipts.read_numbers().await, seq![1..=9]);
}

#[apply(on_all_backends)]
async fn entries_that_were_acked_after_a_pending_one_are_replays(harness: &TestHarness) {
    let (gate, replays) = (Gate::default(), Log::default());
    let (blocker, log) = (gate.clone(), replays.clone());
    let probe = Probe::running(async move |delivery| {
        log.extend(delivery.context(keys::IsReplay).then_some(delivery.number));
        if [3, 4, 17].contains(&delivery.number) {
            blocker.wait_until_open().await;
        }
        HandlerOutcome::ack()
    });
    harness.publish(1..=30).await;
    harness.start(probe.function(harness.stream().workers(4))).await;
    harness.wait_for_info("the other acks", |info| (info.lag, info.pending) == (Some(0), 3)).await;
    harness.seek(Seek::to(BEGINNING).without_follow_ups()).await;
    gate.open();
    harness.wait_until_drained().await;
    assert_eq!(sorted(replays.all()), seq![1..=2, 5..=16, 18..=30]);
}

#[apply(on_all_backends)]
async fn in_a_view_entries_are_replays_until_it_has_caught_up(harness: &TestHarness) {
    let (probe, replays) = create_probe(&harness.create_sibling(), &[]);
    harness.publish(1..=5).await;
    harness.start(probe.actor(harness.stream()).view()).await.caught_up().await.unwrap();
    harness.publish([6]).await;
    probe.wait_for_delivery(6).await;
    harness.wait_until_drained().await;
    assert_eq!(replays.all(), seq![1..=5]);
}

#[apply(on_all_backends)]
async fn a_redrive_leaves_out_what_a_replay_has_handled(harness: &TestHarness) {
    let (probe, _) = create_probe(&harness.create_sibling(), &[2, 5]);
    let ids = harness.publish(1..=6).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    harness.seek(RedisGroupPosition::after(ids[2])).await;
    harness.wait_until_drained().await;
    assert_eq!(
        Vec::from_iter(harness.dead_letters().await.iter().map(|it| it.is_replayed)),
        [false, true]
    );

    assert_eq!(harness.group().dead_letters(DeadLetterFilter::all()).redrive().await.unwrap(), 1);
    harness.assert_deliveries(&probe, seq![1..=6, 4..=6, [2]]).await;
    assert_eq!(harness.list_dead_numbers().await, [5]);
}

#[apply(on_all_backends)]
async fn pause_and_wait_returns_once_running_deliveries_are_settled(harness: &TestHarness) {
    let (probe, group) = (Probe::acking().blocking_at(3), harness.group());
    let ids = harness.publish(1..=10).await;
    let app = harness.start_default(&probe).await;
    probe.wait_for_delivery(3).await;
    let mut pause = pin!(group.pause_and_wait());
    tokio::select! {
        _ = &mut pause => panic!("it returned while a delivery was running"),
        () = async {
            wait_until("the pause", async || get_health(&app).status == Status::Paused).await;
            harness.group().pause().await.unwrap();
        } => {}
    }
    assert!(pause.as_mut().now_or_never().is_none());
    probe.release();
    pause.await.unwrap();
    assert!(harness.pending().await.iter().all(|id| *id > ids[2]));
    assert_eq!(probe.seen.all(), [1, 2, 3]);
}

#[apply(on_all_backends)]
async fn a_dead_letter_is_no_replay_after_a_forward_seek_or_a_purge(harness: &TestHarness) {
    let receipts = harness.create_sibling();
    let (probe, replays) = create_probe(&receipts, &[2, 4]);
    let list_letters = || harness.group().dead_letters(DeadLetterFilter::all());
    harness.publish(1..=3).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    harness.seek(END).await;
    assert_eq!(list_letters().redrive().await.unwrap(), 1);
    harness.assert_deliveries(&probe, seq![1..=3, [2]]).await;
    assert_eq!(replays.all(), [0; 0]);

    harness.publish(4..=5).await;
    harness.wait_until_drained().await;
    assert_eq!(list_letters().purge().await.unwrap(), 1);
    harness.seek(Seek::to(BEGINNING).without_follow_ups()).await;
    harness.wait_until_drained().await;
    assert_eq!(receipts.read_numbers().await, [1, 3, 2, 5, 4]);
}

#[apply(on_all_backends)]
async fn a_batch_has_only_replays_or_none(harness: &TestHarness) {
    let batches = Log::default();
    let log = batches.clone();
    let handler = Subscription::batch_function(harness.stream(), move |batch: Batch<u32>| {
        log.extend([batch.context(keys::Each(keys::IsReplay))]);
        std::future::ready(HandlerOutcome::ack())
    });
    harness.publish(1..=5).await;
    harness.start(handler).await;
    harness.wait_until_drained().await;
    harness.group().pause().await.unwrap();
    harness.publish(6..=9).await;
    harness.seek(BEGINNING).await;
    harness.group().resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(batches.all().concat().iter().filter(|is_replay| **is_replay).count(), 5);
    assert!(batches.all().iter().all(|batch| batch.iter().all(|it| *it == batch[0])));
}

#[apply(on_all_backends)]
async fn a_view_keeps_the_follow_ups_of_entries_that_arrive_during_its_rebuild(
    harness: &TestHarness,
) {
    let receipts = harness.create_sibling();
    let (probe, _) = create_probe(&receipts, &[]);
    harness.publish(1..=5).await;
    receipts.publish([0]).await;
    let app = harness.start(probe.actor(harness.stream()).view()).await;
    wait_until("five receipts", async || receipts.read_numbers().await.contains(&5)).await;
    let group = app.group(&harness.key, GROUP).unwrap();
    group.pause_and_wait().await.unwrap();
    harness.publish(6..=9).await;
    group.seek(Seek::to(BEGINNING).without_follow_ups()).await.unwrap();
    group.resume().await.unwrap();
    wait_until("the last receipt", async || receipts.read_numbers().await.contains(&9)).await;
    assert_eq!(receipts.read_numbers().await, seq![0..=9]);
}
