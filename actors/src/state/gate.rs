//! The conditions under which deliveries may start.

use std::time::Instant;

use crate::store::GroupState;
use crate::telemetry::Status;
use crate::types::Error;

/// How far a shutdown has come. `subscription/shutdown.rs` advances it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ShutdownStage {
    #[default]
    NotRequested,
    /// No delivery starts, and running ones finish.
    Draining,
    /// The member settles its outcomes and leaves the group.
    Leaving,
}

#[derive(Debug, Default)]
pub(super) struct DeliveryGate {
    /// When the lease expires, by this process's clock. `None` between incarnations.
    lease_expiry: Option<Instant>,
    is_paused: bool,
    /// This member does not own the exclusive group.
    is_standby: bool,
    /// A live member owns the exclusive group.
    has_owner: bool,
    /// The member is about to retire voluntarily.
    is_retiring: bool,
    /// An entry is delivered in isolation somewhere in this process.
    is_suspended: bool,
    shutdown_stage: ShutdownStage,
    fatal_error: Option<Error>,
}

impl DeliveryGate {
    pub fn new(is_exclusive: bool) -> Self {
        Self { is_standby: is_exclusive, ..Self::default() }
    }

    /// Whether reads and deliveries are prevented, apart from the lease.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_paused || self.is_standby || self.is_retiring || self.is_stopping()
    }

    #[inline]
    pub fn has_valid_lease(&self, now: Instant) -> bool {
        self.lease_expiry.is_some_and(|expiry| now < expiry)
    }

    pub fn is_joined(&self) -> bool {
        self.lease_expiry.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn is_standby(&self) -> bool {
        self.is_standby
    }

    pub fn has_other_owner(&self) -> bool {
        self.is_standby && self.has_owner && self.is_joined()
    }

    #[inline]
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.shutdown_stage != ShutdownStage::NotRequested
    }

    pub fn get_shutdown_stage(&self) -> ShutdownStage {
        self.shutdown_stage
    }

    pub fn get_fatal_error(&self) -> Option<&Error> {
        self.fatal_error.as_ref()
    }

    /// The status, if it is not open.
    pub fn get_status(&self, now: Instant) -> Option<Status> {
        match () {
            () if self.is_stopping() => Some(Status::Stopping),
            () if !self.has_valid_lease(now) => Some(Status::Disconnected),
            () if self.is_paused => Some(Status::Paused),
            () => self.is_standby.then_some(Status::Standby),
        }
    }

    pub fn renew_lease(&mut self, expiry: Instant, group: &GroupState, is_standby: bool) {
        self.lease_expiry = Some(expiry);
        self.is_paused = group.paused;
        self.is_standby = is_standby;
        self.has_owner = group.has_owner();
    }

    pub fn revoke_lease(&mut self) {
        self.lease_expiry = None;
    }

    pub fn set_retiring(&mut self, is_retiring: bool) {
        self.is_retiring = is_retiring;
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.is_suspended = is_suspended;
    }

    pub fn advance_shutdown(&mut self, stage: ShutdownStage) {
        self.shutdown_stage = self.shutdown_stage.max(stage);
    }

    pub fn fail(&mut self, error: Error) {
        self.fatal_error.get_or_insert(error);
        self.advance_shutdown(ShutdownStage::Draining);
    }
}
