//! Seeks that are cancelled or not replicated, and what other tools see after a seek.

use std::collections::HashMap;
use std::time::Duration;

use cuestream::prelude::*;
use cuestream::redis::Value;
use fixture::wait_until;

use crate::harness::{GROUP, TestHarness, id, numbers};

#[tokio::test]
async fn start_at_seeks_once_although_no_replica_acknowledges_it() {
    let harness = TestHarness::new();
    let create_setup = || {
        harness
            .setup()
            .with_broker(harness.broker().wait_for_replicas(1, Duration::from_millis(20)))
    };
    harness.publish(1..=10);
    let instance =
        create_setup().with(|stream| stream.start_at(RedisGroupPosition::end())).start().await;
    harness.publish(11..=510);
    instance.wait_for_deliveries(500).await;
    assert_eq!((instance.started(), harness.info().await.epoch.0), (numbers(11..=510), 1));

    let view = create_setup().start_view().await;
    view.app.caught_up().await.unwrap();
    assert_eq!(view.list_actor_states(), [numbers(1..=510)]);
}

#[tokio::test]
async fn a_seek_that_is_cancelled_before_it_is_sent_never_commits() {
    let harness = TestHarness::new();
    harness.publish(1..=10);
    harness.run(&["XGROUP", "CREATE", &harness.key, GROUP, "0"]);
    let group = harness.broker().timeout(Duration::from_mins(1)).group(&harness.key, GROUP);
    group.resume().await.unwrap();

    harness.server.freeze();
    let request_count = harness.proxy.requests();
    let seeks =
        futures_util::future::join_all((0..20).map(|_| group.seek(RedisGroupPosition::end())));
    tokio::select! {
        _ = seeks => panic!("a frozen server replied"),
        () = wait_until("a request", async || harness.proxy.requests() > request_count) => {}
    }
    harness.server.thaw();
    // Changes are committed in order, so the cancelled seeks would come before this one.
    let receipt = group.resume().await.unwrap();
    assert_eq!((receipt.change.epoch.0, harness.info().await.cursor), (2, EntryId::ZERO));
}

#[tokio::test]
async fn the_lag_that_redis_reports_is_right_after_each_seek() {
    let harness = TestHarness::new();
    harness.publish(1..=5000);
    harness.run(&["XTRIM", &harness.key, "MINID", "101"]);
    harness.run(&["XGROUP", "CREATE", &harness.key, GROUP, "0"]);
    for (target, expected) in [(300, 4700), (4000, 1000), (3900, 1100), (5000, 0), (0, 4900)] {
        harness.group.seek(RedisGroupPosition::after(id(target))).await.unwrap();
        let [mut row]: [HashMap<String, Value>; 1] =
            harness.server.query(&["XINFO", "GROUPS", &harness.key]);
        // Redis 6.2 has no such field.
        assert_eq!(
            row.remove("lag"),
            (harness.server.version() >= (7, 0)).then_some(Value::Int(expected))
        );
    }
}
