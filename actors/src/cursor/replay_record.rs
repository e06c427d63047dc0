//! What a seek records of the entries that it brings back.

use futures_util::{StreamExt, TryStreamExt};

use super::plan::{Command, Plan};
use crate::store::{StoreResult, scan};
use crate::types::{EntryId, IdRange, ReplayRecord, Result, SeekTarget};

/// Entries beyond these limits count as not acked.
const MAX_PENDING_CHUNKS: usize = 200;
const MAX_RANGE_COUNT: usize = 1000;

pub(super) async fn create_replay_record(plan: &Plan, command: &Command) -> Result<ReplayRecord> {
    let Command::Seek(seek) = command else { return Ok(ReplayRecord::default()) };
    let is_own =
        seek.is_internal || matches!(seek.target, SeekTarget::Position(it) if it.is_redelivery());
    let publishes_follow_ups =
        Some(seek.publishes_follow_ups).filter(|publishes| !(*publishes && is_own));
    // The search takes many round trips, and in a running group its result is soon out of date.
    let needs_ranges = (plan.group_state.paused || !seek.publishes_follow_ups)
        && plan.cursor < plan.group_state.cursor;
    let acked_ranges = match needs_ranges {
        true => find_acked_ranges(plan).await.map_err(|cause| plan.client.wrap_error(cause))?,
        false => Vec::new(),
    };
    Ok(ReplayRecord { first_unacked: None, acked_ranges, publishes_follow_ups })
}

/// The ranges of acked entries after the first pending one, which other workers have handled.
async fn find_acked_ranges(plan: &Plan) -> StoreResult<Vec<(EntryId, EntryId)>> {
    let (store, group, cursor) = (&*plan.client.store, &plan.client.group, plan.group_state.cursor);
    // A private group's untracked entries are not acked, although they are not pending.
    if group.to_declared().is_some() && plan.group_state.iter_live_members().count() <= 1 {
        return Ok(Vec::new());
    }
    let chunks =
        scan::list_pending(store, group.clone(), IdRange { after: EntryId::ZERO, through: cursor });
    let chunks: Vec<_> = chunks.take(MAX_PENDING_CHUNKS).try_collect().await?;
    let mut ids: Vec<_> = chunks.iter().flatten().map(|pending| pending.id).collect();
    ids.extend((chunks.len() < MAX_PENDING_CHUNKS).then(|| cursor.next()));

    // Bisects the list of ids, as far as more entries than pending ones lie between two of them.
    let (mut ranges, mut spans) = (Vec::new(), vec![&ids[..]]);
    while ranges.len() < MAX_RANGE_COUNT
        && let Some(span) = spans.pop()
    {
        let [first, between @ .., last] = span else { continue };
        let (range, pending_count) =
            (IdRange { after: *first, through: last.previous() }, between.len() as u64);
        if scan::count_up_to(store, group.stream(), range, pending_count + 1).await?.0
            <= pending_count
        {
            continue;
        }
        match between {
            [] => ranges.push((range.after, range.through)),
            _ => spans.extend([&span[span.len() / 2..], &span[..=span.len() / 2]]),
        }
    }
    Ok(ranges)
}
