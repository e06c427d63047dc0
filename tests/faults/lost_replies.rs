//! A command runs, and its reply never arrives.
//!
//! Each test runs its script once beforehand, or the lost reply would only be a `NOSCRIPT`.

use std::time::Duration;

use cuestream::Written;
use cuestream::prelude::*;
use fixture::wait_until;

use crate::harness::{GROUP, TestHarness, distinct, id, numbers, sorted};
use crate::instance::{Instance, Job};

/// Words that only one kind of request has.
const JOIN: &str = r#""view":"#;
const CLAIM: &str = "alone_after";
const FETCH: &str = "$6\r\nXRANGE\r\n";
const COMMIT: &str = "log_length";
const COPY: &str = "cuestream:attempts";

#[tokio::test]
async fn the_entries_of_a_lost_read_are_handled_once_and_in_order() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    harness.proxy.lose_reply_with("\r\n500-0\r\n*2\r\n");
    let instance = harness.start().await;
    harness.wait_for_injected_fault().await;
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=1000));
    instance.assert_one_outage().await;
}

/// Starts an instance that acks entry 1 and returns `outcome` for the first attempt at entry 2. The
/// reply to the request with `pattern` is lost.
async fn lose_settlement(
    harness: &TestHarness,
    pattern: impl AsRef<[u8]>,
    outcome: HandlerOutcome,
) -> Instance {
    let handler = move |job: &Delivery<Job>| match (job.n, job.context(keys::Attempt).retries) {
        (2, 0) => outcome.clone(),
        _ => HandlerOutcome::ack(),
    };
    let instance = harness.setup().with_handler(handler).start().await;
    harness.publish(1..=1);
    harness.wait_until_drained().await;
    harness.proxy.lose_reply_to(pattern);
    harness.publish(2..=2);
    harness.wait_for_injected_fault().await;
    instance.assert_one_outage().await;
    harness.wait_until_drained().await;
    instance.app.shutdown().await.unwrap();
    harness.wait_until_drained().await;
    instance
}

#[tokio::test]
async fn a_lost_reply_to_a_settlement_does_not_double_a_retry() {
    let instance = lose_settlement(&TestHarness::new(), COPY, HandlerOutcome::retry()).await;
    assert_eq!(instance.started(), [1, 2, 2]);
}

#[tokio::test]
async fn a_lost_reply_to_a_settlement_does_not_double_a_dead_letter() {
    let harness = TestHarness::new();
    let instance = lose_settlement(&harness, COPY, HandlerOutcome::reject()).await;
    assert_eq!((instance.started(), harness.dead_letters().await), (vec![1, 2], vec![2]));
}

#[tokio::test]
async fn a_lost_reply_to_a_settlement_does_not_double_a_follow_up() {
    let harness = TestHarness::new();
    let receipt = harness.broker().publisher::<u64>("receipts").publish(&2).follow_up().unwrap();
    let outcome = HandlerOutcome::ack_and_publish([receipt]);
    let instance = lose_settlement(&harness, b"_payload\xd9\x012", outcome).await;
    assert_eq!((instance.started(), harness.server.numbers_in("receipts")), (vec![1, 2], vec![2]));
}

#[tokio::test]
async fn a_lost_reply_to_the_first_join_leaves_no_member_behind() {
    let harness = TestHarness::new();
    harness.start().await.app.shutdown().await.unwrap();
    harness.proxy.lose_reply_to(JOIN);
    let instance = harness.start().await;
    instance.assert_one_outage().await;

    let receipt = harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    assert_eq!(
        (receipt.confirmed, receipt.lapsed),
        (vec![instance.health().member.unwrap()], vec![])
    );
}

#[tokio::test]
async fn a_lost_reply_to_a_later_join_repeats_nothing_that_was_held() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let instance = harness.setup().blocking_at(300).start().await;
    instance.wait_for_deliveries(300).await;
    harness.proxy.lose_reply_to(JOIN);
    harness.proxy.cut();
    instance.release();
    harness.wait_for_injected_fault().await;

    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=1000));
    assert_eq!(harness.info().await.consumers.len(), 1);
}

#[tokio::test]
async fn the_entries_of_a_lost_claim_are_handled_once() {
    recover_without_the_reply_to(CLAIM).await;
}

#[tokio::test]
async fn entries_that_are_claimed_and_then_not_read_are_handled_once() {
    recover_without_the_reply_to(FETCH).await;
}

async fn recover_without_the_reply_to(request: &str) {
    let harness = TestHarness::new();
    harness.publish(1..=500);
    harness.read_as_foreign_consumer("gone", 500);
    let setup = harness.setup().with(|it| it.claiming(Duration::ZERO));
    // A handler that had shown its speed could have all of them claimed already.
    let instance = setup.blocking_at(1).start().await;
    instance.wait_for_deliveries(1).await;
    harness.proxy.lose_reply_to(request);
    instance.release();
    harness.wait_for_injected_fault().await;

    harness.wait_until_drained().await;
    assert_eq!(sorted(instance.started()), numbers(1..=500));
}

