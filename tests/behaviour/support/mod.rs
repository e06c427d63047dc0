//! What the tests share: the brokers, a harness on each, and a handler that can be watched and held.

mod backends;
mod harness;
mod ledger;
mod probe;
mod sync;

pub use std::time::Duration;

pub use cuestream::prelude::*;
pub use cuestream::{Counts, Error, EventKind, History, Refusal, Status};
pub use fixture::wait_until;
pub use futures_util::{StreamExt, TryStreamExt};
pub use macro_rules_attribute::apply;

pub use backends::{Backend, run};
pub use harness::{GROUP, TestHarness};
pub use ledger::{Ledger, POISON, create_shutdown_policy, get_rebuild};
pub use probe::{Crash, GetApplied, HandlerForm, Probe, ProbeActor, crash};
pub use sync::{Gate, Log};

/// Makes `async fn name(harness: &TestHarness)` a test on each of these backends.
macro_rules! on {
    ([$($test:ident: $backend:ident),*] $(#[$doc:meta])* async fn $name:ident $arguments:tt $body:block) => {
        $(#[$doc])*
        async fn $name $arguments $body

        mod $name {
            use crate::support::{Backend, run};
            $(
                #[test]
                fn $test() {
                    run(Backend::$backend, |harness| Box::pin(super::$name(harness)));
                }
            )*
        }
    };
}

macro_rules! on_all_backends {
    ($($test:tt)*) => {
        on!([in_memory: Memory, standalone: Standalone, cluster: Cluster, sentinel: Sentinel] $($test)*);
    };
}

/// For tests in which another Redis client takes part.
macro_rules! on_redis {
    ($($test:tt)*) => {
        on!([standalone: Standalone, cluster: Cluster, sentinel: Sentinel] $($test)*);
    };
}

/// The numbers of several ranges or arrays, one after another.
macro_rules! seq {
    ($($part:expr),*) => { std::iter::empty::<u32>()$(.chain($part))*.collect::<Vec<u32>>() };
}

pub const BEGINNING: RedisGroupPosition = RedisGroupPosition::beginning();
pub const END: RedisGroupPosition = RedisGroupPosition::end();

/// Longer than any test.
pub const NEVER: Duration = Duration::from_secs(24 * 60 * 60);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Retries with the shortest backoff.
pub fn create_fast_retry(attempts: u32) -> Retry {
    Retry::default().attempts(attempts).backoff(ms(1), ms(1))
}

pub fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values
}

/// The health of an app that has one subscription.
pub fn get_health(app: &Running) -> cuestream::SubscriptionHealth {
    app.health().subscriptions.remove(0)
}

pub fn get_counts(app: &Running) -> Counts {
    get_health(app).counts
}

/// The number in an entry that was not decoded.
pub fn parse_number(entry: &RawEntry) -> u32 {
    serde_json::from_slice(entry.get("_payload").unwrap()).unwrap()
}

pub fn extract_refusal<T: std::fmt::Debug>(result: cuestream::Result<T>) -> Refusal {
    match result {
        Err(Error::SeekRefused { reason, .. }) => reason,
        other => panic!("not refused: {other:?}"),
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, expected_text: &str) {
    let text = text.to_string();
    assert!(text.contains(expected_text), "{text:?} does not contain {expected_text:?}");
}

/// The first value that `pick` returns for an event.
pub async fn wait_for_event<T>(
    events: &mut tokio::sync::broadcast::Receiver<cuestream::Event>,
    pick: impl Fn(EventKind) -> Option<T>,
) -> T {
    loop {
        if let Some(picked) = pick(events.recv().await.unwrap().kind) {
            return picked;
        }
    }
}
