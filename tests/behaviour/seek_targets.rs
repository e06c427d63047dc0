//! Where a group begins, and where each position leads.

use std::time::SystemTime;

use crate::support::*;

#[apply(on_all_backends)]
async fn a_new_group_begins_at_the_oldest_entry_and_a_restart_does_not_move_it(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    harness.publish(1..=3).await;
    let app = harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    app.shutdown().await.unwrap();
    harness.publish(4..=5).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 1..=5).await;
    assert_eq!(harness.group().history().await.unwrap(), []);
}

#[apply(on_all_backends)]
async fn stream_start_applies_only_to_a_group_that_does_not_exist(harness: &TestHarness) {
    let (probe, stream) = (Probe::acking(), harness.stream().stream_start(StreamStart::End));
    harness.publish(1..=3).await;
    harness.start(probe.function(stream.clone())).await.shutdown().await.unwrap();
    harness.publish(4..=5).await;
    harness.start(probe.function(stream)).await;
    harness.assert_deliveries(&probe, 4..=5).await;
}

#[apply(on_all_backends)]
async fn start_at_moves_the_group_on_every_start(harness: &TestHarness) {
    let ids = harness.publish(1..=5).await;
    let after_three = RedisGroupPosition::after(ids[2]);
    for (position, expected) in [(after_three, 4..6), (after_three, 4..6), (BEGINNING, 1..6)] {
        let probe = Probe::acking();
        let app = harness.start(probe.function(harness.stream()).start_at(position)).await;
        harness.assert_deliveries(&probe, expected).await;
        app.shutdown().await.unwrap();
    }
    let probe = Probe::acking();
    harness.publish(6..=7).await;
    harness.start(probe.function(harness.stream()).start_at(END)).await;
    harness.publish([8]).await;
    harness.assert_deliveries(&probe, [8]).await;
}

#[apply(on_all_backends)]
async fn start_at_a_position_that_is_refused_keeps_the_app_from_starting(harness: &TestHarness) {
    let past_the_end = RedisGroupPosition::after(harness.publish([1]).await[0].next());
    let app =
        harness.app().include(Probe::acking().function(harness.stream()).start_at(past_the_end));
    assert!(matches!(extract_refusal(app.start().await), Refusal::PastTheEnd { .. }));
}

#[apply(on_all_backends)]
async fn an_app_starts_before_its_stream_exists(harness: &TestHarness) {
    for position in [BEGINNING, END, RedisGroupPosition::at_time(TestHarness::second(5))] {
        let (harness, probe) = (harness.create_sibling(), Probe::acking());
        let app = harness.start(probe.function(harness.stream()).start_at(position)).await;
        app.caught_up().await.unwrap();
        harness.publish(1..=2).await;
        harness.assert_deliveries(&probe, 1..=2).await;
    }
}

#[apply(on_all_backends)]
async fn after_an_id_is_the_next_entry_and_at_a_time_includes_that_moment(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish_timed([2, 4, 6, 8]).await;
    harness.start(probe.function(harness.stream().stream_start(StreamStart::End))).await;
    let after = |second| RedisGroupPosition::after(EntryId::first_at(TestHarness::second(second)));
    let at = |second| RedisGroupPosition::at_time(TestHarness::second(second));
    let cases: [(_, &[u32]); 7] = [
        (after(4), &[6, 8]),
        (after(5), &[6, 8]),
        (after(8), &[]),
        (at(4), &[4, 6, 8]),
        (at(5), &[6, 8]),
        (at(0), &[2, 4, 6, 8]),
        (at(9), &[]),
    ];
    for (position, expected) in cases {
        let before = probe.seen.all();
        harness.seek(position).await;
        harness.assert_deliveries(&probe, [&before, expected].concat()).await;
    }
}

#[apply(on_all_backends)]
async fn a_time_after_the_last_entry_hides_nothing_that_is_added_later(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish_timed([1]).await;
    harness.create_group().await;
    harness.seek(RedisGroupPosition::at_time(TestHarness::second(100)).allow_skip()).await;
    harness.publish_timed([2]).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, [2]).await;
}

#[apply(on_all_backends)]
async fn a_target_past_the_end_or_in_the_future_is_refused_and_moves_nothing(
    harness: &TestHarness,
) {
    let last = harness.publish(1..=3).await[2];
    harness.create_group().await;
    let past_the_end = harness.group().seek(RedisGroupPosition::after(last.next())).await;
    assert_eq!(extract_refusal(past_the_end), Refusal::PastTheEnd { id: last.next(), last });
    let tomorrow =
        harness.group().seek(RedisGroupPosition::at_time(SystemTime::now() + NEVER)).await;
    assert!(matches!(extract_refusal(tomorrow), Refusal::InTheFuture { .. }));
    let info = harness.info().await;
    assert_eq!((info.cursor, info.epoch.0), (EntryId::ZERO, 0));
}

