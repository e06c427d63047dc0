//! What each worker is running, and the entries that only it may start.

use std::collections::{HashMap, VecDeque};
use std::mem::take;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::entry::InFlightEntry;
use super::memory_usage::MemoryUsage;
use super::parked_keys::ParkedKeys;
use super::queue::filter_first;
use super::wakeups::Wakeups;
use crate::store::LOG_LENGTH;
use crate::types::{Change, EntryId, Epoch};

/// Whether a worker's actor can take deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ActorStatus {
    #[default]
    Starting,
    /// Its factory or its `started` failed.
    FailedToStart,
    Started,
}

#[derive(Debug, Default)]
pub(super) struct WorkerState {
    running: Vec<InFlightEntry>,
    running_since: Option<Instant>,
    /// Retries in place, the rest of a failed batch, and entries whose key this worker owns.
    local_queue: VecDeque<InFlightEntry>,
    /// When the backoff of the local queue's first entry ends.
    resume_at: Option<Instant>,
    /// The size of the next batch from the local queue, while a failed batch is bisected.
    batch_limit: Option<usize>,
    /// The keys to release once the local queue is empty, unless they are parked.
    owned_keys: Vec<u64>,
    parked_keys: ParkedKeys,
    /// The seeks that its actor has not been notified of.
    pending_notices: VecDeque<Change>,
    is_notified_of_catching_up: bool,
    actor_status: ActorStatus,
    waker: Option<Waker>,
}

impl WorkerState {
    pub fn get_running(&self) -> &[InFlightEntry] {
        &self.running
    }

    #[inline]
    pub fn push_running(&mut self, entry: InFlightEntry) {
        self.running.push_mut(entry).is_started = true;
    }

    pub fn remove_running(&mut self, index: usize) -> InFlightEntry {
        self.running.remove(index)
    }

    /// Takes back the emptied buffer of a finished delivery, to reuse its allocation.
    #[inline]
    pub fn recycle(&mut self, buffer: Vec<InFlightEntry>) {
        self.running = buffer;
    }

    #[inline]
    pub fn get_local_queue(&self) -> &VecDeque<InFlightEntry> {
        &self.local_queue
    }

    pub fn pop_local(&mut self) -> Option<InFlightEntry> {
        self.local_queue.pop_front()
    }

    pub fn take_local_queue(&mut self) -> VecDeque<InFlightEntry> {
        take(&mut self.local_queue)
    }

    /// Puts `entries` at the front of the local queue, in their order.
    pub fn requeue(
        &mut self,
        entries: impl IntoIterator<IntoIter: DoubleEndedIterator<Item = InFlightEntry>>,
    ) {
        entries.into_iter().rev().for_each(|entry| self.local_queue.push_front(entry));
    }

    #[inline]
    pub fn get_resume_time(&self) -> Option<Instant> {
        self.resume_at
    }

    pub fn delay_until(&mut self, due: Instant) {
        self.resume_at = self.resume_at.max(Some(due));
    }

    #[inline]
    pub fn get_batch_limit(&self) -> Option<usize> {
        self.batch_limit
    }

    pub fn limit_batch(&mut self, size: usize) {
        self.batch_limit = Some(size);
    }

    /// Doubles a limited batch, after a part of the failed batch has succeeded.
    #[inline]
    pub fn raise_batch_limit(&mut self, maximum: usize) {
        if let Some(size) = &mut self.batch_limit {
            *size = maximum.min(2 * *size);
        }
    }

    #[inline]
    pub fn get_parked_keys(&self) -> &ParkedKeys {
        &self.parked_keys
    }

    /// Parks an entry whose key this worker owns.
    pub fn park_entry(
        &mut self,
        mut waiting: InFlightEntry,
        due: Instant,
        usage: &mut MemoryUsage,
    ) {
        usage.park_waiting(&mut waiting.entry);
        self.parked_keys.push(waiting.key.unwrap_or_default(), due, waiting);
    }

    /// Parks the entries of the local queue for whose key `get_due_time` returns a time.
    pub fn park_local(
        &mut self,
        get_due_time: impl Fn(u64) -> Option<Instant>,
        usage: &mut MemoryUsage,
    ) {
        for waiting in self.take_local_queue() {
            match waiting.key.and_then(&get_due_time) {
                Some(due) => self.park_entry(waiting, due, usage),
                None => self.local_queue.push_back(waiting),
            }
        }
    }

