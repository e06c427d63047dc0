//! Migrations and failovers under load.

use cuestream::prelude::*;
use fixture::{Cluster, Sentinel, wait_until};

use crate::acl;
use crate::load::{Load, OTHER_SLOT_STREAM, SAME_SLOT_STREAM};
use crate::support::*;

async fn start_load(cluster: &Cluster) -> Load {
    assert_ne!(cluster.primary_of(STREAM).port(), cluster.primary_of(OTHER_SLOT_STREAM).port());
    Load::start(|| RedisBroker::cluster(cluster.urls())).await
}

async fn find_lost_publishes(load: Load, cluster: &Cluster) -> Vec<u32> {
    load.finish(cluster.primary_of(STREAM), cluster.primary_of(OTHER_SLOT_STREAM)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn slot_migrations_lose_nothing_and_need_only_the_documented_acl() {
    let cluster = Cluster::start();
    // The same-slot stream's `partitions` key already matches the service's patterns.
    let follow_up_rules = acl::parse_addition("Follow-ups").replace("invoices", OTHER_SLOT_STREAM);
    let extra_rules =
        format!("{} {follow_up_rules} ~{SAME_SLOT_STREAM}", acl::parse_addition("Cluster"));
    cluster.nodes().iter().for_each(|node| acl::create_user(node, acl::SERVICE, &extra_rules));
    let load =
        Load::start(|| acl::log_in(RedisBroker::cluster(cluster.urls()), acl::SERVICE)).await;

    // The group's keys stay split between two nodes until clients have been redirected.
    let from = cluster.primary_of(STREAM);
    let migration = cluster.begin_moving_slot_of(STREAM);
    migration.move_key(STREAM);
    wait_until("clients to be redirected", async || {
        from.info("errorstat_ASK").is_some()
            && cluster.nodes().iter().any(|node| node.info("errorstat_TRYAGAIN").is_some())
    })
    .await;
    migration.finish();

    for key in [OTHER_SLOT_STREAM, STREAM, STREAM] {
        load.wait_for_progress().await;
        cluster.move_slot_of(key);
    }
    assert_eq!(find_lost_publishes(load, &cluster).await, [0; 0]);
    cluster.nodes().iter().for_each(acl::assert_nothing_was_denied);
}

#[tokio::test(flavor = "multi_thread")]
async fn manual_cluster_failovers_lose_nothing() {
    let cluster = Cluster::start();
    let load = start_load(&cluster).await;
    for key in [STREAM, OTHER_SLOT_STREAM] {
        cluster.fail_over(key);
        load.wait_for_progress().await;
    }
    assert_eq!(find_lost_publishes(load, &cluster).await, [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn all_that_survives_a_killed_cluster_primary_is_handled() {
    let cluster = Cluster::start();
    let load = start_load(&cluster).await;
    let dead = cluster.kill_primary_of(STREAM);
    load.wait_for_progress().await;
    dead.restart();
    find_lost_publishes(load, &cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn all_that_survives_a_cluster_rollback_is_handled() {
    let cluster = Cluster::start();
    let load = start_load(&cluster).await;
    let failover = cluster.cut_replication_of(STREAM);
    load.wait_for_progress().await;
    failover.kill_primary();
    assert_ne!(find_lost_publishes(load, &cluster).await, [0; 0], "nothing was rolled back");
}

#[tokio::test(flavor = "multi_thread")]
async fn all_that_survives_a_sentinel_failover_and_a_killed_primary_is_handled() {
    let sentinel = Sentinel::start();
    let load = Load::start(|| connect_sentinel(&sentinel)).await;
    sentinel.fail_over();
    load.wait_for_progress().await;
    sentinel.kill_primary();
    load.finish(sentinel.primary(), sentinel.primary()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_leave_a_replaced_primary_without_waiting_for_its_demotion() {
    let sentinel = Sentinel::start();
    let (broker, deliveries, old) =
        (connect_sentinel(&sentinel), DeliveryLog::default(), sentinel.primary());
    // Neither the blocked read nor the lease times out during the test.
    let app = start_app(
        &broker,
        deliveries.create_subscription(create_stream()).block(20 * TIMEOUT).lease(20 * TIMEOUT),
    )
    .await;
    publish(&broker, [1]).await;
    wait_until_drained(&broker.group(STREAM, GROUP)).await;
    wait_until_connected_to(&broker, old).await;

    sentinel.cut_replication();
    // So that the sentinels can never demote it.
    old.query::<()>(&["ACL", "SETUSER", "default", "-replicaof", "-slaveof"]);
    sentinel.promote_replica();
    wait_until_connected_to(&broker, sentinel.primary()).await;
    publish(&broker, [2]).await;
    deliveries.wait_for_count(2).await;

    assert!(old.is_primary());
    assert_eq!(
        (read_stored(old, STREAM), read_stored(sentinel.primary(), STREAM)),
        (vec![1], vec![1, 2])
    );
    assert_eq!(deliveries.to_vec(), [1, 2]);
    app.shutdown().await.unwrap();
}
