//! Workers: the user's actors, each under a supervisor that keeps its address across restarts.
//!
//! A function handler is an actor too, so both forms share all of this.

mod actor_loop;
mod delivery_loop;
mod dispatch;
mod factory;
mod shared;
mod source;
mod supervisor;

use actix::dev::channel;
use actix::{Actor, Addr, Context};
use tokio::sync::mpsc;

pub use dispatch::{Dispatch, KeyFunction, NotifyFunction};
pub use factory::{ActorFactory, RestartFunction, SnapshotFunctions};
pub(crate) use shared::WorkerContext;
pub use source::Source;

use crate::runtime::Thread;
use crate::state::ViewCommand;
use shared::Worker;

/// Starts the subscription's workers, distributed over `threads`, and returns their addresses. The
/// first takes `commands`.
pub(crate) fn start_workers<A: Actor<Context = Context<A>>>(
    context: &WorkerContext,
    source: &Source<A>,
    factory: &ActorFactory<A>,
    mut commands: Option<mpsc::UnboundedReceiver<ViewCommand>>,
    threads: &[Thread],
) -> Vec<Addr<A>> {
    let start_worker = |(index, thread): (usize, &Thread)| {
        let (sender, mailbox) = channel::channel(16);
        let (context, source, factory, commands) =
            (context.clone(), source.clone(), factory.clone(), commands.take());
        thread.spawn(move || {
            supervisor::supervise_worker(Worker::new(
                context, index, source, factory, mailbox, commands,
            ))
        });
        Addr::new(sender)
    };
    (0..context.settings.workers).zip(threads.iter().cycle()).map(start_worker).collect()
}
