//! The entries, retries and dead letters that a seek overlaps: counting them and clearing them.

use std::collections::HashSet;
use std::pin::pin;

use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, future, stream};

use super::client::GroupClient;
use super::plan::{Command, Plan, plan_partitions, plan_view_resets};
use crate::policy::seek::CLEARED_RETRY_CAUSE;
use crate::store::copies::scan_retries;
use crate::store::{EntryMove, MemberStatus, Pending, StoreResult, StreamKind, scan};
use crate::types::{
    Action, Change, EntryCopy, EntryId, Fields, IdRange, Result, Seek, SeekPlan, get_overlap,
};

/// What `seek` would do to the group, or to all of its partitions together.
pub(super) async fn measure_seek(client: &GroupClient, seek: Seek) -> Result<SeekPlan> {
    let mut command = Command::Seek(seek);
    let mut plans = plan_partitions(client, &mut command, None).await?;
    let (_, snapshots) = plan_view_resets(&plans, &command).await?;
    // One replica stands for a view.
    plans.dedup_by(|a, b| a.client.group.stream() == b.client.group.stream());
    let measure =
        async |plan: &Plan| measure_plan(plan).await.map_err(|cause| plan.client.wrap_error(cause));
    let total =
        try_join_all(plans.iter().map(measure)).await?.into_iter().reduce(|total, plan| SeekPlan {
            from: total.from.min(plan.from),
            to: total.to.min(plan.to),
            replayed: total.replayed + plan.replayed,
            skipped: total.skipped + plan.skipped,
            prefetched: total.prefetched + plan.prefetched,
            retries: total.retries + plan.retries,
            dead_letters: total.dead_letters + plan.dead_letters,
            history: total.history.max(plan.history),
            has_follow_ups: total.has_follow_ups || plan.has_follow_ups,
            ..total
        });
    let resets_projection = plans.iter().any(|plan| plan.resets_projection(&command));
    Ok(SeekPlan { resets_projection, snapshots, ..total.unwrap_or_default() })
}

async fn measure_plan(plan: &Plan) -> StoreResult<SeekPlan> {
    let Action::Seek { rewind_only, history, .. } = plan.action else {
        return Ok(SeekPlan::default());
    };
    let (store, group, state) = (&*plan.client.store, &plan.client.group, &plan.group_state);
    let (from, to) = (state.cursor, plan.cursor);
    let mut totals = SeekPlan {
        from,
        to,
        history,
        undone: plan.undone.clone(),
        has_follow_ups: state.has_follow_ups,
        ..SeekPlan::default()
    };
    let passed = IdRange { after: from.min(to), through: from.max(to) };
    let entry_count =
        scan::count_records(store, group.stream(), &state.stream, passed, None).await?.unwrap_or(0);
    *(if to < from { &mut totals.replayed } else { &mut totals.skipped }) = entry_count;

    let is_skippable = |entry: &&Pending| {
        let status = state.find_member(&entry.consumer).map(|member| member.status);
        !rewind_only && matches!(status, Some(MemberStatus::Live(_) | MemberStatus::Returned))
    };
    let mut pending = pin!(scan::list_pending(
        store,
        group.clone(),
        IdRange { after: EntryId::ZERO, through: to }
    ));
    while let Some(chunk) = pending.try_next().await? {
        totals.prefetched += chunk.iter().filter(is_skippable).count() as u64;
    }

    let overlap = get_overlap(from, to, rewind_only);
    let parse_overlapped =
        |fields: &Fields| EntryCopy::parse(fields).filter(|copy| overlap.contains(copy.id));
    // A retry may be listed twice, as the scan repeats or it becomes due meanwhile.
    let mut retries = HashSet::new();
    let mut waiting = pin!(scan_retries(store, group));
    while let Some(chunk) = waiting.try_next().await? {
        let copies = chunk.iter().filter_map(|(_, fields)| parse_overlapped(fields));
        retries.extend(copies.map(|copy| (copy.id, copy.attempts, copy.epoch)));
    }
    totals.retries = retries.len() as u64;
    let mut dead_letters =
        pin!(scan::read_records(store, StreamKind::Dead(group.clone()), IdRange::ALL));
    while let Some(chunk) = dead_letters.try_next().await? {
        totals.dead_letters +=
            chunk.iter().filter_map(|record| parse_overlapped(&record.fields)).count() as u64;
    }
    Ok(totals)
}

/// Clears what `change` overlaps and no live member holds, if it asks for that. Returns the count.
pub(super) async fn clear_overlap(client: &GroupClient, change: &Change) -> StoreResult<u64> {
    let Some(overlap) = change.get_cleared_range() else { return Ok(0) };
    let (store, group) = (&*client.store, &client.group);
    let pending_moves = scan::list_pending(store, group.clone(), overlap)
        .and_then(async |chunk| select_abandoned(client, change, chunk).await);
    let create_move = |(retry_id, fields): (Option<EntryId>, Fields)| {
        let copy = EntryCopy::parse(&fields)?;
        // The replay's own failures are not part of the overlap.
        let is_overlapped = copy.epoch < change.epoch && overlap.contains(copy.id);
        let dead_letter = is_overlapped
            .then(|| EntryCopy { cause: CLEARED_RETRY_CAUSE.into(), ..copy }.encode())?;
        Some(match retry_id {
            Some(id) => EntryMove::DeadLetterDue(id, dead_letter),
            None => EntryMove::DeadLetterDelayed(fields, dead_letter),
        })
    };
    let retry_moves = scan_retries(store, group)
        .map_ok(|chunk| chunk.into_iter().filter_map(create_move).collect());
    let moves = stream::StreamExt::chain(pending_moves, retry_moves);
    let moves = moves.try_filter(|moves| future::ready(!moves.is_empty()));
    moves
        .try_fold(0, async |total, moves| Ok(total + store.move_entries(group, &moves).await?))
        .await
}

/// Acks for those of `pending` that departed consumers hold from before `change`. An entry that the
/// cursor has passed again since is a new delivery, whose holder may have departed too.
async fn select_abandoned(
    client: &GroupClient,
    change: &Change,
    pending: Vec<Pending>,
) -> StoreResult<Vec<EntryMove>> {
    let Some(group) = client.store.describe_group(&client.group, Some(change.epoch)).await? else {
        return Ok(Vec::new());
    };
    let after = group.changes.iter().map(|later| later.to).fold(change.to, EntryId::min);
    let passed_again = IdRange { after, through: group.cursor };
    let abandoned = pending.into_iter().filter(|entry| {
        !passed_again.contains(entry.id)
            && !group.iter_live_members().any(|member| member.name == entry.consumer)
    });
    Ok(abandoned.map(|entry| EntryMove::Forget(entry.id, entry.consumer)).collect())
}
