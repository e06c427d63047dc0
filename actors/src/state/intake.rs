//! Credit for reads and claims, and the entries that they return.

use super::SubscriptionState;
use super::entry::InFlightEntry;
use crate::policy::prefetch::Load;
use crate::policy::seek::SeekAction;
use crate::types::{Entry, EntryData};

impl SubscriptionState {
    /// How many entries may be fetched in addition to the `requested_count` that are in flight.
    pub(super) fn get_credit(&self, requested_count: usize) -> Option<usize> {
        if self.is_halted() {
            return None;
        }
        let (active, mut parked) = (self.usage.get_active(), self.usage.get_parked());
        parked.bytes += self.settlements.get_parked_follow_up_bytes();
        if !self.breaker.is_open() {
            return self.prefetch.get_credit(active, parked, requested_count);
        }
        let ready_count = self.queue.get_ready().len();
        let skip_count = if self.may_skip_ahead() { self.breaker.get_skip_count() } else { 0 };
        // Entries that wait in place may all be bad, so a worker that is free gets another to try.
        let needs_probe = ready_count == 0
            && !self.workers.is_busy()
            && self.settlements.is_idle()
            && self.workers.iter().any(|worker| worker.get_local_queue().is_empty());
        let needs_entries = needs_probe || (skip_count > 0 && ready_count <= 1);
        (needs_entries && requested_count == 0 && self.prefetch.has_capacity_to_park(parked))
            .then(|| self.prefetch.get_max_page_size().min(skip_count + 1))
    }

    /// Appends `entries` to the queue, except those that a seek has dropped meanwhile. Returns how
    /// many were appended. `is_adopted` is whether they were claimed from another instance.
    pub(super) fn admit_entries(&mut self, entries: Vec<EntryData>, is_adopted: bool) -> usize {
        let (mut admitted_count, mut loaded) = (0, Load::default());
        let key = (!self.settings.handler_kind.keyed).then_some(0);
        for entry in Entry::from_page(entries) {
            loaded.entries += usize::from(entry.is_loaded);
            loaded.bytes += entry.get_size();
            self.usage.add(&entry);
            match self.seeks.apply_missed_seeks(&entry) {
                SeekAction::Keep => {
                    let (is_started, is_void, is_cleared) = Default::default();
                    self.queue.push_back(InFlightEntry {
                        entry,
                        key,
                        is_started,
                        is_void,
                        is_cleared,
                        is_adopted,
                    });
                    admitted_count += 1;
                }
                action => self.discard_entry(entry, action),
            }
        }
        self.prefetch.record_page(loaded);
        self.workers.wake_idle(admitted_count, &mut self.wakeups);
        admitted_count
    }

    /// Re-evaluates what depends on the reads and claims in flight.
    pub(super) fn update_after_intake(&mut self) {
        // Claims and reads overtake each other, but a notice needs the old entries before the new.
        if self.settings.handler_kind.notices && self.workers.has_pending_notices() {
            self.queue.sort_by_epoch();
        }
        if self.seeks.prune_recent_seeks() {
            self.wake_all();
        }
        self.update_caught_up();
        self.wakeups.wake_observers();
    }
}
