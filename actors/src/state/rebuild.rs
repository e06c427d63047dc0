//! One source's part in a rebuild that the view's coordinator runs.

use crate::types::{EntryId, Error};

/// Counts the events after which the actor's state or the group's cursor no longer fits the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RebuildRound(u64);

#[derive(Debug, Default)]
pub(super) struct CoordinatedRebuild {
    round: RebuildRound,
    /// The cursor that the coordinator has asked for in this round.
    target: Option<EntryId>,
    /// The target of the last seek, while no entry after it has been consumed.
    cursor: Option<EntryId>,
    /// The first id that trimming must keep for this replica.
    retained_from: EntryId,
    /// Why the view cannot be rebuilt.
    error: Option<Error>,
    /// Whether the view's other sources have caught up.
    are_peers_caught_up: bool,
    has_coordinator_ended: bool,
}

impl CoordinatedRebuild {
    pub fn get_round(&self) -> RebuildRound {
        self.round
    }

    /// Starts a new round, in which the cursor is at `cursor` if that is known.
    pub fn restart(&mut self, cursor: Option<EntryId>) {
        (self.round.0, self.target, self.cursor) = (self.round.0 + 1, None, cursor);
    }

    /// Returns whether it is the seek that the coordinator has asked for.
    pub fn record_seek(&mut self, target: EntryId) -> bool {
        self.retained_from = self.retained_from.min(target);
        let is_requested = self.get_required_seek() == Some(target);
        if is_requested {
            self.cursor = Some(target);
        } else {
            self.restart(Some(target));
        }
        is_requested
    }

    pub fn set_target(&mut self, target: EntryId) {
        (self.target, self.retained_from) = (Some(target), self.retained_from.min(target));
    }

    pub fn get_required_seek(&self) -> Option<EntryId> {
        self.target.filter(|target| self.cursor != Some(*target))
    }

    /// Records that deliveries continue from the target.
    pub fn end(&mut self) {
        (self.target, self.cursor, self.error, self.are_peers_caught_up) = Default::default();
    }

    pub fn get_retained_from(&self) -> EntryId {
        self.retained_from
    }

    pub fn set_retained_from(&mut self, id: EntryId) {
        self.retained_from = id;
    }

    pub fn get_error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    pub fn set_error(&mut self, error: Error) {
        self.error = Some(error);
    }

    pub fn are_peers_caught_up(&self) -> bool {
        self.are_peers_caught_up
    }

    pub fn mark_peers_caught_up(&mut self) {
        self.are_peers_caught_up = true;
    }

    pub fn has_coordinator_ended(&self) -> bool {
        self.has_coordinator_ended
    }

    pub fn mark_coordinator_ended(&mut self) {
        self.has_coordinator_ended = true;
    }
}
