//! Checks a history. It uses only externally observed events, and none of the product's logic.

mod changes;
mod coverage;
mod deliveries;
mod index;
mod settlements;

use super::history::History;
pub use coverage::{StressorEffect, find_stressor_effects};
use index::HistoryIndex;

/// A property that every history must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// Between two changes, the cursor selects each entry that it passes once.
    CursorSelectsEachEntryOnce,
    /// What the cursor selected is settled, unless a seek replays it or skips it unstarted.
    NothingIsLost,
    /// What is finished is not started again.
    NothingIsRepeated,
    /// One worker, or one key, sees the stream's order.
    InOrder,
    /// Nothing that a seek skipped or will replay starts after it has returned.
    SeekIsAFence,
    /// Nothing starts between a pause's return and the next resume.
    PauseIsAFence,
    /// A replayed entry is a new delivery.
    ReplayCountsFromOne,
    /// An ack is for the entry's current delivery, and is written with the copy that its outcome
    /// requires.
    SettlementIsJustified,
    /// A change is committed at most once, and as requested.
    ChangeIsAtomic,
    /// A seek is never sent after its future was dropped.
    CancelledSeekIsNotSent,
    /// A delivery's own position never skips, and never undoes a skip.
    OwnPositionOnlyRewinds,
    /// Missing history is reported, and a target beyond the stream is refused.
    SeekReportsHistory,
    /// Notices are ordered correctly among the deliveries.
    NoticesAreOrdered,
    /// Each actor of a view applies the stream from its start, once and in order.
    ViewIsComplete,
    /// Progress never depends on a block interval or a renewal, and never stops.
    NothingHangs,
}

#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

#[derive(Default)]
struct Violations(Vec<Violation>);

impl Violations {
    fn require(&mut self, is_satisfied: bool, invariant: Invariant, detail: std::fmt::Arguments) {
        if !is_satisfied {
            self.0.push(Violation { invariant, detail: detail.to_string() });
        }
    }
}

pub fn check(history: &History) -> Vec<Violation> {
    let (index, mut violations) = (HistoryIndex::new(history), Violations::default());
    if let Some(description) = &history.timed_out_on {
        violations.require(
            false,
            Invariant::NothingHangs,
            format_args!("timed out waiting for {description}"),
        );
    }
    changes::check_cancellations(&index, &mut violations);
    if history.view {
        deliveries::check_view(&index, &mut violations);
    } else {
        changes::check(&index, &mut violations);
        deliveries::check(&index, &mut violations);
        settlements::check(&index, &mut violations);
    }
    violations.0
}
