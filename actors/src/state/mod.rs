//! Everything that one subscription holds between a read and its settlement, under one lock.
//!
//! An entry moves from the `queue` to one of the `workers`, then to the `settlement_buffer`. A seek
//! must reach it at any of these stages, which is why entries wait here and not in mailboxes.
//!
//! Each actor gets one of the `handles`, with only its own operations. An operation records whom
//! it must wake, and the handle wakes them after it has released the lock.
//!
//! An entry that must wait for a long time is *parked*: it no longer counts against the prefetch
//! window, so that other entries continue. If memory is short it is also *unloaded*: its fields are
//! dropped, and fetched again when it is about to start.

mod changes;
mod checkpoint;
mod entry;
mod gate;
mod handles;
mod intake;
mod isolation;
mod memory_usage;
mod outcomes;
mod parked_keys;
mod probing;
mod progress;
mod queue;
mod rebuild;
mod replays;
mod scheduling;
mod seek_tracker;
mod settlement_buffer;
#[cfg(test)]
mod tests;
mod untracked_reads;
mod view;
mod view_commands;
mod wakeups;
mod workers;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use checkpoint::CheckTicket;
pub use handles::IsolationScope;
pub(crate) use handles::*;
pub(crate) use replays::{FailureEpochs, ReplayLoad};
pub(crate) use scheduling::WorkerTask;
pub(crate) use view_commands::{CapturedState, ViewCommand};

use crate::policy::Settings;
use crate::policy::circuit_breaker::CircuitBreaker;
use crate::policy::prefetch::PrefetchController;
use crate::policy::restarts::RestartLimiter;
use crate::telemetry::{Counter, EventKind, Reporter};
use crate::types::{Entry, Error};
use entry::InFlightEntry;
use gate::DeliveryGate;
use isolation::Isolation;
use memory_usage::MemoryUsage;
use progress::Progress;
use queue::EntryQueue;
use seek_tracker::SeekTracker;
use settlement_buffer::SettlementBuffer;
use untracked_reads::UntrackedReads;
use view::ViewState;
use wakeups::Wakeups;
use workers::WorkerPool;

struct SubscriptionState {
    settings: Arc<Settings>,
    reporter: Arc<Reporter>,

    queue: EntryQueue,
    workers: WorkerPool,
    settlements: SettlementBuffer,
    usage: MemoryUsage,

    gate: DeliveryGate,
    seeks: SeekTracker,
    progress: Progress,
    isolation: Isolation,
    view: Option<ViewState>,
    checkpoint: Option<checkpoint::CheckpointState>,
    replays: replays::Replays,
    untracked: UntrackedReads,

    prefetch: PrefetchController,
    breaker: CircuitBreaker,
    restarts: RestartLimiter,
    wakeups: Wakeups,
}

impl SubscriptionState {
    /// Whether anything other than the lease prevents reads and deliveries.
    #[inline]
    fn is_halted(&self) -> bool {
        self.gate.is_closed() || self.needs_replay() || self.needs_check()
    }

    /// Whether the view's actor has lost its state, or missed a seek.
    #[inline]
    fn needs_replay(&self) -> bool {
        self.view.as_ref().is_some_and(ViewState::needs_replay)
    }

    #[inline]
    fn get_coordinated(&self) -> Option<&rebuild::CoordinatedRebuild> {
        self.view.as_ref()?.get_coordinated()
    }

    fn update_gate(&mut self, change: impl FnOnce(&mut DeliveryGate)) {
        change(&mut self.gate);
        self.wake_all();
    }

    fn wake_all(&mut self) {
        self.wakeups.wake_observers();
        self.workers.wake_all(&mut self.wakeups);
    }

    /// Stops the subscription permanently. The app reports the first error.
    fn fail(&mut self, error: Error) {
        if self.gate.get_fatal_error().is_none() {
            self.reporter.emit(EventKind::GaveUp { cause: error.to_string() });
        }
        self.update_gate(|gate| gate.fail(error));
    }

