//! One logical stream over several keys.

use crate::store::{IdRange, Store, StoreError, StoreResult, StreamKind};
use crate::types::GroupId;

/// The maximum partition count of a stream.
pub const MAX_PARTITIONS: u32 = 1024;

/// One of a stream's partitions.
#[derive(Clone, Debug)]
pub struct Partition {
    /// The logical stream.
    pub stream: String,
    /// The partition's index, from zero.
    pub index: u32,
    /// The stream's partition count.
    pub count: u32,
}

/// The key of partition `index` of `stream`.
pub fn key(stream: &str, index: u32) -> String {
    format!("{stream}:{index}")
}

/// The keys that hold `stream`: its partitions if it is recorded to have any, or else itself.
pub async fn list_keys(store: &dyn Store, stream: &str) -> StoreResult<Vec<String>> {
    Ok(match store.get_partition_count(stream, None).await? {
        Some(count) => (0..count).map(|index| key(stream, index)).collect(),
        None => vec![stream.into()],
    })
}

/// The id of `group` at each key that holds its stream.
pub async fn list_groups(store: &dyn Store, group: &GroupId) -> StoreResult<Vec<GroupId>> {
    let keys = list_keys(store, group.stream()).await?;
    Ok(keys.iter().map(|key| GroupId::new(key, group.name())).collect())
}

/// Records how many partitions `stream` has, or fails if a different count is stored. With two
/// counts in use, a key's entries would be split, and some never read.
pub async fn declare_count(store: &dyn Store, stream: &str, count: Option<u32>) -> StoreResult<()> {
    reconcile_count(store, stream, count, store.get_partition_count(stream, None).await?).await
}

/// As [`declare_count`], with the count that has been read as `stored`.
pub(crate) async fn reconcile_count(
    store: &dyn Store,
    stream: &str,
    count: Option<u32>,
    mut stored: Option<u32>,
) -> StoreResult<()> {
    if stored.is_none() && count.is_some() {
        if !store.read_range(StreamKind::Stream(stream.into()), IdRange::ALL, 1).await?.is_empty() {
            return Err(StoreError::Misconfigured(
                format!(
                    "stream {stream:?} exists with no partitions, and they would hide its entries; \
                 remove .partitions(..), or use another stream"
                )
                .into(),
            ));
        }
        stored = store.get_partition_count(stream, count).await?;
    }
    match stored {
        Some(stored) if Some(stored) != count => Err(StoreError::Misconfigured(
            format!(
                "stream {stream:?} has {stored} partitions; write .partitions({stored}), or use \
             another stream"
            )
            .into(),
        )),
        _ => Ok(()),
    }
}
