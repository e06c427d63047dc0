//! Errors keep their source, and the source holds no secret.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;

use cuestream::prelude::*;
use fixture::{Certificates, Server};
use tokio_rustls::rustls;

use crate::mock::start_mock_server;

fn list_sources<'a>(error: &'a (dyn Error + 'static)) -> Vec<&'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source()).collect()
}

#[track_caller]
fn find_source<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> &'a T {
    let source = list_sources(error).into_iter().find_map(|source| source.downcast_ref());
    source.unwrap_or_else(|| panic!("no such source: {error:?}"))
}

#[tokio::test]
async fn a_publish_error_has_the_io_or_server_error_as_a_source() {
    let server = Server::start();
    server.query::<()>(&["SET", "s", "text"]);
    let publish = async || {
        RedisBroker::standalone(server.url()).publisher("s").publish(&1).await.unwrap_err()
    };
    assert_eq!(find_source::<redis::RedisError>(&publish().await).code(), Some("WRONGTYPE"));
    server.kill();
    assert_eq!(find_source::<io::Error>(&publish().await).kind(), io::ErrorKind::ConnectionRefused);
}

#[tokio::test]
async fn a_publish_error_has_the_tls_error_as_a_source() {
    let server = Server::tls(&Certificates::generate());
    let tls = cuestream::Tls::default().ca(Certificates::generate().ca);
    let broker = RedisBroker::standalone(server.url()).tls(tls);
    let error = broker.publisher("s").publish(&1).await.unwrap_err();
    let tls_error = find_source::<io::Error>(&error).get_ref().unwrap().downcast_ref();
    assert!(matches!(tls_error, Some(rustls::Error::InvalidCertificate(_))));
}

#[tokio::test]
async fn a_publish_error_has_the_codec_error_as_a_source() {
    let value = BTreeMap::from([((1, 2), 3)]);
    let publisher = RedisBroker::in_memory().publisher("s");
    find_source::<serde_json::Error>(&publisher.publish(&value).await.unwrap_err());
    find_source::<serde_json::Error>(&publisher.publish_batch([&value]).await.unwrap_err());
}

#[tokio::test]
async fn no_source_holds_a_password_that_the_server_echoed() {
    let server = Server::with_args(&["--rename-command", "AUTH", "OTHER"]);
    let broker = RedisBroker::standalone(server.url().replace("//", "//:hunter2@"));
    let error = broker.publisher("s").publish(&1).await.unwrap_err();
    assert!(error.cause().contains("unknown command"), "{error}");
    for source in list_sources(&error) {
        assert!(!format!("{source} {source:?}").contains("hunter2"), "{source:?}");
    }
}

#[tokio::test]
async fn a_malformed_reply_is_an_error_after_which_the_entry_may_exist() {
    let url = start_mock_server(|arguments| match &*arguments[0] {
        "GET" => "$-1\r\n".into(),
        _ => "$999999999999\r\n".into(),
    });
    let broker = RedisBroker::standalone(url);
    let error = broker.publisher("s").publish(&1).await.unwrap_err();
    assert!(error.may_have_been_written() && error.cause().contains("malformed"), "{error}");
}
