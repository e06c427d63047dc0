//! The steps of delivering an entry while no other handler runs in the process.

use tokio::time::timeout;

use super::session::ConsumerContext;
use crate::state::RecoveryHandle;
use crate::store::StoreResult;
use crate::types::PendingKey;

/// The store records the delivery before it starts, and the record is removed before any other
/// starts. So a record that the next process finds proves that this entry alone was running.
pub(super) async fn deliver_in_isolation(
    consumer: &ConsumerContext,
    state: &RecoveryHandle,
    entry: PendingKey,
) -> StoreResult<()> {
    let ConsumerContext { store, group, settings, .. } = consumer;
    // A stuck handler must not suspend the whole process for ever.
    let limit = settings.get_stuck_threshold();
    let suspension = consumer.isolation_scope.suspend_deliveries().await;
    if timeout(limit, suspension.wait_until_idle()).await.is_err() {
        // It is not alone, so a crash is not counted against it.
        drop(suspension);
        state.run_isolated_delivery(entry, None).await;
    } else {
        let crash_count =
            store.begin_isolated_delivery(group, entry, &consumer.name_prefix).await?;
        let denied_after = (crash_count >= settings.retry.get_crash_limit()).then_some(crash_count);
        let _ = timeout(limit, state.run_isolated_delivery(entry, denied_after)).await;
        store.end_isolated_delivery(group, entry).await?;
    }
    state.cancel_isolated_delivery();
    Ok(())
}
