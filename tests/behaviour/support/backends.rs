//! The four kinds of broker. Servers start on first use, and all tests share them.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::LazyLock;
use std::time::Duration;

use cuestream::RedisBroker;
use fixture::{Cluster, Sentinel, Server};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::TestHarness;

/// Only a test that is failing takes this long.
const TEST_TIMEOUT: Duration = Duration::from_secs(90);

static SERVER: LazyLock<Server> = LazyLock::new(Server::start);
static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);
static SENTINEL: LazyLock<Sentinel> = LazyLock::new(Sentinel::start);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Memory,
    /// A server of the suite's own, or the one at `REDIS_TEST_URL`.
    Standalone,
    Cluster,
    Sentinel,
}

impl Backend {
    /// A broker that shares no connection with any other.
    pub fn connect(self) -> RedisBroker {
        let broker = match self {
            Self::Memory => RedisBroker::in_memory(),
            Self::Standalone => {
                let url = std::env::var("REDIS_TEST_URL").ok().filter(|url| !url.trim().is_empty());
                RedisBroker::standalone(url.unwrap_or_else(|| SERVER.url()))
            }
            Self::Cluster => RedisBroker::cluster(CLUSTER.urls()),
            Self::Sentinel => RedisBroker::sentinel(SENTINEL.urls(), SENTINEL.service()),
        };
        // A slow machine must not be mistaken for an outage.
        broker.timeout(TEST_TIMEOUT)
    }
}

/// Runs a test, and then stops its apps and removes its streams.
pub fn run(backend: Backend, test: fn(&TestHarness) -> LocalBoxFuture<'_, ()>) {
    let harness = TestHarness::new(backend);
    cuestream::actix::System::new().block_on(async {
        let ended =
            tokio::time::timeout(TEST_TIMEOUT, AssertUnwindSafe(test(&harness)).catch_unwind());
        let ended = ended.await;
        if !matches!(ended, Ok(Ok(()))) {
            harness.print_health();
        }
        harness.clear().await;
        ended.expect("the test did not end").unwrap_or_else(|panic| resume_unwind(panic));
    });
}
