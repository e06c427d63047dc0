//! Errors that will not go away until someone acts.

use cuestream::Status;
use cuestream::prelude::*;

use crate::harness::{SHORT_LEASE, TestHarness, numbers, sorted};
use crate::instance::Instance;

async fn start_as_user(harness: &TestHarness) -> Instance {
    harness.run(&["ACL", "SETUSER", "service", "on", ">secret", "~*", "+@all"]);
    let instance = harness
        .setup()
        .with_broker(harness.broker().credentials("service", "secret"))
        .start()
        .await;
    harness.wait_for_blocked_reader().await;
    instance
}

async fn assert_backs_off_and_resumes(
    harness: &TestHarness,
    instance: &Instance,
    error: &str,
    fix: &[&str],
) {
    instance.wait_for_error(error).await;
    harness.assert_low_request_rate().await;
    assert!(instance.app.health().is_live());
    assert_eq!(instance.events().len(), 1, "{:#?}", instance.events());

    harness.run(fix);
    harness.publish(1..=10);
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=10));
    instance.assert_one_outage().await;
}

#[tokio::test]
async fn a_password_that_is_changed_is_retried_until_fixed() {
    let harness = TestHarness::new();
    let instance = start_as_user(&harness).await;
    harness.run(&["ACL", "SETUSER", "service", "<secret", ">other"]);
    harness.proxy.cut();
    let fix = ["ACL", "SETUSER", "service", ">secret"];
    assert_backs_off_and_resumes(&harness, &instance, "password", &fix).await;
}

#[tokio::test]
async fn reads_that_are_refused_while_joins_work_are_one_outage() {
    let harness = TestHarness::new();
    let instance = start_as_user(&harness).await;
    harness.run(&["ACL", "SETUSER", "service", "-xreadgroup"]);
    let fix = ["ACL", "SETUSER", "service", "+xreadgroup"];
    assert_backs_off_and_resumes(&harness, &instance, "ACL", &fix).await;
}

#[tokio::test]
async fn a_server_that_refuses_writes_is_retried_until_fixed() {
    let harness = TestHarness::new();
    let instance = harness.setup().with(|it| it.lease(SHORT_LEASE)).start().await;
    harness.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let fix = ["CONFIG", "SET", "min-replicas-to-write", "0"];
    assert_backs_off_and_resumes(&harness, &instance, "NOREPLICAS", &fix).await;
}

#[tokio::test]
async fn a_key_of_another_type_at_the_stream_key_is_retried_until_fixed() {
    let harness = TestHarness::new();
    let instance = harness.setup().with(|it| it.lease(SHORT_LEASE)).start().await;
    harness.run(&["SET", &harness.key, "text"]);
    instance.wait_for_error("WRONGTYPE").await;
    harness.assert_low_request_rate().await;
    assert_eq!(instance.health().status, Status::Disconnected);

    harness.run(&["DEL", &harness.key]);
    harness.publish(1..=10);
    harness.wait_until_drained().await;
    assert_eq!(instance.started(), numbers(1..=10));
}

#[tokio::test]
async fn a_key_of_another_type_at_the_stream_key_is_an_error_at_the_start() {
    let harness = TestHarness::new();
    harness.run(&["SET", &harness.key, "text"]);
    let error = harness.setup().try_start().await.err().unwrap().to_string();
    assert!(error.contains("WRONGTYPE") && error.contains(&harness.key), "{error}");
}

#[tokio::test]
async fn a_follow_up_that_cannot_be_written_delays_its_ack_and_no_other() {
    let harness = TestHarness::new();
    harness.run(&["SET", "receipts", "text"]);
    harness.publish(1..=100);
    let receipts = harness.broker().publisher::<u64>("receipts");
    let setup = harness.setup().with_handler(move |job| {
        let receipt = (job.n == 50).then(|| receipts.publish(&job.n).follow_up().unwrap());
        HandlerOutcome::ack_and_publish(receipt)
    });
    let instance = setup.start().await;
    instance.wait_for_deliveries(100).await;
    instance.wait_for_error("WRONGTYPE").await;
    harness.wait_for_pending(&[50]).await;
    harness.assert_low_request_rate().await;

    harness.run(&["DEL", "receipts"]);
    harness.wait_until_drained().await;
    assert_eq!(
        (instance.started(), harness.server.numbers_in("receipts")),
        (numbers(1..=100), vec![50])
    );
    instance.assert_one_outage().await;
}

#[tokio::test]
async fn a_flushed_script_cache_goes_unnoticed() {
    let harness = TestHarness::new();
    let setup = harness.setup().with_handler(|job| {
        match (job.n % 10, job.context(keys::Attempt).retries) {
            (1, 0) => HandlerOutcome::retry(),
            (2, _) => HandlerOutcome::reject(),
            _ => HandlerOutcome::ack(),
        }
    });
    let instance = setup.start().await;
    for round in 0..3 {
        harness.run(&["SCRIPT", "FLUSH"]);
        harness.group.seek(RedisGroupPosition::end()).await.unwrap();
        harness.publish(10 * round + 1..=10 * round + 10);
        harness.wait_until_drained().await;
    }
    assert_eq!(sorted(instance.started()), sorted([numbers(1..=30), vec![1, 11, 21]].concat()));
    assert_eq!((harness.dead_letters().await, instance.events()), (vec![2, 12, 22], vec![]));
}

#[tokio::test]
async fn a_group_that_is_stored_in_a_newer_format_is_refused_and_left_alone() {
    let harness = TestHarness::new();
    harness.start().await.app.shutdown().await.unwrap();
    harness.publish(1..=10);
    harness.run(&["HSET", &harness.format_group_key("state"), "version", "99"]);

    let errors = [
        harness.setup().try_start().await.err(),
        harness.group.seek(RedisGroupPosition::end()).await.err(),
        harness.group.info().await.err(),
    ];
    for error in errors.map(|error| error.unwrap().to_string()) {
        assert!(error.contains("format 99") && error.contains("upgrade"), "{error}");
    }
    assert_eq!(
        harness.server.query::<u32>(&["HGET", &harness.format_group_key("state"), "version"]),
        99
    );
    assert_eq!(harness.read_as_foreign_consumer("witness", 100), numbers(1..=10));
}

#[tokio::test]
async fn a_follow_up_is_written_although_the_acl_hides_the_partition_count_of_its_stream() {
    let harness = TestHarness::new();
    let own_keys = format!("~*{}*", harness.key);
    harness.run(&["ACL", "SETUSER", "service", "on", ">secret", &own_keys, "~receipts", "+@all"]);
    let broker = harness.broker().credentials("service", "secret");
    let receipt = broker.publisher::<u64>("receipts").publish(&7).follow_up().unwrap();
    let setup = harness.setup().with_broker(broker);
    let _instance = setup
        .with_handler(move |_| HandlerOutcome::ack_and_publish([receipt.clone()]))
        .start()
        .await;
    harness.publish(1..=1);
    harness.wait_until_drained().await;
    assert_eq!(harness.server.numbers_in("receipts"), [7]);
}
