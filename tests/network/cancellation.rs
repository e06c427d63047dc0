//! A request that is cancelled before it is sent is never sent.

use cuestream::prelude::*;
use fixture::{Proxy, Server, wait_until};
use futures_util::future::join_all;
use futures_util::poll;
use tokio::time::{Duration, timeout};

use crate::{LONG_TIMEOUT, SHORT_TIMEOUT, create_entry};

const ENTRY_SIZE: usize = 256 << 10;
const CANCELLED_COUNT: usize = 200;
/// More than the buffers of the sockets hold, and a quarter of what is cancelled.
const MAX_SENT_COUNT: usize = 50;
const CANCEL_AFTER: Duration = Duration::from_millis(3);

#[tokio::test]
async fn a_publish_that_is_cancelled_while_reconnecting_is_not_sent_with_its_neighbours() {
    let server = Server::start();
    let proxy = Proxy::to(&server);
    let publisher = RedisBroker::standalone(proxy.url()).timeout(LONG_TIMEOUT).publisher("s");
    publisher.publish(&0).await.unwrap();
    proxy.lose_request("XADD");
    publisher.publish(&0).await.unwrap_err();

    proxy.stall();
    let accepted_count = proxy.accepted();
    let mut publishes =
        Vec::from_iter((1..=3).map(|value| publisher.publish(&value).into_future()));
    for publish in &mut publishes {
        assert!(poll!(publish).is_pending());
    }
    wait_until("the reconnect", async || proxy.accepted() > accepted_count).await;
    drop(publishes.remove(1));
    proxy.resume();
    assert!(join_all(publishes).await.iter().all(Result::is_ok));

    let entries: Vec<(String, (String, u32))> = server.query(&["XRANGE", "s", "-", "+"]);
    assert_eq!(Vec::from_iter(entries.iter().map(|(_, (_, value))| *value)), [0, 1, 3]);
}

/// Cancels many calls of `append` while the server is frozen, and counts those that it then runs.
async fn assert_backlog_is_bounded(server: &Server, append: impl AsyncFn()) {
    append().await;
    server.freeze();
    for _ in 0..CANCELLED_COUNT {
        timeout(CANCEL_AFTER, append()).await.unwrap_err();
    }
    server.thaw();
    append().await;
    let length: usize = server.query(&["XLEN", "s"]);
    assert!((2..=MAX_SENT_COUNT).contains(&length), "{length} entries were sent");
}

#[tokio::test]
async fn cancelled_publishes_to_a_stalled_server_do_not_accumulate() {
    let server = Server::start();
    let publisher = RedisBroker::standalone(server.url()).timeout(LONG_TIMEOUT).publisher("s");
    let entry = create_entry(ENTRY_SIZE);
    assert_backlog_is_bounded(&server, async || _ = publisher.publish(&entry).await.unwrap()).await;
}

#[tokio::test]
async fn cancelled_batches_to_a_stalled_server_do_not_accumulate() {
    let server = Server::start();
    let publisher = RedisBroker::standalone(server.url()).timeout(LONG_TIMEOUT).publisher("s");
    let batch = [create_entry(ENTRY_SIZE)];
    assert_backlog_is_bounded(&server, async || _ = publisher.publish_batch(&batch).await.unwrap())
        .await;
}

#[tokio::test]
async fn cancelled_user_commands_to_a_stalled_server_do_not_accumulate() {
    let server = Server::start();
    let pool = RedisBroker::standalone(server.url()).pool();
    let mut command = redis::cmd("XADD");
    command.arg(&["s", "*", "data"]).arg(vec![b'x'; ENTRY_SIZE]);
    assert_backlog_is_bounded(&server, async || {
        command.exec_async(&mut pool.clone()).await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_silent_connection_is_replaced_even_if_every_caller_cancels_before_the_timeout() {
    let server = Server::start();
    let proxy = Proxy::to(&server);
    let publisher = RedisBroker::standalone(proxy.url()).timeout(SHORT_TIMEOUT).publisher("s");
    publisher.publish(&0).await.unwrap();
    proxy.stall_present();
    wait_until("a publish to succeed", async || {
        matches!(timeout(SHORT_TIMEOUT / 10, publisher.publish_batch(&[1])).await, Ok(Ok(_)))
    })
    .await;
}
