//! The messages that handlers take.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cuestream_actors::Entry;

use super::HandlerContext;
use super::keys::{BatchKey, Key};
use crate::HandlerOutcome;

/// One decoded entry. It dereferences to the value.
#[derive(Debug)]
pub struct Delivery<T> {
    pub(super) value: T,
    pub(super) entry: Entry,
    pub(super) handler_context: Arc<HandlerContext>,
}

impl<T> Delivery<T> {
    /// Looks up one of the [`keys`](crate::keys).
    pub fn context<K: Key>(&self, _key: K) -> K::Value {
        K::read(&self.handler_context, std::slice::from_ref(&self.entry))
    }

    /// The value.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T> Deref for Delivery<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Delivery<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> actix::Message for Delivery<T> {
    type Result = HandlerOutcome;
}

/// Decoded entries, at least one, in the order of delivery. It dereferences to a slice.
///
/// Return one outcome for all, or [`HandlerOutcome::each`]. If the whole batch is retried or
/// rejected, or panics, it is redelivered in halves, until the failing entry is isolated.
#[derive(Debug)]
pub struct Batch<T> {
    pub(super) values: Vec<T>,
    pub(super) entries: Vec<Entry>,
    pub(super) handler_context: Arc<HandlerContext>,
}

impl<T> Batch<T> {
    /// Looks up one of the [`keys`](crate::keys).
    pub fn context<K: BatchKey>(&self, _key: K) -> K::Value {
        K::read(&self.handler_context, &self.entries)
    }

    /// The values.
    pub fn into_inner(self) -> Vec<T> {
        self.values
    }
}

impl<T> Deref for Batch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> actix::Message for Batch<T> {
    type Result = HandlerOutcome;
}

/// An argument of a `#[subscriber]` function that looks up one of the [`keys`](crate::keys).
pub struct Ctx<K: Key>(pub K::Value);
