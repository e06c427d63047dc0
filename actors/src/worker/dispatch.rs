//! What a worker needs to know about the user's handler.

use std::sync::Arc;

use actix::{Actor, Context};
use tokio::sync::oneshot;

use crate::telemetry::Notice;
use crate::types::{Entry, HandlerOutcome};

/// How entries become a call to one kind of handler.
pub trait Dispatch: Send + Sync + 'static {
    /// The actor that handles them.
    type Actor: Actor<Context = Context<Self::Actor>>;
    /// What it is called with.
    type Message;
    /// Its outcome; `None` if it dropped the reply.
    type Reply: Future<Output = Option<HandlerOutcome>> + 'static;

    /// Empties `entries` into a message. Those that cannot be decoded are omitted, and listed in
    /// `undecodable` by index and cause. `None` if no entry is left.
    fn decode(
        &self,
        entries: &mut Vec<Entry>,
        undecodable: &mut Vec<(usize, String)>,
    ) -> Option<Self::Message>;

    /// Calls the handler.
    fn deliver(
        &self,
        actor: &mut Self::Actor,
        context: &mut Context<Self::Actor>,
        message: Self::Message,
    ) -> Self::Reply;
}

/// Returns the hash of an entry's ordering key.
pub type KeyFunction = Arc<dyn Fn(&Entry) -> u64 + Send + Sync>;
/// Sends an actor a notice. The receiver resolves when the actor has handled it.
pub type NotifyFunction<A> = fn(&mut A, &mut Context<A>, Notice) -> oneshot::Receiver<()>;
