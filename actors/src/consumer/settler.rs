//! The settler owns the settlements in flight and their batch numbers. It sends acks, retries, dead
//! letters, commands and follow-ups, many in one round trip, and confirms seeks.
//!
//! It takes [`FlushSettlements`] and [`SettlementFinished`].

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Message, Recipient};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;

use super::messages::{Fault, RetryScheduled};
use super::session::{ConsumerContext, Session};
use crate::runtime::{PollInputs, Timer};
use crate::state::{FlushStatus, SettlerHandle};
use crate::store::{Execution, Fenced, Settlement, StoreError, UnappliedEntry, partition};
use crate::truncate_cause;
use crate::types::OutgoingEntry;

/// The maximum time that an outcome is buffered before it is flushed.
const LINGER: Duration = Duration::from_millis(1);
const MAX_CACHED_DESTINATIONS: usize = 4096;

/// A follow-up's stream key, with the partition count that its publisher declared.
type Destination = (Arc<str>, Option<u32>);

/// The buffered outcomes are to be sent.
#[derive(Message)]
#[rtype(result = "()")]
struct FlushSettlements;

#[derive(Message)]
#[rtype(result = "()")]
struct SettlementFinished {
    settlement: Settlement,
    result: Result<Fenced<Vec<UnappliedEntry>>, SettlementError>,
}

enum SettlementError {
    /// The follow-ups for this stream cannot be written. The settlement itself was not sent.
    Destination(Arc<str>, StoreError),
    Store(StoreError),
}

pub(super) struct Settler {
    session: Rc<Session>,
    state: SettlerHandle,
    recovery: Recipient<RetryScheduled>,
    in_flight: FuturesOrdered<LocalBoxFuture<'static, SettlementFinished>>,
    last_batch: u64,
    /// The destinations that have been validated since the last failure.
    valid_destinations: HashSet<Destination>,
    flush_at: Option<Instant>,
    timer: Timer,
}

impl Settler {
    pub fn new(session: Rc<Session>, recovery: Recipient<RetryScheduled>) -> Self {
        Self {
            state: SettlerHandle::new(&session.consumer.state),
            in_flight: FuturesOrdered::new(),
            last_batch: 0,
            valid_destinations: HashSet::new(),
            flush_at: None,
            timer: Timer::default(),
            session,
            recovery,
        }
    }

    /// The entries whose commands cannot run.
    fn list_refused_entries(&self, settlement: &Settlement) -> Vec<UnappliedEntry> {
        let ConsumerContext { store, group, .. } = &*self.session.consumer;
        let refusals = settlement.executions.iter().filter_map(|Execution { entries, writes }| {
            let cause = store.validate_commands(group, writes.commands.as_ref()?).err()?;
            let cause = truncate_cause(format!("none of its commands was run, as {cause}"));
            Some(entries.iter().map(move |key| (*key, Some(cause.clone()))))
        });
        refusals.flatten().collect()
    }

    /// One follow-up for each destination that has not been validated yet.
    fn select_unvalidated(&mut self, follow_ups: &[OutgoingEntry]) -> Vec<OutgoingEntry> {
        if self.valid_destinations.len() > MAX_CACHED_DESTINATIONS {
            self.valid_destinations.clear();
        }
        let get_destination = |entry: &OutgoingEntry| (entry.stream.clone(), entry.partitioning.1);
        let runs = follow_ups
            .chunk_by(|a, b| a.stream == b.stream && a.partitioning.1 == b.partitioning.1);
        let unvalidated =
            runs.filter(|run| self.valid_destinations.insert(get_destination(&run[0])));
        unvalidated.map(|run| run[0].clone()).collect()
    }
}

impl Actor for Settler {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.start_inputs(context);
    }
}

impl PollInputs for Settler {
    fn poll_inputs(
        &mut self,
        context: &mut Context<Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        if let Poll::Ready(Some(finished)) = self.in_flight.poll_next_unpin(task) {
            return self.dispatch(finished, context);
        }
        let now = Instant::now();
        match self.state.observe_flush_status(task, now) {
            FlushStatus::Idle(resume_at) => {
                self.flush_at = None;
                return self.timer.poll_deadline(resume_at, task);
            }
            FlushStatus::Buffering => {
                let flush_at = *self.flush_at.get_or_insert(now + LINGER);
                ready!(self.timer.poll_deadline(Some(flush_at), task));
            }
            FlushStatus::Due => {}
        }
        self.dispatch(FlushSettlements, context)
    }
}

impl Handler<FlushSettlements> for Settler {
    type Result = ();

