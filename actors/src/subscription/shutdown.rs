//! The order of a shutdown.
//!
//! 1. A stop request or a fatal error closes the gate: nothing more is read, claimed or started.
//! 2. Running deliveries finish, and a view saves a snapshot, within `shutdown_deadline`.
//! 3. The member settles every outcome, and leaves the group, which hands back the other entries.
//!    Its children stop with it.
//! 4. The workers' actors stop.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Subscription;
use crate::state::ShutdownStage;
use crate::types::{Error, Result};

/// How long the member may take to reach Redis, once running deliveries have finished.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// A worker that blocks its thread cannot be stopped.
const WORKER_STOP_TIMEOUT: Duration = Duration::from_secs(1);

impl Subscription {
    /// Runs `member`, which ends when it has left the group, and then stops the workers.
    pub(super) async fn run_until_shut_down(&self, member: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            biased;
            () = member => {}
            () = self.drain_and_leave() => {}
        }
        let (group, entries) = (self.get_group().clone(), self.state.count_unsettled());
        let result = if entries == 0 { Ok(()) } else { Err(Error::Unsettled { group, entries }) };
        self.state.advance_shutdown(ShutdownStage::Leaving);
        self.worker_stop.send_replace(true);
        let _ = timeout(WORKER_STOP_TIMEOUT, self.worker_stop.closed()).await;
        self.state.get_fatal_error().map_or(result, Err)
    }

    /// Advances a requested shutdown. It resolves only if the member has not left in time.
    async fn drain_and_leave(&self) {
        let has_joined = self.state.wait_for_stop_request().await;
        let (group, deadline) = (self.get_group(), self.get_settings().shutdown_deadline);
        let drain = async {
            self.state.wait_for_running_deliveries().await;
            self.state.wait_for_coordinator().await;
        };
        if timeout(deadline, drain).await.is_err() {
            let (stream, group) = (group.stream(), group.name());
            tracing::warn!(
                stream,
                group,
                "a handler or a snapshot exceeded shutdown_deadline; its entries will be delivered again"
            );
        }
        self.state.advance_shutdown(ShutdownStage::Leaving);
        // A first join that is in flight gets its reply, so that its lease is not left to expire.
        if has_joined || self.get_health().error.is_none() {
            sleep(FINAL_FLUSH_TIMEOUT).await;
        }
    }
}
