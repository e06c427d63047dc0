//! The member's operations: applying the state of the group, and retiring.

use std::collections::HashSet;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::policy::seek::SeekAction;
use crate::state::gate::ShutdownStage;
use crate::state::{SharedState, SubscriptionState};
use crate::store::{GroupState, JoinReply, Member, MemberStatus, Retirement};
use crate::telemetry::EventKind;
use crate::types::{
    Change, EntryId, Epoch, EpochToken, Error, PendingKey, ReadSource, RedisGroupPosition,
};

/// An instance hands back the entries that it would not start within this time.
const MAX_PREFETCH_TIME: Duration = Duration::from_secs(5);

/// Why a member retires voluntarily.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetirementReason {
    Shutdown,
    /// The partition is assigned to another instance.
    Rebalance,
    /// It holds more entries than it will start soon.
    Surplus,
}

#[derive(Clone)]
pub(crate) struct MemberHandle(SharedState);

impl MemberHandle {
    pub fn new(state: &SharedState) -> Self {
        Self(state.clone())
    }

    /// The last epoch applied, once the group has been seen.
    pub fn get_applied_epoch(&self) -> Option<Epoch> {
        self.0.update(|state| state.seeks.get_applied().map(|applied| applied.epoch))
    }

    pub fn is_stopping(&self) -> bool {
        self.0.update(|state| state.gate.is_stopping())
    }

    /// Whether it holds a lease, and owns the group if that is exclusive.
    pub fn is_active(&self) -> bool {
        self.0.update(|state| state.gate.is_joined() && !state.gate.is_standby())
    }

    pub fn is_standby(&self) -> bool {
        self.0.update(|state| state.gate.is_standby())
    }

    /// The epoch in which the group is paused, if no delivery is running and all are settled.
    pub fn get_idle_epoch(&self) -> Option<Epoch> {
        self.0.update(|state| state.get_idle_epoch())
    }

    /// Ready once the idle epoch is set, and is not `reported`.
    pub fn poll_idle(&self, task: &Context<'_>, reported: Option<Epoch>) -> Poll<()> {
        self.0.poll(task, |state| {
            state.get_idle_epoch().filter(|epoch| Some(*epoch) != reported).map(drop)
        })
    }

    /// Whether it reads fresh entries, with its circuit breaker closed.
    pub fn is_healthy(&self) -> bool {
        self.0.update(|state| !state.breaker.is_open() && !state.settings.reclaim_only)
    }

    /// How many entries untracked reads have returned since the last seek, and whether more may.
    pub fn count_untracked(&self) -> (u64, bool) {
        self.0.update(|state| (state.untracked.get_entry_count(), state.untracked.is_active()))
    }

    /// The last entry received, if the reply to an untracked read is outstanding.
    pub fn get_untracked_resume_position(&self) -> Option<EntryId> {
        self.0.update(|state| state.untracked.get_resume_position())
    }

    /// The first id that trimming must keep, if the group's cursor and pending list do not show it.
    pub fn get_retained_from(&self) -> Option<EntryId> {
        self.0.update(|state| match () {
            () if state.settings.is_projection() => {
                state.progress.get_last_handled().filter(|_| !state.gate.is_standby())
            }
            () if !state.settings.per_instance => None,
            () if state.settings.view || state.view.is_some() => {
                Some(state.get_coordinated().map_or(EntryId::ZERO, |it| it.get_retained_from()))
            }
            () => Some(state.get_resume_position().next()),
        })
    }

    /// Stops the subscription permanently.
    pub fn fail(&self, error: Error) {
        self.0.update(|state| state.fail(error));
    }

    /// Counts a restart, and returns the delay before it. Past the limit the subscription fails.
    pub fn record_restart(&self, cause: String) -> Option<Duration> {
        self.0.update(|state| state.record_restart(cause, false))
    }

    pub fn find_slowest_delivery(&self) -> Option<(EntryId, Duration)> {
        self.0.update(|state| state.workers.find_slowest_delivery(Instant::now()))
    }

    /// Records the seek that `start_at` made before the first join.
    pub fn record_start_seek(&self, seek: &Change) {
        self.0.update(|state| {
            state.seeks.set_applied(EpochToken { epoch: seek.epoch, token: seek.token.clone() });
            state.record_seek(seek);
        });
    }

    /// Applies the reply to a renewal. Returns false if its log does not continue what is applied.
    pub fn apply_renewal(&self, group: &GroupState, member: &str, lease_expiry: Instant) -> bool {
        self.0.update(|state| {
            let is_continuous = !state.seeks.has_gap(group);
            if is_continuous {
                group.iter_seeks().for_each(|seek| state.apply_seek(seek));
                state.apply_group_state(group, member, lease_expiry);
            }
            is_continuous
        })
    }

    /// Starts under the new name `member`, with only the entries that the store moved to it.
    /// `predecessor` is the record of the member that it succeeds.
    pub fn begin_incarnation(
        &self,
        reply: &JoinReply,
        predecessor: Option<&Member>,
        member: &str,
        lease_expiry: Instant,
    ) {
        self.0.update(|state| state.begin_incarnation(reply, predecessor, member, lease_expiry));
    }

