//! Entries are applied once and in order, in transactions that they share.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use cuestream::prelude::*;
use cuestream::sqlx::{self, pool::PoolOptions};
use cuestream::testing::TestApp;
use parking_lot::Mutex;

use super::database::open_pool;
use super::harness::*;
use crate::{CLUSTER, REDIS, SENTINEL};

async fn apply_across_a_restart_and_a_reset(harness: TestHarness) {
    harness.publish(0..300).await;
    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..300).await;

    harness.publish(300..400).await;
    let app = harness.start(harness.build_projection().on_reset(clear_numbers)).await;
    harness.publish(400..500).await;
    harness.wait_until_applied(0..500).await;

    harness.execute("UPDATE applied SET number = -1").await;
    harness.get_group().seeker().seek(RedisGroupPosition::beginning()).await.unwrap();
    wait_until_caught_up(&app).await;
    harness.assert_applied(0..500).await;
    assert_eq!(harness.count_resets().await, 1);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn entries_are_applied_once_in_memory() {
    apply_across_a_restart_and_a_reset(TestHarness::with_broker(RedisBroker::in_memory()).await)
        .await;
}

#[tokio::test]
async fn entries_are_applied_once_on_a_standalone_server() {
    apply_across_a_restart_and_a_reset(TestHarness::new().await).await;
}

#[tokio::test]
async fn entries_are_applied_once_on_sentinel() {
    let broker = RedisBroker::sentinel(SENTINEL.urls(), SENTINEL.service());
    apply_across_a_restart_and_a_reset(TestHarness::with_broker(broker).await).await;
}

#[tokio::test]
async fn entries_are_applied_once_in_partitions_on_a_cluster() {
    let harness = TestHarness::with_broker(RedisBroker::cluster(CLUSTER.urls())).await;
    apply_across_a_restart_and_a_reset(harness.with_partitions(4)).await;
}

#[tokio::test]
async fn a_test_app_is_idle_once_its_entries_are_committed() {
    let harness = TestHarness::new().await;
    let (stream, pool) = (harness.build_stream(), harness.pool.clone());
    let build_app = move |broker| {
        App::new("test", broker).include(Subscription::projection(
            stream.clone(),
            pool.clone(),
            apply_number,
        ))
    };
    let mut app = TestApp::start(build_app).await.unwrap();
    for number in 0..3 {
        app.publish(harness.build_stream(), &number).await.unwrap();
        app.idle().await.unwrap();
        harness.assert_applied(0..=number).await;
        app.restart().await.unwrap();
    }
    assert_eq!(app.handled::<i64>(harness.build_stream(), GROUP), [0, 1, 2]);
    app.finish().await.unwrap();
}

#[tokio::test]
async fn a_backlog_shares_transactions_up_to_the_batch_size() {
    let harness = TestHarness::new().await;
    harness.publish(0..1000).await;
    let lengths = Arc::new(Mutex::new(Vec::new()));
    let recorded = lengths.clone();
    let apply = async move |connection: &mut Connection, batch: Batch<i64>| {
        recorded.lock().push(batch.len());
        for number in batch.iter() {
            insert_number(connection, *number).await?;
        }
        sqlx::Result::<()>::Ok(())
    };
    let projection =
        Subscription::batch_projection(harness.build_stream(), harness.pool.clone(), apply);
    harness.run(projection.batch_size(20)).await;
    harness.assert_applied(0..1000).await;
    assert!((2..=20).contains(lengths.lock().iter().max().unwrap()), "{lengths:?}");
}

#[tokio::test]
async fn a_slow_entry_ends_its_transaction() {
    let harness = TestHarness::new().await;
    harness.publish(0..20).await;
    let pool = harness.pool.clone();
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        if *number == 10 {
            tokio::time::sleep(Duration::from_millis(300)).await;
        } else if *number == 11 {
            let committed = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM applied");
            insert_number(connection, -committed.fetch_one(&pool).await?).await?;
        }
        apply_number(connection, number).await
    };
    harness
        .run(Subscription::projection(harness.build_stream(), harness.pool.clone(), apply))
        .await;
    harness.assert_applied((0..11).chain([-11]).chain(11..20)).await;
}

#[tokio::test]
async fn partitions_share_a_pool_of_one_connection() {
    let harness = TestHarness::new().await.with_partitions(3);
    let options = (*harness.pool.connect_options()).clone();
    let pool = PoolOptions::new().max_connections(1).connect_lazy_with(options);
    harness.publish(0..100).await;
    harness.run(Subscription::projection(harness.build_stream(), pool, apply_number)).await;
    harness.assert_applied(0..100).await;
}

