//! One process's view of the real store: calls pass through a [`Connection`] and are recorded.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cuestream_actors::store::*;
use cuestream_actors::{
    Commands, EntryId, Epoch, Fields, GroupId, OutgoingEntry, PendingKey, ReadSource, Record,
};
use parking_lot::Mutex;

use super::config::{Mutation, StoreCall};
use super::connection::{Connection, Transmission};
use super::environment::Environment;
use super::history::{Event, Origin, add_assignment_index, get_assignment_index};
use super::simulated_reader::{SimulatedReader, omit_fields};

pub struct SimulatedStore {
    connection: Arc<Connection>,
    /// The epoch at which each member joined.
    joined: Mutex<HashMap<String, Epoch>>,
}

impl SimulatedStore {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self { connection, joined: Mutex::default() })
    }
}

fn create_memory_error() -> StoreError {
    StoreError::Refused("OOM command not allowed".into())
}

/// Forwards a call to the real store.
macro_rules! forward {
    ($store:ident.$method:ident($($argument:expr),*) $(with $($owned:ident),*)?) => {{
        $($(let $owned = $owned.to_owned();)*)?
        $store.connection.send(|environment, _| async move {
            environment.store.$method($($argument),*).await
        }).await
    }};
}

#[async_trait]
impl Store for SimulatedStore {
    async fn create_group(&self, id: &GroupId, creation: &CreateRequest) -> StoreResult<bool> {
        forward!(self.create_group(&id, &creation) with id, creation)
    }

    /// The round destroys the group, after it has read the log.
    async fn destroy_group(&self, _: &GroupId) -> StoreResult<()> {
        Ok(())
    }

    async fn get_partition_count(
        &self,
        stream: &str,
        declare: Option<u32>,
    ) -> StoreResult<Option<u32>> {
        forward!(self.get_partition_count(&stream, declare) with stream)
    }

    async fn describe_group(
        &self,
        id: &GroupId,
        since: Option<Epoch>,
    ) -> StoreResult<Option<GroupState>> {
        let mut group_state = forward!(self.describe_group(&id, since) with id)?;
        if self.connection.environment.config.mutation == Some(Mutation::NoBarrier)
            && let Some(GroupState { members, epoch_token, .. }) = &mut group_state
        {
            members.iter_mut().for_each(|member| member.confirmed = epoch_token.epoch);
        }
        Ok(group_state)
    }

    async fn join_group(&self, id: &GroupId, join: &JoinRequest) -> StoreResult<Fenced<JoinReply>> {
        self.connection.inject_panic(StoreCall::Join);
        let member = join.renewal.member.clone();
        let has_resume_position = join.resume_after.is_some();
        let result = forward!(self.join_group(&id, &join) with id, join)?;
        if let Fenced::Done(joined) = &result {
            let epoch = joined.group_state.epoch_token.epoch;
            self.joined.lock().insert(member, epoch);
            if has_resume_position {
                self.connection.environment.record(Event::UntrackedReadRecovered);
            }
            self.connection
                .environment
                .record(Event::Joined { instance: self.connection.instance, epoch });
        }
        Ok(result)
    }

    async fn renew_lease(
        &self,
        id: &GroupId,
        renewal: &RenewRequest,
    ) -> StoreResult<Option<GroupState>> {
        self.connection.inject_panic(StoreCall::Renew);
        forward!(self.renew_lease(&id, &renewal) with id, renewal)
    }

    async fn leave_group(&self, id: &GroupId, retirement: &Retirement) -> StoreResult<Fenced<()>> {
        forward!(self.leave_group(&id, &retirement) with id, retirement)
    }

    fn open_reader(self: Arc<Self>, _: &GroupId, member: &str) -> Box<dyn StreamReader> {
        let epoch = self.joined.lock()[member];
        Box::new(SimulatedReader::new(self.connection.clone(), member, epoch))
    }

