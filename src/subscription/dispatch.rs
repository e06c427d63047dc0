//! Decodes entries and dispatches them to function and actor handlers.

use std::any::Any;
use std::future::ready;
use std::marker::PhantomData;
use std::mem::replace;
use std::sync::Arc;

use actix::dev::MessageResponse;
use actix::{Actor, Context, Handler, Message};
use cuestream_actors::worker::Dispatch;
use cuestream_actors::{Entry, Fields};
use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::sync::oneshot;
use tokio::task::futures::TaskLocalFuture;

use super::{Batch, Delivery, HandlerContext};
use crate::codec::trace;
use crate::codec::{CodecError, Decode};
use crate::{HandlerOutcome, RawEntry};

/// The actor that a function handler runs in. It has no state.
#[derive(Debug)]
pub struct Function(pub(crate) ());

impl Actor for Function {
    type Context = Context<Self>;
}

impl actix::Supervised for Function {}

/// A stream's codec, with its payload field.
pub(crate) struct Decoder<T> {
    pub codec: Box<dyn Decode<T>>,
    pub field: Option<String>,
}

impl<T: 'static> Decoder<T> {
    pub fn decode(&self, entry: &Entry) -> Result<T, CodecError> {
        self.codec.decode_entry(&RawEntry(entry.fields.clone()), self.field.as_deref())
    }
}

/// A [`Delivery`] or a [`Batch`].
pub(crate) trait HandlerMessage: Sized + 'static {
    type Value: 'static;
    const IS_BATCH: bool;

    /// Empties `entries`, and keeps those for which `decode` returns a value. `None` if none is left.
    fn from_entries(
        entries: &mut Vec<Entry>,
        decode: impl FnMut(&Entry) -> Option<Self::Value>,
        handler_context: &Arc<HandlerContext>,
    ) -> Option<Self>;

    fn entries(&self) -> &[Entry];
}

impl<T: 'static> HandlerMessage for Delivery<T> {
    type Value = T;
    const IS_BATCH: bool = false;

    #[inline]
    fn from_entries(
        entries: &mut Vec<Entry>,
        mut decode: impl FnMut(&Entry) -> Option<T>,
        handler_context: &Arc<HandlerContext>,
    ) -> Option<Self> {
        let entry = entries.pop()?;
        Some(Self { value: decode(&entry)?, entry, handler_context: handler_context.clone() })
    }

    fn entries(&self) -> &[Entry] {
        std::slice::from_ref(&self.entry)
    }
}

impl<T: 'static> HandlerMessage for Batch<T> {
    type Value = T;
    const IS_BATCH: bool = true;

    fn from_entries(
        entries: &mut Vec<Entry>,
        mut decode: impl FnMut(&Entry) -> Option<T>,
        handler_context: &Arc<HandlerContext>,
    ) -> Option<Self> {
        let mut values = Vec::with_capacity(entries.len());
        entries.retain(|entry| decode(entry).map(|value| values.push(value)).is_some());
        let entries = entries.split_off(0);
        (!values.is_empty()).then(|| Self {
            values,
            entries,
            handler_context: handler_context.clone(),
        })
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }
}

/// Decodes entries into an `M`, and passes that to `call` with the actor `A`.
pub(crate) struct Dispatcher<M: HandlerMessage, A, F> {
    pub decoder: Arc<Decoder<M::Value>>,
    pub handler_context: Arc<HandlerContext>,
    pub call: Arc<F>,
    pub marker: PhantomData<fn(M, A)>,
}

impl<M, A, F, Reply> Dispatch for Dispatcher<M, A, F>
where
    M: HandlerMessage,
    A: Actor<Context = Context<A>>,
    F: Fn(&mut A, &mut Context<A>, M) -> Reply + Send + Sync + 'static,
    Reply: Future<Output = Option<HandlerOutcome>> + 'static,
{
    type Actor = A;
    type Message = M;
    type Reply = Either<Reply, TaskLocalFuture<Fields, Reply>>;

    #[inline]
    fn decode(
        &self,
        entries: &mut Vec<Entry>,
        undecodable: &mut Vec<(usize, String)>,
    ) -> Option<M> {
        let mut indexes = 0..;
        let decode = |entry: &Entry| {
            let index = indexes.next()?;
            let record_error =
                |error| undecodable.push((index, format!("it cannot be decoded: {error}")));
            self.decoder.decode(entry).map_err(record_error).ok()
        };
        M::from_entries(entries, decode, &self.handler_context)
    }

    #[inline]
    fn deliver(&self, actor: &mut A, context: &mut Context<A>, message: M) -> Self::Reply {
        // A batch's entries belong to many traces, so a publish cannot be attributed to one.
        let parent = match message.entries() {
            [entry] if trace::is_traced(&entry.fields) => entry.fields.clone(),
            _ => return Either::Left((self.call)(actor, context, message)),
        };
        let reply = trace::CURRENT_PARENT
            .sync_scope(parent.clone(), || (self.call)(actor, context, message));
        Either::Right(trace::CURRENT_PARENT.scope(parent, reply))
    }
}

/// Calls an actor's handler as its mailbox would.
pub(crate) fn call_handler<A, M>(
    actor: &mut A,
    context: &mut Context<A>,
    message: M,
) -> oneshot::Receiver<M::Result>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message,
{
    await_response(actor.handle(message, context), context)
}

/// As [`call_handler`], for an outcome. One that the handler returns synchronously needs no channel.
pub(crate) fn request_outcome<A, M>(
    actor: &mut A,
    context: &mut Context<A>,
    message: M,
) -> impl Future<Output = Option<HandlerOutcome>> + use<A, M>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result = HandlerOutcome> + 'static,
{
    let mut response = actor.handle(message, context);
    match <dyn Any>::downcast_mut(&mut response) {
        Some(outcome) => Either::Left(ready(Some(replace(outcome, HandlerOutcome::ack())))),
        None => Either::Right(await_response::<A, M>(response, context).map(Result::ok)),
    }
}

fn await_response<A: Actor, M: Message>(
    response: impl MessageResponse<A, M>,
    context: &mut A::Context,
) -> oneshot::Receiver<M::Result> {
    let (sender, receiver) = oneshot::channel();
    response.handle(context, Some(sender));
    receiver
}
