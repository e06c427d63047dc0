//! Redis is out of memory, or the backlog would not fit into the instance's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cuestream::Status;
use cuestream::prelude::*;
use fixture::wait_until;

use crate::harness::{GROUP, SHORT_LEASE, TestHarness, id, numbers, sorted};
use crate::instance::Job;

fn exhaust_memory(harness: &TestHarness) {
    harness.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(harness.server.try_query::<()>(&["SET", "probe", "1"]).is_err());
}

fn remove_memory_limit(harness: &TestHarness) {
    harness.run(&["CONFIG", "SET", "maxmemory", "0"]);
}

#[tokio::test]
async fn a_full_server_can_still_be_joined_drained_paused_and_moved() {
    let harness = TestHarness::new();
    harness.publish(1..=500);
    exhaust_memory(&harness);
    let instance = harness.start().await;
    harness.wait_until_drained().await;
    harness.group.pause().await.unwrap();
    let receipt = harness.group.seek(RedisGroupPosition::after(id(400))).await.unwrap();
    assert_eq!(receipt.confirmed.len(), 1);
    harness.group.resume().await.unwrap();
    harness.wait_until_drained().await;
    instance.app.shutdown().await.unwrap();
    assert_eq!(instance.started(), [numbers(1..=500), numbers(401..=500)].concat());
    assert_eq!(instance.events(), []);
}

#[tokio::test]
async fn on_a_full_server_nothing_is_acked_without_its_retry_dead_letter_or_follow_up() {
    let harness = TestHarness::new();
    harness.publish(1..=500);
    exhaust_memory(&harness);
    let receipt = harness.broker().publisher::<u64>("receipts").publish(&300).follow_up().unwrap();
    let setup = harness.setup().with_handler(move |job| {
        match (job.n, job.context(keys::Attempt).retries) {
            (100, 0) => HandlerOutcome::retry(),
            (200, _) => HandlerOutcome::reject(),
            (300, _) => HandlerOutcome::ack_and_publish([receipt.clone()]),
            _ => HandlerOutcome::ack(),
        }
    });
    // Enough workers that three outcomes which wait cannot use up the credit for reads.
    let instance = setup.with(|it| it.workers(4)).start().await;
    instance.wait_for_deliveries(500).await;
    instance.wait_for_error("OOM").await;
    harness.wait_for_pending(&[100, 200, 300]).await;
    harness.assert_low_request_rate().await;
    let receipt = harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    assert_eq!((receipt.confirmed.len(), harness.pending()), (1, vec![100, 200, 300]));

    remove_memory_limit(&harness);
    harness.wait_until_drained().await;
    assert_eq!(sorted(instance.started()), sorted([numbers(1..=500), vec![100]].concat()));
    assert_eq!(
        (harness.dead_letters().await, harness.server.numbers_in("receipts")),
        (vec![200], vec![300])
    );
    instance.assert_one_outage().await;
}

#[tokio::test]
async fn a_views_dead_letter_that_waits_for_memory_survives_a_replay() {
    let harness = TestHarness::new();
    harness.publish(1..=3);
    let setup =
        harness.setup().with(|it| it.pass_over_failures()).with_handler(|job| match job.n {
            2 => HandlerOutcome::reject(),
            _ => HandlerOutcome::ack(),
        });
    let view = setup.blocking_at(1).start_view().await;
    view.wait_for_deliveries(1).await;
    exhaust_memory(&harness);
    view.release();
    view.wait_for_error("OOM").await;
    let group = view.app.group(&harness.key, GROUP).unwrap();
    group.seek(RedisGroupPosition::beginning()).await.unwrap();

    remove_memory_limit(&harness);
    view.app.caught_up().await.unwrap();
    wait_until("the settlement", async || view.health().held == 0).await;
    let letters = group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.id)), [id(2)]);
}

