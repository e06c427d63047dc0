//! One cursor actor for each group that has a live handle, so that its seeks stay in order.

use std::collections::HashMap;

use actix::{Addr, WeakAddr};
use cuestream_actors::{Cursor, GroupId, runtime};

/// Maximum number of cursors that are kept running without a handle.
const CACHE_SIZE: usize = 64;

#[derive(Default)]
pub(super) struct CursorRegistry {
    /// Cursors that were requested since the last eviction. These addresses keep them running.
    cached: HashMap<GroupId, Addr<Cursor>>,
    /// Cursors that run only while a handle to them exists.
    evicted: HashMap<GroupId, WeakAddr<Cursor>>,
    /// The size of `evicted` at which stopped cursors are next removed from it.
    prune_threshold: usize,
}

impl CursorRegistry {
    /// The running cursor of `group`, or else the one that `launch` returns.
    pub fn get_or_launch(
        &mut self,
        group: &GroupId,
        launch: impl FnOnce() -> Addr<Cursor>,
    ) -> Addr<Cursor> {
        if let Some(cursor) = self.cached.get(group) {
            return cursor.clone();
        }
        let cursor = self.evicted.remove(group).and_then(upgrade_address).unwrap_or_else(launch);
        if self.cached.len() >= CACHE_SIZE {
            self.evict_cached();
        }
        self.cached.insert(group.clone(), cursor.clone());
        cursor
    }

    fn evict_cached(&mut self) {
        if self.evicted.len() >= self.prune_threshold {
            self.evicted.retain(|_, cursor| cursor.upgrade().is_some());
            // Doubling keeps the amortized cost constant.
            self.prune_threshold = 2 * self.evicted.len();
        }
        let cached = self.cached.drain();
        self.evicted.extend(cached.map(|(group, cursor)| (group, cursor.downgrade())));
    }
}

/// An address of the cursor, if it will keep running.
///
/// actix also upgrades the address of an actor that is stopping in its current poll. So this
/// blocks until the runtime thread has finished that poll, and checks again.
fn upgrade_address(cursor: WeakAddr<Cursor>) -> Option<Addr<Cursor>> {
    let cursor = cursor.upgrade()?;
    let (sender, receiver) = std::sync::mpsc::channel::<()>();
    runtime::shared().spawn(async move || drop(sender));
    let _ = receiver.recv();
    cursor.connected().then_some(cursor)
}
