//! The subscriptions of one process, which are all suspended during an isolated delivery.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard as AsyncMutexGuard};

use crate::state::gate::ShutdownStage;
use crate::state::{SharedState, SubscriptionState};

/// The subscriptions whose handlers could kill the same process.
#[derive(Default)]
pub struct IsolationScope {
    /// Locked before any subscription's state.
    registry: Mutex<Registry>,
    /// Held for one isolated delivery at a time.
    permit: AsyncMutex<()>,
}

#[derive(Default)]
struct Registry {
    subscriptions: Vec<Weak<Mutex<SubscriptionState>>>,
    is_suspended: bool,
}

/// No other delivery starts in the scope until this is dropped.
pub(crate) struct SuspensionGuard<'a> {
    scope: &'a IsolationScope,
    _permit: AsyncMutexGuard<'a, ()>,
}

impl IsolationScope {
    pub(crate) fn register(&self, state: &SharedState) {
        let mut registry = self.registry.lock();
        // Only when the list would grow, so that registering many stays linear.
        if registry.subscriptions.len() == registry.subscriptions.capacity() {
            registry.subscriptions.retain(|state| state.strong_count() > 0);
        }
        registry.subscriptions.push(Arc::downgrade(&state.0));
        state.update(|state| state.gate.set_suspended(registry.is_suspended));
    }

    pub(crate) async fn suspend_deliveries(&self) -> SuspensionGuard<'_> {
        let guard = SuspensionGuard { _permit: self.permit.lock().await, scope: self };
        self.set_suspended(true);
        guard
    }

    fn set_suspended(&self, is_suspended: bool) {
        self.registry.lock().is_suspended = is_suspended;
        for state in self.list_subscriptions() {
            state.update(|state| state.update_gate(|gate| gate.set_suspended(is_suspended)));
        }
    }

    fn list_subscriptions(&self) -> Vec<SharedState> {
        self.registry
            .lock()
            .subscriptions
            .iter()
            .filter_map(Weak::upgrade)
            .map(SharedState)
            .collect()
    }
}

impl SuspensionGuard<'_> {
    /// Waits until the deliveries that were running have ended.
    pub async fn wait_until_idle(&self) {
        for state in self.scope.list_subscriptions() {
            // A delivery that outlasted a shutdown never ends.
            let is_idle = |state: &mut SubscriptionState| {
                !state.workers.is_busy()
                    || state.gate.get_shutdown_stage() == ShutdownStage::Leaving
            };
            state.wait_until(|state| is_idle(state).then_some(())).await;
        }
    }
}

impl Drop for SuspensionGuard<'_> {
    fn drop(&mut self) {
        self.scope.set_suspended(false);
    }
}
