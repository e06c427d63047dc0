//! A subscription's options, with their defaults and their validation.

use std::time::Duration;

use super::retention::Retention;
use super::snapshots::SnapshotPolicy;
use crate::policy::{Retry, RetryIn, Supervision};
use crate::store::partition::{self, Partition};
use crate::store::{ProjectionKind, ViewConfig};
use crate::types::{EntryId, RedisGroupPosition, StreamStart};

/// The options of one subscription. `cuestream::Options` sets and documents them.
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub struct Settings {
    pub stream_start: StreamStart,
    pub start_at: Option<RedisGroupPosition>,
    pub per_instance: bool,
    /// Whether `view()` was called.
    pub view: bool,
    pub exclusive: bool,
    pub workers: usize,
    pub batch_size: Option<usize>,
    pub retry: Retry,
    pub supervision: Supervision,
    pub timeout: Option<Duration>,
    pub lease: Duration,
    pub block: Duration,
    pub min_idle: Duration,
    pub reclaim_only: bool,
    pub pass_over: bool,
    pub stop_on_failure: bool,
    /// Off under `TestApp`, so that a test knows when a retry is due.
    pub retry_jitter: bool,
    pub accept_missing_history: bool,
    pub prefetch_bytes: usize,
    /// The smallest read that a private group makes with `NOACK`.
    pub min_untracked_page_size: usize,
    pub max_entry_bytes: usize,
    pub shutdown_deadline: Duration,
    pub snapshots: Option<SnapshotPolicy>,
    pub retention: Option<Retention>,
    /// The age at which dead letters are removed.
    pub dead_letter_retention: Option<Duration>,
    /// If it is one of several sources of a view: the streams of all, the view's own first.
    pub view_sources: Vec<String>,
    /// The handler's properties, which no option sets directly.
    pub handler_kind: HandlerKind,
    /// The partition to read, if the stream is partitioned.
    pub partition: Option<Partition>,
    /// The last entry to deliver, for a replay.
    pub through: Option<EntryId>,
}

/// The properties of a handler.
#[derive(Clone, Copy, Debug, Default)]
pub struct HandlerKind {
    /// It is an actor and not a function.
    pub actor: bool,
    /// It takes batches.
    pub batch: bool,
    /// Entries with one key run in order.
    pub keyed: bool,
    /// It is notified of seeks and of catching up.
    pub notices: bool,
    /// It keeps its state after a panic.
    pub keeps_state: bool,
    /// Set if it applies entries to a SQL database, whose checkpoint decides the position.
    pub projection: Option<ProjectionKind>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            stream_start: StreamStart::default(),
            start_at: None,
            per_instance: false,
            view: false,
            exclusive: false,
            workers: 1,
            batch_size: None,
            retry: Retry::default(),
            supervision: Supervision::default(),
            timeout: None,
            lease: Duration::from_secs(8),
            block: Duration::from_secs(2),
            min_idle: Duration::from_secs(60),
            reclaim_only: false,
            pass_over: false,
            stop_on_failure: false,
            retry_jitter: true,
            accept_missing_history: false,
            prefetch_bytes: 8 << 20,
            min_untracked_page_size: 64,
            max_entry_bytes: 16 << 20,
            shutdown_deadline: Duration::from_secs(20),
            snapshots: None,
            retention: None,
            dead_letter_retention: None,
            view_sources: Vec::new(),
            handler_kind: HandlerKind::default(),
            partition: None,
            through: None,
        }
    }
}

impl Settings {
    fn starts_at_beginning(&self) -> bool {
        self.start_at.is_some_and(|position| position.is_beginning())
    }

    /// Whether the handler's state is a function of the whole stream.
    pub fn is_view(&self) -> bool {
        self.handler_kind.actor && self.starts_at_beginning()
    }

    /// Whether it is a view, of an actor or of a function.
    #[inline]
    pub fn is_any_view(&self) -> bool {
        self.view || self.is_view()
    }

    /// Whether it is a view that its coordinator rebuilds, and not its member alone.
    pub(crate) fn is_coordinated_view(&self) -> bool {
        self.is_view() && (self.snapshots.is_some() || !self.view_sources.is_empty())
    }

