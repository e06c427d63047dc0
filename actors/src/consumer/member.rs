//! The member owns one consumer name: its lease, the latest state of its group, and its retirement.
//! It supervises a reader, a settler and recovery, which run only while it polls them.
//!
//! It takes [`EpochChanged`] and [`ChildFailed`] from its children, and [`RenewalDue`],
//! [`RenewalFinished`], [`SeekRequired`], [`Shutdown`] and [`ReadyToRetire`] from its own inputs.

use std::cell::Cell;
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, fut,
};
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use super::membership::{Incarnation, Membership};
use super::messages::{ChildFailed, EpochChanged, Fault, GroupChanged};
use super::reader::Reader;
use super::recovery::Recovery;
use super::session::{ConsumerContext, Session};
use super::settler::Settler;
use crate::Epoch;
use crate::policy::takeover::is_assigned_owner;
use crate::runtime::{PollInputs, SupervisedActor, TaskSlot, Timer};
use crate::state::{MemberHandle, RetirementReason};
use crate::store::{Fenced, GroupState, Retirement, StoreResult};
use crate::telemetry::EventKind;
use crate::types::{EntryId, EpochToken, RedisGroupPosition, Seek, Token};

const CHILD_COUNT: usize = 3;
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(50);
/// How long after another member's lease has expired this one renews, to take over from it.
const EXPIRY_MARGIN: Duration = Duration::from_millis(2);

/// How a member ended: with its successor, with `None` if it has left for good, or with a fault.
pub(super) type Exit = Result<Option<Incarnation>, Fault>;

#[derive(Message)]
#[rtype(result = "()")]
struct RenewalDue;

#[derive(Message)]
#[rtype(result = "()")]
struct RenewalFinished {
    reply: StoreResult<Option<GroupState>>,
    lease_expiry: Instant,
    /// The children that wait for this renewal.
    waiters: Vec<oneshot::Sender<()>>,
}

/// The subscription itself needs its group at this position.
#[derive(Message)]
#[rtype(result = "()")]
struct SeekRequired(RedisGroupPosition);

/// Running deliveries have ended, and the member is to leave the group.
#[derive(Message)]
#[rtype(result = "()")]
struct Shutdown;

/// The store knows all that the member does, so this request can retire it.
#[derive(Message)]
#[rtype(result = "()")]
struct ReadyToRetire(RetirementReason, Retirement);

pub(super) struct Member {
    session: Rc<Session>,
    membership: Rc<Membership>,
    state: MemberHandle,
    group_state: Arc<GroupState>,
    /// Each resolves when its actor stops, with the message of a panic.
    children: Vec<LocalBoxFuture<'static, Option<String>>>,
    recovery: Addr<Recovery>,
    /// One at a time, so that their replies apply in order.
    renewal: TaskSlot<RenewalFinished>,
    renew_at: Instant,
    renewal_timer: Timer,
    /// What the last renewal reported, for `pause_and_wait`.
    idle_in: Option<Epoch>,
    /// The children that wait for the next renewal.
    renewal_waiters: Vec<oneshot::Sender<()>>,
    seek: TaskSlot<Result<(), Fault>>,
    retirement_reason: Option<RetirementReason>,
    /// The change at which the store last rejected the retirement as stale.
    stale_token: Option<EpochToken>,
    last_stuck_entry: Option<EntryId>,
    exit: Rc<Cell<Option<Exit>>>,
}

impl Member {
    /// Runs a member and its children until it ends.
    pub async fn run(
        consumer: Arc<ConsumerContext>,
        membership: Rc<Membership>,
        incarnation: Incarnation,
    ) -> Exit {
        let (context, exit) = (Context::<Self>::new(), Rc::new(Cell::new(None)));
        let group_state = Arc::new(incarnation.group_state);
        let session = Rc::new(Session {
            name: incarnation.name,
            epoch_changes: context.address().recipient(),
            failures: context.address().recipient(),
            round_trip: Cell::new(Duration::MAX),
            consumer,
        });
        let (recovery, recovery_task) =
            start_child(Recovery::new(session.clone(), group_state.clone()));
        let (_, reader_task) =
            start_child(Reader::new(session.clone(), group_state.epoch_token.epoch));
        let (_, settler_task) =
            start_child(Settler::new(session.clone(), recovery.clone().recipient()));
        let member = Self {
            state: MemberHandle::new(&session.consumer.state),
            children: vec![reader_task, settler_task, recovery_task],
            renewal: TaskSlot::default(),
            renew_at: Instant::now(),
            renewal_timer: Timer::default(),
            idle_in: None,
            renewal_waiters: Vec::new(),
            seek: TaskSlot::default(),
            retirement_reason: None,
            stale_token: None,
            last_stuck_entry: None,
            exit: exit.clone(),
            session,
            membership,
            group_state,
            recovery,
        };
        let panic = SupervisedActor::terminate_on_drop(context.into_future(member)).await;
        exit.take().unwrap_or_else(|| {
            Err(Fault::Panic(panic.unwrap_or_else(|| "the member stopped".into())))
        })
    }

