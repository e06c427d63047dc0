//! Commands on a healthy server.

use fixture::{Proxy, Server, wait_until};
use futures_util::future::{join, join_all};
use redis::AsyncCommands;

use super::*;

#[tokio::test]
async fn error_replies_are_errors_that_keep_their_code() {
    let server = Server::start();
    let connector = connect_standalone(server.url());
    let send = async |arguments| connector.send("k", &command(arguments)).await;
    increment_key(&connector, "k").await.unwrap();

    assert_refused(send("XREADGROUP GROUP g c STREAMS s >").await, "NOGROUP");
    assert_refused(send("EVALSHA 0123456789012345678901234567890123456789 0").await, "NOSCRIPT");
    assert_misconfigured(send("XLEN k").await, &server.port().to_string());
    assert_misconfigured(send("EVAL return(redis.call('XLEN',KEYS[1])) 1 k").await, "WRONGTYPE");
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_refused(send("INCR k").await, "OOM");
    assert_refused(send("EVAL return(redis.call('INCR',KEYS[1])) 1 k").await, "OOM");
}

#[tokio::test]
async fn a_pipeline_has_one_result_for_each_command() {
    let server = Server::start();
    let connector = connect_standalone(server.url());
    assert_eq!(connector.send_all("k", &pipeline(&[])).await, Ok(vec![]));

    let mut commands = pipeline(&["INCR k", "XLEN k", "INCR k"]);
    let replies = connector.send_all("k", &commands).await.unwrap();
    assert!(matches!(replies[..], [Ok(Value::Int(1)), Err(_), Ok(Value::Int(2))]));
    let replies = connector.send_all("k", commands.atomic()).await.unwrap();
    assert!(matches!(replies[..], [Ok(Value::Int(3)), Err(_), Ok(Value::Int(4))]));

    let aborted = connector.send_all("k", pipeline(&["INCR k", "INCR"]).atomic()).await.unwrap();
    assert!(matches!(aborted[..], [Err(_), Err(_)]));
}

#[test]
fn every_method_works_without_a_tokio_runtime() {
    let server = Server::start();
    let connector = connect_standalone(server.url());
    let work = async {
        let commands = pipeline(&["INCR k"]);
        increment_key(&connector, "k").await.unwrap();
        connector.send_all("k", &commands).await.unwrap();
        send_replicated(&connector, "k", &commands, 0, SHORT_TIMEOUT).await.unwrap();
        connector
            .dedicated("k")
            .await
            .unwrap()
            .send(&command("INCR k"), SHORT_TIMEOUT)
            .await
            .unwrap();
        assert_eq!(connector.scan("string").await.unwrap(), [b"k"]);
        assert_eq!(connector.user_connection().await.unwrap().incr("k", 1).await, Ok(5));
    };
    // On another thread, which also shows that the futures are `Send`.
    std::thread::scope(|scope| drop(scope.spawn(|| futures_executor::block_on(work))));
}

#[tokio::test]
async fn callers_share_one_connection_unless_separated() {
    let server = Server::start();
    let proxy = Proxy::to(&server);
    let connector = connect_standalone(proxy.url());
    let replies = join_all((0..500).map(|_| increment_key(&connector, "k"))).await;
    assert!(replies.iter().all(Result::is_ok));
    assert_eq!(proxy.accepted(), 1);
    assert_eq!(increment_key(&connector.separate(), "k").await, Ok(501));
    assert_eq!(proxy.accepted(), 2);
}

#[tokio::test]
async fn connections_close_with_their_owners() {
    let server = Server::start();
    let connector = connect_standalone(server.url());
    let dedicated = connector.dedicated("k").await.unwrap();
    connector.user_connection().await.unwrap();
    send_replicated(&connector, "k", &pipeline(&["INCR k"]), 0, SHORT_TIMEOUT).await.unwrap();
    drop((connector, dedicated));
    let has_one_client = async || server.info("connected_clients").unwrap() == "1";
    wait_until("all connections to close", has_one_client).await;
}

#[tokio::test]
async fn waiting_for_replicas_blocks_no_other_caller_and_reuses_its_connection() {
    let (server, replica) = (Server::start(), Server::start());
    let proxy = Proxy::to(&server);
    let (connector, commands) = (connect_standalone(proxy.url()), pipeline(&["INCR k"]));
    let replicated = |wait| send_replicated(&connector, "k", &commands, 1, wait);
    assert_eq!(replicated(Duration::ZERO).await, Ok((integer_replies(&[1]), 0)));

    let concurrent_work = async {
        wait_until("WAIT to block", async || server.info("blocked_clients").unwrap() == "1").await;
        assert_eq!(increment_key(&connector, "k").await, Ok(3));
        replica.query::<()>(&["REPLICAOF", "127.0.0.1", &server.port().to_string()]);
    };
    let (reply, ()) = join(replicated(Duration::from_secs(60)), concurrent_work).await;
    assert_eq!(reply, Ok((integer_replies(&[2]), 1)));
    assert_eq!(proxy.accepted(), 2);
}

#[tokio::test]
async fn a_dedicated_connection_sends_in_the_order_first_polled() {
    let server = Server::start();
    let dedicated = connect_standalone(server.url()).dedicated("k").await.unwrap();
    let increment = command("INCR k");
    let replies = join_all((0..500).map(|_| dedicated.send(&increment, Duration::ZERO))).await;
    assert_eq!(replies, integer_replies(&Vec::from_iter(1..=500)));
}

#[tokio::test]
async fn a_read_queued_behind_another_gets_its_full_timeout() {
    let server = Server::start();
    let dedicated = connect_with_short_timeout(server.url()).dedicated("s").await.unwrap();
    let read = command("XREAD BLOCK 1200 STREAMS s $");
    let reads = (0..2).map(|_| dedicated.send(&read, Duration::from_millis(1200)));
    assert_eq!(join_all(reads).await, [Ok(Value::Nil), Ok(Value::Nil)]);
}

#[tokio::test]
async fn scan_finds_every_key_of_a_type() {
    let server = Server::start();
    let fill = "for i = 1, 2500 do redis.call('XADD', 's' .. i, '*', 'f', 'v') end";
    server.query::<()>(&["EVAL", fill, "0"]);
    server.query::<()>(&["SET", "other", "1"]);
    assert_eq!(connect_standalone(server.url()).scan("stream").await.unwrap().len(), 2500);
}
