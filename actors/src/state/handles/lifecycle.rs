//! The operations of the subscription's owner: starting, stopping and observing it.

use std::time::{Duration, Instant};

use crate::state::checkpoint::CheckTicket;
use crate::state::gate::ShutdownStage;
use crate::state::workers::ActorStatus;
use crate::state::{SharedState, SubscriptionState};
use crate::telemetry::{Status, SubscriptionHealth};
use crate::types::{Error, History, Result};
use crate::{EntryId, ReadSource};

#[derive(Clone)]
pub(crate) struct LifecycleHandle(SharedState);

impl LifecycleHandle {
    pub fn new(state: &SharedState) -> Self {
        Self(state.clone())
    }

    /// Waits until each worker's first actor has started, or has failed to.
    pub async fn wait_for_actors(&self) {
        self.0
            .wait_until(|state| {
                (!state.workers.has_actor_status(ActorStatus::Starting)).then_some(())
            })
            .await;
    }

    /// Waits until the member has no lease, or a worker has no actor.
    pub async fn wait_until_unavailable(&self) {
        let is_unavailable = |state: &mut SubscriptionState| {
            !state.gate.is_joined() || !state.workers.has_actor_status(ActorStatus::Started)
        };
        self.0.wait_until(|state| is_unavailable(state).then_some(())).await;
    }

    pub fn advance_shutdown(&self, stage: ShutdownStage) {
        self.0.update(|state| state.update_gate(|gate| gate.advance_shutdown(stage)));
    }

    /// Waits until a shutdown is requested. Returns whether the group has ever been joined.
    pub async fn wait_for_stop_request(&self) -> bool {
        self.0.wait_until(|state| state.gate.is_stopping().then(|| state.seeks.has_joined())).await
    }

    pub async fn wait_for_running_deliveries(&self) {
        self.0.wait_until(|state| (!state.workers.is_busy()).then_some(())).await;
    }

    pub async fn wait_until_settled(&self) {
        self.0
            .wait_until(|state| {
                (state.settlements.iter().next().is_none() || state.gate.is_stopping())
                    .then_some(())
            })
            .await;
    }

    pub async fn wait_until_caught_up(&self) -> Result<()> {
        self.0.wait_until(|state| state.get_caught_up_result()).await
    }

    /// Waits until this member owns the group and, if `is_required`, deliveries wait for a check.
    pub async fn wait_for_check(&self, is_required: bool) -> CheckTicket {
        self.0
            .wait_until(|state| {
                let checkpoint = state.checkpoint.as_ref()?;
                let is_owner =
                    matches!(state.gate.get_status(Instant::now()), None | Some(Status::Paused))
                        && !state.gate.is_standby();
                (is_owner && (!is_required || checkpoint.needs_check()))
                    .then(|| checkpoint.get_ticket())
            })
            .await
    }

    pub fn get_check_failure_count(&self) -> u32 {
        self.0
            .update(|state| state.checkpoint.as_ref().map_or(0, |it| it.get_check_failure_count()))
    }

    pub fn require_check(&self) {
        self.0.update(SubscriptionState::require_check);
    }

    pub fn end_check(&self, ticket: CheckTicket, result: Result<(), String>) {
        self.0.update(|state| state.end_check(ticket, result));
    }

    pub fn fail(&self, error: Error) {
        self.0.update(|state| state.fail(error));
    }

    /// Waits until every source entry through `id` has an outcome here.
    pub async fn wait_until_handled(&self, id: EntryId) -> Result<()> {
        self.0
            .wait_until(|state| {
                let is_rebuilding = state
                    .view
                    .as_ref()
                    .is_some_and(|it| it.needs_replay() || it.is_actor_outdated());
                let is_handled = !is_rebuilding
                    && state.progress.is_recovered()
                    && state.get_received_position() >= id
                    && !state
                        .iter_unfinished()
                        .any(|held| held.entry.pending_key <= (ReadSource::Source, id));
                match state.get_caught_up_result() {
                    Some(Err(error)) => Some(Err(error)),
                    _ if is_handled => Some(Ok(())),
                    _ => state
                        .gate
                        .is_stopping()
                        .then(|| Err(Error::Stopped(state.reporter.get_group().to_string()))),
                }
            })
            .await
    }

    /// Waits until the view's coordinator, if there is one, has saved its last snapshot.
    pub async fn wait_for_coordinator(&self) {
        let has_ended = |state: &mut SubscriptionState| {
            state.get_coordinated().is_none_or(|it| it.has_coordinator_ended())
        };
        self.0.wait_until(|state| has_ended(state).then_some(())).await;
    }

    pub fn count_unsettled(&self) -> usize {
        self.0.update(|state| state.settlements.iter().count())
    }

