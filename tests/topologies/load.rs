//! Two instances under continuous load, and the check of their results.
//!
//! One group retries, rejects and publishes follow-ups. Another is rewound repeatedly; it is
//! separate because its replays would mask a loss in the first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cuestream::prelude::*;
use fixture::{Server, wait_until};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;

/// Follow-ups in the stream's own hash slot.
pub const SAME_SLOT_STREAM: &str = "{orders}:invoices";
/// Follow-ups on another primary of a cluster.
pub const OTHER_SLOT_STREAM: &str = "journal";
const REWOUND: &str = "rewound";
/// The maximum number of batches of ten entries to publish.
const MAX_BATCHES: u32 = 20_000;

fn is_rejected(number: u32) -> bool {
    number % 50 == 7
}

fn fails_once(number: u32) -> bool {
    number % 10 == 3
}

#[derive(Default)]
struct Shared {
    stopped: AtomicBool,
    seeks: AtomicUsize,
    billed: DeliveryLog,
    replayed: DeliveryLog,
}

pub struct Load {
    broker: RedisBroker,
    apps: Vec<Running>,
    shared: Arc<Shared>,
    publishing: JoinHandle<Vec<u32>>,
    seeking: JoinHandle<()>,
}

impl Load {
    /// `connect` makes a broker for each instance, so that they share no connection.
    pub async fn start(connect: impl Fn() -> RedisBroker) -> Self {
        let (shared, mut apps) = (Arc::<Shared>::default(), Vec::new());
        for broker in [connect(), connect()] {
            let app = App::new("shop", broker.clone())
                .include(create_billing(&broker, shared.billed.clone()))
                .include(shared.replayed.create_subscription(create_stream().group(REWOUND)));
            apps.push(app.start().await.unwrap());
        }
        let broker = connect().timeout(TIMEOUT);
        let publishing = tokio::spawn(publish_until_stopped(broker.clone(), shared.clone()));
        let seeking = tokio::spawn(rewind_until_stopped(broker.clone(), shared.clone()));
        let load = Self { broker, apps, shared, publishing, seeking };
        load.wait_for_progress().await;
        load
    }

    /// Waits for more entries of every kind, and more seeks.
    pub async fn wait_for_progress(&self) {
        let Shared { seeks, billed, replayed, .. } = &*self.shared;
        let (seek_count, bills, replays) = (seeks.load(Relaxed), billed.count(), replayed.count());
        billed.wait_for_count(bills + 200).await;
        replayed.wait_for_count(replays + 200).await;
        wait_until("more seeks", async || seeks.load(Relaxed) >= seek_count + 2).await;
    }

    /// Stops, and checks every entry of `primary`. `other_primary` has [`OTHER_SLOT_STREAM`].
    /// Returns the entries whose publish succeeded and that `primary` lacks.
    pub async fn finish(self, primary: &Server, other_primary: &Server) -> Vec<u32> {
        self.wait_for_progress().await;
        self.shared.stopped.store(true, Relaxed);
        let published = self.publishing.await.unwrap();
        self.seeking.await.unwrap();
        let [billing, rewound] = [GROUP, REWOUND].map(|name| self.broker.group(STREAM, name));
        wait_until_drained(&billing).await;
        wait_until_drained(&rewound).await;

        let entries = read_stored(primary, STREAM);
        assert!(entries.is_sorted_by(|a, b| a < b), "a publish was repeated or overtaken");
        let (rejected, billed): (Vec<_>, Vec<_>) = entries.iter().partition(|n| is_rejected(**n));
        // Both are written in one step with the ack, so not even a rollback repeats one.
        let letters = billing.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
        let payload = |letter: &cuestream::DeadLetter| {
            serde_json::from_slice(letter.entry.get("_payload").unwrap()).unwrap()
        };
        assert_eq!(sort_numbers(letters.iter().map(payload).collect()), rejected);
        assert_eq!(sort_numbers(read_stored(primary, SAME_SLOT_STREAM)), billed);
        assert_eq!(find_missing(&billed, &read_stored(other_primary, OTHER_SLOT_STREAM)), [0; 0]);
        assert_eq!(find_missing(&entries, &self.shared.replayed.take()), [0; 0]);

        rewound.seek(RedisGroupPosition::beginning()).await.unwrap();
        wait_until_drained(&rewound).await;
        assert_eq!(find_missing(&entries, &self.shared.replayed.take()), [0; 0]);

        for app in &self.apps {
            assert!(app.health().subscriptions.iter().all(|each| each.counts.restarts == 0));
            app.shutdown().await.unwrap();
        }
        for group in [GROUP, REWOUND] {
            let pending: Vec<cuestream::redis::Value> =
                primary.query(&["XPENDING", STREAM, group, "-", "+", "10"]);
            assert_eq!(pending, []);
        }
        find_missing(&published, &entries)
    }
}

fn create_billing(broker: &RedisBroker, billed: DeliveryLog) -> Subscription<u32> {
    let outputs = [SAME_SLOT_STREAM, OTHER_SLOT_STREAM].map(|key| broker.publisher::<u32>(key));
    let handler = move |delivery: Delivery<u32>| {
        let number = *delivery;
        billed.record(number);
        std::future::ready(if is_rejected(number) {
            HandlerOutcome::reject()
        } else if fails_once(number) && delivery.context(keys::Attempt).retries == 0 {
            HandlerOutcome::retry_after(Duration::from_millis(20))
        } else {
            let follow_up = |output: &Publisher<u32>| output.publish(&number).follow_up().unwrap();
            HandlerOutcome::ack_and_publish(outputs.iter().map(follow_up))
        })
    };
    Subscription::function(create_stream(), handler)
        .workers(2)
        .retry(Retry::default().outage_after(None))
}

/// Returns the numbers whose publish succeeded.
async fn publish_until_stopped(broker: RedisBroker, shared: Arc<Shared>) -> Vec<u32> {
    let (publisher, mut published) = (broker.publisher(STREAM), Vec::new());
    for batch in (0..MAX_BATCHES).take_while(|_| !shared.stopped.load(Relaxed)) {
        let batch = collect_numbers(10 * batch..10 * batch + 10);
        if publisher.publish_batch(&batch).await.is_ok() {
            published.extend(batch);
        }
        sleep(Duration::from_millis(10)).await;
    }
    published
}

/// Repeatedly rewinds to a recent cursor. A seek may fail during a fault.
async fn rewind_until_stopped(broker: RedisBroker, shared: Arc<Shared>) {
    let group = broker.group(STREAM, REWOUND);
    while !shared.stopped.load(Relaxed) {
        let before = group.info_within(0).await;
        sleep(Duration::from_millis(30)).await;
        let Ok(before) = before else { continue };
        if group.seek(RedisGroupPosition::after(before.cursor).rewind_only()).await.is_ok() {
            shared.seeks.fetch_add(1, Relaxed);
        }
        sleep(Duration::from_millis(30)).await;
    }
}
