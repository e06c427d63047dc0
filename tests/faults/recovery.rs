//! Entries that other consumers hold: another library's, or a departed member's.

use std::time::Duration;

use cuestream::prelude::*;
use cuestream::redis::Value;
use fixture::wait_until;

use crate::harness::{GROUP, SHORT_LEASE, TestHarness, distinct, numbers, sorted};

const HOUR: Duration = Duration::from_hours(1);

/// Makes it look as if `consumer` had left these entries idle for `idle`.
fn set_idle_time(harness: &TestHarness, consumer: &str, entries: &[u64], idle: Duration) {
    let ids = Vec::from_iter(entries.iter().map(|entry| format!("{entry}-0")));
    let idle = idle.as_millis().to_string();
    let mut claim = vec!["XCLAIM", &harness.key, GROUP, consumer, "0"];
    claim.extend(ids.iter().map(String::as_str).chain(["IDLE", &idle, "JUSTID"]));
    harness.run(&claim);
}

/// The consumers that Redis lists for the source stream.
fn list_consumers(harness: &TestHarness) -> Vec<String> {
    let rows: Vec<Vec<Value>> = harness.server.query(&["XINFO", "CONSUMERS", &harness.key, GROUP]);
    rows.iter().map(|row| cuestream::redis::from_redis_value_ref(&row[1]).unwrap()).collect()
}

#[tokio::test]
async fn a_foreign_consumers_group_is_taken_over_with_its_pending_entries() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let read = harness.read_as_foreign_consumer("loop", 30);
    for entry in &read[..20] {
        harness.run(&["XACK", &harness.key, GROUP, &format!("{entry}-0")]);
    }
    set_idle_time(&harness, "loop", &read[20..], Duration::from_secs(61));

    let instance = harness.start().await;
    harness.wait_until_drained().await;
    assert_eq!(sorted(instance.started()), numbers(21..=100));
    assert_eq!(instance.health().counts.recovered, 10);
    assert!(!list_consumers(&harness).contains(&"loop".into()));
}

#[tokio::test]
async fn an_instance_runs_beside_a_foreign_consumer_and_leaves_it_its_entries() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let mut foreign_entries = harness.read_as_foreign_consumer("loop", 10);
    let instance = harness.setup().blocking_at(100).start().await;
    instance.wait_for_deliveries(100).await;
    foreign_entries.extend(harness.read_as_foreign_consumer("loop", 10));
    instance.release();
    instance.wait_for_deliveries(9980).await;
    harness.wait_for_pending(&foreign_entries).await;

    harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    instance.app.shutdown().await.unwrap();
    assert_eq!(harness.pending(), foreign_entries);
    assert_eq!(sorted([instance.started(), foreign_entries].concat()), numbers(1..=10_000));
}

#[tokio::test]
async fn claiming_takes_only_the_entries_that_have_been_idle_for_that_long() {
    let harness = TestHarness::new();
    harness.publish(1..=10);
    harness.read_as_foreign_consumer("loop", 10);
    set_idle_time(&harness, "loop", &[1, 2, 3], HOUR / 2);
    set_idle_time(&harness, "loop", &[4, 7], 2 * HOUR);

    let instance = harness.setup().with(|it| it.claiming(HOUR).lease(SHORT_LEASE)).start().await;
    harness.wait_for_pending(&[1, 2, 3, 5, 6, 8, 9, 10]).await;
    set_idle_time(&harness, "loop", &[2], 2 * HOUR);
    harness.wait_for_pending(&[1, 3, 5, 6, 8, 9, 10]).await;
    assert_eq!(instance.started(), [4, 7, 2]);
}

#[tokio::test]
async fn reclaim_recovers_and_never_reads() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let read = harness.read_as_foreign_consumer("loop", 10);
    set_idle_time(&harness, "loop", &read, 2 * HOUR);

    let instance = harness.setup().with(|it| it.reclaim(HOUR)).start().await;
    harness.wait_for_pending(&[]).await;
    instance.app.caught_up().await.unwrap();
    instance.app.shutdown().await.unwrap();
    assert_eq!(
        (instance.started(), harness.read_as_foreign_consumer("loop", 100)),
        (read, numbers(11..=100))
    );
}

#[tokio::test]
async fn fresh_entries_do_not_wait_for_a_large_recovery() {
    const ABANDONED: u64 = 30_000;
    let harness = TestHarness::new();
    harness.publish(1..=ABANDONED + 10);
    harness.read_as_foreign_consumer("gone", ABANDONED as usize);

    let instance = harness.setup().with(|it| it.claiming(Duration::ZERO)).start().await;
    harness.wait_until_drained().await;
    let started = instance.started();
    let last_fresh = started.iter().position(|entry| *entry == ABANDONED + 10).unwrap();
    assert!(last_fresh < started.len() / 2, "the last fresh entry came at {last_fresh}");
    assert_eq!(sorted(started), numbers(1..=ABANDONED + 10));
}

