//! Trimming a stream, and finding the groups that hold a trim back.

use std::sync::Arc;

use cuestream_actors::store::{
    Hold, IdRange, StoreResult, StreamInfo, StreamKind, TrimRequest, scan,
};

use super::range::EntryRange;
use super::stream::Stream;
use crate::{EntryId, Error, GroupId, Result, StoreError};

/// What a trim would remove.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrimPlan {
    /// The number of entries.
    pub entries: u64,
    /// The groups that need some of them, each with the first entry that it needs and why.
    pub needed_by: Vec<(GroupId, EntryId, &'static str)>,
}

/// The group or view that needs the oldest entries of a stream, or of one of its partitions.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RetentionHolder {
    /// Its name, with the key of the stream or the partition.
    #[serde(flatten)]
    pub group: GroupId,
    /// How many entries only it needs, if they were counted. Others may need the same ones.
    pub entries: Option<u64>,
}

impl Stream {
    /// The id to trim before, so that only the newest `entries` stay. Not for a partitioned stream.
    pub async fn start_of_newest(&self, entries: u64) -> Result<EntryId> {
        let Ok([(key, Some(stream_info))]) = <[_; 1]>::try_from(self.describe_keys().await?) else {
            let fix = "it is partitioned, so trim it by time and not by length";
            return Err(Error::Invalid(format!("stream {:?}: {fix}", self.key)));
        };
        let (id_range, older_count) = (
            IdRange { through: stream_info.last, ..IdRange::ALL },
            stream_info.length.saturating_sub(entries),
        );
        let counted = scan::count_up_to(&*self.backend, &key, id_range, older_count).await;
        Ok(counted.map_err(self.map_error())?.1.next())
    }

    /// Computes what trimming the entries before `keep_from` would remove, and changes nothing.
    pub async fn plan_trim(&self, keep_from: EntryId) -> Result<TrimPlan> {
        let entries = self.count(EntryRange::all().through(keep_from.previous())).await?;
        let mut needed_by = Vec::new();
        for (key, _) in self.describe_existing_keys().await? {
            needed_by.extend(
                self.find_blocking_groups(&key, keep_from).await.map_err(self.map_error())?,
            );
        }
        Ok(TrimPlan { entries, needed_by })
    }

    /// For each key in which an entry is still needed, who needs the oldest. The entries are not
    /// counted if that takes reading more than `count_limit`.
    pub async fn retention_holders(&self, count_limit: u64) -> Result<Vec<RetentionHolder>> {
        let mut holders = Vec::new();
        for (key, stream_info) in self.describe_existing_keys().await? {
            let holds = self.list_holds(&key).await.map_err(self.map_error())?;
            let Some(first) = holds.first().filter(|hold| hold.from <= stream_info.last) else {
                continue;
            };
            let next = holds.iter().find(|hold| hold.get_owner() != first.get_owner());
            let range = IdRange {
                after: first.from.previous(),
                through: next.map_or(EntryId::MAX, |hold| hold.from.previous()),
            };
            let entries =
                scan::count_records(&*self.backend, &key, &stream_info, range, Some(count_limit))
                    .await;
            holders.push(RetentionHolder {
                group: first.get_owner(),
                entries: entries.map_err(self.map_error())?,
            });
        }
        Ok(holders)
    }

    /// What the groups of `key` need, from the oldest id on.
    async fn list_holds(&self, key: &str) -> StoreResult<Vec<Hold>> {
        let mut holds = self.backend.trim_entries(key, &TrimRequest::default()).await?.holds;
        holds.sort();
        Ok(holds)
    }

    /// The groups that need an entry before `keep_from`, each with the first such id and the reason.
    async fn find_blocking_groups(
        &self,
        key: &str,
        keep_from: EntryId,
    ) -> Result<Vec<(GroupId, EntryId, &'static str)>, StoreError> {
        let mut blocking_groups: Vec<(GroupId, _, _)> = Vec::new();
        for hold in self.list_holds(key).await? {
            let (group, id_range) = (
                hold.get_owner(),
                IdRange { after: hold.from.previous(), through: keep_from.previous() },
            );
            if !id_range.is_empty() && blocking_groups.iter().all(|(other, ..)| *other != group) {
                let why = if hold.is_view {
                    "its view replays from there"
                } else {
                    "it has not finished with it"
                };
                let first = self
                    .backend
                    .read_range(StreamKind::Stream(key.into()), id_range, 1)
                    .await?
                    .pop();
                blocking_groups.extend(first.map(|record| (group, record.id, why)));
            }
        }
        Ok(blocking_groups)
    }

    /// Removes the entries before `keep_from`, and counts them. Refuses if a group has not
    /// finished with one of them, or a view replays from them.
    pub async fn trim(&self, keep_from: EntryId) -> Result<u64> {
        self.trim_in_batches(keep_from, true).await
    }

    /// Removes the entries before `keep_from`, even if a group needs them, and counts them.
    pub async fn force_trim(&self, keep_from: EntryId) -> Result<u64> {
        self.trim_in_batches(keep_from, false).await
    }

    async fn trim_in_batches(&self, keep_from: EntryId, checks_groups: bool) -> Result<u64> {
        // Entries that are added meanwhile stay, as no check has covered them.
        let clamp_to_last = |(key, stream_info): (Arc<str>, StreamInfo)| {
            (key, keep_from.min(stream_info.last.next()))
        };
        let parts: Vec<_> = self.describe_existing_keys().await?.map(clamp_to_last).collect();
        let check_groups = async |removed| {
            for (key, keep_from) in parts.iter().filter(|_| checks_groups) {
                let blocking_groups =
                    self.find_blocking_groups(key, *keep_from).await.map_err(self.map_error())?;
                if let Some((group, id, why)) = blocking_groups.into_iter().next() {
                    return Err(Error::TrimRefused { group, id, why, removed });
                }
            }
            Ok(removed)
        };
        let mut total = check_groups(0).await?;
        for (key, keep_from) in &parts {
            let request =
                TrimRequest { ignores_groups: !checks_groups, ..TrimRequest::force(*keep_from) };
            let trim = async || self.backend.trim_entries(key, &request).await;
            while let count @ 1.. = trim().await.map_err(self.map_error())?.removed_count {
                total += count;
            }
        }
        // A seek or a new group may have stopped it early.
        check_groups(total).await
    }
}
