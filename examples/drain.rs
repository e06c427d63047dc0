//! Drains a ledger as fast as it can, with default settings.
//!
//! `drain function|actor|batch|view` reads the stream `ledger` at `REDIS_URL` as the group `balances`,
//! prints the total once it has handled `ENTRIES` entries, and runs until it is stopped.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use cuestream::actix::{Actor, Context, Handler};
use cuestream::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
#[expect(dead_code, reason = "the whole entry is decoded, as a real service would")]
struct LedgerEntry {
    seq: u64,
    account: String,
    amount_cents: i64,
    #[serde(default)]
    memo: String,
}

static EXPECTED: OnceLock<u64> = OnceLock::new();
static COUNT: AtomicU64 = AtomicU64::new(0);
static TOTAL: AtomicI64 = AtomicI64::new(0);

fn record_entry(entry: &LedgerEntry) {
    TOTAL.fetch_add(entry.amount_cents, Relaxed);
    if Some(&(COUNT.fetch_add(1, Relaxed) + 1)) == EXPECTED.get() {
        println!("total {}", TOTAL.load(Relaxed));
    }
}

fn ledger() -> RedisStream {
    RedisStream::new("ledger").group("balances")
}

#[subscriber(ledger())]
async fn handle_entry(entry: &LedgerEntry) -> HandlerOutcome {
    record_entry(entry);
    HandlerOutcome::ack()
}

#[subscriber(ledger())]
async fn batch(entries: &[LedgerEntry]) -> HandlerOutcome {
    entries.iter().for_each(record_entry);
    HandlerOutcome::ack()
}

struct LedgerActor;

impl Actor for LedgerActor {
    type Context = Context<Self>;
}

impl Handler<Delivery<LedgerEntry>> for LedgerActor {
    type Result = HandlerOutcome;

    fn handle(&mut self, entry: Delivery<LedgerEntry>, _: &mut Context<Self>) -> HandlerOutcome {
        record_entry(&entry);
        HandlerOutcome::ack()
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let variable = |name| std::env::var(name).map_err(|_| format!("set {name}"));
    let entries = variable("ENTRIES")?.parse()?;
    EXPECTED.get_or_init(|| entries);
    let app = App::new("drain", RedisBroker::standalone(variable("REDIS_URL")?));
    let app = match std::env::args().nth(1).as_deref() {
        Some("function") => app.include(handle_entry),
        Some("actor") => app.include(Subscription::actor(ledger(), || LedgerActor)),
        Some("view") => app.include(Subscription::actor(ledger(), || LedgerActor).view()),
        Some("batch") => app.include(batch),
        _ => return Err("usage: drain function|actor|batch|view".into()),
    };
    Ok(app.run().await?)
}
