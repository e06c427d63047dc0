//! The shared tests on PostgreSQL, and the failures that only it has.

mod database;
#[path = "../shared/mod.rs"]
mod shared;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cuestream::prelude::*;
use cuestream::sqlx;
use cuestream::sqlx::postgres::PgPoolOptions;
use cuestream::{CHECKPOINT_TABLE_DDL, EventKind};
use shared::harness::*;
use tokio::sync::Barrier;

#[tokio::test]
async fn an_outage_is_reported_and_uses_no_attempt() {
    let harness = TestHarness::with_isolated_database().await;
    let options = PgPoolOptions::new().acquire_timeout(Duration::from_secs(1));
    let pool = options.connect_lazy(&harness.database.get_url()).unwrap();
    let projection = Subscription::projection(harness.build_stream(), pool, apply_number);

    harness.database.server.kill();
    harness.publish(0..10).await;
    let app = harness.start(projection.retry(retry_quickly(1))).await;
    wait_for_health_error(&app, "pool timed out").await;
    harness.database.restart_server();
    harness.wait_until_applied(0..10).await;
    harness.wait_until_acked().await;

    let mut events = app.events();
    harness.database.server.kill();
    harness.publish(10..20).await;
    while !matches!(events.recv().await.unwrap().kind, EventKind::DatabaseFailing { .. }) {}
    harness.database.restart_server();
    while events.recv().await.unwrap().kind != EventKind::DatabaseRecovered {}
    harness.wait_until_applied(0..20).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_connection_that_is_cut_at_any_statement_repeats_nothing() {
    let harness = TestHarness::new().await;
    let proxy = harness.database.start_proxy().unwrap();
    // The error is reduced to text, so only the failed rollback shows its cause.
    let apply = async |connection: &mut Connection, number: Delivery<i64>| {
        apply_number(connection, number).await.map_err(|error| error.to_string())
    };
    let options = PgPoolOptions::new().after_release(|_, _| Box::pin(async { Ok(false) }));
    let pool = options.connect_lazy(&proxy.url()).unwrap();
    let projection = Subscription::projection(harness.build_stream(), pool, apply);
    let app = harness.start(projection.retry(retry_quickly(1))).await;
    wait_until_caught_up(&app).await;

    // Each transaction has a new connection, and so sends the text of its statements.
    let mut count = 0;
    for statement in ["BEGIN", "FOR UPDATE", "INSERT INTO applied", "SET last_id", "COMMIT"] {
        for is_request_lost in [true, false] {
            if is_request_lost {
                proxy.lose_request(statement)
            } else {
                proxy.lose_reply_to(statement)
            }
            harness.publish(count..count + 10).await;
            count += 10;
            harness.wait_until_acked().await;
            harness.assert_applied(0..count).await;
            assert!(!proxy.is_armed(), "{statement}");
        }
    }
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_deadlock_between_partitions_uses_no_attempt() {
    let harness = TestHarness::new().await.with_partitions(2);
    harness.publish(0..2).await;
    let (barrier, call_count) = (Barrier::new(2), Arc::new(AtomicU32::new(0)));
    let counter = call_count.clone();
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        let lock = |key: i64| sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(key);
        lock(*number).execute(&mut *connection).await?;
        if counter.fetch_add(1, SeqCst) < 2 {
            barrier.wait().await;
        }
        lock(1 - *number).execute(&mut *connection).await?;
        apply_number(connection, number).await
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    harness.run(projection.retry(retry_quickly(1))).await;
    harness.assert_applied(0..2).await;
    assert_eq!(call_count.load(SeqCst), 3);
}

#[tokio::test]
async fn a_serialization_failure_behind_a_transparent_error_uses_no_attempt() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct TransparentError(#[from] sqlx::Error);

    let harness = TestHarness::new().await;
    harness.execute("CREATE TABLE counter AS SELECT 0::BIGINT AS value").await;
    harness.publish(0..10).await;
    let options = (*harness.pool.connect_options()).clone();
    let pool = sqlx::PgPool::connect_lazy_with(
        options.options([("default_transaction_isolation", "serializable")]),
    );
    let (other_pool, has_conflicted) = (harness.pool.clone(), AtomicBool::new(false));
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        let increment = || sqlx::query("UPDATE counter SET value = value + 1");
        if !has_conflicted.swap(true, SeqCst) {
            increment().execute(&other_pool).await?;
        }
        increment().execute(&mut *connection).await?;
        apply_number(connection, number).await.map_err(TransparentError)
    };
    harness
        .run(Subscription::projection(harness.build_stream(), pool, apply).retry(retry_quickly(1)))
        .await;
    harness.assert_applied(0..10).await;
    assert_eq!(harness.query_numbers("SELECT value FROM counter").await, [11]);
}

#[tokio::test]
async fn an_error_that_the_function_ignores_is_not_acked() {
    let harness = TestHarness::new().await;
    let ids = harness.publish(0..50).await;
    let apply = async |connection: &mut Connection, number: Delivery<i64>| {
        insert_number(connection, *number).await?;
        if *number == 20 {
            let _ = sqlx::query("SELECT 1 / 0").execute(connection).await;
        }
        sqlx::Result::<()>::Ok(())
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    assert_contains(
        &harness.run_until_failure(projection.retry(retry_quickly(2))).await,
        &ids[20].to_string(),
    );
    harness.assert_applied(0..20).await;
}

#[tokio::test]
async fn a_role_that_cannot_create_tables_uses_the_one_from_a_migration() {
    let harness = TestHarness::with_isolated_database().await;
    let role = fixture::unique("role").replace('-', "_");
    harness
        .execute(&format!(
            "CREATE ROLE {role}; GRANT ALL ON applied, applied_sequence_seq TO {role}"
        ))
        .await;
    let options = (*harness.pool.connect_options()).clone().options([("role", &role)]);
    let pool = sqlx::PgPool::connect_lazy_with(options);
    let build_projection =
        || Subscription::projection(harness.build_stream(), pool.clone(), apply_number);
    harness.publish(0..10).await;
    let cause = harness.run_until_failure(build_projection()).await;
    assert_contains(&cause, "permission denied");
    assert_contains(&cause, "CHECKPOINT_TABLE_DDL");

    let grant = format!("GRANT SELECT, INSERT, UPDATE ON cuestream_checkpoints TO {role}");
    harness.execute(&format!("{CHECKPOINT_TABLE_DDL}; {grant}")).await;
    harness.run(build_projection()).await;
    harness.assert_applied(0..10).await;
}
