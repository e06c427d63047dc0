//! Reading and trimming a stream without a group.

use futures_util::FutureExt;

use crate::support::*;

#[apply(on_all_backends)]
async fn a_range_is_listed_and_counted_without_touching_a_group(harness: &TestHarness) {
    let (ids, source) = (harness.publish(1..=3000).await, harness.source());
    harness.create_group().await;
    let range = EntryRange::all().from(ids[9]).through(ids[2499]);
    let listed = source.entries(range).map_ok(|each| parse_number(&each.entry));
    assert_eq!(listed.try_collect::<Vec<_>>().await.unwrap(), seq![10..=2500]);
    assert_eq!(source.count(range).await.unwrap(), 2491);
    assert_eq!(harness.info().await.lag, Some(3000));
}

#[apply(on_all_backends)]
async fn a_tail_begins_after_an_id_or_now_and_follows_new_entries(harness: &TestHarness) {
    let (ids, source) = (harness.publish(1..=3).await, harness.source());
    let tails = [source.tail(Some(ids[0])).await.unwrap(), source.tail(None).await.unwrap()];
    let read = async |(tail, count): (futures_util::stream::BoxStream<'_, _>, _)| -> Vec<u32> {
        let numbers = tail.map_ok(|each: cuestream::StreamEntry| parse_number(&each.entry));
        numbers.take(count).try_collect::<Vec<_>>().map(cuestream::Result::unwrap).await
    };
    let reads = futures_util::future::join_all(tails.into_iter().zip([4, 2]).map(read));
    assert_eq!(tokio::join!(reads, harness.publish(4..=5)).0, [vec![2, 3, 4, 5], vec![4, 5]]);
}

#[apply(on_all_backends)]
async fn a_trim_stops_at_what_a_group_has_not_finished_with(harness: &TestHarness) {
    let (ids, source) = (harness.publish(1..=10).await, harness.source());
    let probe = Probe::acking().blocking_at(5);
    let app = harness.start_default(&probe).await;
    wait_until("the acks", async || get_counts(&app).handled == 4).await;
    let plan = source.plan_trim(ids[6]).await.unwrap();
    assert_eq!((plan.entries, plan.needed_by[0].0.name(), plan.needed_by[0].1), (6, GROUP, ids[4]));
    let refused = source.trim(ids[6]).await;
    assert!(matches!(refused, Err(Error::TrimRefused { id, removed: 0, .. }) if id == ids[4]));
    assert_eq!(source.trim(ids[4]).await.unwrap(), 4);
    assert_eq!(harness.read_numbers().await, seq![5..=10]);
    probe.release();
}

#[apply(on_all_backends)]
async fn only_force_trims_what_is_unread_or_what_a_view_replays(harness: &TestHarness) {
    let viewed = harness.create_sibling();
    harness.create_group().await;
    let view = harness.start(Probe::acking().actor(viewed.stream()).view()).await;
    viewed.publish(1..=5).await;
    wait_until("the view's acks", async || get_counts(&view).handled == 5).await;
    harness.publish(1..=5).await;
    for harness in [harness, &viewed] {
        let keep_from = harness.source().start_of_newest(2).await.unwrap();
        assert!(matches!(harness.source().trim(keep_from).await, Err(Error::TrimRefused { .. })));
        assert_eq!(harness.source().force_trim(keep_from).await.unwrap(), 3);
        assert_eq!(harness.read_numbers().await, [4, 5]);
    }
}

#[apply(on_all_backends)]
async fn a_long_trim_is_exact(harness: &TestHarness) {
    let source = harness.source();
    harness.publish(1..=12_345).await;
    assert_eq!(source.trim(source.start_of_newest(20_000).await.unwrap()).await.unwrap(), 0);
    assert_eq!(source.trim(source.start_of_newest(3).await.unwrap()).await.unwrap(), 12_342);
    assert_eq!(harness.read_numbers().await, seq![12_343..=12_345]);
}

#[apply(on_all_backends)]
async fn the_list_of_streams_has_the_users_and_none_of_cuestreams_own(harness: &TestHarness) {
    harness.publish([1]).await;
    harness.start_default(&Probe::answering(|_| HandlerOutcome::reject())).await;
    harness.wait_until_drained().await;
    let mut streams = harness.broker.streams().await.unwrap();
    streams.retain(|key| key.contains(&harness.key));
    assert_eq!(streams, [&*harness.key]);
}

#[apply(on_all_backends)]
async fn a_deleted_stream_leaves_nothing_to_one_of_the_same_name(harness: &TestHarness) {
    harness.publish([1]).await;
    let app = harness.start_default(&Probe::answering(|_| HandlerOutcome::reject())).await;
    harness.wait_until_drained().await;
    harness.group().pause().await.unwrap();
    app.shutdown().await.unwrap();
    harness.source().delete().await.unwrap();
    harness.create_group().await;
    let info = harness.info().await;
    assert_eq!((info.length, info.dead_letters, info.paused, info.epoch.0), (0, 0, false, 0));
}

#[apply(on_all_backends)]
async fn a_listing_has_every_entry_after_a_jump_in_entry_size(harness: &TestHarness) {
    harness.publish(1..=100).await;
    let (publisher, padding) = (harness.publisher(), vec![0; 1 << 20]);
    publisher
        .send_batch(
            (101..=110).map(|number| publisher.publish(&number).header("padding", &padding)),
        )
        .await
        .unwrap();
    assert_eq!(harness.read_numbers().await, seq![1..=110]);
}
