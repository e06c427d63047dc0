//! One store under test: it applies calls, and normalizes their replies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cuestream::__store::{Backend, NewEntry};
use cuestream_actors::store::*;
use cuestream_actors::{EntryId, Epoch, GroupId, PendingKey, ReadSource, Record, Token};

use super::call::{Call, LONG_DURATION, Snapshot};
use super::normalize::{GeneratedIds, normalize_change, normalize_delay, normalize_group_state};

const LIST_LIMIT: usize = 1000;

/// What the Redis server of the comparison supports.
#[derive(Clone, Copy)]
pub struct ServerFeatures {
    /// Whether it has `entries-added` and `entries-read`, which Redis 7.0 introduced.
    pub counts_removals: bool,
}

/// The losses that members were notified of since the last seek.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub count: u64,
    pub has_unknown: bool,
}

pub struct Subject {
    pub losses: Losses,
    store: Arc<dyn Backend>,
    group: GroupId,
    features: ServerFeatures,
    epoch: Epoch,
    readers: HashMap<String, Box<dyn StreamReader>>,
    retry_ids: GeneratedIds,
    dead_ids: GeneratedIds,
}

impl Subject {
    pub fn new(store: Arc<dyn Backend>, group: GroupId, features: ServerFeatures) -> Self {
        let (losses, epoch, readers, retry_ids, dead_ids) = Default::default();
        Self { losses, store, group, features, epoch, readers, retry_ids, dead_ids }
    }

    /// Returns the normalized reply, formatted with `Debug`.
    pub async fn apply(&mut self, call: &Call) -> String {
        let (store, group) = (self.store.clone(), &self.group.clone());
        match call.clone() {
            Call::Append(records) => {
                let to_entry = |Record { id, fields }| NewEntry { id: Some(id), fields, cap: None };
                let entries: Vec<_> = records.into_iter().map(to_entry).collect();
                let results = store.append_entries(group.stream(), &entries).await;
                format!("{:?}", Vec::from_iter(results.into_iter().map(Result::ok)))
            }
            Call::Trim(request) => {
                let mut total = 0;
                loop {
                    let mut reply = store.trim_entries(group.stream(), &request).await.unwrap();
                    total += reply.removed_count;
                    if reply.removed_count == 0 {
                        reply.holds.sort();
                        break format!("{total} {reply:?}");
                    }
                }
            }
            Call::UpdateCatalog(mut update) => {
                let view = group.to_registration();
                let creation =
                    CreateRequest { group_token: Token::default(), ..CreateRequest::after(None) };
                store.create_group(&view, &creation).await.unwrap();
                update.fence.iter_mut().for_each(|fence| fence.group = group.clone());
                let reply = store.update_catalog(&view, &update).await;
                let mut registration = store.read_registration(&view).await.unwrap().unwrap();
                registration.group_state = self.normalize(registration.group_state);
                format!("{reply:?} {registration:?}")
            }
            Call::ReplaceChunk { added, removed } => {
                let view = group.to_registration();
                store.write_chunk(&view, added, format!("{added:?}").as_bytes()).await.unwrap();
                store.remove_chunks(&view, &[removed]).await.unwrap();
                let ids =
                    std::collections::BTreeSet::from_iter(store.list_chunks(&view).await.unwrap());
                format!("{ids:?} {:?}", store.read_chunk(&view, added).await)
            }
            Call::Create(request) => format!("{:?}", store.create_group(group, &request).await),
            Call::Destroy => format!("{:?}", store.destroy_group(group).await),
            Call::Join(mut request) => {
                request.replaces.iter_mut().for_each(|old| self.decode_retirement(old));
                let reply = store.join_group(group, &request).await.unwrap().map(|mut reply| {
                    reply.kept.iter_mut().for_each(|key| *key = self.encode_key(*key));
                    reply.kept.sort();
                    (self.accept_report(reply.group_state), reply.kept)
                });
                format!("{reply:?}")
            }
            Call::Renew(request) => {
                let reply = store.renew_lease(group, &request).await.unwrap();
                format!("{:?}", reply.map(|state| self.accept_report(state)))
            }
            Call::Expire(request) => self.expire_lease(request).await,
            Call::Leave(mut retirement) => {
                self.decode_retirement(&mut retirement);
                format!("{:?}", store.leave_group(group, &retirement).await)
            }
            Call::Read { member, request } => {
                let open_reader = || store.open_reader(group, &member);
                let reader = self.readers.entry(member.clone()).or_insert_with(open_reader);
                let page = reader.read(request).await.ok().map(|page| {
                    let retries = self.encode_records(ReadSource::Retry, page.retries);
                    (page.wake.map(|wake| wake.epoch), retries, page.source)
                });
                format!("{page:?}")
            }
            Call::Settle(mut settlement) => {
                settlement.retry_acks.iter_mut().for_each(|id| *id = self.retry_ids.decode(*id));
                let executed =
                    settlement.executions.iter_mut().flat_map(|it| &mut it.writes.follow_ups);
                for follow_up in executed.chain(&mut settlement.follow_ups) {
                    follow_up.stream = self.get_follow_up_stream();
                }
                // The stores word their causes differently.
                let reply = store.settle_entries(group, &settlement).await.unwrap();
                let reply = reply.map(|unapplied| {
                    std::collections::BTreeSet::from_iter(
                        unapplied.iter().map(|(key, cause)| (*key, cause.is_some())),
                    )
                });
                format!("{reply:?}")
            }
            Call::Claim { request, batch } => self.claim_entries(request, batch).await,
            Call::Fetch { read_source, mut ids, max_bytes } => {
                ids.iter_mut().for_each(|id| *id = self.decode_key((read_source, *id)).1);
                let records = store.fetch_entries(group, read_source, &ids, max_bytes).await;
                format!("{:?}", self.encode_records(read_source, records.unwrap()))
            }
            Call::Commit(proposal) => self.commit_change(proposal).await,
            Call::Promote => {
                let next_due = store.promote_retries(group, ReadSource::Retry).await.unwrap();
                format!("{:?}", next_due.map(normalize_delay))
            }
            Call::AdvanceTime => format!("{:?}", store.advance_time(group, LONG_DURATION).await),
            Call::Move(mut moves) => {
                moves.iter_mut().for_each(|entry_move| self.decode_move(entry_move));
                format!("{:?}", store.move_entries(group, &moves).await)
            }
            Call::BeginIsolation { entry, process } => {
                let entry = self.decode_key(entry);
                format!("{:?}", store.begin_isolated_delivery(group, entry, &process).await)
            }
            Call::EndIsolation(entry) => {
                format!("{:?}", store.end_isolated_delivery(group, self.decode_key(entry)).await)
            }
        }
    }

