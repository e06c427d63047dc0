//! The context values that a handler can access in addition to its entry.
//!
//! A function takes a key as an argument, `Ctx(id): Ctx<keys::EntryId>`. An actor reads it from its
//! delivery or batch, `delivery.context(keys::EntryId)`.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;

use cuestream_actors::Entry;

use super::HandlerContext;
use crate::RedisGroupPosition;

/// The key of a context value. All the keys are in this module.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a context key",
    note = "write a key from `cuestream::keys`, such as `Ctx<keys::SeekHandle>`, or `Ctx<keys::State<{Self}>>` for your own state"
)]
pub trait Key {
    /// The type of the value.
    type Value;

    /// `entries` is never empty.
    #[doc(hidden)]
    fn read(handler_context: &HandlerContext, entries: &[Entry]) -> Self::Value;

    /// Fails with a message if the app cannot provide this key's value.
    #[doc(hidden)]
    fn check(_: &HandlerContext) -> Result<(), String> {
        Ok(())
    }
}

/// A key that has one value for a whole batch.
#[diagnostic::on_unimplemented(
    message = "a batch has a `{Self}` for each of its entries",
    note = "write `keys::Each<{Self}>`, which gives a `Vec` in the batch's order"
)]
pub trait BatchKey: Key {}

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident: $value:ty = |$handler_context:pat, $entries:pat_param| $read:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Key for $name {
            type Value = $value;

            fn read($handler_context: &HandlerContext, $entries: &[Entry]) -> $value {
                $read
            }
        }
    )*};
}

keys! {
    /// The group's cursor.
    SeekHandle: crate::SeekHandle = |handler_context, _| handler_context.seeker.clone();
    /// A connection for the handler's own commands.
    RedisPool: crate::RedisPool = |handler_context, _| handler_context.pool.clone();
    /// The position that delivers this entry again, and then those after it in order; for a batch,
    /// its earliest entry. A seek to it only rewinds, and is refused if another has skipped the
    /// entry since.
    Position: RedisGroupPosition = |_, entries| {
        entries.iter().min_by_key(|entry| entry.id).unwrap_or(&entries[0]).position()
    };
    /// The entry's id. A retry keeps it, so it serves as an idempotency key.
    EntryId: crate::EntryId = |_, entries| entries[0].id;
    /// The entry's headers.
    Headers: crate::Headers = |_, entries| crate::Headers(entries[0].fields.clone());
    /// Whether this group had handled the entry before a seek brought it back; in doubt, false. In
    /// a view, it is true until the view has caught up.
    IsReplay: bool = |_, entries| entries[0].is_replay;
    /// The entry's retry and delivery counts.
    Attempt: crate::Attempt = |_, entries| {
        crate::Attempt { retries: entries[0].failures, deliveries: entries[0].deliveries }
    };
}

impl BatchKey for SeekHandle {}
impl BatchKey for RedisPool {}
impl BatchKey for Position {}

/// The value of `T` that was given to [`App::state`](crate::App::state).
///
/// A function that requests state which the app does not have prevents the app from starting. An
/// actor that does so panics.
#[derive(Debug)]
pub struct State<T>(PhantomData<fn() -> T>);

impl<T> State<T> {
    /// The key, for [`Delivery::context`](crate::Delivery::context).
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self::new()
    }
}

fn get_state<T: Send + Sync + 'static>(handler_context: &HandlerContext) -> Result<Arc<T>, String> {
    handler_context.state.get().ok_or_else(|| {
        format!(
            "its handler asks for State<{}>; give the app one with .state(..)",
            type_name::<T>()
        )
    })
}

impl<T: Send + Sync + 'static> Key for State<T> {
    type Value = Arc<T>;

    fn read(handler_context: &HandlerContext, _: &[Entry]) -> Arc<T> {
        get_state(handler_context).unwrap_or_else(|message| panic!("{message}"))
    }

    fn check(handler_context: &HandlerContext) -> Result<(), String> {
        get_state::<T>(handler_context).map(drop)
    }
}

impl<T: Send + Sync + 'static> BatchKey for State<T> {}

/// Another key's value for each entry of a batch, in the batch's order.
#[derive(Clone, Copy, Debug)]
pub struct Each<K>(pub K);

impl<K: Key> Key for Each<K> {
    type Value = Vec<K::Value>;

    fn read(handler_context: &HandlerContext, entries: &[Entry]) -> Self::Value {
        entries.chunks(1).map(|entry| K::read(handler_context, entry)).collect()
    }

    fn check(handler_context: &HandlerContext) -> Result<(), String> {
        K::check(handler_context)
    }
}

impl<K: Key> BatchKey for Each<K> {}
