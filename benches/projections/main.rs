//! Benchmarks projections: `cargo bench --features postgres,sqlite --bench projections --
//! [postgres] [sqlite]`.
//!
//! It starts its own servers, from `REDIS_SERVER` and `POSTGRES_BIN`. `ROUNDS` sets how many runs
//! each median is taken over.

#[expect(dead_code, reason = "it is shared with the other benchmark")]
#[path = "../compare/client_process.rs"]
mod client_process;
mod clients;
#[expect(dead_code, reason = "it is shared with the other benchmark")]
#[path = "../compare/dataset.rs"]
mod dataset;
#[expect(dead_code, reason = "it is shared with the other benchmark")]
#[path = "../rivals/src/lib.rs"]
mod work;

use std::process::Command;
use std::time::Instant;

use client_process::ClientProcess;
use clients::DatabaseKind;
use dataset::{Dataset, Layout};
use fixture::Postgres;
use work::LedgerEntry;

/// Each client with its number of entries, which is chosen so that a run takes seconds.
const CLIENTS: [(&str, u64); 5] = [
    ("ruststream_sql", 5_000),
    ("cuestream projection", 50_000),
    ("cuestream bare-entries", 50_000),
    ("cuestream batch-projection", 500_000),
    ("cuestream bare-batches", 500_000),
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    if let (Some(_), [mode, url]) = (std::env::var_os("ENTRIES"), &arguments[..]) {
        return DatabaseKind::from_url(url).run_client(mode, url).await.expect("the client runs");
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--release", "--quiet", "--bin", "ruststream_sql"]);
    cargo.args(["--manifest-path", "benches/rivals/Cargo.toml", "--target-dir", "target/rivals"]);
    assert!(cargo.status().expect("cargo runs").success(), "cannot build the rival");

    let is_selected = |name: &str| arguments.is_empty() || arguments.iter().any(|arg| arg == name);
    if is_selected("postgres") {
        let server = Postgres::durable();
        measure_clients("postgres", &server.url("postgres")).await;
    }
    if is_selected("sqlite") {
        let directory = tempfile::tempdir().expect("there is a temporary directory");
        let url = format!("sqlite://{}/bank.db?mode=rwc", directory.path().display());
        measure_clients("sqlite", &url).await;
    }
}

async fn measure_clients(name: &str, url: &str) {
    let round_count =
        std::env::var("ROUNDS").map_or(5, |text| text.parse().expect("ROUNDS is a number"));
    let datasets = CLIENTS.map(|(_, entry_count)| Dataset::new(entry_count, Layout::Json(0)));
    let mut rates = CLIENTS.map(|_| Vec::new());
    for _ in 0..round_count {
        for (((client, _), dataset), rates) in CLIENTS.iter().zip(&datasets).zip(&mut rates) {
            rates.push(measure_rate(client, dataset, url).await);
        }
    }
    for ((client, _), mut rates) in CLIENTS.into_iter().zip(rates) {
        rates.sort_by(f64::total_cmp);
        let (median, min, max) = (rates[rates.len() / 2], rates[0], rates[rates.len() - 1]);
        println!("{name:8} {client:26} {median:>8.0} entries/s ({min:.0} to {max:.0})");
    }
}

/// Times `client` from the start of its process until it has committed every entry.
async fn measure_rate(client: &str, dataset: &Dataset, url: &str) -> f64 {
    let database = DatabaseKind::from_url(url);
    dataset.reset();
    database.create_tables(url).await.expect("the database runs");

    let start_time = Instant::now();
    let mut process =
        ClientProcess::start(&format!("{client} {url}"), &dataset.server.url(), dataset.entries);
    process.read_result();
    let rate = dataset.entries as f64 / start_time.elapsed().as_secs_f64();

    let expected: i64 =
        (0..dataset.entries).map(|seq| LedgerEntry::from_sequence(seq).amount_cents).sum();
    assert_eq!(database.sum_balances(url).await.expect("the database runs"), expected, "{client}");
    rate
}
