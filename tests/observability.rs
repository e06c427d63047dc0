//! What a service shows of itself: spans, trace context and metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cuestream::actix::{Actor, Context, Handler};
use cuestream::prelude::*;
use fixture::{Server, unique, wait_until};
use futures_util::{FutureExt, TryStreamExt};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context as Scope, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::registry::Registry;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

type Fields = BTreeMap<&'static str, String>;

/// For each event, its message, and the name and fields of the span that it was logged in.
static EVENTS: Mutex<Vec<Fields>> = Mutex::new(Vec::new());

/// Both facades are the process's, so tests tell their own records by the stream's name.
static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    tracing::subscriber::set_global_default(Registry::default().with(Recorder)).unwrap();
    PrometheusBuilder::new().install_recorder().unwrap()
});

struct Recorder;

fn note(fields: &mut Fields) -> impl tracing::field::Visit {
    |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
        fields.insert(field.name(), format!("{value:?}").trim_matches('"').into());
    }
}

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, scope: Scope<'_, S>) {
        let mut fields = Fields::from([("span", attributes.metadata().name().into())]);
        attributes.record(&mut note(&mut fields));
        scope.span(id).unwrap().extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, scope: Scope<'_, S>) {
        values.record(&mut note(scope.span(id).unwrap().extensions_mut().get_mut().unwrap()));
    }

    fn on_event(&self, event: &tracing::Event<'_>, scope: Scope<'_, S>) {
        let Some(span) = scope.event_span(event) else { return };
        let mut fields = span.extensions().get::<Fields>().unwrap().clone();
        event.record(&mut note(&mut fields));
        EVENTS.lock().push(fields);
    }
}

struct TestEnvironment {
    server: Server,
    broker: RedisBroker,
    key: String,
}

impl TestEnvironment {
    fn new() -> Self {
        LazyLock::force(&METRICS);
        let server = Server::start();
        Self { broker: RedisBroker::standalone(server.url()), server, key: unique("orders") }
    }

    fn stream(&self) -> RedisStream {
        RedisStream::new(&self.key).group("billing")
    }

