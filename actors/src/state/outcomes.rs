//! What follows from a handler's outcome: acks, retries and dead letters.

use std::collections::HashMap;
use std::mem::take;
use std::time::{Duration, Instant};

use super::SubscriptionState;
use super::entry::{CompletedEntry, InFlightEntry};
use crate::Writes;
use crate::policy::RetryIn;
use crate::telemetry::EventKind;
use crate::types::{Effect, Entry, EntryId, Error, HandlerOutcome, OutcomeKind, ReadSource};

/// An entry that is retried in place, and when.
type InPlaceRetry = (InFlightEntry, Instant);

impl SubscriptionState {
    /// Ends the delivery that `worker` is running. With no `outcome`, its entries return to the
    /// front of the worker's local queue.
    #[inline]
    pub(super) fn end_delivery(
        &mut self,
        worker: usize,
        outcome: Option<HandlerOutcome>,
        now: Instant,
    ) {
        let Some((mut running, since)) = self.workers.end_delivery(worker) else { return };
        let elapsed = now.saturating_duration_since(since);
        self.prefetch.record_delivery(running.len(), elapsed);
        match outcome {
            Some(HandlerOutcome(kind)) => {
                self.reporter.record_handler_time(elapsed);
                if self.checkpoint.is_some() {
                    self.record_database_result(worker, kind.as_deref(), now);
                }
                match kind {
                    None => {
                        running
                            .drain(..)
                            .for_each(|done| self.record_success(done, Effect::Ack, false));
                        self.workers[worker].raise_batch_limit(self.settings.get_batch_limit());
                    }
                    Some(kind) => self.apply_delivery_outcome(worker, &mut running, *kind, now),
                }
            }
            None => {
                self.requeue_entries(worker, &mut running);
                self.wakeups.wake_observers();
            }
        }
        self.workers[worker].recycle(running);
        if self.isolation.is_for_worker(worker) {
            self.isolation.end_delivery();
            self.wake_all();
        }
        self.update_caught_up();
        if !self.workers.is_busy()
            && (self.queue.get_ready().is_empty() || self.is_halted() || self.gate.is_suspended())
        {
            self.wakeups.wake_observers();
        }
    }

    fn requeue_entries(&mut self, worker: usize, running: &mut Vec<InFlightEntry>) {
        let entries: Vec<_> =
            running.drain(..).filter_map(|entry| self.remove_if_void(entry)).collect();
        self.workers[worker].requeue(entries);
    }

    /// Applies an outcome other than a plain ack to the entries of a delivery, and empties `running`.
    fn apply_delivery_outcome(
        &mut self,
        worker: usize,
        running: &mut Vec<InFlightEntry>,
        kind: OutcomeKind,
        now: Instant,
    ) {
        let (count, mut retries) = (running.len(), Vec::new());
        match kind {
            OutcomeKind::Write(writes) => {
                self.record_success_with_writes(running, writes);
                self.workers[worker].raise_batch_limit(self.settings.get_batch_limit());
            }
            OutcomeKind::Each(outcomes) if outcomes.len() == count => {
                for (entry, outcome) in running.drain(..).zip(outcomes) {
                    match outcome.0 {
                        None => self.record_success(entry, Effect::Ack, false),
                        Some(kind) => retries.extend(self.apply_entry_outcome(entry, *kind, now)),
                    }
                }
            }
            OutcomeKind::HandledFirst(handled_count) => {
                for done in running.drain(..handled_count.min(count)) {
                    self.record_success(done, Effect::Ack, false);
                }
                let limit = (2 * handled_count).clamp(1, self.settings.get_batch_limit());
                self.workers[worker].limit_batch(limit);
                self.requeue_entries(worker, running);
            }
            OutcomeKind::FailedAt(0, cause) if count > 0 => {
                let failed = running.remove(0);
                self.requeue_entries(worker, running);
                retries.extend(self.record_failure(failed, None, cause, now));
            }
            OutcomeKind::FailedAt(index, _) => {
                self.workers[worker].limit_batch(index.max(1));
                self.requeue_entries(worker, running);
            }
            OutcomeKind::Unavailable(_) => self.requeue_entries(worker, running),
            kind if count == 1 || matches!(kind, OutcomeKind::Retry { after: Some(_), .. }) => {
                for entry in running.drain(..) {
                    retries.extend(self.apply_entry_outcome(entry, kind.clone(), now));
                }
            }
            // The outcome does not identify the bad entry, so none uses an attempt until it fails alone.
            _ => {
                self.workers[worker].limit_batch(count.div_ceil(2));
                self.requeue_entries(worker, running);
            }
        }
        if !retries.is_empty() {
            self.schedule_in_place(worker, retries);
        }
        if self.breaker.is_open() && self.may_reorder() {
            self.vacate_local_queue(worker, now);
        }
    }

