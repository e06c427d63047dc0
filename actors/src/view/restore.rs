//! Selecting the state that a view starts from, and moving its cursors there.

use std::cmp::Reverse;
use std::time::Instant;

use super::context::{Lineage, Rejections, ViewContext};
use super::encoding::{decode_state, read_state_bytes};
use crate::state::{RebuildRound, ViewCommand};
use crate::store::{Registration, StoreError, StoreResult, views};
use crate::telemetry::{Counter, EventKind};
use crate::types::{DecodedState, Error, History, IdRange, SnapshotInfo, StateDecoder};

const DAMAGED: &str = "it is damaged";

pub(super) enum RestoreError {
    Store(StoreError),
    /// History is missing, and the snapshots are of a state that this program cannot read.
    Incompatible(Error),
    /// History is missing, and there is no intact snapshot.
    Unavailable(Error),
    /// What was selected has turned out to be unusable.
    Outdated,
}

impl From<StoreError> for RestoreError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// Gives a new actor the newest usable snapshot, or no state, and lets deliveries follow on.
pub(super) async fn restore_state(
    view: &ViewContext,
    rounds: &[RebuildRound],
    rejections: &mut Rejections,
) -> Result<Lineage, RestoreError> {
    // A join registers the view, and holds its history back from then on.
    view.wait_until(|statuses| statuses.iter().all(|status| status.is_joined)).await;
    let registrations = view.read_registrations().await?;
    let (snapshot, state) = match view.decoder {
        Some(decoder) => {
            load_newest_snapshot(view, decoder, &registrations, rejections).await?.unzip()
        }
        None => (None, None),
    };
    let get_position =
        |key| snapshot.map(|snapshot| snapshot.get_position(key)).unwrap_or_default();
    let positions: Vec<_> =
        view.sources.iter().map(|source| get_position(source.get_key())).collect();
    let sources = || view.sources.iter().map(|source| &source.state).zip(rounds).zip(&positions);

    sources().for_each(|((source, round), position)| source.set_target(*round, *position));
    view.wait_until(|statuses| statuses.iter().all(|status| status.is_at_target)).await;
    let is_history_missing =
        view.list_statuses().iter().any(|status| status.history == History::Missing);
    if is_history_missing && view.decoder.is_some() && !view.settings.accept_missing_history {
        view.sources.iter().for_each(|source| source.state.request_rebuild());
        return Err(RestoreError::Outdated);
    }

    let restored = view.send_command(|reply| ViewCommand::Restore(state, reply)).await;
    if let Err(cause) = restored.ok_or(RestoreError::Outdated)? {
        snapshot
            .iter()
            .for_each(|it| reject_snapshot(view, it, format!("restore_state {cause}"), rejections));
        return Err(RestoreError::Outdated);
    }
    let history =
        if snapshot.is_some_and(|it| it.is_partial) { History::Missing } else { History::Whole };
    for ((source, round), position) in sources() {
        source.end_rebuild(*round, *position, snapshot.map(|snapshot| snapshot.id), history);
    }
    Ok(Lineage {
        rounds: rounds.to_vec(),
        generation: registrations[0].catalog.generation,
        restored_count: snapshot.map_or(0, |snapshot| snapshot.entry_count),
        restored_at: Instant::now(),
        verified_positions: positions,
    })
}

/// `None` if the view can start from the beginning instead.
async fn load_newest_snapshot<'a>(
    view: &ViewContext,
    decoder: StateDecoder,
    registrations: &'a [Registration],
    rejections: &mut Rejections,
) -> Result<Option<(&'a SnapshotInfo, DecodedState)>, RestoreError> {
    let catalog = &registrations[0].catalog;
    rejections.retain(|id, _| catalog.contains(*id));
    let mut snapshots: Vec<_> = catalog.snapshots.iter().collect();
    snapshots.sort_by_key(|it| Reverse((it.version == decoder.version, it.version, it.id)));

    let (mut causes, mut is_incompatible) = (Vec::new(), false);
    for snapshot in snapshots {
        let (version, own_version) = (snapshot.version, decoder.version);
        let cause = match view.find_defect(snapshot, registrations, rejections) {
            Some(cause) => cause,
            None if version > own_version => {
                format!("its VERSION is {version}, and the actor's is {own_version}")
            }
            None => match read_state_bytes(&*view.store, &view.sources[0].registration, snapshot)
                .await?
            {
                Some(reader) => match decode_state(reader, version, decoder).await {
                    Ok(state) => return Ok(Some((snapshot, state))),
                    Err(cause) => cause,
                },
                None if mark_damaged(view, snapshot.id).await? => DAMAGED.into(),
                None => return Err(RestoreError::Outdated),
            },
        };
        is_incompatible |= cause != DAMAGED
            && view.find_defect(snapshot, registrations, &Rejections::new()).is_none();
        causes.push(format!("snapshot {} is not usable, as {cause}", snapshot.id));
        reject_snapshot(view, snapshot, cause, rejections);
    }

    let is_whole =
        |it: &Registration| it.group_state.stream.get_history(IdRange::ALL) != History::Missing;
    if view.settings.accept_missing_history || registrations.iter().all(is_whole) {
        return Ok(None);
    }
    let group = view.reporter.get_group().clone();
    Err(match (causes.join("; "), is_incompatible) {
        (cause, _) if cause.is_empty() => RestoreError::Unavailable(Error::HistoryMissing(group)),
        (cause, true) => RestoreError::Incompatible(Error::NoUsableSnapshot { group, cause }),
        (cause, false) => RestoreError::Unavailable(Error::NoUsableSnapshot { group, cause }),
    })
}

/// Makes the live replicas save another. Returns false if the snapshot has been removed meanwhile.
async fn mark_damaged(view: &ViewContext, id: u64) -> StoreResult<bool> {
    let updated =
        views::update_catalog(&*view.store, &view.sources[0].registration, |_, update| {
            let snapshot = update.catalog.snapshots.iter_mut().find(|snapshot| snapshot.id == id);
            snapshot.map(|snapshot| snapshot.is_damaged = true).is_some()
        });
    Ok(updated.await?.is_some())
}

fn reject_snapshot(
    view: &ViewContext,
    snapshot: &SnapshotInfo,
    cause: String,
    rejections: &mut Rejections,
) {
    if rejections.insert(snapshot.id, cause.clone()).is_none() {
        view.reporter.increment(Counter::SnapshotsRejected, 1);
        view.reporter.emit(EventKind::SnapshotRejected { id: snapshot.id, cause });
    }
}
