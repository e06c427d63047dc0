//! What differs between PostgreSQL and SQLite.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

/// A database that a projection can write to: `sqlx::Postgres` or `sqlx::Sqlite`.
pub trait ProjectionDatabase: Dialect {}

/// The value of a statement's parameter.
pub enum Parameter {
    Text(String),
    Integer(i64),
}

/// `position`, `entry_count`, `entry_checksum`, `reset_generation` and `group_token`.
pub type CheckpointRow = (String, i64, i64, i64, String);

/// Not exported, which seals [`ProjectionDatabase`].
pub trait Dialect: sqlx::Database {
    /// Makes a `SELECT` lock its rows.
    const LOCKING_CLAUSE: &str;
    /// Fails if the transaction has ended, for a database on which a failed statement can end it.
    const ASSERT_IN_TRANSACTION: Option<&str>;

    /// Begins a write transaction. The server aborts it after `idle_timeout`, if it is able to.
    fn build_begin(idle_timeout: Duration) -> SqlStr;

    /// Whether an error with this code says nothing about the statement or its parameters.
    fn is_transient_code(code: &str) -> bool;

    /// Whether an error with this code means that the schema or the privileges are wrong.
    fn is_schema_code(code: &str) -> bool;

    fn is_missing_table(error: &dyn DatabaseError) -> bool;

    fn run_statement(
        connection: &mut Self::Connection,
        statement: SqlStr,
        parameters: Vec<Parameter>,
    ) -> impl Future<Output = sqlx::Result<Vec<CheckpointRow>>>;
}

/// The same for each database, but generic code would need a bound for every type involved.
macro_rules! define_run_statement {
    () => {
        async fn run_statement(
            connection: &mut Self::Connection,
            statement: SqlStr,
            parameters: Vec<Parameter>,
        ) -> sqlx::Result<Vec<CheckpointRow>> {
            let mut query = sqlx::query_as(statement);
            for parameter in parameters {
                query = match parameter {
                    Parameter::Text(text) => query.bind(text),
                    Parameter::Integer(integer) => query.bind(integer),
                };
            }
            query.fetch_all(connection).await
        }
    };
}

#[cfg(feature = "postgres")]
impl ProjectionDatabase for sqlx::Postgres {}

#[cfg(feature = "postgres")]
impl Dialect for sqlx::Postgres {
    const LOCKING_CLAUSE: &str = "FOR UPDATE";
    const ASSERT_IN_TRANSACTION: Option<&str> = None;

    fn build_begin(idle_timeout: Duration) -> SqlStr {
        let millis = i32::try_from(idle_timeout.as_millis()).unwrap_or(i32::MAX);
        AssertSqlSafe(format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = {millis}"))
            .into_sql_str()
    }

    fn is_transient_code(code: &str) -> bool {
        // Connection, read-only server, idle timeout, serialization failure, deadlock, resources,
        // lock timeout, shutdown and I/O.
        ["08", "25006", "25P03", "40001", "40P01", "53", "55P03", "57P", "58"]
            .iter()
            .any(|prefix| code.starts_with(prefix))
    }

    fn is_schema_code(code: &str) -> bool {
        code.starts_with("42") || code.starts_with("3F")
    }

    fn is_missing_table(error: &dyn DatabaseError) -> bool {
        error.code().as_deref() == Some("42P01")
    }

    define_run_statement!();
}

#[cfg(feature = "sqlite")]
impl ProjectionDatabase for sqlx::Sqlite {}

#[cfg(feature = "sqlite")]
impl Dialect for sqlx::Sqlite {
    const LOCKING_CLAUSE: &str = "";
    const ASSERT_IN_TRANSACTION: Option<&str> = Some("RELEASE cuestream");

    fn build_begin(_: Duration) -> SqlStr {
        AssertSqlSafe("BEGIN IMMEDIATE; SAVEPOINT cuestream").into_sql_str()
    }

    fn is_transient_code(code: &str) -> bool {
        // BUSY, LOCKED, NOMEM, READONLY, IOERR, FULL, CANTOPEN and PROTOCOL.
        code.parse::<u32>().is_ok_and(|code| matches!(code & 0xff, 5..=8 | 10 | 13..=15))
    }

    fn is_schema_code(code: &str) -> bool {
        code == "1"
    }

    fn is_missing_table(error: &dyn DatabaseError) -> bool {
        error.message().starts_with("no such table")
    }

    define_run_statement!();
}

/// Whether `error` or one of its sources is an outage or a conflict between transactions.
pub(super) fn is_transient<DB: Dialect>(error: &(dyn Error + 'static)) -> bool {
    successors(Some(error), |error| (*error).source()).any(|error| {
        let database_error = match error.downcast_ref::<sqlx::Error>() {
            Some(sqlx::Error::Database(error)) => Some(error),
            Some(
                sqlx::Error::Io(_)
                | sqlx::Error::Tls(_)
                | sqlx::Error::PoolTimedOut
                | sqlx::Error::WorkerCrashed,
            ) => return true,
            // A transparent wrapper hides the `sqlx::Error`, and shows only its source.
            _ => error.downcast_ref::<Box<dyn DatabaseError>>(),
        };
        database_error
            .and_then(|error| error.code())
            .is_some_and(|code| DB::is_transient_code(&code))
    })
}
