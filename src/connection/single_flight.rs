//! A cached value whose concurrent callers share one attempt to create it.

use std::sync::Arc;

use cuestream_actors::runtime;
use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::failure::Failure;

/// The last value that was created, and the attempt that is in progress, if any.
pub(super) struct SingleFlight<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    value: Option<T>,
    attempt: Option<Shared<oneshot::Receiver<Result<T, Failure>>>>,
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { value: None, attempt: None })))
    }
}

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    pub fn get(&self) -> Option<T> {
        self.0.lock().value.clone()
    }

    /// Returns the value if `is_usable`, and otherwise the result of the attempt in progress or of a
    /// new one. An attempt starts at once on the shared thread, and completes even with no waiter.
    pub fn get_or_init<U, F>(
        &self,
        is_usable: U,
        create: F,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, U, F>
    where
        U: FnOnce(&T) -> bool,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let mut state = self.0.lock();
        let value = state.value.clone().filter(is_usable);
        let value_or_attempt = value.ok_or_else(|| {
            state.attempt.get_or_insert_with(|| self.start_attempt(create).shared()).clone()
        });
        async move {
            match value_or_attempt {
                Ok(value) => Ok(value),
                Err(attempt) => attempt.await.unwrap_or_else(|_| {
                    Err(Failure::unreachable("the attempt to connect to Redis panicked"))
                }),
            }
        }
    }

    fn start_attempt(
        &self,
        create: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, Failure>> {
        let (state, (sender, receiver)) = (self.0.clone(), oneshot::channel());
        runtime::shared().spawn(move || async move {
            // Caught so that the attempt is cleared, and the next caller starts another.
            let result = std::panic::AssertUnwindSafe(create).catch_unwind().await;
            let mut state = state.lock();
            state.attempt = None;
            if let Ok(result) = result {
                state.value = result.as_ref().ok().cloned().or(state.value.take());
                let _ = sender.send(result);
            }
        });
        receiver
    }
}
