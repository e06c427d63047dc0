//! How far a subscription has read and handled its stream.

use crate::types::{EntryId, History};

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The last id read, or the target of the last seek.
    read_position: EntryId,
    /// The stream's last entry when a read first returned fewer entries than requested.
    tail: Option<EntryId>,
    is_caught_up: bool,
    /// Whether departed members' entries are recovered, so that fresh reads may start.
    is_recovered: bool,
    history: History,
    last_handled: Option<EntryId>,
}

impl Progress {
    pub fn get_read_position(&self) -> EntryId {
        self.read_position
    }

    pub fn set_read_position(&mut self, id: EntryId) {
        self.read_position = id;
    }

    pub fn record_page(&mut self, last_id: Option<EntryId>, is_at_tail: bool) {
        self.read_position = last_id.unwrap_or(self.read_position);
        if is_at_tail {
            self.tail.get_or_insert(self.read_position);
        }
    }

    /// The last entry to handle before the subscription has caught up, once that is known.
    /// `range_end` is the end of a replay.
    #[inline]
    pub fn get_target(&self, range_end: Option<EntryId>) -> Option<EntryId> {
        self.tail.or(range_end.filter(|end| self.read_position >= *end))
    }

    pub fn clear_tail(&mut self) {
        self.tail = None;
    }

    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }

    pub fn set_caught_up(&mut self, is_caught_up: bool) {
        self.is_caught_up = is_caught_up;
    }

    #[inline]
    pub fn is_recovered(&self) -> bool {
        self.is_recovered
    }

    pub fn set_recovered(&mut self, is_recovered: bool) {
        self.is_recovered = is_recovered;
    }

    pub fn get_history(&self) -> History {
        self.history
    }

    pub fn set_history(&mut self, history: History) {
        self.history = history;
    }

    pub fn get_last_handled(&self) -> Option<EntryId> {
        self.last_handled
    }

    pub fn clear_last_handled(&mut self) {
        self.last_handled = None;
    }

    #[inline]
    pub fn set_last_handled(&mut self, id: EntryId) {
        self.last_handled = Some(id);
    }
}
