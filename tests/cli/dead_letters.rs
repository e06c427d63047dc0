//! `dead`.

use std::time::{Duration, Instant};

use cuestream::prelude::*;
use fixture::wait_until;
use serde_json::json;

use crate::support::{CommandOutput, Service, TestEnvironment, get_column, orders};

/// A service that has rejected the orders 1 to 10 for one of two causes, and has been fixed.
async fn start_with_dead_letters() -> (TestEnvironment, Service) {
    let env = TestEnvironment::with_backlog();
    let faulty_handler =
        |n| HandlerOutcome::reject().because(if n % 2 == 0 { "Bank timeout" } else { "no card" });
    let service = Service::start(&env.broker, orders(), faulty_handler).await;
    service.wait_for_deliveries(10).await;
    service.fix_handler();
    (env, service)
}

#[tokio::test]
async fn dead_letters_are_selected_by_id_time_cause_and_limit() {
    let (env, _service) = start_with_dead_letters().await;
    for (options, ids) in [
        ("--id 7-0,2-0 --id 3-0", &["2-0", "3-0", "7-0"][..]),
        ("--cause 'bank TIMEOUT' --limit 2", &["2-0", "4-0"]),
        ("--since '1h ago' --limit 1", &["1-0"]),
        ("--until '1h ago'", &[]),
        ("--since 2999-01-01", &[]),
    ] {
        let letters = env.cli.run_json(&format!("dead list orders billing {options}")).await;
        assert_eq!(get_column(&letters, "id"), ids, "{options}");
    }
    env.cli
        .run("dead list orders billing")
        .await
        .assert_exit(0, &["orders 10-0", "1 Bank timeout"]);
}

#[tokio::test]
async fn show_prints_the_cause_and_the_fields() {
    let (env, _service) = start_with_dead_letters().await;
    env.cli
        .run("dead show orders billing 3-0")
        .await
        .assert_exit(0, &["Cause no card", "_payload = 3"]);
    let letter = env.cli.run_json_single("dead show orders billing 3-0").await;
    assert_eq!(letter["entry"], json!({ "id": "3-0", "fields": { "_payload": "3" } }));
    env.cli.run("dead show orders billing 11-0").await.assert_exit(3, &["no dead letter 11-0"]);
}

#[tokio::test]
async fn a_redrive_reaches_the_group_and_leaves_the_stream_and_other_letters_alone() {
    let (env, service) = start_with_dead_letters().await;
    let done = env.cli.run_json_single("dead redrive orders billing --cause bank --yes").await;
    assert_eq!(done, json!({ "selected": 5, "replayed": 0, "redriven": 5 }));
    assert_eq!(service.wait_for_deliveries(5).await, [2, 4, 6, 8, 10]);
    let info = env.fetch_info().await;
    assert_eq!([&info["length"], &info["dead_letters"]], [10, 5]);
}

#[tokio::test]
async fn dead_letters_are_kept_until_a_purge_or_a_redrive_is_confirmed() {
    let (env, _service) = start_with_dead_letters().await;
    for action in ["redrive", "purge"] {
        let command = format!("dead {action} orders billing");
        let dry = env.cli.run(&format!("{command} --dry-run")).await;
        dry.assert_exit(0, &["Selected 10 dead letters: 5 Bank timeout 5 no card"]);
        env.cli.run(&command).await.assert_exit(4, &["no terminal"]);
        env.cli.run(&format!("{command} --cause '' --yes")).await.assert_exit(2, &["--cause"]);
    }
    env.cli.run("dead purge orders billing --limit 3 --yes").await.assert_exit(0, &["Deleted 3"]);
    assert_eq!(env.fetch_info().await["dead_letters"], 7);
}

#[tokio::test]
async fn a_redrive_is_no_faster_than_its_rate() {
    let (env, _service) = start_with_dead_letters().await;
    let start_time = Instant::now();
    env.cli.run("dead redrive orders billing --rate 9 --yes").await.assert_exit(0, &["Redrove 10"]);
    assert!(start_time.elapsed() >= Duration::from_millis(999));
}

#[tokio::test]
async fn an_interrupted_redrive_is_finished_by_another_without_duplicates() {
    for (signal, code) in [("-INT", Some(5)), ("-KILL", None)] {
        let (env, service) = start_with_dead_letters().await;
        let child = env.cli.spawn("dead redrive orders billing --rate 1 --yes --json");
        let group = env.broker.group("orders", "billing");
        wait_until("the first letter", async || group.info().await.unwrap().dead_letters < 10)
            .await;
        let kill = format!("kill {signal} {}", child.id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let first = CommandOutput::collect(child).await;
        assert_eq!(first.code, code, "{first:?}");

        let rest = env.cli.run_json_single("dead redrive orders billing --yes").await["redriven"]
            .as_u64()
            .unwrap();
        assert!(first.parse_json_lines().iter().all(|report| report["redriven"] == 10 - rest));
        assert_eq!(service.wait_for_deliveries(10).await, Vec::from_iter(1..=10));
    }
}