    async fn settle_entries(
        &self,
        _: &GroupId,
        settlement: &Settlement,
    ) -> StoreResult<Fenced<Vec<UnappliedEntry>>> {
        self.connection.inject_panic(StoreCall::Settle);
        let (mut sent, instance) = (settlement.clone(), self.connection.instance);
        let call = |environment: Arc<Environment>, Transmission { is_duplicated, .. }| async move {
            let Environment { store, group, config, .. } = &*environment;
            if config.mutation == Some(Mutation::NoSettlementFence)
                && let Some(group_state) = store.describe_group(group, None).await?
            {
                sent.token = group_state.epoch_token.token;
            }
            let write_count = sent.delayed.len() + sent.dead.len() + sent.follow_ups.len();
            if write_count > 0 && environment.rejects_writes() {
                environment.record(Event::WriteRejected { instance });
                return Err(create_memory_error());
            }
            let result = store.settle_entries(group, &sent).await?;
            // A batch that a later one has overtaken is also `Done`, and has no effect.
            let advance_batch = || {
                let mut batches = environment.applied_batches.lock();
                let last_batch = batches.entry(sent.member.clone()).or_default();
                std::mem::replace(last_batch, sent.batch.max(*last_batch)) < sent.batch
            };
            if matches!(result, Fenced::Done(_)) && advance_batch() {
                let follow_ups = sent.follow_ups.iter().map(|follow_up| &follow_up.fields);
                let delayed = sent.delayed.iter().map(|(_, copy)| copy);
                let source =
                    sent.acks.iter().chain(&sent.untracked).map(|id| (ReadSource::Source, *id));
                environment.record(Event::Settled {
                    instance,
                    token: sent.token.clone(),
                    acks: source
                        .chain(sent.retry_acks.iter().map(|id| (ReadSource::Retry, *id)))
                        .collect(),
                    retried: delayed.filter_map(get_assignment_index).collect(),
                    dead_lettered: sent.dead.iter().filter_map(get_assignment_index).collect(),
                    published: follow_ups.filter_map(get_assignment_index).collect(),
                });
                if is_duplicated {
                    store.settle_entries(group, &sent).await?;
                }
            }
            Ok(result)
        };
        self.connection.send(call).await
    }

    async fn claim_entries(
        &self,
        _: &GroupId,
        claim: &ClaimRequest,
    ) -> StoreResult<Fenced<ClaimReply>> {
        self.connection.inject_panic(StoreCall::Claim);
        let (max_bytes, instance) = (claim.max_bytes, self.connection.instance);
        let claim = ClaimRequest { max_bytes: usize::MAX, ..claim.clone() };
        let call = |environment: Arc<Environment>, _| async move {
            Ok(environment.store.claim_entries(&environment.group, &claim).await?.map(
                |mut claimed| {
                    let (claimant, origin) =
                        ((instance, &*claim.member), Origin::Claim(claim.token));
                    environment.record_assignments(
                        claimant,
                        claim.read_source,
                        &origin,
                        &mut claimed.records,
                    );
                    omit_fields(&mut claimed.records, max_bytes);
                    claimed
                },
            ))
        };
        self.connection.send(call).await
    }

    async fn probe_reader(&self, id: &GroupId) -> StoreResult<()> {
        forward!(self.probe_reader(&id) with id)
    }

    fn validate_commands(&self, id: &GroupId, commands: &Commands) -> Result<(), String> {
        self.connection.environment.store.validate_commands(id, commands)
    }

    fn is_atomic_with(&self, id: &GroupId, stream: &str) -> bool {
        self.connection.environment.store.is_atomic_with(id, stream)
    }

    async fn validate_destination(&self, stream: &str) -> StoreResult<()> {
        forward!(self.validate_destination(&stream) with stream)
    }

    async fn append_follow_ups(&self, stream: &str, entries: &[OutgoingEntry]) -> StoreResult<()> {
        forward!(self.append_follow_ups(&stream, &entries) with stream, entries)
    }

    async fn fetch_entries(
        &self,
        id: &GroupId,
        read_source: ReadSource,
        ids: &[EntryId],
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let mut records =
            forward!(self.fetch_entries(&id, read_source, &ids, max_bytes) with id, ids)?;
        // A reloaded entry keeps this instance's latest assignment.
        let Connection { environment, instance, .. } = &*self.connection;
        environment.record(Event::Fetched);
        for record in records.iter_mut().filter(|record| !record.fields.packed().is_empty()) {
            let assignment =
                environment.find_assignment(*instance, (read_source, record.id), Epoch(u64::MAX));
            record.fields = add_assignment_index(&record.fields, assignment.unwrap());
        }
        Ok(records)
    }