    pub async fn take_snapshot(&mut self) -> Snapshot {
        let (store, group) = (self.store.clone(), &self.group.clone());
        let read_all = async |kind| store.read_range(kind, IdRange::ALL, LIST_LIMIT).await.unwrap();
        let (source, retries, mut dead, follow_ups, group_state, delayed) = tokio::join!(
            read_all(StreamKind::Stream(group.stream().into())),
            read_all(StreamKind::Retries(group.clone())),
            read_all(StreamKind::Dead(group.clone())),
            read_all(StreamKind::Stream(self.get_follow_up_stream())),
            store.describe_group(group, Some(Epoch(0))),
            self.list_delayed(),
        );
        let retries = self.encode_records(ReadSource::Retry, retries);
        dead.iter_mut().for_each(|record| record.id = self.dead_ids.encode(record.id));
        let group_state = group_state.unwrap().map(|state| self.normalize(state));
        let mut pending = match group_state {
            Some(_) => store.list_pending(group, IdRange::ALL, LIST_LIMIT).await.unwrap(),
            None => Vec::new(),
        };
        pending.iter_mut().for_each(|entry| entry.idle = Duration::ZERO);
        let source_ids = source.iter().map(|record| record.id).collect();
        let follow_ups = follow_ups.into_iter().map(|record| record.fields).collect();
        Snapshot { group_state, pending, source_ids, delayed, retries, dead, follow_ups }
    }

    async fn list_delayed(&self) -> Vec<cuestream_actors::Fields> {
        let (mut delayed, mut scan_cursor) = (std::collections::BTreeSet::new(), 0);
        loop {
            let (next, copies) = self.store.list_delayed(&self.group, scan_cursor).await.unwrap();
            delayed.extend(copies);
            scan_cursor = next;
            if scan_cursor == 0 {
                return delayed.into_iter().collect();
            }
        }
    }

    fn get_follow_up_stream(&self) -> Arc<str> {
        format!("{}-follow-ups", self.group.stream()).into()
    }

