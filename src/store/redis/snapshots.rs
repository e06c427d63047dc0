//! The registration of a view: its catalog, and the chunks of its snapshots.

use cuestream_actors::store::{
    CatalogUpdate, ChunkId, Fenced, Registration, StoreError, StoreResult,
};
use cuestream_actors::{GroupId, Token};
use redis::{Cmd, FromRedisValue, cmd};
use serde::Deserialize;
use serde_json::json;

use super::replies::{self, fenced, typed};
use super::wire::{WireGroupState, encode_request};
use super::{RedisStore, scripts};

#[derive(Deserialize)]
struct WireRegistration {
    group_state: WireGroupState,
    catalog: Option<String>,
    revision: String,
    chunk_count: u64,
}

/// A chunk's field in the hash of chunks.
pub(super) fn format_chunk_id((id, index): ChunkId) -> String {
    format!("{id}:{index}")
}

pub(super) fn parse_chunk_id(field: &[u8]) -> Option<ChunkId> {
    let (id, index) = str::from_utf8(field).ok()?.split_once(':')?;
    Some((id.parse().ok()?, index.parse().ok()?))
}

impl RedisStore {
    fn list_registration_keys(&self, view: &GroupId) -> Vec<String> {
        let mut keys = self.keys.list_script_keys(view);
        keys.push(self.keys.of_group(view, "chunks"));
        keys
    }

    pub(super) async fn fetch_registration(
        &self,
        view: &GroupId,
    ) -> StoreResult<Option<Registration>> {
        let call = scripts::REGISTRATION.call(&self.list_registration_keys(view)).arg(view.name());
        let reply = fenced(call.send(&self.connector).await?, replies::json)?;
        let Fenced::Done(WireRegistration { group_state, catalog, revision, chunk_count }) = reply
        else {
            return Ok(None);
        };
        let catalog =
            catalog.as_deref().map(serde_json::from_str).transpose().map_err(|error| {
                let message = format!(
                    "the catalog of {view} is damaged: {error}; remove it with `cuestream delete`"
                );
                StoreError::Misconfigured(message.into())
            })?;
        let (group_state, catalog) = (group_state.decode()?, catalog.unwrap_or_default());
        Ok(Some(Registration { group_state, catalog, revision: Token(revision), chunk_count }))
    }

    pub(super) async fn send_catalog(
        &self,
        view: &GroupId,
        update: &CatalogUpdate,
    ) -> StoreResult<Fenced<()>> {
        let mut keys = self.list_registration_keys(view);
        keys.extend(update.fence.iter().map(|fence| self.keys.of_group(&fence.group, "members")));
        let fence = update.fence.as_ref().map(|fence| {
            json!({ "group": fence.group.name(), "member": fence.member, "position": fence.position })
        });
        let arguments = encode_request([json!({
            "follows": update.follows.0,
            "revision": update.revision.0,
            "catalog": json!(update.catalog).to_string(),
            "cursor": update.cursor,
            "max_first": update.max_first,
            "fence": fence,
            "chunks": update.chunks.map(|(id, count)| json!({ "prefix": format!("{id}:"), "count": count })),
        })]);
        let call = scripts::CATALOG.call(&keys).arg(view.name()).arg(arguments);
        fenced(call.send(&self.connector).await?, |_| Ok(()))
    }

    pub(super) async fn send_chunk(
        &self,
        view: &GroupId,
        id: ChunkId,
        bytes: &[u8],
    ) -> StoreResult<()> {
        let keys = ["state", "chunks", "absent"].map(|part| self.keys.of_group(view, part));
        scripts::CHUNK
            .call(&keys)
            .arg(format_chunk_id(id))
            .arg(bytes)
            .send(&self.bulk)
            .await
            .map(drop)
    }

    /// Sends the command `name` for the hash of chunks, with `ids` as its fields.
    pub(super) async fn query_chunks<T: FromRedisValue>(
        &self,
        name: &str,
        view: &GroupId,
        ids: &[ChunkId],
    ) -> StoreResult<T> {
        let (key, mut command): (_, Cmd) = (self.keys.of_group(view, "chunks"), cmd(name));
        command.arg(&key).arg(Vec::from_iter(ids.iter().copied().map(format_chunk_id)));
        typed(self.bulk.send(&key, &command).await?)
    }
}