    fn stop_with(&mut self, exit: Exit, context: &mut Context<Self>) {
        self.exit.set(Some(exit));
        context.terminate();
    }

    fn is_assigned_owner(&self) -> bool {
        is_assigned_owner(&self.session.name, &self.session.consumer.settings, &self.group_state)
    }

    /// Reports the latest state of the group, and plans the next renewal and any retirement.
    fn evaluate_group_state(&mut self) {
        let ConsumerContext { settings, reporter, .. } = &*self.session.consumer;
        reporter.record_group_state(&self.group_state, &self.session.name);
        if let Some((id, running)) = self.state.find_slowest_delivery()
            && running > settings.get_stuck_threshold()
            && self.last_stuck_entry.replace(id) != Some(id)
        {
            reporter.emit(EventKind::Stuck { id, running });
        }

        let interval = (settings.lease / 4).min((settings.min_idle / 2).max(MIN_RENEWAL_INTERVAL));
        let leases =
            self.group_state.members.iter().filter_map(|member| member.get_remaining_lease());
        let delay = leases.map(|lease| lease + EXPIRY_MARGIN).fold(interval, Duration::min);
        let can_take_ownership = !self.group_state.has_owner() && self.is_assigned_owner();
        self.renew_at = Instant::now() + if can_take_ownership { Duration::ZERO } else { delay };

        if self.retirement_reason != Some(RetirementReason::Shutdown)
            && self.state.has_parked_writes()
        {
            // A retirement would stop all deliveries until the store accepts writes again.
            self.retirement_reason = None;
            self.state.set_retiring(false);
        } else if self.retirement_reason.is_none() {
            if settings.partition.is_some() && !self.state.is_standby() && !self.is_assigned_owner()
            {
                self.begin_retirement(RetirementReason::Rebalance);
            } else if self.state.has_surplus() {
                self.begin_retirement(RetirementReason::Surplus);
            }
        }
    }

    fn begin_retirement(&mut self, reason: RetirementReason) {
        self.retirement_reason = Some(reason);
        self.state.set_retiring(true);
    }
}

fn start_child<A: Actor<Context = Context<A>>>(
    actor: A,
) -> (Addr<A>, LocalBoxFuture<'static, Option<String>>) {
    let context = Context::new();
    (context.address(), Box::pin(SupervisedActor::terminate_on_drop(context.into_future(actor))))
}

impl Actor for Member {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.evaluate_group_state();
        self.start_inputs(context);
    }
}

impl PollInputs for Member {
    fn poll_inputs(
        &mut self,
        context: &mut Context<Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        if let Poll::Ready(finished) = self.renewal.poll(task) {
            return self.dispatch(finished, context);
        }
        if self.renewal.is_idle()
            && (!self.renewal_waiters.is_empty()
                || (self.group_state.paused && self.state.poll_idle(task, self.idle_in).is_ready())
                || self.renewal_timer.poll_deadline(Some(self.renew_at), task).is_ready())
        {
            return self.dispatch(RenewalDue, context);
        }

        // A child that stops without a panic has sent `ChildFailed`, which the mailbox delivers.
        let mut panic = None;
        self.children.retain_mut(|child| {
            child.as_mut().poll(task).map(|cause| panic = panic.take().or(cause)).is_pending()
        });
        if let Some(cause) = panic {
            return self.dispatch(ChildFailed(Fault::Panic(cause)), context);
        }

        if let Poll::Ready(Err(fault)) = self.seek.poll(task) {
            return self.dispatch(ChildFailed(fault), context);
        }
        if self.seek.is_idle()
            && let Poll::Ready(position) = self.state.poll_required_seek(task)
        {
            return self.dispatch(SeekRequired(position), context);
        }

        if self.retirement_reason != Some(RetirementReason::Shutdown)
            && self.state.poll_shutdown(task).is_ready()
        {
            return self.dispatch(Shutdown, context);
        }
        let Some(reason) = self.retirement_reason.filter(|_| self.children.len() == CHILD_COUNT)
        else {
            return Poll::Pending;
        };
        let retirement =
            self.state.poll_retirement(task, &self.session.name, reason, self.stale_token.as_ref());
        self.dispatch(ReadyToRetire(reason, task::ready!(retirement)), context)
    }
}

