//! The [`contract`] between the two stores, and a model test.
//!
//! The model test runs the real actors on the real stores, in random interleavings that are
//! recorded and then checked against the invariants of a seek.
//!
//! A round publishes, seeks, pauses, and starts, stops and crashes instances. Its seed determines
//! the actions, the handlers' outcomes, and which store calls are delayed, lost, rejected or
//! repeated. Clocks are real, so a seed repeats the scenario but not each interleaving; a failing
//! round therefore writes its whole history to a file.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `CUESTREAM_MODEL_SEEKS` | Rounds run until this many seeks were committed | 500 |
//! | `CUESTREAM_MODEL_SEED` | The first round's seed; those that follow count up | 0 |
//!
//! ```text
//! CUESTREAM_MODEL_SEEKS=10000 cargo test --test simulation interleavings::on_redis -- --nocapture
//! ```

mod check;
mod config;
mod connection;
mod environment;
mod handler;
mod history;
mod instance;
mod round;
mod seeker;
mod simulated_reader;
mod simulated_store;

mod contract;
mod interleavings;
mod panics;
mod store_steps;

use std::sync::Arc;
use std::time::Duration;

use cuestream::__store::Backend;
use cuestream::RedisBroker;
use cuestream_actors::runtime;
use tokio::sync::oneshot;

fn read_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn create_memory_store() -> Arc<dyn Backend> {
    RedisBroker::in_memory().backend().clone()
}

/// The timeout is long because only the simulation may lose a reply: it records each call's effect.
fn connect_redis_store(server: &fixture::Server) -> Arc<dyn Backend> {
    RedisBroker::standalone(server.url()).timeout(Duration::from_secs(120)).backend().clone()
}

/// Spawns `work` on the runtime's thread, and returns its result.
fn run_on_runtime<T: Send + 'static, F: Future<Output = T> + 'static>(
    work: impl FnOnce() -> F + Send + 'static,
) -> impl Future<Output = T> {
    let (result, receiver) = oneshot::channel();
    runtime::shared().spawn(async move || drop(result.send(work().await)));
    async { receiver.await.expect("the spawned task panicked; see above") }
}
