//! What a worker's supervisor and the loop inside its actor share. It outlives each actor.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use actix::dev::Mailbox;
use actix::dev::channel::AddressReceiver;
use actix::{Actor, Context};
use tokio::sync::{mpsc, watch};

use super::delivery_loop::ActorSignals;
use super::factory::ActorFactory;
use super::source::Source;
use crate::policy::Settings;
use crate::state::{ViewCommand, WorkerHandle};

/// What all workers of a subscription are started with.
#[derive(Clone)]
pub(crate) struct WorkerContext {
    pub settings: Arc<Settings>,
    /// Becomes true when the workers are to stop.
    pub stop: watch::Receiver<bool>,
}

pub(super) struct Worker<A: Actor<Context = Context<A>>> {
    pub context: WorkerContext,
    pub factory: ActorFactory<A>,
    /// The subscription's own source, and then those that were added to its view.
    pub sources: Vec<(Source<A>, WorkerHandle)>,
    /// The index of the source that delivered last.
    pub active_source: Cell<usize>,
    /// Owned here, so that the address and the queued messages outlive each actor.
    pub mailbox: RefCell<Mailbox<A>>,
    pub commands: RefCell<Option<mpsc::UnboundedReceiver<ViewCommand>>>,
    /// The command that waits for the running delivery, or for a new actor.
    pub pending_command: RefCell<Option<ViewCommand>>,
    /// Whether the current actor's loop has run.
    pub has_actor_started: Cell<bool>,
    pub signals: Rc<ActorSignals>,
}

impl<A: Actor<Context = Context<A>>> Worker<A> {
    pub fn new(
        context: WorkerContext,
        index: usize,
        source: Source<A>,
        factory: ActorFactory<A>,
        mailbox: AddressReceiver<A>,
        commands: Option<mpsc::UnboundedReceiver<ViewCommand>>,
    ) -> Rc<Self> {
        let sources = std::iter::once(&source).chain(&factory.added_sources);
        let sources = sources
            .map(|source| (source.clone(), WorkerHandle::new(source.get_state(), index)))
            .collect();
        let (mailbox, commands) = (RefCell::new(Mailbox::new(mailbox)), RefCell::new(commands));
        let (active_source, pending_command, has_actor_started, signals) = Default::default();
        Rc::new(Self {
            context,
            factory,
            sources,
            active_source,
            mailbox,
            commands,
            pending_command,
            has_actor_started,
            signals,
        })
    }

    pub fn iter_states(&self) -> impl Iterator<Item = &WorkerHandle> {
        self.sources.iter().map(|(_, state)| state)
    }
}
