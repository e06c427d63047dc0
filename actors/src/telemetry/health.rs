//! A snapshot of an app, for liveness and readiness probes.

use std::time::Duration;

use serde::Serialize;

use crate::types::{EntryId, Epoch, GroupId, History};

/// How an app is doing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// One for each subscription, and for each partition of one.
    pub subscriptions: Vec<SubscriptionHealth>,
}

impl Health {
    #[doc(hidden)]
    pub fn new(subscriptions: Vec<SubscriptionHealth>) -> Self {
        Self { subscriptions }
    }

    /// Whether the app is still running. An outage of Redis does not change this, as restarting
    /// the process would not help.
    pub fn is_live(&self) -> bool {
        self.subscriptions.iter().all(|health| health.status != Status::Stopping)
    }

    /// Whether every subscription holds its lease and has its handlers, and every view is complete.
    pub fn is_ready(&self) -> bool {
        self.is_live()
            && self.subscriptions.iter().all(|health| {
                !matches!(health.status, Status::Disconnected | Status::Starting) && health.whole
            })
    }
}

/// What a subscription is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It holds no lease, and keeps trying to get one.
    Disconnected,
    /// A handler actor has not started yet, or its factory or `started` keeps failing.
    Starting,
    /// It delivers entries as they come.
    Running,
    /// Its group is paused.
    Paused,
    /// Another instance owns the group or partition.
    Standby,
    /// Its circuit breaker is open, so it tries one entry at a time, with backoff.
    Failing,
    /// It is stopping or has stopped.
    Stopping,
}

/// How one subscription is doing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SubscriptionHealth {
    /// Its stream and group.
    #[serde(flatten)]
    pub group: GroupId,
    /// Its current consumer name.
    pub member: Option<String>,
    /// What it is doing.
    pub status: Status,
    /// The error that it is retrying, or that keeps it from being ready.
    pub error: Option<String>,
    /// The last epoch that it has applied.
    pub epoch: Epoch,
    /// How many entries it has read and not settled.
    pub held: usize,
    /// The entry that it handled last.
    pub last_handled: Option<EntryId>,
    /// Whether it has reached the tail since its start or the last seek.
    pub caught_up: bool,
    /// Whether the stream still had all that the last seek asked for.
    pub history: History,
    /// False for a view that is being rebuilt, or that lacks history which it needs.
    pub whole: bool,
    /// A delivery that has outlasted the timeout, or four leases, and for how long it has run.
    pub stuck: Option<(EntryId, Duration)>,
    /// For an actor's view, its current or last rebuild.
    pub rebuild: Option<RebuildProgress>,
    /// With retention, the group or view that needs the oldest entry which any needs.
    pub retention_held_by: Option<String>,
    /// Totals since the app started.
    pub counts: Counts,
}

/// How far a view has come in one source, since its actor was last replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RebuildProgress {
    /// How many entries it has applied, up to when it caught up.
    pub applied: u64,
    /// About how many are left, once they have been counted.
    pub remaining: Option<u64>,
    /// The id of the snapshot that it began from.
    pub snapshot: Option<u64>,
}

/// What has happened to a subscription's entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Handled and acked.
    pub handled: u64,
    /// Attempts that failed and are followed by another.
    pub retried: u64,
    /// Moved to the dead letters.
    pub dead_lettered: u64,
    /// Read and then not delivered, because of a seek or a reconnect.
    pub discarded: u64,
    /// Taken over from another consumer.
    pub recovered: u64,
    /// Trimmed from the stream before they were handled.
    pub lost: u64,
    /// How often unread entries may have been trimmed that the server could not count.
    pub unknown_losses: u64,
    /// Restarts of the handler or of a runtime actor.
    pub restarts: u64,
    /// Removed from the stream by this subscription's retention.
    pub trimmed: u64,
    /// Snapshots that it has saved.
    pub snapshots_saved: u64,
    /// Saves that have failed.
    pub snapshot_failures: u64,
    /// Snapshots that it could not restore.
    pub snapshots_rejected: u64,
}
