//! Throughput: how many entries per second each client handles.

use std::process::Command;
use std::time::{Duration, Instant};

use fixture::{Certificates, Server};

use crate::client_process::{ClientProcess, get_ca_path};
use crate::dataset::{Dataset, Layout};
use crate::work::LedgerEntry;
use crate::{compute_quantile, cuestream_client, delay_proxy, get_round_count};

const SMALL: Layout = Layout::Json(0);

/// Entries a second, µs of client and of server CPU for each, and the client's peak MiB.
pub type Measurement = [f64; 4];

/// Times `name` from its start until it has handled `entries` and none is pending.
pub fn run(dataset: &Dataset, url: &str, entries: u64, name: &str) -> Measurement {
    let total: i64 = (0..entries).map(|seq| LedgerEntry::from_sequence(seq).amount_cents).sum();
    let (server_cpu, start_time) = (dataset.get_cpu_time(), Instant::now());
    let mut client = ClientProcess::start(name, url, entries);
    assert_eq!(client.read_result(), format!("total {total}"), "{name} handled the wrong entries");
    while dataset.count_pending() > 0 {
        assert!(start_time.elapsed() < Duration::from_secs(120), "{name} left entries pending");
        std::thread::sleep(Duration::from_millis(1));
    }
    let rate = entries as f64 / start_time.elapsed().as_secs_f64();
    let each = |seconds: f64| 1e6 * seconds / entries as f64;
    let (client_cpu, server_cpu) =
        (client.get_cpu_time().as_secs_f64(), dataset.get_cpu_time() - server_cpu);
    [rate, each(client_cpu), each(server_cpu), client.get_memory_mib("VmHWM")]
}

/// Runs each client once per round, and prints their medians. Ratios are to the first.
pub fn compare(title: &str, names: &[&str], mut run: impl FnMut(&str) -> Measurement) {
    let rounds: Vec<Vec<_>> =
        (0..get_round_count()).map(|_| names.iter().map(|name| run(name)).collect()).collect();
    let median = |index: usize, column: usize| {
        compute_quantile(rounds.iter().map(|round: &Vec<Measurement>| round[index][column]), 0.5)
    };
    println!("\n{title:44} entries/s  ratio  client µs  server µs  peak MiB");
    for (index, name) in names.iter().enumerate() {
        let [rate, client, server, memory] = std::array::from_fn(|column| median(index, column));
        let ratio = rate / median(0, 0);
        println!("  {name:42}{rate:10.0}{ratio:7.2}{client:11.2}{server:11.2}{memory:10.1}");
    }
}

pub fn drain(dataset: &Dataset, name: &str) -> Measurement {
    dataset.reset();
    run(dataset, &dataset.server.url(), dataset.entries, name)
}

fn compare_drains(title: &str, entries: u64, layout: Layout, names: &[&str]) {
    let dataset = Dataset::new(entries, layout);
    compare(&format!("{title}, {entries} entries"), names, |name| drain(&dataset, name));
}

pub fn measure_small_entries() {
    let names = [
        "ruststream batch",
        "cuestream function",
        "cuestream actor",
        "cuestream batch",
        "cuestream view",
        "ruststream pipeline",
        "by_hand",
        "ceiling 256 2",
    ];
    compare_drains("Drain, 70 bytes", 500_000, SMALL, &names);
    let names = ["ruststream default", "sea drain", "cuestream function"];
    compare_drains("Drain, 70 bytes", 100_000, SMALL, &names);
}

pub fn measure_short_stream() {
    compare_drains("Drain, 70 bytes", 1000, SMALL, &["ruststream batch", "cuestream function"]);
}

pub fn measure_large_entries() {
    for (size, entries, page_size) in [(1, 200_000, 256), (64, 8000, 8)] {
        let (rival, ceiling) =
            (format!("ruststream batch {page_size}"), format!("ceiling {page_size} 2"));
        let rivals = ["ruststream batch", &rival, "ruststream pipeline", "by_hand"];
        let names = [rivals, ["cuestream function", "cuestream batch", "cuestream view", &ceiling]];
        let layout = Layout::Json(size << 10);
        compare_drains(&format!("Drain, {size} KiB"), entries, layout, names.as_flattened());
    }
}

/// Group drains from 100 bytes to 256 KiB.
pub fn measure_entry_sizes() {
    // The last number is the page size of the ceiling, and of the rival's second setting.
    for (size, entries, layout, page_size) in [
        ("100 bytes", 200_000, Layout::Json(30), 256),
        ("400 bytes", 150_000, Layout::Json(330), 256),
        ("4 KiB", 50_000, Layout::Json(4 << 10), 128),
        ("16 KiB", 16_000, Layout::Json(16 << 10), 32),
        ("256 KiB", 1500, Layout::Json(256 << 10), 2),
        ("mixed sizes", 150_000, Layout::Mixed, 256),
    ] {
        let (rival, ceiling) =
            (format!("ruststream batch {page_size}"), format!("ceiling {page_size} 2"));
        let names = ["ruststream batch", &rival, "cuestream function", &ceiling];
        compare_drains(&format!("Drain, {size}"), entries, layout, &names);
    }
}

