//! Entries are trimmed away before they are handled.

use std::time::Duration;

use cuestream::EventKind;
use cuestream::prelude::*;
use fixture::wait_until;

use crate::harness::{GROUP, SHORT_LEASE, TestHarness, id, numbers, sorted};
use crate::instance::Instance;

/// How many pending and unread entries were reported as lost.
fn sum_reported_losses(instance: &Instance) -> (u64, u64) {
    let totals = instance.events().iter().fold((0, 0), |totals, event| match event {
        EventKind::LostToTrimming { pending, unread } => (totals.0 + pending, totals.1 + unread),
        EventKind::PossiblyLostToTrimming => totals,
        other => panic!("{other:?}"),
    });
    assert_eq!(instance.health().counts.lost, totals.0 + totals.1);
    totals
}

/// Waits for the next renewal's report. Redis 6.2 does not count what it has removed.
async fn assert_unread_losses(harness: &TestHarness, instance: &Instance, expected: u64) {
    if harness.server.version() >= (7, 0) {
        wait_until("the losses to be reported", async || instance.health().counts.lost >= expected)
            .await;
        instance.app.shutdown().await.unwrap();
        assert_eq!(
            (sum_reported_losses(instance), instance.health().counts.unknown_losses),
            ((0, expected), 0)
        );
    } else {
        let is_reported = async || instance.events().contains(&EventKind::PossiblyLostToTrimming);
        wait_until("an unknown loss to be reported", is_reported).await;
        assert_eq!(sum_reported_losses(instance), (0, 0));
    }
}

#[tokio::test]
async fn pending_entries_that_are_trimmed_leave_the_pending_list_and_are_reported() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    harness.read_as_foreign_consumer("gone", 100);
    harness.run(&["XTRIM", &harness.key, "MINID", "31"]);
    harness.run(&["XDEL", &harness.key, "50-0"]);

    let instance = harness.setup().with(|it| it.claiming(Duration::ZERO)).start().await;
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), [numbers(31..=49), numbers(51..=100)].concat());
    assert_eq!(sum_reported_losses(&instance), (31, 0));
}

#[tokio::test]
async fn entries_that_are_trimmed_while_no_instance_runs_are_reported_once() {
    let harness = TestHarness::new();
    harness.publish(1..=10);
    let first = harness.start().await;
    harness.wait_until_drained().await;
    first.app.shutdown().await.unwrap();
    harness.publish(11..=100);
    harness.run(&["XTRIM", &harness.key, "MINID", "41"]);
    harness.group.pause().await.unwrap();

    let (second, third) = (harness.start().await, harness.start().await);
    harness.group.resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_unread_losses(&harness, &second, 30).await;
    assert_eq!(third.events(), []);
}

#[tokio::test]
async fn entries_that_are_trimmed_ahead_of_a_handler_that_is_blocked_are_reported() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let instance = harness.setup().blocking_at(1).start().await;
    // Until a first delivery has ended, the reader has credit for two entries.
    wait_until("the reader to stand still", async || instance.health().held == 2).await;
    harness.run(&["XTRIM", &harness.key, "MINID", "9001"]);
    instance.release();
    harness.wait_until_drained().await;

    assert_eq!(instance.started(), [vec![1, 2], numbers(9001..=10_000)].concat());
    assert_unread_losses(&harness, &instance, 8998).await;
}

#[tokio::test]
async fn trimming_what_was_handled_or_skipped_is_not_reported() {
    let harness = TestHarness::new();
    let instance = harness.start().await;
    harness.publish(1..=100);
    harness.wait_until_drained().await;
    harness.run(&["XTRIM", &harness.key, "MAXLEN", "0"]);
    harness.group.pause().await.unwrap();
    harness.wait_for_pending(&[]).await;
    harness.publish(101..=200);
    harness.group.seek(RedisGroupPosition::after(id(150))).await.unwrap();
    harness.run(&["XTRIM", &harness.key, "MINID", "151"]);
    harness.group.resume().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), [numbers(1..=100), numbers(151..=200)].concat());
    assert_eq!(sum_reported_losses(&instance), (0, 0));
    // Redis 6.2 cannot tell whether there were entries between 150-0 and 151-0.
    assert!(instance.events().is_empty() || harness.server.version() < (7, 0));
}

