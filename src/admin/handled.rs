//! Waiting until a group has handled an entry.

use std::time::{Duration, Instant};

use cuestream_actors::store::{IdRange, StoreResult, StreamKind, copies, scan};
use cuestream_actors::{Subscription, runtime};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::group::Group;
use crate::{EntryId, Error, GroupId, Result};

/// How long a local wait lasts before it checks that the entry exists.
const VALIDATION_DELAY: Duration = Duration::from_millis(250);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Group {
    /// Resolves once the group has handled every entry up to `id`, so that a service can read its
    /// own write. An entry that has become a dead letter, or that a seek has skipped, counts too.
    ///
    /// For a view, take the handle from [`Running::group`](crate::Running::group): it waits for this
    /// instance's actor, without polling. For a shared group it polls Redis. It has no timeout, and
    /// fails if the stream has not reached `id`, or if the view stops or cannot be built.
    pub async fn wait_until_handled(&self, id: EntryId) -> Result<()> {
        let group = self.clone();
        // The caller's executor may have no timers.
        runtime::shared().run_until_dropped(async move { group.wait_for_entry(id).await }).await
    }

    async fn wait_for_entry(&self, id: EntryId) -> Result<()> {
        let local = &**self.private_subscriptions;
        let is_view = |it: &Subscription| it.get_settings().is_any_view();
        if let [only] = local
            && is_view(only)
            && let Ok(result) = timeout(VALIDATION_DELAY, only.wait_until_handled(id)).await
        {
            return result;
        }
        let targets = self.describe_partitions(None).await?;
        if targets.iter().any(|(group, _)| group.name() != self.id().name()) {
            let fix =
                "each replica of a view has its own state, so take the handle from Running::group";
            return Err(Error::Invalid(format!("{}: {fix}", self.id())));
        }
        if targets.iter().all(|(_, state)| state.stream.last < id) {
            return Err(Error::Invalid(format!(
                "{}: the stream has no entry {id} yet; pass an id that was published to it",
                self.id()
            )));
        }
        let wait_for_partition = async |index: usize| {
            let (group, state) = &targets[index];
            let through = id.min(state.stream.last);
            let Some(subscription) = local.get(index) else {
                return self.poll_until_handled(group, through).await;
            };
            let last = self
                .find_last_entry(group, state.cursor, through)
                .await
                .map_err(Error::store(group))?;
            subscription.wait_until_handled(last).await?;
            if is_view(subscription) {
                Ok(())
            } else {
                self.poll_until_handled(group, through).await
            }
        };
        try_join_all((0..targets.len()).map(wait_for_partition)).await.map(drop)
    }

    /// The id that a reader at `cursor` reaches once it has every entry up to `through`.
    async fn find_last_entry(
        &self,
        group: &GroupId,
        cursor: EntryId,
        through: EntryId,
    ) -> StoreResult<EntryId> {
        let unread = IdRange { after: cursor.min(through), through };
        Ok(scan::count_up_to(&*self.backend, group.stream(), unread, u64::MAX).await?.1)
    }

    async fn poll_until_handled(&self, group: &GroupId, through: EntryId) -> Result<()> {
        let started_at = Instant::now();
        while !self.is_handled(group, through).await? {
            sleep((started_at.elapsed() / 8).min(MAX_POLL_INTERVAL)).await;
        }
        Ok(())
    }

    async fn is_handled(&self, group: &GroupId, through: EntryId) -> Result<bool> {
        let state = self.backend.describe_group(group, None).await.map_err(Error::store(group))?;
        let state = state.ok_or_else(|| Error::NoSuchGroup(self.id().clone()))?;
        let is_handled = async {
            let (source, unread) = (
                StreamKind::Stream(group.stream().into()),
                IdRange { after: state.cursor, through },
            );
            Ok(state.get_first_unfinished() > through.min(state.cursor)
                && (unread.is_empty()
                    || self.backend.read_range(source, unread, 1).await?.is_empty())
                && (state.delayed + state.due == 0
                    || !copies::has_retry(&*self.backend, group, through).await?))
        };
        is_handled.await.map_err(Error::store(group))
    }
}