    pub fn get_fatal_error(&self) -> Option<Error> {
        self.0.update(|state| state.gate.get_fatal_error().cloned())
    }

    pub fn has_credit(&self) -> bool {
        self.0.update(|state| state.get_credit(0).is_some())
    }

    /// Shortens every backoff in this process by `duration`.
    pub fn advance_time(&self, duration: Duration) {
        let now = Instant::now();
        self.0.update(|state| {
            state.workers.advance_time(duration, now);
            state.breaker.advance_time(duration, now);
            state.settlements.get_backoff().advance_time(duration, now);
            state.settlements.resume_due_writes(now);
            state.wake_all();
        });
    }

    /// If nothing will happen until time passes or an entry arrives: how many entries are held, and
    /// whether a backoff or a pause blocks all others.
    pub fn get_idle_state(&self) -> Option<(usize, bool)> {
        let now = Instant::now();
        self.0.update(|state| {
            let is_blocked = state.breaker.is_open()
                || state.gate.is_paused()
                || state.workers.iter().all(|worker| worker.is_in_backoff(now));
            let has_due_entry = !state.queue.get_ready().is_empty()
                || state.workers.iter().any(|worker| worker.has_due_entry(now));
            let is_idle = (is_blocked || !has_due_entry)
                && !state.workers.is_busy()
                && state.settlements.is_flushed()
                && state.seeks.is_confirmed()
                && state.gate.is_joined()
                && !state.needs_replay()
                && (!state.needs_check() || state.gate.is_standby());
            is_idle.then(|| (state.usage.count_entries(), is_blocked))
        })
    }

    pub fn get_health(&self) -> SubscriptionHealth {
        let now = Instant::now();
        self.0.update(|state| {
            let lacks_actor = [ActorStatus::Starting, ActorStatus::FailedToStart]
                .into_iter()
                .any(|status| state.workers.has_actor_status(status));
            let status = match state.gate.get_status(now) {
                Some(status @ (Status::Stopping | Status::Disconnected)) => status,
                _ if lacks_actor => Status::Starting,
                Some(status) => status,
                None if state.breaker.is_open() => Status::Failing,
                None => Status::Running,
            };
            let health = state.reporter.get_health();
            let slowest = state.workers.find_slowest_delivery(now);
            SubscriptionHealth {
                status,
                epoch: state.seeks.get_epoch(),
                held: state.usage.count_entries(),
                last_handled: state.progress.get_last_handled(),
                caught_up: state.progress.is_caught_up(),
                history: state.progress.get_history(),
                whole: !(state.settings.view || state.view.is_some())
                    || state.get_caught_up_result() == Some(Ok(())),
                rebuild: state.view.as_ref().map(|view| view.get_progress()),
                stuck: slowest.filter(|(_, time)| *time > state.settings.get_stuck_threshold()),
                error: health.error.or_else(|| Some(state.find_view_error()?.to_string())),
                ..health
            }
        })
    }
}

impl SubscriptionState {
    /// The id through which no entry is still to arrive. Pages from before a seek may be in flight.
    fn get_received_position(&self) -> EntryId {
        match self.seeks.get_completed_epoch() < self.seeks.get_last_seek_epoch() {
            true => EntryId::ZERO,
            false => self.progress.get_read_position(),
        }
    }

    /// Whether the handler has reached the tail since the last seek, or why it will not.
    fn get_caught_up_result(&self) -> Option<Result<()>> {
        let group = self.reporter.get_group();
        let is_history_missing = self.progress.get_history() == History::Missing
            && !self.settings.accept_missing_history
            // Its coordinator looks for a snapshot, and reports it if there is none.
 && !(self.settings.snapshots.is_some() && self.view.is_some());
        if let Some(error) = self.gate.get_fatal_error().cloned().or_else(|| self.find_view_error())
        {
            Some(Err(error))
        } else if is_history_missing {
            Some(Err(Error::HistoryMissing(group.clone())))
        } else if (self.progress.is_caught_up() && !self.needs_replay())
            || self.gate.has_other_owner()
        {
            Some(Ok(()))
        } else {
            self.gate.is_stopping().then(|| Err(Error::Stopped(group.to_string())))
        }
    }

    fn find_view_error(&self) -> Option<Error> {
        if let Some(error) = self.get_coordinated().and_then(|it| it.get_error()) {
            return Some(error.clone());
        }
        // One that needs a replay is alone again, and about to be rebuilt.
        let is_shared =
            self.view.as_ref().is_some_and(|view| view.is_shared() && !view.needs_replay());
        is_shared.then(|| Error::ViewIsShared(self.reporter.get_group().clone()))
    }
}
