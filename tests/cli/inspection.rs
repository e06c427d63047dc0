//! `groups`, `info`, `pending` and `top --json`, and properties of every command.

use std::time::Duration;

use cuestream::prelude::*;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Service, TIMEOUT, TestEnvironment, get_column, orders};

#[tokio::test]
async fn info_reports_the_state_of_a_running_group() {
    let env = TestEnvironment::with_backlog();
    let faulty_handler = |number| match number {
        1 | 2 => HandlerOutcome::reject(),
        3 => HandlerOutcome::retry_after(Duration::from_hours(1)),
        _ => HandlerOutcome::ack(),
    };
    let service = Service::start(&env.broker, orders(), faulty_handler).await;
    service.wait_for_deliveries(10).await;
    let expected = [
        "State running",
        "Cursor after 10-0 (1970-01-01 00:00:00 UTC)",
        "Lag 0 Oldest unhandled none Pending 0 Retries 1 Dead letters 2 Members 1",
        "live",
    ];
    env.cli.run("info orders billing").await.assert_exit(0, &expected);
    env.cli.run("pause orders billing").await.assert_exit(0, &[]);
    env.cli.run("groups").await.assert_exit(0, &["orders billing paused 1 0 - 0 1 2 after 10-0"]);
}

#[tokio::test]
async fn lag_is_exact_where_redis_reports_none() {
    let env = TestEnvironment::with_backlog();
    env.run_redis_command("XGROUP SETID orders billing 3-0");
    env.run_redis_command("XDEL orders 4-0 8-0");
    let info = env.fetch_info().await;
    assert_eq!((&info["lag"], &info["oldest_unhandled"]), (&json!(5), &json!("5-0")));
    env.run_redis_command("XTRIM orders MAXLEN 2");
    assert_eq!(env.cli.run_json_single("groups").await["lag"], 2);
}

#[tokio::test]
async fn the_age_of_the_oldest_unhandled_entry_counts_pending_ones() {
    let env = TestEnvironment::new();
    env.publish_minutes_ago(&[90, 10]).await;
    env.run_redis_command("XGROUP CREATE orders billing 0");
    env.run_redis_command("XREADGROUP GROUP billing legacy COUNT 1 STREAMS orders >");
    env.cli.run("info orders billing").await.assert_exit(0, &["added 1h 3", "legacy foreign - 1"]);
}

#[tokio::test]
async fn pending_entries_are_listed_and_filtered() {
    let env = TestEnvironment::with_backlog();
    env.run_redis_command("XREADGROUP GROUP billing one COUNT 2 STREAMS orders >");
    env.run_redis_command("XREADGROUP GROUP billing two COUNT 2 STREAMS orders >");
    env.run_redis_command("XCLAIM orders billing two 0 4-0 IDLE 7200000");
    for (options, ids) in [
        ("", &["1-0", "2-0", "3-0", "4-0"][..]),
        ("--consumer two --limit 1", &["3-0"]),
        ("--idle 1H", &["4-0"]),
    ] {
        assert_eq!(
            get_column(&env.cli.run_json(&format!("pending orders billing {options}")).await, "id"),
            ids
        );
    }
    env.cli.run("pending orders billing").await.assert_exit(0, &["orders 4-0 two 2h 0m 2"]);
}

#[tokio::test]
async fn top_follows_a_long_lag_through_writes_reads_trims_and_seeks() {
    let env = TestEnvironment::new();
    let publisher = env.broker.publisher::<u32>(orders());
    let drafts = (1..=9000).map(|n| publisher.publish(&n).id(EntryId::new(n.into(), 0)));
    publisher.send_batch(drafts).await.unwrap();
    env.run_redis_command("XGROUP CREATE orders billing 4000-0");
    let mut top = env.cli.spawn("top --json --interval 20ms");
    let mut lines = BufReader::new(top.stdout.take().unwrap()).lines();
    let mut next = async || -> Value {
        serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap()
    };
    assert_eq!(next().await["lag"], json!(null));
    for (command, lag, rate) in [
        ("PING", 5000, None),
        ("XADD orders 9001-0 _payload 1", 5001, Some("added_per_second")),
        ("XREADGROUP GROUP billing one COUNT 7 STREAMS orders >", 4994, Some("read_per_second")),
        ("XDEL orders 8000-0", 4993, None),
        ("XGROUP SETID orders billing 3000-0", 6000, None),
        ("XTRIM orders MINID 3501-0", 5500, None),
    ] {
        env.run_redis_command(command);
        let mut rate_seen = rate.is_none();
        let followed = async {
            loop {
                let sample = next().await;
                rate_seen |= rate.is_some_and(|rate| sample[rate].as_f64() > Some(0.0));
                if sample["lag"] == lag && rate_seen {
                    break;
                }
            }
        };
        tokio::time::timeout(TIMEOUT, followed).await.expect(command);
    }
}

