//! Generates calls that fit the current state: mostly valid, and sometimes stale or repeated.

use std::time::Duration;

use cuestream_actors::store::*;
use cuestream_actors::{
    Commands, EntryId, Epoch, EpochToken, Fields, GroupId, History, OutgoingEntry, PendingKey,
    ReadSource, Record, ReplayRecord, Token, Writes,
};
use fastrand::Rng;

use super::call::{Call, LONG_DURATION, Snapshot};

pub struct Generator {
    rng: Rng,
    /// Source entries have the ids `1-0` to `appended_count-0`.
    appended_count: u64,
    /// The source of unique names, tokens, payloads and batch numbers.
    counter: u64,
    /// Claims come in runs, so that delivery counts reach [`CLAIM_ALONE_AFTER`].
    follows_claim: bool,
    /// Whether reads may use `NOACK`. The calls do not count those entries, so losses are not compared.
    pub has_untracked_reads: bool,
    /// The revision of the last update that had no condition, and so was applied.
    revision: Token,
    /// Earlier idempotent calls, to repeat.
    repeatable_calls: Vec<Call>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let rng = Rng::with_seed(seed);
        Self {
            rng,
            appended_count: 0,
            counter: 0,
            follows_claim: false,
            revision: Token::default(),
            has_untracked_reads: seed.is_multiple_of(3),
            repeatable_calls: Vec::new(),
        }
    }

    /// A join before the group exists, its creation on a stream that may not exist, and a member.
    pub fn generate_setup(&mut self) -> Vec<Call> {
        let mut calls = vec![self.generate_join(None)];
        if self.sample_bool(80) {
            calls.push(self.generate_append());
        }
        calls.extend([self.generate_create(), self.generate_append(), self.generate_join(None)]);
        calls
    }

    /// A new member reads to the end of the stream and renews, so that every loss is reported.
    pub fn generate_drain(&mut self) -> Vec<Call> {
        let (member, request) = ("drainer".to_owned(), ReadRequest::new(1000));
        let renewal = self.generate_renewal(member.clone());
        let join = JoinRequest { renewal: renewal.clone(), ..JoinRequest::default() };
        vec![Call::Join(join), Call::Read { member, request }, Call::Renew(renewal)]
    }

    pub fn generate_call(&mut self, snapshot: &Snapshot) -> Call {
        loop {
            if let Some(call) = self.try_generate_call(snapshot) {
                if matches!(
                    call,
                    Call::UpdateCatalog(_) | Call::Settle(_) | Call::Commit(_) | Call::Move(_)
                ) {
                    self.repeatable_calls.push(call.clone());
                }
                self.follows_claim = matches!(call, Call::Claim { .. });
                return call;
            }
        }
    }

    /// `None` if the state has nothing for the selected kind of call.
    fn try_generate_call(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let state = snapshot.group_state.as_ref().expect("the setup creates the group");
        let may_be_departed = self.sample_bool(15);
        let members = state.members.iter().filter(|member| may_be_departed || member.is_live());
        let Some(member) = self.rng.choice(Vec::from_iter(members)) else {
            return Some(self.generate_join(None));
        };
        let name = member.name.clone();
        if self.follows_claim && self.sample_bool(65) {
            return self.generate_claim(name, state);
        }
        Some(match self.rng.u8(..112) {
            0..10 => self.generate_append(),
            10..13 => Call::Trim(TrimRequest::force(self.generate_source_id())),
            100..104 => Call::Trim(TrimRequest {
                keep_from: self.generate_source_id(),
                min_entries: self.rng.u64(..12).saturating_sub(4),
                ..TrimRequest::default()
            }),
            104..109 => self.generate_catalog_update(name),
            109.. => {
                let [added, removed] =
                    [1, 2].map(|id_count| (self.rng.u64(..id_count), self.rng.u32(..2)));
                Call::ReplaceChunk { added, removed }
            }
            13 => self.generate_create(),
            14..18 => self.generate_join(None),
            18..21 => {
                let retirement = self.generate_retirement(name, snapshot, state, true);
                self.generate_join(Some(retirement))
            }
            21..24 => Call::Leave(self.generate_retirement(name, snapshot, state, false)),
            24..29 => Call::Renew(RenewRequest {
                idle_in: self.rng.bool().then_some(Epoch(1)),
                ..self.generate_renewal(name)
            }),
            29..33 => Call::Expire(RenewRequest { bid: false, ..self.generate_renewal(name) }),
            // On Redis, a member whose lease has expired can read until another call fences it.
            33..51 if member.status != MemberStatus::Lapsed => {
                let (max_bytes, includes_source) =
                    (self.generate_max_bytes(), self.sample_bool(85));
                let request = ReadRequest::new(self.rng.usize(1..6));
                let no_ack = includes_source && self.has_untracked_reads && self.sample_bool(50);
                let request = ReadRequest { max_bytes, includes_source, no_ack, ..request };
                Call::Read { member: name, request }
            }
            51..63 => self.generate_settlement(name, snapshot, state),
            63..73 => self.generate_claim(name, state)?,
            73..76 => {
                let read_source = self.rng.choice([ReadSource::Source, ReadSource::Retry])?;
                let ids = match read_source {
                    ReadSource::Source => self.sample((1..=self.appended_count).map(to_id), 40),
                    ReadSource::Retry => self.sample(iter_ids(&snapshot.retries), 70),
                };
                Call::Fetch { read_source, ids, max_bytes: self.generate_max_bytes() }
            }
            76..83 => self.generate_commit(state),
            83..88 => Call::Promote,
            88 => Call::AdvanceTime,
            89..93 => self.generate_moves(name, snapshot),
            93..96 => {
                let retry_key = snapshot.retries.first().map(|it| (ReadSource::Retry, it.id));
                let entry = retry_key.filter(|_| self.sample_bool(30));
                let entry = entry.unwrap_or((ReadSource::Source, to_id(1)));
                match self.rng.u8(..4) {
                    0 => Call::EndIsolation(entry),
                    number => Call::BeginIsolation { entry, process: format!("process-{number}") },
                }
            }
            96..100 => self.rng.choice(&self.repeatable_calls)?.clone(),
            _ => return None,
        })
    }

    fn generate_append(&mut self) -> Call {
        // The first id is sometimes a duplicate, which both stores must reject.
        let first =
            self.appended_count + u64::from(self.appended_count == 0 || self.sample_bool(90));
        self.appended_count += self.rng.u64(1..8);
        let ids = (first..=self.appended_count).map(to_id);
        Call::Append(ids.map(|id| Record { id, fields: self.generate_fields() }).collect())
    }

    fn generate_catalog_update(&mut self, member: String) -> Call {
        let (position, revision) = (self.generate_source_id(), self.generate_token());
        // The subject sets the group.
        let fence = PositionFence { group: GroupId::new("", ""), member, position };
        let update = CatalogUpdate {
            follows: self.revision.clone(),
            revision,
            catalog: Catalog { generation: self.counter, ..Catalog::default() },
            cursor: to_id(self.rng.u64(..=self.appended_count)),
            max_first: self.sample_bool(15).then(|| self.generate_source_id()),
            fence: self.sample_bool(20).then_some(fence),
            chunks: self.sample_bool(15).then_some((0, 2)),
        };
        if update.max_first.is_none() && update.fence.is_none() && update.chunks.is_none() {
            self.revision = update.revision.clone();
        }
        Call::UpdateCatalog(update)
    }

    fn generate_create(&mut self) -> Call {
        Call::Create(CreateRequest {
            start: self
                .rng
                .choice([None, Some(0), Some(0), Some(2), Some(99)])
                .flatten()
                .map(to_id),
            is_start_clamped: self.rng.bool(),
            group_token: self.generate_token(),
            per_instance: false,
        })
    }

    fn generate_renewal(&mut self, member: String) -> RenewRequest {
        RenewRequest {
            member,
            lease: LONG_DURATION,
            since: self.sample_bool(50).then(|| Epoch(self.rng.u64(..4))),
            bid: self.sample_bool(40),
            is_healthy: self.sample_bool(80),
            untracked_count: 0,
            defers_losses: false,
            idle_in: None,
            retained_from: self.sample_bool(30).then(|| self.generate_source_id()),
            per_instance: false,
        }
    }

    fn generate_join(&mut self, replaces: Option<Retirement>) -> Call {
        let member = format!("member-{}", self.increment_counter());
        let renewal = RenewRequest { bid: false, ..self.generate_renewal(member) };
        let (view, refuses_seeks) = (self.sample_bool(20), self.sample_bool(20));
        let kinds = [ProjectionKind::AppendOnly, ProjectionKind::Resettable];
        let projection = self.rng.choice(kinds).filter(|_| self.sample_bool(20));
        let resume_after =
            (self.has_untracked_reads && self.sample_bool(50)).then(|| self.generate_source_id());
        Call::Join(JoinRequest { renewal, view, refuses_seeks, projection, resume_after, replaces })
    }

    fn generate_retirement(
        &mut self,
        member: String,
        snapshot: &Snapshot,
        state: &GroupState,
        has_successor: bool,
    ) -> Retirement {
        let mut names = vec![member];
        if self.sample_bool(20) {
            names.push(format!("unconfirmed-{}", self.increment_counter()));
        }
        // Trimmed entries are not kept, as 6.2 transfers them and later servers drop them.
        let source = snapshot.source_ids.iter().map(|id| (ReadSource::Source, *id));
        let retries = iter_ids(&snapshot.retries).map(|id| (ReadSource::Retry, id));
        let keep: Vec<PendingKey> = self.sample(source.chain(retries), 40);
        let epoch_token = self.select_epoch_token(state);
        let (rest_unstarted, strict) = (self.rng.bool(), self.rng.bool());
        Retirement { names, epoch_token, keep, rest_unstarted, strict, has_successor }
    }

    fn generate_settlement(
        &mut self,
        member: String,
        snapshot: &Snapshot,
        state: &GroupState,
    ) -> Call {
        let EpochToken { epoch, token } = self.select_epoch_token(state);
        let batch = self.increment_counter();
        let mut settlement = Settlement {
            member,
            token,
            batch,
            after: if self.sample_bool(15) { self.rng.u64(..batch) } else { 0 },
            confirms: if self.sample_bool(70) { epoch } else { Epoch(0) },
            acks: self.sample(snapshot.pending.iter().map(|entry| entry.id), 30),
            retry_acks: self.sample(iter_ids(&snapshot.retries), 20),
            ..Settlement::default()
        };
        for epoch in self.sample(state.iter_seeks().map(|seek| seek.epoch), 20) {
            settlement.dropped.push((epoch, self.generate_source_id()));
        }
        for _ in 0..self.rng.u8(..6) {
            let fields = self.generate_fields();
            match self.rng.u8(..5) {
                0 | 1 => settlement.delayed.push((Duration::ZERO, fields)),
                2 => settlement.delayed.push((LONG_DURATION, fields)),
                3 => settlement.dead.push(fields),
                // The subject sets the stream.
                _ => settlement.follow_ups.push(OutgoingEntry {
                    stream: "".into(),
                    fields,
                    cap: None,
                    partitioning: ("".into(), None),
                }),
            }
        }
        settlement.has_follow_ups = !settlement.follow_ups.is_empty();
        if self.sample_bool(40) {
            self.generate_executions(&mut settlement);
        }
        Call::Settle(settlement)
    }

    fn generate_executions(&mut self, settlement: &mut Settlement) {
        let keys = Vec::from_iter(settlement.acks.iter().map(|id| (ReadSource::Source, *id)));
        settlement.dead_keys = self.sample(keys.iter().copied(), 20);
        settlement.stops_at_failure = self.sample_bool(30);
        for entries in keys.chunks(self.rng.usize(1..3)) {
            // An amount that is not a number makes the command fail.
            let amount = if self.sample_bool(25) { "x" } else { "1" };
            let commands = Commands::default()
                .chain(cuestream::redis::pipe().cmd("INCRBY").arg("counter").arg(amount));
            let writes = Writes {
                commands: Some(commands),
                follow_ups: std::mem::take(&mut settlement.follow_ups),
            };
            settlement.executions.push(Execution { entries: entries.to_vec(), writes });
        }
    }

    fn generate_claim(&mut self, member: String, state: &GroupState) -> Option<Call> {
        let consumer = self.rng.choice(&state.consumers).filter(|it| it.name != member)?;
        let holder = self.sample_bool(90).then(|| consumer.name.clone());
        let mut range = IdRange::ALL;
        if holder.is_some() && consumer.read_source == ReadSource::Source && self.sample_bool(30) {
            range.after = self.generate_source_id();
            range.through = to_id(range.after.millis() + self.rng.u64(1..8));
        }
        let request = ClaimRequest {
            member,
            token: self.select_epoch_token(state).token,
            holder,
            read_source: consumer.read_source,
            range,
            limit: self.rng.usize(1..6),
            max_bytes: self.generate_max_bytes(),
            min_idle: Duration::ZERO,
            abandoned: self.sample_bool(70),
        };
        Some(Call::Claim { request, batch: self.increment_counter() })
    }

    fn generate_commit(&mut self, state: &GroupState) -> Call {
        let action = match self.rng.u8(..6) {
            0 => Action::Pause,
            1 => Action::Resume,
            _ => Action::Seek {
                rewind_only: self.sample_bool(40),
                clear: false,
                history: History::Whole,
            },
        };
        let target = self.generate_source_id();
        Call::Commit(Proposal {
            follows: self.select_epoch_token(state),
            token: self.generate_token(),
            action,
            target,
            entries_read: Some(target.millis()),
            replay: ReplayRecord {
                publishes_follow_ups: self.rng.choice([None, Some(false)]).flatten(),
                ..ReplayRecord::default()
            },
            planned_first: self.sample_bool(30).then(|| self.generate_source_id()),
            reset_generation: self.sample_bool(20).then(|| self.increment_counter()),
            by: "a test".into(),
        })
    }

    fn generate_moves(&mut self, member: String, snapshot: &Snapshot) -> Call {
        let mut moves = Vec::new();
        for id in self.sample(iter_ids(&snapshot.dead), 50) {
            let redrive = EntryMove::Redrive(id, self.generate_fields());
            moves.push(if self.rng.bool() { redrive } else { EntryMove::Purge(id) });
        }
        for id in self.sample(iter_ids(&snapshot.retries), 30) {
            moves.push(EntryMove::DeadLetterDue(id, self.generate_fields()));
        }
        for copy in self.sample(snapshot.delayed.iter().cloned(), 30) {
            moves.push(EntryMove::DeadLetterDelayed(copy, self.generate_fields()));
        }
        for Pending { id, consumer, .. } in self.sample(snapshot.pending.iter().cloned(), 20) {
            moves.push(EntryMove::Forget(
                id,
                if self.sample_bool(80) { consumer } else { member.clone() },
            ));
        }
        Call::Move(moves)
    }

    /// The current epoch token, or sometimes the previous one.
    fn select_epoch_token(&mut self, state: &GroupState) -> EpochToken {
        match state.changes.last().filter(|_| self.sample_bool(12)) {
            Some(last) => EpochToken { epoch: last.epoch.previous(), token: last.follows.clone() },
            None => state.epoch_token.clone(),
        }
    }

    /// Payloads ascend, so retries that are due in the same millisecond sort in creation order.
    fn generate_fields(&mut self) -> Fields {
        Fields::single(b"n", format!("{:05}", self.increment_counter()).as_bytes())
    }

    fn generate_token(&mut self) -> Token {
        Token(format!("token-{}", self.increment_counter()))
    }

    /// It may be zero, or beyond the stream's last id.
    fn generate_source_id(&mut self) -> EntryId {
        to_id(self.rng.u64(..self.appended_count + 3))
    }

    fn generate_max_bytes(&mut self) -> usize {
        if self.sample_bool(40) { self.rng.usize(..50) } else { usize::MAX }
    }

    fn increment_counter(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// True with a probability of `percent`.
    fn sample_bool(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// Selects each of `items` with a probability of `percent`.
    fn sample<T>(&mut self, items: impl Iterator<Item = T>, percent: u8) -> Vec<T> {
        items.filter(|_| self.sample_bool(percent)).collect()
    }
}

fn to_id(number: u64) -> EntryId {
    EntryId::new(number, 0)
}

fn iter_ids(records: &[Record]) -> impl Iterator<Item = EntryId> {
    records.iter().map(|record| record.id)
}
