//! The `testing` module: the same test code passes in memory and on Redis.

use std::process::Command;
use std::time::Duration;

use cuestream::prelude::*;
use cuestream::redis;
use cuestream::testing::TestApp;
use fixture::Server;

use crate::support::{assert_contains, create_brokers};

const HOUR: Duration = Duration::from_secs(3600);

fn orders() -> RedisStream {
    RedisStream::new("orders").group("billing")
}

/// Rejects refunds, defers 13 once, and follows every other order with an invoice.
#[subscriber(orders())]
async fn bill(
    cents: &i64,
    Ctx(attempt): Ctx<keys::Attempt>,
    Ctx(invoices): Ctx<keys::State<Publisher<i64>>>,
) -> Result<HandlerOutcome, cuestream::PublishError> {
    Ok(match (*cents, attempt.retries) {
        (..0, _) => HandlerOutcome::reject(),
        (13, 0) => HandlerOutcome::retry_after(HOUR),
        _ => HandlerOutcome::ack_and_publish([invoices.publish(cents).follow_up()?]),
    })
}

#[subscriber(RedisStream::new("invoices").group("mailer"))]
async fn mail(_: &i64) -> HandlerOutcome {
    HandlerOutcome::ack()
}

fn build_shop(broker: RedisBroker, orders: RedisStream) -> App {
    let invoices = broker.publisher::<i64>("invoices");
    App::new("shop", broker).state(invoices).include(mail).include(bill.on(orders))
}

async fn start_shops(orders: fn() -> RedisStream) -> Vec<TestApp> {
    let start = |broker| TestApp::start_on(broker, move |broker| build_shop(broker, orders()));
    futures_util::future::try_join_all(create_brokers().map(start)).await.unwrap()
}

async fn place_orders(app: &TestApp, amounts: &[i64]) {
    app.broker().publisher("orders").publish_batch(amounts).await.unwrap();
    app.idle().await.unwrap();
}

fn list_billed(app: &TestApp) -> Vec<i64> {
    app.handled("orders", "billing")
}

#[tokio::test]
async fn once_idle_all_that_was_handled_retried_dead_lettered_and_published_is_listed() {
    for app in start_shops(orders).await {
        assert_eq!(app.published::<i64>("nowhere").await.unwrap(), [0; 0]);
        place_orders(&app, &[1, -1, 13, 2]).await;
        assert_eq!(list_billed(&app), [1, 2]);
        assert_eq!(app.retried::<i64>("orders", "billing"), [13]);
        let letters = app.dead_letters("orders", "billing").await.unwrap();
        assert_eq!(
            Vec::from_iter(letters.iter().map(|l| l.entry.get("_payload"))),
            [Some(&b"-1"[..])]
        );
        assert_eq!(app.published::<i64>("invoices").await.unwrap(), [1, 2]);
        assert_eq!(app.handled::<i64>("invoices", "mailer"), [1, 2]);
        app.finish().await.unwrap();
    }
}

#[tokio::test]
async fn idle_never_returns_early() {
    for app in start_shops(orders).await {
        for count in 1..=50 {
            place_orders(&app, &[1]).await;
            assert_eq!(app.handled::<i64>("invoices", "mailer").len(), count);
        }
        app.group("orders", "billing")
            .unwrap()
            .seek(RedisGroupPosition::beginning())
            .await
            .unwrap();
        app.idle().await.unwrap();
        assert_eq!(app.handled::<i64>("invoices", "mailer").len(), 100);
        app.finish().await.unwrap();
    }
}