#[tokio::test]
async fn every_entry_that_a_capped_producer_trims_unread_is_counted() {
    const ENTRY_COUNT: u64 = 12_000;
    let harness = TestHarness::new();
    let instance = harness.setup().with(|stream| stream.lease(SHORT_LEASE)).start().await;
    let append = "for n = ARGV[1] + 1, ARGV[1] + 1000 do \
                  redis.call('XADD', KEYS[1], 'MAXLEN', 500, n .. '-0', 'n', n) end";
    for last in (0..ENTRY_COUNT).step_by(1000) {
        let started_count = instance.started().len();
        harness.run(&["EVAL", append, "1", &harness.key, &last.to_string()]);
        instance.wait_for_deliveries(started_count + 1).await;
    }
    harness.wait_until_drained().await;
    let undelivered_count = ENTRY_COUNT - instance.started().len() as u64;
    assert!(undelivered_count >= ENTRY_COUNT / 2);
    assert_unread_losses(&harness, &instance, undelivered_count).await;
}

#[tokio::test]
async fn a_loss_is_reported_if_the_stream_was_empty_at_the_last_renewal() {
    let harness = TestHarness::new();
    let instance =
        harness.setup().with(|stream| stream.lease(Duration::from_hours(1))).start().await;
    harness.publish(1..=10);
    harness.wait_until_drained().await;
    let append =
        "for n = 11, 100 do redis.call('XADD', KEYS[1], 'MAXLEN', 50, n .. '-0', 'n', n) end";
    harness.run(&["EVAL", append, "1", &harness.key]);
    harness.wait_until_drained().await;
    // A change makes the member renew.
    harness.group.resume().await.unwrap();
    assert_unread_losses(&harness, &instance, 40).await;
}

#[tokio::test]
async fn a_trim_keeps_the_entries_after_a_long_gap_in_the_ids() {
    let harness = TestHarness::new();
    // The difference does not fit in 31 bits, which an exact `XTRIM MINID` on 6.2 mishandles.
    let ids = [1_796_000_000_000, 1_799_000_000_000, 1_799_000_002_000, 1_799_000_003_000];
    for millis in ids {
        harness.run(&["XADD", &harness.key, &format!("{millis}-0"), "n", &millis.to_string()]);
    }
    assert_eq!(harness.broker().stream(&harness.key).trim(id(1_799_000_001_000)).await.unwrap(), 2);
    assert_eq!(harness.server.numbers_in(&harness.key), ids[2..]);
}

#[tokio::test]
async fn entries_that_xnack_released_are_not_trimmed_and_are_recovered() {
    let harness = TestHarness::new();
    harness.publish(1..=3);
    harness.read_as_foreign_consumer("other", 3);
    harness.run(&["XACK", &harness.key, GROUP, "1-0"]);
    let release = ["XNACK", &harness.key, GROUP, "FAIL", "IDS", "2", "2-0", "3-0"];
    let is_released = harness.server.try_query::<()>(&release).is_ok();
    // Without XNACK they stay with their consumer, from which they are claimed once idle.
    assert_eq!(is_released, harness.server.version() >= (8, 8));
    let min_idle = if is_released { Duration::from_hours(1) } else { Duration::ZERO };

    let result = harness.broker().stream(&harness.key).trim(id(4)).await;
    assert!(matches!(result, Err(cuestream::Error::TrimRefused { .. })), "{result:?}");
    let instance = harness.setup().with(|stream| stream.claiming(min_idle)).start().await;
    harness.wait_until_drained().await;
    assert_eq!(sorted(instance.started()), [2, 3]);
}

#[tokio::test]
async fn entries_that_are_trimmed_after_their_read_are_handled_across_reconnects() {
    let harness = TestHarness::new();
    harness.publish(1..=2);
    let instance = harness.setup().blocking_at(1).start().await;
    wait_until("both entries to be read", async || instance.health().held == 2).await;
    harness.run(&["XTRIM", &harness.key, "MAXLEN", "0"]);
    for _ in 0..2 {
        harness.wait_for_blocked_command("xread").await;
        let member = instance.health().member;
        harness.proxy.cut();
        wait_until("a rejoin", async || instance.health().member != member).await;
    }
    instance.release();
    wait_until("both entries", async || instance.health().counts.handled == 2).await;
    assert_eq!((instance.started(), instance.health().counts.lost), (vec![1, 2], 0));
}
