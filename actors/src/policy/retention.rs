//! How much of a stream to keep.

use std::time::Duration;

use crate::store::TrimRequest;
use crate::types::EntryId;

/// Which entries a subscribing app removes from a stream.
///
/// It never removes an entry that any group, of any library, has not read or has pending, or that a
/// view needs in order to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retention {
    min_age: Option<Duration>,
    min_entries: u64,
}

impl Retention {
    /// Removes the entries that no group and no view needs any more.
    pub const fn consumed() -> Self {
        Self { min_age: None, min_entries: 0 }
    }

    /// Also keeps the entries of this age or less, by their ids and the server's clock.
    pub const fn min_age(self, age: Duration) -> Self {
        Self { min_age: Some(age), ..self }
    }

    /// Also keeps this many of the newest entries, in each partition.
    pub const fn min_entries(self, count: u64) -> Self {
        Self { min_entries: count, ..self }
    }

    pub(crate) fn to_request(self) -> TrimRequest {
        let Self { min_age, min_entries } = self;
        TrimRequest { keep_from: EntryId::MAX, min_entries, min_age, ignores_groups: false }
    }
}
