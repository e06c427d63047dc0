//! Retention and `wait_until_handled`, with a projection.

use cuestream::prelude::*;
use cuestream::{Error, Refusal};
use fixture::wait_until;

use super::harness::*;

/// Starts another group that acks every entry, and applies retention.
async fn start_trimming_group(harness: &TestHarness) -> Running {
    let stream = RedisStream::new(&harness.key).group("other").retention(Retention::consumed());
    let subscription =
        Subscription::function(stream, async |_: Delivery<i64>| HandlerOutcome::ack());
    App::new("other", harness.broker.clone()).include(subscription).start().await.unwrap()
}

/// Waits until retention has removed every entry before `id`, and asserts that it has kept `id`.
async fn wait_until_trimmed_to(harness: &TestHarness, id: EntryId) {
    let get_first = async || harness.get_group().info().await.unwrap().first;
    wait_until("retention", async || get_first().await.is_none_or(|first| first >= id)).await;
    assert_eq!(get_first().await, Some(id));
}

#[tokio::test]
async fn a_projection_with_retention_keeps_only_its_last_entry() {
    let harness = TestHarness::new().await;
    let stream = harness.build_stream().retention(Retention::consumed()).lease(SHORT_LEASE);
    let build_projection = || {
        Subscription::projection(stream.clone(), harness.pool.clone(), apply_number)
            .on_reset(clear_numbers)
    };
    for round in 0..2 {
        let app = harness.start(build_projection()).await;
        let ids = harness.publish(round * 300..(round + 1) * 300).await;
        wait_until_trimmed_to(&harness, ids[299]).await;
        app.shutdown().await.unwrap();
    }
    harness.assert_applied(0..600).await;

    let result = harness.get_group().seek(RedisGroupPosition::beginning()).await;
    assert!(
        matches!(result, Err(Error::SeekRefused { reason: Refusal::HistoryMissing, .. })),
        "{result:?}"
    );
}

#[tokio::test]
async fn a_projection_that_is_not_running_holds_back_trimming() {
    let harness = TestHarness::new().await;
    let app = harness.start(harness.build_projection().lease(SHORT_LEASE)).await;
    let other = start_trimming_group(&harness).await;
    let ids = harness.publish(0..300).await;
    wait_until_trimmed_to(&harness, ids[299]).await;
    app.shutdown().await.unwrap();

    let later_ids = harness.publish(300..600).await;
    other.group(&harness.key, "other").unwrap().wait_until_handled(later_ids[299]).await.unwrap();
    let result = harness.broker.stream(&harness.key).trim(later_ids[0]).await;
    assert!(matches!(result, Err(Error::TrimRefused { .. })), "{result:?}");
    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..600).await;
    other.shutdown().await.unwrap();
}

#[tokio::test]
async fn retention_with_trailing_dead_letters_leaves_no_hole() {
    let harness = TestHarness::new().await;
    let build_projection = || build_failing(&harness, &[297, 298, 299]).pass_over_failures();
    let app = harness.start(build_projection().lease(SHORT_LEASE)).await;
    let other = start_trimming_group(&harness).await;
    let ids = harness.publish(0..300).await;
    harness.get_group().wait_until_handled(ids[299]).await.unwrap();
    wait_until_trimmed_to(&harness, ids[296]).await;
    app.shutdown().await.unwrap();

    harness.publish(300..310).await;
    harness.run(build_projection()).await;
    harness.assert_applied((0..297).chain(300..310)).await;
    other.shutdown().await.unwrap();
}

#[tokio::test]
async fn wait_until_handled_resolves_after_the_commit() {
    for harness in [TestHarness::new().await, TestHarness::new().await.with_partitions(2)] {
        let app = harness.start(harness.build_projection()).await;
        let group = app.group(&harness.key, GROUP).unwrap();
        for number in 0..10 {
            let ids = harness.publish(number..number + 1).await;
            group.wait_until_handled(ids[0]).await.unwrap();
            harness.assert_applied(0..=number).await;
        }
        app.shutdown().await.unwrap();
    }
}