/// The server and each client share one core.
pub fn measure_one_core() {
    // Child processes inherit the affinity of this thread.
    let run_taskset = |arguments: &[&str]| {
        let mut tool = Command::new("taskset");
        let output = tool.arg("-cp").args(arguments).arg(std::process::id().to_string()).output();
        let output = output.ok().filter(|output| output.status.success()).expect("taskset runs");
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    let affinity = run_taskset(&[]);
    let cores = affinity.split_whitespace().last().expect("taskset lists the cores");
    run_taskset(&[cores.split([',', '-']).next().unwrap_or(cores)]);
    let names = ["ruststream batch", "cuestream function", "cuestream view", "ceiling 256 2"];
    compare_drains("One core, 70 bytes", 300_000, SMALL, &names);
    run_taskset(&[cores]);
}

pub fn measure_tls() {
    let certificates = Certificates::generate();
    std::fs::write(get_ca_path(), &certificates.ca).expect("the target directory is writable");
    for (size, entries, memo) in [("70 bytes", 300_000, 0), ("4 KiB", 50_000, 4 << 10)] {
        let dataset = Dataset::with_server(Server::tls(&certificates), entries, Layout::Json(memo));
        let names =
            ["ruststream batch", "ruststream batch 128", "cuestream function", "cuestream view"];
        compare(&format!("TLS, {size}, {entries} entries"), &names, |name| drain(&dataset, name));
    }
}

/// No other library reads flat fields.
pub fn measure_flat_fields() {
    compare_drains("Drain, flat fields", 300_000, Layout::Flat, &["by_hand", "cuestream function"]);
}

pub fn measure_delayed_network() {
    let dataset = Dataset::new(300_000, SMALL);
    let url = delay_proxy::start(&dataset.server);
    let names = ["ruststream batch", "cuestream function", "by_hand", "ceiling 512 12"];
    compare("Drain, 1 ms each way", &names, |name| {
        dataset.reset();
        run(&dataset, &url, dataset.entries, name)
    });
}

pub fn measure_sleeping_handlers() {
    compare_drains("1 ms wait", 150_000, SMALL, &["waits", "cuestream wait", "ruststream wait"]);
    let names = ["waits", "cuestream wait-by-key", "ruststream wait-by-key"];
    compare_drains("1 ms wait, by key", 150_000, Layout::Keyed, &names);
}

pub fn measure_publishing() {
    const ENTRIES: u64 = 320_000;
    let dataset = Dataset::new(0, SMALL);
    // The baseline has as many entries in flight as the clients.
    for (how, pipelining) in [("batches", "-c 1 -P 1000"), ("tasks", "-c 2 -P 128")] {
        let libraries = ["cuestream", "ruststream", "sea"].map(|it| format!("{it} publish-{how}"));
        let mut names = vec!["redis-benchmark"];
        names.extend(libraries.iter().map(String::as_str));
        compare(&format!("Publish in {how}"), &names, |name| {
            dataset.run(&["FLUSHALL"]);
            dataset.reset();
            let figures = match name {
                "redis-benchmark" => redis_benchmark(&dataset, ENTRIES, pipelining),
                _ => run(&dataset, &dataset.server.url(), ENTRIES, name),
            };
            assert_eq!(
                dataset.get_length("ledger"),
                ENTRIES,
                "{name} did not publish each entry once"
            );
            figures
        });
    }
}

/// Pipelined `XADD`, by the tool that comes with the server.
fn redis_benchmark(dataset: &Dataset, entries: u64, pipelining: &str) -> Measurement {
    let server = std::path::PathBuf::from(std::env::var_os("REDIS_SERVER").unwrap_or_default());
    let mut tool = Command::new(server.with_file_name("redis-benchmark"));
    tool.args(["-p", &dataset.server.port().to_string(), "-n", &entries.to_string()]);
    tool.args(pipelining.split(' ')).args(["-q", "XADD", "ledger", "*", "_payload"]);
    tool.arg(String::from_utf8_lossy(&LedgerEntry::from_sequence(entries).to_json()).as_ref());
    let (cpu, start_time) = (dataset.get_cpu_time(), Instant::now());
    assert!(tool.output().expect("redis-benchmark runs").status.success());
    let rate = entries as f64 / start_time.elapsed().as_secs_f64();
    [rate, f64::NAN, 1e6 * (dataset.get_cpu_time() - cpu) / entries as f64, f64::NAN]
}

pub fn measure_follow_ups() {
    let dataset = Dataset::new(200_000, SMALL);
    let names = [
        "ruststream follow-up-batch",
        "ruststream follow-up",
        "cuestream follow-up",
        "by_hand follow-up",
        "ceiling 256 2 follow-up",
    ];
    compare("Handle, and publish a follow-up", &names, |name| {
        let figures = drain(&dataset, name);
        assert_eq!(
            dataset.get_length("receipts"),
            dataset.entries,
            "{name} did not follow up on each"
        );
        figures
    });
}

pub fn measure_commands() {
    let dataset = Dataset::new(200_000, SMALL);
    compare(
        "Handle, and HINCRBY with the ack",
        &["ruststream execute-batch", "ruststream execute", "cuestream execute"],
        |name| {
            let figures = drain(&dataset, name);
            let counts: Vec<u64> = dataset.server.query(&["HVALS", "totals"]);
            assert_eq!(
                counts.iter().sum::<u64>(),
                dataset.entries,
                "{name} did not count each once"
            );
            figures
        },
    );
}

pub fn measure_retries() {
    compare_drains("10% retried", 500_000, SMALL, &["cuestream function", "cuestream retry"]);
}

pub fn measure_recovery() {
    let dataset = Dataset::new(100_000, SMALL);
    let names = ["cuestream function", "cuestream recover", "ceiling 256 2 recover"];
    compare("Recovery, 100000 entries", &names, |name| {
        dataset.reset();
        if name.ends_with("recover") {
            let read = "XREADGROUP GROUP balances departed STREAMS ledger >";
            dataset.run(&read.split(' ').collect::<Vec<_>>());
            std::thread::sleep(cuestream_client::MIN_IDLE);
        }
        run(&dataset, &dataset.server.url(), dataset.entries, name)
    });
}
