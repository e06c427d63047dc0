//! What a worker does next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::SubscriptionState;
use super::entry::InFlightEntry;
use super::isolation::IsolationStage;
use super::queue::{LoadRequest, MAX_LOAD_COUNT};
use crate::policy::seek::SeekAction;
use crate::telemetry::Notice;
use crate::types::{Effect, Entry, ReadSource};

/// The handler time that is assumed for an entry that completes without a delivery.
const UNDELIVERED_ENTRY_TIME: Duration = Duration::from_micros(1);

/// What a worker is to do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum WorkerTask {
    /// Pass the entries to the handler. They count as started.
    Deliver,
    /// Compute the entries' ordering keys, which runs user code.
    ComputeKeys,
    Notify(Box<Notice>),
    /// Replace the view's actor.
    Rebuild,
    /// Sleep until woken, or until that time.
    Wait(Option<Instant>),
}

/// The queue from which a delivery takes its entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Local,
    Shared,
}

/// What keeps the first entry of a queue from starting.
pub(super) enum Obstacle {
    /// The queue is empty, or the entry waits for a notice or for its fields.
    Unavailable,
    MissingKey,
}

impl SubscriptionState {
    /// Decides what `worker` does next, and puts the entries for that into `output`.
    #[inline]
    pub(super) fn select_task(
        &mut self,
        worker: usize,
        now: Instant,
        output: &mut Vec<Entry>,
    ) -> WorkerTask {
        if let Some(view) = self.view.as_mut().filter(|view| view.is_actor_outdated()) {
            view.reset_actor();
            return WorkerTask::Rebuild;
        }
        // During a coordinated rebuild, notices wait for the new actor.
        if self.settings.handler_kind.notices
            && !(self.needs_replay() && self.get_coordinated().is_some())
            && let Some(notice) = self.take_notice(worker)
        {
            return WorkerTask::Notify(Box::new(notice));
        }

        self.workers.reset_if_drained(worker);
        let is_isolating = self.isolation.is_for_worker(worker);
        if !self.gate.has_valid_lease(now)
            || self.is_halted()
            || self.replays.needs_load()
            || (self.gate.is_suspended() && !is_isolating)
        {
            return WorkerTask::Wait(None);
        }
        if is_isolating {
            self.start_delivery(worker, now, output)
        } else if self.breaker.is_open() && self.may_reorder() {
            self.start_probe(worker, now, output)
        } else {
            if let Some((due, key)) = self.workers[worker].get_parked_keys().get_next_due()
                && due <= now
            {
                self.workers[worker].resume_key(key);
            }
            let task = self.start_delivery(worker, now, output);
            self.limit_wait_to_parked_keys(worker, task)
        }
    }

    /// Shortens a wait so that it ends when the worker's next parked key is due.
    #[inline]
    pub(super) fn limit_wait_to_parked_keys(&self, worker: usize, task: WorkerTask) -> WorkerTask {
        let WorkerTask::Wait(deadline) = task else { return task };
        let next_due = self.workers[worker].get_parked_keys().get_next_due();
        WorkerTask::Wait(deadline.into_iter().chain(next_due.map(|(due, _)| due)).min())
    }

    /// A seek is announced once nothing from before it is left for this worker.
    fn take_notice(&mut self, worker: usize) -> Option<Notice> {
        let state = &mut self.workers[worker];
        let Some(seek_epoch) = state.get_pending_notice_epoch() else {
            let is_due = self.progress.is_caught_up() && state.take_caught_up_notice();
            return is_due.then_some(Notice::CaughtUp);
        };
        let shared_epoch =
            self.queue.get_first_epoch().filter(|_| state.get_local_queue().is_empty());
        let other_epochs = shared_epoch.into_iter().chain([self.seeks.get_completed_epoch()]);
        let is_due = other_epochs.chain(state.iter_first_epochs()).all(|epoch| epoch >= seek_epoch);
        is_due.then(|| state.pop_notice().map(Notice::Seek))?
    }

