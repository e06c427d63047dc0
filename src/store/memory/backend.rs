//! The in-memory implementation of [`Backend`].

use std::time::{Duration, Instant};

use async_trait::async_trait;
use cuestream_actors::store::{IdRange, StoreResult, StreamInfo};
use cuestream_actors::{EntryId, GroupId, Record};
use redis::{Cmd, Pipeline, RedisResult, Value};

use super::{MemoryStore, commands};
use crate::store::{Backend, NewEntry, Tail};

#[async_trait]
impl Backend for MemoryStore {
    async fn append_entries(
        &self,
        stream: &str,
        entries: &[NewEntry],
    ) -> Vec<StoreResult<EntryId>> {
        self.update(|data| entries.iter().map(|entry| data.append(stream, entry.clone())).collect())
            .await
    }

    async fn wait_until_writable(&self, _: &str) -> StoreResult<()> {
        // There is no connection to wait for.
        Ok(())
    }

    async fn describe_stream(&self, stream: &str) -> StoreResult<Option<StreamInfo>> {
        Ok(self.with_data(|data| data.topics.get(stream).map(|topic| topic.stream.describe())))
    }

    async fn list_streams(&self) -> StoreResult<Vec<String>> {
        Ok(self.with_data(|data| data.topics.keys().cloned().collect()))
    }

    async fn delete_stream(&self, stream: &str) -> StoreResult<()> {
        self.update(|data| (data.topics.remove(stream), data.partitions.remove(stream))).await;
        Ok(())
    }

    async fn open_tail(&self, stream: &str) -> StoreResult<Box<dyn Tail>> {
        Ok(Box::new((self.clone(), stream.to_owned())))
    }

    async fn advance_time(&self, id: &GroupId, duration: Duration) -> StoreResult<()> {
        self.update_group(id, |group, _| {
            let advance = |due: Instant| due.checked_sub(duration).unwrap_or_else(Instant::now);
            let delayed = std::mem::take(&mut group.delayed);
            group.delayed = delayed.into_iter().map(|(due, copy)| (advance(due), copy)).collect();
        })
        .await;
        Ok(())
    }

    async fn clear_namespace(&self) -> StoreResult<()> {
        // This store has no namespaces, and is dropped with its broker.
        Ok(())
    }

    async fn send_user_command(&self, command: &Cmd) -> RedisResult<Value> {
        self.update(|data| commands::run_command(data, command)).await
    }

    async fn send_user_pipeline(
        &self,
        pipeline: &Pipeline,
        _: usize,
        _: usize,
    ) -> RedisResult<Vec<Value>> {
        let run = |data: &mut _| {
            pipeline.cmd_iter().map(|command| commands::run_command(data, command)).collect()
        };
        let replies: RedisResult<Vec<_>> = self.update(run).await;
        Ok(if pipeline.is_transaction() { vec![Value::Array(replies?)] } else { replies? })
    }
}

#[async_trait]
impl Tail for (MemoryStore, String) {
    async fn after(&self, id: EntryId, limit: usize) -> StoreResult<Vec<Record>> {
        let (store, stream) = self;
        let records = store.wait_until(|data| {
            let records =
                data.topics.get(stream)?.stream.range(IdRange { after: id, ..IdRange::ALL });
            Some(records.take(limit).collect::<Vec<_>>()).filter(|records| !records.is_empty())
        });
        Ok(records.await)
    }
}
