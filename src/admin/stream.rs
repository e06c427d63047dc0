//! A stream, read without a group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuestream_actors::store::{IdRange, StoreError, StreamInfo, StreamKind, scan};
use cuestream_actors::{GroupId, Record, partition, runtime};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};

use crate::store::{Backend, Tail};
use crate::{EntryId, EntryRange, Error, RawEntry, Result};

/// How long a tail keeps reconnecting during an outage or a failover.
const TAIL_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

/// A stream, to read or trim. Reading here touches no group.
///
/// For a partitioned stream, everything covers all partitions.
#[derive(Clone)]
pub struct Stream {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) key: String,
}

/// An entry as stored in its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamEntry {
    /// The key that holds it: the stream's, or a partition's.
    pub key: Arc<str>,
    /// Its id.
    pub id: EntryId,
    /// Its fields.
    pub entry: RawEntry,
}

impl Stream {
    pub(crate) fn new(backend: Arc<dyn Backend>, key: String) -> Self {
        Self { backend, key }
    }

    pub(super) fn map_error(&self) -> impl Fn(StoreError) -> Error + use<> {
        let subject = format!("stream {:?}", self.key);
        move |cause| Error::store(&subject)(cause)
    }

    /// The keys that hold it, each with its stream info if it exists. Fails if none does.
    pub(super) async fn describe_keys(&self) -> Result<Vec<(Arc<str>, Option<StreamInfo>)>> {
        let mut parts = Vec::new();
        for key in
            partition::list_keys(&*self.backend, &self.key).await.map_err(self.map_error())?
        {
            parts.push((
                key.as_str().into(),
                self.backend.describe_stream(&key).await.map_err(self.map_error())?,
            ));
        }
        let exists = parts.iter().any(|(_, stream_info)| stream_info.is_some());
        exists.then_some(parts).ok_or_else(|| Error::NoSuchStream(self.key.clone()))
    }

    pub(super) async fn describe_existing_keys(
        &self,
    ) -> Result<impl Iterator<Item = (Arc<str>, StreamInfo)> + use<>> {
        Ok(self
            .describe_keys()
            .await?
            .into_iter()
            .filter_map(|(key, stream_info)| Some((key, stream_info?))))
    }

    /// How many partitions it has, if it is partitioned.
    pub async fn partitions(&self) -> Result<Option<u32>> {
        self.backend.get_partition_count(&self.key, None).await.map_err(self.map_error())
    }

    /// The names of its groups, in order. A view is listed once, whatever its number of replicas.
    pub async fn groups(&self) -> Result<Vec<String>> {
        let mut names = std::collections::BTreeSet::new();
        for (key, _) in self.describe_existing_keys().await? {
            let groups = self.backend.list_groups(&key).await.map_err(self.map_error())?;
            // A group under the view's own name would hide it.
            let get_view = |group: &GroupId| {
                group.to_declared().filter(|view| {
                    groups.contains(&view.to_registration()) && !groups.contains(view)
                })
            };
            names.extend(
                groups
                    .iter()
                    .map(|group| get_view(group).as_ref().unwrap_or(group).name().to_owned()),
            );
        }
        Ok(names.into_iter().collect())
    }

    /// How many entries are within `range`.
    pub async fn count(&self, range: EntryRange) -> Result<u64> {
        let mut total = 0;
        for (key, stream_info) in self.describe_existing_keys().await? {
            let count =
                scan::count_records(&*self.backend, &key, &stream_info, range.0, None).await;
            total += count.map_err(self.map_error())?.unwrap_or(0);
        }
        Ok(total)
    }

    /// The entries that are within `range` now: in order, partition by partition.
    pub fn entries(&self, range: EntryRange) -> BoxStream<'_, Result<StreamEntry>> {
        let part = move |(key, stream_info): (Arc<str>, StreamInfo)| {
            let id_range = IdRange { through: range.0.through.min(stream_info.last), ..range.0 };
            self.flatten_chunks(
                key.clone(),
                scan::read_records(&*self.backend, StreamKind::Stream(key), id_range),
            )
        };
        self.describe_existing_keys()
            .map_ok(move |parts| stream::iter(parts).flat_map(part))
            .try_flatten_stream()
            .boxed()
    }

    /// The entries after the id `after`, or from now on with `None`, as they arrive. It continues
    /// through a failover, and fails once Redis has been unreachable for 30 s.
    pub async fn tail(&self, after: Option<EntryId>) -> Result<BoxStream<'_, Result<StreamEntry>>> {
        let mut tails = Vec::new();
        for (key, stream_info) in self.describe_keys().await? {
            let tail = self.backend.open_tail(&key).await.map_err(self.map_error())?;
            let after = after.unwrap_or(stream_info.unwrap_or_default().last);
            let start = (key.clone(), tail, after, scan::FIRST_CHUNK_LEN);
            let chunks =
                stream::try_unfold(start, move |(key, mut tail, after, limit)| async move {
                    let chunk = self.read_tail(&key, &mut tail, after, limit).await?;
                    let after = chunk.last().map_or(after, |record| record.id);
                    let bytes = chunk.iter().map(|record| record.fields.packed().len()).sum();
                    let limit = scan::get_next_chunk_len(chunk.len(), bytes);
                    Ok(Some((chunk, (key, tail, after, limit))))
                });
            tails.push(self.flatten_chunks(key, chunks).boxed());
        }
        Ok(stream::select_all(tails).boxed())
    }

    /// One read of a tail, on a new connection if necessary.
    async fn read_tail(
        &self,
        key: &str,
        tail: &mut Box<dyn Tail>,
        after: EntryId,
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let started_at = Instant::now();
        loop {
            let mut error = match tail.after(after, limit).await {
                Ok(chunk) => return Ok(chunk),
                Err(error) => error,
            };
            *tail = loop {
                if matches!(error, StoreError::Misconfigured(_))
                    || started_at.elapsed() > TAIL_RETRY_TIMEOUT
                {
                    return Err(error);
                }
                // The caller's executor may have no timers.
                runtime::shared().run(async { tokio::time::sleep(RECONNECT_INTERVAL).await }).await;
                match self.backend.open_tail(key).await {
                    Ok(reopened) => break reopened,
                    Err(next) => error = next,
                }
            };
        }
    }

    fn flatten_chunks<S: futures_util::Stream<Item = Result<Vec<Record>, StoreError>>>(
        &self,
        key: Arc<str>,
        chunks: S,
    ) -> impl futures_util::Stream<Item = Result<StreamEntry>> + use<S> {
        let records = chunks
            .map_err(self.map_error())
            .map_ok(|chunk| stream::iter(chunk).map(Ok))
            .try_flatten();
        records.map_ok(move |Record { id, fields }| StreamEntry {
            key: key.clone(),
            id,
            entry: RawEntry(fields),
        })
    }

    /// Deletes the stream with its groups, their retries and their dead letters. A subscription
    /// that is still running recreates its group.
    pub async fn delete(&self) -> Result<()> {
        for (key, _) in self.describe_keys().await? {
            for group in self.backend.list_groups(&key).await.map_err(self.map_error())? {
                self.backend.destroy_group(&group).await.map_err(self.map_error())?;
            }
            self.backend.delete_stream(&key).await.map_err(self.map_error())?;
        }
        self.backend.delete_stream(&self.key).await.map_err(self.map_error())
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stream").field(&self.key).finish()
    }
}