    #[inline]
    pub(super) fn start_delivery(
        &mut self,
        worker: usize,
        now: Instant,
        output: &mut Vec<Entry>,
    ) -> WorkerTask {
        let state = &self.workers[worker];
        let origin =
            if state.get_local_queue().is_empty() { Origin::Shared } else { Origin::Local };
        if let Some(due) = state.get_resume_time().max(self.breaker.get_next_probe_time())
            && now < due
        {
            return WorkerTask::Wait(Some(due));
        }
        let limit = match self.breaker.is_open() {
            true => 1,
            false => state.get_batch_limit().unwrap_or(self.settings.get_batch_limit()),
        };

        let mut undelivered_count = 0;
        while output.len() < limit && undelivered_count < MAX_LOAD_COUNT && !self.gate.is_stopping()
        {
            match self.prepare_first_entry(worker, origin, now) {
                Ok(()) => {}
                Err(Obstacle::MissingKey) if output.is_empty() => return self.request_keys(output),
                Err(_) => break,
            }
            let Some(mut waiting) = self.pop_entry(worker, origin) else { break };
            self.usage.unpark(&mut waiting.entry);
            let must_run_alone = waiting.entry.requires_isolation
                || self
                    .view
                    .as_ref()
                    .is_some_and(|view| view.is_in_crashed_batch(waiting.entry.id));
            waiting.entry.is_replay = match self.view.is_some() || self.settings.view {
                true => !self.progress.is_caught_up(),
                false => self.replays.is_replay(waiting.entry.id),
            };
            if let Some(first) = output.first()
                && (must_run_alone || !self.replays.may_share_batch(first, &waiting.entry))
            {
                self.return_entry(worker, origin, waiting);
                break;
            }
            let Some(waiting) = self.complete_without_delivery(waiting) else {
                undelivered_count += 1;
                continue;
            };
            if waiting.entry.requires_isolation {
                return self.start_isolated_delivery(worker, waiting, now, output);
            }
            output.push(waiting.entry.clone());
            self.workers[worker].push_running(waiting);
            if must_run_alone {
                break;
            }
        }
        if !output.is_empty() {
            return self.begin_delivery(worker, now);
        }
        if undelivered_count == 0 {
            return WorkerTask::Wait(None);
        }
        self.prefetch
            .record_delivery(undelivered_count, UNDELIVERED_ENTRY_TIME * undelivered_count as u32);
        self.update_caught_up();
        self.wakeups.wake_observers();
        WorkerTask::Wait(Some(now))
    }

    #[inline]
    fn begin_delivery(&mut self, worker: usize, now: Instant) -> WorkerTask {
        if let Some(view) = &mut self.view {
            view.record_delivery();
        }
        if self.breaker.is_open() {
            self.breaker.record_probe(now);
            self.wakeups.wake_observers();
        }
        self.workers.begin_delivery(worker, now);
        WorkerTask::Deliver
    }

    fn start_isolated_delivery(
        &mut self,
        worker: usize,
        waiting: InFlightEntry,
        now: Instant,
        output: &mut Vec<Entry>,
    ) -> WorkerTask {
        let pending_key = waiting.entry.pending_key;
        let is_new_request = !self.isolation.is_for_worker(worker);
        match self.isolation.request(worker, pending_key) {
            IsolationStage::Granted => {
                self.isolation.set_stage(pending_key, IsolationStage::Running);
                output.push(waiting.entry.clone());
                self.workers[worker].push_running(waiting);
                self.begin_delivery(worker, now)
            }
            IsolationStage::Denied(crash_count) => {
                let cause =
                    format!("the process died or hung in {crash_count} isolated deliveries of it");
                self.dead_letter_entry(waiting, cause);
                self.isolation.end_delivery();
                self.update_caught_up();
                self.wake_all();
                WorkerTask::Wait(Some(now))
            }
            IsolationStage::Requested | IsolationStage::Running => {
                self.workers[worker].requeue([waiting]);
                if is_new_request {
                    self.wakeups.wake_observers();
                }
                WorkerTask::Wait(None)
            }
        }
    }

    pub(super) fn request_keys(&mut self, output: &mut Vec<Entry>) -> WorkerTask {
        match self.queue.begin_key_computation(output) {
            true => WorkerTask::ComputeKeys,
            false => WorkerTask::Wait(None),
        }
    }

    #[inline]
    fn get_queue(&self, worker: usize, origin: Origin) -> &VecDeque<InFlightEntry> {
        match origin {
            Origin::Local => self.workers[worker].get_local_queue(),
            Origin::Shared => self.queue.get_ready(),
        }
    }

