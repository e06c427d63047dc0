//! How a subscription's actors are created, and what they support apart from deliveries.

use std::sync::Arc;

use actix::dev::ContextFut;
use actix::{Actor, Context};

use super::dispatch::{KeyFunction, NotifyFunction};
use super::source::Source;
use crate::types::{DecodedState, StateDecoder, StateEncoder};

/// How the state of a view's actor is saved and restored.
pub struct SnapshotFunctions<A> {
    /// Copies the actor's state.
    pub capture: fn(&A) -> StateEncoder,
    /// Gives the actor a state that `decoder` has returned.
    pub restore: fn(&mut A, DecodedState),
    /// Reads a state.
    pub decoder: StateDecoder,
}

/// Restarts a context with the same actor.
pub type RestartFunction<A> = fn(&mut ContextFut<A, Context<A>>) -> bool;

/// How a subscription's actors are created, and what they support apart from deliveries.
pub struct ActorFactory<A: Actor<Context = Context<A>>> {
    /// Creates an actor with fresh state.
    pub create_actor: Arc<dyn Fn() -> A + Send + Sync>,
    /// Set if entries are ordered by key.
    pub compute_key: Option<KeyFunction>,
    /// Set if the actor takes notices.
    pub notify: Option<NotifyFunction<A>>,
    /// Set if the actor keeps its state after a panic.
    pub restart: Option<RestartFunction<A>>,
    /// Set if the actor has snapshots.
    pub snapshots: Option<Arc<SnapshotFunctions<A>>>,
    /// The further sources of a view.
    pub added_sources: Vec<Source<A>>,
}

impl<A: Actor<Context = Context<A>>> ActorFactory<A> {
    /// A factory of actors that take only deliveries.
    pub fn new(create_actor: impl Fn() -> A + Send + Sync + 'static) -> Self {
        let (compute_key, notify, restart, snapshots, added_sources) = Default::default();
        Self {
            create_actor: Arc::new(create_actor),
            compute_key,
            notify,
            restart,
            snapshots,
            added_sources,
        }
    }
}

impl<A: Actor<Context = Context<A>>> Clone for ActorFactory<A> {
    fn clone(&self) -> Self {
        Self {
            create_actor: self.create_actor.clone(),
            compute_key: self.compute_key.clone(),
            snapshots: self.snapshots.clone(),
            added_sources: self.added_sources.clone(),
            ..*self
        }
    }
}
