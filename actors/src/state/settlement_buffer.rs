//! Outcomes, from the end of their delivery until the store has applied them.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::num::NonZeroU64;
use std::time::Instant;

use super::entry::CompletedEntry;
use super::memory_usage::MemoryUsage;
use crate::policy::seek::Stage;
use crate::policy::write_backoff::{Suspension, WriteBackoff};
use crate::types::Effect;

/// A settlement is closed once it adds this many entries or bytes, so that it never blocks the
/// server for long. One delivery's follow-ups are never split, as they are atomic with its ack.
const MAX_WRITE_COUNT: usize = 1000;
const MAX_WRITE_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct SettlementBuffer {
    completed: Vec<CompletedEntry>,
    /// The length at which `completed` is a full page. It is cached, as it takes divisions.
    flush_size: usize,
    /// Oldest first.
    in_flight: VecDeque<Vec<CompletedEntry>>,
    /// Whether the newest settlement in flight has only plain acks.
    may_be_followed: bool,
    /// Writes that wait for the end of a transient failure.
    parked: Vec<CompletedEntry>,
    /// Outcomes with a follow-up for a misconfigured stream. A retirement does not wait for them.
    rejected: Vec<CompletedEntry>,
    /// The size of the follow-ups and commands in `parked` and `rejected`.
    parked_follow_up_bytes: usize,
    backoff: WriteBackoff,
    /// Whether no outcome may be settled before an earlier one that is parked.
    keeps_order: bool,
}

impl SettlementBuffer {
    pub fn new(keeps_order: bool) -> Self {
        Self { keeps_order, ..Self::default() }
    }

    pub fn has_parked_writes(&self) -> bool {
        !(self.parked.is_empty() && self.rejected.is_empty())
    }

    /// Adds an outcome. Returns whether the settler must re-evaluate when to flush.
    #[inline(always)]
    pub fn push(
        &mut self,
        completed: CompletedEntry,
        get_flush_size: impl FnOnce() -> usize,
    ) -> bool {
        self.completed.push(completed);
        if self.completed.len() == 1 {
            self.flush_size = get_flush_size();
            return true;
        }
        self.completed.len() == self.flush_size
    }

    pub fn iter(&self) -> impl Iterator<Item = &CompletedEntry> {
        let lists = self.in_flight.iter().chain([&self.completed, &self.parked, &self.rejected]);
        lists.flatten()
    }

    /// Removes and returns the outcomes that match `predicate`, wherever they are.
    pub fn extract(
        &mut self,
        mut predicate: impl FnMut(&CompletedEntry) -> bool,
    ) -> Vec<CompletedEntry> {
        let waiting = [&mut self.completed, &mut self.parked, &mut self.rejected];
        let mut extracted = Vec::new();
        for list in self.in_flight.iter_mut().chain(waiting) {
            extracted.extend(list.extract_if(.., |completed| predicate(completed)));
        }
        self.measure_parked_follow_ups();
        extracted
    }

    fn measure_parked_follow_ups(&mut self) {
        let follow_ups =
            self.parked.iter().chain(&self.rejected).filter(|it| it.get_stage() == Stage::Handled);
        self.parked_follow_up_bytes = follow_ups.map(|it| it.measure_writes().1).sum();
    }

    /// The outcomes that are neither in flight nor parked.
    pub fn get_completed_mut(&mut self) -> &mut [CompletedEntry] {
        &mut self.completed
    }

    /// Whether no outcome is buffered or in flight, apart from parked and rejected ones.
    pub fn is_idle(&self) -> bool {
        self.completed.is_empty() && self.in_flight.iter().all(Vec::is_empty)
    }

    /// Whether every outcome is settled or rejected.
    pub fn is_flushed(&self) -> bool {
        self.is_idle() && self.parked.is_empty()
    }

    pub fn is_page_full(&self) -> bool {
        self.completed.len() >= self.flush_size
    }

    pub fn get_parked_follow_up_bytes(&self) -> usize {
        self.parked_follow_up_bytes
    }

    pub fn get_backoff(&mut self) -> &mut WriteBackoff {
        &mut self.backoff
    }

    /// Whether a settlement may be sent. `must_confirm` asks for one even with no outcome.
    pub fn has_settlement(&self, must_confirm: bool) -> bool {
        if self.in_flight.is_empty() {
            return must_confirm || !self.completed.is_empty();
        }
        // A full page of plain acks may follow another, so that the server gets one for each read.
        // Writes go alone, as they depend on what the previous settlement wrote.
        self.may_be_followed
            && self.in_flight.len() == 1
            && self.is_page_full()
            && !self.completed.is_empty()
            && !self.completed.iter().any(CompletedEntry::is_write)
    }