    #[inline]
    fn pop_entry(&mut self, worker: usize, origin: Origin) -> Option<InFlightEntry> {
        match origin {
            Origin::Local => self.workers[worker].pop_local(),
            Origin::Shared => self.queue.pop_front(),
        }
    }

    fn return_entry(&mut self, worker: usize, origin: Origin, waiting: InFlightEntry) {
        match origin {
            Origin::Local => self.workers[worker].requeue([waiting]),
            Origin::Shared => self.queue.push_front(waiting),
        }
    }

    /// Succeeds once `worker` may take the first entry of the queue. Entries that must wait behind
    /// others with their ordering key are moved out of the way.
    #[inline]
    pub(super) fn prepare_first_entry(
        &mut self,
        worker: usize,
        origin: Origin,
        now: Instant,
    ) -> Result<(), Obstacle> {
        loop {
            let first = self.get_queue(worker, origin).front().ok_or(Obstacle::Unavailable)?;
            let notice_epoch = self.workers[worker].get_pending_notice_epoch();
            if notice_epoch.is_some_and(|epoch| first.entry.epoch >= epoch) {
                return Err(Obstacle::Unavailable);
            }
            if !first.entry.is_loaded {
                self.request_load(worker, origin);
                return Err(Obstacle::Unavailable);
            }
            if origin == Origin::Local || !self.settings.handler_kind.keyed {
                return Ok(());
            }
            let key = first.key.ok_or(Obstacle::MissingKey)?;
            let Some(owner) = self.workers.acquire_key(worker, key) else { return Ok(()) };
            if let Some(waiting) = self.queue.pop_front() {
                self.isolation.clear_suspect(waiting.entry.pending_key);
                self.workers.assign(owner, waiting, now, &mut self.usage);
                // Parking it may have freed credit.
                self.wakeups.wake_observers();
            }
        }
    }

    /// Asks recovery for the fields of the first unloaded entries of the queue. Only one request
    /// is outstanding at a time, and every worker is woken after it.
    #[cold]
    fn request_load(&mut self, worker: usize, origin: Origin) {
        let queue = self.get_queue(worker, origin);
        let Some(first) = queue.front().filter(|_| self.queue.get_load_request().is_none()) else {
            return;
        };
        let read_source = first.entry.pending_key.0;
        let entries = queue.iter().take(self.prefetch.get_max_page_size().min(MAX_LOAD_COUNT));
        let entries = entries.filter(|waiting| {
            !waiting.entry.is_loaded && waiting.entry.pending_key.0 == read_source
        });
        let mut ids: Vec<_> = entries.map(|waiting| waiting.entry.pending_key.1).collect();
        ids.sort_unstable();
        ids.dedup();
        let max_bytes = self.prefetch.get_max_reply_bytes();
        self.queue.set_load_request(Some(LoadRequest { read_source, ids, max_bytes }));
        self.wakeups.wake_observers();
    }

    /// Completes an entry that the handler must not get, and returns any other.
    #[inline]
    fn complete_without_delivery(&mut self, waiting: InFlightEntry) -> Option<InFlightEntry> {
        if waiting.is_cleared {
            self.discard_entry(waiting.entry, SeekAction::Release);
            return None;
        }
        let (read_source, id) = waiting.entry.pending_key;
        let is_past_range =
            read_source == ReadSource::Source && self.settings.through.is_some_and(|end| id > end);
        // A view gets every entry from the source stream, so a retry copy is a repeat too.
        let is_repeat = self.view.as_ref().is_some_and(|view| {
            read_source == ReadSource::Retry
                || view.is_restored(id)
                || (view.has_applied(id) && !waiting.is_started && !waiting.is_adopted)
        });
        let (size, limit) = (waiting.entry.get_size(), self.settings.max_entry_bytes);
        let dead_letter_cause = match &self.view {
            _ if is_past_range => None,
            Some(view) if is_repeat => view.get_unwritten_dead_letter(id).map(Into::into),
            _ if size > limit => {
                Some(format!("its {size} bytes are above max_entry_bytes, which is {limit}"))
            }
            view => view.as_ref().and_then(|view| view.get_crash_cause(id)).map(Into::into),
        };
        match dead_letter_cause {
            Some(cause) => self.dead_letter_entry(waiting, cause),
            None if is_past_range || is_repeat => {
                self.complete_entry(waiting.entry, Effect::Release)
            }
            None => return Some(waiting),
        }
        None
    }
}
