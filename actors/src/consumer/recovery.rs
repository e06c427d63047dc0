//! Recovery owns the list of entries that are to be claimed, and the time of the next due retry. It
//! also fetches the fields of unloaded entries, and arranges isolated deliveries.
//!
//! It takes [`GroupChanged`] and [`RetryScheduled`] from the other actors, and [`CreditGranted`],
//! [`ClaimFinished`], [`RetryDue`], [`PromotionFinished`], [`LoadRequested`],
//! [`ReplayStarted`] and [`IsolationRequested`] from its own inputs.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Message};

use super::isolated_delivery::deliver_in_isolation;
use super::messages::{Fault, GroupChanged, RetryScheduled};
use super::replay_load::load_replay;
use super::session::Session;
use crate::policy::takeover::{Orphan, find_orphans, select_claim};
use crate::policy::{Backoff, RetryIn};
use crate::runtime::{PollInputs, TaskSlot, Timer};
use crate::state::{ClaimCredit, LoadRequest, RecoveryHandle, ReplayLoad};
use crate::store::{
    ClaimReply, ClaimRequest, Fenced, GroupState, MemberStatus, StoreResult, is_same_subscription,
};
use crate::telemetry::Operation;
use crate::types::{IdRange, PendingKey, ReadSource};

/// Each claim from other libraries' consumers that finds nothing delays the next pass over their
/// entries by this long, so that a large pending list of young entries costs the server little.
const EMPTY_CLAIM_PENALTY: Duration = Duration::from_millis(20);

#[derive(Message)]
#[rtype(result = "()")]
struct CreditGranted(ClaimCredit);

#[derive(Message)]
#[rtype(result = "()")]
struct ClaimFinished {
    orphan_index: usize,
    reply: StoreResult<Fenced<ClaimReply>>,
}

#[derive(Message)]
#[rtype(result = "()")]
struct RetryDue;

/// Due retries have been moved to their stream. The reply is the time until the next is due.
#[derive(Message)]
#[rtype(result = "()")]
struct PromotionFinished(StoreResult<Option<Duration>>);

#[derive(Message)]
#[rtype(result = "()")]
struct LoadRequested(LoadRequest);

#[derive(Message)]
#[rtype(result = "()")]
struct IsolationRequested(PendingKey);

#[derive(Message)]
#[rtype(result = "()")]
struct ReplayStarted(ReplayLoad);

pub(super) struct Recovery {
    session: Rc<Session>,
    state: RecoveryHandle,
    /// The latest state of the group, until no claim is in flight and `orphans` can be updated.
    unapplied_group_state: Option<Arc<GroupState>>,
    orphans: Vec<Orphan>,
    /// Whether the current pass over the entries that no member holds has made a claim.
    is_foreign_pass_started: bool,
    next_foreign_pass: Instant,
    claim: TaskSlot<ClaimFinished>,
    retry_due_at: Option<Instant>,
    retry_timer: Timer,
    time_advance: TaskSlot<()>,
    promotion: TaskSlot<PromotionFinished>,
    promotion_failure_count: u32,
    load: TaskSlot<StoreResult<()>>,
    replay_load: TaskSlot<StoreResult<()>>,
    isolated_delivery: TaskSlot<StoreResult<()>>,
}

impl Recovery {
    pub fn new(session: Rc<Session>, group_state: Arc<GroupState>) -> Self {
        Self {
            state: RecoveryHandle::new(&session.consumer.state),
            retry_due_at: group_state.next_due.map(|delay| Instant::now() + delay),
            unapplied_group_state: Some(group_state),
            orphans: Vec::new(),
            is_foreign_pass_started: false,
            next_foreign_pass: Instant::now(),
            claim: TaskSlot::default(),
            retry_timer: Timer::default(),
            time_advance: TaskSlot::default(),
            promotion: TaskSlot::default(),
            promotion_failure_count: 0,
            load: TaskSlot::default(),
            replay_load: TaskSlot::default(),
            isolated_delivery: TaskSlot::default(),
            session,
        }
    }

    fn schedule_retry(&mut self, delay: Duration) {
        self.retry_due_at = self.retry_due_at.into_iter().chain([Instant::now() + delay]).min();
    }

