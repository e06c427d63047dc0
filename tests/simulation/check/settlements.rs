//! Checks acks against handler outcomes, and finds entries that were never settled.

use std::collections::{BTreeMap, BTreeSet};

use cuestream_actors::{Epoch, ReadSource};

use super::index::{HistoryIndex, IndexedAssignment, Selection};
use super::{Invariant, Violations};
use crate::history::{Event, EventIndex, Outcome};

pub fn check(index: &HistoryIndex, violations: &mut Violations) {
    let started: BTreeSet<_> =
        index.deliveries.iter().map(|it| index.get_selection(it.assignment)).collect();
    let (mut settled, mut copies, mut dead) = (BTreeSet::new(), Vec::new(), 0);
    let mut follow_up_count = 0;
    for (at, event) in index.iter_events() {
        let Event::Settled { instance, token, acks, retried, dead_lettered, published } = event
        else {
            continue;
        };
        let epoch = index.get_epoch(token);
        let mut expected_follow_ups = Vec::new();
        for pending_key in acks {
            let assignments = index.assignments.range(..at).rev();
            let mut own = assignments.filter(|(_, it)| {
                (it.assignment.instance, it.assignment.pending_key) == (*instance, *pending_key)
            });
            let justified = own.find(|(assignment, assigned)| {
                let copied = (retried.contains(assignment), dead_lettered.contains(assignment));
                let is_started = started.contains(&index.get_selection(**assignment));
                justifies_ack(index, assigned, (at, epoch), copied, is_started)
            });
            let is_first = justified.is_some_and(|(assignment, assigned)| {
                // An untracked entry's plain ack writes nothing, so it may follow a lost reply again.
                let has_writes = retried.contains(assignment)
                    || dead_lettered.contains(assignment)
                    || matches!(assigned.last, Some(Some((Outcome::Publish, _))));
                settled.insert(index.get_selection(*assignment))
                    || (index.history.is_private && !has_writes)
            });
            if let Some((assignment, assigned)) = justified
                && matches!(assigned.last, Some(Some((Outcome::Publish, _))))
            {
                expected_follow_ups.push(*assignment);
            }
            let detail = format_args!("{pending_key:?} was acked at {at}, in epoch {epoch}");
            violations.require(is_first, Invariant::SettlementIsJustified, detail);
        }
        let mut published = published.clone();
        published.sort();
        expected_follow_ups.sort();
        let detail =
            format_args!("follow-ups {published:?} at {at}, expected {expected_follow_ups:?}");
        violations.require(
            published == expected_follow_ups,
            Invariant::SettlementIsJustified,
            detail,
        );
        follow_up_count += published.len() as u64;
        copies.extend(retried);
        dead += dead_lettered.len() as u64;
    }
    for selection in index.selections.keys().filter(|selection| !settled.contains(selection)) {
        let is_exempt = is_exempt(index, *selection, started.contains(selection));
        violations.require(
            is_exempt,
            Invariant::NothingIsLost,
            format_args!("{selection:?} was never settled"),
        );
    }
    check_retry_copies(index, &copies, violations);

    let stored_counts = index.history.follow_up_counts;
    let detail =
        format_args!("{follow_up_count} follow-ups were settled, and {stored_counts:?} are stored");
    violations.require(
        stored_counts == [follow_up_count, 0],
        Invariant::SettlementIsJustified,
        detail,
    );

    let end = &index.history.end;
    let left = end.consumers.iter().map(|it| it.pending).sum::<u64>() + end.delayed + end.due;
    violations.require(
        left == 0,
        Invariant::NothingIsLost,
        format_args!("{left} entries or retries are unsettled"),
    );
    let clears = index.published.iter().any(|id| index.changes.iter().any(|it| it.clears(*id)));
    let detail = format_args!("{dead} were dead-lettered, and there are {} dead letters", end.dead);
    violations.require(
        end.dead == dead || (clears && end.dead > dead),
        Invariant::SettlementIsJustified,
        detail,
    );
}

/// Whether `assigned` justifies an ack at `at` in `epoch` that was written with the given copies.
fn justifies_ack(
    index: &HistoryIndex,
    assigned: &IndexedAssignment,
    (at, epoch): (EventIndex, Epoch),
    (retried, dead_lettered): (bool, bool),
    is_started: bool,
) -> bool {
    let (pending_key, id) = (assigned.assignment.pending_key, assigned.assignment.id);
    let mut between =
        index.iter_changes_since(assigned.epoch).filter(|it| it.change.epoch <= epoch);
    if assigned.epoch > epoch || between.clone().any(|seek| seek.replays(pending_key)) {
        return false;
    }
    let is_cleared = match pending_key.0 {
        ReadSource::Source => between.clone().any(|seek| seek.clears(id)),
        ReadSource::Retry => dead_lettered && index.changes.iter().any(|seek| seek.clears(id)),
    };
    match assigned.last {
        Some(Some((Outcome::Ack | Outcome::Publish, ended))) => {
            ended < at && !retried && !dead_lettered
        }
        Some(Some((Outcome::Reject | Outcome::PublishInvalid, ended))) => {
            ended < at && !retried && dead_lettered
        }
        Some(Some((Outcome::Retry, ended))) => {
            ended < at && (retried != dead_lettered || is_cleared)
        }
        Some(None) => false,
        // Not started here: cleared, skipped, or dead-lettered after too many crashes.
        None if is_cleared => true,
        None if dead_lettered => !assigned.is_read && !index.history.is_fault_free,
        None => !is_started && between.any(|seek| seek.skips(pending_key)),
    }
}

/// Whether a seek made it unnecessary to settle `selection`.
fn is_exempt(index: &HistoryIndex, selection: Selection, is_started: bool) -> bool {
    let (pending_key, epoch) = selection;
    let id = index.assignments[&index.selections[&selection]].assignment.id;
    let clears_since = if pending_key.0 == ReadSource::Source { epoch } else { Epoch(0) };
    // A `NOACK` read whose reply was lost is repeated, and that selection is checked instead.
    let later = (pending_key, epoch.next())..=(pending_key, Epoch(u64::MAX));
    (index.history.is_private && !is_started && index.selections.range(later).next().is_some())
        || index
            .iter_changes_since(epoch)
            .any(|seek| seek.replays(pending_key) || (seek.skips(pending_key) && !is_started))
        || index.iter_changes_since(clears_since).any(|seek| seek.clears(id))
}

fn check_retry_copies(index: &HistoryIndex, copies: &[EventIndex], violations: &mut Violations) {
    let mut reads: BTreeMap<EventIndex, usize> = BTreeMap::new();
    for assigned in index.assignments.values().filter(|assigned| assigned.is_read) {
        *reads.entry(assigned.assignment.copy_of.unwrap_or(EventIndex::MAX)).or_default() += 1;
    }
    for copy in copies {
        let (assigned, reads) = (&index.assignments[copy], reads.get(copy).copied().unwrap_or(0));
        let is_cleared = index
            .iter_changes_since(assigned.epoch)
            .any(|seek| seek.clears(assigned.assignment.id));
        let detail = format_args!("the retry of assignment {copy} was read {reads} times");
        violations.require(reads > 0 || is_cleared, Invariant::NothingIsLost, detail);
        violations.require(reads < 2, Invariant::NothingIsRepeated, detail);
    }
}
