//! Recovery's operations: claims, reloading unloaded entries, and isolated deliveries.

use std::collections::HashMap;
use std::task::{Context, Poll};

use crate::policy::AckHistory;
use crate::policy::prefetch::Load;
use crate::policy::seek::SeekAction;
use crate::policy::takeover::{ISOLATE_AFTER, Orphan};
use crate::state::entry::InFlightEntry;
use crate::state::isolation::IsolationStage;
use crate::state::queue::LoadRequest;
use crate::state::replays::{FailureEpochs, ReplayLoad};
use crate::state::{SharedState, SubscriptionState};
use crate::store::{CLAIM_ALONE_AFTER, ClaimReply, GroupState, MemberStatus};
use crate::telemetry::Counter;
use crate::types::{
    Effect, Entry, EntryData, EntryId, Fields, PendingKey, ReadSource, Record, Token,
};

/// Permission for one claim, which then counts as in flight.
pub(crate) struct ClaimCredit {
    pub count: usize,
    pub max_bytes: usize,
    pub token: Token,
}

#[derive(Clone)]
pub(crate) struct RecoveryHandle(SharedState);

impl RecoveryHandle {
    pub fn new(state: &SharedState) -> Self {
        Self(state.clone())
    }

    pub fn poll_credit(&self, task: &Context<'_>) -> Poll<ClaimCredit> {
        self.0.poll(task, |state| {
            // A blocked read may never return, so its credit is not subtracted here.
            let count = state.get_credit(0).filter(|_| !state.isolation.has_suspect())?;
            let max_bytes = state.prefetch.get_max_reply_bytes();
            Some(ClaimCredit { count, max_bytes, token: state.seeks.begin_claim() })
        })
    }

    /// Adds what was claimed from `orphan`. `is_adopted` is false if that was an earlier
    /// incarnation of this subscription.
    pub fn admit_claim(&self, reply: ClaimReply, orphan: &Orphan, is_adopted: bool) {
        let ClaimReply { records, deliveries, trimmed_ids, dropped_count, .. } = reply;
        let status = orphan.holder.as_ref().map(|(_, status)| *status);
        let has_holder_died = status == Some(MemberStatus::Lapsed);
        self.0.update(|state| {
            if let Some(first) =
                records.first().filter(|_| has_holder_died && deliveries > CLAIM_ALONE_AFTER)
            {
                state.isolation.set_suspect((orphan.read_source, first.id));
            }
            state.reporter.increment(Counter::Recovered, records.len() as u64);
            state.record_losses(dropped_count + trimmed_ids.len() as u64, 0);

            let (epoch, group) =
                (state.seeks.get_claim_epoch(), state.reporter.get_group().clone());
            // No read returns these, so they must count towards the tail and `wait_until_handled`.
            if orphan.read_source == ReadSource::Source
                && epoch >= state.seeks.get_last_seek_epoch()
            {
                let ids = records.iter().map(|record| record.id).chain(trimmed_ids.iter().copied());
                let position = ids.fold(state.progress.get_read_position(), EntryId::max);
                state.progress.set_read_position(position);
            }
            let create_entry = |record| EntryData {
                deliveries,
                recovered: status != Some(MemberStatus::Returned),
                requires_isolation: has_holder_died && deliveries > ISOLATE_AFTER,
                ..EntryData::new(record, orphan.read_source, epoch, &group)
            };
            let trimmed = trimmed_ids
                .into_iter()
                .map(|id| create_entry(Record { id, fields: Fields::default() }));
            for entry in Entry::from_page(trimmed.collect()) {
                state.usage.add(&entry);
                match state.seeks.apply_missed_seeks(&entry) {
                    SeekAction::Void => state.remove_entry(&entry),
                    _ => state.complete_entry(entry, Effect::Lost),
                }
            }
            let admitted_count =
                state.admit_entries(records.into_iter().map(create_entry).collect(), is_adopted);
            // They are older than what the cursor selected, so they go first.
            state.queue.move_claimed_forward(admitted_count);
            state.seeks.end_claim();
            state.update_after_intake();
        });
    }

    /// Lets fresh reads begin, unless another member owns the group.
    pub fn end_recovery(&self) {
        self.0.update(|state| {
            if !state.gate.is_standby() && !state.progress.is_recovered() {
                state.progress.set_recovered(true);
                state.update_after_intake();
            }
        });
    }

