//! Checks requests against the group's log, and the log against the reads.

use std::collections::BTreeSet;

use cuestream_actors::store::{Action, Change};
use cuestream_actors::{EntryId, Epoch, Error, History, ReadSource, Refusal, Result, SeekReceipt};

use super::index::HistoryIndex;
use super::{Invariant, Violations};
use crate::history::{Event, EventIndex, RequestedChange};

pub fn check(index: &HistoryIndex, violations: &mut Violations) {
    // After a lost `NOACK` read, the cursor goes back with no change in the log.
    if !index.history.is_private || index.history.is_fault_free {
        check_reads_against_log(index, violations);
    }
    for (request, event) in index.iter_events() {
        let Event::Requested(requested) = event else { continue };
        let result = index.iter_events().find_map(|(_, event)| match event {
            Event::Responded { request: to, result } if *to == request => Some(&**result),
            _ => None,
        });
        let (by, token) =
            (request.to_string(), result.and_then(|it| Some(&it.as_ref().ok()?.change.token)));
        let log = index.history.end.changes.iter();
        let committed: Vec<_> = log.filter(|it| it.by == by || Some(&it.token) == token).collect();
        let is_cancelled = index
            .iter_events()
            .any(|(_, it)| matches!(it, Event::Cancelled { request: it } if *it == request));
        let matches_result = match result {
            None if is_cancelled => committed.len() <= 1,
            Some(Ok(receipt)) => {
                matches!(committed[..], [it] if matches_logged_change(receipt, it))
            }
            Some(Err(Error::SeekRefused { .. })) => committed.is_empty(),
            Some(Err(Error::Store { .. })) => committed.is_empty() && !index.history.is_fault_free,
            Some(Err(Error::SeekInDoubt { .. } | Error::SeekUnconfirmed { .. })) | None => {
                committed.len() <= 1 && !index.history.is_fault_free
            }
            Some(Err(_)) => false,
        };
        let detail = format_args!(
            "request {request}, {requested:?}, got {result:?} and committed {committed:?}"
        );
        violations.require(matches_result, Invariant::ChangeIsAtomic, detail);
        let (is_satisfied, invariant) =
            check_request(index, (request, *requested), result, committed.first().copied());
        violations.require(is_satisfied, invariant, detail);
    }
    for seek in index.history.iter_seeks() {
        let trimmed = index.history.trimmed;
        let is_accurate = match seek.action {
            Action::Seek { history: History::Whole, .. } => seek.to >= trimmed,
            Action::Seek { history: History::Missing, .. } => trimmed > EntryId::ZERO,
            _ => true,
        };
        violations.require(is_accurate, Invariant::SeekReportsHistory, format_args!("{seek:?}"));
    }
}

pub fn check_cancellations(index: &HistoryIndex, violations: &mut Violations) {
    let mut cancelled = BTreeSet::new();
    for (at, event) in index.iter_events() {
        match event {
            Event::Cancelled { request } => {
                cancelled.insert(request.to_string());
            }
            Event::Proposed { by, .. } => {
                let detail = format_args!("request {by} was sent at {at}");
                violations.require(
                    !cancelled.contains(by),
                    Invariant::CancelledSeekIsNotSent,
                    detail,
                );
            }
            _ => {}
        }
    }
}

fn matches_logged_change(receipt: &SeekReceipt, logged: &Change) -> bool {
    let returned = &receipt.change;
    let mut named = [&receipt.confirmed[..], &receipt.lapsed].concat();
    named.sort();
    (returned.epoch, returned.from, returned.to, &named)
        == (logged.epoch, logged.from, logged.to, &logged.members)
}

/// The reads of each epoch must be the entries between where the cursor began and where it ended.
/// That also shows that each page came with the right wake entry.
fn check_reads_against_log(index: &HistoryIndex, violations: &mut Violations) {
    let history = index.history;
    let begins = [EntryId::ZERO].into_iter().chain(history.end.changes.iter().map(|it| it.to));
    let last = if history.timed_out_on.is_some() { history.end.cursor } else { EntryId::MAX };
    let ends = history.end.changes.iter().map(|change| change.from).chain([last]);
    for (epoch, (begin, end)) in (0..).map(Epoch).zip(begins.zip(ends)) {
        let passed = index.published.iter().copied();
        let passed: Vec<_> =
            passed.filter(|id| begin.max(history.trimmed) < *id && *id <= end).collect();
        let reads = index
            .assignments
            .values()
            .filter(|assigned| assigned.is_read && assigned.epoch == epoch);
        let source =
            reads.filter(|assigned| assigned.assignment.pending_key.0 == ReadSource::Source);
        let mut read: Vec<_> = source.map(|assigned| assigned.assignment.id).collect();
        read.sort();
        let detail = format_args!("epoch {epoch} passed {passed:?}, but assigned {read:?}");
        violations.require(read == passed, Invariant::CursorSelectsEachEntryOnce, detail);
    }
}

/// Whether the committed change, or the refusal, matches the request.
fn check_request(
    index: &HistoryIndex,
    (request, requested): (EventIndex, RequestedChange),
    result: Option<&Result<SeekReceipt>>,
    committed: Option<&Change>,
) -> (bool, Invariant) {
    let refusal = match result {
        Some(Err(Error::SeekRefused { reason, .. })) => Some(reason),
        _ => None,
    };
    let reaches_target = |change: &Change, at: EntryId, is_rewind_only: bool| {
        let published = index.iter_events().take(request).filter_map(|(_, event)| match event {
            Event::Published(id) => Some(*id),
            _ => None,
        });
        let is_match = if is_rewind_only {
            change.to == at.min(change.from)
        } else {
            // More entries may have been published while the request was in flight.
            (at.min(published.last().unwrap())..=at).contains(&change.to)
        };
        is_match
            && matches!(change.action, Action::Seek { rewind_only: it, .. } if it == is_rewind_only)
    };
    match requested {
        RequestedChange::Cursor { at, rewind_only } => (
            refusal.is_none()
                && committed.is_none_or(|change| reaches_target(change, at, rewind_only)),
            Invariant::ChangeIsAtomic,
        ),
        RequestedChange::Pause | RequestedChange::Resume => {
            let action =
                if requested == RequestedChange::Pause { Action::Pause } else { Action::Resume };
            let is_match = |change: &Change| change.action == action && change.from == change.to;
            (committed.is_none_or(is_match), Invariant::ChangeIsAtomic)
        }
        RequestedChange::Undo => {
            (matches!(refusal, None | Some(Refusal::NothingToUndo)), Invariant::ChangeIsAtomic)
        }
        RequestedChange::BeyondStream => (committed.is_none(), Invariant::SeekReportsHistory),
        RequestedChange::OwnPosition(assignment) => {
            let assigned = &index.assignments[&assignment];
            let entry = (ReadSource::Source, assigned.assignment.id);
            let is_match = if let Some(change) = committed {
                let between = index
                    .iter_changes_since(assigned.epoch)
                    .filter(|it| it.change.epoch < change.epoch);
                let last = between.filter(|it| it.skips(entry) || it.replays(entry)).last();
                reaches_target(change, entry.1.previous(), true)
                    && last.is_none_or(|it| it.replays(entry))
            } else {
                // The epoch in which the cursor selected a retry or a recovered entry is unknown.
                let by_cursor = assigned.is_read && assigned.assignment.pending_key == entry;
                let mut later =
                    index.iter_changes_since(if by_cursor { assigned.epoch } else { Epoch(0) });
                refusal.is_none() || later.any(|it| it.skips(entry))
            };
            (is_match, Invariant::OwnPositionOnlyRewinds)
        }
    }
}
