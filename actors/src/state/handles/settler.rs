//! The settler's operations: taking outcomes to send, and recording how that went.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use crate::policy::Backoff;
use crate::policy::seek::SeekAction;
use crate::policy::write_backoff::Suspension;
use crate::state::entry::{CompletedEntry, InFlightEntry};
use crate::state::{SharedState, SubscriptionState};
use crate::store::{Execution, Settlement, StoreError, UnappliedEntry};
use crate::telemetry::Operation;
use crate::types::{Effect, Entry, EntryCopy, ReadSource};

/// Whether it is time to send a settlement.
pub(crate) enum FlushStatus {
    /// There is nothing to send, except for parked writes that resume at that time.
    Idle(Option<Instant>),
    /// There are outcomes, and more are likely to follow soon.
    Buffering,
    Due,
}

#[derive(Clone)]
pub(crate) struct SettlerHandle(SharedState);

impl SettlerHandle {
    pub fn new(state: &SharedState) -> Self {
        Self(state.clone())
    }

    /// Also wakes `task` when the status may have changed.
    pub fn observe_flush_status(&self, task: &Context<'_>, now: Instant) -> FlushStatus {
        self.0.observe(task, |state| {
            state.settlements.resume_due_writes(now);
            let must_confirm = state.seeks.must_confirm();
            if !state.settlements.has_settlement(must_confirm) {
                return FlushStatus::Idle(state.settlements.get_backoff().get_next_resume_time());
            }
            let is_due = state.settlements.is_page_full()
                || (!state.workers.is_busy() && state.queue.get_ready().is_empty())
                || must_confirm
                || state.isolation.has_suspect()
                || state.is_halted();
            if is_due { FlushStatus::Due } else { FlushStatus::Buffering }
        })
    }

    /// Takes the outcomes to send; `None` if all were parked. A seek can still void them until
    /// [`end_settlement`](Self::end_settlement).
    pub fn begin_settlement(&self, batch: u64) -> Option<Settlement> {
        self.0.update(|state| state.begin_settlement(batch))
    }

    /// Records that the follow-ups for `stream` in the settlement in flight have been appended.
    pub fn record_written_follow_ups(&self, stream: &str) {
        self.0.update(|state| state.settlements.remove_written_follow_ups(stream));
    }

    /// Drops the outcomes of the oldest settlement in flight, which the store has applied.
    pub fn end_settlement(&self, settlement: &Settlement) {
        let (settled, reporter) = self.0.update(|state| {
            // Only now is a dead letter certain: until it is written, a rewind can void it.
            if let Some(view) = &mut state.view {
                let letters = settlement.dead.iter().filter_map(EntryCopy::parse);
                letters.for_each(|letter| view.record_written_dead_letter(letter.id));
            }
            state.seeks.record_confirmation(settlement.confirms);
            let settled = state.settlements.end_settlement();
            state.reporter.record_effects(settled.iter().map(|done| (&done.entry, &done.effect)));
            settled.iter().for_each(|done| state.remove_entry(&done.entry));
            state.wakeups.wake_observers();
            (
                settled,
                state.settlements.reset_backoff_if_recovered().then(|| state.reporter.clone()),
            )
        });
        // Pages are freed outside the lock.
        drop(settled);
        if let Some(reporter) = reporter {
            reporter.set_error(Operation::Settlement, None);
        }
    }

    /// Withdraws the outcomes of these entries. One with a cause becomes a dead letter, and the
    /// others are delivered again.
    pub fn withdraw_outcomes(&self, unapplied: Vec<UnappliedEntry>) {
        let mut causes: BTreeMap<_, _> = unapplied.into_iter().collect();
        self.0.update(|state| {
            let withdrawn =
                state.settlements.extract(|done| causes.contains_key(&done.entry.pending_key));
            let (key, mut requeued) =
                ((!state.settings.handler_kind.keyed).then_some(0), Vec::new());
            for CompletedEntry { mut entry, .. } in withdrawn {
                match causes.remove(&entry.pending_key).flatten() {
                    Some(cause) if state.settings.stop_on_failure => {
                        state.fail_at_entry(entry.id, format!("{cause}; repair their effect, and seek to the entry to run its commands again"));
                        // No later outcome may be settled before it.
                        state.filter_entries(|other, _| {
                            if other.pending_key > entry.pending_key {
                                SeekAction::Void
                            } else {
                                SeekAction::Keep
                            }
                        });
                        state.remove_entry(&entry);
                    }
                    Some(cause) => {
                        entry.failures += 1;
                        state.dead_letter_entry(InFlightEntry::from_delivered(entry, key), cause);
                    }
                    None => requeued.push(InFlightEntry::from_delivered(entry, key)),
                }
            }
            requeued.into_iter().rev().for_each(|waiting| state.queue.push_front(waiting));
            state.wake_all();
        });
    }

    /// Puts everything in flight back in line, as the store has applied none of it.
    pub fn recall_settlements(&self) {
        self.0.update(|state| state.settlements.recall_settlements());
    }

