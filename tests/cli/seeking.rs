//! `seek`, `undo`, `pause`, `resume` and `history`.

use std::sync::Arc;
use std::time::Duration;

use cuestream::prelude::*;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::support::{Service, TestEnvironment, get_column, orders};

#[tokio::test]
async fn a_bad_deploy_is_replayed_by_pausing_seeking_and_resuming() {
    let env = TestEnvironment::new();
    env.publish_minutes_ago(&[60, 40, 15, 10, 5]).await;
    let bad = env.start_service().await;
    bad.wait_for_deliveries(5).await;

    env.cli.run("pause orders billing").await.assert_exit(0, &["Paused", "confirmed by 1 member"]);
    bad.app.shutdown().await.unwrap();
    let good = env.start_service().await;
    let seek = env.cli.run("seek orders billing --to '20m ago' --yes --by on-call").await;
    seek.assert_exit(0, &["Replays 3 entries", "Skips 0 entries", "stays paused"]);
    assert!(good.take_deliveries().is_empty());
    env.cli.run("resume orders billing --wait").await.assert_exit(0, &["Caught up"]);
    assert_eq!(good.take_deliveries(), [15, 10, 5]);

    let history = env.cli.run_json("history orders billing").await;
    assert_eq!(get_column(&history, "action"), ["pause", "seek", "resume"]);
    env.cli.run("history orders billing --limit 2").await.assert_exit(0, &["on-call rewind"]);
}

#[tokio::test]
async fn a_backlog_is_skipped_and_undo_restores_it() {
    let env = TestEnvironment::new();
    let service = env.start_service().await;
    env.cli.run("pause orders billing").await.assert_exit(0, &[]);
    env.publish(1..=500).await;
    env.cli.run("seek orders billing --to END --yes").await.assert_exit(0, &["Moved"]);
    env.cli.run("resume orders billing").await.assert_exit(0, &[]);
    env.publish(501..=501).await;
    assert_eq!(service.wait_for_deliveries(1).await, [501]);

    env.cli.run("undo orders billing --yes --wait").await.assert_exit(0, &["Replays 501 entries"]);
    assert_eq!(service.take_deliveries(), Vec::from_iter(1..=501));
}

#[tokio::test]
async fn undo_reverts_a_seek_in_the_partitions_that_it_moved_and_no_others() {
    let env = TestEnvironment::new();
    let (cli, stream) = (&env.cli, orders().partitions(2));
    let service = Service::start(&env.broker, stream.clone(), |_| HandlerOutcome::ack()).await;
    cli.run("pause orders billing").await.assert_exit(0, &[]);
    let publisher = env.broker.publisher::<u32>(stream).partition_by(|n| n.to_string());
    publisher.publish_batch(&Vec::from_iter(1..=10)).await.unwrap();
    let skip = async |key: &str| {
        cli.run(&format!("seek {key} billing --to end --yes")).await.assert_exit(0, &[]);
    };
    // The second partition's epochs run ahead of the first's from here on.
    cli.run("seek orders:1 billing --to beginning --yes").await.assert_exit(0, &[]);
    skip("orders").await;
    skip("orders:1").await;
    cli.run("undo orders billing --yes").await.assert_exit(0, &["\"orders:1\"", "(epoch 4)"]);
    assert_eq!(env.fetch_info().await["lag"], 0);
    cli.run("undo orders billing --epoch 2 --yes").await.assert_exit(0, &["Replays 10 entries"]);
    cli.run("resume orders billing --wait").await.assert_exit(0, &[]);
    let mut handled = service.take_deliveries();
    handled.sort_unstable();
    assert_eq!(handled, Vec::from_iter(1..=10));
}

#[tokio::test]
async fn nothing_moves_in_a_dry_run_or_without_a_terminal() {
    let env = TestEnvironment::with_backlog();
    let dry = env.cli.run_json_single("seek orders billing --to end --dry-run --yes").await;
    assert_eq!((&dry["plan"]["skipped"], &dry["receipt"]), (&json!(10), &json!(null)));
    let piped = env.cli.run_with_stdin("seek orders billing --to end", "yes\n").await;
    piped.assert_exit(4, &["Skips 10 entries", "no terminal"]);
    env.cli.run("undo orders billing --yes").await.assert_exit(4, &["no such seek"]);
    assert_eq!(env.fetch_info().await["epoch"], 0);
}

#[tokio::test]
async fn a_time_or_an_id_that_the_group_has_not_reached_needs_skip() {
    let env = TestEnvironment::new();
    env.publish_minutes_ago(&[30, 25, 10]).await;
    let ids = env.publish(0..=0).await;
    env.run_redis_command("XGROUP CREATE orders billing 0");
    for (target, count) in [("--to '20m ago'".into(), 2), (format!("--to {}", ids[0]), 3)] {
        let refused = env.cli.run(&format!("seek orders billing {target} --yes")).await;
        refused.assert_exit(4, &[&format!("skip {count} entries"), "--skip"]);
    }
    env.cli.run("seek orders billing --to -20m --skip --yes").await.assert_exit(0, &[]);
    assert_eq!(env.start_service().await.wait_for_deliveries(2).await, [10, 0]);
}

