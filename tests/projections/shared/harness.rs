//! A stream of numbers, and a projection that appends each to the table `applied`.

use std::ops::Range;
use std::time::Duration;

use cuestream::prelude::*;
use cuestream::sqlx::{self, AssertSqlSafe, Pool};
use cuestream::{Error, Group, Projection};
use fixture::wait_until;
use tokio::time::timeout;

use super::database::{Database, SERIAL_KEY, TestDatabase, open_pool};
use crate::REDIS;

pub type Connection = <Database as sqlx::Database>::Connection;
pub type NumberProjection = Subscription<i64, Projection<Database>>;

pub const GROUP: &str = "numbers";
/// A lease that makes the periodic check frequent.
pub const SHORT_LEASE: Duration = Duration::from_secs(2);
/// A lease with which no test can pass because of a periodic check.
const LONG_LEASE: Duration = Duration::from_hours(1);
/// Only a test that is failing takes this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn insert_number(connection: &mut Connection, number: i64) -> sqlx::Result<()> {
    let query = sqlx::query("INSERT INTO applied (number) VALUES ($1)").bind(number);
    query.execute(connection).await.map(drop)
}

pub async fn apply_number(connection: &mut Connection, number: Delivery<i64>) -> sqlx::Result<()> {
    insert_number(connection, *number).await
}

/// Empties `applied`, and records that in `resets`.
pub async fn clear_numbers(connection: &mut Connection) -> sqlx::Result<()> {
    let statements = "DELETE FROM applied; INSERT INTO resets VALUES (1)";
    sqlx::raw_sql(statements).execute(connection).await.map(drop)
}

pub fn retry_quickly(attempts: u32) -> Retry {
    Retry::default().attempts(attempts).backoff(Duration::from_millis(1), Duration::from_millis(1))
}

pub struct TestHarness {
    pub database: TestDatabase,
    pub pool: Pool<Database>,
    pub broker: RedisBroker,
    pub key: String,
    pub partitions: Option<u32>,
}

impl TestHarness {
    pub async fn new() -> Self {
        Self::with_broker(RedisBroker::standalone(REDIS.url())).await
    }

    pub async fn with_broker(broker: RedisBroker) -> Self {
        Self::with_database(broker, TestDatabase::create().await).await
    }

    pub async fn with_isolated_database() -> Self {
        let broker = RedisBroker::standalone(REDIS.url());
        Self::with_database(broker, TestDatabase::create_isolated().await).await
    }

    async fn with_database(broker: RedisBroker, database: TestDatabase) -> Self {
        let (pool, key) = (open_pool(&database.get_url()), fixture::unique("it's $1"));
        let harness =
            Self { database, pool, broker: broker.timeout(TEST_TIMEOUT), key, partitions: None };
        harness
            .execute(&format!(
                "CREATE TABLE applied (sequence {SERIAL_KEY}, number BIGINT NOT NULL);
                 CREATE TABLE resets (marker BIGINT)"
            ))
            .await;
        harness
    }

    pub fn with_partitions(self, count: u32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    pub fn build_stream(&self) -> RedisStream {
        let stream = RedisStream::new(&self.key).group(GROUP).lease(LONG_LEASE);
        self.partitions.into_iter().fold(stream, RedisStream::partitions)
    }

    pub fn build_projection(&self) -> NumberProjection {
        Subscription::projection(self.build_stream(), self.pool.clone(), apply_number)
    }

    pub fn get_group(&self) -> Group {
        self.broker.group(&self.key, GROUP)
    }

    pub async fn start(&self, projection: NumberProjection) -> Running {
        App::new("test", self.broker.clone()).include(projection).start().await.unwrap()
    }

    /// Runs `projection` until it has caught up.
    pub async fn run(&self, projection: NumberProjection) {
        let app = self.start(projection).await;
        wait_until_caught_up(&app).await;
        app.shutdown().await.unwrap();
    }

    /// Runs `projection` until it stops the app, and returns the cause.
    pub async fn run_until_failure(&self, projection: NumberProjection) -> String {
        match App::new("test", self.broker.clone()).include(projection).start().await {
            Ok(app) => wait_for_failure(&app).await,
            Err(error) => extract_cause(error),
        }
    }

    /// Publishes each number to the partition of its remainder.
    pub async fn publish(&self, numbers: Range<i64>) -> Vec<EntryId> {
        let publisher = self.broker.publisher::<i64>(self.build_stream());
        let drafts = numbers.map(|number| match self.partitions {
            Some(count) => publisher.publish(&number).partition(number as u32 % count),
            None => publisher.publish(&number),
        });
        publisher.send_batch(drafts).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&self.pool).await.unwrap();
    }

