//! A short workload that uses every feature of a service.

use std::time::Duration;

use cuestream::prelude::*;
use cuestream::{Seek, redis};
use fixture::wait_until;
use futures_util::StreamExt;

use crate::support::*;

const RETRIED: u32 = 1;
const REJECTED: u32 = 2;
const DEFERRED: u32 = 99;

fn create_billing(deliveries: &DeliveryLog) -> Subscription<u32> {
    let deliveries = deliveries.clone();
    Subscription::function(create_stream(), move |number: Delivery<u32>| {
        std::future::ready(match (*number, number.context(keys::Attempt).retries) {
            (RETRIED, 0) => HandlerOutcome::retry_after(Duration::from_millis(5)),
            (REJECTED, _) => HandlerOutcome::reject(),
            (DEFERRED, _) => HandlerOutcome::retry_after(Duration::from_secs(3600)),
            (number, _) => {
                deliveries.record(number);
                HandlerOutcome::ack()
            }
        })
    })
}

pub async fn run(broker: RedisBroker) {
    let broker = broker.timeout(TIMEOUT);
    let (billed, copied) = (DeliveryLog::default(), DeliveryLog::default());
    let ids = publish(&broker, 0..5).await;
    let app = App::new("shop", broker.clone())
        .include(create_billing(&billed))
        .include(copied.create_subscription(create_stream().group("cache")).per_instance());
    let app = app.start().await.unwrap();
    let group = broker.group(STREAM, GROUP);

    wait_until_drained(&group).await;
    assert_eq!(sort_numbers(billed.take()), [0, RETRIED, 3, 4]);
    let letters = group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
    assert_eq!(letters.iter().map(|letter| letter.id).collect::<Vec<_>>(), [ids[2]]);

    group.seek(RedisGroupPosition::after(ids[2])).await.unwrap();
    wait_until_drained(&group).await;
    assert_eq!(billed.take(), [3, 4]);

    group.pause().await.unwrap();
    let last = publish(&broker, [5]).await[0];
    let stream = broker.stream(STREAM);
    let mut tail = stream.tail(Some(ids[4])).await.unwrap();
    assert_eq!(tail.next().await.unwrap().unwrap().id, last);
    copied.wait_for_count(6).await;
    assert_eq!((copied.take(), billed.take()), (collect_numbers(0..6), vec![]));
    group.resume().await.unwrap();
    wait_until_drained(&group).await;
    assert_eq!(billed.take(), [5]);

    publish(&broker, [DEFERRED]).await;
    wait_until("the retry to be delayed", async || group.info().await.unwrap().retries == 1).await;
    let receipt = group.seek(Seek::to(RedisGroupPosition::end()).clearing()).await.unwrap();
    assert_eq!(receipt.cleared, 1);

    app.shutdown().await.unwrap();
    assert_eq!(stream.groups().await.unwrap(), [GROUP]);

    // Another consumer abandons an entry, on the connection that handlers get.
    publish(&broker, [6]).await;
    let mut read = redis::cmd("XREADGROUP");
    read.arg(&["GROUP", GROUP, "other", "STREAMS", STREAM, ">"]);
    read.exec_async(&mut broker.pool()).await.unwrap();
    let app = start_app(&broker, create_billing(&billed).claiming(Duration::from_millis(1))).await;
    wait_until_drained(&group).await;
    assert_eq!(billed.take(), [6]);
    app.shutdown().await.unwrap();
}
