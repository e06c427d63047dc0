//! What snapshots and retention cost, and what they save.
//!
//! ```text
//! cargo bench --bench snapshots -- start rate large soak
//! ```

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cuestream::EventKind;
use cuestream::actix::{Actor, Context, Handler};
use cuestream::prelude::*;
use fixture::Server;
use serde::{Deserialize, Serialize};

const ACCOUNT_COUNT: u64 = 100_000;
const FILL: &str = r#"for n = ARGV[1], ARGV[2] do redis.call('XADD', KEYS[1], '*', '_payload',
    '{"account":"account-' .. n % ARGV[3] .. '","cents":' .. n % 1000 .. ',"padding":' .. ARGV[4] .. '}') end"#;

#[derive(Serialize, Deserialize)]
struct Posting {
    account: String,
    cents: i64,
    /// How many random characters the view adds to the account's state.
    padding: usize,
}

#[derive(Default)]
struct Balances(HashMap<String, (i64, String)>);

impl Actor for Balances {
    type Context = Context<Self>;
}

impl Handler<Delivery<Posting>> for Balances {
    type Result = HandlerOutcome;

    fn handle(&mut self, posting: Delivery<Posting>, _: &mut Context<Self>) -> HandlerOutcome {
        let Posting { account, cents, padding } = posting.into_inner();
        let (balance, text) = self.0.entry(account).or_default();
        *balance += cents;
        text.extend(std::iter::repeat_with(fastrand::alphanumeric).take(padding));
        HandlerOutcome::ack()
    }
}

impl Snapshot for Balances {
    type State = HashMap<String, (i64, String)>;
    const VERSION: u32 = 1;

    fn save_state(&self) -> Self::State {
        self.0.clone()
    }

    fn restore_state(&mut self, state: Self::State) {
        self.0 = state;
    }
}

