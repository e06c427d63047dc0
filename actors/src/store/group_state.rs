//! A snapshot of a group's state in the store.

use std::time::{Duration, SystemTime};

use crate::types::{Change, EntryId, Epoch, EpochToken, History, IdRange, ReadSource, Token};

/// A snapshot of a group's state in the store.
#[derive(Clone, Debug)]
pub struct GroupState {
    /// The server's clock.
    pub now: SystemTime,
    /// The latest change.
    pub epoch_token: EpochToken,
    /// Differs once the group has been recreated.
    pub group_token: Token,
    /// Whether deliveries are paused.
    pub paused: bool,
    /// Whether the member that joined last feeds a view.
    pub view: bool,
    /// Set if the member that joined last feeds a SQL projection.
    pub projection: Option<ProjectionKind>,
    /// Increases with each seek that resets the projection. It is 0 before the first.
    pub reset_generation: u64,
    /// The member that may read, if the group is exclusive.
    pub owner: Option<String>,
    /// The last id that the cursor has passed.
    pub cursor: EntryId,
    /// The number of entries ever added up to the cursor, if the server knows it.
    pub entries_read: Option<u64>,
    /// The id through which seeks have skipped, and the epoch of the last that did.
    pub skipped: Option<(EntryId, Epoch)>,
    /// The cursor and the epoch at which it was created, unless the first release created it.
    pub start: Option<(EntryId, Epoch)>,
    /// The furthest cursor from which a seek has moved it.
    pub replay_end: EntryId,
    /// Whether it has published a follow-up.
    pub has_follow_ups: bool,
    /// The source stream.
    pub stream: StreamInfo,
    /// cuestream's members, live and departed.
    pub members: Vec<Member>,
    /// The consumers of the source and retry streams, of any library. Pending entries that have no
    /// consumer, or whose consumers are too many to list, appear under the empty name.
    pub consumers: Vec<Consumer>,
    /// How many retries are not due yet.
    pub delayed: u64,
    /// The time until the first delayed retry is due.
    pub next_due: Option<Duration>,
    /// How many retries are due.
    pub due: u64,
    /// How many dead letters there are.
    pub dead: u64,
    /// The id of the last dead letter. Joins and renewals may omit it.
    pub last_dead: EntryId,
    /// Whether there are records of purged dead letters.
    pub has_purged: bool,
    /// The requested changes, oldest first.
    pub changes: Vec<Change>,
    /// How many unread entries have been trimmed. A join or renewal reports each once.
    pub lost: u64,
    /// Whether unread entries may have been trimmed that the server cannot count. A join or
    /// renewal reports each occurrence once.
    pub has_unknown_loss: bool,
    /// Whether any unread entry has been trimmed since the last seek.
    pub has_missed_entries: bool,
}

impl GroupState {
    /// The record of the member called `name`.
    pub fn find_member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// The members that hold a lease.
    pub fn iter_live_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_live())
    }

    /// Whether a live member owns the group.
    pub fn has_owner(&self) -> bool {
        self.iter_live_members().any(|member| self.owner.as_ref() == Some(&member.name))
    }

    /// The seeks among the listed changes, oldest first.
    pub fn iter_seeks(&self) -> impl DoubleEndedIterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_seek())
    }

    /// The listed change that has `token`.
    pub fn find_change(&self, token: &Token) -> Option<&Change> {
        self.changes.iter().find(|change| change.token == *token)
    }

    /// The first id that is pending or unread.
    pub fn get_first_unfinished(&self) -> EntryId {
        let source =
            self.consumers.iter().filter(|consumer| consumer.read_source == ReadSource::Source);
        source.filter_map(|consumer| consumer.oldest).fold(self.cursor.next(), EntryId::min)
    }
}

/// Whether a projection can be reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProjectionKind {
    /// It has no `on_reset`.
    AppendOnly,
    /// It has `on_reset`.
    Resettable,
}

/// The cursor after a seek to `target`, given the current `cursor` and the stream's `last` id.
pub fn clamp_target(target: EntryId, rewind_only: bool, cursor: EntryId, last: EntryId) -> EntryId {
    target.min(if rewind_only { cursor.min(last) } else { last })
}

/// Whether two consumer names are incarnations of one subscription in one instance.
pub fn is_same_subscription(name: &str, other: &str) -> bool {
    name.split('.').next() == other.split('.').next()
}

/// The length and id range of a stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamInfo {
    /// Its oldest entry.
    pub first: Option<EntryId>,
    /// The last id that it assigned, even if that entry is gone.
    pub last: EntryId,
    /// The number of entries.
    pub length: u64,
    /// Whether any entry has been removed, if that is known.
    pub trimmed: Option<bool>,
    /// How many entries have been removed, from Redis 7.0 on.
    pub removed_count: Option<u64>,
    /// The greatest id that `XDEL` has removed, from Redis 7.0 on.
    pub max_deleted: Option<EntryId>,
}

impl StreamInfo {
    /// Whether the stream still has every entry of `range`.
    pub fn get_history(&self, range: IdRange) -> History {
        if range.is_empty() || range.after >= self.last {
            return History::Whole;
        }
        let after_trims = match self.trimmed {
            _ if self.first.is_some_and(|first| range.after >= first.previous()) => History::Whole,
            Some(false) => History::Whole,
            None if self.first.is_some() => History::Unknown,
            Some(true) | None => History::Missing,
        };
        // Only the greatest deleted id is known, so one beyond the range may hide others in it.
        let after_deletions = match self.max_deleted {
            Some(id) if id <= range.after => History::Whole,
            Some(id) if id <= range.through => History::Missing,
            _ => History::Unknown,
        };
        after_trims.max(after_deletions)
    }
}

/// One incarnation of one subscription.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its consumer name.
    pub name: String,
    /// Its lease status.
    pub status: MemberStatus,
    /// The last epoch that it has fully applied.
    pub confirmed: Epoch,
    /// The number of its last settlement that was applied.
    pub last_batch: u64,
    /// Whether it feeds a view.
    pub view: bool,
    /// Whether it feeds a view whose state cannot be reset.
    pub refuses_seeks: bool,
    /// Whether it reads new entries, with its circuit breaker closed.
    pub is_healthy: bool,
    /// As in its last renewal.
    pub idle_in: Option<Epoch>,
    /// Whether it runs the first release.
    pub is_first_release: bool,
}

impl Member {
    /// How long its lease has left, if it holds one.
    pub fn get_remaining_lease(&self) -> Option<Duration> {
        if let MemberStatus::Live(remaining) = self.status { Some(remaining) } else { None }
    }

    /// Whether it holds a lease.
    pub fn is_live(&self) -> bool {
        self.get_remaining_lease().is_some()
    }

    pub(crate) fn has_same_subscription(&self, name: &str) -> bool {
        is_same_subscription(&self.name, name)
    }
}

/// Whether a member is live, and what is known of its pending entries if not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberStatus {
    /// Its lease has this long left.
    Live(Duration),
    /// It stopped renewing. Any of its entries may have crashed it.
    Lapsed,
    /// It retired itself. Any of its entries may have been started.
    Left,
    /// It retired itself, and none of its entries was started, so a seek may skip them.
    Returned,
}

/// A consumer in Redis's sense.
#[derive(Clone, Debug)]
pub struct Consumer {
    /// Its name.
    pub name: String,
    /// Which stream it reads.
    pub read_source: ReadSource,
    /// How many entries it holds.
    pub pending: u64,
    /// The first of those.
    pub oldest: Option<EntryId>,
}
