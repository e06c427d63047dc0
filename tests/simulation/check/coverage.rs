//! Finds the effects of stressors in a history, so that no stressor can become a no-op unnoticed.

use std::collections::BTreeSet;

use crate::history::{Event, History, Outcome};

/// Evidence that a stressor had its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StressorEffect {
    UnsentSeekCancelled,
    AckedWhileWritesRejected,
    CircuitBreakerOpened,
    EntryFetched,
    InvalidFollowUpDeadLettered,
    UntrackedReadOfViewRecovered,
    UntrackedReadOfPrivateGroupRecovered,
}

impl StressorEffect {
    pub const COUNT: usize = 7;
}

pub fn find_stressor_effects(history: &History) -> BTreeSet<StressorEffect> {
    let (mut effects, mut senders) = (BTreeSet::new(), BTreeSet::new());
    let (mut rejected_instances, mut invalid_assignments) = (BTreeSet::new(), BTreeSet::new());
    for event in &history.events {
        match event {
            Event::Proposed { by, .. } => {
                senders.insert(by);
            }
            Event::Cancelled { request } if !senders.contains(&request.to_string()) => {
                effects.insert(StressorEffect::UnsentSeekCancelled);
            }
            Event::WriteRejected { instance } => {
                rejected_instances.insert(instance);
            }
            Event::WritesResumed => rejected_instances.clear(),
            Event::Ended { assignment, outcome: Outcome::PublishInvalid } => {
                invalid_assignments.insert(assignment);
            }
            Event::Settled { instance, acks, dead_lettered, .. } => {
                if rejected_instances.contains(instance) && !acks.is_empty() {
                    effects.insert(StressorEffect::AckedWhileWritesRejected);
                }
                if dead_lettered.iter().any(|assignment| invalid_assignments.contains(assignment)) {
                    effects.insert(StressorEffect::InvalidFollowUpDeadLettered);
                }
            }
            Event::CircuitBreakerOpened { .. } => {
                effects.insert(StressorEffect::CircuitBreakerOpened);
            }
            Event::UntrackedReadRecovered => {
                effects.insert(match history.view {
                    true => StressorEffect::UntrackedReadOfViewRecovered,
                    false => StressorEffect::UntrackedReadOfPrivateGroupRecovered,
                });
            }
            Event::Fetched => {
                effects.insert(StressorEffect::EntryFetched);
            }
            _ => {}
        }
    }
    effects
}