#[tokio::test]
async fn large_entries_are_verified_in_several_reads() {
    let harness = TestHarness::new().await;
    let padding = "x".repeat(1 << 20);
    for number in 0..12 {
        REDIS.query::<()>(&[
            "XADD",
            &harness.key,
            "*",
            "_payload",
            &number.to_string(),
            "padding",
            &padding,
        ]);
    }
    harness.run(harness.build_projection().prefetch_bytes(64 << 20)).await;
    harness.assert_applied(0..12).await;
    assert_eq!(harness.query_numbers("SELECT entry_count FROM cuestream_checkpoints").await, [12]);
}

#[tokio::test]
async fn a_retry_that_another_group_appends_to_the_stream_is_not_applied() {
    let harness = TestHarness::new().await;
    harness.publish(0..5).await;
    let fail_once =
        async |number: Delivery<i64>| match (*number, number.context(keys::Attempt).retries) {
            (2, 0) => HandlerOutcome::retry(),
            _ => HandlerOutcome::ack(),
        };
    let stream = RedisStream::new(&harness.key).group("other");
    let retry = retry_quickly(2).destination(RetryIn::SourceStream);
    let other = App::new("other", harness.broker.clone())
        .include(Subscription::function(stream, fail_once).retry(retry));
    let other = other.start().await.unwrap();
    fixture::wait_until("the retry", async || REDIS.query::<u64>(&["XLEN", &harness.key]) == 6)
        .await;
    other.shutdown().await.unwrap();

    harness.run(harness.build_projection()).await;
    harness.publish(5..10).await;
    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..10).await;
    assert!(harness.get_group().history().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_second_group_catches_up_beside_the_live_one() {
    let harness = TestHarness::new().await;
    harness.execute("CREATE TABLE total (sum BIGINT); INSERT INTO total VALUES (0)").await;
    let blue = harness.start(harness.build_projection()).await;
    harness.publish(0..100).await;
    harness.wait_until_applied(0..100).await;

    let add_number = async |connection: &mut Connection, number: Delivery<i64>| {
        sqlx::query("UPDATE total SET sum = sum + $1")
            .bind(*number)
            .execute(connection)
            .await
            .map(drop)
    };
    let stream = harness.build_stream().group("total");
    harness.publish(100..200).await;
    harness.run(Subscription::projection(stream, harness.pool.clone(), add_number)).await;
    assert_eq!(harness.query_numbers("SELECT sum FROM total").await, [(0..200).sum::<i64>()]);
    harness.wait_until_applied(0..200).await;
    blue.shutdown().await.unwrap();
}

#[tokio::test]
async fn options_that_contradict_a_projection_are_refused() {
    let harness = TestHarness::new().await;
    let build = || harness.build_projection();
    let projections = [
        build().workers(2),
        build().ordered_by(|number| *number),
        build().view(),
        build().per_instance(),
        build().stream_start(StreamStart::End),
        build().start_at(RedisGroupPosition::beginning()),
        build().retry(Retry::default().destination(RetryIn::RetryStream)),
    ];
    for projection in projections {
        let result = App::new("test", harness.broker.clone()).include(projection).start().await;
        assert!(matches!(result, Err(cuestream::Error::Invalid(_))), "{result:?}");
    }
}

#[tokio::test]
async fn the_handler_thread_keeps_the_connections_usable_until_the_pool_is_dropped() {
    thread_local! {
        static THREAD_MARKER: OnceCell<Arc<()>> = const { OnceCell::new() };
    }
    let harness = TestHarness::new().await;
    let (pool, marker) = (open_pool(&harness.database.get_url()), Arc::new(()));
    let weak_marker = Arc::downgrade(&marker);
    let marker = Mutex::new(Some(marker));
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        THREAD_MARKER.with(|cell| cell.set(marker.lock().take().unwrap())).unwrap();
        apply_number(connection, number).await
    };
    harness.publish(0..1).await;
    harness.run(Subscription::projection(harness.build_stream(), pool.clone(), apply)).await;

    sqlx::query("SELECT 1").execute(&pool).await.unwrap();
    assert_eq!(weak_marker.strong_count(), 1);
    drop(pool);
    fixture::wait_until("the thread to end", async || weak_marker.strong_count() == 0).await;
}
