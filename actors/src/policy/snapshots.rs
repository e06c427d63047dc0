//! When a view saves a snapshot, which snapshots it may use, and which are kept.

use std::time::Duration;

use crate::store::{Catalog, Registration};
use crate::types::{History, IdRange, SnapshotInfo};

/// By default, saves are this many times as far apart as the last one took.
pub(crate) const INTERVAL_PER_SAVE_TIME: u32 = 20;
const MIN_DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

/// When a view saves snapshots, and how many it keeps.
///
/// By default one replica saves at a time, at most every 10 s and for at most 5% of the time, and
/// only if there are new entries. A view also saves at a clean shutdown, and on catching up if it
/// has no snapshot. The newest two are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SnapshotPolicy {
    pub(crate) entry_count: Option<u64>,
    pub(crate) interval: Option<Duration>,
    pub(crate) kept_count: usize,
    pub(crate) rollback_window: Duration,
    pub(crate) max_bytes: u64,
}

impl Default for SnapshotPolicy {
    fn default() -> Self {
        Self {
            entry_count: None,
            interval: None,
            kept_count: 2,
            rollback_window: Duration::from_hours(7 * 24),
            max_bytes: 4 << 30,
        }
    }
}

impl SnapshotPolicy {
    /// Saves once `count` entries have followed the newest snapshot, instead of by the default rule.
    pub fn every_entries(self, count: u64) -> Self {
        Self { entry_count: Some(count), ..self }
    }

    /// Saves this long after the newest snapshot if there are new entries, instead of by the default
    /// rule. With [`every_entries`](Self::every_entries), whichever comes first applies.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// How many snapshots of this `VERSION` are kept, from 1 to 100. Default: 2.
    pub fn keep(self, count: usize) -> Self {
        Self { kept_count: count, ..self }
    }

    /// How long the snapshots of another `VERSION`, and the entries after them, are kept once this
    /// one has saved. Default: 7 days.
    pub fn rollback_window(self, window: Duration) -> Self {
        Self { rollback_window: window, ..self }
    }

    /// A state that is larger as MessagePack is not saved. Default and maximum: 4 GiB.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: bytes, ..self }
    }

    /// The time until a view that has new entries saves. `None` if only more entries make it due.
    pub(crate) fn get_delay(&self, backlog: SaveBacklog) -> Option<Duration> {
        let interval = match (self.entry_count, self.interval, backlog.last_save_time) {
            (Some(count), ..) if backlog.entry_count >= count => Duration::ZERO,
            (Some(_), interval, _) | (_, interval @ Some(_), _) => interval?,
            (None, None, None) if backlog.is_caught_up => Duration::ZERO,
            (None, None, time) => {
                MIN_DEFAULT_INTERVAL.max(time.unwrap_or_default() * INTERVAL_PER_SAVE_TIME)
            }
        };
        Some(interval.saturating_sub(backlog.age))
    }

    /// Adds `saved` to `catalog`, and removes the snapshots that are no longer kept.
    pub(crate) fn add_snapshot(&self, catalog: &mut Catalog, saved: SnapshotInfo) {
        let (id, version) = (saved.id, saved.version);
        for other in catalog.snapshots.iter_mut().filter(|other| other.version != version) {
            other.superseded_by.get_or_insert(id);
        }
        catalog.snapshots.retain(|snapshot| !snapshot.is_damaged);
        catalog.snapshots.push(saved);
        let mut newer_count = catalog.snapshots.iter().filter(|it| it.version == version).count();
        catalog.snapshots.retain(|snapshot| {
            newer_count -= usize::from(snapshot.version == version);
            snapshot.version != version || newer_count < self.kept_count
        });
    }

    /// Whether a view of `version` that has a snapshot removes `snapshot` at the time `now_millis`.
    pub(crate) fn is_expired(
        &self,
        snapshot: &SnapshotInfo,
        version: u32,
        now_millis: u64,
    ) -> bool {
        let age =
            snapshot.superseded_by.map(|id| Duration::from_millis(now_millis.saturating_sub(id)));
        snapshot.version != version && age.is_some_and(|age| age >= self.rollback_window)
    }
}

/// What a view has applied since its newest usable snapshot, or since its start if it has none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SaveBacklog {
    pub entry_count: u64,
    pub age: Duration,
    /// How long that snapshot took to save.
    pub last_save_time: Option<Duration>,
    pub is_caught_up: bool,
}

/// Why a state from `snapshot` would not equal a replay, whatever its chunks hold. `sources` has
/// the key and the registration of each source.
pub(crate) fn find_defect(
    snapshot: &SnapshotInfo,
    sources: &[(&str, &Registration)],
    accepts_missing_history: bool,
) -> Option<String> {
    if snapshot.is_damaged {
        return Some("it is damaged".into());
    }
    if snapshot.is_partial && !accepts_missing_history {
        return Some("the view that saved it had missed entries".into());
    }
    if let Some(key) = snapshot.positions.keys().find(|key| sources.iter().all(|(it, _)| it != key))
    {
        return Some(format!("it includes stream {key:?}, which is no longer a source"));
    }
    sources.iter().find_map(|(key, Registration { group_state, catalog, .. })| {
        let (stream, after) = (&group_state.stream, snapshot.get_position(key));
        if snapshot.positions.contains_key(*key) && !catalog.contains(snapshot.id) {
            Some(format!("it is of an earlier stream under the key {key:?}"))
        } else if after > stream.last {
            Some(format!("it is ahead of stream {key:?}"))
        } else {
            let is_missing =
                stream.get_history(IdRange { after, ..IdRange::ALL }) == History::Missing;
            (is_missing && !accepts_missing_history)
                .then(|| format!("entries after it have been removed from stream {key:?}"))
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn the_default_policy_saves_for_at_most_a_twentieth_of_the_time(
            save_millis in 0..10_000_000u64, age_millis in 0..100_000_000u64, entry_count: u64,
        ) {
            let (save_time, age) = (Duration::from_millis(save_millis), Duration::from_millis(age_millis));
            let backlog = SaveBacklog { entry_count, age, last_save_time: Some(save_time), is_caught_up: true };
            let delay = SnapshotPolicy::default().get_delay(backlog).unwrap();
            prop_assert!(age + delay >= 20 * save_time && age + delay >= Duration::from_secs(10));
        }

        #[test]
        fn each_version_keeps_its_newest_snapshots(
            versions in proptest::collection::vec(1..4u32, 1..30), kept_count in 1..4usize,
        ) {
            let (policy, mut catalog) = (SnapshotPolicy::default().keep(kept_count), Catalog::default());
            for (id, version) in (0..).zip(&versions) {
                policy.add_snapshot(&mut catalog, SnapshotInfo { id, version: *version, ..SnapshotInfo::default() });
            }
            for version in 1..4 {
                let saved = (0..versions.len() as u64).rev().filter(|id| versions[*id as usize] == version);
                let kept = catalog.snapshots.iter().rev().filter(|it| it.version == version).map(|it| it.id);
                prop_assert!(kept.eq(saved.take(kept_count)));
            }
        }
    }
}
