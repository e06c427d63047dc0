//! A ledger beside axum that reads its own writes, and starts at once however long its stream is.
//!
//! ```text
//! REDIS_URL=redis://127.0.0.1 cargo run --example ledger
//! curl 127.0.0.1:8080/postings --json '{"account":"acme","cents":1200}'
//! ```
//!
//! The reply is the new balance. Kill the process and run it again: it restores the newest snapshot,
//! and replays only what follows. Without `REDIS_URL` it runs in memory, and so forgets everything.
//! `PORT` sets the port. There is no authentication, so add it before you bind to another address.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use cuestream::Group;
use cuestream::actix::{Actor, Addr, Context, Handler, Message};
use cuestream::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Posting {
    account: String,
    cents: i32,
}

#[derive(Default)]
struct Balances {
    accounts: BTreeMap<String, i64>,
}

impl Actor for Balances {
    type Context = Context<Self>;
}

impl Handler<Delivery<Posting>> for Balances {
    type Result = HandlerOutcome;

    fn handle(&mut self, posting: Delivery<Posting>, _: &mut Context<Self>) -> HandlerOutcome {
        let Posting { account, cents } = posting.into_inner();
        *self.accounts.entry(account).or_default() += i64::from(cents);
        HandlerOutcome::ack()
    }
}

impl Snapshot for Balances {
    type State = BTreeMap<String, i64>;
    const VERSION: u32 = 1;

    fn save_state(&self) -> Self::State {
        self.accounts.clone()
    }

    fn restore_state(&mut self, state: Self::State) {
        self.accounts = state;
    }
}

#[derive(Message)]
#[rtype(result = "i64")]
struct GetBalance(String);

impl Handler<GetBalance> for Balances {
    type Result = i64;

    fn handle(&mut self, GetBalance(account): GetBalance, _: &mut Context<Self>) -> i64 {
        self.accounts.get(&account).copied().unwrap_or(0)
    }
}

#[derive(Clone)]
struct Ledger {
    postings: Publisher<Posting>,
    view: Group,
    balances: Addr<Balances>,
}

impl Ledger {
    async fn start(broker: RedisBroker) -> cuestream::Result<(Running, Self)> {
        let stream = RedisStream::new("ledger").group("balances").retention(Retention::consumed());
        let postings = broker.publisher(stream.clone());
        let view = Subscription::actor(stream, Balances::default)
            .view()
            .snapshots(SnapshotPolicy::default());
        let app = App::new("ledger", broker).include(view).start().await?;
        app.caught_up().await?;
        let ledger =
            Self { postings, view: app.group("ledger", "balances")?, balances: app.address()? };
        Ok((app, ledger))
    }

    /// Returns a balance that includes `posting`.
    async fn post(&self, posting: Posting) -> Result<i64, BoxError> {
        let id = self.postings.publish(&posting).await?;
        self.view.wait_until_handled(id).await?;
        Ok(self.balances.send(GetBalance(posting.account)).await?)
    }
}

async fn handle_post(
    State(ledger): State<Ledger>,
    Json(posting): Json<Posting>,
) -> Result<Json<i64>, (StatusCode, String)> {
    ledger
        .post(posting)
        .await
        .map(Json)
        .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let broker = std::env::var("REDIS_URL")
        .map_or_else(|_| RedisBroker::in_memory(), RedisBroker::standalone);
    let started_at = Instant::now();
    let (app, ledger) = Ledger::start(broker).await?;
    let rebuild = app.health().subscriptions[0].rebuild.unwrap_or_default();
    let origin = rebuild.snapshot.map_or("the beginning".into(), |id| format!("snapshot {id}"));
    println!(
        "ready in {:.0?}, from {origin} and {} more entries",
        started_at.elapsed(),
        rebuild.applied
    );

    let port: u16 = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on {}", listener.local_addr()?);
    let router = Router::new().route("/postings", post(handle_post)).with_state(ledger);
    tokio::select! {
        result = axum::serve(listener, router) => result?,
        result = app.stopped() => result?,
        _ = tokio::signal::ctrl_c() => app.shutdown().await?,
    }
    Ok(())
}

#[tokio::test]
async fn a_post_reads_its_own_write_and_a_restart_replays_nothing() -> Result<(), BoxError> {
    let broker = RedisBroker::in_memory();
    for expected in [1200, 2400] {
        let (app, ledger) = Ledger::start(broker.clone()).await?;
        assert_eq!(app.health().subscriptions[0].rebuild.map(|rebuild| rebuild.applied), Some(0));
        assert_eq!(ledger.post(Posting { account: "acme".into(), cents: 1200 }).await?, expected);
        app.shutdown().await?;
    }
    Ok(())
}
