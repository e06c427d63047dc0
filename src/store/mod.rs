//! The two stores: Redis, and an in-memory equivalent.

mod memory;
mod pool;
mod redis;
mod user_commands;

use std::time::Duration;

use ::redis::{Cmd, Pipeline, RedisResult, Value};
use async_trait::async_trait;
use cuestream_actors::store::{Store, StoreResult, StreamInfo};
use cuestream_actors::{EntryId, Fields, GroupId, Record, TrimLimit};

pub(crate) use self::memory::MemoryStore;
pub use self::pool::RedisPool;
pub(crate) use self::redis::{Keys, RedisStore, Replication};

/// An entry to append.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct NewEntry {
    pub id: Option<EntryId>,
    pub fields: Fields,
    pub cap: Option<TrimLimit>,
}

/// The store operations for publishers and operators, in addition to those of [`Store`].
#[async_trait]
#[doc(hidden)]
pub trait Backend: Store {
    /// Appends `entries` in order, and returns the result of each.
    async fn append_entries(&self, stream: &str, entries: &[NewEntry])
    -> Vec<StoreResult<EntryId>>;

    /// Waits until an append to `stream` would be sent at once.
    async fn wait_until_writable(&self, stream: &str) -> StoreResult<()>;

    /// The stream's length and id range, or `None` if it does not exist.
    async fn describe_stream(&self, stream: &str) -> StoreResult<Option<StreamInfo>>;

    /// Every stream except cuestream's own, in order.
    async fn list_streams(&self) -> StoreResult<Vec<String>>;

    /// Deletes a stream, and its recorded number of partitions.
    async fn delete_stream(&self, stream: &str) -> StoreResult<()>;

    async fn open_tail(&self, stream: &str) -> StoreResult<Box<dyn Tail>>;

    /// Makes the group's delayed retries due earlier by `duration`.
    async fn advance_time(&self, group: &GroupId, duration: Duration) -> StoreResult<()>;

    /// Deletes the keys of a test's namespace.
    async fn clear_namespace(&self) -> StoreResult<()>;

    async fn send_user_command(&self, command: &Cmd) -> RedisResult<Value>;

    /// As `ConnectionLike::req_packed_commands`.
    async fn send_user_pipeline(
        &self,
        pipeline: &Pipeline,
        skip: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>>;
}

/// Reads new entries of a stream without a group.
#[async_trait]
#[doc(hidden)]
pub trait Tail: Send + Sync {
    /// Up to `limit` records after `id`. It blocks until one exists, but may time out and return none.
    async fn after(&self, id: EntryId, limit: usize) -> StoreResult<Vec<Record>>;
}

/// Fails if `stream` is exhausted: it has an entry with the greatest possible id.
fn check_last_id(stream: &str, is_exhausted: bool) -> StoreResult<()> {
    if is_exhausted {
        let message = format!("stream {stream:?} has used its last possible id; delete it");
        return Err(cuestream_actors::StoreError::Misconfigured(message.into()));
    }
    Ok(())
}
