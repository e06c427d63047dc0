//! The ACLs in `docs/production.md` are sufficient and minimal.

use std::collections::BTreeSet;

use cuestream::prelude::*;
use cuestream::redis::Value;
use fixture::{Cluster, Sentinel, Server};

use crate::support::*;
use crate::workload;

const PRODUCTION_DOC: &str = include_str!("../../docs/production.md");
pub const SERVICE: &str = "service";
pub const PUBLISHER: &str = "publisher";
const WATCHER: &str = "watcher";

/// The documented rules of `user`.
fn parse_rules(user: &str) -> Vec<&'static str> {
    let (_, rest) = PRODUCTION_DOC.split_once(&format!("ACL SETUSER {user} ")).unwrap();
    rest.split_once("```").unwrap().0.split_whitespace().collect()
}

/// The documented additional rules for `feature`.
pub fn parse_addition(feature: &str) -> String {
    let (_, table) = PRODUCTION_DOC.split_once("| With | Add |").unwrap();
    let (_, row) = table.split_once(&format!("\n| {feature}")).unwrap();
    row.split_once("| `").unwrap().1.split_once('`').unwrap().0.replace('\\', "")
}

/// Creates `user` with its documented rules and `extra_rules`.
pub fn create_user(server: &Server, user: &str, extra_rules: &str) {
    let mut command = vec!["ACL", "SETUSER", user, "reset"];
    command.extend(parse_rules(user).into_iter().chain(extra_rules.split_whitespace()));
    server.query::<()>(&command);
}

pub fn log_in(broker: RedisBroker, user: &str) -> RedisBroker {
    broker.credentials(user, parse_password(user))
}

fn parse_password(user: &str) -> &'static str {
    parse_rules(user).iter().find_map(|rule| rule.strip_prefix('>')).unwrap()
}

pub fn assert_nothing_was_denied(server: &Server) {
    assert_eq!(server.query::<Vec<Value>>(&["ACL", "LOG"]), []);
}

/// Checks that every command which `user` may run has been used.
fn assert_every_command_was_used(server: &Server, user: &str) {
    let stats: String = server.query(&["INFO", "COMMANDSTATS"]);
    let names = stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(':'));
    let used: BTreeSet<_> = names.map(|(name, _)| name).collect();
    let allowed = parse_rules(user).into_iter().filter_map(|rule| rule.strip_prefix('+'));
    // Before 7.0, subcommands are counted together.
    let is_used =
        |name: &str| used.contains(name) || used.contains(name.split('|').next().unwrap());
    assert_eq!(allowed.filter(|name| !is_used(name)).collect::<Vec<_>>(), [""; 0]);
}

/// For each key pattern of `user`, removes that pattern and checks that `work` fails.
async fn assert_every_key_is_needed(server: &Server, user: &str, work: impl AsyncFn() -> String) {
    let patterns: Vec<_> =
        parse_rules(user).into_iter().filter(|rule| rule.starts_with('~')).collect();
    for omitted in &patterns {
        let others: Vec<_> = patterns.iter().copied().filter(|other| other != omitted).collect();
        create_user(server, user, &format!("resetkeys {}", others.join(" ")));
        let error = work().await;
        assert!(error.contains("ACL"), "without {omitted}: {error}");
    }
}

#[tokio::test]
async fn the_documented_acl_of_a_service_is_the_smallest_that_works() {
    let server = Server::with_args(&["--requirepass", "admin"]);
    let broker = || log_in(RedisBroker::standalone(server.url()).timeout(TIMEOUT), SERVICE);
    create_user(&server, SERVICE, "");
    workload::run(broker()).await;
    assert_nothing_was_denied(&server);
    assert_every_command_was_used(&server, SERVICE);

    assert_every_key_is_needed(&server, SERVICE, async || {
        let app = App::new("shop", broker())
            .include(DeliveryLog::default().create_subscription(create_stream()));
        app.start().await.unwrap_err().to_string()
    })
    .await;
}

#[tokio::test]
async fn the_documented_acl_of_a_publisher_is_the_smallest_that_works() {
    let server = Server::with_args(&["--requirepass", "admin"]);
    let broker = || log_in(RedisBroker::standalone(server.url()).timeout(TIMEOUT), PUBLISHER);
    create_user(&server, PUBLISHER, "");
    broker().publisher(STREAM).max_len(10).publish(&1).await.unwrap();
    assert_nothing_was_denied(&server);
    assert_every_command_was_used(&server, PUBLISHER);

    assert_every_key_is_needed(&server, PUBLISHER, async || {
        broker().publisher(STREAM).publish(&2).await.unwrap_err().to_string()
    })
    .await;
    assert_eq!(read_stored(&server, STREAM), [1]);
}

#[tokio::test]
async fn the_documented_additions_allow_a_database_partitions_and_trimming() {
    let server = Server::with_args(&["--requirepass", "admin"]);
    let extra_rules = ["A database", "Partitions", "`Stream::trim`"].map(parse_addition).join(" ");
    create_user(&server, SERVICE, &extra_rules);
    let broker = RedisBroker::standalone(server.url()).timeout(TIMEOUT).database(1);
    let (broker, deliveries) = (log_in(broker, SERVICE), DeliveryLog::default());

    let app =
        start_app(&broker, deliveries.create_subscription(create_stream().partitions(2))).await;
    let id = broker.publisher(create_stream().partitions(2)).publish(&1).key("a").await.unwrap();
    wait_until_drained(&broker.group(STREAM, GROUP)).await;
    app.shutdown().await.unwrap();
    assert_eq!(deliveries.to_vec(), [1]);
    assert_eq!(broker.stream(STREAM).force_trim(id.next()).await.unwrap(), 1);
    assert!(!broker.streams().await.unwrap().is_empty());
    assert_nothing_was_denied(&server);
}

#[tokio::test]
async fn the_documented_acl_of_a_service_is_enough_on_a_cluster() {
    let cluster = Cluster::start();
    cluster.nodes().iter().for_each(|node| create_user(node, SERVICE, &parse_addition("Cluster")));
    workload::run(log_in(RedisBroker::cluster(cluster.urls()), SERVICE)).await;
    cluster.nodes().iter().for_each(assert_nothing_was_denied);
}

#[tokio::test]
async fn the_documented_acl_of_a_sentinel_is_enough() {
    let sentinel = Sentinel::start();
    sentinel.sentinels().iter().for_each(|each| create_user(each, WATCHER, ""));
    let login = format!("//{WATCHER}:{}@", parse_password(WATCHER));
    let urls = sentinel.urls().into_iter().map(|url| url.replace("//", &login));
    publish(&RedisBroker::sentinel(urls, sentinel.service()).timeout(TIMEOUT), [1]).await;
    sentinel.sentinels().iter().for_each(assert_nothing_was_denied);
}