    pub fn poll_load_request(&self, task: &Context<'_>) -> Poll<LoadRequest> {
        self.0.poll(task, |state| state.queue.get_load_request().cloned())
    }

    /// Gives the entries of `request` their fields. Those with no record have been trimmed.
    pub fn load_entries(&self, request: &LoadRequest, records: Vec<Record>) {
        let records = records.into_iter().map(|record| (record.id, record)).collect();
        self.0.update(|state| state.load_entries(request, &records));
    }

    /// What must be read before replayed entries can be delivered.
    pub fn poll_replay_load(&self, task: &Context<'_>) -> Poll<ReplayLoad> {
        self.0.poll(task, |state| state.replays.get_load(state.seeks.get_last_seek_epoch()))
    }

    /// Records what was read for `load`, unless another seek has come meanwhile. `log` is the state
    /// of the group with its whole log.
    pub fn end_replay_load(
        &self,
        load: ReplayLoad,
        log: Option<GroupState>,
        retries: FailureEpochs,
        dead_letters: (FailureEpochs, [EntryId; 2]),
    ) {
        self.0.update(|state| {
            if state.replays.get_load(state.seeks.get_last_seek_epoch()) == Some(load) {
                let history = log.map(|mut group| {
                    // The member applies later ones itself.
                    group.changes.retain(|change| change.epoch <= state.seeks.get_epoch());
                    AckHistory::new(&group)
                });
                state.replays.end_load(history, retries, dead_letters);
                state.wake_all();
            }
        });
    }

    /// The entry for which a worker has requested an isolated delivery.
    pub fn poll_isolation_request(&self, task: &Context<'_>) -> Poll<PendingKey> {
        self.0.poll(task, |state| state.isolation.get_requested().filter(|_| !state.is_halted()))
    }

    /// Lets the worker deliver `entry`, or dead-letter it if `denied_after` gives a crash count.
    /// Resolves once it has done so, or no longer can.
    pub async fn run_isolated_delivery(&self, entry: PendingKey, denied_after: Option<u32>) {
        self.0.update(|state| {
            state.isolation.set_stage(
                entry,
                denied_after.map_or(IsolationStage::Granted, IsolationStage::Denied),
            );
            state.wake_all();
        });
        let has_ended = |state: &mut SubscriptionState| match state.isolation.get_stage(entry) {
            None | Some(IsolationStage::Requested) => true,
            Some(IsolationStage::Running) => false,
            Some(_) => state.is_halted(),
        };
        self.0.wait_until(|state| has_ended(state).then_some(())).await;
    }

    /// Withdraws a permission that the worker has not used.
    pub fn cancel_isolated_delivery(&self) {
        self.0.update(|state| {
            state.isolation.cancel_request();
            state.wake_all();
        });
    }
}

impl SubscriptionState {
    fn load_entries(&mut self, request: &LoadRequest, records: &HashMap<EntryId, Record>) {
        let (mut loaded, mut lost, mut cleared) = (Load::default(), Vec::new(), Vec::new());
        let mut load = |mut waiting: InFlightEntry| {
            let (read_source, id) = waiting.entry.pending_key;
            if waiting.entry.is_loaded
                || read_source != request.read_source
                || request.ids.binary_search(&id).is_err()
            {
                return Some(waiting);
            }
            let Some(record) = records.get(&id) else {
                lost.push(waiting.entry);
                return None;
            };
            self.usage.update(&mut waiting.entry, |entry| {
                entry.load(record.clone(), self.reporter.get_group())
            });
            loaded.entries += usize::from(waiting.entry.is_loaded);
            loaded.bytes += waiting.entry.get_size();
            // Whether a seek has cleared a retry is known only from its fields.
            if read_source == ReadSource::Retry
                && self.seeks.apply_missed_seeks(&waiting.entry) == SeekAction::Release
            {
                cleared.push(waiting.entry);
                return None;
            }
            Some(waiting)
        };
        self.queue.filter_first_ready(&mut load);
        self.workers.filter_first_local(&mut load);

        self.prefetch.record_page(loaded);
        self.record_losses(lost.len() as u64, 0);
        lost.into_iter().for_each(|entry| self.complete_entry(entry, Effect::Lost));
        cleared.into_iter().for_each(|entry| self.discard_entry(entry, SeekAction::Release));
        self.queue.set_load_request(None);
        self.update_caught_up();
        self.wake_all();
    }
}
