//! A view of a ledger, served beside axum on loopback.
//!
//! ```text
//! cargo run --example service
//! curl 127.0.0.1:8080/postings --json '{"account":"acme","cents":1200}'
//! curl 127.0.0.1:8080/balances/acme
//! curl 127.0.0.1:8080/seek --json '"beginning"'
//! curl 127.0.0.1:8080/ready
//! curl 127.0.0.1:8080/metrics
//! ```
//!
//! It runs in memory, or on the stream `ledger` of the Redis at `REDIS_URL`. `PORT` sets the port.
//! There is no authentication, so add it before you bind to another address.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cuestream::actix::{Actor, Addr, Context, Handler, Message};
use cuestream::prelude::*;
use cuestream::{Error, Health};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Posting {
    account: String,
    cents: i64,
}

#[derive(Default)]
struct Balances(HashMap<String, i128>);

impl Actor for Balances {
    type Context = Context<Self>;
}

impl Handler<Delivery<Posting>> for Balances {
    type Result = HandlerOutcome;

    fn handle(&mut self, posting: Delivery<Posting>, _: &mut Context<Self>) -> HandlerOutcome {
        let Posting { account, cents } = posting.into_inner();
        *self.0.entry(account).or_default() += i128::from(cents);
        HandlerOutcome::ack()
    }
}

struct GetBalance(String);

impl Message for GetBalance {
    type Result = Option<i128>;
}

impl Handler<GetBalance> for Balances {
    type Result = Option<i128>;

    fn handle(&mut self, GetBalance(account): GetBalance, _: &mut Context<Self>) -> Option<i128> {
        self.0.get(&account).copied()
    }
}

#[derive(Clone)]
struct Service {
    app: Running,
    balances: Addr<Balances>,
    seeker: SeekHandle,
    ledger: Publisher<Posting>,
    metrics: PrometheusHandle,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let broker = variable("REDIS_URL").map_or_else(RedisBroker::in_memory, RedisBroker::standalone);
    let port = variable("PORT").map_or(Ok(8080), |port| port.trim().parse());
    let port = port.map_err(|error| format!("PORT is not a port: {error}"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    serve(broker, listener, async { drop(tokio::signal::ctrl_c().await) }).await
}

/// Serves until `stop`, or until the app fails.
async fn serve(
    broker: RedisBroker,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) -> Result<(), BoxError> {
    // A subscription takes its metrics from the recorder that is installed when it starts.
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let stream = RedisStream::new("ledger").group("balances");
    let ledger = broker.publisher(stream.clone());
    let view = Subscription::actor(stream, Balances::default).view();
    let app = App::new("ledger", broker).include(view).start().await?;
    let (balances, seeker) = (app.address()?, app.group("ledger", "balances")?.seeker());

    let service = Service { app: app.clone(), balances, seeker, ledger, metrics: metrics.clone() };
    let routes = Router::new()
        .route("/postings", post(add_posting))
        .route("/balances/{account}", get(get_balance))
        .route("/seek", post(seek))
        .route("/ready", get(get_readiness))
        .route("/metrics", get(async |State(service): State<Service>| service.metrics.render()))
        .with_state(service);
    let monitored_app = app.clone();
    let server = axum::serve(listener, routes)
        .with_graceful_shutdown(async move { drop(monitored_app.stopped().await) });
    let background_tasks = async {
        let upkeep = async {
            // Histogram samples accumulate until upkeep runs, which must not depend on a scrape.
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                metrics.run_upkeep();
            }
        };
        tokio::select! {
            () = stop => app.shutdown().await,
            ended = app.stopped() => ended,
            never = upkeep => never,
        }
    };
    let (served, ended) = tokio::join!(server.into_future(), background_tasks);
    served?;
    Ok(ended?)
}

type ApiResult<T> = Result<Json<T>, (StatusCode, String)>;

fn to_unavailable(cause: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

async fn add_posting(
    State(service): State<Service>,
    Json(posting): Json<Posting>,
) -> ApiResult<EntryId> {
    service.ledger.publish(&posting).await.map(Json).map_err(to_unavailable)
}

async fn get_balance(
    State(service): State<Service>,
    Path(account): Path<String>,
) -> ApiResult<i128> {
    let before = service.app.health();
    let cents = service.balances.send(GetBalance(account)).await.map_err(to_unavailable)?;
    // A view that is being rebuilt answers too, with a sum of part of the ledger.
    if !(before.is_ready() && service.app.health().is_ready()) {
        return Err(to_unavailable("the balances are not up to date"));
    }
    cents.map(Json).ok_or((StatusCode::NOT_FOUND, "no such account".into()))
}

async fn get_readiness(State(service): State<Service>) -> (StatusCode, Json<Health>) {
    let health = service.app.health();
    (if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

/// `"beginning"`, `"end"` or `{"after":"1700000000000-0"}`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    Beginning,
    End,
    After(EntryId),
}

/// A seek to the beginning rebuilds the view. Any other would leave it wrong, and is refused.
async fn seek(State(service): State<Service>, Json(target): Json<Target>) -> ApiResult<Value> {
    let position = match target {
        Target::Beginning => RedisGroupPosition::beginning(),
        Target::End => RedisGroupPosition::end(),
        Target::After(id) => RedisGroupPosition::after(id),
    };
    match service.seeker.seek(Seek::to(position).by("POST /seek")).await {
        Ok(receipt) => Ok(Json(json!({ "epoch": receipt.change.epoch }))),
        Err(refusal @ Error::SeekRefused { .. }) => {
            Err((StatusCode::CONFLICT, refusal.to_string()))
        }
        Err(error) => Err(to_unavailable(error)),
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use fixture::{Server, wait_until};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Returns the status and the body of the response.
    async fn send_request(address: SocketAddr, request: &str, json: &str) -> (u16, String) {
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let headers = format!("content-type: application/json\r\ncontent-length: {}", json.len());
        let request = format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{json}");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    #[tokio::test]
    async fn it_serves_balances_through_a_rebuild_and_is_unready_without_redis() {
        let redis = Server::durable();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let broker = RedisBroker::standalone(redis.url());
        let service = tokio::spawn(serve(broker, listener, async { drop(stopped.await) }));
        let wait_for_response = async |path: &str, status: u16, text: &str| {
            let request = format!("GET {path}");
            wait_until(&format!("{path} to show {text}"), async || {
                let response = send_request(address, &request, "").await;
                response.0 == status && response.1.lines().any(|line| line.ends_with(text))
            })
            .await;
        };
        let handled =
            |count| format!(r#"handled_total{{stream="ledger",group="balances"}} {count}"#);

        for cents in [1200, -199] {
            let posting = json!({ "account": "acme", "cents": cents }).to_string();
            assert_eq!(send_request(address, "POST /postings", &posting).await.0, 200);
        }
        wait_for_response("/balances/acme", 200, "1001").await;
        wait_for_response("/balances/globex", 404, "no such account").await;
        wait_for_response("/metrics", 200, &handled(2)).await;

        assert_eq!(send_request(address, "POST /seek", r#""end""#).await.0, 409);
        assert_eq!(send_request(address, "POST /seek", r#""beginning""#).await.0, 200);
        wait_for_response("/metrics", 200, &handled(4)).await;
        wait_for_response("/balances/acme", 200, "1001").await;

        redis.kill();
        wait_for_response("/ready", 503, "}").await;
        redis.restart();
        wait_for_response("/ready", 200, "}").await;
        wait_for_response("/balances/acme", 200, "1001").await;
        drop(stop);
        service.await.unwrap().unwrap();
    }
}
