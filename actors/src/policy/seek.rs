//! Whether a seek is allowed, and what it does to entries that were read before it.

use crate::store::{GroupState, ProjectionKind};
use crate::types::{
    Action, Change, Entry, EntryId, Epoch, EpochToken, History, IdRange, PendingKey, ReadSource,
    RedisGroupPosition, Refusal, Target,
};

/// The cause of a retry that a seek moved to the dead letters.
pub(crate) const CLEARED_RETRY_CAUSE: &str = "a seek cleared this retry";

/// The cursor that `position` asks for, before the store clamps it.
pub(crate) fn resolve_target(
    position: RedisGroupPosition,
    group: &GroupState,
) -> Result<EntryId, Refusal> {
    let last = group.stream.last;
    let target = match position.target {
        Target::End => EntryId::MAX,
        Target::After(id) if id > last => return Err(Refusal::PastTheEnd { id, last }),
        Target::After(id) => id,
        Target::At(id) if id > last => return Err(Refusal::PastTheEnd { id, last }),
        Target::At(id) => id.previous(),
        Target::Time(time) => {
            let first = EntryId::first_at(time);
            if first > EntryId::first_at(group.now) {
                let ahead = time.duration_since(group.now).unwrap_or_default();
                return Err(Refusal::InTheFuture { ahead });
            }
            first.previous()
        }
        Target::Redelivery(id, read_epoch) => {
            let is_skipped_since = |(through, epoch): (EntryId, Epoch)| {
                id <= through && read_epoch.is_none_or(|read_epoch| read_epoch < epoch)
            };
            if group.skipped.is_some_and(is_skipped_since) {
                return Err(Refusal::SkippedSince(id));
            }
            id.previous()
        }
    };
    Ok(target)
}

/// Fails if a user's seek to `target` would corrupt the state that `group` feeds.
pub(crate) fn protect_state(target: EntryId, group: &GroupState) -> Result<(), Refusal> {
    if group.iter_live_members().any(|member| member.refuses_seeks) {
        return Err(Refusal::ViewCannotBeReset);
    }
    if target != EntryId::ZERO && group.iter_live_members().any(|member| member.view) {
        return Err(Refusal::WouldBreakView);
    }
    match group.projection {
        Some(_) if target != EntryId::ZERO => Err(Refusal::WouldBreakProjection),
        Some(ProjectionKind::AppendOnly) => Err(Refusal::ProjectionCannotBeReset),
        Some(_) if group.stream.get_history(IdRange::ALL) == History::Missing => {
            Err(Refusal::HistoryMissing)
        }
        _ => Ok(()),
    }
}

/// The seek that an undo reverts, given the state of each partition with its whole log: the one of
/// `epoch` in the first partition, or else the latest in any.
pub(crate) fn select_undone_seek(
    partitions: &[GroupState],
    epoch: Option<Epoch>,
) -> Option<&Change> {
    match epoch {
        Some(epoch) => partitions.first()?.iter_seeks().find(|seek| seek.epoch == epoch),
        None => {
            let latest = partitions.iter().filter_map(|group| group.iter_seeks().next_back());
            latest.max_by_key(|seek| (seek.at, seek.epoch))
        }
    }
}

/// How far a group has come since a seek.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProgressSinceSeek {
    cursor: EntryId,
    /// The first id that is pending or unread.
    first_unfinished: EntryId,
    /// Whether it has been paused throughout, so that no delivery has started.
    is_idle: bool,
}

impl ProgressSinceSeek {
    pub fn new(seek: &Change, group: &GroupState) -> Self {
        let is_idle = group.paused && group.epoch_token.epoch == seek.epoch;
        Self { cursor: group.cursor, first_unfinished: group.get_first_unfinished(), is_idle }
    }
}

/// The position that reverts `seek`: the earliest entry that it left unhandled.
pub(crate) fn get_undo_position(seek: &Change, progress: ProgressSinceSeek) -> RedisGroupPosition {
    let original = seek.dropped.map_or(seek.from, |dropped| dropped.previous().min(seek.from));
    if original < seek.to {
        return RedisGroupPosition::after(original).rewind_only();
    }
    // Cancelling a replay is a skip. It must not skip earlier entries that the rewind left to be
    // handled, nor go back over later ones that may have been handled since.
    let was_rewind_only = matches!(seek.action, Action::Seek { rewind_only: true, .. });
    let would_lose = was_rewind_only && progress.first_unfinished <= seek.to;
    let would_repeat = progress.cursor > original && !progress.is_idle;
    if progress.first_unfinished <= original && !would_lose && !would_repeat {
        RedisGroupPosition::after(original)
    } else {
        RedisGroupPosition::end().rewind_only()
    }
}

