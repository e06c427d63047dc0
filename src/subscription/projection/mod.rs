//! Projections: handlers that apply each entry to a SQL database exactly once.
//!
//! `transaction` applies a batch together with its row of `checkpoint`, once `continuity` has shown
//! that no entry lies between them. `check` makes the group follow the row, and runs resets.

mod actor;
mod check;
mod checkpoint;
mod continuity;
mod database;
mod failure;
mod functions;
mod state;
mod transaction;

use std::error::Error;
use std::marker::PhantomData;
use std::sync::Arc;

use cuestream_actors::runtime::Thread;
use cuestream_actors::store::ProjectionKind;
use cuestream_actors::worker::ActorFactory;
use sqlx::Pool;

pub use actor::Projection;
use actor::ProjectionDispatcher;
pub use checkpoint::CHECKPOINT_TABLE_DDL;
pub use database::ProjectionDatabase;
use functions::{ApplyFunction, BatchFunction, EntryFunction};

use super::dispatch::Decoder;
use super::{Batch, Delivery, Launch, Subscription};
use crate::codec::Decode;
use crate::{Options, RedisStream};

impl<T: 'static, DB: ProjectionDatabase> Subscription<T, Projection<DB>> {
    /// Applies each entry to the database of `pool` exactly once, in stream order.
    ///
    /// `function` runs in a transaction that also stores the projection's checkpoint, and that many
    /// entries may share. It must not end the transaction. After a rollback it is called again with
    /// the same entry, so only what it does through its connection happens exactly once.
    pub fn projection<F, E>(
        stream: RedisStream<impl Decode<T>>,
        pool: Pool<DB>,
        function: F,
    ) -> Self
    where
        F: AsyncFn(&mut DB::Connection, Delivery<T>) -> Result<(), E> + Send + Sync + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self::from_apply_function(stream, pool, EntryFunction(function))
    }

    /// As [`projection`](Self::projection), with one call of `function` for each transaction.
    pub fn batch_projection<F, E>(
        stream: RedisStream<impl Decode<T>>,
        pool: Pool<DB>,
        function: F,
    ) -> Self
    where
        F: AsyncFn(&mut DB::Connection, Batch<T>) -> Result<(), E> + Send + Sync + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self::from_apply_function(stream, pool, BatchFunction(function))
    }

    /// Allows a seek to the beginning. `function` must empty the projection's tables, for all
    /// partitions. It runs once, in the transaction that resets the checkpoints.
    pub fn on_reset<F, E>(mut self, function: F) -> Self
    where
        F: AsyncFn(&mut DB::Connection) -> Result<(), E> + Send + Sync + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let (create_actor, on_reset) = (self.actor_factory.create_actor, Arc::new(function));
        self.actor_factory.create_actor =
            Arc::new(move || create_actor().with_reset(on_reset.clone()));
        self.configure(|settings| {
            settings.handler_kind.projection = Some(ProjectionKind::Resettable)
        })
    }

    fn from_apply_function(
        stream: RedisStream<impl Decode<T>>,
        pool: Pool<DB>,
        function: impl ApplyFunction<DB, T>,
    ) -> Self {
        let RedisStream { mut source, codec } = stream;
        source.settings.handler_kind.batch = true;
        source.settings.handler_kind.projection = Some(ProjectionKind::AppendOnly);
        let decoder =
            Arc::new(Decoder { codec: Box::new(codec), field: source.payload_field.clone() });
        let (shared_decoder, function, shared_pool) =
            (decoder.clone(), Arc::new(function), pool.clone());
        let launch: Launch<Projection<DB>> =
            Box::new(move |subscription, handler_context, factory, threads| {
                keep_threads_until_closed(threads, &shared_pool);
                let (decoder, function) = (shared_decoder.clone(), function.clone());
                let dispatcher = ProjectionDispatcher {
                    decoder,
                    handler_context,
                    function,
                    marker: PhantomData,
                };
                let (create_actor, running) = (factory.create_actor.clone(), subscription.clone());
                let create_actor = Arc::new(move || create_actor().assign_to(running.clone()));
                subscription.start_workers(
                    dispatcher,
                    &ActorFactory { create_actor, ..factory.clone() },
                    threads,
                )
            });
        let actor_factory = ActorFactory::new(move || Projection::new(pool.clone()));
        let (added_sources, checks) = Default::default();
        Self { source, decoder, actor_factory, launch, added_sources, checks }
    }
}

/// A connection works only while the runtime that opened it runs, and the application may use
/// `pool` after the app has stopped. This holds no reference to `pool`.
fn keep_threads_until_closed<DB: ProjectionDatabase>(threads: &[Thread], pool: &Pool<DB>) {
    for thread in threads {
        let (handle, closed) = (thread.clone(), pool.close_event());
        thread.spawn(async move || {
            closed.await;
            drop(handle);
        });
    }
}
