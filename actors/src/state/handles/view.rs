//! The operations of a view's coordinator on one of its sources.

use std::sync::Arc;
use std::task::{Context, Poll};

use crate::state::gate::ShutdownStage;
use crate::state::rebuild::{CoordinatedRebuild, RebuildRound};
use crate::state::{SharedState, SubscriptionState};
use crate::telemetry::Reporter;
use crate::types::{EntryId, Error, History, ReadSource};

/// What the coordinator needs to know of one source.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SourceStatus {
    pub round: RebuildRound,
    /// The last entry in the actor's state.
    pub position: EntryId,
    /// How many entries the actor has applied since it was restored.
    pub applied_count: u64,
    pub history: History,
    /// Whether the cursor is where the coordinator has asked for.
    pub is_at_target: bool,
    pub is_caught_up: bool,
    pub is_joined: bool,
    pub is_busy: bool,
    pub is_stopping: bool,
    pub has_failed: bool,
}

#[derive(Clone)]
pub(crate) struct ViewHandle(SharedState);

impl ViewHandle {
    pub fn new(state: &SharedState) -> Self {
        Self(state.clone())
    }

    pub fn get_reporter(&self) -> Arc<Reporter> {
        self.0.update(|state| state.reporter.clone())
    }

    pub fn get_status(&self) -> SourceStatus {
        self.0.update(|state| state.get_source_status())
    }

    /// Also wakes `task` when the status may have changed.
    pub fn observe_status(&self, task: &Context<'_>) -> SourceStatus {
        self.0.observe(task, |state| state.get_source_status())
    }

    /// Stops deliveries until [`end_rebuild`](Self::end_rebuild).
    pub fn begin_rebuild(&self) -> RebuildRound {
        self.0.update(|state| {
            state.view.iter_mut().for_each(|view| view.begin_rebuild());
            state.reset_caught_up();
            state.get_source_status().round
        })
    }

    /// Has the member seek to `target`, unless `round` has ended.
    pub fn set_target(&self, round: RebuildRound, target: EntryId) {
        self.update_in_round(round, |rebuild| rebuild.set_target(target));
    }

    /// Lets deliveries continue after `position`, unless `round` has ended.
    pub fn end_rebuild(
        &self,
        round: RebuildRound,
        position: EntryId,
        snapshot: Option<u64>,
        history: History,
    ) {
        self.0.update(|state| {
            if state.get_source_status().round == round
                && let Some(view) = &mut state.view
            {
                view.end_rebuild(position, snapshot);
                state.progress.set_history(state.progress.get_history().max(history));
                state.wake_all();
            }
        });
    }

    /// Ends the round, so that the next one seeks again.
    pub fn request_rebuild(&self) {
        self.0.update(SubscriptionState::request_replay);
    }

    pub fn set_retained_from(&self, round: RebuildRound, id: EntryId) {
        self.update_in_round(round, |rebuild| rebuild.set_retained_from(id));
    }

    pub fn mark_peers_caught_up(&self, round: RebuildRound) {
        self.update_in_round(round, CoordinatedRebuild::mark_peers_caught_up);
    }

    /// Records that `count` entries follow `position`.
    pub fn record_length(&self, position: EntryId, count: u64) {
        self.0.update(|state| {
            state.view.iter_mut().for_each(|view| view.record_length(position, count))
        });
    }

    /// Shows `error` in health and from `caught_up`, until a rebuild has succeeded.
    pub fn set_error(&self, error: Error) {
        self.update_rebuild(|rebuild| rebuild.set_error(error));
    }

    pub fn fail(&self, error: Error) {
        self.0.update(|state| state.fail(error));
    }

    pub fn stop(&self) {
        self.0.update(|state| {
            state.update_gate(|gate| gate.advance_shutdown(ShutdownStage::Draining))
        });
    }

    /// Lets the shutdown continue.
    pub fn mark_coordinator_ended(&self) {
        self.update_rebuild(CoordinatedRebuild::mark_coordinator_ended);
    }

    /// Ready once the store has the follow-ups and dead letters of every entry through `position`.
    pub fn poll_written(&self, task: &Context<'_>, position: EntryId) -> Poll<()> {
        self.0.poll(task, |state| {
            let mut writes = state.settlements.iter().filter(|done| done.is_write());
            writes.all(|done| done.entry.pending_key > (ReadSource::Source, position)).then_some(())
        })
    }

    fn update_in_round(&self, round: RebuildRound, change: impl FnOnce(&mut CoordinatedRebuild)) {
        self.update_rebuild(|rebuild| {
            if rebuild.get_round() == round {
                change(rebuild);
            }
        });
    }

    fn update_rebuild(&self, change: impl FnOnce(&mut CoordinatedRebuild)) {
        self.0.update(|state| {
            state.view.as_mut().and_then(|view| view.get_coordinated_mut()).map(change);
            state.update_caught_up();
            state.wakeups.wake_observers();
        });
    }
}

impl SubscriptionState {
    fn get_source_status(&self) -> SourceStatus {
        let Some((view, rebuild)) = self.view.as_ref().zip(self.get_coordinated()) else {
            return SourceStatus::default();
        };
        let (position, applied_count) = view.get_position();
        SourceStatus {
            round: rebuild.get_round(),
            position,
            applied_count,
            history: self.progress.get_history(),
            is_at_target: rebuild.get_required_seek().is_none(),
            is_caught_up: self.progress.is_caught_up(),
            is_joined: self.gate.is_joined(),
            is_busy: self.workers.is_busy(),
            is_stopping: self.gate.is_stopping(),
            has_failed: self.gate.get_fatal_error().is_some(),
        }
    }
}
