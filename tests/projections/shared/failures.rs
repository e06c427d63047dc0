//! Entries that fail, and a checkpoint table that cannot be used.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cuestream::prelude::*;
use cuestream::sqlx;

use super::harness::*;
use crate::REDIS;

async fn list_dead_ids(harness: &TestHarness) -> Vec<EntryId> {
    let letters = harness.get_group().dead_letters(DeadLetterFilter::all()).collect().await;
    letters.unwrap().iter().map(|letter| letter.id).collect()
}

#[tokio::test]
async fn a_failed_entry_is_rolled_back_and_retried_after_those_before_it_are_committed() {
    let harness = TestHarness::new().await;
    harness.publish(0..100).await;
    let pool = harness.pool.clone();
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        insert_number(connection, *number).await?;
        match (*number, number.context(keys::Attempt).retries) {
            (60, 0 | 1) => Err(sqlx::Error::RowNotFound),
            (60, _) => {
                let committed = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM applied");
                insert_number(connection, -committed.fetch_one(&pool).await?).await
            }
            _ => Ok(()),
        }
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    let app = harness.start(projection.retry(retry_quickly(3))).await;
    wait_until_caught_up(&app).await;
    harness.assert_applied((0..61).chain([-60]).chain(61..100)).await;
    app.shutdown().await.unwrap();
    assert_eq!(app.health().subscriptions[0].counts.retried, 2);
}

#[tokio::test]
async fn an_entry_that_always_fails_stops_the_app_and_comes_first_after_a_fix() {
    let harness = TestHarness::new().await;
    let ids = harness.publish(0..100).await;
    let cause = harness.run_until_failure(build_failing(&harness, &[60])).await;
    assert_contains(&cause, &format!("entry {}: it is unlucky", ids[60]));
    harness.assert_applied(0..60).await;

    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..100).await;
    assert_eq!(list_dead_ids(&harness).await, []);
}

#[tokio::test]
async fn a_batch_that_fails_is_split_until_the_entry_is_found() {
    let harness = TestHarness::new().await;
    let ids = harness.publish(0..100).await;
    let apply = async |connection: &mut Connection, batch: Batch<i64>| {
        for number in batch.iter() {
            insert_number(connection, *number).await?;
        }
        if batch.contains(&37) { Err(sqlx::Error::RowNotFound) } else { Ok(()) }
    };
    let projection =
        Subscription::batch_projection(harness.build_stream(), harness.pool.clone(), apply);
    assert_contains(
        &harness.run_until_failure(projection.retry(retry_quickly(2))).await,
        &ids[37].to_string(),
    );
    harness.assert_applied(0..37).await;
}

