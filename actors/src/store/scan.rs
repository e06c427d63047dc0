//! Iterates over long lists in chunks that never block the server for long.

mod range_reader;

use std::pin::pin;

use futures_util::stream::try_unfold;
use futures_util::{Stream, TryStreamExt};

use super::{IdRange, Pending, Store, StoreResult, StreamInfo, StreamKind};
use crate::types::{EntryId, Fields, GroupId, Record};
use range_reader::RangeReader;

/// The size of the first records is unknown, so the first chunk is short.
pub const FIRST_CHUNK_LEN: usize = 4;
/// [`Store::read_range`] returns fewer records than it could only if they have this many bytes.
pub const MAX_READ_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 512 << 10;
const PENDING_CHUNK_LEN: usize = 1000;

/// The records of `id_range`, in order.
pub fn read_records(
    store: &dyn Store,
    stream_kind: StreamKind,
    id_range: IdRange,
) -> impl Stream<Item = StoreResult<Vec<Record>>> + Send {
    RangeReader::new(id_range, move |id_range, limit| {
        store.read_range(stream_kind.clone(), id_range, limit)
    })
}

/// The number of records of `stream` within `id_range`, or `None` if that requires scanning more
/// than `budget` records.
pub async fn count_records(
    store: &dyn Store,
    stream: &str,
    stream_info: &StreamInfo,
    id_range: IdRange,
    budget: Option<u64>,
) -> StoreResult<Option<u64>> {
    let plan = CountPlan::new(stream_info, id_range);
    let (mut total, max_count) = (0, budget.map_or(u64::MAX, |budget| budget.saturating_add(1)));
    for id_range in plan.id_ranges {
        total += count_up_to(store, stream, id_range, max_count - total).await?.0;
    }
    Ok((total < max_count).then(|| plan.resolve_count(total)))
}

/// As [`count_records`], by fetching the records. That takes more of the network, and for small
/// records a sixth of the server's time.
pub async fn count_by_reading(
    store: &dyn Store,
    stream: &str,
    stream_info: &StreamInfo,
    id_range: IdRange,
) -> StoreResult<u64> {
    let (plan, mut total) = (CountPlan::new(stream_info, id_range), 0);
    for id_range in plan.id_ranges {
        let mut chunks = pin!(read_records(store, StreamKind::Stream(stream.into()), id_range));
        while let Some(chunk) = chunks.try_next().await? {
            total += chunk.len() as u64;
        }
    }
    Ok(plan.resolve_count(total))
}

/// What to scan to count a range: the range or its complement, whichever spans less time.
struct CountPlan {
    id_ranges: [IdRange; 2],
    /// The stream's length, if `id_ranges` are the complement.
    length: Option<u64>,
}

impl CountPlan {
    fn new(stream_info: &StreamInfo, id_range: IdRange) -> Self {
        const EMPTY: IdRange = IdRange { after: EntryId::ZERO, through: EntryId::ZERO };
        let id_range = IdRange { through: id_range.through.min(stream_info.last), ..id_range };
        let Some(first) = stream_info.first.filter(|_| !id_range.is_empty()) else {
            return Self { id_ranges: [EMPTY; 2], length: None };
        };
        let preceding = IdRange { after: first.previous(), through: id_range.after };
        let following = IdRange { after: id_range.through, through: stream_info.last };
        let millis = |id_range: IdRange| {
            id_range.through.millis().saturating_sub(id_range.after.max(first).millis())
        };
        if millis(id_range) < millis(preceding) + millis(following) {
            Self { id_ranges: [id_range, EMPTY], length: None }
        } else {
            Self { id_ranges: [preceding, following], length: Some(stream_info.length) }
        }
    }

    fn resolve_count(&self, scanned_count: u64) -> u64 {
        self.length.map_or(scanned_count, |length| length.saturating_sub(scanned_count))
    }
}

/// Counts at most `max_count` records of `id_range`, and returns the id of the last of those.
pub async fn count_up_to(
    store: &dyn Store,
    stream: &str,
    mut id_range: IdRange,
    max_count: u64,
) -> StoreResult<(u64, EntryId)> {
    let (mut total, mut chunk) = (0, FIRST_CHUNK_LEN);
    while !id_range.is_empty() && total < max_count {
        let counted = store
            .count_range(stream, id_range, (max_count - total).min(chunk as u64) as usize)
            .await?;
        if counted.records == 0 {
            break;
        }
        total += counted.records as u64;
        (id_range.after, chunk) =
            (counted.last, get_next_chunk_len(counted.records, counted.bytes));
    }
    Ok((total, id_range.after))
}

/// The source stream's pending entries within `id_range`, in order.
pub fn list_pending(
    store: &dyn Store,
    group: GroupId,
    id_range: IdRange,
) -> impl Stream<Item = StoreResult<Vec<Pending>>> + Send {
    try_unfold((group, id_range), move |(group, id_range)| async move {
        if id_range.is_empty() {
            return Ok(None);
        }
        let chunk = store.list_pending(&group, id_range, PENDING_CHUNK_LEN).await?;
        let after = chunk.get(PENDING_CHUNK_LEN - 1).map_or(id_range.through, |last| last.id);
        Ok(Some((chunk, (group, IdRange { after, ..id_range }))))
    })
}

/// The retries that are not due yet, in no order. One may be listed twice.
pub fn list_delayed<'a>(
    store: &'a dyn Store,
    group: &'a GroupId,
) -> impl Stream<Item = StoreResult<Vec<Fields>>> + Send + 'a {
    try_unfold(Some(0), move |scan_cursor| async move {
        let Some(scan_cursor) = scan_cursor else { return Ok(None) };
        let (next, chunk) = store.list_delayed(group, scan_cursor).await?;
        Ok(Some((chunk, (next != 0).then_some(next))))
    })
}

/// The length of the next chunk of a scan, so that no chunk blocks the server for long.
pub fn get_next_chunk_len(records: usize, bytes: usize) -> usize {
    (records.saturating_mul(CHUNK_BYTES) / bytes.max(1)).min(2 * records).clamp(1, 1000)
}
