//! Failovers to a replica that lacks the last writes.
//!
//! Leases here outlast the tests, so no test can pass because one expired.

use std::sync::Arc;

use cuestream::actix::{Actor, Context, Handler, Message, MessageResult};
use cuestream::prelude::*;
use cuestream::{Epoch, Error, Status};
use fixture::{Sentinel, wait_until};
use tokio::sync::Semaphore;

use crate::support::*;

fn create_long_lease_stream() -> RedisStream {
    create_stream().lease(20 * TIMEOUT)
}

async fn roll_back(sentinel: &Sentinel, broker: &RedisBroker) {
    sentinel.promote_replica();
    wait_until_connected_to(broker, sentinel.primary()).await;
}

/// A subscription that records each number, and acks it once `gate` has a permit or is closed.
fn create_gated_subscription(
    stream: RedisStream,
    deliveries: &DeliveryLog,
    gate: &Arc<Semaphore>,
) -> Subscription<u32> {
    let (deliveries, gate) = (deliveries.clone(), gate.clone());
    Subscription::function(stream, move |number: Delivery<u32>| {
        deliveries.record(*number);
        let gate = gate.clone();
        async move {
            gate.acquire().await.into_iter().for_each(|permit| permit.forget());
            HandlerOutcome::ack()
        }
    })
}

