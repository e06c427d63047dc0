//! Removes from replies what depends on a clock, or on an order that no store specifies.

use std::time::{Duration, UNIX_EPOCH};

use cuestream_actors::EntryId;
use cuestream_actors::store::{Change, GroupState, MemberStatus};

use super::call::LONG_DURATION;

/// The ids that a store has generated for one stream, in order.
#[derive(Default)]
pub struct GeneratedIds(Vec<EntryId>);

impl GeneratedIds {
    /// The canonical id of `actual`. New ids must be passed in ascending order.
    pub fn encode(&mut self, actual: EntryId) -> EntryId {
        let index = self.0.iter().position(|known| *known == actual).unwrap_or_else(|| {
            self.0.push(actual);
            self.0.len() - 1
        });
        EntryId::new(index as u64 + 1, 0)
    }

    pub fn decode(&self, canonical: EntryId) -> EntryId {
        self.0[canonical.millis() as usize - 1]
    }
}

/// Rounds the time until a retry is due to zero or to [`LONG_DURATION`].
pub fn normalize_delay(delay: Duration) -> Duration {
    if delay > LONG_DURATION / 2 { LONG_DURATION } else { Duration::ZERO }
}

pub fn normalize_change(change: &mut Change) {
    change.at = UNIX_EPOCH;
}

pub fn normalize_group_state(state: &mut GroupState) {
    state.now = UNIX_EPOCH;
    state.next_due = state.next_due.map(normalize_delay);
    state.changes.iter_mut().for_each(normalize_change);
    state.members.sort_by(|a, b| a.name.cmp(&b.name));
    for member in &mut state.members {
        if let MemberStatus::Live(remaining) = &mut member.status {
            *remaining = LONG_DURATION;
        }
    }
    // Only Redis has consumers without pending entries, and `entries-read`.
    state.consumers.retain(|consumer| consumer.pending > 0);
    state.consumers.sort_by_key(|consumer| (consumer.read_source, consumer.name.clone()));
    state.entries_read = None;
    // The stores report losses at different times, so the totals are compared instead.
    (state.lost, state.has_unknown_loss, state.has_missed_entries) = (0, false, false);
}
