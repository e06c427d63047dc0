//! Helpers for this suite.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cuestream::Group;
use cuestream::prelude::*;
use fixture::{Sentinel, Server, wait_until};
use parking_lot::Mutex;

pub const STREAM: &str = "orders";
pub const GROUP: &str = "billing";
/// Long enough for a loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub fn create_stream() -> RedisStream {
    RedisStream::new(STREAM).group(GROUP)
}

pub fn connect_sentinel(sentinel: &Sentinel) -> RedisBroker {
    RedisBroker::sentinel(sentinel.urls(), sentinel.service()).timeout(TIMEOUT)
}

pub async fn start_app(broker: &RedisBroker, handler: impl cuestream::IntoSubscription) -> Running {
    App::new("shop", broker.clone()).include(handler).start().await.unwrap()
}

pub async fn publish(broker: &RedisBroker, numbers: impl IntoIterator<Item = u32>) -> Vec<EntryId> {
    let numbers: Vec<_> = numbers.into_iter().collect();
    broker.publisher(STREAM).publish_batch(&numbers).await.unwrap()
}

/// The numbers that `server` itself has in the stream at `key`, in order.
pub fn read_stored(server: &Server, key: &str) -> Vec<u32> {
    let entries: Vec<(String, (String, u32))> = server.query(&["XRANGE", key, "-", "+"]);
    entries.into_iter().map(|(_, (_, number))| number).collect()
}

/// Waits until the group has nothing unread, pending or waiting for a retry.
pub async fn wait_until_drained(group: &Group) {
    wait_until("the group to finish every entry", async || {
        let info = group.info().await;
        info.is_ok_and(|info| info.lag == Some(0) && info.pending + info.retries == 0)
    })
    .await;
}

/// Waits until `broker` sends its commands to `primary`.
pub async fn wait_until_connected_to(broker: &RedisBroker, primary: &Server) {
    let (id, mut pool) = (format!("run_id:{}", primary.info("run_id").unwrap()), broker.pool());
    wait_until("the client to reach the new primary", async || {
        let info = cuestream::redis::cmd("INFO").query_async::<String>(&mut pool).await;
        info.is_ok_and(|info| info.contains(&id))
    })
    .await;
}

/// The delivered numbers, in order.
#[derive(Clone, Default)]
pub struct DeliveryLog(Arc<Mutex<Vec<u32>>>);

impl DeliveryLog {
    /// A subscription that records each number here, and acks it.
    pub fn create_subscription(&self, stream: RedisStream) -> Subscription<u32> {
        let deliveries = self.clone();
        Subscription::function(stream, move |number: Delivery<u32>| {
            deliveries.record(*number);
            async { HandlerOutcome::ack() }
        })
    }

    pub fn record(&self, number: u32) {
        self.0.lock().push(number);
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn to_vec(&self) -> Vec<u32> {
        self.0.lock().clone()
    }

    pub fn take(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.lock())
    }

    pub async fn wait_for_count(&self, count: usize) {
        wait_until("more deliveries", async || self.count() >= count).await;
    }
}

/// The numbers of `expected` that are not in `actual`.
pub fn find_missing(expected: &[u32], actual: &[u32]) -> Vec<u32> {
    let actual: BTreeSet<_> = actual.iter().collect();
    expected.iter().copied().filter(|number| !actual.contains(number)).collect()
}

pub fn collect_numbers(range: impl IntoIterator<Item = u32>) -> Vec<u32> {
    range.into_iter().collect()
}

pub fn sort_numbers(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}
