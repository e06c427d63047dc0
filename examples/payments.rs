//! A payments service that replays, skips and rewinds.
//!
//! It runs in memory, or on the Redis at `REDIS_URL` under keys of its own, which it removes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use cuestream::actix::{Actor, Context, Handler, Message, MessageResult};
use cuestream::prelude::*;
use cuestream::redis;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

type BoxError = Box<dyn std::error::Error>;

/// A stream whose key is unique to this run.
fn stream(name: &str) -> RedisStream {
    RedisStream::new(build_key(name)).group("payments")
}

fn build_key(name: &str) -> String {
    static RUN: std::sync::LazyLock<EntryId> =
        std::sync::LazyLock::new(|| EntryId::first_at(std::time::SystemTime::now()));
    format!("payments-example:{}-{}:{name}", RUN.millis(), std::process::id())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::var("REDIS_URL").ok().filter(|url| !url.trim().is_empty());
    let broker = url.map_or_else(RedisBroker::in_memory, RedisBroker::standalone);
    rebuild_balances(&broker).await?;
    skip_backlog(&broker).await?;
    rewind_after_a_failure(&broker).await?;
    replay_after_a_trim(&broker).await?;
    for name in ["ledger", "alerts", "payouts", "audit"] {
        broker.stream(build_key(name)).delete().await?;
    }
    Ok(())
}

// 1. An actor that is a view of the ledger.

#[derive(Serialize, Deserialize)]
struct Posting {
    account: String,
    cents: i64,
}

#[derive(Default)]
struct Balances(BTreeMap<String, i64>);

impl Actor for Balances {
    type Context = Context<Self>;
}

impl Handler<Delivery<Posting>> for Balances {
    type Result = HandlerOutcome;

    fn handle(&mut self, posting: Delivery<Posting>, _: &mut Context<Self>) -> HandlerOutcome {
        let Posting { account, cents } = posting.into_inner();
        *self.0.entry(account).or_default() += cents;
        HandlerOutcome::ack()
    }
}

struct GetBalances;

impl Message for GetBalances {
    type Result = BTreeMap<String, i64>;
}

impl Handler<GetBalances> for Balances {
    type Result = MessageResult<GetBalances>;

    fn handle(&mut self, _: GetBalances, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.0.clone())
    }
}

struct Crash;

impl Message for Crash {
    type Result = ();
}

impl Handler<Crash> for Balances {
    type Result = ();

    fn handle(&mut self, _: Crash, _: &mut Context<Self>) {
        // A panic, without the usual message on standard error.
        std::panic::resume_unwind(Box::new("a bug"));
    }
}

async fn rebuild_balances(broker: &RedisBroker) -> Result<(), BoxError> {
    let postings = [("acme", 1200), ("globex", 500), ("acme", -200), ("globex", 75)];
    let postings = postings.map(|(account, cents)| Posting { account: account.into(), cents });
    broker.publisher(stream("ledger")).publish_batch(&postings).await?;

    // `view()` is `start_at(beginning())` in a per-instance group.
    let start = || {
        let balances = Subscription::actor(stream("ledger"), Balances::default).view();
        App::new("payments", broker.clone()).include(balances).start()
    };
    let balances = async |app: &Running| -> Result<_, BoxError> {
        app.caught_up().await?;
        Ok(app.address::<Balances>()?.send(GetBalances).await?)
    };

    let app = start().await?;
    println!("1. balances:        {:?}", balances(&app).await?);
    app.shutdown().await?;

    let app = start().await?;
    println!("   after a restart: {:?}", balances(&app).await?);
    let _mailbox_error = app.address::<Balances>()?.send(Crash).await;
    println!("   after a panic:   {:?}", balances(&app).await?);
    Ok(app.shutdown().await?)
}

/// Records what the handlers below received.
struct EventLog(UnboundedSender<String>);

impl EventLog {
    fn record(&self, event: &str) {
        let _ = self.0.send(event.into());
    }
}

