//! One member's reads from the in-memory store.

use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::{Page, ReadRequest, StoreError, StoreResult, StreamReader, Wake};
use cuestream_actors::{EntryId, GroupId};
use tokio::task::unconstrained;

use super::MemoryStore;

pub(super) struct MemoryReader {
    store: MemoryStore,
    group: GroupId,
    member: String,
    /// Reads run one after another, as on a connection.
    read_lock: tokio::sync::Mutex<()>,
}

impl MemoryReader {
    pub fn new(store: MemoryStore, group: GroupId, member: String) -> Self {
        Self { store, group, member, read_lock: Default::default() }
    }
}

#[async_trait(?Send)]
impl StreamReader for MemoryReader {
    async fn read(&self, request: ReadRequest) -> StoreResult<Page> {
        let ReadRequest { block, .. } = request;
        let _read_guard = unconstrained(self.read_lock.lock()).await;
        tokio::task::yield_now().await;
        let read = self.store.wait_until(|data| {
            let page = data
                .find_group(&self.group)
                .and_then(|(group, stream)| group.read(stream, &self.member, request));
            let Some(page) = page else {
                return Some(Err(StoreError::Refused("the member or its group is gone".into())));
            };
            let is_empty = page.wake.is_none() && page.retries.is_empty() && page.source.is_empty();
            (!is_empty || block.is_none()).then_some(Ok(page))
        });
        tokio::time::timeout(block.unwrap_or_default(), read).await.unwrap_or(Ok(Page::default()))
    }

    async fn listen(&self, after: EntryId, block: Duration) -> StoreResult<Option<Wake>> {
        let wake = self.store.wait_until(|data| {
            data.find_group(&self.group)?
                .0
                .members
                .get(&self.member)?
                .wake
                .filter(|wake| wake.id > after)
        });
        Ok(tokio::time::timeout(block, wake).await.ok())
    }
}
