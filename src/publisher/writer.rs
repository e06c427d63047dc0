//! Routes a publisher's entries to the queues of their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuestream_actors::{Cause, partition};
use futures_util::future::join_all;

use super::error::{PublishError, wrap_error};
use super::queue::PublishQueue;
use crate::EntryId;
use crate::store::{Backend, NewEntry};
use crate::stream::Source;

pub(super) struct RoutedEntry {
    pub partition: usize,
    pub entry: NewEntry,
}

pub(super) struct GroupedEntries {
    /// The partition of each entry, in the caller's order.
    partitions: Vec<usize>,
    batches: BTreeMap<usize, Vec<NewEntry>>,
}

/// Aligned, so that its fields share no cache line with the count of its `Arc`, which every
/// publish on every thread changes.
#[repr(align(64))]
pub(super) struct StreamWriter {
    backend: Arc<dyn Backend>,
    pub source: Source,
    /// The key of `source`, which follow-ups share.
    pub logical_key: Arc<str>,
    /// One for the stream, or one for each partition.
    pub queues: Vec<Arc<PublishQueue>>,
    is_partition_count_checked: AtomicBool,
}

impl StreamWriter {
    pub fn new(backend: Arc<dyn Backend>, source: Source) -> Self {
        let create_queue = |key: &str| PublishQueue::new(backend.clone(), key);
        let queues = match source.partitions {
            Some(count) => {
                let indexes = 0..count.min(partition::MAX_PARTITIONS);
                indexes.map(|index| create_queue(&partition::key(&source.key, index))).collect()
            }
            None => vec![create_queue(&source.key)],
        };
        let logical_key = source.key.as_str().into();
        Self { backend, source, logical_key, queues, is_partition_count_checked: false.into() }
    }

    /// Compares the number of partitions with the stored one, before the first entry.
    async fn check_partition_count(&self, entry_count: usize) -> Result<(), PublishError> {
        if !self.is_partition_count_checked.load(Ordering::Relaxed) {
            let Source { key, partitions, .. } = &self.source;
            // Boxed, to keep the future of every publish small.
            let checked =
                Box::pin(partition::declare_count(&*self.backend, key, *partitions)).await;
            checked.map_err(|error| PublishError::unsent(key, entry_count, wrap_error(error)))?;
            self.is_partition_count_checked.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub async fn send_entry(
        &self,
        routed: Result<RoutedEntry, Cause>,
    ) -> Result<EntryId, PublishError> {
        let stream = &self.source.key;
        let RoutedEntry { partition, entry } =
            routed.map_err(|cause| PublishError::unsent(stream, 1, cause))?;
        self.check_partition_count(1).await?;
        match self.queues[partition].append_entry(entry).await {
            Ok(id) => Ok(id),
            failed => {
                PublishError::collect_ids(stream, [Some(failed)].into_iter()).map(|ids| ids[0])
            }
        }
    }

    /// Groups `entries` by partition. Fails if any of them is an error.
    pub fn group_entries(
        &self,
        mut entries: impl Iterator<Item = Result<RoutedEntry, Cause>>,
    ) -> Result<GroupedEntries, PublishError> {
        let capacity = entries.size_hint().0;
        let mut grouped =
            GroupedEntries { partitions: Vec::with_capacity(capacity), batches: BTreeMap::new() };
        let batch_capacity = capacity / self.queues.len().max(1);
        while let Some(routed) = entries.next() {
            let index = grouped.partitions.len();
            let RoutedEntry { partition, entry } = routed.map_err(|cause| {
                let cause = Cause::new(format!("entry {index}: {cause}"), cause);
                PublishError::unsent(&self.source.key, index + 1 + entries.by_ref().count(), cause)
            })?;
            let batch = grouped.batches.entry(partition);
            batch.or_insert_with(|| Vec::with_capacity(batch_capacity)).push(entry);
            grouped.partitions.push(partition);
        }
        Ok(grouped)
    }

    pub async fn send_batch(&self, entries: GroupedEntries) -> Result<Vec<EntryId>, PublishError> {
        let GroupedEntries { partitions, batches } = entries;
        self.check_partition_count(partitions.len()).await?;
        let appends = batches.iter().map(|(&partition, batch)| async move {
            (partition, self.queues[partition].append_batch(batch).await.into_iter())
        });
        let mut results = BTreeMap::from_iter(join_all(appends).await);
        let in_order = partitions.iter().map(|partition| results.get_mut(partition)?.next());
        PublishError::collect_ids(&self.source.key, in_order)
    }
}