    /// Applies the latest state of the group, and lets fresh reads begin if nothing must precede them.
    fn update_orphans(&mut self) {
        self.is_foreign_pass_started &= self.orphans.iter().any(Orphan::is_foreign);
        if let Some(group_state) = self.unapplied_group_state.take() {
            // A pass that has started continues, so that it ends however often the state changes.
            let starts_pass =
                !self.is_foreign_pass_started && self.next_foreign_pass <= Instant::now();
            self.orphans.retain(|orphan| orphan.is_foreign() && !starts_pass);
            let found = find_orphans(&group_state).into_iter();
            self.orphans.extend(found.filter(|orphan| starts_pass || !orphan.is_foreign()));
        }
        // Another library's backlog may be huge, so fresh reads wait for it only to keep order.
        let is_ordered = self.session.consumer.settings.is_ordered();
        if !self.orphans.iter().any(|orphan| is_ordered || !orphan.is_foreign()) {
            self.state.end_recovery();
        }
    }
}

impl Actor for Recovery {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.update_orphans();
        self.start_inputs(context);
    }
}

impl PollInputs for Recovery {
    fn poll_inputs(
        &mut self,
        context: &mut Context<Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        if let Poll::Ready(finished) = self.claim.poll(task) {
            return self.dispatch(finished, context);
        }
        if self.claim.is_idle()
            && !self.orphans.is_empty()
            && let Poll::Ready(credit) = self.state.poll_credit(task)
        {
            return self.dispatch(CreditGranted(credit), context);
        }

        if let Poll::Ready(finished) = self.promotion.poll(task) {
            return self.dispatch(finished, context);
        }
        if self.time_advance.is_idle() {
            let consumer = self.session.consumer.clone();
            self.time_advance.start(async move { consumer.time_advanced.notified().await });
        }
        if self.promotion.is_idle()
            && (self.time_advance.poll(task).is_ready()
                || self.retry_timer.poll_deadline(self.retry_due_at, task).is_ready())
        {
            return self.dispatch(RetryDue, context);
        }

        for slot in [&mut self.load, &mut self.replay_load, &mut self.isolated_delivery] {
            if let Poll::Ready(Err(error)) = slot.poll(task) {
                self.session.fail_child(context, error);
                return Poll::Ready(());
            }
        }
        if self.load.is_idle()
            && let Poll::Ready(request) = self.state.poll_load_request(task)
        {
            return self.dispatch(LoadRequested(request), context);
        }
        if self.replay_load.is_idle()
            && let Poll::Ready(load) = self.state.poll_replay_load(task)
        {
            return self.dispatch(ReplayStarted(load), context);
        }
        if self.isolated_delivery.is_idle()
            && let Poll::Ready(entry) = self.state.poll_isolation_request(task)
        {
            return self.dispatch(IsolationRequested(entry), context);
        }
        Poll::Pending
    }
}

impl Handler<GroupChanged> for Recovery {
    type Result = ();

    fn handle(&mut self, GroupChanged(group_state): GroupChanged, _: &mut Context<Self>) {
        if let Some(delay) = group_state.next_due.filter(|_| self.promotion_failure_count == 0) {
            self.schedule_retry(delay);
        }
        self.unapplied_group_state = Some(group_state);
        if self.claim.is_idle() {
            self.update_orphans();
        }
    }
}

impl Handler<CreditGranted> for Recovery {
    type Result = ();

    fn handle(&mut self, CreditGranted(credit): CreditGranted, _: &mut Context<Self>) {
        let consumer = self.session.consumer.clone();
        let (orphan_index, through) = select_claim(&self.orphans, consumer.settings.is_ordered())
            .expect("credit is requested only while there are orphans");
        let orphan = &self.orphans[orphan_index];
        self.is_foreign_pass_started |= orphan.is_foreign();
        let request = ClaimRequest {
            member: self.session.name.clone(),
            token: credit.token,
            holder: orphan.holder.as_ref().map(|(name, _)| name.clone()),
            read_source: orphan.read_source,
            range: IdRange { after: orphan.next.previous(), through },
            limit: credit.count,
            max_bytes: credit.max_bytes,
            min_idle: consumer.settings.min_idle,
            abandoned: orphan
                .holder
                .as_ref()
                .is_none_or(|(_, status)| *status == MemberStatus::Lapsed),
        };
        self.claim.start(async move {
            ClaimFinished {
                orphan_index,
                reply: consumer.store.claim_entries(&consumer.group, &request).await,
            }
        });
    }
}

