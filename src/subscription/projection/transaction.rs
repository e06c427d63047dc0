//! Applies a batch in one transaction with its checkpoint.
//!
//! The transaction locks the checkpoint first, and takes only the entries that follow it. So it
//! needs no knowledge of earlier commits: not of one whose reply was lost, nor of another instance's.

use std::ops::Range;

use cuestream_actors::{Entry, EntryId};
use futures_util::future::join;
use sqlx::Transaction;

use self::TransactionOutcome::{FailedAt, Handled};
use super::checkpoint::{Checkpoint, compute_checksum};
use super::database::{Dialect, is_transient};
use super::failure::{Failure, run_with_timeout};
use super::functions::{ApplyError, ApplyFunction};
use super::state::{ProjectionState, assert_in_transaction, roll_back_after};
use crate::HandlerOutcome;
use crate::subscription::Batch;

/// How a transaction ended, in indexes of the delivery.
enum TransactionOutcome {
    /// The database reflects this many entries.
    Handled(usize),
    /// Nothing was committed. The entries before this index are to be tried alone.
    FailedAt(usize, String),
}

/// Handles `batch`, which is the first entries of a delivery of `delivery_len`.
pub(super) async fn handle_batch<DB: Dialect, T>(
    state: &ProjectionState<DB>,
    function: &impl ApplyFunction<DB, T>,
    batch: Batch<T>,
    delivery_len: usize,
) -> HandlerOutcome {
    match run_transaction(state, function, batch).await {
        Ok(Handled(count)) if count == delivery_len => HandlerOutcome::ack(),
        Ok(Handled(count)) => HandlerOutcome::handled_first(count),
        Ok(FailedAt(index, cause)) => HandlerOutcome::failed_at(index, cause),
        Err(Failure::Unavailable(cause)) => HandlerOutcome::unavailable(cause),
        Err(Failure::Inconsistent(_)) => {
            // The check creates the row or resets it if it can, and otherwise stops the app.
            state.subscription.request_check();
            HandlerOutcome::handled_first(0)
        }
        Err(Failure::Fatal(cause)) => {
            state.fail(cause);
            HandlerOutcome::handled_first(0)
        }
    }
}

async fn run_transaction<DB: Dialect, T>(
    state: &ProjectionState<DB>,
    function: &impl ApplyFunction<DB, T>,
    mut batch: Batch<T>,
) -> Result<TransactionOutcome, Failure> {
    let (last_commit, batch_len) = (state.last_commit.take(), batch.len());
    let (mut transaction, checkpoint) = lock_checkpoint(state).await?;

    // The index in the delivery of each entry that is left in `batch`.
    let indexes = remove_applied(&mut batch, checkpoint.last_id);
    if indexes.is_empty() {
        return Ok(Handled(batch_len));
    }
    truncate_batch(&mut batch, state.entry_limit.get());
    let entries = batch.entries.clone();
    let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();

    let verification = state.verifier.verify_entries(&checkpoint, &ids, None);
    let expects_continuity =
        last_commit.as_ref() == Some(&checkpoint) && !state.subscription.get_settings().pass_over;
    let (entry_counts, result) = if expects_continuity {
        // The round trip to Redis overlaps the statements, and only the commit depends on it.
        let (entry_counts, result) =
            join(verification, function.apply(&mut transaction, batch)).await;
        (entry_counts?, result)
    } else {
        let entry_counts = verification.await?;
        if entry_counts.is_empty() {
            drop(transaction);
            state.rewind_group(checkpoint.last_id).await?;
            return Ok(Handled(0));
        }
        truncate_batch(&mut batch, entry_counts.len());
        (entry_counts, function.apply(&mut transaction, batch).await)
    };

    let attempted_count = result.as_ref().map_or_else(|error| error.suspects.end, |count| *count);
    if attempted_count > entry_counts.len() {
        return Ok(Handled(0));
    }
    let shrink_limit = |_: &Failure| state.entry_limit.set(attempted_count.div_ceil(2));
    if let Err(ApplyError { error, suspects }) = result {
        let cause = roll_back_after(transaction, error).await.inspect_err(shrink_limit)?;
        return Ok(blame_entries(&indexes, suspects, cause));
    }

    let last = &entries[attempted_count - 1];
    let checkpoint = Checkpoint {
        last_id: last.id,
        entry_count: entry_counts[attempted_count - 1],
        entry_checksum: compute_checksum(&last.fields),
        ..checkpoint
    };
    assert_in_transaction::<DB>(&mut transaction).await?;
    let commit = async {
        // On PostgreSQL this fails if the function has ignored an error. COMMIT would then report
        // success, and roll back.
        state.table.write_row(&mut transaction, &checkpoint).await?;
        transaction.commit().await
    };
    match commit.await {
        Ok(()) => {}
        // A deferred constraint, or an ignored error.
        Err(error @ sqlx::Error::Database(_)) if !is_transient::<DB>(&error) => {
            return Ok(blame_entries(&indexes, 0..attempted_count, error.to_string()));
        }
        Err(error) => {
            return Err(Failure::Unavailable(error.to_string())).inspect_err(shrink_limit);
        }
    }
    state.last_commit.set(Some(checkpoint));
    state.entry_limit.update(|limit| limit.saturating_add(limit.div_ceil(4)));
    Ok(Handled(indexes.get(attempted_count).map_or(batch_len, |index| *index)))
}

/// Begins a transaction. It gives up before the delivery's timeout, which would use an attempt.
async fn lock_checkpoint<DB: Dialect>(
    state: &ProjectionState<DB>,
) -> Result<(Transaction<'static, DB>, Checkpoint), Failure> {
    let lock = async {
        let mut transaction = state.begin_transaction().await?;
        let row = state.table.lock_row(&mut transaction).await.map_err(Failure::from_sql::<DB>)?;
        Ok((transaction, row.ok_or_else(|| Failure::Inconsistent("it has no checkpoint".into()))?))
    };
    let limit = state.subscription.get_settings().timeout.map(|timeout| timeout / 2);
    run_with_timeout(limit, "no transaction began within half of timeout(d)", lock).await
}

/// The outcome of a transaction that failed because of one of the `suspects`.
fn blame_entries(indexes: &[usize], suspects: Range<usize>, cause: String) -> TransactionOutcome {
    // With several suspects, those before the middle one are delivered alone.
    FailedAt(indexes[suspects.start + suspects.len() / 2], cause)
}

/// Keeps only the entries with ascending ids after `last_id`, and returns their original indexes.
fn remove_applied<T>(batch: &mut Batch<T>, mut last_id: EntryId) -> Vec<usize> {
    let mut is_new = |entry: &Entry| {
        let is_new = entry.id > last_id;
        last_id = last_id.max(entry.id);
        is_new
    };
    let mask: Vec<bool> = batch.entries.iter().map(&mut is_new).collect();
    retain_masked(&mut batch.values, &mask);
    retain_masked(&mut batch.entries, &mask);
    (0..mask.len()).filter(|index| mask[*index]).collect()
}

fn retain_masked<T>(items: &mut Vec<T>, mask: &[bool]) {
    let mut mask = mask.iter();
    items.retain(|_| mask.next() == Some(&true));
}

fn truncate_batch<T>(batch: &mut Batch<T>, length: usize) {
    batch.values.truncate(length);
    batch.entries.truncate(length);
}
