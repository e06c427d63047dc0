//! Membership and seeks of an in-memory group. Each method mirrors a Lua script.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use cuestream_actors::store::*;
use cuestream_actors::{
    EntryId, Epoch, EpochToken, Fields, History, PendingKey, ReadSource, Token,
};

use super::stream::{ReadState, Stream};

#[derive(Debug, Default)]
pub(super) struct Group {
    pub source: ReadState,
    pub retry: ReadState,
    pub retries: Stream,
    pub dead: Stream,
    pub purged: Stream,
    /// Each retry copy, with its due time.
    pub delayed: std::collections::BTreeSet<(Instant, Fields)>,
    pub members: BTreeMap<String, MemberRecord>,
    pub epoch_token: EpochToken,
    pub log: VecDeque<Change>,
    /// Unread entries that were trimmed, and not yet reported to a member.
    pub lost: u64,
    pub has_missed_entries: bool,
    /// For each isolated entry, the last process that started it, and the crash count.
    pub isolated: BTreeMap<PendingKey, (String, u32)>,
    /// The first id that trimming must keep, whatever the cursor.
    pub retained_from: Option<EntryId>,
    pub is_private: bool,
    pub has_follow_ups: bool,
    /// The cause for each entry whose commands have failed, until it is dead-lettered.
    pub failures: BTreeMap<PendingKey, String>,
    start: EntryId,
    replay_end: EntryId,
    pub view: bool,
    /// These three are used if it is the registration of a view.
    pub catalog: Catalog,
    pub revision: Token,
    pub chunks: BTreeMap<ChunkId, Vec<u8>>,
    projection: Option<ProjectionKind>,
    reset_generation: u64,
    group_token: Token,
    paused: bool,
    owner: Option<String>,
    skipped: Option<(EntryId, Epoch)>,
}

#[derive(Debug)]
pub(super) struct MemberRecord {
    deadline: Instant,
    left: Option<MemberStatus>,
    view: bool,
    refuses_seeks: bool,
    is_healthy: bool,
    idle_in: Option<Epoch>,
    pub confirmed: Epoch,
    pub batch: u64,
    /// Whether anything has been taken over from it.
    pub taken: bool,
    pub wake: Option<Wake>,
    pub wake_is_read: bool,
}

impl MemberRecord {
    fn new(lease: Duration, confirmed: Epoch) -> Self {
        let deadline = Instant::now() + lease;
        let (left, view, refuses_seeks, is_healthy, batch, taken, wake, wake_is_read) =
            Default::default();
        Self {
            deadline,
            left,
            view,
            refuses_seeks,
            is_healthy,
            idle_in: None,
            confirmed,
            batch,
            taken,
            wake,
            wake_is_read,
        }
    }

    fn get_status(&self) -> MemberStatus {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => self.left.unwrap_or(MemberStatus::Lapsed),
            remaining => MemberStatus::Live(remaining),
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.get_status(), MemberStatus::Live(_))
    }
}

impl Group {
    pub fn new(cursor: EntryId, request: &CreateRequest) -> Self {
        let token = &request.group_token;
        Self {
            source: ReadState { cursor, ..ReadState::default() },
            epoch_token: EpochToken { epoch: Epoch(0), token: token.clone() },
            group_token: token.clone(),
            revision: token.clone(),
            is_private: request.per_instance,
            start: cursor,
            ..Self::default()
        }
    }

    pub fn is_live(&self, member: &str) -> bool {
        self.members.get(member).is_some_and(MemberRecord::is_live)
    }

    pub fn get_read_state(&mut self, read_source: ReadSource) -> &mut ReadState {
        if read_source == ReadSource::Source { &mut self.source } else { &mut self.retry }
    }

    pub fn join(&mut self, stream: &Stream, join: &JoinRequest) -> Fenced<JoinReply> {
        let RenewRequest { member, lease, since, .. } = &join.renewal;
        let kept = join
            .replaces
            .as_ref()
            .map_or(Some(Vec::new()), |retirement| self.retire(retirement, member));
        let Some(mut kept) = kept else { return Fenced::Stale };
        if self.is_private && join.replaces.is_some() {
            kept.extend(self.failures.keys().filter(|key| key.0 == ReadSource::Source));
        }
        if let Some(resume_after) = join.resume_after {
            self.rewind_untracked(stream, resume_after, *since);
        }
        self.wake_members();
        self.members.insert(
            member.clone(),
            MemberRecord {
                view: join.view,
                refuses_seeks: join.refuses_seeks,
                is_healthy: join.renewal.is_healthy,
                ..MemberRecord::new(*lease, self.epoch_token.epoch)
            },
        );
        (self.view, self.projection) = (join.view, join.projection);
        if join.projection.is_some() {
            self.retained_from.get_or_insert(EntryId::ZERO);
        } else if !join.renewal.per_instance {
            self.retained_from = None;
        }
        self.save_retained_from(&join.renewal);
        Fenced::Done(JoinReply { group_state: self.report_state(stream, *since), kept })
    }

