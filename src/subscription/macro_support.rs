//! What `#[subscriber]` expands to. The traits' notes are its error messages.

use super::keys::{BatchKey, Key};
use super::{Batch, Ctx, Delivery, HandlerContext};

pub use cuestream_actors::Settings;

/// Fails with a message if the app cannot provide a handler's argument.
pub type Check = fn(&HandlerContext) -> Result<(), String>;

/// What a subscriber can take after its entry, from the message `M`.
#[diagnostic::on_unimplemented(
    message = "a subscriber cannot take `{Self}`",
    label = "after the entry, each argument is a `Ctx`",
    note = "write `Ctx(seeker): Ctx<keys::SeekHandle>`, or `Ctx(state): Ctx<keys::State<YourType>>`"
)]
pub trait Argument<M>: Sized {
    /// Run when the app starts.
    const CHECK: Check;

    /// Run for each delivery.
    fn take(message: &M) -> Self;
}

impl<T, K: Key> Argument<Delivery<T>> for Ctx<K> {
    const CHECK: Check = K::check;

    fn take(delivery: &Delivery<T>) -> Self {
        Self(K::read(&delivery.handler_context, std::slice::from_ref(&delivery.entry)))
    }
}

impl<T, K: BatchKey> Argument<Batch<T>> for Ctx<K> {
    const CHECK: Check = K::check;

    fn take(batch: &Batch<T>) -> Self {
        Self(K::read(&batch.handler_context, &batch.entries))
    }
}
