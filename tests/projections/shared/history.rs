//! The checkpoint decides where reading continues, whatever has happened to the group or the stream.

use cuestream::prelude::*;
use fixture::{Sentinel, wait_until};

use super::database::open_pool;
use super::harness::*;
use crate::REDIS;

fn trim_to(harness: &TestHarness, length: u64) {
    REDIS.query::<()>(&["XTRIM", &harness.key, "MAXLEN", &length.to_string()]);
}

/// Applies 0 to 99, of which the backup of the tables has the first half.
async fn start_with_backup(harness: &TestHarness, projection: NumberProjection) -> Running {
    let app = harness.start(projection).await;
    harness.publish(0..50).await;
    harness.wait_until_applied(0..50).await;
    harness.back_up_tables().await;
    harness.publish(50..100).await;
    harness.wait_until_applied(0..100).await;
    harness.wait_until_acked().await;
    app
}

#[tokio::test]
async fn a_database_restored_from_a_backup_catches_up() {
    let mut harness = TestHarness::with_isolated_database().await.with_partitions(2);
    harness.publish(0..500).await;
    harness.run(harness.build_projection()).await;
    harness.pool.close().await;
    let backup = harness.database.back_up().await;

    harness.pool = open_pool(&harness.database.get_url());
    harness.publish(500..1000).await;
    harness.run(harness.build_projection()).await;

    harness.pool = open_pool(&backup.get_url());
    harness.assert_applied(0..500).await;
    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..1000).await;
}

