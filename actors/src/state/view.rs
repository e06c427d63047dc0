//! What a view needs in order to apply each entry once, across panics and reconnects.

use std::collections::{HashMap, HashSet};

use super::rebuild::CoordinatedRebuild;
use crate::telemetry::RebuildProgress;
use crate::types::{EntryId, IdRange};

/// With `pass_over_failures()`, an entry that crashes the view this often is dead-lettered.
const MAX_CRASHES: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct ViewState {
    /// The last entry that the current actor has applied.
    last_applied: EntryId,
    /// The last entry that its snapshot included.
    restored_through: EntryId,
    /// How many entries it has applied since then.
    applied_count: u64,
    /// The progress of its rebuild, with `applied` set once that has ended.
    rebuild: RebuildProgress,
    /// How many entries followed `restored_through`, when they were last counted.
    rebuild_length: Option<u64>,
    /// Set if it has snapshots or several sources.
    coordinated: Option<CoordinatedRebuild>,
    /// Whether the current actor has been given any entry.
    is_actor_used: bool,
    /// Whether the actor must be replaced before the next delivery.
    is_actor_outdated: bool,
    /// No delivery starts until the view starts again, from the beginning or from a snapshot.
    needs_replay: bool,
    /// Whether another member may have read from the group since the last seek.
    is_shared: bool,
    /// Batches that crashed, whose entries are delivered one by one from then on.
    crashed_batches: Vec<IdRange>,
    /// For each entry that crashed alone, how often, and the first cause.
    crashes: HashMap<EntryId, (u32, String)>,
    /// The causes of dead letters that are not written yet. A rejoin can discard their outcomes.
    unwritten_dead_letters: HashMap<EntryId, String>,
    /// Entries that are in the dead letters, which a replay does not add again.
    written_dead_letters: HashSet<EntryId>,
}

impl ViewState {
    pub fn new(is_coordinated: bool) -> Self {
        Self {
            coordinated: is_coordinated.then(Default::default),
            needs_replay: is_coordinated,
            ..Self::default()
        }
    }

    #[inline]
    pub fn get_coordinated(&self) -> Option<&CoordinatedRebuild> {
        self.coordinated.as_ref()
    }

    pub fn get_coordinated_mut(&mut self) -> Option<&mut CoordinatedRebuild> {
        self.coordinated.as_mut()
    }

    /// The last entry in the actor's state, and how many it has applied since it was restored.
    pub fn get_position(&self) -> (EntryId, u64) {
        (self.last_applied, self.applied_count)
    }

    #[inline]
    pub fn is_restored(&self, id: EntryId) -> bool {
        id <= self.restored_through
    }

    /// Stops deliveries until [`end_rebuild`](Self::end_rebuild).
    pub fn begin_rebuild(&mut self) {
        self.needs_replay = true;
    }

    /// Records that a new actor has the state at `position`, from `snapshot` if there is one.
    pub fn end_rebuild(&mut self, position: EntryId, snapshot: Option<u64>) {
        self.reset_actor();
        (self.last_applied, self.restored_through, self.needs_replay) = (position, position, false);
        self.rebuild.snapshot = snapshot;
        self.rebuild_length.take_if(|_| position != EntryId::ZERO);
        self.coordinated.iter_mut().for_each(CoordinatedRebuild::end);
    }

    /// Records that `count` entries follow `position`.
    pub fn record_length(&mut self, position: EntryId, count: u64) {
        if position == self.restored_through {
            self.rebuild_length = Some(count);
        }
    }

    pub fn record_caught_up(&mut self) {
        (self.rebuild.applied, self.rebuild.remaining) = (self.applied_count, Some(0));
    }

    pub fn get_progress(&self) -> RebuildProgress {
        match self.rebuild.remaining {
            _ if self.needs_replay || self.is_actor_outdated => RebuildProgress::default(),
            Some(_) => self.rebuild,
            None => RebuildProgress {
                applied: self.applied_count,
                remaining: self
                    .rebuild_length
                    .map(|length| length.saturating_sub(self.applied_count)),
                ..self.rebuild
            },
        }
    }

    /// The cursor to which the member must seek.
    pub fn get_required_seek(&self) -> Option<EntryId> {
        match &self.coordinated {
            Some(rebuild) => rebuild.get_required_seek(),
            None => self.needs_replay.then_some(EntryId::ZERO),
        }
    }

    #[inline]
    pub fn has_applied(&self, id: EntryId) -> bool {
        id <= self.last_applied
    }

    #[inline]
    pub fn record_applied(&mut self, id: EntryId) {
        self.last_applied = self.last_applied.max(id);
        self.applied_count += 1;
    }

    #[inline]
    pub fn record_delivery(&mut self) {
        self.is_actor_used = true;
    }

    #[inline]
    pub fn is_actor_outdated(&self) -> bool {
        self.is_actor_outdated
    }

    /// Records that the actor is replaced. Returns whether the old one had any state.
    pub fn reset_actor(&mut self) -> bool {
        (self.last_applied, self.is_actor_outdated) = (EntryId::ZERO, false);
        (self.applied_count, self.rebuild) = Default::default();
        self.rebuild_length =
            self.rebuild_length.filter(|_| self.restored_through == EntryId::ZERO);
        self.unwritten_dead_letters.clear();
        std::mem::take(&mut self.is_actor_used) || self.coordinated.is_some()
    }

    #[inline]
    pub fn needs_replay(&self) -> bool {
        self.needs_replay
    }

    pub fn request_replay(&mut self) {
        self.needs_replay = true;
        self.coordinated.iter_mut().for_each(|rebuild| rebuild.restart(None));
    }

    /// Returns whether it is a seek that the coordinator has asked for.
    pub fn record_seek(&mut self, target: EntryId) -> bool {
        if let Some(rebuild) = &mut self.coordinated {
            self.needs_replay = true;
            return rebuild.record_seek(target);
        }
        self.is_actor_outdated |= self.is_actor_used;
        self.needs_replay = target != EntryId::ZERO;
        self.is_shared = false;
        false
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn mark_shared(&mut self) {
        self.is_shared = true;
    }

    /// Records a crash in a delivery of `first..=last`. Returns whether it repeats an earlier one.
    pub fn record_crash(&mut self, first: EntryId, last: EntryId, cause: &str) -> bool {
        if first != last {
            self.crashed_batches.push(IdRange { after: first.previous(), through: last });
            return true;
        }
        let (count, _) = self.crashes.entry(first).or_insert_with(|| (0, cause.into()));
        *count += 1;
        *count > 1
    }

    #[inline]
    pub fn is_in_crashed_batch(&self, id: EntryId) -> bool {
        self.crashed_batches.iter().any(|batch| batch.contains(id))
    }

    /// The cause of the crashes, if `id` has crashed the view too often.
    #[inline]
    pub fn get_crash_cause(&self, id: EntryId) -> Option<&str> {
        let (count, cause) = self.crashes.get(&id)?;
        (*count >= MAX_CRASHES).then_some(cause)
    }

    pub fn add_dead_letter(&mut self, id: EntryId, cause: &str) {
        self.unwritten_dead_letters.insert(id, cause.into());
    }

    pub fn get_unwritten_dead_letter(&self, id: EntryId) -> Option<&str> {
        self.unwritten_dead_letters.get(&id).map(String::as_str)
    }

    pub fn is_dead_letter_written(&self, id: EntryId) -> bool {
        self.written_dead_letters.contains(&id)
    }

    pub fn record_written_dead_letter(&mut self, id: EntryId) {
        self.unwritten_dead_letters.remove(&id);
        self.written_dead_letters.insert(id);
    }
}
