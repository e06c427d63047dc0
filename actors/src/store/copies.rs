//! Iterates over a group's retries.

use std::pin::pin;

use futures_util::{Stream, StreamExt, TryStreamExt};

use super::{Store, StoreResult, StreamKind, scan};
use crate::types::{EntryCopy, EntryId, Fields, GroupId, IdRange};

/// The delay set and then the retry stream, with each copy's id in the latter.
pub(crate) fn scan_retries<'a>(
    store: &'a dyn Store,
    group: &'a GroupId,
) -> impl Stream<Item = StoreResult<Vec<(Option<EntryId>, Fields)>>> + Send + 'a {
    let delayed = scan::list_delayed(store, group)
        .map_ok(|chunk| chunk.into_iter().map(|fields| (None, fields)).collect());
    let due = scan::read_records(store, StreamKind::Retries(group.clone()), IdRange::ALL)
        .map_ok(|chunk| chunk.into_iter().map(|record| (Some(record.id), record.fields)).collect());
    delayed.chain(due)
}

/// Whether an entry up to `through` waits for a retry, or is in one.
pub async fn has_retry(store: &dyn Store, group: &GroupId, through: EntryId) -> StoreResult<bool> {
    // A retry that fails again during one pass moves to where that pass has been.
    let mut chunks = pin!(scan_retries(store, group).chain(scan_retries(store, group)));
    while let Some(chunk) = chunks.try_next().await? {
        if chunk
            .iter()
            .any(|(_, fields)| EntryCopy::parse(fields).is_some_and(|copy| copy.id <= through))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
