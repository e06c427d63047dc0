//! A view's registration on one stream key, and the catalog of its snapshots.
//!
//! The registration is a consumer group that nobody reads. It vanishes with the stream, and its
//! cursor keeps every trim that respects groups away from the entries that the view needs.

use serde::{Deserialize, Serialize};

use super::group_state::GroupState;
use crate::types::{EntryId, GroupId, SnapshotInfo, Token};

/// No instance has this name, as each contains a hyphen.
const REGISTRATION_SUFFIX: &str = "view";

impl GroupId {
    /// The registration of the view with this name.
    #[doc(hidden)]
    pub fn to_registration(&self) -> Self {
        Self::new(self.stream(), &format!("{}@{REGISTRATION_SUFFIX}", self.name()))
    }

    /// Whether it is the registration of a view.
    #[doc(hidden)]
    pub fn is_registration(&self) -> bool {
        self.name().rsplit_once('@').is_some_and(|(_, suffix)| suffix == REGISTRATION_SUFFIX)
    }

    /// The name that the user wrote, if this is a private group or a registration.
    #[doc(hidden)]
    pub fn to_declared(&self) -> Option<Self> {
        Some(Self::new(self.stream(), self.name().rsplit_once('@')?.0))
    }
}

/// How a view is configured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewConfig {
    /// The keys of its sources. The first one's registration has the snapshots' chunks.
    pub sources: Vec<String>,
    /// Whether it starts from snapshots.
    pub has_snapshots: bool,
    /// Whether it has `accept_missing_history()`.
    pub accepts_missing_history: bool,
}

/// What is stored with a registration. It is replaced as a whole, by compare-and-set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    /// That of the replica which joined or saved last.
    pub config: ViewConfig,
    /// Increases with each seek to the beginning. A state from before that is not saved.
    pub generation: u64,
    /// Oldest first.
    pub snapshots: Vec<SnapshotInfo>,
    /// The id of the last save that began.
    pub last_id: u64,
    /// Until when that save excludes others, in Unix milliseconds. 0 once it has ended.
    pub locked_until: u64,
}

impl Catalog {
    /// The registration's cursor at `key`. The entry at a snapshot's position is kept too, as its
    /// presence proves on every server that no later one has been trimmed.
    pub fn select_cursor(&self, key: &str) -> EntryId {
        let snapshots = self.snapshots.iter().filter(|_| self.config.has_snapshots);
        snapshots.map(|snapshot| snapshot.get_position(key)).min().unwrap_or_default().previous()
    }

    /// Whether it lists the snapshot `id`.
    pub fn contains(&self, id: u64) -> bool {
        self.snapshots.iter().any(|snapshot| snapshot.id == id)
    }
}

/// A registration, read in one step.
#[derive(Clone, Debug)]
pub struct Registration {
    /// The state of its group and of its stream.
    pub group_state: GroupState,
    /// Its catalog.
    pub catalog: Catalog,
    /// Changes with each update of the catalog, and when the group is recreated.
    pub revision: Token,
    /// How many chunks are stored, including those of no snapshot.
    pub chunk_count: u64,
}

impl Registration {
    /// The server's clock, in Unix milliseconds.
    pub fn get_millis(&self) -> u64 {
        EntryId::first_at(self.group_state.now).millis()
    }

    /// Whether a replica is saving a snapshot.
    pub fn is_locked(&self) -> bool {
        self.catalog.locked_until > self.get_millis()
    }
}

/// A request to replace a catalog.
#[derive(Clone, Debug)]
pub struct CatalogUpdate {
    /// The revision that it replaces. With any other, the reply is `Stale`.
    pub follows: Token,
    /// Its own revision.
    pub revision: Token,
    /// The new catalog.
    pub catalog: Catalog,
    /// The new cursor of the registration.
    pub cursor: EntryId,
    /// The reply is `Stale` if the stream's oldest entry is after this id, or if it has none.
    pub max_first: Option<EntryId>,
    /// The reply is `Gone` unless this holds.
    pub fence: Option<PositionFence>,
    /// A snapshot's id and chunk count. The reply is `Gone` unless all those chunks are stored.
    pub chunks: Option<(u64, u32)>,
}

/// Holds if `member` is live and its group's cursor has reached `position`. A failover that has
/// lost entries which the member applied has also moved that cursor back.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the struct's documentation names its fields")]
pub struct PositionFence {
    pub group: GroupId,
    pub member: String,
    pub position: EntryId,
}

/// A snapshot's id, and the index of one of its chunks.
pub type ChunkId = (u64, u32);
