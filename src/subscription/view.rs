//! What only views have: snapshots, and further sources.

use std::any::Any;
use std::error::Error;
use std::io::Read;
use std::marker::PhantomData;
use std::sync::Arc;

use actix::{Actor, Context, Handler};
use cuestream_actors::worker::{SnapshotFunctions, Source as WorkerSource};
use cuestream_actors::{
    DecodedState, SnapshotPolicy, StateDecoder, StateEncoder, Subscription as RunningSubscription,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Subscription;
use super::delivery::Delivery;
use super::dispatch::{Decoder, Dispatcher, request_outcome};
use crate::codec::Decode;
use crate::codec::state::{decode_state, encode_state};
use crate::{Options, RedisStream};

/// A view's actor whose state can be saved, so that a start replays only the entries after it.
///
/// Enable it with [`Subscription::snapshots`].
pub trait Snapshot {
    /// All that the entries have built up. It is stored as MessagePack, with field names.
    type State: Serialize + DeserializeOwned + Send + 'static;

    /// Raise it when `State` changes shape, or when the handler builds it differently.
    const VERSION: u32;

    /// Copies the state. This runs between two deliveries; serializing runs on another thread.
    fn save_state(&self) -> Self::State;

    /// Gives a saved state to a new actor, after its `started` and before its first delivery.
    fn restore_state(&mut self, state: Self::State);

    /// Converts the state of an older `VERSION`. After an error, which is the default, the view
    /// replays its whole stream instead.
    fn migrate_state(saved: SavedState<'_>) -> Result<Self::State, Box<dyn Error + Send + Sync>> {
        let _ = saved;
        Err("the actor has no migrate_state".into())
    }
}

/// The state in a snapshot of an older version; see [`Snapshot::migrate_state`].
pub struct SavedState<'a> {
    version: u32,
    reader: &'a mut dyn Read,
}

impl SavedState<'_> {
    /// The `VERSION` that saved it.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Reads it as `T`, which was that version's `State`.
    pub fn decode<T: DeserializeOwned>(self) -> Result<T, Box<dyn Error + Send + Sync>> {
        Ok(decode_state(self.reader)?)
    }
}

impl std::fmt::Debug for SavedState<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedState").field("version", &self.version).finish_non_exhaustive()
    }
}

fn capture<A: Snapshot>(actor: &A) -> StateEncoder {
    let state = actor.save_state();
    Box::new(move |writer| encode_state(&state, writer))
}

fn decode<A: Snapshot>(version: u32, reader: &mut dyn Read) -> Result<DecodedState, String> {
    let state = match version == A::VERSION {
        true => decode_state(reader)?,
        false => A::migrate_state(SavedState { version, reader }).map_err(|error| {
            format!("its VERSION is {version} and not {}, and {error}", A::VERSION)
        })?,
    };
    Ok(Box::<A::State>::new(state))
}

fn restore<A: Snapshot>(actor: &mut A, state: Box<dyn Any + Send>) {
    actor.restore_state(*state.downcast().expect("the state is from this actor's decoder"));
}

impl<T: 'static, A: Actor<Context = Context<A>>> Subscription<T, A> {
    /// Makes a [`view`](Options::view) save snapshots of its state. A start, and a restart after a
    /// panic, then restore the newest usable one and replay only what follows.
    pub fn snapshots(mut self, policy: SnapshotPolicy) -> Self
    where
        A: Snapshot,
    {
        let decoder = StateDecoder { version: A::VERSION, decode: decode::<A> };
        self.actor_factory.snapshots =
            Some(Arc::new(SnapshotFunctions { capture, restore, decoder }));
        self.configure(|settings| settings.snapshots = Some(policy))
    }

    /// Feeds a [`view`](Options::view) from `stream` too, one entry at a time. Order holds within
    /// each source, and not between them.
    ///
    /// Of `stream`, only the key, the format, the partitions and the retention are used; the group
    /// and the other options are the view's. All sources need the same number of partitions.
    pub fn add_source<U: 'static>(mut self, stream: RedisStream<impl Decode<U>>) -> Self
    where
        A: Handler<Delivery<U>>,
    {
        let RedisStream { source, codec } = stream;
        let decoder =
            Arc::new(Decoder { codec: Box::new(codec), field: source.payload_field.clone() });
        let connect =
            move |subscription: &RunningSubscription, handler_context| -> WorkerSource<A> {
                let call = Arc::new(request_outcome::<A, Delivery<U>>);
                subscription.create_source(Dispatcher {
                    decoder: decoder.clone(),
                    handler_context,
                    call,
                    marker: PhantomData,
                })
            };
        self.added_sources.push((source, Box::new(connect) as _));
        self
    }
}
