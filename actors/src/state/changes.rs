//! What seeks and the state of the group do to the entries that are held.

use std::time::Instant;

use super::SubscriptionState;
use super::entry::InFlightEntry;
use super::view::ViewState;
use crate::policy::seek::{CLEARED_RETRY_CAUSE, SeekAction, Stage, select_action};
use crate::store::{GroupState, Member};
use crate::telemetry::{Counter, EventKind};
use crate::types::{Action, Change, Effect, Entry, EntryId, History, ReadSource};

impl SubscriptionState {
    /// Applies the part of `group` that is not its log. `member` is this member's name.
    pub(super) fn apply_group_state(
        &mut self,
        group: &GroupState,
        member: &str,
        lease_expiry: Instant,
    ) {
        let is_standby = self.settings.is_exclusive() && group.owner.as_deref() != Some(member);
        if is_standby || self.settings.reclaim_only {
            self.progress.set_read_position(group.get_first_unfinished().previous());
        }
        if is_standby {
            // The previous owner's entries come before any fresh one.
            self.progress.set_recovered(false);
            self.require_check();
        }
        if !self.settings.is_any_view() {
            self.replays.observe_group(group);
        }
        self.untracked.observe_group(group, self.progress.get_read_position());
        self.seeks.set_applied(group.epoch_token.clone());
        self.record_unread_losses(group);

        let peers: Vec<_> =
            group.members.iter().filter(|other| !other.has_same_subscription(member)).collect();
        let has_healthy_peer = peers.iter().any(|peer| peer.is_live() && peer.is_healthy);
        self.breaker.set_healthy_peer(has_healthy_peer && self.settings.shares_entries());
        self.detect_shared_view(&peers);
        self.view
            .iter_mut()
            .for_each(|view| view.record_length(EntryId::ZERO, group.stream.length));

        self.update_gate(|gate| gate.renew_lease(lease_expiry, group, is_standby));
        self.update_after_intake();
    }

    /// A view that shares its group gets only some entries. It is rebuilt once it is alone again.
    fn detect_shared_view(&mut self, peers: &[&Member]) {
        let Some(view) = &mut self.view else { return };
        let last_seek_epoch = self.seeks.get_last_seek_epoch();
        let has_live_peer = peers.iter().any(|peer| peer.is_live());
        if !view.is_shared()
            && (has_live_peer || peers.iter().any(|peer| peer.confirmed >= last_seek_epoch))
        {
            view.mark_shared();
            self.reporter.emit(EventKind::ViewIsShared);
            self.progress.set_caught_up(false);
        }
        if view.is_shared() && !has_live_peer {
            self.request_replay();
        }
    }

    fn record_unread_losses(&mut self, group: &GroupState) {
        self.record_losses(0, group.lost);
        if group.has_unknown_loss {
            self.reporter.increment(Counter::UnknownLosses, 1);
            self.reporter.emit(EventKind::PossiblyLostToTrimming);
            // A snapshot would make a possible hole permanent.
            self.degrade_history(match self.settings.snapshots {
                Some(_) => History::Missing,
                None => History::Unknown,
            });
        }
        // The reply that reported the loss may itself have been lost.
        if group.has_missed_entries {
            self.degrade_history(History::Missing);
        }
    }

    pub(super) fn record_losses(&mut self, pending: u64, unread: u64) {
        if pending + unread > 0 {
            self.reporter.increment(Counter::Lost, pending + unread);
            self.reporter.emit(EventKind::LostToTrimming { pending, unread });
            self.degrade_history(History::Missing);
        }
    }

    fn degrade_history(&mut self, history: History) {
        if self.settings.needs_whole_history() {
            let previous = self.progress.get_history();
            self.progress.set_history(previous.max(history));
            let can_restore =
                self.settings.snapshots.is_some() && !self.settings.accept_missing_history;
            if history == History::Missing && previous != History::Missing && can_restore {
                self.request_replay();
            }
        }
    }

