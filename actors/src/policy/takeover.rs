//! Whose pending entries may be claimed, and which member owns an exclusive group.

use super::settings::Settings;
use crate::store::{GroupState, MemberStatus};
use crate::types::{EntryId, ReadSource};

/// After this many deliveries, an entry of an expired member is delivered in isolation.
pub(crate) const ISOLATE_AFTER: u32 = 3;

/// Pending entries that may be claimed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Orphan {
    pub read_source: ReadSource,
    /// The departed member that holds them, or `None` for all those that no member holds.
    pub holder: Option<(String, MemberStatus)>,
    /// The first id that has not been examined yet.
    pub next: EntryId,
    /// The last id to examine. Another library's consumers may never stop reading.
    pub last: EntryId,
}

impl Orphan {
    pub fn is_foreign(&self) -> bool {
        self.holder.is_none()
    }
}

/// The entries to recover. Those ahead of the cursor are left to the cursor.
pub(crate) fn find_orphans(group: &GroupState) -> Vec<Orphan> {
    let mut orphans: Vec<Orphan> = Vec::new();
    for consumer in &group.consumers {
        let (read_source, member) = (consumer.read_source, group.find_member(&consumer.name));
        let last = if read_source == ReadSource::Source { group.cursor } else { EntryId::MAX };
        let Some(next) = consumer.oldest.filter(|oldest| *oldest <= last) else { continue };
        let foreign =
            orphans.iter_mut().find(|other| other.is_foreign() && other.read_source == read_source);
        match (member, foreign) {
            (Some(member), _) if member.is_live() => {}
            (None, Some(foreign)) => foreign.next = foreign.next.min(next),
            _ => {
                let holder = member.map(|member| (member.name.clone(), member.status));
                orphans.push(Orphan { read_source, holder, next, last });
            }
        }
    }
    orphans
}

/// The index of the orphan to claim from next, and the last id to take before another has older
/// entries. Unless `is_ordered`, departed members come before other libraries.
pub(crate) fn select_claim(orphans: &[Orphan], is_ordered: bool) -> Option<(usize, EntryId)> {
    let is_merged = |orphan: &Orphan| is_ordered || !orphan.is_foreign();
    let candidates = orphans.iter().enumerate();
    let (index, first) = candidates
        .min_by_key(|(_, orphan)| (!is_merged(orphan), orphan.read_source, orphan.next))?;
    let later = orphans
        .iter()
        .filter(|other| other.read_source == first.read_source && other.next > first.next);
    let limits = later.filter(|other| is_merged(other)).map(|other| other.next.previous());
    Some((index, limits.fold(first.last, EntryId::min)))
}

/// Whether `member` should own its exclusive group.
///
/// Members sort alike in every partition, as their names begin with their instance's. So assigning
/// partitions by index needs no agreement beyond the member list.
pub(crate) fn is_assigned_owner(member: &str, settings: &Settings, group: &GroupState) -> bool {
    let Some(partition) = &settings.partition else { return settings.is_exclusive() };
    let mut names: Vec<&str> =
        group.iter_live_members().map(|member| member.name.as_str()).collect();
    names.sort_unstable();
    (partition.index as usize).checked_rem(names.len()).is_some_and(|index| names[index] == member)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::samples::create_id;

    #[test]
    fn departed_members_are_recovered_in_stream_order_and_before_other_libraries() {
        let create_orphan = |next, status: Option<MemberStatus>| Orphan {
            read_source: ReadSource::Source,
            holder: status.map(|status| ("member".into(), status)),
            next: create_id(next),
            last: create_id(100),
        };
        let orphans = [
            create_orphan(30, Some(MemberStatus::Lapsed)),
            create_orphan(1, None),
            create_orphan(10, Some(MemberStatus::Returned)),
        ];
        assert_eq!(select_claim(&orphans, false), Some((2, create_id(30).previous())));
        assert_eq!(select_claim(&orphans, true), Some((1, create_id(10).previous())));
    }
}