fn get_member(app: &Running) -> Option<String> {
    app.health().subscriptions.remove(0).member
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_whose_acks_were_rolled_back_are_redelivered() {
    let sentinel = Sentinel::start();
    let (broker, deliveries, gate) =
        (connect_sentinel(&sentinel), DeliveryLog::default(), Arc::new(Semaphore::new(0)));
    publish(&broker, 0..100).await;
    let app = start_app(
        &broker,
        create_gated_subscription(create_long_lease_stream(), &deliveries, &gate),
    )
    .await;
    let group = broker.group(STREAM, GROUP);
    deliveries.wait_for_count(1).await;

    sentinel.cut_replication();
    gate.close();
    wait_until_drained(&group).await;
    assert_eq!(deliveries.take(), collect_numbers(0..100));
    roll_back(&sentinel, &broker).await;

    wait_until_drained(&group).await;
    assert_eq!(deliveries.take(), collect_numbers(0..100));
    app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_name_that_a_rollback_restores_keeps_neither_entries_nor_ownership() {
    let sentinel = Sentinel::start();
    let (broker, deliveries, gate) =
        (connect_sentinel(&sentinel), DeliveryLog::default(), Arc::new(Semaphore::new(0)));
    publish(&broker, 0..100).await;
    let app = start_app(
        &broker,
        create_gated_subscription(create_long_lease_stream().exclusive(), &deliveries, &gate),
    )
    .await;
    deliveries.wait_for_count(1).await;

    sentinel.cut_replication();
    let first = get_member(&app);
    wait_until("the instance to join under another name", async || {
        let clients: String = sentinel.primary().query(&["CLIENT", "LIST"]);
        for reader in clients.lines().filter(|line| line.contains("cmd=xread")) {
            let id = reader.split(['=', ' ']).nth(1).unwrap();
            sentinel.primary().query::<()>(&["CLIENT", "KILL", "ID", id]);
        }
        get_member(&app) != first
    })
    .await;
    gate.close();
    deliveries.wait_for_count(100).await;
    wait_until("every ack", async || app.health().subscriptions[0].held == 0).await;
    assert_eq!(deliveries.take(), collect_numbers(0..100));
    roll_back(&sentinel, &broker).await;

    wait_until_drained(&broker.group(STREAM, GROUP)).await;
    assert_eq!(deliveries.take(), collect_numbers(0..100));
    app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_skip_that_was_rolled_back_discards_nothing_and_its_epoch_can_be_used_again() {
    let sentinel = Sentinel::start();
    let (broker, deliveries, gate) =
        (connect_sentinel(&sentinel), DeliveryLog::default(), Arc::new(Semaphore::new(0)));
    let ids = publish(&broker, 0..100).await;
    let app = start_app(
        &broker,
        create_gated_subscription(create_long_lease_stream(), &deliveries, &gate),
    )
    .await;
    let group = broker.group(STREAM, GROUP);
    deliveries.wait_for_count(1).await;

    sentinel.cut_replication();
    let skip = group.seek(RedisGroupPosition::end()).await.unwrap();
    gate.close();
    wait_until_drained(&group).await;
    assert_eq!(deliveries.take(), [0]);
    roll_back(&sentinel, &broker).await;

    wait_until_drained(&group).await;
    assert_eq!(deliveries.take(), collect_numbers(0..100));
    let rewind = group.seek(RedisGroupPosition::after(ids[89])).await.unwrap();
    assert_eq!((rewind.change.epoch, rewind.lapsed), (skip.change.epoch, vec![]));
    wait_until_drained(&group).await;
    assert_eq!(deliveries.take(), collect_numbers(90..100));
    app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_and_a_resume_that_were_rolled_back_no_longer_apply() {
    let sentinel = Sentinel::start();
    let (broker, deliveries, other_deliveries) =
        (connect_sentinel(&sentinel), DeliveryLog::default(), DeliveryLog::default());
    let app = App::new("shop", broker.clone())
        .include(deliveries.create_subscription(create_long_lease_stream()))
        .include(other_deliveries.create_subscription(create_long_lease_stream().group("other")));
    let app = app.start().await.unwrap();
    let [group, other] = [GROUP, "other"].map(|name| broker.group(STREAM, name));
    other.pause().await.unwrap();

    sentinel.cut_replication();
    group.pause().await.unwrap();
    other.resume().await.unwrap();
    roll_back(&sentinel, &broker).await;

    publish(&broker, 0..10).await;
    wait_until_drained(&group).await;
    wait_until("the first pause to apply again", async || {
        app.health().subscriptions[1].status == Status::Paused
    })
    .await;
    assert_eq!((deliveries.take(), other_deliveries.take()), (collect_numbers(0..10), vec![]));
    assert_eq!(app.health().subscriptions[0].epoch, Epoch(0));
    other.resume().await.unwrap();
    wait_until_drained(&other).await;
    assert_eq!(other_deliveries.take(), collect_numbers(0..10));
    app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_whose_creation_was_rolled_back_is_recreated() {
    let sentinel = Sentinel::start();
    let (broker, deliveries) = (connect_sentinel(&sentinel), DeliveryLog::default());
    publish(&broker, 0..10).await;

    sentinel.cut_replication();
    let app = start_app(&broker, deliveries.create_subscription(create_long_lease_stream())).await;
    publish(&broker, 10..20).await;
    deliveries.wait_for_count(20).await;
    roll_back(&sentinel, &broker).await;

    publish(&broker, 20..30).await;
    wait_until_drained(&broker.group(STREAM, GROUP)).await;
    assert_eq!(find_missing(&collect_numbers(0..30), &deliveries.to_vec()), [0; 0]);
    app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seek_that_is_rolled_back_before_it_returns_fails() {
    let sentinel = Sentinel::start();
    let broker = connect_sentinel(&sentinel);
    // An instance that cannot reach Redis keeps the seek waiting.
    let proxy = fixture::Proxy::to(sentinel.primary());
    let app = start_app(
        &RedisBroker::standalone(proxy.url()),
        DeliveryLog::default().create_subscription(create_long_lease_stream()),
    )
    .await;
    sentinel.cut_replication();
    proxy.stall();

    let group = broker.group(STREAM, GROUP);
    let seeker = group.seeker();
    let seek = tokio::spawn(async move { seeker.seek(RedisGroupPosition::end()).await });
    wait_until("the seek to be committed", async || group.history().await.unwrap().len() == 1)
        .await;
    roll_back(&sentinel, &broker).await;

    let result = seek.await.unwrap();
    assert!(matches!(result, Err(Error::SeekRolledBack(_))), "{result:?}");
    app.stop();
}

#[derive(Default)]
struct ViewActor(Vec<u32>);

impl Actor for ViewActor {
    type Context = Context<Self>;
}

impl Handler<Delivery<u32>> for ViewActor {
    type Result = HandlerOutcome;

    fn handle(&mut self, number: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
        self.0.push(*number);
        HandlerOutcome::ack()
    }
}

struct GetContents;

impl Message for GetContents {
    type Result = Vec<u32>;
}

impl Handler<GetContents> for ViewActor {
    type Result = MessageResult<GetContents>;

    fn handle(&mut self, _: GetContents, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.0.clone())
    }
}

/// The view's contents once it has applied `last`.
async fn wait_for_contents(app: &Running, last: u32) -> Vec<u32> {
    let (view, mut contents) = (app.address::<ViewActor>().unwrap(), Vec::new());
    wait_until("the view to reach the last entry", async || {
        contents = view.send(GetContents).await.unwrap();
        contents.contains(&last)
    })
    .await;
    contents
}

#[tokio::test(flavor = "multi_thread")]
async fn views_discard_entries_that_were_rolled_back() {
    let sentinel = Sentinel::start();
    let broker = connect_sentinel(&sentinel);
    let view = || {
        start_app(
            &broker,
            Subscription::actor(create_long_lease_stream(), ViewActor::default).view(),
        )
    };
    publish(&broker, 0..10).await;
    let early = view().await;
    wait_for_contents(&early, 9).await;

    sentinel.cut_replication();
    // This view's group is never replicated.
    let late = view().await;
    publish(&broker, 10..20).await;
    for app in [&early, &late] {
        assert_eq!(wait_for_contents(app, 19).await, collect_numbers(0..20));
    }
    roll_back(&sentinel, &broker).await;

    publish(&broker, 20..30).await;
    for app in [early, late] {
        assert_eq!(wait_for_contents(&app, 29).await, collect_numbers((0..10).chain(20..30)));
        app.shutdown().await.unwrap();
    }
}
