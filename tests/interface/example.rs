//! The examples, run as the README gives them.

use fixture::{Server, wait_until};

use crate::support::{build_cargo_command, capture_stdout};

const OUTPUT: &str = r#"1. balances:        {"acme": 1000, "globex": 575}
   after a restart: {"acme": 1000, "globex": 575}
   after a panic:   {"acme": 1000, "globex": 575}
2. sent of 5000:    alert-1, alert-2, alert-3
   after the halt:  all-clear
3. payouts:         payout-1, payout-2 (failed), payout-2, payout-3, payout-4
4. audited:         record-1, record-2, checkpoint, record-3, record-4
   replay, trimmed: checkpoint, record-3, record-4
"#;

fn run_example(name: &str, url: Option<String>) -> String {
    let mut cargo = build_cargo_command(&["run", "--example", name]);
    cargo.env_remove("REDIS_URL").envs(url.map(|url| ("REDIS_URL", url)));
    capture_stdout(cargo)
}

#[test]
fn the_payments_example_runs_with_no_server() {
    assert_eq!(run_example("payments", None), OUTPUT);
}

#[tokio::test]
async fn on_redis_it_prints_the_same_and_leaves_the_keyspace_unchanged() {
    let server = Server::start();
    server.query::<()>(&["XADD", "ledger", "*", "theirs", "1"]);
    let dump = || server.query::<Vec<u8>>(&["DUMP", "ledger"]);
    let before = dump();
    assert_eq!(run_example("payments", Some(server.url())), OUTPUT);
    assert!(server.info("cmdstat_xreadgroup").is_some());
    // A departed member's wake stream expires a second later.
    let keys = || server.query::<Vec<String>>(&["KEYS", "*"]);
    wait_until("the example's keys to expire", async || keys() == ["ledger"]).await;
    assert_eq!(dump(), before);
}

#[test]
fn each_small_example_prints_its_expected_last_line() {
    let expected = [
        ("plain_fields", "invoice 8: Yearly, paid: false, coupon: Some(\"MAY\")"),
        ("follow_ups", "mailed: acme paid 1200 cents"),
        ("dead_letters", "resent 1, and paid 30 EUR"),
        ("backfill", "3 of 3 handled, 0 failed"),
    ];
    for (example, last_line) in expected {
        assert_eq!(run_example(example, None).lines().last(), Some(last_line));
    }
}