#[tokio::test]
async fn the_next_entry_reveals_a_restore() {
    let harness = TestHarness::new().await;
    let app = start_with_backup(&harness, harness.build_projection()).await;
    harness.restore_tables().await;
    harness.publish(100..110).await;
    harness.wait_until_applied(0..110).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_idle_projection_notices_a_restore() {
    let harness = TestHarness::new().await;
    let app = start_with_backup(&harness, harness.build_projection().lease(SHORT_LEASE)).await;
    harness.restore_tables().await;
    harness.wait_until_applied(0..100).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_database_with_no_checkpoint_table_is_rebuilt_from_the_beginning() {
    let harness = TestHarness::new().await;
    let app = start_with_backup(&harness, harness.build_projection()).await;
    harness.execute("DROP TABLE cuestream_checkpoints; DELETE FROM applied").await;
    harness.publish(100..110).await;
    harness.wait_until_applied(0..110).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_restore_to_before_trimmed_entries_stops_the_app_unless_that_is_accepted() {
    let harness = TestHarness::new().await;
    let app = start_with_backup(&harness, harness.build_projection()).await;
    trim_to(&harness, 49);
    harness.restore_tables().await;
    harness.publish(100..110).await;
    assert_contains(&wait_for_failure(&app).await, "accept_missing_history()");
    assert_contains(
        &harness.run_until_failure(harness.build_projection()).await,
        "removed from the stream",
    );
    harness.assert_applied(0..50).await;

    harness.run(harness.build_projection().accept_missing_history()).await;
    harness.publish(110..120).await;
    harness.run(harness.build_projection()).await;
    harness.assert_applied((0..50).chain(51..120)).await;
}

#[tokio::test]
async fn a_trim_of_exactly_the_applied_entries_is_harmless_if_redis_counts_removals() {
    let harness = TestHarness::new().await;
    // The gaps keep the ids from showing that two entries are adjacent.
    let add = |number: i64| {
        let (id, payload) = (format!("{}-0", 10 * number + 10), number.to_string());
        REDIS.query::<()>(&["XADD", &harness.key, &id, "_payload", &payload]);
    };
    (0..10).for_each(add);
    harness.run(harness.build_projection()).await;
    trim_to(&harness, 0);
    harness.run(harness.build_projection()).await;

    (10..20).for_each(add);
    if REDIS.version() >= (7, 0) {
        harness.run(harness.build_projection()).await;
        harness.assert_applied(0..20).await;
    } else {
        assert_contains(
            &harness.run_until_failure(harness.build_projection()).await,
            "may have been removed",
        );
    }
}

#[tokio::test]
async fn unread_entries_that_were_trimmed_stop_the_app() {
    let harness = TestHarness::new().await;
    harness.publish(0..10).await;
    harness.run(harness.build_projection()).await;
    harness.publish(10..20).await;
    trim_to(&harness, 9);
    assert_contains(
        &harness.run_until_failure(harness.build_projection()).await,
        "removed from the stream",
    );
    harness.assert_applied(0..10).await;
}

#[tokio::test]
async fn a_new_projection_of_a_trimmed_stream_stops_the_app() {
    let harness = TestHarness::with_broker(RedisBroker::in_memory()).await;
    let ids = harness.publish(0..10).await;
    harness.broker.stream(&harness.key).force_trim(ids[1]).await.unwrap();
    assert_contains(
        &harness.run_until_failure(harness.build_projection()).await,
        "removed from the stream",
    );
    harness.assert_applied([]).await;
}

#[tokio::test]
async fn entries_that_were_deleted_are_not_a_hole() {
    let harness = TestHarness::new().await;
    let applied = harness.publish(0..10).await;
    harness.run(harness.build_projection()).await;
    let unread = harness.publish(10..20).await;
    REDIS.query::<()>(&["XDEL", &harness.key, &applied[9].to_string(), &unread[5].to_string()]);
    harness.run(harness.build_projection()).await;
    harness.assert_applied((0..15).chain(16..20)).await;
}

#[tokio::test]
async fn a_cursor_that_another_client_moves_causes_no_hole_and_no_repeat() {
    let harness = TestHarness::new().await;
    let app = harness.start(harness.build_projection()).await;
    harness.publish(0..10).await;
    harness.wait_until_applied(0..10).await;

    REDIS.query::<()>(&["XGROUP", "SETID", &harness.key, GROUP, "0"]);
    harness.publish(10..20).await;
    harness.wait_until_applied(0..20).await;

    let mut skip = redis::pipe();
    skip.atomic().xadd(&harness.key, "*", &[("_payload", 20)]);
    skip.cmd("XGROUP").arg(&["SETID", &harness.key, GROUP, "$"]);
    skip.exec(&mut redis::Client::open(REDIS.url()).unwrap()).unwrap();
    harness.publish(21..30).await;
    harness.wait_until_applied(0..30).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_entry_that_another_consumer_has_read_is_not_skipped() {
    let harness = TestHarness::new().await;
    harness.publish(0..10).await;
    harness.run(harness.build_projection()).await;
    harness.publish(10..20).await;
    REDIS.query::<()>(&[
        "XREADGROUP",
        "GROUP",
        GROUP,
        "other",
        "COUNT",
        "3",
        "STREAMS",
        &harness.key,
        ">",
    ]);
    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..20).await;
}

#[tokio::test]
async fn a_deleted_group_continues_at_its_checkpoint() {
    let harness = TestHarness::new().await;
    harness.publish(0..100).await;
    harness.run(harness.build_projection()).await;
    REDIS.query::<()>(&["XGROUP", "DESTROY", &harness.key, GROUP]);
    harness.publish(100..110).await;
    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..110).await;
}

#[tokio::test]
async fn a_checkpoint_of_an_earlier_stream_stops_the_app_until_a_rebuild() {
    let harness = TestHarness::new().await;
    let build_projection = || harness.build_projection().on_reset(clear_numbers);
    harness.publish(0..10).await;
    let app = harness.start(build_projection()).await;
    harness.wait_until_applied(0..10).await;

    REDIS.query::<()>(&["DEL", &harness.key]);
    REDIS.query::<()>(&["XADD", &harness.key, "1-1", "_payload", "100"]);
    assert_contains(&wait_for_failure(&app).await, "an earlier stream");
    assert_contains(&harness.run_until_failure(build_projection()).await, "an earlier stream");
    harness.assert_applied(0..10).await;

    harness.get_group().seeker().seek(RedisGroupPosition::beginning()).await.unwrap();
    harness.run(build_projection()).await;
    harness.assert_applied([100]).await;
}

#[tokio::test]
async fn a_new_stream_with_the_same_ids_is_noticed_and_can_be_applied_on_top() {
    let harness = TestHarness::new().await;
    let add = |id, number| REDIS.query::<()>(&["XADD", &harness.key, id, "_payload", number]);
    add("1-1", "1");
    harness.run(harness.build_projection()).await;
    harness.broker.stream(&harness.key).delete().await.unwrap();
    add("1-1", "2");
    add("1-2", "3");
    assert_contains(
        &harness.run_until_failure(harness.build_projection()).await,
        "an earlier stream",
    );

    harness.execute("UPDATE cuestream_checkpoints SET last_id = '0-0', entry_count = 0").await;
    harness.run(harness.build_projection()).await;
    harness.assert_applied(1..=3).await;
}

#[tokio::test]
async fn a_failover_that_loses_entries_and_acks_repeats_nothing() {
    let sentinel = Sentinel::start();
    let broker = RedisBroker::sentinel(sentinel.urls(), sentinel.service());
    let harness = TestHarness::with_broker(broker).await;
    let app = harness.start(harness.build_projection().lease(SHORT_LEASE)).await;
    harness.publish(0..10).await;
    harness.wait_until_applied(0..10).await;
    harness.get_group().seeker().pause().await.unwrap();
    harness.publish(10..20).await;

    sentinel.cut_replication();
    harness.get_group().seeker().resume().await.unwrap();
    harness.publish(20..30).await;
    harness.wait_until_applied(0..30).await;
    sentinel.promote_replica();

    wait_until("the broker to use the new primary", async || {
        harness.get_group().info().await.is_ok_and(|info| info.length == 20)
    })
    .await;
    harness.get_group().seeker().resume().await.unwrap();
    harness.wait_until_acked().await;
    harness.publish(30..40).await;
    harness.wait_until_applied(0..40).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn trimmed_dead_letters_are_not_missing_history() {
    let harness = TestHarness::with_broker(RedisBroker::in_memory()).await;
    let build_projection = || build_failing(&harness, &[8, 9]).pass_over_failures();
    harness.publish(0..10).await;
    harness.run(build_projection()).await;
    let ids = harness.publish(10..20).await;
    harness.broker.stream(&harness.key).force_trim(ids[0]).await.unwrap();
    harness.run(build_projection()).await;
    harness.assert_applied((0..8).chain(10..20)).await;
}