    fn record_success_with_writes(&mut self, running: &mut Vec<InFlightEntry>, mut writes: Writes) {
        running.first().inspect(|first| self.replays.filter_writes(&first.entry, &mut writes));
        // They go with the entry that a rewind voids last, or an ack could lose them.
        running.sort_by_key(|InFlightEntry { entry, is_void, .. }| {
            (*is_void, entry.pending_key.0 == ReadSource::Source, entry.pending_key)
        });
        for (index, entry) in running.drain(..).enumerate() {
            self.record_success(entry, Effect::Write(take(&mut writes)), index > 0);
        }
    }

    /// Makes `retries` wait for their backoff: with their ordering keys, or else with the worker.
    fn schedule_in_place(&mut self, worker: usize, retries: Vec<InPlaceRetry>) {
        let mut due_times = HashMap::new();
        for (InFlightEntry { entry, key, .. }, due) in &retries {
            if self.settings.may_reorder() {
                self.isolation.clear_suspect(entry.pending_key);
                due_times.entry(key.unwrap_or_default()).or_insert(*due);
            } else {
                self.workers[worker].delay_until(*due);
            }
        }
        self.workers[worker].requeue(retries.into_iter().map(|(entry, _)| entry));
        if !due_times.is_empty() {
            self.workers[worker].park_local(|key| due_times.get(&key).copied(), &mut self.usage);
            self.wakeups.wake_observers();
        }
    }

    fn apply_entry_outcome(
        &mut self,
        mut delivered: InFlightEntry,
        kind: OutcomeKind,
        now: Instant,
    ) -> Option<InPlaceRetry> {
        match kind {
            OutcomeKind::Write(mut writes) => {
                self.replays.filter_writes(&delivered.entry, &mut writes);
                self.record_success(delivered, Effect::Write(writes), false)
            }
            OutcomeKind::Reject(cause) => {
                delivered.entry.failures += 1;
                self.dead_letter_entry(delivered, cause);
            }
            OutcomeKind::Retry { after, cause } => {
                return self.record_failure(delivered, after, cause, now);
            }
            OutcomeKind::Each(outcomes) => {
                let cause = format!("the handler gave {} outcomes for one entry", outcomes.len());
                return self.record_failure(delivered, None, cause, now);
            }
            OutcomeKind::HandledFirst(_)
            | OutcomeKind::FailedAt(..)
            | OutcomeKind::Unavailable(_) => {
                let cause = "the handler gave a batch's outcome for one of its entries".into();
                return self.record_failure(delivered, None, cause, now);
            }
        }
        None
    }

    // This runs for every entry, where a call costs more than its work.
    #[inline(always)]
    fn record_success(&mut self, delivered: InFlightEntry, effect: Effect, is_continuation: bool) {
        if self.breaker.record_success() {
            self.reporter.emit(EventKind::HandlerRecovered);
            self.queue.restore_deferred();
            self.wake_all();
        }
        let InFlightEntry { entry, is_void, .. } = delivered;
        if let (Some(view), (ReadSource::Source, id)) = (&mut self.view, entry.pending_key) {
            view.record_applied(id);
        }
        if is_void {
            self.remove_entry(&entry);
        } else {
            self.progress.set_last_handled(entry.id);
            self.buffer_outcome(CompletedEntry {
                entry,
                effect,
                is_continuation,
                write_batch: None,
            });
        }
    }

