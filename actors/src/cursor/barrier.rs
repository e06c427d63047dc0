//! Waiting until every member has applied a change, or can no longer start a delivery.

use std::time::{Duration, Instant};

use super::client::{GroupClient, OUTAGE_TIMEOUT};
use crate::store::LOG_LENGTH;
use crate::types::{Cause, Change, Error, Result, SeekReceipt};

/// Live members confirm within a few round trips, so polls have no delay for this long.
const BUSY_POLL_TIME: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn wait_for_members(
    client: &GroupClient,
    mut change: Change,
) -> Result<SeekReceipt> {
    let started_at = Instant::now();
    let mut last_reply_at = started_at;
    loop {
        match client.describe_group(Some(change.epoch.previous())).await {
            Ok(group) => {
                last_reply_at = Instant::now();
                match group.find_change(&change.token) {
                    Some(logged) => change.dropped = logged.dropped,
                    None if group.epoch_token.epoch.0 >= change.epoch.0 + LOG_LENGTH => {}
                    None => return Err(Error::SeekRolledBack(client.group.clone())),
                }
                let has_confirmed = |name: &String| {
                    group.find_member(name).is_some_and(|member| member.confirmed >= change.epoch)
                };
                let (confirmed, lapsed): (Vec<_>, Vec<_>) =
                    change.members.iter().cloned().partition(has_confirmed);
                if !group.iter_live_members().any(|member| lapsed.contains(&member.name)) {
                    return Ok(SeekReceipt {
                        change,
                        confirmed,
                        lapsed,
                        cleared: 0,
                        partitions: Vec::new(),
                    });
                }
            }
            Err(Error::NoSuchGroup(group)) => return Err(Error::SeekRolledBack(group)),
            Err(error) if last_reply_at.elapsed() > OUTAGE_TIMEOUT => {
                let cause = Cause::new(
                    format!("its members' confirmations could not be read: {error}"),
                    error,
                );
                return Err(Error::SeekUnconfirmed {
                    group: client.group.clone(),
                    epoch: change.epoch,
                    cause,
                });
            }
            Err(_) => tokio::time::sleep(MAX_POLL_INTERVAL).await,
        }
        if started_at.elapsed() > BUSY_POLL_TIME {
            tokio::time::sleep((started_at.elapsed() / 8).min(MAX_POLL_INTERVAL)).await;
        } else {
            tokio::task::yield_now().await;
        }
    }
}
