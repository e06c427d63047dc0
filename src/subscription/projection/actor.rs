//! The actor of one partition of a projection. It runs the checks, and a transaction for each batch.

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context};
use cuestream_actors::worker::Dispatch;
use cuestream_actors::{Entry, Subscription};
use futures_util::future::LocalBoxFuture;
use sqlx::Pool;

use super::check::run_checks;
use super::database::ProjectionDatabase;
use super::functions::{ApplyFunction, ResetFunction};
use super::state::ProjectionState;
use super::transaction::handle_batch;
use crate::HandlerOutcome;
use crate::subscription::dispatch::Decoder;
use crate::subscription::{Batch, HandlerContext};

/// The actor that a projection into `DB` runs in; see
/// [`Subscription::projection`](crate::Subscription::projection).
pub struct Projection<DB: ProjectionDatabase> {
    pool: Pool<DB>,
    on_reset: Option<Arc<dyn ResetFunction<DB>>>,
    /// Set before the actor starts.
    state: Option<Rc<ProjectionState<DB>>>,
}

impl<DB: ProjectionDatabase> Projection<DB> {
    pub(super) fn new(pool: Pool<DB>) -> Self {
        Self { pool, on_reset: None, state: None }
    }

    pub(super) fn with_reset(self, on_reset: Arc<dyn ResetFunction<DB>>) -> Self {
        Self { on_reset: Some(on_reset), ..self }
    }

    pub(super) fn assign_to(self, subscription: Arc<Subscription>) -> Self {
        let state = ProjectionState::new(subscription, self.pool.clone(), self.on_reset.clone());
        Self { state: Some(Rc::new(state)), ..self }
    }
}

impl<DB: ProjectionDatabase> Actor for Projection<DB> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if let Some(state) = self.state.clone() {
            context.spawn(actix::fut::wrap_future(async move { run_checks(&state).await }));
        }
    }
}

impl<DB: ProjectionDatabase> fmt::Debug for Projection<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projection").field("database", &DB::NAME).finish_non_exhaustive()
    }
}

/// Delivers entries only up to the first that cannot be decoded, so that those before it are
/// committed before it stops the app.
pub(super) struct ProjectionDispatcher<DB, T, F> {
    pub decoder: Arc<Decoder<T>>,
    pub handler_context: Arc<HandlerContext>,
    pub function: Arc<F>,
    pub marker: PhantomData<fn(DB)>,
}

impl<DB, T: 'static, F> Dispatch for ProjectionDispatcher<DB, T, F>
where
    DB: ProjectionDatabase,
    F: ApplyFunction<DB, T>,
{
    type Actor = Projection<DB>;
    /// The batch, and the number of entries in the delivery.
    type Message = (Batch<T>, usize);
    type Reply = LocalBoxFuture<'static, Option<HandlerOutcome>>;

    fn decode(
        &self,
        entries: &mut Vec<Entry>,
        undecodable: &mut Vec<(usize, String)>,
    ) -> Option<Self::Message> {
        let (mut entries, mut values) = (entries.split_off(0), Vec::new());
        for entry in &entries {
            match self.decoder.decode(entry) {
                Ok(value) => values.push(value),
                Err(_) if !values.is_empty() => break,
                Err(error) => {
                    undecodable.push((0, format!("it cannot be decoded: {error}")));
                    return None;
                }
            }
        }
        let delivery_len = entries.len();
        entries.truncate(values.len());
        Some((
            Batch { values, entries, handler_context: self.handler_context.clone() },
            delivery_len,
        ))
    }

    fn deliver(
        &self,
        actor: &mut Self::Actor,
        _: &mut Context<Self::Actor>,
        (batch, delivery_len): Self::Message,
    ) -> Self::Reply {
        let (state, function) = (actor.state.clone(), self.function.clone());
        Box::pin(async move { Some(handle_batch(&*state?, &*function, batch, delivery_len).await) })
    }
}