#[apply(on_all_backends)]
async fn a_receipt_reports_that_history_is_missing_only_if_the_target_lies_before_it(
    harness: &TestHarness,
) {
    let ids = harness.publish(1..=10).await;
    harness.create_group().await;
    harness.source().force_trim(ids[5]).await.unwrap();
    let trimmed = harness.seek(RedisGroupPosition::after(ids[1])).await;
    assert_eq!(trimmed.history(), History::Missing);
    assert_eq!(
        harness.seek(RedisGroupPosition::after(ids[5])).await.history(),
        harness.get_intact_history().await
    );
    assert_eq!(harness.seek(END).await.history(), History::Whole);
}

#[apply(on_all_backends)]
async fn a_rewind_only_seek_never_moves_forward(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(20);
    harness.publish(1..=2000).await;
    harness.start_default(&probe).await;
    harness.wait_for_prefetch(&probe, 20).await;
    let change = harness.seek(END.rewind_only()).await.change;
    assert_eq!(change.to, change.from);
    probe.release();
    harness.assert_deliveries(&probe, 1..=2000).await;
}

#[apply(on_redis)]
async fn a_cursor_that_is_set_by_another_client_is_followed(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish(1..=5).await;
    harness.start(probe.function(harness.stream().block(ms(20)))).await;
    harness.wait_until_drained().await;
    harness.command::<()>(&format!("XGROUP SETID $key {GROUP} 0")).await;
    harness.assert_deliveries(&probe, seq![1..=5, 1..=5]).await;
}

#[apply(on_all_backends)]
async fn a_seek_to_a_time_skips_only_with_allow_skip(harness: &TestHarness) {
    let (probe, position) = (Probe::acking(), RedisGroupPosition::at_time(TestHarness::second(4)));
    harness.publish_timed(1..=6).await;
    harness.create_group().await;
    assert_contains(extract_refusal(harness.group().seek(position).await), "allow_skip()");
    assert_contains(extract_refusal(harness.group().dry_run(position).await), "entry 1000-0");
    let start =
        harness.app().include(probe.function(harness.stream().start_at(position))).start().await;
    assert_contains(extract_refusal(start), "allow_skip()");
    assert_eq!((harness.info().await.lag, harness.info().await.epoch.0), (Some(6), 0));

    harness.seek(position.allow_skip()).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, 4..=6).await;
}

#[apply(on_all_backends)]
async fn a_seek_to_a_time_does_not_drop_prefetched_entries_before_it(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish_timed(1..=2).await;
    let app = harness.start_default(&probe).await;
    wait_until("both entries to be read", async || get_health(&app).held == 2).await;
    harness.seek(RedisGroupPosition::at_time(TestHarness::second(3))).await;
    probe.release();
    harness.assert_deliveries(&probe, [1, 2]).await;
}

#[apply(on_all_backends)]
async fn a_seek_to_an_id_delivers_that_entry_next(harness: &TestHarness) {
    let (probe, ids) = (Probe::acking(), harness.publish(1..=5).await);
    harness.create_group().await;
    let past_the_end = harness.group().seek(RedisGroupPosition::at(ids[4].next())).await;
    assert_eq!(
        extract_refusal(past_the_end),
        Refusal::PastTheEnd { id: ids[4].next(), last: ids[4] }
    );
    harness.seek(RedisGroupPosition::at(ids[3])).await;
    harness.start_default(&probe).await;
    harness.assert_deliveries(&probe, [4, 5]).await;
}

#[apply(on_all_backends)]
async fn a_seek_to_the_end_succeeds_when_the_last_id_is_the_greatest_possible(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    harness.start_default(&probe).await;
    harness.group().pause().await.unwrap();
    harness.publisher().publish(&1).id(EntryId::MAX).await.unwrap();
    assert_eq!(harness.seek(END).await.change.to, EntryId::MAX);
    harness.group().resume().await.unwrap();
    assert_eq!(harness.group().info_within(u64::MAX).await.unwrap().lag, Some(0));
    harness.assert_deliveries(&probe, []).await;
}

#[apply(on_all_backends)]
async fn info_within_accepts_the_largest_budget(harness: &TestHarness) {
    harness.publish_timed(1..=9).await;
    harness.create_group().await;
    harness.seek(RedisGroupPosition::after(EntryId::first_at(TestHarness::second(4)))).await;
    assert_eq!(harness.group().info_within(u64::MAX).await.unwrap().lag, Some(5));
}