#[tokio::test]
async fn a_retry_that_falls_due_on_a_full_server_waits_for_memory() {
    let harness = TestHarness::new();
    harness.publish(1..=1);
    let later = |job: &Delivery<Job>| match job.context(keys::Attempt).retries {
        0 => HandlerOutcome::retry_after(Duration::from_hours(1)),
        _ => HandlerOutcome::ack(),
    };
    let first = harness.setup().with_handler(later).start().await;
    wait_until("the retry to be stored", async || harness.info().await.retries == 1).await;
    first.app.shutdown().await.unwrap();
    let make_due = "redis.call('ZADD', KEYS[1], 0, redis.call('ZRANGE', KEYS[1], 0, 0)[1])";
    harness.run(&["EVAL", make_due, "1", &harness.format_group_key("delayed")]);

    exhaust_memory(&harness);
    let second = harness.setup().with_handler(later).start().await;
    second.wait_for_error("OOM").await;
    harness.assert_low_request_rate().await;
    remove_memory_limit(&harness);
    harness.wait_until_drained().await;
    assert_eq!(second.started(), [1]);
    second.assert_one_outage().await;
}

#[tokio::test]
async fn a_shutdown_on_a_full_server_reports_what_it_could_not_settle_and_loses_nothing() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    exhaust_memory(&harness);
    let setup = harness.setup().with(|it| it.lease(Duration::from_secs(1))).with_handler(|job| {
        match job.n {
            300 => HandlerOutcome::reject(),
            _ => HandlerOutcome::ack(),
        }
    });
    let first = setup.blocking_at(300).start().await;
    first.wait_for_deliveries(300).await;
    first.app.stop();
    first.release();
    let result = first.app.stopped().await;
    assert!(matches!(result, Err(cuestream::Error::Unsettled { entries: 1, .. })), "{result:?}");

    let second = harness.start().await;
    harness.wait_until_drained().await;
    assert_eq!(sorted(second.started()), numbers(300..=1000));
}

#[tokio::test]
async fn under_a_backlog_of_a_million_little_is_held_and_control_does_not_wait_for_it() {
    const BACKLOG: u64 = 1_000_000;
    let harness = TestHarness::new();
    harness.publish(1..=BACKLOG);
    let instance = harness.setup().blocking_at(20_000).start().await;
    wait_until("a part to be handled", async || {
        let health = instance.health();
        assert!(health.held < 9000, "it holds {}", health.held);
        health.counts.handled == 19_999
    })
    .await;
    assert!(harness.pending().len() < 9000);

    // The handler is blocked throughout, so none of these can have waited for the backlog.
    harness.group.pause().await.unwrap();
    harness.group.seek(RedisGroupPosition::after(id(BACKLOG / 2))).await.unwrap();
    harness.group.resume().await.unwrap();
    instance.block_at(21_000);
    instance.wait_for_deliveries(21_000).await;
    instance.app.stop();
    instance.release();
    instance.app.stopped().await.unwrap();
    assert_eq!(instance.started()[20_000..], numbers(BACKLOG / 2 + 1..=BACKLOG / 2 + 1000));
    assert!(harness.info().await.cursor < id(BACKLOG / 2 + 10_000));
}

#[tokio::test]
async fn a_dry_run_counts_a_long_range_in_short_steps() {
    let harness = TestHarness::new();
    harness.publish(1..=200_000);
    harness.run(&["XGROUP", "CREATE", &harness.key, GROUP, "0"]);
    let plan = harness.group.dry_run(RedisGroupPosition::after(id(90_000))).await.unwrap();
    assert_eq!(plan.skipped, 90_000);
    // Other clients are served between two scripts.
    assert!(count_script_calls(&harness) >= 90, "{} calls", count_script_calls(&harness));
}

#[tokio::test]
async fn large_entries_are_held_by_their_bytes_and_not_their_number() {
    const ENTRY: usize = 64 << 10;
    const BUDGET: usize = 1 << 20;
    let harness = TestHarness::new();
    let add =
        "for n = 1, 400 do redis.call('XADD', KEYS[1], n .. '-0', 'n', n, 'pad', ARGV[1]) end";
    harness.run(&["EVAL", add, "1", &harness.key, &"x".repeat(ENTRY)]);
    let (max_held, app) =
        (Arc::new(AtomicUsize::new(0)), Arc::new(std::sync::OnceLock::<Running>::new()));
    let (app_slot, seen) = (app.clone(), max_held.clone());
    let setup = harness.setup().with(|it| it.prefetch_bytes(BUDGET)).with_handler(move |_| {
        seen.fetch_max(app_slot.wait().health().subscriptions[0].held, SeqCst);
        HandlerOutcome::ack()
    });
    let instance = setup.blocking_at(200).start().await;
    app.set(instance.app.clone()).unwrap();
    instance.wait_for_deliveries(200).await;
    wait_until("acks to be settled", async || instance.health().counts.handled == 199).await;
    instance.release();
    harness.wait_until_drained().await;
    assert!((1..=BUDGET / ENTRY).contains(&max_held.load(SeqCst)), "it held {max_held:?}");
}

