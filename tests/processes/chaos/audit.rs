//! Checks the journal of a chaos run against the group's history, dead letters and follow-ups.

use std::collections::HashMap;
use std::ops::Range;

use cuestream::{Action, Change, DeadLetterFilter};

use super::{CANCELLED, FOLLOW_UP_EVERY, WORKERS};
use crate::child::{FOLLOW_UPS, STREAM, is_rejected};
use crate::environment::TestEnvironment;
use crate::journal::{Record, Step};

/// The final states of the entries. The first three counts add up to all entries.
#[derive(Debug, Default)]
pub struct Summary {
    handled: u64,
    dead_lettered: u64,
    skipped: u64,
    /// The dead letters that the handler did not reject.
    dead_lettered_after_crashes: u64,
    /// Redeliveries of handled entries that no seek requested.
    repeats: u64,
    follow_ups: u64,
}

/// The observations of one entry.
#[derive(Clone, Copy, Debug, Default)]
struct EntryStats {
    handled: u32,
    /// The journal offset at which it was last handled.
    last_handled_offset: Option<usize>,
    dead_letters: u32,
    follow_ups: u32,
    replays: u32,
    /// The journal offset at which the last seek that replayed it began.
    replay_offset: usize,
    /// Whether a seek may have skipped it, and none has replayed it since.
    skipped: bool,
}

pub async fn check(
    environment: &TestEnvironment,
    entries: u64,
    pauses: &[Range<usize>],
) -> Summary {
    assert_eq!(environment.server.query::<u64>(&["XLEN", STREAM]), entries);
    let records = environment.journal.read().0;
    pauses.iter().for_each(|pause| check_pause(&records[pause.clone()]));

    let mut all_stats = vec![EntryStats::default(); entries as usize + 1];
    for (at, record) in records.iter().enumerate().filter(|(_, it)| it.step == Step::Handled) {
        let stats = &mut all_stats[record.entry as usize];
        (stats.handled, stats.last_handled_offset) = (stats.handled + 1, Some(at));
    }
    for letter in environment.group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap() {
        let entry = letter.id.millis();
        assert!(is_rejected(entry) || letter.cause.contains("died"), "{letter:?}");
        all_stats[entry as usize].dead_letters += 1;
    }
    for entry in environment.server.numbers_in(FOLLOW_UPS) {
        all_stats[entry as usize].follow_ups += 1;
    }
    let history = environment.group.history().await.unwrap();
    assert_eq!(history[0].1.epoch.0, 1, "the history is too short for so many faults");
    let seeks = Vec::from_iter(history.iter().map(|(_, it)| it).filter(|change| change.is_seek()));
    assert!(seeks.iter().all(|seek| seek.by != CANCELLED), "a cancelled seek ran: {seeks:?}");
    seeks.iter().for_each(|seek| apply(seek, &mut all_stats));

    let mut summary = Summary::default();
    for (entry, stats) in (0..).zip(all_stats).skip(1) {
        if let Some(fault) = stats.find_violation(entry) {
            let near = |seek: &&&Change| seek.to.millis().abs_diff(entry) < 10_000;
            let seeks = Vec::from_iter(seeks.iter().filter(near));
            panic!("entry {entry} {fault}: {stats:?}, after {seeks:?}");
        }
        summary.add(entry, &stats);
    }
    assert!(
        summary.skipped < entries / 2,
        "too many entries were skipped for a useful check: {summary:?}"
    );
    summary
}

/// A delivery that had passed the delivery gate may be recorded late, but at most one per worker.
fn check_pause(during: &[Record]) {
    let mut starts = HashMap::<u16, usize>::new();
    for record in during.iter().filter(|record| record.step == Step::Started) {
        *starts.entry(record.instance).or_default() += 1;
    }
    assert!(starts.values().all(|count| *count <= WORKERS), "starts in a pause: {starts:?}");
}

fn apply(seek: &Change, all_stats: &mut [EntryStats]) {
    let (from, to) = (seek.from.millis() as usize, seek.to.millis() as usize);
    for stats in all_stats.iter_mut().take(from + 1).skip(to + 1) {
        stats.replays += 1;
        (stats.replay_offset, stats.skipped) = (seek.by.parse().unwrap(), false);
    }
    // The cursor delivers every entry after the target, even if it was skipped before.
    all_stats[to + 1..].iter_mut().for_each(|stats| stats.skipped = false);
    if let Action::Seek { rewind_only: false, .. } = seek.action {
        let first = seek.dropped.map_or(from + 1, |id| (from + 1).min(id.millis() as usize));
        all_stats.iter_mut().take(to + 1).skip(first).for_each(|stats| stats.skipped = true);
    }
}

impl EntryStats {
    fn find_violation(&self, entry: u64) -> Option<&'static str> {
        let is_exempt = self.skipped || self.dead_letters > 0;
        let has_follow_up = entry.is_multiple_of(FOLLOW_UP_EVERY);
        let faults = [
            (!is_exempt && self.handled == 0, "was lost"),
            (!is_exempt && self.last_handled_offset < Some(self.replay_offset), "was not replayed"),
            (!is_exempt && has_follow_up && self.follow_ups == 0, "lost its follow-up"),
            (self.follow_ups + self.dead_letters > 1 + self.replays, "was settled too often"),
        ];
        faults.into_iter().find_map(|(found, fault)| found.then_some(fault))
    }
}

impl Summary {
    fn add(&mut self, entry: u64, stats: &EntryStats) {
        match stats {
            EntryStats { dead_letters: 1.., .. } => self.dead_lettered += 1,
            EntryStats { handled: 1.., .. } => self.handled += 1,
            _ => self.skipped += 1,
        }
        self.dead_lettered_after_crashes +=
            u64::from(stats.dead_letters > 0 && !is_rejected(entry));
        self.repeats += u64::from(stats.handled.saturating_sub(1 + stats.replays));
        self.follow_ups += u64::from(stats.follow_ups);
    }
}
