//! The in-memory store, which behaves as Redis 7 does.

mod backend;
mod commands;
mod entries;
mod executions;
mod group;
mod reader;
mod registration;
mod stream;
mod trimming;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::*;
use cuestream_actors::{
    Commands, EntryId, Epoch, Fields, GroupId, OutgoingEntry, PendingKey, ReadSource, Record,
    TrimLimit,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{NewEntry, check_last_id};
use group::Group;
use reader::MemoryReader;
use stream::{Stream, iter_range};

/// Clones share their streams.
#[derive(Clone, Default)]
pub(crate) struct MemoryStore(Arc<(Mutex<Data>, Notify)>);

#[derive(Default)]
struct Data {
    topics: BTreeMap<String, Topic>,
    partitions: BTreeMap<String, u32>,
    values: values::Values,
}

/// A user's stream with its groups.
#[derive(Default)]
struct Topic {
    stream: Stream,
    groups: BTreeMap<String, Group>,
}

impl Topic {
    fn trim(&mut self, cap: TrimLimit) -> u64 {
        let removed = self.stream.trim(cap);
        for group in self.groups.values_mut() {
            group.lost += removed.iter().filter(|id| **id > group.source.cursor).count() as u64;
            group.has_missed_entries |= group.lost > 0;
        }
        removed.len() as u64
    }
}

impl Data {
    fn append(&mut self, stream: &str, entry: NewEntry) -> StoreResult<EntryId> {
        let topic = self.topics.entry(stream.into()).or_default();
        let id = match entry.id {
            Some(id) => topic.stream.push_with_id(id, entry.fields)?,
            None => topic.stream.push(entry.fields),
        };
        entry.cap.map(|cap| topic.trim(cap));
        Ok(id)
    }

    fn append_follow_ups(&mut self, entries: &[OutgoingEntry]) -> StoreResult<()> {
        entries.iter().try_for_each(|OutgoingEntry { stream, fields, cap, .. }| {
            self.append(stream, NewEntry { id: None, fields: fields.clone(), cap: *cap }).map(drop)
        })
    }

    fn find_group(&mut self, id: &GroupId) -> Option<(&mut Group, &mut Stream)> {
        let topic = self.topics.get_mut(id.stream())?;
        Some((topic.groups.get_mut(id.name())?, &mut topic.stream))
    }
}

impl MemoryStore {
    fn with_data<T>(&self, operation: impl FnOnce(&mut Data) -> T) -> T {
        operation(&mut self.0.0.lock())
    }

    /// Applies `operation` and wakes blocked reads. It yields first, as a round trip would.
    async fn update<T>(&self, operation: impl FnOnce(&mut Data) -> T) -> T {
        tokio::task::yield_now().await;
        let output = self.with_data(operation);
        self.0.1.notify_waiters();
        output
    }

    async fn update_group<T>(
        &self,
        id: &GroupId,
        operation: impl FnOnce(&mut Group, &mut Stream) -> T,
    ) -> Option<T> {
        self.update(|data| data.find_group(id).map(|(group, stream)| operation(group, stream)))
            .await
    }

    async fn wait_until<T>(&self, mut operation: impl FnMut(&mut Data) -> Option<T>) -> T {
        loop {
            let changed = self.0.1.notified();
            match self.with_data(&mut operation) {
                Some(output) => return output,
                None => changed.await,
            }
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn create_group(&self, id: &GroupId, request: &CreateRequest) -> StoreResult<bool> {
        let CreateRequest { start, is_start_clamped, .. } = request;
        Ok(self.with_data(|data| {
            let topic = data.topics.entry(id.stream().into()).or_default();
            let last = topic.stream.last;
            let cursor = match start.unwrap_or(last) {
                start if start <= last => start,
                _ if *is_start_clamped => last,
                _ => EntryId::ZERO,
            };
            let is_new = !topic.groups.contains_key(id.name());
            topic.groups.entry(id.name().into()).or_insert_with(|| Group::new(cursor, request));
            is_new
        }))
    }

    async fn destroy_group(&self, id: &GroupId) -> StoreResult<()> {
        self.update(|data| data.topics.get_mut(id.stream())?.groups.remove(id.name())).await;
        Ok(())
    }

    async fn get_partition_count(
        &self,
        stream: &str,
        declared: Option<u32>,
    ) -> StoreResult<Option<u32>> {
        Ok(self.with_data(|data| match declared {
            Some(count) => Some(*data.partitions.entry(stream.into()).or_insert(count)),
            None => data.partitions.get(stream).copied(),
        }))
    }

    async fn describe_group(
        &self,
        id: &GroupId,
        since: Option<Epoch>,
    ) -> StoreResult<Option<GroupState>> {
        Ok(self.with_data(|data| {
            data.find_group(id).map(|(group, stream)| group.describe(stream, since))
        }))
    }

    async fn join_group(&self, id: &GroupId, join: &JoinRequest) -> StoreResult<Fenced<JoinReply>> {
        Ok(self
            .update_group(id, |group, stream| group.join(stream, join))
            .await
            .unwrap_or(Fenced::Gone))
    }

    async fn renew_lease(
        &self,
        id: &GroupId,
        renewal: &RenewRequest,
    ) -> StoreResult<Option<GroupState>> {
        Ok(self.update_group(id, |group, stream| group.renew(stream, renewal)).await.flatten())
    }

    async fn leave_group(&self, id: &GroupId, retirement: &Retirement) -> StoreResult<Fenced<()>> {
        let leave = |group: &mut Group, _: &mut _| match group.retire(retirement, "") {
            Some(_) => {
                group.wake_members();
                Fenced::Done(())
            }
            None => Fenced::Stale,
        };
        Ok(self.update_group(id, leave).await.unwrap_or(Fenced::Gone))
    }

    fn open_reader(self: Arc<Self>, group: &GroupId, member: &str) -> Box<dyn StreamReader> {
        Box::new(MemoryReader::new((*self).clone(), group.clone(), member.into()))
    }

    async fn settle_entries(
        &self,
        id: &GroupId,
        settlement: &Settlement,
    ) -> StoreResult<Fenced<Vec<UnappliedEntry>>> {
        self.update(|data| data.settle(id, settlement)).await
    }

    fn validate_commands(&self, _: &GroupId, commands: &Commands) -> Result<(), String> {
        super::user_commands::validate_commands(commands, |_| Ok(()))
    }

    fn is_atomic_with(&self, _: &GroupId, _: &str) -> bool {
        true
    }

    async fn validate_destination(&self, stream: &str) -> StoreResult<()> {
        let last_id = self.with_data(|data| data.topics.get(stream).map(|topic| topic.stream.last));
        check_last_id(stream, last_id == Some(EntryId::MAX))
    }

    async fn append_follow_ups(&self, _: &str, entries: &[OutgoingEntry]) -> StoreResult<()> {
        self.update(|data| data.append_follow_ups(entries)).await
    }

    async fn probe_reader(&self, _: &GroupId) -> StoreResult<()> {
        // A reader in memory needs no connection and no permission.
        Ok(())
    }

    async fn fetch_entries(
        &self,
        id: &GroupId,
        read_source: ReadSource,
        ids: &[EntryId],
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let records =
            self.update_group(id, |group, stream| group.fetch(stream, read_source, ids, max_bytes));
        Ok(records.await.unwrap_or_default())
    }

    async fn begin_isolated_delivery(
        &self,
        id: &GroupId,
        entry: PendingKey,
        process: &str,
    ) -> StoreResult<u32> {
        let crash_count = self.update_group(id, |group, _| {
            let (last_process, crash_count) =
                group.isolated.entry(entry).or_insert((process.into(), 0));
            *crash_count += u32::from(std::mem::replace(last_process, process.into()) != process);
            *crash_count
        });
        Ok(crash_count.await.unwrap_or(0))
    }

    async fn end_isolated_delivery(&self, id: &GroupId, entry: PendingKey) -> StoreResult<()> {
        self.update_group(id, |group, _| group.isolated.remove(&entry)).await;
        Ok(())
    }

    async fn claim_entries(
        &self,
        id: &GroupId,
        claim: &ClaimRequest,
    ) -> StoreResult<Fenced<ClaimReply>> {
        Ok(self
            .update_group(id, |group, stream| group.claim(stream, claim))
            .await
            .unwrap_or(Fenced::Gone))
    }

    async fn promote_retries(
        &self,
        id: &GroupId,
        read_source: ReadSource,
    ) -> StoreResult<Option<Duration>> {
        let promote = |group: &mut Group, source: &mut Stream| {
            while let Some(copy) = group.pop_due() {
                (if read_source == ReadSource::Source { &mut *source } else { &mut group.retries })
                    .push(copy);
            }
            group.get_next_due()
        };
        Ok(self.update_group(id, promote).await.flatten())
    }

    async fn commit_change(
        &self,
        id: &GroupId,
        proposal: &Proposal,
    ) -> StoreResult<Fenced<Committed>> {
        let reply = self.update_group(id, |group, stream| group.commit(stream, proposal)).await;
        Ok(reply.unwrap_or(Fenced::Gone).map(|change| Committed { change, shortfall: None }))
    }

    async fn read_range(
        &self,
        stream_kind: StreamKind,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Record>> {
        let records = self.with_data(|data| {
            let stream = match &stream_kind {
                StreamKind::Stream(stream) => &data.topics.get(&**stream)?.stream,
                StreamKind::Retries(id) => &data.find_group(id)?.0.retries,
                StreamKind::Dead(id) => &data.find_group(id)?.0.dead,
                StreamKind::Purged(id) => &data.find_group(id)?.0.purged,
            };
            Some(stream.range(id_range).take(limit).collect())
        });
        Ok(records.unwrap_or_default())
    }

    async fn count_range(
        &self,
        stream: &str,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<RangeCount> {
        let records = self.read_range(StreamKind::Stream(stream.into()), id_range, limit).await?;
        let last = records.last().map(|record| record.id).unwrap_or_default();
        Ok(RangeCount { records: records.len(), bytes: 0, last })
    }

    async fn list_pending(
        &self,
        id: &GroupId,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Pending>> {
        let pending = self.with_data(|data| {
            let list = iter_range(&data.find_group(id)?.0.source.pending, id_range).take(limit);
            let list = list.map(|(id, pending)| Pending {
                id: *id,
                consumer: pending.consumer.clone(),
                idle: pending.delivered_at.elapsed(),
                deliveries: pending.deliveries,
            });
            Some(list.collect())
        });
        Ok(pending.unwrap_or_default())
    }

    async fn list_delayed(&self, id: &GroupId, _: u64) -> StoreResult<(u64, Vec<Fields>)> {
        let copies =
            |group: &mut Group| group.delayed.iter().map(|(_, copy)| copy.clone()).collect();
        Ok((
            0,
            self.with_data(|data| data.find_group(id).map(|(group, _)| copies(group)))
                .unwrap_or_default(),
        ))
    }

    async fn list_groups(&self, stream: &str) -> StoreResult<Vec<GroupId>> {
        Ok(self.with_data(|data| {
            let names = data.topics.get(stream).into_iter().flat_map(|topic| topic.groups.keys());
            names.map(|name| GroupId::new(stream, name)).collect()
        }))
    }

    async fn trim_entries(&self, stream: &str, request: &TrimRequest) -> StoreResult<TrimReply> {
        Ok(self.with_data(|data| data.trim(stream, request)).unwrap_or_default())
    }

    async fn read_registration(&self, view: &GroupId) -> StoreResult<Option<Registration>> {
        Ok(self.with_data(|data| {
            data.find_group(view).map(|(group, stream)| group.read_registration(stream))
        }))
    }

    async fn update_catalog(
        &self,
        view: &GroupId,
        update: &CatalogUpdate,
    ) -> StoreResult<Fenced<()>> {
        Ok(self.update(|data| data.update_catalog(view, update)).await.unwrap_or(Fenced::Gone))
    }

    async fn write_chunk(&self, view: &GroupId, id: ChunkId, bytes: &[u8]) -> StoreResult<()> {
        self.update_group(view, |group, _| group.chunks.insert(id, bytes.to_vec())).await;
        Ok(())
    }

    async fn read_chunk(&self, view: &GroupId, id: ChunkId) -> StoreResult<Option<Vec<u8>>> {
        Ok(self.update_group(view, |group, _| group.chunks.get(&id).cloned()).await.flatten())
    }

    async fn list_chunks(&self, view: &GroupId) -> StoreResult<Vec<ChunkId>> {
        Ok(self
            .update_group(view, |group, _| group.chunks.keys().copied().collect())
            .await
            .unwrap_or_default())
    }

    async fn remove_chunks(&self, view: &GroupId, ids: &[ChunkId]) -> StoreResult<()> {
        self.update_group(view, |group, _| group.chunks.retain(|id, _| !ids.contains(id))).await;
        Ok(())
    }

    async fn move_entries(&self, id: &GroupId, moves: &[EntryMove]) -> StoreResult<u64> {
        let applied_count = self.update_group(id, |group, stream| {
            moves.iter().filter(|entry_move| group.apply_move(entry_move, stream)).count()
        });
        Ok(applied_count.await.unwrap_or(0) as u64)
    }
}
