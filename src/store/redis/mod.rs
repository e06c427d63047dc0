//! The store on real Redis. Each step of a group is one script in `lua/`; `claims` adds a read.

mod appends;
mod backend;
mod claims;
mod commands;
mod keys;
mod reader;
mod reads;
mod replies;
mod scripts;
mod settlement;
mod snapshots;
mod trimming;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::*;
use cuestream_actors::{
    Commands, EntryId, Epoch, Fields, GroupId, OutgoingEntry, PendingKey, ReadSource, Record,
};
use redis::{Pipeline, Value, cmd};
use serde_json::json;

use crate::connection::Connector;
use commands::Id;
pub(crate) use keys::Keys;
use replies::{fenced, typed};
use scripts::{Call, Script};
use wire::{WireChange, WireGroupState, encode_request};

/// How many replicas must have a write, and how long to wait for them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replication {
    pub replicas: usize,
    pub wait: Duration,
}

pub(crate) struct RedisStore {
    /// For leases, seeks and settlements.
    connector: Connector,
    /// For publishing and long scans, which must not delay those.
    bulk: Connector,
    keys: Keys,
    replication: Option<Replication>,
}

impl RedisStore {
    pub fn new(connector: Connector, keys: Keys, replication: Option<Replication>) -> Self {
        Self { bulk: connector.separate(), connector, keys, replication }
    }

    fn create_call(&self, script: &'static Script, group: &GroupId) -> Call {
        script.call(&self.keys.list_script_keys(group)).arg(group.name())
    }

    /// Runs a script that takes one JSON argument.
    async fn run_script(
        &self,
        script: &'static Script,
        group: &GroupId,
        request: String,
    ) -> StoreResult<Value> {
        self.create_call(script, group).arg(request).send(&self.connector).await
    }

    /// Runs `isolate.lua`, for the start of a delivery in `process` or for the end of one.
    async fn update_isolation(
        &self,
        group: &GroupId,
        (read_source, id): PendingKey,
        process: Option<&str>,
    ) -> StoreResult<u32> {
        let field = format!("isolated-{}-{id}", wire::format_read_source(read_source));
        typed(
            self.create_call(&scripts::ISOLATE, group)
                .arg(field)
                .arg(process)
                .send(&self.connector)
                .await?,
        )
    }
}

