//! Transports and authentication, and that credentials are never printed.

use std::io;
use std::sync::Arc;

use cuestream::Tls;
use cuestream::prelude::*;
use fixture::{Certificates, Cluster, Sentinel, Server, wait_until};
use parking_lot::Mutex;

use crate::support::*;
use crate::workload;

const PASSWORD: &str = "correct-horse";
const WRONG_PASSWORD: &str = "battery-staple";

fn create_tls(certificates: &Certificates) -> Tls {
    Tls::default().ca(&certificates.ca)
}

fn with_login(url: &str, login: &str) -> String {
    url.replace("//", &format!("//{login}@"))
}

/// The error with which an app fails to start on `broker`.
async fn get_start_error(broker: RedisBroker) -> String {
    let app = App::new("shop", broker.timeout(TIMEOUT));
    app.include(DeliveryLog::default().create_subscription(create_stream()))
        .start()
        .await
        .unwrap_err()
        .to_string()
}

#[tokio::test]
async fn a_service_runs_over_tls_only_if_it_trusts_the_certificate() {
    let certificates = Certificates::generate();
    let server = Server::tls(&certificates);
    let broker = RedisBroker::standalone(server.url());
    let misnamed = RedisBroker::standalone(server.url().replace("127.0.0.1", "localhost"));
    for untrusting_broker in [
        broker.clone(),
        broker.clone().tls(create_tls(&Certificates::generate())),
        misnamed.tls(create_tls(&certificates)),
    ] {
        let error = get_start_error(untrusting_broker).await;
        assert!(error.contains("Tls::ca"), "{error}");
    }
    assert_eq!(server.query::<u32>(&["DBSIZE"]), 0);
    workload::run(broker.tls(create_tls(&certificates))).await;
}

#[tokio::test]
async fn a_service_runs_with_a_client_certificate() {
    let certificates = Certificates::generate();
    let server = Server::mutual_tls(&certificates);
    let broker = |tls| RedisBroker::standalone(server.url()).tls(tls);
    let error = get_start_error(broker(create_tls(&certificates))).await;
    assert!(error.contains("Tls::identity"), "{error}");
    let Certificates { client_cert, client_key, .. } = &certificates;
    workload::run(broker(create_tls(&certificates).identity(client_cert, client_key))).await;
}

#[tokio::test]
async fn a_service_runs_as_the_user_and_in_the_database_of_its_url() {
    let server = Server::with_args(&["--requirepass", PASSWORD]);
    server.query::<()>(&["ACL", "SETUSER", "shop", "on", ">p@ss/word", "~*", "+@all"]);
    let url = with_login(&server.url(), "shop:p%40ss%2Fword") + "/3";
    workload::run(RedisBroker::standalone(url)).await;
    assert_eq!((server.info("db0"), server.info("db3").is_some()), (None, true));
}

#[tokio::test]
async fn a_service_runs_over_a_unix_socket() {
    let server = Server::start();
    workload::run(RedisBroker::standalone(server.unix_url()).database(2)).await;
    assert_eq!((server.info("db0"), server.info("db2").is_some()), (None, true));
}

#[tokio::test]
async fn a_service_runs_on_resp3() {
    let server = Server::start();
    let broker = RedisBroker::standalone(server.url() + "?protocol=resp3");
    let hello = cuestream::redis::cmd("HELLO").query_async(&mut broker.pool()).await;
    assert!(matches!(hello, Ok(cuestream::redis::Value::Map(_))), "{hello:?}");
    workload::run(broker).await;
}

#[tokio::test]
async fn a_service_runs_on_a_cluster_with_tls_a_password_and_resp3() {
    let certificates = Certificates::generate();
    let args = ["--requirepass", PASSWORD, "--masterauth", PASSWORD];
    let cluster = Cluster::with(&args, Some(&certificates));
    let seed = with_login(&cluster.urls()[5], &format!(":{PASSWORD}")) + "?protocol=resp3";
    workload::run(RedisBroker::cluster([seed]).tls(create_tls(&certificates))).await;
}

#[tokio::test]
async fn a_service_runs_behind_sentinels_with_tls_a_password_and_resp3() {
    let certificates = Certificates::generate();
    let args = ["--requirepass", PASSWORD, "--masterauth", PASSWORD];
    let sentinel = Sentinel::with(&args, Some(&certificates));
    let urls = sentinel.urls().into_iter().map(|url| url + "?protocol=resp3");
    let broker = RedisBroker::sentinel(urls, sentinel.service());
    workload::run(broker.credentials("default", PASSWORD).tls(create_tls(&certificates))).await;
}