    /// Moves a parked key's entries to the front of the local queue. The first starts alone.
    pub fn resume_key(&mut self, key: u64) {
        let entries = self.parked_keys.remove(key);
        self.requeue(entries);
        self.owned_keys.push(key);
        self.limit_batch(1);
        if !self.pending_notices.is_empty() {
            self.local_queue.make_contiguous().sort_by_key(|waiting| waiting.entry.epoch);
        }
    }

    /// The epochs of the first local entry, and of the first entry of each parked key.
    pub fn iter_first_epochs(&self) -> impl Iterator<Item = Epoch> {
        let first_entries =
            self.local_queue.front().into_iter().chain(self.parked_keys.iter_first_entries());
        first_entries.map(|first| first.entry.epoch)
    }

    /// The epoch of the first seek that its actor has not been notified of.
    #[inline]
    pub fn get_pending_notice_epoch(&self) -> Option<Epoch> {
        self.pending_notices.front().map(|seek| seek.epoch)
    }

    pub fn pop_notice(&mut self) -> Option<Change> {
        self.pending_notices.pop_front()
    }

    /// Returns whether the actor is yet to be notified that it has caught up.
    pub fn take_caught_up_notice(&mut self) -> bool {
        !std::mem::replace(&mut self.is_notified_of_catching_up, true)
    }

    #[inline]
    pub fn set_waker(&mut self, waker: Option<Waker>) {
        self.waker = waker;
    }

    pub fn set_actor_status(&mut self, status: ActorStatus) {
        self.actor_status = status;
    }

    /// Whether its next local entry is in backoff.
    pub fn is_in_backoff(&self, now: Instant) -> bool {
        self.resume_at.is_some_and(|due| due > now)
    }

    /// Whether it has a local or parked entry that may start now.
    pub fn has_due_entry(&self, now: Instant) -> bool {
        let has_due_key = self.parked_keys.get_next_due().is_some_and(|(due, _)| due <= now);
        has_due_key || !(self.local_queue.is_empty() || self.is_in_backoff(now))
    }
}

#[derive(Debug)]
pub(super) struct WorkerPool {
    workers: Vec<WorkerState>,
    busy_count: usize,
    /// The index of the worker that owns each ordering key.
    key_owners: HashMap<u64, usize>,
}

impl std::ops::Index<usize> for WorkerPool {
    type Output = WorkerState;

    #[inline]
    fn index(&self, index: usize) -> &WorkerState {
        &self.workers[index]
    }
}

impl std::ops::IndexMut<usize> for WorkerPool {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut WorkerState {
        &mut self.workers[index]
    }
}

