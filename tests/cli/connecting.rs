//! Every topology, and the redaction of passwords.

use cuestream::prelude::*;
use fixture::{Certificates, Cluster, Sentinel, Server};

use crate::support::{Cli, Service, TestEnvironment, get_column, orders};

const SECRET: &str = "s3cret,word";

/// Uses each command on a stream that a running service reads.
async fn run_every_command(cli: &Cli, broker: &RedisBroker, stream: RedisStream) {
    let faulty_handler = |n| if n == 3 { HandlerOutcome::reject() } else { HandlerOutcome::ack() };
    let service = Service::start(broker, stream, faulty_handler).await;
    let sorted = |mut numbers: Vec<u32>| {
        numbers.sort_unstable();
        numbers
    };
    let lines = (1..=8).map(|n| format!("{{\"key\":\"k{n}\",\"fields\":{{\"_payload\":{n}}}}}\n"));
    cli.run_with_stdin("publish orders", lines.collect::<String>())
        .await
        .assert_exit(0, &["8 entries"]);
    assert_eq!(sorted(service.wait_for_deliveries(8).await), Vec::from_iter(1..=8));
    service.fix_handler();

    let group = cli.run_json_single("groups").await;
    assert_eq!([&group["length"], &group["lag"], &group["dead_letters"]], [8, 0, 1]);
    assert_eq!(cli.run_json("top --count 2 --interval 10ms").await[1]["added_per_second"], 0.0);
    assert_eq!(cli.run_json("tail orders --from '1h ago' --limit 8").await.len(), 8);
    assert_eq!(cli.run_json_single("dead redrive orders billing --yes").await["redriven"], 1);
    assert_eq!(service.wait_for_deliveries(1).await, [3]);

    cli.run("pause orders billing").await.assert_exit(0, &["Paused"]);
    cli.run("seek orders billing --to '1h ago' --yes").await.assert_exit(0, &["Replays 8 entries"]);
    cli.run("trim orders --keep 0 --yes").await.assert_exit(4, &["needs entry"]);
    cli.run("seek orders billing --to end --yes").await.assert_exit(0, &[]);
    cli.run("undo orders billing --yes").await.assert_exit(0, &["Replays 8 entries"]);
    cli.run("resume orders billing --wait").await.assert_exit(0, &["Caught up"]);
    assert_eq!(sorted(service.take_deliveries()), Vec::from_iter(1..=8));
    cli.run("pending orders billing").await.assert_exit(0, &["No pending"]);
    cli.run("history orders billing").await.assert_exit(0, &["rewind", "skip", "resume"]);
    assert_eq!(cli.run_json_single("trim orders --keep 0 --yes").await["removed"], 8);
    service.app.shutdown().await.unwrap();
}

#[tokio::test]
async fn every_command_works_on_a_partitioned_stream_in_a_cluster() {
    let cluster = Cluster::start();
    let cli = Cli::new(&cluster.urls().join(","));
    cli.run("groups").await.assert_exit(2, &["--cluster"]);
    Cli::new(&cluster.urls()[0]).run("groups").await.assert_exit(1, &["cluster"]);
    let broker = RedisBroker::cluster(cluster.urls());
    run_every_command(&cli.with_env("CUESTREAM_CLUSTER", "Yes"), &broker, orders().partitions(4))
        .await;
}

#[tokio::test]
async fn every_command_works_through_sentinels_with_a_password() {
    let sentinel = Sentinel::with(&["--requirepass", SECRET, "--masterauth", SECRET], None);
    let cli =
        Cli::new(&sentinel.urls().join(",")).with_env("CUESTREAM_SENTINEL", sentinel.service());
    let broker = RedisBroker::sentinel(sentinel.urls(), sentinel.service());
    run_every_command(
        &cli.with_env("REDIS_PASSWORD", SECRET),
        &broker.credentials("default", SECRET),
        orders(),
    )
    .await;
}

#[tokio::test]
async fn every_command_works_over_mutual_tls_with_a_key_prefix() {
    let pem = Certificates::generate();
    let (server, dir) = (Server::mutual_tls(&pem), tempfile::tempdir().unwrap());
    let mut cli = Cli::new(&server.url()).with_env("CUESTREAM_KEY_PREFIX", "shop");
    for (name, text) in [("CA", &pem.ca), ("CERT", &pem.client_cert), ("KEY", &pem.client_key)] {
        let path = dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        cli = cli.with_env(&format!("CUESTREAM_TLS_{name}"), path.to_str().unwrap());
    }
    let tls = cuestream::Tls::default().ca(&pem.ca).identity(&pem.client_cert, &pem.client_key);
    run_every_command(
        &cli,
        &RedisBroker::standalone(server.url()).tls(tls).key_prefix("shop"),
        orders(),
    )
    .await;
}

#[tokio::test]
async fn an_export_keeps_each_entry_in_its_partition() {
    let TestEnvironment { cli, server: _server, .. } = TestEnvironment::new();
    for key in 1..=6 {
        let command = format!("publish orders {key} --key k{key} --create --partitions 3");
        cli.run(&command).await.assert_exit(0, &[]);
    }
    cli.run("publish orders 7").await.assert_exit(2, &["--key"]);
    cli.run("publish orders 7 --create --partitions 2")
        .await
        .assert_exit(4, &["with 3 partitions"]);
    let export = cli.run("export orders").await;
    assert!(
        get_column(&export.parse_json_lines(), "partition")
            .windows(2)
            .any(|pair| pair[0] != pair[1])
    );
    cli.run_with_stdin("publish copy --create --partitions 3 --keep-ids", &export.stdout)
        .await
        .assert_exit(0, &[]);
    assert_eq!(cli.run("export copy").await.stdout, export.stdout);
    cli.run_with_stdin("publish wider --create --partitions 4", &export.stdout)
        .await
        .assert_exit(2, &["\"key\""]);
}

#[tokio::test]
async fn a_password_is_taken_from_a_url_or_a_file_and_never_printed() {
    let server = Server::with_args(&["--requirepass", SECRET]);
    let url = |password: &str| format!("redis://:{password}@127.0.0.1:{}", server.port());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{SECRET}\r\n")).unwrap();
    let (right, wrong) = (url(SECRET), url("s3cret-not"));
    let cli = Cli::new(&right);
    for (cli, command, code) in [
        (&cli, "groups".into(), 0),
        (
            &Cli::new(&server.url()),
            format!("groups --password-file '{}'", file.path().display()),
            0,
        ),
        (&cli.with_env("REDIS_PASSWORD", SECRET), "--help".into(), 0),
        (&cli, "seek --help".into(), 0),
        (&cli, format!("groups --url {wrong}"), 1),
        (&cli, format!("groups --url {}", url("s3cret/#")), 1),
        (&cli, format!("{right} groups"), 2),
        (&cli, format!("groups {right}"), 3),
        (&cli, format!("groups --password={SECRET}"), 2),
        (&cli, format!("groups --password-file {SECRET}"), 2),
    ] {
        let output = cli.run(&command).await.assert_exit(code, &[]);
        assert!(!format!("{output:?}").contains("s3cret"), "{command}: {output:?}");
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_named() {
    let env = TestEnvironment::new();
    env.server.kill();
    let address = format!("127.0.0.1:{}", env.server.port());
    for command in ["groups", "info orders billing", "export orders --from 5m", "top --json"] {
        env.cli.run(&format!("{command} --url {address}")).await.assert_exit(1, &[&address]);
    }
}
