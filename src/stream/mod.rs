//! Stream declarations: the key, the group, the codec and the options.

mod options;

pub use options::Options;

use std::time::Duration;

use cuestream_actors::partition::MAX_PARTITIONS;
use cuestream_actors::{Retention, Settings};

use crate::codec::Json;
use crate::{Error, Result};

/// A stream and how its entries are written; with a [`group`](Self::group), a subscription.
///
/// It has every method of [`Options`]. Publishers ignore those, so one value can serve both sides.
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisStream<C = Json> {
    pub(crate) source: Source,
    pub(crate) codec: C,
}

/// A [`RedisStream`] without its codec.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub key: String,
    pub group: Option<String>,
    pub payload_field: Option<String>,
    pub partitions: Option<u32>,
    pub settings: Settings,
}

impl RedisStream {
    /// The stream at `key`.
    pub fn new(key: impl Into<String>) -> Self {
        let (group, payload_field, partitions, settings) = Default::default();
        Self {
            source: Source { key: key.into(), group, payload_field, partitions, settings },
            codec: Json,
        }
    }
}

impl<C> RedisStream<C> {
    /// The consumer group to read as. Instances with the same group share its entries.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.source.group = Some(name.into());
        self
    }

    /// The field that holds the payload, instead of `_payload`.
    pub fn payload_field(mut self, name: impl Into<String>) -> Self {
        self.source.payload_field = Some(name.into());
        self
    }

    /// The payload's format, instead of JSON.
    pub fn codec<D>(self, codec: D) -> RedisStream<D> {
        RedisStream { source: self.source, codec }
    }

    /// Spreads the stream over the keys `key:0` to `key:count-1`, for at most 1,024 partitions.
    ///
    /// Publishers route by key, and live instances share the partitions, each of which has its
    /// own workers and keeps its order. The count is stored, and another is refused.
    pub fn partitions(mut self, count: u32) -> Self {
        self.source.partitions = Some(count);
        self
    }

    /// Makes each app that subscribes remove old entries, about once a second. By default, nothing
    /// is removed.
    pub fn retention(self, retention: Retention) -> Self {
        self.configure(|settings| settings.retention = Some(retention))
    }

    /// Makes each app that subscribes delete the group's dead letters once they have been dead for
    /// `age`. By default, they stay.
    pub fn dead_letter_retention(self, age: Duration) -> Self {
        self.configure(|settings| settings.dead_letter_retention = Some(age))
    }
}

impl Source {
    pub fn validate(&self) -> Result<()> {
        let problem = if self.key.is_empty() {
            "its key is empty".into()
        } else if self.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) {
            format!("partitions(n) takes 1 to {MAX_PARTITIONS}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("stream {:?}: {problem}", self.key)))
    }
}

impl<C> Options for RedisStream<C> {
    type Output = Self;

    fn configure(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.source.settings);
        self
    }
}

/// A [`RedisStream`], or just a key for one with JSON in `_payload`.
pub trait IntoStream {
    /// The stream's codec.
    type Codec;

    /// The stream.
    fn into_stream(self) -> RedisStream<Self::Codec>;
}

impl<C> IntoStream for RedisStream<C> {
    type Codec = C;

    fn into_stream(self) -> Self {
        self
    }
}

impl<K: Into<String>> IntoStream for K {
    type Codec = Json;

    fn into_stream(self) -> RedisStream {
        RedisStream::new(self)
    }
}
