//! How many entries and bytes a subscription holds.

use crate::policy::prefetch::Load;
use crate::types::Entry;

#[derive(Debug)]
pub(super) struct MemoryUsage {
    active: Load,
    parked: Load,
    /// Above this many parked bytes, further parked entries are unloaded.
    unload_threshold: usize,
}

impl MemoryUsage {
    pub fn new(prefetch_bytes: usize) -> Self {
        let unload_threshold = prefetch_bytes / 2;
        Self { active: Load::default(), parked: Load::default(), unload_threshold }
    }

    pub fn get_active(&self) -> Load {
        self.active
    }

    pub fn get_parked(&self) -> Load {
        self.parked
    }

    pub fn count_entries(&self) -> usize {
        self.active.entries + self.parked.entries
    }

    #[inline]
    pub fn add(&mut self, entry: &Entry) {
        let load = if entry.is_parked { &mut self.parked } else { &mut self.active };
        load.entries += 1;
        load.bytes += entry.get_size();
    }

    #[inline]
    pub fn remove(&mut self, entry: &Entry) {
        let load = if entry.is_parked { &mut self.parked } else { &mut self.active };
        load.entries -= 1;
        load.bytes -= entry.get_size();
    }

    /// Applies a `change` that may alter the entry's size or whether it is parked.
    pub fn update(&mut self, entry: &mut Entry, change: impl FnOnce(&mut Entry)) {
        self.remove(entry);
        change(entry);
        self.add(entry);
    }

    /// Parks an entry that waits for a delivery, and unloads it if memory is short.
    pub fn park_waiting(&mut self, entry: &mut Entry) {
        self.park(entry);
        if entry.is_loaded && self.parked.bytes > self.unload_threshold {
            self.update(entry, Entry::unload);
        }
    }

    pub fn park(&mut self, entry: &mut Entry) {
        if !entry.is_parked {
            entry.detach();
            self.update(entry, |entry| entry.is_parked = true);
        }
    }

    #[inline]
    pub fn unpark(&mut self, entry: &mut Entry) {
        if entry.is_parked {
            self.update(entry, |entry| entry.is_parked = false);
        }
    }
}