    fn handle(&mut self, _: FlushSettlements, _: &mut Context<Self>) {
        self.flush_at = None;
        let Some(outcomes) = self.state.begin_settlement(self.last_batch + 1) else { return };
        let refused = self.list_refused_entries(&outcomes);
        if !refused.is_empty() {
            // Writes are sent alone, so this recalls no other settlement.
            self.state.recall_settlements();
            return self.state.withdraw_outcomes(refused);
        }
        let after = if self.in_flight.is_empty() { 0 } else { self.last_batch };
        self.last_batch += 1;
        let member = self.session.name.clone();
        let mut settlement = Settlement { member, after, ..outcomes };
        let unvalidated: Vec<_> = settlement
            .iter_follow_ups_mut()
            .flat_map(|list| self.select_unvalidated(list))
            .collect();
        let (session, state) = (self.session.clone(), self.state.clone());
        self.in_flight.push_back(Box::pin(async move {
            let consumer = &*session.consumer;
            let result = async {
                validate_destinations(consumer, &unvalidated).await?;
                write_remote_follow_ups(consumer, &state, &mut settlement).await?;
                let request = consumer.store.settle_entries(&consumer.group, &settlement);
                session.measure_round_trip(request).await.map_err(SettlementError::Store)
            };
            SettlementFinished { result: result.await, settlement }
        }));
    }
}

impl Handler<SettlementFinished> for Settler {
    type Result = ();

    fn handle(&mut self, finished: SettlementFinished, context: &mut Context<Self>) {
        let SettlementFinished { settlement, result } = finished;
        if !matches!(result, Ok(Fenced::Done(_))) {
            // The store rejects what was sent after it, too.
            self.in_flight.clear();
            self.valid_destinations.clear();
            self.state.recall_settlements();
        }
        match result {
            Ok(Fenced::Done(unapplied)) => {
                if !unapplied.is_empty() {
                    self.state.withdraw_outcomes(unapplied);
                }
                self.state.end_settlement(&settlement);
                if let Some(delay) = settlement.delayed.iter().map(|(delay, _)| *delay).min() {
                    self.recovery.do_send(RetryScheduled(delay));
                }
            }
            Ok(Fenced::Stale) => self.session.wait_for_epoch(context),
            Ok(Fenced::Gone) => self.session.fail_child(context, Fault::LeaseExpired),
            Err(SettlementError::Destination(stream, error)) => {
                self.state.suspend_destination(&stream, &error)
            }
            // Plain acks and confirmations continue, so that a full server can still be drained.
            Err(SettlementError::Store(error))
                if error.is_rejection() && settlement.has_writes() =>
            {
                self.state.suspend_writes(&error);
            }
            Err(SettlementError::Store(error)) => self.session.fail_child(context, error),
        }
    }
}

/// Applies the checks of a plain publish to the destination of each of `follow_ups`.
async fn validate_destinations(
    consumer: &ConsumerContext,
    follow_ups: &[OutgoingEntry],
) -> Result<(), SettlementError> {
    for OutgoingEntry { stream, partitioning: (logical_stream, count), .. } in follow_ups {
        let validation = async {
            match consumer.store.get_partition_count(logical_stream, None).await {
                // An ACL may permit the destination and not this key.
                Err(error @ StoreError::Misconfigured(_)) => {
                    tracing::warn!(
                        stream = &**logical_stream,
                        "the partition count of a follow-up cannot be checked: {error}"
                    );
                }
                Err(error) => return Err(error),
                Ok(stored) => {
                    partition::reconcile_count(&*consumer.store, logical_stream, *count, stored)
                        .await?
                }
            }
            consumer.store.validate_destination(stream).await
        };
        validation.await.map_err(|error| SettlementError::Destination(stream.clone(), error))?;
    }
    Ok(())
}

/// Writes and removes the follow-ups that cannot be atomic with their acks. Each stream's are
/// recorded as written at once, so that a later failure does not write them again.
async fn write_remote_follow_ups(
    consumer: &ConsumerContext,
    state: &SettlerHandle,
    settlement: &mut Settlement,
) -> Result<(), SettlementError> {
    let mut by_stream = BTreeMap::<_, Vec<_>>::new();
    let mut last_checked: Option<(Arc<str>, bool)> = None;
    let mut is_remote = |entry: &mut OutgoingEntry| {
        last_checked.take_if(|(stream, _)| *stream != entry.stream);
        let check = || {
            (entry.stream.clone(), !consumer.store.is_atomic_with(&consumer.group, &entry.stream))
        };
        last_checked.get_or_insert_with(check).1
    };
    for follow_ups in settlement.iter_follow_ups_mut() {
        for entry in follow_ups.extract_if(.., &mut is_remote) {
            by_stream.entry(entry.stream.clone()).or_default().push(entry);
        }
    }
    for (stream, entries) in by_stream {
        let result = consumer.store.append_follow_ups(&stream, &entries).await;
        result.map_err(|error| SettlementError::Destination(stream.clone(), error))?;
        state.record_written_follow_ups(&stream);
    }
    Ok(())
}
