//! Runs a handler over a range of a stream's history, without creating or moving its live group.

use cuestream::prelude::*;

#[subscriber(RedisStream::new("articles").group("search"))]
fn index(title: &String) -> HandlerOutcome {
    println!("indexed {title}");
    HandlerOutcome::ack()
}

#[tokio::main]
async fn main() -> cuestream::Result<()> {
    let broker = RedisBroker::in_memory();
    let titles = ["ants", "bees", "crows", "deer", "eels"];
    let ids = broker.publisher("articles").publish_batch(&titles).await?;

    // `since` and `until` select by time instead.
    let range = EntryRange::all().from(ids[1]).through(ids[3]);
    let replay = App::new("backfill", broker).include(index).replay(range).await?;
    let done = replay.finish().await?.progress;
    println!("{} of {} handled, {} failed", done.handled, done.total, done.failed);
    Ok(())
}
