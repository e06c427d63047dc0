//! Exclusive subscriptions and partitions through a failover.

use std::collections::BTreeSet;
use std::time::Duration;

use cuestream::Status;
use cuestream::prelude::*;
use fixture::{Cluster, Sentinel, wait_until};

use crate::support::*;

/// Slow enough that a backlog lasts into the failover.
fn create_slow_subscription(stream: RedisStream, deliveries: &DeliveryLog) -> Subscription<u32> {
    let deliveries = deliveries.clone();
    Subscription::function(stream, move |number: Delivery<u32>| {
        deliveries.record(*number);
        async {
            tokio::time::sleep(Duration::from_millis(2)).await;
            HandlerOutcome::ack()
        }
    })
}

/// A failover may repeat entries, but first deliveries must be in stream order.
fn list_first_deliveries(deliveries: &DeliveryLog) -> Vec<u32> {
    let mut known = BTreeSet::new();
    deliveries.to_vec().into_iter().filter(|number| known.insert(*number)).collect()
}

/// Waits until each subscription or partition has one owner, and returns each instance's count.
async fn wait_for_assignment(apps: &[Running; 2], total: usize) -> [usize; 2] {
    let mut owned_counts = [0; 2];
    wait_until("each partition to have one owner", async || {
        let [first, second] = apps.each_ref().map(|app| app.health().subscriptions);
        let pairs: Vec<_> = first.iter().zip(&second).map(|(a, b)| (a.status, b.status)).collect();
        owned_counts = [(Status::Running, Status::Standby), (Status::Standby, Status::Running)]
            .map(|expected| pairs.iter().filter(|pair| **pair == expected).count());
        owned_counts[0] + owned_counts[1] == total && owned_counts[0].abs_diff(owned_counts[1]) <= 1
    })
    .await;
    owned_counts
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exclusive_subscription_keeps_its_order_through_a_failover_and_a_takeover() {
    let (sentinel, deliveries) = (Sentinel::start(), DeliveryLog::default());
    let instance = async || {
        start_app(
            &connect_sentinel(&sentinel),
            create_slow_subscription(create_stream().exclusive(), &deliveries),
        )
        .await
    };
    let (apps, broker) = ([instance().await, instance().await], connect_sentinel(&sentinel));
    let group = broker.group(STREAM, GROUP);
    publish(&broker, 0..600).await;
    deliveries.wait_for_count(50).await;

    sentinel.cut_replication();
    sentinel.promote_replica();
    wait_until_connected_to(&broker, sentinel.primary()).await;
    publish(&broker, 600..900).await;
    wait_until("a new entry", async || deliveries.to_vec().contains(&600)).await;
    let active = wait_for_assignment(&apps, 1).await[1];
    apps[active].shutdown().await.unwrap();

    wait_until_drained(&group).await;
    assert_eq!(list_first_deliveries(&deliveries), collect_numbers(0..900));
    apps[1 - active].shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_keep_each_keys_order_through_a_killed_primary() {
    const KEYS: u32 = 30;
    let (cluster, deliveries) = (Cluster::start(), DeliveryLog::default());
    let stream = || create_stream().partitions(6);
    let connect = || RedisBroker::cluster(cluster.urls());
    let instance =
        async || start_app(&connect(), create_slow_subscription(stream(), &deliveries)).await;
    let apps = [instance().await, instance().await];
    assert_eq!(wait_for_assignment(&apps, 6).await, [3, 3]);
    let publish = async |range| {
        let publisher = connect().timeout(TIMEOUT).publisher::<u32>(stream());
        let publisher = publisher.partition_by(|number| (number % KEYS).to_string());
        publisher.publish_batch(&collect_numbers(range)).await.unwrap();
    };

    publish(0..1500).await;
    deliveries.wait_for_count(100).await;
    cluster.cut_replication_of("orders:0").kill_primary();
    publish(1500..1800).await;

    let group = connect().timeout(TIMEOUT).group(STREAM, GROUP);
    wait_until_drained(&group).await;
    let mut by_key = list_first_deliveries(&deliveries);
    by_key.sort_by_key(|number| number % KEYS);
    let expected = (0..KEYS).flat_map(|key| (key..1800).step_by(KEYS as usize));
    assert_eq!(by_key, collect_numbers(expected));
    assert_eq!(wait_for_assignment(&apps, 6).await, [3, 3]);

    deliveries.take();
    assert_eq!(group.seek(RedisGroupPosition::beginning()).await.unwrap().partitions.len(), 6);
    wait_until_drained(&group).await;
    assert_eq!(find_missing(&collect_numbers(0..1800), &deliveries.to_vec()), [0; 0]);
    for app in apps {
        app.shutdown().await.unwrap();
    }
}
