//! What a SQL projection needs from its subscription, in addition to deliveries.

use std::sync::Arc;

use tokio::time::{sleep, timeout};

use super::Subscription;
use crate::policy::Backoff;
use crate::state::CheckTicket;
use crate::store::Store;
use crate::types::{EntryId, Error, RedisGroupPosition, Result, Seek};

impl Subscription {
    /// Waits until the checkpoint must be compared with the group, which only its owner does.
    ///
    /// That is at a start, a takeover, a rejoin and a seek, and after `request_check`; deliveries
    /// and `caught_up` then wait for `end_check`. It is also due four times in each lease, and after
    /// a backoff if the last check failed. It never resolves once the subscription is stopping.
    pub async fn wait_for_check(&self) -> CheckTicket {
        match self.state.get_check_failure_count() {
            0 => {
                drop(timeout(self.get_settings().lease / 4, self.state.wait_for_check(true)).await)
            }
            failure_count => sleep(Backoff::STORE.get_jittered_delay(failure_count)).await,
        }
        self.state.wait_for_check(false).await
    }

    /// Holds deliveries back until a check that starts later has succeeded.
    pub fn request_check(&self) {
        self.state.require_check();
    }

    /// Records the result of the check that `wait_for_check` asked for. An error shows in health.
    pub fn end_check(&self, ticket: CheckTicket, result: Result<(), String>) {
        self.state.end_check(ticket, result);
    }

    /// Moves the cursor back to `checkpoint`, which must not be past the stream's last id.
    pub async fn rewind(&self, checkpoint: EntryId) -> Result<()> {
        let position = RedisGroupPosition::after(checkpoint).rewind_only();
        let reply =
            self.consumer.cursor.send(Seek::internal(position).by(&self.consumer.name_prefix));
        let stopped = |_| Error::Stopped(format!("the cursor of {}", self.get_group()));
        reply.await.map_err(stopped)?.map(drop)
    }

    /// Stops the subscription permanently, and the app with it.
    pub fn fail(&self, error: Error) {
        self.state.fail(error);
    }

    /// The store of its group.
    pub fn get_store(&self) -> &Arc<dyn Store> {
        &self.consumer.store
    }
}
