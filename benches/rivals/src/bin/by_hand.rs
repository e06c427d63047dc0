//! A typical hand-written loop on the `redis` crate: read a page, handle it, acknowledge it.
//! With the argument `follow-up`, it publishes a receipt for each entry too.

use redis::streams::{StreamId, StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, AsyncConnectionConfig, Value};
use rivals::{LedgerEntry, get_env, get_mode, record_entry};

fn decode(entry: &StreamId) -> Option<LedgerEntry> {
    match entry.map.get("_payload") {
        Some(Value::BulkString(body)) => serde_json::from_slice(body).ok(),
        _ => Some(LedgerEntry {
            seq: entry.get("seq")?,
            account: entry.get("account")?,
            amount_cents: entry.get("amount_cents")?,
            memo: entry.get("memo")?,
        }),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let client = redis::Client::open(get_env("REDIS_URL"))?;
    let mut redis = client.get_multiplexed_async_connection_with_config(&config).await?;
    let options = StreamReadOptions::default().group("balances", "by-hand").count(1024).block(1000);
    let follows_up = get_mode() == "follow-up";
    loop {
        let reply: Option<StreamReadReply> =
            redis.xread_options(&["ledger"], &[">"], &options).await?;
        for stream in reply.unwrap_or_default().keys {
            let mut writes = redis::pipe();
            for entry in &stream.ids {
                let entry = decode(entry).ok_or("not a ledger entry")?;
                record_entry(&entry);
                if follows_up {
                    let receipt = format!(r#"{{"seq":{}}}"#, entry.seq);
                    writes.xadd("receipts", "*", &[("_payload", receipt)]);
                }
            }
            let ids: Vec<&str> = stream.ids.iter().map(|entry| entry.id.as_str()).collect();
            writes.xack("ledger", "balances", &ids).exec_async(&mut redis).await?;
        }
    }
}
