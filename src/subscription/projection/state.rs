//! What the transactions and the checks of one partition share.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use cuestream_actors::{EntryId, Error, Subscription};
use sqlx::{Pool, Transaction};

use super::checkpoint::{Checkpoint, CheckpointTable};
use super::continuity::ContinuityVerifier;
use super::database::{Dialect, is_transient};
use super::failure::{BoxError, Failure, describe_error};
use super::functions::ResetFunction;

const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// A projection of one partition, for the lifetime of one actor.
pub(super) struct ProjectionState<DB: Dialect> {
    pub subscription: Arc<Subscription>,
    pub pool: Pool<DB>,
    pub on_reset: Option<Arc<dyn ResetFunction<DB>>>,
    pub table: CheckpointTable<DB>,
    pub verifier: ContinuityVerifier,
    /// What the last transaction wrote, if it committed.
    pub last_commit: Cell<Option<Checkpoint>>,
    /// The most entries in a transaction. It shrinks after a conflict, and then grows again.
    pub entry_limit: Cell<usize>,
}

impl<DB: Dialect> ProjectionState<DB> {
    pub fn new(
        subscription: Arc<Subscription>,
        pool: Pool<DB>,
        on_reset: Option<Arc<dyn ResetFunction<DB>>>,
    ) -> Self {
        let (group, partition) = (subscription.get_group(), &subscription.get_settings().partition);
        let table = CheckpointTable {
            stream: partition.as_ref().map_or(group.stream(), |part| &part.stream).into(),
            group_name: group.name().into(),
            partition_index: partition.as_ref().map_or(0, |part| part.index),
            partition_count: partition.as_ref().map_or(1, |part| part.count),
            marker: PhantomData,
        };
        let verifier = ContinuityVerifier::new(subscription.clone());
        let (last_commit, entry_limit) = (Cell::new(None), Cell::new(usize::MAX));
        Self { subscription, pool, on_reset, table, verifier, last_commit, entry_limit }
    }

    /// Begins a transaction that cannot keep its locks for long if this process is frozen.
    pub async fn begin_transaction(&self) -> Result<Transaction<'static, DB>, Failure> {
        let settings = self.subscription.get_settings();
        let idle_timeout = settings.lease.max(settings.timeout.unwrap_or_default());
        let statement = DB::build_begin(idle_timeout.max(MIN_IDLE_TIMEOUT));
        self.pool.begin_with(statement).await.map_err(Failure::from_sql::<DB>)
    }

    /// Moves the group's cursor back to `checkpoint`.
    pub async fn rewind_group(&self, checkpoint: EntryId) -> Result<(), Failure> {
        let group = self.subscription.get_group();
        tracing::warn!(
            stream = group.stream(),
            group = group.name(),
            %checkpoint,
            "the group is ahead of the projection's checkpoint, and is moved back to it"
        );
        let result = self.subscription.rewind(checkpoint).await;
        result.map_err(|error| Failure::Unavailable(error.to_string()))
    }

    /// Stops the app.
    pub fn fail(&self, cause: String) {
        let group = self.subscription.get_group().clone();
        self.subscription.fail(Error::ProjectionFailed { group, cause });
    }
}

/// Rolls back after `error` from the user's function. Returns its text, unless the cause is the
/// database.
pub(super) async fn roll_back_after<DB: Dialect>(
    transaction: Transaction<'_, DB>,
    error: BoxError,
) -> Result<String, Failure> {
    // If the function has reduced the error to text, a lost connection still shows here.
    let is_connected = transaction.rollback().await.is_ok();
    let cause = describe_error(&error);
    if is_connected && !is_transient::<DB>(&*error) {
        Ok(cause)
    } else {
        Err(Failure::Unavailable(cause))
    }
}

/// Fails if the user's function has ended the transaction.
pub(super) async fn assert_in_transaction<DB: Dialect>(
    connection: &mut DB::Connection,
) -> Result<(), Failure> {
    let Some(statement) = DB::ASSERT_IN_TRANSACTION else { return Ok(()) };
    match DB::run_statement(connection, sqlx::SqlStr::from_static(statement), Vec::new()).await {
        Err(sqlx::Error::Database(_)) => Err(Failure::Fatal(
            "its function ended the transaction, with COMMIT, ROLLBACK or an error that it did not \
             return, so its later writes have no checkpoint; fix the function, and rebuild the tables"
                .into(),
        )),
        result => result.map(drop).map_err(Failure::from_sql::<DB>),
    }
}
