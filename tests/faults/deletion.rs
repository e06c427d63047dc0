//! Someone deletes the group, the stream or the database, or moves the group with another client.

use cuestream::prelude::*;
use fixture::wait_until;

use crate::harness::{GROUP, SHORT_LEASE, TestHarness, distinct, numbers, sorted};
use crate::instance::{Instance, InstanceBuilder, Job};

/// On 6.2 a blocked read does not notice that its key is gone, so that takes a renewal.
fn setup(harness: &TestHarness) -> InstanceBuilder {
    harness.setup().with(|it| it.lease(SHORT_LEASE))
}

async fn assert_each_reports_once(instances: &[&Instance]) {
    for instance in instances {
        wait_until("it to be reported", async || instance.count_recreations() > 0).await;
        instance.app.shutdown().await.unwrap();
        assert_eq!(instance.count_recreations(), 1);
    }
}

#[tokio::test]
async fn a_group_that_is_deleted_while_idle_continues_where_it_was() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let instance = harness.start().await;
    harness.wait_until_drained().await;
    harness.wait_for_blocked_reader().await;
    harness.run(&["XGROUP", "DESTROY", &harness.key, GROUP]);
    harness.publish(101..=200);

    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=200));
    assert_each_reports_once(&[&instance]).await;
}

#[tokio::test]
async fn a_group_that_is_deleted_while_busy_is_recreated_before_the_oldest_unsettled_entry() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let instance = setup(&harness).blocking_at(300).start().await;
    instance.wait_for_deliveries(300).await;
    wait_until("acks to be settled", async || instance.health().counts.handled == 299).await;
    harness.run(&["XGROUP", "DESTROY", &harness.key, GROUP]);
    wait_until("it to be recreated", async || instance.count_recreations() > 0).await;

    instance.release();
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), [numbers(1..=300), numbers(300..=1000)].concat());
    assert_each_reports_once(&[&instance]).await;
}

#[tokio::test]
async fn a_group_that_another_instance_recreates_too_far_ahead_is_moved_back() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let behind = harness.setup().blocking_at(300).start().await;
    behind.wait_for_deliveries(300).await;
    let ahead = harness.start().await;
    ahead.app.caught_up().await.unwrap();
    harness.wait_for_blocked_reader().await;

    harness.run(&["XGROUP", "DESTROY", &harness.key, GROUP]);
    wait_until("both to notice", async || {
        behind.count_recreations() * ahead.count_recreations() > 0
    })
    .await;
    behind.release();
    let all = || distinct([behind.started(), ahead.started()].concat());
    wait_until("every entry to be handled", async || all() == numbers(1..=10_000)).await;
    harness.wait_until_drained().await;
    assert_each_reports_once(&[&behind, &ahead]).await;
}

#[tokio::test]
async fn an_instance_that_stops_just_after_its_group_was_deleted_loses_nothing() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let behind = harness.setup().blocking_at(300).start().await;
    behind.wait_for_deliveries(300).await;
    let ahead = harness.start().await;
    ahead.app.caught_up().await.unwrap();
    harness.wait_for_blocked_reader().await;

    harness.run(&["XGROUP", "DESTROY", &harness.key, GROUP]);
    wait_until("it to be recreated", async || ahead.count_recreations() > 0).await;
    behind.app.stop();
    behind.release();
    behind.app.stopped().await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(distinct([behind.started(), ahead.started()].concat()), numbers(1..=10_000));
}

/// A new stream's ids follow the old one's if they come from the clock, and need not otherwise. A
/// new stream that has already passed the old cursor cannot be told from the old one.
async fn a_new_stream_is_read_from_its_start(
    instances: usize,
    delete: fn(&TestHarness),
    first: u64,
) {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let mut running = Vec::new();
    for _ in 0..instances {
        running.push(setup(&harness).start().await);
    }
    harness.wait_until_drained().await;
    wait_until("acks to be confirmed", async || running.iter().all(|it| it.health().held == 0))
        .await;
    let before = Vec::from_iter(running.iter().map(|instance| instance.started().len()));

    harness.proxy.stall();
    delete(&harness);
    harness.publish(first..=first + 49);
    harness.proxy.resume();
    harness.wait_until_drained().await;
    let since = running.iter().zip(before).flat_map(|(it, before)| it.started().split_off(before));
    assert_eq!(sorted(since.collect()), numbers(first..=first + 49));
    assert_each_reports_once(&Vec::from_iter(&running)).await;
}

fn delete_stream(harness: &TestHarness) {
    harness.run(&["DEL", &harness.key]);
}

fn delete_database(harness: &TestHarness) {
    harness.run(&["FLUSHALL"]);
}

#[tokio::test]
async fn a_stream_that_is_deleted_is_read_from_its_new_start() {
    a_new_stream_is_read_from_its_start(1, delete_stream, 101).await;
    a_new_stream_is_read_from_its_start(2, delete_stream, 101).await;
}

#[tokio::test]
async fn a_stream_whose_ids_begin_again_is_read_from_its_new_start() {
    a_new_stream_is_read_from_its_start(1, delete_stream, 1).await;
    a_new_stream_is_read_from_its_start(1, delete_database, 1).await;
}

#[tokio::test]
async fn a_database_that_is_flushed_is_read_from_its_new_start() {
    a_new_stream_is_read_from_its_start(1, delete_database, 101).await;
    a_new_stream_is_read_from_its_start(2, delete_database, 101).await;
}

#[tokio::test]
async fn a_server_that_restarts_empty_is_read_from_its_new_start() {
    a_new_stream_is_read_from_its_start(2, |harness| harness.server.restart(), 101).await;
}

#[tokio::test]
async fn seeks_work_again_after_the_database_is_flushed() {
    let harness = TestHarness::new();
    let instance = setup(&harness).start().await;
    for _ in 0..3 {
        harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    }
    delete_database(&harness);
    harness.publish(1..=10);
    harness.wait_until_drained().await;
    let receipt = harness.group.seek(RedisGroupPosition::beginning()).await.unwrap();
    assert_eq!((receipt.confirmed.len(), receipt.lapsed.len()), (1, 0));
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=10).repeat(2));
}

#[tokio::test]
async fn a_retry_stream_that_is_deleted_is_recreated() {
    let harness = TestHarness::new();
    let handler = |job: &Delivery<Job>| match job.context(keys::Attempt).retries {
        0 => HandlerOutcome::retry(),
        _ => HandlerOutcome::ack(),
    };
    let instance = setup(&harness).with_handler(handler).start().await;
    harness.wait_for_blocked_reader().await;
    harness.run(&["DEL", &harness.format_group_key("retry")]);
    harness.publish(1..=1);
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), [1, 1]);
}

#[tokio::test]
async fn a_cursor_that_is_set_by_another_client_is_followed() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let instance = harness.start().await;
    harness.wait_until_drained().await;
    harness.wait_for_blocked_reader().await;
    harness.run(&["XGROUP", "SETID", &harness.key, GROUP, "40-0"]);
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), [numbers(1..=100), numbers(41..=100)].concat());
    assert_eq!(instance.events(), []);
}