    /// Stops deliveries after a fault. Returns whether the member had joined.
    pub fn end_incarnation(&self) -> bool {
        self.0.update(|state| {
            let was_joined = state.gate.is_joined();
            state.settlements.recall_settlements();
            state.update_gate(|gate| gate.revoke_lease());
            was_joined
        })
    }

    /// The cursor at which a deleted group must be recreated so that this instance loses nothing.
    pub fn get_resume_position(&self) -> EntryId {
        self.0.update(|state| state.get_resume_position())
    }

    /// The seek that the member must make: a view's replay, or a recreated group's rewind.
    pub fn poll_required_seek(&self, task: &Context<'_>) -> Poll<RedisGroupPosition> {
        self.0.poll(task, |state| {
            let replay = state.view.as_ref().and_then(|view| view.get_required_seek());
            let replay =
                replay.filter(|_| !state.gate.is_stopping()).map(RedisGroupPosition::after);
            let rewind = state.seeks.get_required_rewind();
            replay.or(rewind.map(|cursor| RedisGroupPosition::after(cursor).rewind_only()))
        })
    }

    pub fn record_required_seek(&self) {
        self.0.update(|state| state.seeks.clear_required_rewind());
    }

    /// Ready once a shutdown has reached the stage at which the member leaves.
    pub fn poll_shutdown(&self, task: &Context<'_>) -> Poll<()> {
        self.0.poll(task, |state| {
            (state.gate.get_shutdown_stage() == ShutdownStage::Leaving).then_some(())
        })
    }

    /// Whether the handler has slowed so much that other instances should get what is queued.
    pub fn has_surplus(&self) -> bool {
        self.0.update(|state| {
            // A delivery that has not ended is evidence of the handler's speed too.
            let running_time = state.workers.get_saturation_time().map(|since| since.elapsed());
            if let Some(time) = running_time.filter(|time| *time > MAX_PREFETCH_TIME) {
                state.prefetch.record_delivery(state.settings.get_batch_limit(), time);
            }
            let mut limit = 2 * state.prefetch.get_window()
                + state.prefetch.estimate_capacity(MAX_PREFETCH_TIME);
            if state.breaker.is_open() {
                // A handler that fails quickly is not going to start its entries soon.
                limit = if state.may_skip_ahead() {
                    usize::MAX
                } else if state.breaker.has_healthy_peer() {
                    2 * state.settings.workers
                } else {
                    limit
                };
            }
            let unstarted = state.queue.iter().filter(|waiting| !waiting.may_have_started());
            state.settings.shares_entries() && unstarted.count() > limit
        })
    }

    /// Whether outcomes wait for the store to accept their writes.
    pub fn has_parked_writes(&self) -> bool {
        self.0.update(|state| state.settlements.has_parked_writes())
    }

    /// Stops or allows reads and deliveries, around a voluntary retirement.
    pub fn set_retiring(&self, is_retiring: bool) {
        self.0.update(|state| state.update_gate(|gate| gate.set_retiring(is_retiring)));
    }

    /// The request that retires `member`, once the store knows all that the member does. Entries
    /// that no consumer has started are handed back. It waits for a change after `stale_token`.
    pub fn poll_retirement(
        &self,
        task: &Context<'_>,
        member: &str,
        reason: RetirementReason,
        stale_token: Option<&EpochToken>,
    ) -> Poll<Retirement> {
        self.0.poll(task, |state| {
            let is_idle = match reason {
                // The shutdown has already waited for running deliveries.
                RetirementReason::Shutdown => true,
                _ if state.gate.is_stopping() => false,
                RetirementReason::Rebalance => !state.workers.is_busy(),
                RetirementReason::Surplus => true,
            };
            let is_ready = is_idle
                && state.settlements.is_flushed()
                && state.seeks.is_confirmed()
                && state.seeks.get_required_rewind().is_none()
                && state.seeks.get_applied() != stale_token;
            is_ready.then(|| Retirement {
                names: vec![member.into()],
                epoch_token: state.seeks.get_applied().cloned().unwrap_or_default(),
                keep: state.iter_pending_keys(false).collect(),
                rest_unstarted: true,
                strict: true,
                has_successor: reason == RetirementReason::Surplus,
            })
        })
    }

    /// The request that retires `names` after a fault. The successor keeps all that is held here.
    pub fn create_succession(&self, names: Vec<String>) -> Retirement {
        self.0.update(|state| Retirement {
            names,
            epoch_token: state.seeks.get_applied().cloned().unwrap_or_default(),
            keep: state.iter_pending_keys(true).collect(),
            // A claim whose reply was lost may have brought entries that a consumer had started.
            rest_unstarted: !state.seeks.is_claiming(),
            strict: false,
            has_successor: true,
        })
    }
}