impl Handler<ClaimFinished> for Recovery {
    type Result = ();

    fn handle(
        &mut self,
        ClaimFinished { orphan_index, reply }: ClaimFinished,
        context: &mut Context<Self>,
    ) {
        let orphan = &mut self.orphans[orphan_index];
        let reply = match reply {
            Ok(Fenced::Done(reply)) => reply,
            Ok(Fenced::Stale) => {
                self.session.wait_for_epoch(context);
                return self.state.admit_claim(ClaimReply::default(), orphan, false);
            }
            Ok(Fenced::Gone) => return self.session.fail_child(context, Fault::LeaseExpired),
            Err(error) => return self.session.fail_child(context, error),
        };
        if orphan.is_foreign() && reply.records.is_empty() {
            self.next_foreign_pass =
                self.next_foreign_pass.max(Instant::now()) + EMPTY_CLAIM_PENALTY;
        }
        let next = reply.next.filter(|next| *next <= orphan.last);
        let is_own = orphan
            .holder
            .as_ref()
            .is_some_and(|(name, _)| is_same_subscription(name, &self.session.name));
        self.state.admit_claim(reply, orphan, !is_own);
        match next {
            Some(next) => orphan.next = next,
            None => drop(self.orphans.remove(orphan_index)),
        }
        self.update_orphans();
    }
}

impl Handler<RetryScheduled> for Recovery {
    type Result = ();

    fn handle(&mut self, RetryScheduled(delay): RetryScheduled, _: &mut Context<Self>) {
        self.schedule_retry(delay);
    }
}

impl Handler<RetryDue> for Recovery {
    type Result = ();

    fn handle(&mut self, _: RetryDue, _: &mut Context<Self>) {
        let consumer = self.session.consumer.clone();
        let destination = match consumer.settings.get_retry_destination() {
            RetryIn::SourceStream => ReadSource::Source,
            _ => ReadSource::Retry,
        };
        self.retry_due_at = None;
        self.promotion.start(async move {
            PromotionFinished(consumer.store.promote_retries(&consumer.group, destination).await)
        });
    }
}

impl Handler<PromotionFinished> for Recovery {
    type Result = ();

    fn handle(&mut self, PromotionFinished(reply): PromotionFinished, context: &mut Context<Self>) {
        let (next_delay, error) = match reply {
            Ok(next_delay) => {
                self.promotion_failure_count = 0;
                (next_delay, None)
            }
            Err(error) if error.is_rejection() => {
                self.promotion_failure_count = self.promotion_failure_count.saturating_add(1);
                (
                    Some(Backoff::STORE.get_jittered_delay(self.promotion_failure_count)),
                    Some(error.to_string()),
                )
            }
            Err(error) => return self.session.fail_child(context, error),
        };
        self.session.consumer.reporter.set_error(Operation::Promotion, error);
        next_delay.into_iter().for_each(|delay| self.schedule_retry(delay));
    }
}

impl Handler<LoadRequested> for Recovery {
    type Result = ();

    fn handle(&mut self, LoadRequested(request): LoadRequested, _: &mut Context<Self>) {
        let (consumer, state) = (self.session.consumer.clone(), self.state.clone());
        self.load.start(async move {
            let LoadRequest { read_source, ids, max_bytes } = &request;
            let records = consumer
                .store
                .fetch_entries(&consumer.group, *read_source, ids, *max_bytes)
                .await?;
            state.load_entries(&request, records);
            Ok(())
        });
    }
}

impl Handler<ReplayStarted> for Recovery {
    type Result = ();

    fn handle(&mut self, ReplayStarted(load): ReplayStarted, _: &mut Context<Self>) {
        let (consumer, state) = (self.session.consumer.clone(), self.state.clone());
        self.replay_load.start(async move { load_replay(&consumer, &state, load).await });
    }
}

impl Handler<IsolationRequested> for Recovery {
    type Result = ();

    fn handle(&mut self, IsolationRequested(entry): IsolationRequested, _: &mut Context<Self>) {
        let (consumer, state) = (self.session.consumer.clone(), self.state.clone());
        self.isolated_delivery
            .start(async move { deliver_in_isolation(&consumer, &state, entry).await });
    }
}
