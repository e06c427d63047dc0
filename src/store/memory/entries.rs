//! Reads, settlements, claims and moves of an in-memory group. Each method mirrors a Lua script.

use std::time::Instant;

use cuestream_actors::store::*;
use cuestream_actors::{EntryCopy, EntryId, Fields, ReadSource, Record, Token};

use super::group::Group;
use super::stream::{Stream, iter_range};

/// Empties the fields of the records that follow the first `max_bytes`.
fn omit_fields<'a>(records: impl IntoIterator<Item = &'a mut Record>, max_bytes: usize) {
    let mut bytes = 0;
    for record in records {
        if bytes >= max_bytes.max(1) {
            record.fields = Fields::default();
        }
        bytes += record.fields.packed().len();
    }
}

impl Group {
    /// Runs `step` if `member` is live and the group is at `token`.
    fn run_fenced<T>(
        &mut self,
        member: &str,
        token: &Token,
        step: impl FnOnce(&mut Self) -> T,
    ) -> Fenced<T> {
        match () {
            () if !self.is_live(member) => Fenced::Gone,
            () if *token != self.epoch_token.token => Fenced::Stale,
            () => Fenced::Done(step(self)),
        }
    }

    /// `None` once the member is retired.
    pub fn read(&mut self, stream: &Stream, member: &str, request: ReadRequest) -> Option<Page> {
        let record = self.members.get_mut(member).filter(|record| record.is_live())?;
        let is_wake_unread = !std::mem::replace(&mut record.wake_is_read, true);
        let source_count = if request.includes_source { request.count } else { 0 };
        let retry_count = if request.no_ack { 0 } else { request.count };
        let mut page = Page {
            wake: record.wake.filter(|_| is_wake_unread),
            retries: self.retry.read(&self.retries, Some(member), retry_count),
            source: self.source.read(stream, (!request.no_ack).then_some(member), source_count),
        };
        omit_fields(page.retries.iter_mut().chain(&mut page.source), request.max_bytes);
        Some(page)
    }

    pub fn fetch(
        &self,
        source: &Stream,
        read_source: ReadSource,
        ids: &[EntryId],
        max_bytes: usize,
    ) -> Vec<Record> {
        let stream = if read_source == ReadSource::Source { source } else { &self.retries };
        let find_record =
            |id: &EntryId| Some(Record { id: *id, fields: stream.entries.get(id)?.clone() });
        let mut records: Vec<_> = ids.iter().filter_map(find_record).collect();
        omit_fields(&mut records, max_bytes);
        records
    }

    /// Records the batch. Returns whether it is new, in which case the caller applies it.
    pub fn begin_settlement(&mut self, settlement: &Settlement) -> Fenced<bool> {
        let record = self.members.get(&settlement.member);
        if record.is_some_and(|record| record.is_live() && record.batch < settlement.after) {
            return Fenced::Stale;
        }
        self.run_fenced(&settlement.member, &settlement.token, |group| {
            let record = group.members.get_mut(&settlement.member);
            let Some(record) = record.filter(|record| record.batch < settlement.batch) else {
                return false;
            };
            (record.batch, record.confirmed) =
                (settlement.batch, record.confirmed.max(settlement.confirms));
            group.has_follow_ups |= settlement.has_follow_ups;
            for copy in &settlement.dead {
                group.dead.push(copy.clone());
            }
            let now = Instant::now();
            group
                .delayed
                .extend(settlement.delayed.iter().map(|(wait, copy)| (now + *wait, copy.clone())));
            for (epoch, id) in &settlement.dropped {
                if let Some(change) = group.log.iter_mut().rfind(|change| change.epoch == *epoch) {
                    change.dropped = Some(change.dropped.unwrap_or(*id).min(*id));
                }
            }
            true
        })
    }

    /// Acks the entries of `settlement`, except those that are `unapplied`.
    pub fn end_settlement(&mut self, settlement: &Settlement, unapplied: &[UnappliedEntry]) {
        let is_applied = |key| unapplied.iter().all(|(other, _)| *other != key);
        for key in &settlement.dead_keys {
            self.failures.remove(key);
        }
        for id in settlement.acks.iter().filter(|id| is_applied((ReadSource::Source, **id))) {
            self.source.pending.remove(id);
        }
        for id in settlement.retry_acks.iter().filter(|id| is_applied((ReadSource::Retry, **id))) {
            self.remove_retry(*id);
        }
    }

    fn remove_retry(&mut self, id: EntryId) -> bool {
        self.retry.pending.remove(&id);
        self.retries.entries.remove(&id).is_some()
    }

