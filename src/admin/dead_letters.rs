//! Listing, redriving and purging a group's dead letters.

use std::collections::HashMap;
use std::time::SystemTime;

use cuestream_actors::store::{EntryMove, IdRange, StreamKind, scan};
use cuestream_actors::{AckHistory, EntryCopy, Epoch, GroupId, Record};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, future};

use super::Group;
use crate::{EntryId, EntryRange, Error, RawEntry, Result};

/// Maximum number of dead letters in one atomic step.
const MAX_BATCH_LEN: usize = 256;
/// Approximate maximum size of the dead letters in one atomic step.
const MAX_BATCH_BYTES: usize = 512 << 10;

/// An entry that was undecodable, rejected or out of attempts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id that it was published under.
    pub id: EntryId,
    /// Its id among the dead letters, whose timestamp is when it was dead-lettered.
    pub letter_id: EntryId,
    /// Its group; for a partitioned stream, with the partition's key.
    pub group: GroupId,
    /// How many attempts failed.
    pub attempts: u32,
    /// The cause of the last failure.
    pub cause: String,
    /// Its fields, as they were published.
    pub entry: RawEntry,
    /// Whether a later replay has delivered its entry again, or is going to. A redrive leaves it out.
    pub is_replayed: bool,
    epoch: Epoch,
}

impl DeadLetter {
    fn from_record(group: &GroupId, history: &AckHistory, record: Record) -> Self {
        let (id, attempts, epoch, cause, fields) = match EntryCopy::parse(&record.fields) {
            Some(copy) => (copy.id, copy.attempts, copy.epoch, copy.cause, copy.fields),
            None => {
                (record.id, 0, Epoch(u64::MAX), "written by another program".into(), record.fields)
            }
        };
        Self {
            id,
            letter_id: record.id,
            group: group.clone(),
            attempts,
            cause,
            entry: RawEntry(fields),
            is_replayed: history.is_replayed_since(id, epoch),
            epoch,
        }
    }
}

/// Selects dead letters. Start from [`all`](Self::all); every condition must match.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadLetterFilter {
    ids: Option<Vec<EntryId>>,
    time_range: EntryRange,
    cause: String,
    limit: Option<u64>,
}

impl DeadLetterFilter {
    /// Every dead letter.
    pub fn all() -> Self {
        Self { ids: None, time_range: EntryRange::all(), cause: String::new(), limit: None }
    }

    /// Those that were published under one of these ids.
    pub fn ids(self, ids: impl IntoIterator<Item = EntryId>) -> Self {
        let mut ids: Vec<_> = ids.into_iter().collect();
        ids.sort_unstable();
        Self { ids: Some(ids), ..self }
    }

    /// Those that became dead letters at or after `time`.
    pub fn since(self, time: impl Into<SystemTime>) -> Self {
        Self { time_range: self.time_range.since(time), ..self }
    }

    /// Those that became dead letters before `time`.
    pub fn until(self, time: impl Into<SystemTime>) -> Self {
        Self { time_range: self.time_range.until(time), ..self }
    }

    /// Those whose cause contains `text`, in any letter case.
    pub fn cause(self, text: impl AsRef<str>) -> Self {
        Self { cause: text.as_ref().to_lowercase(), ..self }
    }

    /// Only the first `count` that match.
    pub fn limit(self, count: u64) -> Self {
        Self { limit: Some(count), ..self }
    }

    fn matches(&self, letter: &DeadLetter) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.binary_search(&letter.id).is_ok())
            && (self.cause.is_empty() || letter.cause.to_lowercase().contains(&self.cause))
    }
}

/// A selection of a group's dead letters; see [`Group::dead_letters`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadLetters {
    group: Group,
    filter: DeadLetterFilter,
    /// The last selected dead letter of each partition, once `as_of_now` has fixed it.
    through: Option<HashMap<GroupId, EntryId>>,
}

impl DeadLetters {
    /// Excludes later dead letters, so that a count and a later action cover the same ones.
    pub async fn as_of_now(self) -> Result<Self> {
        let partitions = self.group.describe_partitions(None).await?.into_iter();
        Ok(Self {
            through: Some(
                partitions.map(|(id, group_state)| (id, group_state.last_dead)).collect(),
            ),
            ..self
        })
    }

