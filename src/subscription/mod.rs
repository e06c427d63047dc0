//! A handler together with the stream that it reads.

mod attempt;
mod context;
mod delivery;
mod dispatch;
pub mod keys;
pub mod macro_support;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) mod projection;
mod view;

use std::any::Any;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::Arc;

use actix::dev::ContextFut;
use actix::{Actor, Addr, Context, Handler, Supervised};
use cuestream_actors::runtime::Thread;
use cuestream_actors::worker::{ActorFactory, Source as WorkerSource};
use cuestream_actors::{Entry, HandlerKind, Settings, Subscription as RunningSubscription};
use futures_util::FutureExt;

use crate::codec::Decode;
use crate::stream::Source;
use crate::{HandlerOutcome, IntoOutcome, Notice, Options, RedisStream};
pub use attempt::Attempt;
pub(crate) use context::{HandlerContext, States};
pub use delivery::{Batch, Ctx, Delivery};
pub use dispatch::Function;
use dispatch::{Decoder, Dispatcher, HandlerMessage, call_handler, request_outcome};
use macro_support::Check;
pub use view::{SavedState, Snapshot};

/// Starts the workers of a running subscription, and returns their addresses.
type Launch<A> = Box<
    dyn Fn(
            &Arc<RunningSubscription>,
            Arc<HandlerContext>,
            &ActorFactory<A>,
            &[Thread],
        ) -> Vec<Addr<A>>
        + Send
        + Sync,
>;

/// Makes a running subscription a further source of a view's actor.
type Connect<A> =
    Box<dyn Fn(&RunningSubscription, Arc<HandlerContext>) -> WorkerSource<A> + Send + Sync>;

/// A handler of `T`, run by the actor `A`, with the stream and group that it reads.
///
/// It has every method of [`Options`]. Pass it to [`App::include`](crate::App::include).
#[must_use = "include it in an App"]
pub struct Subscription<T, A: Actor<Context = Context<A>> = Function> {
    source: Source,
    decoder: Arc<Decoder<T>>,
    actor_factory: ActorFactory<A>,
    launch: Launch<A>,
    added_sources: Vec<(Source, Connect<A>)>,
    checks: Vec<Check>,
}

impl<T: 'static> Subscription<T> {
    /// A closure that takes one entry at a time. `#[subscriber]` writes this for a function.
    pub fn function<F, Reply>(stream: RedisStream<impl Decode<T>>, handler: F) -> Self
    where
        F: Fn(Delivery<T>) -> Reply + Send + Sync + 'static,
        Reply: Future<Output: IntoOutcome> + 'static,
    {
        Self::from_function(stream, handler)
    }

    /// A closure that takes a batch at a time.
    pub fn batch_function<F, Reply>(stream: RedisStream<impl Decode<T>>, handler: F) -> Self
    where
        F: Fn(Batch<T>) -> Reply + Send + Sync + 'static,
        Reply: Future<Output: IntoOutcome> + 'static,
    {
        Self::from_function(stream, handler)
    }

    fn from_function<M: HandlerMessage<Value = T>, Reply: Future<Output: IntoOutcome> + 'static>(
        stream: RedisStream<impl Decode<T>>,
        handler: impl Fn(M) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let call = move |_: &mut Function, _: &mut Context<Function>, message: M| {
            handler(message).map(|output| Some(output.into_outcome()))
        };
        Self::new(stream, || Function(()), call)
    }

    #[doc(hidden)]
    pub fn with_checks(mut self, checks: &[Check]) -> Self {
        self.checks.extend(checks);
        self
    }
}

