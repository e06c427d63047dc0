//! The queue of single publishes to one stream key. Concurrent ones share a pipeline.
//!
//! An entry leaves the queue only when the store can send it at once. Until then, cancelling the
//! publish removes it, so a stalled server accumulates only entries that callers still await.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use cuestream_actors::runtime;
use cuestream_actors::store::{StoreError, StoreResult};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until};

use crate::EntryId;
use crate::connection::{Queued, RequestQueue};
use crate::store::{Backend, NewEntry};

/// The maximum number of entries in one pipeline.
const MAX_BATCH_ENTRIES: usize = 4096;
/// A pipeline takes no more entries once it has this many bytes: for a caller's batch, and for
/// single publishes, which cannot be cancelled once they are in one.
const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_COALESCED_BYTES: usize = 256 << 10;
/// Outstanding publishes are split into this many pipelines, of at least `MIN_SPLIT_ENTRIES`. In
/// one, their callers would all wait for the server, and then the server for all of them.
const SPLIT_COUNT: usize = 3;
const MIN_SPLIT_ENTRIES: usize = 64;
/// With this many pipelines in flight, the next one is delayed by up to `LINGER` to fill it.
const EAGER_BATCH_COUNT: usize = 2;
const LINGER: Duration = Duration::from_millis(1);
/// No pipeline starts while those in flight have this many bytes.
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;

type Responder = oneshot::Sender<StoreResult<EntryId>>;
type PendingEntries = RequestQueue<NewEntry, StoreResult<EntryId>, FlushState>;

#[derive(Default)]
struct FlushState {
    is_running: bool,
    /// The number of pending entries that the flush task waits for.
    awaited_count: usize,
}

pub(super) struct PublishQueue {
    backend: Arc<dyn Backend>,
    pub key: Arc<str>,
    pending: Mutex<PendingEntries>,
    /// Notified when `pending` reaches its `awaited_count`.
    entry_added: Notify,
}

impl PublishQueue {
    pub fn new(backend: Arc<dyn Backend>, key: &str) -> Arc<Self> {
        let (pending, entry_added) = (PendingEntries::new(FlushState::default()), Notify::new());
        Arc::new(Self { backend, key: key.into(), pending, entry_added })
    }

    /// Appends in order, and stops after the pipeline in which an entry fails.
    pub async fn append_batch(&self, mut entries: &[NewEntry]) -> Vec<StoreResult<EntryId>> {
        let mut results = Vec::new();
        while !entries.is_empty() {
            let mut fits = limit_batch(MAX_BATCH_ENTRIES, MAX_BATCH_BYTES);
            let batch;
            (batch, entries) =
                entries.split_at(entries.iter().take_while(|entry| fits(entry)).count());
            let batch_results = self.backend.append_entries(&self.key, batch).await;
            let has_failed = batch_results.iter().any(Result::is_err);
            if results.is_empty() {
                results = batch_results;
            } else {
                results.extend(batch_results);
            }
            if has_failed {
                break;
            }
        }
        results
    }

    /// Appends one entry, in a pipeline with any others that are pending.
    pub async fn append_entry(self: &Arc<Self>, entry: NewEntry) -> StoreResult<EntryId> {
        let (response, (is_awaited, is_flushing)) =
            PendingEntries::submit(&self.pending, entry, |pending| {
                let is_awaited = pending.len() == pending.state.awaited_count;
                (is_awaited, std::mem::replace(&mut pending.state.is_running, true))
            });
        if !is_flushing {
            let task = FlushTask { queue: self.clone(), is_finished: false };
            runtime::shared().spawn(|| task.run());
        } else if is_awaited {
            self.entry_added.notify_one();
        }
        let panicked = || Err(StoreError::Interrupted("the task that sent it panicked".into()));
        response.await.unwrap_or_else(panicked)
    }

    /// Waits until the store can send, and then takes a batch. If it cannot, fails all entries.
    async fn take_batch(
        &self,
        max_count: usize,
        not_before: Option<Instant>,
    ) -> (Vec<NewEntry>, Vec<Responder>) {
        if let Some(deadline) = not_before
            && !self.has_full_batch()
        {
            sleep_until(deadline).await;
        }
        if let Err(error) = self.backend.wait_until_writable(&self.key).await {
            let failed = self.pending.lock().take_while(|_| true);
            for queued in failed {
                let _ = queued.responder.send(Err(error.clone()));
            }
            return Default::default();
        }
        let fits = limit_batch(max_count.min(MAX_BATCH_ENTRIES), MAX_COALESCED_BYTES);
        let batch = self.pending.lock().take_while(fits);
        batch.into_iter().map(|Queued { request, responder, .. }| (request, responder)).unzip()
    }

