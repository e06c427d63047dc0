//! The messages that a group's cursor actor takes, and its replies.

use actix::Message;
use serde::Serialize;

use crate::types::{Action, Change, EntryId, Epoch, History, RedisGroupPosition, Result, Token};

/// Moves the group's cursor. The reply comes once no instance can start a delivery that the old
/// cursor selected and the seek skipped or will replay.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<SeekReceipt>")]
#[must_use = "send it to a cursor"]
pub struct Seek {
    pub(crate) target: SeekTarget,
    pub(crate) clear: bool,
    pub(crate) by: Option<String>,
    pub(crate) publishes_follow_ups: bool,
    /// Set on a member's own seek, which is applied once however often it is sent.
    pub(crate) member_token: Option<Token>,
    /// The last id that matters for the seek's [`History`].
    pub(crate) range_end: Option<EntryId>,
    /// Whether it aligns the cursor with a view's or a projection's state, which it then cannot break.
    pub(crate) is_internal: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum SeekTarget {
    Position(RedisGroupPosition),
    Undo(Option<Epoch>),
    /// Reverts the seek with this token, in the partitions that it moved.
    UndoChange(Token),
}

impl Seek {
    fn new(target: SeekTarget) -> Self {
        Self {
            target,
            clear: false,
            by: None,
            publishes_follow_ups: true,
            member_token: None,
            range_end: None,
            is_internal: false,
        }
    }

    /// A seek to `position`.
    pub fn to(position: RedisGroupPosition) -> Self {
        Self::new(SeekTarget::Position(position))
    }

    /// Reverts the seek that raised the group to `epoch`, or with `None` the latest seek.
    ///
    /// After a skip, the group returns to the earliest entry that was skipped. After a rewind,
    /// the rest of the replay is cancelled. The replay continues if instances may have started
    /// entries that follow it, or still hold earlier ones that a rewind-only seek left to them.
    ///
    /// For a partitioned stream, `epoch` is the first partition's, as in the receipt, and only
    /// the partitions which that seek moved go back.
    pub fn undo(epoch: impl Into<Option<Epoch>>) -> Self {
        Self::new(SeekTarget::Undo(epoch.into()))
    }

    /// As [`undo`](Self::undo), for a seek from the group's history or from [`SeekPlan::undone`].
    pub fn undo_change(seek: &Change) -> Self {
        Self::new(SeekTarget::UndoChange(seek.token.clone()))
    }

    pub(crate) fn internal(position: RedisGroupPosition) -> Self {
        Self { is_internal: true, ..Self::to(position) }
    }

    pub(crate) fn with_member_token(self, token: Token, range_end: Option<EntryId>) -> Self {
        Self { member_token: Some(token), range_end, ..self }
    }

    /// Also clears what the seek skips or will replay, and would otherwise still be delivered:
    /// entries pending with departed consumers are acked, and waiting retries become dead letters.
    /// Pause the group first if none may be delivered while the seek is in progress.
    pub fn clearing(self) -> Self {
        Self { clear: true, ..self }
    }

    /// Makes the entries for which `keys::IsReplay` is true publish no follow-ups, on every instance,
    /// until another seek that is not a handler's to its own position. Their commands still run.
    pub fn without_follow_ups(self) -> Self {
        Self { publishes_follow_ups: false, ..self }
    }

    /// The requester's name for the group's history. Default: this process.
    pub fn by(self, name: impl Into<String>) -> Self {
        Self { by: Some(name.into()), ..self }
    }

    /// Whether its target is one entry, which only one partition has.
    #[doc(hidden)]
    pub fn targets_entry_id(&self) -> bool {
        matches!(self.target, SeekTarget::Position(position) if position.targets_entry_id())
    }

    /// A request to compute what this seek would do, without applying it.
    pub fn dry_run(self) -> DryRun {
        DryRun(self)
    }
}

impl From<RedisGroupPosition> for Seek {
    fn from(position: RedisGroupPosition) -> Self {
        Self::to(position)
    }
}

/// A request to compute what a seek would do; see [`Seek::dry_run`].
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<SeekPlan>")]
pub struct DryRun(pub(crate) Seek);

/// Stops every instance from starting deliveries, until [`Resume`]. It persists across restarts, and
/// discards nothing. The reply comes once no instance can start another.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "Result<SeekReceipt>")]
pub struct Pause;

/// Ends a [`Pause`].
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "Result<SeekReceipt>")]
pub struct Resume;

/// What a seek, pause or resume did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeekReceipt {
    /// The change as the group's history has it, with its epoch and the old and new cursor.
    pub change: Change,
    /// The members that applied it.
    pub confirmed: Vec<String>,
    /// The members that lost their lease first. All that they held is recovered, skipped or not.
    pub lapsed: Vec<String>,
    /// How many pending entries and waiting retries [`Seek::clearing`] cleared, excluding those
    /// that live members held.
    pub cleared: u64,
    /// For a partitioned stream, each partition's receipt, in order. `change` is then the first
    /// partition's, and the other fields are totals.
    pub partitions: Vec<SeekReceipt>,
}

impl SeekReceipt {
    /// Whether the stream still had every entry after the target.
    pub fn history(&self) -> History {
        let history = match self.change.action {
            Action::Seek { history, .. } => history,
            Action::Pause | Action::Resume => History::Whole,
        };
        self.partitions.iter().map(Self::history).fold(history, History::max)
    }
}

/// What a seek would do, if the group did not change meanwhile. For a partitioned stream the counts
/// are totals, and the cursors are the earliest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SeekPlan {
    /// The cursor now.
    pub from: EntryId,
    /// The cursor afterwards.
    pub to: EntryId,
    /// How many entries would be delivered again.
    pub replayed: u64,
    /// How many unread entries would be skipped.
    pub skipped: u64,
    /// How many entries before the target have been read by an instance, and are not settled.
    /// Those that it has not started would be skipped too.
    pub prefetched: u64,
    /// How many waiting retries are for entries that the seek replays or leaves behind.
    pub retries: u64,
    /// How many dead letters are for such entries.
    pub dead_letters: u64,
    /// Whether the stream still has every entry after the target.
    pub history: History,
    /// Whether it would empty a projection's tables with `on_reset`.
    pub resets_projection: bool,
    /// Whether the group has published follow-ups, which a replay publishes again unless the seek
    /// is [`without_follow_ups`](Seek::without_follow_ups).
    pub has_follow_ups: bool,
    /// How many snapshots of a view it would discard.
    pub snapshots: u64,
    /// For an undo, the seek that it would revert.
    #[serde(skip)]
    pub undone: Option<Change>,
}
