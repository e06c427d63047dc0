//! Which of the entries that are delivered had been handled before a seek brought them back.
//!
//! An entry that was acked as a retry or a dead letter was not handled. So after a rewind,
//! deliveries wait until recovery has listed those, and has read the log if this member has not
//! seen all of it.

use std::collections::HashMap;

use crate::policy::AckHistory;
use crate::store::GroupState;
use crate::types::{Change, Entry, EntryId, Epoch, Writes};

/// For each entry with a retry or a dead letter, the epoch of its latest.
pub(crate) type FailureEpochs = HashMap<EntryId, Epoch>;

/// What recovery is to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReplayLoad {
    /// The member's last seek when it was requested.
    pub epoch: Epoch,
    pub needs_log: bool,
    /// The last dead letter that has been listed before, and the last record of a purged one.
    pub last_dead: [EntryId; 2],
}

#[derive(Debug, Default)]
pub(super) struct Replays {
    history: AckHistory,
    /// Whether `history` has every seek.
    has_log: bool,
    dead_letters: FailureEpochs,
    last_dead: [EntryId; 2],
    retries: FailureEpochs,
    /// No later entry is a replay.
    end: EntryId,
    /// In a view, the furthest id through which this replica had settled every entry before a seek.
    settled_through: Option<EntryId>,
    /// Whether there has been a seek or a join since the last load.
    is_outdated: bool,
    needs_load: bool,
}

impl Replays {
    /// Forgets what is known, if this member has not followed the log of `group`.
    pub fn begin_incarnation(&mut self, group: &GroupState, is_continuous: bool) {
        if !is_continuous {
            let has_log = group.epoch_token.epoch == Epoch(0);
            let history = if has_log { AckHistory::new(group) } else { AckHistory::default() };
            *self = Self { history, has_log, is_outdated: true, ..Self::default() };
        }
    }

    pub fn record_seek(&mut self, seek: &Change) {
        self.history.record_seek(seek);
        self.is_outdated = true;
    }

    pub fn record_view_position(&mut self, settled_through: EntryId) {
        self.settled_through = self.settled_through.max(Some(settled_through));
    }

    pub fn observe_group(&mut self, group: &GroupState) {
        if std::mem::take(&mut self.is_outdated) {
            // An entry that this member has read is pending, so the first unfinished id covers it.
            // Once the group is past the end, only retries are left before it, which were not handled.
            let is_replaying = group.get_first_unfinished() <= group.replay_end;
            self.end = if is_replaying { group.replay_end } else { EntryId::ZERO };
            let has_failures = group.has_purged || group.dead + group.delayed + group.due > 0;
            self.needs_load = is_replaying && (has_failures || !self.has_log);
            self.retries.clear();
        }
    }

    #[inline]
    pub fn needs_load(&self) -> bool {
        self.needs_load
    }

    pub fn get_load(&self, epoch: Epoch) -> Option<ReplayLoad> {
        self.needs_load.then_some(ReplayLoad {
            epoch,
            needs_log: !self.has_log,
            last_dead: self.last_dead,
        })
    }

    pub fn end_load(
        &mut self,
        history: Option<AckHistory>,
        retries: FailureEpochs,
        (dead_letters, last_dead): (FailureEpochs, [EntryId; 2]),
    ) {
        if let Some(history) = history {
            (self.history, self.has_log) = (history, true);
        }
        for (id, epoch) in dead_letters {
            let latest = self.dead_letters.entry(id).or_default();
            *latest = epoch.max(*latest);
        }
        (self.retries, self.last_dead, self.needs_load) = (retries, last_dead, false);
    }

    #[inline]
    pub fn is_replay(&self, id: EntryId) -> bool {
        id <= self.end
            && self.history.find_pass(id).is_some_and(|epoch| {
                self.dead_letters
                    .get(&id)
                    .max(self.retries.get(&id))
                    .is_none_or(|failed_in| *failed_in < epoch)
            })
    }

    /// Whether one batch may have both entries.
    #[inline]
    pub fn may_share_batch(&self, first: &Entry, other: &Entry) -> bool {
        first.is_replay == other.is_replay
            && self.suppresses_follow_ups(first) == self.suppresses_follow_ups(other)
    }

    /// A view's `is_replay` also covers entries that arrive during its rebuild.
    #[inline]
    fn suppresses_follow_ups(&self, entry: &Entry) -> bool {
        entry.is_replay
            && self.history.suppresses_follow_ups()
            && self.settled_through.is_none_or(|end| entry.id <= end)
    }

    /// Removes the follow-ups of the delivery that begins with `entry`, if a seek has asked for that.
    pub fn filter_writes(&self, entry: &Entry, writes: &mut Writes) {
        if self.suppresses_follow_ups(entry) {
            writes.follow_ups.clear();
        }
    }
}
