//! Running actors so that a panic is an event and not the end.
//!
//! actix's own `Supervisor` does not survive a panic, so contexts are driven by hand here.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{self, Poll};

use actix::dev::ContextFut;
use actix::{Actor, ActorContext, Context};

/// Runs `work`, and returns the message of its panic if there is one.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| describe_panic(&*panic))
}

pub(crate) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panicked: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"))
}

/// One run of an actor. It resolves when the actor stops, with the text of a panic if that was
/// why. Dropping it stops the actor.
pub(crate) struct SupervisedActor<A: Actor<Context = Context<A>>> {
    context: Option<ContextFut<A, Context<A>>>,
    terminates_on_drop: bool,
}

impl<A: Actor<Context = Context<A>>> SupervisedActor<A> {
    pub fn new(context: ContextFut<A, Context<A>>) -> Self {
        Self { context: Some(context), terminates_on_drop: false }
    }

    /// As [`new`](Self::new), for an actor that must handle nothing more once it is dropped.
    pub fn terminate_on_drop(context: ContextFut<A, Context<A>>) -> Self {
        Self { context: Some(context), terminates_on_drop: true }
    }

    pub fn get_context(&mut self) -> Option<&mut ContextFut<A, Context<A>>> {
        self.context.as_mut()
    }

    /// Keeps the drop from polling the actor again, which would run its code on broken state.
    pub fn terminate(&mut self) {
        if let Some(context) = &mut self.context {
            context.ctx().terminate();
        }
    }
}

impl<A: Actor<Context = Context<A>>> Future for SupervisedActor<A> {
    type Output = Option<String>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<String>> {
        let Some(context) = &mut self.context else { return Poll::Ready(None) };
        match catch_panic(|| Pin::new(context).poll(task)) {
            Ok(poll) => poll.map(|()| None),
            Err(cause) => {
                self.terminate();
                Poll::Ready(Some(cause))
            }
        }
    }
}

impl<A: Actor<Context = Context<A>>> Drop for SupervisedActor<A> {
    fn drop(&mut self) {
        if self.terminates_on_drop {
            self.terminate();
        }
        let context = self.context.take();
        if let Err(cause) = catch_panic(|| drop(context)) {
            tracing::error!(cause, "an actor panicked while it was stopping");
        }
    }
}