    async fn expire_lease(&mut self, request: RenewRequest) -> String {
        let request = RenewRequest { lease: Duration::from_millis(1), ..request };
        let reply = self.store.renew_lease(&self.group, &request).await.unwrap();
        let was_live = reply.map(|state| self.accept_report(state)).is_some();
        fixture::wait_until("the lease to expire", async || {
            let state = self.store.describe_group(&self.group, None).await.unwrap().unwrap();
            state.iter_live_members().all(|member| member.name != request.member)
        })
        .await;
        was_live.to_string()
    }

    /// From 7.0 the server drops trimmed entries from the pending list in a claim, while 6.2 leaves
    /// that to the member. So they are settled here, as a member would, and counted together.
    async fn claim_entries(&mut self, request: ClaimRequest, batch: u64) -> String {
        let reply = self.store.claim_entries(&self.group, &request).await.unwrap();
        let ClaimRequest { member, token, read_source, .. } = request;
        if let Fenced::Done(ClaimReply { trimmed_ids, .. }) = &reply {
            let acks = trimmed_ids.clone();
            let settlement = Settlement { member, token, batch, acks, ..Settlement::default() };
            self.store.settle_entries(&self.group, &settlement).await.unwrap();
        }
        let reply = reply.map(|reply| {
            let trimmed_count = reply.dropped_count + reply.trimmed_ids.len() as u64;
            let next = reply.next.map(|id| self.encode_key((read_source, id)));
            (self.encode_records(read_source, reply.records), reply.deliveries, trimmed_count, next)
        });
        format!("{reply:?}")
    }

    async fn commit_change(&mut self, mut proposal: Proposal) -> String {
        proposal.entries_read.take_if(|_| !self.features.counts_removals);
        let reply = self.store.commit_change(&self.group, &proposal).await.unwrap();
        let reply = reply.map(|Committed { mut change, shortfall }| {
            if change.epoch > self.epoch && change.is_seek() {
                self.losses = Losses::default();
            }
            self.epoch = self.epoch.max(change.epoch);
            normalize_change(&mut change);
            (change, shortfall)
        });
        format!("{reply:?}")
    }

    /// Accumulates the losses in the state that a member receives, and normalizes it.
    fn accept_report(&mut self, state: GroupState) -> GroupState {
        self.losses.count += state.lost;
        self.losses.has_unknown |= state.has_unknown_loss;
        // `last_dead` is not specified for members.
        self.normalize(GroupState { last_dead: EntryId::ZERO, ..state })
    }

    fn normalize(&mut self, mut state: GroupState) -> GroupState {
        normalize_group_state(&mut state);
        for Consumer { read_source, oldest, .. } in &mut state.consumers {
            *oldest = oldest.map(|id| self.encode_key((*read_source, id)).1);
        }
        if state.last_dead != EntryId::ZERO {
            state.last_dead = self.dead_ids.encode(state.last_dead);
        }
        if !self.features.counts_removals {
            let StreamInfo { first, last, length, .. } = state.stream;
            state.stream = StreamInfo { first, last, length, ..StreamInfo::default() };
        }
        state
    }

    fn encode_key(&mut self, (read_source, id): PendingKey) -> PendingKey {
        (read_source, if read_source == ReadSource::Retry { self.retry_ids.encode(id) } else { id })
    }

    fn decode_key(&self, (read_source, id): PendingKey) -> PendingKey {
        (read_source, if read_source == ReadSource::Retry { self.retry_ids.decode(id) } else { id })
    }

    fn encode_records(&mut self, read_source: ReadSource, mut records: Vec<Record>) -> Vec<Record> {
        records
            .iter_mut()
            .for_each(|record| record.id = self.encode_key((read_source, record.id)).1);
        records
    }

    fn decode_retirement(&self, retirement: &mut Retirement) {
        retirement.keep.iter_mut().for_each(|key| *key = self.decode_key(*key));
    }

    fn decode_move(&self, entry_move: &mut EntryMove) {
        match entry_move {
            EntryMove::Redrive(id, _) | EntryMove::Purge(id) => *id = self.dead_ids.decode(*id),
            EntryMove::DeadLetterDue(id, _) => *id = self.retry_ids.decode(*id),
            EntryMove::DeadLetterDelayed(..) | EntryMove::Forget(..) => {}
        }
    }
}
