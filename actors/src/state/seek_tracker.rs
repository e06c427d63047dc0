//! Which changes of its group a member has applied, and which it has confirmed.

use std::collections::BTreeMap;

use crate::policy::seek::{SeekAction, Stage, is_log_continuous, select_action};
use crate::store::{GroupState, Settlement};
use crate::types::{Change, Entry, EntryId, Epoch, EpochToken, ReadSource, Token};

#[derive(Debug, Default)]
pub(super) struct SeekTracker {
    /// The last change applied. `None` before the group has been seen.
    applied: Option<EpochToken>,
    /// Identifies the group that was last joined among groups of the same name.
    group_token: Option<Token>,
    /// The last epoch that the store knows this member to have applied.
    confirmed: Epoch,
    last_seek_epoch: Epoch,
    /// The earliest epoch in which a read in flight may have run.
    read_epoch: Option<Epoch>,
    /// The epoch of the claim in flight.
    claim_epoch: Option<Epoch>,
    /// The seeks that a read or claim in flight may predate.
    recent_seeks: Vec<Change>,
    last_clearing_seek: Option<Change>,
    /// The earliest entry that each unconfirmed seek dropped.
    dropped: BTreeMap<Epoch, EntryId>,
    /// The cursor to which a recreated group must return, for entries that were held here.
    required_rewind: Option<EntryId>,
}

impl SeekTracker {
    pub fn get_applied(&self) -> Option<&EpochToken> {
        self.applied.as_ref()
    }

    pub fn set_applied(&mut self, epoch_token: EpochToken) {
        self.applied = Some(epoch_token);
    }

    pub fn get_epoch(&self) -> Epoch {
        self.applied.as_ref().map(|applied| applied.epoch).unwrap_or_default()
    }

    pub fn get_last_seek_epoch(&self) -> Epoch {
        self.last_seek_epoch
    }

    pub fn has_joined(&self) -> bool {
        self.group_token.is_some()
    }

    /// Whether `group` is not the one that was last joined.
    pub fn is_recreated(&self, group: &GroupState) -> bool {
        self.group_token.as_ref().is_some_and(|token| *token != group.group_token)
    }

    /// Whether the log of `group` does not continue from the last change applied.
    pub fn has_gap(&self, group: &GroupState) -> bool {
        self.applied.as_ref().is_some_and(|applied| !is_log_continuous(applied, group))
    }

    /// The last epoch that nothing in flight can predate.
    pub fn get_completed_epoch(&self) -> Epoch {
        self.read_epoch.into_iter().chain(self.claim_epoch).fold(self.get_epoch(), Epoch::min)
    }

    /// Whether a seek waits for a confirmation that this member can give.
    pub fn must_confirm(&self) -> bool {
        self.get_completed_epoch() > self.confirmed
    }

