//! cuestream as a benchmarked client, with default settings, in the mode that its argument names.
//! The plain drains are `examples/drain.rs`.

use std::time::Duration;

use cuestream::prelude::*;
use serde::Serialize;

use crate::work::*;

/// Replaces the default of one minute, after which another library's entries count as abandoned.
pub const MIN_IDLE: Duration = Duration::from_millis(100);

fn ledger() -> RedisStream {
    RedisStream::new("ledger").group("balances")
}

#[subscriber(ledger())]
async fn handle_entry(entry: &LedgerEntry) -> HandlerOutcome {
    record_entry(entry);
    HandlerOutcome::ack()
}

#[subscriber(ledger())]
async fn wait(entry: &LedgerEntry) -> HandlerOutcome {
    sleep_and_record(entry).await;
    HandlerOutcome::ack()
}

#[subscriber(ledger())]
async fn retry(entry: &LedgerEntry, Ctx(attempt): Ctx<keys::Attempt>) -> HandlerOutcome {
    if entry.seq.is_multiple_of(10) && attempt.retries == 0 {
        return HandlerOutcome::retry();
    }
    record_entry(entry);
    HandlerOutcome::ack()
}

#[derive(Serialize)]
struct Receipt {
    seq: u64,
}

#[subscriber(ledger())]
async fn follow_up(
    entry: &LedgerEntry,
    Ctx(receipts): Ctx<keys::State<Publisher<Receipt>>>,
) -> HandlerOutcome {
    record_entry(entry);
    let receipt = receipts.publish(&Receipt { seq: entry.seq }).follow_up();
    HandlerOutcome::ack_and_publish([receipt.expect("it is encoded")])
}

#[subscriber(ledger())]
async fn execute(entry: &LedgerEntry) -> HandlerOutcome {
    record_entry(entry);
    HandlerOutcome::ack_and_execute(cuestream::redis::pipe().hincr("totals", &entry.account, 1))
}

#[subscriber(ledger())]
async fn handle_timed(_entry: &LedgerEntry) -> HandlerOutcome {
    record_arrival();
    HandlerOutcome::ack()
}

#[tokio::main]
pub async fn run() -> cuestream::Result<()> {
    let broker = RedisBroker::standalone(get_env("REDIS_URL"));
    let (publisher, group) = (broker.publisher("ledger"), broker.group("ledger", "balances"));
    let app = App::new("compare", broker.clone());
    let by_account = |entry: &LedgerEntry| entry.account.clone();
    let app = match get_mode().as_str() {
        "wait" => app.include(wait.workers(CONCURRENCY as usize)),
        "wait-by-key" => app.include(wait.workers(CONCURRENCY as usize).ordered_by(by_account)),
        "busy" => app.include(wait.workers(4)),
        "retry" => app.include(retry),
        "recover" => app.include(handle_entry.claiming(MIN_IDLE)),
        "follow-up" => app.state(broker.publisher::<Receipt>("receipts")).include(follow_up),
        "execute" => app.include(execute),
        "latency" | "seek" => app.include(handle_timed),
        "replay" => {
            let last = std::env::args().nth(2).map(|id| id.parse().expect("it is an entry id"));
            let range = EntryRange::all().through(last.unwrap_or(EntryId::MAX));
            app.include(handle_entry).replay(range).await?.finish().await?;
            return std::future::pending().await;
        }
        "publish-batches" => {
            publish_in_batches(async |all| {
                drop(publisher.publish_batch(all).await.expect("it is sent"))
            })
            .await;
            return std::future::pending().await;
        }
        "publish-tasks" => {
            run_in_tasks(move |entry| {
                let draft = publisher.publish(&entry);
                async move { draft.await.map(|_| record_entry(&entry)).expect("it is sent") }
            })
            .await;
            return std::future::pending().await;
        }
        other => panic!("unknown mode {other}"),
    };
    let running = app.start().await?;
    if get_mode() == "latency" {
        let publish = async || _ = publisher.publish(&LedgerEntry::from_sequence(0)).await;
        measure_latencies(PUBLISH_INTERVAL, publish).await;
    } else if get_mode() == "seek" {
        measure_latencies(SEEK_INTERVAL, async || {
            _ = group.seek(RedisGroupPosition::beginning()).await
        })
        .await;
    }
    running.stopped().await
}
