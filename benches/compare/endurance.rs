//! Long streams, and long runs.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cuestream::redis::Value;

use crate::client_process::ClientProcess;
use crate::dataset::{Dataset, Layout};
use crate::throughput::{compare, drain};

pub fn measure_backlog() {
    let datasets = [500_000, 5_000_000].map(|entries| Dataset::new(entries, Layout::Json(0)));
    compare("Drain, by backlog", &["500,000", "5,000,000"], |size| {
        drain(&datasets[usize::from(size != "500,000")], "cuestream function")
    });
    let [_, long] = &datasets;
    long.reset();
    println!("\nCommand-line tool, 5,000,000 entries           seconds  longest command, ms");
    // A dry run counts the shorter side of its target, so the middle is its worst case.
    let millis = |end: [&str; 5]| {
        let found: Vec<(String, Value)> = long.server.query(&[&end[..], &["1"]].concat());
        found[0].0.parse::<cuestream::EntryId>().expect("an id").millis()
    };
    let first = millis(["XRANGE", "ledger", "-", "+", "COUNT"]);
    let middle = first.midpoint(millis(["XREVRANGE", "ledger", "+", "-", "COUNT"]));
    let dry_run = format!("seek ledger balances --to {middle}-0 --skip --dry-run");
    for arguments in ["info ledger balances", &dry_run, "export ledger"] {
        let name = arguments.split(' ').next().unwrap_or_default();
        let (elapsed, longest) = time_cli_command(long, arguments);
        println!("  {name:42}{:10.1}{:21.1}", elapsed.as_secs_f64(), longest.as_secs_f64() * 1e3);
    }
}

/// How long the tool took, and the duration of its slowest Redis command.
fn time_cli_command(dataset: &Dataset, arguments: &str) -> (Duration, Duration) {
    dataset.run(&["CONFIG", "SET", "slowlog-log-slower-than", "100", "slowlog-max-len", "1000000"]);
    dataset.run(&["SLOWLOG", "RESET"]);
    let mut tool = Command::new(env!("CARGO_BIN_EXE_cuestream"));
    tool.args(arguments.split(' ')).env("REDIS_URL", dataset.server.url()).stdout(Stdio::null());
    let start_time = Instant::now();
    assert!(tool.output().expect("the tool runs").status.success(), "{arguments} failed");
    let elapsed = start_time.elapsed();
    let log: Vec<Vec<Value>> = dataset.server.query(&["SLOWLOG", "GET", "-1"]);
    let micros =
        log.iter().filter_map(|row| if let Value::Int(n) = row[2] { Some(n) } else { None });
    (elapsed, Duration::from_micros(micros.max().unwrap_or(0) as u64))
}

/// Ten minutes of a steady load, of which a tenth is retried.
pub fn measure_soak() {
    const RATE: u64 = 20_000;
    let dataset = Dataset::new(0, Layout::Json(0));
    let service = ClientProcess::start("cuestream retry", &dataset.server.url(), 0);
    let (start_time, mut cpu) = (Instant::now(), Duration::ZERO);
    println!("\nSoak, {RATE} entries/s    client µs  client MiB  server MiB  pending");
    for tenth in 1..=6000 {
        dataset.append(0..RATE / 10, Layout::Json(0));
        dataset.run(&["XTRIM", "ledger", "MAXLEN", "~", "200000"]);
        let due = start_time + Duration::from_millis(100 * tenth);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        if tenth % 600 == 0 {
            let spent =
                service.get_cpu_time() - std::mem::replace(&mut cpu, service.get_cpu_time());
            let each = 1e6 * spent.as_secs_f64() / (60 * RATE) as f64;
            let stored = dataset.server.info("used_memory").and_then(|n| n.parse::<f64>().ok());
            let stored = stored.expect("INFO has this number") / f64::from(1 << 20);
            let (minute, memory, pending) =
                (tenth / 600, service.get_memory_mib("VmRSS"), dataset.count_pending());
            println!("  minute {minute:<13}{each:13.2}{memory:12.1}{stored:12.1}{pending:9}");
        }
    }
}
