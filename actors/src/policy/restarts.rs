//! The limit on restarts within a window.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::policy::Supervision;

#[derive(Debug, Default)]
pub(crate) struct RestartLimiter(VecDeque<Instant>);

impl RestartLimiter {
    /// The delay before this restart, or `None` if it exceeds the limit. A repeat of a failure
    /// that has been counted is not counted again.
    pub fn record_restart(
        &mut self,
        policy: &Supervision,
        is_repeat: bool,
        now: Instant,
    ) -> Option<Duration> {
        while self.0.pop_front_if(|at| now.duration_since(*at) > policy.window).is_some() {}
        if !is_repeat {
            self.0.push_back(now);
        }
        let count = self.0.len();
        (count <= policy.restarts).then(|| policy.backoff.get_delay(count as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_failures_within_the_window_reach_the_limit() {
        let policy = Supervision::default().limit(2, Duration::from_secs(10));
        let (mut restarts, start) = (RestartLimiter::default(), Instant::now());
        let mut allowed = |repeat, second| {
            restarts.record_restart(&policy, repeat, start + Duration::from_secs(second)).is_some()
        };
        assert!(allowed(false, 0) && allowed(false, 5) && allowed(true, 6) && allowed(false, 11));
        assert!(!allowed(false, 12));
    }
}
