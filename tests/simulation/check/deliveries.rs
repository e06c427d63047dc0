//! Checks deliveries: fences, repeats, order and notices.

use std::collections::{BTreeMap, BTreeSet};

use cuestream_actors::store::Action;
use cuestream_actors::{EntryId, Epoch, ReadSource};

use super::index::{Delivery, HistoryIndex};
use super::{Invariant, Violations};
use crate::history::{Event, EventIndex, Outcome, Worker, get_key};

pub fn check(index: &HistoryIndex, violations: &mut Violations) {
    check_fences(index, violations);
    check_pauses(index, violations);
    check_repeats(index, violations);
    check_order(index, violations);
    for worker in index.deliveries.iter().map(|it| it.worker).collect::<BTreeSet<_>>() {
        if index.handler_config[&worker.instance].notices {
            check_notices(index, worker, violations);
        }
    }
}

pub fn check_view(index: &HistoryIndex, violations: &mut Violations) {
    check_fences(index, violations);
    check_pauses(index, violations);
    let mut reached = BTreeMap::new();
    for Delivery { worker, assignment, start, end, .. } in &index.deliveries {
        if let Some((Outcome::Ack, _)) = end {
            let id = index.assignments[assignment].assignment.id;
            let before = reached.insert(worker, id).unwrap_or(index.history.trimmed);
            let follows = index.published.iter().find(|next| **next > before) == Some(&id);
            let detail = format_args!("{worker:?} applied {id} after {before}, at {start}");
            violations.require(follows, Invariant::ViewIsComplete, detail);
        }
    }
}

fn check_fences(index: &HistoryIndex, violations: &mut Violations) {
    let mut started = BTreeSet::new();
    for Delivery { assignment, start, counts, .. } in &index.deliveries {
        let (assigned, selection) =
            (&index.assignments[assignment], index.get_selection(*assignment));
        let ((pending_key, selected_in), is_first) = (selection, started.insert(selection));
        let reader = &index.assignments[&index.selections[&selection]].assignment.member;
        for seek in index.iter_changes_since(selected_in) {
            let Some((_, receipt)) = seek.returned.filter(|(at, _)| at < start) else { continue };
            let is_void = seek.change.epoch > assigned.epoch && seek.replays(pending_key);
            // The started entries of a member are unknown unless it confirmed or left cleanly.
            let is_known = assigned.is_read
                || index.history.is_fault_free
                || receipt.confirmed.contains(reader);
            let is_dropped =
                is_first && is_known && (seek.skips(pending_key) || seek.replays(pending_key));
            let detail = format_args!(
                "{pending_key:?} started at {start}, after seek {}",
                seek.change.epoch
            );
            violations.require(!is_void && !is_dropped, Invariant::SeekIsAFence, detail);
        }
        if is_first && assigned.is_read && pending_key.0 == ReadSource::Source {
            let detail =
                format_args!("{pending_key:?} started at {start} with the counts {counts:?}");
            violations.require(*counts == (0, 1), Invariant::ReplayCountsFromOne, detail);
        }
    }
}

fn check_pauses(index: &HistoryIndex, violations: &mut Violations) {
    for pause in index.changes.iter().filter(|committed| committed.change.action == Action::Pause) {
        let Some((returned, _)) = pause.returned else { continue };
        let resume = index
            .iter_changes_since(pause.change.epoch)
            .find(|it| it.change.action == Action::Resume);
        let paused = returned..resume.map_or(EventIndex::MAX, |resume| resume.proposed);
        let start = index.deliveries.iter().map(|it| it.start).find(|at| paused.contains(at));
        let detail = format_args!("a start at {start:?}, in pause {}", pause.change.epoch);
        violations.require(start.is_none(), Invariant::PauseIsAFence, detail);
    }
}

/// Only a failure is followed by another attempt. After a fault, a new assignment may repeat one
/// too.
fn check_repeats(index: &HistoryIndex, violations: &mut Violations) {
    let mut ends = BTreeMap::new();
    for Delivery { assignment, start, end, .. } in &index.deliveries {
        let subject = (
            index.get_selection(*assignment),
            (!index.history.is_fault_free).then_some(assignment),
        );
        let is_due = match ends.insert(subject, (assignment, *end)) {
            // Its instance has stopped without settling it, and another has recovered it.
            Some((earlier, Some((Outcome::PublishInvalid, at)))) => {
                earlier != assignment && at < *start
            }
            Some((_, before)) => {
                before.is_some_and(|(outcome, at)| outcome == Outcome::Retry && at < *start)
            }
            None => true,
        };
        let detail = format_args!("{:?} started again at {start}", subject.0);
        violations.require(is_due, Invariant::NothingIsRepeated, detail);
    }
}

