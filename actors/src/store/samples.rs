//! Values for unit tests.

use std::time::UNIX_EPOCH;

use crate::store::{Action, Change, GroupState, Proposal};
use crate::types::{EntryId, Epoch, EpochToken, History, Token};

pub fn create_id(millis: u64) -> EntryId {
    EntryId::new(millis, 0)
}

pub fn create_seek(epoch: u64, from: u64, to: u64, rewind_only: bool) -> Change {
    let proposal = Proposal {
        follows: EpochToken { epoch: Epoch(epoch - 1), token: Token((epoch - 1).to_string()) },
        token: Token(epoch.to_string()),
        action: Action::Seek { rewind_only, clear: false, history: History::Whole },
        target: create_id(to),
        entries_read: None,
        planned_first: None,
        reset_generation: None,
        replay: Default::default(),
        by: "test".into(),
    };
    Change::new(proposal, create_id(from), UNIX_EPOCH)
}

/// A new group on an empty stream.
pub fn create_group_state() -> GroupState {
    GroupState {
        now: UNIX_EPOCH,
        epoch_token: EpochToken::default(),
        group_token: Token::default(),
        paused: false,
        view: false,
        projection: None,
        reset_generation: 0,
        owner: None,
        cursor: EntryId::ZERO,
        entries_read: None,
        skipped: None,
        start: None,
        replay_end: EntryId::ZERO,
        has_follow_ups: false,
        stream: Default::default(),
        members: Vec::new(),
        consumers: Vec::new(),
        delayed: 0,
        next_due: None,
        due: 0,
        dead: 0,
        has_purged: false,
        last_dead: EntryId::ZERO,
        changes: Vec::new(),
        lost: 0,
        has_unknown_loss: false,
        has_missed_entries: false,
    }
}
