//! What an app and its handlers are told.

use std::time::Duration;

use crate::types::{Change, EntryId, GroupId};

/// Something that happened to a subscription. Each is logged too.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The subscription's group.
    pub group: GroupId,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's documentation names its fields")]
pub enum EventKind {
    /// A handler or a runtime actor failed with `cause`, and is restarted.
    #[error("restarting after a failure: {cause}")]
    Restarted { cause: String },
    /// The subscription stops because of `cause`, and the app with it.
    #[error("giving up: {cause}")]
    GaveUp { cause: String },
    /// Commands to Redis fail with `cause`, and are tried again with backoff.
    #[error("a command to Redis failed, and will be tried again: {cause}")]
    StoreFailing { cause: String },
    /// They work again.
    #[error("commands to Redis work again")]
    StoreRecovered,
    /// A projection's database fails with `cause`, and is tried again with backoff.
    #[error("the database failed, and will be tried again: {cause}")]
    DatabaseFailing { cause: String },
    /// It works again.
    #[error("the database works again")]
    DatabaseRecovered,
    /// So many entries have failed in a row, last with `cause`, that reading backs off.
    #[error("every entry is failing, so they are tried one at a time; the last cause: {cause}")]
    HandlerFailing { cause: String },
    /// An entry has succeeded since, and reading goes on.
    #[error("the handler works again")]
    HandlerRecovered,
    /// The delivery of `id` has been `running` for longer than the timeout, or four leases.
    #[error("the handler has been on entry {id} for {running:?}")]
    Stuck { id: EntryId, running: Duration },
    /// The group had been deleted, and exists again.
    #[error("the group had been deleted, and was made again")]
    GroupRecreated,
    /// So many `pending` and `unread` entries were trimmed before they were handled.
    #[error("{pending} pending and {unread} unread entries were trimmed before they were handled")]
    LostToTrimming { pending: u64, unread: u64 },
    /// A trim may have removed unread entries, and the server cannot tell how many.
    #[error("an unknown number of unread entries may have been trimmed before they were handled")]
    PossiblyLostToTrimming,
    /// The view has saved the snapshot `id`, whose state has this many `bytes` as MessagePack.
    #[error("saved snapshot {id}, of {bytes} bytes")]
    SnapshotSaved { id: u64, bytes: u64 },
    /// A save failed with `cause`. The view continues, and saves again after a backoff.
    #[error("a snapshot could not be saved: {cause}")]
    SnapshotFailed { cause: String },
    /// The view has not restored the snapshot `id`, because of `cause`.
    #[error("snapshot {id} is not used, as {cause}")]
    SnapshotRejected { id: u64, cause: String },
    /// An actor that starts at the beginning shares its group with another instance.
    #[error("another instance reads this group too, so this actor misses entries; use view()")]
    ViewIsShared,
}

/// Tells a handler actor where it stands in the stream.
#[derive(Clone, Debug, PartialEq, Eq, actix::Message)]
#[rtype(result = "()")]
#[expect(
    clippy::large_enum_variant,
    reason = "notices are rare, and programs match on `Seek(change)`"
)]
pub enum Notice {
    /// The group was moved. This comes after the actor's last delivery from the old cursor, and
    /// before its first from the new one.
    Seek(Change),
    /// Every entry up to the tail has been delivered. This comes once after the start, and once
    /// after each seek that is not overtaken by another.
    CaughtUp,
}