#[tokio::test]
async fn recovery_does_not_wait_for_a_large_backlog() {
    const BACKLOG: u64 = 30_000;
    let harness = TestHarness::new();
    harness.publish(1..=BACKLOG);
    harness.read_as_foreign_consumer("gone", 500);

    let instance = harness.setup().with(|it| it.claiming(Duration::ZERO)).start().await;
    harness.wait_until_drained().await;
    let started = instance.started();
    let last_recovered = started.iter().position(|entry| *entry == 500).unwrap();
    assert!(last_recovered < started.len() / 2, "the last recovered came at {last_recovered}");
    assert_eq!(sorted(started), numbers(1..=BACKLOG));
}

#[tokio::test]
async fn a_departed_member_and_its_keys_are_removed_only_once_it_holds_nothing() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let setup = || harness.setup().with(|it| it.lease(SHORT_LEASE));
    let departed = setup().blocking_at(300).start().await;
    departed.wait_for_deliveries(300).await;
    // The survivor has no credit yet to take anything over with.
    let direct = RedisBroker::standalone(harness.server.url());
    let survivor = setup().with_broker(direct).blocking_at(1).start().await;
    survivor.wait_for_deliveries(1).await;
    harness.group.pause().await.unwrap();
    harness.proxy.stall();

    let name = departed.health().member.unwrap();
    let wake = harness.format_group_key(&format!("wake-{name}"));
    assert_eq!(harness.keys(&wake).len(), 1);
    wait_until("its wake stream to be removed", async || harness.keys(&wake).is_empty()).await;
    assert!(list_consumers(&harness).contains(&name) && harness.pending().contains(&300));

    harness.group.resume().await.unwrap();
    survivor.release();
    harness.wait_until_drained().await;
    assert_eq!(distinct([departed.started(), survivor.started()].concat()), numbers(1..=10_000));
    assert!(!list_consumers(&harness).contains(&name));

    // Its record stays a while for seekers that may be waiting on it, so this makes it old.
    let members = harness.format_group_key("members");
    let record: String = harness.server.query(&["HGET", &members, &name]);
    let mut record: serde_json::Value = serde_json::from_str(&record).unwrap();
    record["deadline"] = 0.into();
    harness.run(&["HSET", &members, &name, &record.to_string()]);
    let gone = async || !harness.server.query::<bool>(&["HEXISTS", &members, &name]);
    wait_until("its record to go", gone).await;
}

#[tokio::test]
async fn reconnects_and_restarts_leave_no_consumers_or_wake_streams_behind() {
    let harness = TestHarness::new();
    for round in 0..3 {
        let instance = harness.start().await;
        for entry in [2 * round + 1, 2 * round + 2] {
            harness.proxy.cut();
            harness.publish(entry..=entry);
            harness.wait_until_drained().await;
        }
        instance.app.shutdown().await.unwrap();
    }
    assert_eq!(list_consumers(&harness), [""; 0]);
    wait_until("wake streams to go", async || {
        harness.keys(&harness.format_group_key("wake-*")).is_empty()
    })
    .await;
}

#[tokio::test]
async fn an_entry_that_another_library_delivered_many_times_reaches_the_handler() {
    let harness = TestHarness::new();
    harness.publish(1..=2);
    harness.read_as_foreign_consumer("loop", 2);
    harness.run(&["XCLAIM", &harness.key, GROUP, "loop", "0", "1-0", "RETRYCOUNT", "50", "JUSTID"]);
    let instance = harness.setup().with(|stream| stream.claiming(Duration::ZERO)).start().await;
    harness.wait_until_drained().await;
    assert_eq!((sorted(instance.started()), harness.dead_letters().await), (vec![1, 2], vec![]));
}

#[tokio::test]
async fn young_entries_of_another_library_cause_no_starvation_or_busy_polling() {
    let harness = TestHarness::new();
    harness.publish(1..=5010);
    harness.read_as_foreign_consumer("loop", 4500);
    for index in 0..500 {
        harness.read_as_foreign_consumer(&format!("loop-{index}"), 1);
    }
    let instance =
        harness.setup().with(|stream| stream.exclusive().lease(SHORT_LEASE)).start().await;
    instance.wait_for_deliveries(10).await;
    harness.assert_low_request_rate().await;
    assert_eq!(instance.started(), numbers(5001..=5010));
}

#[tokio::test]
async fn no_command_lists_the_consumers_that_another_library_has_leaked() {
    let harness = TestHarness::new();
    harness.publish(1..=10);
    harness.read_as_foreign_consumer("loop", 3);
    let leak =
        "for n = 1, 20000 do redis.call('XGROUP', 'CREATECONSUMER', KEYS[1], ARGV[1], n) end";
    harness.run(&["EVAL", leak, "1", &harness.key, GROUP]);
    harness.run(&["CONFIG", "RESETSTAT"]);
    let count_bytes =
        || harness.server.info("total_net_output_bytes").unwrap().parse::<u64>().unwrap();

    let instance = harness.setup().with(|stream| stream.claiming(Duration::ZERO)).start().await;
    instance.wait_for_deliveries(10).await;
    harness.group.seek(RedisGroupPosition::end()).await.unwrap();
    assert!(count_bytes() < 200_000, "the server sent {} bytes", count_bytes());
    harness.wait_until_drained().await;
    assert_eq!(sorted(instance.started()), numbers(1..=10));
}
