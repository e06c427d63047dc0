//! Redis Streams consumer groups as supervised actix actors, with exact replay and skip.
//!
//! ```no_run
//! use cuestream::prelude::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     cents: u64,
//! }
//!
//! #[subscriber(RedisStream::new("orders").group("billing"))]
//! async fn bill(order: &Order) -> HandlerOutcome {
//!     println!("{} cents", order.cents);
//!     HandlerOutcome::ack()
//! }
//!
//! #[tokio::main]
//! async fn main() -> cuestream::Result<()> {
//!     App::new("shop", RedisBroker::standalone("redis://127.0.0.1")).include(bill).run().await
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Handle entries | [`subscriber`], [`Subscription`], [`Options`], [`keys`], [`HandlerOutcome`] |
//! | Build state from a stream | [`Options::view`], [`Snapshot`], [`Retention`] |
//! | Run a service | [`App`], [`RedisBroker`], [`Running`] |
//! | Replay, skip or pause | [`SeekHandle`], [`Seek`], [`RedisGroupPosition`], [`App::replay`] |
//! | Publish | [`Publisher`], [`codec`] |
//! | Administer a group or a stream | [`Group`], [`Stream`] |
//! | Test a service | [`testing`] |
//!
//! The manual is in the package's `docs/` directory. The features `postgres` and `sqlite` add
//! projections, and `cli` builds the `cuestream` command.

mod admin;
mod app;
pub mod codec;
mod connection;
#[cfg(any(test, doctest))]
mod manual;
mod publisher;
mod store;
mod stream;
mod subscription;
pub mod testing;

/// The version of actix that handler actors are written against.
pub use actix;
/// The version of redis that [`RedisPool`] works with.
pub use redis;
/// The version of sqlx that projections work with.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sqlx;

pub use admin::{
    ConsumerInfo, DeadLetter, DeadLetterFilter, DeadLetters, DeletePlan, EntryRange, Group,
    GroupInfo, RetentionHolder, Stream, StreamEntry, TrimPlan,
};
pub use app::{App, RedisBroker, Replay, ReplayProgress, ReplaySummary, Running};
pub use codec::entry::{Headers, RawEntry};
pub use connection::Tls;
pub use cuestream_actors::store::{Action, Change, Pending};
pub use cuestream_actors::{
    Cause, Counts, Cursor, DryRun, EntryId, Epoch, Error, Event, EventKind, FollowUp, GroupId,
    HandlerOutcome, Health, History, IntoOutcome, InvalidEntryId, Notice, Pause, RebuildProgress,
    RedisGroupPosition, Refusal, Result, Resume, Retention, Retry, RetryIn, Seek, SeekHandle,
    SeekPlan, SeekReceipt, SnapshotInfo, SnapshotPolicy, Status, StoreError, StreamStart,
    SubscriptionHealth, Supervision,
};
pub use cuestream_macros::subscriber;
pub use publisher::{Draft, PublishError, Publisher, Written};
pub use store::RedisPool;
pub use stream::Options;
pub use stream::{IntoStream, RedisStream};
#[doc(hidden)]
pub use subscription::macro_support as __macro_support;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use subscription::projection::{CHECKPOINT_TABLE_DDL, Projection, ProjectionDatabase};
pub use subscription::{Attempt, Batch, Ctx, Delivery, Function, keys};
pub use subscription::{IntoSubscription, SavedState, Snapshot, Subscription};

/// The store interface, for the simulation and contract tests. Not part of the public API.
#[doc(hidden)]
pub mod __store {
    pub use crate::store::{Backend, NewEntry, Tail};
}

/// What most programs need: `use cuestream::prelude::*;`.
pub mod prelude {
    pub use crate::{
        App, Batch, Ctx, DeadLetterFilter, Delivery, EntryId, EntryRange, HandlerOutcome, Notice,
        Options, Pause, Publisher, RawEntry, RedisBroker, RedisGroupPosition, RedisStream, Resume,
        Retention, Retry, RetryIn, Running, Seek, SeekHandle, Snapshot, SnapshotPolicy,
        StreamStart, Subscription, Supervision, keys, subscriber,
    };
}

/// A proptest configuration that generates the same cases on every run.
#[cfg(test)]
fn create_seeded_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
