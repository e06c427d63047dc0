//! The timeout limits silence, not the duration of a transfer.

use cuestream::Tls;
use cuestream::prelude::*;
use fixture::{Certificates, Proxy, Server, wait_until};
use futures_util::TryStreamExt;

use crate::{SHORT_TIMEOUT, create_entry};

/// An entry takes twice the timeout to transfer.
const ENTRY_SIZE: usize = 6 << 20;
const BYTES_PER_SECOND: usize = ENTRY_SIZE / 2;

fn start_slow_proxy(server: &Server) -> Proxy {
    let proxy = Proxy::to(server);
    proxy.throttle(BYTES_PER_SECOND);
    proxy
}

async fn assert_large_entry_round_trips(broker: RedisBroker) {
    let (broker, entry) = (broker.timeout(SHORT_TIMEOUT), create_entry(ENTRY_SIZE));
    let stream = broker.stream("s");
    broker.publisher("s").publish(&create_entry(1)).await.unwrap();
    let mut tail = stream.tail(None).await.unwrap();
    let id = broker.publisher("s").publish(&entry).await.unwrap();
    let received = tail.try_next().await.unwrap().unwrap();
    assert!(received.id == id && received.entry == entry);
}

#[tokio::test]
async fn a_large_entry_is_published_and_read_over_a_slow_link() {
    let server = Server::start();
    let proxy = start_slow_proxy(&server);
    assert_large_entry_round_trips(RedisBroker::standalone(proxy.url())).await;
}

#[tokio::test]
async fn a_large_entry_is_published_and_read_over_a_slow_link_with_tls_and_resp3() {
    let certificates = Certificates::generate();
    let server = Server::tls(&certificates);
    let proxy = start_slow_proxy(&server);
    let broker = RedisBroker::standalone(proxy.url() + "?protocol=resp3");
    assert_large_entry_round_trips(broker.tls(Tls::default().ca(&certificates.ca))).await;
}

#[subscriber(RedisStream::new("input").group("copier"))]
async fn copy_entry(
    entry: &RawEntry,
    Ctx(output): Ctx<keys::State<Publisher<RawEntry>>>,
) -> HandlerOutcome {
    HandlerOutcome::ack_and_publish([output.publish(entry).follow_up().unwrap()])
}

#[tokio::test]
async fn a_large_entry_is_delivered_and_settled_with_a_large_follow_up_over_a_slow_link() {
    let server = Server::start();
    let direct = RedisBroker::standalone(server.url());
    direct.publisher("input").publish(&create_entry(ENTRY_SIZE)).await.unwrap();
    let proxy = start_slow_proxy(&server);
    let broker = RedisBroker::standalone(proxy.url()).timeout(SHORT_TIMEOUT);
    let app = App::new("test", broker.clone()).state(broker.publisher::<RawEntry>("output"));
    let _running = app.include(copy_entry).start().await.unwrap();
    wait_until("the follow-up", async || server.query::<u64>(&["XLEN", "output"]) == 1).await;
}

#[tokio::test]
async fn a_link_that_stalls_during_a_transfer_times_out() {
    let server = Server::start();
    let proxy = start_slow_proxy(&server);
    let publisher = RedisBroker::standalone(proxy.url()).timeout(SHORT_TIMEOUT).publisher("s");
    let stall = async {
        wait_until("the transfer to start", async || proxy.requests() > 5).await;
        proxy.stall();
    };
    let publish = publisher.publish(&create_entry(ENTRY_SIZE)).into_future();
    let error = tokio::join!(publish, stall).0.unwrap_err();
    assert!(error.may_have_been_written() && error.cause().contains("timed out"), "{error}");
}