/// What a seek does to an entry that a member read before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SeekAction {
    Keep,
    /// The cursor will deliver it again, so this delivery and its outcome are discarded.
    Void,
    /// It is skipped, and leaves the pending list unhandled.
    Release,
}

/// How far an entry has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Unstarted,
    /// It waits, after some consumer may have started it.
    MayHaveStarted,
    Running,
    Failed,
    Handled,
}

/// What `seek` does to `entry`, which was read before it.
pub(crate) fn select_action(seek: &Change, entry: &Entry, stage: Stage) -> SeekAction {
    // An unloaded retry's original id is unknown, so it is judged once it is loaded.
    let is_identified = entry.is_loaded || entry.pending_key.0 == ReadSource::Source;
    let is_cleared = matches!(stage, Stage::Unstarted | Stage::MayHaveStarted)
        && is_identified
        && entry.copied_in.is_none_or(|epoch| epoch < seek.epoch)
        && seek.get_cleared_range().is_some_and(|range| range.contains(entry.id));
    match select_action_by_cursor(seek, entry.pending_key, stage != Stage::Unstarted) {
        SeekAction::Keep if is_cleared => SeekAction::Release,
        action => action,
    }
}

/// An entry that `may_have_started` is never skipped, as that could lose work.
fn select_action_by_cursor(
    change: &Change,
    (read_source, id): PendingKey,
    may_have_started: bool,
) -> SeekAction {
    match change.action {
        _ if read_source == ReadSource::Retry => SeekAction::Keep,
        Action::Seek { .. } if id > change.to => SeekAction::Void,
        Action::Seek { rewind_only: false, .. } if !may_have_started => SeekAction::Release,
        _ => SeekAction::Keep,
    }
}

/// Whether the changes in `group` lead from `applied` to its current epoch without a gap. They do
/// not after a failover has rolled the log back, or once it has been trimmed past `applied`.
pub(crate) fn is_log_continuous(applied: &EpochToken, group: &GroupState) -> bool {
    let end = group.changes.iter().try_fold(applied.clone(), |previous, change| {
        (change.follows == previous.token && change.epoch == previous.epoch.next())
            .then(|| EpochToken { epoch: change.epoch, token: change.token.clone() })
    });
    end.as_ref() == Some(&group.epoch_token)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::samples::{create_id, create_seek};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn only_a_skip_releases_and_never_what_was_started(
            from in 0..9u64, to in 0..9u64, entry in 1..9u64, rewind_only: bool, started: bool,
        ) {
            let seek = create_seek(1, from, to, rewind_only);
            let select = |source| select_action_by_cursor(&seek, (source, create_id(entry)), started);
            let action = select(ReadSource::Source);
            prop_assert_eq!(action == SeekAction::Void, entry > to);
            prop_assert!(action != SeekAction::Release || !(started || rewind_only));
            prop_assert_eq!(select(ReadSource::Retry), SeekAction::Keep);
        }
    }

    fn create_progress(cursor: u64) -> ProgressSinceSeek {
        let cursor = create_id(cursor);
        ProgressSinceSeek { cursor, first_unfinished: cursor.next(), is_idle: false }
    }

    #[test]
    fn undoing_a_skip_returns_to_the_earliest_entry_that_it_dropped() {
        let mut skip = create_seek(1, 20, 90, false);
        let expected = RedisGroupPosition::after(create_id(20)).rewind_only();
        assert_eq!(get_undo_position(&skip, create_progress(95)), expected);
        skip.dropped = Some(create_id(12));
        let expected = RedisGroupPosition::after(create_id(12).previous()).rewind_only();
        assert_eq!(get_undo_position(&skip, create_progress(95)), expected);
    }

    #[test]
    fn undoing_a_replay_never_skips_past_the_old_cursor() {
        let undo =
            |cursor| get_undo_position(&create_seek(1, 90, 20, false), create_progress(cursor));
        assert_eq!(undo(30), RedisGroupPosition::after(create_id(90)));
        assert_eq!(undo(95), RedisGroupPosition::end().rewind_only());
    }

    #[test]
    fn a_replay_that_has_read_new_entries_is_cancelled_only_if_none_can_have_started() {
        let progress = ProgressSinceSeek { first_unfinished: create_id(21), ..create_progress(95) };
        let undo = |is_idle| {
            get_undo_position(
                &create_seek(1, 90, 20, false),
                ProgressSinceSeek { is_idle, ..progress },
            )
        };
        assert_eq!(undo(false), RedisGroupPosition::end().rewind_only());
        assert_eq!(undo(true), RedisGroupPosition::after(create_id(90)));
    }
}
