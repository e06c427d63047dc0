//! One logical stream over several keys.

use crate::support::*;

const COUNT: u32 = 4;

fn stream(harness: &TestHarness) -> RedisStream {
    harness.stream().partitions(COUNT)
}

/// Routes by the last digit. The ten digits reach all four partitions.
fn publisher(harness: &TestHarness) -> Publisher<u32> {
    harness.broker.publisher(stream(harness)).partition_by(|number: &u32| (number % 10).to_string())
}

async fn publish(harness: &TestHarness, numbers: impl IntoIterator<Item = u32>) -> Vec<EntryId> {
    publisher(harness).publish_batch(&Vec::from_iter(numbers)).await.unwrap()
}

/// Each key's numbers, in the order in which they came.
fn sort_by_key(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_by_key(|number| number % 10);
    numbers
}

/// A read that was in flight at a pause may still bring entries, which then wait unstarted.
fn count_unhandled(info: &cuestream::GroupInfo) -> u64 {
    info.lag.unwrap() + info.pending
}

/// Waits until the apps read these numbers of partitions, in any order.
async fn wait_for_assignment(apps: &[&Running], shares: &[usize]) {
    let share = |app: &&Running| {
        app.health().subscriptions.iter().filter(|each| each.status == Status::Running).count()
    };
    wait_until("a fair share", async || sorted(apps.iter().map(share).collect()) == shares).await;
}

#[apply(on_all_backends)]
async fn an_entry_goes_to_the_crc32_of_its_key_modulo_the_count(harness: &TestHarness) {
    // The published check values of CRC-32 for these texts.
    let keys = [("123456789", 0xCBF4_3926_u32), ("a", 0xE8B7_BE43), ("abc", 0x3524_41C2), ("", 0)];
    let publisher = harness.broker.publisher(harness.stream().partitions(7));
    for (key, crc) in keys {
        publisher.publish(&crc).key(key).await.unwrap();
        assert!(
            harness
                .create_for_key(format!("{}:{}", harness.key, crc % 7))
                .read_numbers()
                .await
                .contains(&crc)
        );
    }
    assert_eq!(harness.source().partitions().await.unwrap(), Some(7));
    assert_eq!(harness.read_numbers().await.len(), 4);
    assert_contains(publisher.publish(&1).await.unwrap_err(), "add .key(..) or partition_by(..)");
}

#[apply(on_all_backends)]
async fn partitions_are_rebalanced_as_instances_come_and_go_and_each_key_keeps_its_order(
    harness: &TestHarness,
) {
    let probe = Probe::acking();
    let start = async || harness.start(probe.function(stream(harness))).await;
    let (done, mut last) = (Gate::default(), 0);
    let produce = async {
        while !done.is_open() {
            publish(harness, last + 1..=last + 10).await;
            last += 10;
            probe.wait_for_delivery(last).await;
            tokio::time::sleep(ms(2)).await;
        }
    };
    let restart_instances = async {
        let first = start().await;
        wait_for_assignment(&[&first], &[4]).await;
        let second = start().await;
        wait_for_assignment(&[&first, &second], &[2, 2]).await;
        let third = start().await;
        wait_for_assignment(&[&first, &second, &third], &[1, 1, 2]).await;
        first.shutdown().await.unwrap();
        wait_for_assignment(&[&second, &third], &[2, 2]).await;
        done.open();
    };
    tokio::join!(produce, restart_instances);
    harness.wait_until_drained().await;
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![1..=last]));
}

#[apply(on_all_backends)]
async fn a_partition_changes_owner_only_after_its_running_delivery(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(100);
    publish(harness, 1..=400).await;
    let first = harness.start(probe.function(stream(harness))).await;
    let held = |seen: &[u32]| seen.iter().filter(|number| **number >= 100).count();
    probe.seen.wait_until(|seen| held(seen) == 4).await;
    let second = harness.start(probe.function(stream(harness))).await;
    // The barriers show that both instances know of each other.
    harness.group().pause().await.unwrap();
    harness.group().resume().await.unwrap();
    assert_eq!(held(&probe.seen.all()), 4);
    probe.release();
    wait_for_assignment(&[&first, &second], &[2, 2]).await;
    harness.wait_until_drained().await;
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![1..=400]));
}

#[apply(on_all_backends)]
async fn pause_lag_and_seek_cover_all_partitions(harness: &TestHarness) {
    let (probe, group) = (Probe::acking(), harness.group());
    publish(harness, 1..=20).await;
    harness.start(probe.function(stream(harness))).await;
    harness.wait_until_drained().await;
    assert_eq!(group.pause().await.unwrap().partitions.len(), 4);
    assert_eq!(group.dry_run(BEGINNING).await.unwrap().replayed, 20);
    harness.seek(BEGINNING).await;
    let info = harness.info().await;
    assert_eq!((count_unhandled(&info), info.length, info.partitions.len()), (20, 20, 4));
    assert!(info.partitions.iter().all(|part| part.paused && count_unhandled(part) > 0));

    harness.seek(END).await;
    publish(harness, 21..=30).await;
    group.resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![1..=30]));
}

#[apply(on_all_backends)]
async fn a_seek_to_a_time_moves_every_partition_and_one_to_an_id_is_refused(harness: &TestHarness) {
    let (probe, publisher) = (Probe::acking(), publisher(harness));
    let timed =
        |number| publisher.publish(&number).id(EntryId::first_at(TestHarness::second(number)));
    let ids = publisher.send_batch((1..=40).map(timed)).await.unwrap();
    harness.start(probe.function(stream(harness).stream_start(StreamStart::End))).await;
    let by_id = harness.group().seek(RedisGroupPosition::after(ids[0])).await;
    assert_eq!(extract_refusal(by_id), Refusal::IdOnPartitions);
    harness.seek(RedisGroupPosition::at_time(TestHarness::second(15))).await;
    harness.wait_until_drained().await;
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![15..=40]));
}

