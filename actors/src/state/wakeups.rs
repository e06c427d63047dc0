//! The tasks to wake once the lock is released.

use std::task::Waker;

#[derive(Default)]
pub(super) struct Wakeups {
    /// Tasks other than the workers that wait for a change.
    observers: Vec<Waker>,
    ready: Vec<Waker>,
}

impl Wakeups {
    pub fn add_observer(&mut self, waker: &Waker) {
        if !self.observers.iter().any(|observer| observer.will_wake(waker)) {
            self.observers.push(waker.clone());
        }
    }

    #[inline]
    pub fn wake_observers(&mut self) {
        if !self.observers.is_empty() {
            self.ready.append(&mut self.observers);
        }
    }

    pub fn wake(&mut self, wakers: impl Iterator<Item = Waker>) {
        self.ready.extend(wakers);
    }

    #[inline]
    pub fn take_ready(&mut self) -> Option<Vec<Waker>> {
        (!self.ready.is_empty()).then(|| std::mem::take(&mut self.ready))
    }
}
