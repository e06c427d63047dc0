//! Proves from the stream that entries directly follow a checkpoint.
//!
//! The group's cursor proves nothing: the database may have been restored, or another client may
//! have moved the cursor or read from the group.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use cuestream_actors::store::{GroupState, IdRange, StreamInfo, StreamKind, scan};
use cuestream_actors::{EntryCopy, EntryId, GroupId, Record, Subscription};
use futures_util::{FutureExt, TryStreamExt};

use super::checkpoint::{Checkpoint, compute_checksum};
use super::failure::{Failure, run_with_timeout};

pub(super) struct ContinuityVerifier {
    subscription: Arc<Subscription>,
    /// The ids of the entries that are dead letters, with `pass_over_failures()`.
    passed_over: RefCell<BTreeSet<EntryId>>,
    /// The last dead letter that has been read into `passed_over`.
    last_dead_letter: Cell<EntryId>,
}

impl ContinuityVerifier {
    pub fn new(subscription: Arc<Subscription>) -> Self {
        Self { subscription, passed_over: RefCell::default(), last_dead_letter: Cell::default() }
    }

    pub async fn describe_group(&self, group: &GroupId) -> Result<GroupState, Failure> {
        let state = self.subscription.get_store().describe_group(group, None).await?;
        state.ok_or_else(|| Failure::Unavailable(format!("{group} does not exist")))
    }

    /// The checkpoint's `entry_count` at each of the ascending `ids`, up to the first that an
    /// unapplied entry precedes.
    ///
    /// Unless the checkpoint is locked, `group` must be a state from before it was read.
    pub async fn verify_entries(
        &self,
        checkpoint: &Checkpoint,
        ids: &[EntryId],
        group: Option<&GroupState>,
    ) -> Result<Vec<u64>, Failure> {
        let through = ids.last().map_or(checkpoint.last_id, |id| *id);
        let range = IdRange { after: checkpoint.last_id.previous(), through };
        let mut records = self.read_records(range, ids.len() + 1).await?;
        let removed_count = self.verify_checkpoint(checkpoint, records.first(), group).await?;

        let (mut entry_counts, mut entry_count) = (Vec::new(), checkpoint.entry_count);
        while let Some(after) = records.last().map(|record| record.id) {
            for record in records.iter().filter(|record| record.id > checkpoint.last_id) {
                // These were removed from the stream after they had been read.
                while ids[entry_counts.len()] < record.id {
                    entry_count += 1;
                    entry_counts.push(entry_count);
                }
                entry_count = entry_count.max(removed_count) + 1;
                if ids[entry_counts.len()] == record.id {
                    entry_counts.push(entry_count);
                } else if !self.may_skip(checkpoint, record).await? {
                    return Ok(entry_counts);
                }
            }
            let limit = (ids.len() - entry_counts.len()).max(records.len());
            records = self.read_records(IdRange { after, through }, limit).await?;
        }
        entry_counts.extend((entry_count + 1..).take(ids.len() - entry_counts.len()));
        Ok(entry_counts)
    }