#[tokio::test]
async fn a_rewind_keeps_older_entries_that_were_read_and_not_yet_handled() {
    let env = TestEnvironment::new();
    let ids = env.publish(1..=3).await;
    let (gate, delivered) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(Vec::new())));
    let (permits, recorded) = (gate.clone(), delivered.clone());
    let handler = Subscription::function(orders(), move |number: Delivery<u32>| {
        recorded.lock().push(*number);
        let permits = permits.clone();
        async move {
            drop(permits.acquire().await);
            HandlerOutcome::ack()
        }
    });
    let app = App::new("shop", env.broker.clone()).include(handler).start().await.unwrap();
    fixture::wait_until("the read", async || env.fetch_info().await["pending"].as_u64() >= Some(2))
        .await;

    env.cli.run(&format!("seek orders billing --after {} --yes", ids[1])).await.assert_exit(0, &[]);
    gate.close();
    app.caught_up().await.unwrap();
    assert_eq!(*delivered.lock(), [1, 2, 3]);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn to_delivers_the_entry_that_it_names_and_after_the_next() {
    let env = TestEnvironment::with_backlog();
    let service = env.start_service().await;
    service.wait_for_deliveries(10).await;
    env.cli.run("seek orders billing --to 8-0 --yes --wait").await.assert_exit(0, &["before 8-0"]);
    assert_eq!(service.take_deliveries(), [8, 9, 10]);
    env.cli.run("seek orders billing --after 8-0 --yes --wait").await.assert_exit(0, &[]);
    assert_eq!(service.take_deliveries(), [9, 10]);
}

#[tokio::test]
async fn a_time_is_read_in_the_local_zone_and_echoed_with_it() {
    let env = TestEnvironment::with_backlog();
    let cli = env.cli.with_env("TZ", "IST-5:30");
    for time in ["'2026-03-01 14:30'", "2026-03-01T09:00:00Z"] {
        let output = cli.run(&format!("seek orders billing --to {time} --skip --dry-run")).await;
        output.assert_exit(0, &["to 2026-03-01 14:30:00 +05:30"]);
    }
    cli.run("seek orders billing --to 01/03/2026").await.assert_exit(2, &["day or the month"]);
}

#[tokio::test]
async fn a_target_beyond_the_stream_is_refused_and_one_before_it_is_warned_of() {
    let env = TestEnvironment::with_backlog();
    let seek = async |to| env.cli.run(&format!("seek orders billing --to {to} --skip -y")).await;
    seek("11-0").await.assert_exit(4, &["11-0 is past the stream's last id, 10-0"]);
    seek("2999-01-01").await.assert_exit(4, &["ahead of the server's clock"]);
    env.run_redis_command("XTRIM orders MAXLEN 5");
    seek("beginning").await.assert_exit(0, &["warning: ", "entries after the target"]);
}

#[tokio::test]
async fn drop_retries_makes_dead_letters_of_those_that_the_seek_overlaps() {
    let env = TestEnvironment::with_backlog();
    let later = |_| HandlerOutcome::retry_after(Duration::from_hours(1));
    let stream = orders().retry(Retry::default().outage_after(None));
    let service = Service::start(&env.broker, stream, later).await;
    service.wait_for_deliveries(10).await;
    service.fix_handler();
    let dry = env.cli.run("seek orders billing --to 7-0 --dry-run").await;
    dry.assert_exit(0, &["Retries 4", "--drop-retries"]);
    let done =
        env.cli.run_json_single("seek orders billing --to 7-0 --drop-retries --yes --wait").await;
    assert_eq!(done["receipt"]["cleared"], 4);
    let info = env.fetch_info().await;
    assert_eq!([&info["retries"], &info["dead_letters"]], [6, 4]);
}

#[tokio::test]
async fn another_librarys_consumer_is_warned_of() {
    let env = TestEnvironment::with_backlog();
    env.run_redis_command("XREADGROUP GROUP billing legacy COUNT 2 STREAMS orders >");
    for command in ["seek orders billing --to beginning --yes", "pause orders billing"] {
        env.cli.run(command).await.assert_exit(0, &[r#"["legacy"] belong to another library"#]);
    }
}

#[tokio::test]
async fn a_wait_reports_its_blocker_and_ends_at_its_timeout() {
    let env = TestEnvironment::with_backlog();
    let output = env.cli.run("seek orders billing --to 4-0 --skip --yes --wait=100ms --json").await;
    let output = output
        .assert_exit(5, &["none is running", "7 entries remaining", "change itself was made"]);
    assert_eq!(output.parse_json_lines()[0]["receipt"]["changes"][0]["epoch"], 1);
}

#[tokio::test]
async fn a_seek_completes_when_its_output_pipe_is_closed() {
    let env = TestEnvironment::with_backlog();
    let mut child = env.cli.spawn("seek orders billing --to end --yes");
    drop(child.stdout.take());
    crate::support::CommandOutput::collect(child).await.assert_exit(0, &[]);
    assert_eq!(env.fetch_info().await["cursor"], "10-0");
}
