//! The options of a subscription.

use std::time::Duration;

use cuestream_actors::Settings;

use crate::{RedisGroupPosition, Retry, StreamStart, Supervision};

/// The options of a subscription.
///
/// Each is a method on a [`RedisStream`](crate::RedisStream), on a
/// [`Subscription`](crate::Subscription) or on a `#[subscriber]` function, and an argument of that
/// attribute. A combination that is invalid is an error when the app starts.
pub trait Options: Sized {
    /// What each method returns.
    type Output;

    #[doc(hidden)]
    fn configure(self, change: impl FnOnce(&mut Settings)) -> Self::Output;

    /// Where the group begins if it does not exist yet. Default: at the oldest entry.
    fn stream_start(self, start: StreamStart) -> Self::Output {
        self.configure(|settings| settings.stream_start = start)
    }

    /// Moves the group before the first delivery, on **every** start, for all its instances.
    ///
    /// An actor that starts at the beginning is a view: it sees each entry once and in order, and
    /// is rebuilt from the stream after a panic. For replicas, use [`view`](Self::view).
    fn start_at(self, position: RedisGroupPosition) -> Self::Output {
        self.configure(|settings| settings.start_at = Some(position))
    }

    /// Gives this instance a group of its own, so that every instance gets every entry. The group
    /// and its dead letters are removed at shutdown, or a day after the instance has crashed.
    fn per_instance(self) -> Self::Output {
        self.configure(|settings| settings.per_instance = true)
    }

    /// [`per_instance`](Self::per_instance) with `start_at(beginning())`, for state that every
    /// replica builds in full. Any other `start_at` is an error. A function's state cannot be
    /// reset, so seeks on a function's view are refused.
    fn view(self) -> Self::Output {
        self.configure(|settings| {
            (settings.view, settings.per_instance) = (true, true);
            settings.start_at.get_or_insert(RedisGroupPosition::beginning());
        })
    }

    /// Stops the app with [`Error::EntryFailed`](crate::Error::EntryFailed) at an entry that would
    /// become a dead letter, and acks no later entry before it. The entry stays
    /// pending, and comes first at the next start. Retries wait in place.
    fn stop_on_failure(self) -> Self::Output {
        self.configure(|settings| settings.stop_on_failure = true)
    }

    /// Lets a view dead-letter an entry that it cannot apply, instead of stopping the app.
    fn pass_over_failures(self) -> Self::Output {
        self.configure(|settings| settings.pass_over = true)
    }

    /// Lets [`caught_up`](crate::Running::caught_up) succeed even if entries have been trimmed.
    fn accept_missing_history(self) -> Self::Output {
        self.configure(|settings| settings.accept_missing_history = true)
    }

    /// One instance reads and the others stand by. A takeover keeps the stream's order.
    fn exclusive(self) -> Self::Output {
        self.configure(|settings| settings.exclusive = true)
    }

    /// How many deliveries run at once, each in its own actor. Default: 1.
    fn workers(self, count: usize) -> Self::Output {
        self.configure(|settings| settings.workers = count)
    }

    /// The maximum number of entries in one batch. A batch never waits to fill. Default: 256.
    fn batch_size(self, entries: usize) -> Self::Output {
        self.configure(|settings| settings.batch_size = Some(entries))
    }

    /// The retry policy for failed entries.
    fn retry(self, policy: Retry) -> Self::Output {
        self.configure(|settings| settings.retry = policy)
    }

    /// How a handler that panics is restarted.
    fn supervision(self, policy: Supervision) -> Self::Output {
        self.configure(|settings| settings.supervision = policy)
    }

    /// A delivery that awaits for longer is cancelled, and counts as a panic. Code that blocks
    /// its thread cannot be cancelled, and neither can an actor's `ResponseFuture`. Default: none.
    fn timeout(self, limit: Duration) -> Self::Output {
        self.configure(|settings| settings.timeout = Some(limit))
    }

    /// How long another library's consumer may leave an entry idle before it is taken over.
    /// Default: 60 s.
    fn claiming(self, min_idle: Duration) -> Self::Output {
        self.configure(|settings| settings.min_idle = min_idle)
    }

    /// As [`claiming`](Self::claiming), for a subscription that only recovers and never reads.
    fn reclaim(self, min_idle: Duration) -> Self::Output {
        self.configure(|settings| (settings.min_idle, settings.reclaim_only) = (min_idle, true))
    }

    /// How long after its last renewal an instance's entries are taken over, and the maximum
    /// time that it can delay a seek. Default: 8 s.
    fn lease(self, duration: Duration) -> Self::Output {
        self.configure(|settings| settings.lease = duration)
    }

    /// How long one read of an idle stream blocks. It delays no entry and no seek. Default: 2 s.
    fn block(self, interval: Duration) -> Self::Output {
        self.configure(|settings| settings.block = interval)
    }

    /// The approximate memory budget for entries that are read and not yet settled. Default: 8 MiB.
    fn prefetch_bytes(self, bytes: usize) -> Self::Output {
        self.configure(|settings| settings.prefetch_bytes = bytes)
    }

    /// A larger entry goes to the dead letters undecoded. Default: 16 MiB.
    fn max_entry_bytes(self, bytes: usize) -> Self::Output {
        self.configure(|settings| settings.max_entry_bytes = bytes)
    }

    /// How long a shutdown waits for deliveries that have started. Default: 20 s.
    fn shutdown_deadline(self, deadline: Duration) -> Self::Output {
        self.configure(|settings| settings.shutdown_deadline = deadline)
    }
}
