//! What every delivery of a subscription can access.

use std::any::Any;
use std::sync::Arc;

use crate::{RedisPool, SeekHandle};

/// What every delivery of one subscription can access.
#[derive(Debug)]
pub struct HandlerContext {
    pub(crate) seeker: SeekHandle,
    pub(crate) pool: RedisPool,
    pub(crate) state: States,
}

/// An app's shared values, one of each type. There are few, so a list is faster than a hash map.
#[derive(Clone, Debug, Default)]
pub(crate) struct States(Vec<Arc<dyn Any + Send + Sync>>);

impl States {
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.0.retain(|other| !other.is::<T>());
        self.0.push(Arc::new(value));
    }

    pub fn get<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.0.iter().find(|value| value.is::<T>())?.clone().downcast().ok()
    }
}
