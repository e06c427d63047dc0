//! Adding entries to a stream.

mod draft;
mod error;
mod queue;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use draft::Draft;
pub use error::{PublishError, Written};

use cuestream_actors::{Cause, TrimLimit};

use crate::codec::Encode;
use crate::codec::trace;
use crate::store::Backend;
use crate::{EntryId, RedisStream};
use writer::StreamWriter;

type RoutingKey<T> = dyn Fn(&T) -> u32 + Send + Sync;

/// Publishes values of `T` to one stream. Cheap to clone.
///
/// Concurrent publishes share round trips. Nothing is ever sent twice: a publish that fails
/// [says](PublishError::may_have_been_written) whether the entry may be in the stream.
///
/// ```
/// # use cuestream::prelude::*;
/// # #[tokio::main] async fn main() -> cuestream::Result<()> {
/// let alerts = RedisBroker::in_memory().publisher::<String>("alerts").max_len(100_000);
/// let id = alerts.publish(&"disk full".into()).header("origin", "db-1").await?;
/// # assert!(id > EntryId::ZERO); Ok(()) }
/// ```
#[must_use]
pub struct Publisher<T> {
    writer: Arc<StreamWriter>,
    codec: Arc<dyn Encode<T>>,
    retention: Option<TrimLimit>,
    routing: Option<Arc<RoutingKey<T>>>,
}

impl<T> Publisher<T> {
    pub(crate) fn new(backend: Arc<dyn Backend>, stream: RedisStream<impl Encode<T>>) -> Self {
        let writer = Arc::new(StreamWriter::new(backend, stream.source));
        Self { writer, codec: Arc::new(stream.codec), retention: None, routing: None }
    }

    /// Trims the stream to about this many entries, or each partition. It removes entries whether
    /// or not groups have read them; [`Stream::trim`](crate::Stream::trim) checks.
    pub fn max_len(self, entries: u64) -> Self {
        Self { retention: Some(TrimLimit::Length(entries)), ..self }
    }

    /// Trims entries older than about `age`, by the server's clock, instead of by length.
    ///
    /// The clock is read with `TIME`. If the user's ACL forbids that, it is read from the ids of
    /// earlier publishes, so the first publish on a connection trims nothing.
    pub fn max_age(self, age: Duration) -> Self {
        Self { retention: Some(TrimLimit::Age(age)), ..self }
    }

    /// How to find each value's key, on a partitioned stream; see [`Draft::key`].
    pub fn partition_by<K: AsRef<[u8]>>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        Self { routing: Some(Arc::new(move |value| draft::hash_key(key(value).as_ref()))), ..self }
    }
}

impl<T: 'static> Publisher<T> {
    /// Encodes `value`. Await the draft to publish it, or make it a follow-up.
    pub fn publish(&self, value: &T) -> Draft {
        Draft { writer: self.writer.clone(), entry: self.encode_value(value) }
    }

    #[inline(always)]
    fn encode_value(&self, value: &T) -> draft::UnroutedEntry {
        let encoded = self.codec.encode_entry(value, self.writer.source.payload_field.as_deref());
        draft::UnroutedEntry {
            fields: encoded
                .map(|entry| entry.0)
                .map_err(|error| Cause::new(format!("it cannot be encoded: {error}"), error)),
            id: None,
            route: self.routing.as_ref().map(|routing| draft::Route::Hash(routing(value))),
            retention: self.retention,
            trace_parent: trace::get_current_parent(),
        }
    }

    /// Publishes `values` in order, many to a round trip, and gives their ids.
    pub async fn publish_batch<'a>(
        &self,
        values: impl IntoIterator<Item = &'a T>,
    ) -> Result<Vec<EntryId>, PublishError> {
        let route = |value| self.encode_value(value).select_partition(&self.writer.source);
        let grouped = self.writer.group_entries(values.into_iter().map(route))?;
        self.writer.send_batch(grouped).await
    }

    /// As [`publish_batch`](Self::publish_batch), for this publisher's drafts.
    ///
    /// If one cannot be encoded, none is sent. A batch is not atomic: after a failure,
    /// [`PublishError::written`] has the result for each entry.
    pub async fn send_batch(
        &self,
        drafts: impl IntoIterator<Item = Draft>,
    ) -> Result<Vec<EntryId>, PublishError> {
        let entries = drafts.into_iter().map(|draft| draft.route_in_batch(&self.writer));
        let grouped = self.writer.group_entries(entries)?;
        self.writer.send_batch(grouped).await
    }
}

impl<T> Clone for Publisher<T> {
    fn clone(&self) -> Self {
        Self {
            writer: self.writer.clone(),
            codec: self.codec.clone(),
            routing: self.routing.clone(),
            ..*self
        }
    }
}

impl<T> std::fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Publisher").field(&self.writer.source.key).finish()
    }
}
