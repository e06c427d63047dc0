//! Receipts, dry runs, history, undoing and clearing.

use cuestream::Action;

use crate::support::*;

#[apply(on_all_backends)]
async fn a_receipt_has_both_cursors_the_epoch_and_every_member(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=5).await, Probe::acking());
    let apps = [harness.start_default(&probe).await, harness.start_default(&probe).await];
    harness.wait_until_drained().await;
    let receipt = harness.seek(Seek::to(RedisGroupPosition::after(ids[1])).by("on call")).await;
    let change = &receipt.change;
    assert_eq!((change.from, change.to, change.epoch.0), (ids[4], ids[1], 1));
    assert_eq!((&*change.by, receipt.history()), ("on call", harness.get_intact_history().await));
    let members = apps.each_ref().map(|app| get_health(app).member.unwrap());
    assert_eq!((sorted(receipt.confirmed), receipt.lapsed), (sorted(members.into()), vec![]));
    assert_eq!(apps.map(|app| get_health(&app).epoch.0), [1, 1]);
}

/// Handles 1 to 10, of which 4 is left waiting for a retry and 6 is a dead letter, and stops.
async fn leave_a_retry_and_a_dead_letter(harness: &TestHarness) -> Vec<EntryId> {
    let probe = Probe::answering(|delivery| match delivery.number {
        4 => HandlerOutcome::retry_after(NEVER),
        6 => HandlerOutcome::reject(),
        _ => HandlerOutcome::ack(),
    });
    let ids = harness.publish(1..=10).await;
    let app = harness.start_default(&probe).await;
    app.caught_up().await.unwrap();
    app.shutdown().await.unwrap();
    ids
}

#[apply(on_all_backends)]
async fn a_dry_run_counts_what_a_seek_overlaps_and_changes_nothing(harness: &TestHarness) {
    let ids = leave_a_retry_and_a_dead_letter(harness).await;
    harness.publish(11..=2510).await;
    let count = async |position| {
        let plan = harness.group().dry_run(position).await.unwrap();
        (plan.replayed, plan.skipped, plan.retries, plan.dead_letters)
    };
    assert_eq!(count(BEGINNING).await, (10, 0, 1, 1));
    assert_eq!(count(RedisGroupPosition::after(ids[3])).await, (6, 0, 0, 1));
    assert_eq!(count(RedisGroupPosition::after(ids[5])).await, (4, 0, 0, 0));
    assert_eq!(count(END).await, (0, 2500, 1, 1));
    assert_eq!(count(END.rewind_only()).await, (0, 0, 0, 0));
    let refused = harness.group().dry_run(RedisGroupPosition::after(EntryId::MAX)).await;
    assert!(matches!(extract_refusal(refused), Refusal::PastTheEnd { .. }));
    let info = harness.info().await;
    assert_eq!((info.cursor, info.epoch.0, info.retries, info.dead_letters), (ids[9], 0, 1, 1));
}

#[apply(on_all_backends)]
async fn a_dry_run_counts_prefetched_entries_apart_from_unread_ones(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish(1..=2000).await;
    harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 1).await;
    harness.group().pause().await.unwrap();
    let plan = harness.group().dry_run(END).await.unwrap();
    assert!(plan.prefetched > 1, "{plan:?}");
    assert_eq!(plan.prefetched + plan.skipped, 2000);
    probe.release();
}

#[apply(on_all_backends)]
async fn history_lists_every_change_in_order_with_who_asked(harness: &TestHarness) {
    let (ids, group) = (harness.publish(1..=3).await, harness.group());
    harness.create_group().await;
    let receipts = [
        group.pause().await.unwrap(),
        harness.seek(Seek::to(END).by("a \"quoted\" name, ünïcode")).await,
        group.resume().await.unwrap(),
    ];
    let history = group.history().await.unwrap();
    assert_eq!(history, receipts.map(|receipt| (harness.key.clone(), receipt.change)));
    assert_eq!((history[0].1.action, history[2].1.action), (Action::Pause, Action::Resume));
    let seek = &history[1].1;
    assert_eq!((seek.from, seek.to), (EntryId::ZERO, ids[2]));
    assert_eq!(seek.by, "a \"quoted\" name, ünïcode");
}

#[apply(on_all_backends)]
async fn undoing_a_skip_returns_to_the_earliest_entry_that_was_prefetched(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=1000).await, Probe::acking().blocking_at(100));
    harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 100).await;
    assert_eq!(harness.seek(END).await.change.dropped, Some(ids[100]));
    probe.release();
    harness.assert_deliveries(&probe, 1..=100).await;
    harness.seek(Seek::undo(None)).await;
    harness.assert_deliveries(&probe, 1..=1000).await;
}

#[apply(on_all_backends)]
async fn undoing_a_skip_returns_to_entries_that_a_stopped_instance_had_handed_back(
    harness: &TestHarness,
) {
    let probe = Probe::acking().blocking_at(100);
    harness.publish(1..=1000).await;
    let app = harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 100).await;
    app.stop();
    probe.release();
    app.stopped().await.unwrap();
    let skip = harness.seek(END).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    harness.seek(Seek::undo(skip.change.epoch)).await;
    harness.assert_deliveries(&probe, 1..=1000).await;
}

