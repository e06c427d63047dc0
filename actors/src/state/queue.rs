//! The entries that are not assigned to a worker.

use std::collections::{HashMap, VecDeque};
use std::mem::{replace, take};

use super::entry::InFlightEntry;
use crate::types::{Entry, EntryId, Epoch, PendingKey, ReadSource};

/// How many ordering keys a worker computes at a time.
const KEY_BATCH_SIZE: usize = 256;

/// The maximum number of entries at the front of a queue that one request loads.
pub(super) const MAX_LOAD_COUNT: usize = 1000;

/// Passes the entries that a load can be for through `filter`, which may keep or consume each.
pub(super) fn filter_first(
    entries: &mut VecDeque<InFlightEntry>,
    filter: impl FnMut(InFlightEntry) -> Option<InFlightEntry>,
) {
    let kept: Vec<_> =
        entries.drain(..entries.len().min(MAX_LOAD_COUNT)).filter_map(filter).collect();
    kept.into_iter().rev().for_each(|entry| entries.push_front(entry));
}

/// Unloaded entries whose fields a worker waits for.
#[derive(Clone, Debug)]
pub(crate) struct LoadRequest {
    pub read_source: ReadSource,
    /// In ascending order.
    pub ids: Vec<EntryId>,
    pub max_bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct EntryQueue {
    ready: VecDeque<InFlightEntry>,
    /// Entries that an open circuit breaker has passed over, to probe with later ones.
    deferred: VecDeque<InFlightEntry>,
    is_computing_keys: bool,
    load_request: Option<LoadRequest>,
}

impl EntryQueue {
    #[inline]
    pub fn get_ready(&self) -> &VecDeque<InFlightEntry> {
        &self.ready
    }

    pub fn iter(&self) -> impl Iterator<Item = &InFlightEntry> {
        self.deferred.iter().chain(&self.ready)
    }

    #[inline]
    pub fn push_back(&mut self, entry: InFlightEntry) {
        self.ready.push_back(entry);
    }

    pub fn push_front(&mut self, entry: InFlightEntry) {
        self.ready.push_front(entry);
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<InFlightEntry> {
        self.ready.pop_front()
    }

    /// Moves the last `count` entries before the first other entry with a greater pending key.
    pub fn move_claimed_forward(&mut self, count: usize) {
        let earlier_count = self.ready.len() - count;
        let entries = self.ready.make_contiguous();
        let (earlier, claimed) = entries.split_at(earlier_count);
        let Some(first) = claimed.first().map(|first| first.entry.pending_key) else { return };
        let index = earlier.iter().take_while(|other| other.entry.pending_key < first).count();
        entries[index..].rotate_right(count);
    }

    pub fn sort_by_epoch(&mut self) {
        self.ready.make_contiguous().sort_by_key(|waiting| waiting.entry.epoch);
    }

    /// The epoch of the entry that starts next.
    pub fn get_first_epoch(&self) -> Option<Epoch> {
        self.iter().next().map(|first| first.entry.epoch)
    }

    /// Passes each entry through `filter`, which may keep, change or consume it.
    pub fn filter(&mut self, mut filter: impl FnMut(InFlightEntry) -> Option<InFlightEntry>) {
        for entries in [&mut self.deferred, &mut self.ready] {
            *entries = take(entries).into_iter().filter_map(&mut filter).collect();
        }
    }

    pub fn filter_first_ready(
        &mut self,
        filter: impl FnMut(InFlightEntry) -> Option<InFlightEntry>,
    ) {
        filter_first(&mut self.ready, filter);
    }

    pub fn defer(&mut self, entry: InFlightEntry) {
        self.deferred.push_back(entry);
    }

    pub fn restore_deferred(&mut self) {
        if !self.deferred.is_empty() {
            self.deferred.append(&mut self.ready);
            self.ready = take(&mut self.deferred);
        }
    }

    /// Makes one deferred entry ready: the newest untried one if `prefer_newest`, else any.
    pub fn restore_probe(&mut self, prefer_newest: bool) {
        let newest = self.deferred.iter().rposition(|waiting| waiting.entry.failures == 0);
        let random = fastrand::usize(..self.deferred.len().max(1));
        self.ready.extend(self.deferred.remove(newest.filter(|_| prefer_newest).unwrap_or(random)));
    }

    /// Adds the first entries that lack a key to `output`, unless another worker computes them.
    pub fn begin_key_computation(&mut self, output: &mut Vec<Entry>) -> bool {
        if replace(&mut self.is_computing_keys, true) {
            return false;
        }
        let entries = self.ready.iter().take(KEY_BATCH_SIZE);
        let entries =
            entries.take_while(|waiting| waiting.key.is_none() && waiting.entry.is_loaded);
        output.extend(entries.map(|waiting| waiting.entry.clone()));
        true
    }

    /// A seek may have changed the queue meanwhile, so entries are matched by their pending keys.
    pub fn end_key_computation(&mut self, keys: &HashMap<PendingKey, u64>) {
        for waiting in self.ready.iter_mut().take(KEY_BATCH_SIZE) {
            waiting.key = waiting.key.or_else(|| keys.get(&waiting.entry.pending_key).copied());
        }
        self.is_computing_keys = false;
    }

    pub fn get_load_request(&self) -> Option<&LoadRequest> {
        self.load_request.as_ref()
    }

    pub fn set_load_request(&mut self, request: Option<LoadRequest>) {
        self.load_request = request;
    }
}
