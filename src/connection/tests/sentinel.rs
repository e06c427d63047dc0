//! Sentinel.

use fixture::{Certificates, Sentinel};
use redis::AsyncCommands;

use super::*;
use crate::connection::Tls;

fn service(urls: Vec<String>, service: &str) -> Endpoint {
    create_endpoint(Topology::Sentinel { urls, service: service.into() })
}

#[tokio::test]
async fn commands_follow_a_demoted_and_then_a_dead_primary() {
    let sentinel = Sentinel::start();
    let connector = Connector::new(service(sentinel.urls(), sentinel.service()));
    let mut user = connector.user_connection().await.unwrap();
    let commands = pipeline(&["INCR k"]);
    let replicated = || send_replicated(&connector, "k", &commands, 1, Duration::from_secs(60));
    assert_eq!(replicated().await, Ok((integer_replies(&[1]), 1)));

    sentinel.fail_over();
    assert_eq!(increment_key(&connector, "k").await, Ok(2));
    assert_eq!(replicated().await, Ok((integer_replies(&[3]), 1)));

    // It comes back empty, and believes for a while that it is still the primary.
    sentinel.kill_primary().restart();
    assert_eq!(increment_key(&connector, "k").await, Ok(4));
    assert_eq!(user.incr("k", 1).await, Ok(5));
}

#[tokio::test]
async fn frozen_or_killed_sentinels_do_not_block_commands() {
    let sentinel = Sentinel::start();
    let connector = Connector::new(service(sentinel.urls(), sentinel.service()));
    sentinel.sentinels()[0].freeze();
    sentinel.sentinels()[1].kill();
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
    sentinel.sentinels().iter().for_each(fixture::Server::kill);
    assert_eq!(increment_key(&connector.separate(), "k").await, Ok(2));
}

#[tokio::test]
async fn tls_protocol_and_database_carry_over_but_the_password_does_not() {
    let certificates = Certificates::generate();
    let sentinel =
        Sentinel::with(&["--requirepass", PASSWORD, "--masterauth", PASSWORD], Some(&certificates));
    let first_sentinel = &sentinel.sentinels()[0];
    first_sentinel.query::<()>(&["ACL", "SETUSER", "watcher", "on", ">other", "+@all"]);
    let url = first_sentinel.url().replace("//", "//watcher:other@") + "/2?protocol=resp3";
    let tls = Tls::default().ca(&certificates.ca);
    let anonymous = Endpoint { tls, ..service(vec![url], sentinel.service()) };
    assert_misconfigured(
        increment_key(&Connector::new(anonymous.clone()), "k").await,
        "requires a password",
    );

    let connector = Connector::new(Endpoint { credentials: password(PASSWORD), ..anonymous });
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
    assert!(sentinel.primary().info("db2").is_some());
    assert!(matches!(connector.send("h", &command("HGETALL h")).await, Ok(Value::Map(_))));
}

#[tokio::test]
async fn an_unknown_service_or_the_wrong_kind_of_server_is_misconfigured() {
    let sentinel = Sentinel::start();
    let unknown = Connector::new(service(sentinel.urls(), "typo"));
    assert_misconfigured(increment_key(&unknown, "k").await, "typo");
    let data_server = Connector::new(service(vec![sentinel.primary().url()], sentinel.service()));
    assert_misconfigured(increment_key(&data_server, "k").await, "not a sentinel");
    assert_misconfigured(
        increment_key(&connect_standalone(&sentinel.urls()[0]), "k").await,
        "is a sentinel",
    );
}
