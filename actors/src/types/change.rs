//! A seek, pause or resume in the log of a group.

use std::time::SystemTime;

use serde::Serialize;

use crate::types::{EntryId, Epoch, History, IdRange, Token};

/// What a change does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// Moves the cursor.
    Seek {
        /// Whether it skips nothing.
        rewind_only: bool,
        /// Whether it clears the pending entries and retries that it overlaps.
        clear: bool,
        /// Whether the entries after its target all still existed.
        history: History,
    },
    /// Stops deliveries from starting.
    Pause,
    /// Lets deliveries start again.
    Resume,
}

/// What a seek records so that members can tell which entries it brings back after their acks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(default)]
pub struct ReplayRecord {
    /// The first id that was pending at the commit, or the greatest id if none was. The first release
    /// did not record it.
    pub first_unacked: Option<EntryId>,
    /// Later ranges that were acked, each as the id before it and its last.
    pub acked_ranges: Vec<(EntryId, EntryId)>,
    /// Whether replayed entries publish follow-ups. `None` leaves that as it was.
    pub publishes_follow_ups: Option<bool>,
}

/// A seek, pause or resume in a group's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The epoch that it raised the group to.
    pub epoch: Epoch,
    /// What it did.
    pub action: Action,
    /// The cursor before: the last id that had been read.
    pub from: EntryId,
    /// The cursor after: delivery continues with the entry that follows this id.
    pub to: EntryId,
    /// When, by the server's clock.
    pub at: SystemTime,
    /// The requester's name.
    pub by: String,
    /// The members that were live.
    pub members: Vec<String>,
    /// The earliest entry that had been read, and that the seek made an instance drop unsettled.
    pub dropped: Option<EntryId>,
    #[doc(hidden)]
    pub replay: ReplayRecord,
    #[doc(hidden)]
    pub token: Token,
    #[doc(hidden)]
    pub follows: Token,
}

impl Change {
    /// Whether it moved the cursor, as opposed to pausing or resuming.
    pub fn is_seek(&self) -> bool {
        matches!(self.action, Action::Seek { .. })
    }

    /// Whether one request caused both, as when it covers several partitions.
    pub fn is_one_with(&self, other: &Self) -> bool {
        self.token == other.token
    }

    /// The id after which a member still has to get entries, if that was `position` before.
    #[doc(hidden)]
    pub fn apply_to(&self, position: EntryId) -> EntryId {
        match self.action {
            Action::Seek { rewind_only: false, .. } => self.to,
            Action::Seek { rewind_only: true, .. } => position.min(self.to),
            Action::Pause | Action::Resume => position,
        }
    }

    /// The ids whose pending entries and retries it clears, if clearing was requested.
    pub(crate) fn get_cleared_range(&self) -> Option<IdRange> {
        match self.action {
            Action::Seek { clear: true, rewind_only, .. } => {
                Some(get_overlap(self.from, self.to, rewind_only))
            }
            _ => None,
        }
    }
}

/// The ids that a seek replays or, if it does not go back, leaves behind.
pub(crate) fn get_overlap(from: EntryId, to: EntryId, rewind_only: bool) -> IdRange {
    if to < from || rewind_only {
        IdRange { after: to, through: from }
    } else {
        IdRange { after: EntryId::ZERO, through: to }
    }
}