impl Handler<ChildFailed> for Member {
    type Result = ();

    fn handle(&mut self, ChildFailed(fault): ChildFailed, context: &mut Context<Self>) {
        self.stop_with(Err(fault), context);
    }
}

impl Handler<EpochChanged> for Member {
    type Result = ();

    fn handle(&mut self, EpochChanged(reply): EpochChanged, _: &mut Context<Self>) {
        self.renewal_waiters.push(reply);
    }
}

impl Handler<RenewalDue> for Member {
    type Result = ();

    fn handle(&mut self, _: RenewalDue, _: &mut Context<Self>) {
        let (mut request, lease_expiry) = self.membership.create_renewal(&self.session.name);
        self.idle_in = self.state.get_idle_epoch();
        (request.bid, request.idle_in) = (self.is_assigned_owner(), self.idle_in);
        let (session, waiters) = (self.session.clone(), take(&mut self.renewal_waiters));
        self.renewal.start(async move {
            let ConsumerContext { store, group, .. } = &*session.consumer;
            let reply = session.measure_round_trip(store.renew_lease(group, &request)).await;
            RenewalFinished { reply, lease_expiry, waiters }
        });
    }
}

impl Handler<RenewalFinished> for Member {
    type Result = ();

    fn handle(&mut self, finished: RenewalFinished, context: &mut Context<Self>) {
        let group_state = match finished.reply {
            Ok(Some(group_state)) => group_state,
            Ok(None) => return self.stop_with(Err(Fault::LeaseExpired), context),
            Err(error) => return self.stop_with(Err(error.into()), context),
        };
        if !self.state.apply_renewal(&group_state, &self.session.name, finished.lease_expiry) {
            return self.stop_with(Err(Fault::Diverged), context);
        }
        self.group_state = Arc::new(group_state);
        self.recovery.do_send(GroupChanged(self.group_state.clone()));
        self.evaluate_group_state();
        for waiter in finished.waiters {
            let _ = waiter.send(());
        }
    }
}

impl Handler<SeekRequired> for Member {
    type Result = ();

    fn handle(&mut self, SeekRequired(position): SeekRequired, _: &mut Context<Self>) {
        let (membership, state) = (self.membership.clone(), self.state.clone());
        self.seek.start(async move {
            membership.seek(Seek::internal(position), Token::unique()).await?;
            state.record_required_seek();
            Ok(())
        });
    }
}

impl Handler<Shutdown> for Member {
    type Result = ();

    fn handle(&mut self, _: Shutdown, _: &mut Context<Self>) {
        self.begin_retirement(RetirementReason::Shutdown);
    }
}

impl Handler<ReadyToRetire> for Member {
    type Result = ();

    fn handle(
        &mut self,
        ReadyToRetire(reason, retirement): ReadyToRetire,
        context: &mut Context<Self>,
    ) {
        self.stale_token = Some(retirement.epoch_token.clone());
        let (consumer, membership) = (self.session.consumer.clone(), self.membership.clone());
        let request = async move {
            let ConsumerContext { store, group, settings, .. } = &*consumer;
            Ok(match reason {
                RetirementReason::Shutdown if settings.per_instance => {
                    store.destroy_group(group).await.map(|()| Fenced::Done(None))?
                }
                RetirementReason::Shutdown => {
                    store.leave_group(group, &retirement).await?.map(|()| None)
                }
                _ => membership.join_group(Some(retirement)).await?.map(Some),
            })
        };
        // The children are not polled during this wait, so nothing changes under the retirement.
        context.wait(fut::wrap_future(request).map(move |reply, member: &mut Self, context| {
            match reply {
                Ok(Fenced::Done(successor)) => member.stop_with(Ok(successor), context),
                Ok(Fenced::Gone) if reason == RetirementReason::Shutdown => {
                    member.stop_with(Ok(None), context)
                }
                Ok(Fenced::Gone) => member.stop_with(Err(Fault::LeaseExpired), context),
                // The wake entry of the change is on its way to the reader, after which this is retried.
                Ok(Fenced::Stale) => {}
                Err(fault) => member.stop_with(Err(fault), context),
            }
        }));
    }
}
