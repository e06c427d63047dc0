//! Single or batch, sync or async, function or actor: each gets every entry once, in order.

use cuestream::actix::{
    Actor, AtomicResponse, Context, Handler, Message, ResponseActFuture, ResponseFuture, WrapFuture,
};
use cuestream::{IntoSubscription, RedisStream};

use crate::support::*;

/// What the handlers began and ended. An overlap would put the ends out of order.
#[derive(Clone, Default)]
struct Work(Log<(bool, u32)>);

impl Work {
    fn note(&self, ended: bool, numbers: &[u32]) -> HandlerOutcome {
        self.0.extend(numbers.iter().map(|number| (ended, *number)));
        HandlerOutcome::ack()
    }

    fn at_once(&self, numbers: &[u32]) -> HandlerOutcome {
        let _ = self.note(false, numbers);
        self.note(true, numbers)
    }

    async fn in_time(self, numbers: Vec<u32>) -> HandlerOutcome {
        assert_eq!(self.0.count(|(ended, _)| *ended), self.0.count(|(ended, _)| !ended));
        let _ = self.note(false, &numbers);
        tokio::task::yield_now().await;
        self.note(true, &numbers)
    }
}

async fn check<S: IntoSubscription>(
    harness: &TestHarness,
    handler: impl Fn(RedisStream, Work) -> S,
) {
    let (harness, work) = (harness.create_sibling(), Work::default());
    harness.publish(1..=200).await;
    let app = harness.app().state(work.clone()).include(handler(harness.stream(), work.clone()));
    let app = harness.launch(app).await;
    harness.wait_until_drained().await;
    app.shutdown().await.unwrap();
    let ended = work.0.all().into_iter().filter_map(|(ended, number)| ended.then_some(number));
    assert_eq!(Vec::from_iter(ended), seq![1..=200]);
    assert_eq!((get_counts(&app).handled, get_counts(&app).restarts), (200, 0));
}

#[subscriber(RedisStream::new("numbers"))]
fn single(number: &u32, Ctx(work): Ctx<keys::State<Work>>) -> HandlerOutcome {
    work.at_once(&[*number])
}

#[subscriber(RedisStream::new("numbers"))]
fn batch(numbers: &[u32], Ctx(work): Ctx<keys::State<Work>>) -> HandlerOutcome {
    work.at_once(numbers)
}

#[subscriber(RedisStream::new("numbers"))]
async fn async_single(number: &u32, Ctx(work): Ctx<keys::State<Work>>) -> HandlerOutcome {
    Work::clone(&work).in_time(vec![*number]).await
}

#[subscriber(RedisStream::new("numbers"))]
async fn async_batch(numbers: &[u32], Ctx(work): Ctx<keys::State<Work>>) -> HandlerOutcome {
    Work::clone(&work).in_time(numbers.to_vec()).await
}

#[apply(on_all_backends)]
async fn a_sync_function_gets_every_entry_once_and_in_order(harness: &TestHarness) {
    check(harness, |stream, _| single.on(stream)).await;
    check(harness, |stream, _| batch.on(stream)).await;
}

#[apply(on_all_backends)]
async fn an_async_function_gets_every_entry_once_and_in_order(harness: &TestHarness) {
    check(harness, |stream, _| async_single.on(stream)).await;
    check(harness, |stream, _| async_batch.on(stream)).await;
}

trait Numbers: Message<Result = HandlerOutcome> + 'static {
    fn numbers(self) -> Vec<u32>;
}

impl Numbers for Delivery<u32> {
    fn numbers(self) -> Vec<u32> {
        vec![self.into_inner()]
    }
}

impl Numbers for Batch<u32> {
    fn numbers(self) -> Vec<u32> {
        self.into_inner()
    }
}

/// A test of an actor that takes deliveries and batches, and answers with `$response`.
macro_rules! actor_test {
    ($test:ident, $actor:ident: $response:ty = |$this:ident, $numbers:ident| $answer:expr) => {
        struct $actor(Work);

        impl Actor for $actor {
            type Context = Context<Self>;
        }

        impl<M: Numbers> Handler<M> for $actor {
            type Result = $response;

            fn handle(&mut self, message: M, _: &mut Context<Self>) -> Self::Result {
                let ($this, $numbers) = (&*self, message.numbers());
                $answer
            }
        }

        #[apply(on_all_backends)]
        async fn $test(harness: &TestHarness) {
            let factory = |work: Work| move || $actor(work.clone());
            check(harness, |stream, work| Subscription::<u32, _>::actor(stream, factory(work)))
                .await;
            check(harness, |stream, work| {
                Subscription::<u32, _>::batch_actor(stream, factory(work))
            })
            .await;
        }
    };
}

actor_test! {
    a_sync_actor_gets_every_entry_once_and_in_order,
    Plain: HandlerOutcome = |actor, numbers| actor.0.at_once(&numbers)
}

actor_test! {
    an_actor_that_answers_with_a_future_gets_one_delivery_at_a_time,
    Detached: ResponseFuture<HandlerOutcome> =
        |actor, numbers| Box::pin(actor.0.clone().in_time(numbers))
}

actor_test! {
    an_actor_that_answers_with_an_actor_future_gets_one_delivery_at_a_time,
    Attached: ResponseActFuture<Self, HandlerOutcome> =
        |actor, numbers| Box::pin(actor.0.clone().in_time(numbers).into_actor(actor))
}

actor_test! {
    an_actor_that_answers_atomically_gets_one_delivery_at_a_time,
    Atomic: AtomicResponse<Self, HandlerOutcome> = |actor, numbers| {
        AtomicResponse::new(Box::pin(actor.0.clone().in_time(numbers).into_actor(actor)))
    }
}

#[apply(on_all_backends)]
async fn an_actor_answers_its_own_messages_while_a_delivery_waits(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(3);
    harness.publish(1..=500).await;
    let app = harness.start(probe.actor(harness.stream())).await;
    probe.wait_for_delivery(3).await;
    assert_eq!(app.address::<ProbeActor>().unwrap().send(GetApplied).await.unwrap(), [1, 2]);
    probe.release();
}

#[apply(on_all_backends)]
async fn each_group_of_a_stream_gets_every_entry(harness: &TestHarness) {
    let (first, second) = (Probe::acking(), Probe::acking());
    harness.publish(1..=20).await;
    let app = harness.app().include(first.function(harness.stream()));
    let app = harness.launch(app.include(second.actor(harness.stream().group("other")))).await;
    app.caught_up().await.unwrap();
    assert_eq!([first.seen.all(), second.seen.all()], [seq![1..=20], seq![1..=20]]);
}

#[apply(on_all_backends)]
async fn instances_of_one_group_handle_each_entry_exactly_once_between_them(harness: &TestHarness) {
    let probe = Probe::acking().blocking_at(1);
    harness.publish(1..=600).await;
    let apps = [
        harness.start_default(&probe).await,
        harness.start_default(&probe).await,
        harness.start_default(&probe).await,
    ];
    probe.seen.wait_for_length(3).await;
    probe.release();
    harness.wait_until_drained().await;
    assert_eq!(sorted(probe.seen.all()), seq![1..=600]);
    let names = std::collections::HashSet::from(apps.map(|app| get_health(&app).member.unwrap()));
    assert_eq!(names.len(), 3);
}
