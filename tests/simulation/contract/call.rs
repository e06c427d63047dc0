//! The calls of a sequence, and the observable state after each.
//!
//! Each store generates its own ids for retries and dead letters. Here they have canonical ids
//! instead: `1-0` for the first that was appended, and so on.

use std::time::Duration;

use cuestream_actors::store::*;
use cuestream_actors::{EntryId, Fields, PendingKey, ReadSource, Record};

/// The delay of a retry that is not due until [`Call::AdvanceTime`], and the length of a lease.
pub const LONG_DURATION: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub enum Call {
    Append(Vec<Record>),
    Trim(TrimRequest),
    /// Creates the group's registration if it is missing, updates it and reads it.
    UpdateCatalog(CatalogUpdate),
    ReplaceChunk {
        added: ChunkId,
        removed: ChunkId,
    },
    Create(CreateRequest),
    Destroy,
    Join(JoinRequest),
    Renew(RenewRequest),
    /// Renews with the shortest lease, and waits until that has expired.
    Expire(RenewRequest),
    Leave(Retirement),
    Read {
        member: String,
        request: ReadRequest,
    },
    Settle(Settlement),
    /// `batch` is for the settlement of the claim's trimmed entries.
    Claim {
        request: ClaimRequest,
        batch: u64,
    },
    Fetch {
        read_source: ReadSource,
        ids: Vec<EntryId>,
        max_bytes: usize,
    },
    Commit(Proposal),
    Promote,
    AdvanceTime,
    Move(Vec<EntryMove>),
    BeginIsolation {
        entry: PendingKey,
        process: String,
    },
    EndIsolation(PendingKey),
}

/// Everything that can be read from a store without changing it, normalized.
#[derive(Debug)]
pub struct Snapshot {
    pub group_state: Option<GroupState>,
    pub pending: Vec<Pending>,
    pub source_ids: Vec<EntryId>,
    pub delayed: Vec<Fields>,
    pub retries: Vec<Record>,
    pub dead: Vec<Record>,
    #[expect(dead_code, reason = "it is compared through `Debug`")]
    pub follow_ups: Vec<Fields>,
}
