//! The `ENTRIESREAD` of a seek, without which Redis cannot report the group's lag.

use std::time::Duration;

use super::plan::Plan;
use crate::store::scan::count_up_to;
use crate::types::{EntryId, IdRange, Result};

/// A seek is not delayed for longer. Redis then knows the lag again once the group reaches the tail.
const COUNT_TIMEOUT: Duration = Duration::from_secs(5);

/// How many entries were ever added up to the new cursor, if the store cannot tell by itself. They
/// are counted from the nearest id for which that number is known.
pub(super) async fn count_entries_read(plan: &Plan) -> Result<Option<u64>> {
    let Plan { client, group_state, cursor: target, .. } = plan;
    let (stream, target) = (&group_state.stream, *target);
    let (Some(first), Some(removed_count), Some(max_deleted)) =
        (stream.first, stream.removed_count, stream.max_deleted)
    else {
        return Ok(None);
    };
    // With a deletion after the cursor, Redis reports no lag anyway.
    if target == group_state.cursor
        || !(first..stream.last).contains(&target)
        || max_deleted > target
    {
        return Ok(None);
    }
    let from_last = (stream.last, stream.length + removed_count);
    let from_cursor = group_state
        .entries_read
        .filter(|_| group_state.cursor >= first)
        .map(|count| (group_state.cursor, count));
    let anchors = [(first.previous(), removed_count)].into_iter().chain(from_cursor);
    let anchors = anchors.filter(|(id, _)| *id >= max_deleted).chain([from_last]);
    let nearest =
        anchors.min_by_key(|(id, _)| id.millis().abs_diff(target.millis())).unwrap_or(from_last);

    let count_from = async |(anchor, anchor_count): (EntryId, u64)| {
        let range = IdRange { after: anchor.min(target), through: anchor.max(target) };
        let counted = count_up_to(&*client.store, client.group.stream(), range, u64::MAX).await;
        let (count, _) = counted.map_err(|cause| client.wrap_error(cause))?;
        Result::Ok(if anchor < target {
            anchor_count.checked_add(count)
        } else {
            anchor_count.checked_sub(count)
        })
    };
    let count = async {
        let count = count_from(nearest).await?;
        // A trim meanwhile may have removed entries before the target that were to be counted.
        let is_exact = nearest.0 > target
            || client.describe_group(None).await?.stream.removed_count == Some(removed_count);
        if is_exact { Ok(count) } else { count_from(from_last).await }
    };
    tokio::time::timeout(COUNT_TIMEOUT, count).await.unwrap_or(Ok(None))
}