#[apply(on_all_backends)]
async fn a_handlers_own_position_rewinds_only_its_partition(harness: &TestHarness) {
    let probe = Probe::running(async |delivery| {
        if delivery.is_first_of(15) {
            delivery.rewind().await.unwrap();
        }
        HandlerOutcome::ack()
    });
    publish(harness, 1..=40).await;
    harness.start(probe.function(stream(harness))).await;
    probe.seen.wait_for_length(41).await;
    harness.wait_until_drained().await;
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![1..=15, 15..=40]));
    assert_eq!(harness.group().history().await.unwrap().len(), 1);
}

#[apply(on_all_backends)]
async fn undoing_a_skip_of_all_partitions_loses_nothing_though_one_was_moved_alone(
    harness: &TestHarness,
) {
    let probe = Probe::running(async |delivery| {
        if delivery.is_first_of(5) {
            delivery.rewind().await.unwrap();
        }
        HandlerOutcome::ack()
    });
    publish(harness, 1..=10).await;
    harness.start(probe.function(stream(harness))).await;
    probe.seen.wait_for_length(11).await;
    harness.wait_until_drained().await;
    harness.group().pause().await.unwrap();
    publish(harness, 11..=30).await;
    let skip = harness.seek(END).await;
    harness.seek(Seek::undo(skip.change.epoch)).await;
    harness.group().resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![1..=5, 5..=30]));
}

#[apply(on_all_backends)]
async fn undoing_a_seek_of_one_partition_leaves_the_others_where_they_are(harness: &TestHarness) {
    publish(harness, 1..=10).await;
    harness.start(Probe::acking().function(stream(harness))).await;
    harness.wait_until_drained().await;
    harness.group().pause().await.unwrap();
    harness.seek(BEGINNING).await;
    let first = harness.broker.group(format!("{}:0", harness.key), GROUP);
    first.seek(END).await.unwrap();
    assert_eq!(harness.seek(Seek::undo(None)).await.partitions.len(), 1);
    assert_eq!(count_unhandled(&harness.info().await), 10);
}

#[apply(on_all_backends)]
async fn a_view_has_caught_up_only_once_it_has_every_partition(harness: &TestHarness) {
    let probe = Probe::acking();
    publish(harness, 1..=40).await;
    harness.start(probe.actor(stream(harness)).view()).await.caught_up().await.unwrap();
    assert_eq!(sort_by_key(probe.seen.all()), sort_by_key(seq![1..=40]));
}

#[apply(on_all_backends)]
async fn dead_letters_of_all_partitions_are_listed_and_redriven_as_one(harness: &TestHarness) {
    let probe = Probe::answering(|delivery| match delivery.repeat {
        0 => HandlerOutcome::reject(),
        _ => HandlerOutcome::ack(),
    });
    publish(harness, 1..=10).await;
    harness.start(probe.function(stream(harness))).await;
    harness.wait_until_drained().await;
    assert_eq!(sorted(harness.list_dead_numbers().await), seq![1..=10]);
    assert_eq!(harness.group().dead_letters(DeadLetterFilter::all()).redrive().await.unwrap(), 10);
    harness.wait_until_drained().await;
    assert_eq!(sorted(probe.seen.all()), sorted(seq![1..=10, 1..=10]));
}

#[apply(on_all_backends)]
async fn another_partition_count_than_the_stored_one_is_refused(harness: &TestHarness) {
    publish(harness, [1]).await;
    for wrong in [harness.stream().partitions(COUNT + 1), harness.stream()] {
        let published = harness.broker.publisher(wrong.clone()).publish(&2).key("2").await;
        assert_contains(published.unwrap_err(), "write .partitions(4)");
        let started = harness.app().include(Probe::acking().function(wrong)).start().await;
        assert_contains(started.unwrap_err(), "write .partitions(4)");
    }
    assert_eq!(harness.read_numbers().await, [1]);
}

#[apply(on_all_backends)]
async fn a_stream_that_has_entries_of_its_own_cannot_become_partitioned(harness: &TestHarness) {
    harness.publish([1]).await;
    assert_contains(publisher(harness).publish(&2).await.unwrap_err(), "exists with no partitions");
    assert_eq!(harness.read_numbers().await, [1]);
}

#[apply(on_all_backends)]
async fn a_partition_that_is_handed_over_and_back_repeats_no_entry_that_was_waiting(
    harness: &TestHarness,
) {
    let (waiting, healthy) =
        (Probe::answering(|_| HandlerOutcome::retry_after(NEVER)), Probe::acking());
    publish(harness, 1..=10).await;
    let first = harness.start(waiting.function(stream(harness))).await;
    waiting.seen.wait_for_length(COUNT as usize).await;
    let second = harness.start(healthy.function(stream(harness))).await;
    wait_for_assignment(&[&first, &second], &[2, 2]).await;
    let on_standby =
        first.health().subscriptions.into_iter().filter(|each| each.status == Status::Standby);
    assert_eq!(on_standby.map(|each| each.held).sum::<usize>(), 0);

    wait_until("the takeover", async || healthy.seen.all().len() >= 2).await;
    second.caught_up().await.unwrap();
    second.shutdown().await.unwrap();
    wait_for_assignment(&[&first], &[4]).await;
    publish(harness, 11..=20).await;
    let moved = healthy.seen.all();
    let later = waiting.seen.wait_for_length(COUNT as usize + 2).await.split_off(COUNT as usize);
    assert!(later.iter().all(|number| !moved.contains(number)), "{later:?} after {moved:?}");
}
