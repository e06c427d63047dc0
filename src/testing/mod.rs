//! Testing your own app, in memory or on Redis, with the same code and no sleeps.
//!
//! ```
//! use cuestream::prelude::*;
//! use cuestream::testing::TestApp;
//!
//! #[subscriber(RedisStream::new("orders").group("billing"))]
//! async fn bill(cents: &i64) -> HandlerOutcome {
//!     if *cents < 0 { HandlerOutcome::reject() } else { HandlerOutcome::ack() }
//! }
//!
//! # #[tokio::main] async fn main() -> cuestream::Result<()> {
//! let app = TestApp::start(|broker| App::new("shop", broker).include(bill)).await?;
//! app.publish("orders", &250).await?;
//! app.publish("orders", &-1).await?;
//! app.idle().await?;
//! assert_eq!(app.handled::<i64>("orders", "billing"), [250]);
//! assert_eq!(app.dead_letters("orders", "billing").await?.len(), 1);
//! app.finish().await
//! # }
//! ```

mod idle;

use std::sync::Arc;
use std::time::Duration;

use cuestream_actors::{Effect, GroupId, Token, partition};
use futures_util::TryStreamExt;
use parking_lot::Mutex;

use crate::app::StopOnDrop;
use crate::codec::{Decode, Encode};
use crate::{
    App, DeadLetter, DeadLetterFilter, EntryId, EntryRange, Error, IntoStream, RawEntry,
    RedisBroker, RedisStream, Result, Running,
};

/// The outcome of one attempt.
struct AttemptRecord {
    group: GroupId,
    entry: RawEntry,
    handled: bool,
}

/// An app under test. It dereferences to [`Running`], and stops when it is dropped.
pub struct TestApp {
    build: Box<dyn Fn(RedisBroker) -> App + Send + Sync>,
    broker: RedisBroker,
    running: Running,
    records: Arc<Mutex<Vec<AttemptRecord>>>,
    stop: StopOnDrop,
}

impl TestApp {
    /// Starts the app that `build` creates with the broker that is passed to it.
    ///
    /// That broker is in memory, unless the variable `REDIS_TEST_URL` names a standalone server.
    /// There, every stream's key gets a prefix unique to the test, so tests can run in parallel.
    pub async fn start(build: impl Fn(RedisBroker) -> App + Send + Sync + 'static) -> Result<Self> {
        let url = std::env::var("REDIS_TEST_URL").ok().filter(|url| !url.trim().is_empty());
        Self::start_on(url.map_or_else(RedisBroker::in_memory, RedisBroker::standalone), build)
            .await
    }

    /// As [`start`](Self::start), on a broker of your choice.
    pub async fn start_on(
        broker: RedisBroker,
        build: impl Fn(RedisBroker) -> App + Send + Sync + 'static,
    ) -> Result<Self> {
        let broker = broker.namespace(format!("cuestream-test:{}:", Token::unique().0));
        // An app waits for an unreachable server, but a test should fail immediately.
        broker.stream("").partitions().await?;
        let records = Arc::default();
        let running = start_observed(build(broker.clone()), &records).await?;
        let stop = StopOnDrop(Some(running.clone()));
        Ok(Self { build: Box::new(build), broker, running, records, stop })
    }

    /// Shuts the app down and starts it again, on the same streams. What was handled and retried
    /// before is still listed.
    pub async fn restart(&mut self) -> Result<()> {
        self.running.shutdown().await?;
        self.running = start_observed((self.build)(self.broker.clone()), &self.records).await?;
        self.stop.0 = Some(self.running.clone());
        Ok(())
    }

    /// The app's broker.
    pub fn broker(&self) -> &RedisBroker {
        &self.broker
    }

