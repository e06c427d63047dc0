//! The requests and replies of a [`Store`](super::Store).

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::group_state::ProjectionKind;
use super::{Action, Change, GroupState};
use crate::types::{
    EntryId, Epoch, EpochToken, Fields, GroupId, IdRange, OutgoingEntry, PendingKey, ReadSource,
    Record, Token,
};
use crate::{ReplayRecord, Writes};

/// The reply to a step that applies only under the current epoch and a live lease.
#[derive(Clone, Debug)]
pub enum Fenced<T> {
    /// It applied.
    Done(T),
    /// The epoch has changed. Nothing was written.
    Stale,
    /// The lease or the group no longer exists. Nothing was written.
    Gone,
}

impl<T> Fenced<T> {
    /// Maps the value of `Done`.
    pub fn map<U>(self, function: impl FnOnce(T) -> U) -> Fenced<U> {
        match self {
            Self::Done(output) => Fenced::Done(function(output)),
            Self::Stale => Fenced::Stale,
            Self::Gone => Fenced::Gone,
        }
    }
}

/// A request to create a group.
#[derive(Clone, Debug)]
pub struct CreateRequest {
    /// The id that it begins after. `None` means the end, and an id that the stream has not
    /// reached means the beginning.
    pub start: Option<EntryId>,
    /// Whether a `start` that the stream has not reached means the end instead.
    pub is_start_clamped: bool,
    /// Distinguishes it from earlier groups of its name.
    pub group_token: Token,
    /// Whether it expires, even if no member ever joins it.
    pub per_instance: bool,
}

impl CreateRequest {
    /// A request for a group that does not expire.
    pub fn after(start: Option<EntryId>) -> Self {
        Self { start, is_start_clamped: false, group_token: Token::unique(), per_instance: false }
    }
}

/// A request to add a member.
#[derive(Clone, Debug, Default)]
pub struct JoinRequest {
    /// Its name and lease.
    pub renewal: RenewRequest,
    /// Whether it feeds a view.
    pub view: bool,
    /// Whether it feeds a view whose state cannot be reset, so that every seek is refused.
    pub refuses_seeks: bool,
    /// Set if it feeds a SQL projection.
    pub projection: Option<ProjectionKind>,
    /// The last entry received, if an untracked read may have been lost since. The seeks after the
    /// renewal's `since` are applied to this position, and a cursor past the result is moved back.
    pub resume_after: Option<EntryId>,
    /// The member that it replaces.
    pub replaces: Option<Retirement>,
}

/// The reply to a [`JoinRequest`].
#[derive(Clone, Debug)]
pub struct JoinReply {
    /// The group's state after the join.
    pub group_state: GroupState,
    /// Those of [`Retirement::keep`] that are now pending under the successor.
    pub kept: Vec<PendingKey>,
}

/// A request to extend a lease.
#[derive(Clone, Debug, Default)]
pub struct RenewRequest {
    /// The member's name.
    pub member: String,
    /// The lease duration, from now.
    pub lease: Duration,
    /// The reply lists the changes after this epoch.
    pub since: Option<Epoch>,
    /// Whether to make it the group's owner, if no live member is.
    pub bid: bool,
    /// Whether it reads new entries, with its circuit breaker closed.
    pub is_healthy: bool,
    /// How many entries it has received from `NOACK` reads since the last seek.
    pub untracked_count: u64,
    /// Whether that count may still grow. Losses to trimming are then left to a later renewal.
    pub defers_losses: bool,
    /// The first id that trimming must keep for this group, whatever its cursor. It is ignored if a
    /// change has happened after `since`.
    pub retained_from: Option<EntryId>,
    /// The epoch in which it is paused, with no delivery running and every outcome settled.
    pub idle_in: Option<Epoch>,
    /// Whether the group is removed long after its last renewal.
    pub per_instance: bool,
}

/// A request to retire a member.
///
/// If the group is still at `epoch_token` and nothing has been taken over from the member, `keep`
/// moves to its successor, and the rest is [`Returned`](super::MemberStatus::Returned) if
/// `rest_unstarted`. Otherwise nothing moves, and its status is [`Left`](super::MemberStatus::Left).
#[derive(Clone, Debug)]
pub struct Retirement {
    /// The member's name, then those of joins that may have succeeded without a reply.
    pub names: Vec<String>,
    /// The last change that it applied.
    pub epoch_token: EpochToken,
    /// The pending entries that must not be treated as unstarted.
    pub keep: Vec<PendingKey>,
    /// Whether none of its other pending entries was ever started.
    pub rest_unstarted: bool,
    /// Whether to reply `Stale`, while the member is live, if the group is not at `epoch_token`.
    pub strict: bool,
    /// Whether the successor is the joining member, which then also inherits ownership. Otherwise
    /// it is a departed consumer, from which any member may recover entries.
    pub has_successor: bool,
}

