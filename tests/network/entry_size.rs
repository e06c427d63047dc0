//! Reads after a jump in entry size.

use cuestream::prelude::*;
use fixture::Server;
use futures_util::{StreamExt, TryStreamExt};

use crate::create_entry;

#[tokio::test]
async fn a_tail_returns_every_entry_when_a_read_exceeds_its_byte_budget() {
    let server = Server::start();
    let broker = RedisBroker::standalone(server.url());
    let sizes = [vec![10; 100], vec![1 << 20; 12], vec![10; 100]].concat();
    let entries = Vec::from_iter(sizes.into_iter().map(create_entry));
    broker.publisher("s").publish_batch(&entries).await.unwrap();

    let stream = broker.stream("s");
    let tail = stream.tail(Some(EntryId::ZERO)).await.unwrap();
    let received = tail.take(entries.len()).map_ok(|received| received.entry);
    assert!(received.try_collect::<Vec<_>>().await.unwrap() == entries);
}
