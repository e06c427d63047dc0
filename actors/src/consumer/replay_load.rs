//! Reads what a member needs in order to tell replayed entries from others.

use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};

use super::session::ConsumerContext;
use crate::state::{FailureEpochs, RecoveryHandle, ReplayLoad};
use crate::store::copies::scan_retries;
use crate::store::{StoreResult, StreamKind, scan};
use crate::types::{EntryCopy, Epoch, Fields, IdRange};

fn record_failure(epochs: &mut FailureEpochs, fields: &Fields) {
    if let Some(copy) = EntryCopy::parse(fields) {
        let epoch = epochs.entry(copy.id).or_default();
        *epoch = copy.epoch.max(*epoch);
    }
}

pub(super) async fn load_replay(
    consumer: &ConsumerContext,
    state: &RecoveryHandle,
    load: ReplayLoad,
) -> StoreResult<()> {
    let (store, group) = (&*consumer.store, &consumer.group);
    let log =
        if load.needs_log { store.describe_group(group, Some(Epoch(0))).await? } else { None };

    // A retry that fails again during one pass moves to where that pass has been, or to the dead letters.
    let (mut retries, mut chunks) =
        (FailureEpochs::new(), pin!(scan_retries(store, group).chain(scan_retries(store, group))));
    while let Some(chunk) = chunks.try_next().await? {
        chunk.iter().for_each(|(_, fields)| record_failure(&mut retries, fields));
    }
    let (mut dead_letters, mut last_dead) = (FailureEpochs::new(), load.last_dead);
    // In this order, a letter that is purged meanwhile is found in one of them.
    let kinds = [StreamKind::Dead(group.clone()), StreamKind::Purged(group.clone())];
    for (kind, after) in kinds.into_iter().zip(&mut last_dead) {
        let mut chunks =
            pin!(scan::read_records(store, kind, IdRange { after: *after, ..IdRange::ALL }));
        while let Some(chunk) = chunks.try_next().await? {
            chunk.iter().for_each(|record| record_failure(&mut dead_letters, &record.fields));
            *after = chunk.last().map_or(*after, |record| record.id);
        }
    }
    state.end_replay_load(load, log, retries, (dead_letters, last_dead));
    Ok(())
}