#[tokio::test]
async fn a_mistyped_name_is_not_found_and_creates_nothing() {
    let env = TestEnvironment::with_backlog();
    let group_commands = "info @|seek @ --to end -y|undo @ -y|pause @|resume @|history @|pending @|\
                      dead list @|dead show @ 1-0|dead redrive @ -y|dead purge @ -y";
    for command in group_commands.split('|') {
        let output = env.cli.run(&command.replace('@', "orders Billing")).await;
        output.assert_exit(3, &[r#"no group "Billing"; it has ["billing"]"#]);
    }
    let stream_commands = "groups @|top @ --json|tail @|export @|publish @ 1|trim @ --keep 1 -y|\
                       trim @ --before 1h -y|seek @ billing --to end -y";
    for command in stream_commands.split('|') {
        let output = env.cli.run(&command.replace('@', "order")).await;
        output.assert_exit(3, &[r#"stream "order" does not exist"#]);
    }
    assert_eq!(env.server.query::<Vec<String>>(&["KEYS", "*"]), ["orders"]);
    assert_eq!(env.cli.run_json_single("groups").await["group"], "billing");
}

#[tokio::test]
async fn no_control_character_is_printed_raw() {
    const CONTROL_TEXT: &str = "a\x1b[2J\x07\r\u{9b}\x7f\u{202e}z";
    let env = TestEnvironment::new();
    env.run_redis_command(&format!(
        "XADD {CONTROL_TEXT} 1-0 _payload 1 {CONTROL_TEXT} {CONTROL_TEXT}"
    ));
    let stream = RedisStream::new(CONTROL_TEXT).group(CONTROL_TEXT);
    let service =
        Service::start(&env.broker, stream, |_| HandlerOutcome::reject().because(CONTROL_TEXT))
            .await;
    service.wait_for_deliveries(1).await;
    service.app.shutdown().await.unwrap();
    env.run_redis_command(&format!("XADD {CONTROL_TEXT} 2-0 _payload 2"));
    env.run_redis_command(&format!(
        "XREADGROUP GROUP {CONTROL_TEXT} {CONTROL_TEXT} STREAMS {CONTROL_TEXT} >"
    ));
    let commands = "groups|info @ @|info @ other|pending @ @|dead list @ @|dead show @ @ 1-0|\
                    dead purge @ @|export @|seek @ @ --to 2-0 -y --by @|history @ @|\
                    trim @ --keep 0|seek @ @ --to @|@";
    for command in commands.split('|') {
        for format in ["", "--json"] {
            let output =
                env.cli.run(&format!("{} {format}", command.replace('@', CONTROL_TEXT))).await;
            let text = output.stdout + &output.stderr;
            let raw = |each: char| each != '\n' && (each.is_control() || each == '\u{202e}');
            assert!(text.contains("202e") && !text.contains(raw), "{command} {format}: {text:?}");
        }
    }
}

#[tokio::test]
async fn completions_include_the_commands_and_their_options() {
    let env = TestEnvironment::new();
    for shell in ["bash", "Zsh", "fish"] {
        env.cli
            .run(&format!("completions {shell}"))
            .await
            .assert_exit(0, &["redrive", "drop-retries"]);
    }
}

#[tokio::test]
async fn a_stream_whose_key_only_resembles_a_partition_is_listed() {
    let env = TestEnvironment::new();
    env.cli.run("publish orders 1 --key k --create --partitions 2").await.assert_exit(0, &[]);
    env.run_redis_command("XGROUP CREATE orders:01 audit 0 MKSTREAM");
    assert_eq!(env.cli.run_json_single("groups").await["stream"], "orders:01");
}
