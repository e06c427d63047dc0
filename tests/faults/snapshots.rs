//! Snapshots and retention, when a save fails or an instance is cut off.

use cuestream::actix::{Actor, Context, Handler};
use cuestream::prelude::*;
use cuestream::{Error, EventKind};
use fixture::wait_until;
use serde::{Deserialize, Serialize};

use crate::harness::{GROUP, SHORT_LEASE, TestHarness, id};
use crate::instance::Job;

/// With a sum of 0 modulo 7, it is written without the field that reading it requires.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Sum {
    #[serde(skip_serializing_if = "is_multiple_of_seven")]
    total: u64,
}

fn is_multiple_of_seven(total: &u64) -> bool {
    total.is_multiple_of(7)
}

impl Actor for Sum {
    type Context = Context<Self>;
}

impl Handler<Delivery<Job>> for Sum {
    type Result = HandlerOutcome;

    fn handle(&mut self, job: Delivery<Job>, _: &mut Context<Self>) -> HandlerOutcome {
        self.total += job.n;
        HandlerOutcome::ack()
    }
}

impl Snapshot for Sum {
    type State = Self;
    const VERSION: u32 = 1;

    fn save_state(&self) -> Self {
        *self
    }

    fn restore_state(&mut self, state: Self) {
        *self = state;
    }
}

fn create_app(harness: &TestHarness, broker: RedisBroker) -> App {
    let stream = RedisStream::new(&harness.key)
        .group(GROUP)
        .lease(SHORT_LEASE)
        .retention(Retention::consumed());
    let policy = SnapshotPolicy::default().every_entries(1).keep(1);
    App::new("sum", broker)
        .include(Subscription::actor(stream, Sum::default).view().snapshots(policy))
}

async fn wait_for_saved_total(harness: &TestHarness, expected: u64) {
    wait_until("a snapshot", async || {
        let Some((_, snapshot)) = harness.group.snapshots().await.unwrap().pop() else {
            return false;
        };
        harness.group.read_snapshot::<Sum>(&snapshot).await.is_ok_and(|sum| sum.total == expected)
    })
    .await;
}

#[tokio::test]
async fn a_state_that_cannot_be_stored_or_read_back_is_not_saved_and_keeps_its_history() {
    for (last, max_memory, expected_cause) in [(6, "0", "missing field `total`"), (4, "1", "OOM")] {
        let harness = TestHarness::new();
        harness.publish(1..=last);
        harness.run(&["CONFIG", "SET", "maxmemory", max_memory]);
        let app = create_app(&harness, harness.broker());
        let mut events = app.events();
        let app = app.start().await.unwrap();
        let event = events.recv().await.unwrap().kind;
        assert!(
            matches!(&event, EventKind::SnapshotFailed { cause } if cause.contains(expected_cause)),
            "{event:?}"
        );
        app.caught_up().await.unwrap();
        let result = harness.broker().stream(&harness.key).trim(id(2)).await;
        assert!(matches!(result, Err(Error::TrimRefused { .. })), "{result:?}");

        harness.run(&["CONFIG", "SET", "maxmemory", "0"]);
        harness.publish(last + 1..=8);
        wait_for_saved_total(&harness, 36).await;
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn the_chunks_of_a_saver_that_was_cut_off_are_removed() {
    let harness = TestHarness::new();
    harness.publish(1..=4);
    let chunks = harness.format_group_key("chunks").replace(GROUP, &format!("{GROUP}@view"));
    harness.proxy.lose_request(r#""chunks":{"#);
    let saver = create_app(&harness, harness.broker()).start().await.unwrap();
    harness.wait_for_injected_fault().await;
    harness.proxy.stall();
    assert!(harness.server.query::<u32>(&["HLEN", &chunks]) > 0);

    let other =
        create_app(&harness, RedisBroker::standalone(harness.server.url())).start().await.unwrap();
    wait_for_saved_total(&harness, 10).await;
    wait_until("one chunk to be left", async || {
        harness.server.query::<u32>(&["HLEN", &chunks]) == 1
    })
    .await;
    saver.stop();
    other.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_replica_holds_nothing_back_after_its_lease_and_then_restores_a_newer_snapshot() {
    let harness = TestHarness::new();
    harness.publish(1..=4);
    let absent = create_app(&harness, harness.broker()).start().await.unwrap();
    wait_for_saved_total(&harness, 10).await;
    harness.proxy.stall();
    harness.proxy.cut();
    let other =
        create_app(&harness, RedisBroker::standalone(harness.server.url())).start().await.unwrap();
    harness.publish(5..=100);
    wait_until("the trim", async || harness.server.numbers_in(&harness.key) == [100]).await;
    other.shutdown().await.unwrap();

    harness.proxy.resume();
    harness.publish(101..=101);
    wait_for_saved_total(&harness, 5151).await;
    assert!(absent.health().subscriptions[0].rebuild.unwrap().snapshot.is_some());
    absent.shutdown().await.unwrap();
}

#[tokio::test]
async fn retention_keeps_what_a_private_group_has_read_untracked() {
    let harness = TestHarness::new();
    harness.publish(1..=30_000);
    let setup = harness
        .setup()
        .with(|stream| stream.per_instance().lease(SHORT_LEASE).retention(Retention::consumed()));
    let instance = setup.blocking_at(5000).start().await;
    wait_until("the trim", async || instance.health().counts.trimmed >= 4999).await;
    assert_eq!(harness.server.numbers_in(&harness.key)[0], 5000);
}
