//! Compares the checkpoint with the group, and resets the tables or rewinds the group to match.

use cuestream_actors::store::GroupState;
use cuestream_actors::{EntryId, GroupId, partition};

use super::checkpoint::Checkpoint;
use super::continuity::has_entries_after;
use super::database::{Dialect, is_transient};
use super::failure::{Failure, run_with_timeout};
use super::state::{ProjectionState, assert_in_transaction, roll_back_after};

/// Runs each check that the subscription asks for.
pub(super) async fn run_checks<DB: Dialect>(state: &ProjectionState<DB>) {
    let subscription = &state.subscription;
    loop {
        let ticket = subscription.wait_for_check().await;
        let (limit, check) = (subscription.get_settings().timeout, check_checkpoint(state));
        let result =
            run_with_timeout(limit, "a check of the checkpoint exceeded timeout(d)", check).await;
        match result {
            Ok(()) => subscription.end_check(ticket, Ok(())),
            Err(Failure::Unavailable(cause)) => subscription.end_check(ticket, Err(cause)),
            Err(Failure::Inconsistent(cause) | Failure::Fatal(cause)) => return state.fail(cause),
        }
    }
}

async fn check_checkpoint<DB: Dialect>(state: &ProjectionState<DB>) -> Result<(), Failure> {
    // Acks follow commits. So in this order, the row covers every entry that the group has acked.
    let group = state.verifier.describe_group(state.subscription.get_group()).await?;
    let mut checkpoint = load_checkpoint(state).await?;
    if checkpoint.reset_generation < group.reset_generation {
        reset_tables(state, group.reset_generation).await?;
        checkpoint = load_checkpoint(state).await?;
    }

    let next_id = Some(group.get_first_unfinished()).filter(|id| *id > checkpoint.last_id);
    let entry_counts =
        state.verifier.verify_entries(&checkpoint, next_id.as_slice(), Some(&group)).await?;
    if checkpoint.group_token != group.group_token {
        store_group_token(state, &checkpoint, &group).await.map_err(Failure::from_sql::<DB>)?;
    }
    if next_id.is_some() && entry_counts.is_empty() {
        state.rewind_group(checkpoint.last_id).await?;
    }
    Ok(())
}

/// Reads the checkpoint, which is created at the beginning if it does not exist.
async fn load_checkpoint<DB: Dialect>(state: &ProjectionState<DB>) -> Result<Checkpoint, Failure> {
    let load = async {
        let mut connection = state.pool.acquire().await?;
        if let Some(checkpoint) = state.table.read_row(&mut connection).await? {
            return Ok(checkpoint);
        }
        state.table.create_rows(&mut connection).await?;
        state.table.read_row(&mut connection).await?.ok_or(sqlx::Error::RowNotFound)
    };
    load.await.map_err(Failure::from_sql::<DB>)
}

/// Records that `verified` is a checkpoint of the stream that `group` reads.
async fn store_group_token<DB: Dialect>(
    state: &ProjectionState<DB>,
    verified: &Checkpoint,
    group: &GroupState,
) -> sqlx::Result<()> {
    let mut connection = state.pool.acquire().await?;
    state.table.replace_token(&mut connection, &verified.group_token, &group.group_token).await
}

/// Runs `on_reset` and moves every partition's checkpoint to the beginning, unless another
/// partition has done so for `generation`.
async fn reset_tables<DB: Dialect>(
    state: &ProjectionState<DB>,
    generation: u64,
) -> Result<(), Failure> {
    let (table, to_failure) = (&state.table, Failure::from_sql::<DB>);
    let mut transaction = state.begin_transaction().await?;
    let rows = table.lock_all_rows(&mut transaction).await.map_err(to_failure)?;
    if rows.iter().all(|row| row.reset_generation >= generation) {
        return Ok(());
    }
    if state.on_reset.is_some() || rows.iter().any(|row| row.last_id != EntryId::ZERO) {
        verify_rebuild(state, generation).await?;
    }
    if let Some(on_reset) = &state.on_reset {
        if let Err(error) = on_reset.reset(&mut transaction).await {
            let cause = roll_back_after(transaction, error).await?;
            return Err(Failure::Fatal(format!("on_reset failed: {cause}")));
        }
        assert_in_transaction::<DB>(&mut transaction).await?;
    }
    let generation = rows.iter().map(|row| row.reset_generation).fold(generation, u64::max);
    let commit = async {
        table.reset_all_rows(&mut transaction, generation).await?;
        transaction.commit().await
    };
    commit.await.map_err(|error| match error {
        sqlx::Error::Database(_) if !is_transient::<DB>(&error) => {
            Failure::Fatal(format!("on_reset failed: {error}"))
        }
        error => Failure::Unavailable(error.to_string()),
    })?;
    let group = state.subscription.get_group();
    tracing::info!(stream = table.stream, group = group.name(), "the projection has been reset");
    Ok(())
}

/// Fails if the tables could not be emptied, or not be rebuilt in full.
async fn verify_rebuild<DB: Dialect>(
    state: &ProjectionState<DB>,
    generation: u64,
) -> Result<(), Failure> {
    let refuse = |problem: &str| {
        Err(Failure::Fatal(format!(
            "a seek to the beginning has asked for a rebuild, but {problem}, or cancel the rebuild by \
             setting reset_generation to {generation} in its rows of cuestream_checkpoints"
        )))
    };
    if state.on_reset.is_none() {
        return refuse("it has no on_reset(..); add one");
    }
    if state.subscription.get_settings().accept_missing_history {
        return Ok(());
    }
    let group = GroupId::new(&state.table.stream, &state.table.group_name);
    for group in partition::list_groups(&**state.subscription.get_store(), &group).await? {
        let stream = state.verifier.describe_group(&group).await?.stream;
        if !has_entries_after(EntryId::ZERO, 0, &stream) {
            return refuse(
                "entries have been removed from the stream; add accept_missing_history()",
            );
        }
    }
    Ok(())
}