    fn rewind_untracked(&mut self, stream: &Stream, resume_after: EntryId, since: Option<Epoch>) {
        let missed =
            self.log.iter().filter(|change| since.is_some_and(|since| change.epoch > since));
        let position = missed.fold(resume_after, |position, change| change.apply_to(position));
        if position < self.source.cursor {
            let unread = IdRange { after: position, through: self.source.cursor };
            self.has_missed_entries |= stream.describe().get_history(unread) == History::Missing;
            self.source.cursor = position;
        }
    }

    fn save_retained_from(&mut self, renewal: &RenewRequest) {
        if renewal.since.is_none_or(|since| since == self.epoch_token.epoch) {
            self.retained_from = renewal.retained_from.or(self.retained_from);
        }
    }

    pub fn renew(&mut self, stream: &Stream, renewal: &RenewRequest) -> Option<GroupState> {
        let record = self.members.get_mut(&renewal.member).filter(|record| record.is_live())?;
        record.deadline = Instant::now() + renewal.lease;
        (record.is_healthy, record.idle_in) = (renewal.is_healthy, renewal.idle_in);
        if renewal.bid && !self.owner.as_ref().is_some_and(|owner| self.is_live(owner)) {
            self.owner = Some(renewal.member.clone());
            self.members.values_mut().for_each(|record| record.taken |= !record.is_live());
        }
        self.members.retain(|name, record| {
            let mut pending = self.source.iter_pending(name).chain(self.retry.iter_pending(name));
            record.deadline.elapsed() < TOMBSTONE || pending.next().is_some()
        });
        self.save_retained_from(renewal);
        Some(self.report_state(stream, renewal.since))
    }

    /// Returns the kept entries, or `None` if a strict retirement is stale.
    pub fn retire(
        &mut self,
        retirement: &Retirement,
        joining_member: &str,
    ) -> Option<Vec<PendingKey>> {
        let is_current = retirement.epoch_token.token == self.epoch_token.token;
        if retirement.strict
            && !is_current
            && retirement.names.first().is_some_and(|name| self.is_live(name))
        {
            return None;
        }
        let taken = retirement
            .names
            .iter()
            .any(|name| self.members.get(name).is_some_and(|record| record.taken));
        let (may_keep, successor) =
            (is_current && !taken, retirement.select_successor(joining_member));
        let mut kept = Vec::new();
        for &(read_source, id) in retirement.keep.iter().filter(|_| may_keep) {
            let pending = self.get_read_state(read_source).pending.get_mut(&id);
            if let Some(pending) =
                pending.filter(|pending| retirement.names.contains(&pending.consumer))
            {
                pending.consumer.clone_from(&successor);
                kept.push((read_source, id));
            }
        }
        if retirement.has_successor
            && self.owner.as_ref().is_some_and(|owner| retirement.names.contains(owner))
        {
            self.owner = Some(successor.clone());
        }
        let departed_successor =
            (!retirement.has_successor && !kept.is_empty()).then_some(&successor);
        for (index, name) in retirement.names.iter().chain(departed_successor).enumerate() {
            let record = self
                .members
                .entry(name.clone())
                .or_insert(MemberRecord::new(Duration::ZERO, Epoch(0)));
            let returned = index == 0 && may_keep && retirement.rest_unstarted;
            record.deadline = record.deadline.min(Instant::now());
            record.left = Some(if returned { MemberStatus::Returned } else { MemberStatus::Left });
        }
        Some(kept)
    }

    pub fn wake_members(&mut self) {
        for record in self.members.values_mut() {
            let id = record.wake.map_or(EntryId::ZERO, |wake| wake.id).next();
            (record.wake, record.wake_is_read) =
                (Some(Wake { id, epoch: self.epoch_token.epoch }), false);
        }
    }

