//! Redis Cluster.

use std::sync::atomic::{AtomicBool, Ordering};

use fixture::{Certificates, Cluster, Server, wait_until};
use futures_util::future::join;
use redis::AsyncCommands;

use super::*;
use crate::connection::Tls;

fn connect(cluster: &Cluster) -> Connector {
    Connector::new(create_endpoint(Topology::Cluster(cluster.urls())))
}

#[tokio::test]
async fn one_url_reaches_every_primary_through_tls_and_a_password() {
    let certificates = Certificates::generate();
    let cluster =
        Cluster::with(&["--requirepass", PASSWORD, "--masterauth", PASSWORD], Some(&certificates));
    let url = cluster.urls()[5].replace("//", "//:hunter2@") + "?protocol=resp3";
    let tls = Tls::default().ca(&certificates.ca);
    let connector =
        Connector::new(Endpoint { tls, ..create_endpoint(Topology::Cluster(vec![url])) });

    let mut user = connector.user_connection().await.unwrap();
    for key in ["a", "b", "c"] {
        assert_eq!(increment_key(&connector, key).await, Ok(1));
        assert_eq!(futures_executor::block_on(user.incr(key, 1)), Ok(2));
    }
    assert_eq!(connector.scan("string").await.unwrap(), [b"a", b"b", b"c"]);
    assert!(connector.same_slot("a", "{a}b") && !connector.same_slot("a", "b"));
    let replicated = pipeline(&["INCR a"]);
    let reply = send_replicated(&connector, "a", &replicated, 1, Duration::from_secs(60)).await;
    assert_eq!(reply, Ok((integer_replies(&[3]), 1)));
}

#[tokio::test]
async fn a_topology_mismatch_is_misconfigured() {
    let (node, server) = (Server::with_args(&["--cluster-enabled", "yes"]), Server::start());
    assert_misconfigured(
        increment_key(&connect_standalone(node.url()), "k").await,
        "RedisBroker::cluster",
    );
    let connector = Connector::new(create_endpoint(Topology::Cluster(vec![server.url()])));
    assert_misconfigured(increment_key(&connector, "k").await, "RedisBroker::standalone");
    assert!(connect_standalone(server.url()).same_slot("a", "b"));
}

#[tokio::test]
async fn commands_follow_a_migration_and_keep_their_order() {
    let cluster = Cluster::start();
    let connector = connect(&cluster);
    let send_all = async |commands: &Pipeline| connector.send_all("k", commands).await.unwrap();
    send_all(&pipeline(&["INCR {k}gone", "INCR {k}here"])).await;
    let dedicated = connector.dedicated("k").await.unwrap();
    let migration = cluster.begin_moving_slot_of("k");
    migration.move_key("{k}gone");

    assert_eq!(increment_key(&connector, "{k}gone").await, Ok(2));
    let mut both_migrated = pipeline(&["INCR {k}gone", "INCR {k}gone"]);
    assert_eq!(send_all(&both_migrated).await, integer_replies(&[3, 4]));
    assert_eq!(send_all(both_migrated.atomic()).await, integer_replies(&[5, 6]));
    assert_eq!(
        send_all(&pipeline(&["INCR {k}here", "INCR {k}gone"])).await,
        integer_replies(&[2, 7])
    );
    let mixed_replies = send_all(&pipeline(&["INCR {k}gone", "INCR {k}here"])).await;
    assert_refused(mixed_replies[0].clone(), "ASK");
    assert_eq!(mixed_replies[1], Ok(Value::Int(3)));

    // Keys on both sides can only wait for the migration to end.
    let split = command("EXISTS {k}gone {k}here");
    let short_timeout =
        Endpoint { timeout: SHORT_TIMEOUT, ..create_endpoint(Topology::Cluster(cluster.urls())) };
    let failure = Connector::new(short_timeout).send("k", &split).await.unwrap_err();
    assert!(matches!(failure.code.as_deref(), Some("TRYAGAIN" | "ASK")), "{failure:?}");
    let (reply, ()) = join(connector.send("k", &split), async { migration.finish() }).await;
    assert_eq!(reply, Ok(Value::Int(2)));

    let increment = command("INCR {k}here");
    assert_refused(dedicated.send(&increment, Duration::ZERO).await, "MOVED");
    let dedicated = connector.dedicated("k").await.unwrap();
    assert_eq!(dedicated.send(&increment, Duration::ZERO).await, Ok(Value::Int(4)));
}

#[test]
fn each_command_runs_once_through_resharding_and_failover() {
    let cluster = Cluster::start();
    let (connector, done) = (connect(&cluster), AtomicBool::new(false));
    let load = async {
        let (commands, mut last) = (pipeline(&["INCR k", "INCR k"]), 0);
        while !done.load(Ordering::Relaxed) {
            assert_eq!(increment_key(&connector, "k").await, Ok(last + 1));
            assert_eq!(
                connector.send_all("k", &commands).await,
                Ok(integer_replies(&[last + 2, last + 3]))
            );
            last += 3;
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| futures_executor::block_on(load));
        let faults = scope.spawn(|| {
            cluster.move_slot_of("k");
            cluster.fail_over("k");
            cluster.move_slot_of("k");
        });
        let outcome = faults.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[tokio::test]
async fn a_dead_primary_is_replaced_even_if_it_was_the_only_url() {
    let cluster = Cluster::start();
    let only = cluster.primary_of("k").url();
    let commands = pipeline(&["INCR k"]);
    let connector = Connector::new(create_endpoint(Topology::Cluster(vec![only])));
    send_replicated(&connector, "k", &commands, 1, Duration::from_secs(60)).await.unwrap();
    let mut user = connector.user_connection().await.unwrap();

    cluster.kill_primary_of("k");
    assert_eq!(increment_key(&connector, "k").await, Ok(2));
    wait_until("the user's connection to follow", async || user.get("k").await == Ok(2)).await;
}
