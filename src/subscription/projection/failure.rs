//! Why a transaction or a check did not complete, if no entry is the cause.

use std::time::Duration;

use cuestream_actors::StoreError;
use tokio::time::timeout;

use super::database::Dialect;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub(super) enum Failure {
    /// The database or Redis failed, and a later attempt may succeed.
    Unavailable(String),
    /// The checkpoint does not fit the stream. Only a reset can repair that.
    Inconsistent(String),
    /// The projection must stop.
    Fatal(String),
}

impl Failure {
    /// Classifies the error of one of cuestream's own statements.
    pub fn from_sql<DB: Dialect>(error: sqlx::Error) -> Self {
        let is_permanent = match &error {
            sqlx::Error::PoolClosed => return Self::Fatal("its pool has been closed".into()),
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| DB::is_schema_code(&code))
            }
            error => matches!(error, sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. }),
        };
        if !is_permanent {
            return Self::Unavailable(error.to_string());
        }
        Self::Fatal(format!(
            "it cannot use the table cuestream_checkpoints: {error}; create the table with \
             cuestream::CHECKPOINT_TABLE_DDL, and grant SELECT, INSERT and UPDATE on it"
        ))
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(format!("Redis failed: {error}"))
    }
}

/// Fails with `cause` if `work` takes longer than `limit`.
pub(super) async fn run_with_timeout<T>(
    limit: Option<Duration>,
    cause: &str,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let Some(limit) = limit else { return work.await };
    timeout(limit, work).await.unwrap_or_else(|_| Err(Failure::Unavailable(cause.into())))
}

/// The message of `error`, followed by those of its sources that it does not include.
pub(super) fn describe_error(error: &BoxError) -> String {
    let sources = std::iter::successors(error.source(), |source| (*source).source());
    sources.map(ToString::to_string).fold(error.to_string(), |message, source| {
        if message.contains(&source) { message } else { format!("{message}: {source}") }
    })
}