    /// Counts a restart, and returns the delay before it. Past the limit the subscription fails.
    fn record_restart(&mut self, cause: String, is_repeat: bool) -> Option<Duration> {
        let policy = self.settings.supervision;
        let delay = self.restarts.record_restart(&policy, is_repeat, Instant::now());
        if delay.is_some() {
            self.reporter.increment(Counter::Restarts, 1);
            self.reporter.emit(EventKind::Restarted { cause });
        } else {
            let group = self.reporter.get_group().clone();
            let (limit, window) = (policy.restarts, policy.window);
            self.fail(Error::TooManyRestarts { group, limit, window, cause });
        }
        delay
    }

    /// Every entry that has no outcome yet. Those that have waited longest tend to come first.
    fn iter_unfinished(&self) -> impl Iterator<Item = &InFlightEntry> {
        self.workers.iter_entries().chain(self.queue.iter())
    }

    /// Drops an entry that is settled, or that this member may no longer settle.
    #[inline]
    fn remove_entry(&mut self, entry: &Entry) {
        self.usage.remove(entry);
        self.isolation.clear_suspect(entry.pending_key);
        self.wakeups.wake_observers();
    }
}

/// The lock around a subscription's state. It is used only through a handle.
#[derive(Clone)]
pub(crate) struct SharedState(Arc<Mutex<SubscriptionState>>);

impl SharedState {
    pub fn new(settings: Arc<Settings>, reporter: Arc<Reporter>) -> Self {
        Self(Arc::new(Mutex::new(SubscriptionState {
            queue: EntryQueue::default(),
            workers: WorkerPool::new(settings.workers),
            settlements: SettlementBuffer::new(settings.stop_on_failure),
            usage: MemoryUsage::new(settings.prefetch_bytes),
            gate: DeliveryGate::new(settings.is_exclusive()),
            seeks: SeekTracker::default(),
            progress: Progress::default(),
            isolation: Isolation::default(),
            view: settings.is_view().then(|| ViewState::new(settings.is_coordinated_view())),
            checkpoint: settings.is_projection().then(Default::default),
            replays: replays::Replays::default(),
            untracked: UntrackedReads::new(
                settings.has_untracked_reads().then_some(settings.min_untracked_page_size),
            ),
            prefetch: PrefetchController::new(&settings),
            breaker: CircuitBreaker::new(&settings.retry),
            restarts: RestartLimiter::default(),
            wakeups: Wakeups::default(),
            settings,
            reporter,
        })))
    }

    /// Runs `operation` under the lock, and then wakes the tasks that it has affected.
    #[inline]
    fn update<T>(&self, operation: impl FnOnce(&mut SubscriptionState) -> T) -> T {
        let mut state = self.0.lock();
        let output = operation(&mut state);
        if let Some(wakers) = state.wakeups.take_ready() {
            drop(state);
            wakers.into_iter().for_each(std::task::Waker::wake);
        }
        output
    }

    /// Runs `operation`, and wakes `task` at the next change that is relevant outside the workers.
    fn observe<T>(
        &self,
        task: &Context<'_>,
        operation: impl FnOnce(&mut SubscriptionState) -> T,
    ) -> T {
        self.update(|state| {
            let output = operation(state);
            state.wakeups.add_observer(task.waker());
            output
        })
    }

    /// As [`observe`](Self::observe), with `None` for pending.
    fn poll<T>(
        &self,
        task: &Context<'_>,
        operation: impl FnOnce(&mut SubscriptionState) -> Option<T>,
    ) -> Poll<T> {
        self.observe(task, operation).map_or(Poll::Pending, Poll::Ready)
    }

    /// Runs `condition` after each change, until it returns a value.
    async fn wait_until<T>(
        &self,
        mut condition: impl FnMut(&mut SubscriptionState) -> Option<T>,
    ) -> T {
        poll_fn(|task| self.poll(task, &mut condition)).await
    }
}