    /// What to store in its registration, if it is a view with a private group on the key `key`.
    pub(crate) fn get_view_config(&self, key: &str) -> Option<ViewConfig> {
        let to_key = |stream: &String| match &self.partition {
            Some(partition) => partition::key(stream, partition.index),
            None => stream.clone(),
        };
        let mut sources: Vec<_> = self.view_sources.iter().map(to_key).collect();
        sources.resize(sources.len().max(1), key.into());
        (self.per_instance && self.is_any_view()).then(|| ViewConfig {
            sources,
            has_snapshots: self.snapshots.is_some(),
            accepts_missing_history: self.accept_missing_history,
        })
    }

    /// Whether one instance at a time reads the group.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.exclusive || self.partition.is_some() || self.is_projection()
    }

    pub(crate) fn is_projection(&self) -> bool {
        self.handler_kind.projection.is_some()
    }

    /// Whether it is a function with `view()`, whose state cannot be reset.
    pub(crate) fn is_function_view(&self) -> bool {
        self.view && !self.handler_kind.actor
    }

    /// Whether it reads a backlog with `NOACK`. After a fault, tracked entries can be recovered later
    /// than untracked ones start, which only a view repairs, by a rebuild.
    pub(crate) fn has_untracked_reads(&self) -> bool {
        (self.view || self.per_instance) && (self.is_view() || !self.is_ordered())
    }

    /// Whether entries that were trimmed unread make it incomplete.
    pub(crate) fn needs_whole_history(&self) -> bool {
        self.is_any_view() || self.through.is_some()
    }

    /// Whether it guarantees that an entry starts only after some earlier ones have ended.
    pub(crate) fn is_ordered(&self) -> bool {
        self.is_view() || self.handler_kind.keyed || self.is_exclusive() || self.stop_on_failure
    }

    /// Whether an entry may start while an earlier one waits for a retry.
    pub(crate) fn may_reorder(&self) -> bool {
        self.get_retry_destination() != RetryIn::Place
            || (self.handler_kind.keyed && !self.is_view())
    }

    /// Whether another instance could handle the entries that this one has read.
    pub(crate) fn shares_entries(&self) -> bool {
        !self.is_ordered() && !self.per_instance
    }

    /// Whether an entry that cannot be handled stops it, instead of becoming a dead letter.
    pub(crate) fn stops_on_failure(&self) -> bool {
        self.stop_on_failure || ((self.is_view() || self.is_projection()) && !self.pass_over)
    }

    pub(crate) fn get_retry_destination(&self) -> RetryIn {
        let is_in_place = self.is_ordered() || self.starts_at_beginning();
        let default = if is_in_place { RetryIn::Place } else { RetryIn::RetryStream };
        self.retry.destination.unwrap_or(default)
    }

    /// The delay after the failure numbered `failures`, counting from one.
    pub(crate) fn get_retry_delay(&self, failures: u32) -> Duration {
        match self.retry_jitter {
            true => self.retry.backoff.get_jittered_delay(failures),
            false => self.retry.backoff.get_delay(failures),
        }
    }

    /// A delivery that runs longer than this is reported as stuck.
    pub(crate) fn get_stuck_threshold(&self) -> Duration {
        self.timeout.unwrap_or(4 * self.lease)
    }

    /// The maximum number of entries in one delivery.
    #[inline]
    pub(crate) fn get_batch_limit(&self) -> usize {
        let default = if self.is_projection() { 1000 } else { 256 };
        if self.handler_kind.batch { self.batch_size.unwrap_or(default) } else { 1 }
    }

    /// Fails with a message that names the invalid option and the fix.
    pub fn validate(&self) -> Result<(), &'static str> {
        let (millis, day) = (Duration::from_millis, Duration::from_hours(24));
        let view = self.is_view();
        let projection = self.is_projection();
        let snapshots = self.snapshots.unwrap_or_default();
        let rules = [
            (
                (self.snapshots.is_some() || !self.view_sources.is_empty())
                    && self.handler_kind.actor
                    && !self.view,
                "snapshots(..) and add_source(..) are for views, so add view()",
            ),
            (!(1..=100).contains(&snapshots.kept_count), "keep(n) takes 1 to 100"),
            (snapshots.entry_count == Some(0), "every_entries(n) must be above zero"),
            (snapshots.interval == Some(Duration::ZERO), "interval(d) must be above zero"),
            (
                snapshots.max_bytes > SnapshotPolicy::default().max_bytes,
                "max_bytes(n) takes at most 4 GiB",
            ),
            (
                projection && (self.start_at.is_some() || self.stream_start == StreamStart::End),
                "a projection starts at its checkpoint, so remove start_at(..), stream_start(..) \
                 and view()",
            ),
            (
                projection && (self.per_instance || self.reclaim_only),
                "a projection's instances share one group and one checkpoint, so remove \
                 per_instance() and reclaim(d); to replay it, seek to the beginning",
            ),
            (
                projection && (self.workers > 1 || self.handler_kind.keyed),
                "a projection applies entries in stream order, so remove workers(n) and \
                 ordered_by(..); partitions(n) runs several at once",
            ),
            (!(1..=10_000).contains(&self.workers), "workers(n) takes 1 to 10,000"),
            (!(1..=10_000).contains(&self.get_batch_limit()), "batch_size(n) takes 1 to 10,000"),
            (
                self.batch_size.is_some() && !self.handler_kind.batch,
                "batch_size(n) needs a handler that takes a batch",
            ),
            (self.retry.attempts == 0, "attempts(n) counts the first attempt, so it is at least 1"),
            (self.retry.outage_after == Some(0), "outage_after(n) is at least 1, or None"),
            (!(millis(200)..=day).contains(&self.lease), "lease(d) takes 200 ms to a day"),
            (!(millis(10)..=day).contains(&self.block), "block(d) takes 10 ms to a day"),
            (
                self.timeout.is_some_and(|timeout| timeout.is_zero() || timeout > 365 * day),
                "timeout(d) must be above zero and at most a year",
            ),
            (self.prefetch_bytes == 0, "prefetch_bytes(n) must be above zero"),
            (
                self.view && !self.starts_at_beginning(),
                "a view is built from the whole stream, so remove start_at(..), or use \
                 per_instance() instead of view()",
            ),
            (
                self.stop_on_failure && self.pass_over,
                "stop_on_failure() and pass_over_failures() contradict each other, so remove one",
            ),
            (
                self.stop_on_failure && self.reclaim_only,
                "reclaim(d) keeps no order, so remove stop_on_failure()",
            ),
            (view && self.workers > 1, "a view sees its stream in order, so remove workers(n)"),
            (
                view && self.handler_kind.keeps_state,
                "a view is rebuilt from its stream after a panic, so remove keep_state()",
            ),
            (
                view && self.is_exclusive() && !self.per_instance,
                "a view must read every entry itself, so use view() on a stream with no \
                 partitions, and without exclusive()",
            ),
            (
                self.is_ordered() && self.get_retry_destination() != RetryIn::Place,
                "a retry copy would break the order that this subscription promises, so remove \
                 the retry destination",
            ),
            (
                self.pass_over && !view && !projection,
                "pass_over_failures() is for views and projections; other subscriptions dead-letter \
                 and continue",
            ),
            (
                self.reclaim_only && (self.per_instance || self.is_exclusive() || view),
                "reclaim(d) takes over other consumers' entries, so it needs a plain shared group",
            ),
            (
                // A replay's range is the same time interval in every partition.
                self.partition.is_some()
                    && self.through.is_none()
                    && self.start_at.is_some_and(|position| position.targets_entry_id()),
                "an id names an entry of one partition, so start at a time instead",
            ),
            (
                self.exclusive && self.per_instance,
                "a per-instance group has one member already, so remove exclusive()",
            ),
        ];
        rules.into_iter().find(|(is_violated, _)| *is_violated).map_or(Ok(()), |(_, fix)| Err(fix))
    }
}
