//! The groups in the store that a name stands for.

use futures_util::future::try_join_all;

use super::{GroupState, Store, StoreResult, partition, views};
use crate::types::{Epoch, GroupId};

/// The group `id` itself, or else each of its partitions, or else what [`views::list_replicas`]
/// returns. Empty if none of these exists, or if a partition is missing.
pub async fn describe_targets(
    store: &dyn Store,
    id: &GroupId,
    since: Option<Epoch>,
) -> StoreResult<Vec<(GroupId, GroupState)>> {
    let describe =
        async |id: GroupId| Ok(store.describe_group(&id, since).await?.map(|state| (id, state)));
    if let Some(target) = describe(id.clone()).await? {
        return Ok(vec![target]);
    }
    let partitions = partition::list_groups(store, id).await?.into_iter().filter(|it| it != id);
    let partitions: StoreResult<Vec<_>> = try_join_all(partitions.map(describe)).await;
    match partitions?.into_iter().collect::<Option<Vec<_>>>() {
        Some(targets) if !targets.is_empty() => Ok(targets),
        _ => views::list_replicas(store, id, since).await,
    }
}
