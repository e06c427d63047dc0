//! Turning what an actor waits for into messages.
//!
//! An actor keeps its requests in flight and its timers as fields. It polls them in an order of
//! its choice, and each one that is ready becomes a message to its own handler.

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Instant;

use actix::dev::MessageResponse;
use actix::{Actor, ActorFuture, AsyncContext, Context, Handler, Message};
use futures_util::future::LocalBoxFuture;
use tokio::time::{Sleep, sleep_until};

/// An actor with inputs other than its mailbox.
pub(crate) trait PollInputs: Actor<Context = Context<Self>> {
    /// Handles the first input that is ready. It is called again after each message from any source.
    fn poll_inputs(
        &mut self,
        context: &mut Context<Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<()>;

    /// Call this from `started`.
    fn start_inputs(&self, context: &mut Context<Self>) {
        context.spawn(InputLoop);
    }

    /// Handles `message` at once, without the mailbox.
    fn dispatch<M: Message>(&mut self, message: M, context: &mut Context<Self>) -> Poll<()>
    where
        Self: Handler<M>,
    {
        self.handle(message, context).handle(context, None);
        Poll::Ready(())
    }
}

struct InputLoop;

impl<A: PollInputs> ActorFuture<A> for InputLoop {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        context: &mut Context<A>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        // The context polls this again once it has stopped waiting.
        while !context.waiting() {
            ready!(actor.poll_inputs(context, task));
        }
        Poll::Pending
    }
}

/// At most one operation in flight.
pub(crate) struct TaskSlot<T>(Option<LocalBoxFuture<'static, T>>);

impl<T> Default for TaskSlot<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> TaskSlot<T> {
    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    pub fn start(&mut self, operation: impl Future<Output = T> + 'static) {
        self.0 = Some(Box::pin(operation));
    }

    /// Pending while it is idle.
    pub fn poll(&mut self, task: &mut task::Context<'_>) -> Poll<T> {
        let Some(operation) = &mut self.0 else { return Poll::Pending };
        let output = ready!(operation.as_mut().poll(task));
        self.0 = None;
        Poll::Ready(output)
    }
}

/// A timer whose deadline is given each time it is polled.
#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Pending while there is no `deadline`.
    pub fn poll_deadline(
        &mut self,
        deadline: Option<Instant>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let Some(deadline) = deadline else { return Poll::Pending };
        // tokio rounds a deadline up to its next millisecond.
        if deadline <= Instant::now() {
            return Poll::Ready(());
        }
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline.into())));
        if sleep.deadline() != deadline.into() {
            sleep.as_mut().reset(deadline.into());
        }
        sleep.as_mut().poll(task)
    }
}
