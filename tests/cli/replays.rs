//! The runbook for a bad deploy repeats no effect.

use std::sync::atomic::{AtomicBool, Ordering};

use cuestream::prelude::*;
use fixture::wait_until;
use tokio::sync::watch;

use crate::support::*;

#[tokio::test]
async fn a_replay_publishes_only_missing_follow_ups_and_a_redrive_adds_none() {
    let env = TestEnvironment::new();
    let (receipts, has_failed) = (env.broker.publisher::<u32>("receipts"), AtomicBool::new(false));
    let handler = Subscription::function(orders(), move |number: Delivery<u32>| {
        std::future::ready(match *number == 3 && !has_failed.swap(true, Ordering::SeqCst) {
            true => HandlerOutcome::reject(),
            false => {
                HandlerOutcome::ack_and_publish([receipts.publish(&number).follow_up().unwrap()])
            }
        })
    });
    let last = env.publish(1..=5).await[4];
    let app = App::new("shop", env.broker.clone()).include(handler).start().await.unwrap();
    env.broker.group("orders", "billing").wait_until_handled(last).await.unwrap();

    let run = async |command: &str| env.cli.run(command).await;
    run("pause orders billing --wait").await.assert_exit(0, &["No delivery is running"]);
    run("seek orders billing --to beginning --dry-run")
        .await
        .assert_exit(0, &["Follow-ups published again"]);
    run("seek orders billing --to beginning --no-follow-ups --yes")
        .await
        .assert_exit(0, &["Follow-ups not published again"]);
    run("resume orders billing --wait").await.assert_exit(0, &[]);
    run("dead redrive orders billing --yes").await.assert_exit(0, &["1 of them will be left out"]);
    app.shutdown().await.unwrap();
    assert_eq!(env.server.numbers_in("receipts"), [1, 2, 4, 5, 3]);
    assert_eq!(env.cli.run_json_single("dead list orders billing").await["replayed"], true);
}

#[tokio::test]
async fn a_pause_that_waits_times_out_while_a_delivery_runs() {
    let env = TestEnvironment::with_backlog();
    let (release, is_released) = watch::channel(false);
    let handler = Subscription::function(orders(), move |_: Delivery<u32>| {
        let mut is_released = is_released.clone();
        async move { is_released.wait_for(|it| *it).await.map(drop) }
    });
    let app = App::new("shop", env.broker.clone()).include(handler).start().await.unwrap();
    wait_until("a delivery", async || release.receiver_count() > 1).await;
    env.cli.run("pause orders billing --wait=100ms").await.assert_exit(5, &["still running"]);
    release.send_replace(true);
    env.cli.run("pause orders billing --wait").await.assert_exit(0, &[]);
    assert_eq!(env.fetch_info().await["oldest_unhandled"], "2-0");
    app.shutdown().await.unwrap();
}
