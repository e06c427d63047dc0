//! Where options can be set, and the errors for invalid ones.

use std::time::Duration;

use cuestream::IntoSubscription;
use cuestream::actix::{Actor, Context, Handler, Supervised};
use cuestream::prelude::*;

use crate::support::assert_contains;

fn stream() -> RedisStream {
    RedisStream::new("orders").group("billing")
}

#[subscriber(stream())]
async fn bill(_: &u32) -> HandlerOutcome {
    HandlerOutcome::ack()
}

#[subscriber(stream())]
async fn bill_many(_: &[u32]) -> HandlerOutcome {
    HandlerOutcome::ack()
}

#[subscriber(stream())]
async fn needs_state(_: &u32, _: Ctx<keys::State<String>>) -> HandlerOutcome {
    HandlerOutcome::ack()
}

struct Ledger;

impl Actor for Ledger {
    type Context = Context<Self>;
}

impl Supervised for Ledger {}

impl Handler<Delivery<u32>> for Ledger {
    type Result = HandlerOutcome;

    fn handle(&mut self, _: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
        HandlerOutcome::ack()
    }
}

fn subscribe_ledger(stream: RedisStream) -> Subscription<u32, Ledger> {
    Subscription::actor(stream, || Ledger)
}

fn build_app() -> App {
    App::new("shop", RedisBroker::in_memory())
}

/// Checks that the app does not start, that the error names the stream and contains `fix`, and that
/// no stream is created.
#[track_caller]
fn assert_refused(subscription: impl IntoSubscription, fix: &str) {
    let broker = RedisBroker::in_memory();
    let started = App::new("shop", broker.clone()).include(subscription).start();
    let error = futures_executor::block_on(started).unwrap_err();
    assert_contains(&error, "\"orders\"");
    assert_contains(&error, fix);
    assert_eq!(futures_executor::block_on(broker.streams()).unwrap(), [""; 0]);
}

#[test]
fn a_value_out_of_range_is_refused_with_its_range() {
    assert_refused(bill.workers(0), "workers(n) takes 1 to");
    assert_refused(bill.workers(usize::MAX), "workers(n) takes 1 to");
    assert_refused(bill_many.batch_size(0), "batch_size(n) takes 1 to");
    assert_refused(bill.retry(Retry::default().attempts(0)), "at least 1");
    assert_refused(bill.retry(Retry::default().outage_after(0)), "at least 1, or None");
    assert_refused(bill.prefetch_bytes(0), "above zero");
    for extreme in [Duration::ZERO, Duration::MAX] {
        assert_refused(bill.lease(extreme), "lease(d) takes");
        assert_refused(bill.block(extreme), "block(d) takes");
        assert_refused(bill.timeout(extreme), "timeout(d) must be");
    }
    for count in [0, u32::MAX] {
        assert_refused(bill.on(stream().partitions(count)), "partitions(n) takes 1 to 1024");
    }
}

#[test]
fn options_that_contradict_each_other_are_refused_with_the_fix() {
    let copies = Retry::default().destination(RetryIn::RetryStream);
    let beginning = RedisGroupPosition::beginning();
    assert_refused(bill.batch_size(8), "needs a handler that takes a batch");
    assert_refused(bill.pass_over_failures(), "is for views");
    assert_refused(bill.exclusive().per_instance(), "remove exclusive()");
    assert_refused(bill.reclaim(Duration::ZERO).per_instance(), "needs a plain shared group");
    assert_refused(bill.exclusive().retry(copies), "remove the retry destination");
    assert_refused(bill.workers(2).ordered_by(|order| *order).retry(copies), "remove the retry");
    assert_refused(subscribe_ledger(stream()).view().retry(copies), "remove the retry destination");
    assert_refused(subscribe_ledger(stream()).view().workers(2), "remove workers(n)");
    assert_refused(subscribe_ledger(stream()).view().keep_state(), "remove keep_state()");
    assert_refused(subscribe_ledger(stream().partitions(2)).start_at(beginning), "use view()");
}

#[test]
fn a_start_at_an_id_is_refused_on_a_partitioned_stream() {
    let after = RedisGroupPosition::after(EntryId::new(1, 0));
    assert_refused(bill.on(stream().partitions(2)).start_at(after), "start at a time");
}

#[test]
fn a_missing_group_or_state_is_refused_with_what_to_add() {
    assert_refused(bill.on(RedisStream::new("orders")), "add .group(\"name\")");
    assert_refused(bill.on(stream().group("")), "add .group(\"name\")");
    assert_refused(needs_state, "String>; give the app one with .state(..)");
}

#[tokio::test]
async fn an_app_needs_a_handler_and_a_group_for_each() {
    assert_contains(build_app().start().await.unwrap_err(), "include a handler");
    let twice = build_app().include(bill).include(bill_many).start().await;
    assert_contains(twice.unwrap_err(), "give each a group of its own");
    let unnamed = build_app().include(bill.on(RedisStream::new("").group("billing"))).start().await;
    assert_contains(unnamed.unwrap_err(), "its key is empty");
}

#[tokio::test]
async fn the_longest_durations_and_largest_sizes_that_are_accepted_work() {
    let (longest, stream) = (Duration::MAX, || RedisStream::new(fixture::unique("s")).group("g"));
    for broker in crate::support::create_brokers() {
        let stream = stream().claiming(longest).shutdown_deadline(longest);
        let stream = stream.prefetch_bytes(usize::MAX).max_entry_bytes(usize::MAX);
        let stream = stream.supervision(Supervision::default().limit(usize::MAX, longest));
        let stream = stream.retry(Retry::default().attempts(u32::MAX).backoff(longest, longest));
        broker.publisher(stream.clone()).max_age(longest).publish_batch(&[1, 2]).await.unwrap();
        let handler = Subscription::function(stream, async |number: Delivery<u32>| match *number {
            1 => HandlerOutcome::retry(),
            _ => HandlerOutcome::ack(),
        });
        let app = App::new("shop", broker).include(handler).start().await.unwrap();
        app.caught_up().await.unwrap();
        app.shutdown().await.unwrap();
        let counts = app.health().subscriptions[0].counts;
        assert_eq!((counts.handled, counts.retried, counts.restarts), (1, 1, 0));
    }
}

#[subscriber(stream().workers(2), workers(3), ordered_by(|order: &u32| *order))]
fn configured(_: &u32) -> HandlerOutcome {
    HandlerOutcome::ack()
}

#[tokio::test]
async fn a_later_option_replaces_an_earlier_one() {
    let workers = async |subscription: Subscription<u32>| {
        let app = build_app().include(subscription).start().await.unwrap();
        let count = app.addresses::<cuestream::Function>().len();
        app.shutdown().await.unwrap();
        count
    };
    assert_eq!(workers(bill.on(stream().workers(2))).await, 2);
    assert_eq!(workers(configured.into_subscription()).await, 3);
    assert_eq!(workers(configured.workers(4)).await, 4);
}

#[tokio::test]
async fn requesting_an_unknown_actor_or_group_is_an_error() {
    let app = build_app().include(subscribe_ledger(stream()).workers(2)).start().await.unwrap();
    assert_contains(app.address::<Ledger>().unwrap_err(), "runs 2 actors");
    assert_contains(app.address::<cuestream::Function>().unwrap_err(), "runs 0 actors");
    assert_contains(app.group("orders", "shipping").unwrap_err(), "does not subscribe to");
    app.shutdown().await.unwrap();
}