/// Publishes `entries`, and starts a service with `handler`.
async fn start_service(
    broker: &RedisBroker,
    (name, entries): (&str, &[String]),
    handler: impl cuestream::IntoSubscription,
) -> Result<(Running, UnboundedReceiver<String>), BoxError> {
    broker.publisher(stream(name)).publish_batch(entries).await?;
    let (sender, events) = unbounded_channel();
    let app = App::new("payments", broker.clone()).state(EventLog(sender)).include(handler);
    Ok((app.state(AtomicBool::new(false)).start().await?, events))
}

/// Waits until the app has caught up, and returns the recorded events.
async fn collect_events(
    app: &Running,
    events: &mut UnboundedReceiver<String>,
) -> Result<String, BoxError> {
    app.caught_up().await?;
    Ok(std::iter::from_fn(|| events.try_recv().ok()).collect::<Vec<_>>().join(", "))
}

fn build_names(name: &str, numbers: std::ops::RangeInclusive<u32>) -> Vec<String> {
    numbers.map(|number| format!("{name}-{number}")).collect()
}

// 2. A notifier that skips a backlog.

#[subscriber(stream("alerts"))]
async fn notify(
    alert: &String,
    Ctx(seeker): Ctx<keys::SeekHandle>,
    Ctx(events): Ctx<keys::State<EventLog>>,
) -> cuestream::Result<()> {
    if alert == "halt" {
        seeker.seek(RedisGroupPosition::end()).await?;
    } else {
        events.record(alert);
    }
    Ok(())
}

async fn skip_backlog(broker: &RedisBroker) -> Result<(), BoxError> {
    let backlog =
        [build_names("alert", 1..=3), vec!["halt".into()], build_names("alert", 4..=5000)].concat();
    let (app, mut events) = start_service(broker, ("alerts", &backlog), notify).await?;
    println!("2. sent of 5000:    {}", collect_events(&app, &mut events).await?);
    broker.publisher(stream("alerts")).publish(&"all-clear").await?;
    println!("   after the halt:  {}", events.recv().await.ok_or("the notifier stopped")?);
    Ok(app.shutdown().await?)
}

// 3. A handler that seeks back to its own entry.

#[subscriber(stream("payouts"))]
async fn pay(
    payout: &String,
    Ctx(seeker): Ctx<keys::SeekHandle>,
    Ctx(position): Ctx<keys::Position>,
    Ctx(bank_has_failed): Ctx<keys::State<AtomicBool>>,
    Ctx(events): Ctx<keys::State<EventLog>>,
) -> cuestream::Result<()> {
    if payout == "payout-2" && !bank_has_failed.swap(true, Ordering::Relaxed) {
        events.record("payout-2 (failed)");
        seeker.seek(position).await?;
    } else {
        events.record(payout);
    }
    Ok(())
}

async fn rewind_after_a_failure(broker: &RedisBroker) -> Result<(), BoxError> {
    let (app, mut events) =
        start_service(broker, ("payouts", &build_names("payout", 1..=4)), pay).await?;
    println!("3. payouts:         {}", collect_events(&app, &mut events).await?);
    Ok(app.shutdown().await?)
}

// 4. A handler that trims its stream.

#[subscriber(stream("audit"))]
async fn audit(
    record: &String,
    Ctx(id): Ctx<keys::EntryId>,
    Ctx(mut pool): Ctx<keys::RedisPool>,
    Ctx(events): Ctx<keys::State<EventLog>>,
) -> redis::RedisResult<()> {
    if record == "checkpoint" {
        let mut trim = redis::cmd("XTRIM");
        trim.arg(build_key("audit")).arg("MINID").arg(id.to_string()).exec_async(&mut pool).await?;
    }
    events.record(record);
    Ok(())
}

async fn replay_after_a_trim(broker: &RedisBroker) -> Result<(), BoxError> {
    let records =
        [build_names("record", 1..=2), vec!["checkpoint".into()], build_names("record", 3..=4)];
    let handler = audit.accept_missing_history();
    let (app, mut events) = start_service(broker, ("audit", &records.concat()), handler).await?;
    println!("4. audited:         {}", collect_events(&app, &mut events).await?);
    broker.group(build_key("audit"), "payments").seek(RedisGroupPosition::beginning()).await?;
    println!("   replay, trimmed: {}", collect_events(&app, &mut events).await?);
    Ok(app.shutdown().await?)
}
