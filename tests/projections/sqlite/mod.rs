//! The shared tests on SQLite, and the failures that only it has.

mod database;
#[path = "../shared/mod.rs"]
mod shared;

use std::time::Duration;

use cuestream::prelude::*;
use cuestream::sqlx::{self, SqlitePool};
use cuestream::testing::TestApp;
use shared::harness::*;

#[tokio::test]
async fn a_locked_database_is_reported_and_uses_no_attempt() {
    let harness = TestHarness::new().await;
    let options = database::build_options(&harness.database.get_url()).busy_timeout(Duration::ZERO);
    let projection = Subscription::projection(
        harness.build_stream(),
        SqlitePool::connect_lazy_with(options),
        apply_number,
    );
    let app = harness.start(projection.retry(retry_quickly(1))).await;
    wait_until_caught_up(&app).await;

    let writer = harness.pool.begin_with("BEGIN IMMEDIATE").await.unwrap();
    harness.publish(0..10).await;
    wait_for_health_error(&app, "database is locked").await;
    writer.rollback().await.unwrap();
    harness.wait_until_applied(0..10).await;
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_rollback_that_the_function_ignores_stops_the_app() {
    let harness = TestHarness::new().await;
    harness.publish(0..1).await;
    let apply = async |connection: &mut Connection, number: Delivery<i64>| {
        insert_number(connection, *number).await?;
        let _ = sqlx::query("INSERT OR ROLLBACK INTO applied (number) VALUES (NULL)")
            .execute(connection)
            .await;
        sqlx::Result::<()>::Ok(())
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    assert_contains(&harness.run_until_failure(projection).await, "ended the transaction");

    harness.run(harness.build_projection()).await;
    harness.assert_applied(0..1).await;
}

#[tokio::test]
async fn an_in_memory_database_survives_the_restart_of_a_test_app() {
    let pool = SqlitePool::connect("sqlite::memory:").await.unwrap();
    sqlx::query("CREATE TABLE applied (number BIGINT)").execute(&pool).await.unwrap();
    let (stream, app_pool) = (RedisStream::new("numbers").group(GROUP), pool.clone());
    let build_app = move |broker| {
        App::new("test", broker).include(Subscription::projection(
            stream.clone(),
            app_pool.clone(),
            apply_number,
        ))
    };
    let mut app = TestApp::start(build_app).await.unwrap();
    for number in 0..3 {
        app.publish("numbers", &number).await.unwrap();
        app.idle().await.unwrap();
        app.restart().await.unwrap();
    }
    app.finish().await.unwrap();
    let numbers: Vec<i64> =
        sqlx::query_scalar("SELECT * FROM applied").fetch_all(&pool).await.unwrap();
    assert_eq!(numbers, [0, 1, 2]);
}