impl<T: 'static, A: Actor<Context = Context<A>>> Subscription<T, A> {
    /// An actor that takes one entry at a time. `factory` creates it, and recreates it after a
    /// panic. The next entry waits until the actor has replied, even if it replies asynchronously.
    pub fn actor(
        stream: RedisStream<impl Decode<T>>,
        factory: impl Fn() -> A + Send + Sync + 'static,
    ) -> Self
    where
        A: Handler<Delivery<T>>,
    {
        Self::new(stream, factory, request_outcome::<A, Delivery<T>>)
            .configure(|settings| settings.handler_kind.actor = true)
    }

    /// An actor that takes a batch at a time.
    pub fn batch_actor(
        stream: RedisStream<impl Decode<T>>,
        factory: impl Fn() -> A + Send + Sync + 'static,
    ) -> Self
    where
        A: Handler<Batch<T>>,
    {
        Self::new(stream, factory, request_outcome::<A, Batch<T>>)
            .configure(|settings| settings.handler_kind.actor = true)
    }

    fn new<
        M: HandlerMessage<Value = T>,
        Reply: Future<Output = Option<HandlerOutcome>> + 'static,
    >(
        stream: RedisStream<impl Decode<T>>,
        factory: impl Fn() -> A + Send + Sync + 'static,
        call: impl Fn(&mut A, &mut Context<A>, M) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let RedisStream { mut source, codec } = stream;
        source.settings.handler_kind.batch = M::IS_BATCH;
        let decoder =
            Arc::new(Decoder { codec: Box::new(codec), field: source.payload_field.clone() });
        let (shared_decoder, call) = (decoder.clone(), Arc::new(call));
        let launch: Launch<A> =
            Box::new(move |subscription, handler_context, actor_factory, threads| {
                let dispatcher = Dispatcher {
                    decoder: shared_decoder.clone(),
                    handler_context,
                    call: call.clone(),
                    marker: PhantomData,
                };
                subscription.start_workers(dispatcher, actor_factory, threads)
            });
        let (added_sources, checks) = Default::default();
        Self {
            source,
            decoder,
            actor_factory: ActorFactory::new(factory),
            launch,
            added_sources,
            checks,
        }
    }

    /// With several workers, runs entries with one key in order, and different keys in parallel.
    /// Retries then wait in place. Instances of a shared group do not coordinate; for that, add
    /// [`exclusive`](Options::exclusive) or [`partitions`](RedisStream::partitions).
    pub fn ordered_by<K: Hash>(mut self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        let (decoder, hasher) = (self.decoder.clone(), RandomState::new());
        self.actor_factory.compute_key = Some(Arc::new(move |entry: &Entry| {
            decoder.decode(entry).map_or(0, |value| hasher.hash_one(key(&value)))
        }));
        self.configure(|settings| settings.handler_kind.keyed = true)
    }

    /// Notifies the actor of each seek, and when it has caught up.
    pub fn notices(mut self) -> Self
    where
        A: Handler<Notice>,
    {
        self.actor_factory.notify = Some(call_handler::<A, Notice>);
        self.configure(|settings| settings.handler_kind.notices = true)
    }

    /// After a panic, keeps the actor as the panic left it, instead of creating a new one. Its
    /// futures are dropped, and `restarting` and `started` are called.
    pub fn keep_state(mut self) -> Self
    where
        A: Supervised,
    {
        self.actor_factory.restart = Some(ContextFut::restart);
        self.configure(|settings| settings.handler_kind.keeps_state = true)
    }

    pub(crate) fn erase(self) -> ErasedSubscription {
        let Self { source, actor_factory, launch, added_sources, checks, .. } = self;
        let (added_sources, connectors): (Vec<_>, Vec<_>) = added_sources.into_iter().unzip();
        let launch = move |parts: &[LaunchedSource], threads: &[Thread]| {
            let added = connectors.iter().zip(&parts[1..]);
            let added_sources =
                added.map(|(connect, (part, context))| connect(part, context.clone())).collect();
            let (subscription, handler_context) = &parts[0];
            let factory = ActorFactory { added_sources, ..actor_factory.clone() };
            let addresses =
                launch(subscription, handler_context.clone(), &factory, threads).into_iter();
            addresses.map(|address| Box::new(address) as AnyAddress).collect()
        };
        ErasedSubscription { source, added_sources, checks, launch: Arc::new(launch) }
    }
}

impl<T, A: Actor<Context = Context<A>>> Options for Subscription<T, A> {
    type Output = Self;

    fn configure(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.source.settings);
        self
    }
}

/// A [`Subscription`], or a `#[subscriber]` function.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a subscription",
    note = "put `#[subscriber(RedisStream::new(..).group(..))]` on the function, or write `Subscription::actor(stream, factory)`"
)]
pub trait IntoSubscription {
    /// What its entries decode to.
    type Value: 'static;
    /// The actor that runs it.
    type Actor: Actor<Context = Context<Self::Actor>>;

    /// The subscription.
    fn into_subscription(self) -> Subscription<Self::Value, Self::Actor>;
}

impl<T: 'static, A: Actor<Context = Context<A>>> IntoSubscription for Subscription<T, A> {
    type Value = T;
    type Actor = A;

    fn into_subscription(self) -> Self {
        self
    }
}

pub(crate) type AnyAddress = Box<dyn Any + Send + Sync>;
pub(crate) type LaunchedSource = (Arc<RunningSubscription>, Arc<HandlerContext>);
/// Takes the subscription's own source, and then the added ones.
type AnyLaunch = dyn Fn(&[LaunchedSource], &[Thread]) -> Vec<AnyAddress> + Send + Sync;

/// A type-erased subscription.
#[derive(Clone)]
pub(crate) struct ErasedSubscription {
    pub source: Source,
    pub added_sources: Vec<Source>,
    pub checks: Vec<Check>,
    pub launch: Arc<AnyLaunch>,
}

impl ErasedSubscription {
    /// Its own source, and then each added one with the view's group and options.
    pub fn list_sources(&self) -> Vec<Source> {
        let mut own = self.source.clone();
        if !self.added_sources.is_empty() {
            own.settings.view_sources =
                [&own].into_iter().chain(&self.added_sources).map(|it| it.key.clone()).collect();
        }
        let added = self.added_sources.iter().map(|added| {
            let handler_kind =
                HandlerKind { actor: own.settings.handler_kind.actor, ..HandlerKind::default() };
            let retention = added.settings.retention;
            let settings =
                Settings { handler_kind, batch_size: None, retention, ..own.settings.clone() };
            Source { group: own.group.clone(), settings, ..added.clone() }
        });
        [own.clone()].into_iter().chain(added).collect()
    }
}
