//! The supervisor of one worker. It replaces the actor after a crash or a timeout.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use actix::dev::{AsyncContextParts, ContextFut, ContextParts, Mailbox};
use actix::{Actor, Addr, AsyncContext, Context};
use tokio::time::sleep;

use super::actor_loop::ActorLoop;
use super::delivery_loop::ActorExit;
use super::shared::Worker;
use crate::runtime::{SupervisedActor, Timer, catch_panic};

/// An actor, with a sender to its context's own mailbox, without which actix does not restart it.
type RunningActor<A> = (SupervisedActor<A>, Addr<A>);

pub(super) async fn supervise_worker<A: Actor<Context = Context<A>>>(worker: Rc<Worker<A>>) {
    let mut stop = worker.context.stop.clone();
    tokio::select! {
        biased;
        () = run_actors(&worker) => {}
        _ = stop.wait_for(|is_stopped| *is_stopped) => {}
    }
}

async fn run_actors<A: Actor<Context = Context<A>>>(worker: &Rc<Worker<A>>) {
    let mut retained = None;
    loop {
        worker.has_actor_started.set(false);
        let cause = match catch_panic(|| start_actor(worker, retained.take())) {
            Ok((mut actor, sender)) => match wait_for_exit(worker, &mut actor).await {
                ActorExit::Rebuild => {
                    // An actor that refuses to stop is polled as it is dropped, with its loop.
                    worker.signals.exit.replace(Some(ActorExit::Rebuild));
                    drop(actor);
                    worker.signals.exit.replace(None);
                    continue;
                }
                ActorExit::Crash(cause) => {
                    actor.terminate();
                    if let Some((restart, context)) =
                        worker.factory.restart.zip(actor.get_context())
                        && catch_panic(|| restart(context)) == Ok(true)
                    {
                        retained = Some((actor, sender));
                    }
                    cause
                }
            },
            Err(cause) => format!("its factory {cause}"),
        };
        if !worker.has_actor_started.get() {
            worker.iter_states().for_each(|state| state.record_actor_start(false));
        }
        worker.signals.running_since.set(None);
        let (active_source, mut delay) = (worker.active_source.get(), None);
        for (index, state) in worker.iter_states().enumerate() {
            match index == active_source {
                true => delay = state.record_crash(&cause),
                false => state.record_peer_crash(),
            }
        }
        match delay {
            Some(delay) => sleep(delay).await,
            None => return,
        }
    }
}

fn start_actor<A: Actor<Context = Context<A>>>(
    worker: &Rc<Worker<A>>,
    retained: Option<RunningActor<A>>,
) -> RunningActor<A> {
    let (mut actor, sender) = retained.unwrap_or_else(|| {
        let mut context = Context::new();
        *context.parts() = ContextParts::new(worker.mailbox.borrow().sender_producer());
        let unused_mailbox = Mailbox::default();
        let sender = unused_mailbox.address();
        (
            SupervisedActor::new(ContextFut::new(
                context,
                (worker.factory.create_actor)(),
                unused_mailbox,
            )),
            sender,
        )
    });
    if let Some(context) = actor.get_context() {
        context.ctx().spawn(ActorLoop::new(worker.clone()));
    }
    (actor, sender)
}

/// Polls the actor until it must be replaced. The timeout is kept here, outside the context, as an
/// `AtomicResponse` blocks everything inside it.
async fn wait_for_exit<A: Actor<Context = Context<A>>>(
    worker: &Worker<A>,
    actor: &mut SupervisedActor<A>,
) -> ActorExit {
    let mut timer = Timer::default();
    poll_fn(|task| {
        let stopped = Pin::new(&mut *actor).poll(task);
        if let Some(exit) = worker.signals.exit.take() {
            return Poll::Ready(exit);
        }
        if let Poll::Ready(panic) = stopped {
            return Poll::Ready(ActorExit::Crash(panic.unwrap_or_else(|| "stopped itself".into())));
        }
        let Some(timeout) = worker.context.settings.timeout else { return Poll::Pending };
        ready!(
            timer.poll_deadline(
                worker.signals.running_since.get().map(|since| since + timeout),
                task
            )
        );
        Poll::Ready(ActorExit::Crash(format!("timed out after {timeout:?}")))
    })
    .await
}
