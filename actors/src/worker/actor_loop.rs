//! The loop inside a handler actor. It takes turns between the actor's mailbox, each source's
//! deliveries, and the commands of a view's coordinator.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, ready};

use actix::{Actor, ActorFuture, AsyncContext, Context};

use super::delivery_loop::{ActorExit, PollDeliveries};
use super::shared::Worker;
use crate::runtime::catch_panic;
use crate::state::{CapturedState, ViewCommand, WorkerHandle};

pub(super) struct ActorLoop<A: Actor<Context = Context<A>>> {
    worker: Rc<Worker<A>>,
    /// One for each source. At most one has a delivery running.
    loops: Vec<Box<dyn PollDeliveries<A>>>,
    /// Whether the coordinator has let this actor take entries.
    is_restored: bool,
}

impl<A: Actor<Context = Context<A>>> ActorLoop<A> {
    pub fn new(worker: Rc<Worker<A>>) -> Self {
        // Only the subscription's own source has ordering keys and notices.
        let mut functions = (worker.factory.compute_key.clone(), worker.factory.notify);
        let loops = worker.sources.iter().map(|(source, state)| {
            source.create_loop(
                state.clone(),
                worker.signals.clone(),
                std::mem::take(&mut functions),
            )
        });
        Self { loops: loops.collect(), worker, is_restored: false }
    }

    fn is_exiting(&self) -> bool {
        self.worker.signals.exit.borrow().is_some()
    }

    fn run_pending_command(&mut self, actor: &mut A) {
        let Worker { factory, signals, pending_command, .. } = &*self.worker;
        match pending_command.take() {
            Some(ViewCommand::Capture(reply)) => drop(reply.send(self.capture_state(actor))),
            Some(ViewCommand::Restore(_, reply)) if reply.is_closed() => {}
            command @ Some(ViewCommand::Restore(..)) if self.is_restored => {
                pending_command.replace(command);
                signals.exit.replace(Some(ActorExit::Rebuild));
            }
            Some(ViewCommand::Restore(state, reply)) => {
                self.is_restored = true;
                let restore = || {
                    factory
                        .snapshots
                        .as_ref()
                        .zip(state)
                        .map(|(it, state)| (it.restore)(actor, state))
                };
                let result = catch_panic(restore).map(drop);
                // A panic may have left a part of the state in the actor.
                signals.exit.replace(result.is_err().then_some(ActorExit::Rebuild));
                let _ = reply.send(result);
            }
            None => {}
        }
    }

    fn capture_state(&self, actor: &A) -> Option<Result<CapturedState, String>> {
        let capture = self.worker.factory.snapshots.as_ref()?.capture;
        let positions: Vec<_> = self
            .worker
            .iter_states()
            .map(WorkerHandle::get_view_position)
            .collect::<Option<_>>()?;
        let (positions, counts): (_, Vec<u64>) = positions.into_iter().unzip();
        let encoder = catch_panic(|| capture(actor)).map_err(|cause| format!("save_state {cause}"));
        Some(encoder.map(|encoder| CapturedState {
            encoder,
            positions,
            applied_count: counts.iter().sum(),
        }))
    }
}

impl<A: Actor<Context = Context<A>>> ActorFuture<A> for ActorLoop<A> {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        context: &mut Context<A>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let this = self.get_mut();
        let worker = this.worker.clone();
        // The context may poll once more before the supervisor replaces the actor.
        if !this.is_exiting() && !worker.has_actor_started.replace(true) {
            worker.iter_states().for_each(|state| state.record_actor_start(true));
            // No message sees a new actor before the state that waits for it.
            this.run_pending_command(actor);
        }
        if this.is_exiting() {
            return Poll::Pending;
        }
        worker.mailbox.borrow_mut().poll(actor, context, task);

        if let Some(commands) = &mut *worker.commands.borrow_mut()
            && let command @ None = &mut *worker.pending_command.borrow_mut()
            && let Poll::Ready(received) = commands.poll_recv(task)
        {
            *command = received;
        }
        let has_command = worker.pending_command.borrow().is_some();
        if has_command || this.loops.len() > 1 {
            ready!(this.loops[worker.active_source.get()].poll_idle(task));
        }
        if has_command && !context.waiting() {
            this.run_pending_command(actor);
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        for _ in 0..this.loops.len() {
            worker.active_source.update(|index| (index + 1) % this.loops.len());
            let _ = this.loops[worker.active_source.get()].poll(actor, context, task);
            if worker.signals.running_since.get().is_some()
                || this.is_exiting()
                || context.waiting()
            {
                break;
            }
        }
        Poll::Pending
    }
}