    pub fn commit(&mut self, stream: &Stream, proposal: &Proposal) -> Fenced<Change> {
        if proposal.follows != self.epoch_token {
            let first_reply = self.log.iter().find(|change| change.token == proposal.token);
            return first_reply.cloned().map_or(Fenced::Stale, Fenced::Done);
        }
        let from = self.source.cursor;
        let mut change = Change::new(proposal.clone(), from, SystemTime::now());
        match proposal.action {
            Action::Seek { rewind_only, clear, .. } => {
                change.to = clamp_target(change.to, rewind_only, from, stream.last);
                let first = stream.describe().first;
                if proposal.planned_first.is_some_and(|planned| Some(planned) != first)
                    && change.to < first.unwrap_or(stream.last)
                {
                    change.action = Action::Seek { rewind_only, clear, history: History::Missing };
                }
                let unacked = self
                    .source
                    .pending
                    .keys()
                    .next()
                    .copied()
                    .into_iter()
                    .chain(self.retained_from.filter(|_| self.is_private));
                change.replay.first_unacked = Some(unacked.fold(EntryId::MAX, EntryId::min));
                self.replay_end = self.replay_end.max(from);
                self.retained_from = self.retained_from.map(|id| id.min(change.to));
                self.reset_generation = proposal.reset_generation.unwrap_or(self.reset_generation);
                self.seek(&mut change, rewind_only);
            }
            action => (change.to, self.paused) = (from, action == Action::Pause),
        }
        change.members = self.members.keys().filter(|name| self.is_live(name)).cloned().collect();
        self.epoch_token = EpochToken { epoch: change.epoch, token: change.token.clone() };
        self.log.push_back(change.clone());
        self.log.drain(..self.log.len().saturating_sub(LOG_LENGTH as usize));
        self.wake_members();
        Fenced::Done(change)
    }

    fn seek(&mut self, change: &mut Change, rewind_only: bool) {
        let to = change.to;
        (self.source.cursor, self.lost, self.has_missed_entries) = (to, 0, false);
        self.skipped = match self.skipped {
            _ if !rewind_only => Some((to, change.epoch)),
            skipped => skipped.map(|(through, epoch)| (through.min(to), epoch)),
        };
        self.source.pending.retain(|id, pending| {
            let dropped = match self.members.get(&pending.consumer).map(MemberRecord::get_status) {
                Some(MemberStatus::Returned) => *id > to || !rewind_only,
                Some(MemberStatus::Live(_)) => *id > to,
                Some(_) => self.is_private && *id > to,
                None => false,
            };
            change.dropped = change.dropped.or(dropped.then_some(*id));
            !dropped
        });
        self.failures.retain(|(read_source, id), _| {
            rewind_only
                || *read_source == ReadSource::Retry
                || (*id <= to && self.source.pending.contains_key(id))
        });
    }

    /// The group state for a member. Each loss is reported once.
    fn report_state(&mut self, stream: &Stream, since: Option<Epoch>) -> GroupState {
        let group_state = self.describe(stream, since);
        self.lost = 0;
        group_state
    }

    pub fn get_next_due(&self) -> Option<Duration> {
        self.delayed.first().map(|(due, _)| due.saturating_duration_since(Instant::now()))
    }

    pub fn describe(&self, stream: &Stream, since: Option<Epoch>) -> GroupState {
        let mut consumers = BTreeMap::new();
        for (read_source, read_state) in
            [(ReadSource::Source, &self.source), (ReadSource::Retry, &self.retry)]
        {
            for (id, pending) in &read_state.pending {
                let consumer =
                    consumers.entry((read_source, &pending.consumer)).or_insert_with(|| {
                        let name = pending.consumer.clone();
                        Consumer { name, read_source, pending: 0, oldest: Some(*id) }
                    });
                consumer.pending += 1;
            }
        }
        let member = |(name, record): (&String, &MemberRecord)| Member {
            name: name.clone(),
            status: record.get_status(),
            confirmed: record.confirmed,
            last_batch: record.batch,
            view: record.view,
            refuses_seeks: record.refuses_seeks,
            is_healthy: record.is_healthy,
            idle_in: record.idle_in,
            is_first_release: false,
        };
        let is_requested = |change: &&Change| since.is_some_and(|since| change.epoch > since);
        GroupState {
            now: SystemTime::now(),
            epoch_token: self.epoch_token.clone(),
            group_token: self.group_token.clone(),
            paused: self.paused,
            view: self.view,
            projection: self.projection,
            reset_generation: self.reset_generation,
            owner: self.owner.clone(),
            cursor: self.source.cursor,
            skipped: self.skipped,
            start: Some((self.start, Epoch(0))),
            replay_end: self.replay_end,
            has_follow_ups: self.has_follow_ups,
            stream: stream.describe(),
            members: self.members.iter().map(member).collect(),
            consumers: consumers.into_values().collect(),
            delayed: self.delayed.len() as u64,
            next_due: self.get_next_due(),
            due: self.retries.entries.len() as u64,
            dead: self.dead.entries.len() as u64,
            has_purged: !self.purged.entries.is_empty(),
            last_dead: self.dead.entries.keys().next_back().copied().unwrap_or_default(),
            changes: self.log.iter().filter(is_requested).cloned().collect(),
            lost: self.lost,
            entries_read: None,
            has_unknown_loss: false,
            has_missed_entries: self.has_missed_entries,
        }
    }
}
