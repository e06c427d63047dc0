//! Handlers that panic, stop or hang.

use cuestream::actix::WrapFuture;
use cuestream::actix::{Actor, ActorContext, AtomicResponse, Context, Handler, ResponseFuture};

use crate::support::*;

fn in_order(harness: &TestHarness) -> RedisStream {
    let restarts = Supervision::default().backoff(ms(1), ms(1));
    harness.stream().retry(create_fast_retry(3).destination(RetryIn::Place)).supervision(restarts)
}

#[apply(on_all_backends)]
async fn a_panic_is_a_failed_attempt_and_an_event_and_never_a_seek(harness: &TestHarness) {
    let (ids, probe) = (harness.publish(1..=3).await, Probe::crashing(2, 1));
    let app = harness.app().include(probe.actor(in_order(harness)));
    let mut events = app.events();
    let app = harness.launch(app).await;
    harness.assert_deliveries(&probe, [1, 2, 2, 3]).await;
    let cause = format!("on entry {}, the handler panicked: a bug", ids[1]);
    assert_eq!(events.recv().await.unwrap().kind, EventKind::Restarted { cause });
    assert_eq!((get_counts(&app).restarts, harness.info().await.epoch.0), (1, 0));
    assert_eq!(ProbeActor::state(&app).await, [2, 3]);
}

#[apply(on_all_backends)]
async fn an_actor_that_keeps_its_state_has_it_after_each_panic(harness: &TestHarness) {
    let probe = Probe::crashing(2, 2);
    harness.publish(1..=3).await;
    let app = harness.start(probe.actor(in_order(harness)).keep_state()).await;
    assert_eq!(ProbeActor::state(&app).await, [1, 2, 3]);
    app.address::<ProbeActor>().unwrap().send(Crash).await.unwrap_err();
    assert_eq!(ProbeActor::state(&app).await, [1, 2, 3]);
    assert_eq!(probe.created_actors.all().len(), 1);
}

#[apply(on_all_backends)]
async fn an_address_and_its_queued_messages_survive_a_panic(harness: &TestHarness) {
    let probe = Probe::acking();
    harness.publish([1]).await;
    let app = harness.start(probe.actor(in_order(harness))).await;
    harness.wait_until_drained().await;
    let address = app.address::<ProbeActor>().unwrap();
    address.do_send(Crash);
    assert_eq!(address.send(GetApplied).await.unwrap(), seq![]);
    harness.publish([2]).await;
    harness.wait_until_drained().await;
    assert_eq!(address.send(GetApplied).await.unwrap(), [2]);
    app.shutdown().await.unwrap();
    address.send(GetApplied).await.unwrap_err();
}

#[apply(on_all_backends)]
async fn one_bad_entry_does_not_reach_the_restart_limit(harness: &TestHarness) {
    for (form, harness) in harness.create_for_each_form() {
        let probe = Probe::crashing(2, usize::MAX);
        let restarts = Supervision::default().limit(1, NEVER).backoff(ms(1), ms(1));
        harness.publish(1..=3).await;
        let app = harness.start_as(
            form,
            &probe,
            harness.stream().retry(create_fast_retry(5)).supervision(restarts),
        );
        let app = app.await;
        harness.wait_until_drained().await;
        let letter = harness.dead_letters().await.remove(0);
        assert_eq!((parse_number(&letter.entry), letter.attempts), (2, 5));
        assert_contains(letter.cause, "a bug");
        app.shutdown().await.unwrap();
    }
}

#[apply(on_all_backends)]
async fn past_the_restart_limit_the_whole_app_stops_with_the_cause_and_loses_nothing(
    harness: &TestHarness,
) {
    let (broken, fixed) = (Probe::answering(|_| crash()), Probe::acking());
    let restarts = Supervision::default().limit(2, NEVER).backoff(ms(1), ms(1));
    let app = harness.app().include(broken.function(harness.stream().supervision(restarts)));
    let app = app.include(Probe::acking().function(harness.create_sibling().stream()));
    let mut events = app.events();
    let app = harness.launch(app).await;
    harness.publish(1..=10).await;
    let error = app.stopped().await.unwrap_err();
    assert!(matches!(error, Error::TooManyRestarts { limit: 2, .. }), "{error}");
    assert_contains(&error, "a bug");
    let fatal_event = |kind| matches!(kind, EventKind::GaveUp { .. }).then_some(kind);
    assert_eq!(
        wait_for_event(&mut events, fatal_event).await,
        EventKind::GaveUp { cause: error.to_string() }
    );
    assert!(app.health().subscriptions.iter().all(|each| each.status == Status::Stopping));

    harness.start_default(&fixed).await;
    harness.wait_until_drained().await;
    assert_eq!(sorted(fixed.seen.all()), seq![1..=10]);
}