fn parse_group_state(reply: Value) -> StoreResult<Option<GroupState>> {
    match fenced(reply, |reply| replies::json::<WireGroupState>(reply)?.decode())? {
        Fenced::Done(group_state) => Ok(Some(group_state)),
        Fenced::Stale | Fenced::Gone => Ok(None),
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn create_group(&self, group: &GroupId, creation: &CreateRequest) -> StoreResult<bool> {
        typed(
            self.run_script(
                &scripts::CREATE,
                group,
                encode_request([wire::encode_creation(creation)]),
            )
            .await?,
        )
    }

    async fn destroy_group(&self, group: &GroupId) -> StoreResult<()> {
        self.create_call(&scripts::DESTROY, group).send(&self.connector).await.map(drop)
    }

    async fn get_partition_count(
        &self,
        stream: &str,
        declared: Option<u32>,
    ) -> StoreResult<Option<u32>> {
        let key = self.keys.of_stream(stream, "partitions");
        let read = async || typed(self.connector.send(&key, cmd("GET").arg(&key)).await?);
        match (read().await?, declared) {
            (None, Some(count)) => {
                self.connector.send(&key, cmd("SET").arg(&key).arg(count).arg("NX")).await?;
                read().await
            }
            (stored, _) => Ok(stored),
        }
    }

    async fn describe_group(
        &self,
        group: &GroupId,
        since: Option<Epoch>,
    ) -> StoreResult<Option<GroupState>> {
        parse_group_state(
            self.run_script(
                &scripts::GROUP_STATE,
                group,
                encode_request([json!({ "since": since })]),
            )
            .await?,
        )
    }

    async fn join_group(
        &self,
        group: &GroupId,
        join: &JoinRequest,
    ) -> StoreResult<Fenced<JoinReply>> {
        let replaces =
            join.replaces.as_ref().map(|old| wire::encode_retirement(old, &join.renewal.member));
        let parts = [
            wire::encode_renewal(&join.renewal),
            json!({
                "view": join.view,
                "refuses_seeks": join.refuses_seeks,
                "projection": join.projection,
                "resume_after": join.resume_after,
            }),
            replaces.into(),
        ];
        let reply = self.run_script(&scripts::JOIN, group, encode_request(parts)).await?;
        fenced(reply, |reply| replies::json::<WireGroupState>(reply)?.into_join_reply())
    }

    async fn renew_lease(
        &self,
        group: &GroupId,
        renewal: &RenewRequest,
    ) -> StoreResult<Option<GroupState>> {
        parse_group_state(
            self.run_script(
                &scripts::RENEW,
                group,
                encode_request([wire::encode_renewal(renewal)]),
            )
            .await?,
        )
    }

    async fn leave_group(
        &self,
        group: &GroupId,
        retirement: &Retirement,
    ) -> StoreResult<Fenced<()>> {
        let request = encode_request([wire::encode_retirement(retirement, "")]);
        fenced(self.run_script(&scripts::LEAVE, group, request).await?, |_| Ok(()))
    }

    fn open_reader(self: Arc<Self>, group: &GroupId, member: &str) -> Box<dyn StreamReader> {
        Box::new(reader::RedisReader::new(self, group, member))
    }

    async fn settle_entries(
        &self,
        group: &GroupId,
        settlement: &Settlement,
    ) -> StoreResult<Fenced<Vec<UnappliedEntry>>> {
        self.send_settlement(group, settlement).await
    }

    fn validate_commands(&self, group: &GroupId, commands: &Commands) -> Result<(), String> {
        self.check_commands(group, commands)
    }

    fn is_atomic_with(&self, group: &GroupId, stream: &str) -> bool {
        self.connector.same_slot(&self.keys.stream(stream), &self.keys.stream(group.stream()))
    }

    async fn validate_destination(&self, stream: &str) -> StoreResult<()> {
        self.check_appendable(stream).await
    }

    async fn append_follow_ups(&self, stream: &str, entries: &[OutgoingEntry]) -> StoreResult<()> {
        self.send_follow_ups(stream, entries).await
    }

    async fn probe_reader(&self, group: &GroupId) -> StoreResult<()> {
        let key = self.keys.of_group(group, "absent");
        let mut read = cmd("XREADGROUP");
        read.arg("GROUP").arg(group.name()).arg("probe").arg("STREAMS").arg(&key).arg(">");
        match self.connector.dedicated(&key).await?.send(&read, Duration::ZERO).await {
            // The key never exists, so a permitted read gets this reply.
            Err(failure) if failure.code.as_deref() != Some("NOGROUP") => Err(failure.into()),
            _ => Ok(()),
        }
    }

    async fn fetch_entries(
        &self,
        group: &GroupId,
        read_source: ReadSource,
        ids: &[EntryId],
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let key = match read_source {
            ReadSource::Source => self.keys.stream(group.stream()),
            ReadSource::Retry => self.keys.of_group(group, "retry"),
        };
        self.fetch(&key, ids, max_bytes).await
    }

    async fn begin_isolated_delivery(
        &self,
        group: &GroupId,
        entry: PendingKey,
        process: &str,
    ) -> StoreResult<u32> {
        self.update_isolation(group, entry, Some(process)).await
    }

    async fn end_isolated_delivery(&self, group: &GroupId, entry: PendingKey) -> StoreResult<()> {
        self.update_isolation(group, entry, None).await.map(drop)
    }

    async fn claim_entries(
        &self,
        group: &GroupId,
        claim: &ClaimRequest,
    ) -> StoreResult<Fenced<ClaimReply>> {
        self.send_claim(group, claim).await
    }

    async fn promote_retries(
        &self,
        group: &GroupId,
        read_source: ReadSource,
    ) -> StoreResult<Option<Duration>> {
        let read_source = wire::format_read_source(read_source);
        let reply = self
            .create_call(&scripts::PROMOTE, group)
            .arg(read_source)
            .send(&self.connector)
            .await?;
        Ok(typed::<Option<u64>>(reply)?.map(Duration::from_millis))
    }

    async fn commit_change(
        &self,
        group: &GroupId,
        proposal: &Proposal,
    ) -> StoreResult<Fenced<Committed>> {
        let call = self.create_call(&scripts::COMMIT, group).arg(encode_request([json!({
            "epoch": proposal.follows.epoch.next(),
            "token": proposal.token.0,
            "follows": proposal.follows.token.0,
            "action": json!(proposal.action).to_string(),
            "target": proposal.target,
            "entries_read": proposal.entries_read,
            "planned_first": proposal.planned_first,
        "replay": json!(proposal.replay).to_string(),
            "reset_generation": proposal.reset_generation.map(|number| number.to_string()),
            "by": proposal.by,
            "log_length": LOG_LENGTH,
        })]));
        let (key, mut pipeline) = (self.keys.stream(group.stream()), Pipeline::new());
        pipeline.add_command(call.command.clone());
        let send = || async {
            let (mut replies, shortfall) =
                self.send_writes(&self.connector, &key, &pipeline).await?;
            Ok((replies.pop().unwrap_or(Ok(Value::Nil))?, shortfall))
        };
        let (reply, shortfall) = call.retry_if_not_loaded(&self.connector, send).await?;
        fenced(reply, |reply| {
            Ok(Committed { change: replies::json::<WireChange>(reply)?.decode()?, shortfall })
        })
    }

    async fn read_range(
        &self,
        stream_kind: StreamKind,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Record>> {
        let key = self.keys.of_kind(&stream_kind);
        self.read_records(&key, id_range, limit).await
    }

    async fn count_range(
        &self,
        stream: &str,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<RangeCount> {
        let call = scripts::COUNT.call(&[self.keys.stream(stream)]);
        let call = call.arg(Id(id_range.after.next())).arg(Id(id_range.through)).arg(limit);
        let (records, bytes, last): (_, _, Vec<u8>) = typed(call.send(&self.bulk).await?)?;
        Ok(RangeCount { records, bytes, last: replies::id(&last)? })
    }

    async fn list_pending(
        &self,
        group: &GroupId,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Pending>> {
        let key = self.keys.stream(group.stream());
        let mut list = cmd("XPENDING");
        list.arg(&key)
            .arg(group.name())
            .arg(Id(id_range.after.next()))
            .arg(Id(id_range.through))
            .arg(limit);
        let rows: Vec<(Vec<u8>, Vec<u8>, i64, u64)> = typed(self.bulk.send(&key, &list).await?)?;
        let pending = rows.into_iter().map(|(id, consumer, idle, deliveries)| {
            let (consumer, idle) =
                (wire::decode_consumer_name(&consumer), Duration::from_millis(idle.max(0) as u64));
            Ok(Pending {
                id: replies::id(&id)?,
                consumer,
                idle,
                deliveries: deliveries.try_into().unwrap_or(u32::MAX),
            })
        });
        pending.collect()
    }

    async fn list_delayed(&self, group: &GroupId, scan: u64) -> StoreResult<(u64, Vec<Fields>)> {
        let key = self.keys.of_group(group, "delayed");
        let reply =
            self.bulk.send(&key, cmd("ZSCAN").arg(&key).arg(scan).arg("COUNT").arg(64)).await?;
        let (next, with_scores): (u64, Vec<Vec<u8>>) = typed(reply)?;
        let copies = with_scores.into_iter().step_by(2);
        Ok((next, copies.map(|packed| Fields::from_packed(packed.into())).collect()))
    }

    async fn list_groups(&self, stream: &str) -> StoreResult<Vec<GroupId>> {
        self.fetch_groups(stream).await
    }

    async fn trim_entries(&self, stream: &str, request: &TrimRequest) -> StoreResult<TrimReply> {
        self.send_trim(stream, request).await
    }

    async fn read_registration(&self, view: &GroupId) -> StoreResult<Option<Registration>> {
        self.fetch_registration(view).await
    }

    async fn update_catalog(
        &self,
        view: &GroupId,
        update: &CatalogUpdate,
    ) -> StoreResult<Fenced<()>> {
        self.send_catalog(view, update).await
    }

    async fn write_chunk(&self, view: &GroupId, id: ChunkId, bytes: &[u8]) -> StoreResult<()> {
        self.send_chunk(view, id, bytes).await
    }

    async fn read_chunk(&self, view: &GroupId, id: ChunkId) -> StoreResult<Option<Vec<u8>>> {
        self.query_chunks("HGET", view, &[id]).await
    }

    async fn list_chunks(&self, view: &GroupId) -> StoreResult<Vec<ChunkId>> {
        let fields: Vec<Vec<u8>> = self.query_chunks("HKEYS", view, &[]).await?;
        Ok(fields.iter().filter_map(|field| snapshots::parse_chunk_id(field)).collect())
    }

    async fn remove_chunks(&self, view: &GroupId, ids: &[ChunkId]) -> StoreResult<()> {
        self.query_chunks("HDEL", view, ids).await
    }

    async fn move_entries(&self, group: &GroupId, moves: &[EntryMove]) -> StoreResult<u64> {
        let call =
            moves.iter().fold(self.create_call(&scripts::MOVE, group), |call, entry_move| {
                match entry_move {
                    EntryMove::Redrive(id, copy) => {
                        call.arg("redrive").arg(Id(*id)).arg(copy.packed())
                    }
                    EntryMove::Purge(id) => call.arg("purge").arg(Id(*id)).arg(""),
                    EntryMove::DeadLetterDue(id, copy) => {
                        call.arg("dead_letter_due").arg(Id(*id)).arg(copy.packed())
                    }
                    EntryMove::DeadLetterDelayed(old, copy) => {
                        call.arg("dead_letter_delayed").arg(old.packed()).arg(copy.packed())
                    }
                    EntryMove::Forget(id, holder) => {
                        call.arg("forget").arg(Id(*id)).arg(wire::encode_consumer_name(holder))
                    }
                }
            });
        typed(call.send(&self.bulk).await?)
    }
}