    /// `requested_delay` is the argument of `retry_after`.
    fn record_failure(
        &mut self,
        delivered: InFlightEntry,
        requested_delay: Option<Duration>,
        cause: String,
        now: Instant,
    ) -> Option<InPlaceRetry> {
        let mut delivered = self.remove_if_void(delivered)?;
        let (policy, earlier_failures) = (self.settings.retry, delivered.entry.failures);
        // A deferral is the handler's decision about this entry, and says nothing of an outage.
        if earlier_failures == 0
            && requested_delay.is_none()
            && self.breaker.record_first_failure(now)
        {
            self.reporter.emit(EventKind::HandlerFailing { cause: cause.clone() });
            self.wake_all();
        }
        // A probe uses no attempt, except that the entry is no longer untried. In strict order only
        // a dead letter lets the next entry be tried, so there attempts are always used.
        let is_probe = self.breaker.is_open()
            && (self.settings.may_reorder() || self.settings.stops_on_failure());
        let failures =
            earlier_failures.saturating_add(u32::from(!is_probe || earlier_failures == 0));
        delivered.entry.failures = failures;
        if failures >= policy.attempts && !is_probe {
            self.dead_letter_entry(delivered, cause);
            return None;
        }
        let delay = requested_delay.unwrap_or_else(|| self.settings.get_retry_delay(failures));
        let effect = Effect::Retry(delay, cause);
        if self.settings.get_retry_destination() != RetryIn::Place {
            self.untracked.disable();
            self.complete_entry(delivered.entry, effect);
            return None;
        }
        self.reporter.record_effects([(&delivered.entry, &effect)]);
        Some((delivered, now + delay))
    }

    /// Gives up on an entry, or stops the subscription if that would leave a forbidden hole.
    pub(super) fn dead_letter_entry(&mut self, failed: InFlightEntry, cause: String) {
        let Some(failed) = self.remove_if_void(failed) else { return };
        if self.settings.stops_on_failure() {
            self.fail_at_entry(failed.entry.id, cause);
            return self.queue.push_front(failed);
        }
        if let Some(view) = &mut self.view {
            view.add_dead_letter(failed.entry.id, &cause);
        }
        self.complete_entry(failed.entry, Effect::Dead(cause));
    }

    pub(super) fn fail_at_entry(&mut self, id: EntryId, cause: String) {
        let group = self.reporter.get_group().clone();
        self.fail(match self.view {
            Some(_) => Error::ViewFailed { group, id, cause },
            None if self.settings.is_projection() => {
                let cause = format!(
                    "it cannot apply entry {id}: {cause}; fix the handler, or add \
                     pass_over_failures() to dead-letter such entries"
                );
                Error::ProjectionFailed { group, cause }
            }
            None => Error::EntryFailed { group, id, cause },
        });
    }

    fn remove_if_void(&mut self, delivered: InFlightEntry) -> Option<InFlightEntry> {
        if delivered.is_void {
            self.remove_entry(&delivered.entry);
        }
        (!delivered.is_void).then_some(delivered)
    }

    pub(super) fn complete_entry(&mut self, mut entry: Entry, effect: Effect) {
        self.usage.unpark(&mut entry);
        self.buffer_outcome(CompletedEntry {
            entry,
            effect,
            is_continuation: false,
            write_batch: None,
        });
    }

    #[inline(always)]
    fn buffer_outcome(&mut self, completed: CompletedEntry) {
        if self.settlements.push(completed, || self.prefetch.get_page_size()) {
            self.wakeups.wake_observers();
        }
    }
}
