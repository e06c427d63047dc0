//! ruststream-fred, in the mode that its argument names.

use std::sync::{Arc, OnceLock};

use rivals::*;
use ruststream::{Broker, OutgoingMessage};
use ruststream_fred::stream::prelude::*;
use serde::{Deserialize, Serialize};

#[subscriber(RedisStream::new("ledger").group("balances"))]
async fn handle_entry(entry: &LedgerEntry) -> HandlerOutcome {
    record_entry(entry);
    HandlerOutcome::ack()
}

#[subscriber(RedisStream::new("ledger").group("balances"))]
async fn batch(entries: &[LedgerEntry]) -> HandlerOutcome {
    entries.iter().for_each(record_entry);
    HandlerOutcome::ack()
}

#[subscriber(RedisStream::new("ledger").group("balances"), workers(256))]
async fn wait(entry: &LedgerEntry) -> HandlerOutcome {
    sleep_and_record(entry).await;
    HandlerOutcome::ack()
}

#[subscriber(RedisStream::new("ledger").group("balances"), workers(256, by_key))]
async fn wait_by_key(entry: &LedgerEntry) -> HandlerOutcome {
    sleep_and_record(entry).await;
    HandlerOutcome::ack()
}

#[derive(Deserialize, Serialize, Outgoing)]
#[outgoing(name = "receipts")]
struct Receipt {
    seq: u64,
}

#[subscriber(RedisStream::new("ledger").group("balances"), reply)]
async fn follow_up(entry: &LedgerEntry) -> Receipt {
    record_entry(entry);
    Receipt { seq: entry.seq }
}

#[subscriber(RedisStream::new("ledger").group("balances"), reply)]
async fn follow_up_batch(entries: &[LedgerEntry]) -> Vec<Receipt> {
    entries.iter().for_each(record_entry);
    entries.iter().map(|entry| Receipt { seq: entry.seq }).collect()
}

#[subscriber(RedisStream::new("ledger").group("balances"))]
async fn execute(entry: &LedgerEntry, Ctx(pipeline): Ctx<keys::Pipeline>) -> HandlerOutcome {
    record_entry(entry);
    pipeline.hincrby("totals", &*entry.account, 1).await.expect("it is queued");
    HandlerOutcome::ack()
}

#[subscriber(RedisStream::new("ledger").group("balances"))]
async fn execute_batch(
    entries: &[LedgerEntry],
    ctx: &mut Context<'_, PipelineContext>,
) -> HandlerOutcome {
    let pipeline = ctx.context(keys::Pipeline);
    for entry in entries {
        record_entry(entry);
        pipeline.hincrby("totals", &*entry.account, 1).await.expect("it is queued");
    }
    HandlerOutcome::ack()
}

static SEEKER: OnceLock<RedisGroupSeeker> = OnceLock::new();

#[subscriber(RedisStream::new("ledger").group("balances"))]
async fn handle_timed(_entry: &LedgerEntry, Ctx(seeker): Ctx<keys::SeekHandle>) -> HandlerOutcome {
    SEEKER.get_or_init(|| seeker);
    record_arrival();
    HandlerOutcome::ack()
}

/// Publishes or seeks, if the mode requires it.
async fn run_publisher_or_seeker() {
    if !matches!(get_mode().as_str(), "publish-tasks" | "publish-batches" | "latency" | "seek") {
        return;
    }
    let broker = RedisBroker::standalone(get_env("REDIS_URL")).connect().await.expect("Redis runs");
    let publisher = Arc::new(broker.publisher());
    let publish = {
        let publisher = publisher.clone();
        move |entry: LedgerEntry| {
            let publisher = publisher.clone();
            async move {
                let json = entry.to_json();
                let sent = publisher.publish(OutgoingMessage::new("ledger", &json), None).await;
                sent.map(|()| entry).expect("it is published")
            }
        }
    };
    match get_mode().as_str() {
        "publish-tasks" => {
            run_in_tasks(move |entry| {
                let sent = publish(entry);
                async move { record_entry(&sent.await) }
            })
            .await;
        }
        "publish-batches" => {
            publish_in_batches(async |entries| {
                let mut all = publisher.transaction().await.expect("it begins");
                for json in entries.iter().map(LedgerEntry::to_json) {
                    let message = OutgoingMessage::new("ledger", &json);
                    all.publish(message, None).await.expect("it is buffered");
                }
                all.commit().await.expect("it is published");
            })
            .await;
        }
        "latency" => {
            measure_latencies(PUBLISH_INTERVAL, async || {
                drop(publish(LedgerEntry::from_sequence(0)).await)
            })
            .await;
        }
        _ => {
            measure_latencies(SEEK_INTERVAL, async || {
                let seeker = SEEKER.get().expect("an entry has arrived");
                seeker.seek(RedisGroupPosition::beginning()).await.expect("it moves");
            })
            .await;
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    if get_mode().starts_with("publish") {
        run_publisher_or_seeker().await;
        return std::future::pending().await;
    }
    let broker = RedisBroker::standalone(get_env("REDIS_URL"));
    let app = RustStream::new(AppInfo::new("rival", "0")).with_broker(broker, |b| match get_mode()
        .as_str()
    {
        "default" => drop(b.include(handle_entry)),
        "pipeline" => drop(b.include(handle_entry.pipeline())),
        "batch" => {
            let size = std::env::args().nth(2).map(|size| size.parse().expect("a batch size"));
            b.include(batch.batch(size.unwrap_or(nonzero!(1024))).pipeline());
        }
        "wait" => drop(b.include(wait.pipeline())),
        "wait-by-key" => drop(b.include(wait_by_key.pipeline())),
        "follow-up" => {
            b.include(follow_up.pipeline()).out_reply(Publish).transform(InRound);
        }
        "follow-up-batch" => {
            let handler = follow_up_batch.batch(nonzero!(1024)).pipeline();
            b.include(handler).out_reply(TransactionalPublish).transactional();
        }
        "execute-batch" => drop(b.include(execute_batch.batch(nonzero!(1024)).pipeline())),
        "execute" => drop(b.include(execute.pipeline())),
        "latency" | "seek" => drop(b.include(handle_timed)),
        other => panic!("unknown mode {other}"),
    });
    Ok(tokio::join!(app.run(), run_publisher_or_seeker()).0?)
}
