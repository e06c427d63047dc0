//! The workload of every benchmarked client, cuestream included.
//!
//! A client reads `REDIS_URL` and `ENTRIES` from its environment, and uses the stream `ledger`
//! and the group `balances`. It prints one line when it is done, and keeps running.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// How many workers, or publishing tasks, run at once.
pub const CONCURRENCY: u64 = 256;
const BATCH: u64 = 1000;

/// What a projection does for each entry, on PostgreSQL and on SQLite.
#[allow(dead_code, reason = "only the benchmark of projections uses it")]
pub const UPSERT_BALANCE: &str = "INSERT INTO balances VALUES ($1, $2)
    ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents";

#[derive(Debug, Deserialize, Serialize)]
pub struct LedgerEntry {
    pub seq: u64,
    pub account: String,
    pub amount_cents: i64,
    #[serde(default)]
    pub memo: String,
}

impl LedgerEntry {
    pub fn from_sequence(seq: u64) -> Self {
        let account = format!("acct-{}", seq % 1000);
        Self { seq, account, amount_cents: (seq % 997) as i64, memo: String::new() }
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and text are JSON")
    }
}

static COUNT: AtomicU64 = AtomicU64::new(0);
static TOTAL: AtomicI64 = AtomicI64::new(0);
static ENTRIES: LazyLock<u64> =
    LazyLock::new(|| get_env("ENTRIES").parse().expect("ENTRIES is a number"));

/// Adds one entry to the total, and prints the total after the last one.
pub fn record_entry(entry: &LedgerEntry) {
    TOTAL.fetch_add(entry.amount_cents, Relaxed);
    if COUNT.fetch_add(1, Relaxed) + 1 == *ENTRIES {
        println!("total {}", TOTAL.load(Relaxed));
    }
}

/// As [`record_entry`], after the wait that a call to another service would take.
pub async fn sleep_and_record(entry: &LedgerEntry) {
    tokio::time::sleep(Duration::from_millis(1)).await;
    record_entry(entry);
}

/// Runs `work` for every entry, in [`CONCURRENCY`] tasks.
pub async fn run_in_tasks<F: Future<Output = ()> + Send>(
    work: impl Fn(LedgerEntry) -> F + Clone + Send + 'static,
) {
    let task = |first| {
        let work = work.clone();
        async move {
            for seq in (first..*ENTRIES).step_by(CONCURRENCY as usize) {
                work(LedgerEntry::from_sequence(seq)).await;
            }
        }
    };
    (0..CONCURRENCY).map(task).collect::<tokio::task::JoinSet<_>>().join_all().await;
}

/// Publishes and records every entry, one batch after another.
pub async fn publish_in_batches(mut publish: impl AsyncFnMut(&[LedgerEntry])) {
    for first in (0..*ENTRIES).step_by(BATCH as usize) {
        let batch: Vec<_> =
            (first..ENTRIES.min(first + BATCH)).map(LedgerEntry::from_sequence).collect();
        publish(&batch).await;
        batch.iter().for_each(record_entry);
    }
}

static ARRIVAL: Mutex<Option<Instant>> = Mutex::new(None);
static ARRIVED: Notify = Notify::const_new();

/// Called by a handler, to end a measurement of [`measure_latencies`].
pub fn record_arrival() {
    *ARRIVAL.lock().expect("the lock is not poisoned") = Some(Instant::now());
    ARRIVED.notify_one();
}

/// Prints the microseconds from each call of `cause` to the resulting delivery. The
/// stream's one entry arrives first, which shows that the subscription runs.
pub async fn measure_latencies(pause: Duration, mut cause: impl AsyncFnMut()) {
    ARRIVED.notified().await;
    let mut samples = String::new();
    for _ in 0..*ENTRIES {
        tokio::time::sleep(pause).await;
        let start_time = Instant::now();
        cause().await;
        ARRIVED.notified().await;
        let arrival = ARRIVAL.lock().expect("the lock is not poisoned").expect("one has arrived");
        samples += &format!("{} ", (arrival - start_time).as_micros());
    }
    println!("{samples}");
}

/// The pause before each publish of a light load.
pub const PUBLISH_INTERVAL: Duration = Duration::from_millis(2);
/// The pause before each seek of an idle group.
pub const SEEK_INTERVAL: Duration = Duration::from_millis(200);

pub fn get_env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

pub fn get_mode() -> String {
    std::env::args().nth(1).unwrap_or_default()
}
