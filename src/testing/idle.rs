//! Detects when an app is idle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuestream_actors::store::{IdRange, StoreResult, StreamKind};
use cuestream_actors::{Counts, Subscription, runtime};

use crate::store::Backend;
use crate::{Error, Result, Running};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn wait_until_idle(app: &Running, backend: &Arc<dyn Backend>) -> Result<()> {
    let (app, backend, started_at) = (app.clone(), backend.clone(), Instant::now());
    let get_counts = |app: &Running| -> Vec<Counts> {
        app.health().subscriptions.iter().map(|subscription| subscription.counts).collect()
    };
    // The runtime's clock is real even if the test has paused its own.
    let poll_until_idle = async move {
        loop {
            if !app.health().is_live() {
                return app.stopped().await.and(Err(Error::Stopped("the app".into())));
            }
            // An active subscription may publish to one that was already checked.
            let (before, mut idle) = (get_counts(&app), true);
            for subscription in app.subscriptions() {
                idle = idle
                    && is_idle(subscription, &*backend)
                        .await
                        .map_err(Error::store(subscription.get_group()))?;
            }
            if idle && get_counts(&app) == before {
                return Ok(());
            }
            if started_at.elapsed() > IDLE_TIMEOUT {
                return Err(Error::Invalid(format!(
                    "the app is still busy after {IDLE_TIMEOUT:?}: {app:?}"
                )));
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    runtime::shared().run(poll_until_idle).await
}

async fn is_idle(subscription: &Subscription, backend: &dyn Backend) -> StoreResult<bool> {
    let Some(group) = backend.describe_group(subscription.get_group(), None).await? else {
        return Ok(false);
    };
    let Some((held_count, is_blocked)) = subscription.get_idle_state() else { return Ok(false) };
    let health = subscription.get_health();
    if health.epoch != group.epoch_token.epoch || is_blocked {
        return Ok(health.epoch == group.epoch_token.epoch);
    }
    let unread = IdRange { after: group.cursor, ..IdRange::ALL };
    let unread = backend
        .read_range(StreamKind::Stream(subscription.get_group().stream().into()), unread, 1)
        .await?;
    let member_consumers =
        group.consumers.iter().filter(|consumer| group.find_member(&consumer.name).is_some());
    // Retries in place can use up all credit, and then unread entries must wait.
    let has_backlog = (!unread.is_empty() && !subscription.get_settings().reclaim_only)
        || group.due > held_count as u64;
    Ok(member_consumers.map(|consumer| consumer.pending).sum::<u64>() <= held_count as u64
        && (!has_backlog || !subscription.has_credit())
        && group.next_due != Some(Duration::ZERO)
        && (health.caught_up || held_count > 0))
}
