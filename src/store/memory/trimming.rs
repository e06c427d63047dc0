//! Trimming a stream in memory, as `trim.lua` does.

use std::time::SystemTime;

use cuestream_actors::store::{Hold, TrimReply, TrimRequest};
use cuestream_actors::{EntryId, GroupId, TrimLimit};

use super::Data;
use super::group::Group;
use super::stream::Stream;

impl Group {
    fn get_hold(&self, id: GroupId) -> Option<Hold> {
        let is_abandoned =
            !self.members.is_empty() && self.members.values().all(|it| !it.is_live());
        let earlier =
            self.source.pending.keys().next().copied().into_iter().chain(self.retained_from);
        let from = match self.view && !(self.is_private && self.retained_from.is_some()) {
            true => EntryId::ZERO,
            false => earlier.fold(self.source.cursor.next(), EntryId::min),
        };
        (!(self.is_private && is_abandoned)).then(|| Hold {
            from,
            is_view: self.view || id.is_registration(),
            group: id,
        })
    }
}

fn select_limit(stream: &Stream, request: &TrimRequest, holds: &[Hold]) -> TrimLimit {
    let by_age = request
        .min_age
        .map(|age| SystemTime::now().checked_sub(age).map_or(EntryId::ZERO, EntryId::first_at));
    let keep_from =
        holds.iter().map(|hold| hold.from).chain(by_age).fold(request.keep_from, EntryId::min);
    let removable_count = stream.entries.range(..keep_from).count();
    TrimLimit::Length(request.min_entries.max((stream.entries.len() - removable_count) as u64))
}

impl Data {
    /// `None` if the stream does not exist.
    pub(super) fn trim(&mut self, key: &str, request: &TrimRequest) -> Option<TrimReply> {
        let topic = self.topics.get_mut(key)?;
        let groups = topic.groups.iter().filter(|_| !request.ignores_groups);
        let holds: Vec<_> =
            groups.filter_map(|(name, group)| group.get_hold(GroupId::new(key, name))).collect();
        let removed_count = topic.trim(select_limit(&topic.stream, request, &holds));
        Some(TrimReply { removed_count, last: topic.stream.last, holds })
    }
}