    /// Applies a seek that this incarnation has seen to every entry that is held.
    pub(super) fn apply_seek(&mut self, seek: &Change) {
        if self.view.is_some() || self.settings.view {
            self.replays.record_view_position(self.get_resume_position());
        }
        let mut earliest_dropped: Option<Entry> = None;
        self.filter_entries(|entry, stage| {
            let action = select_action(seek, entry, stage);
            let is_earliest = earliest_dropped
                .as_ref()
                .is_none_or(|earliest| entry.pending_key < earliest.pending_key);
            if action != SeekAction::Keep && stage != Stage::Handled && is_earliest {
                earliest_dropped = Some(entry.clone());
            }
            action
        });
        if let Some(entry) = earliest_dropped {
            self.seeks.record_dropped(seek.epoch, &entry);
        }
        let is_restore = self.view.as_mut().is_some_and(|view| view.record_seek(seek.to));
        self.record_seek(seek);
        // A seek from before the first join has no earlier deliveries to separate from later ones.
        if self.settings.handler_kind.notices && self.seeks.has_joined() && !is_restore {
            self.workers.add_notice(seek);
            self.queue.restore_deferred();
        }
    }

    pub(super) fn record_seek(&mut self, seek: &Change) {
        self.seeks.record_seek(seek);
        self.progress.set_read_position(seek.to);
        self.untracked.record_seek(seek);
        self.replays.record_seek(seek);
        if self.checkpoint.is_some() {
            // Its checkpoint shows more exactly whether history is missing.
            self.progress.clear_last_handled();
            self.require_check();
        } else if let Action::Seek { history, .. } = seek.action {
            self.progress.set_history(history);
        }
        self.reset_caught_up();
    }

    /// Applies the action that `decide` returns to each entry, at whatever stage it is.
    pub(super) fn filter_entries(&mut self, mut decide: impl FnMut(&Entry, Stage) -> SeekAction) {
        let voided = self
            .settlements
            .extract(|done| decide(&done.entry, done.get_stage()) == SeekAction::Void);
        voided.iter().for_each(|done| self.remove_entry(&done.entry));
        for running in self.workers.iter_running_mut().filter(|running| !running.is_void) {
            running.is_void = decide(&running.entry, Stage::Running) == SeekAction::Void;
        }
        let mut dropped = Vec::new();
        let mut filter = |waiting: InFlightEntry| match decide(&waiting.entry, waiting.get_stage())
        {
            SeekAction::Keep => Some(waiting),
            SeekAction::Release if !waiting.entry.is_loaded && waiting.entry.failures > 0 => {
                Some(InFlightEntry { is_cleared: true, is_started: false, ..waiting })
            }
            action => {
                dropped.push((waiting.entry, action));
                None
            }
        };
        self.queue.filter(&mut filter);
        self.workers.filter_waiting(&mut filter);
        dropped.into_iter().for_each(|(entry, action)| self.discard_entry(entry, action));
        self.isolation.cancel_request();
    }

    /// Disposes of an entry that is not delivered because of `action`.
    pub(super) fn discard_entry(&mut self, entry: Entry, action: SeekAction) {
        match (action, entry.pending_key.0) {
            (SeekAction::Release, ReadSource::Source) if entry.failures == 0 => {
                self.complete_entry(entry, Effect::Release);
            }
            (SeekAction::Release, _) => {
                self.complete_entry(entry, Effect::Dead(CLEARED_RETRY_CAUSE.into()))
            }
            _ => {
                self.reporter.increment(Counter::Discarded, 1);
                self.remove_entry(&entry);
            }
        }
    }

    /// Makes a view start again from the beginning.
    pub(super) fn request_replay(&mut self) {
        if let Some(view) = &mut self.view {
            view.request_replay();
            self.reset_caught_up();
        }
    }

    pub(super) fn reset_caught_up(&mut self) {
        self.progress.clear_tail();
        self.progress.set_caught_up(false);
        self.workers.reset_caught_up_notices();
        self.wakeups.wake_observers();
    }

    #[inline]
    pub(super) fn update_caught_up(&mut self) {
        if self.progress.is_caught_up() || !self.progress.is_recovered() {
            return;
        }
        let without_reads = self.settings.reclaim_only.then_some(EntryId::ZERO);
        let Some(target) = self.progress.get_target(self.settings.through).or(without_reads) else {
            return;
        };
        let is_incomplete_view =
            self.view.as_ref().is_some_and(|view| view.needs_replay() || view.is_shared())
                || self.get_coordinated().is_some_and(|it| !it.are_peers_caught_up());
        let is_before_target =
            |waiting: &InFlightEntry| waiting.entry.pending_key <= (ReadSource::Source, target);
        // The queue's first entry decides most cases, without a pass over all workers.
        if is_incomplete_view
            || self.needs_check()
            || self.queue.iter().next().is_some_and(is_before_target)
            || self.iter_unfinished().any(is_before_target)
        {
            return;
        }
        self.progress.set_caught_up(true);
        self.view.iter_mut().for_each(ViewState::record_caught_up);
        self.wake_all();
    }
}
