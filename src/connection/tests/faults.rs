//! Faults of a standalone server or of the network.

use std::time::Instant;

use fixture::{Proxy, Server, wait_until};
use futures_util::future::join_all;
use redis::AsyncCommands;

use super::*;

#[tokio::test]
async fn a_stopped_server_is_unreachable_until_it_restarts() {
    let server = Server::start();
    server.kill();
    let connector = connect_standalone(server.url());
    assert_unreachable(increment_key(&connector, "k").await);
    server.restart();
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_is_replaced_before_use() {
    let server = Server::durable();
    let connector = connect_standalone(server.url());
    let mut user = connector.user_connection().await.unwrap();
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
    server.restart();
    assert_eq!(increment_key(&connector, "k").await, Ok(2));
    assert_eq!(user.incr("k", 1).await, Ok(3));
}

#[tokio::test]
async fn a_command_whose_reply_is_lost_is_not_resent() {
    let server = Server::start();
    let proxy = Proxy::to(&server);
    let connector = connect_standalone(proxy.url());
    proxy.lose_reply_to("INCR");
    assert_interrupted(increment_key(&connector, "k").await);
    proxy.lose_reply_to("INCR");
    assert_interrupted(connector.send_all("k", &pipeline(&["INCR k"])).await);
    assert_eq!(increment_key(&connector, "k").await, Ok(3));
}

#[tokio::test]
async fn a_silent_connection_times_out_and_is_replaced() {
    let server = Server::start();
    let proxy = Proxy::to(&server);
    let connector = connect_with_short_timeout(proxy.url());
    let dedicated = connector.dedicated("k").await.unwrap();
    proxy.stall_present();

    assert_interrupted(increment_key(&connector, "k").await);
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
    assert_interrupted(dedicated.send(&command("INCR k"), Duration::ZERO).await);
    assert_unreachable(dedicated.send(&command("INCR k"), Duration::ZERO).await);
}

#[tokio::test]
async fn many_callers_share_one_failed_attempt() {
    let server = Server::start();
    let proxy = Proxy::to(&server);
    let connector = connect_with_short_timeout(proxy.url());
    proxy.stall();
    let started = Instant::now();
    for opened in join_all((0..500).map(|_| connector.dedicated("k"))).await {
        assert_unreachable(opened.map(drop));
    }
    assert!(started.elapsed() < 20 * SHORT_TIMEOUT);
    assert_eq!(proxy.accepted(), 1);
}

#[tokio::test]
async fn a_replica_refuses_writes_until_it_is_promoted() {
    let (server, primary) = (Server::start(), Server::start());
    let connector = connect_standalone(server.url());
    server.query::<()>(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    assert_refused(increment_key(&connector, "k").await, "READONLY");
    let script = command("EVAL return(redis.call('INCR',KEYS[1])) 1 k");
    assert_refused(connector.send("k", &script).await, "READONLY");
    server.query::<()>(&["REPLICAOF", "NO", "ONE"]);
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
}

#[tokio::test]
async fn a_server_that_is_loading_is_waited_for() {
    // Loads for a second, and answers clients after every two megabytes.
    let server = Server::with_args(&["--key-load-delay", "1000", "--rdbcompression", "no"]);
    let fill = "for i = 1, 1000 do redis.call('SET', i, string.rep('x', 8000)) end";
    server.query::<()>(&["EVAL", fill, "0"]);
    server.query::<()>(&["SAVE"]);
    server.kill();
    let (connector, server) = (connect_standalone(server.url()), std::sync::Arc::new(server));
    let restarting = server.clone();
    let restart = std::thread::spawn(move || restarting.restart());

    wait_until("the server to listen", async || server.try_query::<()>(&["INFO"]).is_ok()).await;
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
    restart.join().unwrap();
}