#[tokio::test]
async fn advancing_time_ends_a_backoff_only_once_enough_has_passed() {
    let destinations: [fn() -> RedisStream; 3] = [
        orders,
        || orders().retry(Retry::default().destination(RetryIn::SourceStream)),
        || orders().retry(Retry::default().destination(RetryIn::Place)),
    ];
    for orders in destinations {
        for app in start_shops(orders).await {
            place_orders(&app, &[13]).await;
            app.advance(HOUR / 2).await.unwrap();
            assert_eq!(list_billed(&app), [0; 0]);
            app.advance(HOUR / 2).await.unwrap();
            assert_eq!(list_billed(&app), [13]);
            app.finish().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_restart_keeps_the_streams_and_the_waiting_retries() {
    for mut app in start_shops(orders).await {
        place_orders(&app, &[1, 13]).await;
        app.restart().await.unwrap();
        place_orders(&app, &[2]).await;
        app.advance(Duration::MAX).await.unwrap();
        assert_eq!(list_billed(&app), [1, 2, 13]);
        app.finish().await.unwrap();
    }
}

#[tokio::test]
async fn a_per_instance_group_is_listed_under_the_name_that_was_written() {
    for mut app in start_shops(|| orders().view()).await {
        place_orders(&app, &[1, -1]).await;
        app.restart().await.unwrap();
        app.idle().await.unwrap();
        assert_eq!(list_billed(&app), [1, 1]);
        assert_eq!(app.dead_letters("orders", "billing").await.unwrap().len(), 1);
        app.finish().await.unwrap();
    }
}

#[tokio::test]
async fn partitions_are_listed_as_one_stream() {
    for app in start_shops(|| orders().partitions(3)).await {
        let publisher = app.broker().publisher(orders().partitions(3)).partition_by(i64::to_string);
        publisher.publish_batch(&[1, 2, 3, 4, 5, 6]).await.unwrap();
        app.idle().await.unwrap();
        assert_eq!(list_billed(&app).iter().sum::<i64>(), 21);
        app.finish().await.unwrap();
    }
}

#[tokio::test]
async fn a_paused_app_is_idle_and_a_stopped_one_is_an_error() {
    for app in start_shops(orders).await {
        app.group("orders", "billing").unwrap().pause().await.unwrap();
        place_orders(&app, &[1]).await;
        assert_eq!(list_billed(&app), [0; 0]);
        app.stop();
        assert_contains(app.idle().await.unwrap_err(), "stopped");
        app.finish().await.unwrap();
    }
}

#[subscriber(orders())]
async fn trim(
    _: &i64,
    Ctx(mut pool): Ctx<keys::RedisPool>,
    Ctx(id): Ctx<keys::EntryId>,
) -> redis::RedisResult<()> {
    redis::cmd("XTRIM").arg("orders").arg("MINID").arg(id.to_string()).exec_async(&mut pool).await
}

#[tokio::test]
async fn a_handlers_own_commands_reach_the_tests_stream() {
    for broker in create_brokers() {
        let app = TestApp::start_on(broker, |broker| App::new("shop", broker).include(trim));
        let app = app.await.unwrap();
        place_orders(&app, &[1, 2, 3]).await;
        assert_eq!(app.published::<i64>("orders").await.unwrap(), [3]);
        app.finish().await.unwrap();
    }
}

#[tokio::test]
async fn tests_that_share_a_server_are_isolated() {
    let (first, second) =
        (start_shops(orders).await.remove(1), start_shops(orders).await.remove(1));
    tokio::join!(place_orders(&first, &[1]), place_orders(&second, &[2]));
    assert_eq!((list_billed(&first), list_billed(&second)), (vec![1], vec![2]));
    first.finish().await.unwrap();
    assert_eq!(second.published::<i64>("orders").await.unwrap(), [2]);
    second.finish().await.unwrap();
}

#[tokio::test]
async fn a_server_that_is_down_fails_the_test_at_once() {
    let server = Server::start();
    server.kill();
    let started =
        TestApp::start_on(RedisBroker::standalone(server.url()), |b| build_shop(b, orders()));
    assert_contains(started.await.unwrap_err(), &server.port().to_string());
}

#[tokio::test]
async fn a_test_runs_on_the_broker_that_the_environment_chooses() {
    let app = TestApp::start(|broker| build_shop(broker, orders())).await.unwrap();
    place_orders(&app, &[1, -1, 13]).await;
    assert_eq!(list_billed(&app), [1]);
    app.finish().await.unwrap();
}

#[test]
fn on_the_server_at_redis_test_url_a_test_leaves_no_key_and_touches_no_other() {
    let server = Server::start();
    server.query::<()>(&["XADD", "orders", "*", "_payload", "99"]);
    let run = Command::new(std::env::current_exe().unwrap())
        .arg("a_test_runs_on_the_broker_that_the_environment_chooses")
        .env("REDIS_TEST_URL", server.url())
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stdout));
    assert!(server.info("cmdstat_xreadgroup").is_some());
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*"]), ["orders"]);
    assert_eq!(server.query::<Vec<redis::Value>>(&["XINFO", "GROUPS", "orders"]), []);
}