fn fill_stream(server: &Server, key: &str, entry_count: u64, padding: usize) {
    for first in (0..entry_count).step_by(50_000) {
        let arguments = [first + 1, entry_count.min(first + 50_000), ACCOUNT_COUNT, padding as u64]
            .map(|it| it.to_string());
        server.query::<()>(
            &["EVAL", FILL, "1", key]
                .into_iter()
                .chain(arguments.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        );
    }
}

fn create_app(server: &Server, stream: RedisStream, has_snapshots: bool) -> App {
    let view = Subscription::actor(stream, Balances::default).view();
    let view = if has_snapshots { view.snapshots(SnapshotPolicy::default()) } else { view };
    App::new("bench", RedisBroker::standalone(server.url())).include(view)
}

/// Starts `app`, and returns the time until it has caught up.
async fn time_start(app: App) -> (Running, Duration) {
    let started_at = Instant::now();
    let app = app.start().await.unwrap();
    app.caught_up().await.unwrap();
    (app, started_at.elapsed())
}

fn get_median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The time to ready after few and many entries, and the rebuild's time with and without snapshots.
async fn measure_start() {
    let server = Server::start();
    for (key, entry_count) in [("short", 100_000), ("long", 10_000_000)] {
        fill_stream(&server, key, entry_count, 0);
        let mut rebuild_times = [Duration::ZERO; 2];
        // The order cancels a drift of the machine's speed.
        for (index, has_snapshots) in [false, true, true, false].into_iter().enumerate() {
            let (app, time) = time_start(create_app(
                &server,
                RedisStream::new(key).group(format!("view-{index}")),
                has_snapshots,
            ))
            .await;
            rebuild_times[usize::from(has_snapshots)] += time / 2;
            app.shutdown().await.unwrap();
        }
        let mut times = Vec::new();
        for _ in 0..9 {
            let (app, time) =
                time_start(create_app(&server, RedisStream::new(key).group("view-1"), true)).await;
            times.push(time);
            app.shutdown().await.unwrap();
        }
        let [without, with] = rebuild_times;
        println!(
            "{entry_count} entries: ready in {:.1?}; a rebuild takes {with:.2?}, or {without:.2?} without snapshots",
            get_median(times)
        );
    }
}

/// The rate of a view at the tail, while a publisher sends as fast as the view follows.
async fn measure_live_rate() {
    const WINDOW: Duration = Duration::from_secs(11);

    let mut totals = [0; 2];
    for has_snapshots in [false, true, true, false] {
        let server = Server::start();
        fill_stream(&server, "ledger", ACCOUNT_COUNT, 0);
        let (app, _) = time_start(create_app(
            &server,
            RedisStream::new("ledger").group("view"),
            has_snapshots,
        ))
        .await;
        let (publisher, view) = (
            RedisBroker::standalone(server.url()).publisher("ledger"),
            app.group("ledger", "view").unwrap(),
        );
        let postings = Vec::from_iter((0..1000).map(|index| Posting {
            account: format!("account-{index}"),
            cents: 1,
            padding: 0,
        }));
        let started_at = Instant::now();
        while started_at.elapsed() < WINDOW {
            view.wait_until_handled(publisher.publish_batch(&postings).await.unwrap()[999])
                .await
                .unwrap();
            totals[usize::from(has_snapshots)] += postings.len() as u64;
        }
        app.shutdown().await.unwrap();
    }
    let [without, with] = totals.map(|total| total / (2 * WINDOW.as_secs()));
    println!("live: {with} entries a second, or {without} without snapshots");
}

async fn measure_large_state() {
    let server = Server::with_args(&["--slowlog-log-slower-than", "1000"]);
    fill_stream(&server, "ledger", ACCOUNT_COUNT, 5250);
    server.query::<()>(&["SLOWLOG", "RESET"]);
    let create = || create_app(&server, RedisStream::new("ledger").group("view"), true);
    let app = create();
    let mut events = app.events();
    let (app, _) = time_start(app).await;
    let event = events.recv().await.unwrap().kind;
    assert!(matches!(event, EventKind::SnapshotSaved { .. }), "{event:?}");
    let (restored, restore_time) = time_start(create()).await;
    let snapshot = app.group("ledger", "view").unwrap().snapshots().await.unwrap().remove(0).1;
    for health in [&app, &restored].map(|app| app.health().subscriptions.remove(0)) {
        assert!(health.member.is_some_and(|name| name.ends_with(".1")), "a lease has lapsed");
    }
    let slow_log: Vec<Vec<cuestream::redis::Value>> = server.query(&["SLOWLOG", "GET", "128"]);
    let longest = slow_log
        .into_iter()
        .map(|row| cuestream::redis::from_redis_value::<u64>(row[2].clone()).unwrap())
        .max();
    println!(
        "{} MiB, stored as {} MiB: saved in {} ms, ready in {restore_time:.1?}, longest command {} µs or less, no lease lapse",
        snapshot.state_bytes >> 20,
        snapshot.stored_bytes >> 20,
        snapshot.save_millis,
        longest.unwrap_or(1000),
    );
    app.stop();
    restored.stop();
}

/// Ten minutes of publishing to a view and to a group that stalls for 5 s in every 20.
async fn measure_soak() {
    const BATCH_SIZE: u64 = 200;
    const BATCHES_PER_MINUTE: u64 = 600;

    let server = Server::start();
    let stream = || RedisStream::new("ledger").retention(Retention::consumed());
    let slow =
        Subscription::function(stream().group("slow"), async |posting: Delivery<Posting>| {
            if posting.cents > 0 {
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            HandlerOutcome::ack()
        });
    let (app, _) =
        time_start(create_app(&server, stream().group("view"), true).include(slow)).await;
    let publisher = RedisBroker::standalone(server.url()).publisher("ledger");
    let (mut ticks, mut last) =
        (tokio::time::interval(Duration::from_mins(1) / BATCHES_PER_MINUTE as u32), EntryId::ZERO);
    for minute in 0..10 {
        let mut peak_bytes = 0;
        for batch in minute * BATCHES_PER_MINUTE..(minute + 1) * BATCHES_PER_MINUTE {
            ticks.tick().await;
            let numbers = batch * BATCH_SIZE..(batch + 1) * BATCH_SIZE;
            let postings = numbers.map(|it| Posting {
                account: format!("account-{}", it % 1000),
                cents: i64::from(it % 40_000 == 0),
                padding: 0,
            });
            last = publisher.publish_batch(&Vec::from_iter(postings)).await.unwrap()
                [BATCH_SIZE as usize - 1];
            if batch % 10 == 0 {
                peak_bytes =
                    peak_bytes.max(server.info("used_memory").unwrap().parse::<u64>().unwrap());
            }
        }
        println!(
            "minute {}: the server's peak is {:.1} MiB",
            minute + 1,
            peak_bytes as f64 / f64::from(1 << 20)
        );
    }
    for name in ["view", "slow"] {
        app.group("ledger", name).unwrap().wait_until_handled(last).await.unwrap();
    }
    app.shutdown().await.unwrap();
    for counts in app.health().subscriptions.iter().map(|health| health.counts) {
        assert_eq!((counts.handled, counts.lost), (10 * BATCHES_PER_MINUTE * BATCH_SIZE, 0));
    }
    println!("both groups have handled all {} entries", 10 * BATCHES_PER_MINUTE * BATCH_SIZE);
}

#[tokio::main]
async fn main() {
    let selected =
        Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    for case in ["start", "rate", "large", "soak"]
        .into_iter()
        .filter(|case| selected.is_empty() || selected.iter().any(|it| it == case))
    {
        match case {
            "start" => measure_start().await,
            "rate" => measure_live_rate().await,
            "large" => measure_large_state().await,
            _ => measure_soak().await,
        }
    }
}