    /// Publishes one value.
    pub async fn publish<T: 'static>(
        &self,
        stream: impl IntoStream<Codec: Encode<T>>,
        value: &T,
    ) -> Result<EntryId> {
        Ok(self.broker.publisher(stream).publish(value).await?)
    }

    /// Waits until every entry has been tried, follow-ups included, and nothing more will happen
    /// until a backoff ends. Then it applies any retention. Fails if the app has stopped, or is still busy after a minute.
    pub async fn idle(&self) -> Result<()> {
        idle::wait_until_idle(&self.running, self.broker.backend()).await?;
        for subscription in self.running.subscriptions() {
            subscription.apply_retention().await?;
        }
        Ok(())
    }

    /// Lets `time` pass for the retries that are waiting, and then waits until [`idle`](Self::idle).
    /// A retry that fails again gets a new delay. No clock is changed, and real time passes too.
    pub async fn advance(&self, time: Duration) -> Result<()> {
        self.idle().await?;
        for subscription in self.running.subscriptions() {
            let group = subscription.get_group();
            self.broker.backend().advance_time(group, time).await.map_err(Error::store(group))?;
        }
        self.running
            .subscriptions()
            .iter()
            .for_each(|subscription| subscription.advance_time(time));
        self.idle().await
    }

    /// The entries that `group` has handled and acked, in that order.
    ///
    /// # Panics
    /// If the app has no such subscription, or an entry is not a `T`.
    pub fn handled<T>(&self, stream: impl IntoStream<Codec: Decode<T>>, group: &str) -> Vec<T> {
        self.list_recorded(stream.into_stream(), group, true)
    }

    /// An entry for each failed attempt that is followed by another. Panics as `handled` does.
    pub fn retried<T>(&self, stream: impl IntoStream<Codec: Decode<T>>, group: &str) -> Vec<T> {
        self.list_recorded(stream.into_stream(), group, false)
    }

    /// The dead letters of `group`.
    pub async fn dead_letters(
        &self,
        stream: impl IntoStream,
        group: &str,
    ) -> Result<Vec<DeadLetter>> {
        let group = self.running.group(stream.into_stream().source.key, group)?;
        group.dead_letters(DeadLetterFilter::all()).collect().await
    }

    /// Everything in `stream`, whoever published it.
    ///
    /// # Panics
    /// If an entry is not a `T`.
    pub async fn published<T>(&self, stream: impl IntoStream<Codec: Decode<T>>) -> Result<Vec<T>> {
        let stream = stream.into_stream();
        let entries = self.broker.stream(&stream.source.key);
        match entries
            .entries(EntryRange::all())
            .map_ok(|item| decode(&stream, &item.entry))
            .try_collect()
            .await
        {
            Err(Error::NoSuchStream(_)) => Ok(Vec::new()),
            values => values,
        }
    }

    /// Shuts the app down, and removes the test's streams from the server.
    pub async fn finish(self) -> Result<()> {
        let result = self.running.shutdown().await;
        self.broker
            .backend()
            .clear_namespace()
            .await
            .map_err(Error::store(&"removing the test's keys"))?;
        result
    }

    fn list_recorded<T, C: Decode<T>>(
        &self,
        stream: RedisStream<C>,
        group: &str,
        handled: bool,
    ) -> Vec<T> {
        let key = &stream.source.key;
        let running_group =
            self.running.group(key, group).unwrap_or_else(|error| panic!("{error}"));
        let parts = self
            .running
            .subscriptions()
            .iter()
            .filter_map(|subscription| subscription.get_settings().partition.as_ref());
        let parts =
            parts.filter(|part| part.stream == *key).map(|part| partition::key(key, part.index));
        let keys: Vec<_> = parts.chain([key.clone()]).collect();
        // A per-instance group has another suffix after each restart.
        let matches_group = |name: &str| {
            name == group
                || (running_group.group() != group
                    && name.rsplit_once('@').is_some_and(|(name, _)| name == group))
        };
        let records = self.records.lock();
        let records = records
            .iter()
            .filter(|record| record.handled == handled && matches_group(record.group.name()));
        let records = records.filter(|record| keys.iter().any(|key| key == record.group.stream()));
        records.map(|record| decode(&stream, &record.entry)).collect()
    }
}

async fn start_observed(mut app: App, records: &Arc<Mutex<Vec<AttemptRecord>>>) -> Result<Running> {
    let records = records.clone();
    app.observer = Some(Arc::new(move |group, entry, effect| {
        let handled = match effect {
            Effect::Ack | Effect::Write(_) => true,
            Effect::Retry(..) => false,
            Effect::Release | Effect::Lost | Effect::Dead(_) => return,
        };
        records.lock().push(AttemptRecord {
            group: group.clone(),
            entry: RawEntry(entry.fields.clone()),
            handled,
        });
    }));
    app.start().await
}

fn decode<T>(stream: &RedisStream<impl Decode<T>>, entry: &RawEntry) -> T {
    let value = stream.codec.decode_entry(entry, stream.source.payload_field.as_deref());
    value.unwrap_or_else(|error| {
        panic!("{entry:?} is not a {}: {error}", std::any::type_name::<T>())
    })
}

impl std::ops::Deref for TestApp {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl std::fmt::Debug for TestApp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.running.fmt(f)
    }
}
