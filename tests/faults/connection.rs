//! Redis is down, restarts, goes silent or is idle.

use std::time::Duration;

use cuestream::prelude::*;
use cuestream::{Error, Status};
use fixture::{Server, wait_until};

use crate::harness::{TestHarness, numbers};
use crate::logs;

#[tokio::test]
async fn an_app_that_starts_before_redis_backs_off_and_then_works() {
    let harness = TestHarness::new();
    harness.server.kill();
    let instance = harness.start().await;
    let health = instance.app.health();
    assert!(health.is_live() && !health.is_ready(), "{health:?}");
    harness.assert_low_request_rate().await;
    assert_eq!(logs::count_lines(&harness.key), 1);

    harness.server.restart();
    harness.publish(1..=50);
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=50));
    instance.assert_one_outage().await;
    assert!(instance.app.health().is_ready());
}

#[tokio::test]
async fn a_restart_of_redis_shows_in_health_and_repeats_nothing() {
    let harness = TestHarness::on(Server::durable());
    harness.publish(1..=1000);
    let instance = harness.setup().blocking_at(300).start().await;
    instance.wait_for_deliveries(300).await;

    harness.server.kill();
    instance.release();
    instance.wait_for_error("Redis at").await;
    assert_eq!(instance.health().status, Status::Disconnected);
    harness.assert_low_request_rate().await;

    harness.server.restart();
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=1000));
    instance.assert_one_outage().await;
}

#[tokio::test]
async fn a_reconnect_does_not_apply_start_at_again() {
    let harness = TestHarness::new();
    harness.publish(1..=10);
    let instance = harness.setup().with(|it| it.start_at(RedisGroupPosition::end())).start().await;
    harness.wait_for_blocked_reader().await;
    harness.proxy.stall();
    harness.proxy.cut();
    harness.publish(11..=20);
    harness.proxy.resume();
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(11..=20));
    assert_eq!(harness.info().await.epoch.0, 1);
}

#[tokio::test]
async fn a_wrong_password_or_url_is_an_error_at_the_start() {
    let harness = TestHarness::on(Server::with_args(&["--requirepass", "right"]));
    let wrong = [
        (harness.broker().credentials("default", "hunter2"), "password"),
        (harness.broker(), "password"),
        (RedisBroker::standalone(harness.proxy.url().replace("redis:", "http:")), "URL"),
    ];
    for (broker, hint) in wrong {
        let error =
            harness.setup().with_broker(broker).try_start().await.err().unwrap().to_string();
        assert!(error.contains(hint) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn connections_that_go_silent_are_replaced_and_their_entries_are_handled() {
    let harness = TestHarness::new();
    let instance = harness.start().await;
    harness.wait_for_blocked_reader().await;
    harness.proxy.stall_present();
    harness.publish(1..=100);
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=100));
    instance.assert_one_outage().await;
}

#[tokio::test]
async fn a_server_that_hangs_shows_in_health_and_repeats_nothing() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let short_timeout = harness.broker().timeout(Duration::from_millis(500));
    let instance = harness.setup().with_broker(short_timeout).blocking_at(300).start().await;
    instance.wait_for_deliveries(300).await;

    harness.server.freeze();
    instance.release();
    instance.wait_for_error("Redis at").await;
    // A second attempt to join is left waiting in the server's buffers too.
    let accepted = harness.proxy.accepted();
    wait_until("more attempts", async || harness.proxy.accepted() > accepted + 1).await;
    harness.server.thaw();
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=1000));
}

#[tokio::test]
async fn a_stream_that_is_idle_for_longer_than_the_timeout_causes_no_error_or_reconnect() {
    let harness = TestHarness::new();
    let (block, start_time) = (Duration::from_secs(4), std::time::Instant::now());
    let instance = harness.setup().with(|it| it.block(block)).start().await;
    harness.wait_for_blocked_reader().await;
    let (accepted, requests) = (harness.proxy.accepted(), harness.proxy.requests());
    tokio::time::sleep(block + Duration::from_millis(500)).await;

    let requests = harness.proxy.requests() - requests;
    assert!(requests as u64 <= 2 * start_time.elapsed().as_secs(), "{requests} commands");
    assert_eq!((harness.proxy.accepted(), instance.events()), (accepted, vec![]));
    harness.publish(1..=1);
    instance.wait_for_deliveries(1).await;
}

#[tokio::test]
async fn a_shutdown_without_redis_ends_and_reports_what_will_come_again() {
    let harness = TestHarness::on(Server::durable());
    harness.publish(1..=1);
    let instance = harness.setup().blocking_at(1).start().await;
    instance.wait_for_deliveries(1).await;
    harness.server.kill();
    instance.release();

    let result = instance.app.shutdown().await;
    assert!(matches!(result, Err(Error::Unsettled { entries: 1, .. })), "{result:?}");
    harness.server.restart();
    assert_eq!(harness.pending(), [1]);
}

#[tokio::test]
async fn concurrent_publishes_share_round_trips() {
    let harness = TestHarness::new();
    let publisher = harness.broker().publisher(&harness.key);
    let publishes = (0..5000).map(|number| publisher.publish(&number).into_future());
    futures_util::future::try_join_all(publishes).await.unwrap();
    assert_eq!(harness.server.query::<u64>(&["XLEN", &harness.key]), 5000);
    assert!(harness.proxy.requests() < 2500, "{} requests", harness.proxy.requests());
}

#[tokio::test]
async fn a_private_group_reads_a_backlog_untracked_and_loses_nothing_with_a_reply() {
    for is_ordered in [false, true] {
        let harness = TestHarness::new();
        harness.publish(1..=30_000);
        harness.proxy.lose_reply_with("\r\n20000-0\r\n*2\r\n");
        let setup = harness.setup().with(|stream| match is_ordered {
            true => stream.per_instance().stop_on_failure(),
            false => stream.per_instance(),
        });
        let instance = setup.blocking_at(5000).start().await;
        wait_until("the acks", async || instance.health().counts.handled == 4999).await;
        let pending = harness.server.numbers_pending(&harness.key, instance.health().group.name());
        assert_eq!(pending.contains(&5000), is_ordered);

        instance.release();
        harness.wait_for_injected_fault().await;
        instance.app.caught_up().await.unwrap();
        assert_eq!(instance.started(), numbers(1..=30_000));
    }
}

#[tokio::test]
async fn a_retry_of_a_private_group_does_not_wait_for_the_end_of_its_backlog() {
    let harness = TestHarness::new();
    harness.publish(1..=100_000);
    let setup = harness.setup().with(|stream| stream.per_instance()).with_handler(|job| {
        match (job.n, job.context(keys::Attempt).retries) {
            (2000, 0) => HandlerOutcome::retry_after(Duration::ZERO),
            _ => HandlerOutcome::ack(),
        }
    });
    let instance = setup.blocking_at(20_000).start().await;
    wait_until("the failure", async || instance.health().counts.retried == 1).await;
    wait_until("the retry to be due", async || harness.keys("*:delayed").is_empty()).await;
    instance.block_at(50_000);
    instance.wait_for_deliveries(50_000).await;
    assert_eq!(instance.started().iter().filter(|number| **number == 2000).count(), 2);
}
