//! The actors' interface to Redis, with one method for each atomic step. A store has no policy.

mod catalog;
pub mod copies;
mod group_state;
pub mod partition;
mod requests;
#[cfg(test)]
pub(crate) mod samples;
pub mod scan;
mod targets;
mod trimming;
pub mod views;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use crate::types::{Action, Change, IdRange, StoreError};
pub use catalog::*;
pub use group_state::*;
pub use requests::*;
pub use targets::describe_targets;
pub use trimming::*;

use crate::Commands;
use crate::types::{
    EntryId, Epoch, Fields, GroupId, OutgoingEntry, PendingKey, ReadSource, Record,
};

/// The result of a step.
pub type StoreResult<T> = Result<T, StoreError>;

/// The number of changes that a group's log retains.
pub const LOG_LENGTH: u64 = 1000;
/// How long a departed member's record is retained, for seeks that wait for its confirmation.
pub const TOMBSTONE: Duration = Duration::from_secs(30);
/// How long a per-instance group outlives the last renewal of its member.
pub const INSTANCE_GROUP_LIFETIME: Duration = Duration::from_hours(24);

/// Streams, their groups, and the keys that cuestream stores for each group.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Creates the group, and its stream if necessary, unless it exists. Members of an earlier
    /// group of that name lose their leases. Returns whether it was created.
    async fn create_group(&self, group: &GroupId, request: &CreateRequest) -> StoreResult<bool>;

    /// Removes the group and all of its keys.
    async fn destroy_group(&self, group: &GroupId) -> StoreResult<()>;

    /// The stored partition count of `stream`. If there is none, `declared` is stored.
    async fn get_partition_count(
        &self,
        stream: &str,
        declared: Option<u32>,
    ) -> StoreResult<Option<u32>>;

    /// The state of the group, with the changes after `since`. Read-only.
    async fn describe_group(
        &self,
        group: &GroupId,
        since: Option<Epoch>,
    ) -> StoreResult<Option<GroupState>>;

    /// Adds a member, and retires the one that it replaces. `Gone` if the group does not exist.
    async fn join_group(
        &self,
        group: &GroupId,
        request: &JoinRequest,
    ) -> StoreResult<Fenced<JoinReply>>;

    /// Extends a lease, and removes departed members. `None` if the lease has expired.
    async fn renew_lease(
        &self,
        group: &GroupId,
        request: &RenewRequest,
    ) -> StoreResult<Option<GroupState>>;

    /// Retires a member with no successor.
    async fn leave_group(
        &self,
        group: &GroupId,
        retirement: &Retirement,
    ) -> StoreResult<Fenced<()>>;

    /// A reader for `member`. It connects on first use.
    fn open_reader(self: Arc<Self>, group: &GroupId, member: &str) -> Box<dyn StreamReader>;

    /// Fails if a new reader could not connect, or would not be permitted to read.
    async fn probe_reader(&self, group: &GroupId) -> StoreResult<()>;

    /// Writes retries, dead letters, commands and follow-ups and then acks, or does nothing. Each follow-up
    /// must be [atomic with](Self::is_atomic_with) the group.
    async fn settle_entries(
        &self,
        group: &GroupId,
        settlement: &Settlement,
    ) -> StoreResult<Fenced<Vec<UnappliedEntry>>>;

    /// Fails with the cause if `commands` cannot run in a settlement of `group`.
    fn validate_commands(&self, group: &GroupId, commands: &Commands) -> Result<(), String>;

    /// Whether a settlement of `group` can append to `stream` in the same atomic step.
    fn is_atomic_with(&self, group: &GroupId, stream: &str) -> bool;

    /// Fails with `Misconfigured` if no entry can be appended at the key `stream`.
    async fn validate_destination(&self, stream: &str) -> StoreResult<()>;

    /// Appends follow-ups to `stream` outside any settlement.
    async fn append_follow_ups(&self, stream: &str, entries: &[OutgoingEntry]) -> StoreResult<()>;

    /// Takes over pending entries that are not ahead of the cursor, oldest first. After an error,
    /// they may have been taken over.
    async fn claim_entries(
        &self,
        group: &GroupId,
        request: &ClaimRequest,
    ) -> StoreResult<Fenced<ClaimReply>>;

    /// The records with these ascending `ids` that still exist. Once they have `max_bytes`, later
    /// ones have empty fields.
    async fn fetch_entries(
        &self,
        group: &GroupId,
        read_source: ReadSource,
        ids: &[EntryId],
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>>;

    /// Records that `process` is about to deliver the entry in isolation. Returns how many other
    /// processes started such a delivery and never ended it.
    async fn begin_isolated_delivery(
        &self,
        group: &GroupId,
        entry: PendingKey,
        process: &str,
    ) -> StoreResult<u32>;

    /// Removes the record of the entry's isolated deliveries.
    async fn end_isolated_delivery(&self, group: &GroupId, entry: PendingKey) -> StoreResult<()>;

    /// Moves some due retries to `destination`. Returns the time until the next is due.
    async fn promote_retries(
        &self,
        group: &GroupId,
        destination: ReadSource,
    ) -> StoreResult<Option<Duration>>;

    /// Raises the epoch with a seek, a pause or a resume, and wakes every member. A repeated
    /// proposal gets its first reply. `Stale` if another change came first.
    async fn commit_change(
        &self,
        group: &GroupId,
        proposal: &Proposal,
    ) -> StoreResult<Fenced<Committed>>;

    /// The first records of `range`, in order: up to `limit`, and fewer if they are large.
    async fn read_range(
        &self,
        stream: StreamKind,
        range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Record>>;

    /// Counts up to `limit` records of `range`, without fetching them.
    async fn count_range(
        &self,
        stream: &str,
        range: IdRange,
        limit: usize,
    ) -> StoreResult<RangeCount>;

    /// Up to `limit` pending entries of the source stream within `range`, in order.
    async fn list_pending(
        &self,
        group: &GroupId,
        range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Pending>>;

    /// Some of the retries that are not due yet, and the next `scan_cursor`; a scan starts and
    /// ends at 0. A retry may be listed twice.
    async fn list_delayed(
        &self,
        group: &GroupId,
        scan_cursor: u64,
    ) -> StoreResult<(u64, Vec<Fields>)>;

    /// The groups of the stream at the key `stream`, of any library.
    async fn list_groups(&self, stream: &str) -> StoreResult<Vec<GroupId>>;

    /// Removes some of the oldest entries, in one step with finding what the groups need.
    async fn trim_entries(&self, stream: &str, request: &TrimRequest) -> StoreResult<TrimReply>;

    /// The registration `view`, if its group exists.
    async fn read_registration(&self, view: &GroupId) -> StoreResult<Option<Registration>>;

    /// Replaces a registration's catalog, and moves its cursor. A repeated update is `Done`.
    async fn update_catalog(
        &self,
        view: &GroupId,
        update: &CatalogUpdate,
    ) -> StoreResult<Fenced<()>>;

    /// Stores a chunk of a snapshot, unless the registration is missing.
    async fn write_chunk(&self, view: &GroupId, id: ChunkId, bytes: &[u8]) -> StoreResult<()>;

    /// A chunk of a snapshot, if it exists.
    async fn read_chunk(&self, view: &GroupId, id: ChunkId) -> StoreResult<Option<Vec<u8>>>;

    /// Every chunk of the registration, in no order.
    async fn list_chunks(&self, view: &GroupId) -> StoreResult<Vec<ChunkId>>;

    /// Removes those of these chunks that exist. `ids` is not empty.
    async fn remove_chunks(&self, view: &GroupId, ids: &[ChunkId]) -> StoreResult<()>;

    /// Applies each move whose entry still exists and is not held under a lease. Counts them.
    async fn move_entries(&self, group: &GroupId, moves: &[EntryMove]) -> StoreResult<u64>;
}

/// One member's reads.
#[async_trait(?Send)]
pub trait StreamReader {
    /// Reads the member's wake stream, the retry stream and the source stream in one step.
    /// Several reads may be in flight; they run in the order in which they are first polled.
    /// Fails once the member is retired.
    async fn read(&self, request: ReadRequest) -> StoreResult<Page>;

    /// Waits for a wake entry after `after`, and consumes nothing.
    async fn listen(&self, after: EntryId, block: Duration) -> StoreResult<Option<Wake>>;
}