impl WorkerPool {
    pub fn new(count: usize) -> Self {
        let workers = (0..count).map(|_| WorkerState::default()).collect();
        Self { workers, busy_count: 0, key_owners: HashMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &WorkerState> {
        self.workers.iter()
    }

    pub fn iter_entries(&self) -> impl Iterator<Item = &InFlightEntry> {
        self.workers.iter().flat_map(|worker| {
            worker
                .running
                .iter()
                .chain(worker.parked_keys.iter_entries())
                .chain(&worker.local_queue)
        })
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy_count > 0
    }

    pub fn has_actor_status(&self, status: ActorStatus) -> bool {
        self.workers.iter().any(|worker| worker.actor_status == status)
    }

    pub fn wake_all(&mut self, wakeups: &mut Wakeups) {
        wakeups.wake(self.workers.iter_mut().filter_map(|worker| worker.waker.take()));
    }

    /// Wakes up to `count` workers that wait for the shared queue.
    pub fn wake_idle(&mut self, count: usize, wakeups: &mut Wakeups) {
        let idle = self.workers.iter_mut().filter(|worker| worker.local_queue.is_empty());
        wakeups.wake(idle.filter_map(|worker| worker.waker.take()).take(count));
    }

    /// Marks the entries that were added with `push_running` as one delivery.
    #[inline]
    pub fn begin_delivery(&mut self, index: usize, now: Instant) {
        self.workers[index].running_since = Some(now);
        self.busy_count += 1;
    }

    /// The entries of the worker's delivery and its start time, if it has one.
    #[inline]
    pub fn end_delivery(&mut self, index: usize) -> Option<(Vec<InFlightEntry>, Instant)> {
        let worker = &mut self.workers[index];
        let since = worker.running_since.take()?;
        self.busy_count -= 1;
        Some((take(&mut worker.running), since))
    }

    /// Ends the worker's backoff, bisection and key ownership if its local queue is empty.
    #[inline]
    pub fn reset_if_drained(&mut self, index: usize) {
        let worker = &mut self.workers[index];
        if worker.local_queue.is_empty() {
            (worker.resume_at, worker.batch_limit) = (None, None);
            while let Some(key) = worker.owned_keys.pop() {
                if !worker.parked_keys.contains(key) {
                    self.key_owners.remove(&key);
                }
            }
        }
    }

    /// Returns the worker that an entry with `key` must wait for, or `None` if the worker at
    /// `index` may start it. That worker becomes the owner of a key that has none.
    pub fn acquire_key(&mut self, index: usize, key: u64) -> Option<usize> {
        let owner = *self.key_owners.entry(key).or_insert_with(|| {
            self.workers[index].owned_keys.push(key);
            index
        });
        (owner != index || self.workers[owner].parked_keys.contains(key)).then_some(owner)
    }

    /// Queues an entry behind the earlier ones with its key, which `owner` has.
    pub fn assign(
        &mut self,
        owner: usize,
        mut waiting: InFlightEntry,
        now: Instant,
        usage: &mut MemoryUsage,
    ) {
        let worker = &mut self.workers[owner];
        if waiting.key.is_some_and(|key| worker.parked_keys.contains(key)) {
            worker.park_entry(waiting, now, usage);
        } else {
            waiting.entry.detach();
            worker.local_queue.push_back(waiting);
        }
    }

    /// Passes each entry that is not running through `filter`, which may keep, change or consume it.
    pub fn filter_waiting(
        &mut self,
        mut filter: impl FnMut(InFlightEntry) -> Option<InFlightEntry>,
    ) {
        for worker in &mut self.workers {
            worker.local_queue =
                worker.take_local_queue().into_iter().filter_map(&mut filter).collect();
            if !worker.local_queue.front().is_some_and(|first| first.is_started) {
                worker.resume_at = None;
            }
            worker.owned_keys.extend(worker.parked_keys.filter(&mut filter));
        }
    }

    pub fn filter_first_local(
        &mut self,
        mut filter: impl FnMut(InFlightEntry) -> Option<InFlightEntry>,
    ) {
        for worker in &mut self.workers {
            filter_first(&mut worker.local_queue, &mut filter);
        }
    }

    pub fn iter_running_mut(&mut self) -> impl Iterator<Item = &mut InFlightEntry> {
        self.workers.iter_mut().flat_map(|worker| &mut worker.running)
    }

    pub fn add_notice(&mut self, seek: &Change) {
        for WorkerState { pending_notices, .. } in &mut self.workers {
            pending_notices.push_back(seek.clone());
            pending_notices.drain(..pending_notices.len().saturating_sub(LOG_LENGTH as usize));
        }
    }

    pub fn has_pending_notices(&self) -> bool {
        self.workers.iter().any(|worker| !worker.pending_notices.is_empty())
    }

    pub fn reset_caught_up_notices(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.is_notified_of_catching_up = false);
    }

    /// The first entry of the delivery that has run longest, and its running time.
    pub fn find_slowest_delivery(&self, now: Instant) -> Option<(EntryId, Duration)> {
        let deliveries = self
            .workers
            .iter()
            .filter_map(|worker| worker.running_since.zip(worker.running.first()));
        let (since, first) = deliveries.min_by_key(|(since, _)| *since)?;
        Some((first.entry.id, now.saturating_duration_since(since)))
    }

    /// Since when every worker has been on its current delivery.
    pub fn get_saturation_time(&self) -> Option<Instant> {
        let start_times = self.workers.iter().filter_map(|worker| worker.running_since);
        start_times.max().filter(|_| self.busy_count == self.workers.len())
    }

    pub fn advance_time(&mut self, duration: Duration, now: Instant) {
        for worker in &mut self.workers {
            worker.resume_at = worker.resume_at.and_then(|due| due.checked_sub(duration));
            worker.parked_keys.advance_time(duration, now);
        }
    }
}
