//! Which entry is tried next while the circuit breaker is open.
//!
//! Failures in a row mean either that a dependency is down or that the entries are bad. Only an
//! entry from beyond the bad run can tell, so each probe skips further ahead than the last. Skipped
//! entries are parked, and use no attempt.

use std::time::{Duration, Instant};

use super::SubscriptionState;
use super::scheduling::{Obstacle, Origin, WorkerTask};
use crate::types::Entry;

/// The head start that each worker has over the next when they probe with parked keys.
const WORKER_STAGGER: Duration = Duration::from_millis(2);
const MAX_STAGGER_STEPS: usize = 16;

impl SubscriptionState {
    /// Whether entries may start out of stream order.
    pub(super) fn may_reorder(&self) -> bool {
        self.settings.may_reorder() && !self.workers.has_pending_notices()
    }

    /// Whether probes skip ahead. They do not while another instance could handle the entries.
    pub(super) fn may_skip_ahead(&self) -> bool {
        self.may_reorder() && !self.breaker.has_healthy_peer()
    }

    #[cold]
    pub(super) fn start_probe(
        &mut self,
        worker: usize,
        now: Instant,
        output: &mut Vec<Entry>,
    ) -> WorkerTask {
        if !self.workers[worker].get_local_queue().is_empty() {
            return self.start_delivery(worker, now, output);
        }
        if self.may_skip_ahead()
            && matches!(self.skip_ahead(worker, now), Err(Obstacle::MissingKey))
        {
            return self.request_keys(output);
        }
        // A fresh entry is the best probe, and a skipped one the next best.
        let task = self.start_delivery(worker, now, output);
        if task != WorkerTask::Wait(None) || !self.queue.get_ready().is_empty() {
            return task;
        }
        // The newest entry finds the end of a bad run, and random ones find gaps within it.
        let probe_count = self.breaker.get_probe_count() as usize;
        let prefer_newest = probe_count % 2 == 1;
        if !self.settings.handler_kind.keyed {
            self.queue.restore_probe(prefer_newest);
            return self.start_delivery(worker, now, output);
        }
        // Workers take turns to go first, or one with only bad keys could take every probe.
        let rank = ((worker + probe_count) % self.settings.workers).min(MAX_STAGGER_STEPS);
        let due = self.breaker.get_next_probe_time().unwrap_or(now) + WORKER_STAGGER * rank as u32;
        if now < due {
            return WorkerTask::Wait(Some(due));
        }
        match self.workers[worker].get_parked_keys().select_probe(now, prefer_newest) {
            Some(key) => self.workers[worker].resume_key(key),
            None => return self.limit_wait_to_parked_keys(worker, task),
        }
        self.start_delivery(worker, now, output)
    }

    /// Parks entries from the front of the queue, and leaves one fresh entry for the next probe.
    fn skip_ahead(&mut self, worker: usize, now: Instant) -> Result<(), Obstacle> {
        let is_keyed = self.settings.handler_kind.keyed;
        loop {
            if is_keyed {
                self.prepare_first_entry(worker, Origin::Shared, now)?;
            }
            let ready = self.queue.get_ready();
            let Some(first) = ready.front().map(|waiting| &waiting.entry) else { return Ok(()) };
            let must_skip = match (first.is_parked, first.failures > 0) {
                (true, _) => ready.len() > 1,
                (false, true) => true,
                (false, false) => ready.len() > 1 && self.breaker.take_skip(),
            };
            let Some(mut waiting) = must_skip.then(|| self.queue.pop_front()).flatten() else {
                return Ok(());
            };
            self.isolation.clear_suspect(waiting.entry.pending_key);
            if is_keyed {
                self.workers[worker].park_entry(waiting, now, &mut self.usage);
            } else {
                self.usage.park_waiting(&mut waiting.entry);
                self.queue.defer(waiting);
            }
            self.wakeups.wake_observers();
        }
    }

    /// After a failure, empties the worker's local queue so that the next probe is a fresh entry.
    pub(super) fn vacate_local_queue(&mut self, worker: usize, now: Instant) {
        if self.settings.handler_kind.keyed {
            self.workers[worker].park_local(|_| Some(now), &mut self.usage);
        } else {
            let entries = self.workers[worker].take_local_queue();
            entries.into_iter().rev().for_each(|waiting| self.queue.push_front(waiting));
        }
    }
}
