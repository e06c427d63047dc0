//! An app starts, seeks and stops under any executor.

use cuestream::actix::System;
use cuestream::prelude::*;
use tokio::runtime::Builder;

use crate::support::create_brokers;

#[subscriber(RedisStream::new("numbers"))]
async fn sleep_and_ack(_: &u32) -> HandlerOutcome {
    tokio::time::sleep(std::time::Duration::from_micros(1)).await;
    HandlerOutcome::ack()
}

/// Returns, for each broker, the number of deliveries of one entry that is replayed once.
async fn run_lifecycle() -> cuestream::Result<Vec<u64>> {
    let mut handled = Vec::new();
    for broker in create_brokers() {
        let stream = RedisStream::new(fixture::unique("numbers")).group("g");
        broker.publisher(stream.clone()).publish(&1).await?;
        let app = App::new("test", broker).include(sleep_and_ack.on(stream)).start().await?;
        let group = app.health().subscriptions[0].group.clone();
        app.caught_up().await?;
        let group = app.group(group.stream(), group.name())?;
        while group.info().await?.pending > 0 {}
        group.seek(RedisGroupPosition::beginning()).await?;
        app.caught_up().await?;
        app.shutdown().await?;
        handled.push(app.health().subscriptions[0].counts.handled);
    }
    Ok(handled)
}

#[test]
fn an_app_runs_in_an_actix_system_and_leaves_that_running() {
    System::new().block_on(async {
        assert_eq!(run_lifecycle().await.unwrap(), [2, 2]);
        assert_eq!(cuestream::actix::spawn(async { 1 }).await.unwrap(), 1);
    });
}

#[tokio::test(flavor = "current_thread")]
async fn an_app_runs_on_a_single_threaded_runtime() {
    assert_eq!(run_lifecycle().await.unwrap(), [2, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_app_runs_in_a_spawned_task() {
    assert_eq!(tokio::spawn(run_lifecycle()).await.unwrap().unwrap(), [2, 2]);
}

#[test]
fn an_app_runs_on_a_runtime_with_no_timers_or_sockets() {
    let runtime = Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(run_lifecycle()).unwrap(), [2, 2]);
}

#[test]
fn an_app_runs_with_no_tokio_runtime_at_all() {
    assert_eq!(futures_executor::block_on(run_lifecycle()).unwrap(), [2, 2]);
}

#[test]
fn an_app_outlives_the_runtime_that_started_it() {
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    for broker in create_brokers() {
        let stream = RedisStream::new(fixture::unique("numbers")).group("g");
        let publisher = broker.publisher(stream.clone());
        runtime().block_on(publisher.publish(&1).into_future()).unwrap();
        let app = App::new("test", broker).include(sleep_and_ack.on(stream));
        let app = runtime().block_on(app.start()).unwrap();
        runtime().block_on(async {
            publisher.publish(&2).await.unwrap();
            let handled = || app.health().subscriptions[0].counts.handled;
            fixture::wait_until("both entries", async || handled() == 2).await;
            app.shutdown().await.unwrap();
        });
    }
}

#[tokio::test]
async fn a_run_that_is_cancelled_stops_its_app() {
    let broker = RedisBroker::in_memory();
    let app = App::new("test", broker.clone())
        .include(sleep_and_ack.on(RedisStream::new("s").group("g")));
    let group = broker.group("s", "g");
    let has_consumers =
        async |count| group.info().await.is_ok_and(|info| info.consumers.len() == count);
    let running = tokio::spawn(app.run());
    fixture::wait_until("it to join", async || has_consumers(1).await).await;
    running.abort();
    fixture::wait_until("it to leave", async || has_consumers(0).await).await;
}