    /// Puts parked outcomes back in line if a suspension has ended.
    pub fn resume_due_writes(&mut self, now: Instant) {
        if self.backoff.end_due_suspensions(now) {
            self.completed.splice(..0, self.rejected.drain(..).chain(self.parked.drain(..)));
        }
    }

    /// Moves the next settlement's outcomes in flight and returns them. Suspended writes are parked.
    pub fn begin_settlement(
        &mut self,
        batch_number: u64,
        usage: &mut MemoryUsage,
    ) -> &[CompletedEntry] {
        let capacity = self.completed.len().min(self.flush_size);
        let mut batch = replace(&mut self.completed, Vec::with_capacity(capacity));
        self.may_be_followed = !batch.iter().any(CompletedEntry::is_write);
        if !self.may_be_followed || (self.keeps_order && self.has_parked_writes()) {
            batch = self.select_writes(batch, usage);
            batch
                .iter_mut()
                .for_each(|completed| completed.write_batch = NonZeroU64::new(batch_number));
        }
        self.in_flight.push_back_mut(batch)
    }

    fn select_writes(
        &mut self,
        outcomes: Vec<CompletedEntry>,
        usage: &mut MemoryUsage,
    ) -> Vec<CompletedEntry> {
        let mut batch = Vec::with_capacity(outcomes.len());
        let (mut write_count, mut write_bytes) = (0, 0);
        let (mut suspension, mut is_postponed, mut has_parked) = (None, false, false);
        let mut has_commands = false;
        for mut completed in outcomes {
            completed.write_batch = None;
            if !completed.is_continuation {
                let streams = completed.get_follow_ups().iter().map(|entry| &*entry.stream);
                let is_write = completed.is_write();
                suspension = is_write.then(|| self.backoff.find_suspension(streams)).flatten();
                is_postponed =
                    is_write && (write_count >= MAX_WRITE_COUNT || write_bytes >= MAX_WRITE_BYTES);
                if self.keeps_order {
                    let is_waiting = [
                        (&self.rejected, Suspension::Misconfigured),
                        (&self.parked, Suspension::Transient),
                    ];
                    let earlier = is_waiting.into_iter().find(|(outcomes, _)| !outcomes.is_empty());
                    suspension = earlier.map(|(_, suspension)| suspension).or(suspension);
                    // Only commands can be withheld in the same step if earlier ones fail.
                    let is_execution = completed.get_commands().is_some();
                    is_postponed |= !self.completed.is_empty() || (has_commands && !is_execution);
                    has_commands |= is_execution;
                }
            }
            if suspension.is_some() {
                usage.park(&mut completed.entry);
                has_parked = true;
            }
            match suspension {
                Some(Suspension::Transient) => self.parked.push(completed),
                Some(Suspension::Misconfigured) => self.rejected.push(completed),
                None if is_postponed => self.completed.push(completed),
                None => {
                    let (count, bytes) = completed.measure_writes();
                    (write_count, write_bytes) = (write_count + count, write_bytes + bytes);
                    batch.push(completed);
                }
            }
        }
        if has_parked {
            self.measure_parked_follow_ups();
        }
        batch
    }

    /// Removes the follow-ups for `stream` from the settlement in flight, as they are written.
    pub fn remove_written_follow_ups(&mut self, stream: &str) {
        for completed in self.in_flight.iter_mut().flatten() {
            if let Effect::Write(writes) = &mut completed.effect {
                writes.follow_ups.retain(|entry| *entry.stream != *stream);
            }
        }
    }

    /// Takes the outcomes of the oldest settlement in flight, which the store has applied.
    pub fn end_settlement(&mut self) -> Vec<CompletedEntry> {
        self.in_flight.pop_front().unwrap_or_default()
    }

    /// Forgets earlier write failures once no outcome is affected by them. Returns whether so.
    pub fn reset_backoff_if_recovered(&mut self) -> bool {
        let is_recovered =
            self.backoff.has_failures() && !self.iter().any(|completed| completed.entry.is_parked);
        if is_recovered {
            (self.backoff, self.parked_follow_up_bytes) = Default::default();
        }
        is_recovered
    }

    /// Puts everything that is in flight back in line.
    pub fn recall_settlements(&mut self) {
        let in_flight = take(&mut self.in_flight);
        self.completed.splice(..0, in_flight.into_iter().flatten());
    }
}