    pub fn claim(&mut self, stream: &Stream, request: &ClaimRequest) -> Fenced<ClaimReply> {
        self.run_fenced(&request.member, &request.token, |group| {
            let read_state = match request.read_source {
                ReadSource::Source => &group.source,
                ReadSource::Retry => &group.retry,
            };
            let scanned = IdRange { through: read_state.cursor, ..request.range };
            let candidates = iter_range(&read_state.pending, scanned).filter(|(_, pending)| {
                match &request.holder {
                    Some(holder) => pending.consumer == *holder,
                    None => {
                        !group.members.contains_key(&pending.consumer)
                            && pending.delivered_at.elapsed() >= request.min_idle
                    }
                }
            });
            let candidates = candidates.map(|(id, pending)| (*id, pending.deliveries));
            let candidates: Vec<_> = candidates.take(request.limit + 1).collect();
            let earlier_deliveries = candidates.first().map_or(0, |(_, deliveries)| *deliveries);
            let is_alone = request.holder.is_some()
                && request.abandoned
                && earlier_deliveries >= CLAIM_ALONE_AFTER;
            let taken = candidates.iter().take(if is_alone { 1 } else { request.limit });
            let taken = taken.take_while(|(id, deliveries)| {
                *id <= request.range.through && *deliveries == earlier_deliveries
            });
            let ids: Vec<_> = taken.map(|(id, _)| *id).collect();

            let records = group.fetch(stream, request.read_source, &ids, request.max_bytes);
            let deliveries =
                if ids.is_empty() { 0 } else { earlier_deliveries + u32::from(request.abandoned) };
            let read_state = group.get_read_state(request.read_source);
            for id in &ids {
                read_state.pending.remove(id);
            }
            for record in &records {
                read_state.assign(record.id, &request.member, deliveries);
            }
            if let Some(record) =
                request.holder.as_ref().and_then(|holder| group.members.get_mut(holder))
            {
                record.taken |= !ids.is_empty();
            }
            ClaimReply {
                dropped_count: (ids.len() - records.len()) as u64,
                next: candidates.get(ids.len()).map(|(id, _)| *id),
                trimmed_ids: Vec::new(),
                records,
                deliveries,
            }
        })
    }

    pub fn pop_due(&mut self) -> Option<Fields> {
        self.get_next_due().filter(|wait| wait.is_zero())?;
        self.delayed.pop_first().map(|(_, copy)| copy)
    }

    fn purge_letter(&mut self, id: EntryId, source: &Stream) -> bool {
        let Some(letter) = self.dead.entries.remove(&id) else { return false };
        if let Some(copy) = EntryCopy::parse(&letter) {
            self.purged.push(
                EntryCopy { cause: String::new(), fields: Fields::default(), ..copy }.encode(),
            );
        }
        for (id, record) in Vec::from_iter(
            self.purged.entries.iter().take(2).map(|(id, it)| (*id, EntryCopy::parse(it))),
        ) {
            if record.is_none_or(|copy| !source.entries.contains_key(&copy.id)) {
                self.purged.entries.remove(&id);
            }
        }
        true
    }

    /// Returns whether `entry_move` was applied.
    pub fn apply_move(&mut self, entry_move: &EntryMove, source: &Stream) -> bool {
        let is_leased = |group: &mut Self, read_source, id| {
            let holder = group
                .get_read_state(read_source)
                .pending
                .get(id)
                .map(|pending| pending.consumer.clone());
            holder.is_some_and(|holder| group.is_live(&holder))
        };
        let is_applied = match entry_move {
            EntryMove::Redrive(id, _) => self.dead.entries.remove(id).is_some(),
            EntryMove::Purge(id) => self.purge_letter(*id, source),
            EntryMove::DeadLetterDue(id, _) => {
                !is_leased(self, ReadSource::Retry, id) && self.remove_retry(*id)
            }
            EntryMove::DeadLetterDelayed(old, _) => {
                self.delayed.extract_if(.., |(_, copy)| copy == old).count() > 0
            }
            EntryMove::Forget(id, holder) => {
                self.source.pending.get(id).is_some_and(|pending| pending.consumer == *holder)
                    && !self.is_live(holder)
                    && self.source.pending.remove(id).is_some()
            }
        };
        match entry_move {
            EntryMove::Redrive(_, copy) if is_applied => self.retries.push(copy.clone()),
            EntryMove::DeadLetterDue(_, copy) | EntryMove::DeadLetterDelayed(_, copy)
                if is_applied =>
            {
                self.dead.push(copy.clone())
            }
            _ => return is_applied,
        };
        is_applied
    }
}
