//! Handler faults: everything fails, it blocks its thread, or it turns slow.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use cuestream::prelude::*;
use cuestream::{EventKind, Status};
use fixture::wait_until;

use crate::harness::{SHORT_LEASE, TestHarness, distinct, numbers, sorted};
use crate::instance::InstanceBuilder;
use crate::logs;

/// A handler that fails until the flag is set.
fn create_setup_with_outage(harness: &TestHarness) -> (InstanceBuilder, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    let handler =
        move |_: &_| is_up.load(SeqCst).then_some(()).ok_or("the database is down").into();
    (harness.setup().with_handler(handler), flag)
}

#[tokio::test]
async fn when_everything_fails_reading_backs_off_and_resumes_by_itself() {
    let harness = TestHarness::new();
    harness.publish(1..=5000);
    let (setup, database) = create_setup_with_outage(&harness);
    let instance = setup.start().await;
    instance.wait_for_status(Status::Failing).await;
    let (start_time, attempts) = (Instant::now(), instance.started().len());
    harness.assert_low_request_rate().await;

    let (attempts, info) = (instance.started().len() - attempts, harness.info().await);
    assert!(attempts as u64 <= 5 + start_time.elapsed().as_secs(), "{attempts} attempts");
    assert!(info.retries <= 20 + attempts as u64 && info.dead_letters == 0, "{info:?}");
    assert!(logs::count_lines(&harness.key) as u64 <= 3 + start_time.elapsed().as_secs());

    database.store(true, SeqCst);
    harness.wait_until_drained().await;
    assert_eq!(
        (distinct(instance.started()), harness.dead_letters().await),
        (numbers(1..=5000), vec![])
    );
    let events = instance.events();
    let once = matches!(&*events, [EventKind::HandlerFailing { cause }, EventKind::HandlerRecovered]
        if cause.contains("database"));
    assert!(once, "{events:#?}");
}

#[tokio::test]
async fn no_entry_runs_out_of_attempts_however_long_everything_fails() {
    let harness = TestHarness::new();
    harness.publish(1..=12);
    let delay = Duration::from_millis(2);
    let (setup, database) = create_setup_with_outage(&harness);
    let instance = setup.with(|it| it.retry(Retry::default().backoff(delay, delay))).start().await;
    // More than the default 30 attempts for each, unless they are given up on.
    let has_enough_attempts =
        async || instance.started().len() > 400 || harness.info().await.dead_letters > 0;
    wait_until("many attempts", has_enough_attempts).await;

    database.store(true, SeqCst);
    harness.wait_until_drained().await;
    assert_eq!((instance.health().counts.dead_lettered, harness.dead_letters().await), (0, vec![]));
}

#[tokio::test]
async fn a_handler_that_blocks_its_thread_for_longer_than_a_lease_keeps_its_entry() {
    let harness = TestHarness::new();
    let setup =
        || harness.setup().with(|it| it.lease(SHORT_LEASE).claiming(Duration::from_millis(200)));
    let gate = Arc::new(Barrier::new(2));
    let blocked = gate.clone();
    let blocker = setup().with_handler(move |_| {
        blocked.wait();
        HandlerOutcome::ack()
    });
    let blocker = blocker.start().await;
    harness.publish(1..=1);
    blocker.wait_for_deliveries(1).await;
    let (member, other_instance) = (blocker.health().member, setup().start().await);

    tokio::time::sleep(SHORT_LEASE.mul_f64(1.5)).await;
    let receipt = harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    assert_eq!((receipt.confirmed.len(), blocker.health().member), (2, member));
    gate.wait();
    harness.wait_until_drained().await;
    assert_eq!((blocker.started(), other_instance.started()), (vec![1], vec![]));
}

#[tokio::test]
async fn a_fast_handler_that_turns_slow_hands_back_what_it_read_ahead() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let setup = || harness.setup().with(|it| it.lease(SHORT_LEASE));
    let slowed = setup().blocking_at(2000).start().await;
    slowed.wait_for_deliveries(2000).await;
    let other = setup().start().await;

    other.wait_for_deliveries(8000 - 25).await;
    assert!(harness.pending().contains(&2000));
    slowed.release();
    harness.wait_until_drained().await;
    assert_eq!(sorted([slowed.started(), other.started()].concat()), numbers(1..=10_000));
    assert!(!slowed.events().iter().any(|event| matches!(event, EventKind::StoreFailing { .. })));
}

#[tokio::test]
async fn entries_that_fail_together_are_not_retried_together() {
    let harness = TestHarness::new();
    harness.publish(1..=50);
    let retry = Retry::default()
        .backoff(Duration::from_hours(1), Duration::from_hours(1))
        .outage_after(None);
    let setup = harness.setup().with(|stream| stream.retry(retry));
    let _instance = setup.with_handler(|_| HandlerOutcome::retry()).start().await;
    wait_until("the retries to be stored", async || harness.info().await.retries == 50).await;
    let copies: Vec<(Vec<u8>, f64)> = harness.server.query(&[
        "ZRANGE",
        &harness.format_group_key("delayed"),
        "0",
        "-1",
        "WITHSCORES",
    ]);
    let spread = Duration::from_millis((copies[49].1 - copies[0].1) as u64);
    assert!((Duration::from_mins(5)..Duration::from_mins(16)).contains(&spread), "{spread:?}");
}
