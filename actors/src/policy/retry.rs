//! What happens after a failure: backoff, retries and restarts.

use std::time::Duration;

/// A delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// For commands that the store failed.
    pub const STORE: Self = Self::new(Duration::from_millis(20), Duration::from_secs(2));

    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The delay after the failure numbered `failures`, counting from one.
    pub fn get_delay(&self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(factor).min(self.longest).min(Duration::from_hours(365 * 24))
    }

    /// The delay plus up to 25% jitter, so that simultaneous failures are not retried together.
    pub fn get_jittered_delay(&self, failures: u32) -> Duration {
        self.get_delay(failures).mul_f64(1.0 + fastrand::f64() / 4.0)
    }
}

/// Where an entry waits for its next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RetryIn {
    /// As a copy in the group's own retry stream, which no other group or replay sees.
    RetryStream,
    /// As a copy at the tail of the source stream, where other groups see it too.
    SourceStream,
    /// In this instance, ahead of the entries that must follow it. This keeps order.
    Place,
}

/// The retry policy for failed entries.
///
/// The default is 30 attempts, with delays that double from 100 ms to 30 s: about 12 minutes. Each
/// delay gets up to 25% of random jitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    pub(crate) backoff: Backoff,
    pub(crate) destination: Option<RetryIn>,
    pub(crate) outage_after: Option<u32>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 30,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
            destination: None,
            outage_after: Some(10),
        }
    }
}

impl Retry {
    /// How many attempts an entry gets, the first included, before it becomes a dead letter.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The delay after the first failure, and the maximum delay. It doubles with each failure.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff::new(first, longest), ..self }
    }

    /// Where entries wait. By default that is [`RetryIn::Place`] wherever order is guaranteed and
    /// with `start_at(beginning())`, and [`RetryIn::RetryStream`] otherwise.
    pub fn destination(self, destination: RetryIn) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// How many different entries must fail consecutively to open the circuit breaker (default 10;
    /// `None` for never). From then until a success, one entry is tried at a time, with backoff,
    /// and none runs out of attempts.
    pub fn outage_after(self, entries: impl Into<Option<u32>>) -> Self {
        Self { outage_after: entries.into(), ..self }
    }

    /// How many processes may crash during isolated deliveries of an entry before it is dead-lettered.
    pub(crate) fn get_crash_limit(&self) -> u32 {
        if self.attempts < 5 { 1 } else { 2 }
    }
}

/// How a handler that panics is restarted.
///
/// The default is at most 20 restarts within a minute, with delays that double from 10 ms to 1 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Supervision {
    pub(crate) restarts: usize,
    pub(crate) window: Duration,
    pub(crate) backoff: Backoff,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            restarts: 20,
            window: Duration::from_secs(60),
            backoff: Backoff::new(Duration::from_millis(10), Duration::from_secs(1)),
        }
    }
}

impl Supervision {
    /// The app stops after more than `restarts` within `window`. An entry counts once, however
    /// often it is retried, except in a view.
    pub fn limit(self, restarts: usize, window: Duration) -> Self {
        Self { restarts, window, ..self }
    }

    /// The delay before the first restart, and the maximum delay. It doubles with each restart.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff::new(first, longest), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_attempts_outlast_a_ten_minute_outage() {
        let retry = Retry::default();
        let total: Duration = (1..retry.attempts).map(|n| retry.backoff.get_delay(n)).sum();
        assert_eq!(total, Duration::from_millis(651_100));
    }
}
