//! A worker's operations: taking its next task, and reporting outcomes and crashes.

use std::collections::HashMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::EntryId;
use crate::state::scheduling::WorkerTask;
use crate::state::workers::ActorStatus;
use crate::state::{SharedState, SubscriptionState};
use crate::types::{Entry, HandlerOutcome, PendingKey};

#[derive(Clone)]
pub(crate) struct WorkerHandle {
    state: SharedState,
    index: usize,
}

impl WorkerHandle {
    pub fn new(state: &SharedState, index: usize) -> Self {
        Self { state: state.clone(), index }
    }

    /// Ends the running delivery if there is an `outcome`, and selects the next task, whose entries
    /// go into `output`. After [`WorkerTask::Wait`], `waker` is woken when there may be another.
    #[inline]
    pub fn take_task(
        &self,
        outcome: Option<HandlerOutcome>,
        now: Instant,
        waker: &Waker,
        output: &mut Vec<Entry>,
    ) -> WorkerTask {
        self.state.update(|state| {
            if outcome.is_some() {
                state.end_delivery(self.index, outcome, now);
            }
            let task = state.select_task(self.index, now, output);
            // A busy worker must not use up a wake-up that an idle one needs.
            state.workers[self.index]
                .set_waker(matches!(task, WorkerTask::Wait(_)).then(|| waker.clone()));
            task
        })
    }

    /// Ends the running delivery. With no `outcome`, its entries are delivered again.
    pub fn end_delivery(&self, outcome: Option<HandlerOutcome>, now: Instant) {
        self.state.update(|state| state.end_delivery(self.index, outcome, now));
    }

    /// Dead-letters the running entries at these ascending indexes. Returns whether the rest of the
    /// delivery may continue.
    pub fn reject_undecodable(&self, undecodable: Vec<(usize, String)>) -> bool {
        self.state.update(|state| {
            // They are part of the throughput, or a run of them would keep the window at its minimum.
            state.prefetch.record_delivery(undecodable.len(), Duration::ZERO);
            for (removed_count, (index, cause)) in undecodable.into_iter().enumerate() {
                let entry = state.workers[self.index].remove_running(index - removed_count);
                state.dead_letter_entry(entry, cause);
            }
            state.gate.get_fatal_error().is_none()
        })
    }

    /// Stores the keys that [`WorkerTask::ComputeKeys`] asked for.
    pub fn set_keys(&self, keys: &HashMap<PendingKey, u64>) {
        self.state.update(|state| {
            state.queue.end_key_computation(keys);
            state.workers.wake_all(&mut state.wakeups);
        });
    }

    /// Records whether the worker's new actor has started, or has failed to.
    pub fn record_actor_start(&self, has_started: bool) {
        let status = if has_started { ActorStatus::Started } else { ActorStatus::FailedToStart };
        self.state.update(|state| {
            state.workers[self.index].set_actor_status(status);
            state.wakeups.wake_observers();
        });
    }

    /// Records that the actor is gone, because of a crash that another source reports.
    pub fn record_peer_crash(&self) {
        self.state.update(SubscriptionState::request_replay);
    }

    /// As `ViewState::get_position`, if the actor's state has exactly the entries up to there.
    pub fn get_view_position(&self) -> Option<(EntryId, u64)> {
        self.state.update(|state| {
            let view = state.view.as_ref().filter(|view| !view.needs_replay())?;
            // An entry of a batch can wait for a retry after later ones have been applied.
            let has_hole = state
                .workers
                .iter_entries()
                .any(|it| it.is_started && view.has_applied(it.entry.id));
            (!has_hole).then(|| view.get_position())
        })
    }

    /// Records that the worker's actor is gone because of `cause`, which counts as a failed attempt.
    /// Returns the delay before its restart, or `None` if the subscription fails instead.
    pub fn record_crash(&self, cause: &str) -> Option<Duration> {
        self.state.update(|state| {
            let worker = &mut state.workers[self.index];
            worker.set_waker(None);
            let running = worker.get_running();
            let ids = running
                .first()
                .zip(running.last())
                .map(|(first, last)| (first.entry.id, last.entry.id));
            let mut is_repeat =
                running.len() > 1 || running.iter().any(|only| only.entry.failures > 0);
            let mut outcome = Some(HandlerOutcome::retry().because(cause));
            if let Some(view) = &mut state.view {
                is_repeat = state.settings.pass_over
                    && ids.is_some_and(|(first, last)| view.record_crash(first, last, cause));
                outcome = None;
                if view.reset_actor() {
                    state.request_replay();
                }
            }
            state.end_delivery(self.index, outcome, Instant::now());
            let context = ids.map(|(first, _)| format!("on entry {first}, ")).unwrap_or_default();
            state.record_restart(format!("{context}the handler {cause}"), is_repeat)
        })
    }
}