#[apply(on_all_backends)]
async fn a_factory_that_always_panics_stops_the_app(harness: &TestHarness) {
    let restarts = Supervision::default().limit(2, NEVER).backoff(ms(1), ms(1));
    let actor =
        Subscription::<u32, ProbeActor>::actor(harness.stream().supervision(restarts), || crash());
    let ended = async { harness.app().include(actor).start().await?.stopped().await };
    assert_contains(ended.await.unwrap_err(), "its factory panicked: a bug");
}

/// Fails in its detached future at 1, and stops itself at 2.
struct Detached;

impl Actor for Detached {
    type Context = Context<Self>;
}

impl Handler<Delivery<u32>> for Detached {
    type Result = ResponseFuture<HandlerOutcome>;

    fn handle(&mut self, number: Delivery<u32>, context: &mut Context<Self>) -> Self::Result {
        match *number {
            1 => Box::pin(async { crash() }),
            2 => {
                context.stop();
                Box::pin(std::future::pending())
            }
            _ => Box::pin(async { HandlerOutcome::ack() }),
        }
    }
}

#[apply(on_all_backends)]
async fn a_dropped_reply_and_an_actor_that_stops_are_failed_attempts(harness: &TestHarness) {
    harness.publish(1..=3).await;
    harness.start(Subscription::actor(in_order(harness), || Detached)).await;
    harness.wait_until_drained().await;
    assert_eq!(harness.list_dead_numbers().await, [1, 2]);
    let letters = harness.dead_letters().await;
    assert_contains(&letters[0].cause, "dropped its reply");
    assert_contains(&letters[1].cause, "stopped itself");
}

/// Never answers, and blocks its mailbox meanwhile.
struct Hung;

impl Actor for Hung {
    type Context = Context<Self>;
}

impl Handler<Delivery<u32>> for Hung {
    type Result = AtomicResponse<Self, HandlerOutcome>;

    fn handle(&mut self, _: Delivery<u32>, _: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(std::future::pending().into_actor(self)))
    }
}

#[apply(on_all_backends)]
async fn a_delivery_that_exceeds_the_timeout_is_a_failed_attempt(harness: &TestHarness) {
    let (atomic, hung) = (harness.create_sibling(), Probe::acking().blocking_at(1));
    harness.start(hung.function(in_order(harness).timeout(ms(10)))).await;
    harness.start(Subscription::actor(in_order(&atomic).timeout(ms(10)), || Hung)).await;
    for harness in [harness, &atomic] {
        harness.publish([1]).await;
        harness.wait_until_drained().await;
        let letter = harness.dead_letters().await.remove(0);
        assert_eq!((letter.attempts, &*letter.cause), (3, "timed out after 10ms"));
    }
}

#[apply(on_all_backends)]
async fn a_stuck_handler_shows_in_health_and_events(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    let app = harness.start(probe.function(harness.stream().lease(ms(200)))).await;
    let (mut events, ids) = (app.events(), harness.publish([1]).await);
    let stuck = |kind| if let EventKind::Stuck { id, .. } = kind { Some(id) } else { None };
    assert_eq!(wait_for_event(&mut events, stuck).await, ids[0]);
    assert_eq!(get_health(&app).stuck.map(|(id, _)| id), Some(ids[0]));
    probe.release();
    wait_until("it to clear", async || get_health(&app).stuck.is_none()).await;
}

#[apply(on_all_backends)]
async fn an_actor_is_not_ready_while_its_factory_panics(harness: &TestHarness) {
    struct Idle;

    impl Actor for Idle {
        type Context = Context<Self>;
    }

    impl Handler<Delivery<u32>> for Idle {
        type Result = HandlerOutcome;

        fn handle(&mut self, _: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
            HandlerOutcome::ack()
        }
    }

    let dependency = Gate::default();
    let gate = dependency.clone();
    let factory = move || if gate.is_open() { Idle } else { crash() };
    let restarts = Supervision::default().limit(usize::MAX, NEVER).backoff(ms(10), ms(10));
    let app =
        harness.start(Subscription::actor(harness.stream().supervision(restarts), factory)).await;
    wait_until("a few restarts", async || get_counts(&app).restarts >= 3).await;
    assert!(app.health().is_live() && !app.health().is_ready());
    dependency.open();
    wait_until("it to be ready", async || app.health().is_ready()).await;
}
