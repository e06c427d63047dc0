//! `export`, `tail` and `publish`.

use cuestream::prelude::*;
use futures_util::TryStreamExt;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::{Cli, CommandOutput, TIMEOUT, TestEnvironment, get_column};

async fn read_entries(env: &TestEnvironment, key: &str) -> Vec<(EntryId, RawEntry)> {
    let stream = env.broker.stream(key);
    let entries = stream.entries(EntryRange::all()).map_ok(|each| (each.id, each.entry));
    entries.try_collect().await.unwrap()
}

async fn read_fields(env: &TestEnvironment, key: &str) -> Vec<RawEntry> {
    read_entries(env, key).await.into_iter().map(|(_, entry)| entry).collect()
}

fn build_entry(pairs: &[(&str, &str)]) -> RawEntry {
    pairs.iter().copied().collect()
}

#[tokio::test]
async fn an_export_is_published_again_with_its_bytes_and_ids_intact() {
    let env = TestEnvironment::new();
    let every_byte = Vec::from_iter(0..=255);
    let edge_cases: [RawEntry; 5] = [
        build_entry(&[("z", "1"), ("a", ""), ("", "é\n\u{feff}")]),
        build_entry(&[("twice", "1"), ("twice", "2")]),
        build_entry(&[("_payload", r#"{"base64":"AA=="}"#)]),
        [(&every_byte, &every_byte)].into_iter().collect(),
        build_entry(&[("large", &"x".repeat(1 << 20))]),
    ];
    env.broker.publisher("orders").publish_batch(&edge_cases).await.unwrap();
    env.publish(1..=5000).await;
    let export = env.cli.run("export orders").await.assert_exit(0, &[]).stdout;
    let published = env.cli.run_with_stdin("publish copy --create --keep-ids", export).await;
    published.assert_exit(0, &["Published 5,005 entries"]);
    assert!(read_entries(&env, "copy").await == read_entries(&env, "orders").await);
}

#[tokio::test]
async fn an_export_takes_a_range_and_touches_no_group() {
    let env = TestEnvironment::with_backlog();
    let before = env.server.info("rdb_changes_since_last_save");
    for (range, ids) in [
        ("--from 3-0 --to 5-0", &["3-0", "4-0", "5-0"][..]),
        ("--from 1970-01-01T00:00:00.003Z --to '1970-01-01 00:00:00.005'", &["3-0", "4-0"]),
        ("--limit 1", &["1-0"]),
        ("--from '1h ago'", &[]),
    ] {
        assert_eq!(
            get_column(&env.cli.run_json(&format!("export orders {range}")).await, "id"),
            ids
        );
    }
    env.cli.run("export orders --from 5-0 --to 3-0").await.assert_exit(2, &["before --from"]);
    assert_eq!(
        get_column(&env.cli.run_json("tail orders --from 9-0 --limit 2").await, "id"),
        ["9-0", "10-0"]
    );
    assert_eq!(env.server.info("rdb_changes_since_last_save"), before);
}

#[tokio::test]
async fn an_export_ends_quietly_when_its_pipe_closes() {
    let env = TestEnvironment::new();
    env.publish(1..=20_000).await;
    let mut child = env.cli.spawn("export orders");
    BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert_eq!(CommandOutput::collect(child).await.assert_exit(0, &[]).stderr, "");
}

#[tokio::test]
async fn tail_prints_only_new_entries_as_they_come_and_survives_a_restart() {
    let server = fixture::Server::durable();
    let add = |id: &str| server.query::<()>(&["XADD", "orders", id, "n", "1"]);
    add("1-0");
    let mut child = Cli::new(&server.url()).spawn("tail orders");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    fixture::wait_until("its read", async || server.info("blocked_clients").unwrap() == "1").await;
    for id in ["2-0", "3-0"] {
        add(id);
        let line = tokio::time::timeout(TIMEOUT, lines.next_line()).await.unwrap().unwrap();
        assert_eq!(line.unwrap(), format!(r#"{{"id":"{id}","fields":{{"n":"1"}}}}"#));
        server.restart();
    }
}

#[tokio::test]
async fn one_entry_is_published_from_arguments() {
    let env = TestEnvironment::new();
    let done = env
        .cli
        .run_json_single(r#"publish orders '{"n": 1.50}' --header origin=a=b --create"#)
        .await;
    env.cli.run("publish orders --field seq=7 --field account=").await.assert_exit(0, &[]);
    env.cli.run("publish orders orders.jsonl").await.assert_exit(2, &["not JSON", "--file"]);
    env.cli.run("publish orders 1 --dry-run").await.assert_exit(0, &["dry run"]);
    assert_eq!(done["id"], read_entries(&env, "orders").await[0].0.to_string());
    let expected = [
        build_entry(&[("_payload", r#"{"n": 1.50}"#), ("h:origin", "a=b")]),
        build_entry(&[("seq", "7"), ("account", "")]),
    ];
    assert_eq!(read_fields(&env, "orders").await, expected);
}

#[tokio::test]
async fn lines_give_the_same_entries_however_the_file_was_saved() {
    let env = TestEnvironment::new();
    let clean =
        "{\"fields\":{\"name\":\"Zoë\",\"cents\":1.50}}\n{\"fields\":{\"_payload\":{\"n\":2}}}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let files = [
        clean.into(),
        clean.trim_end().into(),
        format!("\n \n{}", clean.replace('\n', " \t\n\n  ")).into_bytes(),
        clean.replace('\n', "\n\u{feff}").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ];
    let expected = [
        build_entry(&[("name", "Zoë"), ("cents", "1.50")]),
        build_entry(&[("_payload", r#"{"n":2}"#)]),
    ];
    for (index, bytes) in files.iter().enumerate() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let command = format!("publish s{index} --create --file '{}'", file.path().display());
        env.cli.run(&command).await.assert_exit(0, &[]);
        assert_eq!(read_fields(&env, &format!("s{index}")).await, expected, "file {index}");
    }
}

#[tokio::test]
async fn a_bad_line_is_named_with_what_was_published_and_where_to_resume() {
    let env = TestEnvironment::new();
    let command = "publish orders --create --payloads";
    let input = "1\n\n2\n{oops\n4\n";
    env.cli
        .run_with_stdin(&format!("{command} --dry-run"), input)
        .await
        .assert_exit(2, &["line 4:"]);
    let output = env.cli.run_with_stdin(&format!("{command} --json"), input).await;
    let output =
        output.assert_exit(5, &["line 4:", "published: 2 entries before line 4", "--from-line 4"]);
    assert_eq!(output.parse_json_lines()[0]["next_line"], 4);
    env.cli
        .run_with_stdin(&format!("{command} --from-line 4"), input.replace("{oops", "3"))
        .await
        .assert_exit(0, &[]);
    assert_eq!(
        read_fields(&env, "orders").await,
        ["1", "2", "3", "4"].map(|n| build_entry(&[("_payload", n)]))
    );
}

#[tokio::test]
async fn each_kind_of_bad_line_is_explained() {
    let env = TestEnvironment::new();
    for (line, explanation) in [
        (&br#"{"account":"acme"}"#[..], "add --payloads"),
        (br#"[{"fields":{"a":"1"}}]"#, "it is a list"),
        (b"{\n", "on one line"),
        (b"# exported on Monday", "no comments"),
        (br#"{"fields":{"a":NaN}}"#, "no NaN"),
        (b"{\"fields\":{\"a\":1}}\r{\"fields\":{\"a\":2}}\r", "CR alone"),
        (br#"{"fields":{}}"#, "at least one field"),
        (br#"{"fields":{"a":null}}"#, "cannot be null"),
        (br#"{"fields":{"a":{"base64":"?"}}}"#, "bad base64"),
        (b"{\"fields\":{\"a\":\"Zo\xeb\"}}", "not UTF-8 at column 19"),
    ] {
        let output = env.cli.run_with_stdin("publish orders --create", line).await;
        output.assert_exit(2, &["line 1:", explanation, "nothing was published"]);
    }
    let list =
        env.cli.run_with_stdin("publish orders --create --payloads", "[\n  1,\n  2\n]\n").await;
    list.assert_exit(2, &["line 1:", "jq -c"]);
    assert_eq!(env.server.query::<u32>(&["DBSIZE"]), 0);
}

#[tokio::test]
async fn a_line_that_redis_refuses_is_reported_separately_from_its_batch() {
    let env = TestEnvironment::new();
    let lines = [5, 2, 6, 7]
        .map(|n| format!("{}\n", json!({ "id": format!("{n}-0"), "fields": { "n": n } })));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines.concat()).unwrap();
    let command = format!("publish orders --create --keep-ids -f '{}'", file.path().display());
    let expected = ["line 2:", "smaller", "1 entry before line 2", "also published: lines 3-4"];
    env.cli.run(&command).await.assert_exit(5, &expected);
}

#[tokio::test]
async fn a_line_is_published_while_its_pipe_is_still_open() {
    let env = TestEnvironment::new();
    let mut child = env.cli.spawn("publish orders --create --payloads");
    child.stdin.as_mut().unwrap().write_all(b"[1000]\n[20").await.unwrap();
    fixture::wait_until("the entry", async || env.server.query::<u32>(&["XLEN", "orders"]) == 1)
        .await;
}
