//! When a projection's checkpoint must be compared with its group, and the failures of its database.

use std::time::Instant;

use super::SubscriptionState;
use crate::policy::Backoff;
use crate::types::OutcomeKind;

/// Identifies the events that a check of the checkpoint covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckTicket(u64);

#[derive(Debug, Default)]
pub(super) struct CheckpointState {
    required: CheckTicket,
    completed: CheckTicket,
    check_failure_count: u32,
    delivery_failure_count: u32,
}

impl CheckpointState {
    /// Whether deliveries wait for a check.
    #[inline]
    pub fn needs_check(&self) -> bool {
        self.completed < self.required
    }

    pub fn get_ticket(&self) -> CheckTicket {
        self.required
    }

    pub fn get_check_failure_count(&self) -> u32 {
        self.check_failure_count
    }
}

impl SubscriptionState {
    #[inline]
    pub(super) fn needs_check(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(CheckpointState::needs_check)
    }

    pub(super) fn require_check(&mut self) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.required.0 += 1;
            self.reset_caught_up();
        }
    }

    pub(super) fn end_check(&mut self, ticket: CheckTicket, result: Result<(), String>) {
        let Some(checkpoint) = &mut self.checkpoint else { return };
        if result.is_ok() {
            (checkpoint.completed, checkpoint.check_failure_count) =
                (checkpoint.completed.max(ticket), 0);
        } else {
            checkpoint.check_failure_count = checkpoint.check_failure_count.saturating_add(1);
        }
        if result.is_err() || checkpoint.delivery_failure_count == 0 {
            self.reporter.set_database_error(result.err());
        }
        self.update_caught_up();
        self.wake_all();
    }

    /// Starts a backoff for `worker` if the outcome of its delivery is an outage, or else ends one.
    #[cold]
    pub(super) fn record_database_result(
        &mut self,
        worker: usize,
        outcome: Option<&OutcomeKind>,
        now: Instant,
    ) {
        let Some(checkpoint) = &mut self.checkpoint else { return };
        let failure_count = &mut checkpoint.delivery_failure_count;
        if let Some(OutcomeKind::Unavailable(cause)) = outcome {
            *failure_count = failure_count.saturating_add(1);
            self.workers[worker]
                .delay_until(now + Backoff::STORE.get_jittered_delay(*failure_count));
            self.reporter.set_database_error(Some(cause.clone()));
        } else if std::mem::take(failure_count) > 0 {
            self.reporter.set_database_error(None);
        }
    }
}