#[tokio::test]
async fn a_seek_whose_reply_is_lost_happens_once() {
    let harness = TestHarness::new();
    let direct = RedisBroker::standalone(harness.server.url());
    let instance = harness.setup().with_broker(direct).start().await;
    harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    harness.publish(1..=100);
    harness.wait_until_drained().await;

    harness.proxy.lose_reply_to(COMMIT);
    let seeker = harness.broker().group(&harness.key, GROUP);
    let change = seeker.seek(RedisGroupPosition::after(id(40))).await.unwrap().change;
    assert!(!harness.proxy.is_armed());
    assert_eq!((change.epoch.0, change.from, change.to), (2, id(100), id(40)));
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), [numbers(1..=100), numbers(41..=100)].concat());
    assert_eq!(harness.info().await.epoch.0, 2);
}

#[tokio::test]
async fn a_skip_whose_confirmation_is_lost_can_still_be_undone_in_full() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let instance = harness.setup().blocking_at(300).start().await;
    let read_ahead = async || harness.pending().starts_with(&[300, 301]);
    wait_until("it to settle what it has handled, and read ahead", read_ahead).await;
    instance.wait_for_deliveries(300).await;

    // A settlement has each id as a MessagePack string.
    harness.proxy.lose_request(b"\xd9\x05301-0");
    harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    assert!(!harness.proxy.is_armed());
    instance.release();
    harness.wait_until_drained().await;
    harness.group.seek(Seek::undo(None)).await.unwrap();
    harness.wait_until_drained().await;
    assert_eq!(distinct(instance.started()), numbers(1..=1000));
}

#[tokio::test]
async fn a_start_at_whose_reply_is_lost_happens_once() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let setup = || harness.setup().with(|it| it.start_at(RedisGroupPosition::after(id(90))));
    setup().start().await.app.shutdown().await.unwrap();
    harness.proxy.lose_reply_to(COMMIT);
    let instance = setup().start().await;
    harness.wait_for_injected_fault().await;
    harness.wait_until_drained().await;
    assert_eq!((instance.started(), harness.info().await.epoch.0), (numbers(91..=100), 2));
}

#[tokio::test]
async fn a_publish_whose_reply_is_lost_reports_that_it_may_have_been_written_and_is_not_resent() {
    let harness = TestHarness::new();
    let publisher = harness.broker().publisher::<u64>(&harness.key);
    harness.proxy.lose_reply_to("XADD");
    let error = publisher.publish(&1).await.unwrap_err();
    assert_eq!(error.written(), [Written::Maybe]);
    assert!(error.to_string().contains("may have been written"), "{error}");

    publisher.publish(&2).await.unwrap();
    assert_eq!(harness.server.numbers_in(&harness.key), [1, 2]);
}

#[tokio::test]
async fn a_publish_that_cannot_connect_reports_that_nothing_was_written() {
    let harness = TestHarness::new();
    harness.server.kill();
    let error = harness.broker().publisher::<u64>(&harness.key).publish(&1).await.unwrap_err();
    assert!(!error.may_have_been_written(), "{error}");
}

#[tokio::test]
async fn undoing_a_rewind_that_an_instance_never_confirmed_loses_nothing_that_it_held() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let stream = RedisStream::new(&harness.key).group(GROUP).lease(crate::harness::SHORT_LEASE);
    let instance = crate::instance::InstanceBuilder::new(harness.broker(), stream)
        .blocking_at(300)
        .start()
        .await;
    instance.wait_for_deliveries(300).await;
    wait_until("it to read ahead", async || harness.pending().contains(&301)).await;

    harness.proxy.stall();
    let rewind = harness.group.seek(RedisGroupPosition::beginning()).await.unwrap();
    assert_eq!(rewind.lapsed.len(), 1);
    harness.group.seek(Seek::undo(None)).await.unwrap();
    harness.proxy.resume();
    instance.release();
    harness.wait_until_drained().await;
    assert_eq!(distinct(instance.started()), numbers(1..=1000));
}

#[tokio::test]
async fn a_claim_that_finds_a_trimmed_entry_sends_no_ack_outside_a_fenced_script() {
    let harness = TestHarness::new();
    harness.publish(1..=3);
    harness.read_as_foreign_consumer("gone", 3);
    harness.run(&["XDEL", &harness.key, "2-0"]);
    harness.proxy.lose_request("$4\r\nXACK\r\n");
    let instance = harness.setup().with(|stream| stream.claiming(Duration::ZERO)).start().await;
    harness.wait_until_drained().await;
    assert!(harness.proxy.is_armed());
    assert_eq!((instance.started(), instance.health().counts.lost), (vec![1, 3], 1));
}
