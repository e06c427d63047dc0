//! Which entries a group had acked before a seek brought them back, from its log.

use std::collections::BTreeMap;

use crate::store::GroupState;
use crate::types::{Change, EntryId, Epoch, IdRange};

/// For each acked entry, the epoch at which the cursor's last pass over it began.
#[derive(Clone, Debug, Default)]
pub struct AckHistory {
    /// Disjoint ranges, by their last id: the id before the range, and the epoch.
    ranges: BTreeMap<EntryId, (EntryId, Epoch)>,
    /// The cursor and the epoch at which the current pass began, if they are known.
    pass: Option<(EntryId, Epoch)>,
    suppresses_follow_ups: bool,
}

impl AckHistory {
    /// From a group's state with its whole log.
    pub fn new(group: &GroupState) -> Self {
        let first_epoch =
            group.changes.first().map_or(group.epoch_token.epoch, |first| first.epoch.previous());
        // Seeks that the log no longer has may have skipped entries.
        let pass = group.start.filter(|(_, epoch)| *epoch >= first_epoch);
        let mut history = Self { pass, ..Self::default() };
        let created_in = group.start.map_or(Epoch(0), |(_, epoch)| epoch);
        group
            .iter_seeks()
            .filter(|seek| seek.epoch > created_in)
            .for_each(|seek| history.record_seek(seek));
        history
    }

    pub(crate) fn record_seek(&mut self, seek: &Change) {
        let record = &seek.replay;
        if let Some(((start, epoch), first_unacked)) =
            self.pass.replace((seek.to, seek.epoch)).zip(record.first_unacked)
        {
            let prefix = (start, seek.from.min(first_unacked.previous()));
            for (after, through) in record.acked_ranges.iter().copied().chain([prefix]) {
                self.insert(IdRange { after: after.max(start), through }, epoch);
            }
        }
        self.suppresses_follow_ups =
            record.publishes_follow_ups.map_or(self.suppresses_follow_ups, |it| !it);
    }

    fn insert(&mut self, range: IdRange, epoch: Epoch) {
        if range.is_empty() {
            return;
        }
        let overlapping = self
            .ranges
            .range(range.after.next()..)
            .take_while(|(_, (after, _))| *after < range.through);
        for (through, (after, older_epoch)) in
            Vec::from_iter(overlapping.map(|(through, rest)| (*through, *rest)))
        {
            self.ranges.remove(&through);
            self.ranges
                .extend((after < range.after).then_some((range.after, (after, older_epoch))));
            self.ranges.extend(
                (through > range.through).then_some((through, (range.through, older_epoch))),
            );
        }
        self.ranges.insert(range.through, (range.after, epoch));
    }

    /// The epoch at which the last pass that acked `id` began, among those that a seek has ended.
    #[inline]
    pub(crate) fn find_pass(&self, id: EntryId) -> Option<Epoch> {
        self.ranges
            .range(id..)
            .next()
            .filter(|(_, (after, _))| *after < id)
            .map(|(_, (_, epoch))| *epoch)
    }

    /// Whether a replay that began after `epoch` has delivered `id`, or is going to.
    pub fn is_replayed_since(&self, id: EntryId, epoch: Epoch) -> bool {
        let current = self.pass.filter(|(start, _)| *start < id).map(|(_, epoch)| epoch);
        current.max(self.find_pass(id)).is_some_and(|pass_epoch| pass_epoch > epoch)
    }

    #[inline]
    pub(crate) fn suppresses_follow_ups(&self) -> bool {
        self.suppresses_follow_ups
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::samples::{create_group_state, create_id, create_seek};

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        /// Each step acks some entries, reads some more, and seeks.
        #[test]
        fn an_entry_has_the_last_pass_that_acked_it(steps in proptest::collection::vec((0..20u64, 0..4u64, 0..40u64), 0..12)) {
            let mut group = GroupState { start: Some((EntryId::ZERO, Epoch(0))), ..create_group_state() };
            let (mut expected, mut cursor) = (BTreeMap::new(), 0);
            for (epoch, (acked_count, pending_count, target)) in (0..).zip(steps) {
                expected.extend((cursor + 1..=cursor + acked_count).map(|number| (number, Epoch(epoch))));
                let mut seek = create_seek(epoch + 1, cursor + acked_count + pending_count, target, false);
                seek.replay.first_unacked = Some(if pending_count > 0 { create_id(cursor + acked_count + 1) } else { EntryId::MAX });
                group.changes.push(seek);
                cursor = target;
            }
            let history = AckHistory::new(&group);
            for number in 1..70 {
                prop_assert_eq!(history.find_pass(create_id(number)), expected.get(&number).copied());
            }
        }
    }
}