impl Retirement {
    /// The name of the consumer that receives the kept entries.
    pub fn select_successor(&self, joining_member: &str) -> String {
        match self.names.first() {
            Some(member) if !self.has_successor => format!("{member}.started"),
            _ => joining_member.into(),
        }
    }
}

/// The arguments of one read.
#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    /// The maximum number of records from each stream.
    pub count: usize,
    /// How long to wait if no record is available.
    pub block: Option<Duration>,
    /// Once the source and retry records have this many bytes, later ones are returned with their
    /// id and empty fields.
    pub max_bytes: usize,
    /// Whether the source stream is read, in addition to the wake and retry streams.
    pub includes_source: bool,
    /// Whether the records are left out of the pending list (`NOACK`). The retry stream is then
    /// not read.
    pub no_ack: bool,
}

impl ReadRequest {
    /// A non-blocking read of up to `count` records from each stream, of any size.
    pub fn new(count: usize) -> Self {
        Self { count, block: None, max_bytes: usize::MAX, includes_source: true, no_ack: false }
    }
}

/// The result of one read.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The newest wake entry, if the member had not read it yet.
    pub wake: Option<Wake>,
    /// From the retry stream.
    pub retries: Vec<Record>,
    /// From the source stream.
    pub source: Vec<Record>,
}

/// Notifies a member that its group has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    /// Its id in the wake stream.
    pub id: EntryId,
    /// The group's epoch at that moment.
    pub epoch: Epoch,
}

/// A member's outcomes.
#[derive(Clone, Debug, Default)]
pub struct Settlement {
    /// The member's name.
    pub member: String,
    /// The token of the last change that the member has applied.
    pub token: Token,
    /// Increases with each settlement of the member. A repeat is `Done` and does nothing.
    pub batch: u64,
    /// The batch that was in flight when this one was sent, or 0. Until that applies, this is `Stale`.
    pub after: u64,
    /// The epoch that the member has fully applied.
    pub confirms: Epoch,
    /// For each seek that it confirms, the earliest entry that it dropped unhandled.
    pub dropped: Vec<(Epoch, EntryId)>,
    /// Source entries to ack.
    pub acks: Vec<EntryId>,
    /// Source entries that need no ack, as they were read with `NOACK`.
    pub untracked: Vec<EntryId>,
    /// Retry copies to ack and delete.
    pub retry_acks: Vec<EntryId>,
    /// Copies for the delay set.
    pub delayed: Vec<(Duration, Fields)>,
    /// Copies for the dead letters.
    pub dead: Vec<Fields>,
    /// Entries to publish, if there are no `executions`.
    pub follow_ups: Vec<OutgoingEntry>,
    /// If any delivery has commands: the writes of each delivery that has any, in order.
    pub executions: Vec<Execution>,
    /// Whether no execution runs after one that has failed.
    pub stops_at_failure: bool,
    /// The entries of `dead`, whose records of failed commands are removed.
    pub dead_keys: Vec<PendingKey>,
    /// Whether its deliveries had follow-ups, including any that were written before it.
    pub has_follow_ups: bool,
}

/// The writes of one delivery.
///
/// If one fails, the delivery's entries are not acked, and the store records the failure for each.
/// Until such an entry is dead-lettered, no execution that includes it runs.
#[derive(Clone, Debug)]
pub struct Execution {
    /// The delivery's entries, which the settlement lists as acks too.
    pub entries: Vec<PendingKey>,
    /// Its commands and follow-ups.
    pub writes: Writes,
}

/// An entry that a settlement has not acked, with the cause if its own execution has failed.
pub type UnappliedEntry = (PendingKey, Option<String>);

impl Settlement {
    /// Whether it adds data, which a server can reject while it accepts acks.
    pub(crate) fn has_writes(&self) -> bool {
        !(self.delayed.is_empty()
            && self.dead.is_empty()
            && self.follow_ups.is_empty()
            && self.executions.is_empty())
    }

    /// Every list of follow-ups.
    pub(crate) fn iter_follow_ups_mut(&mut self) -> impl Iterator<Item = &mut Vec<OutgoingEntry>> {
        self.executions.iter_mut().map(|it| &mut it.writes.follow_ups).chain([&mut self.follow_ups])
    }
}

/// A request to take over pending entries.
#[derive(Clone, Debug)]
pub struct ClaimRequest {
    /// The member that takes them.
    pub member: String,
    /// The token of the last change that the member has applied.
    pub token: Token,
    /// The departed member that holds them. `None` takes the entries that no member holds: those
    /// of other libraries' consumers, and those that `XNACK` left with no consumer.
    pub holder: Option<String>,
    /// The stream that they are pending in.
    pub read_source: ReadSource,
    /// The ids to take.
    pub range: IdRange,
    /// The maximum number to take.
    pub limit: usize,
    /// Once the records have this many bytes, later ones are returned with empty fields.
    pub max_bytes: usize,
    /// The minimum idle time of an entry that has a consumer.
    pub min_idle: Duration,
    /// Whether their holder may have crashed on one of them. Their delivery counts then increase, and a
    /// member's entry with [`CLAIM_ALONE_AFTER`] earlier deliveries is taken alone.
    pub abandoned: bool,
}

