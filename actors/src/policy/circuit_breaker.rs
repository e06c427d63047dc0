//! Distinguishing a handler whose dependency is down from entries that are bad.

use std::time::{Duration, Instant};

use super::retry::{Backoff, Retry};

/// The maximum delays between probes. Work resumes at most the longer one after the handler does.
const PROBE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// How many entries the first probe may skip. Each further probe may skip four times as many.
const FIRST_SKIP_COUNT: usize = 16;

/// Opens after many different entries have failed in a row, and then allows only probes.
#[derive(Debug)]
pub(crate) struct CircuitBreaker {
    /// `u32::MAX` if it is disabled.
    base_threshold: u32,
    /// Doubles whenever a probe succeeds, as the failures may have been a run of bad entries.
    threshold: u32,
    backoff: Backoff,
    failure_streak: u32,
    success_streak: u32,
    /// The number of the next probe, from one.
    probe_count: u32,
    /// Set while it is open.
    next_probe_time: Option<Instant>,
    /// How many fresh entries may still be skipped before the next probe.
    skip_count: usize,
    has_healthy_peer: bool,
}

impl CircuitBreaker {
    pub fn new(retry: &Retry) -> Self {
        let Backoff { first, longest } = retry.backoff;
        let threshold = retry.outage_after.unwrap_or(u32::MAX);
        Self {
            base_threshold: threshold,
            threshold,
            backoff: Backoff::new(
                first.min(PROBE_BACKOFF.first),
                longest.min(PROBE_BACKOFF.longest),
            ),
            failure_streak: 0,
            success_streak: 0,
            probe_count: 0,
            next_probe_time: None,
            skip_count: 0,
            has_healthy_peer: false,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.next_probe_time.is_some()
    }

    #[inline]
    pub fn get_next_probe_time(&self) -> Option<Instant> {
        self.next_probe_time
    }

    pub fn get_probe_count(&self) -> u32 {
        self.probe_count
    }

    /// Returns whether this closes it.
    #[inline]
    pub fn record_success(&mut self) -> bool {
        self.failure_streak = 0;
        if self.next_probe_time.take().is_some() {
            self.threshold = self.threshold.saturating_mul(2);
            (self.probe_count, self.success_streak) = (0, 0);
            return true;
        }
        if self.threshold != self.base_threshold {
            self.success_streak += 1;
            if self.success_streak >= self.base_threshold {
                self.threshold = self.base_threshold;
            }
        }
        false
    }

    /// Records that an entry's first attempt failed. Returns whether this opens it.
    pub fn record_first_failure(&mut self, now: Instant) -> bool {
        self.failure_streak = self.failure_streak.saturating_add(1).min(u32::MAX - 1);
        self.success_streak = 0;
        let opens = !self.is_open() && self.failure_streak >= self.threshold;
        if opens {
            self.record_probe(now);
        }
        opens
    }

    /// Schedules the next probe.
    pub fn record_probe(&mut self, now: Instant) {
        self.skip_count =
            FIRST_SKIP_COUNT.saturating_mul(4usize.saturating_pow(self.probe_count)).min(1 << 30);
        self.probe_count = self.probe_count.saturating_add(1);
        self.next_probe_time = Some(now + self.backoff.get_delay(self.probe_count));
    }

    pub fn get_skip_count(&self) -> usize {
        self.skip_count
    }

    /// Returns whether one more fresh entry may be skipped.
    pub fn take_skip(&mut self) -> bool {
        self.skip_count.checked_sub(1).map(|remaining| self.skip_count = remaining).is_some()
    }

    /// Whether another instance that shares the entries has a closed circuit breaker.
    pub fn has_healthy_peer(&self) -> bool {
        self.has_healthy_peer
    }

    pub fn set_healthy_peer(&mut self, has_healthy_peer: bool) {
        self.has_healthy_peer = has_healthy_peer;
    }

    pub fn advance_time(&mut self, duration: Duration, now: Instant) {
        self.next_probe_time =
            self.next_probe_time.map(|due| due.checked_sub(duration).unwrap_or(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_failures_until_open(breaker: &mut CircuitBreaker) -> usize {
        (1..).find(|_| breaker.record_first_failure(Instant::now())).unwrap()
    }

    #[test]
    fn ten_minutes_of_failure_try_few_entries_and_one_success_closes_it() {
        let (mut breaker, start) = (CircuitBreaker::new(&Retry::default()), Instant::now());
        let mut attempt_count = count_failures_until_open(&mut breaker);
        while let Some(now) =
            breaker.get_next_probe_time().filter(|due| *due < start + Duration::from_mins(10))
        {
            breaker.record_probe(now);
            assert!(!breaker.record_first_failure(now));
            attempt_count += 1;
        }
        assert_eq!(attempt_count, 134);
        assert!(breaker.record_success());
        assert!(!breaker.is_open());
    }

    #[test]
    fn the_threshold_doubles_within_a_bad_run_and_returns_after_it() {
        let mut breaker = CircuitBreaker::new(&Retry::default());
        for expected in [10, 20, 40] {
            assert_eq!(count_failures_until_open(&mut breaker), expected);
            assert!(breaker.record_success());
        }
        assert!(!(0..10).any(|_| breaker.record_success()));
        assert_eq!(count_failures_until_open(&mut breaker), 10);
    }
}