#[derive(Default)]
struct Log(Mutex<Vec<u8>>);

impl io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_password_or_key_appears_in_a_log_an_error_or_debug() {
    // The runtime logs from its own thread, so this must be the subscriber of the whole process.
    let log = Arc::<Log>::default();
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.clone()).init();
    let server = Server::with_args(&["--requirepass", PASSWORD]);
    let (url, wrong) =
        (server.url(), with_login(&server.url(), &format!("default:{WRONG_PASSWORD}")));
    let certificates = Certificates::generate();
    let key = &certificates.client_key;
    let mut outputs = Vec::new();

    for broker in [
        RedisBroker::standalone(&wrong),
        RedisBroker::standalone(&url).credentials("nobody", WRONG_PASSWORD),
        RedisBroker::standalone(format!("{}?pass={WRONG_PASSWORD}", server.unix_url())),
        RedisBroker::standalone(with_login(&url, &format!(":{WRONG_PASSWORD}/{WRONG_PASSWORD}"))),
        RedisBroker::standalone(wrong.replace("redis:", "http:")),
        RedisBroker::standalone(format!("{wrong}/not-a-number")),
        RedisBroker::standalone(&url).credentials("default", PASSWORD).database(99),
        RedisBroker::standalone(wrong.replace("redis:", "rediss:"))
            .tls(create_tls(&certificates).identity(key, key)),
        RedisBroker::cluster([&wrong]),
        RedisBroker::cluster([&url]).credentials("default", PASSWORD),
        RedisBroker::sentinel([&wrong], "main").credentials("default", PASSWORD),
    ] {
        let publisher = broker.publisher(STREAM);
        let (group, mut pool) = (broker.group(STREAM, GROUP), broker.pool());
        let publish_error = publisher.publish(&1).await.unwrap_err();
        let seek_error = group.seek(RedisGroupPosition::end()).await.unwrap_err();
        let command_error = cuestream::redis::cmd("PING").exec_async(&mut pool).await.unwrap_err();
        outputs.push(format!(
            "{publish_error} {publish_error:?} {seek_error:?} {command_error} {command_error:?}"
        ));
        outputs.push(format!("{broker:?} {publisher:?} {group:?} {pool:?}"));
        outputs.push(format!("{:?} {:?}", broker.stream(STREAM), App::new("shop", broker.clone())));
        outputs.push(get_start_error(broker).await);
    }

    // The password stops working under a running app, which waits for it to work again.
    server.query::<()>(&[
        "ACL",
        "SETUSER",
        "rotated",
        "on",
        &format!(">{PASSWORD}"),
        "~*",
        "+@all",
    ]);
    let broker = RedisBroker::standalone(with_login(&url, &format!("rotated:{PASSWORD}")));
    let app = start_app(&broker, DeliveryLog::default().create_subscription(create_stream())).await;
    let mut events = app.events();
    server.query::<()>(&["ACL", "SETUSER", "rotated", "off"]);
    server.query::<()>(&["CLIENT", "KILL", "USER", "rotated"]);
    wait_until("the authentication error to be reported", async || {
        format!("{app:?}").contains("WRONGPASS")
    })
    .await;
    outputs.push(format!("{app:?} {}", serde_json::to_string(&app.health()).unwrap()));
    server.query::<()>(&["ACL", "SETUSER", "rotated", "on"]);
    wait_until("the app to recover", async || app.health().is_ready()).await;
    app.shutdown().await.unwrap();
    outputs.extend(std::iter::from_fn(|| events.try_recv().ok()).map(|event| format!("{event:?}")));

    let log = String::from_utf8_lossy(&log.0.lock()).into_owned();
    assert!(log.contains("WRONGPASS"), "the log was not captured");
    for text in outputs.iter().map(String::as_str).chain(log.lines()) {
        for secret in [PASSWORD, WRONG_PASSWORD, key.lines().nth(1).unwrap()] {
            let as_bytes = format!("{:?}", secret.as_bytes());
            assert!(!text.contains(secret), "{text}");
            assert!(!text.contains(as_bytes.trim_matches(['[', ']'])), "{text}");
        }
    }
}
