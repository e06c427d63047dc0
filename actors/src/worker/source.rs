//! One stream that feeds an actor, with its entry type erased.

use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Context};

use super::delivery_loop::{ActorSignals, DeliveryLoop, LoopConfig, PollDeliveries};
use super::dispatch::{Dispatch, KeyFunction, NotifyFunction};
use crate::state::{SharedState, WorkerHandle};
use crate::types::GroupId;

type CreateLoop<A> = dyn Fn(LoopConfig<A>) -> Box<dyn PollDeliveries<A>> + Send + Sync;

/// A subscription's entries, as a worker for the actor `A` takes them.
pub struct Source<A: Actor<Context = Context<A>>> {
    group: GroupId,
    state: SharedState,
    create_loop: Arc<CreateLoop<A>>,
}

impl<A: Actor<Context = Context<A>>> Source<A> {
    pub(crate) fn new(
        group: GroupId,
        state: SharedState,
        dispatch: impl Dispatch<Actor = A>,
    ) -> Self {
        let dispatch = Arc::new(dispatch);
        Self {
            group,
            state,
            create_loop: Arc::new(move |config| {
                Box::new(DeliveryLoop::new(config, dispatch.clone()))
            }),
        }
    }

    pub(crate) fn get_state(&self) -> &SharedState {
        &self.state
    }

    pub(super) fn create_loop(
        &self,
        state: WorkerHandle,
        signals: Rc<ActorSignals>,
        (compute_key, notify): (Option<KeyFunction>, Option<NotifyFunction<A>>),
    ) -> Box<dyn PollDeliveries<A>> {
        (self.create_loop)(LoopConfig {
            group: self.group.clone(),
            state,
            signals,
            compute_key,
            notify,
        })
    }
}

impl<A: Actor<Context = Context<A>>> Clone for Source<A> {
    fn clone(&self) -> Self {
        Self {
            group: self.group.clone(),
            state: self.state.clone(),
            create_loop: self.create_loop.clone(),
        }
    }
}
