//! Several instances of one projection, and lost connections to Redis.

use std::sync::Arc;

use cuestream::prelude::*;
use cuestream::{Status, sqlx};
use fixture::{Proxy, wait_until};
use futures_util::future::join_all;
use tokio::sync::Barrier;

use super::harness::*;
use crate::REDIS;

fn get_status(app: &Running) -> Status {
    app.health().subscriptions[0].status
}

async fn start_through(proxy: &Proxy, projection: NumberProjection) -> Running {
    let app = App::new("test", RedisBroker::standalone(proxy.url()));
    app.include(projection.lease(SHORT_LEASE)).start().await.unwrap()
}

#[tokio::test]
async fn one_instance_is_active_and_a_standby_takes_over() {
    let harness = TestHarness::new().await;
    let active = harness.start(harness.build_projection()).await;
    wait_until_caught_up(&active).await;
    let standby = harness.start(harness.build_projection()).await;
    harness.publish(0..100).await;
    harness.wait_until_applied(0..100).await;
    assert_eq!(get_status(&standby), Status::Standby);

    harness.publish(100..1000).await;
    active.shutdown().await.unwrap();
    harness.wait_until_applied(0..1000).await;
    standby.shutdown().await.unwrap();
}

#[tokio::test]
async fn projections_that_start_together_create_one_table() {
    let harness = TestHarness::new().await;
    harness.publish(0..1).await;
    let run_group = |index| {
        let stream = harness.build_stream().group(format!("group-{index}"));
        harness.run(Subscription::projection(stream, harness.pool.clone(), apply_number))
    };
    join_all((0..8).map(run_group)).await;
    harness.assert_applied([0; 8]).await;
}

#[tokio::test]
async fn an_instance_that_loses_its_lease_in_a_transaction_repeats_nothing() {
    let (harness, proxy) = (TestHarness::new().await, Proxy::to(&REDIS));
    let barrier = Arc::new(Barrier::new(2));
    let handler_barrier = barrier.clone();
    let is_first_call = std::sync::atomic::AtomicBool::new(true);
    let apply = async move |connection: &mut Connection, number: Delivery<i64>| {
        insert_number(connection, *number).await?;
        if is_first_call.swap(false, std::sync::atomic::Ordering::SeqCst) {
            handler_barrier.wait().await;
            handler_barrier.wait().await;
        }
        sqlx::Result::<()>::Ok(())
    };
    let projection = Subscription::projection(harness.build_stream(), harness.pool.clone(), apply);
    // The timeout keeps PostgreSQL from aborting the transaction.
    let lapsing = start_through(&proxy, projection.timeout(TEST_TIMEOUT)).await;
    harness.publish(0..10).await;
    barrier.wait().await;

    proxy.stall();
    let successor = harness.start(harness.build_projection().lease(SHORT_LEASE)).await;
    wait_until("the takeover", async || successor.health().subscriptions[0].counts.recovered > 0)
        .await;
    barrier.wait().await;
    harness.publish(10..20).await;
    harness.wait_until_applied(0..20).await;

    proxy.resume();
    wait_until("the rejoin", async || get_status(&lapsing) == Status::Standby).await;
    harness.wait_until_acked().await;
    harness.assert_applied(0..20).await;
    for app in [lapsing, successor] {
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn lost_requests_and_replies_of_redis_use_no_attempt() {
    let (harness, proxy) = (TestHarness::new().await, Proxy::to(&REDIS));
    let app = start_through(&proxy, harness.build_projection().retry(retry_quickly(1))).await;
    let faults: [fn(&Proxy); 3] = [
        |proxy| proxy.lose_request("XRANGE"),
        |proxy| proxy.lose_reply_to("XRANGE"),
        |proxy| proxy.lose_reply_with("_payload"),
    ];
    for (round, inject_fault) in (0..).zip(faults) {
        inject_fault(&proxy);
        harness.publish(round * 50..(round + 1) * 50).await;
        harness.wait_until_applied(0..(round + 1) * 50).await;
        assert!(!proxy.is_armed());
    }
    app.shutdown().await.unwrap();
}