/// After this many deliveries, an entry of an expired member is claimed alone.
pub const CLAIM_ALONE_AFTER: u32 = 2;
/// The maximum number of pending entries that one claim skips over.
pub const CLAIM_SCAN_LIMIT: usize = 1000;

/// The result of a claim.
#[derive(Clone, Debug, Default)]
pub struct ClaimReply {
    /// The claimed records.
    pub records: Vec<Record>,
    /// Their delivery count, this delivery included.
    pub deliveries: u32,
    /// Claimed entries that have been trimmed. They are pending until the member settles them.
    pub trimmed_ids: Vec<EntryId>,
    /// How many more had been trimmed, and were removed from the pending list by the store.
    pub dropped_count: u64,
    /// The id at which the next claim continues, if entries may remain.
    pub next: Option<EntryId>,
}

/// A request for a seek, a pause or a resume.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// The change that it was planned after.
    pub follows: EpochToken,
    /// Its own token.
    pub token: Token,
    /// What to do.
    pub action: Action,
    /// The new cursor of a seek. The store clamps it to the stream's last id and, if the seek
    /// is rewind-only, to the cursor.
    pub target: EntryId,
    /// The number of entries ever added up to `target`, from which Redis computes the lag.
    pub entries_read: Option<u64>,
    /// The stream's oldest entry when the seek was planned. If a trim has passed `target` since, the
    /// seek's history is missing.
    pub planned_first: Option<EntryId>,
    /// The new [`GroupState::reset_generation`], if the seek resets a projection.
    pub reset_generation: Option<u64>,
    /// The store adds `first_unacked`.
    pub replay: ReplayRecord,
    /// The requester's name, for the group's history.
    pub by: String,
}

/// A committed change.
#[derive(Clone, Debug)]
pub struct Committed {
    /// As it was logged.
    pub change: Change,
    /// Set if fewer replicas have it than the configured number.
    pub shortfall: Option<String>,
}

/// A stream that can be read without a group.
#[derive(Clone, Debug)]
pub enum StreamKind {
    /// The stream at this key.
    Stream(std::sync::Arc<str>),
    /// A group's retries that are due.
    Retries(GroupId),
    /// A group's dead letters.
    Dead(GroupId),
    /// The labels of a group's purged dead letters, which show that their entries were not handled.
    Purged(GroupId),
}

/// The result of counting one chunk of a range.
#[derive(Clone, Copy, Debug, Default)]
pub struct RangeCount {
    /// The number of records.
    pub records: usize,
    /// Their approximate total size.
    pub bytes: usize,
    /// The last one's id.
    pub last: EntryId,
}

/// An entry that was read and is not settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pending {
    /// Its id.
    pub id: EntryId,
    /// The consumer that holds it.
    pub consumer: String,
    /// How long since it was last delivered.
    pub idle: Duration,
    /// How often it has been delivered.
    pub deliveries: u32,
}

/// A move of one entry by an operator.
#[derive(Clone, Debug)]
pub enum EntryMove {
    /// From the dead letters to the retry stream, as these fields.
    Redrive(EntryId, Fields),
    /// Out of the dead letters.
    Purge(EntryId),
    /// From the retry stream to the dead letters, as these fields.
    DeadLetterDue(EntryId, Fields),
    /// From the delay set to the dead letters, as the second fields.
    DeadLetterDelayed(Fields, Fields),
    /// Out of the source stream's pending list, if this consumer still holds it.
    Forget(EntryId, String),
}

impl Proposal {
    /// A proposal of `action` after the change `follows`, with no optional part.
    pub fn new(
        follows: EpochToken,
        token: Token,
        action: Action,
        target: EntryId,
        by: String,
    ) -> Self {
        let (entries_read, planned_first, reset_generation, replay) = Default::default();
        Self {
            follows,
            token,
            action,
            target,
            entries_read,
            planned_first,
            reset_generation,
            replay,
            by,
        }
    }
}

impl Change {
    /// The change that results from `proposal`, when the cursor was at `from`.
    #[doc(hidden)]
    pub fn new(proposal: Proposal, from: EntryId, at: SystemTime) -> Self {
        Self {
            epoch: proposal.follows.epoch.next(),
            action: proposal.action,
            from,
            to: proposal.target,
            at,
            by: proposal.by,
            members: Vec::new(),
            dropped: None,
            replay: proposal.replay,
            token: proposal.token,
            follows: proposal.follows.token,
        }
    }
}
