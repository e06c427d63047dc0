//! Errors, each with a message that names the group, the cause and the fix.

use std::time::Duration;

use crate::types::{Cause, EntryId, Epoch, GroupId, StoreError};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that cuestream refuses or cannot do.
///
/// `Debug` prints the same sentence as `Display`, as that is what `main` shows.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's documentation names its fields")]
pub enum Error {
    /// An option or an argument is invalid. The message names the fix.
    #[error("{0}")]
    Invalid(String),
    /// Redis failed with `cause`, during work on `subject`.
    #[error("{subject}: {cause}")]
    Store {
        subject: String,
        #[source]
        cause: StoreError,
    },
    /// The group, or its stream, does not exist.
    #[error("{0} does not exist; check both names, or start a subscription to create it")]
    NoSuchGroup(GroupId),
    /// No stream has this key.
    #[error("stream {0:?} does not exist; check its key")]
    NoSuchStream(String),
    /// A `PublishError`: its `text`, and whether any entry `may_have_been_written`.
    #[error("{text}")]
    Publish {
        #[source]
        text: Cause,
        may_have_been_written: bool,
    },
    /// A trim had `removed` some entries when it reached `id`, which `group` needs, and `why`.
    #[error(
        "{group} needs entry {id}, as {why}; the trim stopped after {removed} entries. If that group \
         is no longer used, remove it with `cuestream delete` or Group::delete"
    )]
    TrimRefused { group: GroupId, id: EntryId, why: &'static str, removed: u64 },
    /// The seek of `group` was refused for `reason`, and nothing moved.
    #[error("{group} was not moved: {reason}")]
    SeekRefused {
        group: GroupId,
        #[source]
        reason: Refusal,
    },
    /// No reply came, because of `cause`, so the change to `group` may have been committed.
    #[error("{group} may or may not have changed: {cause}; check its history")]
    SeekInDoubt {
        group: GroupId,
        #[source]
        cause: StoreError,
    },
    /// `group` reached `epoch`, but members, replicas or partitions may not have; see `cause`.
    #[error("{group} changed (epoch {epoch}), but {cause}")]
    SeekUnconfirmed {
        group: GroupId,
        epoch: Epoch,
        #[source]
        cause: Cause,
    },
    /// The change was committed, and then Redis lost it.
    #[error("the change to {0} was lost, as Redis failed over or the group was deleted; repeat it")]
    SeekRolledBack(GroupId),
    /// The subscription to `group` exceeded its `limit` of restarts within `window`, last by `cause`.
    #[error("{group}: more than {limit} restarts within {window:?}; the last cause: {cause}")]
    TooManyRestarts { group: GroupId, limit: usize, window: Duration, cause: String },
    /// The view on `group` stopped at entry `id`, because of `cause`.
    #[error(
        "the view on {group} cannot apply entry {id}: {cause}; fix the handler, or add \
         pass_over_failures() to dead-letter such entries"
    )]
    ViewFailed { group: GroupId, id: EntryId, cause: String },
    /// The view on `group` has no usable snapshot, for the reasons in `cause`, and a replay would
    /// miss entries.
    #[error(
        "the view on {group} cannot start: entries have been trimmed from its stream, and {cause}; \
         deploy the version that saved a snapshot, implement Snapshot::migrate_state, or add \
         accept_missing_history() to build it from the entries that are left"
    )]
    NoUsableSnapshot { group: GroupId, cause: String },
    /// The subscription to `group` has `stop_on_failure()`, and entry `id` failed with `cause`.
    #[error(
        "{group} stopped at entry {id}: {cause}; fix the handler, or skip the entry with a clearing seek (--drop-retries)"
    )]
    EntryFailed { group: GroupId, id: EntryId, cause: String },
    /// The projection on `group` cannot continue without a hole or a repeat. `cause` names the fix.
    #[error("the projection on {group} has stopped: {cause}")]
    ProjectionFailed { group: GroupId, cause: String },
    /// An actor that starts at the beginning shares its group, and so has missed entries.
    #[error(
        "{0} is read by another instance too, so this actor has missed entries; use view() instead \
         of start_at(beginning()), which gives each instance a group of its own"
    )]
    ViewIsShared(GroupId),
    /// Entries that the group should have delivered have been trimmed.
    #[error(
        "{0} has missed entries that were trimmed from the stream; add accept_missing_history() \
         if it does not need them"
    )]
    HistoryMissing(GroupId),
    /// A shutdown could not send the outcomes of this number of `entries` of `group`.
    #[error("{group} stopped with {entries} outcomes unsent, so those entries will be redelivered")]
    Unsettled { group: GroupId, entries: usize },
    /// The component that the text names stopped before it could reply.
    #[error("{0} has stopped")]
    Stopped(String),
}

/// Why a seek was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's documentation names its fields")]
pub enum Refusal {
    /// The target `id` is after the stream's `last`.
    #[error(
        "{id} is past the stream's last id, {last}, and would hide entries added later; seek to \
         the end instead"
    )]
    PastTheEnd { id: EntryId, last: EntryId },
    /// The target time is `ahead` of the server's clock.
    #[error("the time is {ahead:?} ahead of the server's clock; seek to the end instead")]
    InTheFuture { ahead: Duration },
    /// The target is a delivery's own position, and another seek has skipped this entry since.
    #[error("a later seek has skipped entry {0}, and a delivery's own position cannot undo that")]
    SkippedSince(EntryId),
    /// The group feeds a view, which can only be moved to the beginning.
    #[error("it feeds a view, which would get a gap or duplicates; seek to the beginning instead")]
    WouldBreakView,
    /// The group feeds a function with `view()`, whose state cuestream cannot reset.
    #[error(
        "it feeds a function with view(), whose state would get entries twice; use an actor, which \
         is rebuilt, or per_instance() if the function has no state"
    )]
    ViewCannotBeReset,
    /// The group feeds a projection, which can only be moved to the beginning.
    #[error(
        "it feeds a projection, whose tables would get a gap or duplicates; seek to the beginning \
         instead"
    )]
    WouldBreakProjection,
    /// The group feeds a projection that has no `on_reset`.
    #[error("it feeds a projection with no on_reset(..), so its tables cannot be emptied; add one")]
    ProjectionCannotBeReset,
    /// The seek would discard state that the stream can no longer rebuild.
    #[error("entries have been trimmed from the stream, so the state could not be rebuilt in full")]
    HistoryMissing,
    /// The seek is without follow-ups, and this live member would ignore that.
    #[error(
        "its member {0:?} runs a release that would publish follow-ups anyway; upgrade it first"
    )]
    OutdatedMember(String),
    /// The target is a time, and the seek would skip this entry and perhaps more.
    #[error(
        "it has not read entry {0}, which is before that time; add allow_skip() to the position to \
         skip such entries, or rewind_only() to keep them"
    )]
    WouldSkip(EntryId),
    /// The target is an id, and the stream is partitioned.
    #[error("it is partitioned, and an id names an entry of one partition; seek to a time instead")]
    IdOnPartitions,
    /// The group's history has no seek, or none with that epoch.
    #[error("its history has no such seek to undo")]
    NothingToUndo,
}

impl Error {
    /// A failure of the store while working on `subject`.
    #[doc(hidden)]
    pub fn store(subject: &impl std::fmt::Display) -> impl Fn(StoreError) -> Self {
        move |cause| Self::Store { subject: subject.to_string(), cause }
    }
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