    /// Whether every applied change is confirmed, and no claim is in flight.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed == self.get_epoch() && !self.is_claiming()
    }

    pub fn is_claiming(&self) -> bool {
        self.claim_epoch.is_some()
    }

    pub fn begin_read(&mut self) {
        self.read_epoch = self.read_epoch.or(Some(self.get_epoch()));
    }

    /// `remaining` is the epoch of the page, if more reads are in flight.
    pub fn end_read(&mut self, remaining: Option<Epoch>) {
        self.read_epoch = remaining;
    }

    pub fn begin_claim(&mut self) -> Token {
        self.claim_epoch = Some(self.get_epoch());
        self.applied.clone().unwrap_or_default().token
    }

    pub fn get_claim_epoch(&self) -> Epoch {
        self.claim_epoch.unwrap_or_default()
    }

    pub fn end_claim(&mut self) {
        self.claim_epoch = None;
    }

    /// Forgets the seeks that nothing in flight predates. Returns whether there were any.
    pub fn prune_recent_seeks(&mut self) -> bool {
        let (completed_epoch, count) = (self.get_completed_epoch(), self.recent_seeks.len());
        self.recent_seeks.retain(|seek| seek.epoch > completed_epoch);
        self.recent_seeks.len() < count
    }

    pub fn record_seek(&mut self, seek: &Change) {
        self.last_seek_epoch = seek.epoch;
        self.recent_seeks.push(seek.clone());
        if seek.get_cleared_range().is_some() {
            self.last_clearing_seek = Some(seek.clone());
        }
    }

    /// Records that the seek of `epoch` dropped an unhandled entry, for undo.
    pub fn record_dropped(&mut self, epoch: Epoch, entry: &Entry) {
        if let (ReadSource::Source, id) = entry.pending_key {
            let earliest = self.dropped.entry(epoch).or_insert(id);
            *earliest = id.min(*earliest);
        }
    }

    /// What the seeks that happened while `entry` was in flight do to it.
    #[inline]
    pub fn apply_missed_seeks(&mut self, entry: &Entry) -> SeekAction {
        if self.recent_seeks.is_empty() && entry.copied_in.is_none() {
            return SeekAction::Keep;
        }
        let stage = if entry.recovered { Stage::MayHaveStarted } else { Stage::Unstarted };
        let missed = self.recent_seeks.iter().filter(|seek| seek.epoch > entry.epoch);
        let clearing =
            self.last_clearing_seek.iter().filter(|_| entry.pending_key.0 == ReadSource::Retry);
        let mut actions =
            missed.chain(clearing).map(|seek| (seek.epoch, select_action(seek, entry, stage)));
        let Some((epoch, action)) = actions.find(|(_, action)| *action != SeekAction::Keep) else {
            return SeekAction::Keep;
        };
        // A release after a later rewind would ack the entry's new delivery.
        let is_voided_later = actions.any(|(_, later)| later == SeekAction::Void);
        self.record_dropped(epoch, entry);
        if is_voided_later { SeekAction::Void } else { action }
    }

    /// The position that the seeks after `epoch` lead to from `position`.
    pub fn apply_seeks_since(&self, epoch: Epoch, position: EntryId) -> EntryId {
        let missed = self.recent_seeks.iter().filter(|seek| seek.epoch > epoch);
        missed.fold(position, |position, seek| seek.apply_to(position))
    }

    /// Starts over under a new consumer name, with nothing in flight.
    pub fn begin_incarnation(&mut self, group: &GroupState) {
        // Releases that were kept are still to be sent, and an undo needs to know of them.
        if self.has_gap(group) || self.is_recreated(group) {
            self.dropped.clear();
        }
        if self.has_gap(group) {
            self.last_clearing_seek = None;
        }
        self.group_token = Some(group.group_token.clone());
        self.confirmed = group.epoch_token.epoch;
        // A rollback can lower the epoch, and old entries must not outrank new seeks.
        self.last_seek_epoch = self.last_seek_epoch.min(self.confirmed);
        self.recent_seeks.clear();
        (self.read_epoch, self.claim_epoch) = (None, None);
    }

    /// A settlement with no outcomes, which confirms what has been applied.
    pub fn create_settlement(&self) -> Settlement {
        Settlement {
            token: self.applied.clone().unwrap_or_default().token,
            confirms: self.get_completed_epoch(),
            dropped: self.dropped.iter().map(|(epoch, id)| (*epoch, *id)).collect(),
            ..Settlement::default()
        }
    }

    pub fn record_confirmation(&mut self, epoch: Epoch) {
        self.confirmed = self.confirmed.max(epoch);
        self.dropped.retain(|seek_epoch, _| *seek_epoch > epoch);
    }

    pub fn get_required_rewind(&self) -> Option<EntryId> {
        self.required_rewind
    }

    pub fn require_rewind(&mut self, cursor: Option<EntryId>) {
        self.required_rewind = cursor.into_iter().chain(self.required_rewind).min();
    }

    pub fn clear_required_rewind(&mut self) {
        self.required_rewind = None;
    }
}