    /// Suspends all writes for a while, after the store rejected a settlement with `error`.
    pub fn suspend_writes(&self, error: &StoreError) {
        self.0.update(|state| {
            state.settlements.get_backoff().suspend_all(Instant::now());
            state.reporter.set_error(Operation::Settlement, Some(error.to_string()));
        });
    }

    /// Suspends the follow-ups for `stream` for a while. If the stream is misconfigured, each entry
    /// with such a follow-up also uses an attempt.
    pub fn suspend_destination(&self, stream: &Arc<str>, error: &StoreError) {
        let cause = format!("a follow-up cannot be written to stream {stream:?}: {error}");
        self.0.update(|state| {
            let (suspension, backoff) = match error {
                StoreError::Misconfigured(_) => {
                    (Suspension::Misconfigured, state.settings.retry.backoff)
                }
                _ => (Suspension::Transient, Backoff::STORE),
            };
            state.settlements.get_backoff().suspend_stream(
                stream,
                suspension,
                backoff,
                Instant::now(),
            );
            state.reporter.set_error(Operation::Settlement, Some(cause.clone()));
            if suspension == Suspension::Misconfigured {
                state.fail_follow_ups(stream, cause);
            }
        });
    }
}

impl SubscriptionState {
    fn begin_settlement(&mut self, batch: u64) -> Option<Settlement> {
        if let Some(view) = &self.view {
            for CompletedEntry { entry, effect, .. } in self.settlements.get_completed_mut() {
                if matches!(effect, Effect::Dead(_)) && view.is_dead_letter_written(entry.id) {
                    *effect = Effect::Release;
                }
            }
        }
        let (epoch, group) = (self.seeks.get_epoch(), self.reporter.get_group().name());
        let encode_copy = |entry: &Entry, cause: &str| {
            let (id, attempts, fields) = (entry.id, entry.failures, entry.fields.clone());
            EntryCopy { id, attempts, epoch, group: group.into(), cause: cause.into(), fields }
                .encode()
        };
        let mut settlement = Settlement {
            batch,
            stops_at_failure: self.settings.stop_on_failure,
            ..self.seeks.create_settlement()
        };
        let parked_count = self.usage.get_parked().entries;
        let outcomes = self.settlements.begin_settlement(batch, &mut self.usage);
        settlement.acks.reserve(outcomes.len());
        let has_commands = outcomes.iter().any(|done| done.get_commands().is_some());
        for CompletedEntry { entry, effect, is_continuation, .. } in outcomes {
            match entry.pending_key {
                (_, id) if !entry.is_tracked => settlement.untracked.push(id),
                (ReadSource::Source, id) => settlement.acks.push(id),
                (ReadSource::Retry, id) => settlement.retry_acks.push(id),
            }
            match effect {
                Effect::Ack | Effect::Release | Effect::Lost => {}
                Effect::Write(writes) => {
                    settlement.has_follow_ups |= !writes.follow_ups.is_empty();
                    match settlement.executions.last_mut().filter(|_| *is_continuation) {
                        Some(execution) => execution.entries.push(entry.pending_key),
                        None if has_commands => {
                            settlement.executions.push(Execution {
                                entries: vec![entry.pending_key],
                                writes: writes.clone(),
                            });
                        }
                        None => settlement.follow_ups.extend_from_slice(&writes.follow_ups),
                    }
                }
                Effect::Retry(delay, cause) => {
                    settlement.delayed.push((*delay, encode_copy(entry, cause)))
                }
                Effect::Dead(cause) => {
                    settlement.dead.push(encode_copy(entry, cause));
                    settlement.dead_keys.push(entry.pending_key);
                }
            }
        }
        let is_empty = outcomes.is_empty() && !self.seeks.must_confirm();
        if is_empty {
            self.settlements.recall_settlements();
        }
        if is_empty || self.usage.get_parked().entries > parked_count {
            let parked = self.settlements.iter().filter(|done| done.entry.is_parked);
            parked.for_each(|done| self.isolation.clear_suspect(done.entry.pending_key));
            self.wakeups.wake_observers();
        }
        (!is_empty).then_some(settlement)
    }

    /// Counts a failed attempt for each buffered delivery that has a follow-up for `stream`. The
    /// handler is not called again, as it has succeeded.
    fn fail_follow_ups(&mut self, stream: &str, cause: String) {
        let (mut first_exhausted, retry) = (None, Effect::Retry(Default::default(), cause.clone()));
        for delivery in
            self.settlements.get_completed_mut().chunk_by_mut(|_, next| next.is_continuation)
        {
            if !delivery[0].get_follow_ups().iter().any(|entry| *entry.stream == *stream) {
                continue;
            }
            delivery
                .iter_mut()
                .for_each(|done| done.entry.failures = done.entry.failures.saturating_add(1));
            if delivery[0].entry.failures < self.settings.retry.attempts {
                self.reporter.record_effects(delivery.iter().map(|done| (&done.entry, &retry)));
            } else if self.settings.stops_on_failure() {
                first_exhausted.get_or_insert(delivery[0].entry.id);
            } else {
                for done in delivery {
                    (done.effect, done.is_continuation) = (Effect::Dead(cause.clone()), false);
                }
            }
        }
        if let Some(id) = first_exhausted {
            self.fail_at_entry(id, cause);
        }
    }
}