    /// Lists them, oldest first, partition by partition. Any that arrive meanwhile are excluded,
    /// so that a redriven entry which fails again is not listed twice.
    pub fn list(&self) -> BoxStream<'_, Result<DeadLetter>> {
        let partitions = self.group.describe_partitions(Some(Epoch(0))).map_ok(move |states| {
            stream::iter(states).flat_map(move |(id, group_state)| {
                let id_range = self.filter.time_range.0;
                let fixed = self.through.as_ref().and_then(|through| through.get(&id).copied());
                let through = id_range.through.min(fixed.unwrap_or(group_state.last_dead));
                let id_range = IdRange { through, ..id_range };
                let chunks = scan::read_records(
                    &*self.group.backend,
                    StreamKind::Dead(id.clone()),
                    id_range,
                );
                let records = chunks.map_ok(|chunk| stream::iter(chunk).map(Ok)).try_flatten();
                let history = AckHistory::new(&group_state);
                records.map(move |record| {
                    Ok(DeadLetter::from_record(&id, &history, record.map_err(Error::store(&id))?))
                })
            })
        });
        let letters = partitions
            .try_flatten_stream()
            .try_filter(|letter| future::ready(self.filter.matches(letter)));
        letters.take(self.filter.limit.map_or(usize::MAX, |limit| limit as usize)).boxed()
    }

    /// Lists them into a `Vec`.
    pub async fn collect(&self) -> Result<Vec<DeadLetter>> {
        self.list().try_collect().await
    }

    /// Redelivers them to this group only, with the same ids and new attempts, and counts them.
    /// Those that a replay has [delivered again](DeadLetter::is_replayed) stay dead letters.
    /// Each moves in one atomic step, so this is safe to interrupt and to repeat.
    pub async fn redrive(&self) -> Result<u64> {
        self.apply_in_batches(|letters| async move { self.group.redrive(&letters).await }).await
    }

    /// Deletes them permanently, and counts them.
    pub async fn purge(&self) -> Result<u64> {
        self.apply_in_batches(|letters| async move { self.group.purge(&letters).await }).await
    }

    /// Lists them in batches of up to `max_len`, or fewer where more would block the server. Pass
    /// each to [`Group::redrive`] or [`Group::purge`] to apply your own rate limit.
    pub fn steps(&self, max_len: usize) -> BoxStream<'_, Result<Vec<DeadLetter>>> {
        let batches = stream::try_unfold(self.list().fuse(), move |mut letters| async move {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < max_len.clamp(1, MAX_BATCH_LEN) && bytes < MAX_BATCH_BYTES {
                let Some(letter) = letters.try_next().await? else { break };
                bytes += letter.entry.0.packed().len();
                batch.push(letter);
            }
            Ok((!batch.is_empty()).then_some((batch, letters)))
        });
        batches.boxed()
    }

    /// With an `AsyncFn`, the compiler could not prove the future `Send`.
    async fn apply_in_batches<F: Future<Output = Result<u64>>>(
        &self,
        apply: impl Fn(Vec<DeadLetter>) -> F,
    ) -> Result<u64> {
        // The empty batch surfaces a refusal even if no dead letter is selected.
        let (mut batches, mut total) = (self.steps(MAX_BATCH_LEN), apply(Vec::new()).await?);
        while let Some(batch) = batches.try_next().await? {
            total += apply(batch).await?;
        }
        Ok(total)
    }
}

impl Group {
    /// The dead letters that `filter` selects.
    pub fn dead_letters(&self, filter: DeadLetterFilter) -> DeadLetters {
        DeadLetters { group: self.clone(), filter, through: None }
    }

    /// Redelivers these dead letters to the group, and counts those that still existed. Those whose
    /// entries a later replay has delivered again are left out.
    /// If one belongs to another group, it fails and changes nothing.
    pub async fn redrive(&self, letters: &[DeadLetter]) -> Result<u64> {
        let partitions = self.describe_partitions(Some(Epoch(0))).await?;
        if partitions.iter().any(|(_, state)| state.view || state.projection.is_some()) {
            let fix = "it feeds a view or a projection, which takes entries only in order; seek to the \
                 beginning instead";
            return Err(Error::Invalid(format!("{}: {fix}", self.id())));
        }
        self.check_ownership(letters).await?;
        let histories: HashMap<_, _> =
            partitions.iter().map(|(id, state)| (id, AckHistory::new(state))).collect();
        let is_due = |letter: &&DeadLetter| {
            histories
                .get(&letter.group)
                .is_none_or(|it| !it.is_replayed_since(letter.id, letter.epoch))
        };
        self.move_letters(&Vec::from_iter(letters.iter().filter(is_due).cloned()), |letter| {
            let group_state = partitions.iter().find(|(id, _)| *id == letter.group);
            let copy = EntryCopy {
                id: letter.id,
                attempts: 0,
                epoch: group_state
                    .map_or(Epoch(0), |(_, group_state)| group_state.epoch_token.epoch),
                group: letter.group.name().into(),
                cause: letter.cause.clone(),
                fields: letter.entry.0.clone(),
            };
            EntryMove::Redrive(letter.letter_id, copy.encode())
        })
        .await
    }

    /// Deletes these dead letters permanently, and counts those that still existed.
    /// If one belongs to another group, it fails and changes nothing.
    pub async fn purge(&self, letters: &[DeadLetter]) -> Result<u64> {
        self.check_ownership(letters).await?;
        self.move_letters(letters, |letter| EntryMove::Purge(letter.letter_id)).await
    }

    /// Fails unless each of `letters` belongs to this group or to one of its partitions.
    async fn check_ownership(&self, letters: &[DeadLetter]) -> Result<()> {
        let id = self.id();
        if letters.iter().all(|letter| letter.group == *id) {
            return Ok(());
        }
        let own_groups = self.describe_partitions(None).await?;
        match letters.iter().find(|letter| own_groups.iter().all(|(own, _)| *own != letter.group)) {
            None => Ok(()),
            Some(letter) => Err(Error::Invalid(format!(
                "{id}: dead letter {} belongs to {}, so nothing has changed; use that group's handle",
                letter.id, letter.group
            ))),
        }
    }

    async fn move_letters(
        &self,
        letters: &[DeadLetter],
        build_move: impl Fn(&DeadLetter) -> EntryMove,
    ) -> Result<u64> {
        let mut total = 0;
        for run in
            letters.chunk_by(|a, b| a.group == b.group).flat_map(|run| run.chunks(MAX_BATCH_LEN))
        {
            let (group, moves): (_, Vec<_>) =
                (&run[0].group, run.iter().map(&build_move).collect());
            total += self.backend.move_entries(group, &moves).await.map_err(Error::store(group))?;
        }
        Ok(total)
    }
}