    pub async fn query_numbers(&self, query: &'static str) -> Vec<i64> {
        sqlx::query_scalar(query).fetch_all(&self.pool).await.unwrap()
    }

    pub async fn count_resets(&self) -> usize {
        self.query_numbers("SELECT marker FROM resets").await.len()
    }

    async fn list_applied(&self) -> Vec<i64> {
        self.query_numbers("SELECT number FROM applied ORDER BY sequence").await
    }

    /// Asserts that exactly `expected` have been applied, in order within each partition.
    pub async fn assert_applied(&self, expected: impl IntoIterator<Item = i64>) {
        let mut lists = [self.list_applied().await, expected.into_iter().collect()];
        let partition_count = i64::from(self.partitions.unwrap_or(1));
        lists.iter_mut().for_each(|list| list.sort_by_key(|number| number % partition_count));
        assert_eq!(lists[0], lists[1]);
    }

    /// As [`assert_applied`](Self::assert_applied), once as many numbers have been applied.
    pub async fn wait_until_applied(&self, expected: impl IntoIterator<Item = i64>) {
        let expected: Vec<_> = expected.into_iter().collect();
        let is_complete = async || self.list_applied().await.len() >= expected.len();
        wait_until("the numbers to be applied", is_complete).await;
        self.assert_applied(expected).await;
    }

    pub async fn wait_until_acked(&self) {
        wait_until("every entry to be acked", async || {
            let info = self.get_group().info().await.unwrap();
            info.pending == 0 && info.lag == Some(0)
        })
        .await;
    }

    /// Copies the tables, for [`restore_tables`](Self::restore_tables).
    pub async fn back_up_tables(&self) {
        self.execute(
            "CREATE TABLE applied_backup AS SELECT * FROM applied;
             CREATE TABLE checkpoints_backup AS SELECT * FROM cuestream_checkpoints",
        )
        .await;
    }

    /// Restores the tables in one transaction, as a failover to a lagging replica would.
    pub async fn restore_tables(&self) {
        self.execute(
            "BEGIN;
             DELETE FROM cuestream_checkpoints;
             DELETE FROM applied;
             INSERT INTO applied SELECT * FROM applied_backup;
             INSERT INTO cuestream_checkpoints SELECT * FROM checkpoints_backup;
             COMMIT",
        )
        .await;
    }
}

pub async fn wait_until_caught_up(app: &Running) {
    let result = timeout(TEST_TIMEOUT, app.caught_up()).await;
    result.unwrap_or_else(|_| panic!("it did not catch up: {:?}", app.health())).unwrap();
}

pub async fn wait_for_failure(app: &Running) -> String {
    let result = timeout(TEST_TIMEOUT, app.stopped()).await;
    extract_cause(
        result.unwrap_or_else(|_| panic!("it did not stop: {:?}", app.health())).unwrap_err(),
    )
}

pub async fn wait_for_health_error(app: &Running, expected: &str) {
    wait_until("an error in the health report", async || {
        app.health().subscriptions[0].error.as_ref().is_some_and(|error| error.contains(expected))
    })
    .await;
}

fn extract_cause(error: Error) -> String {
    match error {
        Error::ProjectionFailed { cause, .. } => cause,
        error => panic!("expected ProjectionFailed, got: {error}"),
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in {text:?}");
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Writes every number, and then fails for those in `failing`.
pub fn build_failing(harness: &TestHarness, failing: &'static [i64]) -> NumberProjection {
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        insert_number(connection, *number).await?;
        if failing.contains(&number) { Err::<(), BoxError>("it is unlucky".into()) } else { Ok(()) }
    };
    Subscription::projection(harness.build_stream(), harness.pool.clone(), apply)
        .retry(retry_quickly(2))
}
