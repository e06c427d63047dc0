//! A range of a stream's entries.

use std::time::SystemTime;

use cuestream_actors::store::IdRange;

use crate::EntryId;

/// A range of a stream's entries, by ids or by times. Start from [`all`](Self::all) and narrow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct EntryRange(pub(crate) IdRange);

impl EntryRange {
    /// Every entry.
    pub const fn all() -> Self {
        Self(IdRange::ALL)
    }

    /// Begins with `id`.
    pub const fn from(self, id: EntryId) -> Self {
        Self(IdRange { after: id.previous(), ..self.0 })
    }

    /// Ends with `id`.
    pub const fn through(self, id: EntryId) -> Self {
        Self(IdRange { through: id, ..self.0 })
    }

    /// Begins with the first entry added at or after `time`.
    pub fn since(self, time: impl Into<SystemTime>) -> Self {
        self.from(EntryId::first_at(time.into()))
    }

    /// Ends with the last entry added before `time`.
    pub fn until(self, time: impl Into<SystemTime>) -> Self {
        self.through(EntryId::first_at(time.into()).previous())
    }

    /// Whether `id` is in the range.
    pub fn contains(&self, id: EntryId) -> bool {
        self.0.contains(id)
    }
}
