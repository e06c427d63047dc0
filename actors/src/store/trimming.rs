//! The request and the reply of a trim.

use std::time::Duration;

use crate::types::{EntryId, GroupId};

/// A request to remove some of a stream's oldest entries. The default removes none.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrimRequest {
    /// This id and later ones are kept.
    pub keep_from: EntryId,
    /// At least this many entries are kept.
    pub min_entries: u64,
    /// Entries of this age or less are kept, by the server's clock.
    pub min_age: Option<Duration>,
    /// Whether entries that a group needs are removed too.
    pub ignores_groups: bool,
}

impl TrimRequest {
    /// Removes the entries before `keep_from`, even if a group needs them.
    pub fn force(keep_from: EntryId) -> Self {
        Self { keep_from, ignores_groups: true, ..Self::default() }
    }
}

/// The result of one step of a trim.
#[derive(Clone, Debug, Default)]
pub struct TrimReply {
    /// How many entries were removed. Zero means that no more can be.
    pub removed_count: u64,
    /// The stream's last id.
    pub last: EntryId,
    /// What each group needs. A private group whose instance is dead needs nothing.
    pub holds: Vec<Hold>,
}

/// The entries that one group needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    /// The first id that it needs.
    pub from: EntryId,
    /// The group, under its name in the store.
    pub group: GroupId,
    /// Whether it feeds a view, or is the registration of one.
    pub is_view: bool,
}

impl Hold {
    /// The group, under the view's name if it feeds one.
    pub fn get_owner(&self) -> GroupId {
        self.group.to_declared().filter(|_| self.is_view).unwrap_or_else(|| self.group.clone())
    }
}