impl SubscriptionState {
    fn begin_incarnation(
        &mut self,
        reply: &JoinReply,
        predecessor: Option<&Member>,
        member: &str,
        lease_expiry: Instant,
    ) {
        let group = &reply.group_state;
        let is_recreated = self.seeks.is_recreated(group);
        if is_recreated {
            self.reporter.emit(EventKind::GroupRecreated);
            self.untracked.record_recreation();
        }
        // Another instance may have recreated it, after entries that only this one knows of. A
        // view replays from the beginning instead, and would refuse any other seek.
        if is_recreated && self.view.is_none() && !self.settings.per_instance {
            self.seeks
                .require_rewind(self.get_cursor_before_unsettled().filter(|id| *id < group.cursor));
        }

        let kept = self.select_kept_entries(reply, predecessor);
        // A view cannot continue within a batch that it may have applied in part, nor recover an
        // entry in time if later ones are in no pending list.
        let mut dropped = self
            .iter_unfinished()
            .filter(|held| !held.is_void && !kept.contains(&held.entry.pending_key));
        let has_untracked = self.iter_unfinished().any(|held| !held.entry.is_tracked);
        let has_hole = dropped
            .any(|held| has_untracked || (held.is_started && self.settings.handler_kind.batch));
        drop(dropped);
        self.settlements.recall_settlements();
        // If the cursor went back, reads were rolled back, and perhaps the entries that they brought.
        let is_position_lost = is_recreated
            || self.seeks.has_gap(group)
            || group.cursor < self.progress.get_read_position()
            || group.iter_seeks().next().is_some();
        // The cursor delivers these again. Any other untracked entry exists only here.
        let rereads_all = is_recreated || (is_position_lost && self.view.is_some());
        let is_reread = |id| rereads_all || id > group.cursor;
        self.filter_entries(|entry, _| {
            match kept.contains(&entry.pending_key)
                && (entry.is_tracked || !is_reread(entry.pending_key.1))
            {
                true => SeekAction::Keep,
                false => SeekAction::Void,
            }
        });
        let is_first_join = self.seeks.get_applied().is_none();
        self.replays.begin_incarnation(
            group,
            self.seeks.has_joined() && !is_recreated && !self.seeks.has_gap(group),
        );
        group.iter_seeks().for_each(|seek| self.apply_seek(seek));
        if is_position_lost || is_first_join {
            self.progress.set_read_position(group.cursor);
        }
        if is_position_lost || has_hole {
            self.request_replay();
        }

        self.seeks.begin_incarnation(group);
        self.untracked.end_reads();
        self.require_check();
        self.progress.clear_tail();
        self.progress.set_recovered(false);
        self.gate.set_retiring(false);
        self.apply_group_state(group, member, lease_expiry);
    }

    /// The entries that the new incarnation continues with.
    fn select_kept_entries(
        &self,
        reply: &JoinReply,
        predecessor: Option<&Member>,
    ) -> HashSet<PendingKey> {
        // An earlier join may have removed trimmed entries from the pending list. They are still
        // this member's if no seek or claim has touched its predecessor's entries.
        let is_uncontested =
            predecessor.is_some_and(|member| member.status == MemberStatus::Returned);
        let is_trimmed = |(read_source, id): PendingKey| {
            read_source == ReadSource::Source
                && reply.group_state.stream.first.is_none_or(|first| id < first)
        };
        let unfinished =
            self.iter_unfinished().filter(|held| !held.is_void).map(|held| &held.entry);
        let unfinished = unfinished
            .filter(|entry| !entry.is_tracked || (is_uncontested && is_trimmed(entry.pending_key)));

        // No pending list shows whether the settlement of an untracked entry was applied.
        let last_batch = predecessor.map_or(0, |member| member.last_batch);
        let unapplied = self.settlements.iter().filter(|done| {
            !done.entry.is_tracked && done.write_batch.is_none_or(|batch| batch.get() > last_batch)
        });
        let entries = unfinished.chain(unapplied.map(|done| &done.entry));
        entries.map(|entry| entry.pending_key).chain(reply.kept.iter().copied()).collect()
    }

    /// The entries that are pending under this member, with unstarted ones if `includes_unstarted`.
    fn iter_pending_keys(&self, includes_unstarted: bool) -> impl Iterator<Item = PendingKey> {
        let unfinished = self
            .iter_unfinished()
            .filter(move |held| !held.is_void && (includes_unstarted || held.may_have_started()));
        let completed = self.settlements.iter().map(|done| &done.entry);
        unfinished.map(|held| &held.entry).chain(completed).map(|entry| entry.pending_key)
    }

    fn get_idle_epoch(&self) -> Option<Epoch> {
        let is_idle = self.gate.is_paused()
            && !self.workers.is_busy()
            && self.settlements.is_flushed()
            && !self.settlements.has_parked_writes();
        is_idle.then(|| self.seeks.get_epoch())
    }

    pub(in crate::state) fn get_resume_position(&self) -> EntryId {
        let earlier = self
            .get_cursor_before_unsettled()
            .into_iter()
            .chain(self.untracked.get_resume_position());
        earlier.fold(self.progress.get_read_position(), EntryId::min)
    }

    /// The id before the oldest source entry that is not settled.
    fn get_cursor_before_unsettled(&self) -> Option<EntryId> {
        let source = self
            .iter_pending_keys(true)
            .filter(|(read_source, _)| *read_source == ReadSource::Source);
        source.map(|(_, id)| id.previous()).min()
    }
}
