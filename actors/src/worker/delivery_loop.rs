//! The delivery loop runs inside a handler actor, and gives it the entries of one source.
//!
//! Entries do not go through the mailbox, which a seek could not empty. The loop takes them from
//! the subscription's state, decodes them, and calls the handler directly.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context};
use tokio::sync::oneshot;
use tracing::Span;

use super::dispatch::{Dispatch, KeyFunction, NotifyFunction};
use crate::GroupId;
use crate::runtime::{Timer, catch_panic};
use crate::state::{WorkerHandle, WorkerTask};
use crate::types::{Entry, HandlerOutcome, truncate_cause};

/// How long the loop runs before it yields to the actor's messages and to other actors.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// Why an actor is replaced.
pub(super) enum ActorExit {
    /// The view starts again.
    Rebuild,
    Crash(String),
}

/// What the loops inside an actor tell its supervisor.
#[derive(Default)]
pub(super) struct ActorSignals {
    /// When the running delivery began.
    pub running_since: Cell<Option<Instant>>,
    /// Set to have the actor replaced.
    pub exit: RefCell<Option<ActorExit>>,
}

pub(super) struct LoopConfig<A: Actor<Context = Context<A>>> {
    pub group: GroupId,
    pub state: WorkerHandle,
    pub signals: Rc<ActorSignals>,
    pub compute_key: Option<KeyFunction>,
    pub notify: Option<NotifyFunction<A>>,
}

/// A delivery loop, with its entry type erased.
pub(super) trait PollDeliveries<A: Actor> {
    /// Delivers entries until it must wait, or its time slice ends. It is never ready.
    fn poll(
        &mut self,
        actor: &mut A,
        context: &mut A::Context,
        task: &mut task::Context<'_>,
    ) -> Poll<()>;

    /// Ends the running delivery, if there is one, and starts no other.
    fn poll_idle(&mut self, task: &mut task::Context<'_>) -> Poll<()>;
}

pub(super) struct DeliveryLoop<D: Dispatch> {
    config: LoopConfig<D::Actor>,
    dispatch: Arc<D>,
    entries: Vec<Entry>,
    /// The outcome that is awaited. One allocation serves every delivery.
    reply: Pin<Box<Option<D::Reply>>>,
    span: Span,
    notice_reply: Option<oneshot::Receiver<()>>,
    timer: Timer,
}

impl<D: Dispatch> DeliveryLoop<D> {
    pub fn new(config: LoopConfig<D::Actor>, dispatch: Arc<D>) -> Self {
        let (entries, reply, span) = (Vec::new(), Box::pin(None), Span::none());
        Self { config, dispatch, entries, reply, span, notice_reply: None, timer: Timer::default() }
    }

    fn deliver(&mut self, actor: &mut D::Actor, context: &mut Context<D::Actor>, now: Instant) {
        let (LoopConfig { group, state, signals, .. }, dispatch) = (&self.config, &self.dispatch);
        let Some(first) = self.entries.first() else { return };
        signals.running_since.set(Some(now));
        self.span = tracing::info_span!(
            "delivery",
            stream = group.stream(),
            group = group.name(),
            id = %first.id,
            epoch = first.epoch.0,
            entries = self.entries.len(),
        );
        let _entered = self.span.enter();
        let mut undecodable = Vec::new();
        let message = dispatch.decode(&mut self.entries, &mut undecodable);
        undecodable
            .iter_mut()
            .for_each(|(_, cause)| *cause = truncate_cause(std::mem::take(cause)));
        // A view must not continue past an entry that it cannot decode.
        let may_continue = undecodable.is_empty() || state.reject_undecodable(undecodable);
        match message.filter(|_| may_continue) {
            Some(message) => self.reply.set(Some(dispatch.deliver(actor, context, message))),
            None => {
                signals.running_since.set(None);
                state.end_delivery(None, Instant::now());
            }
        }
    }

    fn compute_keys(&mut self) {
        let LoopConfig { state, compute_key: key_function, .. } = &self.config;
        // An entry whose key function panics is left to fail in its delivery.
        let compute_key = |entry: &Entry| {
            key_function.as_ref().and_then(|compute| catch_panic(|| compute(entry)).ok())
        };
        let keys = self
            .entries
            .drain(..)
            .map(|entry| (entry.pending_key, compute_key(&entry).unwrap_or(0)));
        state.set_keys(&keys.collect());
    }

    /// The running delivery's outcome, once there is one; `None` if nothing is running.
    fn poll_reply(&mut self, task: &mut task::Context<'_>) -> Poll<Option<HandlerOutcome>> {
        let Some(reply) = self.reply.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let outcome = ready!(self.span.in_scope(|| reply.poll(task)));
        self.reply.set(None);
        self.span = Span::none();
        if outcome.is_none() {
            let cause = "dropped its reply, as it does when its future panics";
            self.config.signals.exit.replace(Some(ActorExit::Crash(cause.into())));
            return Poll::Pending;
        }
        self.config.signals.running_since.set(None);
        Poll::Ready(outcome)
    }
}

impl<D: Dispatch> PollDeliveries<D::Actor> for DeliveryLoop<D> {
    fn poll_idle(&mut self, task: &mut task::Context<'_>) -> Poll<()> {
        if let outcome @ Some(_) = ready!(self.poll_reply(task)) {
            self.config.state.end_delivery(outcome, Instant::now());
        }
        Poll::Ready(())
    }

    fn poll(
        &mut self,
        actor: &mut D::Actor,
        context: &mut Context<D::Actor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let mut slice_end = None;
        loop {
            if let Some(notice_reply) = &mut self.notice_reply {
                let _ = ready!(Pin::new(notice_reply).poll(task));
                self.notice_reply = None;
            }
            let outcome = ready!(self.poll_reply(task));
            let now = Instant::now();
            if now > *slice_end.get_or_insert_with(|| now + TIME_SLICE) || context.waiting() {
                if outcome.is_some() {
                    self.config.state.end_delivery(outcome, now);
                }
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            match self.config.state.take_task(outcome, now, task.waker(), &mut self.entries) {
                WorkerTask::Deliver => self.deliver(actor, context, now),
                WorkerTask::ComputeKeys => self.compute_keys(),
                WorkerTask::Notify(notice) => {
                    self.notice_reply =
                        self.config.notify.map(|notify| notify(actor, context, *notice));
                }
                WorkerTask::Rebuild => {
                    self.config.signals.exit.replace(Some(ActorExit::Rebuild));
                    return Poll::Pending;
                }
                WorkerTask::Wait(deadline) => ready!(self.timer.poll_deadline(deadline, task)),
            }
        }
    }
}
