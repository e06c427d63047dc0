//! The administrative handle of a group.

use std::ops::Deref;
use std::sync::Arc;

use actix::Addr;
use cuestream_actors::store::{GroupState, IdRange, describe_targets, scan};
use cuestream_actors::{Cursor, Epoch, GroupId, Subscription};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};

use super::{GroupInfo, info};
use crate::store::Backend;
use crate::{Change, Error, Pending, Result, SeekHandle};

/// A consumer group, for inspection. It dereferences to a [`SeekHandle`], for seeks.
///
/// For a partitioned stream, everything covers all partitions. Under the name of a view, it covers
/// all live replicas.
#[derive(Clone)]
pub struct Group {
    pub(super) backend: Arc<dyn Backend>,
    seeker: SeekHandle,
    /// If it is a private group of an app in this process, its subscription on each partition.
    pub(super) private_subscriptions: Arc<Vec<Arc<Subscription>>>,
}

impl Group {
    pub(crate) fn new(backend: Arc<dyn Backend>, id: GroupId, cursor: Addr<Cursor>) -> Self {
        Self {
            backend,
            seeker: SeekHandle::new(id, cursor, None),
            private_subscriptions: Arc::default(),
        }
    }

    pub(crate) fn add_private_subscription(&mut self, subscription: Arc<Subscription>) {
        Arc::make_mut(&mut self.private_subscriptions).push(subscription);
    }

    /// The group's [`SeekHandle`].
    pub fn seeker(&self) -> SeekHandle {
        self.seeker.clone()
    }

    /// The group's status. Its lag is counted in small chunks, as the lag that Redis reports is often
    /// missing or wrong; that takes about a second for each million entries.
    pub async fn info(&self) -> Result<GroupInfo> {
        self.describe(None).await
    }

    /// As [`info`](Self::info), but the lag is unknown if it takes counting more than `entries`.
    pub async fn info_within(&self, entries: u64) -> Result<GroupInfo> {
        self.describe(Some(entries)).await
    }

    async fn describe(&self, budget: Option<u64>) -> Result<GroupInfo> {
        let mut parts = Vec::new();
        for (id, group_state) in self.describe_partitions(None).await? {
            let part = info::describe_group(&*self.backend, &id, group_state, budget).await;
            parts.push(part.map_err(Error::store(&id))?);
        }
        let by_key = parts.chunk_by(|a, b| a.id.stream() == b.id.stream());
        Ok(info::aggregate_partitions(
            self.id(),
            by_key.map(|parts| info::aggregate_replicas(self.id(), parts)).collect(),
        ))
    }

    /// The last 1,000 seeks, pauses and resumes, oldest first, each with the key that it moved.
    pub async fn history(&self) -> Result<Vec<(String, Change)>> {
        let mut changes = Vec::new();
        for (id, group_state) in self.describe_partitions(Some(Epoch(0))).await? {
            changes.extend(
                group_state.changes.into_iter().map(|change| (id.stream().to_owned(), change)),
            );
        }
        changes.sort_by_key(|(_, change)| change.at);
        Ok(changes)
    }

    /// The entries that have been read and are not settled, in order, partition by partition.
    pub fn pending(&self) -> BoxStream<'_, Result<Pending>> {
        let list = move |(id, _): (GroupId, GroupState)| {
            let chunks = scan::list_pending(&*self.backend, id.clone(), IdRange::ALL);
            let entries = chunks.map_ok(|chunk| stream::iter(chunk).map(Ok)).try_flatten();
            entries.map_err(move |cause| Error::store(&id)(cause))
        };
        let parts =
            self.describe_partitions(None).map_ok(move |parts| stream::iter(parts).flat_map(list));
        parts.try_flatten_stream().boxed()
    }

    /// The state of the group, of each of its partitions, or of each live replica of its view. A
    /// view's registration stands in where it has none. Fails if a partition is missing.
    pub(super) async fn describe_partitions(
        &self,
        since: Option<Epoch>,
    ) -> Result<Vec<(GroupId, GroupState)>> {
        let targets = describe_targets(&*self.backend, self.id(), since).await;
        let mut targets = targets.map_err(Error::store(self.id()))?;
        targets.dedup_by(|(next, _), (replica, _)| {
            next.is_registration() && next.stream() == replica.stream()
        });
        if targets.is_empty() { Err(Error::NoSuchGroup(self.id().clone())) } else { Ok(targets) }
    }
}

impl Deref for Group {
    type Target = SeekHandle;

    fn deref(&self) -> &SeekHandle {
        &self.seeker
    }
}

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Group").field(self.id()).finish()
    }
}
