//! A group's throughput between two samples, from counting only the entries between them.

use cuestream::{EntryId, EntryRange, GroupInfo, RedisBroker};

use crate::error::CliResult;

/// The number of entries in the key of `part` with ids in the range (`after`, `through`].
pub async fn count_between(
    broker: &RedisBroker,
    part: &GroupInfo,
    after: EntryId,
    through: EntryId,
) -> CliResult<u64> {
    if after >= through {
        return Ok(0);
    }
    let range = EntryRange::all().from(after.next()).through(through);
    Ok(broker.stream(part.id.stream()).count(range).await?)
}

pub struct Throughput {
    pub added: u64,
    /// Unknown across a seek, which moves the cursor without reading.
    pub read: Option<u64>,
}

impl Throughput {
    /// Also fills in the lag of `now`, so that a long backlog is counted once and not for each
    /// sample.
    pub async fn measure(
        broker: &RedisBroker,
        before: &GroupInfo,
        now: &mut GroupInfo,
    ) -> CliResult<Self> {
        if now.partitions.is_empty() {
            return Self::measure_partition(broker, before, now).await;
        }
        let mut total = Self { added: 0, read: Some(0) };
        for (before, now) in before.partitions.iter().zip(&mut now.partitions) {
            let part = Self::measure_partition(broker, before, now).await?;
            total.added += part.added;
            total.read = total.read.zip(part.read).map(|(sum, read)| sum + read);
        }
        now.lag = now.partitions.iter().map(|part| part.lag).sum();
        Ok(total)
    }

    async fn measure_partition(
        broker: &RedisBroker,
        before: &GroupInfo,
        now: &mut GroupInfo,
    ) -> CliResult<Self> {
        let added = count_between(broker, now, before.last, now.last).await?;
        let read = match now.epoch == before.epoch && now.cursor >= before.cursor {
            true => Some(count_between(broker, now, before.cursor, now.cursor).await?),
            false => None,
        };
        // The previous lag is valid if no entry was removed, or only entries that had been read.
        let is_trimmed_behind_cursor =
            now.first != before.first && now.first.is_some_and(|first| first <= before.cursor);
        let is_lag_valid = now.length == before.length + added || is_trimmed_behind_cursor;
        let previous_lag = before.lag.zip(read).filter(|_| is_lag_valid);
        now.lag = match now
            .lag
            .or(previous_lag.and_then(|(lag, read)| (lag + added).checked_sub(read)))
        {
            None => Some(count_between(broker, now, now.cursor, now.last).await?),
            known => known,
        };
        Ok(Self { added, read })
    }
}
