//! Waiting for replicas.

use std::time::Duration;

use cuestream::prelude::*;
use cuestream::{Epoch, Error, Written};
use fixture::{Cluster, Sentinel};

use crate::acl;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn replicated_writes_survive_and_unreplicated_writes_return_an_error() {
    let sentinel = Sentinel::start();
    let plain = connect_sentinel(&sentinel);
    start_app(&plain, DeliveryLog::default().create_subscription(create_stream()))
        .await
        .shutdown()
        .await
        .unwrap();
    let waiting = |wait| plain.clone().wait_for_replicas(1, wait);
    let (long_wait, short_wait) = (waiting(TIMEOUT), waiting(Duration::from_millis(50)));

    let ids = publish(&long_wait, 0..10).await;
    assert_eq!(read_stored(sentinel.replica(), STREAM), collect_numbers(0..10));
    long_wait.group(STREAM, GROUP).seek(RedisGroupPosition::after(ids[4])).await.unwrap();

    sentinel.cut_replication();
    let error = short_wait.publisher(STREAM).publish_batch(&[10, 11]).await.unwrap_err();
    assert_eq!(error.written(), [Written::Maybe; 2]);
    assert!(error.to_string().contains("only 0 of 1 replicas"), "{error}");
    let group = short_wait.group(STREAM, GROUP);
    for result in [group.seek(RedisGroupPosition::end()).await, group.pause().await] {
        let error = result.unwrap_err();
        assert!(matches!(error, Error::SeekUnconfirmed { .. }), "{error}");
        assert!(error.to_string().contains("only 0 of 1 replicas"), "{error}");
    }
    let info = group.info().await.unwrap();
    assert_eq!((info.length, info.epoch, info.paused), (12, Epoch(3), true));

    sentinel.promote_replica();
    wait_until_connected_to(&plain, sentinel.primary()).await;
    let info = plain.group(STREAM, GROUP).info().await.unwrap();
    assert_eq!((info.length, info.epoch, info.paused, info.cursor), (10, Epoch(1), false, ids[4]));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_cluster_each_partition_waits_for_its_own_replicas() {
    let cluster = Cluster::start();
    let extra_rules =
        ["Cluster", "`wait_for_replicas`", "Partitions"].map(acl::parse_addition).join(" ");
    cluster.nodes().iter().for_each(|node| acl::create_user(node, acl::PUBLISHER, &extra_rules));
    let publisher = |wait| {
        let broker = acl::log_in(RedisBroker::cluster(cluster.urls()), acl::PUBLISHER);
        let broker = broker.timeout(TIMEOUT).wait_for_replicas(1, wait);
        broker
            .publisher::<u32>(create_stream().partitions(4))
            .partition_by(|number| number.to_string())
    };
    publisher(TIMEOUT).publish_batch(&collect_numbers(0..40)).await.unwrap();

    let isolated_port = cluster.primary_of("orders:0").port();
    cluster.cut_replication_of("orders:0");
    let (mut confirmed_count, mut unconfirmed_count) = (0, 0);
    for number in 40..48_u32 {
        let key = format!("orders:{}", crc32fast::hash(number.to_string().as_bytes()) % 4);
        if cluster.primary_of(&key).port() == isolated_port {
            let error = publisher(Duration::from_millis(50)).publish(&number).await.unwrap_err();
            assert_eq!(error.written(), [Written::Maybe]);
            unconfirmed_count += 1;
        } else {
            publisher(TIMEOUT).publish(&number).await.unwrap();
            confirmed_count += 1;
        }
        assert_eq!(read_stored(cluster.primary_of(&key), &key).last(), Some(&number));
    }
    assert!(confirmed_count > 0 && unconfirmed_count > 0);
}
