//! The Redis implementation of [`Backend`].

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::{StoreResult, StreamInfo};
use cuestream_actors::{EntryId, GroupId};
use redis::aio::ConnectionLike;
use redis::{Arg, Cmd, Pipeline, RedisResult, Value, cmd};

use super::replies::{self, typed};
use super::{RedisStore, scripts, wire};
use crate::store::{Backend, NewEntry, Tail};

impl RedisStore {
    /// `XINFO` about a stream, or `None` if there is no such key.
    pub(super) async fn send_xinfo(
        &self,
        subcommand: &str,
        stream: &str,
    ) -> StoreResult<Option<Value>> {
        let key = self.keys.stream(stream);
        match self.bulk.send(&key, cmd("XINFO").arg(subcommand).arg(&key)).await {
            Err(failure) if failure.to_string().contains("no such key") => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }

    /// The command with a test's namespace before its key, if it is a stream command.
    fn apply_namespace(&self, command: &Cmd) -> Cmd {
        let arguments = command
            .args_iter()
            .map(|arg| if let Arg::Simple(argument) = arg { argument } else { b"0" });
        let mut namespaced = Cmd::new();
        self.keys.apply_namespace(arguments, |argument| _ = namespaced.arg(argument));
        namespaced
    }
}

#[async_trait]
impl Backend for RedisStore {
    async fn append_entries(
        &self,
        stream: &str,
        entries: &[NewEntry],
    ) -> Vec<StoreResult<EntryId>> {
        self.send_appends(stream, entries).await
    }

    async fn wait_until_writable(&self, stream: &str) -> StoreResult<()> {
        Ok(self
            .bulk
            .wait_until_writable(&self.keys.stream(stream), self.get_replica_wait())
            .await?)
    }

    async fn describe_stream(&self, stream: &str) -> StoreResult<Option<StreamInfo>> {
        let Some(reply) = self.send_xinfo("STREAM", stream).await? else { return Ok(None) };
        let mut info: HashMap<String, Value> = typed(reply)?;
        let mut field = |name: &str| info.remove(name).unwrap_or(Value::Nil);
        let length = typed(field("length"))?;
        let first =
            field("first-entry").into_sequence().ok().and_then(|entry| entry.into_iter().next());
        let id = |text: Value| replies::id(&typed::<Vec<u8>>(text)?);
        let removed_count =
            typed::<Option<u64>>(field("entries-added"))?.map(|added| added.saturating_sub(length));
        let max_deleted = Some(field("max-deleted-entry-id")).filter(|value| *value != Value::Nil);
        Ok(Some(StreamInfo {
            first: first.map(id).transpose()?,
            last: id(field("last-generated-id"))?,
            length,
            trimmed: removed_count.map(|count| count > 0),
            removed_count,
            max_deleted: max_deleted.map(id).transpose()?,
        }))
    }

    async fn list_streams(&self) -> StoreResult<Vec<String>> {
        let keys = self.bulk.scan("stream").await?;
        let text = keys.iter().filter_map(|key| str::from_utf8(key).ok());
        Ok(text.filter_map(|key| self.keys.parse_stream_name(key)).map(Into::into).collect())
    }

    async fn delete_stream(&self, stream: &str) -> StoreResult<()> {
        let key = self.keys.stream(stream);
        let records = ["partitions", "trimmed"].map(|part| self.keys.of_stream(stream, part));
        self.bulk.send(&key, cmd("UNLINK").arg(&key).arg(&records)).await?;
        Ok(())
    }

    async fn open_tail(&self, stream: &str) -> StoreResult<Box<dyn Tail>> {
        self.connect_tail(stream).await
    }

    async fn advance_time(&self, group: &GroupId, by: Duration) -> StoreResult<()> {
        self.create_call(&scripts::ADVANCE_TIME, group)
            .arg(wire::millis(by))
            .send(&self.connector)
            .await
            .map(drop)
    }

    async fn clear_namespace(&self) -> StoreResult<()> {
        let namespace = &self.keys.namespace;
        for kind in
            ["stream", "hash", "zset", "string"].into_iter().filter(|_| !namespace.is_empty())
        {
            let keys = self
                .bulk
                .scan(kind)
                .await?
                .into_iter()
                .filter_map(|key| String::from_utf8(key).ok());
            for key in keys.filter(|key| key.contains(namespace)) {
                self.bulk.send(&key, cmd("UNLINK").arg(&key)).await?;
            }
        }
        Ok(())
    }

    async fn send_user_command(&self, command: &Cmd) -> RedisResult<Value> {
        let mut connection = self.bulk.user_connection().await?;
        if self.keys.namespace.is_empty() {
            connection.req_packed_command(command).await
        } else {
            connection.req_packed_command(&self.apply_namespace(command)).await
        }
    }

    async fn send_user_pipeline(
        &self,
        pipeline: &Pipeline,
        skip: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        let mut connection = self.bulk.user_connection().await?;
        if self.keys.namespace.is_empty() {
            return connection.req_packed_commands(pipeline, skip, count).await;
        }
        let mut namespaced = Pipeline::new();
        for command in pipeline.cmd_iter() {
            namespaced.add_command(self.apply_namespace(command));
        }
        if pipeline.is_transaction() {
            namespaced.atomic();
        }
        connection.req_packed_commands(&namespaced, skip, count).await
    }
}