/// An instance starts entries in read order, and never runs one key on two workers at once.
fn check_order(index: &HistoryIndex, violations: &mut Violations) {
    let mut seen = BTreeSet::new();
    let mut reached: BTreeMap<_, (Epoch, EntryId)> = BTreeMap::new();
    let mut running: BTreeMap<_, &Delivery> = BTreeMap::new();
    // Where no order is guaranteed, the probes of an open circuit breaker skip ahead.
    let skipping_instances = BTreeSet::from_iter(index.iter_events().filter_map(|(_, event)| {
        let Event::CircuitBreakerOpened { instance } = event else { return None };
        let handler_config = index.handler_config[instance];
        (!handler_config.keyed && !handler_config.retries_in_place).then_some(*instance)
    }));
    for delivery @ Delivery { worker, assignment, start, .. } in &index.deliveries {
        let (assigned, handler_config) =
            (&index.assignments[assignment], index.handler_config[&worker.instance]);
        let ordering_key =
            (worker.instance, handler_config.keyed.then(|| get_key(assigned.assignment.id)));
        if !handler_config.keyed && handler_config.workers > 1 {
            continue;
        }
        let overlaps = running.insert(ordering_key, delivery).is_some_and(|before| {
            before.worker != *worker && before.end.is_none_or(|(_, at)| at > *start)
        });
        let position = (assigned.epoch, assigned.assignment.id);
        let counts = seen.insert(assignment)
            && assigned.is_read
            && assigned.assignment.pending_key.0 == ReadSource::Source;
        let is_regression = counts
            && !skipping_instances.contains(&worker.instance)
            && reached.insert(ordering_key, position).is_some_and(|before| before >= position);
        let detail = format_args!("{position:?} started out of order at {start}");
        violations.require(!overlaps && !is_regression, Invariant::InOrder, detail);
    }
}

fn check_notices(index: &HistoryIndex, subject: Worker, violations: &mut Violations) {
    let joined = index.iter_events().find_map(|(_, event)| match event {
        Event::Joined { instance, epoch } if *instance == subject.instance => Some(*epoch),
        _ => None,
    });
    let mut unnotified =
        index.iter_changes_since(joined.unwrap()).filter(|it| it.change.is_seek()).peekable();
    let (mut notified, mut tail) = (Epoch(0), EntryId::ZERO);
    let published_before = |event_index| {
        let events = index.iter_events().take(event_index);
        events.fold(
            EntryId::ZERO,
            |last, (_, it)| if let Event::Published(id) = it { *id } else { last },
        )
    };
    // A lower bound on the stream's last id at the last seek that the worker was notified of.
    let mut min_tail = EntryId::ZERO;
    for (at, event) in index.iter_events() {
        let is_ordered = match *event {
            Event::NotifiedOfSeek { worker, epoch } if worker == subject => {
                let seek = unnotified.next().filter(|seek| seek.change.epoch == epoch);
                min_tail = seek.map_or(EntryId::ZERO, |seek| published_before(seek.proposed));
                (notified, tail) = (epoch, EntryId::ZERO);
                seek.is_some()
            }
            Event::NotifiedCaughtUp { worker } if worker == subject => {
                tail = min_tail;
                true
            }
            Event::Started { worker, assignment, .. } if worker == subject => {
                let assigned = &index.assignments[&assignment];
                let is_early =
                    unnotified.peek().is_some_and(|seek| seek.change.epoch <= assigned.epoch);
                let is_late = assigned.epoch < notified || assigned.assignment.id <= tail;
                !(assigned.is_read
                    && assigned.assignment.pending_key.0 == ReadSource::Source
                    && (is_early || is_late))
            }
            _ => true,
        };
        let detail = format_args!("{event:?} is out of order at {at}");
        violations.require(is_ordered, Invariant::NoticesAreOrdered, detail);
    }
}
