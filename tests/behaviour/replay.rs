//! Replaying a range without moving the live group.

use cuestream::Replay;

use crate::support::*;

async fn replay(harness: &TestHarness, probe: &Probe, range: EntryRange) -> Replay {
    harness
        .app()
        .include(probe.actor(harness.stream().retry(create_fast_retry(2))))
        .replay(range)
        .await
        .unwrap()
}

#[apply(on_all_backends)]
async fn a_range_is_replayed_in_order_and_the_live_group_is_untouched(harness: &TestHarness) {
    let (live, probe) = (Probe::acking(), Probe::acking().blocking_at(30));
    let ids = harness.publish(1..=500).await;
    harness.start_default(&live).await;
    let replay = replay(harness, &probe, EntryRange::all().from(ids[9]).through(ids[99])).await;
    wait_until("its progress", async || replay.progress().handled == 20).await;
    assert_eq!(replay.progress().total, 91);
    probe.release();
    replay.completed().await.unwrap();
    assert_eq!(
        replay.address::<ProbeActor>().unwrap().send(GetApplied).await.unwrap(),
        seq![10..=100]
    );
    let summary = replay.finish().await.unwrap();
    assert_eq!(
        (summary.progress.handled, summary.history),
        (91, harness.get_intact_history().await)
    );

    harness.assert_deliveries(&live, 1..=500).await;
    assert_eq!(harness.info().await.epoch.0, 0);
    assert_eq!(harness.source().groups().await.unwrap(), [GROUP]);
}

#[apply(on_all_backends)]
async fn a_range_of_times_includes_its_start_and_not_its_end(harness: &TestHarness) {
    harness.publish_timed([2, 4, 6, 8]).await;
    let cases: [(_, _, &[u32]); 6] = [
        (4, 8, &[4, 6]),
        (3, 7, &[4, 6]),
        (0, 99, &[2, 4, 6, 8]),
        (5, 6, &[]),
        (9, 99, &[]),
        (6, 3, &[]),
    ];
    for (since, until, expected) in cases {
        let probe = Probe::acking();
        let range =
            EntryRange::all().since(TestHarness::second(since)).until(TestHarness::second(until));
        let summary = replay(harness, &probe, range).await.finish().await.unwrap();
        assert_eq!(probe.seen.all(), expected);
        assert_eq!(summary.progress.total, expected.len() as u64);
    }
}

#[apply(on_all_backends)]
async fn an_open_range_ends_at_the_entry_that_was_last_when_it_began(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish(1..=50).await;
    let replay = replay(harness, &probe, EntryRange::all()).await;
    harness.publish(51..=60).await;
    probe.release();
    replay.finish().await.unwrap();
    assert_eq!(probe.seen.all(), seq![1..=50]);
}

#[apply(on_all_backends)]
async fn a_replays_failures_are_in_its_summary_and_not_in_the_live_dead_letters(
    harness: &TestHarness,
) {
    let probe =
        Probe::answering(|delivery| if delivery.number == 2 { Err("bad") } else { Ok(()) }.into());
    let ids = harness.publish(1..=3).await;
    harness.create_group().await;
    let summary = replay(harness, &probe, EntryRange::all()).await.finish().await.unwrap();
    assert_eq!(probe.seen.all(), [1, 2, 2, 3]);
    assert_eq!((summary.progress.handled, summary.progress.failed), (2, 1));
    assert_eq!((summary.failures[0].id, &*summary.failures[0].cause), (ids[1], "bad"));
    assert_eq!(harness.dead_letters().await, []);
}

#[apply(on_all_backends)]
async fn a_replay_reports_when_the_start_of_its_range_was_trimmed(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=5).await, Probe::acking());
    harness.source().trim(ids[2]).await.unwrap();
    let summary =
        replay(harness, &probe, EntryRange::all().from(ids[0])).await.finish().await.unwrap();
    assert_eq!(probe.seen.all(), [3, 4, 5]);
    assert_eq!(summary.history, harness.get_history_after_trim().await);
}

#[apply(on_all_backends)]
async fn a_replay_that_is_dropped_removes_its_group(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish(1..=5).await;
    drop(replay(harness, &probe, EntryRange::all()).await);
    probe.release();
    wait_until("its group to go", async || harness.source().groups().await.unwrap().is_empty())
        .await;
    assert!(probe.seen.all().len() <= 1);
}

#[apply(on_all_backends)]
async fn a_replay_covers_every_partition_and_refuses_a_missing_stream(harness: &TestHarness) {
    let (probe, stream) = (Probe::acking(), harness.stream().partitions(16));
    let missing =
        harness.app().include(probe.function(harness.stream())).replay(EntryRange::all()).await;
    assert!(matches!(missing, Err(Error::NoSuchStream(_))));

    let publisher = harness.broker.publisher(stream.clone()).partition_by(u32::to_string);
    publisher.publish_batch(&seq![1..=8]).await.unwrap();
    let replay = harness.app().include(probe.function(stream)).replay(EntryRange::all()).await;
    assert_eq!(replay.unwrap().finish().await.unwrap().progress.handled, 8);
    assert_eq!(sorted(probe.seen.all()), seq![1..=8]);
}

#[apply(on_all_backends)]
async fn a_replay_ends_although_every_entry_fails(harness: &TestHarness) {
    let probe = Probe::answering(|_| HandlerOutcome::retry());
    harness.publish(1..=30).await;
    let summary = replay(harness, &probe, EntryRange::all()).await.finish().await.unwrap();
    assert_eq!((summary.progress.failed, probe.seen.all().len()), (30, 60));
}

#[apply(on_all_backends)]
async fn a_replay_over_a_deleted_entry_does_not_report_whole_history(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=5).await, Probe::acking());
    harness.command::<()>(&format!("XDEL $key {}", ids[2])).await;
    let summary =
        replay(harness, &probe, EntryRange::all().from(ids[0])).await.finish().await.unwrap();
    assert_eq!(probe.seen.all(), [1, 2, 4, 5]);
    assert_eq!(summary.history, harness.get_history_after_trim().await);
}
