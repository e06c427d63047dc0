//! The user's functions, behind one interface for both forms of a projection.

use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use sqlx::Database;

use super::failure::BoxError;
use crate::subscription::{Batch, Delivery};

/// A transaction takes no further entry after this long, which bounds the time that it holds locks.
const MAX_TRANSACTION_TIME: Duration = Duration::from_millis(250);

/// An error of the user's function.
pub(super) struct ApplyError {
    pub error: BoxError,
    /// The indexes of the entries that may have caused it.
    pub suspects: std::ops::Range<usize>,
}

pub(super) trait ApplyFunction<DB: Database, T>: Send + Sync + 'static {
    /// Applies the first entries of `batch`, at least one, and returns how many.
    async fn apply(
        &self,
        connection: &mut DB::Connection,
        batch: Batch<T>,
    ) -> Result<usize, ApplyError>;
}

/// A function that takes one entry at a time.
pub(super) struct EntryFunction<F>(pub F);

impl<DB: Database, T, E: Into<BoxError>, F> ApplyFunction<DB, T> for EntryFunction<F>
where
    F: AsyncFn(&mut DB::Connection, Delivery<T>) -> Result<(), E> + Send + Sync + 'static,
{
    async fn apply(
        &self,
        connection: &mut DB::Connection,
        batch: Batch<T>,
    ) -> Result<usize, ApplyError> {
        let Batch { values, entries, handler_context } = batch;
        let (deadline, mut count) = (Instant::now() + MAX_TRANSACTION_TIME, 0);
        for (value, entry) in values.into_iter().zip(entries) {
            let delivery = Delivery { value, entry, handler_context: handler_context.clone() };
            let result = self.0(connection, delivery).await;
            result
                .map_err(|error| ApplyError { error: error.into(), suspects: count..count + 1 })?;
            count += 1;
            if Instant::now() > deadline {
                break;
            }
        }
        Ok(count)
    }
}

/// A function that takes a batch at a time.
pub(super) struct BatchFunction<F>(pub F);

impl<DB: Database, T, E: Into<BoxError>, F> ApplyFunction<DB, T> for BatchFunction<F>
where
    F: AsyncFn(&mut DB::Connection, Batch<T>) -> Result<(), E> + Send + Sync + 'static,
{
    async fn apply(
        &self,
        connection: &mut DB::Connection,
        batch: Batch<T>,
    ) -> Result<usize, ApplyError> {
        let count = batch.len();
        let result = self.0(connection, batch).await;
        result
            .map(|()| count)
            .map_err(|error| ApplyError { error: error.into(), suspects: 0..count })
    }
}

/// The function of `on_reset`, with its type erased.
pub(super) trait ResetFunction<DB: Database>: Send + Sync {
    fn reset<'a>(
        &'a self,
        connection: &'a mut DB::Connection,
    ) -> LocalBoxFuture<'a, Result<(), BoxError>>;
}

impl<DB: Database, E: Into<BoxError>, F> ResetFunction<DB> for F
where
    F: AsyncFn(&mut DB::Connection) -> Result<(), E> + Send + Sync,
{
    fn reset<'a>(
        &'a self,
        connection: &'a mut DB::Connection,
    ) -> LocalBoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { self(connection).await.map_err(Into::into) })
    }
}
