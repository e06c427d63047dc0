//! Which reads of a private group use `NOACK`.
//!
//! No other instance can take over its entries, so during a backlog its pending list would only
//! cost the server time. If such a read may have been lost, the next join moves the cursor back. At
//! the tail, reads are tracked again, so that tools see what the instance still holds.

use crate::store::GroupState;
use crate::types::{Change, EntryId};

#[derive(Debug, Default)]
pub(super) struct UntrackedReads {
    /// Smaller reads are tracked, as their handler is slower than the server. `None` for all.
    min_page_size: Option<usize>,
    /// Whether no read has reached the tail since the start or the last seek.
    is_enabled: bool,
    /// Set while the reads in flight are untracked: the id after which entries may be lost with
    /// their replies. The two kinds of read are never in flight together.
    resume_after: Option<EntryId>,
    /// How many entries they have returned since the last seek.
    entry_count: u64,
    /// The stream's oldest entry and the read position at the last renewal.
    last_observed: Option<(Option<EntryId>, EntryId)>,
}

impl UntrackedReads {
    pub fn new(min_page_size: Option<usize>) -> Self {
        Self { min_page_size, is_enabled: min_page_size.is_some(), ..Self::default() }
    }

    pub fn record_seek(&mut self, seek: &Change) {
        let resume_after = self.resume_after.map(|position| seek.apply_to(position));
        *self = Self { resume_after, ..Self::new(self.min_page_size) };
    }

    /// The store counts a new group's entries from zero, at the first renewal that does not defer.
    pub fn record_recreation(&mut self) {
        if self.is_active() {
            self.entry_count = 0;
        }
    }

    /// Tracks all reads until the next seek.
    pub fn disable(&mut self) {
        self.is_enabled = false;
    }

    /// Only tracked reads include the retry stream, and let renewals count trimmed entries.
    pub fn observe_group(&mut self, group: &GroupState, read_position: EntryId) {
        let first = group.stream.first;
        let previous = self.last_observed.replace((first, read_position));
        let may_be_overtaken = previous.is_some_and(|(previous_first, position)| {
            previous_first.is_some()
                && first != previous_first
                && first.is_none_or(|id| id > position)
        });
        self.is_enabled &= !may_be_overtaken && group.delayed + group.due == 0;
    }

    /// Whether a read of `count` entries is untracked. `None` if it must wait for those in flight.
    pub fn begin_read(
        &mut self,
        count: usize,
        has_reads_in_flight: bool,
        read_position: EntryId,
    ) -> Option<bool> {
        let is_untracked =
            self.is_enabled && self.min_page_size.is_some_and(|minimum| count >= minimum);
        if !has_reads_in_flight {
            self.resume_after = is_untracked.then_some(read_position);
        }
        (is_untracked == self.resume_after.is_some()).then_some(is_untracked)
    }

    /// Records that every entry through `position` that is to be delivered has arrived.
    pub fn record_arrival(&mut self, position: EntryId) {
        self.resume_after = self.resume_after.and(Some(position));
    }

    /// Records a page of either kind that the current cursor selected.
    pub fn record_page(&mut self, entry_count: usize, is_full: bool) {
        self.entry_count += self.resume_after.map_or(0, |_| entry_count as u64);
        self.is_enabled &= is_full;
    }

    /// Records that no read is in flight any more.
    pub fn end_reads(&mut self) {
        self.resume_after = None;
    }

    pub fn get_resume_position(&self) -> Option<EntryId> {
        self.resume_after
    }

    pub fn get_entry_count(&self) -> u64 {
        self.entry_count
    }

    /// Whether the count can change before the next seek.
    pub fn is_active(&self) -> bool {
        self.is_enabled || self.resume_after.is_some()
    }
}