    async fn publish(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<EntryId> {
        let numbers: Vec<_> = numbers.into_iter().collect();
        self.broker.publisher(self.stream()).publish_batch(&numbers).await.unwrap()
    }

    async fn start(&self, subscription: impl cuestream::IntoSubscription) -> Running {
        App::new("shop", self.broker.clone()).include(subscription).start().await.unwrap()
    }

    /// The `names` of each event that was logged in one of this stream's spans called `span`.
    fn list_log_fields(&self, span: &str, names: &[&str]) -> Vec<String> {
        let events = EVENTS.lock();
        let ours =
            events.iter().filter(|event| event["span"] == span && event["stream"] == self.key);
        ours.map(|event| names.iter().map(|name| &*event[name]).collect::<Vec<_>>().join(" "))
            .collect()
    }

    fn get_metric(&self, name: &str) -> Option<f64> {
        let series = format!(r#"cuestream_{name}{{stream="{}",group="billing"}} "#, self.key);
        METRICS.render().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    async fn wait_for_metric(&self, name: &str, value: f64) {
        wait_until(&format!("{name} to be {value}"), async || self.get_metric(name) == Some(value))
            .await;
    }

    /// The `traceparent` and `tracestate` of each entry of `key`, once there are `count`.
    async fn wait_for_traces(&self, key: &str, count: usize) -> Vec<[Option<String>; 2]> {
        wait_until("the entries", async || self.server.query::<usize>(&["XLEN", key]) == count)
            .await;
        let stream = self.broker.stream(key);
        let traces = stream.entries(EntryRange::all()).map_ok(|entry| {
            ["traceparent", "tracestate"]
                .map(|name| entry.entry.headers().get(name).map(Into::into))
        });
        traces.try_collect().await.unwrap()
    }
}

#[tokio::test]
async fn a_handler_logs_inside_a_span_that_names_its_entry_and_epoch() {
    let environment = TestEnvironment::new();
    let ids = environment.publish([1, 2]).await;
    let handler = Subscription::function(environment.stream(), async |number: Delivery<u32>| {
        tokio::task::yield_now().await;
        tracing::info!("handling-{}", *number);
        HandlerOutcome::ack()
    });
    let app = environment.start(handler).await;
    app.caught_up().await.unwrap();
    let group = app.group(&environment.key, "billing").unwrap();
    group.seek(RedisGroupPosition::after(ids[0])).await.unwrap();
    app.caught_up().await.unwrap();

    let expected = [(1, ids[0], 0), (2, ids[1], 0), (2, ids[1], 1)]
        .map(|(number, id, epoch)| format!("handling-{number} billing {id} {epoch}"));
    assert_eq!(
        environment.list_log_fields("delivery", &["message", "group", "id", "epoch"]),
        expected
    );
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_seek_is_logged_in_a_span_with_its_target_and_epoch() {
    let environment = TestEnvironment::new();
    let ids = environment.publish([1, 2]).await;
    environment.server.query::<()>(&["XGROUP", "CREATE", &environment.key, "billing", "$"]);
    let seek = Seek::to(RedisGroupPosition::after(ids[0])).by("on-call");
    environment.broker.group(&environment.key, "billing").seek(seek).await.unwrap();
    let expected = format!("billing {} {} 1 on-call", ids[1], ids[0]);
    assert_eq!(
        environment.list_log_fields("seek", &["group", "from", "id", "epoch", "by"]),
        [expected]
    );
}

#[tokio::test]
async fn a_trace_passes_to_what_its_own_delivery_publishes_even_after_a_retry() {
    let environment = TestEnvironment::new();
    let input = environment.broker.publisher::<u32>(environment.stream());
    input.publish(&1).header("TraceParent", PARENT).header("tracestate", "shop=7").await.unwrap();
    input.publish(&2).await.unwrap();
    input.publish(&3).header("traceparent", PARENT).await.unwrap();
    let output = environment.broker.publisher::<u32>("invoices");
    let handler = Subscription::function(environment.stream(), move |number: Delivery<u32>| {
        let output = output.clone();
        async move {
            tokio::task::yield_now().await;
            match *number {
                1 if number.context(keys::Attempt).retries == 0 => return HandlerOutcome::retry(),
                3 => output.publish(&3).header("traceparent", "its own").await.unwrap(),
                other => output.publish(&other).await.unwrap(),
            };
            HandlerOutcome::ack()
        }
    });
    let app = environment.start(handler).await;
    let mut traces = environment.wait_for_traces("invoices", 3).await;
    traces.sort();
    let text = |text: &str| Some(text.to_owned());
    assert_eq!(traces, [[None, None], [text(PARENT), text("shop=7")], [text("its own"), None]]);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_trace_passes_to_an_actors_follow_up() {
    struct Invoicer(Publisher<u32>);

    impl Actor for Invoicer {
        type Context = Context<Self>;
    }

    impl Handler<Delivery<u32>> for Invoicer {
        type Result = HandlerOutcome;

        fn handle(&mut self, order: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
            HandlerOutcome::ack_and_publish([self.0.publish(&order).follow_up().unwrap()])
        }
    }

    let environment = TestEnvironment::new();
    environment
        .broker
        .publisher(environment.stream())
        .publish(&1)
        .header("traceparent", PARENT)
        .await
        .unwrap();
    let output = environment.broker.publisher("invoices");
    let app = environment
        .start(Subscription::actor(environment.stream(), move || Invoicer(output.clone())))
        .await;
    assert_eq!(environment.wait_for_traces("invoices", 1).await, [[Some(PARENT.into()), None]]);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn each_outcome_is_counted_and_each_call_timed() {
    let environment = TestEnvironment::new();
    environment.publish(1..=5).await;
    let handler =
        Subscription::function(environment.stream(), async |number: Delivery<u32>| {
            match (*number, number.context(keys::Attempt).retries) {
                (1, 0 | 1) => HandlerOutcome::retry(),
                (2, _) => HandlerOutcome::reject(),
                _ => {
                    tokio::time::sleep(Duration::from_millis(20))
                        .map(|()| HandlerOutcome::ack())
                        .await
                }
            }
        });
    let app = environment.start(handler).await;
    environment.wait_for_metric("handled_total", 4.0).await;
    app.shutdown().await.unwrap();
    let names = ["retried_total", "dead_lettered_total", "restarts_total", "handler_seconds_count"];
    assert_eq!(names.map(|name| environment.get_metric(name).unwrap()), [2.0, 1.0, 0.0, 7.0]);
    assert!(environment.get_metric("handler_seconds_sum").unwrap() >= 0.08);
}

#[tokio::test]
async fn a_panic_is_counted_as_a_restart() {
    let environment = TestEnvironment::new();
    environment.publish([1]).await;
    let fixed = AtomicBool::new(false);
    let handler = Subscription::function(environment.stream(), move |_: Delivery<u32>| {
        assert!(fixed.swap(true, Ordering::Relaxed), "a bug");
        async { HandlerOutcome::ack() }
    });
    let app = environment.start(handler).await;
    environment.wait_for_metric("handled_total", 1.0).await;
    assert_eq!(environment.get_metric("restarts_total"), Some(1.0));
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn entries_that_are_taken_over_are_counted_as_recovered() {
    let environment = TestEnvironment::new();
    environment.publish(1..=3).await;
    environment.server.query::<()>(&["XGROUP", "CREATE", &environment.key, "billing", "0"]);
    let read =
        ["XREADGROUP", "GROUP", "billing", "other", "COUNT", "2", "STREAMS", &environment.key, ">"];
    environment.server.query::<()>(&read);
    let handler = Subscription::function(environment.stream(), async |_: Delivery<u32>| {
        HandlerOutcome::ack()
    });
    let app = environment.start(handler.claiming(Duration::from_millis(50))).await;
    environment.wait_for_metric("handled_total", 3.0).await;
    assert_eq!(environment.get_metric("recovered_total"), Some(2.0));
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn lag_shows_a_backlog_and_a_skip_ends_it_and_counts_what_it_discarded() {
    let environment = TestEnvironment::new();
    // Quick deliveries come first, so that the reader is ahead when one holds it up.
    let publisher = environment.broker.publisher::<u32>(environment.stream());
    let drafts = (1..=2000).map(|n| publisher.publish(&n).id(EntryId::new(u64::from(n) * 1000, 0)));
    publisher.send_batch(drafts).await.unwrap();
    let gate = Arc::new(Semaphore::new(1000));
    let permits = gate.clone();
    let handler = Subscription::function(environment.stream(), move |_: Delivery<u32>| {
        let permits = permits.clone();
        async move {
            permits.acquire().await.unwrap().forget();
            HandlerOutcome::ack()
        }
    });
    let app = environment.start(handler.lease(Duration::from_secs(4))).await;
    environment.wait_for_metric("lag_seconds", 999.0).await;

    let group = app.group(&environment.key, "billing").unwrap();
    group.pause().await.unwrap();
    let unstarted = group.info().await.unwrap().pending - 1;
    group.seek(RedisGroupPosition::end()).await.unwrap();
    gate.add_permits(1);
    environment.wait_for_metric("lag_seconds", 0.0).await;
    assert_eq!(environment.get_metric("handled_total"), Some(1001.0));
    assert!(unstarted > 0 && environment.get_metric("discarded_total") >= Some(unstarted as f64));
    app.shutdown().await.unwrap();
}
