//! The status of a group, as reported to operators.

use std::collections::BTreeMap;
use std::time::Duration;

use cuestream_actors::store::{GroupState, IdRange, MemberStatus, StoreResult, StreamKind, scan};
use cuestream_actors::{Epoch, GroupId, ReadSource};

use crate::EntryId;
use crate::store::Backend;

/// The status of a group. For a partitioned stream the counts are totals, the cursor is the
/// earliest, and the last id and the epoch are the latest. For a view, the cursor and the lag are
/// those of its slowest replica or, if none is running, of its oldest snapshot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its stream and name.
    pub id: GroupId,
    /// The last id that it has read.
    pub cursor: EntryId,
    /// The stream's oldest entry.
    pub first: Option<EntryId>,
    /// The stream's last id.
    pub last: EntryId,
    /// How many entries the stream has.
    pub length: u64,
    /// How many entries it has not read, if they were counted.
    pub lag: Option<u64>,
    /// The oldest entry that is pending or unread, and its age by the server's clock.
    pub oldest_unhandled: Option<(EntryId, Duration)>,
    /// How many entries it has read and not settled.
    pub pending: u64,
    /// How many retries are waiting or in flight.
    pub retries: u64,
    /// How many dead letters it has.
    pub dead_letters: u64,
    /// Whether it is paused; for a partitioned stream, whether any partition is.
    pub paused: bool,
    /// Whether it feeds a view.
    pub view: bool,
    /// Whether it feeds a SQL projection.
    pub projection: bool,
    /// How many seeks, pauses and resumes it has had.
    pub epoch: Epoch,
    /// Its live members, departed ones that still hold entries, and other libraries' consumers.
    pub consumers: Vec<ConsumerInfo>,
    /// Each partition, if the stream has any.
    pub partitions: Vec<GroupInfo>,
}

impl GroupInfo {
    /// Its partitions, or itself if the stream has none.
    pub fn parts(&self) -> &[Self] {
        if self.partitions.is_empty() { std::slice::from_ref(self) } else { &self.partitions }
    }
}

/// One consumer of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name. The empty name represents pending entries that have no consumer, and for all
    /// consumers of other libraries if the group has more than 1,000.
    pub name: String,
    /// How long its lease has left, if it is a live member.
    pub lease: Option<Duration>,
    /// Whether it is another library's, which ignores seeks and pauses.
    pub foreign: bool,
    /// Whether it owns an exclusive group or a partition.
    pub owner: bool,
    /// How many entries and retries it holds.
    pub pending: u64,
}

pub(super) async fn describe_group(
    backend: &dyn Backend,
    id: &GroupId,
    group: GroupState,
    budget: Option<u64>,
) -> StoreResult<GroupInfo> {
    let unread = IdRange { after: group.cursor, through: group.stream.last };
    let lag = scan::count_records(backend, id.stream(), &group.stream, unread, budget).await?;
    let unfinished =
        IdRange { after: group.get_first_unfinished().previous(), through: EntryId::MAX };
    let oldest =
        backend.read_range(StreamKind::Stream(id.stream().into()), unfinished, 1).await?.pop();
    let age = |id: EntryId| group.now.duration_since(id.time()).unwrap_or_default();

    let mut pending_counts: BTreeMap<&str, u64> =
        group.iter_live_members().map(|member| (&*member.name, 0)).collect();
    for consumer in &group.consumers {
        if consumer.pending > 0 || group.find_member(&consumer.name).is_none() {
            *pending_counts.entry(&consumer.name).or_default() += consumer.pending;
        }
    }
    let consumer = |(name, pending): (&str, u64)| {
        let status = group.find_member(name).map(|member| member.status);
        let lease =
            if let Some(MemberStatus::Live(remaining)) = status { Some(remaining) } else { None };
        let owner = lease.is_some() && group.owner.as_deref() == Some(name);
        ConsumerInfo { name: name.into(), lease, foreign: status.is_none(), owner, pending }
    };
    let source =
        group.consumers.iter().filter(|consumer| consumer.read_source == ReadSource::Source);
    Ok(GroupInfo {
        id: id.clone(),
        cursor: group.cursor,
        first: group.stream.first,
        last: group.stream.last,
        length: group.stream.length,
        lag,
        oldest_unhandled: oldest.map(|record| (record.id, age(record.id))),
        pending: source.map(|consumer| consumer.pending).sum(),
        retries: group.delayed + group.due,
        dead_letters: group.dead,
        paused: group.paused,
        view: group.view || id.is_registration(),
        projection: group.projection.is_some(),
        epoch: group.epoch_token.epoch,
        consumers: pending_counts.into_iter().map(consumer).collect(),
        partitions: Vec::new(),
    })
}

/// Aggregates the groups that the name of `id` stands for on one key. `replicas` must not be empty.
pub(super) fn aggregate_replicas(id: &GroupId, replicas: &[GroupInfo]) -> GroupInfo {
    let slowest = replicas.iter().min_by_key(|replica| replica.cursor).unwrap_or(&replicas[0]);
    let id = GroupId::new(slowest.id.stream(), id.name());
    let total = aggregate_partitions(&id, replicas.to_vec());
    GroupInfo { length: slowest.length, lag: slowest.lag, partitions: Vec::new(), ..total }
}

/// Aggregates `parts`, which must not be empty.
pub(super) fn aggregate_partitions(id: &GroupId, parts: Vec<GroupInfo>) -> GroupInfo {
    let mut total = GroupInfo { id: id.clone(), ..parts[0].clone() };
    for part in &parts[1..] {
        total.cursor = total.cursor.min(part.cursor);
        total.first = total.first.into_iter().chain(part.first).min();
        total.last = total.last.max(part.last);
        total.length += part.length;
        total.lag = total.lag.zip(part.lag).map(|(sum, lag)| sum + lag);
        total.oldest_unhandled =
            total.oldest_unhandled.into_iter().chain(part.oldest_unhandled).min();
        total.pending += part.pending;
        total.retries += part.retries;
        total.dead_letters += part.dead_letters;
        total.paused |= part.paused;
        total.view |= part.view;
        total.projection |= part.projection;
        total.epoch = total.epoch.max(part.epoch);
        for consumer in &part.consumers {
            match total.consumers.iter_mut().find(|known| known.name == consumer.name) {
                Some(known) => {
                    known.pending += consumer.pending;
                    known.owner |= consumer.owner;
                }
                None => total.consumers.push(consumer.clone()),
            }
        }
    }
    if parts[0].id != *id {
        total.partitions = parts;
    }
    total
}
