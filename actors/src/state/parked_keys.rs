//! The ordering keys of one worker that are in backoff, each with the entries that wait behind it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem::take;
use std::time::{Duration, Instant};

use super::entry::InFlightEntry;

#[derive(Debug)]
struct ParkedKey {
    due: Instant,
    /// Never empty.
    entries: VecDeque<InFlightEntry>,
}

#[derive(Debug, Default)]
pub(super) struct ParkedKeys {
    keys: HashMap<u64, ParkedKey>,
    by_due_time: BTreeSet<(Instant, u64)>,
}

impl ParkedKeys {
    #[inline]
    pub fn contains(&self, key: u64) -> bool {
        !self.keys.is_empty() && self.keys.contains_key(&key)
    }

    /// The key that is due first, and when.
    #[inline]
    pub fn get_next_due(&self) -> Option<(Instant, u64)> {
        self.by_due_time.first().copied()
    }

    pub fn iter_entries(&self) -> impl Iterator<Item = &InFlightEntry> {
        self.keys.values().flat_map(|parked| &parked.entries)
    }

    pub fn iter_first_entries(&self) -> impl Iterator<Item = &InFlightEntry> {
        self.keys.values().filter_map(|parked| parked.entries.front())
    }

    /// Appends `entry` to its key. A key that is not parked yet becomes due at `due`.
    pub fn push(&mut self, key: u64, due: Instant, entry: InFlightEntry) {
        let parked = self.keys.entry(key).or_insert_with(|| {
            self.by_due_time.insert((due, key));
            ParkedKey { due, entries: VecDeque::new() }
        });
        parked.entries.push_back(entry);
    }

    pub fn remove(&mut self, key: u64) -> VecDeque<InFlightEntry> {
        let Some(parked) = self.keys.remove(&key) else { return VecDeque::new() };
        self.by_due_time.remove(&(parked.due, key));
        parked.entries
    }

    /// A due key to probe with: the newest untried one if `prefer_newest`, else any.
    pub fn select_probe(&self, now: Instant, prefer_newest: bool) -> Option<u64> {
        let due_keys = self.by_due_time.range(..=(now, u64::MAX)).map(|(_, key)| *key);
        let due_keys: Vec<_> = due_keys.collect();
        let is_untried = |key: &&u64| self.keys[key].entries[0].entry.failures == 0;
        let newest = due_keys.iter().rfind(is_untried).filter(|_| prefer_newest);
        newest.or_else(|| fastrand::choice(&due_keys)).copied()
    }

    /// Passes each entry through `filter`. Returns the keys that have no entry left.
    pub fn filter(
        &mut self,
        mut filter: impl FnMut(InFlightEntry) -> Option<InFlightEntry>,
    ) -> Vec<u64> {
        self.by_due_time.clear();
        let (mut emptied_keys, now) = (Vec::new(), Instant::now());
        for (key, ParkedKey { due, entries }) in take(&mut self.keys) {
            for entry in entries.into_iter().filter_map(&mut filter) {
                // The backoff ends with the entry that it was for.
                self.push(key, if entry.is_started { due } else { now }, entry);
            }
            emptied_keys.extend((!self.contains(key)).then_some(key));
        }
        emptied_keys
    }

    pub fn advance_time(&mut self, duration: Duration, now: Instant) {
        for parked in self.keys.values_mut() {
            parked.due = parked.due.checked_sub(duration).unwrap_or(now);
        }
        self.by_due_time = self.keys.iter().map(|(key, parked)| (parked.due, *key)).collect();
    }
}
