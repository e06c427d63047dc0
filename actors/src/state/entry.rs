//! An entry before and after its delivery.

use std::num::NonZeroU64;

use crate::Commands;
use crate::policy::seek::Stage;
use crate::types::{Effect, Entry, OutgoingEntry};

/// An entry that has no outcome yet.
#[derive(Debug)]
pub(super) struct InFlightEntry {
    pub entry: Entry,
    /// The hash of its ordering key, once a worker has computed that.
    pub key: Option<u64>,
    pub is_started: bool,
    /// Set while it runs, by a seek after which its outcome is discarded.
    pub is_void: bool,
    /// Set if a seek has cleared this retry while it was unloaded. It is dead-lettered once loaded.
    pub is_cleared: bool,
    /// Whether it was claimed from another instance.
    pub is_adopted: bool,
}

impl InFlightEntry {
    /// An entry that was delivered, and whose outcome could not be applied.
    pub fn from_delivered(entry: Entry, key: Option<u64>) -> Self {
        Self { entry, key, is_started: true, is_void: false, is_cleared: false, is_adopted: false }
    }

    /// Whether any consumer may have started it, so that a seek must not skip it.
    pub fn may_have_started(&self) -> bool {
        self.is_started || self.entry.recovered
    }

    /// Its stage while it waits.
    pub fn get_stage(&self) -> Stage {
        if self.may_have_started() { Stage::MayHaveStarted } else { Stage::Unstarted }
    }
}

/// An entry with its outcome, until that is settled.
#[derive(Debug)]
pub(super) struct CompletedEntry {
    pub entry: Entry,
    pub effect: Effect,
    /// Whether the entry before it carries the writes of their common batch, so that both
    /// must be settled together.
    pub is_continuation: bool,
    /// The number of the settlement with writes that it was last sent in.
    pub write_batch: Option<NonZeroU64>,
}

impl CompletedEntry {
    pub fn get_follow_ups(&self) -> &[OutgoingEntry] {
        if let Effect::Write(writes) = &self.effect { &writes.follow_ups } else { &[] }
    }

    pub fn get_commands(&self) -> Option<&Commands> {
        if let Effect::Write(writes) = &self.effect { writes.commands.as_ref() } else { None }
    }

    /// Whether settling it adds data, which a server can reject while it accepts acks.
    pub fn is_write(&self) -> bool {
        self.get_stage() == Stage::Failed
            || !self.get_follow_ups().is_empty()
            || self.get_commands().is_some()
    }

    /// How many entries settling it adds, and their size in bytes.
    pub fn measure_writes(&self) -> (usize, usize) {
        match self.get_stage() {
            Stage::Failed => (1, self.entry.get_size()),
            _ => {
                let follow_ups = self.get_follow_ups();
                let (command_count, command_bytes) =
                    self.get_commands().map_or((0, 0), |it| (it.iter().count(), it.get_size()));
                let follow_up_bytes: usize =
                    follow_ups.iter().map(|entry| entry.fields.packed().len()).sum();
                (follow_ups.len() + command_count, follow_up_bytes + command_bytes)
            }
        }
    }

    pub fn get_stage(&self) -> Stage {
        match self.effect {
            Effect::Ack | Effect::Write(_) | Effect::Release | Effect::Lost => Stage::Handled,
            Effect::Retry(..) | Effect::Dead(_) => Stage::Failed,
        }
    }
}