#[tokio::test]
async fn a_full_server_is_drained_of_all_entries_that_need_only_an_ack() {
    let harness = TestHarness::new();
    harness.publish(1..=20_000);
    exhaust_memory(&harness);
    let setup = harness.setup().with_handler(|job| match job.n % 2 {
        0 => HandlerOutcome::reject(),
        _ => HandlerOutcome::ack(),
    });
    let instance = setup.start().await;
    wait_until("the plain acks", async || instance.health().counts.handled == 10_000).await;
    remove_memory_limit(&harness);
    harness.wait_until_drained().await;
    assert_eq!(
        (instance.started(), harness.info().await.dead_letters),
        (numbers(1..=20_000), 10_000)
    );
}

/// The number of script calls, of which nearly all are settlements.
fn count_script_calls(harness: &TestHarness) -> u64 {
    let stats = harness.server.info("cmdstat_evalsha").unwrap();
    stats.strip_prefix("calls=").unwrap().split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_settlement_with_many_follow_ups_is_split() {
    let harness = TestHarness::new();
    harness.publish(1..=600);
    exhaust_memory(&harness);
    let receipt = harness.broker().publisher::<u64>("receipts").publish(&0).follow_up().unwrap();
    let setup = harness.setup().with(|stream| stream.workers(400));
    let instance = setup
        .with_handler(move |_| HandlerOutcome::ack_and_publish(vec![receipt.clone(); 100]))
        .start()
        .await;
    // All outcomes wait together, so one settlement could have them all.
    instance.wait_for_deliveries(600).await;
    harness.run(&["CONFIG", "RESETSTAT"]);
    remove_memory_limit(&harness);
    wait_until("the settlements", async || instance.health().counts.handled == 600).await;
    assert_eq!(harness.server.query::<u64>(&["XLEN", "receipts"]), 60_000);
    assert!(count_script_calls(&harness) >= 60, "{} calls", count_script_calls(&harness));
}

#[tokio::test]
async fn undecodable_entries_are_settled_many_at_a_time() {
    let harness = TestHarness::new();
    harness.run(&[
        "EVAL",
        "for n = 1, 6000 do redis.call('XADD', KEYS[1], '*', 'n', 'text') end",
        "1",
        &harness.key,
    ]);
    let instance = harness.start().await;
    wait_until("the dead letters", async || instance.health().counts.dead_lettered == 6000).await;
    assert!(count_script_calls(&harness) < 1000, "{} calls", count_script_calls(&harness));
}

#[tokio::test]
async fn a_rebalance_does_not_stop_a_partition_whose_writes_wait_for_memory() {
    let harness = TestHarness::new();
    let start_instance = async || {
        let setup = harness.setup().with(|stream| stream.partitions(2).lease(SHORT_LEASE));
        let setup = setup.with_handler(|job| {
            if job.n == 1 { HandlerOutcome::reject() } else { HandlerOutcome::ack() }
        });
        setup.start().await
    };
    let keys = [0, 1].map(|index| format!("{}:{index}", harness.key));
    let first = start_instance().await;
    let append = |number| {
        // The script's first write lets it add entries on a full server.
        let script = "redis.call('DEL', 'absent') redis.call('XADD', KEYS[1], ARGV[1] .. '-0', 'n', ARGV[1])";
        keys.iter().for_each(|key| harness.run(&["EVAL", script, "1", key, number]));
    };
    exhaust_memory(&harness);
    append("1");
    let has_errors =
        async || first.app.health().subscriptions.iter().all(|health| health.error.is_some());
    wait_until("both dead letters to be rejected", has_errors).await;

    let second = start_instance().await;
    // The barrier shows that the first instance has seen the second.
    harness.group.resume().await.unwrap();
    append("2");
    let is_drained = async || first.started().len() + second.started().len() == 4;
    wait_until("the next entries", is_drained).await;
    remove_memory_limit(&harness);
    wait_until("the rebalance", async || {
        second.app.health().subscriptions.iter().any(|health| health.status == Status::Running)
    })
    .await;
    assert_eq!(harness.info().await.dead_letters, 2);
}