    async fn read_records(&self, range: IdRange, limit: usize) -> Result<Vec<Record>, Failure> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let stream = StreamKind::Stream(self.subscription.get_group().stream().into());
        Ok(self.subscription.get_store().read_range(stream, range, limit).await?)
    }

    /// Fails if `checkpoint` is of another stream, or entries after it have been trimmed. Returns
    /// the number of removed entries if its own is one of them, and else 0.
    async fn verify_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        first_record: Option<&Record>,
        group: Option<&GroupState>,
    ) -> Result<u64, Failure> {
        let id = checkpoint.last_id;
        if let Some(record) = first_record.filter(|record| record.id == id) {
            let is_same_entry = compute_checksum(&record.fields) == checkpoint.entry_checksum;
            return if is_same_entry { Ok(0) } else { Err(report_other_stream(id)) };
        }
        let group = match group {
            Some(group) => group,
            None => &self.describe_group(self.subscription.get_group()).await?,
        };
        let stream = &group.stream;
        if group.group_token != checkpoint.group_token && id != EntryId::ZERO && id != stream.last {
            return Err(report_other_stream(id));
        }
        if stream.first.is_some_and(|first| first < id) {
            // It was deleted, or lost in a failover.
            return Ok(0);
        }
        let is_accepted = self.subscription.get_settings().accept_missing_history;
        if !is_accepted && !self.has_history(checkpoint, stream).await? {
            return Err(Failure::Inconsistent(format!(
                "entries after its checkpoint, {id}, {} been removed from the stream; restore a \
                 later backup of the database, or add accept_missing_history() to continue \
                 without them",
                if stream.removed_count.is_some() { "have" } else { "may have" }
            )));
        }
        Ok(stream.removed_count.unwrap_or(0))
    }

    /// Whether `stream` has every entry after `checkpoint`, other than those passed over.
    async fn has_history(
        &self,
        checkpoint: &Checkpoint,
        stream: &StreamInfo,
    ) -> Result<bool, Failure> {
        if has_entries_after(checkpoint.last_id, checkpoint.entry_count, stream) {
            return Ok(true);
        }
        let pass_over = self.subscription.get_settings().pass_over;
        let Some(removed_count) = stream.removed_count.filter(|_| pass_over) else {
            return Ok(false);
        };
        self.load_dead_letters(checkpoint).await?;
        let first = stream.first.unwrap_or(EntryId::MAX);
        let skipped_count = self.passed_over.borrow().range(..first).count() as u64;
        Ok(removed_count <= checkpoint.entry_count + skipped_count)
    }

    /// Whether `record` is another group's retry, or a dead letter that the user has opted to skip.
    async fn may_skip(&self, checkpoint: &Checkpoint, record: &Record) -> Result<bool, Failure> {
        let is_skippable = || {
            EntryCopy::parse(&record.fields).is_some()
                || self.passed_over.borrow().contains(&record.id)
        };
        if self.subscription.get_settings().pass_over && !is_skippable() {
            self.load_dead_letters(checkpoint).await?;
        }
        Ok(is_skippable())
    }

    /// Updates `passed_over` to the dead letters after `checkpoint`.
    async fn load_dead_letters(&self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let subscription = &self.subscription;
        let (limit, settled) =
            (subscription.get_settings().lease, subscription.wait_until_settled());
        run_with_timeout(Some(limit), "Redis has not stored a dead letter", settled.map(Ok))
            .await?;
        let dead_letters = StreamKind::Dead(subscription.get_group().clone());
        let range = IdRange { after: self.last_dead_letter.get(), ..IdRange::ALL };
        let mut chunks = pin!(scan::read_records(&**subscription.get_store(), dead_letters, range));
        while let Some(chunk) = chunks.try_next().await? {
            for record in chunk {
                let id = EntryCopy::parse(&record.fields).map(|copy| copy.id);
                self.passed_over.borrow_mut().extend(id.filter(|id| *id > checkpoint.last_id));
                self.last_dead_letter.set(record.id);
            }
        }
        self.passed_over.borrow_mut().retain(|id| *id > checkpoint.last_id);
        Ok(())
    }
}

/// Whether no trim of `stream` has passed `id`, which is that of its entry number `entry_count`.
pub(super) fn has_entries_after(id: EntryId, entry_count: u64, stream: &StreamInfo) -> bool {
    if id >= stream.last || stream.first.is_some_and(|first| first.previous() <= id) {
        return true;
    }
    match stream.removed_count {
        Some(removed_count) => removed_count <= entry_count,
        // Redis 6.2 does not count removals, so no stream can be proven to have its first entry.
        None => id == EntryId::ZERO && stream.first.is_some() && stream.trimmed != Some(true),
    }
}

fn report_other_stream(id: EntryId) -> Failure {
    Failure::Inconsistent(format!(
        "its checkpoint, {id}, belongs to an earlier stream under this key; to rebuild its tables \
         from this stream, seek to the beginning, which needs on_reset(..); to apply this stream on \
         top of them, set last_id to '0-0' and entry_count to 0 in its row of cuestream_checkpoints"
    ))
}