#[tokio::test]
async fn a_constraint_that_fails_at_commit_is_attributed_to_its_entry() {
    let harness = TestHarness::new().await;
    harness
        .execute(
            "CREATE TABLE parents (id BIGINT PRIMARY KEY);
             CREATE TABLE children (parent BIGINT REFERENCES parents DEFERRABLE INITIALLY DEFERRED)",
        )
        .await;
    let ids = harness.publish(0..100).await;
    let apply = async |connection: &mut Connection, number: Delivery<i64>| {
        if *number == 37 {
            sqlx::query("INSERT INTO children VALUES (1)").execute(&mut *connection).await?;
        }
        apply_number(connection, number).await
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    assert_contains(
        &harness.run_until_failure(projection.retry(retry_quickly(2))).await,
        &ids[37].to_string(),
    );
    harness.assert_applied(0..37).await;
}

#[tokio::test]
async fn a_panic_and_a_timeout_roll_their_transactions_back() {
    let harness = TestHarness::new().await;
    harness.publish(0..100).await;
    let (has_panicked, has_hung) = (AtomicBool::new(false), AtomicBool::new(false));
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        insert_number(connection, *number).await?;
        assert!(*number != 30 || has_panicked.swap(true, SeqCst), "an injected panic");
        if *number == 60 && !has_hung.swap(true, SeqCst) {
            std::future::pending::<()>().await;
        }
        sqlx::Result::<()>::Ok(())
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    harness.run(projection.timeout(Duration::from_secs(3))).await;
    harness.assert_applied(0..100).await;
}

#[tokio::test]
async fn an_undecodable_entry_stops_the_app() {
    let harness = TestHarness::new().await;
    harness.publish(0..10).await;
    let id: String = REDIS.query(&["XADD", &harness.key, "*", "_payload", "text"]);
    harness.publish(10..20).await;
    assert_contains(&harness.run_until_failure(harness.build_projection()).await, &id);
    harness.assert_applied(0..10).await;
}

#[tokio::test]
async fn pass_over_failures_skips_only_the_dead_letters() {
    let harness = TestHarness::new().await;
    let add_undecodable = || -> EntryId {
        REDIS.query::<String>(&["XADD", &harness.key, "*", "_payload", "text"]).parse().unwrap()
    };
    let first_undecodable = add_undecodable();
    let ids = harness.publish(0..50).await;
    let second_undecodable = add_undecodable();
    let later_ids = harness.publish(50..100).await;
    let build_projection = || build_failing(&harness, &[0, 20, 21, 99]).pass_over_failures();
    harness.run(build_projection()).await;

    // The group is now past the checkpoint, by a dead letter.
    harness.publish(100..110).await;
    harness.run(build_projection()).await;
    harness.assert_applied((1..20).chain(22..99).chain(100..110)).await;
    let mut dead_ids = list_dead_ids(&harness).await;
    dead_ids.sort();
    assert_eq!(
        dead_ids,
        [first_undecodable, ids[0], ids[20], ids[21], second_undecodable, later_ids[49]]
    );
    assert_eq!(harness.query_numbers("SELECT entry_count FROM cuestream_checkpoints").await, [112]);
    assert!(harness.get_group().history().await.unwrap().is_empty());
}

#[tokio::test]
async fn pass_over_failures_does_not_skip_the_entries_that_a_restore_lost() {
    let harness = TestHarness::new().await;
    let app = harness.start(build_failing(&harness, &[10]).pass_over_failures()).await;
    harness.publish(0..10).await;
    harness.wait_until_applied(0..10).await;
    harness.back_up_tables().await;
    harness.publish(10..20).await;
    harness.wait_until_applied((0..10).chain(11..20)).await;

    harness.restore_tables().await;
    harness.publish(20..30).await;
    harness.wait_until_applied((0..10).chain(11..30)).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_outage_in_the_source_chain_of_an_error_uses_no_attempt() {
    #[derive(Debug, thiserror::Error)]
    #[error("the posting failed")]
    struct PostingError(#[from] sqlx::Error);

    let harness = TestHarness::new().await;
    harness.publish(0..10).await;
    let failure_count = Arc::new(AtomicU32::new(0));
    let counter = failure_count.clone();
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        if *number == 5 && counter.fetch_add(1, SeqCst) < 3 {
            return Err(PostingError(sqlx::Error::PoolTimedOut));
        }
        Ok(apply_number(connection, number).await?)
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    harness.run(projection.retry(retry_quickly(1))).await;
    harness.assert_applied(0..10).await;
    assert!(failure_count.load(SeqCst) > 3);
}

#[tokio::test]
async fn a_checkpoint_table_with_other_columns_stops_the_app() {
    let harness = TestHarness::new().await;
    harness.execute("CREATE TABLE cuestream_checkpoints (name TEXT)").await;
    assert_contains(
        &harness.run_until_failure(harness.build_projection()).await,
        "CHECKPOINT_TABLE_DDL",
    );
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_parsed_stops_the_app() {
    let harness = TestHarness::new().await;
    harness.run(harness.build_projection()).await;
    harness.execute("UPDATE cuestream_checkpoints SET last_id = 'latest'").await;
    assert_contains(
        &harness.run_until_failure(harness.build_projection()).await,
        "is not an entry id",
    );
}

#[tokio::test]
async fn a_closed_pool_stops_the_app() {
    let harness = TestHarness::new().await;
    let app = harness.start(harness.build_projection()).await;
    wait_until_caught_up(&app).await;
    harness.pool.close().await;
    harness.publish(0..1).await;
    assert_contains(&wait_for_failure(&app).await, "pool has been closed");
}

#[tokio::test]
async fn a_wait_for_a_connection_is_not_a_timeout_of_the_entry() {
    let harness = TestHarness::new().await;
    let options = (*harness.pool.connect_options()).clone();
    let pool = sqlx::pool::PoolOptions::new().max_connections(1).connect_lazy_with(options);
    let projection = Subscription::projection(harness.build_stream(), pool.clone(), apply_number);
    let app =
        harness.start(projection.retry(retry_quickly(1)).timeout(Duration::from_secs(4))).await;
    wait_until_caught_up(&app).await;

    let connection = pool.acquire().await.unwrap();
    harness.publish(0..1).await;
    wait_for_health_error(&app, "half of timeout").await;
    drop(connection);
    harness.wait_until_applied(0..1).await;
    app.shutdown().await.unwrap();
}
