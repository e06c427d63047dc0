//! Seeks, and the reset that a seek to the beginning causes.

use cuestream::prelude::*;
use cuestream::{Error, Refusal, sqlx};

use super::harness::*;
use crate::REDIS;

async fn seek_to_beginning(harness: &TestHarness) {
    harness.get_group().seeker().seek(RedisGroupPosition::beginning()).await.unwrap();
}

async fn get_refusal(harness: &TestHarness, position: RedisGroupPosition) -> Refusal {
    match harness.get_group().seeker().seek(position).await {
        Err(Error::SeekRefused { reason, .. }) => reason,
        result => panic!("expected a refusal, got {result:?}"),
    }
}

/// Applies 0 to 99, and then seeks to the beginning while no instance runs.
async fn request_rebuild(harness: &TestHarness) {
    harness.publish(0..100).await;
    harness.run(harness.build_projection().on_reset(clear_numbers)).await;
    seek_to_beginning(harness).await;
}

#[tokio::test]
async fn a_seek_that_would_leave_a_hole_or_a_repeat_is_refused_even_with_no_instance() {
    let harness = TestHarness::new().await;
    let ids = harness.publish(0..10).await;
    harness.run(harness.build_projection()).await;
    harness.publish(10..20).await;
    for position in [RedisGroupPosition::end(), RedisGroupPosition::at(ids[5])] {
        assert_eq!(get_refusal(&harness, position).await, Refusal::WouldBreakProjection);
    }
    let refusal = get_refusal(&harness, RedisGroupPosition::beginning()).await;
    assert_eq!(refusal, Refusal::ProjectionCannotBeReset);
}

#[tokio::test]
async fn a_seek_with_no_instance_resets_all_partitions_once_at_the_next_start() {
    let harness = TestHarness::new().await.with_partitions(4);
    request_rebuild(&harness).await;
    harness.execute("UPDATE applied SET number = -1").await;
    for _ in 0..2 {
        harness.run(harness.build_projection().on_reset(clear_numbers)).await;
        harness.assert_applied(0..100).await;
        assert_eq!(harness.count_resets().await, 1);
    }
}

#[tokio::test]
async fn a_dry_run_reports_the_reset_and_changes_nothing() {
    let harness = TestHarness::new().await;
    harness.publish(0..10).await;
    harness.run(harness.build_projection().on_reset(clear_numbers)).await;
    let plan = harness.get_group().seeker().dry_run(RedisGroupPosition::beginning()).await.unwrap();
    assert!(plan.resets_projection);
    harness.run(harness.build_projection().on_reset(clear_numbers)).await;
    assert_eq!(harness.count_resets().await, 0);
}

#[tokio::test]
async fn seeks_during_a_backlog_leave_each_entry_applied_once() {
    let harness = TestHarness::new().await.with_partitions(3);
    let build_projection = || harness.build_projection().on_reset(clear_numbers).batch_size(20);
    let apps = [harness.start(build_projection()).await, harness.start(build_projection()).await];
    for round in 0..5 {
        harness.publish(round * 200..(round + 1) * 200).await;
        seek_to_beginning(&harness).await;
    }
    harness.wait_until_acked().await;
    harness.assert_applied(0..1000).await;
    assert!((1..=5).contains(&harness.count_resets().await));
    for app in apps {
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_reset_that_fails_changes_nothing_and_runs_at_the_next_start() {
    let harness = TestHarness::new().await;
    request_rebuild(&harness).await;
    let fail_midway = async |connection: &mut Connection| {
        clear_numbers(connection).await?;
        sqlx::query("DELETE FROM missing_table").execute(connection).await.map(drop)
    };
    let cause = harness.run_until_failure(harness.build_projection().on_reset(fail_midway)).await;
    assert_contains(&cause, "on_reset failed");
    assert_contains(&cause, "missing_table");
    harness.assert_applied(0..100).await;

    harness.run(harness.build_projection().on_reset(clear_numbers)).await;
    harness.assert_applied(0..100).await;
    assert_eq!(harness.count_resets().await, 1);
}

#[tokio::test]
async fn a_reset_is_not_run_if_the_history_has_been_trimmed_since_the_seek() {
    let harness = TestHarness::new().await.with_partitions(2);
    request_rebuild(&harness).await;
    REDIS.query::<()>(&["XTRIM", &format!("{}:1", harness.key), "MAXLEN", "10"]);
    let build_projection = || harness.build_projection().on_reset(clear_numbers);
    let cause = harness.run_until_failure(build_projection()).await;
    harness.assert_applied(0..100).await;

    let (_, rest) = cause.split_once("setting reset_generation to ").unwrap();
    let generation = rest.split(' ').next().unwrap();
    harness
        .execute(&format!("UPDATE cuestream_checkpoints SET reset_generation = {generation}"))
        .await;
    harness.publish(100..110).await;
    harness.run(build_projection()).await;
    harness.assert_applied(0..110).await;
    assert_eq!(harness.count_resets().await, 0);
}

#[tokio::test]
async fn a_requested_reset_stops_an_instance_that_has_no_on_reset() {
    let harness = TestHarness::new().await;
    request_rebuild(&harness).await;
    assert_contains(&harness.run_until_failure(harness.build_projection()).await, "no on_reset");
    harness.assert_applied(0..100).await;
}

#[tokio::test]
async fn a_backup_from_before_a_reset_is_reset_again() {
    let harness = TestHarness::new().await;
    let build_projection = || harness.build_projection().on_reset(clear_numbers);
    request_rebuild(&harness).await;
    harness.execute("UPDATE applied SET number = -1").await;
    harness.back_up_tables().await;
    harness.run(build_projection()).await;

    harness.restore_tables().await;
    harness.run(build_projection()).await;
    harness.assert_applied(0..100).await;
}
