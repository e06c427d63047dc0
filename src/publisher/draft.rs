//! An entry that is about to be published.

use std::sync::Arc;

use cuestream_actors::{Cause, Fields, MAX_SCRIPT_FIELDS, OutgoingEntry, TrimLimit};
use futures_util::future::BoxFuture;

use super::error::{PublishError, wrap_error};
use super::writer::{RoutedEntry, StreamWriter};
use crate::codec::entry::with_header;
use crate::codec::trace;
use crate::store::NewEntry;
use crate::stream::Source;
use crate::{EntryId, FollowUp, Headers};

/// The stable hash that routes keys to partitions.
pub(super) fn hash_key(key: &[u8]) -> u32 {
    crc32fast::hash(key)
}

/// How the partition of an entry is selected.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Hash(u32),
    Partition(u32),
}

/// An encoded entry. Await it to publish it, which gives its id.
#[must_use = "nothing is published until this is awaited"]
pub struct Draft {
    pub(super) writer: Arc<StreamWriter>,
    pub(super) entry: UnroutedEntry,
}

pub(super) struct UnroutedEntry {
    pub fields: Result<Fields, Cause>,
    pub id: Option<EntryId>,
    pub route: Option<Route>,
    pub retention: Option<TrimLimit>,
    /// The fields of the entry whose trace this one continues.
    pub trace_parent: Option<Fields>,
}

impl Draft {
    /// Sets a header.
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        if let Ok(fields) = &mut self.entry.fields {
            *fields = with_header(fields, name.as_ref(), value.as_ref());
        }
        self
    }

    /// Gives the entry this id, which must be above the stream's last.
    pub fn id(mut self, id: EntryId) -> Self {
        self.entry.id = Some(id);
        self
    }

    /// Routes the entry on a partitioned stream. Its partition is the CRC-32 (IEEE, as in zlib) of
    /// `key`, modulo the number of partitions.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.entry.route = Some(Route::Hash(hash_key(key.as_ref())));
        self
    }

    /// Names the partition instead, from zero, as when copying an entry whose key is not known.
    pub fn partition(mut self, index: u32) -> Self {
        self.entry.route = Some(Route::Partition(index));
        self
    }

    /// Continues the trace of the entry that has these headers. A draft that is made while a
    /// function or an actor's `handle` runs does so by itself; one made in a future that the
    /// handler has spawned or returned, or for a batch, needs this.
    ///
    /// ```
    /// # use cuestream::prelude::*;
    /// # use futures_util::TryStreamExt;
    /// # #[tokio::main] async fn main() -> cuestream::Result<()> {
    /// # let broker = RedisBroker::in_memory();
    /// let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    /// let cause = RawEntry::from_iter([("h:traceparent", parent)]).headers();
    /// broker.publisher("receipts").publish(&7).caused_by(&cause).await?;
    ///
    /// let written = broker.stream("receipts").entries(EntryRange::all()).try_next().await?;
    /// assert_eq!(written.unwrap().entry.headers().get("traceparent"), Some(parent));
    /// # Ok(()) }
    /// ```
    pub fn caused_by(mut self, headers: &Headers) -> Self {
        self.entry.trace_parent = Some(headers.0.clone());
        self
    }

    /// Makes it an entry to publish with an ack, on the broker of the app that handles that; see
    /// [`HandlerOutcome::ack_and_publish`](crate::HandlerOutcome::ack_and_publish).
    pub fn follow_up(self) -> Result<FollowUp, PublishError> {
        let Self { writer, entry } = self;
        let reject = |cause: Cause| PublishError::unsent(&writer.source.key, 1, cause);
        let RoutedEntry { partition, entry: NewEntry { id, fields, cap } } =
            entry.select_partition(&writer.source).map_err(reject)?;
        // A script cannot roll back what it wrote before a command that fails.
        if id.is_some() || fields.iter().nth(MAX_SCRIPT_FIELDS).is_some() {
            return Err(reject(
                format!("a follow-up has no id of its own, and at most {MAX_SCRIPT_FIELDS} fields")
                    .into(),
            ));
        }
        let stream = writer.queues[partition].key.clone();
        let partitioning = (writer.logical_key.clone(), writer.source.partitions);
        Ok(FollowUp(OutgoingEntry { stream, fields, cap, partitioning }))
    }

    /// Routes it for a batch of `writer`.
    pub(super) fn route_in_batch(self, writer: &Arc<StreamWriter>) -> Result<RoutedEntry, Cause> {
        if !Arc::ptr_eq(&self.writer, writer) && self.writer.source.key != writer.source.key {
            return Err(format!("it was drafted for stream {:?}", self.writer.source.key).into());
        }
        self.entry.select_partition(&writer.source)
    }
}

impl UnroutedEntry {
    #[inline(always)]
    pub fn select_partition(self, source: &Source) -> Result<RoutedEntry, Cause> {
        let mut fields = self.fields?;
        source.validate().map_err(wrap_error)?;
        if fields.packed().is_empty() {
            return Err("an entry needs at least one field".into());
        }
        if let Some(parent) = &self.trace_parent {
            trace::propagate_context(parent, &mut fields);
        }
        let partition = match (source.partitions, self.route) {
            (None, _) => 0,
            (Some(count), Some(Route::Hash(hash_key))) => (hash_key % count) as usize,
            (Some(count), Some(Route::Partition(index))) if index < count => index as usize,
            (Some(count), Some(Route::Partition(index))) => {
                return Err(
                    format!("it has {count} partitions, so none is numbered {index}").into()
                );
            }
            (Some(_), None) => {
                return Err("the stream is partitioned; add .key(..) or partition_by(..)".into());
            }
        };
        Ok(RoutedEntry { partition, entry: NewEntry { id: self.id, fields, cap: self.retention } })
    }
}

impl IntoFuture for Draft {
    type Output = Result<EntryId, PublishError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { writer, entry } = self;
        let routed = entry.select_partition(&writer.source);
        Box::pin(async move { writer.send_entry(routed).await })
    }
}

impl std::fmt::Debug for Draft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Draft").field("stream", &self.writer.source.key).finish_non_exhaustive()
    }
}