    fn has_full_batch(&self) -> bool {
        !self.pending.lock().iter().all(limit_batch(MAX_BATCH_ENTRIES, MAX_COALESCED_BYTES))
    }

    /// Stops early, which cancels a pipeline that is still unsent, if every caller is cancelled.
    async fn send_batch(&self, entries: Vec<NewEntry>, mut responders: Vec<Responder>) {
        let all_cancelled = async {
            for responder in &mut responders {
                responder.closed().await;
            }
        };
        let results = tokio::select! {
            biased;
            () = all_cancelled => return,
            results = self.backend.append_entries(&self.key, &entries) => results,
        };
        for (responder, result) in responders.into_iter().zip(results) {
            let _ = responder.send(result);
        }
    }
}

/// Sends the entries of a queue, on the shared thread, until none is pending or in flight.
struct FlushTask {
    queue: Arc<PublishQueue>,
    is_finished: bool,
}

impl FlushTask {
    async fn run(mut self) {
        let queue = &*self.queue;
        let (mut in_flight, mut in_flight_count, mut in_flight_bytes) =
            (Vec::new(), 0usize, 0usize);
        let mut last_sent_at = Instant::now();
        loop {
            let (pending_count, max_count, min_count) = {
                let mut pending = queue.pending.lock();
                if pending.is_empty() && in_flight.is_empty() {
                    (pending.state.is_running, self.is_finished) = (false, true);
                    return;
                }
                let max_count =
                    ((pending.len() + in_flight_count) / SPLIT_COUNT).max(MIN_SPLIT_ENTRIES);
                let min_count = if in_flight.len() < EAGER_BATCH_COUNT { 1 } else { max_count };
                pending.state.awaited_count = if pending.is_empty() { 1 } else { min_count };
                (pending.len(), max_count, min_count)
            };
            let can_send = pending_count > 0 && in_flight_bytes < MAX_IN_FLIGHT_BYTES;
            let is_short = pending_count < min_count;
            let not_before = is_short.then_some(last_sent_at + LINGER);
            // In this order, so that a batch is submitted before the next one is taken.
            tokio::select! {
                biased;
                (count, byte_count) = poll_fn(|context| poll_in_order(&mut in_flight, context)) => {
                    in_flight_count -= count;
                    in_flight_bytes -= byte_count;
                }
                () = queue.entry_added.notified(), if is_short => {}
                (entries, responders) = queue.take_batch(max_count, not_before), if can_send => {
                    let (count, byte_count) = (entries.len(), entries.iter().map(get_size).sum::<usize>());
                    in_flight_count += count;
                    in_flight_bytes += byte_count;
                    last_sent_at = Instant::now();
                    // Unconstrained, so that its first poll submits it whatever the task's budget.
                    let send = unconstrained(queue.send_batch(entries, responders));
                    in_flight.push(Box::pin(send.map(move |()| (count, byte_count))));
                }
            }
        }
    }
}

impl Drop for FlushTask {
    /// After a panic, fails the pending entries and lets the next publish start a new task.
    fn drop(&mut self) {
        if !self.is_finished {
            let mut pending = self.queue.pending.lock();
            pending.state.is_running = false;
            pending.take_while(|_| true);
        }
    }
}

/// Removes the first of `batches` that is ready. Unlike `FuturesUnordered`, it polls them in their
/// order and not in the order of their wakeups, so none can be submitted before an earlier one.
fn poll_in_order<F: Future + Unpin>(
    batches: &mut Vec<F>,
    context: &mut Context<'_>,
) -> Poll<F::Output> {
    for (index, batch) in batches.iter_mut().enumerate() {
        if let Poll::Ready(output) = batch.poll_unpin(context) {
            batches.remove(index);
            return Poll::Ready(output);
        }
    }
    Poll::Pending
}

fn get_size(entry: &NewEntry) -> usize {
    entry.fields.packed().len()
}

/// A predicate that accepts consecutive entries until they fill a pipeline.
fn limit_batch(max_count: usize, max_bytes: usize) -> impl FnMut(&NewEntry) -> bool {
    let (mut entry_count, mut byte_count) = (0, 0);
    move |entry| {
        let fits = entry_count < max_count && byte_count < max_bytes;
        (entry_count, byte_count) = (entry_count + 1, byte_count + get_size(entry));
        fits
    }
}
