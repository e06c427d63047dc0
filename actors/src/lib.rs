//! The actors behind `cuestream`. Depend on that crate instead: nothing
//! here is stable unless it is exported from there.
//!
//! The `reader` in `consumer` puts entries into the `state`, a `worker` takes them and returns their
//! outcomes, and the `settler` sends those to the [`store`]. A seek goes from the `cursor` to the
//! store, wakes each reader, and is applied to the state by the `member`'s next renewal.

mod consumer;
mod cursor;
mod policy;
pub mod runtime;
mod state;
pub mod store;
mod subscription;
mod telemetry;
mod types;
mod view;
pub mod worker;

pub use cursor::{Cursor, SeekHandle};
pub use policy::{
    AckHistory, HandlerKind, Retention, Retry, RetryIn, Settings, SnapshotPolicy, Supervision,
};
pub use state::{CheckTicket, IsolationScope};
pub use store::partition::{self, Partition};
pub use subscription::{Subscription, SubscriptionConfig};
pub use telemetry::{
    Counts, Event, EventKind, Health, Notice, Observer, RebuildProgress, Status, SubscriptionHealth,
};
pub use types::*;
pub use view::read_state_bytes;

/// The same cases on every run.
#[cfg(test)]
fn create_seeded_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
