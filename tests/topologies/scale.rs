//! Many subscriptions in one process. `benches/sizing.rs` measures what they cost.

use std::collections::HashSet;
use std::sync::Arc;

use cuestream::prelude::*;
use fixture::Server;
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test]
async fn five_hundred_subscriptions_share_sixteen_threads() {
    const COUNT: u32 = 500;
    let server = Server::start();
    let broker = RedisBroker::standalone(server.url()).timeout(TIMEOUT);
    let (deliveries, threads) = (DeliveryLog::default(), Arc::new(Mutex::new(HashSet::new())));
    let key = |number| format!("tenant-{number}");
    let app = (0..COUNT).fold(App::new("shop", broker.clone()), |app, number| {
        let (deliveries, threads) = (deliveries.clone(), threads.clone());
        let stream = RedisStream::new(key(number)).group(GROUP).lease(TIMEOUT);
        app.include(Subscription::function(stream, move |entry: Delivery<u32>| {
            threads.lock().insert(std::thread::current().id());
            deliveries.record(*entry);
            async { HandlerOutcome::ack() }
        }))
    });
    let app = app.start().await.unwrap();
    app.caught_up().await.unwrap();

    for number in 0..COUNT {
        broker.publisher(key(number)).publish(&number).await.unwrap();
    }
    deliveries.wait_for_count(COUNT as usize).await;
    assert!(app.health().is_ready());
    assert_eq!(threads.lock().len(), 16);
    // At most two for each subscription, two shared ones, and the one for this query.
    let connections: u32 = server.info("connected_clients").unwrap().parse().unwrap();
    assert!(connections <= 2 * COUNT + 3, "{connections} connections");

    app.shutdown().await.unwrap();
    assert_eq!(deliveries.count(), COUNT as usize);
    assert_eq!(find_missing(&collect_numbers(0..COUNT), &deliveries.to_vec()), [0; 0]);
    fixture::wait_until("the readers' connections to close", async || {
        server.info("connected_clients").unwrap() == "3"
    })
    .await;
}
