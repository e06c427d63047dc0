//! URLs, logins, TLS, and unsupported servers.

use fixture::{Certificates, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::connection::Tls;

fn with_tls(url: String, tls: Tls) -> Connector {
    Connector::new(Endpoint { tls, ..create_endpoint(Topology::Standalone(url)) })
}

#[tokio::test]
async fn a_bad_url_is_misconfigured_and_keeps_its_password_secret() {
    for url in [
        "",
        "127.0.0.1:1",
        "http://:hunter2@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1:1/first",
        "redis://:x@hunter2#y@127.0.0.1:1",
        "redis://127.0.0.1:1?protocol=hunter2",
        "rediss://:hunter2@127.0.0.1:1#insecure",
    ] {
        let endpoint = create_endpoint(Topology::Standalone(url.into()));
        assert!(!format!("{endpoint:?}").contains(PASSWORD));
        assert_misconfigured(endpoint.parse().map(drop), "the Redis URL");
    }
    assert_misconfigured(increment_key(&connect_standalone("nonsense"), "k").await, "redis://");
    let parse = |urls: &[&str]| {
        create_endpoint(Topology::Cluster(urls.iter().map(|url| url.to_string()).collect())).parse()
    };
    assert_misconfigured(parse(&[]).map(drop), "empty");
    assert_misconfigured(parse(&["redis://127.0.0.1:1", "rediss://127.0.0.1:2"]).map(drop), "TLS");
}

#[tokio::test]
async fn sockets_databases_and_both_protocols_work() {
    let server = Server::start();
    let url = server.url();
    assert_eq!(increment_key(&connect_standalone(format!(" {url}\n")), "k").await, Ok(1));
    assert_eq!(increment_key(&connect_standalone(server.unix_url()), "k").await, Ok(2));

    let resp3 = connect_standalone(format!("{url}/3?protocol=resp3"));
    assert_eq!(increment_key(&resp3, "k").await, Ok(1));
    assert!(matches!(resp3.send("h", &command("HGETALL h")).await, Ok(Value::Map(_))));
    let overridden = create_endpoint(Topology::Standalone(format!("{url}/5")));
    assert_eq!(
        increment_key(&Connector::new(Endpoint { database: Some(3), ..overridden }), "k").await,
        Ok(2)
    );
    assert_misconfigured(
        increment_key(&connect_standalone(format!("{url}/99")), "k").await,
        "database",
    );
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_misconfigured() {
    let server = Server::with_args(&["--requirepass", "right"]);
    let url = |password| server.url().replace("//", &format!("//:{password}@"));
    assert_misconfigured(increment_key(&connect_standalone(server.url()), "k").await, "password");
    assert_misconfigured(increment_key(&connect_standalone(url(PASSWORD)), "k").await, "password");
    assert_eq!(increment_key(&connect_standalone(url("right")), "k").await, Ok(1));

    let overridden = Endpoint {
        credentials: password("right"),
        ..create_endpoint(Topology::Standalone(url(PASSWORD)))
    };
    assert_eq!(increment_key(&Connector::new(overridden), "k").await, Ok(2));
}

#[tokio::test]
async fn a_server_that_echoes_the_password_does_not_leak_it() {
    let server = Server::with_args(&["--rename-command", "AUTH", "OTHER"]);
    let url = server.url().replace("//", &format!("//:{PASSWORD}@"));
    assert_misconfigured(increment_key(&connect_standalone(url), "k").await, "unknown command");
}

#[tokio::test]
async fn connecting_needs_no_permission_of_its_own() {
    let server = Server::start();
    server.query::<()>(&["ACL", "SETUSER", "app", "on", ">hunter2", "~k", "+incr", "+eval"]);
    let connector = connect_standalone(server.url().replace("//", "//app:hunter2@"));
    assert_eq!(increment_key(&connector, "k").await, Ok(1));
    assert_misconfigured(increment_key(&connector, "other").await, "ACL");
    let script = command("EVAL return(redis.call('GET',KEYS[1])) 1 k");
    assert_misconfigured(connector.send("k", &script).await, "ACL");
}

#[tokio::test]
async fn tls_verifies_the_server() {
    let certificates = Certificates::generate();
    let server = Server::tls(&certificates);
    let trusted_ca = Tls::default().ca(&certificates.ca);
    let connect = async |url, tls| increment_key(&with_tls(url, tls), "k").await;
    assert_eq!(connect(server.url(), trusted_ca.clone()).await, Ok(1));

    let other_ca = Tls::default().ca(Certificates::generate().ca);
    for tls in [Tls::default(), other_ca, Tls::default().ca("ca.pem")] {
        assert_misconfigured(connect(server.url(), tls).await, "Tls::ca");
    }
    let other_name = server.url().replace("127.0.0.1", "localhost");
    assert_misconfigured(connect(other_name, trusted_ca.clone()).await, "certificate");
    let plain = server.url().replace("rediss", "redis");
    assert_misconfigured(connect(plain, trusted_ca).await, "rediss://");
}

#[tokio::test]
async fn a_missing_or_untrusted_client_certificate_is_misconfigured() {
    let (own_certificates, other) = (Certificates::generate(), Certificates::generate());
    let server = Server::mutual_tls(&own_certificates);
    let anonymous = Tls::default().ca(&own_certificates.ca);
    let with_identity = |certificates: &Certificates| {
        anonymous.clone().identity(&certificates.client_cert, &certificates.client_key)
    };
    assert_eq!(
        increment_key(&with_tls(server.url(), with_identity(&own_certificates)), "k").await,
        Ok(1)
    );
    assert!(!format!("{:?}", with_identity(&own_certificates)).contains("KEY"));

    for tls in [anonymous.clone(), with_identity(&other)] {
        let connector = with_tls(server.url(), tls);
        // The server's TLS alert races with the first command.
        for _ in 0..50 {
            assert_misconfigured(increment_key(&connector, "k").await, "Tls::identity");
        }
    }
}

#[tokio::test]
async fn a_server_without_hello_still_works() {
    let server = Server::with_args(&["--rename-command", "HELLO", "OTHER"]);
    assert_eq!(increment_key(&connect_standalone(server.url()), "k").await, Ok(1));
}

#[tokio::test]
async fn an_unsupported_version_is_rejected_with_its_number() {
    let six: &[&str] = &["*2\r\n+version\r\n+6.0.16\r\n"];
    let five = &["-ERR unknown command `HELLO`\r\n", "+redis_version:5.0.14\r\n"];
    for (replies, name) in [(six, "Redis 6.0.16"), (five, "Redis 5.0.14")] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connector = connect_standalone(format!("redis://{}", listener.local_addr().unwrap()));
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            for reply in replies {
                assert_ne!(socket.read(&mut [0; 256]).await.unwrap(), 0);
                socket.write_all(reply.as_bytes()).await.unwrap();
            }
            socket
        };
        assert_misconfigured(tokio::join!(increment_key(&connector, "k"), serve).0, name);
    }
}