#[apply(on_all_backends)]
async fn undoing_a_rewind_cancels_the_replay_and_keeps_what_is_new(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=10).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    harness.group().pause().await.unwrap();
    harness.seek(BEGINNING).await;
    harness.publish([11]).await;
    harness.seek(Seek::undo(None)).await;
    harness.group().resume().await.unwrap();
    harness.assert_deliveries(&probe, 1..=11).await;
}

#[apply(on_all_backends)]
async fn only_a_seek_in_the_history_can_be_undone(harness: &TestHarness) {
    harness.create_group().await;
    let pause = harness.group().pause().await.unwrap().change.epoch;
    for undo in [Seek::undo(None), Seek::undo(pause), Seek::undo(pause.next())] {
        assert_eq!(extract_refusal(harness.group().seek(undo).await), Refusal::NothingToUndo);
    }
}

#[apply(on_all_backends)]
async fn a_clearing_seek_makes_dead_letters_of_the_retries_that_it_overlaps(harness: &TestHarness) {
    let ids = leave_a_retry_and_a_dead_letter(harness).await;
    let elsewhere = harness.seek(Seek::to(RedisGroupPosition::after(ids[7])).clearing()).await;
    assert_eq!((elsewhere.cleared, harness.info().await.retries), (0, 1));
    let pass_over = harness.seek(Seek::to(END).clearing()).await;
    assert_eq!((pass_over.cleared, harness.info().await.retries), (1, 0));
    assert_eq!(harness.list_dead_numbers().await, [6, 4]);
    assert_contains(&harness.dead_letters().await[1].cause, "a seek cleared");
}

#[apply(on_all_backends)]
async fn a_clearing_seek_drops_what_departed_instances_left_pending(harness: &TestHarness) {
    let hung = Probe::acking().blocking_at(3);
    harness.publish(1..=3).await;
    let app = harness.start(hung.function(harness.stream().shutdown_deadline(ms(1)))).await;
    hung.wait_for_delivery(3).await;
    app.shutdown().await.unwrap();
    assert_eq!(harness.seek(Seek::to(END).clearing()).await.cleared, 1);
    assert_eq!(harness.pending().await, []);
}

#[apply(on_all_backends)]
async fn a_clearing_seek_ends_a_retry_that_waits_in_place(harness: &TestHarness) {
    let probe = Probe::failing_once(2, HandlerOutcome::retry_after(NEVER));
    let in_place = Retry::default().destination(RetryIn::Place);
    harness.publish(1..=5).await;
    let app = harness.start(probe.function(harness.stream().retry(in_place))).await;
    wait_until("the attempt to fail", async || get_counts(&app).retried == 1).await;
    harness.seek(Seek::to(END).clearing()).await;
    harness.publish([6]).await;
    harness.assert_deliveries(&probe, [1, 2, 6]).await;
    assert_eq!(harness.list_dead_numbers().await, [2]);
}

#[apply(on_all_backends)]
async fn info_reports_lag_retries_and_dead_letters_after_a_seek_and_a_trim(harness: &TestHarness) {
    let ids = leave_a_retry_and_a_dead_letter(harness).await;
    harness.seek(RedisGroupPosition::after(ids[2])).await;
    let info = harness.info().await;
    assert_eq!((info.cursor, info.last, info.length, info.lag), (ids[2], ids[9], 10, Some(7)));
    assert_eq!((info.pending, info.retries, info.dead_letters, info.paused), (0, 1, 1, false));
    assert_eq!((info.oldest_unhandled.unwrap().0, info.consumers), (ids[3], vec![]));
    harness.source().force_trim(ids[6]).await.unwrap();
    assert_eq!(harness.info().await.lag, Some(4));
}

#[apply(on_all_backends)]
async fn undoing_a_rewind_cancels_a_replay_that_is_read_and_not_started(harness: &TestHarness) {
    let gate = Gate::default();
    let held = gate.clone();
    let probe = Probe::running(async move |delivery| {
        if delivery.repeat > 0 {
            held.wait_until_open().await;
        }
        HandlerOutcome::ack()
    });
    harness.publish(1..=2).await;
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    harness.seek(BEGINNING).await;
    probe.seen.wait_for_length(3).await;
    harness.wait_for_info("the replay to be read", |info| info.lag == Some(0)).await;
    harness.seek(Seek::undo(None)).await;
    gate.open();
    harness.assert_deliveries(&probe, [1, 2, 1]).await;
}

#[apply(on_all_backends)]
async fn undoing_a_rewind_that_skipped_nothing_skips_no_earlier_entry(harness: &TestHarness) {
    let (slow, fast) = (Probe::acking().blocking_at(10), Probe::acking());
    let ids = harness.publish(1..=500).await;
    harness.start(slow.function(harness.small_prefetch_stream())).await;
    harness.wait_for_prefetch(&slow, 10).await;
    harness.start_default(&fast).await;
    fast.wait_for_delivery(500).await;
    harness.group().pause().await.unwrap();
    harness.seek(RedisGroupPosition::after(ids[489]).rewind_only()).await;
    harness.seek(Seek::undo(None)).await;
    harness.group().resume().await.unwrap();
    slow.release();
    harness.wait_until_drained().await;
    let mut seen = sorted([slow.seen.all(), fast.seen.all()].concat());
    seen.dedup();
    assert_eq!(seen, seq![1..=500]);
}