    async fn begin_isolated_delivery(
        &self,
        id: &GroupId,
        entry: PendingKey,
        process: &str,
    ) -> StoreResult<u32> {
        forward!(self.begin_isolated_delivery(&id, entry, &process) with id, process)
    }

    async fn end_isolated_delivery(&self, id: &GroupId, entry: PendingKey) -> StoreResult<()> {
        forward!(self.end_isolated_delivery(&id, entry) with id)
    }

    async fn promote_retries(
        &self,
        id: &GroupId,
        read_source: ReadSource,
    ) -> StoreResult<Option<Duration>> {
        self.connection.inject_panic(StoreCall::Promote);
        let environment = &self.connection.environment;
        if environment.rejects_writes() {
            let group_state = forward!(self.describe_group(&id, None) with id)?;
            if group_state.is_some_and(|state| state.next_due == Some(Duration::ZERO)) {
                return Err(create_memory_error());
            }
        }
        forward!(self.promote_retries(&id, read_source) with id)
    }

    async fn commit_change(
        &self,
        _: &GroupId,
        proposal: &Proposal,
    ) -> StoreResult<Fenced<Committed>> {
        self.connection
            .environment
            .record(Event::Proposed { token: proposal.token.clone(), by: proposal.by.clone() });
        let (proposal, guard) = (proposal.clone(), self.connection.environment.changes.enter());
        let call = |environment: Arc<Environment>, Transmission { is_duplicated, .. }| async move {
            let _guard = guard;
            if is_duplicated {
                environment.store.commit_change(&environment.group, &proposal).await?;
            }
            environment.store.commit_change(&environment.group, &proposal).await
        };
        self.connection.send(call).await
    }

    async fn read_range(
        &self,
        stream_kind: StreamKind,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Record>> {
        forward!(self.read_range(stream_kind, id_range, limit))
    }

    async fn count_range(
        &self,
        stream: &str,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<RangeCount> {
        forward!(self.count_range(&stream, id_range, limit) with stream)
    }

    async fn list_pending(
        &self,
        id: &GroupId,
        id_range: IdRange,
        limit: usize,
    ) -> StoreResult<Vec<Pending>> {
        forward!(self.list_pending(&id, id_range, limit) with id)
    }

    async fn list_delayed(&self, id: &GroupId, scan: u64) -> StoreResult<(u64, Vec<Fields>)> {
        forward!(self.list_delayed(&id, scan) with id)
    }

    async fn list_groups(&self, stream: &str) -> StoreResult<Vec<GroupId>> {
        forward!(self.list_groups(&stream) with stream)
    }

    async fn trim_entries(&self, stream: &str, request: &TrimRequest) -> StoreResult<TrimReply> {
        let stream = stream.to_owned();
        forward!(self.trim_entries(&stream, &request) with request)
    }

    async fn read_registration(&self, view: &GroupId) -> StoreResult<Option<Registration>> {
        forward!(self.read_registration(&view) with view)
    }

    async fn update_catalog(
        &self,
        view: &GroupId,
        update: &CatalogUpdate,
    ) -> StoreResult<Fenced<()>> {
        forward!(self.update_catalog(&view, &update) with view, update)
    }

    async fn write_chunk(&self, view: &GroupId, id: ChunkId, bytes: &[u8]) -> StoreResult<()> {
        forward!(self.write_chunk(&view, id, &bytes) with view, bytes)
    }

    async fn read_chunk(&self, view: &GroupId, id: ChunkId) -> StoreResult<Option<Vec<u8>>> {
        forward!(self.read_chunk(&view, id) with view)
    }

    async fn list_chunks(&self, view: &GroupId) -> StoreResult<Vec<ChunkId>> {
        forward!(self.list_chunks(&view) with view)
    }

    async fn remove_chunks(&self, view: &GroupId, ids: &[ChunkId]) -> StoreResult<()> {
        forward!(self.remove_chunks(&view, &ids) with view, ids)
    }

    async fn move_entries(&self, id: &GroupId, moves: &[EntryMove]) -> StoreResult<u64> {
        forward!(self.move_entries(&id, &moves) with id, moves)
    }
}
