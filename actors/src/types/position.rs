//! Positions of a group's cursor.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::types::{EntryId, Epoch};

/// The target of a seek.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RedisGroupPosition {
    pub(crate) target: Target,
    pub(crate) rewind_only: bool,
    allows_skip: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    After(EntryId),
    At(EntryId),
    End,
    Time(SystemTime),
    /// A delivery's own entry, and the epoch in which the cursor selected it, if that is known.
    Redelivery(EntryId, Option<Epoch>),
}

impl RedisGroupPosition {
    const fn new(target: Target) -> Self {
        Self { target, rewind_only: false, allows_skip: false }
    }

    /// The oldest entry that the stream still has.
    pub const fn beginning() -> Self {
        Self::after(EntryId::ZERO)
    }

    /// Only entries that are added later.
    pub const fn end() -> Self {
        Self::new(Target::End)
    }

    /// The entry that follows `id`. An id past the stream's last is refused.
    pub const fn after(id: EntryId) -> Self {
        Self::new(Target::After(id))
    }

    /// The entry `id` itself, or the next one if there is no such entry. An id past the stream's
    /// last is refused.
    pub const fn at(id: EntryId) -> Self {
        Self::new(Target::At(id))
    }

    /// The first entry added at or after `time`, to the millisecond.
    ///
    /// A time in the server's future is refused. So is one that would skip entries which the group
    /// has not read, unless the position has [`allow_skip`](Self::allow_skip).
    pub fn at_time(time: impl Into<SystemTime>) -> Self {
        Self::new(Target::Time(time.into()))
    }

    /// Lets a seek to a time skip the entries before it that the group has not handled.
    pub const fn allow_skip(self) -> Self {
        Self { allows_skip: true, ..self }
    }

    /// Makes the seek skip nothing: the cursor never moves forward, and entries before the
    /// target that an instance has already read are still delivered.
    pub const fn rewind_only(self) -> Self {
        Self { rewind_only: true, ..self }
    }

    pub(crate) const fn redelivery(id: EntryId, read_epoch: Option<Epoch>) -> Self {
        Self::new(Target::Redelivery(id, read_epoch)).rewind_only()
    }

    pub(crate) fn is_beginning(&self) -> bool {
        self.target == Target::After(EntryId::ZERO)
    }

    /// Whether it is the id of one entry, and so has no meaning in another partition.
    pub(crate) fn targets_entry_id(&self) -> bool {
        !matches!(self.target, Target::End | Target::Time(_)) && !self.is_beginning()
    }

    /// Whether it is a delivery's own position.
    pub(crate) fn is_redelivery(&self) -> bool {
        matches!(self.target, Target::Redelivery(..))
    }

    /// Whether a seek to it is refused if it would skip an entry.
    pub(crate) fn forbids_skip(&self) -> bool {
        matches!(self.target, Target::Time(_)) && !self.allows_skip && !self.rewind_only
    }

    /// The cursor of a new group that starts here, if it does not depend on the stream.
    pub(crate) fn get_initial_cursor(self) -> Option<EntryId> {
        match self.target {
            _ if self.rewind_only => None,
            Target::End => Some(EntryId::MAX),
            Target::Time(time) if time <= SystemTime::now() => {
                Some(EntryId::first_at(time).previous())
            }
            _ => None,
        }
    }
}

/// Where a group begins if it does not exist yet. A group that exists is not moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamStart {
    /// At the oldest entry.
    #[default]
    Beginning,
    /// With the entries that are added later.
    End,
}

/// Whether the stream still has every entry that followed a seek's target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    /// Nothing after the target has been removed.
    #[default]
    Whole,
    /// The server does not know: Redis 6.2 does not record removals, and later versions record only
    /// the greatest id that `XDEL` has removed.
    Unknown,
    /// Entries after the target have been trimmed or deleted.
    Missing,
}
